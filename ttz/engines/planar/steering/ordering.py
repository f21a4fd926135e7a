"""The order of elimination, and its grouping into dense fronts."""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import spilu

from ttz.core.budget import Budget
from ttz.engines.planar import tuning
from ttz.engines.planar.proof.embedding import adjacency, components
from ttz.engines.planar.steering import costs
from ttz.engines.planar.steering.loops import for_size
from ttz.graph.paths import dijkstra


class Tree(NamedTuple):
    """An elimination tree. Node k is the unknown ``order[k]``, with ``below[k]`` entries under the diagonal of L."""

    order: np.ndarray
    parent: np.ndarray
    below: np.ndarray

    @property
    def flops(self) -> float:
        return float(self.below @ self.below.astype(float))


class Fronts(NamedTuple):
    """The front of each unknown; and for each front its pivots and its size, if no pivot is delayed."""

    front_of: np.ndarray
    pivots: np.ndarray
    sizes: np.ndarray


class Orders:
    """The orders for one matrix. Minimum degree is found at once, and nested dissection when it first pays."""

    def __init__(self, size: int, places: np.ndarray, budget: Budget) -> None:
        costs.charge(budget, costs.minimum_degree(size))
        graph = _graph(size, places)
        tree = _tree(graph, _minimum_degree(graph), np.inf)
        assert tree is not None
        self._by_degree = tree
        self._dissected: Tree | None = None

    def fronts(self, places: np.ndarray, prices: costs.FrontPrices, repeats: int, budget: Budget) -> Fronts:
        """The fronts for so many eliminations at these prices."""
        tree = self._by_degree
        size = len(tree.order)
        if tuning.DISSECTION_GAIN * repeats * prices.per_flop * tree.flops > costs.dissection(size):
            if self._dissected is None and budget.affords(costs.dissection(size)):
                budget.spend(costs.dissection(size))
                self._dissected = _dissected(_graph(size, places), tree)
            tree = self._dissected or tree
        top, pivots = for_size(_merge, size)(tree.parent, tree.below, *prices)
        is_top = top == np.arange(size)
        return Fronts(top[np.argsort(tree.order)], pivots[is_top], (pivots + tree.below)[is_top])


def _graph(size: int, places: np.ndarray) -> scipy.sparse.csr_array:
    return adjacency(size, np.concatenate([places, places[:, ::-1]]))


def _dissected(graph: scipy.sparse.csr_array, tree: Tree) -> Tree:
    """Nested dissection, with the order of ``tree`` within its smallest regions; or ``tree``, if that is cheaper."""
    order = _nested_dissection(graph[tree.order][:, tree.order])
    other = _tree(graph, tree.order[order], 2.0 * tree.below.sum())
    return other if other is not None and other.flops < tree.flops else tree


