"""The left-right planarity test, on arrays.

It follows U. Brandes, *The left-right planarity test* (2009), and is tested against networkx, whose version of it is
too slow for a large lattice. Edges are directed by a depth-first search; -1 stands for no edge.
"""

import numpy as np

from ttz.engines.planar.steering.loops import for_size


def planar_rotation(ends: np.ndarray) -> np.ndarray | None:
    """The half-edges, vertex by vertex, in the cyclic order of a planar embedding; None if there is none.

    The graph has no loops or parallel edges.
    """
    n_edges, vertex = len(ends), np.ascontiguousarray(ends, dtype=np.int64).ravel()
    count = int(vertex.max(initial=-1)) + 1
    halves = np.argsort(vertex, kind="stable")
    tail, parent, height, low, nesting = for_size(_orient, n_edges)(_starts(vertex, count), halves, vertex)
    source, target = vertex[tail], vertex[tail ^ 1]
    starts, span = _starts(source, count), 4 * count + 4

    outgoing = np.argsort(source * span + nesting, kind="stable")
    is_planar, side = for_size(_assign_sides, n_edges)(starts, outgoing, source, target, parent, height, low)
    if not is_planar:
        return None
    outgoing = np.argsort(source * span + side * nesting, kind="stable")
    time, branch = for_size(_visit, n_edges)(starts, outgoing, source, target, parent)

    # Around a vertex come the edge from its parent and then its outgoing edges. A back edge comes in to the left or
    # right of the tree edge by which its cycle left, and the later ones first.
    slot = np.argsort(outgoing) + source + 1
    is_tree = parent[target] == np.arange(n_edges)
    keys = np.empty(2 * n_edges, np.int64)
    keys[tail] = 3 * slot * (n_edges + 1)
    keys[tail ^ 1] = np.where(is_tree, 3 * (starts[target] + target), 3 * slot[branch] + side) * (n_edges + 1) - time
    return np.argsort(keys)


def _starts(vertex: np.ndarray, count: int) -> np.ndarray:
    return np.append(0, np.cumsum(np.bincount(vertex, minlength=count)))


