"""Outward rounding and intersection, against rational arithmetic."""

import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ttz.core.proof.interval import ZERO_WEIGHT, Interval

FLOATS = st.floats(allow_nan=False, allow_infinity=False)


@given(FLOATS, FLOATS, FLOATS.map(abs))
def test_a_shift_rounds_outward(value, constant, error):
    lower, upper = Interval(value, value).shifted(constant, error)
    total = Fraction(value) + Fraction(constant)
    assert lower <= total - Fraction(error) and total + Fraction(error) <= upper


@pytest.mark.parametrize("value", [1e308, -1e308])
def test_an_overflow_claims_nothing(value):
    lower, upper = Interval(value, value).shifted(value)
    assert lower <= 2 * Fraction(value) <= upper


@given(st.lists(st.floats(-1e100, 1e100)))
def test_a_sum_rounds_outward(values):
    lower, upper = Interval.sum(Interval(value, value) for value in values)
    assert lower <= sum(map(Fraction, values)) <= upper


def test_a_weight_of_zero_absorbs_the_rest():
    assert Interval.sum([Interval(), ZERO_WEIGHT]) == Interval().shifted(-math.inf) == ZERO_WEIGHT
    assert ZERO_WEIGHT.width == 0


def test_intersection_keeps_the_tighter_sides_and_refuses_a_contradiction():
    assert Interval(0, 2) & Interval(lower=1) == (1, 2)
    for other in (Interval(3, 4), Interval(math.nan, 1)):
        with pytest.raises(AssertionError, match="exclude each other"):
            Interval(0, 2) & other
