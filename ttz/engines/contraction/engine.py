"""Exact contraction beside other engines: simplify, search for an order, and contract if that is the cheapest way."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from ttz.core import prices
from ttz.core.proof.estimate import Estimate, add_up
from ttz.engines.contraction import method
from ttz.engines.contraction.steering.plan import SECONDS_TO_PLAN_STEP, ContractionPlan
from ttz.engines.contraction.steering.planning import details_of
from ttz.engines.protocol import Answer, Draws, Engine, Offer, Problem, Step
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph
from ttz.graph.reduce import components

_THIN_PAIRS = 1.6
"""With fewer pairs than this for each variable, simplifying may well remove the whole graph."""
_WORK_PER_CUT_STATE = prices.ENTRY / 5
"""The work of contracting a lattice, for each table and each joint state of its cut, as measured on square ones."""
_TRUSTED_GUESS = 20.0
"""A guess from the cut is given as a forecast only up to this multiple of the work of planning."""
_HOPELESS_BITS = 34
_FIRST_SEARCH, _SEARCH_GROWTH = 0.3, 4.0
"""The nominal seconds that the first search for an order may take beyond plain orders, and the next ones' growth."""
_ANSWER_PASSES = 3.0
"""Marginals take a pass each way, and the way back is twice the work."""


class Contraction(Engine):
    """Its forecast is at first a guess from the graph's outline, and later the work of the best plan."""

    options = method.ExactOptions

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._parts: list[FactorGraph] = []
        self._plans: list[ContractionPlan] | None = None
        self._allowance = _FIRST_SEARCH + 4 * SECONDS_TO_PLAN_STEP * problem.graph.n_factors
        self._searching, self._contracted = True, False
        self._guess = self._guess_from_cut()

    def steps(self) -> Iterator[Step]:
        simplification = self.problem.simplification
        planning = SECONDS_TO_PLAN_STEP * simplification.graph.n_factors
        if self._plans is None:
            work = (simplification.next_work or 0.0) + planning
            guess = self._guess if simplification.smaller() is simplification.given else 0.0
            forecast = work + guess if guess <= _TRUSTED_GUESS * work else None
            if simplification.next_work is not None:
                action, work = "simplify", simplification.next_work
                yield Step("setup", action, work, self._simplify, work_to_finish=forecast, shrinks=True)
            elif self._searching:
                yield Step("setup", "find an order", planning, self._search, work_to_finish=forecast, shrinks=True)
            return
        work = self._work()
        if self._searching and work < math.inf:
            yield Step("setup", "find a better order", self._allowance / 3, self._search, work_to_finish=work)
        elif self._searching:
            yield Step("setup", "find an order", self._allowance, self._search)
        if work < math.inf and not self._contracted:
            action = f"contract, with tables of up to 2^{details_of(self._plans)['width_bits']:.0f} entries"
            yield Step("proof", action, work, self._contract, expected_width=0.0)

    def marginals(self) -> Offer[Beliefs] | None:
        problem = self.problem
        return self._offer(lambda: method.marginals(problem.graph, problem.options, problem.budget))

    def samples(self, count: int) -> Offer[Draws] | None:
        problem = self.problem
        return self._offer(lambda: method.sample(problem.graph, count, problem.options, problem.budget))

    def _offer(self, run: Callable[[], Answer]) -> Offer[Answer] | None:
        """Both plan for themselves, so a graph that is small or known to be narrow needs no step before them."""
        planning = SECONDS_TO_PLAN_STEP * self.problem.graph.n_factors
        work = self._work()
        if self._plans is None and (self._guess > 0 or self.problem.outline.cut_bits is None):
            work = self._guess if self._guess <= _TRUSTED_GUESS * planning else math.inf
        return Offer(_ANSWER_PASSES * (planning + work), 0.0, run) if work < math.inf else None

    def _guess_from_cut(self) -> float:
        """0 where the cut says nothing: on a graph that is small or thin, or that is no lattice of positive tables."""
        graph, outline = self.problem.graph, self.problem.outline
        if outline.cut_bits is None or not outline.is_surface or outline.pairs < _THIN_PAIRS * outline.free:
            return 0.0
        if any(group.tables.ndim > 3 or group.tables.min() == -math.inf for group in graph.groups):
            return 0.0
        bits = outline.cut_bits / math.sqrt(max(outline.thickness, 1))  # a tree can do far better on irregular graphs
        return _WORK_PER_CUT_STATE * graph.n_factors * 2 ** min(bits, 200)

    def _work(self) -> float:
        """Under a time limit an executor may have a worker for every slice, so only the clock can tell."""
        if self._plans is None:
            return math.inf
        shared = self.problem.budget.timed and self.problem.options.executor is not None
        return sum((plan.work / plan.n_slices if shared else plan.work for plan in self._plans), 0.0)

    def _simplify(self) -> None:
        simplification = self.problem.simplification
        simplification.advance(self.problem.budget)
        # The treewidth is at least the number of distinct pairs for each variable, and no tree is under 2/3 of that.
        simple = simplification.graph
        pairs = sum(len(group.scopes) for group in simple.groups if group.tables.ndim == 3)
        merged = simple is not simplification.given
        self._searching = not merged or 2 / 3 * pairs <= _HOPELESS_BITS * (simple.cardinalities > 1).sum()

    def _search(self) -> None:
        budget, allowance, before = self.problem.budget, self._allowance, self._work()
        self._allowance *= _SEARCH_GROWTH
        self._parts, plans = self._parts or components(self.problem.simplification.graph, budget, bundled=True), []
        with budget.at_most(allowance):
            for part in self._parts:
                plans.append(method.plan_exact(part, budget))
                if plans[-1].work == math.inf:
                    break
        too_wide = any(plan.network is None and plan.width_bits for plan in plans)
        if self._plans is None or sum(plan.work for plan in plans) < before:
            self._plans = plans
        self._searching = not too_wide and self._work() > 3 * self._allowance

    def _contract(self) -> Estimate:
        assert self._plans is not None
        self._contracted, problem = True, self.problem
        runs = zip(self._parts, self._plans, strict=True)
        found = add_up([method.run_exact(part, plan, problem.budget, problem.options.executor) for part, plan in runs])
        return problem.simplification.graph.lift(replace(found, details=details_of(self._plans), error_estimate=0.0))
