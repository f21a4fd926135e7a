"""ln Z as a sum over the joint states of a few variables."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import FUNCTION_ERROR, SLACK, UNIT
from ttz.core.proof.interval import ZERO_WEIGHT, Interval
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import state_offsets
from ttz.graph.reduce.proof.pruning import Pruned, restrict


def cases(graph: FactorGraph, pivots: list[int]) -> Iterator[Pruned]:
    """(E19): the graph with the ``pivots`` fixed, once in each joint state. The cases' Z add up to its own."""
    offsets, distinct = state_offsets(graph.cardinalities), sorted(set(pivots))
    check(all(0 <= v < graph.n_variables for v in distinct), "a pivot is no variable")
    for states in product(*(range(graph.cardinalities[v]) for v in distinct)):
        alive = np.ones(offsets[-1], dtype=bool)
        for v, state in zip(distinct, states, strict=True):
            alive[offsets[v] : offsets[v + 1]] = np.arange(graph.cardinalities[v]) == state
        yield restrict(graph, alive)


def log_of_sum(parts: list[Interval]) -> Interval:
    """(E19): encloses the log of a sum, given an interval around the log of each part."""
    lowers, uppers = zip(*parts, strict=True)
    return Interval(_log_of_sum(lowers).lower, _log_of_sum(uppers).upper)


def _log_of_sum(logs: tuple[float, ...]) -> Interval:
    top = max(logs)
    if not math.isfinite(top):
        return ZERO_WEIGHT if top < 0 else Interval()
    rest = math.log(math.fsum(math.exp(log - top) for log in logs))
    return Interval(top, top).shifted(rest, SLACK * ((FUNCTION_ERROR + UNIT) * (1 + math.log(len(logs)))))
