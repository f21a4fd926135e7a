"""A model whose tables see only neighbours' differences, rewritten on those differences: docs/proofs/walls.md, (W1).

Any edges, anchors and cycles may be proposed. A ``NoProofError`` refuses those that would change Z.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse as sparse
from scipy.sparse import csgraph

from ttz.core.proof.checks import check
from ttz.core.proof.floats import FUNCTION_ERROR, SLACK, UNIT
from ttz.graph.proof.bounds import table_tops
from ttz.graph.proof.factor_graph import FactorGraph, regroup
from ttz.graph.proof.states import same_structure, structure
from ttz.models.mrf import FactorGroup

_MAX_USES = 2**20
"""A walk may use an edge this often, so that no sum of counts, or of counts times states, overflows int64."""


def differences(tables: np.ndarray, anchors: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The tables on the difference of each variable from its anchor, modulo the states.

    ``anchors`` has an axis for each axis, or the number of axes for the ground. An axis that is its own anchor is
    dropped. Also returns, for each entry of ``tables``, the one that then stands in for it.
    """
    axes = range(len(anchors))
    check(all(0 <= a <= len(axes) and (a == len(axes) or anchors[a] == a) for a in anchors), "an anchor is no root")
    kept = tables[:, *(0 if anchors[j] == j else slice(None) for j in axes)]
    states = [*np.indices(tables.shape[1:]), 0]
    steps = [(states[j] - states[anchors[j]]) % tables.shape[1] for j in axes if anchors[j] != j]
    return kept, np.broadcast_to(kept[:, *steps] if steps else kept.reshape(-1, *[1] * len(axes)), tables.shape)


def largest_gaps(tables: np.ndarray, stand_ins: np.ndarray) -> np.ndarray:
    """For each table, the most by which a stand-in misses its entry, (W2)."""
    return table_tops(np.abs(np.subtract(tables, stand_ins, out=np.zeros(tables.shape), where=tables != stand_ins)))


class OnWalls:
    """Rewrites the graphs of one structure with a variable for each edge (u, v) of ``ends``: the state of v less u's.

    The number after the last variable's stands for the *ground*, whose state is 0. For each group, ``anchors`` and
    ``places`` have the shape of its scopes. A place is the edge from a variable's anchor to it: ``e``, or ``~e`` where
    the edge points the other way. Row i of ``cycles`` counts how a closed walk uses each edge, and must have one that
    no earlier row has.

    In place of weights it holds their positions in one list: a weight of 1, one of 0, and all the graph's entries.
    """

    def __init__(
        self,
        graph: FactorGraph,
        ends: np.ndarray,
        anchors: list[np.ndarray],
        places: list[np.ndarray],
        cycles: sparse.csr_array,
    ) -> None:
        states, ground = int(graph.cardinalities.max()), graph.n_variables
        free = np.append(graph.cardinalities > 1, True)
        are_alike = np.all(graph.cardinalities[free[:-1]] == states) and free[ends].all()
        check(are_alike, "the variables are not all alike")
        parts = _check_cycles(ground + 1, ends, cycles) - np.count_nonzero(~free) - 1
        self._structure, self._sizes = structure(graph), np.full(len(ends), states)
        self._log_shifts = parts * math.log(states)
        self._stand_ins: list[np.ndarray] = []
        self._constants: list[int] = []
        groups, start = [], 2
        for group, anchor, place in zip(graph.groups, anchors, places, strict=True):
            check(anchor.dtype.kind == "i" and anchor.shape == group.scopes.shape, "every axis needs an anchor")
            positions = start + np.arange(group.tables.size).reshape(group.tables.shape)
            start += positions.size
            self._stand_ins.append(np.empty_like(positions))
            for pattern, rows in by_pattern(anchor):
                tables, self._stand_ins[-1][rows] = differences(positions[rows], pattern)
                axes = [j for j, own in enumerate(pattern) if own != j]
                if not axes:
                    self._constants += tables.tolist()
                    continue
                scopes = np.column_stack([group.scopes[rows], np.full(len(rows), ground)])
                pairs = np.stack([scopes[:, np.take(pattern, axes)], scopes[:, axes]], axis=2)
                edges, turned = _edges_at(place[rows][:, axes], ends, pairs)
                for axis, flags in enumerate(turned.T, 1):
                    tables[flags] = tables[flags].take(-np.arange(states), axis=axis)
                groups.append(FactorGroup(edges, tables, group.index[rows]))
        closures = [replace(group, tables=np.where(group.tables, 1, 0)) for group in _closures(cycles, states)]
        self._groups = regroup(groups + closures)

    def rewritten(self, graph: FactorGraph) -> FactorGraph:
        """The graph on the walls, with the same ln Z to within its ``error``."""
        check(same_structure(self._structure, graph), "the walls are those of another graph")
        entries = np.concatenate([[0.0, -np.inf], *(group.tables for group in graph.groups)], axis=None)
        constant, error = math.fsum([graph.constant, self._log_shifts, *entries[self._constants]]), graph.error
        for group, stand_ins in zip(graph.groups, self._stand_ins, strict=True):
            error += float(largest_gaps(group.tables, entries[stand_ins]).sum())
        error += UNIT * abs(constant) + 2 * FUNCTION_ERROR * self._log_shifts  # (W3)
        check(math.isfinite(error), "the tables depend on more than differences")
        groups = tuple(replace(group, tables=entries[group.tables]) for group in self._groups)
        return FactorGraph(self._sizes, groups, constant, SLACK * error)


