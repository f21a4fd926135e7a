"""The bounds on any state's weight under hostile proposals, and each of their equations in ball arithmetic."""

import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import entr, softmax

from tests.engines.contraction.proof.test_summation import graph_of, in_turn, trees
from tests.engines.minibucket.proof.test_rules import SEEDS, tangled
from tests.graph.balls import all_states, ball, log_weight, wide_balls  # noqa: F401
from tests.oracles import log_joint
from ttz.core.budget import Budget
from ttz.core.proof.floats import UNIT
from ttz.engines.best_state.proof.cooling import Cooling
from ttz.engines.best_state.proof.dual import _remaining_peaks, dual_bound, peak_bound
from ttz.engines.best_state.proof.max_product import Maximisation
from ttz.engines.contraction.proof.steps import Contraction, TensorNetwork
from ttz.engines.transfer.method import METHOD
from ttz.engines.transfer.options import TTOptions
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models import grid

SCALES = st.sampled_from([1e-300, 1e-9, 1.0, 1e17, 1e250])


def assert_above_all(upper, graph):
    factors = list(graph.factors())
    weights = (log_weight(factors, state) for state in all_states(graph.cardinalities))
    assert not math.isnan(upper)
    assert not any(weight is not None and weight > ball(upper) for weight in weights)


def by_contraction(graph, contraction):
    return Maximisation(graph, contraction).of_all(lambda step: None, lambda step, tensor: None)[0]


@settings(max_examples=80)
@example(0, 1.0, 0, math.nan)
@example(0, 1.0, 0, 1.7e308)
@given(SEEDS, SCALES, st.sampled_from([0, 0.2]), st.floats() | SCALES)
def test_any_shifts_give_a_bound(seed, scale, zeros, size):
    rng = np.random.default_rng(seed)
    graph = tangled(rng, scale, zeros)
    shifts = [[size * rng.uniform(-1, 1, (len(g.tables), d)) for d in g.tables.shape[1:]] for g in graph.groups]
    assert_above_all(dual_bound(graph, shifts), graph)
    assert_above_all(peak_bound(graph), graph)


@settings(max_examples=60)
@given(SEEDS, SCALES, st.sampled_from([0, 0.2]), st.data())
def test_any_tree_and_slices_give_a_bound(seed, scale, zeros, data):
    graph = tangled(np.random.default_rng(seed), scale, zeros)
    network = TensorNetwork.of(graph)
    assert_above_all(by_contraction(graph, Contraction(network, *data.draw(trees(network)))), graph)


@pytest.mark.parametrize(("entry", "shifts"), [(0.99 * UNIT, (-1.0, 1.0)), (1.0, (-0.99 * UNIT, 0.0))])
def test_what_is_left_of_a_table_is_rounded_up(entry, shifts):
    (peak,) = _remaining_peaks(np.full((1, 2, 2), entry), [np.full((1, 2), shift) for shift in shifts])
    assert ball(peak) > ball(entry) - sum(map(ball, shifts))


def test_shifts_in_single_precision_keep_their_allowance():
    """The first shift swallows the small ones, and the last cancels it."""
    graph = graph_of([2] * 8, [(tuple(range(8)), np.zeros([2] * 8))])
    shifts = [[np.full((1, 2), shift, np.float32) for shift in (-1, *[-0.99 * UNIT] * 6, 1)]]
    with np.errstate(over="ignore"):
        assert_above_all(dual_bound(graph, shifts), graph)


def test_a_variables_sum_is_rounded_up():
    graph = graph_of([2], [((0,), [entry] * 2) for entry in (1.0, *[0.99 * UNIT] * 50, -1.0)])
    assert_above_all(dual_bound(graph, [[]]), graph)


def test_the_last_sums_are_rounded_up():
    many = graph_of([2] * 2, [((0,), [1.0, 1.0]), ((1,), [1e-17] * 2)])
    assert_above_all(peak_bound(many), many)
    assert_above_all(by_contraction(many, in_turn(many)), many)


def test_each_step_of_max_product_is_rounded_up():
    rng = np.random.default_rng(0)
    for depths in rng.uniform(0.5, 1, (30, 2)):
        tables = [[0.0, -depths[0]], [0.0, -depths[1]], [-np.inf, depths.sum()]]
        graph = graph_of([2], [((0,), table) for table in tables])
        assert_above_all(by_contraction(graph, in_turn(graph)), graph)


def test_cooling_is_exact_or_refused():
    graph = graph_of([2], [((0,), [0.1, -np.inf])])
    assert Cooling(graph, 40).graph.groups[0].tables.tolist() == [[0.1 * 2**40, -np.inf]]
    assert Cooling(graph, 900).bound(1e-300) > 0
    assert Cooling(graph, -3).graph.groups[0].tables.tolist() == [[0.1 / 8, -np.inf]]
    assert 8 <= Cooling(graph, -3).bound(1.0) < 8 + 1e-14
    with pytest.raises(ValueError, match="must not round"):
        Cooling(graph_of([2], [((0,), [0.0, 5e-324])]), -1)
    for bits, entry in [(-601, 1.0), (-8, -1e306), (100, -1e290)]:
        with pytest.raises(ValueError, match="within range"):
            Cooling(graph_of([2], [((0,), [0.0, entry])]), bits)


@pytest.mark.parametrize("bits", [-2, 0, 3, 5])
def test_a_cold_sweep_is_above_the_best_by_at_most_the_entropy(bits):
    graph = FactorGraph.from_model(grid(4, J="gaussian", h="uniform", rng=bits + 2))
    weights = log_joint(list(graph.cardinalities), list(graph.factors()), log=True).ravel().astype(float)
    cooling = Cooling(graph, bits)
    found = METHOD.solve(cooling.graph, TTOptions(tol=1e-3), Budget())
    room = (entr(softmax(weights * 2.0**bits)).sum() + found.width) / 2.0**bits
    assert found.width <= 1e-3
    assert weights.max() <= cooling.bound(found.upper) <= weights.max() + room + 1e-12
