"""For each certificate, the guide that makes its proposals and knows its price."""

import math

import numpy as np

from ttz.core.proof.checks import NoProofError
from ttz.engines.transfer.layout.sweep_layout import Layout
from ttz.engines.transfer.proof.entrywise import Entrywise
from ttz.engines.transfer.proof.matrices import Block, Matrices
from ttz.engines.transfer.proof.mirror import Mirror
from ttz.engines.transfer.proof.overlap import overlap
from ttz.engines.transfer.proof.padded import Padded, Residuals
from ttz.engines.transfer.proof.second_order import Recorded
from ttz.engines.transfer.sweep.guide import Guide
from ttz.engines.transfer.sweep.trains import log_ratio
from ttz.tt.truncation import BY_GRAM, BY_PIVOTS, BY_SVD


class ResidualGuide(Guide):
    """Bounds each residual in the 2-norm."""

    way = BY_PIVOTS
    most_loss = 0.05
    certificate: Residuals

    def __init__(self, matrices: Matrices, forward: bool) -> None:
        self.certificate = Residuals(matrices, forward)

    def costs(self, layout: Layout) -> np.ndarray:
        return residual_costs(layout)


class PaddedGuide(ResidualGuide):
    pad_rank = 1
    certificate: Padded

    def __init__(self, matrices: Matrices, forward: bool) -> None:
        self.certificate = Padded(matrices, forward)

    def advance(self, block: Block, eps: float, max_rank: int) -> float:
        loss = super().advance(block, eps, max_rank)
        pad = self.certificate.pad  # its cores are not orthogonal, so its tail alone does not give its norm
        self.pad_share = log_ratio(overlap(pad, None, pad)) / 2 - math.log(2) * self.certificate.log2_sizes[-1]
        self.pad_total += math.exp(min(self.pad_share, 0.0))
        return loss


class RecordedGuide(ResidualGuide):
    """For the second-order certificate. Its truncations are coarse, so nearly orthonormal bases cost it nothing."""

    way = BY_GRAM
    most_loss = math.inf
    certificate: Recorded

    def __init__(self, matrices: Matrices, forward: bool, mirror: Mirror | None) -> None:
        self.certificate = Recorded(matrices, forward, mirror)


class EntrywiseGuide(Guide):
    """Where the covers prove too coarse, the block is done again with more boxes."""

    way = BY_SVD
    certificate: Entrywise
    _TRIES = ((8, 1.0), (64, 4.0), (256, 8.0))

    def __init__(self, matrices: Matrices, forward: bool) -> None:
        self.certificate = Entrywise(matrices, forward)

    def costs(self, layout: Layout) -> np.ndarray:
        return entrywise_costs(layout)

    def advance(self, block: Block, eps: float, max_rank: int) -> float:
        for attempt, (boxes, repeats) in enumerate(self._TRIES):
            self.certificate.boxes, self.repeats = boxes, repeats
            try:
                if attempt:
                    self.certificate.cover_again()
                return super().advance(block, eps, max_rank)
            except NoProofError as error:
                failure = error
        raise failure


def residual_costs(layout: Layout) -> np.ndarray:
    """Bounding a residual adds many calls and little arithmetic."""
    return layout.exact_costs * [2.2, 1.4, 1.15]


def entrywise_costs(layout: Layout) -> np.ndarray:
    return 3.5 * layout.exact_costs
