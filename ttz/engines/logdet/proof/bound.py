"""An upper bound on ln Z of spins, from a Gaussian integral: equations (L2) to (L4) of docs/proofs/logdet.md.

Each spin is multiplied by an independent positive *length* of mean 1. The result has a density on the real line, so
Gibbs' inequality compares it with the Gaussian of precision ``diag(diagonal) - J``.
"""

import math

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import UNIT
from ttz.core.proof.interval import Interval
from ttz.engines.estimators.proof.gaussian import log_integral, whiten
from ttz.engines.estimators.proof.sums import enclose_sum
from ttz.engines.logdet.proof.spins import Spins
from ttz.models.spin import MAX_MAGNITUDE, REAL_LINE, SpinModel

MAX_COUNT, MAX_CELLS, MAX_OFFSET = 2**20, 2**8, 2**10
"""Within these, the histograms' integer moments are below 2**53."""


def upper_bound(
    spins: Spins, diagonal: np.ndarray, counts: np.ndarray, offsets: np.ndarray, X: np.ndarray, mean: np.ndarray
) -> float:
    """Not below the model's ln Z, and infinite unless ``X`` shows that the precision matrix is positive definite.

    ``X`` should be near the inverse of that matrix's Cholesky factor, and ``mean`` near the Gaussian's mean.
    ``counts`` and ``offsets`` are as in :func:`length_terms`.
    """
    fits = diagonal.dtype == float and diagonal.shape == spins.h.shape
    check(fits and np.all((diagonal > 0) & (diagonal < MAX_MAGNITUDE)), "each spin needs a positive diagonal entry")
    lengths = length_terms(diagonal, counts, offsets)
    whitening = whiten(SpinModel(spins.h, spins.J, values=REAL_LINE, lam=diagonal), X)
    if whitening is None:
        return math.inf
    return Interval.sum([lengths, log_integral(whitening, mean)]).shifted(spins.constant, spins.error).upper


def length_terms(diagonal: np.ndarray, counts: np.ndarray, offsets: np.ndarray) -> Interval:
    """Encloses the sum over the spins of ``diagonal`` times half the length's second moment, less its entropy. (L3)

    A length has the density ``counts[i, k]`` between ``offsets[i] + k`` and the next integer, rescaled to mean 1.
    """
    check(counts.dtype == offsets.dtype == np.int64, "a histogram must be of 64-bit integers")
    check(counts.ndim == 2 and counts.shape[:1] == offsets.shape == diagonal.shape, "each spin needs one histogram")
    check(counts.shape[1] <= MAX_CELLS and counts.any(axis=1).all(), "a histogram is too long, or empty")
    check(np.all((counts >= 0) & (counts <= MAX_COUNT)), "a count is out of range")
    check(np.all((offsets >= 0) & (offsets <= MAX_OFFSET)), "a histogram must lie on the positive side, and near 0")
    cells = offsets[:, None] + np.arange(counts.shape[1])
    total, first, second = ((counts * own).sum(axis=1) * 1.0 for own in (1, 2 * cells + 1, 3 * cells * (cells + 1) + 1))
    terms = [
        diagonal * (2 * total * second) / (3 * first * first),
        np.log(first / (2 * total * total)),
        (counts * np.log(np.maximum(counts, 1))).sum(axis=1) / total,
    ]
    return enclose_sum(terms, (counts.shape[1] + 10) * UNIT * float(np.abs(terms).sum() + len(diagonal)))
