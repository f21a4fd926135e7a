"""Three ways to bound a split bucket: Hölder's inequality, its reverse, and Jensen's. See docs/proofs/wmb.md.

A rule is a proposal for one round. ``holds`` checks every condition of its inequality, exactly. ``offsets`` has each
variable's first row in an array with one row for each state.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from ttz.core.proof.floats import FUNCTION_ERROR, SLACK, UNIT
from ttz.engines.minibucket.proof.layout import BucketBatch, BucketRound, run_starts
from ttz.graph.proof.bounds import power_sum, rounded_outward
from ttz.graph.proof.states import state_rows

QUANTUM = 2.0**-40
"""Weights and probabilities are multiples of this, so that their sums are exact below ``MAX_SUM``."""
MAX_SUM = 2.0**12
MAX_MAGNITUDE = 1e280
"""Of a shift, and of all the graph's tables together: no sum of these overflows when divided by a weight."""


class Weighting(NamedTuple):
    """A weight for each mini-bucket of the round's split buckets, and their cost shifts, one after another."""

    weights: np.ndarray
    shifts: np.ndarray

    def holds(self, round_: BucketRound, offsets: np.ndarray, side: int, positive: bool) -> bool:
        """Equation (3). For a lower bound just one weight is above 0, and all tables must be ``positive``."""
        weights, buckets = self.weights, round_.buckets
        if not _are_floats(weights, len(buckets)) or not _are_floats(self.shifts, int(round_.shift_sizes.sum())):
            return False
        if not (np.bincount(buckets, np.abs(weights)) < MAX_SUM).all() or not _are_multiples(weights):
            return False
        signs = weights > 0 if side > 0 else (np.bincount(buckets, weights >= 0) == 1) & positive
        moderate = np.abs(self.shifts).max() <= MAX_MAGNITUDE
        return bool(signs.all() and (np.bincount(buckets, weights) == 1).all() and moderate)

    def shifts_and_constants(
        self, round_: BucketRound, offsets: np.ndarray, side: int
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The shifts less their maxima; those maxima, and what a bucket's shifts fail to cancel. Equation (5)."""
        shifts, sizes = self.shifts, round_.shift_sizes
        common, common_starts = common_cells(round_)
        peaks = np.maximum.reduceat(shifts, np.cumsum(sizes) - sizes)
        residual = np.abs(np.bincount(common, shifts))
        residual += UNIT * np.bincount(round_.buckets).max() * np.bincount(common, np.abs(shifts))
        return shifts - np.repeat(peaks, sizes), [peaks, side * SLACK * np.maximum.reduceat(residual, common_starts)]

    def message(self, batch: BucketBatch, table: np.ndarray, offsets: np.ndarray, side: int) -> np.ndarray:
        """Equation (6)."""
        return power_sum(table, self.weights[batch.split, None], len(batch.offsets), side)


class Conditioning(NamedTuple):
    """A distribution for each variable whose bucket is split, in an array with one row for each state."""

    probabilities: np.ndarray

    def holds(self, round_: BucketRound, offsets: np.ndarray, side: int, positive: bool) -> bool:
        """Equation (4)."""
        if side > 0 or not _are_floats(self.probabilities, offsets[-1]):
            return False
        return all(
            ((q >= 0) & (q <= 1)).all() and _are_multiples(q) and (q.sum(axis=0) == 1).all()
            for q in (self.probabilities[rows] for rows in split_variables(round_, offsets))
        )

    def shifts_and_constants(
        self, round_: BucketRound, offsets: np.ndarray, side: int
    ) -> tuple[float, list[np.ndarray]]:
        """No shifts, and the terms of the entropies, rounded down. Equation (7)."""
        terms = (entr(self.probabilities[rows]).ravel() for rows in split_variables(round_, offsets))
        return 0.0, [term * (1 - 2 * FUNCTION_ERROR) for term in terms]

    def message(self, batch: BucketBatch, table: np.ndarray, offsets: np.ndarray, side: int) -> np.ndarray:
        """The mean of the table, rounded down. Equation (7)."""
        chances = self.probabilities[state_rows(offsets, batch.variables[:, 0], len(table))]
        table[chances == 0] = 0.0
        return rounded_outward(np.einsum("xry,xr->ry", table, chances), len(batch.offsets) + len(table) + 2, 1.0, -1)


def common_cells(round_: BucketRound) -> tuple[np.ndarray, np.ndarray]:
    """One number for all the entries of a bucket's shifts that belong to one state; and each bucket's first number."""
    sizes, own = round_.shift_sizes, round_.shift_sizes[run_starts(round_.buckets)]
    starts, common_starts = np.cumsum(sizes) - sizes, np.cumsum(own) - own
    return np.arange(sizes.sum()) - np.repeat(starts - common_starts[round_.buckets], sizes), common_starts


def split_variables(round_: BucketRound, offsets: np.ndarray) -> Iterator[np.ndarray]:
    """The rows, as (states, variables), of the variables whose buckets the round splits. Each comes once."""
    leading = run_starts(round_.buckets)
    for batch in round_.batches:
        if batch.split is not None and leading[batch.split].any():
            yield state_rows(offsets, batch.variables[leading[batch.split], 0], batch.shape[0])


def _are_floats(values: np.ndarray, count: int) -> bool:
    """NumPy computes in the type of the proposal, and the allowances are for float64."""
    return values.dtype == np.float64 and values.shape == (count,)


def _are_multiples(values: np.ndarray) -> bool:
    return bool((np.rint(values / QUANTUM) * QUANTUM == values).all())
