"""The lower bound on ln Z that any independent distribution proves. Equations: docs/proofs/estimator-bounds.md."""

import math
from collections.abc import Iterator

import numpy as np

from ttz.core.proof.floats import FUNCTION_ERROR, UNIT
from ttz.engines.estimators.proof.sums import enclose_sum
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import rows_by_size, state_offsets, state_rows

_SLAB_ENTRIES = 1 << 17


def proved_lower_bound(graph: FactorGraph, weights: np.ndarray) -> float:
    """(E2): entropy plus mean log weight, less all rounding, for the product of the distributions in ``weights``.

    The result bounds ln Z of the tables, without ``graph.constant``. It is ``-inf`` if the distribution reaches a
    zero, or if some variable's weights are no multiple of a distribution.
    """
    q, terms, error = np.empty(len(weights)), [], 0.0
    for _, rows in rows_by_size(graph.cardinalities):
        own = normalise(weights[rows])
        if own is None:
            return -math.inf
        q[rows] = own
        if len(rows) > 1:
            values, allowance = entropies(own, drift(len(rows)))
            terms.append(values)
            error += allowance
    offsets = state_offsets(graph.cardinalities)
    for group in graph.groups:
        total_drift = sum(map(drift, group.tables.shape[1:]))
        for factors, *states in slabs(group.tables.shape):
            scopes, tables = group.scopes[factors].T, group.tables[(factors, *states)]
            starts = (part.start for part in states)
            marginals = [
                q[state_rows(offsets, v, d) + s] for v, d, s in zip(scopes, tables.shape[1:], starts, strict=True)
            ]
            values, allowance = table_means(tables, marginals, total_drift)
            terms.append(values)
            error += allowance
    return enclose_sum(terms, error).lower


def normalise(weights: np.ndarray) -> np.ndarray | None:
    """Each column over its sum; None unless all weights are 0 or more, with positive, finite sums."""
    with np.errstate(over="ignore", invalid="ignore"):
        weights = np.asarray(weights, dtype=float)
        sums = weights.sum(axis=0)
    return weights / sums if (weights >= 0).all() and ((sums > 0) & (sums < math.inf)).all() else None


def drift(size: int) -> float:
    """(E3): how far from 1 the exact sum of a column of :func:`normalise` may be."""
    return (size + 1) * UNIT


def entropies(q: np.ndarray, drift: float) -> tuple[np.ndarray, float]:
    """(E4): the entropy of each column over its sum, which is within ``drift`` of 1, and their total error."""
    values = -(q * np.log(np.where(q > 0, q, 1.0))).sum(axis=0)
    return values, (drift + FUNCTION_ERROR + len(q) * UNIT) * float(np.abs(values).sum()) + drift * len(values)


def table_means(tables: np.ndarray, marginals: list[np.ndarray], drift: float) -> tuple[np.ndarray, float]:
    """(E5): the means of tables (k, *shape) under one (d, k) array for each axis, and their total error.

    ``drift`` is the sum of the axes' drifts. The error is infinite if a zero is reached.
    """
    tables = np.ascontiguousarray(np.moveaxis(tables, 0, -1))
    dead = tables == -np.inf
    if dead.any():
        if _contract(dead, [marginal > 0 for marginal in marginals]).any():
            return np.zeros(0), math.inf
        tables = np.where(dead, 0.0, tables)
    roundings = sum(tables.shape[:-1])
    return _contract(tables, marginals), (roundings * UNIT + drift) * float(_contract(np.abs(tables), marginals).sum())


def _contract(tables: np.ndarray, marginals: list[np.ndarray]) -> np.ndarray:
    """Sum out one axis at a time. On booleans the sums are "or" and the products "and", so nothing underflows."""
    for marginal in marginals:
        tables = np.einsum("srk,sk->rk", tables.reshape(len(marginal), -1, marginal.shape[1]), marginal)
    return tables[0]


def slabs(shape: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """Boxes of bounded size that hold each entry of an array of this shape once."""
    rest = math.prod(shape[1:])
    height = max(_SLAB_ENTRIES // rest, 1)
    inner = list(slabs(shape[1:])) if len(shape) > 1 else [()]
    for start in range(0, shape[0], height):
        for box in inner:
            yield slice(start, min(start + height, shape[0])), *box
