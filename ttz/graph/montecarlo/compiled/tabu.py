"""Tabu search (Glover 1989): always make the best change to one variable, but leave recently changed ones alone."""

import numba
import numpy as np

from ttz.graph.montecarlo.flat import FlatTables

_inline = numba.njit(inline="always")


@_inline
def _set_leaf(tree: np.ndarray, variable: int, gain: float) -> int:
    """Each node of ``tree`` holds the larger of its children. Returns the number of nodes visited."""
    node, visits = len(tree) // 2 + variable, 1
    while node and tree[node] != gain:
        tree[node] = gain
        gain = max(gain, tree[node ^ 1])
        node, visits = node // 2, visits + 1
    return visits


@_inline
def _best_change(scores: np.ndarray, first: int, last: int, state: int) -> tuple[int, float]:
    """The best other state of the variable with the rows from ``first`` to ``last``, and what it gains."""
    best, score = state, -np.inf
    for row in range(first, last):
        if scores[row] > score and row != first + state:
            best, score = row - first, scores[row]
    return best, score - scores[first + state]


@numba.njit(cache=True, nogil=True)
def tabu_run(
    flat: FlatTables, state: np.ndarray, penalty: float, tenure: int, draws: np.ndarray, ties: np.ndarray, limit: float
) -> tuple[np.ndarray, float, int]:
    """The best state met on a walk from ``state``, the sum of its entries, and the number of visits made.

    A zero counts as ``-penalty``. There is a move for each of the uniform ``draws``, until ``limit`` visits are made.
    A changed variable is left alone for up to ``tenure`` moves. ``ties`` is a tiny random score for each state's row.
    """
    offsets, entries, variables, strides = flat.offsets, flat.entries, flat.link_variables, flat.link_strides
    link_starts, link_tables, starts, links = flat.link_starts, flat.link_tables, flat.variable_starts, flat.by_variable
    count, state, best = len(state), state.copy(), state.copy()
    # scores[row] is the sum of the variable's tables if it took that state, with the others as they are.
    scores, positions, value = ties.copy(), flat.table_starts.copy(), 0.0
    for link in range(len(variables)):
        positions[link_tables[link]] += state[variables[link]] * strides[link]
    for table in range(len(positions) - 1):
        value += max(entries[positions[table]], -penalty)
    for link in range(len(variables)):
        v = variables[link]
        at = positions[link_tables[link]] - state[v] * strides[link]
        for row in range(offsets[v], offsets[v + 1]):
            scores[row] += max(entries[at], -penalty)
            at += strides[link]
    leaves = 1
    while leaves < count:
        leaves *= 2
    tree, visits = np.full(2 * leaves, -np.inf), 4 * (len(variables) + len(scores))
    for v in range(count):
        _set_leaf(tree, v, _best_change(scores, offsets[v], offsets[v + 1], state[v])[1])
    # waiting[move % len(waiting)] is the variable that is freed at that move, or -1.
    is_tabu, waiting = np.zeros(count, np.bool_), np.full(2 * tenure + 2, -1)
    # The variables that have changed since the best state, so that keeping a new best takes no full copy.
    changed, is_changed, n_changed, record = np.empty(count, np.int64), np.zeros(count, np.bool_), 0, value
    for move in range(len(draws)):
        if visits > limit:
            break
        v, waiting[move % len(waiting)] = waiting[move % len(waiting)], -1
        if v >= 0:
            is_tabu[v] = False
            visits += _set_leaf(tree, v, _best_change(scores, offsets[v], offsets[v + 1], state[v])[1])
        if tree[1] == -np.inf:
            continue
        node = 1
        while node < leaves:
            node = 2 * node + (tree[2 * node + 1] > tree[2 * node])
        v = node - leaves
        old, (new, gain) = state[v], _best_change(scores, offsets[v], offsets[v + 1], state[v])
        value += gain - ties[offsets[v] + new] + ties[offsets[v] + old]
        state[v], is_tabu[v] = new, True
        visits += 30 + _set_leaf(tree, v, -np.inf)
        due = move + 2 + int(draws[move] * tenure)
        while waiting[due % len(waiting)] >= 0:
            due += 1
        waiting[due % len(waiting)] = v
        for k in range(starts[v], starts[v + 1]):
            table, shift = link_tables[links[k]], (new - old) * strides[links[k]]
            for link in range(link_starts[table], link_starts[table + 1]):
                u = variables[link]
                if u != v:
                    at = positions[table] - state[u] * strides[link]
                    for row in range(offsets[u], offsets[u + 1]):
                        scores[row] += max(entries[at + shift], -penalty) - max(entries[at], -penalty)
                        at += strides[link]
                    visits += 2 + offsets[u + 1] - offsets[u]
                    if not is_tabu[u]:
                        visits += _set_leaf(tree, u, _best_change(scores, offsets[u], offsets[u + 1], state[u])[1])
            positions[table] += shift
        if not is_changed[v]:
            changed[n_changed], is_changed[v], n_changed = v, True, n_changed + 1
        if value > record:
            for k in range(n_changed):
                best[changed[k]], is_changed[changed[k]] = state[changed[k]], False
            record, n_changed = value, 0
    return best, record, visits
