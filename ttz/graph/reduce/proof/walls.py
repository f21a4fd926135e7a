"""A model whose tables see only the differences of neighbours, rewritten on those differences: docs/sweep.md, (W1).

Any ``ends`` and ``cycles`` may be proposed. They are checked, and a ``NoProofError`` refuses those that would change Z.
"""

import math

import numpy as np
import scipy.sparse as sparse
from scipy.sparse import csgraph

from ttz.core.proof.checks import check
from ttz.core.proof.floats import FUNCTION_ERROR, SLACK, UNIT
from ttz.graph.proof.factor_graph import FactorGraph, regroup
from ttz.models.mrf import FactorGroup

_MAX_USES = 2**20
"""A walk may use an edge this often, so that no sum of counts, or of counts times states, overflows int64."""


def differences(tables: np.ndarray) -> tuple[np.ndarray, float]:
    """For tables on pairs (x, y), those on y - x modulo the states; for tables on one variable, constants.

    Also the sum over the tables of the most by which that misses an entry, (W2).
    """
    states = np.arange(tables.shape[1])
    kept = tables[:, 0]
    whole = kept[:, None] if tables.ndim == 2 else kept[:, (states - states[:, None]) % len(states)]
    gaps = np.abs(np.subtract(tables, whole, out=np.zeros(tables.shape), where=tables != whole))
    return kept, SLACK * float(gaps.reshape(len(gaps), -1).max(axis=1).sum())


def on_walls(graph: FactorGraph, ends: np.ndarray, places: list[np.ndarray], cycles: sparse.csr_array) -> FactorGraph:
    """The graph with one variable for each edge (u, v) of ``ends``, whose state is that of v less that of u.

    ``places`` has, for each group of pairs in turn, its factors' edges: ``e``, or ``~e`` where the scope is (v, u).
    Row i of ``cycles`` counts how a closed walk uses each edge, and must have one that no earlier row has.
    """
    states = int(graph.cardinalities.max())
    free = graph.cardinalities > 1
    check(np.all(graph.cardinalities[free] == states) and free[ends].all(), "the variables are not all alike")
    parts = _check_cycles(graph.n_variables, ends, cycles) - np.count_nonzero(~free)
    groups, constants, error = [], [graph.constant, parts * math.log(states)], graph.error
    pairs = iter(places)
    for group in graph.groups:
        check(group.tables.ndim <= 3, "a table has more than two variables")
        tables, missed = differences(group.tables)
        error += missed
        if group.tables.ndim == 2:
            constants += tables.tolist()
            continue
        place = next(pairs)
        check(place.dtype.kind in "iu", "the places are not numbers of edges")
        turned, edges = (place < 0)[:, None], np.where(place < 0, ~place, place).astype(np.int64)
        check(np.array_equal(np.where(turned, ends[edges, ::-1], ends[edges]), group.scopes), "an edge is misplaced")
        tables = np.where(turned, tables[:, -np.arange(states)], tables)
        groups.append(FactorGroup(edges[:, None], tables, group.index))
    constant = math.fsum(constants)
    error += UNIT * abs(constant) + 2 * FUNCTION_ERROR * constants[1]  # (W3)
    check(math.isfinite(error), "the tables depend on more than differences")
    return FactorGraph(np.full(len(ends), states), regroup(groups + _closures(cycles, states)), constant, SLACK * error)


def _check_cycles(n: int, ends: np.ndarray, cycles: sparse.csr_array) -> int:
    """Require that only differences of states add up to 0 round every cycle. Returns the number of components."""
    count = len(ends)
    check(cycles.shape[1] == count and cycles.dtype.kind == "i", "the cycles are for other edges")
    check(np.all((cycles.indices >= 0) & (cycles.indices < count)), "a walk uses an edge that is not there")
    rows = np.arange(cycles.shape[0]).repeat(np.diff(cycles.indptr))
    ordered = np.all(np.diff(rows * count + cycles.indices) > 0)  # SciPy's own flag is cached, and can be stale
    check(ordered and cycles.data.all(), "a cycle lists an edge twice, out of order or with no count")
    check(np.all(np.abs(cycles.data.astype(float)) <= _MAX_USES), "a walk uses an edge too often")
    boundary = sparse.csr_array((np.tile([-1, 1], count), (np.arange(count).repeat(2), ends.ravel())), (count, n))
    check(not (cycles @ boundary).count_nonzero(), "a walk is not closed")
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
