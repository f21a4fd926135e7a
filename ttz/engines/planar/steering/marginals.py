"""The marginals of an Ising model without fields. They carry no proof.

Reversing all spins changes no weight. So each spin is up or down with equal probability, and the marginal of a pair
follows from the probability that its edge is frustrated.
"""

import numpy as np

from ttz.core.proof.estimate import Estimate
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph


def beliefs_of(graph: FactorGraph, values: np.ndarray, chances: np.ndarray, estimate: Estimate) -> Beliefs:
    """``values`` and ``chances`` are those of the distinct pairs that share a table, in sorted order."""
    keys = [np.sort(group.scopes, axis=1) @ [graph.n_variables, 1] for group in graph.groups if group.tables.ndim == 3]
    pairs = np.unique(np.concatenate([np.zeros(0, np.int64), *keys]))
    agree, differ = np.where(np.signbit(values), [chances, 1 - chances], [1 - chances, chances]) / 2
    tables = np.column_stack([agree, differ, differ, agree]).reshape(-1, 2, 2)
    of_pairs = (tables[pairs.searchsorted(own)] for own in keys)
    groups = tuple(next(of_pairs) if g.tables.ndim == 3 else np.full(g.tables.shape, 0.5) for g in graph.groups)
    return Beliefs(estimate, np.repeat(1 / graph.cardinalities, graph.cardinalities), groups)
