"""The energy's moments against enumeration, and the three estimates built on them."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import gammaln

import ttz
from tests.gradients import assert_marginals_are_slopes
from tests.oracles import log_joint, true_log_z
from ttz.engines.estimators.moments.expansion import merge_rows
from ttz.engines.estimators.moments.layers import layer_moments
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models import grid, potts
from ttz.testing import mrfs

POSITIVE = mrfs(positive=True, max_states=4, temperature=(0.3, 100))
METHODS = ["sum_all", "taylor", "n_vicinity"]


def energies(model):
    """The energy of each state that agrees with the evidence; an observed variable keeps an axis of length 1."""
    joint = log_joint(list(model.cardinalities), model.factors, model.log)
    seen = model.evidence
    return -joint[tuple(slice(seen[v], seen[v] + 1) if v in seen else slice(None) for v in range(joint.ndim))]


def near(expected):
    return pytest.approx(np.asarray(expected, dtype=float), abs=1e-10, rel=1e-12)


@settings(max_examples=100)
@given(POSITIVE)
def test_mean_and_variance_equal_enumeration(model):
    details, energy = ttz.partition_function(model, "sum_all").details, energies(model)
    assert [details["energy_mean"], details["energy_variance"]] == near([energy.mean(), energy.var()])


@given(POSITIVE, st.floats(-20, 20))
def test_taylor_is_the_sum_of_the_series(model, point):
    gap = energies(model) - point
    expected = np.log((1 - gap + gap**2 / 2).sum()) - point
    assert ttz.partition_function(model, "taylor", expansion_point=point).log_z == near(expected)


@settings(max_examples=100)
@given(POSITIVE, st.integers(0, 2**16))
def test_layer_moments_equal_enumeration(model, seed):
    graph, energy = FactorGraph.from_model(model), energies(model)
    reference = np.random.default_rng(seed).integers(energy.shape)
    free = graph.cardinalities > 1
    left = (reference != np.indices(energy.shape).reshape(energy.ndim, -1).T)[:, free]
    log_choices = np.log(graph.cardinalities[free] - 1)
    adjusted = energy.ravel() + graph.constant - left @ (log_choices - log_choices.sum() / max(free.sum(), 1))
    layers = layer_moments(graph, reference)
    for k in range(free.sum() + 1):
        inside = left.sum(axis=1) == k
        chances = np.exp(left[inside] @ -log_choices)
        mean = np.average(adjusted[inside], weights=chances)
        variance = np.average((adjusted[inside] - mean) ** 2, weights=chances)
        assert [layers.means[k], layers.variances[k]] == near([mean, variance])


def test_layers_of_a_large_model_add_up_to_the_overall_moments():
    model = grid(100, J="uniform", h="uniform")
    n, details = model.n_variables, ttz.partition_function(model, "sum_all").details
    layers = layer_moments(FactorGraph.from_model(model), np.ones(n, dtype=int))
    k = np.arange(n + 1)
    assert layers.log_sizes == pytest.approx(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1))
    shares = np.exp(layers.log_sizes - n * math.log(2))
    assert shares @ (layers.variances + layers.means**2) == pytest.approx(details["energy_variance"], rel=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_zeros_that_can_be_pruned_cost_nothing(method):
    table = np.array([[1.0, 2.0], [0.0, 0.0], [3.0, 1.0]])
    whole, cut = (ttz.MRF(t.shape, [((0, 1), t)]) for t in (table, table[[0, 2]]))
    assert ttz.partition_function(whole, method).log_z == near(ttz.partition_function(cut, method).log_z)


@pytest.mark.parametrize("method", METHODS)
def test_other_zeros_are_refused(method):
    model = ttz.MRF([2, 2], [((0,), [1, 2]), ((0, 1), [[1, 1], [1, 0]])])
    with pytest.raises(ValueError, match=f"'{method}' needs finite energies, but factor 1 has a zero.*default"):
        ttz.partition_function(model, method)


@pytest.mark.parametrize(
    "name, options", [("sum_all", {}), ("taylor", {}), ("taylor", {"expansion_point": 0.7})], ids=str
)
def test_gradient(name, options):
    rng = np.random.default_rng(1)
    scopes, sizes = [(2, 0, 1), (1, 2), (2,), (3, 1), (0, 2), (4,)], np.array([2, 3, 4, 3, 2])
    factors = [(scope, rng.uniform(0.3, 2, sizes[list(scope)])) for scope in scopes]
    factors += [((2,), [1, 0, 2, 1]), ((4,), [0, 3])]
    beliefs = assert_marginals_are_slopes(ttz.MRF(sizes, factors), name, **options)
    assert beliefs.variables[5:9] == near(next(g[0] for g in beliefs.groups if g.shape[1:] == (4,)))


def test_the_reference_state_follows_pruning_and_is_checked():
    table = np.array([[1.0, 2.0], [0.0, 0.0], [3.0, 1.0]])
    model = ttz.MRF([3, 2], [((0, 1), table)])
    result = ttz.partition_function(model, "n_vicinity", reference=[2, 0])
    assert result.details["reference_energy"] == near(-math.log(3))
    for reference, message in (([1, 0], "variable 0 in state 1"), ([0, 2], "variable 1 in state 2"), ([0], "has 1")):
        with pytest.raises(ValueError, match=message):
            ttz.partition_function(model, "n_vicinity", reference=reference)


@pytest.mark.parametrize("beta", [10, 1e6, 1e100])
def test_truncation_finds_the_ground_state_of_a_cold_model(beta):
    model = potts(3, h="uniform", beta=beta)
    assert ttz.partition_function(model, "n_vicinity").log_z == pytest.approx(float(true_log_z(model)), rel=0.06)


def test_keys_too_long_for_one_integer_merge_rightly():
    keys = np.random.default_rng(0).integers(0, 2**28, (20, 7))
    keys[1, 1:] = keys[0, 1:]
    distinct, sums, places = merge_rows(np.tile(keys, (3, 1)), np.ones(60))
    assert sums.tolist() == [3] * 20 and np.array_equal(distinct[places[:20]], keys)
