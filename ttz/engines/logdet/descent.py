"""Newton's method for the diagonal that makes the log-determinant bound least.

For a diagonal entry d, the best length is a normal variable cut off at 0. Before it is rescaled to mean 1, it has
variance 1 and a *centre* at which its mean is the square root of d.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.special import log_ndtr

from ttz.engines.logdet import tuning
from ttz.engines.logdet.proof.bound import MAX_COUNT, MAX_OFFSET, upper_bound
from ttz.engines.logdet.proof.spins import Spins

_CENTRE_STEPS = 10
_HALVINGS = 12


class Point(NamedTuple):
    """A diagonal with its unproved bound, the Cholesky factor of its precision matrix, and its Gaussian's mean."""

    diagonal: np.ndarray
    value: float
    factor: np.ndarray
    mean: np.ndarray


def first_point(spins: Spins) -> Point | None:
    """A diagonal that is safely above the largest eigenvalue of the couplings, and that grows with the fields."""
    last = len(spins.h) - 1
    largest = scipy.linalg.eigvalsh(spins.J, subset_by_index=(last, last))[0]
    return _point(spins, 1.05 * largest + 2 / math.pi + np.abs(spins.h))


def improved(spins: Spins, point: Point) -> Point | None:
    """The next point, if there is a lower one. The lengths' terms are concave, so the Hessian leaves them out."""
    diagonal, mean = point.diagonal, point.mean
    covariance = scipy.linalg.cho_solve((point.factor, True), np.eye(len(mean)))
    second_moments = (1 + _centres(diagonal) * np.sqrt(diagonal)) / diagonal
    gradient = (second_moments - covariance.diagonal() - mean**2) / 2
    try:
        hessian = scipy.linalg.cho_factor(covariance * (covariance / 2 + np.outer(mean, mean)))
    except np.linalg.LinAlgError:
        return None
    step = scipy.linalg.cho_solve(hessian, gradient)
    for halvings in range(_HALVINGS):
        trial = _point(spins, diagonal - step / 2**halvings)
        if trial is not None and trial.value < point.value:
            return trial
    return None


def proved_bound(spins: Spins, point: Point) -> float:
    """The bound at this point, with each best length replaced by a histogram of it."""
    centres, cells = _centres(point.diagonal)[:, None], round(tuning.CELLS)
    widths = np.maximum((np.clip(centres, 0, tuning.REACH) + tuning.REACH) / cells, centres / MAX_OFFSET)
    offsets = np.clip(centres / widths - cells / 2, 0, MAX_OFFSET).astype(np.int64)
    squares = ((offsets + np.arange(cells) + 0.5) * widths - centres) ** 2
    counts = (MAX_COUNT * np.exp((squares.min(axis=1, keepdims=True) - squares) / 2)).astype(np.int64)
    inverse = scipy.linalg.solve_triangular(point.factor, np.eye(len(centres)), lower=True)
    return upper_bound(spins, point.diagonal, counts, offsets[:, 0], inverse, point.mean)


def _point(spins: Spins, diagonal: np.ndarray) -> Point | None:
    try:
        factor = scipy.linalg.cholesky(np.diag(diagonal) - spins.J, lower=True)
    except np.linalg.LinAlgError:
        return None
    mean, centres, roots = scipy.linalg.cho_solve((factor, True), spins.h), _centres(diagonal), np.sqrt(diagonal)
    lengths = centres * (roots - centres / 2) - log_ndtr(centres) + np.log(roots)
    return Point(diagonal, float(lengths.sum() - np.log(factor.diagonal()).sum() + spins.h @ mean / 2), factor, mean)


def _centres(diagonal: np.ndarray) -> np.ndarray:
    """Newton's method from above, where it cannot overshoot: the mean is a convex and rising function of the centre."""
    centres = roots = np.sqrt(np.maximum(diagonal, 0.01))
    for _ in range(_CENTRE_STEPS):
        excess = np.exp(-(centres**2) / 2 - log_ndtr(centres)) / math.sqrt(2 * math.pi)
        centres = centres - (centres + excess - roots) / (1 - excess * (centres + excess))
    return centres
