"""Mini-bucket bounds from ever larger tables, each with its choice of order and its tuning."""

import math
from collections.abc import Generator, Iterator
from contextlib import suppress

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget, BudgetError
from ttz.core.proof.estimate import Estimate
from ttz.core.proof.interval import Interval
from ttz.engines.minibucket.proof.layout import BucketLayout
from ttz.engines.minibucket.steering import tuning
from ttz.engines.minibucket.steering.costs import pass_work
from ttz.engines.minibucket.steering.planner import LayoutPlanner
from ttz.engines.minibucket.steering.tuners import Holder, Jensen, Tuner
from ttz.graph.costs import crude_work
from ttz.graph.proof.bounds import crude_bounds, state_lower
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce.steering.allowed import search_allowed_state

MAX_SWEEPS = 30
RUNGS = tuple(2**bits for bits in (5, 8, 11, 14, 17, 20, 22, 24, 26, 28))

_SEARCH_SETUP = 100 * prices.STEP
"""The work that such a search needs for each table before it starts."""
_PLANNING_WORK = 100 * prices.STEP
"""About the work, for each table, of planning one elimination."""
_MAX_DRAWS = 5
_PASSES_IN_SWEEP = 2.5


def table_sizes(cardinalities: np.ndarray, max_table: float) -> list[int]:
    """The sizes on the way to ``max_table``. Those too small for any three variables are all alike, and one is kept."""
    least = int(cardinalities.min(where=cardinalities > 1, initial=RUNGS[-1])) ** 3
    sizes = [size for size in RUNGS[:-1] if size < max_table and (size >= least or size == RUNGS[0])]
    return [*sizes, int(min(max_table, RUNGS[-1]))]


