"""Tensor-train matrices."""

import math
from collections.abc import Sequence
from typing import Self, overload

import numpy as np
from numpy.typing import ArrayLike

from ttz.core.errstate import default_errstate
from ttz.tt import scaling
from ttz.tt.train import TensorTrain, check_match, real_copy
from ttz.tt.vector import TTVector, exact_cores


class TTMatrix(TensorTrain):
    """A matrix whose row and column indices are split into modes, with one core for each pair of them.

    With all ranks 1 it is the Kronecker product of its cores. ``@`` multiplies by a matrix or a vector; the other
    operations are those of :class:`TTVector`.

    Parameters
    ----------
    cores
        Arrays of shape (r, rows, columns, r'), ttpy's layout. The ranks at the two ends are 1.
    exponent
        The power of two that multiplies the cores' product.

    Examples
    --------
    >>> row = TTMatrix([np.ones((1, 1, 2, 1))] * 3)
    >>> (row @ row.T).item()
    8.0
    """

    _AXES = ("left rank", "rows", "columns", "right rank")
    _TTPY_CLASS = "matrix"

    @classmethod
    @default_errstate()
    def from_dense(cls, matrix: ArrayLike, row_shape: Sequence[int], column_shape: Sequence[int]) -> Self:
        """The exact, full-rank train of a matrix. Its indices split into these modes, the last running fastest."""
        values = real_copy(matrix, "the matrix")
        if not len(row_shape) == len(column_shape) > 0 or values.shape != tuple(
            map(math.prod, (row_shape, column_shape))
        ):
            raise ValueError(
                f"a matrix of shape {values.shape} does not split into row modes {tuple(row_shape)} and column modes "
                f"{tuple(column_shape)}. Give equally many of each, whose products are its two sizes."
            )
        modes = list(zip(row_shape, column_shape, strict=True))
        paired = np.empty(values.size)
        paired[_paired_positions(modes)] = values
        cores = exact_cores(paired, tuple(rows * columns for rows, columns in modes))
        return cls(core.reshape(len(core), *pair, -1) for core, pair in zip(cores, modes, strict=True))

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The size of each row mode."""
        return tuple(core.shape[1] for core in self.cores)

    @property
    def column_shape(self) -> tuple[int, ...]:
        """The size of each column mode."""
        return tuple(core.shape[2] for core in self.cores)

    @property
    def T(self) -> Self:
        """The transpose."""
        return type(self)([core.swapaxes(1, 2) for core in self.cores], self.exponent)

    @default_errstate()
    def to_dense(self) -> np.ndarray:
        """The 2-D array, with the last mode running fastest as in ``numpy.kron``. At most 2**28 entries."""
        return scaling.shift(*self._entries())[_paired_positions(self._modes())]

    @overload
    def __matmul__(self, other: "TTMatrix") -> "TTMatrix": ...

    @overload
    def __matmul__(self, other: TTVector) -> TTVector: ...

    @default_errstate()
    def __matmul__(self, other: TensorTrain) -> TensorTrain:
        if not isinstance(other, TTMatrix | TTVector):
            return NotImplemented
        rows = [core.shape[1] for core in other.cores]
        check_match(self.column_shape, rows, "the columns on the left of @ do not fit the rows on its right")
        return type(other)(*self._product(other, _core_product))

    def __rmatmul__(self, other: TTVector) -> TTVector:
        return self.T @ other if isinstance(other, TTVector) else NotImplemented


def _core_product(matrix: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.moveaxis(np.tensordot(matrix, other, (2, 1)), (3, 2), (1, -2))


def _paired_positions(modes: Sequence[tuple[int, ...]]) -> np.ndarray:
    """Where each (row, column) lies among entries ordered by (row 1, column 1, row 2, column 2, ...)."""
    row_starts = column_starts = np.zeros(1, np.int64)
    for rows, columns in modes:
        row_starts = np.add.outer(row_starts * rows * columns, np.arange(rows) * columns).ravel()
        column_starts = np.add.outer(column_starts * rows * columns, np.arange(columns)).ravel()
    return np.add.outer(row_starts, column_starts)
