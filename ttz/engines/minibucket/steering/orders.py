"""Elimination orders for mini-buckets, and the variables to condition on so that an order needs no other splits.

An order is given by its *ranks*: the position of each variable in it.
"""

from itertools import pairwise

import numpy as np
import scipy.sparse

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.contraction.steering.orders import Meter, min_fill_order
from ttz.engines.minibucket.steering.costs import BITS_TOLERANCE, check_memory, spend
from ttz.graph.proof.factor_graph import FactorGraph

# Estimates of work and memory.
_NEIGHBOUR_WORK = 2.5 * prices.STEP
_NEIGHBOUR_BYTES = 80


def min_fill_ranks(graph: FactorGraph, fallback: np.ndarray, rng: np.random.Generator, budget: Budget) -> np.ndarray:
    """The ranks of a randomised min-fill order.

    Min-fill gives up once its tables grow far too large. The variables left then follow the ranks ``fallback``.
    """
    scopes = [scope for scope, _ in graph.factors()]
    bits = np.log2(np.maximum(graph.cardinalities, 2)).tolist()
    noise = 1 + rng.random() * rng.random(len(bits))  # its strength is random too, so that some orders are near greedy
    with Meter(budget) as meter:
        order = list(min_fill_order(scopes, bits, noise, meter))
    keys = fallback + len(order)
    keys[order] = np.arange(len(order))
    return np.argsort(np.argsort(keys))


def elimination_cliques(links: scipy.sparse.csr_array, ranks: np.ndarray, budget: Budget) -> scipy.sparse.csr_array:
    """A matrix whose row k marks the variables of the k-th table of exact elimination in the order ``ranks``.

    ``links`` is the graph's adjacency matrix. May raise ``BudgetError``.
    """
    order = np.argsort(ranks)
    upper = scipy.sparse.triu(links[order][:, order], format="csr")
    later_neighbours = [set(upper.indices[start:stop].tolist()) for start, stop in pairwise(upper.indptr)]
    cliques, n_stored = [], 0
    for k, later in enumerate(later_neighbours):
        spend(_NEIGHBOUR_WORK * (20 + len(later)), budget)
        n_stored += len(later)
        check_memory(_NEIGHBOUR_BYTES * n_stored, budget)
        cliques.append(order[[k, *later]])
        if later:  # the message goes to the bucket of its first variable
            parent = min(later)
            later_neighbours[parent] |= later - {parent}
            later.clear()
    starts = np.cumsum([0, *map(len, cliques)])
    return scipy.sparse.csr_array((np.ones(starts[-1]), np.concatenate(cliques), starts), shape=links.shape)


def cutset(
    cliques: scipy.sparse.csr_array, bits: np.ndarray, limit: float, losses: np.ndarray, budget: Budget
) -> np.ndarray:
    """Flag variables without which no row of ``cliques`` has more than ``limit`` bits, at a small sum of ``losses``.

    The variable that removes the most excess for its loss is added until no clique is too large. Then any that have
    become needless are taken out again, dearest first.
    """
    excess = cliques @ bits - limit - BITS_TOLERANCE
    cliques, excess = cliques[excess > 0], excess[excess > 0]
    by_variable, in_cutset, chosen = cliques.tocsc(), np.zeros(len(bits), dtype=bool), []

    def cliques_of(v: int) -> np.ndarray:
        return by_variable.indices[by_variable.indptr[v] : by_variable.indptr[v + 1]]

    while (excess > 0).any():
        spend(20 * prices.CALL + prices.ENTRY * (cliques.nnz + 4 * len(bits)), budget)
        merits = by_variable.T @ np.maximum(excess, 0) * bits / losses
        v = int(np.argmax(np.where(in_cutset, 0.0, merits)))
        in_cutset[v] = True
        chosen.append(v)
        excess[cliques_of(v)] -= bits[v]
    for v in sorted(chosen, key=lambda v: -losses[v]):
        if (excess[cliques_of(v)] + bits[v] <= 0).all():
            in_cutset[v] = False
            excess[cliques_of(v)] += bits[v]
    return in_cutset
