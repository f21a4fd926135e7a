"""The choice of the rows that each site of a rounded product keeps. No bound rests on it."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ttz.tt.factorise import gram_basis, gram_root, pivoted_basis
from ttz.tt.proof.product import Site

Basis = Callable[[np.ndarray, float, int], tuple[np.ndarray, float]]
Weigh = Callable[[int, np.ndarray], np.ndarray]
"""Given a site's number and its B, the matrix whose leading row space is to be kept."""

_FINEST_GRAM = 1e-11
"""Below this accuracy at a site, a Gram matrix seldom holds the digits that are needed."""


class Truncation:
    """Chooses rows for a relative error of ``eps`` over all ``sites``. ``loss`` is the one measured, without proof.

    With ``tries_gram``, it takes :func:`gram_basis` for as long as the sites so far keep within their share of ``eps``.
    That saves up to a tenth of a second-order sweep.
    """

    def __init__(
        self,
        sites: Sequence[Site],
        weigh: Weigh,
        eps: float,
        max_rank: int,
        basis: Basis = pivoted_basis,
        tries_gram: bool = False,
    ) -> None:
        self._bonds = sum(_states_of(site) > 1 for site in sites) - 1
        self._eps = min(eps, 1.0) / math.sqrt(max(self._bonds, 1))
        self._weigh, self._max_rank, self._basis = weigh, max_rank, basis
        self._tries_gram, self._squares, self._done = tries_gram and self._eps >= _FINEST_GRAM, 0.0, 0

    @property
    def loss(self) -> float:
        return math.sqrt(self._squares)

    def __call__(self, k: int, unrounded: np.ndarray) -> np.ndarray:
        weighed, self._done = self._weigh(k, unrounded), self._done + 1
        if self._tries_gram:
            rows, lost = gram_basis(weighed, self._eps)
            share = min(self._done, self._bonds) * self._eps**2
            self._tries_gram = len(rows) <= self._max_rank and self._squares + lost <= share
        if not self._tries_gram:
            rows, lost = self._basis(weighed, self._eps, self._max_rank)
        self._squares += lost
        return rows


def _states_of(site: Site) -> int:
    """The number of states of the product's core."""
    return (site.core if site.operator is None else site.operator).shape[1]  # type: ignore[union-attr]


def by_roots(roots: Sequence[np.ndarray]) -> Weigh:
    """Weighs each B by a root of the Gram matrix to its left, so that truncation is best in the 2-norm."""
    return lambda k, unrounded: roots[k].T.dot(unrounded)


def left_roots(sites: Sequence[Site], start: np.ndarray | None = None) -> list[np.ndarray]:
    """For each site, a K such that K K^T is, up to a factor, the Gram matrix of all to its left, from ``start`` on."""
    roots = [np.ones((1, 1)) if start is None else start]
    for site in sites[:-1]:
        images = site.mirrored().times(roots[-1])
        images = images.reshape(len(images), -1)
        gram = images.dot(images.T)
        diagonal = gram.ravel()[:: len(gram) + 1]
        diagonal *= 1 + 1e-14  # keeps it positive definite
        if not 1e-8 < (size := sum(diagonal.tolist())) < 1e8:
            gram /= size + 1e-300
        roots.append(gram_root(gram))
    return roots
