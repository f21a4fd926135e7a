"""Each step of the bounds on a mean obeys its own inequality, and no choice of steps makes them false."""

import itertools
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ttz
from tests.engines.estimators.proof.exactly import MP, fractions, precise
from ttz.core.proof.interval import Interval
from ttz.engines.observables.proof.cases import cases, log_of_sum
from ttz.engines.observables.proof.means import energy_interval, log_weight_range, mean_interval
from ttz.engines.observables.proof.slopes import CurvePoint, entropy, secant, slope
from ttz.engines.observables.proof.tilts import place, scaled, tilted, value_range
from ttz.graph.proof.factor_graph import FactorGraph

SIZES = [2, 3, 2]
STATES = list(itertools.product(*map(range, SIZES)))


def graph_of(factors, constant=0.0, error=0.0):
    graph = FactorGraph.from_model(ttz.MRF(SIZES, factors, log=True))
    return replace(graph, constant=constant, error=error)


def random_graph(seed, scopes, scale=1.0, **more):
    rng = np.random.default_rng(seed)
    return graph_of([(scope, scale * rng.standard_normal([SIZES[v] for v in scope])) for scope in scopes], **more)


def log_weights(graph):
    """Every state's log weight, exactly."""
    entries = ((table[tuple(state[v] for v in scope)] for scope, table in graph.factors()) for state in STATES)
    return np.array([sum(map(Fraction, own), Fraction(graph.constant)) for own in entries])


def observed(observable):
    stacks = [observable.stacks.get(g, 0 * group.tables) for g, group in enumerate(observable.host.groups)]
    return log_weights(observable.host.with_tables(stacks))


def point(logs, values, t, width=0.0):
    """An interval around g(t)."""
    terms = [precise(log + Fraction(t) * value) for log, value in zip(logs, values, strict=True)]
    g = float(max(terms) + MP.log(sum(MP.exp(term - max(terms)) for term in terms)))
    return CurvePoint(t, Interval(g, g).shifted(0.0, width))


def true_mean(logs, values):
    weights = [MP.exp(precise(log - max(logs))) for log in logs]
    return sum(weight * precise(value) for weight, value in zip(weights, values, strict=True)) / sum(weights)


def exact_point(t, lower, upper=None):
    return CurvePoint(t, Interval(lower, lower if upper is None else upper))


def test_terms_on_one_scope_add_up_within_the_error():
    terms = random_graph(1, [(0, 1), (1, 0), (0, 1), (2, 0), (2,)])
    observable = place(random_graph(0, [(1, 0), (2,)]), terms)
    assert 0 < np.abs(observed(observable) - log_weights(terms)).max() <= observable.error < 1e-14
    assert (log_weights(observable.host) == log_weights(random_graph(0, [(1, 0), (2,)]))).all()


def test_the_error_of_the_terms_widens_the_mean():
    observable = place(graph_of([]), graph_of([], constant=1.0, error=0.5))
    lower, upper = mean_interval(observable, [])
    assert lower <= 0.5 and upper >= 1.5


@pytest.mark.parametrize("t, factor, error", [(1e-9, 7.0, 0.0), (0.3, -0.3, 0.0), (0.3, 7.0, 0.25)])
def test_a_tilt_is_within_its_error(t, factor, error):
    """In the second case the sum cancels, so that only the product's rounding is left."""
    terms = random_graph(1, [(0, 1)])
    observable = place(terms.with_tables([factor * terms.groups[0].tables], error=error), terms)
    found = tilted(observable, t)
    gaps = log_weights(found) - log_weights(observable.host) - Fraction(t) * observed(observable)
    assert 0 < np.abs(gaps).max() <= Fraction(found.error) - Fraction(error)


def test_products_that_underflow():
    graph = graph_of([((0,), [2e-304, 2e-304])] * 20)
    found = scaled(graph, 1e-20)
    assert 0 < np.abs(log_weights(found) - Fraction(1e-20) * log_weights(graph)).max() <= found.error


@pytest.mark.parametrize("beta, error", [(0.3, 0.0), (-7.1, 0.0), (-7.1, 0.5)])
def test_scaling_is_within_its_error(beta, error):
    graph = random_graph(0, [(0, 1), (2,)], constant=123.4, error=error)
    found = scaled(graph, beta)
    gaps = np.abs(log_weights(found) - Fraction(beta) * log_weights(graph))
    assert 0 < gaps.max() + abs(Fraction(beta)) * Fraction(error) <= found.error


@pytest.mark.parametrize("factor", [1e250, -1e250, math.nan])
def test_an_overflow_does_not_pass_for_a_zero(factor):
    graph = graph_of([((0,), [0.0, 1e100])])
    with pytest.raises(ValueError, match="must stay within"):
        scaled(graph, factor)
    with pytest.raises(ValueError, match="must stay within"):
        tilted(place(graph, graph), factor)


def test_a_beta_of_lower_precision():
    beta, graph = np.float32(1e-40), random_graph(0, [(0, 1)])
    found = scaled(graph, beta)
    assert 0 < np.abs(log_weights(found) - Fraction(float(beta)) * log_weights(graph)).max() <= float(found.error)


