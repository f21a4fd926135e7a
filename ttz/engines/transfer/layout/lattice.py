"""Coordinates on a connected graph that is a piece of a lattice, found whatever its numbering.

A *chart* gives each node a layer, its distance from one side of the piece, and a position across, its distance from
the next side. Neighbours then differ by at most one in each.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sparse
from scipy.sparse import csgraph

from ttz.core.budget import Budget
from ttz.engines.transfer.layout.drawing import edge_ends
from ttz.engines.transfer.layout.torus import folded, torus_coordinates
from ttz.graph.paths import dijkstra

_REACH = 6
"""How many steps around a node are looked at to tell how near the boundary it is."""


class Chart(NamedTuple):
    layers: np.ndarray
    across: np.ndarray


def product_charts(links: sparse.csr_array) -> list[Chart]:
    """A chart along each axis if the graph is a product of paths and cycles; that with the smallest layers leads.

    Two neighbours of a vertex lie on different axes exactly when they close a square. The vertices that no step
    along an axis brings nearer form a face, and the distance from that face is the coordinate on that axis.
    """
    degrees = np.diff(links.indptr)
    origin = int(degrees.argmin())
    if not 2 <= degrees[origin] <= degrees.max() <= 6:
        return []
    around = {v: set(_neighbours(links, v)) for v in _neighbours(links, origin)}
    axes = sorted({tuple(w for w in around if w == v or len(around[v] & around[w]) == 1) for v in around})
    if len(axes) < 2:
        return []
    from_origin = _distances(links, origin)
    steps = [[_distances(links, v) - from_origin for v in axis] for axis in axes]
    faces = [np.min(step, axis=0) > 0 for step in steps]
    coordinates = [_distances(links, np.flatnonzero(face)) for face in faces]
    u, v = edge_ends(links)
    if np.any(sum(coordinates) != from_origin) or np.any(sum(abs(c[u] - c[v]) for c in coordinates) > 1):
        return []
    # A cycle is folded: its two halves take turns.
    coordinates = [c if len(step) == 1 else 2 * c - (step[0] < 0) for c, step in zip(coordinates, steps, strict=True)]
    shape = [int(c.max()) + 1 for c in coordinates]
    if math.prod(shape) > 4 * len(degrees) or np.bincount(np.ravel_multi_index(coordinates, shape)).max() > 1:
        return []
    order = sorted(range(len(axes)), key=lambda i: len(axes[i]) / shape[i])
    charts = []
    for i in order:
        others = [j for j in order if j != i]
        across = np.ravel_multi_index([coordinates[j] for j in others], [shape[j] for j in others])
        charts.append(Chart(coordinates[i], across))
    return charts


def boundary_charts(links: sparse.csr_array, budget: Budget) -> list[Chart]:
    """Charts that start from each side of a piece with corners, from one end of a tube, or round a torus.

    There are none if the graph is not flat.
    """
    n = links.shape[0]
    room = np.ones(n)  # grows with the number of walks from a node, so it is small at the boundary, least at corners
    for _ in range(_REACH):
        room += links @ room
    room = np.round(np.log(room), 9)
    first = int(room.argmin())
    if np.bincount(_distances(links, first)).max() > 5 * np.sqrt(n) + 8:
        return []
    rim = np.flatnonzero(room == room[first])
    if len(rim) > max(n // 3, 6):
        return _torus_charts(links, budget)
    charts = _tube_charts(links, rim) if len(rim) > 6 else []
    ranks = nearby = np.argsort(np.argsort(room, kind="stable"))
    for _ in range(3):
        nearby = np.minimum(nearby, np.minimum.reduceat(nearby[links.indices], links.indptr[:-1]))
    corners = np.flatnonzero(ranks == nearby)
    corners = corners[np.argsort(ranks[corners])[:4]]
    if len(corners) > 2:
        sides = [_distances(links, side) for side in _sides(links, room, corners)]
        charts += [Chart(own, following) for own, following in pairwise([*sides, sides[0]])]
    return charts


def numbered_charts(links: sparse.csr_array, numbers: np.ndarray) -> list[Chart]:
    """Charts read off the nodes' ``numbers``, if those run row by row. They hold however many links are missing."""
    u, v = edge_ends(links)
    steps = np.bincount(abs(numbers[u] - numbers[v]), minlength=3)
    usual = 2 + int(steps[2:].argmax())
    for width in (usual, usual - 1, usual + 1):
        row, column = np.divmod(numbers, width)
        if max(abs(row[u] - row[v]).max(), abs(column[u] - column[v]).max()) <= 1:
            return [Chart(row, column), Chart(column, row)]
    return []


