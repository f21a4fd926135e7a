"""Simplification by whole stacks of tables, round after round."""

import functools

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce.proof.ledger import Purpose
from ttz.graph.reduce.proof.stacks import TableStacks
from ttz.models.mrf import FactorGroup

SECONDS_PER_TABLE = 10 * prices.SORT
SECONDS_PER_ENTRY = 6 * prices.FUNCTION
BYTES_PER_TABLE = 200
BYTES_PER_ENTRY = 40
FEW_TABLES = 2000
"""With fewer, one table at a time is as quick, and finds more."""
LEAST_PROGRESS = 0.05
MAX_STATES = 64
"""Variables with more are not summed out here."""


def round_seconds(groups: tuple[FactorGroup, ...]) -> float:
    return sum(SECONDS_PER_TABLE * len(group.index) + SECONDS_PER_ENTRY * group.tables.size for group in groups)


def reduce_in_bulk(graph: FactorGraph, budget: Budget, purpose: Purpose) -> FactorGraph:
    """Merge tables on equal scopes, absorb those on one variable, and sum out leaves and links of chains."""
    if round_seconds(graph.groups) > budget.remaining:
        return graph
    stacks = TableStacks(graph, purpose, graph.cardinalities > MAX_STATES)
    while stacks.groups and round_seconds(stacks.groups) <= budget.remaining:
        budget.spend(round_seconds(stacks.groups))
        stacks.merge_duplicates()
        stacks.absorb_unaries()
        merged = stacks.n_tables
        if merged < FEW_TABLES:
            break
        summed = stacks.sum_leaves() + stacks.sum_links(functools.partial(_link_ranks, stacks.cardinalities, budget))
        if summed < LEAST_PROGRESS * merged:
            break
    return stacks.close()


def _link_ranks(cardinalities: np.ndarray, budget: Budget, variables: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Finite where the new table is no larger than the old two, and scattered whatever the numbering."""
    sizes, own = cardinalities[neighbours], cardinalities[variables]
    fit = sizes.prod(axis=1) <= sizes.sum(axis=1) * own
    work = SECONDS_PER_ENTRY * np.cumsum(fit * sizes.prod(axis=1) * (own - 2)) / 2  # beyond that of the round
    fit &= work <= budget.remaining
    budget.spend(float(work[fit].max(initial=0.0)))
    return np.where(fit, np.modf((np.cumsum(fit) - 1) * (np.sqrt(5) - 1) / 2)[0], np.inf)
