"""Loops that run in the interpreter on small graphs, and compiled on large ones."""

from collections.abc import Callable
from functools import cache
from typing import Any

from ttz.engines.planar import tuning

Loop = Callable[..., Any]


def is_compiled(size: int) -> bool:
    return size >= tuning.COMPILE_FROM


def for_size(loop: Loop, size: int, helpers: tuple[Loop, ...] = ()) -> Loop:
    """The faster form of ``loop``, which calls ``helpers``, for work like that on a graph of ``size`` edges."""
    return _compiled(loop, helpers) if is_compiled(size) else loop


@cache
def _compiled(loop: Loop, helpers: tuple[Loop, ...]) -> Loop:
    import numba.extending

    for helper in helpers:
        numba.extending.register_jitable(error_model="numpy")(helper)
    return numba.njit(cache=True, error_model="numpy")(loop)
