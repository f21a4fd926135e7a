"""Drawings of a connected graph in the plane. A sweep moves along one axis, and its train lies along the other.

A drawing is a complex number for each node. Edges that cross in it tie distant modes together and raise the ranks, so
the aim is few crossings. A graph is given as ``links``, its symmetric adjacency matrix with entries of 1.0.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.linalg
import scipy.sparse as sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from ttz.engines.transfer.layout import tuning

LinearSolver = Callable[[np.ndarray], np.ndarray]
"""Applies the inverse of a factorised matrix to a vector, or to each column of a matrix."""

_REGULARISATION = 1e-9
"""Added to the diagonal of a Laplacian, which is singular without it."""

_TINY = 1e-150
"""Keeps a divisor above zero."""


def edge_ends(links: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """The tails and the heads of all edges. Each edge is listed in both directions, in the order of ``links.data``."""
    return np.repeat(np.arange(links.shape[0]), np.diff(links.indptr)), links.indices


def path_to_root(parents: np.ndarray, node: int) -> list[int]:
    """The nodes from ``node`` to the root of a search tree, given SciPy's array of predecessors."""
    path = [int(node)]
    while parents[path[-1]] >= 0:
        path.append(int(parents[path[-1]]))
    return path


def _laplacian(links: sparse.csr_array, extra_diagonal: np.ndarray | float = _REGULARISATION) -> sparse.csc_array:
    return (sparse.diags_array(np.diff(links.indptr) + extra_diagonal) - links).tocsc()


def factorised_laplacian(links: sparse.csr_array) -> tuple[sparse.csc_array, LinearSolver]:
    """The graph's Laplacian, shifted just enough to be invertible, and the function that applies its inverse."""
    laplacian = _laplacian(links)
    return laplacian, splu(laplacian, permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True}).solve


def spectral_drawing(links: sparse.csr_array) -> np.ndarray:
    """The drawing whose axes are the Laplacian's two lowest non-constant eigenvectors, by inverse iteration."""
    laplacian, solve = factorised_laplacian(links)
    basis = np.random.default_rng(0).standard_normal((laplacian.shape[0], tuning.SPECTRAL_VECTORS))
    for _ in range(tuning.SPECTRAL_ITERATIONS):
        basis = solve(basis - basis.mean(axis=0))
        basis = np.linalg.qr(basis - basis.mean(axis=0))[0]
    rotation = scipy.linalg.eigh(basis.T @ (laplacian @ basis))[1]
    return basis @ rotation[:, :2] @ np.array([1, 1j])


def transverse_positions(links: sparse.csr_array, slabs: np.ndarray) -> np.ndarray:
    """A position in [-1, 1] across the sweep for each node, such that neighbours lie close together.

    ``slabs`` numbers runs of consecutive nodes of the sweep. The result is about the smoothest function on the graph
    that has mean zero, and the same spread, in every slab.
    """
    n, n_slabs = len(slabs), slabs.max() + 1
    in_slab = sparse.csc_array((np.ones(n), (np.arange(n), slabs)))
    solve = splu(sparse.block_array([[_laplacian(links), in_slab], [in_slab.T, None]], format="csc")).solve
    u, v = edge_ends(links)
    to_next_slab = slabs[v] == slabs[u] + 1
    u, v = u[to_next_slab], v[to_next_slab]
    position = np.random.default_rng(0).standard_normal(n)
    for _ in range(tuning.TRANSVERSE_ITERATIONS):
        # Inverse iteration is slow to align distant slabs. So each is rescaled, and flipped to agree with the last.
        agreement = np.bincount(slabs[v], position[u] * position[v], n_slabs)
        signs = np.cumprod(np.where(agreement < 0, -1, 1))
        spread = np.sqrt(np.bincount(slabs, position**2) / np.bincount(slabs)) + _TINY
        position *= (signs / spread)[slabs]
        position = solve(np.r_[position, np.zeros(n_slabs)])[:n]
    return position / (np.abs(position).max() + _TINY)


def tutte_drawing(links: sparse.csr_array) -> np.ndarray | None:
    """Tutte's drawing: one face on a circle, and every other node at the mean of its neighbours.

    It has no crossings if the graph is planar and 3-connected. A shortest cycle serves as the outer face of a first
    drawing, which shows all the faces. The longest of those is the outer face of a second. Returns the one of least
    genus, or None if no cycle was found, as in a tree.
    """
    u, v = edge_ends(links)
    genus_of = partial(genus, links)
    drawings = []
    for edge in np.linspace(0, len(u) - 1, tuning.TUTTE_STARTS).astype(int):
        cycle = _shortest_cycle_through(links, u[edge], v[edge])
        if len(cycle) > 2:
            drawings.append(_with_outer_face(links, cycle))
            if genus_of(drawings[-1]) == 0:
                break
    if not drawings:
        return None
    next_edge, face_of = trace_faces(links, min(drawings, key=genus_of))
    lengths = np.bincount(face_of)
    longest_face = [int(np.argmax(face_of == lengths.argmax()))]
    for _ in range(lengths.max() - 1):
        longest_face.append(next_edge[longest_face[-1]])
    return min(_with_outer_face(links, u[longest_face].tolist()), *drawings, key=genus_of)


def _shortest_cycle_through(links: sparse.csr_array, tail: int, head: int) -> list[int]:
    """The nodes of a shortest cycle through the edge from ``tail`` to ``head``; only ``head`` if there is none."""
    u, v = edge_ends(links)
    others = ~(np.isin(u, (tail, head)) & np.isin(v, (tail, head)))
    without_edge = sparse.csr_array((np.ones(others.sum()), (u[others], v[others])), shape=links.shape)
    return path_to_root(csgraph.breadth_first_order(without_edge, tail)[1], head)


def _with_outer_face(links: sparse.csr_array, face: list[int]) -> np.ndarray:
    """The equilibrium in which all edges are springs, and further springs tie ``face`` to points on the unit circle."""
    n = links.shape[0]
    pulls = np.zeros(n, dtype=complex)
    np.add.at(pulls, face, np.exp(2j * np.pi * np.arange(len(face)) / len(face)))
    solve = splu(_laplacian(links, np.bincount(face, minlength=n).astype(float))).solve
    return solve(pulls.real) + 1j * solve(pulls.imag)


def trace_faces(links: sparse.csr_array, drawing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each directed edge of :func:`edge_ends`, the next edge around its face, and the number of that face.

    The faces are those of the embedding in which the edges go around each node in the order of their angles.
    """
    u, v = edge_ends(links)
    by_angle = np.lexsort((np.angle(drawing[v] - drawing[u]), u))
    next_place = np.arange(1, len(u) + 1)
    next_place[links.indptr[1:] - 1] = links.indptr[:-1]  # a node's last edge is followed by its first
    next_around_node = np.empty(len(u), dtype=np.int64)
    next_around_node[by_angle] = by_angle[next_place]
    reversed_edge = np.empty(len(u), dtype=np.int64)
    reversed_edge[np.lexsort((v, u))] = np.lexsort((u, v))
    next_edge = next_around_node[reversed_edge]
    successions = sparse.csr_array((np.ones(len(u)), (np.arange(len(u)), next_edge)))
    return next_edge, csgraph.connected_components(successions, connection="strong")[1]


def genus(links: sparse.csr_array, drawing: np.ndarray) -> int:
    """The genus of the embedding of :func:`trace_faces`, by Euler's formula. It is 0 if no edges need to cross."""
    n_nodes, n_edges, n_faces = links.shape[0], links.nnz // 2, trace_faces(links, drawing)[1].max() + 1
    return int(2 - n_nodes + n_edges - n_faces) // 2
