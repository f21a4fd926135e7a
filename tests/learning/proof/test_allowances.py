"""Each inequality of docs/proofs/likelihood.md in exact arithmetic, on inputs that make its rounding add up."""

import itertools
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.oracles import log_joint
from ttz.core.proof.interval import Interval
from ttz.learning.proof.bound import (
    Clamps,
    crude_log_likelihood,
    mean_log_likelihood,
    total_log_likelihood,
    weighted_sum,
)
from ttz.learning.proof.layout import HIDDEN, Layout
from ttz.learning.proof.tables import Contributions

U = Fraction(1, 2**53)
QUICK = settings(max_examples=60, derandomize=True, deadline=None)
HOSTILE = st.builds(math.ldexp, st.floats(-2, 2), st.sampled_from([0, 0, 1, -53, 53, 150, -150, -540, -1060]))


def contributions(values, n=1):
    """Each of ``values``, with an input and a weight of its own, adds to state 0 of each of n variables."""
    layout, places = Layout(np.full(n, 2), [np.arange(n)[:, None]]), np.tile(np.arange(len(values)), n)
    return Contributions(layout, np.repeat(layout.starts, len(values)), places, places, np.tile(values, n))


def error_and_bound(values, inputs, weights, n=1):
    """The true error in the log weight of the state (0, ..., 0), and the bound on it."""
    parts, arguments = contributions(values, n), (np.array(weights, dtype=float), np.array([inputs], dtype=float))
    exact = n * sum(math.prod(map(Fraction, three)) for three in zip(values, inputs, weights, strict=True))
    computed = sum(map(Fraction, parts.entries(*arguments)[0, ::2].tolist()))
    return abs(computed - exact), Fraction(float(parts.errors(*arguments)[0]))


def test_sums_that_all_round_one_way():
    error, bound = error_and_bound([1.0] * 60, [1.0] * 60, [1.0] + [2.0**-53] * 59, n=7)
    assert 7 * 50 * U < error <= bound < 7 * 62 * U


def test_both_products_round():
    triples = 1 + np.random.default_rng(0).random((200, 3, 1)) / 20
    ratios = [error / bound for error, bound in itertools.starmap(error_and_bound, triples.tolist())]
    assert 0.6 < max(ratios) <= 1


def test_cancellation_is_charged_by_magnitude():
    error, bound = error_and_bound([1.0] * 3, [1.0] * 3, [1e17, 1.0, -1e17])
    assert 1 == error <= bound


def test_second_order_terms_are_covered():
    assert error_and_bound([1.0] * 3, [1.0] * 3, [1.0] * 3)[1] >= 3 * ((1 + U) ** 4 - 1)


@pytest.mark.parametrize("triple", [(1e-200, 1e-200, 1e300), (1e-200, 1.0, 1e-200)], ids=["magnified", "last"])
def test_a_product_that_underflows(triple):
    error, bound = error_and_bound(*([number] for number in triple))
    assert 0 < error <= bound


@pytest.mark.parametrize("weights", [[1e299, 0], [9e149, 9e149], [1e308, -1e308]])
def test_tables_beyond_the_engines_range_are_refused(weights):
    with pytest.raises(ValueError, match="beyond the limit"):
        error_and_bound([1.0, 1.0], [1.0, 1.0], weights)


@QUICK
@given(st.lists(st.tuples(HOSTILE, HOSTILE, HOSTILE), min_size=1, max_size=6))
def test_tables_from_any_numbers(triples):
    error, bound = error_and_bound(*zip(*triples, strict=True), n=2)
    assert error <= bound


def encloses(interval, exact):
    return Fraction(interval.lower) <= exact <= Fraction(interval.upper)


def check_weighted_sum(counts, numbers):
    found = weighted_sum(np.array(counts), (np.array(numbers), np.array(numbers)))
    assert encloses(found, sum(count * Fraction(number) for count, number in zip(counts, numbers, strict=True)))


@pytest.mark.parametrize("sign", [1, -1])
def test_products_that_cancel_in_a_weighted_sum(sign):
    check_weighted_sum([3, 1] * 20, [sign * 0.1, -sign * (3 * 0.1)] * 20)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_sum_of_the_products_is_rounded_outward(sign):
    """The products' own steps hide this rounding from the exact total, so compare with the stepped products."""
    numbers = sign * np.array([1.0, 2.0**-60])
    found = weighted_sum(np.ones(2), (numbers, numbers))
    for direction in (-math.inf, math.inf):
        assert encloses(found, sum(map(Fraction, np.nextafter(numbers, direction).tolist())))


