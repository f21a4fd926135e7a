"""How one schedule divides its budget."""

import copy

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate
from ttz.engines.minibucket.method import BUDGET_SHARE
from ttz.graph.proof.bounds import simple_bounds
from ttz.graph.proof.factor_graph import FactorGraph

INSURANCE = 0.04
"""The share that is kept back from a run that may end with nothing."""

_RESERVE, _FLAT_RESERVE = 1.1 * BUDGET_SHARE, 0.65 * BUDGET_SHARE


class Shares:
    """Shares are of the ``whole``: what the budget had left when the schedule began."""

    def __init__(self, budget: Budget) -> None:
        self.budget, self.whole = budget, budget.remaining
        self.flat = False
        self._rng = copy.deepcopy(budget.rng)

    @property
    def reserve(self) -> float:
        """For mini-buckets: what ``wmb`` would use on its own, or on a surface what it would use of half as much."""
        return (_FLAT_RESERVE if self.flat else _RESERVE) * self.whole

    @property
    def spare(self) -> float:
        return max(self.budget.remaining - self.reserve, 0.0)

    def first_rng(self) -> np.random.Generator:
        """The generator as it was at the start, so that an engine draws what it would draw if called alone."""
        return copy.deepcopy(self._rng)


def crude_work(graph: FactorGraph) -> float:
    """The work of one look at each table."""
    entries = sum(group.tables.size for group in graph.groups) + int(graph.cardinalities.sum())
    return 10 * entries * prices.ENTRY + 14 * graph.n_factors * prices.GATHER


def paid_bounds(graph: FactorGraph, budget: Budget) -> Estimate:
    """The bounds from that look. They are found whatever is left of the budget."""
    budget.spend(crude_work(graph))
    return simple_bounds(graph)


def free_variables(graph: FactorGraph) -> int:
    return int(np.count_nonzero(graph.cardinalities > 1))
