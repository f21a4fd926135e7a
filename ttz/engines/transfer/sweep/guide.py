"""A guide chooses the bases of one sweep, and knows its price. This one has no certificate."""

import math

import numpy as np

from ttz.engines.transfer.layout.sweep_layout import Layout, has_wide_bonds
from ttz.engines.transfer.proof.cell import AFTER, BEFORE
from ttz.engines.transfer.proof.certificate import Certificate
from ttz.engines.transfer.proof.matrices import Block, Matrices
from ttz.engines.transfer.sweep.trains import rank_of
from ttz.tt.proof.loops import are_loops_compiled, compiled_loops
from ttz.tt.truncation import BY_GRAM, NarrowSketchError, accuracy
from ttz.tt.weighing import NO_SKETCH

_RISE = 2
"""A sketch is made for a rank that is so much above the last."""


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
    way = BY_GRAM
    """The way to the bases. Gram matrices are the fastest, and leave them only nearly orthonormal."""
    _sketch, _sketched_states = NO_SKETCH, 0
    """The last sketch; and the most states of a column if the bonds are wide enough for sketches, or else 0."""

    def __init__(self, matrices: Matrices, forward: bool) -> None:
        self.certificate = Certificate(matrices, forward)
        shapes = matrices.layout.shapes
        if has_wide_bonds(shapes):
            self._sketched_states = int(shapes[:, [BEFORE, AFTER]].max())

    def costs(self, layout: Layout) -> np.ndarray:
        """As ``layout.costs``, for this kind of sweep."""
        return layout.costs.copy()

    def accuracy(self, eps: float) -> float:
        """The relative error to which the next product is truncated."""
        return eps

    def advance(self, block: Block, eps: float, max_rank: int) -> float:
        """Multiply by the next block. Returns the relative error that truncation measured."""
        rank = rank_of(self.certificate.train)
        expected = min(rank + _RISE, max_rank)
        # Compiled code has no SVD to pick the rows where the cap binds, and would not free a refused sketch's arrays.
        with compiled_loops(are_loops_compiled() and rank < max_rank and not self._sketched_states):
            while True:
                if self._sketched_states:
                    self._sketch = self._sketch.for_rank(expected, self._sketched_states)
                wanted = accuracy(eps, max_rank, self.way, self._sketch)
                try:
                    self.certificate.advance(block, wanted)
                except NarrowSketchError:
                    expected = min(2 * expected, max_rank)
                else:
                    return wanted.loss()
