"""The sweep as an engine: passes for the value and passes for the proof, with more work each time."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ttz.core import prices
from ttz.core.proof.estimate import Estimate
from ttz.engines.protocol import Draws, Engine, Offer, Problem, Step
from ttz.engines.transfer.method import open_search, search_marginals, search_samples
from ttz.engines.transfer.options import TTOptions
from ttz.engines.transfer.search import Search
from ttz.graph.proof.factor_graph import Beliefs

_MOST_PAIRS = 60
"""A graph with more pairs for each variable is too dense to lay out."""
_FIXED_WORK, _TABLE_WORK = 6000 * prices.CALL, 20 * prices.CALL
"""The work of proving a warm lattice: a fixed part, and a part for each table."""


class TensorTrain(Engine):
    options = TTOptions

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._search: Search | None = None
        self._opened = _MOST_PAIRS * problem.outline.free < problem.outline.pairs <= problem.outline.free**2
        self._value_work = self._proof_work = 0.0
        self._goal = 1e-3

    def steps(self) -> Iterator[Step]:
        search, problem = self._search, self.problem
        guess = _FIXED_WORK + _TABLE_WORK * problem.graph.n_factors
        if not self._opened:
            forecast = guess * max(problem.outline.thickness, 1) if problem.outline.is_surface else None
            yield Step("setup", "lay out the matrices", guess / 4, self._open, work_to_finish=forecast)
        if search is None:
            return
        if search.easy and search.proof_work is None:
            yield Step("proof", "certified sweeps", guess / 2, self._prove, expected_width=problem.tol, shrinks=True)
            return
        if not search.settled and self._goal > 0:
            yield Step("value", "sweeps", self._value_work, self._estimate, shrinks=True)
        if search.error_estimate < 1e-2 and self._proof_work < math.inf and search.proof_work != math.inf:
            yield Step("proof", "certified sweeps", self._proof_work, self._prove, 0.0, 1e-3, 1e-3, shrinks=True)

    def marginals(self) -> Offer[Beliefs] | None:
        if (search := self._search) is None or not (search.easy or search.record.readings):
            return None
        error = 0.1 * self.problem.tol if search.easy else search.error_estimate
        return Offer(2 * search.plan.work(8), error, lambda: search_marginals(search))

    def samples(self, count: int) -> Offer[Draws] | None:
        if (search := self._search) is None or not search.record.readings:
            return None

        def draw() -> Draws:
            return Draws(search.best, *search_samples(search, count))

        return Offer(2 * search.plan.work(8), search.error_estimate, draw)

    def _open(self) -> None:
        self._opened, problem = True, self.problem
        self._search = open_search(problem.graph, problem.options, problem.budget)
        if self._search is not None:
            self._value_work = 4 * self._search.plan.work(4)
            self._proof_work = 40 * self._search.plan.work(12)

    def _estimate(self) -> Estimate | None:
        assert self._search is not None
        work, self._value_work = self._value_work, 3 * self._value_work
        self._search.know(self.problem.known.interval.lower)
        with self.problem.budget.at_most(work):
            found = self._search.estimate(self._goal)
        if self._search.error_estimate <= self._goal:
            self._goal = self._goal / 1000 if self._goal > self.problem.tol / 100 else 0.0
        return self._finding(found)

    def _prove(self) -> Estimate | None:
        assert self._search is not None
        work, self._proof_work = self._proof_work, 4 * self._proof_work
        with self.problem.budget.at_most(work):
            return self._finding(self._search.prove())

    def _finding(self, found: Estimate) -> Estimate | None:
        error = found.details.get("error_estimate", found.width)
        return replace(found, error_estimate=error) if "passes" in found.details else None
