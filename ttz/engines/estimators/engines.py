"""The iterative estimators as engines: runs of growing length, until one settles."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ttz.core import prices
from ttz.core.proof.estimate import Estimate
from ttz.engines.estimators import adaptive_tap, bp, tap
from ttz.engines.estimators.iterative import StartOptions
from ttz.engines.estimators.mean_field.tables import best_product
from ttz.engines.protocol import Engine, Offer, Problem, Purpose, Step
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph
from ttz.graph.proof.states import best_states

_FIRST_SWEEPS = 30
"""The first run may do about so many sweeps."""
_GROWTH = 4.0
_FEWEST_SWEEPS = 4
"""Messages that have had fewer say little."""
_LEAST_ERROR = 1e-3
"""The Bethe value can agree with another by chance, so its marginals never count as more accurate than this."""
_LEAST_TAP_ERROR = 1e-5
"""TAP sees one mode only, so its value never counts as so accurate that annealing need not check it."""
_DENSE_DEGREE, _MOST_TAP_SPINS, _LARGEST_COUPLING = 10, 3000, 1e6
"""Adaptive TAP needs many neighbours at each spin, a matrix over all pairs, and couplings whose squares stay small."""


def update_work(graph: FactorGraph) -> float:
    """About the nominal seconds of one sweep of local updates."""
    return sum(30 * prices.CALL + 5 * prices.FUNCTION * group.tables.size for group in graph.groups)


class RepeatedRuns(Engine):
    """Runs :meth:`run` from its start, with more work each time, until a run ends before its work does."""

    purpose: Purpose = "value"
    action = ""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.latest: Estimate | None = None
        self._work = _FIRST_SWEEPS * update_work(problem.graph) if self.suits() else math.inf

    def suits(self) -> bool:
        """Whether the estimator is worth trying on this problem. It must be quick to tell."""
        return True

    def run(self) -> Estimate | None:
        """One run, within what the budget has left."""
        raise NotImplementedError

    def steps(self) -> Iterator[Step]:
        if self._work < math.inf:
            yield Step(self.purpose, self.action, self._work, self._run_once, shrinks=True)

    def _run_once(self) -> Estimate | None:
        budget, start, work = self.problem.budget, self.problem.budget.used, self._work
        self._work = math.inf
        with budget.at_most(work):
            found = self.run()
        if budget.used - start > work / 2:
            self._work = _GROWTH * work
        self.latest = found or self.latest
        return found and replace(found, converged=None)


class MeanField(RepeatedRuns):
    """A proved lower bound. On a dense graph it is far tighter than that of mini-buckets."""

    purpose, action = "proof", "mean field from several starts"

    _tried_weight = -math.inf

    def steps(self) -> Iterator[Step]:
        """Once its own runs have ended, it starts again from each better state that another engine finds."""
        graph = self.problem.simplification.smaller()
        if self._work == math.inf and self.problem.states.of(graph).log_weight > self._tried_weight:
            work = _FIRST_SWEEPS * update_work(graph)
            return iter([Step("proof", "mean field from the best state", work, lambda: self.run(starts=1))])
        return super().steps()

    def run(self, starts: int | None = None) -> Estimate:
        states = self.problem.states.of(self.problem.simplification.smaller())
        options = StartOptions() if starts is None else StartOptions(starts=starts, max_sweeps=_FIRST_SWEEPS)
        found, q = best_product(states.graph, options, self.problem.budget, states)
        states.offer(best_states(states.graph.cardinalities, q), "mean field", self.problem.budget)
        self._tried_weight = states.log_weight
        return found


class BeliefPropagation(RepeatedRuns):
    """The Bethe value, which has no evidence of its error; and marginals for any graph."""

    action = "belief propagation"

    def run(self) -> Estimate | None:
        graph, options = self.problem.simplification.smaller(), bp.BPOptions(max_sweeps=300, step_tol=1e-4)
        found = bp.bethe_beliefs(graph, options, self.problem.budget, keep=False).estimate
        return found if found.converged or found.details["sweeps"] >= _FEWEST_SWEEPS else None

    def marginals(self) -> Offer[Beliefs]:
        """They are taken to be as far off as the Bethe value is from another engine's, which shows a missed mode."""
        graph, known, budget = self.problem.graph, self.problem.known, self.problem.budget
        error = math.inf
        if self.latest is not None and known.error < known.interval.width:
            error = max(abs(self.latest.log_z - known.value), _LEAST_ERROR)
        work = _FEWEST_SWEEPS * update_work(graph)
        return Offer(work, error, lambda: bp.bethe_beliefs(graph, bp.BPOptions(), budget))


class AdaptiveTAP(RepeatedRuns):
    """For dense spin models. What it adds to plain TAP shows the size of the terms that it still leaves out."""

    action = "TAP and adaptive TAP"

    def suits(self) -> bool:
        graph, outline = self.problem.graph, self.problem.outline
        if 2 * outline.pairs < _DENSE_DEGREE * outline.free or outline.free > _MOST_TAP_SPINS:
            return False
        return all(
            group.tables.shape[1:] in ((2,), (2, 2))
            and max(group.tables.max(), -group.tables.min()) < _LARGEST_COUPLING
            for group in graph.groups
        )

    def run(self) -> Estimate:
        graph, budget, options = self.problem.graph, self.problem.budget, StartOptions(step_tol=1e-6)
        plain, found = (method.solve(graph, options, budget) for method in (tap.METHOD, adaptive_tap.METHOD))
        settled = found.converged and math.isfinite(plain.log_z)
        return replace(
            found, error_estimate=max(abs(found.log_z - plain.log_z) / 3, _LEAST_TAP_ERROR) if settled else None
        )
