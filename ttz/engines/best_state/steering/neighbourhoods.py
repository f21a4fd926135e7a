"""Local search by neighbourhoods of a state, which are solved exactly while the rest stays fixed."""

import numpy as np
from scipy.sparse import csgraph

from ttz.core import prices
from ttz.core.budget import Budget, BudgetError
from ttz.engines.best_state.steering.exact import exact_best
from ttz.graph.colouring import neighbours
from ttz.graph.costs import linking_cost
from ttz.graph.montecarlo.search import GoodStates, weighing_work
from ttz.graph.paths import dijkstra
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import entries_at, state_offsets
from ttz.graph.reduce import Trail, restrict, simplify

_FIRST_SIZE = 12.0
_MOST_FREE = 2000
_TABLE_WORK = 200 * prices.CALL
"""What one move may spend on each table that it frees, at first. It rises as moves fail."""
_PATIENCE = 12
"""A search ends after so many moves in a row have failed, each counted by the share of the graph that it freed."""


class Neighbourhoods:
    """Frees the variables nearest to some random ones. Their number grows for as long as that stays cheap."""

    def __init__(self, states: GoodStates, budget: Budget, tol: float) -> None:
        self.states, self.graph, self.budget, self._tol = states, states.graph, budget, tol
        self._size, self._table_work = _FIRST_SIZE, _TABLE_WORK
        work, memory = linking_cost(group.scopes for group in self.graph.groups)
        self._links = None
        if self.budget.affords(10 * work, 2 * memory + sum(group.tables.nbytes for group in self.graph.groups)):
            self.budget.spend(work)
            self._links = neighbours(self.graph.n_variables, (g.scopes for g in self.graph.groups)).astype(float)

    def improve(self) -> None:
        """Move from the best state until moves keep failing, or the budget ends."""
        state, value, failures = self.states.best, self.states.log_weight, 0.0
        if self._links is None or state is None:
            return
        budget, n = self.budget, self.graph.n_variables
        entries = sum(group.tables.size for group in self.graph.groups)
        overhead = prices.SORT * (self._links.nnz + 4 * self.graph.n_factors) + 2 * prices.GATHER * entries
        while failures < _PATIENCE and budget.affords(2 * overhead):
            budget.spend(overhead + 100 * prices.CALL * len(self.graph.groups))
            size = int(min(self._size, 0.8 * n, _MOST_FREE)) or 1
            centres = max(min(n // 4, _MOST_FREE) // size, 1)
            try:
                moved = self._best_near(state, self._free(centres, centres * size))
            except BudgetError:
                self._size, failures = max(0.75 * size, 1.0), failures + 0.25
                continue
            self._size = 1.1 * size + 1
            before, new = value, self.states.offer(moved, "local search", budget)
            if new >= value:
                state, value = moved, new
            failures = 0.0 if value > before + self._tol else failures + min(4 * centres * size / n, 1.0)
        if failures >= _PATIENCE:
            self._table_work *= 1.5

    def graft(self, other: np.ndarray, source: str) -> None:
        """Offer ``other``. The better of it and the best state then takes from the worse each patch that gains."""
        states, graph, before = self.states, self.graph, self.states.best
        states.offer(other, source, self.budget)
        if self._links is None or before is None or (best := states.best) is None:
            return
        other = other if best is before else before
        self.budget.spend(2 * weighing_work(graph) + 6 * prices.GATHER * self._links.nnz + 200 * prices.CALL)
        differing, patches = np.flatnonzero(other != best), np.zeros(graph.n_variables, dtype=np.int64)
        count, labels = csgraph.connected_components(self._links[differing][:, differing], directed=False)
        patches[differing] = labels + 1
        gains = np.zeros(count + 1)
        for group, new, old in zip(graph.groups, entries_at(graph, other), entries_at(graph, best), strict=True):
            gains += np.bincount(patches[group.scopes].max(axis=1), new - old, count + 1)
        states.offer(np.where(gains[patches] > 0, other, best), source, self.budget)

    def _free(self, centres: int, count: int) -> np.ndarray:
        assert self._links is not None
        rng = self.budget.rng
        self._links.data = rng.exponential(size=self._links.nnz) + 0.1
        sources = rng.choice(self.graph.n_variables, centres, replace=False)
        return np.argsort(dijkstra(self._links, indices=sources, min_only=True), kind="stable")[:count]

    def _best_near(self, state: np.ndarray, free: np.ndarray) -> np.ndarray:
        counts, budget = self.graph.cardinalities, self.budget
        alive = np.repeat(np.isin(np.arange(len(counts)), free), counts)
        alive[state_offsets(counts)[:-1] + state] = True
        trail = Trail(maximise=True)
        small = trail.pruned(restrict(FactorGraph(counts, self.graph.groups), alive))
        with budget.at_most(self._table_work * 4 * len(free) + 4 * prices.SORT * small.n_factors + 0.02):
            states = exact_best(simplify(small, budget, trail, passes=0), budget)[0][:, None]
        trail.restore_states(states)
        return states[:, 0]
