"""The engines' work on one graph: what they offer, which step comes next, and what has come of those that ran."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget, BudgetError
from ttz.core.options import IntervalOptions, Options
from ttz.core.proof.estimate import Estimate
from ttz.engines.protocol import Answer, Engine, Problem, Step
from ttz.engines.scheduler import tuning
from ttz.engines.scheduler.best import CRUDE, Best
from ttz.engines.scheduler.priority import History, Priority, priority, work_to_finish
from ttz.graph.costs import crude_work
from ttz.graph.montecarlo.search import SharedStates
from ttz.graph.outline import outline_of
from ttz.graph.proof.bounds import simple_bounds
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce.progressive import Simplification

Engines = Mapping[str, type[Engine]]

_CHOOSING_WORK = 50 * prices.CALL
"""The scheduler's own work for each step."""

_ABOVE_INPUT_ERROR = 1.05
"""No interval is narrower than the model's own error allows, so this much more than that is narrow enough."""


class Choice(NamedTuple):
    """A step with its engine's name and its priority."""

    priority: Priority
    engine: str
    step: Step

    @property
    def rank(self) -> tuple[float, float]:
        """Less goes first. Of two steps with one priority, that is the smaller."""
        return self.priority.weighted_work, self.step.work


class _CrudeBounds(Engine):
    """They keep both ends finite, where any state is allowed, however small the budget."""

    _done = False

    def steps(self) -> Iterator[Step]:
        graph = self.problem.graph
        if not self._done:
            yield Step("proof", "one look at each table", crude_work(graph), self._run, exact=is_trivial(graph))

    def _run(self) -> Estimate:
        self._done = True
        self.problem.budget.spend(crude_work(self.problem.graph))
        return simple_bounds(self.problem.graph)


class Request(NamedTuple):
    """What is asked, and of which engines. With ``by_name`` there is one, which the user has chosen.

    For the best state, the engines enclose the largest log weight in place of ln Z, and so must the ``crude`` one.
    """

    question: Literal["ln Z", "marginals", "samples", "best state"]
    engines: Engines
    by_name: bool = False
    crude: type[Engine] = _CrudeBounds


