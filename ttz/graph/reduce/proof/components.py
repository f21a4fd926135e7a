"""Parts of a graph that share no variable, so that their ln Z add up: equation (16) of docs/proofs/exact.md."""

from collections.abc import Callable

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce.proof.pruning import equal_rows
from ttz.models.mrf import FactorGroup


def split(graph: FactorGraph, bundles: Callable[[np.ndarray], np.ndarray]) -> list[tuple[np.ndarray, FactorGraph]]:
    """Each part's variables, and the part with those renumbered, and with constant and error 0.

    ``bundles(sizes)`` gives a number to each connected component, and components with one number make one part.
    Variables with one state are left out. Those that are in no table count as one component.
    """
    n = graph.n_variables
    none = [np.zeros(0, dtype=np.int64)]
    tails = np.concatenate(none + [group.scopes[:, :-1].ravel() for group in graph.groups])
    heads = np.concatenate(none + [group.scopes[:, 1:].ravel() for group in graph.groups])
    links = scipy.sparse.coo_array((np.ones(len(tails), dtype=bool), (tails, heads)), shape=(n, n))
    connected, labels = connected_components(links, directed=False)[1], np.full(n, -1)
    for group in graph.groups:
        labels[group.scopes] = connected[group.scopes]
    if n and labels.min() == labels.max() == 0:
        return [(np.arange(n), FactorGraph(graph.cardinalities, graph.groups))]
    variables, numbers = np.flatnonzero(graph.cardinalities > 1), np.zeros(n, dtype=np.int64)
    proposed = bundles(np.bincount(labels[variables] + 1, minlength=n + 1))
    labels = np.unique(proposed, return_inverse=True)[1][labels + 1]
    parts: dict[int, tuple[np.ndarray, list[FactorGroup]]] = {}
    for rows in equal_rows(labels[variables, None]):
        members = variables[rows]
        numbers[members] = np.arange(len(members))
        parts[labels[members[0]]] = members, []
    for group in graph.groups:
        for rows in equal_rows(labels[group.scopes[:, :1]]):
            part = FactorGroup(numbers[group.scopes[rows]], group.tables[rows], group.index[rows])
            parts[labels[group.scopes[rows[0], 0]]][1].append(part)
    return [(members, FactorGraph(graph.cardinalities[members], tuple(groups))) for members, groups in parts.values()]
