"""Runs of one method on nearby tables, which share one budget and one graph's plans."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ttz.core import prices
from ttz.core.budget import GRACE_WORK, Budget, BudgetError
from ttz.core.options import IntervalOptions, Options
from ttz.core.proof.estimate import Estimate
from ttz.core.proof.floats import UNIT
from ttz.engines.method import Method
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph


@dataclass(frozen=True)
class Solves:
    """Each run gets a ``share`` of what is left of the budget."""

    method: Method
    options: Options
    budget: Budget

    @property
    def proves(self) -> bool:
        return isinstance(self.options, IntervalOptions)

    def aiming_at(self, tol: float) -> "Solves":
        """The same, with ``tol`` as the wanted width if the method takes one."""
        options = self.options
        return replace(self, options=replace(options, tol=tol)) if isinstance(options, IntervalOptions) else self

    def log_z(self, graph: FactorGraph, share: float) -> Estimate:
        with self.budget.at_most(share * self.budget.remaining):
            self.budget.spend(copy_cost(graph)[0])
            found = self.method.solve(graph, self.options, self.budget)
        return replace(found, log_z=found.interval.clamp(found.log_z))

    def beliefs(self, graph: FactorGraph, share: float) -> Beliefs:
        assert self.method.marginals is not None
        with self.budget.at_most(share * self.budget.remaining):
            self.budget.spend(copy_cost(graph)[0])
            return self.method.marginals(graph, self.options, self.budget)

    def met_aim(self, found: Estimate) -> bool:
        if found.converged is None and isinstance(self.options, IntervalOptions):
            return bool(found.width <= self.options.tol)
        return found.converged is not False

    def require_time(self, job: str, done: int, count: int) -> None:
        """Refuse a ``job`` that needs all of its ``count`` runs, once the budget is overdrawn."""
        if done < count and self.budget.used > self.budget.total + GRACE_WORK:
            limit = "time_limit" if self.budget.timed else "effort"
            raise BudgetError(f"{job} takes {count:,} runs, and the budget ended after {done:,}. Raise {limit}.")


def copy_cost(graph: FactorGraph) -> tuple[float, float]:
    """The nominal seconds and the bytes to make a graph's tables anew and count their rounding."""
    entries = sum(group.tables.size for group in graph.groups)
    work = 12 * entries * prices.ENTRY + 12 * graph.n_factors * prices.GATHER + 30 * len(graph.groups) * prices.CALL
    return work, 20.0 * entries


def noise(found: Estimate) -> float:
    """How far ``log_z`` may be from a smooth curve through its method's values."""
    guess = found.details.get("error_estimate", math.inf) if found.error_estimate is None else found.error_estimate
    error = min(found.width, guess)
    if error == math.inf:  # a closed form, or the stationary value of an iteration
        error = (1e-6 if found.converged is False else 1e-13) * (1 + abs(found.log_z))
    return max(error, 4 * UNIT * (1 + abs(found.log_z)))


def rough_deviation(stacks: list[np.ndarray]) -> float:
    """The standard deviation of the sum of the tables, if they were independent and took their two extremes."""
    flats = [stack.reshape(len(stack), -1) for stack in stacks]
    ranges = [flat.max(axis=1) - flat.min(axis=1, where=flat > -np.inf, initial=np.inf) for flat in flats]
    return float(np.hypot.reduce(np.concatenate([[0.0], *ranges]))) / 2


def proving_step(width: float, deviation: float, spread: float) -> tuple[float, float]:
    """The step at which three values of ln Z, each ``width`` wide, enclose a mean best; and the width that gives.

    With x the step times ``spread``, and v the variance over its square, the mean's width is about ``spread`` times
    width / x + v x**2 while x < 1, and 2 width / x + v x beyond.
    """
    v = min(max(deviation / spread, 1e-6), 0.5) ** 2
    x = (width / (2 * v)) ** (1 / 3)
    if x < 1:
        return x / spread, 1.5 * spread * width / x
    x = min(math.sqrt(2 * width / v), 1e9)
    return x / spread, spread * (2 * width / x + v * x)
