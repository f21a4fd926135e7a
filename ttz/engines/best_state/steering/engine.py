"""What the engines of ``most_probable`` share. Their interval is around the largest log weight, and not ln Z."""

import math
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from ttz.core.proof.estimate import Estimate
from ttz.core.proof.interval import Interval
from ttz.engines.best_state.proof.assembly import from_bound, from_state
from ttz.engines.best_state.proof.dual import peak_bound
from ttz.engines.best_state.steering import tuning
from ttz.engines.protocol import Engine, Problem, Step
from ttz.graph.costs import crude_work
from ttz.graph.montecarlo.search import weighing_work
from ttz.graph.proof.bounds import crude_bounds, table_floors, table_tops
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import STEEP, Trail
from ttz.graph.reduce.steering.allowed import search_allowed_state


class Form(NamedTuple):
    """A graph with the same largest weight as the problem's, and the way from its states to those of the problem's."""

    graph: FactorGraph
    trail: Trail


class Maximiser(Engine):
    """An engine that offers states to the shared ``states``, in the name ``source``, or proves upper bounds."""

    source: ClassVar[str]

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.graph, self.budget, self.states = problem.graph, problem.budget, problem.states.of(problem.graph)
        self.given = Form(problem.graph, Trail(maximise=True))
        self._interval = Interval()

    @property
    def simplest(self) -> Form:
        simplification = self.problem.simplification
        assert simplification.trail is not None
        return Form(simplification.graph, simplification.trail)

    def prove(self, form: Form, upper: float) -> None:
        """Note a proved bound on the sum of that graph's tables."""
        self._interval &= from_bound(form.graph, upper)

    def offer(self, form: Form, state: np.ndarray, repair_work: float = 0.0) -> None:
        """Note a state of that graph. If it meets a zero, so much work may go on finding an allowed one near it."""
        with self.budget.at_most(repair_work):
            search = search_allowed_state(form.graph, self.budget, state)
        if search.impossible:
            self.prove(form, -math.inf)
        elif search.state is not None:
            column = search.state[:, None].copy()
            form.trail.restore_states(column)
            self.budget.spend(form.trail.work(1) + 2 * weighing_work(self.graph))
            self.states.offer(column[:, 0], self.source, self.budget)
            self._interval &= from_state(self.graph, column[:, 0])

    def finding(self) -> Estimate:
        """All that this engine has found so far."""
        return Estimate(self._interval.lower, *self._interval)


class FirstGuess(Maximiser):
    """The sum of the tables' largest entries, and the state that they favour. Even the smallest budget gets these."""

    source = "first guess"
    _done = False

    def steps(self) -> Iterator[Step]:
        if not self._done:
            yield Step("proof", "one look at each table", 2 * crude_work(self.graph), self._run)

    def _run(self) -> Estimate:
        self._done = True
        self.budget.spend(crude_work(self.graph))
        self.prove(self.given, peak_bound(self.graph))
        self.offer(self.given, crude_bounds(self.graph)[1])
        return self.finding()


class Repair(Maximiser):
    """Clause learning, until any state of positive weight is known or there is proved to be none."""

    source = "zeros"
    _tries = 0

    def steps(self) -> Iterator[Step]:
        if self.states.best is None and self.problem.known.interval.upper < math.inf:
            work = 50 * crude_work(self.graph) * tuning.GROWTH**self._tries
            yield Step("proof", "search for an allowed state", work, lambda: self._run(work), shrinks=True)

    def _run(self, work: float) -> Estimate | None:
        self._tries += 1
        self.offer(self.simplest, crude_bounds(self.simplest.graph)[1], work)
        self.budget.spend(crude_work(self.graph))
        return self.finding() if self._interval != Interval() else None


def typical_span(graph: FactorGraph) -> float:
    """The mean distance from a table's largest entry to its least finite one, far steeper tables apart."""
    spans = np.concatenate([table_tops(group.tables) - table_floors(group.tables) for group in graph.groups])
    spans = spans[spans > 0]
    return float(spans[spans <= STEEP * np.median(spans)].mean()) if len(spans) else 1.0