def with_walls(graph: FactorGraph, ends: np.ndarray, places: list[np.ndarray], cycles: sparse.csr_array) -> FactorGraph:
    """The graph with its own variables, and after them one for the difference along each edge of ``ends``, (W4).

    Each pair table also ties the difference on its edge to its two variables. ``places`` and ``cycles`` are as in
    :class:`OnWalls`, but any closed walks will do, and every edge needs a table.
    """
    states, n = int(graph.cardinalities.max()), graph.n_variables
    check(np.all(graph.cardinalities[ends] == states), "the variables are not all alike")
    _check_closed(n, ends, cycles)
    groups, is_tied = [], np.zeros(len(ends), dtype=bool)
    first, second, difference = np.indices([states] * 3)
    for group, place in zip(graph.groups, places, strict=True):
        if group.tables.ndim != 3:
            groups.append(group)
            continue
        edges, turned = _edges_at(place[:, 1], ends, group.scopes)
        steps = np.where(turned[:, None, None, None], first - second, second - first) % states
        tables = np.where(steps == difference, group.tables[..., None], -np.inf)
        groups.append(FactorGroup(np.column_stack([group.scopes, n + edges]), tables, group.index))
        is_tied[edges] = True
    check(is_tied.all(), "an edge has no table")
    groups += [replace(group, scopes=n + group.scopes) for group in _closures(cycles, states)]
    sizes = np.append(graph.cardinalities, np.full(len(ends), states))
    return FactorGraph(sizes, regroup(groups), graph.constant, graph.error)


def _edges_at(places: np.ndarray, ends: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges at these places, which must join these ``pairs``; and flags for those that point the other way."""
    check(places.dtype.kind == "i", "the places are not numbers of edges")
    turned, edges = places < 0, np.where(places < 0, ~places, places).astype(np.int64)
    check(np.array_equal(np.where(turned[..., None], ends[edges, ::-1], ends[edges]), pairs), "a wrong edge")
    return edges, turned


def by_pattern(anchors: np.ndarray) -> list[tuple[list[int], np.ndarray]]:
    """Each distinct row, with the numbers of the rows that equal it."""
    found, waiting = [], np.arange(len(anchors))
    while len(waiting):
        same = (anchors[waiting] == anchors[waiting[0]]).all(axis=1)
        found.append((anchors[waiting[0]].tolist(), waiting[same]))
        waiting = waiting[~same]
    return found


def _check_closed(n: int, ends: np.ndarray, cycles: sparse.csr_array) -> None:
    """Require that the differences of any states add up to 0 round every cycle."""
    count = len(ends)
    check(cycles.shape[1] == count and cycles.dtype.kind == "i", "the cycles are for other edges")
    check(np.all((cycles.indices >= 0) & (cycles.indices < count)), "a walk uses an edge that is not there")
    rows = np.arange(cycles.shape[0]).repeat(np.diff(cycles.indptr))
    ordered = np.all(np.diff(rows * count + cycles.indices) > 0)  # SciPy's own flag is cached, and can be stale
    check(ordered and cycles.data.all(), "a cycle lists an edge twice, out of order or with no count")
    check(np.all(np.abs(cycles.data.astype(float)) <= _MAX_USES), "a walk uses an edge too often")
    boundary = sparse.csr_array((np.tile([-1, 1], count), (np.arange(count).repeat(2), ends.ravel())), (count, n))
    check(not (cycles @ boundary).count_nonzero(), "a walk is not closed")


def _check_cycles(n: int, ends: np.ndarray, cycles: sparse.csr_array) -> int:
    """Require that only differences of states add up to 0 round every cycle. Returns the number of components."""
    _check_closed(n, ends, cycles)
    count, rows = len(ends), np.arange(cycles.shape[0]).repeat(np.diff(cycles.indptr))
    links = sparse.csr_array((np.ones(count), tuple(ends.T)), (n, n))
    parts = csgraph.connected_components(links, directed=False)[0]
    check(cycles.shape[0] == count - n + parts, "the number of cycles is wrong")
    fresh = np.unique(cycles.indices, return_index=True)[1]
    fresh = fresh[np.abs(cycles.data[fresh]) == 1]
    check(len(np.unique(rows[fresh])) == cycles.shape[0], "a cycle has no edge of its own")
    return parts


def _closures(cycles: sparse.csr_array, states: int) -> list[FactorGroup]:
    """For each cycle, the table that is 1 where the differences round it add up to 0, and 0 elsewhere."""
    lengths, groups = np.diff(cycles.indptr), []
    for length in np.unique(lengths).tolist():
        rows = np.flatnonzero(lengths == length)
        entries = cycles.indptr[rows, None] + np.arange(length)
        totals = np.tensordot(cycles.data[entries], np.indices([states] * length), 1)
        groups.append(
            FactorGroup(cycles.indices[entries].astype(np.int64), np.where(totals % states, -np.inf, 0), rows)
        )
    return groups
