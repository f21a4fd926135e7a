"""The choice of the rows that each site of a rounded product keeps. No bound rests on it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ttz.tt.factorise import gram_basis, gram_root, pivoted_basis, singular_basis
from ttz.tt.proof.loops import compilable
from ttz.tt.proof.product import Site, scaled

_FINEST_GRAM = 1e-11
"""Below this accuracy at a site, a Gram matrix seldom holds the digits that are needed."""

BY_GRAM, BY_PIVOTS, BY_SVD = range(3)
"""The ways to a basis, from the fastest to the best. :func:`gram_basis` serves for as long as the sites so far keep
within their share of ``eps``, and then :func:`pivoted_basis` does. That saves up to a tenth of a second-order sweep."""


@compilable
class Accuracy(NamedTuple):
    """Proposes the rows of one product, for a relative error of ``eps`` over all its sites.

    ``squares`` starts as one zero, and gathers the squared errors that are measured, without proof.
    """

    eps: float
    max_rank: int
    way: int
    squares: np.ndarray

    def __call__(self, sites: Sequence[Site], roots: list[np.ndarray] | None) -> "Truncation":
        """Each B is weighed by a root of the Gram matrix to its left, so that truncation is best in the 2-norm."""
        bonds = -1
        for site in sites:
            bonds += site.states() > 1
        eps = min(self.eps, 1.0) / math.sqrt(max(bonds, 1))
        way = BY_PIVOTS if self.way == BY_GRAM and eps < _FINEST_GRAM else self.way
        own = left_roots(sites) if roots is None else roots
        return Truncation(own, eps, bonds, self.max_rank, self.squares, [way, 0])

    def loss(self) -> float:
        return math.sqrt(self.squares[0])


def accuracy(eps: float, max_rank: int, way: int) -> Accuracy:
    return Accuracy(float(eps), int(max_rank), way, np.zeros(1))


@compilable
class Truncation(NamedTuple):
    """Chooses each site's rows, to ``eps`` at each of so many ``bonds``. ``state`` has the way, and the sites done."""

    roots: list[np.ndarray]
    eps: float
    bonds: int
    max_rank: int
    squares: np.ndarray
    state: list[int]

    def __call__(self, k: int, unrounded: np.ndarray) -> np.ndarray:
        weighed, (way, done) = self.roots[k].T.dot(unrounded), self.state
        if way == BY_GRAM:
            rows, lost = gram_basis(weighed, self.eps, self.max_rank)
            way = BY_GRAM if self.squares[0] + lost <= min(done + 1, self.bonds) * self.eps**2 else BY_PIVOTS
        if way == BY_PIVOTS:
            rows, lost = pivoted_basis(weighed, self.eps, self.max_rank)
        elif way == BY_SVD:
            rows, lost = singular_basis(weighed, self.eps, self.max_rank)
        self.state[0], self.state[1] = way, done + 1
        self.squares[0] += lost
        return rows


@compilable
def left_roots(sites: Sequence[Site]) -> list[np.ndarray]:
    """For each site, a K such that K K^T is, up to a factor, the Gram matrix of all to its left."""
    roots = [np.ones((1, 1))]
    for k in range(len(sites) - 1):
        product = sites[k].mirrored().times(roots[k])
        images = product.reshape(len(product), -1)
        roots.append(gram_root(scaled(images.dot(images.T), 0)[0]))
    return roots
