"""The entrywise certificate, which holds at any width: docs/proofs/guarantee.md, (22) to (24).

At each bond, the cores to one side map that side's states to a positive multiple of a point in a :class:`Cover`. If a
local error is at most eta times the local value for all points of the two covers, then, the operator being
non-negative, no entry of the whole product changes by more than eta of itself.
"""

import math
from typing import NamedTuple

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import SLACK, UNIT
from ttz.core.proof.interval import Interval
from ttz.engines.transfer.proof.certificate import Certificate, Product, Proposal
from ttz.engines.transfer.proof.matrices import Block, Matrices
from ttz.engines.transfer.proof.train import Train
from ttz.tt.proof.product import Step, multiply
from ttz.tt.proof.residual import TINY

_MAX_EXTENT = 2.0**60


class Cover(NamedTuple):
    """A union of boxes, one in each column of ``centres`` and ``radii``, one for each state of the nearest columns.

    ``extents`` is their sum in size. ``digits`` has the state counts of those columns, the nearest at the front.
    """

    centres: np.ndarray
    radii: np.ndarray
    extents: np.ndarray
    digits: tuple[int, ...]


POINT = Cover(np.ones((1, 1)), np.zeros((1, 1)), np.ones((1, 1)), ())


class Entrywise(Certificate):
    """Every entry of the train is within a factor exp(``log_change``) of the exact product's, (24).

    ``covers`` has one for each bond of the train. A new one has at most ``boxes``.
    """

    def __init__(self, matrices: Matrices, forward: bool) -> None:
        super().__init__(matrices, forward)
        self.log_change, self.covers, self.boxes = 0.0, [POINT], 1

    def cover_again(self) -> None:
        """Make the train's covers anew."""
        covers = [POINT]
        for core in self.train.cores:
            covers.append(next_cover(covers[-1], core.T.reshape(core.shape[2], -1), self.boxes))
        self.covers = covers

    def _multiply(self, block: Block, exponent: int, propose: Proposal) -> Product:
        sites = self.train.sites(block, self.forward)
        left = [self.covers[bond] for bond in np.cumsum([0] + [site.core is not None for site in sites[:-1]])]
        right, changes = [POINT], []

        def record(k: int, step: Step) -> None:
            changes.append(-SLACK * math.log1p(-relative_error(left[k], step, right[-1])))
            if step.basis is not None:
                right.append(next_cover(right[-1], step.basis, self.boxes))

        bonds = [len(site.operator) for site in sites if site.operator is not None]
        weights = [np.diag(cover.extents.max(axis=1).repeat(bond)) for cover, bond in zip(left, bonds, strict=True)]
        product = multiply(sites, self.train.tail, exponent, propose(sites, weights), record)
        self._right, self._change = right, sum(changes)
        return product

    def _finish(self, block: Block, train: Train) -> Train:
        self.covers, self.log_change = self._right, self.log_change + self._change
        return train

    def _log_bounds(self) -> Interval:
        value = self.train.signed_log()[1]
        return Interval(value - self.log_change, value + self.log_change)


def relative_error(left: Cover, step: Step, right: Cover) -> float:
    """An eta below 1 for (23)."""
    rank, width = len(left.centres), len(right.centres)

    # Each quantity has an entry for every left box, state of the operator's bond, state of the site and right box.
    def through_left(values: np.ndarray) -> np.ndarray:
        return left.extents.T @ values.reshape(rank, -1)

    bulk = through_left(step.site.absolute().times(np.abs(step.before) @ right.extents))
    error = (SLACK * UNIT * step.site.roundings()) * bulk + TINY * left.extents.sum() * right.extents.sum()
    unrounded = step.unrounded.reshape(-1, width)
    at_centres = (unrounded @ right.centres).reshape(rank, -1)
    from_centres = (left.centres.T @ unrounded.reshape(rank, -1)).reshape(-1, width)
    least = left.centres.T @ at_centres - (4 * (rank + width + 4) * UNIT) * bulk - error
    least -= left.radii.T @ (np.abs(at_centres) + (np.abs(unrounded) @ right.radii).reshape(rank, -1))
    least -= (np.abs(from_centres) @ right.radii).reshape(least.shape)
    if step.basis is not None:
        error += through_left(step.rounding_error(right.extents))
    check((least > 2 * error).all(), "the covers do not show that the product is positive")
    return SLACK * float((error / least).max())


def next_cover(cover: Cover, basis: np.ndarray, boxes: int) -> Cover:
    """A cover of the images of ``cover`` under ``basis``, each over the size of its leading coordinate, (22)."""
    rank, width = len(basis), len(cover.centres)
    core = basis.reshape(rank, -1, width)
    images = (basis.reshape(-1, width) @ cover.centres).reshape(rank, core.shape[1], -1)
    sizes = np.abs(basis).reshape(-1, width) @ cover.extents
    noise = (2 * (width + 4) * UNIT) * sizes.reshape(images.shape) + TINY * cover.extents.sum()
    lead = np.abs(images[0]) - np.abs(core[0]) @ cover.radii - noise[0]
    check(lead.min() > 0, "a leading coordinate may vanish")
    ratios = images / images[0]
    # The ratio is steady where numerator and denominator move together, so their difference is what is enclosed.
    slopes = np.abs(core[:, :, None] - ratios[..., None] * core[0][:, None])
    radii = np.einsum("asbw,wb->asb", slopes, cover.radii) + noise + np.abs(ratios) * noise[0]
    radii *= SLACK / lead
    ratios *= np.sign(images[0])
    digits = (core.shape[1], *cover.digits)
    while len(digits) > 1 and math.prod(digits) > boxes:
        digits = digits[:-1]
    merged = (rank, math.prod(digits), -1)
    low, high = (ratios - radii).reshape(merged).min(axis=2), (ratios + radii).reshape(merged).max(axis=2)
    extents = np.maximum(high, -low)
    check(extents.max() < _MAX_EXTENT, "a cover is too large")
    margin = 8 * UNIT * extents + TINY
    return Cover((high + low) / 2, (high - low) / 2 + margin, extents + 2 * margin, digits)
