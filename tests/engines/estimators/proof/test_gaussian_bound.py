"""Each step of the Gaussian bounds obeys its own inequality, and no proposal makes them false."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ttz
from tests.engines.estimators.proof.exactly import MP, fractions, precise, spoil_log
from ttz.engines.estimators.proof import gaussian
from ttz.engines.estimators.proof.gaussian import log_integral, log_peak, log_volume, mean_field_bound, whiten


def model_of(A, h=0.0, **more):
    A = np.asarray(A, dtype=float)
    return ttz.SpinModel(np.broadcast_to(h, len(A)), np.diag(A.diagonal()) - A, A.diagonal(), ttz.REAL_LINE, **more)


def steep(seed, condition=1e10, n=4):
    """A matrix of that condition number, the inverse of its Cholesky factor, and fields."""
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.standard_normal((n, n)))[0]
    A = basis * np.geomspace(1, 1 / condition, n) @ basis.T
    A = (A + A.T) / 2
    return A, np.tril(np.linalg.inv(np.linalg.cholesky(A))), rng.standard_normal(n)


def true_integral(A, h):
    A, h = MP.matrix(np.asarray(A).tolist()), MP.matrix(np.broadcast_to(h, len(A)).tolist())
    return (len(h) * MP.log(2 * MP.pi) - MP.log(MP.det(A)) + (h.T * MP.lu_solve(A, h))[0]) / 2


def true_peak(A, h, m):
    A, h, m = fractions(A), fractions(h), fractions(m)
    return h @ m - m @ A @ m / 2, np.abs(h - A @ m)


def assert_encloses(A, h, X, m):
    model = model_of(A, h)
    lower, upper = log_integral(whiten(model, np.array(X, dtype=float)), np.array(m, dtype=float))
    assert lower <= true_integral(A, h) <= upper < math.inf


@pytest.mark.parametrize("seed", range(8))
def test_the_distance_from_the_identity(seed):
    A, X, _ = steep(seed)
    found = whiten(model_of(A), X)
    residual = fractions(X) @ fractions(A) @ fractions(X).T - np.eye(4, dtype=int)
    assert np.abs(residual).sum(axis=1).max() <= found.radius < 1e-3 and abs(residual.trace()) <= found.trace


def test_the_row_sums_are_rounded_up(monkeypatch):
    """The products are exact, so that only the sums' own rounding is left."""
    monkeypatch.setattr(gaussian, "UNIT", 0.0)
    A = np.array([[1, 0.25, 2.0**-60], [0.25, 1, 0], [2.0**-60, 0, 1]])
    assert whiten(model_of(A), np.eye(3)).radius > 0.25


def test_what_does_not_converge_is_not_whitened():
    assert whiten(model_of([[1, 2], [2, 1]]), np.eye(2)) is None
    assert whiten(model_of(np.eye(3), terms={(0, 1, 2): 1e-9}), np.eye(3)) is None


def test_a_rotation_is_not_taken_for_a_triangle():
    """It whitens the identity, but its diagonal does not give its determinant."""
    assert whiten(model_of(np.eye(2)), np.array([[0.6, 0.8], [-0.8, 0.6]])) is None


def test_the_determinant_to_first_order():
    assert_encloses(np.eye(2), 0.0, 1.001 * np.eye(2), [0, 0])


def test_the_determinant_to_second_order():
    assert_encloses([[1, 0.4], [0.4, 1]], 0.0, np.eye(2), [0, 0])


def test_a_wrong_mean():
    assert_encloses([[1.0]], 100.0, [[0.8]], [0])


def test_what_a_wrong_mean_misses_is_rounded_up(monkeypatch):
    monkeypatch.setattr(gaussian, "UNIT", 0.0)
    for h in np.random.default_rng(0).uniform(1e20, 2e20, (12, 3)):
        assert_encloses(np.eye(3), h, np.eye(3), np.zeros(3))


@pytest.mark.parametrize("seed", range(8))
def test_the_peak_and_its_gradient(seed):
    A, X, h = steep(seed)
    model, m = model_of(A, h), X.T @ X @ h
    (terms, error, gradient), (peak, residual) = log_peak(model, m), true_peak(A, h, m)
    assert abs(fractions(terms).sum() - peak) <= error and (residual <= gradient).all()
    volume = sum(MP.log(2 * MP.pi / lam) for lam in A.diagonal()) / 2
    assert mean_field_bound(model, m) <= precise(peak) + volume
    assert_encloses(A, h, X, m)


def test_the_volume_under_a_poor_logarithm(monkeypatch):
    """The two logs cancel, but their errors do not."""
    spoil_log(monkeypatch)
    widths = np.array([2.0**60, 2.0**-60])
    terms, error = log_volume(widths, 1.0)
    assert abs(precise(fractions(terms).sum()) - MP.log(2 * MP.pi)) <= error
    assert_encloses(np.diag(widths**-2), 0.0, np.diag(widths), [0, 0])
    monkeypatch.undo()
    spoil_log(monkeypatch, -1)
    assert mean_field_bound(model_of(np.diag(widths**2)), np.zeros(2)) <= MP.log(2 * MP.pi)


def test_the_constant_of_the_volume(monkeypatch):
    monkeypatch.setattr(gaussian, "FUNCTION_ERROR", 0.0)
    terms, error = log_volume(np.ones(7), 1.0)
    assert abs(precise(Fraction(terms[-1])) - 7 * MP.log(2 * MP.pi) / 2) <= error


WILD = st.sampled_from([0.0, 1e-9, 1e-3, 0.1, 1e3, 1e139, 1e200, math.inf, math.nan])


@settings(max_examples=150)
@given(st.integers(0, 2**16), st.sampled_from([1.5, 1e3, 1e12]), st.sampled_from([1e-30, 1, 1e30]), WILD, WILD)
def test_any_proposal_gives_an_interval(seed, condition, scale, off_factor, off_mean):
    (A, X, h), rng = steep(seed, condition, n=3), np.random.default_rng(seed)
    A, X = A * scale, X / math.sqrt(scale)
    model, truth = model_of(A, h), true_integral(A, h)
    with np.errstate(all="ignore"):
        m = X.T @ X @ h * (1 + off_mean * rng.standard_normal(3))
        X = rng.choice([-1, 1], (3, 1)) * (
            X + off_factor * np.abs(X).min(where=X != 0, initial=1e99) * rng.random((3, 3))
        )
    assert mean_field_bound(model, m) <= truth
    if whitening := whiten(model, X):
        lower, upper = log_integral(whitening, m)
        assert lower <= truth <= upper


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8])
def test_a_factor_of_lower_precision(dtype):
    model = model_of([[1 / 9]])
    lower, upper = log_integral(whiten(model, np.array([[3]], dtype=dtype)), np.zeros(1))
    assert lower <= true_integral([[1 / 9]], 0.0) <= upper < lower + 1e-13


def test_a_factor_without_rows_proves_nothing():
    assert whiten(model_of([[1, 2], [2, 1]]), np.zeros((0, 2))) is None
