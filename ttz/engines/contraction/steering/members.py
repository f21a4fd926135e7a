"""A tree that is cheap for each member of a batch, how many members share a contraction, and their marginals."""

from collections.abc import Sequence

import numpy as np

from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate
from ttz.engines.contraction.proof.members import MemberSummation, with_members
from ttz.engines.contraction.proof.steps import Contraction
from ttz.engines.contraction.steering.costs import NARROW_PRICES, StepPrices
from ttz.engines.contraction.steering.environments import table_marginals
from ttz.engines.contraction.steering.plan import ContractionPlan, WayBack, make_plan
from ttz.engines.contraction.steering.search import OrderSearch, improve_within
from ttz.engines.contraction.steering.watching import Keeper, Payer
from ttz.graph.proof.factor_graph import FactorGraph

_TYPICAL_MEMBERS = 128
_MOST_MEMBERS = 1024
_FEWEST_MEMBERS = 4
"""NumPy is slow along a shorter last axis."""
_STEP_ENTRIES, _CACHED_ENTRIES = 2**14, 2**20
"""With results of the one size on average the interpreter takes little time; up to the other they stay in the cache."""
_KEPT_PLANS = 4


class MemberPlans:
    """One tree, as a plan for a ``single`` model and as plans for any number of members."""

    def __init__(self, contraction: Contraction) -> None:
        self._network, self._pairs = contraction.network, contraction.pairs
        self.single = make_plan(Contraction(self._network, self._pairs), NARROW_PRICES, None)
        self._stacked: dict[tuple[int, WayBack | None], ContractionPlan] = {}

    @classmethod
    def search(cls, graph: FactorGraph, budget: Budget, most_work: float) -> "MemberPlans | None":
        """None unless a single model takes at most ``most_work``.

        Entries weigh more against steps than for one model, so the search goes on for longer.
        """
        step, entry, product = NARROW_PRICES
        search = OrderSearch(
            graph, budget, price=StepPrices(step, _TYPICAL_MEMBERS * entry, _TYPICAL_MEMBERS * product)
        )
        improve_within(search, budget)
        if search.work > _TYPICAL_MEMBERS * most_work or (contraction := search.plan().contraction) is None:
            return None
        plans = cls(contraction)
        return plans if plans.single.work <= most_work else None

    def stacked(self, count: int, memory: float, marginals: bool) -> tuple[int, ContractionPlan] | None:
        """How many of ``count`` members go into each contraction, and its plan; None if not even one fits."""
        sizes = [step.size for step in self.single.steps]
        suitable = min(_STEP_ENTRIES * len(sizes) / sum(sizes), _CACHED_ENTRIES / max(sizes), _MOST_MEMBERS)
        most = int(min(suitable if suitable >= _FEWEST_MEMBERS else 1, memory / self.single.memory))
        while most:
            size = -(-count // -(-count // most))
            key = size, WayBack(memory, environments=True) if marginals else None
            plan = self._stacked.get(key)
            if plan is None:
                plan = make_plan(Contraction(with_members(self._network, size), self._pairs), NARROW_PRICES, key[1])
                self._stacked = dict([*self._stacked.items(), (key, plan)][-_KEPT_PLANS:])
            if plan.memory <= memory:
                return size, plan
            most = size // 2
        return None


def contract_members(
    graph: FactorGraph, plan: ContractionPlan, tables: Sequence[np.ndarray], constants: np.ndarray, budget: Budget
) -> tuple[list[Estimate], list[np.ndarray]]:
    """Each member's ln Z; and, if the plan is for those, marginals shaped like ``tables``, all 0 where Z is 0.

    The graph and the arrays are as for :class:`MemberSummation`. Raises :class:`BudgetError` if the budget runs out.
    """
    assert plan.contraction is not None
    summation = MemberSummation(graph, plan.contraction, tables, constants)
    if not plan.reverse:
        with Payer(plan, budget) as payer:
            return summation.enclose(payer), []
    with Keeper(plan, budget) as keeper:
        estimates = summation.enclose(keeper)
        marginals = table_marginals(summation.stacks, dict(enumerate(summation.leaves)), {}, keeper)
    return estimates, marginals[: len(tables)]
