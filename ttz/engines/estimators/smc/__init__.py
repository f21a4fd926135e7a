"""Population annealing, a sequential Monte Carlo method: an estimate of ln Z for any tables, marginals and samples."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace

from ttz.core.budget import Budget
from ttz.core.options import Options, check_number
from ttz.core.proof.estimate import Estimate
from ttz.engines.estimators.smc import tuning
from ttz.engines.estimators.smc.annealer import Annealer, is_settled
from ttz.engines.protocol import Draws, Engine, Offer, Problem, Step
from ttz.engines.scheduler.questions import method_of
from ttz.graph.montecarlo.sampler import sampler_cost
from ttz.graph.montecarlo.search import waive_loading
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph
from ttz.worker_pool import check_executor


@dataclass(frozen=True, kw_only=True)
class SMCOptions(Options):
    """The rounds end once the error estimate is at most ``error_goal``. ``executor`` gets blocks of chains."""

    error_goal: float = 1e-3
    executor: Executor | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("error_goal", self.error_goal, zero=True)
        check_executor(self.executor)


class PopulationAnnealing(Engine):
    """Each step is a round with more chains and more temperatures. The first step also arranges the tables."""

    options = SMCOptions

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._annealer: Annealer | None = None
        if problem.by_name:
            waive_loading(problem.budget)

    def steps(self) -> Iterator[Step]:
        problem, annealer = self.problem, self._annealer
        if annealer is None:
            work, memory = sampler_cost(problem.states.of(problem.simplification.smaller()), problem.budget)
            shrinks = problem.by_name or problem.budget.affords(work)  # only the rounds can be cut short
            work += (1 + tuning.FIRST_GROWTH) * tuning.FIRST_WORK
            # Within a wide interval, a value that looks accurate may have missed a mode, and is worth one check.
            error = min(self._error, problem.known.error) if problem.known.interval.width > 1 else self._error
            action = "two short rounds of annealing"
            yield Step("value", action, work, self._begin, memory, expected_error=error, shrinks=shrinks)
        elif not annealer.has_reached(problem.options.error_goal if problem.by_name else 0.0):
            work, error = annealer.next_work, annealer.next_error
            yield Step("value", "a round of annealing", work, self._go_on, expected_error=error, shrinks=True)

    def _begin(self) -> Estimate:
        return self._annealer_on(self.problem.simplification.smaller()).estimate()

    def _go_on(self) -> Estimate:
        assert self._annealer is not None
        self._annealer.advance()
        return self._annealer.estimate()

    def _annealer_on(self, graph: FactorGraph) -> Annealer:
        """After two rounds at least. If the rounds so far were on another graph, as much work is done again on this."""
        problem, before = self.problem, self._annealer
        if before is not None and before.graph is graph:
            return before
        budget, states = problem.budget, problem.states.of(graph)
        budget.require("arranging the tables for method 'smc'", *sampler_cost(states, budget))
        self._annealer = annealer = Annealer(states, budget, problem.options.executor)
        annealer.advance()
        while not budget.exhausted and (annealer.rounds < 2 or (before and annealer.work < before.work / 2)):
            annealer.advance()
        return annealer

    def _ready(self) -> Annealer:
        """The annealer of the problem's own graph. Setting it up leaves half of the budget for the answer."""
        with self.problem.budget.at_most(self.problem.budget.remaining / 2):
            return self._annealer_on(self.problem.graph)

    def _readying_work(self) -> float:
        problem = self.problem
        is_ready = self._annealer is not None and self._annealer.graph is problem.graph
        return 0.0 if is_ready else sampler_cost(problem.states.of(problem.graph), problem.budget)[0]

    @property
    def _error(self) -> float:
        return tuning.FIRST_ERROR * self.problem.outline.bits if self._annealer is None else self._annealer.error

    @property
    def held(self) -> float:
        return 0.0 if self._annealer is None else self._annealer.sampler.held

    def marginals(self) -> Offer[Beliefs]:
        return Offer(self._readying_work(), self._error, lambda: self._ready().marginals())

    def samples(self, count: int) -> Offer[Draws]:
        return Offer(self._readying_work(), self._error, lambda: self._ready().samples(count))


_SCHEDULED = method_of("smc", PopulationAnnealing)


def _solve(graph: FactorGraph, options: SMCOptions, budget: Budget) -> Estimate:
    found = _SCHEDULED.solve(graph, options, budget)
    return replace(found, converged=found.error_estimate is None or is_settled(found.error_estimate))


METHOD = replace(_SCHEDULED, solve=_solve)
