"""Sparse, dense and in-place tables all give the fields that the definition does."""

import itertools

import numpy as np
import pytest

import ttz
from ttz.graph.distributions import normalised
from ttz.graph.local.fields import LocalFields
from ttz.graph.local.maps import DenseMap, SparseMap, TableMap
from ttz.graph.proof.factor_graph import FactorGraph

CASES = {
    SparseMap: ([2, 3, 4, 2, 1], [(0, 1), (2, 1, 3), (3, 0), (1, 0), (2,)]),
    DenseMap: ([2, 3, 4] * 8, [*itertools.permutations(range(24), 2), (3, 7, 1)][::3]),
    TableMap: ([3, 4, 5, 6, 7, 300], [(4, 0, 2, 1, 3), (5, 4), (0, 1)]),
}


def mean_of(factors, parts):
    total = 0.0
    for scope, table in factors:
        for v in reversed(scope):
            table = table @ parts[v]
        total += table
    return total


@pytest.mark.parametrize("zeros", [0, 0.1])
@pytest.mark.parametrize("kind", CASES)
def test_fields_and_means(kind, zeros):
    (sizes, scopes), rng = CASES[kind], np.random.default_rng(0)
    draws = [(scope, rng.standard_normal([sizes[v] for v in scope])) for scope in scopes]
    dead = [(scope, rng.random(table.shape) < zeros) for scope, table in draws]
    finite = [(scope, np.where(zero, 0, table)) for (scope, table), (_, zero) in zip(draws, dead, strict=True)]
    factors = [(scope, np.where(zero, -np.inf, table)) for (scope, table), (_, zero) in zip(draws, dead, strict=True)]
    graph = FactorGraph.from_model(ttz.MRF(sizes, factors, log=True))
    fields, q = LocalFields(graph), normalised(graph.cardinalities, rng.standard_normal((sum(sizes), 2)))
    assert any(isinstance(linear, kind) for block in fields.blocks for linear in block.log_weights.maps)
    parts = np.split(q[:, 1], np.cumsum(sizes)[:-1])
    logs, met = fields.means(q[fields.order])
    assert [logs[1], met[1]] == pytest.approx([mean_of(finite, parts), mean_of(dead, parts)])
    found = np.concatenate([block.log_weights(q[fields.order])[..., 1].ravel() for block in fields.blocks])
    for v, own in enumerate(np.split(found[fields.place], np.cumsum(sizes)[:-1])):
        given = np.array([mean_of(finite, [*parts[:v], state, *parts[v + 1 :]]) for state in np.eye(sizes[v])])
        assert own - own[0] == pytest.approx(given - given[0], abs=1e-10)
