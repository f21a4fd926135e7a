"""Positive tables on one or two binary variables, as fields and couplings: equation (L1) of docs/proofs/logdet.md."""

import math
from typing import NamedTuple

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import SLACK, UNIT
from ttz.graph.proof.factor_graph import FactorGraph

LARGEST = 1e25
"""Larger log weights are refused, so that nothing built on them overflows."""


class Spins(NamedTuple):
    """The model's log weight is within ``error`` of ``constant + h @ s + s @ J @ s / 2``, for spins of -1 and +1.

    ``J`` is symmetric, with zeros on its diagonal.
    """

    h: np.ndarray
    J: np.ndarray
    constant: float
    error: float


def as_spins(graph: FactorGraph) -> Spins:
    """There is one spin for each variable with two states. Raises ``NoProofError`` for any other kind of graph."""
    check(graph.cardinalities.max(initial=1) <= 2, "a variable has more than two states")
    numbers, n = np.cumsum(graph.cardinalities == 2) - 1, int(np.count_nonzero(graph.cardinalities == 2))
    h, upper, constants, magnitude = np.zeros(n), np.zeros((n, n)), [graph.constant], 0.0
    for group in graph.groups:
        tables, spins = group.tables, numbers[group.scopes]
        check(tables.ndim <= 3 and np.abs(tables).max() < LARGEST, "a table is not of finite logs on one or two spins")
        magnitude += float(np.abs(tables).sum())
        if tables.ndim == 2:
            constants += (tables.ravel() / 2).tolist()
            np.add.at(h, spins[:, 0], (tables[:, 1] - tables[:, 0]) / 2)
            continue
        (a, b), (c, d) = tables.transpose(1, 2, 0)
        constants += (tables.ravel() / 4).tolist()
        np.add.at(h, spins[:, 0], ((c + d) - (a + b)) / 4)
        np.add.at(h, spins[:, 1], ((b + d) - (a + c)) / 4)
        np.add.at(upper, (spins.min(axis=1), spins.max(axis=1)), ((a + d) - (b + c)) / 4)
    degree = np.bincount(np.concatenate([[0], *(group.scopes.ravel() for group in graph.groups)])).max()
    constant = math.fsum(constants)
    error = graph.error + (degree + 2) * UNIT * magnitude + UNIT * abs(constant)
    return Spins(h, upper + upper.T, constant, SLACK * float(error))
