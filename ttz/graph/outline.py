"""A few facts about a graph's shape, found in one quick look. Engines forecast their costs from them."""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.graph.colouring import neighbours
from ttz.graph.costs import count_pairs, linking_cost
from ttz.graph.paths import dijkstra
from ttz.graph.proof.factor_graph import FactorGraph

FEW_TABLES = 300
"""A graph with no more tables is planned exactly in a few milliseconds, so its cut is not worth guessing."""

_SURFACE = 12.0
"""The most thickness that a guessed cut shows on the usual plane lattices and tori."""

_BUDGET_OVER_LOOK = 4
"""The cut is guessed only if the budget has this many times the work of doing so."""

_KEY = "outline"


class Outline(NamedTuple):
    """Counts that depend on scopes and shapes alone.

    Attributes
    ----------
    free, bits
        The number of variables with more than one state, and log2 of the number of their joint states.
    pairs
        The pairs of variables that share a table, counted once for each table.
    cut_bits
        A guess at log2 of the joint states on the widest cut of a good sweep: those of the largest set of variables at
        one distance from a remote one. None if the graph has few tables, or the look was not affordable.
    thickness
        That cut's square over the number of variables in its component: 1 on a square lattice, 4 on a torus, and
        growing with the side on a cube. Infinite where ``cut_bits`` is None.
    irregularity
        The standard deviation of the variables' numbers of neighbours, over their mean: about 0.1 on a lattice, and 0.3
        or more on pedigrees, circuits and other networks. Infinite where ``cut_bits`` is None.
    labels
        The number of each variable's connected component; None where ``cut_bits`` is.
    """

    free: int
    bits: float
    pairs: int
    cut_bits: float | None = None
    thickness: float = math.inf
    irregularity: float = math.inf
    labels: np.ndarray | None = None

    @property
    def is_surface(self) -> bool:
        """Whether the cut is about as small as that of a plane lattice or a torus of this size."""
        return self.thickness <= _SURFACE


def outline_of(graph: FactorGraph, budget: Budget) -> Outline:
    """The graph's outline, which is kept in ``graph.plans``."""
    if _KEY in graph.plans:
        return graph.plans[_KEY]
    bits = np.log2(graph.cardinalities)
    pairs = count_pairs(group.scopes for group in graph.groups)
    outline = Outline(int(np.count_nonzero(bits)), float(bits.sum()), pairs)
    if graph.n_factors > FEW_TABLES:
        work, memory = linking_cost(group.scopes for group in graph.groups)
        work += 300 * prices.CALL + 4 * prices.SORT * graph.n_variables
        if not budget.affords(_BUDGET_OVER_LOOK * work, memory):
            return outline
        budget.spend(work)
        outline = _with_cut(outline, graph, bits)
    graph.plans[_KEY] = outline
    return outline


def _with_cut(outline: Outline, graph: FactorGraph, bits: np.ndarray) -> Outline:
    links = neighbours(graph.n_variables, (group.scopes for group in graph.groups))
    labels = connected_components(links, connection="strong")[1]  # the links are symmetric, and this needs no transpose
    sizes = np.bincount(labels)
    remote = breadth_first_order(links, np.argmax(labels == sizes.argmax()), return_predecessors=False)[-1]
    cut_bits, reached = widest_layer(links, remote, bits), labels == labels[remote]
    thickness = cut_bits**2 * int(reached.sum()) / float(bits[reached].sum()) ** 2 if cut_bits else math.inf
    degrees = np.diff(links.indptr)[reached]
    irregularity = float(degrees.std() / max(degrees.mean(), 1))
    return outline._replace(cut_bits=cut_bits, thickness=thickness, irregularity=irregularity, labels=labels)


def widest_layer(links: csr_array, source: int, weights: np.ndarray | None = None) -> float:
    """The most nodes, or the largest sum of their ``weights``, at any one distance from ``source``.

    From a remote node this is about the cut of a good sweep, which on a surface grows as the root of the graph's size.
    """
    distances = dijkstra(links, indices=source, unweighted=True)
    reached = np.isfinite(distances)
    return float(np.bincount(distances[reached].astype(np.int64), None if weights is None else weights[reached]).max())
