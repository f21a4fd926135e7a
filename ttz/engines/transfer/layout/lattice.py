"""Coordinates on a connected graph that is a piece of a lattice, found whatever the numbering of its nodes.

A graph is given as ``links``, its symmetric adjacency matrix with entries of 1.0. Each function returns one set of
coordinates for each direction in which the piece could be swept, or an empty list if its way of looking does not apply.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sparse
from scipy.sparse import csgraph

from ttz.core.budget import Budget
from ttz.engines.transfer.layout import tuning
from ttz.engines.transfer.layout.drawing import edge_ends, path_to_root
from ttz.engines.transfer.layout.torus import folded, torus_lines
from ttz.graph.outline import widest_layer
from ttz.graph.paths import dijkstra, distances_from

_MOST_PRODUCT_DEGREE = 6
"""That of a cubic lattice. Products of more axes are not sought."""

_MOST_BOX_RATIO = 4
"""The box of a product's coordinates has at most this many points for each node, or the graph is no product. This is
checked first, so that the box can be allocated."""

_MOST_CORNERS = 4
"""A piece is read as a triangle or as a quadrilateral."""

_WALK_DECIMALS = 9
"""The logs of counts of walks are rounded to so many decimals, so that equivalent nodes tie exactly."""

_TINY = 1e-9
"""Keeps a divisor above zero."""

_TORUS_ROWS = ((1, 0), (2, 0), (2, 1))
"""The (lines in a layer, shift) that are tried on a torus. A row is one line of nodes, or two as in a honeycomb."""


class Coordinates(NamedTuple):
    """For each node, its layer along the sweep and its position across it.

    On a piece with corners, these are the distances from one side and from the next side.
    """

    layers: np.ndarray
    across: np.ndarray


def product_coordinates(links: sparse.csr_array) -> list[Coordinates]:
    """If the graph is a product of paths and cycles, coordinates along each axis; that with the smallest layers first.

    The origin is a node of least degree. Two of its neighbours lie on different axes exactly when they close a square.
    The nodes that no step from the origin along an axis brings nearer are those with coordinate 0 on that axis, and the
    distance from them is the coordinate.
    """
    degrees = np.diff(links.indptr)
    origin = int(degrees.argmin())
    if not 2 <= degrees[origin] <= degrees.max() <= _MOST_PRODUCT_DEGREE:
        return []
    # An axis is given by the origin's neighbours on it: one for a path, and two for a cycle.
    around = {v: set(_neighbours(links, v)) for v in _neighbours(links, origin)}
    axes = sorted({tuple(w for w in around if w == v or len(around[v] & around[w]) == 1) for v in around})
    if len(axes) < 2:
        return []
    from_origin = distances_from(links, origin)
    changes = [[distances_from(links, v) - from_origin for v in axis] for axis in axes]
    distances = [distances_from(links, np.flatnonzero(np.min(change, axis=0) > 0)) for change in changes]
    u, v = edge_ends(links)
    if np.any(sum(distances) != from_origin) or np.any(sum(abs(along[u] - along[v]) for along in distances) > 1):
        return []
    # The two halves of a cycle are interleaved, so that neighbours stay close where it wraps around.
    coordinates = [
        along if len(change) == 1 else 2 * along - (change[0] < 0)
        for along, change in zip(distances, changes, strict=True)
    ]
    shape = [int(along.max()) + 1 for along in coordinates]
    if math.prod(shape) > _MOST_BOX_RATIO * len(degrees):
        return []
    if np.bincount(np.ravel_multi_index(coordinates, shape)).max() > 1:
        return []
    by_cut = sorted(range(len(axes)), key=lambda i: len(axes[i]) / shape[i])  # a cycle is cut in two places
    found = []
    for i in by_cut:
        others = [j for j in by_cut if j != i]
        across = np.ravel_multi_index([coordinates[j] for j in others], [shape[j] for j in others])
        found.append(Coordinates(coordinates[i], across))
    return found


def coordinates_from_boundary(links: sparse.csr_array, budget: Budget) -> list[Coordinates]:
    """Coordinates from each side of a two-dimensional piece with corners, from one end of a tube, or around a torus.

    The boundary shows in the number of short walks from a node: it is small there, and least at the corners. On a tube
    the whole rim ties for the least, and on a torus all equivalent nodes do.
    """
    n = links.shape[0]
    walks = np.ones(n)
    for _ in range(tuning.BOUNDARY_WALK_STEPS):
        walks += links @ walks
    log_walks = np.round(np.log(walks), _WALK_DECIMALS)
    outermost = int(log_walks.argmin())
    if widest_layer(links, outermost) > math.sqrt(tuning.MOST_THICKNESS * n) + tuning.THICKNESS_SLACK_NODES:
        return []
    tied = np.flatnonzero(log_walks == log_walks[outermost])
    found = []
    if len(tied) > tuning.MOST_CORNER_TIES:
        if len(tied) / n > tuning.TORUS_TIE_SHARE:
            return _torus_coordinates(links, budget)
        found.append(_tube_coordinates(links, tied))
    corners = _corners(links, log_walks)
    if len(corners) > 2:
        from_sides = [distances_from(links, side) for side in _sides(links, log_walks, corners)]
        found += [Coordinates(layers, across) for layers, across in pairwise([*from_sides, from_sides[0]])]
    return found


def coordinates_from_numbers(links: sparse.csr_array, numbers: np.ndarray) -> list[Coordinates]:
    """Coordinates read off the nodes' ``numbers``, if those run row by row. This works however many links are missing.

    The commonest difference between linked numbers, 1 apart, is the length of a row, or is off by one for a diagonal.
    """
    u, v = edge_ends(links)
    counts = np.bincount(abs(numbers[u] - numbers[v]), minlength=3)
    commonest = 2 + int(counts[2:].argmax())
    for length in (commonest, commonest - 1, commonest + 1):
        row, column = np.divmod(numbers, length)
        if max(abs(row[u] - row[v]).max(), abs(column[u] - column[v]).max()) <= 1:
            return [Coordinates(row, column), Coordinates(column, row)]
    return []


def _corners(links: sparse.csr_array, log_walks: np.ndarray) -> np.ndarray:
    """Up to four nodes that have fewer walks than any other nearby, those with the fewest first."""
    ranks = np.argsort(np.argsort(log_walks, kind="stable"))
    least_nearby = ranks
    for _ in range(tuning.CORNER_RADIUS):
        least_nearby = np.minimum(least_nearby, np.minimum.reduceat(least_nearby[links.indices], links.indptr[:-1]))
    corners = np.flatnonzero(ranks == least_nearby)
    return corners[np.argsort(ranks[corners])[:_MOST_CORNERS]]


def _sides(links: sparse.csr_array, log_walks: np.ndarray, corners: np.ndarray) -> list[list[int]]:
    """The paths from corner to corner around the piece. Among the shortest paths, they keep nearest the boundary."""
    u, v = edge_ends(links)
    depths = log_walks[u] + log_walks[v] - 2 * log_walks.min()
    lengths = 1 + tuning.BOUNDARY_PREFERENCE * depths / (np.ptp(log_walks) + _TINY)
    weighted = sparse.csr_array((lengths, links.indices, links.indptr), shape=links.shape)
    distances, parents = dijkstra(weighted, indices=corners, return_predecessors=True)
    tours = [(0, 1, 2, 0)] if len(corners) == 3 else [(0, 1, 2, 3, 0), (0, 1, 3, 2, 0), (0, 2, 1, 3, 0)]
    shortest = min(tours, key=lambda tour: sum(distances[a, corners[b]] for a, b in pairwise(tour)))
    return [path_to_root(parents[a], corners[b]) for a, b in pairwise(shortest)]


def _tube_coordinates(links: sparse.csr_array, rim: np.ndarray) -> Coordinates:
    """The distances from one end of a tube, and from a straight line along it. ``rim`` has nodes of one end or both."""
    depth = distances_from(links, rim)
    near_ends = np.flatnonzero(depth <= depth.max() // 2)
    end_of = csgraph.connected_components(links[near_ends][:, near_ends], connection="strong")[1]
    end_of_rim = end_of[near_ends.searchsorted(rim)]
    layers = distances_from(links, rim[end_of_rim == end_of_rim[0]])

    # Count the paths from one node of the rim that advance a layer with every step. Of the nodes that they reach in
    # the last layer, the one straight ahead has the fewest.
    distances, parents = dijkstra(links, indices=rim[0], return_predecessors=True)
    u, v = edge_ends(links)
    forward = np.flatnonzero((layers[v] > layers[u]) & (distances[v] == layers[v]) & (distances[u] == layers[u]))
    forward = forward[np.argsort(layers[u[forward]], kind="stable")]
    log_paths = np.where(distances == 0, 0.0, -np.inf)
    for edges in np.split(forward, np.flatnonzero(np.diff(layers[u[forward]])) + 1):
        np.logaddexp.at(log_paths, v[edges], log_paths[u[edges]])
    reached = np.flatnonzero(log_paths > -np.inf)
    straight_ahead = reached[np.lexsort((log_paths[reached], -layers[reached]))[0]]
    return Coordinates(layers, distances_from(links, path_to_root(parents, straight_ahead)))


def _torus_coordinates(links: sparse.csr_array, budget: Budget) -> list[Coordinates]:
    """Coordinates along each of a torus's two cycles, with each choice of ``_TORUS_ROWS``."""
    lines = torus_lines(links, budget)
    return [
        Coordinates(folded(along, lines_per_layer, shift), folded(across))
        for along, across in zip(lines, lines[::-1], strict=True)
        for lines_per_layer, shift in _TORUS_ROWS
    ]


def _neighbours(links: sparse.csr_array, v: int) -> list[int]:
    return links.indices[links.indptr[v] : links.indptr[v + 1]].tolist()
