"""Tabu search as an engine. One state's weight is a lower bound on Z, and on a cold model a close one."""

import math
from collections.abc import Iterator

from ttz.core.proof.estimate import Estimate
from ttz.engines.protocol import Engine, Step
from ttz.graph.montecarlo import tuning
from ttz.graph.montecarlo.search import GoodStates


class StateSearch(Engine):
    """Longer and longer searches, whose best state the other engines share. They end when they stop gaining."""

    _searches = _idle = 0

    def steps(self) -> Iterator[Step]:
        problem = self.problem
        states = problem.states.of(problem.simplification.smaller())
        if self._idle < tuning.IDLE_SEARCHES and states.could_outweigh(problem.known.interval.lower):
            setup, memory = states.setup_cost(problem.budget)
            work = states.first_search_work * tuning.SEARCH_GROWTH**self._searches
            yield Step("proof", "tabu search", setup + work, lambda: self._search(states, work), memory)

    def _search(self, states: GoodStates, work: float) -> Estimate:
        budget, before = self.problem.budget, states.log_weight
        states.search(work, budget.rng, budget)
        self._searches += 1
        self._idle = self._idle + 1 if -math.inf < states.log_weight == before else 0
        lower, upper = states.proved(budget)
        return states.graph.lift(Estimate(lower, lower, upper))
