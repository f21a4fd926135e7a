"""A check that the blocks read the same both ways, so one sweep serves for two: docs/proofs/guarantee.md, (S6)."""

import math
from collections.abc import Sequence

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import SLACK, UNIT
from ttz.engines.transfer.proof.matrices import Block

MOST_ASYMMETRY = 1e-12
"""The largest relative difference between an entry of a core and its mirror image that is accepted."""


class Mirror:
    """``blocks``, of which each is the transpose of its opposite, to within ``inexact`` roundings of every entry.

    For each block b up to the middle, ``orders[b][k]`` proposes the order in which the opposite block's bond after core
    k matches block b's. Raises ``NoProofError`` if the blocks are not so.
    """

    def __init__(self, blocks: Sequence[Block], orders: Sequence[Sequence[np.ndarray]]) -> None:
        self.blocks = list(blocks)
        check(len(orders) == (len(blocks) + 1) // 2, "every pair of blocks needs its orders")
        largest = max(map(asymmetry, self.blocks, self.blocks[::-1], orders))
        check(largest <= MOST_ASYMMETRY, "the blocks do not mirror each other")
        self.inexact = math.ceil(SLACK * largest / UNIT)


def asymmetry(ours: Block, theirs: Block, orders: Sequence[np.ndarray]) -> float:
    """The largest relative difference between our cores and theirs, transposed and with their bonds reordered."""
    flipped, before = [], np.zeros(1, int)
    for core, after in zip(theirs.cores, orders, strict=True):
        check(after.dtype.kind == "i" and sorted(after.tolist()) == list(range(core.shape[3])), "a bond is muddled")
        flipped.append(core.take(before, 0).take(after, 3).swapaxes(1, 2))
        before = after
    if ours.exponent != theirs.exponent or [core.shape for core in ours.cores] != [core.shape for core in flipped]:
        return math.inf
    first, second = (np.concatenate(cores, axis=None) for cores in (ours.cores, flipped))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return float(np.max(np.abs(first - second) / np.minimum(first, second), where=first != second, initial=0.0))
