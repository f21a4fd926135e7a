"""A bound on the 2-norm residual of one rounded product, floating point included: docs/guarantee.md, (4) to (9).

All arrays are float64. Operators must lie in [0, 1], and cores and the tail within ``LARGEST``.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dpotrf

from ttz.core.proof.checks import check
from ttz.core.proof.floats import SLACK, UNIT
from ttz.tt.proof.product import LARGEST, Site, Step, scaled

TINY = 2.0**-400
"""Added to every error term. It covers underflow, and an error of 2**-600 in each entry of an operator."""


def row_norms(matrix: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(matrix, matrix)) + TINY


def root_above(site: Site, root: np.ndarray) -> np.ndarray:
    """The root K of (4) after this site, from the one before it. Cholesky's factorisation only proposes it."""
    mirror = site.mirrored()
    reach = row_norms(mirror.absolute().times(row_norms(root)[:, None])[:, :, 0])
    size, bound = len(reach), reach[:, None] * (UNIT * reach)
    images = mirror.times(root).reshape(size, -1)
    gram = images.dot(images.T)
    roundings = 2 * mirror.roundings + images.shape[1] + 3 * size + 8
    gram.flat[:: size + 1] += SLACK * size * roundings * bound.diagonal()
    root = dpotrf(gram.T)[0].T
    check((np.abs(root.dot(root.T) - gram) <= (2 * size + 4) * bound).all(), "a Gram matrix has no root")
    return root


def skew_of(basis: np.ndarray) -> float:
    """A bound on ||Q Q^T - I||, (7)."""
    defect = basis.dot(basis.T)
    defect.flat[:: len(basis) + 1] -= 1.0
    return SLACK * (math.sqrt(np.vdot(defect, defect)) + basis.shape[1] * UNIT * float(np.vdot(basis, basis))) + TINY


def local_error(root: np.ndarray, step: Step) -> tuple[float, float, float, float]:
    """The terms s, n, d and p of (5) to (8) for one step, given the root of what lies to its left."""
    scales = row_norms(root)
    reach = step.site.absolute().times(row_norms(step.before)[:, None])[:, :, 0]
    noise = step.site.roundings * UNIT * float(scales @ row_norms(reach)) + TINY
    if step.basis is None:
        return 1.0, noise, 0.0, 0.0
    residual, (rank, length) = step.residual(), step.basis.shape
    skew = skew_of(step.basis)
    stretch = math.sqrt(1.0 + skew)
    spread = float(scales @ row_norms(residual))
    kept = float(scales @ np.abs(step.after).sum(axis=1))
    noise += UNIT * (rank * stretch * kept + spread)
    weighed = root.T.dot(residual)
    dropped = math.sqrt(np.vdot(weighed, weighed)) + len(root) * UNIT * spread
    overlap = skew * kept + stretch * (length * math.sqrt(rank) + rank + 1) * UNIT * (stretch * kept + spread)
    return stretch, noise, dropped, overlap


class NormBound:
    """The books of one product of ``sites``. ``roots[k]`` is K_k, as a matrix and a power of two."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self.roots = [(np.ones((1, 1)), 0)]
        for site in sites[:-1]:
            root, exponent = self.roots[-1]
            self.roots.append(scaled(root_above(site, root), exponent))
        self._terms: list[tuple[float, float, float, float, int]] = []

    def record(self, k: int, step: Step) -> None:
        root, exponent = self.roots[k]
        self._terms.append((*local_error(root, step), exponent + step.exponent))

    def log2_bounds(self, tail: np.ndarray, exponent: int) -> tuple[float, float]:
        """Bounds on the base-2 logs of the residual's norm and the exact product's, from the result's tail, (9)."""
        top = max(power + math.frexp(noise + dropped)[1] for _, noise, dropped, _, power in self._terms)
        error, growth = 0.0, SLACK * math.prod(stretch for stretch, *_ in self._terms)
        check(growth <= LARGEST, "the bases are far from orthogonal")
        for _, *sizes, power in reversed(self._terms):
            noise, dropped, overlap = (math.ldexp(size, power - top) for size in sizes)
            error = math.sqrt(error**2 + 2 * error * min(overlap, dropped) + dropped**2) + noise
        log_error = math.log2(growth * error) + top
        return log_error, float(np.logaddexp2(log_error, math.log2(growth * row_norms(tail)) + exponent))
