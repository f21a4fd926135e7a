"""Stacks of positive pair tables, stored so that a message is a product of weights and not a sum in logs.

A message then takes one ``exp`` and one ``log`` for each state, and not for each entry. With d states, the product
itself takes d operations for a Potts table, r d for a table of rank r, and d**2 for any other.
The factor is the last axis of every array here, as in ``messages.py``.
"""

from typing import Protocol

import numpy as np

from ttz.core import prices

_LEAST_STATES = 4
"""With fewer states on an axis, a sum in logs is about as quick."""
_LARGEST_RANGE = 300.0
"""A table's log weights may differ by this much. What then underflows in a product is negligible beside the rest."""
_LARGEST_CANCELLATION = 1e4
"""A Potts table's constant may be this many times its diagonal. The product loses that factor in accuracy."""
_RANK_SHARE, _RANK_ERROR = 1 / 4, 1e-12
"""A rank saves time up to that share of the states. The factors must give each weight to that relative error."""


class PairTables(Protocol):
    """``factor_work`` is the nominal seconds of one factor's two products."""

    factor_work: float

    def times(self, weights: np.ndarray, axis: int) -> np.ndarray:
        """The tables times ``weights`` on the other axis than ``axis``, summed over it. May overwrite ``weights``."""


class Potts:
    """Each table is a constant plus a diagonal."""

    def __init__(self, constants: np.ndarray, diagonals: np.ndarray) -> None:
        excess = diagonals - constants
        self._constants = constants
        self._excess = np.ascontiguousarray(excess[:1] if (excess == excess[0]).all() else excess)
        self.factor_work = 3 * len(diagonals) * prices.ENTRY

    def times(self, weights: np.ndarray, axis: int) -> np.ndarray:
        totals = self._constants * weights.sum(axis=0)
        weights *= self._excess
        weights += totals
        return weights


class Shared:
    """All the tables are one matrix."""

    def __init__(self, matrix: np.ndarray) -> None:
        self._matrices = matrix, matrix.T
        self.factor_work = 8 * matrix.size * prices.FLOP

    def times(self, weights: np.ndarray, axis: int) -> np.ndarray:
        return self._matrices[axis] @ weights


class LowRank:
    """Each table is a sum of r outer products. Both ``sides`` have the shape (r, states, factors)."""

    def __init__(self, *sides: np.ndarray) -> None:
        self._sides = sides
        self.factor_work = sum(side[..., 0].size for side in sides) * prices.ENTRY

    def times(self, weights: np.ndarray, axis: int) -> np.ndarray:
        inner = np.einsum("rjf,jf->rf", self._sides[1 - axis], weights)
        return np.einsum("rif,rf->if", self._sides[axis], inner)


class Dense:
    """Any tables, in the shape (states, states, factors)."""

    def __init__(self, tables: np.ndarray) -> None:
        self._tables = tables, tables.swapaxes(0, 1)
        self.factor_work = 2 * tables[..., 0].size * prices.ENTRY

    def times(self, weights: np.ndarray, axis: int) -> np.ndarray:
        return np.einsum("ijf,jf->if", self._tables[axis], weights)


def setup_cost(logs: np.ndarray) -> tuple[float, float]:
    """The most nominal seconds and bytes that :func:`pair_tables` takes; 0 for a stack that it leaves alone."""
    if logs.ndim != 3 or min(logs.shape[1:]) < _LEAST_STATES:
        return 0.0, 0.0
    return 30 * prices.CALL + logs.size * (prices.FUNCTION + 6 * prices.ENTRY), 3.0 * logs.nbytes


def pair_tables(logs: np.ndarray) -> tuple[PairTables, np.ndarray] | None:
    """The quickest form of log tables (factors, states, states), each over its largest entry; and those entries."""
    if not setup_cost(logs)[0]:
        return None
    count, rows, columns = logs.shape
    flat = logs.reshape(count, -1)
    # Read in this way, the entries off the diagonal of a square table are all but the last column.
    is_potts = rows == columns and bool(
        (flat[:, 1:].reshape(count, -1, rows + 1)[..., :-1] == flat[:, 1:2, None]).all()
    )
    distinct = np.c_[flat[:, :: rows + 1], flat[:, 1]] if is_potts else flat
    peaks = distinct.max(axis=1)
    if not (np.isfinite(peaks).all() and (peaks - distinct.min(axis=1)).max() <= _LARGEST_RANGE):
        return None
    if is_potts:
        weights = np.exp(distinct.T - peaks)
        if (weights[-1] <= _LARGEST_CANCELLATION * weights[:-1]).all():
            return Potts(weights[-1].copy(), weights[:-1]), peaks
    if (logs == logs[0]).all():
        return Shared(np.exp(logs[0] - peaks[0])), peaks
    weights = np.subtract(np.moveaxis(logs, 0, -1), peaks, order="C")
    np.exp(weights, out=weights)
    return (_low_rank(weights[..., :1]) and _low_rank(weights)) or Dense(weights), peaks


def _low_rank(weights: np.ndarray) -> LowRank | None:
    """Gaussian elimination with complete pivoting on all tables at once, if it ends within a few steps."""
    rest, factors, lefts, rights = weights.copy(), np.arange(weights.shape[-1]), [], []
    for _ in range(int(_RANK_SHARE * min(weights.shape[:2]))):
        i, j = np.divmod(np.abs(rest).reshape(-1, len(factors)).argmax(axis=0), weights.shape[1])
        pivots = rest[i, j, factors]
        lefts.append(rest[:, j, factors] / np.where(pivots != 0, pivots, 1.0))
        rights.append(rest[i, :, factors].T)
        for row, multiples in zip(rest, lefts[-1], strict=True):
            row -= multiples * rights[-1]
        if all((np.abs(left) <= _RANK_ERROR * whole).all() for left, whole in zip(rest, weights, strict=True)):
            return LowRank(np.ascontiguousarray(lefts), np.ascontiguousarray(rights))
    return None
