"""The last step of each of the estimators' bounds. Equation numbers are those of docs/proofs/estimator-bounds.md."""

import math

import numpy as np

from ttz.core.proof.floats import SLACK, down, up
from ttz.core.proof.interval import Interval


def enclose_sum(terms: list[np.ndarray], error: float) -> Interval:
    """(E1): the exact sum of all entries of ``terms``, widened by an ``error`` that is known to first order."""
    entries = np.concatenate([np.zeros(0), *terms], axis=None)
    if not (math.isfinite(error) and np.abs(entries).max(initial=0.0) < 1e290):
        return Interval()
    total = math.fsum(entries)
    return Interval(down(total), up(total)).shifted(0.0, SLACK * error)
