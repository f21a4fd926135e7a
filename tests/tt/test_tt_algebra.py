import math
import pickle
from fractions import Fraction
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.platforms import needs_long_double
from ttz.tt import TTMatrix, TTVector

LN2 = math.log(2)
seeds = st.integers(0, 2**32 - 1)
shapes = st.lists(st.integers(1, 3), min_size=1, max_size=4)


def random_train(rng, *shapes, rank=3):
    modes = list(zip(*shapes, strict=True))
    ranks = [1, *rng.integers(1, rank + 1, len(modes) - 1), 1]
    cores = [rng.normal(size=(ranks[k], *mode, ranks[k + 1])) for k, mode in enumerate(modes)]
    return (TTVector if len(shapes) == 1 else TTMatrix)(cores, int(rng.integers(-3, 4)))


def dense(train, dtype=float):
    """The entries from their definition, one product of matrices each."""
    scale = dtype(2) ** train.exponent
    cores = [core.astype(dtype) for core in train.cores]

    def entry(*indices):
        slices = (core[:, *at] for core, *at in zip(cores, *indices, strict=True))
        return scale * reduce(np.matmul, slices)[0, 0]

    if isinstance(train, TTVector):
        return np.array([entry(i) for i in np.ndindex(train.shape)])
    return np.array([[entry(i, j) for j in np.ndindex(train.column_shape)] for i in np.ndindex(train.row_shape)])


def assert_same(actual, expected):
    assert_allclose(actual, expected, rtol=1e-11, atol=1e-11 * max(1, np.abs(expected).max()))


@given(seeds, shapes, st.booleans())
def test_algebra_matches_dense(seed, shape, matrices):
    rng = np.random.default_rng(seed)
    modes = (shape, rng.integers(1, 3, len(shape))) if matrices else (shape,)
    x, y = random_train(rng, *modes), random_train(rng, *modes)
    small = random_train(rng, *([2],) * len(modes))
    a, b = dense(x), dense(y)
    assert_same(x.to_dense().reshape(a.shape), a)
    assert_same(dense(x + y), a + b)
    assert_same(dense(np.float64(2.5) * x - y * 3), 2.5 * a - 3 * b)
    assert_same(dense(x * y), a * b)
    assert_same(dense(x.kron(small)), np.kron(a, dense(small)))
    assert_same(x.dot(y), (a * b).sum())
    assert_same(x.norm(), np.linalg.norm(a))
    assert_same(x.log_dot(x), 2 * x.log_norm())
    assert_same(dense(type(x)(x.to_cores())), a)


@given(seeds, shapes)
def test_matrix_products_match_dense(seed, inner):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(1, 3, (2, len(inner)))
    a, b, x = random_train(rng, rows, inner), random_train(rng, inner, columns), random_train(rng, inner)
    assert_same(dense(a @ b), dense(a) @ dense(b))
    assert_same(dense(a @ x), dense(a) @ dense(x))
    assert_same(dense(x @ b), dense(x) @ dense(b))
    assert_same(dense(a.T), dense(a).T)
    assert_same(x @ x, dense(x) @ dense(x))


@given(seeds, shapes)
def test_from_dense_is_exact(seed, shape):
    rng = np.random.default_rng(seed)
    tensor, columns = rng.normal(size=shape), rng.integers(1, 3, len(shape))
    assert_array_equal(dense(TTVector.from_dense(tensor)), tensor.ravel())
    assert_array_equal(TTVector.from_dense(tensor).to_dense(), tensor)
    matrix = rng.normal(size=(tensor.size, columns.prod()))
    assert_array_equal(dense(TTMatrix.from_dense(matrix, shape, columns)), matrix)


@given(seeds, shapes, st.booleans(), st.sampled_from([0, 1e-12, 1e-2, 0.3]), st.sampled_from([None, 1, 2]))
@needs_long_double
def test_rounding_bound_is_true_and_tight(seed, shape, matrices, eps, max_rank):
    rng = np.random.default_rng(seed)
    modes = (shape, rng.integers(1, 3, len(shape))) if matrices else (shape,)
    x = random_train(rng, *modes) + 0.01 * random_train(rng, *modes)
    rounded, log_error = x.round(eps, max_rank)
    lost = np.linalg.norm(dense(x, np.longdouble) - dense(rounded, np.longdouble))
    assert type(rounded) is type(x)
    assert lost <= math.exp(log_error) <= 1.05 * lost + 1e-11 * x.norm()
    assert max(rounded.ranks) <= max_rank if max_rank else lost <= (eps + 1e-13) * x.norm()


def test_rounding_finds_the_rank_of_a_sine():
    x = TTVector.from_dense(np.sin(0.01 * np.arange(2**10)).reshape([2] * 10))
    assert max(x.round(1e-10).train.ranks) == 2


def constant(entries, n):
    return TTVector([np.reshape(entries, (1, -1, 1))] * n)


