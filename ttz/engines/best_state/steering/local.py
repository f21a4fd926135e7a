"""Local search: annealed chains, and neighbourhoods of a state that are solved exactly while the rest stays fixed."""

import math

import numpy as np
from scipy.sparse import csgraph

from ttz.core import prices
from ttz.core.budget import BudgetError
from ttz.engines.best_state.steering.exact import exact_best
from ttz.engines.best_state.steering.incumbent import Incumbent
from ttz.graph.colouring import neighbours
from ttz.graph.costs import linking_cost
from ttz.graph.montecarlo.annealing import Run, anneal
from ttz.graph.montecarlo.sampler import BLOCK, Sampler, sampler_cost
from ttz.graph.montecarlo.search import GoodStates
from ttz.graph.paths import dijkstra
from ttz.graph.proof.bounds import table_floors, table_tops
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import entries_at, state_offsets
from ttz.graph.reduce import STEEP, Trail, restrict, simplify

_FEW_STEPS = 50
_COLD_RANGE = 60.0
"""Annealing ends where a typical variable's tables span this many nats, for up to four tables."""
_FIRST_SIZE = 12.0
_MOST_FREE = 2000
_TABLE_WORK = 200 * prices.CALL
"""What one move may spend on each table that it frees, at first. It rises as moves fail."""
_PATIENCE = 12


def typical_span(graph: FactorGraph) -> float:
    """The mean distance from a table's largest entry to its least finite one, far steeper tables apart."""
    spans = np.concatenate([table_tops(group.tables) - table_floors(group.tables) for group in graph.groups])
    spans = spans[spans > 0]
    return float(spans[spans <= STEEP * np.median(spans)].mean()) if len(spans) else 1.0


class AnnealedSearch:
    """Population annealing to a low temperature, then tabu search. ``least_work`` is 0 if no run fits."""

    def __init__(self, best: Incumbent) -> None:
        self.best, self.least_work, self._states = best, 0.0, GoodStates(best.graph)
        if best.budget.affords(*sampler_cost(self._states, best.budget)):
            self._sampler = Sampler(self._states, best.budget)
            self.least_work = 2 * self._sampler.work(BLOCK, _FEW_STEPS) + 4 * best.weighing_work

    def run(self) -> np.ndarray | None:
        """The best state so far, if there is one."""
        if not self.least_work:
            return None
        graph, budget, sampler = self.best.graph, self.best.budget, self._sampler
        degree = sum(group.scopes.size for group in graph.groups) / graph.n_variables
        path = sampler.path(_COLD_RANGE / (max(typical_span(graph), 1e-30) * 2 * math.sqrt(degree)))
        ends = anneal(sampler, Run(path, sampler.steps_within(BLOCK, budget.remaining / 2) + 1, 1, BLOCK))
        self._states.search(budget.remaining, budget.rng, budget, sampler.offer_best(ends.chains, "annealing"))
        if self._states.best is not None:
            self.best.offer(self._states.best, "annealing")
        return self._states.best


class Neighbourhoods:
    """Frees the variables nearest to some random ones. Their number grows for as long as that stays cheap."""

    def __init__(self, best: Incumbent) -> None:
        self.best, self.graph, self.budget = best, best.graph, best.budget
        self._size, self._table_work = _FIRST_SIZE, _TABLE_WORK
        work, memory = linking_cost(group.scopes for group in self.graph.groups)
        self._links = None
        if self.budget.affords(10 * work, 2 * memory + sum(group.tables.nbytes for group in self.graph.groups)):
            self.budget.spend(work)
            self._links = neighbours(self.graph.n_variables, (g.scopes for g in self.graph.groups)).astype(float)

    def improve(self, state: np.ndarray) -> None:
        """Move from an allowed state until moves keep failing, or the budget ends."""
        if self._links is None:
            return
        best, budget, n = self.best, self.budget, self.graph.n_variables
        value, failures = best.offer(state, "local search"), 0.0
        entries = sum(group.tables.size for group in self.graph.groups)
        overhead = prices.SORT * (self._links.nnz + 4 * self.graph.n_factors) + 2 * prices.GATHER * entries
        while failures < _PATIENCE and not best.finished and budget.affords(2 * overhead):
            budget.spend(overhead + 100 * prices.CALL * len(self.graph.groups))
            size = int(min(self._size, 0.8 * n, _MOST_FREE)) or 1
            centres = max(min(n // 4, _MOST_FREE) // size, 1)
            try:
                moved = self._best_near(state, self._free(centres, centres * size))
            except BudgetError:
                self._size, failures = max(0.75 * size, 1.0), failures + 0.25
                continue
            self._size = 1.1 * size + 1
            before, new = value, best.offer(moved, "local search")
            if new >= value:
                state, value = moved, new
            failures = 0.0 if value > before + best.tol else failures + min(4 * centres * size / n, 1.0)
        if failures >= _PATIENCE:
            self._table_work *= 1.5

    def graft(self, other: np.ndarray, source: str) -> None:
        """Offer ``other``. The better of it and the best state then takes from the worse each patch that gains."""
        best, graph, before = self.best, self.graph, self.best.state
        value = best.offer(other, source)
        if self._links is None or best.value == -math.inf:
            return
        if value == best.value:
            other = before
        self.budget.spend(2 * best.weighing_work + 6 * prices.GATHER * self._links.nnz + 200 * prices.CALL)
        differing, patches = np.flatnonzero(other != best.state), np.zeros(graph.n_variables, dtype=np.int64)
        count, labels = csgraph.connected_components(self._links[differing][:, differing], directed=False)
        patches[differing] = labels + 1
        gains = np.zeros(count + 1)
        for group, new, old in zip(graph.groups, entries_at(graph, other), entries_at(graph, best.state), strict=True):
            gains += np.bincount(patches[group.scopes].max(axis=1), new - old, count + 1)
        best.offer(np.where(gains[patches] > 0, other, best.state), source)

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
