"""Bounds that take one look at each table, so that even the smallest budget gets an interval.

This is proof code: it knows no budget. The equations are those of docs/proofs/wmb.md.
"""

import math

import numpy as np

from ttz.core.proof.estimate import Estimate
from ttz.core.proof.floats import FUNCTION_ERROR, SLACK, UNIT, down, up
from ttz.core.proof.interval import ZERO_WEIGHT, Interval
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import (
    best_states,
    entries_at,
    finite_peak,
    in_tables,
    rows_by_size,
    state_offsets,
    state_rows,
)

MAX_TOTAL = 1e305
"""The tables' largest magnitudes may add up to this. Beyond it, a sum that overflows would pass for a zero weight."""
_SHORT_ROW = 16


def simple_bounds(graph: FactorGraph) -> Estimate:
    """The :func:`crude_bounds` for the whole model. The estimate is the lower one, if that is finite."""
    lower, upper = crude_bounds(graph)[0]
    return graph.lift(Estimate(lower if lower > -math.inf else upper, lower, upper))


def crude_bounds(graph: FactorGraph) -> tuple[Interval, np.ndarray]:
    """Bounds on ln Z of the graph's tables, and the state that the upper one favours."""
    require_range(graph)
    upper, state = _upper_from_maxima(graph)
    return Interval(max(_lower_from_means(graph), state_lower(graph, state)), upper), state


def state_lower(graph: FactorGraph, state: np.ndarray) -> float:
    """The weight of any one state, with the variables that are in no table left free. Equation (9)."""
    require_state(graph, state)
    free = log_counts(graph.cardinalities[~in_tables(graph)]).lower
    return enclose_sum(np.concatenate([[free], *entries_at(graph, state)])).lower


def _lower_from_means(graph: FactorGraph) -> float:
    """Jensen's inequality for the uniform distribution. Equation (10)."""
    parts = [log_counts(graph.cardinalities)]
    for group in graph.groups:
        size = group.tables[0].size
        if group.tables.min() == -np.inf or _magnitude(group.tables) > MAX_TOTAL / size:
            return -math.inf
        sums = enclose_sum(np.einsum("ij->i", group.tables.reshape(-1, size))).lower
        error = SLACK * UNIT * size * _magnitude(group.tables)
        parts.append(Interval(down(down(sums / size) - error)))
    return Interval.sum(parts).lower


def _upper_from_maxima(graph: FactorGraph) -> tuple[float, np.ndarray]:
    """Each table is maximised over all its variables but one. Equation (11)."""
    used = in_tables(graph)
    cardinalities = np.where(used, graph.cardinalities, 1)
    offsets = state_offsets(cardinalities)
    logs, inputs = np.zeros(offsets[-1]), np.zeros(graph.n_variables, dtype=np.int64)
    parts = [log_counts(graph.cardinalities[~used])]
    for group in graph.groups:
        count, states = group.tables.shape[:2]
        tops = table_tops(group.tables.reshape(count * states, -1)).reshape(count, states)
        peaks = table_tops(tops)
        parts.append(enclose_sum(peaks))
        tops -= np.where(peaks > -np.inf, peaks, 0.0)[:, None]
        logs += np.bincount(state_rows(offsets, group.scopes[:, 0], states).T.ravel(), tops.ravel(), len(logs))
        inputs += np.bincount(group.scopes[:, 0], minlength=graph.n_variables)
    determined = _determined(graph)
    for variables, rows in rows_by_size(cardinalities):
        if len(rows) > 1:
            sums = power_sum(logs[rows], 1.0, int(inputs[variables].max()), 1)
            parts.append(enclose_sum(np.where(determined[variables], np.minimum(sums, 0.0), sums)))
    return Interval.sum(parts).upper, best_states(cardinalities, logs)


def _determined(graph: FactorGraph) -> np.ndarray:
    """Flags the variables to which some table leaves at most one state, given variables with lower numbers."""
    determined = np.zeros(graph.n_variables, dtype=bool)
    for group in (group for group in graph.groups if group.tables.min() == -np.inf):
        last = group.scopes.argmax(axis=1)
        for axis in np.unique(last).tolist():
            rows = np.flatnonzero(last == axis)
            choices = np.count_nonzero((group.tables > -np.inf)[rows], axis=axis + 1).reshape(len(rows), -1)
            determined[group.scopes[rows[choices.max(axis=1) <= 1], axis]] = True
    return determined


