"""Colour classes: sets of variables that share no factor, and so can be updated at once."""

from collections.abc import Iterable

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components


def neighbours(n: int, scopes: Iterable[np.ndarray]) -> scipy.sparse.csr_array:
    """The symmetric boolean matrix of the pairs that share a row of some (k, arity) array in ``scopes``."""
    tails, heads = [np.zeros(0, np.int32)], [np.zeros(0, np.int32)]
    for stack in scopes:
        first, second = np.nonzero(~np.eye(stack.shape[1], dtype=bool))
        tails.append(stack[:, first].astype(np.int32).ravel())
        heads.append(stack[:, second].astype(np.int32).ravel())
    pairs = np.concatenate(tails), np.concatenate(heads)
    return scipy.sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), shape=(n, n))


def colour(adjacency: scipy.sparse.csr_array) -> np.ndarray:
    """A colour for each variable, unlike its neighbours': two where two suffice, else greedy in index order."""
    n = adjacency.shape[0]
    if adjacency.nnz == 0:
        return np.zeros(n, dtype=np.int64)
    # Two copies of the graph with every edge crossing over: only an odd cycle joins a variable to its own copy.
    starts, heads = adjacency.indptr, adjacency.indices
    crossing = scipy.sparse.csr_array(
        (np.ones(len(heads)), heads + n, np.pad(starts, (0, n), mode="edge")), shape=(2 * n, 2 * n)
    )
    own, copy = connected_components(crossing, directed=False)[1].reshape(2, n)
    if (own != copy).all():
        return (own > copy).astype(np.int64)
    earlier = scipy.sparse.tril(adjacency, format="csr")
    bounds, others = earlier.indptr.tolist(), earlier.indices.tolist()
    colours: list[int] = []
    for i in range(n):
        taken = {colours[j] for j in others[bounds[i] : bounds[i + 1]]}
        free = 0
        while free in taken:
            free += 1
        colours.append(free)
    return np.array(colours, dtype=np.int64)
