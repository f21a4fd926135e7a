"""Arrays with one row for each state of each variable, one variable after another."""

import math
from collections.abc import Iterator

import numpy as np

from ttz.graph.proof.factor_graph import FactorGraph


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


def entries_at(graph: FactorGraph, state: np.ndarray) -> list[np.ndarray]:
    """For each group, the entry of each log table at ``state``."""
    return [group.tables[(np.arange(len(group.tables)), *state[group.scopes].T)] for group in graph.groups]


def log_weight(graph: FactorGraph, state: np.ndarray, constant: float = 0.0) -> float:
    """The sum of ``constant`` and the tables' entries at a state, rounded once."""
    return math.fsum(np.concatenate([[constant], *entries_at(graph, state)]).data)


def in_tables(graph: FactorGraph) -> np.ndarray:
    """Whether each variable is in some scope."""
    used = np.zeros(graph.n_variables, dtype=bool)
    for group in graph.groups:
        used[group.scopes] = True
    return used


def structure(graph: FactorGraph) -> tuple[np.ndarray, ...]:
    """The state counts and the scopes, which are all that an order of elimination depends on."""
    return graph.cardinalities, *(group.scopes for group in graph.groups)


def same_structure(known: tuple[np.ndarray, ...], graph: FactorGraph) -> bool:
    """Whether ``known`` is the :func:`structure` of this graph."""
    own = structure(graph)
    return len(known) == len(own) and all(a is b or np.array_equal(a, b) for a, b in zip(known, own, strict=True))


def best_states(cardinalities: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each variable's state of highest score."""
    states = np.zeros((len(cardinalities), *scores.shape[1:]), dtype=np.int64)
    for variables, rows in rows_by_size(cardinalities):
        states[variables] = scores[rows].argmax(axis=0)
    return states


def finite_peak(logs: np.ndarray, axis: int | tuple[int, ...] = 0) -> np.ndarray:
    """The maximum over ``axis``, kept as an axis; finite even where all entries are ``-inf``."""
    return logs.max(axis=axis, keepdims=True, initial=np.finfo(float).min)


def split_by(labels: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct label, lowest label first."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else []