def power_sum(table: np.ndarray, weight: float | np.ndarray, inputs: int, side: int) -> np.ndarray:
    """``weight * ln sum exp(table / weight)`` over axis 0, moved up (``side`` 1) or down (-1). Equation (6).

    ``table`` is the computed sum of ``inputs`` tables, each less its largest entry. It is overwritten.
    """
    table /= weight
    peak = finite_peak(table)
    table -= peak
    with np.errstate(divide="ignore", under="ignore"):
        message = np.log(np.exp(table, out=table).sum(axis=0))
    message += peak[0]
    message *= weight
    return rounded_outward(message, inputs + 12, 4 * len(table) * np.abs(weight), side)


def rounded_outward(message: np.ndarray, roundings: int, reach: float | np.ndarray, side: int) -> np.ndarray:
    """Move each entry ``m`` towards ``side`` by twice ``roundings * UNIT * (reach - m)``, in place."""
    allowance = side * 2 * roundings * UNIT
    message *= 1 - allowance
    message += allowance * reach
    return message


def enclose_sum(terms: np.ndarray) -> Interval:
    """Encloses the sum of the terms, in whatever order NumPy adds them. Equation (8)."""
    total = float(terms.sum())
    if total == -math.inf:
        return ZERO_WEIGHT
    error = SLACK * UNIT * len(terms) * float(np.abs(terms).sum())
    return Interval(down(total - error), up(total + error))


def log_counts(counts: np.ndarray) -> Interval:
    """Encloses the log of the product of state counts. Equation (8)."""
    sizes, repeats = np.unique(counts, return_counts=True)
    total = math.fsum((repeats * np.log(sizes)).tolist())
    return Interval(total * (1 - 2 * FUNCTION_ERROR), total * (1 + 2 * FUNCTION_ERROR))


def total_magnitude(graph: FactorGraph) -> float:
    """Not below the magnitude of any finite sum of entries, one from each table or fewer, but for rounding."""
    return sum((len(group.tables) * _largest(group.tables) for group in graph.groups), 0.0)


def require_range(graph: FactorGraph) -> None:
    """Refuse log weights so large that their sums could overflow."""
    if not total_magnitude(graph) <= MAX_TOTAL:
        raise ValueError(f"the log weights must be numbers whose magnitudes add up to at most {MAX_TOTAL:g}, or -inf")


def require_state(graph: FactorGraph, state: np.ndarray) -> None:
    numbers = state.dtype.kind in "iu" and state.shape == graph.cardinalities.shape
    if not numbers or not ((state >= 0) & (state < graph.cardinalities)).all():
        raise ValueError("a state must give each variable one of its state numbers")


def table_tops(tables: np.ndarray) -> np.ndarray:
    """The largest entry of each table in a stack, as a new array."""
    flat = tables.reshape(len(tables), -1)
    if flat.shape[1] > min(_SHORT_ROW, len(flat)):
        return flat.max(axis=1)
    tops = flat[:, 0].copy()
    for column in flat.T[1:]:  # NumPy reduces along a short last axis slowly
        np.maximum(tops, column, out=tops)
    return tops


def table_floors(tables: np.ndarray) -> np.ndarray:
    """The least finite entry of each table in a stack; ``inf`` where there is none."""
    flat = tables.reshape(len(tables), -1)
    if flat.shape[1] > min(_SHORT_ROW, len(flat)):
        return np.min(flat, axis=1, where=flat > -np.inf, initial=np.inf)
    floors = np.full(len(flat), np.inf)
    for column in flat.T:
        np.minimum(floors, np.where(column > -np.inf, column, np.inf), out=floors)
    return floors


def _magnitude(tables: np.ndarray) -> float:
    """The sum of the largest magnitudes of the tables, which have no zeros."""
    return float(table_tops(np.abs(tables)).sum())


def _largest(tables: np.ndarray) -> float:
    """The largest finite magnitude in a stack; NaN or ``inf`` if it holds one of those."""
    top, low = tables.max(initial=0.0), tables.min(initial=0.0)
    return float(np.maximum(top, -(low if low > -np.inf else tables.min(where=tables > -np.inf, initial=0.0))))
