"""An upper bound from cycle inequalities, for tables on one or two binary variables: docs/proofs/best-state.md, (6).

Each table on a pair is an *edge*. After those, each variable has an edge to the *ground*, one more vertex whose state
is 0. A state *cuts* an edge if its two ends differ, and so it cuts an even number of the edges of any cycle.
"""

import math
from typing import NamedTuple

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import UNIT, down, up
from ttz.engines.best_state.proof.dual import MAX_SHIFT, dual_bound
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models.mrf import FactorGroup


class Cycles(NamedTuple):
    """For each side of each cycle: the cycle's number, the edge, and a mark. A cycle has an odd number of marks."""

    numbers: np.ndarray
    edges: np.ndarray
    marks: np.ndarray


def pairs_of(graph: FactorGraph) -> FactorGroup:
    """The one group of tables on two binary variables. All other tables must be on one."""
    others = [group for group in graph.groups if group.tables.shape[1:] != (2,)]
    check([group.tables.shape[1:] for group in others] == [(2, 2)], "the tables must be on binary pairs")
    return others[0]


def ends_of(graph: FactorGraph) -> np.ndarray:
    """The two vertices of each edge. The ground comes after the variables."""
    count = graph.n_variables
    return np.concatenate([pairs_of(graph).scopes, np.column_stack([np.arange(count), np.full(count, count)])])


def cycle_bound(graph: FactorGraph, cycles: Cycles, weights: np.ndarray, shifts: list[np.ndarray]) -> float:
    """Not below the sum of the tables' entries at any state, whatever the cycles' weights and the pairs' shifts."""
    if not ((weights >= 0).all() and weights.sum() <= MAX_SHIFT):
        return math.inf
    pairs, binary = pairs_of(graph), np.flatnonzero(graph.cardinalities == 2)
    bonuses = _bonuses(ends_of(graph), cycles, weights)
    on_pairs, on_variables = bonuses[: len(pairs.index)], bonuses[len(pairs.index) :]
    check(not on_variables[graph.cardinalities != 2].any(), "a cycle passes a variable that is not binary")
    sums = pairs.tables + on_pairs[:, [[0, 1], [1, 0]]]
    groups = [
        FactorGroup(pairs.scopes, np.where(sums > -np.inf, np.nextafter(sums, np.inf), sums), pairs.index),
        FactorGroup(binary[:, None], on_variables[binary], binary),
        *(group for group in graph.groups if group is not pairs),
    ]
    upper = dual_bound(FactorGraph(graph.cardinalities, tuple(groups)), [shifts] + [[]] * (len(groups) - 1))
    return up(upper - down(math.fsum(weights)))


def _bonuses(ends: np.ndarray, cycles: Cycles, weights: np.ndarray) -> np.ndarray:
    """For each edge, uncut and cut: not below the sum of the weights of the sides whose mark says otherwise."""
    numbers, edges, marks = cycles
    check(numbers.dtype.kind == edges.dtype.kind == "i", "cycles and edges are given by integers")
    check(marks.dtype == bool and (edges >= 0).all(), "each side needs an edge and a mark")
    marked = np.bincount(numbers[marks], minlength=len(weights))
    check(len(marked) == len(weights) and (marked % 2 == 1).all(), "a cycle has an even number of marks")
    visits = np.unique(numbers.astype(np.int64)[:, None] * (ends.max() + 1) + ends[edges], return_counts=True)[1]
    check((visits % 2 == 0).all(), "a cycle is not closed")
    places = 2 * edges.astype(np.int64) + ~marks
    sums, terms = (np.bincount(places, each, 2 * len(ends)) for each in (weights[numbers], None))
    return (sums * (1 + 2 * UNIT * terms)).reshape(-1, 2)
