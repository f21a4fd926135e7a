"""The best state known for a graph, and the tabu search that improves it."""

import math
from functools import cached_property
from weakref import WeakSet

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.core.proof.interval import ZERO_WEIGHT, Interval
from ttz.graph.montecarlo import tuning
from ttz.graph.montecarlo.flat import Flattened, flatten, flattening_cost
from ttz.graph.proof.bounds import state_lower, table_tops
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import in_tables, log_weight
from ttz.graph.reduce.steering.allowed import search_allowed_state

_TIE = 1e-9
"""Random scores of this size, relative to a typical entry, decide between equal moves."""
_LONGEST_RUN = 0.2
"""Nominal seconds, unless the model is so large that this moves each variable less than a few times."""
_LOADED: WeakSet[Budget] = WeakSet()
"""The calls that have paid for loading the compiler. One call may solve many graphs."""


def weighing_work(graph: FactorGraph) -> float:
    """Nominal seconds of :func:`log_weight`."""
    return sum(6 * prices.CALL + prices.GATHER * (g.scopes.size + 4 * len(g.scopes)) for g in graph.groups)


def loading_work(budget: Budget) -> float:
    """The nominal seconds that this call has still to pay for loading the compiler."""
    return tuning.LOADING_WORK * (budget not in _LOADED)


def waive_loading(budget: Budget) -> None:
    """Charge this call no more for loading the compiler: it has paid, or has no choice that the charge could steer."""
    _LOADED.add(budget)


