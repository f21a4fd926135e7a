"""The engines that look for better states of any graph, and prove no upper bound."""

import math
from collections.abc import Iterator
from functools import cached_property

from ttz.core.proof.estimate import Estimate
from ttz.engines.best_state.steering import tuning
from ttz.engines.best_state.steering.engine import Maximiser
from ttz.engines.best_state.steering.neighbourhoods import Neighbourhoods
from ttz.engines.estimators.smc.series import Series
from ttz.engines.protocol import Step
from ttz.graph.montecarlo.sampler import Sampler, sampler_cost

_TABU_SHARE = 0.2
"""The share of a run of annealing that goes on tabu search from its best chain."""


class Search(Maximiser):
    """Longer and longer runs, until several in a row have passed without any engine finding a better state."""

    _runs = _idle = 0
    _weight_seen = -math.inf

    def setup_cost(self) -> tuple[float, float] | None:
        """The nominal seconds and bytes that the next run needs beside its search; None if it cannot run yet."""
        return self.states.setup_cost(self.budget)

    def search(self, work: float) -> None:
        """Offer better states to ``states``, for so many nominal seconds."""
        raise NotImplementedError

    def steps(self) -> Iterator[Step]:
        if self._idle < tuning.IDLE_SEARCHES and (cost := self.setup_cost()) is not None:
            work, shrinks = self.states.first_search_work * tuning.GROWTH**self._runs, self.budget.affords(cost[0])
            yield Step("proof", self.source, cost[0] + work, lambda: self._run(work), cost[1], shrinks=shrinks)

    def _run(self, work: float) -> Estimate:
        self._runs += 1
        self.search(work)
        has_gained = not -math.inf < self.states.log_weight <= self._weight_seen + self.problem.tol
        self._idle, self._weight_seen = 0 if has_gained else self._idle + 1, self.states.log_weight
        if self.states.best is not None:
            self.offer(self.given, self.states.best)
        return self.finding()


class TabuSearch(Search):
    source = "tabu search"

    def search(self, work: float) -> None:
        self.states.search(work, self.budget.rng, self.budget)


class ColdAnnealing(Search):
    """Population annealing far below the model's own temperature. It suits large spin glasses."""

    source = "annealing"
    _series: Series | None = None

    def setup_cost(self) -> tuple[float, float]:
        return sampler_cost(self.states, self.budget) if self._series is None else (0.0, 0.0)

    def search(self, work: float) -> None:
        graph, budget = self.graph, self.budget
        if self._series is None:
            sampler = Sampler(self.states, budget)
            degree = sum(group.scopes.size for group in graph.groups) / (graph.cardinalities > 1).sum()
            beta = tuning.COLD_SPAN / (sampler.typical_span * math.sqrt(degree))
            self._series = Series(sampler, path=sampler.path(beta))
        series = self._series
        series.run((1 - _TABU_SHARE) * min(work, budget.remaining / series.sampler.pace))
        assert series.longest is not None
        start = series.sampler.offer_best(series.longest.annealed.chains, self.source)
        self.states.search(_TABU_SHARE * work, budget.rng, budget, start)


class LocalSearch(Search):
    """Parts of the best state are solved exactly while the rest stays fixed. It suits hard constraints."""

    source = "local search"

    @cached_property
    def _neighbourhoods(self) -> Neighbourhoods:
        return Neighbourhoods(self.states, self.budget, self.problem.tol)

    def setup_cost(self) -> tuple[float, float] | None:
        return None if self.states.best is None else (0.0, 0.0)

    def search(self, work: float) -> None:
        with self.budget.at_most(work):
            self._neighbourhoods.improve()
