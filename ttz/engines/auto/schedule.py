"""The order in which the engines have their turn on one graph. docs/auto.md describes the steps."""

import math
from collections.abc import Callable
from functools import cached_property

from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate
from ttz.engines.auto.board import Board
from ttz.engines.auto.contracting import Contracting
from ttz.engines.auto.fallbacks import Fallbacks
from ttz.engines.auto.guesses import is_dense
from ttz.engines.auto.shares import INSURANCE, Shares, free_variables, paid_bounds
from ttz.engines.auto.sweeps import Sweeping, looks_flat
from ttz.engines.contraction.method import ExactOptions
from ttz.graph.proof.factor_graph import FactorGraph

QUICK_WORK = 0.5
"""A contraction of this work is run before any other engine has its turn."""
NEAR = 30
"""A longer search may bring a contraction of so many budgets within reach."""
SMALL_TABLES = 900
"""Up to here a short search for a contraction costs less than finding out that the graph is a wide lattice."""

_QUICK_TABLES = 5000
"""Up to here simplifying takes a moment, so nothing is reported before it."""
_THIN_LINKS = 1.6
"""With fewer links than this for each variable, simplifying may well remove the whole graph."""
_INTACT = 0.9
"""Simplifying has done little if it leaves this share of the variables."""
_TIMED_MARGIN = 0.8
"""The clock may run faster than predicted work, and a contraction that is cut short gives nothing."""

# Likely errors of a sweep's value: from which a proof is tried, which comes before any proof, and which is enough.
_PROVABLE_ERROR, _GOOD_ERROR, _FINE_ERROR = 1.0, 1e-3, 1e-6

# Seconds that do not grow with the budget: for a short search, a short sweep, and mini-buckets after a failed proof.
_QUICK_PLANNING, _PROBE_WORK, _LEAST_RESERVE = 2.0, 1.0, 2.5
_LEAST_POLISH = 1.0
"""Seconds for the value before any proof: on a small budget the proof is likely to fail."""

# Shares of the budget.
_SIMPLIFY, _THIN_SIMPLIFY = 0.1, 0.55
_PROBE, _SPARSE_PROBE = 0.08, 0.4
_POLISH, _ROUGH_PROOF = 0.25, 0.4


def quick_share(budget: Budget) -> float:
    """The work for a short look at exact contraction, before any other engine has had its turn."""
    return min(_QUICK_PLANNING, max(budget.remaining / 15, 0.1))


