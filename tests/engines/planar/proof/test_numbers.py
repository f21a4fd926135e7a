"""(P10) to (P12), in rational arithmetic."""

import threading
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx

from tests.engines.planar.proof.exactly import fractions
from ttz.core.proof.checks import NoProofError
from ttz.engines.planar.proof.numbers import (
    BASE,
    ENTRY_ERROR,
    FixedPoint,
    Floats,
    ball_precision,
    carried,
    over_diagonal,
)


def subtraction_errors(numbers, matrix, first, second):
    """The true sum of each row's errors, and its bound."""
    half = fractions(first).T @ fractions(second)
    exact = fractions(matrix) - (half - half.T)
    bounds = numbers.subtract(matrix, first, second)
    assert (matrix == -matrix.transpose(0, 2, 1)).all()
    return np.abs(fractions(matrix) - exact).sum(axis=1) * 2**numbers.bits, bounds


@pytest.mark.parametrize("numbers", [Floats(), FixedPoint(2), FixedPoint(7)])
def test_the_entries_are_within_their_error(numbers):
    pairs, tops = np.random.default_rng(0).integers(41, size=(300, 2)), range(-20, 21)
    with ctx.workprec(300):
        found = fractions(numbers.products([arb(top) / 21 for top in tops], pairs))
    exact = np.array([Fraction(top, 21) for top in tops])[pairs].prod(axis=1)
    assert np.abs(found - exact).max() * 2**numbers.bits <= ENTRY_ERROR


def test_a_vague_weight_is_refused():
    with pytest.raises(NoProofError, match="working precision"):
        Floats().products([arb(0.5, 1e-10)], np.zeros((1, 2), int))


def test_another_thread_does_not_change_the_precision():
    before, has_entered, may_leave = ctx.prec, threading.Event(), threading.Event()

    def other():
        with ball_precision(53):
            has_entered.set()
            may_leave.wait()

    thread = threading.Thread(target=other)
    with ball_precision(500):
        thread.start()
        has_entered.wait(0.1)
        within = ctx.prec
    may_leave.set()
    thread.join()
    assert within >= 500 and ctx.prec == before


def test_the_subtraction_of_floats_is_covered():
    rng = np.random.default_rng(0)
    matrix = 1e6 * rng.normal(size=(6, 6))
    errors, bounds = subtraction_errors(Floats(), (matrix - matrix.T)[None], *rng.normal(size=(2, 1, 5, 6)))
    assert (errors <= bounds).all() and (bounds < 100 * errors).all()


def test_a_product_of_floats_that_cancels_is_covered():
    """P is symmetric but for its rounding, so the result is tiny, and all its error is that of the product."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 1, 20, 6))
    a[0, 0, 0] = b[0, 0, 0] = 1e9
    first, second = np.concatenate([a, b], axis=1), np.concatenate([b, a], axis=1)
    errors, bounds = subtraction_errors(Floats(), np.zeros((1, 6, 6)), first, second)
    assert errors.any() and (errors <= bounds).all()


def test_the_leading_bits_of_floats_are_multiplied_exactly():
    """All terms are large and of one sign, and the matrix cancels them, so that little else is charged."""
    first, second = np.random.default_rng(0).uniform(0.5, 1, size=(2, 1, 60, 4))
    second[..., 0] *= -1
    half = first[0].T @ second[0]
    errors, bounds = subtraction_errors(Floats(), (half - half.T)[None], first, second)
    assert (errors <= bounds).all() and bounds.max() < 1


@pytest.mark.parametrize(("limbs", "count"), [(2, 3), (5, 4), (8, 300)])
def test_the_subtraction_in_fixed_point_is_covered(limbs, count):
    """The limbs are odd and nearly as large as allowed, with the signs that make all terms add up."""
    first, second = BASE / 2 - 1 - 2.0 * np.random.default_rng(0).integers(999, size=(2, limbs, count, 2))
    first[0], second[0] = first[0] % 3, second[0] % 3
    second[..., 0] *= -1
    errors, bounds = subtraction_errors(FixedPoint(limbs), np.zeros((limbs, 2, 2)), first, second)
    assert (errors <= bounds).all() and (bounds < 5 * errors).all()


def test_long_sums_in_fixed_point_stay_exact():
    """Only limb 1 is used, so nothing is left out, and the result must be exact."""
    first, second = np.zeros((2, 4, 5000, 2))
    first[1], second[1] = BASE / 2 - 1 - np.random.default_rng(0).integers(999, size=(2, 5000, 2))
    second[..., 0] *= -1
    assert not subtraction_errors(FixedPoint(4), np.zeros((4, 2, 2)), first, second)[0].any()


def test_numbers_too_large_to_be_exact_are_refused():
    numbers, rows = FixedPoint(2), np.zeros((2, 1, 2))
    with pytest.raises(NoProofError, match="too large"):
        numbers.subtract(np.array([np.zeros((2, 2)), [[0, 2.0**53], [-(2.0**53), 0]]]), rows[:, :0], rows[:, :0])
    assert numbers.holds(np.full(2, BASE / 2))
    assert not any(numbers.holds(np.array([x])) for x in (0.5, BASE / 2 + 1, np.nan))
    assert not any(Floats().holds(np.array([x])) for x in (1e200, np.nan))


def test_rows_over_their_diagonal_are_accurate_at_any_scale():
    rows = carried(np.random.default_rng(0).integers(-(2**21), 2**21, size=(80, 3, 5)).astype(float))
    rows[:70, 1], rows[:2, 2, 2] = 0, 0
    exact = fractions(rows) / fractions(rows).diagonal()[:, None]
    assert np.abs(fractions([over_diagonal(rows)]) / exact - 1).max() * 2**53 <= 7 * 80
