"""The search for violated cycle inequalities. Each is a path shorter than 1 between the two nodes of one vertex."""

import heapq

import numba
import numpy as np

_LEAST_VIOLATION = 1e-4
_TOLL = 0.02
"""The search adds this for each arc, since short cycles make better inequalities."""


@numba.njit(cache=True)
def violated_cycles(
    arcs: np.ndarray,
    heads: np.ndarray,
    sides: np.ndarray,
    lengths: np.ndarray,
    starts: np.ndarray,
    reach: int,
    room: int,
) -> tuple[np.ndarray, np.ndarray, int]:
    """The cycles' numbers and their sides, at most ``room`` of each; and the number of arcs that were read.

    The arrays are those of a ``MaxCut``. Dijkstra's search runs from each vertex in ``starts``, and reads about
    ``reach`` arcs. Each edge at that vertex may then close one cycle.
    The ground is never left, since it may be next to all vertices.
    """
    size, longest = len(arcs) - 1, 1 - _LEAST_VIOLATION
    costs, distances = np.full(size, np.inf), np.zeros(size)
    before, through, met = np.zeros(size, np.int64), np.zeros(size, np.int64), np.zeros(size, np.int64)
    numbers, found, last_passed = np.empty(room, np.int64), np.empty(room, np.int64), np.full(size // 2, -1)
    n_cycles = n_sides = n_read = 0
    for start in 2 * starts:
        costs[start], distances[start], met[0] = 0.0, 0.0, start
        n_met, last_read, heap = 1, n_read + reach, [(0.0, start)]
        while heap and n_read < last_read and costs[start + 1] > heap[0][0]:
            cost, node = heapq.heappop(heap)
            if cost > costs[node] or node >= size - 2:
                continue
            n_read += arcs[node + 1] - arcs[node]
            for arc in range(arcs[node], arcs[node + 1]):
                head, distance, dearer = heads[arc], distances[node] + lengths[arc], cost + lengths[arc] + _TOLL
                if distance < longest and dearer < costs[head]:
                    if costs[head] == np.inf:
                        met[n_met], n_met = head, n_met + 1
                    costs[head], distances[head], before[head], through[head] = dearer, distance, node, sides[arc]
                    heapq.heappush(heap, (dearer, head))

        for arc in range(arcs[start + 1], arcs[start + 2]):
            node, stop = heads[arc], n_sides + 1
            if costs[node] == np.inf or distances[node] + lengths[arc] >= longest:
                continue
            if stop + n_met > room:
                break
            found[n_sides], last_passed[start // 2] = sides[arc], arc
            while last_passed[node // 2] != arc:
                found[stop], last_passed[node // 2], node, stop = through[node], arc, before[node], stop + 1
            if node == start:  # any other path meets a vertex twice, and holds a better cycle
                for k in range(n_sides, stop):
                    numbers[k] = n_cycles
                n_cycles, n_sides = n_cycles + 1, stop
        for k in range(n_met):
            costs[met[k]] = np.inf
    return numbers[:n_sides], found[:n_sides], n_read
