"""The anytime schedule of the mini-bucket bounds: ever larger tables, each with its choice of order and its tuning."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget, BudgetError
from ttz.core.proof.estimate import Estimate
from ttz.core.proof.interval import Interval
from ttz.engines.minibucket.proof.layout import BucketLayout
from ttz.engines.minibucket.steering.costs import pass_work
from ttz.engines.minibucket.steering.planner import LayoutPlanner
from ttz.engines.minibucket.steering.tuning import Holder, Jensen, Tuner
from ttz.graph.costs import crude_work
from ttz.graph.proof.bounds import crude_bounds, state_lower
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce.steering.allowed import search_allowed_state

MAX_SWEEPS = 30
RUNGS = tuple(2**bits for bits in (5, 8, 11, 14, 17, 20, 22, 24, 26, 28))

_LEAST_GAIN = 0.01
"""Tuning ends when a sweep gains less than this share of the interval's width."""
_QUICK_SHARE = 0.1
_SEARCH_SHARE = 0.25
_REPAIR_WORK = 0.5
_CHEAP_WORK = 0.03
"""Passes below this work are cheap: every order is tried, and lower bounds start from several states."""
_DEAR_WORK = 0.1
_MAX_DRAWS = 5


def draw_seed(rng: np.random.Generator) -> int:
    """The seed of a :class:`Ladder`. Ladders with one seed make the same choices."""
    return int(rng.integers(2**63))


def table_sizes(cardinalities: np.ndarray, max_table: float) -> list[int]:
    """The sizes on the way to ``max_table``. Those too small for any three variables are all alike, and one is kept."""
    least = int(cardinalities.min(where=cardinalities > 1, initial=RUNGS[-1])) ** 3
    sizes = [size for size in RUNGS[:-1] if size < max_table and (size >= least or size == RUNGS[0])]
    return [*sizes, int(min(max_table, RUNGS[-1]))]


