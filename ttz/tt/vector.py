"""Tensor-train vectors."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ttz.core.errstate import default_errstate
from ttz.tt import scaling
from ttz.tt.train import TensorTrain, real_copy


class TTVector(TensorTrain):
    """A tensor whose entry (i_1, ..., i_d) is ``2**exponent * cores[0][:, i_1, :] @ ... @ cores[-1][:, i_d, :]``.

    ``+``, ``-`` and ``*`` (by a number, or entrywise) do not truncate, so ranks add or multiply; :meth:`round` lowers
    them. ``x @ y`` is :meth:`dot`.

    Parameters
    ----------
    cores
        Arrays of shape (r, n, r'), ttpy's layout. The ranks at the two ends are 1.
    exponent
        The power of two that multiplies the cores' product.

    Examples
    --------
    >>> import math
    >>> ones = TTVector([np.ones((1, 4, 1))] * 3000)
    >>> round((ones + ones).log_norm() / math.log(2), 6)
    3001.0
    """

    _AXES = ("left rank", "mode", "right rank")
    _TTPY_CLASS = "vector"

    @classmethod
    @default_errstate()
    def from_dense(cls, array: ArrayLike) -> Self:
        """The train with one mode for each axis, exact and so of full rank. Follow with :meth:`round` to compress."""
        values = np.atleast_1d(real_copy(array, "the array"))
        return cls(exact_cores(values, values.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each mode."""
        return tuple(core.shape[1] for core in self.cores)

    @default_errstate()
    def to_dense(self) -> np.ndarray:
        """The array with one axis for each mode. It may have at most 2**28 entries."""
        return self.ravel().reshape(self.shape)

    def ravel(self) -> np.ndarray:
        """The entries as a flat array, with the last mode running fastest."""
        return scaling.shift(*self._entries())

    def __matmul__(self, other: Self) -> float:
        return self.dot(other) if isinstance(other, TTVector) else NotImplemented


def exact_cores(values: np.ndarray, modes: tuple[int, ...]) -> list[np.ndarray]:
    """Cores with no rounding at all: one near the middle holds the values, and identities carry the indices to it."""
    cores, left, placed = [], 1, False
    for size in modes:
        right = values.size // (left * size)
        if placed:
            cores.append(np.eye(size * right).reshape(size * right, size, right))
        elif left * size < right:
            cores.append(np.eye(left * size).reshape(left, size, left * size))
        else:
            cores.append(values.reshape(left, size, right))
            placed = True
        left *= size
    return cores
