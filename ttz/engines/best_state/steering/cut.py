"""The best state of a binary model whose pairs all attract, after swapping some variables' states: a minimum cut.

Nothing here is trusted. The flow is handed on as shifts, and :func:`dual_bound` says what they prove.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.core.proof.floats import UNIT
from ttz.engines.best_state.proof.dual import Shifts
from ttz.graph.paths import dijkstra, with_short_indices
from ttz.graph.proof.factor_graph import FactorGraph

_UNITS = 2**29
"""SciPy's flows are 32-bit integers. So many units make twice the flow that may still be missing."""
_MAX_ROUNDS = 12
_ARC_BYTES = 150
_SETUP_WORK = 8 * prices.SORT
_PHASE_WORK = prices.GATHER
"""For each arc. Dinic's method has been seen to need about as many phases as the graph is deep."""


class Cut(NamedTuple):
    """A state, and the flow as shifts."""

    state: np.ndarray
    shifts: Shifts


def has_binary_pairs(graph: FactorGraph) -> bool:
    """Whether the graph has tables on pairs of binary variables, and beside them only tables on one."""
    shapes = [group.tables.shape[1:] for group in graph.groups]
    return shapes.count((2, 2)) == 1 and set(shapes) <= {(2,), (2, 2)}


def checking_work(graph: FactorGraph) -> float:
    """Nominal seconds to find out whether a cycle is frustrated."""
    return 1000 * prices.CALL + _SETUP_WORK * (2 * graph.n_factors + graph.n_variables)


def minimum_cut(graph: FactorGraph, tol: float, budget: Budget) -> Cut | None:
    """None unless the graph is binary, pairwise and free of frustration, and a flow fits the budget."""
    n, arcs = graph.n_variables, 2 * graph.n_factors + graph.n_variables
    if not has_binary_pairs(graph) or not budget.affords(2 * _SETUP_WORK * arcs, _ARC_BYTES * arcs):
        return None
    budget.spend(_SETUP_WORK * arcs)
    [pairs] = (group for group in graph.groups if group.tables.ndim == 3)
    swapped = _swaps(n, pairs.scopes, pairs.tables)
    if swapped is None:
        return None
    (first, second), rows = pairs.scopes.T, np.arange(len(pairs.tables))
    # Costs, in the swapped labels, of the pair being (0, 1), (1, 0) and (1, 1) rather than (0, 0).
    base, *others = (pairs.tables[rows, swapped[first] ^ x, swapped[second] ^ y] for x in (0, 1) for y in (0, 1))
    with np.errstate(invalid="ignore"):
        rising, falling, both = (base - entries for entries in others)
        own = np.clip(both / 2, both - rising, falling)
        slopes = np.bincount(first, own, n) + np.bincount(second, both - own, n)
        for group in graph.groups:
            if group is not pairs:
                variables = group.scopes[:, 0]
                slopes += np.bincount(variables, np.diff(group.tables)[:, 0] * (2 * swapped[variables] - 1), n)
    if not np.isfinite(slopes).all():
        return None
    capacities = np.maximum(np.stack([rising - (both - own), falling - own]), 0.0)
    found = _FlowNetwork(first, second, capacities, slopes).solve(tol, budget)
    if found is None:
        return None
    flows, labels = found
    moved = [np.zeros((len(rows), 2)), np.zeros((len(rows), 2))]
    moved[0][rows, 1 - swapped[first]], moved[1][rows, 1 - swapped[second]] = flows - own, own - both - flows
    state = np.where(graph.cardinalities > 1, labels ^ swapped, 0)
    return Cut(state, [moved if group is pairs else [] for group in graph.groups])


