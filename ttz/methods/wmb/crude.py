"""Bounds that take one look at each table, so that even the smallest budget gets an interval."""

import math

import numpy as np

from ttz.floats import SLACK, UNIT, down, up
from ttz.graph.allowed import entries_at
from ttz.graph.factor_graph import FactorGraph
from ttz.graph.minibucket.passes import power_sum
from ttz.graph.states import best_states, finite_peak, rows_by_size, state_offsets, state_rows


def crude_upper(graph: FactorGraph) -> tuple[float, np.ndarray]:
    """An upper bound from maximising each table over all its variables but one, and the state that it favours."""
    offsets = state_offsets(graph.cardinalities)
    logs, inputs, bound = np.zeros(offsets[-1]), np.zeros(graph.n_variables, dtype=np.int64), 0.0
    for group in graph.groups:
        count, states = group.tables.shape[:2]
        tops = np.ascontiguousarray(group.tables.reshape(count, states, -1).max(axis=2).T)
        peaks = finite_peak(tops)
        np.add.at(logs, state_rows(offsets, group.scopes[:, 0], states).ravel(), (tops - peaks).ravel())
        inputs += np.bincount(group.scopes[:, 0], minlength=graph.n_variables)
        bound = up(bound + sum_towards(tops.max(axis=0), 1))
    for variables, rows in rows_by_size(graph.cardinalities):
        if len(rows) > 1:
            bound = up(bound + sum_towards(power_sum(logs[rows], 1.0, int(inputs[variables].max()), 1), 1))
    return bound, best_states(graph.cardinalities, logs)


def state_lower(graph: FactorGraph, state: np.ndarray) -> float:
    """A lower bound from the weight of one state."""
    return sum_towards(np.concatenate([np.zeros(0), *entries_at(graph, state)]), -1)


def sum_towards(terms: np.ndarray, side: int) -> float:
    """A bound on the sum from above (``side`` 1) or below (-1), whatever the order of summation."""
    total = float(terms.sum())
    if total == -math.inf:
        return total
    error = SLACK * UNIT * len(terms) * float(np.abs(terms).sum())
    return up(total + error) if side > 0 else down(total - error)
