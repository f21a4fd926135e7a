"""Drop the states that one known state outweighs by far: docs/proofs/light-states.md, (B3) and (B4)."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import UNIT, up
from ttz.graph.proof.bounds import require_state, table_tops, total_magnitude
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import log_weight, state_offsets, state_rows
from ttz.graph.reduce.proof.pruning import restrict

Shifts = Sequence[Sequence[np.ndarray]]
"""For each group and axis, the finite log weight (factors, states) that is moved from the table to that variable."""

MARGIN = 1.0
"""The nats by which a bound is raised, to cover all rounding."""


def state_bounds(graph: FactorGraph, shifts: Shifts) -> np.ndarray:
    """For each state of each variable, not below the ln Z of the tables with the variable in that state. Equation (B3).

    A table on one variable is moved to it whole, so its shifts are not read.
    """
    offsets, sizes = state_offsets(graph.cardinalities), graph.cardinalities
    moved = [
        [group.tables] if group.tables.ndim == 2 else [np.asarray(shift, dtype=np.float64) for shift in own]
        for group, own in zip(graph.groups, shifts, strict=True)
    ]
    if not _rounding(graph, moved) <= MARGIN:
        return np.full(offsets[-1], np.inf)
    totals, peaks = np.zeros(offsets[-1]), 0.0
    for group, own in zip(graph.groups, moved, strict=True):
        for variables, size, shift in zip(group.scopes.T, group.tables.shape[1:], own, strict=True):
            check(shift.shape == (len(variables), size), "each state of each table's variable needs one shift")
            totals += np.bincount(state_rows(offsets, variables, size).T.ravel(), shift.ravel(), len(totals))
        if group.tables.ndim > 2:
            peaks += float(table_tops(less_shifts(group.tables, own)).sum())
    sums = np.logaddexp.reduceat(totals, offsets[:-1])
    if sums.min() == -np.inf:
        return np.full(offsets[-1], -np.inf)
    return totals - np.repeat(sums, sizes) + (peaks + float(sums.sum()) + MARGIN)


def less_shifts(tables: np.ndarray, shifts: Sequence[np.ndarray]) -> np.ndarray:
    """What is left of a stack of tables once each axis has had its shifts."""
    for axis, shift in enumerate(shifts, 1):
        tables = tables - np.expand_dims(shift, [other for other in range(1, tables.ndim) if other != axis])
    return tables


def _rounding(graph: FactorGraph, moved: Shifts) -> float:
    """Not below the error of a bound; not finite if some shift is not."""
    pairs = zip(graph.groups, moved, strict=True)
    shifts = [shift for group, own in pairs if group.tables.ndim > 2 for shift in own]
    states = float(graph.cardinalities.sum())
    magnitude = total_magnitude(graph) + sum(len(shift) * float(np.abs(shift).max()) for shift in shifts) + states
    return 100 * UNIT * magnitude * (states + sum(group.scopes.size for group in graph.groups))


def without_negligible_states(graph: FactorGraph, shifts: Shifts, state: np.ndarray, loss: float) -> FactorGraph:
    """Drop states that together weigh at most ``loss`` times ``state``, and add that to the error. Equation (B4)."""
    require_state(graph, state)
    loss = float(loss)
    check(UNIT <= loss <= 0.1, "the loss must be small and positive")
    bounds = state_bounds(graph, shifts)
    dropped = bounds < log_weight(graph, state) + math.log(loss / len(bounds))
    if not dropped.any():
        return graph
    return restrict(replace(graph, error=up(graph.error + loss), plans={}), ~dropped).graph
