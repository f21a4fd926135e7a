"""The choice of the rows that each site of a rounded product keeps. No bound rests on it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ttz.tt.factorise import gram_basis, pivoted_basis, singular_basis
from ttz.tt.proof.loops import compilable
from ttz.tt.proof.product import Site
from ttz.tt.weighing import NO_SKETCH, OVERSAMPLING, Sketch, is_sketch, left_roots

_FINEST_GRAM = 1e-11
"""Below this accuracy at a site, a Gram matrix seldom holds the digits that are needed."""

_UNSEEN = 4.0
"""The squared error of a truncation is about this many times what its sketch shows."""

_LEAST_OVERSAMPLING = 0.8 * OVERSAMPLING

BY_GRAM, BY_PIVOTS, BY_SVD = range(3)
"""The ways to a basis, from the fastest to the best. :func:`gram_basis` serves for as long as the sites so far keep
within their share of ``eps``, and then :func:`pivoted_basis` does. That saves up to a tenth of a second-order sweep."""


class NarrowSketchError(Exception):
    """A site needs nearly as many rows as its sketch has columns, so the error that is left cannot be judged."""


@compilable
class Accuracy(NamedTuple):
    """Proposes the rows of one product, for a relative error of ``eps`` over all its sites.

    ``squares`` starts as one zero, and gathers the squared errors that are measured, without proof.
    """

    eps: float
    max_rank: int
    way: int
    squares: np.ndarray
    sketch: Sketch

    def __call__(self, sites: Sequence[Site], roots: list[np.ndarray] | None) -> "Truncation":
        """Each B is weighed by a root of the Gram matrix to its left, so that truncation is best in the 2-norm."""
        bonds = -1
        for site in sites:
            bonds += site.states() > 1
        eps = min(self.eps, 1.0) / math.sqrt(max(bonds, 1))
        way = BY_PIVOTS if self.way == BY_GRAM and eps < _FINEST_GRAM else self.way
        own = left_roots(sites, self.sketch) if roots is None else roots
        return Truncation(self, own, eps, bonds, [way, 0])

    def loss(self) -> float:
        return math.sqrt(self.squares[0])


def accuracy(eps: float, max_rank: int, way: int, sketch: Sketch = NO_SKETCH) -> Accuracy:
    return Accuracy(float(eps), int(max_rank), way, np.zeros(1), sketch)


@compilable
class Truncation(NamedTuple):
    """Chooses each site's rows, to ``eps`` at each of so many ``bonds``. ``state`` has the way, and the sites done."""

    wanted: Accuracy
    roots: list[np.ndarray]
    eps: float
    bonds: int
    state: list[int]

    def __call__(self, k: int, unrounded: np.ndarray) -> np.ndarray:
        _, max_rank, _, squares, (width, _) = self.wanted
        weighed, (way, done) = self.roots[k].T.dot(unrounded), self.state
        eps, unseen = self.eps, 1.0
        if width and is_sketch(self.roots[k], width):
            eps, unseen = eps / math.sqrt(_UNSEEN), _UNSEEN
        if way == BY_GRAM:
            rows, lost = gram_basis(weighed, eps, max_rank)
            way = BY_GRAM if squares[0] + unseen * lost <= min(done + 1, self.bonds) * self.eps**2 else BY_PIVOTS
        if way == BY_PIVOTS:
            rows, lost = pivoted_basis(weighed, eps, max_rank)
        elif way == BY_SVD:
            rows, lost = singular_basis(weighed, eps, max_rank)
        if unseen > 1 and _LEAST_OVERSAMPLING * len(rows) > width and len(rows) < weighed.shape[1]:
            raise NarrowSketchError
        self.state[0], self.state[1] = way, done + 1
        squares[0] += unseen * lost
        return rows
