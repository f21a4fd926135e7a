"""An upper bound from moving log weight between tables and their variables: docs/proofs/best-state.md, (1)."""

import math
from collections.abc import Sequence

import numpy as np

from ttz.core.proof.floats import SLACK, UNIT, up
from ttz.graph.proof.bounds import require_range, table_tops
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import state_offsets, state_rows

MAX_SHIFT = 1e280

Shifts = Sequence[Sequence[np.ndarray]]
"""For each group and axis, the log weight (factors, states) that is moved from the table to that variable."""


def peak_bound(graph: FactorGraph) -> float:
    """The sum of the tables' largest entries, rounded up."""
    require_range(graph)
    return up(math.fsum(np.concatenate([np.zeros(0), *(table_tops(group.tables) for group in graph.groups)]).data))


def dual_bound(graph: FactorGraph, shifts: Shifts) -> float:
    """Not below the sum of the tables' entries at any state, whatever the shifts; ``inf`` unless they are in range.

    A table on one variable is moved to it whole, so its shifts are not read.
    """
    require_range(graph)
    offsets = state_offsets(graph.cardinalities)
    totals, sizes, counts = np.zeros((3, offsets[-1]))
    peaks = []
    for group, moved in zip(graph.groups, shifts, strict=True):
        shape, moved = group.tables.shape[1:], [np.asarray(shift, dtype=np.float64) for shift in moved]
        if len(shape) == 1:
            moved = [group.tables]
        elif all(np.abs(shift).max() <= MAX_SHIFT for shift in moved):
            peaks.append(_remaining_peaks(group.tables, moved))
        else:
            return math.inf
        for variables, size, shift in zip(group.scopes.T, shape, moved, strict=True):
            rows, shift = state_rows(offsets, variables, size).T.ravel(), shift.reshape(len(variables) * size)
            totals += np.bincount(rows, shift, len(totals))
            sizes += np.bincount(rows, _magnitudes(shift), len(totals))
            counts += np.bincount(rows, minlength=len(totals))
    totals += SLACK * UNIT * counts * sizes
    peaks.append(np.maximum.reduceat(totals, offsets[:-1]))
    return up(math.fsum(np.concatenate(peaks).data))


def _remaining_peaks(tables: np.ndarray, moved: Sequence[np.ndarray]) -> np.ndarray:
    """Not below the largest entry of each table less its shifts. Equation (2)."""
    allowance = SLACK * UNIT * (len(moved) + 1)
    rest = np.array(tables, order="C")
    for axis, shift in enumerate(moved):
        along = rest.reshape(len(rest), math.prod(tables.shape[1 : axis + 1]), tables.shape[axis + 1], -1)
        along -= (shift - allowance * np.abs(shift)).reshape(len(rest), 1, tables.shape[axis + 1], 1)
    tops = table_tops(rest)
    return tops + (allowance * _magnitudes(tops) + (len(moved) + 1) * math.ulp(0.0))


def _magnitudes(logs: np.ndarray) -> np.ndarray:
    """A zero weight stays one through any sum, so it needs no allowance."""
    return np.where(logs > -np.inf, np.abs(logs), 0.0)
