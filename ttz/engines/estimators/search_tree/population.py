"""Population annealing on the solutions in one search tree, from the distribution of random walks to the model's."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.estimators.search_tree import tuning
from ttz.graph.montecarlo.annealing import resample
from ttz.graph.montecarlo.compiled import leaves as kernels
from ttz.graph.montecarlo.compiled.leaves import Tree
from ttz.graph.montecarlo.compiled.propagation import VISITS, Solver

_KERNEL_WORK = 25 * prices.CALL
"""Calling a kernel with all of its arrays."""
_LONGEST_KERNEL = 0.05
"""Nominal seconds between two looks at the budget."""


class Outcome(NamedTuple):
    """``log_count`` is the log of an estimate of the weighted count, which is unbiased but for the choice of the betas.

    ``tally`` has how often each variable was 0 and 1, and ``decisions`` how many a typical solution took.
    """

    log_count: float
    tally: np.ndarray
    decisions: float = 0.0


class NoSolutionError(Exception):
    """Clause learning has refuted the formula."""


class Population:
    """One run on one tree. The clauses stay as they are once solutions are drawn, since they shape the tree."""

    def __init__(self, solver: Solver, tree: Tree, budget: Budget) -> None:
        self.solver, self.tree, self.budget = solver, tree, budget
        self._variables = len(tree.order)
        self.solution: np.ndarray | None = None
        """The values of some solution, once clause learning has found one."""

    def run(self, size: int) -> Outcome:
        """Anneal ``size`` solutions, with all that the budget has left."""
        budget, work = self.budget, self.budget.remaining
        with budget.at_most(tuning.LEARNING_SHARE * work):
            searched = self._learn()
        with budget.at_most(tuning.DRAWING_SHARE * work):
            leaves, log_ratios, reached = self._draw(size)
        if not reached:
            return Outcome(-math.inf, searched)
        log_mean, tally = self._anneal(leaves, log_ratios)
        return Outcome(math.log(reached) + log_mean, tally, np.count_nonzero(leaves != kernels.FORCED) / len(leaves))

    def _pay(self) -> None:
        self.budget.spend(_KERNEL_WORK + tuning.VISIT_WORK * int(self.solver.counts[VISITS]))
        self.solver.counts[VISITS] = 0

    def _visits_left(self) -> float:
        return min(self.budget.remaining, _LONGEST_KERNEL) / tuning.VISIT_WORK

    def _learn(self) -> np.ndarray:
        """Learn clauses that cut off dead ends, until walks meet none. Returns the tally of the solutions found."""
        tally, clean, conflicts = np.zeros((self._variables, 2)), 0, 0
        while clean < tuning.CLEAN_SEARCHES and not self.budget.exhausted:
            if conflicts >= 0:
                state = (self.budget.rng.random(self._variables) < self.tree.chances).astype(np.int8)
            conflicts = kernels.search(self.solver, self.tree, state, self._visits_left())
            self._pay()
            self.budget.spend(3 * prices.FUNCTION * self._variables)
            if conflicts == -2:
                raise NoSolutionError
            if conflicts >= 0:
                tally[np.arange(self._variables), state] += 1
                self.solution = state
            clean = 0 if conflicts else clean + 1
        return tally

    def _draw(self, size: int) -> tuple[np.ndarray, np.ndarray, float]:
        """Up to ``size`` solutions, their log ratios, and an unbiased estimate of the share of walks that reach one."""
        leaves, log_ratios = np.empty((size + 1, self._variables), dtype=np.int8), np.empty(size + 1)
        found = walks = 0
        while found <= size and not (walks and self.budget.exhausted):
            limit, rng = self._visits_left(), self.budget.rng
            more, tries = kernels.draw(self.solver, self.tree, leaves[found:], log_ratios[found:], limit, rng)
            self._pay()
            found, walks = found + more, walks + tries
        if found > size:  # the walk that ends the drawing is sure to be a success, so it must not count
            found, walks = found - 1, walks - 1
        return leaves[:found], log_ratios[:found], found / walks

    def _anneal(self, leaves: np.ndarray, log_ratios: np.ndarray) -> tuple[float, np.ndarray]:
        """The log of the solutions' mean weight once beta is 1, and their tally. Beta rises with the work done."""
        budget, work, start = self.budget, self.budget.remaining, self.budget.used
        gains, tally, beta = np.zeros(len(leaves)), np.zeros((self._variables, 2)), 0.0
        goal = min(work / tuning.FEWEST_SWEEPS, _LONGEST_KERNEL * len(leaves))
        share = 1 / max(int(np.count_nonzero(leaves[0] != kernels.FORCED)), 1)
        while beta < 1:
            before = budget.used
            if not budget.exhausted:
                tally += (beta > tuning.TALLY_FROM) * self._sweep(leaves, log_ratios, beta, share)
            share = min(share * min(goal / max(budget.used - before, 1e-9), 4.0), 1.0)
            rise = (1.0 if budget.exhausted else (budget.used - start) / work) - beta
            gains, beta = gains + rise * log_ratios, beta + rise
            sources, targets = resample(gains[None], budget.rng)
            leaves[targets], log_ratios[targets] = leaves[sources], log_ratios[sources]
            budget.spend(40 * prices.CALL + 10 * prices.ENTRY * self._variables)
        return float(logsumexp(gains)) - math.log(len(gains)), tally

    def _sweep(self, leaves: np.ndarray, log_ratios: np.ndarray, beta: float, share: float) -> np.ndarray:
        tally, trial, rng = np.zeros(2 * self._variables), np.empty(self._variables, dtype=np.int8), self.budget.rng
        for k, leaf in enumerate(leaves):
            log_ratios[k] = kernels.sweep(self.solver, self.tree, leaf, log_ratios[k], beta, share, tally, trial, rng)
            self._pay()
        return tally.reshape(-1, 2)
