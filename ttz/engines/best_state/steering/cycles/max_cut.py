"""A model of binary pairs as a maximum cut, on the edges of :mod:`ttz.engines.best_state.proof.cycles`."""

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph

from ttz.engines.best_state.proof.cycles import ends_of, pairs_of
from ttz.graph.colouring import neighbours
from ttz.graph.distributions import unary_logs
from ttz.graph.paths import dijkstra
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import finite_peak, state_offsets

_HARD = 1e4
"""A zero, or an entry further than so many typical spans below its table's largest, is read as that far below."""
_NOISE = 1e-13
"""An edge whose cost is below this share of the typical span has none but for rounding."""
_TOLL = 1e-3
"""Rounding adds this to each arc's length, so that a violated cycle misleads only the vertices near it."""


class MaxCut:
    """A state's log weight is about a constant less the ``costs`` of the edges that it cuts.

    Only the edges with a cost are kept: ``edges`` has their numbers in the proof. ``shifts`` moves the fields within
    the pairs' tables to their variables.

    In the *double cover*, vertex v with state s is the node 2v + s. Each edge gives an *arc* from either end with
    either mark, and one with a mark changes the state. ``arcs`` has, for each node, the places of its arcs in ``heads``
    and ``sides``. A side is twice the edge's place, plus its mark.
    """

    def __init__(self, graph: FactorGraph, span: float) -> None:
        pairs, count = pairs_of(graph), graph.n_variables
        tables = pairs.tables.reshape(-1, 4)
        tables = np.maximum(tables - finite_peak(tables, 1), -_HARD * span)
        along, across = tables[:, 3] - tables[:, 0], tables[:, 2] - tables[:, 1]
        slopes = np.column_stack([along + across, along - across]) / 2
        self.shifts = [np.outer(slope, [0, 1]) for slope in slopes.T]

        self._is_binary = graph.cardinalities == 2
        logs, firsts = unary_logs(graph), state_offsets(graph.cardinalities)[:-1]
        fields = np.bincount(pairs.scopes.ravel(), slopes.ravel(), count)
        fields += logs[firsts + self._is_binary] - logs[firsts]
        costs = np.append(tables @ [0.5, -0.5, -0.5, 0.5], -fields)
        self.edges = np.flatnonzero(np.abs(costs) > _NOISE * span)
        self.ends, self.costs = ends_of(graph)[self.edges], costs[self.edges]

        edge, end, state, mark = np.indices((len(self.edges), 2, 2, 2)).reshape(4, -1)
        tails = 2 * self.ends[edge, end] + state
        order = np.argsort(tails, kind="stable")
        self.heads, self.sides = (2 * self.ends[edge, 1 - end] + (state ^ mark))[order], (2 * edge + mark)[order]
        self.arcs = tails[order].searchsorted(np.arange(2 * count + 3))
        labels = csgraph.connected_components(neighbours(count + 1, [self.ends]), directed=False)[1]
        self._roots = count - np.unique(labels[::-1], return_index=True)[1]  # the ground is one of them

    def lengths(self, cut: np.ndarray) -> np.ndarray:
        """For each arc, how far its edge's share of being ``cut`` is from its mark."""
        return np.abs(cut[self.sides // 2] - self.sides % 2)

    def rounded(self, cut: np.ndarray) -> np.ndarray:
        """A state near these shares: each vertex takes its node that is nearer to a root of its component."""
        size = len(self.arcs) - 1
        cover = scipy.sparse.csr_array((self.lengths(cut) + _TOLL, self.heads, self.arcs), shape=(size, size))
        distances = dijkstra(cover, indices=2 * self._roots, min_only=True).reshape(-1, 2)
        return distances[:-1].argmin(axis=1) * self._is_binary
