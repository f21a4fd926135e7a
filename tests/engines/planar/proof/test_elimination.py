"""(P13) to (P19): the ball holds the Pfaffian, whatever is proposed."""

from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx

from tests.engines.planar.proof.exactly import ends_of, fractions, mp, pfaffian
from ttz.core.proof.checks import NoProofError
from ttz.engines.planar.proof import elimination
from ttz.engines.planar.proof.elimination import Factorisation, _Update, gram_above
from ttz.engines.planar.proof.numbers import ENTRY_ERROR, FixedPoint, Floats, carried
from ttz.engines.planar.steering.pivots import factor_front

KINDS = [Floats(), FixedPoint(5)]
PAIR = np.array([(0, 1)])


def honest(front, ready):
    return factor_front(front, ready, 0)


def random_matrix(numbers, rng, size=8):
    """The places and entries of a sparse matrix with a perfect matching, and that matrix in fractions."""
    upper = np.triu(rng.random((size, size)) < 0.4, 1) | np.eye(size, k=1, dtype=bool)
    places = rng.permuted(rng.permutation(size)[np.argwhere(upper)], axis=1)
    with ctx.workprec(200):
        weights = [arb(x) for x in rng.uniform(-1, 1, len(places) + 1)]
        entries = numbers.products(weights, np.arange(len(places))[:, None] + [0, 1])
    return places, entries, dense(places, entries, size)


def dense(places, entries, size):
    matrix = np.zeros((size, size), object)
    matrix[tuple(places.T)] = fractions(entries)
    return matrix - matrix.T


def careless(numbers, rng, size):
    """Proposals with errors of about this size everywhere, also where L should be zero."""

    def propose(front, ready):
        order, rows = honest(front, ready)
        noise = size * rng.normal(size=rows.shape[1:]) * (rng.random(rows.shape[1:]) < 0.5)
        noise[np.arange(1, len(noise), 2), np.arange(1, len(noise), 2)] = 0
        if numbers.limbs == 1:
            return order, rows + noise
        rows = rows.copy()
        rows[2] += np.rint(noise * 2.0**44)
        return order, carried(rows)

    return propose


@pytest.mark.parametrize("numbers", KINDS)
@pytest.mark.parametrize("noise", [0, 1e-9, 1e-3, 0.3])
def test_the_ball_holds_the_pfaffian_for_any_fronts_and_rows(numbers, noise):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        places, entries, matrix = random_matrix(numbers, rng)
        found = Factorisation(numbers, places, entries, rng.integers(5, size=8), careless(numbers, rng, noise))
        truth = pfaffian(matrix)
        for raised in (0, 9):
            ball = found.enclose(raised)[0]
            assert ball.contains(arb(truth.numerator) / truth.denominator) or noise == 0
            if noise == 0:
                lower, upper = ends_of(ball)
                assert lower <= truth <= upper and upper - lower < 2 ** (50 - numbers.bits) * abs(truth)


@pytest.mark.parametrize("numbers", KINDS)
def test_the_bounds_on_the_rows_of_e_hold(numbers):
    rng, proposed = np.random.default_rng(1), []
    places, entries, matrix = random_matrix(numbers, rng)
    for noise in (0, 1e-3):

        def propose(front, ready, noise=noise):
            proposed.append(careless(numbers, rng, noise)(front, ready))
            return proposed[-1]

        found, error = Factorisation(numbers, places, entries, np.arange(8) // 3, propose), matrix.copy()
        for front in found.fronts:
            rows = fractions(np.triu(proposed.pop(0)[1]))
            half = rows[0::2].T @ rows[1::2]
            error[np.ix_(front.unknowns, front.unknowns)] -= half - half.T
        assert (np.abs(error).sum(axis=1) * 2**numbers.bits <= found.row_errors).all()


def test_the_error_of_a_subtraction_is_charged():
    """The rows have only a last limb, so their products are all left out and the residual shows nothing."""

    def propose(front, ready):
        rows = np.zeros((2, 2, 4))
        rows[0, [0, 1], [0, 1]], rows[1, [0, 1], [2, 3]] = 1, 2.0**21
        return (np.arange(4), rows) if front.shape[1] == 4 else honest(front, ready)

    places, entries = np.array([(0, 1), (1, 2), (0, 3), (2, 3)]), np.array([[1.0, 0, 0, 1], [0, -(2**21), 2**21, 0]])
    found = Factorisation(FixedPoint(2), places, entries, np.array([0, 0, 1, 1]), propose)
    lower, upper = ends_of(found.enclose()[0])
    assert lower <= pfaffian(dense(places, entries, 4)) <= upper


@pytest.mark.parametrize("raised", [0, 9])
def test_the_error_of_the_entries_is_charged(raised):
    """The bound is sharp for one pivot, so this also covers the factors in nu."""
    entry = 2.0**-45
    found = Factorisation(Floats(), PAIR, np.array([[entry]]), np.zeros(2, int), honest)
    lower, upper = ends_of(found.enclose(raised)[0])
    slip = Fraction(ENTRY_ERROR, 2**53)
    assert Fraction(entry) - 2 * slip < lower <= Fraction(entry) - slip and Fraction(entry) + slip <= upper


def test_the_errors_of_many_pivots_multiply():
    def halved(front, ready):
        order, rows = honest(front, ready)
        return order, rows * np.array([0.5, 1])[:, None]

    places = np.arange(8).reshape(4, 2)
    assert Factorisation(Floats(), places, np.ones((1, 4)), np.arange(8) // 2, halved).enclose()[0].contains(1)


def test_entries_left_of_the_diagonal_are_ignored():
    """With them the rows would leave no residual, although their pivot is not the Pfaffian."""
    rows = np.array([[[2.0, 1.0], [1.0, 1.0]]])
    found = Factorisation(Floats(), PAIR, np.ones((1, 1)), np.zeros(2, int), lambda *_: (np.arange(2), rows))
    assert found.enclose()[0].contains(1)


def test_the_error_of_assembly_is_charged():
    found = Factorisation(Floats(), PAIR, np.ones((1, 1)), np.zeros(2, int), honest)
    for entry, values in [(1.0, [2.0**-54] * 9), (2.0**-54, [1.0] + [2.0**-54] * 8)]:
        found.row_errors[:] = 0
        updates = [_Update(0, np.arange(2), np.array([[[0, x], [-x, 0]]])) for x in values]
        matrix = found._assemble(np.arange(2), PAIR, np.array([[entry]]), updates)[1]
        assert matrix[0, 0, 1] == 1 and (found.row_errors >= 4.5).all()


@pytest.mark.parametrize("numbers", KINDS)
def test_a_singular_matrix_gets_a_small_ball_when_its_last_pivot_is_raised(numbers):
    places, entries = np.array([(0, 1), (2, 3), (0, 2), (1, 3)]), np.zeros((numbers.limbs, 4))
    entries[0] = 1
    found = Factorisation(numbers, places, entries, np.zeros(4, int), honest)
    lower, upper = ends_of(found.enclose(raised=70)[0])
    assert lower <= 0 <= upper < 1e-13


def spoiled(change):
    def propose(front, ready):
        order, rows = honest(front, ready)
        return change(order, rows.copy()) if len(order) > ready else (order, rows)

    return propose


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda order, rows: (order[::-1], rows), "not complete"),
        (lambda order, rows: (order * 0, rows), "once"),
        (lambda order, rows: (order, rows[:, :1]), "in pairs"),
        (lambda order, rows: (order, rows * np.nan), "hold numbers"),
        (lambda order, rows: (order, rows * 2), "start with 1"),
        (lambda order, rows: (order, rows * np.array([0, 1])[:, None]), "is zero"),
    ],
)
def test_malformed_factors_are_refused(change, reason):
    places = np.array([(0, 1), (1, 2), (2, 3), (0, 3)])
    with pytest.raises(NoProofError, match=reason):
        Factorisation(Floats(), places, np.ones((1, 4)), np.array([0, 0, 1, 1]), spoiled(change))


