"""What the common passes over a whole graph cost, so that they can be priced before they start."""

import math
from collections.abc import Iterable

import numpy as np

from ttz.core import prices
from ttz.graph.proof.factor_graph import FactorGraph

_PAIR_BYTES = 45

NEGLIGIBLE_WORK = 0.1
"""A step of set-up that takes less is done even when the budget is spent."""


def count_pairs(scopes: Iterable[np.ndarray]) -> int:
    """The pairs of variables that share a row of these (k, arity) arrays, counted once for each row."""
    return sum(len(stack) * math.comb(stack.shape[1], 2) for stack in scopes)


def linking_cost(scopes: Iterable[np.ndarray]) -> tuple[float, float]:
    """The nominal seconds and bytes of :func:`ttz.graph.colouring.neighbours` on these (k, arity) arrays."""
    pairs = count_pairs(scopes)
    return 12 * prices.GATHER * pairs, float(_PAIR_BYTES * pairs)


def crude_work(graph: FactorGraph) -> float:
    """The nominal seconds of :func:`ttz.graph.proof.bounds.crude_bounds`."""
    rows = graph.cardinalities.sum() + sum(len(group.tables) * group.tables.shape[1] for group in graph.groups)
    entries = sum(group.tables.size for group in graph.groups)
    return 60 * prices.CALL * (1 + len(graph.groups)) + 10 * prices.GATHER * float(rows) + 4 * prices.ENTRY * entries
