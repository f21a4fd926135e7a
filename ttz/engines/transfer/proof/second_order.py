"""The second-order certificate: docs/proofs/guarantee.md, (S1) to (S6).

The trains of one sweep measure what the roundings of the opposite sweep did to Z, and that is taken back. What remains
is a sum of products of two rounding errors, each times the norm of the blocks that lie between the two.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import SLACK
from ttz.core.proof.interval import Interval
from ttz.engines.transfer.proof.certificate import around, lifted
from ttz.engines.transfer.proof.matrices import Block, Matrices
from ttz.engines.transfer.proof.mirror import Mirror
from ttz.engines.transfer.proof.overlap import bounded_overlap, log2_sum, mirrored_map
from ttz.engines.transfer.proof.padded import Residuals
from ttz.engines.transfer.proof.train import Train
from ttz.tt.proof.residual import TINY

_LOG2_SLACK = math.log2(SLACK)


class Norms(NamedTuple):
    """Proved bounds, as base-2 logs, on the exact blocks of the matrices with this ``token``. Proof code makes them.

    ``blocks[b]`` bounds the spectral norm of block b. Any entry may be missing or infinite.
    """

    token: object
    blocks: Mapping[int, float]


class Recorded(Residuals):
    """A sweep that keeps its ``blocks`` and ``trains``, in the order in which it met them.

    With a ``mirror``, it takes that one's blocks, and its bounds also hold for the sweep from the other end.
    """

    def __init__(self, matrices: Matrices, forward: bool, mirror: Mirror | None = None) -> None:
        super().__init__(matrices, forward)
        self.mirror, self.inexact = mirror, 0 if mirror is None else mirror.inexact
        self.blocks: list[Block] = []
        self.trains = [self.train]
        self.log2_growths = [0.0]
        """For each train, a bound on the base-2 log of the product of its bases' norms."""
        self.reaches: list[list[tuple[np.ndarray, int]]] = []
        """For each product, the w of (4) at each site, with its exponent."""

    def _finish(self, block: Block, train: Train) -> Train:
        super()._finish(block, train)
        self.blocks.append(block)
        self.trains.append(train)
        self.log2_growths.append(math.log2(self.bounds.growth))
        self.reaches.append(self.bounds.reaches)
        return train


class SecondOrder:
    """The corrected ``value`` (S1) of two finished sweeps over the same blocks; or of one with a mirror, given twice.

    ``through[b]`` is the overlap of the trains on both sides of block b, with the block between them. ``met[b]`` is the
    overlap of the two trains at the cut after block b, for all blocks but the last.
    """

    def __init__(self, forward: Recorded, backward: Recorded) -> None:
        check(forward.forward and not forward.waiting and not backward.waiting, "a sweep is unfinished")
        if backward is forward:
            facing = [] if forward.mirror is None else forward.mirror.blocks
        else:
            check(backward.matrices is forward.matrices and not backward.forward, "the sweeps do not face each other")
            facing = backward.blocks[::-1]
        check(list(map(id, facing)) == list(map(id, forward.blocks)), "the sweeps have other blocks")
        self.forward, self.backward = forward, backward
        through = mirrored_map(self._through, range(len(facing)), backward is forward)
        met = mirrored_map(self._met, range(1, len(facing)), backward is forward)
        self.through, self.met = [number for number, _ in through], [number for number, _ in met]
        self.value, self.log2_noise = _difference(through, met)

    def interval(self, norms: Norms) -> Interval:
        """What the sweeps prove of the model's ln Z, given these bounds on the blocks."""
        log2_radius = log2_sum([self.log2_noise, *self.log2_terms(norms)])
        return lifted(around(self.value, math.log(2) * log2_radius), self.forward.matrices)

    def log2_terms(self, norms: Norms) -> np.ndarray:
        """For each block, the base-2 log of its term in the radius (S5)."""
        check(norms.token is self.forward.matrices.token, "the norms are of other matrices")
        drifts = log2_drifts(self.forward.log2_errors, norms)
        return np.add(drifts[:-1], self.backward.log2_errors[::-1])

    def _through(self, b: int) -> tuple[Train, float]:
        forward, backward = self.forward, self.backward
        left, right = forward.trains[b], backward.trains[-2 - b]
        number, error = bounded_overlap(left, forward.blocks[b], right, forward.reaches[b], forward.inexact)
        return number, error + backward.log2_growths[-2 - b]

    def _met(self, b: int) -> tuple[Train, float]:
        number, error = bounded_overlap(self.forward.trains[b], None, self.backward.trains[-1 - b], None)
        return number, error + self.forward.log2_growths[b] + self.backward.log2_growths[-1 - b]


def log2_drifts(errors: Sequence[float], norms: Norms) -> list[float]:
    """For each cut, a bound on the base-2 log of the norm of the exact product less the forward train, (S4).

    ``errors`` bounds each block's residual.
    """
    drifts = [-math.inf]
    for b, error in enumerate(errors):
        inherited = drifts[b] + norms.blocks.get(b, math.inf) if b else -math.inf
        drifts.append(float(np.logaddexp2(inherited, error)) + _LOG2_SLACK)
    return drifts


def _difference(added: list[tuple[Train, float]], taken: list[tuple[Train, float]]) -> tuple[Train, float]:
    """The sum of the ``added`` numbers less the ``taken`` ones, and the base-2 log of a bound on its error."""
    signs, (numbers, errors) = [1.0] * len(added) + [-1.0] * len(taken), zip(*added, *taken, strict=True)
    top = max(number.exponent for number in numbers)
    terms = (sign * math.ldexp(one.tail.item(), one.exponent - top) for sign, one in zip(signs, numbers, strict=True))
    return Train([], np.array([math.fsum(terms)]), top), log2_sum([*errors, math.log2(TINY) + top])
