"""The choice of order for each table size."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import scipy.sparse
from scipy.special import entr

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.minibucket.proof.layout import BucketLayout
from ttz.engines.minibucket.steering.costs import pass_work
from ttz.engines.minibucket.steering.orders import cliques, cutset, min_fill_ranks, sweep_ranks
from ttz.engines.minibucket.steering.plan import plan_minibuckets
from ttz.graph.colouring import neighbours
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import state_offsets

_SMALL_PAIRS = 20_000
"""Orders and cutsets are searched on graphs with at most this many pairs of variables within tables."""
_MAX_TRIES = 8
_ROUND_WORK = 660 * prices.CALL
_QUICK_BITS = 25
_LEAST_LOSS = 0.02


class LayoutPlanner:
    """Plans from ``adaptive`` orders. A search, which is for ``small`` graphs, adds ``min_fill`` and ``sweep``."""

    def __init__(self, graph: FactorGraph, budget: Budget) -> None:
        self.graph, self.budget = graph, budget
        pairs = sum(len(group.scopes) * math.comb(group.scopes.shape[1], 2) for group in graph.groups)
        self.small = max(pairs, graph.n_variables) <= _SMALL_PAIRS

    def candidates(self, size: int, rng: np.random.Generator, search: bool) -> Iterator[tuple[str, BucketLayout]]:
        """Each family's plan with the fewest splits. The dearer a plan is to run, the more are tried."""
        for family in ("adaptive", "min_fill", "sweep") if search else ("adaptive",):
            best = self._plan(family, size, rng)
            if search and family != "sweep":
                planning = _ROUND_WORK * len(best.rounds) + 200 * prices.STEP * self.graph.n_factors
                for _ in range(min(int(2 * pass_work(best) / max(planning, _ROUND_WORK)), _MAX_TRIES)):
                    if best.n_splits:
                        best = min(best, self._plan(family, size, rng), key=lambda plan: plan.n_splits)
            yield family, best

    def quick_exact(self, max_table: float) -> BucketLayout | None:
        """A plan without splits, if one fits ``max_table`` and takes less time than bounds from smaller tables."""
        if not self.small or not self.graph.groups:
            return None
        ranks, tables = self._narrow_order
        bits = tables @ np.log2(self.graph.cardinalities)
        if bits.max() > math.log2(max_table) + 1e-9 or np.logaddexp2.reduce(bits) > _QUICK_BITS:
            return None
        return plan_minibuckets(self.graph, math.inf, ranks, self.budget)

    def conditioning(self, size: int, marginals: np.ndarray) -> BucketLayout:
        """A plan that splits only a few variables, chosen where ``marginals`` are nearly certain."""
        ranks, tables = self._narrow_order
        entropies = np.add.reduceat(np.maximum(entr(marginals), 0.0), state_offsets(self.graph.cardinalities)[:-1])
        cut = cutset(tables, np.log2(self.graph.cardinalities), math.log2(size), entropies + _LEAST_LOSS, self.budget)
        return plan_minibuckets(self.graph, np.where(cut, 1, size), np.argsort(np.lexsort((ranks, ~cut))), self.budget)

    def _plan(self, family: str, size: int, rng: np.random.Generator) -> BucketLayout:
        if family == "adaptive":
            return plan_minibuckets(
                self.graph, size, rng.permutation(self.graph.n_variables), self.budget, adaptive=True
            )
        ranks = self._sweep if family == "sweep" else min_fill_ranks(self.graph, self._sweep, rng, self.budget)
        return plan_minibuckets(self.graph, size, ranks, self.budget)

    @cached_property
    def _links(self) -> scipy.sparse.csr_array:
        return neighbours(self.graph.n_variables, (group.scopes for group in self.graph.groups))

    @cached_property
    def _sweep(self) -> np.ndarray:
        return sweep_ranks(self._links)

    @cached_property
    def _narrow_order(self) -> tuple[np.ndarray, scipy.sparse.csr_array]:
        """The order whose exact elimination is cheapest among a few, and its tables."""
        rng = np.random.default_rng(0)
        orders = [self._sweep, *(min_fill_ranks(self.graph, self._sweep, rng, self.budget) for _ in range(3))]
        found = [(ranks, cliques(self._links, ranks, self.budget)) for ranks in orders]
        return min(found, key=lambda pair: np.logaddexp2.reduce(pair[1] @ np.log2(self.graph.cardinalities)))
