"""A bound on the 2-norm residual of one rounded product, floating point included: docs/proofs/guarantee.md, (4) to (9).

All arrays are float64. Operators must lie in [0, 1], and cores and the tail within ``LARGEST``.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import SLACK, UNIT
from ttz.tt.proof.arrays import add_to_diagonal, cholesky, is_within, row_squares, sum_of_sizes, sum_of_squares
from ttz.tt.proof.loops import compilable
from ttz.tt.proof.product import LARGEST, Site, Step, scaled

TINY = 2.0**-400
"""Added to every error term. It covers underflow, and an error of 2**-600 in each entry of an operator."""


@compilable
def row_norms(matrix: np.ndarray) -> np.ndarray:
    return np.sqrt(row_squares(matrix)) + TINY


class Root(NamedTuple):
    """The root K of (4) before a site, the norms c of its rows, and the site's w; all in units of 2**``exponent``."""

    matrix: np.ndarray
    scales: np.ndarray
    reach: np.ndarray
    exponent: int


@compilable
def root_before(mirror: Site, matrix: np.ndarray, exponent: int = 0) -> Root:
    """For the site with this ``mirror`` image."""
    scales = row_norms(matrix)
    reaches = mirror.absolute().times(scales.reshape(-1, 1))
    return Root(matrix, scales, row_norms(reaches.reshape(len(reaches), -1)), exponent)


@compilable
def root_above(mirror: Site, before: Root, inexact: int = 0) -> np.ndarray:
    """The root K of (4) after a site, from the one before it. Cholesky's factorisation only proposes it."""
    reach = before.reach
    size, bounds = len(reach), reach.reshape(-1, 1).dot(UNIT * reach.reshape(1, -1))
    images = mirror.times(before.matrix).reshape(size, -1)
    gram = images.dot(images.T)
    roundings = 2 * (mirror.roundings() + inexact) + images.shape[1] + 3 * size + 8
    add_to_diagonal(gram, (SLACK * size * roundings * UNIT) * reach * reach)
    root = cholesky(gram)[0]
    check(is_within((root.dot(root.T) - gram) / bounds, 2.0 * size + 4), "a Gram matrix has no root")
    return root


@compilable
def skew_of(basis: np.ndarray) -> float:
    """A bound on ||Q Q^T - I||, (7)."""
    defect = basis.dot(basis.T)
    add_to_diagonal(defect, np.full(len(basis), -1.0))
    return SLACK * (math.sqrt(sum_of_squares(defect)) + basis.shape[1] * UNIT * sum_of_squares(basis)) + TINY


@compilable
def local_error(root: Root, step: Step, inexact: int = 0) -> tuple[float, float, float, float]:
    """The terms s, n, d and p of (5) to (8) for one step, given the root of what lies to its left."""
    scales, sizes = root.scales, root.reach.dot(np.abs(step.before))
    noise = (step.site.roundings() + inexact) * UNIT * math.sqrt(sizes.dot(sizes)) + TINY
    if step.basis is None:
        return 1.0, noise, 0.0, 0.0
    residual, (rank, length) = step.residual(), step.basis.shape
    skew = skew_of(step.basis)
    stretch = math.sqrt(1.0 + skew)
    spread = float(scales.dot(row_norms(residual)))
    kept = sum_of_sizes(scales.dot(np.abs(step.after)))
    noise += UNIT * (rank * stretch * kept + spread)
    weighed = root.matrix.T.dot(residual)
    dropped = math.sqrt(sum_of_squares(weighed)) + len(scales) * UNIT * spread
    overlap = skew * kept + stretch * (length * math.sqrt(rank) + rank + 1) * UNIT * (stretch * kept + spread)
    return stretch, noise, dropped, overlap


@compilable
class NormBound(NamedTuple):
    """Collects the error ``terms`` of one product, when called with each step. ``roots[k]`` is the root before site k.

    The bounds hold for all operators whose entries are within ``inexact`` roundings of those in the sites.
    """

    roots: list[Root]
    terms: list[tuple[float, float, float, float, int]]
    inexact: int

    def __call__(self, k: int, step: Step) -> None:
        root = self.roots[k]
        stretch, noise, dropped, overlap = local_error(root, step, self.inexact)
        self.terms[k] = stretch, noise, dropped, overlap, root.exponent + step.exponent

    def growth(self) -> float:
        """A bound on the product of the bases' spectral norms, each taken as at least 1."""
        growth = SLACK
        for term in self.terms:
            growth *= term[0]
        return growth

    def log2_bounds(self, tail: np.ndarray, exponent: int) -> tuple[float, float]:
        """Bounds on the base-2 logs of the residual's norm and the exact product's, from the result's tail, (9)."""
        error, growth = 0.0, self.growth()
        check(growth <= LARGEST, "the bases are far from orthogonal")
        top = max([power + math.frexp(noise + dropped)[1] for _, noise, dropped, _, power in self.terms])
        for _, noise, dropped, overlap, power in self.terms:
            noise, dropped = math.ldexp(noise, power - top), math.ldexp(dropped, power - top)
            overlap = math.ldexp(overlap, power - top)
            error = math.sqrt(error**2 + 2 * error * min(overlap, dropped) + dropped**2) + noise
        log_error, size = math.log2(growth * error) + top, math.sqrt(sum_of_squares(tail)) + TINY
        return log_error, float(np.logaddexp2(log_error, math.log2(growth * size) + exponent))


@compilable
def norm_bound(sites: Sequence[Site], inexact: int = 0) -> NormBound:
    """The roots before these sites. Until a site's step is recorded, its terms are infinite."""
    roots, matrix, exponent = [], np.ones((1, 1)), 0
    for k in range(len(sites)):
        mirror = sites[k].mirrored()
        roots.append(root_before(mirror, matrix, exponent))
        if k + 1 < len(sites):
            matrix, exponent = scaled(root_above(mirror, roots[k], inexact), exponent)
    return NormBound(roots, [(math.inf, math.inf, math.inf, math.inf, 0)] * len(sites), inexact)
