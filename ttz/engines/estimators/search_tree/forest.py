"""Several search trees of one formula, whose orders and whose walks' chances adapt from round to round."""

import numpy as np
from scipy.special import expit

from ttz.core.budget import Budget
from ttz.engines.estimators.ais.mean import MeanWeight
from ttz.engines.estimators.search_tree import tuning
from ttz.engines.estimators.search_tree.orders import first_orders, reordered
from ttz.engines.estimators.search_tree.population import NoSolutionError, Outcome, Population
from ttz.graph.formula import Formula
from ttz.graph.montecarlo.compiled.leaves import Tree
from ttz.graph.montecarlo.compiled.propagation import new_solver


class Forest:
    """The trees share their learnt clauses and their chances. Any method may raise :class:`NoSolutionError`."""

    def __init__(self, formula: Formula, budget: Budget) -> None:
        self.formula, self.budget, weights = formula, budget, formula.log_weights
        solver = new_solver(len(weights), formula.clauses, int(tuning.LEARNT_ROOM))
        if solver is None:
            raise NoSolutionError
        self._solver, self._log_weights = solver, weights.ravel() if weights.any() else np.empty(0)
        self._orders = first_orders(formula, int(tuning.TREES), budget.rng)
        log_implied = np.log1p(np.diff(solver.implied_starts)).reshape(-1, 2)
        self._guessed = expit(np.diff(weights - tuning.IMPLIED_POWER * log_implied)[:, 0])
        self._learnt, self._caution = self._guessed, 1.0
        self.solution: np.ndarray | None = None

    def run(self, work: float, size: int) -> MeanWeight:
        """One round, with a population of ``size`` on each tree. Each gives one estimate of the weighted count."""
        budget, end, outcomes = self.budget, self.budget.used + work, []
        chances = self._caution * self._guessed + (1 - self._caution) * self._learnt
        chances = np.clip(chances, tuning.LEAST_CHANCE, 1 - tuning.LEAST_CHANCE)
        log_chances = np.log(np.column_stack([1 - chances, chances])).ravel()
        for done, order in enumerate(self._orders):
            tree = Tree(order, chances, log_chances, self._log_weights)
            with budget.at_most((end - budget.used) / (len(self._orders) - done)):
                population = Population(self._solver, tree, budget)
                outcomes.append(population.run(size))
            self.solution = self.solution if population.solution is None else population.solution
        log_counts = np.array([outcome.log_count for outcome in outcomes])
        self._adapt_chances(outcomes)
        self._adapt_orders(log_counts)
        return MeanWeight(np.zeros(len(outcomes), dtype=np.int64), log_counts)

    def _adapt_chances(self, outcomes: list[Outcome]) -> None:
        """Walks that decide as the annealed solutions did leave less for the annealing to do.

        But they seldom reach a mode that those solutions have missed. So a share of the first guess stays in the
        chances, which is the larger the fewer decisions have to pay for it.
        """
        tally = np.sum([outcome.tally for outcome in outcomes], axis=0)
        self._learnt = (tally[:, 1] + self._learnt) / (tally.sum(axis=1) + 1)
        decisions = max(outcome.decisions for outcome in outcomes)
        self._caution = min(tuning.MOST_CAUTION, tuning.CAUTIOUS_DECISIONS / decisions) if decisions else 0.0

    def _adapt_orders(self, log_counts: np.ndarray) -> None:
        """An unbiased estimate is seldom far too high, so the orders that gave the highest ones replace the others."""
        ranked = np.argsort(log_counts)
        for worse, better in zip(ranked[: int(tuning.REPLACED)], ranked[::-1], strict=False):
            if log_counts[better] > log_counts[worse]:
                self._orders[worse] = reordered(self._orders[better], self.budget.rng)