def _sides(links: sparse.csr_array, room: np.ndarray, corners: np.ndarray) -> list[list[int]]:
    """Paths from corner to corner round the piece. Of the shortest, they are those nearest the boundary."""
    u, v = edge_ends(links)
    lengths = 1 + 0.1 * (room[u] + room[v] - 2 * room.min()) / (np.ptp(room) + 1e-9)
    weighted = sparse.csr_array((lengths, links.indices, links.indptr), shape=links.shape)
    far, parents = dijkstra(weighted, indices=corners, return_predecessors=True)
    tours = [(0, 1, 2, 0)] if len(corners) == 3 else [(0, 1, 2, 3, 0), (0, 1, 3, 2, 0), (0, 2, 1, 3, 0)]
    tour = min(tours, key=lambda tour: sum(far[a, corners[b]] for a, b in pairwise(tour)))
    return [_path(parents[a], corners[b]) for a, b in pairwise(tour)]


def _tube_charts(links: sparse.csr_array, rim: np.ndarray) -> list[Chart]:
    """``rim`` has alike nodes all round one end of a tube, or both. Across is the distance from a straight seam."""
    depth = _distances(links, rim)
    shallow = np.flatnonzero(depth <= depth.max() // 2)
    ends = csgraph.connected_components(links[shallow][:, shallow], connection="strong")[1][shallow.searchsorted(rim)]
    layers = _distances(links, rim[ends == ends[0]])
    # The straightest way up the tube ends where the fewest shortest paths do.
    far, parents = dijkstra(links, indices=rim[0], return_predecessors=True)
    u, v = edge_ends(links)
    onward = np.flatnonzero((layers[v] > layers[u]) & (far[v] == layers[v]) & (far[u] == layers[u]))
    onward = onward[np.argsort(layers[u[onward]], kind="stable")]
    paths = np.where(far == 0, 0.0, -np.inf)
    for step in np.split(onward, np.flatnonzero(np.diff(layers[u[onward]])) + 1):
        np.logaddexp.at(paths, v[step], paths[u[step]])
    reached = np.flatnonzero(paths > -np.inf)
    end = reached[np.lexsort((paths[reached], -layers[reached]))[0]]
    return [Chart(layers, _distances(links, _path(parents, end)))]


def _torus_charts(links: sparse.csr_array, budget: Budget) -> list[Chart]:
    """A row of the lattice may be one line of nodes, or two."""
    lines = torus_coordinates(links, budget)
    return [
        Chart(folded(own, thickness, shift), folded(other))
        for own, other in zip(lines, lines[::-1], strict=True)
        for thickness, shift in ((1, 0), (2, 0), (2, 1))
    ]


def _path(parents: np.ndarray, end: int) -> list[int]:
    path = [int(end)]
    while parents[path[-1]] >= 0:
        path.append(int(parents[path[-1]]))
    return path


def _distances(links: sparse.csr_array, sources: np.ndarray | list[int] | int) -> np.ndarray:
    return dijkstra(links, indices=sources, min_only=True).astype(np.int64)


def _neighbours(links: sparse.csr_array, v: int) -> list[int]:
    return links.indices[links.indptr[v] : links.indptr[v + 1]].tolist()
