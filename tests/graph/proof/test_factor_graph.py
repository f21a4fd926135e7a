"""(G1) of docs/proofs/guarantee.md, in ball arithmetic."""

import numpy as np
import pytest

import ttz
from tests.graph.balls import ball, wide_balls  # noqa: F401
from ttz.graph.proof.factor_graph import FactorGraph


def test_the_logs_of_weights_are_charged():
    for weight in 10.0 ** np.random.default_rng(0).uniform(-300, 300, 20):
        graph = FactorGraph.from_model(ttz.MRF([2], [((0,), [weight, 0.0])]))
        assert 0 < abs(ball(graph.groups[0].tables[0, 0]) - ball(weight).log()) <= graph.error < 1e-12


def test_the_sum_of_observed_entries_is_charged():
    model = ttz.MRF([2], [((0,), [1e6, 0.0]), ((0,), [0.1, 0.0])], log=True, evidence={0: 0})
    graph = FactorGraph.from_model(model)
    assert 0 < abs(ball(graph.constant) - ball(1e6) - ball(0.1)) <= graph.error < 1e-9


def test_a_builder_s_own_error_is_kept():
    model = ttz.models.grid(3, J="uniform", beta=0.3)
    assert FactorGraph.from_model(model).error >= model.log_error > 0


@pytest.mark.parametrize("state", range(3))
def test_evidence_keeps_the_entries_that_agree_with_it(state):
    table = np.arange(12.0).reshape(2, 3, 2)
    graph = FactorGraph.from_model(ttz.MRF([2, 2, 3], [((1, 2, 0), table)], log=True, evidence={2: state}))
    [(scope, kept)] = graph.factors()
    assert scope == (1, 0) and np.array_equal(kept, table[:, state]) and graph.cardinalities.tolist() == [2, 2, 1]