class Schedule:
    """The engines' runs on a pruned ``graph``, whose findings go to ``board``, and from there to ``report``."""

    def __init__(
        self, graph: FactorGraph, options: ExactOptions, budget: Budget, report: Callable[[Estimate], None]
    ) -> None:
        self.graph, self.options, self.budget = graph, options, budget
        self.board, self._shares = Board(options.tol, report), Shares(budget)
        self._searched = False
        self._lattice_work = 0.0

    @cached_property
    def contracting(self) -> Contracting:
        """The simplified graph, with the contraction of a short search unless it is a wide lattice."""
        graph, budget = self.graph, self.budget
        links = sum(group.scopes[:, 1:].size for group in graph.groups)
        share = _THIN_SIMPLIFY if links < _THIN_LINKS * graph.n_variables else _SIMPLIFY
        with budget.at_most(max(share * budget.remaining, 0.1)):
            found = Contracting(graph, budget)
        intact = len(found.parts) == 1 and free_variables(found.simple) > _INTACT**2 * graph.n_variables
        if intact and found.simple.n_factors > SMALL_TABLES and looks_flat(graph, budget):
            self._lattice_work = self.sweeping.lattice_work()
        if found.least_work <= QUICK_WORK and self._lattice_work <= NEAR * QUICK_WORK:
            with budget.at_most(quick_share(budget)):
                found.plan()
        return found

    @cached_property
    def sweeping(self) -> Sweeping:
        found = Sweeping(self.graph, self.board, self.budget)
        self._shares.flat = found.flat
        return found

    @property
    def exact_is_near(self) -> bool:
        """Whether a full search may find an affordable contraction. On a surface, a known cost can speak against it."""
        if self.contracting.too_wide:
            return False
        work = self.contracting.work if self.contracting.work < math.inf else self._lattice_work
        return work <= NEAR * self.budget.remaining or not self.sweeping.flat

    def short_road(self) -> bool:
        """Simplify, and contract what is left if that is quick. Returns whether nothing remains to be done."""
        if self.graph.n_factors > _QUICK_TABLES:
            self._crude_bounds()
            if self.board.finished or self.budget.exhausted:
                return self.board.finished
        if self.contracting.work <= min(QUICK_WORK, self.budget.remaining):
            self.contracting.run(self.board, self.options.executor)
        self._crude_bounds()
        return self.board.finished

    def long_road(self) -> None:
        """Secure the value, then narrow the interval for as long as that gains something."""
        self._shares.whole = min(self._shares.whole, self.budget.remaining / (1 - _SIMPLIFY))
        for step in (self._short_runs, self._exact_if_near, self._sweeps, self._exact, self._rest):
            if not self.board.finished and not self.budget.exhausted:
                step()

    def sweep_value(self, alone: bool = False) -> None:
        """A good value by ``tt``. Off a surface it goes on only if a short run shows promise.

        Unless it runs ``alone``, it leaves the mini-buckets their share.
        """
        sweeping, shares, goal = self.sweeping, self._shares, max(_GOOD_ERROR, self.options.tol / 3)
        least, most = sweeping.forecast.work(8), (_PROBE if is_dense(self.graph) else _SPARSE_PROBE) * shares.whole
        if not sweeping.flat and least <= min(most, math.inf if alone else shares.spare):
            sweeping.estimate(goal, max(min(_PROBE * shares.whole, _PROBE_WORK + 3 * least), least))
        if sweeping.flat or sweeping.promising:
            sweeping.estimate(goal, math.inf if alone else shares.spare)
        if sweeping.flat and not sweeping.swept:
            sweeping.estimate(math.inf, 0.9 * self.budget.remaining)

    def _crude_bounds(self) -> None:
        if self.board.interval.upper == math.inf:
            self.board.prove("wmb", paid_bounds(self.graph, self.budget))

    def _short_runs(self) -> None:
        """What may make a long contraction needless: on a surface a short run of ``tt``, and elsewhere Z = 0."""
        sweeping, budget = self.sweeping, self.budget
        if sweeping.flat and self.exact_is_near:
            share = max(_PROBE * self._shares.whole, 6 * sweeping.forecast.work(8))
            with budget.at_most(min(share, self.contracting.work / 2, self._shares.spare / 2)):
                if not sweeping.is_easy():
                    sweeping.estimate(_GOOD_ERROR, budget.remaining / 2)
                sweeping.prove(math.inf)
        elif not sweeping.flat and self.board.interval.lower == -math.inf:
            self._fallbacks.find_state()

    def _exact_if_near(self) -> None:
        if self.exact_is_near:
            self._exact()

    def _exact(self) -> None:
        """A full search for a contraction, once, and its run if it fits."""
        contracting, budget, spare = self.contracting, self.budget, self._shares.spare
        hopeless = contracting.too_wide or self._lattice_work > NEAR**3 * budget.remaining
        if self._searched or hopeless or contracting.least_work > spare:
            return
        self._searched = True
        with budget.at_most(budget.remaining if len(contracting.parts) == 1 else spare):
            contracting.plan()
        work = contracting.work
        if budget.timed and self.options.executor is not None:
            work = sum(plan.work / plan.n_slices for plan in contracting.plans)
        if work <= (_TIMED_MARGIN if budget.timed else 1 - INSURANCE) * budget.remaining:
            with budget.at_most(INSURANCE * min(contracting.work, budget.remaining)):
                self._fallbacks.minibuckets(math.inf)
            contracting.run(self.board, self.options.executor)

    def _sweeps(self) -> None:
        """The value, then the proof. Once the value is within ``tol``, the proof may use nearly all that is left."""
        sweeping, shares, budget, tol = self.sweeping, self._shares, self.budget, self.options.tol
        valued = sweeping.is_easy()
        if not valued:
            self.sweep_value()
            if sweeping.error > max(_PROVABLE_ERROR if sweeping.flat else _GOOD_ERROR, tol):
                return
            polish = max(_POLISH * budget.remaining, min(_LEAST_POLISH, (1 - _POLISH) * budget.remaining))
            sweeping.estimate(tol / 3, min(polish, shares.spare))
            valued = sweeping.error <= max(tol, _FINE_ERROR)
        most = budget.remaining - max(INSURANCE * shares.whole, min(shares.reserve, _LEAST_RESERVE))
        granted = max(most, 0.0) * (1 if valued else _ROUGH_PROOF) if sweeping.flat else shares.spare / 2
        sweeping.prove(granted)
        if granted < sweeping.proof_work <= (1 - INSURANCE) * budget.remaining:
            sweeping.prove((1 - INSURANCE) * budget.remaining)
        if sweeping.flat:
            beyond_buckets = self.board.width < 1 or not sweeping.swept
            sweeping.estimate(tol / 100, 0.9 * budget.remaining if beyond_buckets else shares.spare)

    def _rest(self) -> None:
        """The other engines; then ``tt`` again, if their lower bound shows that its value has lost a state."""
        sweeping, budget = self.sweeping, self.budget
        if not sweeping.flat:
            sweeping.search = None  # frees its memory
        with budget.holding(budget.memory / 3 if sweeping.search else 0.0):
            self._fallbacks.run()
        if sweeping.search is not None and sweeping.search.best.log_z < self.board.interval.lower:
            sweeping.estimate(self.options.tol / 3, math.inf)

    @property
    def _fallbacks(self) -> Fallbacks:
        """On the unsimplified graph, where it is as good, these engines repeat what they find on their own."""
        simple = self.contracting.simple
        intact = free_variables(simple) > _INTACT * free_variables(self.graph)
        return Fallbacks(self.graph if intact else simple, self.board, self._shares)
