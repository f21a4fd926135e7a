"""(M12) and (M13) of docs/proofs/matrices.md, in ball or exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
from flint import arb
from hypothesis import given

import ttz
from tests.engines.transfer.proof.test_matrices import QUICK, SEEDS, assert_within, graph_of, true_z
from tests.graph.balls import wide_balls  # noqa: F401
from tests.random_models import random_network
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import restrict
from ttz.graph.reduce.proof.trimming import log_ratios, without_states


@QUICK
@given(SEEDS)
def test_any_states_can_be_dropped_at_their_charge(seed):
    """(M13)"""
    rng = np.random.default_rng(seed)
    model = random_network(rng, 10 ** rng.uniform(-1.5, 0), rng.choice([0, 0.1]))
    factors = [(scope, table) for scope, table in model.factors if max(scope, default=0) < 5]
    graph = FactorGraph.from_model(ttz.MRF(model.cardinalities[:5], factors, log=model.log))
    if graph.constant == -np.inf:
        return
    sizes, anchors = graph.cardinalities, rng.integers(graph.cardinalities)
    kept = log_ratios(graph, anchors) > rng.choice([-2.5, -5, 0.5])
    kept[np.cumsum(sizes) - sizes + anchors] = True
    try:
        smaller = without_states(restrict(graph, np.ones(len(kept), dtype=bool)), kept, anchors).graph
    except ValueError:
        return
    if smaller.constant > -np.inf:
        ours, truth = (true_z(each) * arb(each.constant).exp() for each in (smaller, graph))
        assert not truth > ours * arb(smaller.error).exp()
    else:
        assert true_z(graph) == 0


def test_dropped_states_are_charged_tightly():
    """(M13)"""
    graph = graph_of([3, 2], [((0,), [0, -20, -1]), ((0, 1), [[0, 0], [5, 5], [0, 0]])])
    whole, anchors = restrict(graph, np.ones(5, dtype=bool)), np.zeros(2, dtype=int)
    smaller = without_states(whole, np.array([True, False, True, True, True]), anchors)
    assert_within(true_z(smaller.graph), true_z(graph), min(smaller.graph.error, 1.01 * math.exp(-15)))
    assert without_states(smaller, np.ones(4, dtype=bool), anchors).graph.error >= smaller.graph.error
    with pytest.raises(ValueError, match="anchor is dropped"):
        without_states(whole, np.array([False, True, True, True, True]), anchors)


def test_ratios_allow_for_rounding_and_zeros():
    """(M12): every addition rounds down."""
    graph = graph_of([2], [((0,), [0, term]) for term in (2.0**60, 40.0, 40.0)])
    exact = 2**60 + 80
    assert Fraction(log_ratios(graph, np.array([0]))[1]) >= exact
    blocked = graph_of([2, 2], [((0, 1), [[0, -np.inf], [-50, -50]])])
    assert log_ratios(blocked, np.zeros(2, dtype=int))[1] == np.inf


def test_anchors_that_would_index_as_a_mask_are_refused():
    """(M12): the first variable's ratios would be taken against its state 0."""
    graph = graph_of([2, 2], [((0,), [50, 0]), ((1,), [0, 0])])
    with pytest.raises(ValueError, match="no state"):
        log_ratios(graph, np.array([True, True]))
