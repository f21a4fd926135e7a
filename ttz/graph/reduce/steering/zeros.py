"""How far to go in pruning, and in turning soft zeros into hard ones."""

import math

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.graph.costs import NEGLIGIBLE_WORK
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce.proof.ledger import STEEP
from ttz.graph.reduce.proof.pruning import Pruned, prune_while
from ttz.graph.reduce.proof.soft_zeros import without_entries_below, without_negligible
from ttz.graph.reduce.steering.allowed import find_allowed_state

MAX_WAVES = 2000
"""Propagation stops after about so many waves, since a long chain would take one wave a link."""
MAX_LOOKS = 100
"""Or after so many looks at each entry, on average: a table of many states may lose just one in each wave."""
UNBUDGETED_WORK = 1.0
SEARCH_SHARE = 0.05


def prune(graph: FactorGraph, budget: Budget | None = None) -> Pruned:
    """Remove each state for which some table has only zeros left (arc consistency). ln Z stays as it is."""
    size = sum(group.tables.size for group in graph.groups)
    looks, stacks, work = MAX_LOOKS * size, MAX_WAVES * len(graph.groups), 0.0
    allowed = UNBUDGETED_WORK if budget is None else max(budget.remaining / 2, NEGLIGIBLE_WORK)
    fits = budget is None or budget.affords(0.0, 10 * size)  # the tables that are left are copies

    def go_on(count: int, shape: tuple[int, ...]) -> bool:
        nonlocal looks, stacks, work
        entries = count * math.prod(shape)
        price = 15 * prices.CALL * len(shape) + 8 * prices.GATHER * count * sum(shape) + 2 * prices.ENTRY * entries
        if not fits or looks <= 0 or stacks <= 0 or work + price > allowed:
            return False
        looks, stacks, work = looks - entries, stacks - 1, work + price
        return True

    pruned = prune_while(graph, go_on)
    if budget is not None:
        budget.spend(work)
    return pruned


def harden(graph: FactorGraph, budget: Budget) -> FactorGraph:
    """The graph with zeros for the entries so far below their table's maximum that they cannot add to Z."""
    size = sum(group.tables.size for group in graph.groups)
    if not budget.affords(12 * prices.ENTRY * size - NEGLIGIBLE_WORK, 10 * size):
        return graph
    gentle = without_entries_below(graph, STEEP, graph.error)
    if gentle is graph:
        return graph
    with budget.at_most(SEARCH_SHARE * budget.remaining):
        state = find_allowed_state(gentle, budget)
    del gentle
    return graph if state is None else without_negligible(graph, state)
