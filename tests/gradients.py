"""Compare a method's marginals with the slope of its value."""

import numpy as np
import pytest

from ttz.api.methods import get_method
from ttz.core.budget import Budget
from ttz.graph.proof.factor_graph import FactorGraph


def assert_marginals_are_slopes(model, name, **options):
    """Along one random direction in the log tables, by central differences. Returns the beliefs."""
    method, graph, rng = get_method(name), FactorGraph.from_model(model), np.random.default_rng(0)
    parsed = method.parse(options)
    direction = [rng.standard_normal(group.tables.shape) for group in graph.groups]

    def value(step):
        tables = [group.tables + step * change for group, change in zip(graph.groups, direction, strict=True)]
        return method.solve(graph.with_tables(tables, graph.constant), parsed, Budget(parsed)).log_z

    beliefs = method.marginals(graph, parsed, Budget(parsed))
    slope = sum((belief * change).sum() for belief, change in zip(beliefs.groups, direction, strict=True))
    assert slope == pytest.approx((value(1e-5) - value(-1e-5)) / 2e-5, abs=1e-6, rel=1e-6)
    return beliefs
