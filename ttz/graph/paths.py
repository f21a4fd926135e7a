"""Shortest paths and banded orders of a sparse graph, by SciPy, for any type of index."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph


def with_short_indices(links: sparse.csr_array) -> sparse.csr_array:
    """With 32-bit indices: in SciPy 1.13, ``dijkstra`` and ``maximum_flow`` take no others."""
    if max(links.nnz, *links.shape) > np.iinfo(np.int32).max:
        return links
    indices, starts = (array.astype(np.int32, copy=False) for array in (links.indices, links.indptr))
    return sparse.csr_array((links.data, indices, starts), shape=links.shape)


def dijkstra(links: sparse.csr_array, **options: Any) -> Any:
    """As :func:`scipy.sparse.csgraph.dijkstra`."""
    return csgraph.dijkstra(with_short_indices(links), **options)


def distances_from(links: sparse.csr_array, sources: np.ndarray | list[int] | int) -> np.ndarray:
    """The number of edges from the nearest of ``sources`` to each node. Every entry of ``links`` must be 1.

    Every connected component must hold a source.
    """
    return dijkstra(links, indices=sources, min_only=True).astype(np.int64)


def banded_order(links: sparse.csr_array) -> np.ndarray:
    """The nodes of a symmetric graph in reverse Cuthill-McKee order, which moves one narrow front across a lattice."""
    return csgraph.reverse_cuthill_mckee(links, symmetric_mode=True)


def banded_ranks(links: sparse.csr_array) -> np.ndarray:
    """The position of each node in :func:`banded_order`."""
    return np.argsort(banded_order(links))
