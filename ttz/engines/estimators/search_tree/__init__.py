"""An estimate of ln Z for models made of constraints, from the solutions in a search tree.

Chains that change one variable at a time cannot pass between the solutions of a tight formula. These chains reverse a
decision of a backtracking search instead, and unit propagation makes all the changes that follow from it.
"""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ttz.core.proof.estimate import Estimate
from ttz.core.proof.interval import Interval
from ttz.engines.estimators.rounds import Round, drift, pooled
from ttz.engines.estimators.search_tree import tuning
from ttz.engines.protocol import Engine, Problem, Step
from ttz.graph.formula import as_formula, is_made_of_constraints, writing_cost
from ttz.graph.montecarlo.search import loading_work, waive_loading

if TYPE_CHECKING:
    from ttz.engines.estimators.search_tree.forest import Forest

_VISITS_PER_CELL = 3
"""About what one walk visits for each variable of each table."""


class SearchTree(Engine):
    """Each step is a round with larger populations and more sweeps. The first step also writes the clauses."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        graph = problem.graph
        self._going = is_made_of_constraints(graph)
        self._writing = writing_cost(graph) if self._going else (0.0, 0.0)
        self._forest: Forest | None = None
        self._rounds: list[Round] = []
        self._error = math.inf
        walk = tuning.VISIT_WORK * _VISITS_PER_CELL * sum(group.scopes.size for group in graph.groups)
        self._first_work = self._work = max(tuning.FIRST_WORK, tuning.FIRST_WALKS * walk)

    @property
    def held(self) -> float:
        return 0.0 if self._forest is None else self._writing[1]

    def steps(self) -> Iterator[Step]:
        if not self._going:
            return
        error = self._error / math.sqrt(tuning.GROWTH)
        if len(self._rounds) < tuning.TRIAL_ROUNDS:
            error = min(error, tuning.FIRST_ERROR * self.problem.outline.bits)
        if self._forest is None:
            work, memory = self._writing[0] + loading_work(self.problem.budget) + self._work, self._writing[1]
            yield Step("value", "write clauses, and a first round", work, self._run, memory, expected_error=error)
        else:
            yield Step("value", "a round of annealing", self._work, self._run, expected_error=error, shrinks=True)

    def _run(self) -> Estimate:
        from ttz.engines.estimators.search_tree.population import NoSolutionError

        self._going, budget = False, self.problem.budget
        try:
            self._forest = self._forest or self._new_forest()
            start, work = budget.work, min(self._work, budget.remaining)
            size = int(tuning.FEWEST_LEAVES * max(work / self._first_work, 1.0) ** tuning.SIZE_POWER)
            mean = self._forest.run(work, size)
        except NoSolutionError:
            return Estimate(-math.inf, error_estimate=0.0)
        self._rounds.append(Round(budget.work - start, mean))
        self._going, self._work = True, tuning.GROWTH * self._work
        log_count, self._error = self._count_and_error(rarest=1 / (tuning.TREES * size))
        graph, proved = self.problem.graph, self._share_a_solution(self._forest)
        log_z = self._forest.formula.constant - graph.constant + log_count
        return graph.lift(Estimate(log_z, *proved, error_estimate=self._error))

    def _new_forest(self) -> "Forest":
        from ttz.engines.estimators.search_tree.forest import Forest

        budget = self.problem.budget
        formula = as_formula(self.problem.graph, budget)
        budget.spend(loading_work(budget))
        waive_loading(budget)
        return Forest(formula, budget)

    def _count_and_error(self, rarest: float) -> tuple[float, float]:
        """Earlier rounds had worse trees and chances, so they do not count where they would pull the value down.

        The populations may agree exactly, and still miss solutions whose share is under ``rarest``.
        """
        longest = int(np.argmax([done.work for done in self._rounds]))
        mean = max(pooled(self._rounds), pooled(self._rounds[longest:]), key=lambda mean: mean.log_z)
        errors = (mean.error_estimate, tuning.SCATTER_FACTOR * mean.standard_error, drift(self._rounds), rarest)
        return mean.log_z, max(errors)

    def _share_a_solution(self, forest: "Forest") -> Interval:
        """On a tight formula no other engine may find a state of positive weight, which gives a finite lower bound."""
        graph, budget = self.problem.graph, self.problem.budget
        states = self.problem.states.of(graph)
        if states.best is None and forest.solution is not None:
            states.offer(forest.formula.state_of(forest.solution, graph.cardinalities), "search tree", budget)
        return states.proved(budget)