class Ladder:
    """The best mini-bucket bounds so far on one graph. ``report`` gets each improvement, as for the whole model.

    The budget stops the schedule but does not choose its tables or orders, so a longer run extends a shorter one.
    """

    def __init__(
        self,
        graph: FactorGraph,
        budget: Budget,
        seed: int,
        report: Callable[[Estimate], None],
        *,
        tol: float,
        max_sweeps: int = MAX_SWEEPS,
    ) -> None:
        self.graph, self.budget, self.report = graph, budget, report
        self.tol, self.max_sweeps = tol, max_sweeps
        self.interval, self._hint = crude_bounds(graph)
        self._rule = "one state" if self.lower > -math.inf else "none"
        budget.spend(crude_work(graph))
        self._rng, self._planner = np.random.default_rng(seed), LayoutPlanner(graph, budget)
        self.size = self._upper_size = 0
        self._exact = False
        self._behind: set[str] = set()
        self._reverse = all(group.tables.min() > -math.inf for group in graph.groups)
        self._state = self._hint if self._reverse else None
        report(self.estimate)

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
        return self._exact or self.estimate.width <= self.tol

    def climb(self, max_table: float) -> None:
        """Raise the table size to ``max_table`` entries, or until the budget or the memory ends."""
        with suppress(BudgetError):
            with self.budget.at_most(_QUICK_SHARE * self.budget.remaining):
                plan = self._planner.quick_exact(max_table)
            if plan is not None:
                self.size = max((math.prod(b.shape) for r in plan.rounds for b in r.batches), default=1)
                self._eliminate(plan)
        with suppress(BudgetError):
            for size in table_sizes(self.graph.cardinalities, max_table):
                self.rung(size, search=self._planner.small and (size > RUNGS[0] or size == max_table))
        self.find_state(math.inf)

    def find_state(self, work: float) -> None:
        """Search for an allowed state, unless one is known, for at most ``work`` seconds."""
        if self._state is None and not self.finished:
            self._state = self._allowed(self._hint, work)

    def rung(self, size: int, *, search: bool) -> None:
        """Every bound at one table size, with or without a ``search`` among orders. May raise ``BudgetError``."""
        self.size = size
        self.find_state(_SEARCH_SHARE * self.budget.remaining)
        if self.finished:
            return
        plan = self._best_plan(search)
        if not plan.n_splits:
            self._eliminate(plan)
            return
        hints, marginals = self._bound_above(plan, search)
        reached = -math.inf
        if self._reverse and not self.finished:
            reached = self._tune(Holder(self.graph, plan, -1, self.budget), "negative weights")
        if not self.finished:
            if search and marginals is not None:
                plan = self._planner.conditioning(self.size, marginals)
            for hint in [self._state] * (self._rule == "conditioning") + hints:
                self._condition(plan, hint)
        self._reverse = self._reverse and self.lower - reached < (self.upper - self.lower) / 4

    def offer(self, value: float, side: int, rule: str = "") -> None:
        """Take a bound on ln Z of the graph's tables, from above (``side`` 1) or below (-1), if it is tighter."""
        if side > 0 and value < self.upper:
            self.interval, self._upper_size = self.interval & Interval(upper=value), self.size
        elif side < 0 and value > self.lower:
            self.interval, self._rule = self.interval & Interval(lower=value), rule
        else:
            return
        self.report(self.estimate)

    def _eliminate(self, plan: BucketLayout) -> None:
        for side in (1, -1):
            self.offer(Holder(self.graph, plan, side, self.budget).forward(1.0), side, "elimination")
        self._exact = True

    def _best_plan(self, search: bool) -> BucketLayout:
        """The plan with the best first pass. Once passes are dear, a family that falls far behind sits out."""
        plans = {}
        for family, plan in self._planner.candidates(self.size, self._rng, search):
            if not plan.n_splits:
                return plan
            if family not in self._behind:
                plans[family] = plan
        if len(plans) == 1:
            return next(iter(plans.values()))
        scores = {}
        for family, plan in plans.items():
            scores[family] = Holder(self.graph, plan, 1, self.budget).forward(1.0)
            self.offer(scores[family], 1)
        best = min(scores, key=scores.__getitem__)
        for family, plan in plans.items():
            if pass_work(plan) > 3 * _CHEAP_WORK and scores[family] - scores[best] > (scores[best] - self.lower) / 4:
                self._behind.add(family)
        return plans[best]

    def _bound_above(self, plan: BucketLayout, search: bool) -> tuple[list[np.ndarray], np.ndarray | None]:
        """Tune the upper bound; returns the states that it favours, and its marginals."""
        bound = Holder(self.graph, plan, 1, self.budget)
        hurry = self._rule == "one state" and pass_work(plan) > _DEAR_WORK  # the lower side has more to gain
        self._tune(bound, sweeps=2 if hurry else None)
        draws = min(int(_CHEAP_WORK / pass_work(plan)), _MAX_DRAWS) if search else 0
        return [bound.decode(), *(bound.decode(self._rng) for _ in range(draws))], bound.marginals

    def _condition(self, plan: BucketLayout, hint: np.ndarray | None) -> None:
        """A lower bound by Jensen's inequality, from an allowed state near ``hint``."""
        start = self._allowed(
            hint, min(_REPAIR_WORK + 100 * prices.STEP * self.graph.n_factors, self.budget.remaining / 10)
        )
        if start is None:
            start = None if self._rule == "conditioning" else self._state
        if start is not None and not self.finished:
            before, bound = self.lower, Jensen(self.graph, plan, start, self.budget)
            if self._tune(bound, "conditioning") > before:
                self._state = bound.decode()

    def _tune(self, bound: Tuner, rule: str = "", sweeps: int | None = None) -> float:
        """Sweep while it pays, with a shorter step after each setback; returns the best value reached."""
        step, values = 1.0, []  # signed so that less is better
        for sweep in range(min(sweeps or self.max_sweeps, self.max_sweeps)):
            if sweep:
                bound.backward()
            values.append(bound.side * bound.forward(step))
            self.offer(bound.side * values[-1], bound.side, rule)
            if self.finished or not math.isfinite(values[-1]):
                break
            if sweep:
                gain, lag = values[-2] - values[-1], values[-1] - (self.upper if bound.side > 0 else -self.lower)
                step = min(1.1 * step, 1.0) if gain > 0 else step / 2
                at_stake = min(self.upper - self.lower, 10 * (values[0] - min(values)))
                if 0 <= gain <= _LEAST_GAIN * at_stake + lag / 10 or step < 0.05:
                    break
        return bound.side * min(values)

    def _allowed(self, hint: np.ndarray | None, work: float) -> np.ndarray | None:
        with self.budget.at_most(work):
            search = search_allowed_state(self.graph, self.budget, hint)
        if search.impossible:
            self.offer(-math.inf, 1)
        elif search.state is not None:
            self.offer(state_lower(self.graph, search.state), -1, "one state")
        return search.state
