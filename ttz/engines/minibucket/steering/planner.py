"""Choose the elimination order of the mini-buckets, for each table size."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.special import entr

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.minibucket.proof.layout import BucketLayout
from ttz.engines.minibucket.steering import tuning
from ttz.engines.minibucket.steering.costs import BITS_TOLERANCE, pass_work
from ttz.engines.minibucket.steering.orders import cutset, elimination_cliques, min_fill_ranks
from ttz.engines.minibucket.steering.plan import plan_minibuckets
from ttz.graph.colouring import neighbours
from ttz.graph.costs import count_pairs
from ttz.graph.paths import banded_ranks
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import state_offsets

# Estimates of the work of finding one order and planning it.
_ROUND_WORK = 660 * prices.CALL
_FACTOR_WORK = 200 * prices.STEP


class _ExactOrder(NamedTuple):
    """An order's ``ranks``, its ``elimination_cliques``, and the base-2 log of the entries of each of those."""

    ranks: np.ndarray
    cliques: scipy.sparse.csr_array
    clique_bits: np.ndarray

    def total_bits(self) -> float:
        """The base-2 log of the entries of all its tables together."""
        return np.logaddexp2.reduce(self.clique_bits)


class LayoutPlanner:
    """Makes mini-bucket layouts of one graph, from three families of orders.

    ``"adaptive"`` orders take variables with few neighbours first, and are quick on any graph. ``"min_fill"`` orders
    and the ``"banded"`` one, which suits lattices, are only for graphs that are ``small`` enough to search.
    Any method may raise ``BudgetError``.
    """

    def __init__(self, graph: FactorGraph, budget: Budget) -> None:
        self.graph, self.budget = graph, budget
        pairs = count_pairs(group.scopes for group in graph.groups)
        self.small = max(pairs, graph.n_variables) <= tuning.MOST_SEARCHED_PAIRS
        self._banded: np.ndarray | None = None
        self._exact: _ExactOrder | None = None

    def candidates(self, size: int, rng: np.random.Generator, search: bool) -> Iterator[tuple[str, BucketLayout]]:
        """Each family's name, and its layout with the fewest splits, for tables of up to ``size`` entries.

        Without ``search`` there is one adaptive order. With it, the dearer a layout is to run, the more are tried.
        """
        for family in ("adaptive", "min_fill", "banded") if search else ("adaptive",):
            best = self._layout(family, size, rng)
            if search and family != "banded":
                planning = max(_ROUND_WORK * len(best.rounds) + _FACTOR_WORK * self.graph.n_factors, _ROUND_WORK)
                for _ in range(min(int(tuning.PLANNING_PASSES * pass_work(best) / planning), tuning.MOST_RETRIES)):
                    if best.n_splits:
                        best = min(best, self._layout(family, size, rng), key=lambda layout: layout.n_splits)
            yield family, best

    def quick_exact(self, max_table: float) -> BucketLayout | None:
        """A layout without splits, if one fits ``max_table`` and is quicker to run than bounds from smaller tables."""
        if not self.small or not self.graph.groups:
            return None
        exact = self._find_exact_order()
        fits = exact.clique_bits.max() <= math.log2(max_table) + BITS_TOLERANCE
        if not fits or exact.total_bits() > tuning.QUICK_EXACT_BITS:
            return None
        return plan_minibuckets(self.graph, math.inf, exact.ranks, self.budget)

    def conditioning(self, size: int, marginals: np.ndarray) -> BucketLayout:
        """A layout for a lower bound that splits only a cutset, chosen where ``marginals`` are nearly certain.

        The cutset is eliminated first, with every table alone. The rest is then exact in tables of ``size`` entries.
        """
        exact, cardinalities = self._find_exact_order(), self.graph.cardinalities
        entropies = np.add.reduceat(np.maximum(entr(marginals), 0.0), state_offsets(cardinalities)[:-1])
        losses = entropies + tuning.CUT_VARIABLE_LOSS
        in_cutset = cutset(exact.cliques, np.log2(cardinalities), math.log2(size), losses, self.budget)
        ranks = np.argsort(np.lexsort((exact.ranks, ~in_cutset)))
        return plan_minibuckets(self.graph, np.where(in_cutset, 1, size), ranks, self.budget)

    def _layout(self, family: str, size: int, rng: np.random.Generator) -> BucketLayout:
        """The layout from one order of this family."""
        if family == "adaptive":
            ranks = rng.permutation(self.graph.n_variables)
        elif family == "min_fill":
            ranks = min_fill_ranks(self.graph, self._find_banded_ranks(), rng, self.budget)
        else:
            ranks = self._find_banded_ranks()
        return plan_minibuckets(self.graph, size, ranks, self.budget, adaptive=family == "adaptive")

    def _adjacency(self) -> scipy.sparse.csr_array:
        return neighbours(self.graph.n_variables, (group.scopes for group in self.graph.groups))

    def _find_banded_ranks(self) -> np.ndarray:
        """The ranks of the banded order, which is found once."""
        if self._banded is None:
            self._banded = banded_ranks(self._adjacency())
        return self._banded

    def _find_exact_order(self) -> _ExactOrder:
        """Of the banded and a few min-fill orders, that whose exact elimination is cheapest. It is found once."""
        if self._exact is None:
            rng, banded = np.random.default_rng(0), self._find_banded_ranks()
            min_fill = [min_fill_ranks(self.graph, banded, rng, self.budget) for _ in range(tuning.MIN_FILL_ORDERS)]
            links, bits, found = self._adjacency(), np.log2(self.graph.cardinalities), []
            for ranks in [banded, *min_fill]:
                cliques = elimination_cliques(links, ranks, self.budget)
                found.append(_ExactOrder(ranks, cliques, cliques @ bits))
            self._exact = min(found, key=_ExactOrder.total_bits)
        return self._exact
