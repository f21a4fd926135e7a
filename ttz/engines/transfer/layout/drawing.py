"""Drawings of a connected graph in the plane. A sweep moves along one axis, and its train lies along the other.

A drawing is a complex number for each vertex. Edges that cross in it tie distant modes together and raise the ranks.
"""

from collections.abc import Callable

import numpy as np
import scipy.linalg
import scipy.sparse as sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

Solver = Callable[[np.ndarray], np.ndarray]


def edge_ends(links: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Tails and heads of all edges, each edge in both directions."""
    return np.repeat(np.arange(links.shape[0]), np.diff(links.indptr)), links.indices


def _laplacian(links: sparse.csr_array, anchors: np.ndarray | float = 1e-9) -> sparse.csc_array:
    return (sparse.diags_array(np.diff(links.indptr) + anchors) - links).tocsc()


def factorised_laplacian(links: sparse.csr_array) -> tuple[sparse.csc_array, Solver]:
    """The Laplacian, made just regular, and the function that applies its inverse."""
    laplacian = _laplacian(links)
    return laplacian, splu(laplacian, permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True}).solve


def spectral(links: sparse.csr_array) -> np.ndarray:
    """The two smoothest non-constant functions on the graph, by inverse subspace iteration."""
    laplacian, solve = factorised_laplacian(links)
    modes = np.random.default_rng(0).standard_normal((laplacian.shape[0], 6))
    for _ in range(12):
        modes = solve(modes - modes.mean(axis=0))
        modes = np.linalg.qr(modes - modes.mean(axis=0))[0]
    return modes @ scipy.linalg.eigh(modes.T @ (laplacian @ modes))[1][:, :2] @ np.array([1, 1j])


def transverse(links: sparse.csr_array, slabs: np.ndarray) -> np.ndarray:
    """The smoothest function that has mean zero, and about the same spread, in every slab of a given sweep."""
    n, count = len(slabs), slabs.max() + 1
    member = sparse.csc_array((np.ones(n), (np.arange(n), slabs)))
    solve = splu(sparse.block_array([[_laplacian(links), member], [member.T, None]], format="csc")).solve
    u, v = edge_ends(links)
    onward = slabs[v] == slabs[u] + 1
    u, v = u[onward], v[onward]
    position = np.random.default_rng(0).standard_normal(n)
    for _ in range(20):
        # Far-apart slabs hardly feel each other, so each is turned by hand to agree with the one before.
        agreement = np.bincount(slabs[v], position[u] * position[v], count)
        spread = np.sqrt(np.bincount(slabs, position**2) / np.bincount(slabs)) + 1e-150
        position *= (np.cumprod(np.where(agreement < 0, -1, 1)) / spread)[slabs]
        position = solve(np.r_[position, np.zeros(count)])[:n]
    return position / (np.abs(position).max() + 1e-150)


def tutte(links: sparse.csr_array) -> np.ndarray | None:
    """Tutte's drawing: one face on a circle, every other vertex at the mean of its neighbours. None for a tree.

    A planar graph is drawn without crossings. A shortest cycle serves as the outer face of a first drawing, which
    shows all the faces; the longest of them is the outer face of the second.
    """
    u, v = edge_ends(links)
    drawings = []
    for edge in np.linspace(0, len(u) - 1, 6).astype(int):
        others = ~(np.isin(u, (u[edge], v[edge])) & np.isin(v, (u[edge], v[edge])))
        rest = sparse.csr_array((np.ones(others.sum()), (u[others], v[others])), shape=links.shape)
        parents = csgraph.breadth_first_order(rest, u[edge])[1]
        cycle = [v[edge]]
        while parents[cycle[-1]] >= 0:
            cycle.append(parents[cycle[-1]])
        if len(cycle) > 2:
            drawings.append(_stretch(links, cycle))
            if genus(links, drawings[-1]) == 0:
                break
    if not drawings:
        return None
    following, faces = trace_faces(links, min(drawings, key=lambda drawing: genus(links, drawing)))
    lengths = np.bincount(faces)
    walk = [int(np.argmax(faces == lengths.argmax()))]
    for _ in range(lengths.max() - 1):
        walk.append(following[walk[-1]])
    return min(_stretch(links, u[walk].tolist()), *drawings, key=lambda drawing: genus(links, drawing))


def _stretch(links: sparse.csr_array, face: list) -> np.ndarray:
    """Tie the face's vertices to points on the unit circle by springs, and let the graph settle."""
    n = links.shape[0]
    pulls = np.zeros(n, dtype=complex)
    np.add.at(pulls, face, np.exp(2j * np.pi * np.arange(len(face)) / len(face)))
    solve = splu(_laplacian(links, np.bincount(face, minlength=n).astype(float))).solve
    return solve(pulls.real) + 1j * solve(pulls.imag)


def trace_faces(links: sparse.csr_array, drawing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each directed edge, the next one round its face, and that face's number."""
    u, v = edge_ends(links)
    around = np.lexsort((np.angle(drawing[v] - drawing[u]), u))
    places = np.arange(1, len(u) + 1)
    places[links.indptr[1:] - 1] = links.indptr[:-1]
    turned = np.empty(len(u), dtype=np.int64)
    turned[around] = around[places]
    reverse = np.empty(len(u), dtype=np.int64)
    reverse[np.lexsort((v, u))] = np.lexsort((u, v))
    following = turned[reverse]
    cycles = sparse.csr_array((np.ones(len(u)), (np.arange(len(u)), following)))
    return following, csgraph.connected_components(cycles, connection="strong")[1]


def genus(links: sparse.csr_array, drawing: np.ndarray) -> int:
    """How many handles the edges' order round each vertex needs, by Euler's formula: 0 if no edges need cross."""
    return int(2 - links.shape[0] + links.nnz // 2 - (trace_faces(links, drawing)[1].max() + 1)) // 2
