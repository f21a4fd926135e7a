"""Exact contraction beside other engines: simplify, search for an order, and contract if that is the cheapest way."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from ttz.core.proof.estimate import Estimate
from ttz.engines.contraction import method
from ttz.engines.contraction.steering import tuning
from ttz.engines.contraction.steering.guess import guess_from_cut, may_simplify
from ttz.engines.contraction.steering.plan import SECONDS_TO_PLAN_STEP
from ttz.engines.contraction.steering.planner import Planner
from ttz.engines.protocol import Answer, Draws, Engine, Offer, Problem, Step
from ttz.graph.outline import FEW_TABLES
from ttz.graph.proof.factor_graph import Beliefs
from ttz.graph.reduce import simplify

_ANSWER_PASSES = 3.0
"""Marginals take a pass each way, and the way back is twice the work."""


class Contraction(Engine):
    """Its forecast is at first a guess from the graph's outline, and later the work of the best plan."""

    options = method.ExactOptions

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._planner: Planner | None = None
        self._searching, self._contracted, self._is_trellis = True, False, False
        self._has_offered = False
        self._trellis_work: float | None = None
        self._guess = guess_from_cut(problem.graph, problem.outline)
        self._only_merges = self._gains_little_by_simplifying()

    def steps(self) -> Iterator[Step]:
        planner, simplification = self._planner, self.problem.simplification
        if self._has_offered and (self._guess > 0 or self._only_merges):
            return  # the steps would only refine the price of an answer that plans for itself
        if planner is None and self._only_merges:
            if self._searching:
                work = SECONDS_TO_PLAN_STEP * self.problem.graph.n_factors
                yield Step("setup", "find an order", work, self._start, work_to_finish=work + self._guess, shrinks=True)
        elif planner is None:
            planning = SECONDS_TO_PLAN_STEP * simplification.graph.n_factors
            work = (simplification.next_work or 0.0) + planning
            is_intact = simplification.graph.groups and simplification.smaller() is simplification.given
            guess = self._guess if is_intact else 0.0
            forecast = work + guess if guess <= tuning.TRUSTED_GUESS * work else None
            if simplification.next_work is not None:
                action, work = "simplify", simplification.next_work
                yield Step("setup", action, work, self._simplify, work_to_finish=forecast, shrinks=True)
            elif self._searching:
                yield Step("setup", "find an order", planning, self._start, work_to_finish=forecast, shrinks=True)
        elif not self._contracted:
            yield from self._search_steps(planner)
            if planner.work < math.inf:
                yield Step("proof", "contract", self._work(), self._contract, exact=True)

    def _search_steps(self, planner: Planner) -> Iterator[Step]:
        if (work := self._trellis_work) is not None:
            action = "write the parity checks as a trellis"
            yield Step("setup", action, work, self._try_trellis, work_to_finish=tuning.TRUSTED_GUESS * work / 4)
        elif (work := planner.next_round(planner.work)) is not None:
            hoped, gaining = work + planner.hoped_work, tuning.STILL_GAINING * planner.hoped_work < planner.work
            forecast = None if gaining and hoped > tuning.COMPILED_GAIN * work else min(hoped, work + self._work())
            action = f"look for a better order than one of {planner.work:.2g} s"
            yield Step("setup", action, work, planner.improve, work_to_finish=forecast)

    def marginals(self) -> Offer[Beliefs] | None:
        problem = self.problem
        return self._offer(lambda: method.marginals(problem.graph, problem.options, problem.budget))

    def samples(self, count: int) -> Offer[Draws] | None:
        problem = self.problem
        return self._offer(lambda: method.sample(problem.graph, count, problem.options, problem.budget))

    def _offer(self, run: Callable[[], Answer]) -> Offer[Answer] | None:
        """Both plan for themselves, so a graph that is small or known to be narrow needs no step before them."""
        planning = SECONDS_TO_PLAN_STEP * self.problem.graph.n_factors
        work = math.inf if self._is_trellis else self._work()  # a trellis has other variables and tables
        if self._planner is None and (self._guess > 0 or self.problem.outline.cut_bits is None):
            work = self._guess if self._guess <= tuning.TRUSTED_GUESS * planning else math.inf
        self._has_offered = self._planner is None and work < math.inf
        return Offer(_ANSWER_PASSES * (planning + work), 0.0, run) if work < math.inf else None

    def _gains_little_by_simplifying(self) -> bool:
        """Positive pair tables hide no structure, and a narrow graph is contracted as fast as it is simplified."""
        graph = self.problem.graph
        is_narrow = (
            graph.n_factors <= FEW_TABLES
            or 0 < self._guess < tuning.NARROW_GUESS * SECONDS_TO_PLAN_STEP * graph.n_factors
        )
        return is_narrow and not may_simplify(graph)

    def _work(self) -> float:
        """Under a time limit an executor may have many workers, so only the clock can tell."""
        if self._planner is None:
            return math.inf
        shared = self.problem.budget.timed and self.problem.options.executor is not None
        return self._planner.work / (tuning.SHARED_SLICES if shared else 1)

    def _simplify(self) -> None:
        simplification = self.problem.simplification
        simplification.advance(self.problem.budget)
        # The treewidth is at least the number of distinct pairs for each variable, and no tree is under 2/3 of that.
        simple = simplification.graph
        pairs = sum(len(group.scopes) for group in simple.groups if group.tables.ndim == 3)
        merged = simple is not simplification.given
        self._searching = not merged or 2 / 3 * pairs <= tuning.HOPELESS_BITS * (simple.cardinalities > 1).sum()

    def _start(self) -> None:
        problem, self._searching = self.problem, False
        simple = (
            simplify(problem.graph, problem.budget, passes=0) if self._only_merges else problem.simplification.graph
        )
        self._planner = Planner(simple, problem.budget, problem.options.executor)
        self._trellis_work = self._planner.trellis_work(problem.graph)

    def _try_trellis(self) -> None:
        assert self._planner is not None
        self._trellis_work, before = None, self._planner
        self._planner = before.or_trellis(self.problem.graph)
        self._is_trellis = self._planner is not before

    def _contract(self) -> Estimate:
        assert self._planner is not None
        self._contracted = True
        return replace(self._planner.contract(), error_estimate=0.0)