def _minimum_degree(graph: scipy.sparse.csr_array) -> np.ndarray:
    """SuperLU's order. SciPy gives it only with a factorisation, so that is one which drops all it can."""
    matrix = (scipy.sparse.diags_array(2 * graph.sum(axis=1) + 1) - graph).tocsc()
    options = {"drop_tol": 1e9, "fill_factor": 1, "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    return np.argsort(spilu(matrix, permc_spec="MMD_AT_PLUS_A", **options).perm_c)


def _coordinates(graph: scipy.sparse.csr_array, labels: np.ndarray) -> list[np.ndarray]:
    """The distances to a few landmarks that are far apart in each component, and their differences."""
    nearest, distances = np.zeros(len(labels)), list[np.ndarray]()
    for k in range(int(tuning.LANDMARKS) + 1):
        farthest = np.zeros(labels.max() + 1)
        np.maximum.at(farthest, labels, nearest)
        candidates = np.flatnonzero(nearest == farthest[labels])
        landmarks = candidates[np.unique(labels[candidates], return_index=True)[1]]
        distances.append(dijkstra(graph, indices=landmarks, unweighted=True, min_only=True))
        nearest = distances[-1] if k < 2 else np.minimum(nearest, distances[-1])
    return distances[1:] + [a - b for a, b in itertools.combinations(distances[1:], 2)]


def _nested_dissection(graph: scipy.sparse.csr_array) -> np.ndarray:
    """Halve all regions at once, each at the mean of the coordinate that gives its smallest balanced separator."""
    size, links = graph.shape[0], np.array(scipy.sparse.triu(graph).nonzero(), np.int64)
    active, region, (a, b) = np.arange(size), components(size, links.T)[1], links
    coordinates, level = np.array(_coordinates(graph, region)), np.zeros(size, np.int64)
    while len(active):
        level[active] += 1
        sizes = np.bincount(region)
        best, side, separator = np.full(len(sizes), np.inf), np.zeros(len(active), bool), np.zeros(len(active), bool)
        for coordinate in coordinates:
            high = coordinate > (np.bincount(region, coordinate) / np.maximum(sizes, 1))[region]
            crossing, border = np.flatnonzero(high.take(a) != high.take(b)), np.zeros(len(active), bool)
            border[np.where(high[a[crossing]], a[crossing], b[crossing])] = True
            above = np.bincount(region, high)
            with np.errstate(divide="ignore"):
                score = (np.bincount(region[border], minlength=len(sizes)) + 0.5) / (above * (sizes - above))
            is_better = (score < best)[region]
            best = np.minimum(best, score)
            side[is_better], separator[is_better] = high[is_better], border[is_better]
        stays = ~separator & ((sizes > tuning.LEAST_REGION) & (best < np.inf))[region]
        number, inside = np.cumsum(stays) - 1, stays[a] & stays[b]
        active, coordinates = active[stays], coordinates.compress(stays, axis=1)
        a, b = number[a[inside]], number[b[inside]]
        region = (2 * region + side)[stays]
        region = (np.cumsum(np.bincount(region) > 0) - 1)[region]
    return np.argsort(-level, kind="stable")


def _tree(graph: scipy.sparse.csr_array, order: np.ndarray, most_entries: float) -> Tree | None:
    ordered = graph[order][:, order]
    starts, neighbours = ordered.indptr.astype(np.int64), ordered.indices.astype(np.int64)
    parent, below = for_size(_count_entries, len(order))(starts, neighbours, most_entries)
    return Tree(order, np.array(parent), np.array(below)) if sum(below) <= most_entries else None


def _count_entries(starts: np.ndarray, neighbours: np.ndarray, most_entries: float) -> tuple[list[int], list[int]]:
    """Row k of L has an entry for each node on the way up the tree from an earlier neighbour of k."""
    size, total = len(starts) - 1, 0
    parent, below, seen = [-1] * size, [0] * size, [-1] * size
    for k in range(size):
        for neighbour in neighbours[starts[k] : starts[k + 1]]:
            i = int(neighbour)
            while i < k and seen[i] != k:
                if parent[i] < 0:
                    parent[i] = k
                below[i] += 1
                total += 1
                seen[i], i = k, parent[i]
        if total > most_entries:
            break
    return parent, below


def _merge(
    parent: np.ndarray, below: np.ndarray, per_front: float, per_entry: float, per_flop: float
) -> tuple[np.ndarray, np.ndarray]:
    """Merge each node into its parent's front wherever one front is cheaper than two.

    Returns the last node of each node's front, and the number of nodes in the front that ends at each.
    """
    top, pivots = list(range(len(parent))), [1] * len(parent)

    def price(count: int, border: int) -> float:
        return per_front + (count + border) ** 2 * (per_entry + count * per_flop)

    for k in range(len(parent)):
        up = int(parent[k])
        if up < 0:
            continue
        own, border = int(below[k]), int(below[up])
        apart = price(pivots[k], own) + price(pivots[up], border)
        if own == border + pivots[up] or price(pivots[k] + pivots[up], border) <= apart:
            top[k] = up
            pivots[up] += pivots[k]
    for k in range(len(parent) - 1, -1, -1):
        top[k] = top[top[k]]
    return np.array(top), np.array(pivots)
