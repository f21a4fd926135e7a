"""Tensor-train vectors and matrices whose scale travels with them, and rounding that returns what it lost."""

from ttz.tt.matrix import TTMatrix
from ttz.tt.train import Rounding
from ttz.tt.vector import TTVector

__all__ = ["Rounding", "TTMatrix", "TTVector"]
