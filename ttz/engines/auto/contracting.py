"""The exact engine's part of a schedule: simplify, plan, contract."""

import math
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace

from ttz.core.budget import Budget, BudgetError
from ttz.core.proof.estimate import add_up
from ttz.engines.auto.board import Board, Guess
from ttz.engines.auto.shares import free_variables
from ttz.engines.contraction.method import plan_exact, run_exact
from ttz.engines.contraction.steering.plan import SECONDS_TO_PLAN_STEP, ContractionPlan
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import components, simplify

_HOPELESS_BITS = 34
_NO_PLAN = ContractionPlan(math.inf, 0.0, 0.0)


class Contracting:
    """``simple`` is what simplifying leaves of the graph, and ``plans`` has a contraction for each of its ``parts``."""

    def __init__(self, graph: FactorGraph, budget: Budget) -> None:
        self.budget = budget
        self.simple = simplify(graph, budget)
        self.parts = components(self.simple, budget, bundled=True)
        self.plans = [_NO_PLAN]
        # The treewidth is at least the number of pairs for each variable, and no tree is narrower than 2/3 of that.
        pairs = sum(len(group.scopes) for group in self.simple.groups if group.tables.ndim == 3)
        bits = 2 / 3 * pairs / max(free_variables(self.simple), 1)
        if bits > _HOPELESS_BITS and self.simple is not graph:  # simplifying has merged repeated pairs
            self.plans = [ContractionPlan(math.inf, 8 * 2.0 ** min(bits, 1000), bits)]

    @property
    def work(self) -> float:
        """The work of contracting every part; infinite until each has a plan."""
        return sum((plan.work for plan in self.plans), 0.0)

    @property
    def least_work(self) -> float:
        """The work of planning, however narrow the graph."""
        return SECONDS_TO_PLAN_STEP * self.simple.n_factors

    @property
    def too_wide(self) -> bool:
        """Whether a search has shown that no budget would do."""
        return any(plan.network is None and plan.width_bits for plan in self.plans)

    def plan(self) -> None:
        """Search for each part's contraction, until one has none."""
        if self.too_wide:
            return
        self.plans = []
        for part in self.parts:
            self.plans.append(_NO_PLAN if self.plans and self.budget.exhausted else plan_exact(part, self.budget))
            if self.plans[-1].work == math.inf:
                break

    def run(self, board: Board, executor: Executor | None) -> None:
        """Contract. If the budget ends on the way, the board gets nothing."""
        with suppress(BudgetError):
            runs = zip(self.parts, self.plans, strict=True)
            found = add_up([run_exact(part, plan, self.budget, executor) for part, plan in runs])
            details = {
                "width_bits": max((plan.width_bits for plan in self.plans), default=0.0),
                "slices": max((plan.n_slices for plan in self.plans), default=1),
                "work": float(self.work),
            }
            found = self.simple.lift(replace(found, details=details))
            board.prove("exact", found)
            board.suggest(Guess("exact", found.log_z, 0.0))
