"""The best state found so far, and the least upper bound proved."""

import math
from collections.abc import Callable

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.core.proof.interval import Interval
from ttz.engines.best_state.proof.dual import peak_bound
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import entries_at
from ttz.graph.reduce.steering.allowed import search_allowed_state


def log_weight(graph: FactorGraph, state: np.ndarray, constant: float = 0.0) -> float:
    """The sum of ``constant`` and the tables' entries at a state, rounded once."""
    return math.fsum(np.concatenate([[constant], *entries_at(graph, state)]).data)


class Incumbent:
    """For the graph's tables, without its constant. ``on_change`` hears of each improvement.

    ``solved`` says that a method which is exact but for rounding has run, so that no other can gain anything.
    """

    def __init__(self, graph: FactorGraph, budget: Budget, tol: float) -> None:
        self.graph, self.budget, self.tol = graph, budget, tol
        self.state, self.value = np.zeros(graph.n_variables, dtype=np.int64), -math.inf
        self.upper, self.solved = peak_bound(graph), False
        self.sources = {"state_from": "none", "upper_from": "largest entries"}
        self.on_change: Callable[[], None] = lambda: None
        budget.spend(sum(2 * prices.ENTRY * group.tables.size for group in graph.groups) + self.weighing_work)

    @property
    def weighing_work(self) -> float:
        """Nominal seconds to find one state's weight."""
        return sum(6 * prices.CALL + prices.GATHER * (g.scopes.size + 4 * len(g.scopes)) for g in self.graph.groups)

    @property
    def finished(self) -> bool:
        rounding = 8 * math.ulp(self.value) if math.isfinite(self.value) else 0.0
        return self.solved or Interval(self.value, self.upper).width <= max(self.tol, rounding)

    def offer(self, state: np.ndarray, source: str) -> float:
        """Keep a state if it is the best so far. Returns its log weight."""
        self.budget.spend(self.weighing_work)
        value = log_weight(self.graph, state)
        if value > self.value:
            self.state, self.value, self.sources["state_from"] = state, value, source
            self.on_change()
        return value

    def repaired(self, hint: np.ndarray, source: str, work: float) -> np.ndarray | None:
        """Offer and return an allowed state near ``hint``, if one is found within ``work``. May prove there is none."""
        if self.offer(hint, source) > -math.inf:
            return hint
        with self.budget.at_most(work):
            search = search_allowed_state(self.graph, self.budget, hint)
        if search.impossible:
            self.prove(-math.inf, "zeros")
        elif search.state is not None:
            self.offer(search.state, source)
        return search.state

    def prove(self, upper: float, source: str) -> None:
        """Keep a proved bound if it is the least so far."""
        if upper < self.upper:
            self.upper, self.sources["upper_from"] = upper, source
            self.on_change()