@QUICK
@given(st.lists(st.tuples(st.integers(0, 2**40), HOSTILE), min_size=1, max_size=6))
def test_weighted_sums_of_any_numbers(pairs):
    check_weighted_sum(*zip(*pairs, strict=True))


def test_an_unknown_number_counts_only_if_it_is_used():
    bounds = np.array([1.0, -math.inf]), np.array([2.0, math.inf])
    assert weighted_sum(np.array([1, 0]), bounds).width < 1.01 and weighted_sum(np.ones(2), bounds) == Interval()


@pytest.mark.parametrize("shift", [0.25, -0.25])
def test_the_tables_error_meets_both_the_example_and_z(shift):
    """The example weighs e^-50 and all else 1. The true tables move the one up and the other down."""
    log_z = math.log1p(math.exp(-50))
    bounds = np.array([log_z - 1e-9]), np.array([log_z + 1e-9])
    found = total_log_likelihood([Interval(-150.0, -150.0)], np.array([3]), bounds, np.array([0.25]))
    assert found.lower <= 3 * (-50 + shift - np.logaddexp(-50 + shift, -shift)) <= found.upper < found.lower + 3.01


def test_each_end_takes_the_far_end_of_ln_z():
    found = total_log_likelihood([Interval(0.0, 0.0)], np.array([1]), (np.array([2.0]), np.array([5.0])), np.zeros(1))
    assert found == pytest.approx((-5, -2))


@pytest.mark.parametrize(("height", "error"), [(0.0, 0.0), (40.0, 0.0), (0.0, 40.0)])
def test_the_crude_bound_holds_for_the_least_likely_state(height, error):
    """State 0 of each variable lies ``height`` below the others, and the true tables move it further off."""
    for states in range(2, 30):
        layout = Layout(np.array([states, states]), [np.array([[0], [1]])])
        entries = np.tile(np.r_[-height / 2, np.full(states - 1, height / 2)], (1, 2))
        found = crude_log_likelihood(layout, entries, np.ones(1), np.array([error]))
        with mpmath.workdps(50):
            truth = -2 * mpmath.log(1 + (states - 1) * mpmath.exp(height + error))
            assert truth - 2 < found.lower <= truth


def test_the_crude_bound_covers_its_own_arithmetic():
    """Each small range is lost when it is added to the large one."""
    layout, small = Layout(np.full(7, 2), [np.arange(7)[:, None]]), 2.0**47 * 0.99
    entries = np.array([[0, 2.0**100, *[0, small] * 6]])
    assert -Fraction(crude_log_likelihood(layout, entries, np.ones(1), np.zeros(1)).lower) > 2**100 + 6 * int(small)


def test_the_mean_is_rounded_outward():
    for total, count in itertools.product(-1 - np.arange(30) / 7, (3, 7, 49)):
        part = [Interval(total, total)]
        assert all(encloses(mean_log_likelihood(part, count), Fraction(end) / count) for end in Interval.sum(part))


@QUICK
@given(st.data())
def test_the_layout_and_its_clamps_select_the_right_entries(data):
    counts = np.array(data.draw(st.lists(st.integers(2, 3), min_size=3, max_size=4)))
    orders = data.draw(
        st.lists(st.tuples(st.permutations(range(len(counts))), st.integers(1, 3)), min_size=1, max_size=4)
    )
    layout = Layout(counts, [np.array([order[:arity]]) for order, arity in orders])
    entries = np.random.default_rng(0).integers(2**40, size=layout.size).astype(float)
    joint = log_joint(counts, layout.model(entries).factors, log=True)
    states = np.array(list(np.ndindex(*counts)))
    assert (entries[layout.selected(states)].sum(axis=1) == joint.ravel()).all()

    shown, clamps = np.array([data.draw(st.integers(HIDDEN, count - 1)) for count in counts]), Clamps(layout)
    row, factors = iter(clamps.entries(entries[None], shown[None])[0]), []
    for group in clamps.structure.groups:
        for scope, table in zip(group.scopes.tolist(), group.tables, strict=True):
            factors.append((scope, np.fromiter(row, float, table.size).reshape(table.shape)))
    agreeing = ((states == shown) | (shown == HIDDEN)).all(axis=1)
    assert (log_joint(counts, factors, log=True).ravel() == np.where(agreeing, joint.ravel(), -math.inf)).all()
