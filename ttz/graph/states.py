"""Arrays with one row for each state of each variable, one variable after another."""

from collections.abc import Iterator

import numpy as np

from ttz.graph.factor_graph import FactorGraph


def state_offsets(cardinalities: np.ndarray) -> np.ndarray:
    """The row of each variable's first state, and last the number of rows."""
    return np.concatenate([[0], np.cumsum(cardinalities, dtype=np.int64)])


def state_rows(offsets: np.ndarray, variables: np.ndarray, size: int) -> np.ndarray:
    """The rows, as (size, len(variables)), of variables that have ``size`` states each."""
    return offsets[variables] + np.arange(size)[:, None]


def rows_by_size(cardinalities: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each state count, its variables and their :func:`state_rows`."""
    offsets = state_offsets(cardinalities)
    for size in np.flatnonzero(np.bincount(cardinalities)):
        variables = np.flatnonzero(cardinalities == size)
        yield variables, state_rows(offsets, variables, int(size))


def unary_logs(graph: FactorGraph) -> np.ndarray:
    """The sum of the one-variable log tables on each state."""
    offsets = state_offsets(graph.cardinalities)
    total = np.zeros(offsets[-1])
    for group in graph.groups:
        if group.tables.ndim == 2:
            np.add.at(total, state_rows(offsets, group.scopes[:, 0], group.tables.shape[1]), group.tables.T)
    return total


def best_states(cardinalities: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each variable's state of highest score."""
    states = np.zeros((len(cardinalities), *scores.shape[1:]), dtype=np.int64)
    for variables, rows in rows_by_size(cardinalities):
        states[variables] = scores[rows].argmax(axis=0)
    return states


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


def finite_peak(logs: np.ndarray, axis: int | tuple[int, ...] = 0) -> np.ndarray:
    """The maximum over ``axis``, kept as an axis; finite even where all entries are ``-inf``."""
    return logs.max(axis=axis, keepdims=True, initial=np.finfo(float).min)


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