def _swaps(n: int, scopes: np.ndarray, tables: np.ndarray) -> np.ndarray | None:
    """1 for the variables whose states to swap so that all pairs attract; None if a cycle is frustrated."""
    equal, unequal = tables[:, 0, 0] + tables[:, 1, 1], tables[:, 0, 1] + tables[:, 1, 0]
    noise = 8 * UNIT * np.abs(tables).sum(axis=(1, 2), where=tables > -np.inf)
    repels = unequal > equal + noise
    binds = repels | (equal > unequal + noise)
    (first, second), crossing = scopes[binds].T, n * repels[binds]
    # Each variable has a swapped copy. Only a frustrated cycle joins it to that copy.
    ends = np.r_[first, first + n], np.r_[second + crossing, second + n - crossing]
    links = scipy.sparse.coo_array((np.ones(len(ends[0]), dtype=bool), ends), shape=(2 * n, 2 * n))
    own, copy = csgraph.connected_components(links, directed=False)[1].reshape(2, n)
    return None if (own == copy).any() else (own > copy).astype(np.int64)


class _FlowNetwork:
    """Pairs with a capacity each way. A variable's ``slope`` is its arc from the source, or if negative to the sink."""

    def __init__(self, first: np.ndarray, second: np.ndarray, capacities: np.ndarray, slopes: np.ndarray) -> None:
        self.first, self.second, self.capacities, self.slopes = first, second, capacities, slopes
        self.n = n = len(slopes)
        self.tails = np.r_[first, second, np.full(n, n), np.arange(n)].astype(np.int32)
        self.heads = np.r_[second, first, np.arange(n), np.full(n, n + 1)].astype(np.int32)

    def solve(self, tol: float, budget: Budget) -> tuple[np.ndarray, np.ndarray] | None:
        """The flow along each pair, and 1 for the variables on the sink's side."""
        flows, found, work = np.zeros(len(self.first)), None, self._round_work()
        missing = min(np.maximum(self.slopes, 0).sum(), np.maximum(-self.slopes, 0).sum())
        if not missing:
            return flows, np.full(self.n, int(self.slopes.min() < 0))
        for _ in range(_MAX_ROUNDS):
            if not budget.affords(work):
                break
            budget.spend(work)
            more, reached = self._round(np.minimum(self._residuals(flows), 2 * missing), 2 * missing / _UNITS)
            flows += more
            before, missing = missing, self._residuals(flows)[reached[self.tails] & ~reached[self.heads]].sum()
            found = flows, (~reached[: self.n]).astype(np.int64)
            if missing <= tol / 2 or missing > before / 2:  # the flow is maximal, to the tolerance or to rounding
                break
        return found

    def _residuals(self, flows: np.ndarray) -> np.ndarray:
        slopes = self.slopes - np.bincount(self.first, flows, self.n) + np.bincount(self.second, flows, self.n)
        return np.maximum(np.r_[self.capacities[0] - flows, self.capacities[1] + flows, slopes, -slopes], 0.0)

    def _round(self, residuals: np.ndarray, unit: float) -> tuple[np.ndarray, np.ndarray]:
        """A maximal flow in whole units, along each pair; and the nodes that the source can still reach."""
        n, count = self.n, len(self.first)
        units = np.floor(residuals / unit)
        merged = scipy.sparse.csr_array((units, (self.tails, self.heads)), shape=(n + 2, n + 2))
        limits = merged.minimum(_UNITS).astype(np.int32)
        flow = scipy.sparse.csr_array(csgraph.maximum_flow(with_short_indices(limits), n, n + 1).flow)
        reached = np.zeros(n + 2, dtype=bool)
        reached[csgraph.breadth_first_order((limits - flow) > 0, n, return_predecessors=False)] = True
        # Tables on one pair share its flow in proportion to their capacities.
        ends = self.tails[: 2 * count], self.heads[: 2 * count]
        each = np.maximum(flow[ends], 0) * units[: 2 * count] / np.maximum(merged[ends], 1.0)
        return unit * (each[:count] - each[count:]), reached

    def _round_work(self) -> float:
        links = scipy.sparse.csr_array((np.ones(len(self.first)), (self.first, self.second)), shape=(self.n,) * 2)
        sources = np.unique(csgraph.connected_components(links, directed=False)[1], return_index=True)[1]
        depth = dijkstra(links, directed=False, indices=sources, unweighted=True, min_only=True).max()
        return 1000 * prices.CALL + len(self.tails) * (_SETUP_WORK + _PHASE_WORK * float(depth))
