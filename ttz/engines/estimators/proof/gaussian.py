"""Bounds on the Gaussian integral of a spin model on the real line. Equations: docs/proofs/estimator-bounds.md.

With A = diag(lam) - J, ln Z = n ln(2 pi) / 2 - ln det(A) / 2 + h' inv(A) h / 2. Steering proposes a mean m, and a
triangular X for which X A X' is near the identity. Any proposal gives a true interval.
"""

import math
from typing import NamedTuple

import numpy as np

from ttz.core.proof.floats import FUNCTION_ERROR, SLACK, UNIT, up
from ttz.core.proof.interval import Interval
from ttz.engines.estimators.proof.sums import enclose_sum
from ttz.models.spin import MAX_MAGNITUDE, REAL_LINE, SpinModel

_LARGEST_MEAN = 1e140
_ROWS = 256


class Whitening(NamedTuple):
    """A lower triangular ``X``, with bounds on the largest absolute row sum and on the trace of X A X' - I."""

    model: SpinModel
    X: np.ndarray
    radius: float
    trace: float


def whiten(model: SpinModel, X: np.ndarray) -> Whitening | None:
    """(E6): proves that A is positive definite, or returns None. Only the lower triangle of ``X`` is read."""
    X = np.asarray(X, dtype=float)
    if X.shape != model.J.shape:
        return None
    X = np.tril(X)
    if not _is_gaussian(model) or not (np.abs(X) < MAX_MAGNITUDE).all():
        return None
    A = (-model.J).toarray()
    np.fill_diagonal(A, model.lam)
    n = len(X)
    sums, diagonal, column_sums = np.zeros((3, n))
    parts = [slice(start, start + _ROWS) for start in range(0, n, _ROWS)]
    for part in parts:
        residual = X[part] @ A @ X.T
        residual[:, part] -= np.eye(len(residual))
        sums[part], diagonal[part] = np.abs(residual).sum(axis=1), np.abs(residual[:, part].diagonal())
        column_sums += np.abs(X[part]).sum(axis=0)
    np.abs(A, out=A)
    for part in parts:
        noise = 2 * n * UNIT * (np.abs(X[part]) @ A)
        sums[part] += noise @ column_sums
        diagonal[part] += (noise * np.abs(X[part])).sum(axis=1)
    radius = SLACK * float(sums.max(initial=0.0))
    return Whitening(model, X, radius, float(diagonal.sum())) if radius < 0.5 else None


def log_integral(whitening: Whitening, m: np.ndarray) -> Interval:
    """(E7): ln Z."""
    model, X, radius, trace = whitening
    if not _is_mean(model, m):
        return Interval()
    peak, peak_error, gradient = log_peak(model, m)
    volume, volume_error = log_volume(np.abs(X.diagonal()), 1.0)
    determinant_error = (trace + len(X) * radius**2) / 2
    with np.errstate(over="ignore"):
        missed = float(((np.abs(X) @ gradient) ** 2).sum()) / (2 * (1 - radius))
    lower, upper = enclose_sum([peak, volume], peak_error + volume_error + determinant_error)
    return Interval(lower, up(upper + SLACK * missed))


def mean_field_bound(model: SpinModel, m: np.ndarray) -> float:
    """(E8): the lower bound of independent normals with the means ``m`` and the variances 1 / lam."""
    if not (_is_gaussian(model) and _is_mean(model, m) and (model.lam > 0).all()):
        return -math.inf
    peak, peak_error, _ = log_peak(model, m)
    volume, volume_error = log_volume(model.lam, -0.5)
    return enclose_sum([peak, volume], peak_error + volume_error).lower


def _is_gaussian(model: SpinModel) -> bool:
    """Whether the values are the real line, with no products of them but the couplings, which lead the list."""
    return model.values is REAL_LINE and not any(group.coefficients.any() for group in model.products[1:])


def _is_mean(model: SpinModel, m: np.ndarray) -> bool:
    return m.dtype == float and m.shape == model.h.shape and bool((np.abs(m) < _LARGEST_MEAN).all())


def log_peak(model: SpinModel, m: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """(E9): terms that add up to h'm - m'Am / 2, their total error, and a bound on each entry of |h - Am|."""
    h, lam, J = model.h, model.lam, model.J
    with np.errstate(over="ignore", invalid="ignore"):  # what is not finite makes the interval infinite
        pushed = lam * m - J @ m
        noise = (np.diff(J.indptr) + 4) * UNIT * (np.abs(h) + np.abs(lam * m) + abs(J) @ np.abs(m))
        return m * (h - pushed / 2), float(np.abs(m) @ noise), np.abs(h - pushed) + noise


def log_volume(widths: np.ndarray, power: float) -> tuple[np.ndarray, float]:
    """(E10): terms that add up to the sum of ln(2 pi) / 2 + ``power`` ln(width), and their total error."""
    terms = np.append(power * np.log(widths), len(widths) * math.log(2 * math.pi) / 2)
    return terms, (FUNCTION_ERROR + 2 * UNIT) * float(np.abs(terms).sum())
