"""Probabilities and log weights on the states of the variables, in the rows of ``ttz.graph.proof.states``."""

from collections.abc import Sequence

import numpy as np

from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import finite_peak, rows_by_size, state_offsets, state_rows

_SAMPLED_ENTRIES = 4096
"""Enough entries of one table for its statistics."""


def sample_of_tables(tables: np.ndarray, count: int) -> np.ndarray:
    """At most ``count`` evenly spaced tables of a stack, one to a row. Large ones are cut short."""
    sample = tables[:: len(tables) // count + 1]
    return sample.reshape(len(sample), -1)[:, :_SAMPLED_ENTRIES]


def unary_logs(graph: FactorGraph) -> np.ndarray:
    """The sum of the one-variable log tables on each state."""
    offsets = state_offsets(graph.cardinalities)
    total = np.zeros(offsets[-1])
    for group in graph.groups:
        if group.tables.ndim == 2:
            np.add.at(total, state_rows(offsets, group.scopes[:, 0], group.tables.shape[1]), group.tables.T)
    return total


def choose(logs: np.ndarray, rng: np.random.Generator | None, rows: np.ndarray | None = None) -> np.ndarray:
    """A column for each of ``rows`` (by default all) of a matrix of log weights: drawn, or without ``rng`` the best."""
    rows = np.arange(len(logs)) if rows is None else rows
    if rng is None:
        return logs.argmax(axis=1)[rows]
    sums = np.cumsum(np.exp(logs - finite_peak(logs, 1)), axis=1)
    targets, columns = rng.random(len(rows)) * sums[rows, -1], np.zeros(len(rows), dtype=np.int64)
    last = logs.shape[1] - 1
    for bit in reversed(range(last.bit_length())):  # a binary search in all rows at once
        trial = np.minimum(columns + (1 << bit), last)
        columns = np.where(sums[rows, trial - 1] <= targets, trial, columns)
    return columns


def point_masses(cardinalities: np.ndarray, states: np.ndarray) -> np.ndarray:
    """One column of zeros and ones for each column of ``states``."""
    offsets = state_offsets(cardinalities)
    masses = np.zeros((offsets[-1], states.shape[1]))
    np.put_along_axis(masses, offsets[:-1, None] + states, 1.0, axis=0)
    return masses


def normalised(cardinalities: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """Probabilities from log weights; all zero for a variable that has no allowed state."""
    probabilities = np.empty_like(logs)
    for _, rows in rows_by_size(cardinalities):
        probabilities[rows] = softmax(logs[rows])
    return probabilities


def softmax(logs: np.ndarray) -> np.ndarray:
    """Probabilities along axis 0; all zero where all entries are ``-inf``."""
    weights = logs - finite_peak(logs)
    np.exp(weights, out=weights)
    weights /= np.maximum(weights.sum(axis=0), 1.0)
    return weights


def product_tables(graph: FactorGraph, probabilities: np.ndarray) -> tuple[np.ndarray, ...]:
    """The marginals on each group's scopes when the variables are independent."""
    offsets = state_offsets(graph.cardinalities)
    products = []
    for group in graph.groups:
        product = np.ones((len(group.scopes), 1))
        for variables, size in zip(group.scopes.T, group.tables.shape[1:], strict=True):
            marginal = probabilities[state_rows(offsets, variables, size).T]
            product = (product[:, :, None] * marginal[:, None, :]).reshape(len(product), -1)
        products.append(product.reshape(group.tables.shape))
    return tuple(products)


def variable_marginals(graph: FactorGraph, stacks: Sequence[np.ndarray]) -> np.ndarray:
    """The variables' marginals, given those on each group's scopes. A variable in no scope is uniform."""
    offsets = state_offsets(graph.cardinalities)
    variables = np.repeat(1.0 / graph.cardinalities, graph.cardinalities)
    for group, stack in zip(graph.groups, stacks, strict=True):
        for scope, size in zip(group.scopes.T, stack.shape[1:], strict=True):
            stack = stack.reshape(len(scope), size, -1)  # each axis in turn comes first, and is then summed out
            variables[state_rows(offsets, scope, size)] = stack.sum(axis=2).T
            stack = stack.sum(axis=1)
    return variables
