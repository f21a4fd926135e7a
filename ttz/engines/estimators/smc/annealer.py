"""Population annealing on one graph: rounds of growing work, checked against the best state and the heaviest modes."""

import math
from concurrent.futures import Executor

import numpy as np

from ttz.core.budget import Budget, BudgetError
from ttz.core.proof.estimate import Estimate
from ttz.engines.estimators.ais.bases import around_state, fit_strata, fitting_cost
from ttz.engines.estimators.ais.strata import Strata, run_strata
from ttz.engines.estimators.smc import tuning
from ttz.engines.estimators.smc.series import Series
from ttz.engines.protocol import Draws
from ttz.graph.distributions import softmax, variable_marginals
from ttz.graph.montecarlo.annealing import Run
from ttz.graph.montecarlo.sampler import BLOCK, Sampler
from ttz.graph.montecarlo.search import GoodStates
from ttz.graph.proof.factor_graph import Beliefs

_SETTLED_ERROR = 0.1
"""A value with a larger error estimate is not converged."""
_FITTED_FACTOR = 2.0
"""From a fitted base, chains reach the lesser modes rarely and with large weights, which their scatter understates."""
_FAR_AHEAD = 3.0
"""Nats by which a value must be higher to be the better one, whatever the errors."""
_ENOUGH_REPEATS = 3
"""So many searches from random states must have ended near the best one, for it to count as the only valley."""
_MOST_SNAPSHOTS = 1000


def is_settled(error: float) -> bool:
    return error <= _SETTLED_ERROR


