"""Each step of the mean-field bound obeys its own inequality, and no proposal makes the bound false."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import ttz
from tests.engines.estimators.proof.exactly import MP, fractions, precise, spoil_log
from tests.oracles import true_log_z
from ttz.engines.estimators.proof import mean_field
from ttz.engines.estimators.proof.mean_field import drift, entropies, normalise, proved_lower_bound, slabs, table_means
from ttz.engines.estimators.proof.sums import enclose_sum
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.testing import mrfs

HOSTILE = st.sampled_from([0.0, 1.0, -1.0, -1e-3, 5e-324, 1e-200, 1.7e308, math.inf, math.nan]) | st.floats(0, 1)


def graph_of(*args, **options):
    return FactorGraph.from_model(ttz.MRF(*args, **options))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_sum_is_rounded_outward(sign):
    lower, upper = enclose_sum([np.array([1.0, sign * 1e-30])], 0.0)
    assert lower <= 1 + sign * Fraction(1e-30) <= upper and upper - lower < 1e-14


def test_a_sum_covers_its_error_and_the_second_order_of_that():
    lower, upper = enclose_sum([np.array([1.0])], 0.1)
    assert lower <= 1 - 0.1 * (1 + 1e-4) and 1 + 0.1 * (1 + 1e-4) <= upper < 1.11


@pytest.mark.parametrize("term, error", [(math.nan, 0.0), (1e308, 0.0), (1.0, math.nan)])
def test_a_sum_that_is_no_number_bounds_nothing(term, error):
    assert enclose_sum([np.array([term, term])], error) == (-math.inf, math.inf)


def test_drift():
    """Each small weight is lost when it is added to the first."""
    weights = np.full((500, 2), 2.0**-53)
    weights[0] = 1.0
    assert drift(500) / 2 < abs(fractions(normalise(weights)[:, 0]).sum() - 1) <= drift(500)


def assert_entropy_is_covered(column, drift):
    values, error = entropies(np.column_stack([column, column]), drift)
    total, (distinct, counts) = fractions(column).sum(), np.unique(column[column > 0], return_counts=True)
    shares = [precise(Fraction(p) / total) for p in distinct]
    truth = -sum(int(count) * p * MP.log(p) for count, p in zip(counts, shares, strict=True))
    assert abs(precise(values[0]) - truth) <= 1.001 * error / 2


@pytest.mark.parametrize("column", [np.full(1024, 2.0**-10), np.array([1.0, 0.0])], ids=["flat", "sharp"])
def test_entropy_of_a_column_that_has_drifted(column):
    assert_entropy_is_covered(column * (1 - 2.0**-20), 2.0**-20)


def test_entropy_under_a_poor_logarithm(monkeypatch):
    spoil_log(monkeypatch)
    assert_entropy_is_covered(np.array([0.5, 0.5]), 0.0)


def test_entropy_of_a_long_column():
    assert_entropy_is_covered(np.full(4096, 2.0**-12), 0.0)


@pytest.mark.parametrize("cancel", [False, True])
def test_a_long_mean(cancel):
    table = np.full((2, 4096), 0.1)
    table[:, -1] -= cancel * 409.6
    values, error = table_means(table, [np.full((4096, 2), 2.0**-12)], 0.0)
    assert 0 < abs(Fraction(values[0]) - fractions(table[0]).sum() / 4096) <= error / 2


def test_a_mean_under_marginals_that_have_drifted():
    marginal = np.full((2, 1), 0.5 + 2.0**-21)
    values, error = table_means(np.full((1, 2, 2), 7.0), [marginal, marginal], 2.0**-19)
    assert abs(values[0] - 7) <= 1.001 * error


@pytest.mark.parametrize("log_weight", [0.0, 1e3])
def test_the_bound_passes_the_drift_on_and_subtracts_its_errors(monkeypatch, log_weight):
    """With columns that sum to 1 + 1e-6, the entropy and the mean both come out above the truth."""
    monkeypatch.setattr(mean_field, "normalise", lambda weights: weights / weights.sum(axis=0) * (1 + 1e-6))
    monkeypatch.setattr(mean_field, "drift", lambda size: 1e-6)
    lower = proved_lower_bound(graph_of([64], [((0,), np.full(64, log_weight))], log=True), np.ones(64))
    assert 0 < math.log(64) + log_weight - lower < 1e-2


def test_a_zero_counts_even_where_its_probability_underflows():
    graph = graph_of([2, 2], [((0, 1), [[1, 1], [1, 0]])])
    assert proved_lower_bound(graph, np.array([1, 1e-200, 1, 1e-200])) == -math.inf
    assert proved_lower_bound(graph, np.array([1.0, 1, 1, 0])) == pytest.approx(math.log(2))


@pytest.mark.parametrize("weights", [(2, -1), (1.7e308, 1.7e308), (0, 0), (1, math.nan), (1, math.inf)], ids=str)
def test_weights_that_are_no_distribution_bound_nothing(weights):
    graph = graph_of([2], [((0,), [-10.0, -100.0])], log=True)
    assert proved_lower_bound(graph, np.array(weights, dtype=float)) == -math.inf


@settings(max_examples=100)
@given(mrfs(), st.data())
def test_any_proposal_gives_a_bound(model, data):
    graph = FactorGraph.from_model(model)
    size = int(graph.cardinalities.sum())
    wild = np.exp(np.random.default_rng(data.draw(st.integers(0, 99))).uniform(-300, 300, size))
    for weights in (wild, data.draw(arrays(float, size, elements=HOSTILE))):
        assert proved_lower_bound(graph, weights) + graph.constant <= true_log_z(model) + graph.error + 1e-15


@pytest.mark.parametrize("shape", [(1,), (23,), (3, 2), (2, 5, 3), (1, 2, 2, 2, 2), (2, 17, 2)], ids=str)
def test_slabs_are_small_and_hold_each_entry_once(monkeypatch, shape):
    monkeypatch.setattr(mean_field, "_SLAB_ENTRIES", 7)
    seen = np.zeros(shape, dtype=int)
    for box in slabs(shape):
        seen[box] += 1
        assert seen[box].size <= 7
    assert (seen == 1).all()


def test_slabs_do_not_change_the_bound(monkeypatch):
    rng = np.random.default_rng(0)
    graph, weights = graph_of([3, 5, 4], [((2, 0, 1), rng.random((4, 3, 5))) for _ in range(2)]), rng.random(12)
    whole = proved_lower_bound(graph, weights)
    monkeypatch.setattr(mean_field, "_SLAB_ENTRIES", 4)
    assert proved_lower_bound(graph, weights) == pytest.approx(whole, abs=1e-13)