@pytest.mark.parametrize("beta", [0.0, -1.0])
def test_a_zero_stays_a_zero(beta):
    assert scaled(graph_of([((0,), [-np.inf, 2.0])]), beta).groups[0].tables.tolist() == [[-np.inf, 2 * beta]]


def test_the_range_is_rounded_outward():
    stack = np.array([[1.0, 2.0], [-1e-30, 1e-30]])
    lower, upper = value_range([stack])
    assert lower <= fractions(stack[:, 0]).sum() and fractions(stack[:, 1]).sum() <= upper


def test_the_range_of_the_log_weight_has_the_error_of_the_model():
    lower, upper = log_weight_range(graph_of([((0,), [-np.inf, 2.0])], 1.0, 0.5))
    assert 2.4 < lower <= 2.5 and 3.5 <= upper < 3.6


def test_a_chord_takes_the_worst_ends_and_rounds_outward():
    lower, upper = secant(exact_point(0.0, 0.0, 1.0), exact_point(10.0, 2.0, 3.0))
    assert 0.09 < lower <= Fraction(1, 10) and Fraction(3, 10) <= upper < 0.31


@pytest.mark.parametrize("log_odds", [-8, 8])
def test_a_skewed_mean_needs_the_third_derivative(log_odds):
    """A rare event has the largest third derivative that its variance allows."""
    logs, values = [Fraction(0), Fraction(log_odds)], [0, 1]
    lower, upper = slope(*(point(logs, values, t) for t in (-0.01, 0.0, 0.01)), 1.0)
    assert lower <= true_mean(logs, values) <= upper and upper - lower < 1e-7


def test_uneven_steps_get_convexity_alone():
    logs, values = [Fraction(0), Fraction(0)], [0, 1]
    lower, upper = slope(*(point(logs, values, t) for t in (-0.02, 0.0, 0.01)), 1.0)
    assert lower <= 0.5 <= upper and upper - lower < 0.01


@pytest.mark.parametrize("wide", range(3))
@pytest.mark.parametrize("side", [-1, 1])
def test_the_truth_may_be_at_either_end_of_each_point(wide, side):
    """g(t) = t / 2 exactly; one interval reaches far to one side."""
    points = [exact_point(t, *sorted([t / 2, t / 2 + side * (k == wide) / 8])) for k, t in enumerate((-0.5, 0.0, 0.5))]
    lower, upper = slope(*points, 0.5)
    assert lower <= 0.5 <= upper


def test_points_around_another_centre_are_not_used():
    observable = place(graph_of([]), graph_of([((0,), [0.0, 1.0])]))
    triple = tuple(point([Fraction(0)] * 2, [0, 1], t) for t in (2.9, 3.0, 3.1))
    assert mean_interval(observable, [triple]).lower <= 0.5
    assert energy_interval(Interval(0.0, 1.0), 0.0, [triple]).upper >= -0.5


@pytest.mark.parametrize("beta", [0.1, -0.1])
def test_entropy(beta):
    lower, upper = entropy(exact_point(beta, 5.0, 6.0), Interval(1.0, 3.0))
    ends = sorted(Fraction(beta) * energy for energy in (1, 3))
    assert lower <= 5 + ends[0] and 6 + ends[1] <= upper < lower + 1.21


def test_a_log_of_a_sum_under_a_poor_exponential(monkeypatch):
    exp = math.exp
    monkeypatch.setattr(math, "exp", lambda x: exp(x) * (1 + 6 * 2.0**-53))
    logs = [0.0, -30.0]
    lower, upper = log_of_sum([Interval(log, log) for log in logs])
    assert lower <= MP.log(sum(map(MP.exp, logs))) <= upper < lower + 1e-14


def test_the_cases_divide_the_states():
    graph = random_graph(0, [(0, 1), (1, 2)])
    found = [tuple(case.original_states(np.zeros(3, dtype=int))[:2]) for case in cases(graph, [1, 0, 1])]
    assert found == list(itertools.product(range(2), range(3)))


STEPS = st.sampled_from([0.0, -1e-3, 1e-300, 1e-9, 1e-5, 1e-2, 0.3, 50.0, 1e100])


@settings(max_examples=150)
@given(
    st.integers(0, 2**16), st.sampled_from([0.1, 3, 300]), STEPS, STEPS, st.booleans(), st.sampled_from([0, 1e-9, 1])
)
def test_any_steps_give_an_interval(seed, scale, left, right, even, width):
    graph, terms = random_graph(seed, [(0, 1), (2, 1)], scale), random_graph(seed + 1, [(1, 0), (0, 2)], constant=0.7)
    observable, logs = place(graph, terms), log_weights(graph)
    triple = tuple(point(logs, observed(observable), t, width) for t in (-right if even else -left, 0.0, right))
    lower, upper = mean_interval(observable, [triple])
    assert lower <= true_mean(logs, log_weights(terms)) <= upper