def _orient(starts: np.ndarray, halves: np.ndarray, vertex: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each edge's first half, each vertex's tree edge and height, and each edge's lowpoint and nesting depth."""
    count, n_edges = len(starts) - 1, len(halves) // 2
    cursor, parent, height = starts.copy(), np.full(count, -1), np.full(count, -1)
    tail, low, second_low, nesting = np.full(n_edges, -1), np.full(n_edges, 0), np.full(n_edges, 0), np.full(n_edges, 0)
    for root in range(count):
        if height[root] >= 0:
            continue
        v, height[root] = root, 0
        while cursor[v] < starts[v + 1] or v != root:
            if cursor[v] < starts[v + 1]:
                half = halves[cursor[v]]
                cursor[v] += 1
                e, w = half >> 1, vertex[half ^ 1]
                if tail[e] >= 0:
                    continue
                tail[e], low[e], second_low[e] = half, height[v], height[v]
                if height[w] < 0:
                    parent[w], height[w] = e, height[v] + 1
                    v = w
                    continue
                low[e] = height[w]
            else:
                e = parent[v]
                v = vertex[tail[e]]
            nesting[e] = 2 * low[e] + (1 if second_low[e] < height[v] else 0)
            above = parent[v]
            if above < 0:
                continue
            if low[e] < low[above]:
                low[above], second_low[above] = low[e], min(low[above], second_low[e])
            else:
                second_low[above] = min(second_low[above], low[e] if low[e] > low[above] else second_low[e])
    return tail, parent, height, low, nesting


def _assign_sides(
    starts: np.ndarray,
    outgoing: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    parent: np.ndarray,
    height: np.ndarray,
    low: np.ndarray,
) -> tuple[bool, np.ndarray]:
    """Whether the back edges can be put left (-1) and right (1) of the tree without a crossing, and the sides.

    The stack holds conflict pairs: the lowest and highest back edge of a left interval, and those of a right one.
    An edge is on the side of its ``reference``, times ``side``. The arrays' last place takes the writes for no edge.
    """
    n_edges = len(outgoing)
    reference, side = np.full(n_edges + 1, -1), np.full(n_edges + 1, 1)
    low_edge, bottom, cursor = np.full(n_edges + 1, -1), np.full(n_edges, 0), starts.copy()
    stack = [(-1, -1, -1, -1)]

    def conflicts(high: int, e: int) -> bool:
        return high >= 0 and low[high] > low[e]

    def add_constraints(e: int, above: int) -> bool:
        left_low = left_high = right_low = right_high = -1
        while len(stack) > bottom[e]:
            a, b, c, d = stack.pop()
            if b >= 0:
                a, b, c, d = c, d, a, b
            if b >= 0:
                return False
            if low[c] > low[above]:
                reference[right_low] = d
                right_low, right_high = c, d if right_high < 0 else right_high
            else:
                reference[c] = low_edge[above]
        while conflicts(stack[-1][1], e) or conflicts(stack[-1][3], e):
            a, b, c, d = stack.pop()
            if conflicts(d, e):
                a, b, c, d = c, d, a, b
            if conflicts(d, e):
                return False
            reference[right_low] = d
            right_low = c if c >= 0 else right_low
            reference[left_low] = b
            left_low, left_high = a, b if left_high < 0 else left_high
        if left_high >= 0 or right_high >= 0:
            stack.append((left_low, left_high, right_low, right_high))
        return True

    def trimmed(lowest: int, high: int, other: int, v: int) -> tuple[int, int]:
        while high >= 0 and target[high] == v:
            high = reference[high]
        if high < 0 <= lowest:
            reference[lowest], side[lowest] = other, -1
            lowest = -1
        return lowest, high

    def remove_back_edges(e: int, v: int) -> None:
        while len(stack) > 1:
            a, b, c, d = stack.pop()
            if (a >= 0 and low[a] < height[v]) or (c >= 0 and low[c] < height[v]):
                a, b = trimmed(a, b, c, v)
                c, d = trimmed(c, d, a, v)
                stack.append((a, b, c, d))
                if low[e] < height[v]:
                    reference[e] = b if b >= 0 and (d < 0 or low[b] > low[d]) else d
                break
            side[a] = -1

    for root in np.flatnonzero(parent < 0):
        v = root
        while cursor[v] < starts[v + 1] or v != root:
            if cursor[v] < starts[v + 1]:
                e = outgoing[cursor[v]]
                bottom[e] = len(stack)
                if parent[target[e]] == e:
                    v = target[e]
                    continue
                low_edge[e] = e
                stack.append((-1, -1, e, e))
            else:
                e = parent[v]
                v = source[e]
                remove_back_edges(e, v)
            if low[e] < height[v]:
                if cursor[v] == starts[v]:
                    low_edge[parent[v]] = low_edge[e]
                elif not add_constraints(e, parent[v]):
                    return False, side
            cursor[v] += 1

    for first in range(n_edges):
        chain = [first]
        while reference[chain[-1]] >= 0:
            chain.append(reference[chain[-1]])
        for k in range(len(chain) - 2, -1, -1):
            side[chain[k]] *= side[chain[k + 1]]
            reference[chain[k]] = -1
    return True, side[:n_edges]


def _visit(
    starts: np.ndarray, outgoing: np.ndarray, source: np.ndarray, target: np.ndarray, parent: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """When a search in the final order meets each back edge, and the tree edge by which it left that edge's target."""
    time, branch, cursor, clock = np.full(len(outgoing), 0), np.full(len(outgoing), 0), starts.copy(), 0
    for root in np.flatnonzero(parent < 0):
        v = root
        while cursor[v] < starts[v + 1] or v != root:
            if cursor[v] == starts[v + 1]:
                v = source[parent[v]]
                continue
            e = outgoing[cursor[v]]
            cursor[v] += 1
            if parent[target[e]] == e:
                v = target[e]
            else:
                clock += 1
                time[e], branch[e] = clock, outgoing[cursor[target[e]] - 1]
    return time, branch