class GoodStates:
    """The best state that anyone has offered for a graph. All engines that work on the graph share one of these.

    ``best`` is None until a state of positive weight is known. ``log_weight`` is that of the tables, without the
    graph's constant. ``source`` names what found the state. ``repeats`` counts the runs from random states that have
    ended near that state, which is evidence that no much better one exists. ``impossible`` says that clause
    learning has proved Z = 0.
    """

    def __init__(self, graph: FactorGraph) -> None:
        self.graph = graph
        self.best: np.ndarray | None = None
        self.log_weight, self.source = -math.inf, "none"
        self.repeats, self.impossible = 0, False
        self._flat: Flattened | None = None
        # The search's own best, in which a zero counts as a finite penalty.
        self._centre, self._score = np.zeros(graph.n_variables, dtype=np.int64), -math.inf

    def offer(self, state: np.ndarray, source: str, budget: Budget) -> float:
        """Keep a state if it is the best so far. Returns its log weight."""
        budget.spend(weighing_work(self.graph))
        value = log_weight(self.graph, state)
        if value > self.log_weight:
            self.repeats *= self._is_near_best(state)
            self.best, self.log_weight, self.source = np.array(state, dtype=np.int64), value, source
        return value

    def proved(self, budget: Budget) -> Interval:
        """What the best state proves about the ln Z of the graph's tables; or that no state has any weight."""
        if self.best is None:
            return ZERO_WEIGHT if self.impossible else Interval()
        budget.spend(weighing_work(self.graph))
        return Interval(state_lower(self.graph, self.best), math.inf)

    def repair(self, hint: np.ndarray, source: str, budget: Budget) -> None:
        """Offer a state of positive weight near ``hint``, if clause learning finds one within the budget."""
        search = search_allowed_state(self.graph, budget, hint)
        self.impossible = self.impossible or search.impossible
        if search.state is not None:
            self.offer(search.state, source, budget)

    def setup_cost(self, budget: Budget) -> tuple[float, float]:
        """The nominal seconds that :meth:`flattened` still costs, and its bytes."""
        work, memory = flattening_cost(self.graph)
        return 0.0 if self._flat is not None else work + loading_work(budget), memory

    def flattened(self, budget: Budget) -> Flattened:
        """The tables as compiled code reads them. The first use pays for them, and for loading the compiler."""
        if self._flat is None:
            budget.spend(self.setup_cost(budget)[0])
            _LOADED.add(budget)
            self._flat = flatten(self.graph)
        return self._flat

    def could_outweigh(self, log_z: float) -> bool:
        """Whether one state might outweigh this value of the model's ln Z. On a warm model, none can."""
        return log_z < self.graph.constant + self._peak

    @cached_property
    def _peak(self) -> float:
        return sum(float(table_tops(group.tables).sum()) for group in self.graph.groups)

    @property
    def first_search_work(self) -> float:
        """The nominal seconds of a search that is just worth starting."""
        return max(tuning.FIRST_SEARCH_WORK, 2 * tuning.SHORTEST_RUN * self.pass_work)

    @cached_property
    def pass_work(self) -> float:
        """Nominal seconds of as many tabu moves as there are variables."""
        visits = 50.0 * self.graph.n_variables
        for group in self.graph.groups:
            shape = group.tables.shape[1:]
            visits += len(group.tables) * (len(shape) - 1) * (sum(shape) + 4 * len(shape))
        return visits * tuning.VISIT_WORK

    def search(self, work: float, rng: np.random.Generator, budget: Budget, start: np.ndarray | None = None) -> None:
        """Run tabu search for ``work`` nominal seconds: from ``start``, then from random states and near the best."""
        from ttz.graph.montecarlo.compiled.tabu import tabu_run

        graph, flat = self.graph, self.flattened(budget).tables
        movable = np.count_nonzero(in_tables(graph))
        end, before = budget.work + work, self._score
        longest = max(_LONGEST_RUN, 3 * self.pass_work)
        least_ratio = tuning.SHORTEST_RUN / tuning.LONGEST_RUN
        scale, penalty = self._scale_and_penalty
        while True:
            limit = min(end - budget.work, budget.remaining, longest)
            is_fresh = start is None and (rng.random() < tuning.FRESH_STARTS or not self._has_start)
            # Each octave of lengths gets the same work.
            passes = tuning.SHORTEST_RUN / (1.0 if is_fresh else rng.uniform(least_ratio, 1.0))
            draws = rng.random(int(movable * min(passes, 2 * limit / self.pass_work)) + 1)
            tenure = int(max(tuning.LONGEST_TENURE * movable, 2.0) ** rng.uniform(0.3, 1.0))
            ties = _TIE * scale * rng.random(flat.offsets[-1])
            if start is None:
                start = rng.integers(graph.cardinalities) if is_fresh else self._near_the_best(rng)
            state, score, visits = tabu_run(flat, start, penalty, tenure, draws, ties, limit / tuning.VISIT_WORK)
            budget.spend(visits * tuning.VISIT_WORK + 30 * prices.CALL + (len(draws) + len(ties)) * prices.FUNCTION)
            if score > self._score:
                self.offer(state, "tabu search", budget)
            self.repeats += is_fresh and self._is_near_best(state)
            if score >= self._score - _TIE * scale:
                self._centre, self._score = state, max(score, self._score)
            start = None
            if budget.work >= end or budget.exhausted:
                break
        if self.best is None or (self._score > before and log_weight(graph, self._centre) == -math.inf):
            with budget.at_most(work):
                self.repair(self._centre, "tabu search", budget)
        if self.best is None and not self.impossible:  # a near miss can be a worse hint than none
            with budget.at_most(work):
                self.repair(np.zeros_like(self._centre), "clause learning", budget)

    def search_briefly(self, beside: float, budget: Budget) -> None:
        """A search that is short beside the ``beside`` nominal seconds of an estimator; none if it would not fit."""
        work = min(max(tuning.QUICK_SHARE * beside, tuning.LEAST_QUICK_WORK), tuning.MOST_QUICK_WORK)
        setup, memory = self.setup_cost(budget)
        if self.graph.groups and tuning.SHORTEST_RUN * self.pass_work <= work and budget.affords(setup + work, memory):
            self.search(min(work, tuning.MOST_QUICK_PASSES * self.pass_work), budget.rng, budget)

    def _is_near_best(self, state: np.ndarray) -> bool:
        if self.best is None:
            return False
        return bool(
            np.count_nonzero(state != self.best) <= tuning.NEAR * np.count_nonzero(self.graph.cardinalities > 1)
        )

    @property
    def _has_start(self) -> bool:
        return self.best is not None or self._score > -math.inf

    def _near_the_best(self, rng: np.random.Generator) -> np.ndarray:
        """The best state, or the search's latest of equal score, with up to 40% of its variables drawn anew."""
        drawn = rng.integers(self.graph.cardinalities)
        centre = (
            self.best if self.best is not None and (self._score == -math.inf or rng.random() < 0.5) else self._centre
        )
        return np.where(rng.random(len(drawn)) < 0.4 * rng.random() ** 3, drawn, centre)

    @cached_property
    def _scale_and_penalty(self) -> tuple[float, float]:
        """The size of a typical entry, and a penalty for a zero that is more than a change to one variable can gain."""
        assert self._flat is not None
        return self._flat.typical_span(), 2 * float(self._flat.spans().max()) or 1.0


class SharedStates:
    """The :class:`GoodStates` of each form of one model's graph, such as the given and the simplified one."""

    def __init__(self) -> None:
        self._all: list[GoodStates] = []

    def of(self, graph: FactorGraph) -> GoodStates:
        if not any(states.graph is graph for states in self._all):
            self._all.append(GoodStates(graph))
        return next(states for states in self._all if states.graph is graph)