@pytest.mark.parametrize("value", [1e-300, 1.0, 1e300])
def test_long_trains_do_not_overflow(value):
    n = 1200
    x = constant([value] * 4, n)
    log_norm = n * math.log(2 * value)
    assert (x + x).log_norm() == pytest.approx(log_norm + LN2, rel=1e-13)
    assert (x * x).log_dot(x) == pytest.approx(n * (2 * LN2 + 3 * math.log(value)), rel=1e-13)


def test_terms_that_drift_apart_and_meet_again_are_both_kept():
    big, small = constant([1e100, 0.0], 20), constant([0.0, 1e-100], 20)
    flat, peaked = constant([1.0] * 16, 600), constant([1.0] + [0.0] * 15, 600)
    assert (big.kron(small) + small.kron(big)).norm() == pytest.approx(math.sqrt(2))
    assert (flat + peaked).dot(peaked) == 2
    both = flat.kron(peaked) + peaked.kron(flat)
    rounded, log_error = both.round(1e-10)
    assert rounded.log_norm() == pytest.approx(1200.5 * LN2, abs=1e-9)
    assert max(rounded.ranks) == 2
    assert log_error - rounded.log_norm() < math.log(1e-9)


def test_a_negligible_term_does_not_disturb_rounding():
    x = constant([1.0, 2.0], 3)
    rounded, log_error = (x + TTVector(constant([3.0, -1.0], 3).cores, -2500)).round()
    assert_same(rounded.ravel(), x.ravel())
    assert log_error < math.log(1e-12)


def test_norm_of_a_difference_keeps_its_digits():
    x = random_train(np.random.default_rng(0), [3] * 6)
    assert (x - (1 + 2**-36) * x).norm() == pytest.approx(2**-36 * x.norm(), rel=1e-3)


def test_one_by_one_matrix_converts_to_its_number_or_log():
    cores = [np.ones((1, 1, 1, 2)), *[np.ones((2, 1, 1, 2))] * 1999, np.ones((2, 1, 1, 1))]
    assert TTMatrix(cores).log_item() == pytest.approx(2000 * LN2, rel=1e-15)
    assert float(TTMatrix(cores, -1997)) == 8
    assert TTMatrix(cores, -2000).to_dense().tolist() == [[1]]
    with pytest.raises(OverflowError, match="log_item"):
        TTMatrix(cores).item()
    with pytest.raises(ValueError, match="negative"):
        (-TTMatrix(cores)).log_item()


def test_zero_is_an_ordinary_train():
    x = constant([1.0, 2.0], 3)
    zero = TTVector((0 * x).cores, 10**6)
    assert (zero.norm(), zero.log_norm(), zero.log_dot(x)) == (0, -math.inf, -math.inf)
    assert_array_equal((zero + x).ravel(), x.ravel())
    assert not zero.round().train.ravel().any()
    assert not zero.ravel().any()


def test_cores_are_copied_and_read_only():
    core = np.ones((1, 2, 1))
    x = TTVector([core], 3)
    core[:] = 5
    assert pickle.loads(pickle.dumps(Fraction(1, 2) * x)).ravel().tolist() == [4, 4]
    assert not x.cores[0].flags.writeable


X = constant([1.0, 2.0], 2)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: TTVector([]), ValueError, "at least one core"),
        (lambda: TTVector([np.ones((1, 2, 2, 1))]), ValueError, "core 0 .* needs the axes"),
        (lambda: TTVector([np.ones((1, 2, 2)), np.ones((3, 2, 1))]), ValueError, "core 1 .* left rank must be 2"),
        (lambda: TTVector([np.ones((1, 2, 2))]), ValueError, "right rank must be 1"),
        (lambda: TTVector([np.full((1, 2, 1), np.nan)]), ValueError, "core 0 .* finite real"),
        (lambda: TTVector([np.ones((1, 2, 1), complex)]), ValueError, "finite real"),
        (lambda: X + constant([1.0] * 3, 2), ValueError, r"at core 0, \(2,\) against \(3,\)"),
        (lambda: X.dot(X.kron(X)), ValueError, "2 cores against 4"),
        (lambda: TTMatrix([np.ones((1, 2, 3, 1))] * 2) @ X, ValueError, "at core 0, 3 against 2"),
        (lambda: X.kron(TTMatrix([np.ones((1, 2, 2, 1))])), TypeError, "another TTVector"),
        (lambda: TTMatrix.from_dense(np.ones((4, 4)), (2, 2), (2, 3)), ValueError, "does not split"),
        (lambda: X * math.inf, ValueError, "finite number"),
        (lambda: X.item(), ValueError, "at most 1$"),
        (lambda: constant([1.0, 1.0], 40).to_dense(), ValueError, r"2\*\*40 entries"),
        (lambda: X.round(math.nan), ValueError, "eps"),
        (lambda: X.round(max_rank=0), ValueError, "max_rank"),
        (lambda: TTVector(X.cores, 5000).to_cores(), OverflowError, "does not fit"),
    ],
)
def test_mistakes_are_named(action, error, message):
    with pytest.raises(error, match=message):
        action()
