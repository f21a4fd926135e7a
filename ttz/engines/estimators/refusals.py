"""How a method says that it cannot take a model."""

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget, BudgetError
from ttz.graph.distributions import point_masses
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import Pruned, impossible, prune


def require_memory(needed: float, budget: Budget, job: str, advice: str) -> None:
    """Refuse a ``job`` that has no smaller form and needs more bytes than the budget allows."""
    if needed > budget.memory:
        raise BudgetError(
            f"{job} needs about {needed / 1e9:.3g} GB, but memory_limit is {budget.memory / 1e9:.3g} GB. "
            f"{advice}, or raise memory_limit."
        )


def without_zeros(graph: FactorGraph, method: str, budget: Budget) -> Pruned:
    """The graph less the states that zeros rule out. Refuses it if a zero is left."""
    if graph.constant == -np.inf:
        return Pruned(impossible(graph), graph, point_masses(graph.cardinalities, np.zeros((1, 1), int))[:, 0] > 0)
    pruned = prune(graph, budget)
    for group in pruned.graph.groups:
        if group.tables.min() == -np.inf:
            if pruned.graph is graph:  # say so if it was the limits that kept the zero in
                entries = group.tables.size
                budget.require(
                    "removing impossible states", group.tables.ndim * 8 * entries * prices.ENTRY, 10 * entries
                )
            row = np.argmin(group.tables) // group.tables[0].size
            raise ValueError(
                f"method {method!r} needs finite energies, but factor {group.index[row]} has a zero that removing "
                f"impossible states does not clear, and a floor would decide the answer. Use the default method."
            )
    return pruned
