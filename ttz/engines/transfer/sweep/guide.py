"""A guide chooses the bases of one sweep, and knows its price. This one has no certificate."""

import math

import numpy as np

from ttz.engines.transfer.layout.sweep_layout import Layout
from ttz.engines.transfer.proof.certificate import Certificate
from ttz.engines.transfer.proof.matrices import Block, Matrices
from ttz.tt.factorise import pivoted_basis
from ttz.tt.proof.product import Site
from ttz.tt.truncation import Basis, Truncation, Weigh, by_roots, left_roots


class Guide:
    """Truncates each product as well as the 2-norm allows. ``certificate`` holds the train, and here proves nothing."""

    repeats = 1.0
    """The work of the last block, over that of one try."""
    most_loss = math.inf
    """A sweep that lacks work is given up at a larger truncation error."""
    pad_rank = 0
    """The rank that the certificate adds to each train."""
    pad_share = -math.inf
    """The log of the last pad's norm over the train's."""
    pad_total = 0.0
    """The sum of those shares."""
    tries_gram = True
    """Whether bases may come from a Gram matrix, which is faster and leaves them only nearly orthonormal."""

    def __init__(self, matrices: Matrices, forward: bool) -> None:
        self.certificate = Certificate(matrices, forward)

    def costs(self, layout: Layout) -> np.ndarray:
        """As ``layout.costs``, for this kind of sweep."""
        return layout.costs.copy()

    def accuracy(self, eps: float) -> float:
        """The relative error to which the next product is truncated."""
        return eps

    def advance(self, block: Block, eps: float, max_rank: int, basis: Basis = pivoted_basis) -> float:
        """Multiply by the next block. Returns the relative error that truncation measured."""
        made: list[Truncation] = []

        def propose(sites: list[Site]) -> Truncation:
            made.append(Truncation(sites, self._weigh(sites), eps, max_rank, basis, self.tries_gram))
            return made[0]

        self.certificate.advance(block, propose)
        return made[0].loss

    def _weigh(self, sites: list[Site]) -> Weigh:
        return by_roots(left_roots(sites))