class Schedule:
    """The requested engines on one pruned graph. ``best`` has what they have found."""

    def __init__(self, graph: FactorGraph, request: Request, options: Options, budget: Budget) -> None:
        tol = options.tol if isinstance(options, IntervalOptions) else 0.0
        self.graph, self.budget, self.tol = graph, budget, max(tol, _ABOVE_INPUT_ERROR * 2 * graph.error)
        outline, self.states = outline_of(graph, budget), SharedStates()
        self.best = Best(outline.bits * math.log(2))
        self._problem = Problem(
            graph,
            options,
            tol,
            budget,
            self.best,
            outline,
            Simplification(graph, request.question == "best state"),
            request.by_name,
            request.question == "marginals",
            self.states,
        )
        self._classes = {**request.engines, CRUDE: request.crude}
        self.names = () if is_trivial(graph) else tuple(self._classes)
        """The engines that are asked for steps, in the order of asking."""
        self.started: dict[str, Engine] = {}
        self._seed = int(budget.rng.integers(2**63))
        self._generators: dict[str, np.random.Generator] = {}
        self._histories: dict[tuple[str, str], History] = defaultdict(History)
        self._work: dict[str, float] = defaultdict(float)
        self._details: dict[str, dict[str, Any]] = {}
        self._shrunk: set[tuple[str, str]] = set()
        """The engines and purposes that have had their last step, which was cut to fit."""
        self._exact = False
        self._work_at_last_gain = 0.0
        self._width_at_last_gain = self._error_at_last_gain = math.inf

    @property
    def finished(self) -> bool:
        """Whether the interval is narrow enough, or as narrow as floating point allows."""
        width = self.best.interval.width
        return self._exact or (width <= self.tol and width < math.inf)

    def engine(self, name: str) -> Engine:
        """The engine of that name, which is started when it is first wanted."""
        if name not in self.started:
            self.started[name] = self._classes[name](_posed_to(self._classes[name], self._problem))
        return self.started[name]

    def choices(self) -> Iterator[Choice]:
        """The steps that are worth running, whatever they cost, engine after engine."""
        for name in self.names:
            for step in self.engine(name).steps():
                history, has_value = self._histories[name, step.purpose], name == self.best.chosen.source
                own = priority(step, history, self._work[name], self.best, self.tol, has_value)
                if own is not None and not (own.far_behind and self._has_given_up(own)):
                    yield Choice(own, name, step)

    def next_choice(self, wanted: Callable[[Choice], bool]) -> Choice | None:
        """Of the ``wanted`` steps that fit, the one with the least weighted work; or the first with next to none."""
        best = None
        for choice in filter(wanted, self.choices()):
            if (best is None or choice.rank < best.rank) and self.fits(choice):
                best = choice
                if best.priority.weighted_work < tuning.NEGLIGIBLE_WEIGHTED_WORK:
                    break
        return best

    def fits(self, choice: Choice) -> bool:
        """Whether what is left of the budget pays for the step. No other part of the choice reads the budget."""
        step, budget = choice.step, self.budget
        shrinks = step.shrinks and (choice.engine, step.purpose) not in self._shrunk
        work = min(step.work, budget.remaining) if shrinks else step.work
        return not budget.exhausted and budget.affords(work, step.memory + self._held_beside(choice.engine))

    def run(self, choice: Choice) -> bool:
        """Run one step, and take what it finds. Returns whether it came to its end."""
        name, step, start = choice.engine, choice.step, self.budget.used
        if step.work > self.budget.remaining:
            self._shrunk.add((name, step.purpose))
        self.budget.spend(_CHOOSING_WORK)
        try:
            found, ended = self.as_engine(name, step.run), True
        except BudgetError:
            found, ended = None, False
        work = self.budget.used - start
        self._work[name] += work
        history = self._histories[name, step.purpose]
        if found is None:
            history.add(work, None, None)
        else:
            found = replace(found, error_estimate=0.0) if step.exact else found
            is_value = step.purpose == "value" or found.error_estimate is not None
            error = found.width if found.error_estimate is None else found.error_estimate
            history.add(work, found.interval, error if is_value else None)
            self.take(name, found, is_value, exact=step.exact)
        return ended

    def as_engine(self, name: str, run: Callable[[], Answer]) -> Answer:
        """Call ``run`` with the memory that the other engines leave, and with the engine's own random numbers."""
        if name not in self._generators:
            self._generators[name] = np.random.default_rng(self._seed)
        with self.budget.holding(self._held_beside(name)), self.budget.drawing_from(self._generators[name]):
            return run()

    def take(self, name: str, found: Estimate, is_value: bool, exact: bool = False) -> None:
        """Add a finding of that engine to ``best``."""
        self.best.add(name, found, is_value, self.engine(name).typical_error)
        self._details[name] = self._details.get(name, {}) | found.details
        self._exact = self._exact or (exact and found.width < math.inf)
        kept, width, error = 1 - tuning.REAL_GAIN, self.best.interval.width, self.best.error
        if width < kept * self._width_at_last_gain or error < kept * self._error_at_last_gain:
            self._width_at_last_gain, self._error_at_last_gain = width, error
            self._work_at_last_gain = sum(self._work.values())

    def crude_bounds(self) -> list[Choice]:
        """Their step, if it has not been run and could still help. It is run whatever the budget."""
        steps = () if self.finished else self.engine(CRUDE).steps()
        return [Choice(Priority(0.0, "no call ends without bounds"), CRUDE, step) for step in steps]

    def work_of(self, name: str) -> float:
        return self._work[name]

    def details_of(self, name: str) -> dict[str, Any]:
        return self._details.get(name, {}) | self.engine(name).details()

    def work_needed(self) -> float | None:
        """The least forecast of further work to reach ``tol``; None if no engine has tried to prove anything."""
        steps = [step for name in self.names for step in self.engine(name).steps()]
        forecasts = [work_to_finish(step, self.tol) for step in steps if step.memory <= self.budget.memory]
        tried = any(
            history.work for (name, purpose), history in self._histories.items() if purpose == "proof" and name != CRUDE
        )
        least = min(forecasts, default=math.inf)
        return least if tried or least < math.inf else None

    def _has_given_up(self, own: Priority) -> bool:
        """An engine that was asked for by name decides for itself when to stop."""
        return not self._problem.by_name and own.weighted_work > tuning.PATIENCE * self._work_at_last_gain

    def _held_beside(self, name: str) -> float:
        return sum(engine.held for other, engine in self.started.items() if other != name)


def is_trivial(graph: FactorGraph) -> bool:
    """Whether nothing is left to sum but independent variables, so that the crude bounds are exact."""
    return not graph.groups or graph.constant == -math.inf


def _posed_to(engine: type[Engine], problem: Problem) -> Problem:
    """The problem with options of the engine's class: its defaults, but for those that the call's options have too."""
    given = problem.options
    if isinstance(given, engine.options):
        return problem
    shared = {field.name for field in fields(engine.options)} & vars(given).keys()
    return replace(problem, options=engine.options(**{name: getattr(given, name) for name in shared}))
