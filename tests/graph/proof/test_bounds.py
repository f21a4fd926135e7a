"""The crude bounds and the sums that all mini-bucket bounds use, in ball arithmetic."""

import math

import numpy as np
import pytest
from flint import arb
from hypothesis import given
from hypothesis import strategies as st

from tests.engines.contraction.proof.test_summation import graph_of
from tests.graph.balls import ball, ball_log_z, holds, log_sum, wide_balls  # noqa: F401
from ttz.core.proof.floats import UNIT
from ttz.graph.proof.bounds import crude_bounds, enclose_sum, log_counts, power_sum, state_lower
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.testing import mrfs


def lossy_sum(first, count):
    """A table plus ``count`` - 1 others that rounding swallows: the computed sum, and the true one."""
    small = -0.99 * UNIT
    assert (first + small == first).all()
    return first.copy(), [ball(entry) + (count - 1) * ball(small) for entry in first]


@given(mrfs(max_variables=6), st.sampled_from([1e-9, 1.0, 1e18, 1e250]), st.randoms(use_true_random=False))
def test_crude_bounds_and_any_state_hold(model, scale, random):
    graph = FactorGraph.from_model(model)
    graph = graph.with_tables([scale * group.tables for group in graph.groups])
    (lower, upper), truth = crude_bounds(graph)[0], ball_log_z(graph)
    assert holds(lower, truth, upper)
    assert holds(state_lower(graph, np.array([random.randrange(d) for d in graph.cardinalities], int)), truth, upper)


def test_crude_bounds_are_tight_where_they_can_be():
    fields = np.random.default_rng(0).normal(size=(6, 3))
    graph = graph_of([3] * 6, [((v,), field) for v, field in enumerate(fields)])
    assert crude_bounds(graph)[0].upper == pytest.approx(float(ball_log_z(graph)), abs=1e-11)
    assert crude_bounds(graph_of([3, 3], [((0, 1), np.ones((3, 3)))]))[0].width < 1e-12


def test_a_mean_that_rounds_up_is_no_lower_bound():
    """The tables cancel, so Jensen's inequality is an equality, and only rounding is left."""
    rng = np.random.default_rng(0)
    for _ in range(20):
        tables = rng.integers(2**51, size=(2, 64))
        tables = np.concatenate([tables, -tables], axis=1)[:, rng.permutation(128)]
        graph = graph_of([128], [((0,), table) for table in (*tables, -tables.sum(axis=0))])
        assert holds(crude_bounds(graph)[0].lower, ball_log_z(graph), math.inf)


@pytest.mark.parametrize(("side", "weight"), [(1, 1.0), (-1, 1.0), (1, 0.003), (-1, -0.5), (-1, 300.0)])
def test_a_power_sum_is_rounded_outward(side, weight):
    rng = np.random.default_rng(0)
    near_zero = [abs(weight) * np.log(rng.dirichlet([1, 1, 1])) for _ in range(20)]
    cases = [(table, list(map(ball, table)), 1) for table in near_zero + list(-1e6 * rng.random((20, 3)))]
    for table, exact, inputs in [*cases, (*lossy_sum(np.array([-1.0, -1.5]), 10**6), 10**6)]:
        found = ball(power_sum(table[:, None].copy(), weight, inputs, side)[0])
        assert side * (found - weight * log_sum(entry / weight for entry in exact)) > 0


def test_a_sum_is_enclosed():
    terms = np.array([1.0, *[0.99 * UNIT] * 100, -1.0])
    assert holds(enclose_sum(terms).lower, sum(map(ball, terms)), enclose_sum(terms).upper)


def test_a_count_of_states_is_enclosed():
    lower, upper = log_counts(np.array([3] * 1000 + [1, 7]))
    assert holds(lower, 1000 * arb(3).log() + arb(7).log(), upper)


def test_log_weights_that_could_overflow_and_states_that_do_not_exist_are_refused():
    with pytest.raises(ValueError, match="add up to at most"):
        crude_bounds(graph_of([2], [((0,), [-1e308, -1e308])] * 2))
    with pytest.raises(ValueError, match="one of its state numbers"):
        state_lower(graph_of([2], [((0,), [0, 1])]), np.array([-1]))


def test_a_variable_that_others_determine_adds_nothing_to_the_upper_bound():
    either = np.where(np.indices((2, 2, 2))[:2].any(axis=0) == np.indices((2, 2, 2))[2], 0.0, -np.inf)
    graph = graph_of([2] * 6, [((0, 1, 3), either), ((3, 2, 4), either), ((4, 0, 5), either)])
    assert holds(-math.inf, ball_log_z(graph), upper := crude_bounds(graph)[0].upper)
    assert upper == pytest.approx(3 * math.log(2))


@pytest.mark.parametrize("table", [[[0, -np.inf], [-np.inf, 0]], [[0, 0], [-np.inf, 0]]])
def test_variables_do_not_determine_each_other_in_a_circle_or_by_some_states_alone(table):
    graph = graph_of([2, 2], [((0, 1), np.array(table, float)), ((1, 0), np.array(table, float).T)])
    assert holds(-math.inf, ball_log_z(graph), crude_bounds(graph)[0].upper)
