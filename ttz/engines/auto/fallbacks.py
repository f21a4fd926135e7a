"""The part of a schedule for the engines that suit any graph: mean field, the estimators and mini-buckets."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ttz.core.budget import BudgetError
from ttz.core.proof.estimate import Estimate
from ttz.engines.auto.board import Board, Guess
from ttz.engines.auto.guesses import best_guess, is_dense
from ttz.engines.auto.shares import INSURANCE, Shares, crude_work, free_variables
from ttz.engines.estimators import mean_field
from ttz.engines.estimators.iterative import StartOptions
from ttz.engines.minibucket.method import prepared
from ttz.engines.minibucket.steering.blocks import climb
from ttz.engines.minibucket.steering.ladder import Ladder, draw_seed
from ttz.graph.proof.factor_graph import FactorGraph

_BEYOND_GUESSES = 0.02
"""The estimators seldom come nearer than this."""
_BEYOND_BUCKETS, _NARROW_PER_VARIABLE = 0.01, 1e-4
"""On a surface, mini-buckets hardly ever reach the one width, and seldom the other."""
_REAL_GAIN, _PATIENCE = 0.95, 5
"""Mini-buckets go on for this many times as long as they took to shrink the width by that factor once more."""
_ENTROPY_MISSED = 0.05
"""A tuned lower bound misses about this share of the entropy, so a wide interval lies mostly above ln Z."""

# Shares of the budget.
_LEAST, _STATE = 0.015, 0.01
_MEAN_FIELD = 0.1
_GUESS, _DENSE_GUESS = 0.1, 0.5


class _NoGainError(Exception):
    """Ends a run of mini-buckets that has stopped paying."""


class Fallbacks:
    """Runs on ``graph``, whose findings go to ``board``."""

    def __init__(self, graph: FactorGraph, board: Board, shares: Shares) -> None:
        self.graph, self.board, self.shares, self.budget = graph, board, shares, shares.budget

    def run(self) -> None:
        """Each in turn. They get less where a sweep has the value, or a narrow interval."""
        board, shares = self.board, self.shares
        if shares.flat and board.width <= _BEYOND_BUCKETS:
            return
        narrow = shares.flat and board.width <= _NARROW_PER_VARIABLE * free_variables(self.graph)
        tuned = not narrow and self._mean_field()
        if board.best.error > _BEYOND_GUESSES and not board.finished:
            self._guess()
        if not board.finished:
            self.minibuckets(INSURANCE * shares.whole if narrow else shares.reserve)
        if tuned and not board.finished:
            entropy = float(np.log(self.graph.cardinalities).sum())
            board.suggest(Guess("lower", board.interval.lower, hunch=_ENTROPY_MISSED * entropy))

    def find_state(self) -> None:
        """A short search for an allowed state, which may prove that there is none."""
        self._ladder(self.graph, lambda found: self.board.prove("wmb", found)).find_state(_STATE * self.shares.whole)

    def minibuckets(self, least: float) -> None:
        """They get ``least`` work. Unless a sweep has the value, they go on while their last real gain is recent."""
        board, budget = self.board, self.budget
        start, width, allowed = budget.used, board.width, least

        def report(found: Estimate) -> None:
            nonlocal width, allowed
            board.prove("wmb", found)
            if board.width <= _REAL_GAIN * width:
                width, allowed = board.width, max(least, _PATIENCE * (budget.used - start))
            if board.finished or budget.used - start > allowed:
                raise _NoGainError

        if budget.affords(2 * crude_work(self.graph)):
            with suppress(_NoGainError, BudgetError), budget.at_most(least if self._swept_well else math.inf):
                climb(self._ladder(prepared(self.graph, budget), report), math.inf)

    @property
    def _swept_well(self) -> bool:
        return self.shares.flat and self.board.best.error <= _BEYOND_GUESSES

    def _mean_field(self) -> bool:
        """Returns whether its bound was tuned. If its share does not cover that, it gets one start and more work."""
        share = self._share(0.0 if self.board.best.source == "tt" and self.shares.flat else _MEAN_FIELD)
        for starts, work in ((None, share), (1, self.shares.spare / 2)):
            if starts and (work <= share or self._swept_well):
                break
            self.budget.rng = self.shares.first_rng()
            with self.budget.at_most(work):
                found = mean_field.METHOD.solve(self.graph, StartOptions(starts=starts), self.budget)
            self.board.prove("mean_field", found)
            if found.details.get("sweeps", 0) > 1 or found.converged:
                return True
        return False

    def _guess(self) -> None:
        with self.budget.at_most(self._share(_DENSE_GUESS if is_dense(self.graph) else _GUESS)):
            guess = None if self.budget.exhausted else best_guess(self.graph, self.budget)
        if guess is not None:
            self.board.suggest(guess)

    def _share(self, wanted: float) -> float:
        shares = self.shares
        return max(min(wanted * shares.whole, shares.spare), _LEAST * shares.whole)

    def _ladder(self, graph: FactorGraph, report: Callable[[Estimate], None]) -> Ladder:
        return Ladder(graph, self.budget, draw_seed(self.shares.first_rng()), report, tol=self.board.tol)
