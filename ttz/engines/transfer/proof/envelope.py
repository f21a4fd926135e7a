"""The envelope certificate, which pads for each residual a few blocks later: docs/proofs/envelope.md, (D1) to (D6).

A residual d of norm at most delta, multiplied by a slab M of the next blocks, is at most delta times the norm of M's
column in every entry. Those column norms follow the shape of the train far better than a constant does.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import SLACK
from ttz.core.proof.interval import Interval
from ttz.engines.transfer.proof.matrices import Block, Matrices
from ttz.engines.transfer.proof.overlap import log2_sum
from ttz.engines.transfer.proof.padded import Padded, Residuals, plus
from ttz.engines.transfer.proof.second_order import Norms
from ttz.engines.transfer.proof.train import Train
from ttz.tt.proof.residual import TINY

LEAST_WEIGHT = 2.0**-200

Grouping = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Proposes a class and a weight for each of a stack of images, given also the Gram matrix of the cores after them."""


def slab_of(first: Block, second: Block) -> Block:
    """The TT-matrix of the product of two consecutive blocks or slabs, (D1). Its bonds pair theirs."""
    cores, exponent = [], first.exponent + second.exponent
    upper, lower = first.cores[::-1], second.cores[::-1]
    while upper or lower:
        # A core with no mode at the cut between the two is paired with an identity on the other's bond.
        if upper and upper[-1].shape[2] == 1:
            above, below = upper.pop(), _identity(lower)
        elif lower[-1].shape[1] == 1:
            above, below = _identity(upper), lower.pop()
        else:
            above, below = upper.pop(), lower.pop()
        shift = (above.shape[2] - 1).bit_length()
        core = np.ldexp(np.tensordot(above, below, (2, 1)), -shift).transpose(0, 3, 1, 4, 2, 5)
        cores.append(core.reshape(len(above) * len(below), above.shape[1], below.shape[2], -1))
        exponent += shift
    return Block(cores, exponent)


def _identity(waiting: Sequence[np.ndarray]) -> np.ndarray:
    return np.eye(len(waiting[-1]) if waiting else 1)[:, None, None]


def _mirrored(slab: Block) -> Block:
    return Block([core.transpose(3, 1, 2, 0) for core in reversed(slab.cores)], slab.exponent)


def _below_one(array: np.ndarray, exponent: int) -> tuple[np.ndarray, int]:
    """``array * 4**exponent``, with the power of four moved so that the largest entry is at most 1."""
    shift = (math.frexp(array.max())[1] + 1) // 2
    return np.ldexp(array, -2 * shift), exponent + shift


def grams_of(slab: Block) -> tuple[list[np.ndarray], float]:
    """For each core, the Gram matrix of the later ones, up to a factor.

    Also the base-2 log of a bound on the slab's Frobenius norm, (D2).
    """
    grams, exponent = [np.ones((1, 1))], slab.exponent
    for core in reversed(slab.cores):
        rows = core.reshape(len(core), -1)
        gram, exponent = _below_one((core @ grams[-1]).reshape(rows.shape) @ rows.T + TINY, exponent)
        grams.append(gram)
    return grams[-2::-1], math.log2(SLACK * grams[-1].item()) / 2 + exponent


def column_norms(slab: Block, grams: Sequence[np.ndarray], group: Grouping) -> Train:
    """A non-negative train with no entry below the 2-norm of that column of the slab, (D3) and (D4).

    Its bond holds a class of the column's states so far. ``grams`` are only shown to ``group``.
    """
    shapes, exponent, cores = np.ones((1, 1, 1)), slab.exponent, []
    for core, gram in zip(slab.cores, grams, strict=True):
        left, _, states, right = core.shape
        by_state = core.transpose(2, 0, 1, 3).reshape(states, left, -1)
        halves = (shapes[:, None] @ by_state).reshape(len(shapes), states, -1, right)
        images = by_state.reshape(states, -1, right).swapaxes(1, 2) @ halves
        images = images.reshape(-1, right, right) + TINY
        if states > 1:
            classes, weights = group(images.copy(), gram)
            check(classes.shape == weights.shape == (len(images),), "every image needs a class and a weight")
            check(classes.dtype.kind in "iu" and weights.dtype == float, "classes or weights have the wrong type")
            check(np.all((weights >= LEAST_WEIGHT) & (weights <= 1)), "a weight is out of range")
            members = classes == np.unique(classes)[:, None]
            cores.append((members * weights).T.reshape(len(shapes), states, -1))
            images /= weights[:, None, None] ** 2
            images = np.array([images[member].max(axis=0) for member in members])
        shapes, exponent = _below_one(images, exponent)
    return Train(cores, np.sqrt(SLACK * shapes.ravel()), exponent)


class _Carried(NamedTuple):
    """A residual of norm at most 2**``log2_error``, times the ``slab`` of the blocks that came after it."""

    log2_error: float
    slab: Block


class Envelope(Padded):
    """Sweeps forward, and pads for a residual once ``depth`` blocks have followed it, (D5).

    ``depth`` may be changed between blocks. ``log2_exact`` bounds the norms of the exact products, (D6). ``pads`` are
    those of the last block, for the oldest residual first, and ``unpadded`` is the train without them.
    """

    def __init__(self, matrices: Matrices, group: Grouping, depth: int = 1) -> None:
        super().__init__(matrices, True)
        self.depth, self._group = depth, group
        self.pads: list[Train] = []
        self.unpadded = self.train
        self._carried: list[_Carried] = []
        self._log2_norms: list[list[float]] = []
        """For each block, the Frobenius norms of the slabs that waiting residuals had passed, the longest first."""

    def tighten(self, norms: Norms) -> None:
        """Lower the bounds so far, where the product of these ``norms`` of a slab's blocks is below its own, (D6)."""
        check(norms.token is self.matrices.token, "the norms are of other matrices")
        for b, slab_norms in enumerate(self._log2_norms):
            sizes, product = [self.log2_sizes[b]], 0.0
            for first, own in zip(range(b, 0, -1), reversed(slab_norms), strict=False):
                product += norms.blocks.get(first, math.inf)
                sizes.append(self.log2_errors[first - 1] + min(own, product))
            self.log2_exact[b] = min(self.log2_exact[b], log2_sum(sizes))

    def _finish(self, block: Block, train: Train) -> Train:
        carried = [_Carried(error, slab_of(slab, block)) for error, slab in self._carried]
        carried += [_Carried(error, block) for error in self.log2_errors[-1:]]
        due = max(len(carried) + 1 - int(self.depth), 0)
        padded, pads, slab_norms = train, [], []
        for number, (error, slab) in enumerate(carried):
            slab = _mirrored(slab) if train.mirrored else slab  # a pad's cores run the same way as its train's
            grams, norm = grams_of(slab)
            slab_norms.append(norm)
            if number < due:
                shape, whole = column_norms(slab, grams, self._group), math.floor(error)
                tail = shape.tail * 2 ** (error - whole)
                pads.append(Train(shape.cores, tail, shape.exponent + whole, train.mirrored))
                padded = plus(padded, pads[-1])
        Residuals._finish(self, block, train)
        sizes = [error + norm for (error, _), norm in zip(carried, slab_norms, strict=True)]
        self.log2_exact.append(log2_sum([self.log2_sizes[-1], *sizes]))
        self._log2_norms.append(slab_norms)
        self._carried, self.pads, self.unpadded = carried[due:], pads, train
        return padded

    def _log_bounds(self) -> Interval:
        return Interval(upper=math.log(2) * self.log2_exact[-1])