class Ladder:
    """The best mini-bucket bounds so far on one graph. A *rung* is one table size.

    The methods that are generators yield the predicted work of each piece before they do it. The budget stops them but
    does not choose their tables or orders, so a longer run continues a shorter one.
    """

    def __init__(self, graph: FactorGraph, budget: Budget, *, tol: float, max_sweeps: int = MAX_SWEEPS) -> None:
        self.graph, self.budget = graph, budget
        self.tol, self.max_sweeps = tol, max_sweeps
        self.interval, self._hint = crude_bounds(graph)
        self._rule = "one state" if self.lower > -math.inf else "none"
        budget.spend(crude_work(graph))
        self._planner = LayoutPlanner(graph, budget)
        self.held = 0.0
        """The bytes of the tables of the bound that is being tuned."""
        self._size = self._upper_size = 0
        self._exact = False
        self._behind: set[str] = set()
        self._tries_reverse_holder = all(group.tables.min() > -math.inf for group in graph.groups)
        self._state = self._hint if self._tries_reverse_holder else None
        self._search_work = tuning.FIRST_SEARCH + _SEARCH_SETUP * graph.n_factors

    @property
    def lower(self) -> float:
        return self.interval.lower

    @property
    def upper(self) -> float:
        return self.interval.upper

    @property
    def estimate(self) -> Estimate:
        """The bounds for the whole model, with their midpoint as the estimate, or the upper one if it stands alone."""
        middle = (self.lower + self.upper) / 2 if self.lower > -math.inf else self.upper
        details = {"table": self._upper_size, "lower_rule": self._rule}
        return self.graph.lift(Estimate(middle, self.lower, self.upper, details=details))

    @property
    def finished(self) -> bool:
        return self._exact or self.interval.shifted(self.graph.constant, self.graph.error).width <= self.tol

    def climb(self, max_table: float) -> Iterator[float]:
        """Raise the table size to ``max_table`` entries, or until the budget or the memory ends."""
        with suppress(BudgetError):
            for size in table_sizes(self.graph.cardinalities, max_table):
                yield from self.rung(size, search=self._planner.small and (size > RUNGS[0] or size == max_table))
                if size == RUNGS[0] and not self.finished:
                    yield from self._eliminate_if_quick(max_table)
        self.held = 0.0

    def find_state(self) -> Iterator[float]:
        """Search for an allowed state, for longer each time, until one is found or Z = 0 is proved."""
        while self._state is None and not self.finished and (yield from self._search_once()):
            pass

    def rung(self, size: int, *, search: bool) -> Iterator[float]:
        """Every bound at one table size, with or without a ``search`` among orders. May raise ``BudgetError``."""
        self._size = size
        if self._state is None and not self.finished:
            yield from self._search_once()
        if self.finished:
            return
        plan = yield from self._best_plan(search)
        if not plan.n_splits:
            yield from self._eliminate(plan)
            return
        hints, marginals = yield from self._bound_above(plan, search)
        reached = -math.inf
        if self._tries_reverse_holder and not self.finished:
            reached = yield from self._tune(Holder(self.graph, plan, -1, self.budget), "negative weights")
        if not self.finished:
            if search and marginals is not None:
                plan = self._planner.conditioning(size, marginals)
            for hint in [self._state] * (self._rule == "conditioning") + hints:
                yield from self._condition(plan, hint)
        self._tries_reverse_holder &= self.lower - reached < tuning.FAR_BEHIND * self.interval.width

    def tighten(self, value: float, side: int, rule: str = "", size: int | None = None) -> None:
        """Take a bound on ln Z of the graph's tables, from above (``side`` 1) or below (-1), if it is tighter."""
        if side > 0 and value < self.upper:
            self.interval, self._upper_size = self.interval & Interval(upper=value), size or self._size
        elif side < 0 and value > self.lower:
            self.interval, self._rule = self.interval & Interval(lower=value), rule

    def _eliminate_if_quick(self, max_table: float) -> Iterator[float]:
        yield _PLANNING_WORK * self.graph.n_factors
        if (plan := self._planner.quick_exact(max_table)) is not None:
            self._size = max((math.prod(b.shape) for r in plan.rounds for b in r.batches), default=1)
            yield from self._eliminate(plan)

    def _eliminate(self, plan: BucketLayout) -> Iterator[float]:
        yield 2 * pass_work(plan)
        for side in (1, -1):
            self.tighten(Holder(self.graph, plan, side, self.budget).forward(1.0), side, "elimination")
        self._exact = True

    def _best_plan(self, search: bool) -> Generator[float, None, BucketLayout]:
        """The plan with the best first pass. Once passes are dear, a family of orders that is far behind is dropped."""
        plans = {}
        yield _PLANNING_WORK * self.graph.n_factors
        for family, plan in self._planner.candidates(self._size, self.budget.rng, search):
            if not plan.n_splits:
                return plan
            if family not in self._behind:
                plans[family] = plan
        if len(plans) == 1:
            return next(iter(plans.values()))
        scores = {}
        for family, plan in plans.items():
            yield pass_work(plan)
            scores[family] = Holder(self.graph, plan, 1, self.budget).forward(1.0)
            self.tighten(scores[family], 1)
        best = min(scores, key=scores.__getitem__)
        for family, plan in plans.items():
            is_far_behind = scores[family] - scores[best] > tuning.FAR_BEHIND * (scores[best] - self.lower)
            if pass_work(plan) > tuning.DEAR_WORK and is_far_behind:
                self._behind.add(family)
        return plans[best]

    def _bound_above(
        self, plan: BucketLayout, search: bool
    ) -> Generator[float, None, tuple[list[np.ndarray], np.ndarray | None]]:
        """Tune the upper bound; returns the states that it favours, and its marginals."""
        bound = Holder(self.graph, plan, 1, self.budget)
        brief = self._rule == "one state" and pass_work(plan) > tuning.DEAR_WORK  # the lower side has more to gain
        yield from self._tune(bound, sweeps=2 if brief else None)
        draws = min(int(tuning.CHEAP_WORK / pass_work(plan)), _MAX_DRAWS) if search else 0
        return [bound.decode(), *(bound.decode(self.budget.rng) for _ in range(draws))], bound.marginals

    def _condition(self, plan: BucketLayout, hint: np.ndarray | None) -> Iterator[float]:
        """A lower bound by Jensen's inequality, from an allowed state near ``hint``."""
        start = self._allowed(hint, tuning.FIRST_SEARCH + _SEARCH_SETUP * self.graph.n_factors)
        if start is None:
            start = None if self._rule == "conditioning" else self._state
        if start is not None and not self.finished:
            before, bound = self.lower, Jensen(self.graph, plan, start, self.budget)
            if (yield from self._tune(bound, "conditioning")) > before:
                self._state = bound.decode()

    def _tune(self, bound: Tuner, rule: str = "", sweeps: int | None = None) -> Generator[float, None, float]:
        """Sweep while it pays, with smaller updates after each setback; returns the best value reached."""
        damping, values = 1.0, []  # signed so that less is better
        self.held, work = bound.store.nbytes + bound.beliefs.nbytes, pass_work(bound.layout)
        for sweep in range(min(sweeps or self.max_sweeps, self.max_sweeps)):
            yield work * (_PASSES_IN_SWEEP if sweep else 1)
            if sweep:
                bound.backward()
            values.append(bound.side * bound.forward(damping))
            self.tighten(bound.side * values[-1], bound.side, rule)
            if self.finished or not math.isfinite(values[-1]):
                break
            if sweep:
                gain, lag = values[-2] - values[-1], values[-1] - (self.upper if bound.side > 0 else -self.lower)
                damping = min(tuning.DAMPING_RECOVERY * damping, 1.0) if gain > 0 else damping / 2
                at_stake = min(self.upper - self.lower, tuning.GAIN_HORIZON * (values[0] - min(values)))
                if (
                    0 <= gain <= tuning.LEAST_GAIN * at_stake + lag / tuning.GAIN_HORIZON
                    or damping < tuning.LEAST_DAMPING
                ):
                    break
        self.held = 0.0
        return bound.side * min(values)

    def _search_once(self) -> Generator[float, None, bool]:
        """Returns whether the search used up its work, so that a longer one might do better."""
        work, self._search_work = self._search_work, tuning.SEARCH_GROWTH * self._search_work
        yield work / tuning.SEARCH_GROWTH  # most searches end early
        start = self.budget.used
        self._state = self._allowed(self._hint, work)
        return self.budget.used - start > work / 2 and not self.budget.exhausted

    def _allowed(self, hint: np.ndarray | None, work: float) -> np.ndarray | None:
        with self.budget.at_most(work):
            search = search_allowed_state(self.graph, self.budget, hint)
        if search.impossible:
            self.tighten(-math.inf, 1)
        elif search.state is not None:
            self.tighten(state_lower(self.graph, search.state), -1, "one state")
        return search.state