class Annealer:
    """The uniform base gets every round. Fitted bases get half of each for as long as they find clearly more weight.

    ``work`` is the nominal seconds of the rounds so far, and ``next_work`` that of the next.
    """

    def __init__(self, states: GoodStates, budget: Budget, executor: Executor | None) -> None:
        self.states, self.budget, self.graph = states, budget, states.graph
        self.sampler = Sampler(states, budget, executor)
        self.work, self.next_work = 0.0, max(tuning.FIRST_WORK, self.sampler.work(BLOCK, tuning.FEWEST_STEPS))
        self.rounds = 0
        self._uniform = Series(self.sampler)
        self._fitted: Series | None = None
        self._floor = self._fitted_to = -math.inf
        self._fit_work, memory = fitting_cost(self.sampler, int(tuning.FIT_STEPS))
        if not budget.affords(0.0, memory) or self._fit_work == math.inf:
            self._fit_work = 0.0  # the best state alone serves as a base
        self._awaits_fit = True

    def has_reached(self, error: float) -> bool:
        """Whether the value is that accurate, or as accurate as single precision allows, and the modes are known."""
        return not self._awaits_fit and self.error <= max(error, self.sampler.precision)

    def advance(self) -> None:
        """Run the next round; or what the budget has left of it."""
        budget, first, start = self.budget, not self.rounds, self.budget.work
        self.rounds += 1
        work = min(self.next_work, budget.remaining / self.sampler.pace)
        self.work, self.next_work = self.work + work, self.next_work * (tuning.FIRST_GROWTH if first else tuning.GROWTH)
        search_work = tuning.SEARCH_SHARE * work
        if self._awaits_fit and not first and self._fit_work <= work / 2:
            self._fit(work / 4)
        elif self._fitted is not None and (self._leader is self._fitted or self._uniform.value == -math.inf):
            self._fitted.run(work / 2)
        self._uniform.run(max(work - search_work - (budget.work - start), work / 8))
        assert self._uniform.longest is not None
        state = self.sampler.offer_best(self._uniform.longest.annealed.chains, "annealing")
        if not budget.exhausted and self.states.pass_work <= search_work:
            self.states.search(search_work, budget.rng, budget, state)
        if self.states.log_weight > max(self._fitted_to, self._leader.value + self._leader.error):
            self._awaits_fit = True

    def _fit(self, work: float) -> None:
        """Fit bases, and give them a round of ``work``."""
        states, budget = self.states, self.budget
        states.search_briefly(work, budget)
        if states.best is None:
            with budget.at_most(2 * work):
                states.repair(np.zeros(self.graph.n_variables, dtype=np.int64), "clause learning", budget)
        if states.best is None:
            return
        self._awaits_fit, self._fitted_to = False, states.log_weight
        strata: Strata | None = around_state(self.sampler, states.best)
        if self._fit_work:
            with budget.at_most(2 * self._fit_work):
                fit = fit_strata(self.sampler, int(tuning.FIT_STEPS))
            strata, self._floor = fit.strata, max(self._floor, fit.floor)
        if strata is not None:
            fitted = Series(self.sampler, strata)
            fitted.run(work)
            if self._fitted is None or fitted.value > self._fitted.value:
                self._fitted = fitted

    @property
    def _leader(self) -> Series:
        """An unbiased estimate of Z is seldom far too high, so the value that is surely higher is the better one."""
        uniform, fitted = self._uniform, self._fitted
        if fitted is None or fitted.value == -math.inf:
            return uniform
        if fitted.value > uniform.value + _FAR_AHEAD:
            return fitted
        return (
            fitted
            if fitted.value - 2 * fitted.error > uniform.value - 2 * uniform.error + tuning.CLEAR_LEAD
            else uniform
        )

    @property
    def error(self) -> float:
        """The likely error of the value. It is at least the amount by which a state or a mode outweighs the value."""
        leader, uniform = self._leader, self._uniform
        if leader.value == -math.inf:
            return math.inf
        errors = [leader.error, self.states.log_weight - leader.value, self._floor - leader.value]
        if leader is not uniform:
            errors += [_FITTED_FACTOR * leader.error, uniform.value - leader.value, self._beyond_the_fit()]
        return max(errors)

    @property
    def next_error(self) -> float:
        """The forecast for the next round. Where no chain has ended on an allowed state, it can start from one."""
        if self.error == math.inf and self._awaits_fit and self.states.best is not None:
            return self._unseen_entropy
        return self.error / math.sqrt(tuning.GROWTH)

    @property
    def _unseen_entropy(self) -> float:
        return tuning.UNSEEN_ENTROPY * float(np.log(self.graph.cardinalities).sum())

    def _beyond_the_fit(self) -> float:
        """A guess at the weight of the modes that the fitted bases leave out."""
        if self.sampler.has_zeros:
            return self._unseen_entropy
        # There are many modes if populations from the uniform base scatter, unless the search keeps finding the same.
        return self._uniform.scatter if self.states.repeats < _ENOUGH_REPEATS else 0.0

    def estimate(self) -> Estimate:
        """For the whole model. The best state gives the lower bound."""
        leader, error = self._leader, self.error
        details = {"fitted_bases": len(leader.strata.shares) if leader.strata else 0}
        if leader.longest is not None:
            run, steps = leader.longest.run, leader.longest.annealed.steps
            details |= {"populations": run.populations, "population_size": run.size, "temperatures": steps}
        value = max(leader.value, self.states.log_weight, self._floor) if leader.value > -math.inf else leader.value
        proved, converged = self.states.proved(self.budget), is_settled(error)
        return self.graph.lift(Estimate(value, *proved, converged=converged, details=details, error_estimate=error))

    def marginals(self) -> Beliefs:
        """Weighted averages over the chains of the longest round, as they go on at the model's own temperature."""
        sampler, budget, ends = self.sampler, self.budget, self._leader.longest
        if self.states.impossible:
            groups = tuple(np.zeros(group.tables.shape) for group in self.graph.groups)
            return Beliefs(self.estimate(), variable_marginals(self.graph, groups), groups)
        if ends is None or ends.log_weights.max() == -math.inf:
            raise BudgetError("no annealed chain has reached a state of positive weight. Raise effort or time_limit.")
        chains, weights, count = ends.annealed.chains, softmax(ends.log_weights), ends.run.chains
        work = min(tuning.MARGINAL_SHARE * self.work, budget.remaining / sampler.pace)
        each = max(2 * (sampler.counting_work(count) + sampler.work(count, 1)), work / _MOST_SNAPSHOTS)
        points = ends.run.path.points(1.0, 1.0, max(sampler.steps_within(count, each / 2), 1))
        totals = sampler.table_counts(chains, weights)
        for _ in range(int(work / each)):
            if budget.exhausted:
                break
            sampler.advance(chains, points)
            for total, more in zip(
                totals, sampler.table_counts(chains, weights * (chains.zeros[:count] == 0)), strict=True
            ):
                total += more
        groups = tuple(total / total[0].sum() for total in totals)
        return Beliefs(self.estimate(), variable_marginals(self.graph, groups), groups)

    def samples(self, count: int) -> Draws:
        """Independent chains without resampling, along the path that the rounds have found."""
        sampler, budget, leader = self.sampler, self.budget, self._leader
        strata = leader.strata if leader.strata and len(leader.strata.shares) <= count else None
        memory = sampler.memory(count) + 16.0 * count * self.graph.n_variables
        budget.require(f"annealing {count:,} chains", sampler.work(count, tuning.FEWEST_STEPS), memory)
        affordable = sampler.steps_within(count, 0.9 * budget.remaining / sampler.pace, calls=40)
        wanted = max(leader.difficulty / tuning.SAMPLE_VARIANCE, tuning.SAMPLE_STEPS)
        steps = max(min(wanted, affordable), tuning.FEWEST_STEPS)
        ends = run_strata(sampler, strata, Run(leader.path, int(steps), count))
        return Draws(self.estimate(), ends.states(sampler), ends.log_weights + self.graph.constant)