def test_a_malformed_matrix_or_elimination_is_refused():
    with pytest.raises(NoProofError, match="same place"):
        Factorisation(Floats(), np.array([(0, 1), (1, 0)]), np.ones((1, 2)), np.zeros(2, int), honest)
    with pytest.raises(NoProofError, match="never eliminated"):
        Factorisation(Floats(), PAIR, np.ones((1, 1)), np.zeros(2, int), lambda *_: (np.arange(2), np.zeros((1, 0, 2))))
    with pytest.raises(NoProofError, match="only be raised"):
        Factorisation(Floats(), PAIR, np.ones((1, 1)), np.zeros(2, int), honest).enclose(raised=-1)


def test_fronts_for_unknowns_that_the_matrix_lacks_are_refused():
    """They would add rows of zeros, and the ball would be around 0."""
    with pytest.raises(NoProofError, match="each unknown"):
        Factorisation(Floats(), PAIR, np.ones((1, 1)), np.zeros(4, int), honest)


def is_above(gram, rows, weights, later):
    count, size = rows.shape
    factor, middle = mp.eye(size), mp.diag([*weights, *[0] * len(later)])
    factor[:, :count], middle[count:, count:] = mp.matrix(rows.T.tolist()), mp.matrix(later.tolist())
    inverse = factor**-1
    return min(mp.eigsy(mp.matrix(gram.tolist()) - inverse.T * middle * inverse, eigvals_only=True)) >= 0


def front(rng):
    """Unit rows, and a middle matrix of which one direction far outweighs the rest."""
    rows, vector = np.triu(rng.normal(size=(2, 5)), 1) + np.eye(2, 5), rng.integers(1, 9, 3).astype(float)
    return rows, np.full(2, 1e-30), np.outer(vector, vector)


@pytest.mark.parametrize("seed", range(5))
def test_the_gram_matrix_is_above_the_exact_one(seed):
    rows, weights, later = front(np.random.default_rng(seed))
    assert is_above(gram_above(rows, 0, weights, later), rows, weights, later)


@pytest.mark.parametrize("noise", [1e-9, 1e-6, 1e-2])
def test_a_wrong_inverse_is_covered(noise, monkeypatch):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        rows, _, later = front(rng)
        wrong = np.linalg.inv(rows[:, :2].T) * (1 - noise)
        monkeypatch.setattr(elimination, "dtrtri", lambda *_, wrong=wrong, **__: (wrong, 0))
        assert is_above(gram_above(rows, 0, np.ones(2), later), rows, np.ones(2), later)


def test_an_inverse_that_is_far_off_is_refused(monkeypatch):
    monkeypatch.setattr(elimination, "dtrtri", lambda *_, **__: (np.zeros((2, 2)), 0))
    rows, weights, later = front(np.random.default_rng(0))
    with pytest.raises(NoProofError, match="ill-conditioned"):
        gram_above(rows, 0, weights, later)


def test_rounded_rows_are_covered():
    rows, _, later = front(np.random.default_rng(0))
    rounded = np.where(rows == 1, 1, rows * (1 - 1e-5))
    assert is_above(gram_above(rounded, 2 * 10**11, np.ones(2), later), rows, np.ones(2), later)
