"""Marginals of a graph that is too wide as a whole, from parts that each leave out tables which sum to one.

A variable whose tables sum to a constant over its states, as a child's in a Bayesian network does, has no effect on
the marginals of the others. Such variables peel off in turn, and what stays is the *core*. The marginals of a
peeled variable's tables need only the core and its own ancestors.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.contraction.steering import tuning
from ttz.engines.contraction.steering.plan import SECONDS_TO_PLAN_STEP
from ttz.engines.contraction.steering.search import rough_work
from ttz.graph.proof.factor_graph import Factor, FactorGraph
from ttz.graph.reduce import FLAT, STEEP
from ttz.models.mrf import FactorGroup

_MAX_TABLES = 64
_LOOK_WORK = 20 * prices.CALL


def overhead(n_tables: int) -> float:
    """About the work of simplifying and planning a graph for its marginals, however narrow it is."""
    return 8 * SECONDS_TO_PLAN_STEP * n_tables + 2000 * prices.CALL


def covering_parts(graph: FactorGraph, whole_work: float, budget: Budget) -> list[FactorGraph]:
    """Parts whose marginals are the graph's, and that hold every table between them. It may be its own only part.

    A part's ``index`` arrays number the graph's tables group after group, and its ln Z is not the graph's.
    """
    if 4 * _LOOK_WORK * graph.n_factors > budget.remaining:
        return [graph]
    factors = list(graph.factors())
    with budget.at_most(tuning.COVER_SHARE * budget.remaining):
        peeled = _peel(factors, graph.cardinalities.tolist(), budget)
    parents = {v: {u for k in own for u in factors[k][0] if u != v and u in peeled} for v, own in peeled.items()}
    sinks = sorted(set(peeled).difference(*parents.values()))
    if len(sinks) < 2:
        return [graph]
    core = set(range(len(factors))).difference(*peeled.values())

    def part(ends: Sequence[int]) -> FactorGraph:
        reached, seen = list(ends), set(ends)
        for variable in reached:
            reached += parents[variable] - seen
            seen |= parents[variable]
        budget.spend(20 * prices.STEP * len(reached) + 20 * prices.ENTRY * len(factors))
        return _with_tables(graph, sorted(core.union(*(peeled[v] for v in reached))))

    core_work = rough_work(part([]), budget) if core else 0.0
    with budget.at_most(tuning.COVER_SHARE * budget.remaining):
        return _cheapest(sinks, graph, whole_work, part, core_work, budget)[1]


def _cheapest(
    sinks: Sequence[int],
    whole: FactorGraph,
    work: float,
    part: Callable[[Sequence[int]], FactorGraph],
    core_work: float,
    budget: Budget,
) -> tuple[float, list[FactorGraph]]:
    """Halve the sinks for as long as that pays. Returns the work, and the parts."""
    alone = work + overhead(whole.n_factors)
    if len(sinks) == 1 or work <= 2 * core_work + 2 * overhead(whole.n_factors) or budget.exhausted:
        return alone, [whole]
    total = 0.0
    parts: list[FactorGraph] = []
    for half in (sinks[: len(sinks) // 2], sinks[len(sinks) // 2 :]):
        smaller = part(half)
        own, found = _cheapest(half, smaller, rough_work(smaller, budget), part, core_work, budget)
        total, parts = total + own, parts + found
        if total >= alone:
            return alone, [whole]
    return total, parts


def _peel(factors: list[Factor], cardinalities: list[int], budget: Budget) -> dict[int, set[int]]:
    """The variables that peel off, each with the numbers of the tables that go with it."""
    holders: dict[int, set[int]] = {}
    for k, (scope, _) in enumerate(factors):
        for variable in scope:
            holders.setdefault(variable, set()).add(k)
    peeled, waiting = {}, dict.fromkeys(holders)
    while waiting and not budget.exhausted:
        variable, _ = waiting.popitem()
        own = holders[variable]
        if not 0 < len(own) <= _MAX_TABLES:
            continue
        onto = sorted({v for k in own for v in factors[k][0]})
        budget.spend(10 * prices.STEP * len(own))
        if len(onto) > max(len(factors[k][0]) for k in own):
            continue
        size = math.prod(cardinalities[v] for v in onto)
        work = _LOOK_WORK + size * (5 * prices.FUNCTION + len(own) * prices.GATHER)
        if work > budget.remaining or 24 * size > budget.memory:
            continue
        budget.spend(work)
        joint = sum(_spread(*factors[k], onto, cardinalities) for k in own)
        sums = np.logaddexp.reduce(joint, axis=onto.index(variable))
        if all(abs(factors[k][1].max()) < STEEP for k in own) and -STEEP < sums.max() <= sums.min() + FLAT:
            peeled[variable] = set(own)
            for other in onto:
                holders[other] -= peeled[variable]
                waiting[other] = None
    return peeled


def _spread(scope: tuple[int, ...], table: np.ndarray, onto: list[int], cardinalities: list[int]) -> np.ndarray:
    return table.transpose(np.argsort(scope)).reshape([cardinalities[v] if v in scope else 1 for v in onto])


def _with_tables(graph: FactorGraph, numbers: list[int]) -> FactorGraph:
    chosen, used = np.zeros(graph.n_factors, dtype=bool), np.zeros(graph.n_variables, dtype=bool)
    chosen[numbers] = True
    groups, start = [], 0
    for group in graph.groups:
        rows = np.flatnonzero(chosen[start : start + len(group.index)])
        if len(rows):
            groups.append(FactorGroup(group.scopes[rows], group.tables[rows], start + rows))
            used[group.scopes[rows]] = True
        start += len(group.index)
    return FactorGraph(np.where(used, graph.cardinalities, 1), tuple(groups))
