"""A bound on the 2-norm residual of one rounded product, floating point included: docs/proofs/guarantee.md, (4) to (9).

All arrays are float64. Operators must lie in [0, 1], and cores and the tail within ``LARGEST``.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dasum
from scipy.linalg.lapack import dpotrf

from ttz.core.proof.checks import check
from ttz.core.proof.floats import SLACK, UNIT
from ttz.tt.proof.product import LARGEST, Site, Step, scaled

TINY = 2.0**-400
"""Added to every error term. It covers underflow, and an error of 2**-600 in each entry of an operator."""


def row_norms(matrix: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(matrix, matrix)) + TINY


class Root(NamedTuple):
    """The root K of (4) before a site, the norms c of its rows, and the site's w; all in units of 2**``exponent``."""

    matrix: np.ndarray
    scales: np.ndarray
    reach: np.ndarray
    exponent: int


def root_before(site: Site, matrix: np.ndarray, exponent: int = 0) -> Root:
    scales = row_norms(matrix)
    return Root(matrix, scales, row_norms(site.mirrored().absolute().times(scales[:, None])[:, :, 0]), exponent)


def root_above(site: Site, before: Root, inexact: int = 0) -> np.ndarray:
    """The root K of (4) after this site, from the one before it. Cholesky's factorisation only proposes it."""
    mirror, reach = site.mirrored(), before.reach
    size, bound = len(reach), reach[:, None] * (UNIT * reach)
    images = mirror.times(before.matrix).reshape(size, -1)
    gram = images.dot(images.T)
    roundings = 2 * (mirror.roundings + inexact) + images.shape[1] + 3 * size + 8
    gram.flat[:: size + 1] += SLACK * size * roundings * bound.diagonal()
    root = dpotrf(gram.T)[0].T
    check((np.abs(root.dot(root.T) - gram) <= (2 * size + 4) * bound).all(), "a Gram matrix has no root")
    return root


def skew_of(basis: np.ndarray) -> float:
    """A bound on ||Q Q^T - I||, (7)."""
    defect = basis.dot(basis.T)
    defect.flat[:: len(basis) + 1] -= 1.0
    return SLACK * (math.sqrt(np.vdot(defect, defect)) + basis.shape[1] * UNIT * float(np.vdot(basis, basis))) + TINY


def local_error(root: Root, step: Step, inexact: int = 0) -> tuple[float, float, float, float]:
    """The terms s, n, d and p of (5) to (8) for one step, given the root of what lies to its left."""
    scales, sizes = root.scales, root.reach.dot(np.abs(step.before))
    noise = (step.site.roundings + inexact) * UNIT * math.sqrt(sizes.dot(sizes)) + TINY
    if step.basis is None:
        return 1.0, noise, 0.0, 0.0
    residual, (rank, length) = step.residual(), step.basis.shape
    skew = skew_of(step.basis)
    stretch = math.sqrt(1.0 + skew)
    spread = float(scales.dot(row_norms(residual)))
    kept = dasum(scales.dot(np.abs(step.after)))
    noise += UNIT * (rank * stretch * kept + spread)
    weighed = root.matrix.T.dot(residual)
    dropped = math.sqrt(np.vdot(weighed, weighed)) + len(scales) * UNIT * spread
    overlap = skew * kept + stretch * (length * math.sqrt(rank) + rank + 1) * UNIT * (stretch * kept + spread)
    return stretch, noise, dropped, overlap


class NormBound:
    """Collects the error terms of one product of ``sites``. ``roots[k]`` is the root before site k.

    The bounds hold for all operators whose entries are within ``inexact`` roundings of those in ``sites``.
    """

    def __init__(self, sites: Sequence[Site], inexact: int = 0) -> None:
        self.roots, self._inexact = [root_before(site, np.ones((1, 1))) for site in sites[:1]], inexact
        for site, following in pairwise(sites):
            root = self.roots[-1]
            self.roots.append(root_before(following, *scaled(root_above(site, root, inexact), root.exponent)))
        self._terms: list[tuple[float, float, float, float, int]] = []

    def record(self, k: int, step: Step) -> None:
        root = self.roots[k]
        self._terms.append((*local_error(root, step, self._inexact), root.exponent + step.exponent))

    @property
    def growth(self) -> float:
        """A bound on the product of the bases' spectral norms, each taken as at least 1."""
        return SLACK * math.prod(stretch for stretch, *_ in self._terms)

    def log2_bounds(self, tail: np.ndarray, exponent: int) -> tuple[float, float]:
        """Bounds on the base-2 logs of the residual's norm and the exact product's, from the result's tail, (9)."""
        top = max(power + math.frexp(noise + dropped)[1] for _, noise, dropped, _, power in self._terms)
        error, growth = 0.0, self.growth
        check(growth <= LARGEST, "the bases are far from orthogonal")
        for _, *sizes, power in reversed(self._terms):
            noise, dropped, overlap = (math.ldexp(size, power - top) for size in sizes)
            error = math.sqrt(error**2 + 2 * error * min(overlap, dropped) + dropped**2) + noise
        log_error = math.log2(growth * error) + top
        return log_error, float(np.logaddexp2(log_error, math.log2(growth * row_norms(tail)) + exponent))
