"""Elimination orders for mini-buckets, and the variables to cut so that an order needs no other splits."""

from itertools import pairwise

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.contraction.steering.orders import Meter, min_fill_order
from ttz.engines.minibucket.steering.costs import check_memory, spend
from ttz.graph.proof.factor_graph import FactorGraph

_NEIGHBOUR_WORK = 2.5 * prices.STEP
_NEIGHBOUR_BYTES = 80


def sweep_ranks(links: scipy.sparse.csr_array) -> np.ndarray:
    """Ranks that move one front across the graph, which suits lattices."""
    return np.argsort(reverse_cuthill_mckee(links, symmetric_mode=True))


def min_fill_ranks(graph: FactorGraph, sweep: np.ndarray, rng: np.random.Generator, budget: Budget) -> np.ndarray:
    """Ranks from a randomised min-fill order. Where that grows hopelessly wide, the rest follow the ranks ``sweep``."""
    scopes = [scope for scope, _ in graph.factors()]
    bits = np.log2(np.maximum(graph.cardinalities, 2)).tolist()
    with Meter(budget) as meter:
        order = list(min_fill_order(scopes, bits, 1 + rng.random() * rng.random(len(bits)), meter))
    keys = sweep + len(order)
    keys[order] = np.arange(len(order))
    return np.argsort(np.argsort(keys))


def cliques(links: scipy.sparse.csr_array, ranks: np.ndarray, budget: Budget) -> scipy.sparse.csr_array:
    """Row ``k`` marks the variables of the ``k``-th table of exact elimination by rising ``ranks``."""
    order = np.argsort(ranks)
    upper = scipy.sparse.triu(links[order][:, order], format="csr")
    later, rows = [set(upper.indices[a:b].tolist()) for a, b in pairwise(upper.indptr)], []
    kept = 0
    for k, scope in enumerate(later):
        spend(_NEIGHBOUR_WORK * (20 + len(scope)), budget)
        kept += len(scope)
        check_memory(_NEIGHBOUR_BYTES * kept, budget)
        rows.append(order[[k, *scope]])
        if scope:
            parent = min(scope)
            later[parent] |= scope - {parent}
            scope.clear()
    bounds = np.cumsum([0, *map(len, rows)])
    return scipy.sparse.csr_array((np.ones(bounds[-1]), np.concatenate(rows), bounds), shape=links.shape)


def cutset(
    tables: scipy.sparse.csr_array, bits: np.ndarray, limit: float, losses: np.ndarray, budget: Budget
) -> np.ndarray:
    """Mark variables without which no row of ``tables`` exceeds ``limit`` bits, at a small sum of ``losses``."""
    excess = tables @ bits - limit - 1e-9
    tables, excess = tables[excess > 0], excess[excess > 0]
    columns, cut, chosen = tables.tocsc(), np.zeros(len(bits), dtype=bool), []

    def rows_of(v: int) -> np.ndarray:
        return columns.indices[columns.indptr[v] : columns.indptr[v + 1]]

    while (excess > 0).any():
        spend(20 * prices.CALL + prices.ENTRY * (tables.nnz + 4 * len(bits)), budget)
        v = int(np.argmax(np.where(cut, 0.0, columns.T @ np.maximum(excess, 0) * bits / losses)))
        cut[v] = True
        chosen.append(v)
        excess[rows_of(v)] -= bits[v]
    for v in sorted(chosen, key=lambda v: -losses[v]):
        if (excess[rows_of(v)] + bits[v] <= 0).all():
            cut[v] = False
            excess[rows_of(v)] += bits[v]
    return cut
