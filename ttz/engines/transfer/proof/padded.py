"""Residuals in the 2-norm, and a padded sweep above the exact one: docs/proofs/guarantee.md, (11) to (14)."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import SLACK, up
from ttz.core.proof.interval import Interval
from ttz.engines.transfer.proof.certificate import Certificate, Product, Proposal, around, lifted
from ttz.engines.transfer.proof.matrices import Block, Matrices
from ttz.engines.transfer.proof.train import Train, sites_of
from ttz.tt.proof.loops import loop
from ttz.tt.proof.product import LARGEST, multiply
from ttz.tt.proof.residual import norm_bound

_LEAST_PAD = 2.0**-500
"""A smaller entry of a pad's tail, which may have underflowed, is raised to this."""


class ExactNorms(Protocol):
    """A sweep of proof code that bounds, as base-2 logs, the norm of the exact product after each of its blocks."""

    matrices: Matrices
    forward: bool
    log2_exact: list[float]

    def interval(self) -> Interval: ...


class Bounds(NamedTuple):
    """Of one product: the base-2 logs of (9), the bases' ``growth``, and each site's w of (4) with its exponent."""

    log2_error: float
    log2_size: float
    growth: float
    reaches: list[tuple[np.ndarray, int]]


@loop(3, 4)
def _bounded_product(
    cores: list[np.ndarray],
    operators: list[np.ndarray],
    forward: bool,
    mirrored: bool,
    tail: np.ndarray,
    exponent: int,
    propose: Proposal,
    inexact: int,
) -> tuple[Product, Bounds]:
    sites = sites_of(cores, operators, forward, mirrored)
    bound = norm_bound(sites, inexact)
    product = multiply(sites, tail, exponent, propose.__call__(sites, [root.matrix for root in bound.roots]), bound)
    error, size = bound.log2_bounds(product[1], product[2])
    return product, Bounds(error, size, bound.growth(), [(root.reach, root.exponent) for root in bound.roots])


class Residuals(Certificate):
    """Bounds, for each block, the norm of the product that was rounded and of its residual, as base-2 logs.

    A subclass may also fill ``log2_exact``, with a bound on the norm of the exact product of the blocks so far.
    """

    inexact = 0
    """The bounds also hold for blocks whose entries are off by so many roundings."""

    def __init__(self, matrices: Matrices, forward: bool) -> None:
        super().__init__(matrices, forward)
        self.log2_errors: list[float] = []
        self.log2_sizes: list[float] = []
        self.log2_exact: list[float] = []

    def log_radius(self, other: ExactNorms) -> float:
        """The log of the right side of (11), with the norms from a sweep in the ``other`` direction."""
        check(other.matrices is self.matrices and other.forward != self.forward, "the sweeps do not face each other")
        whole = not self.waiting and len(other.log2_exact) == len(self.log2_errors)
        check(whole and not isinstance(self, Padded), "a sweep is unfinished, or of the wrong kind")
        terms = np.r_[0.0, other.log2_exact[:-1]] + self.log2_errors[::-1]
        return math.log(2) * float(terms.max()) + math.log(SLACK * math.fsum(np.exp2(terms - terms.max())))

    def interval_with(self, other: ExactNorms) -> Interval:
        """What the two sweeps together prove of the model's ln Z."""
        return lifted(around(self.train, self.log_radius(other)), self.matrices)

    def _multiply(self, block: Block, exponent: int, propose: Proposal) -> Product:
        cores, tail, _, mirrored = self.train
        product, self.bounds = _bounded_product(
            cores, block.cores, self.forward, mirrored, tail, exponent, propose, self.inexact
        )
        return product

    def _finish(self, block: Block, train: Train) -> Train:
        self.log2_errors.append(self.bounds.log2_error)
        self.log2_sizes.append(self.bounds.log2_size)
        return train


class Padded(Residuals):
    """Raises each train by a ``pad``, so that it stays above the exact product in every entry, (13)."""

    def _finish(self, block: Block, train: Train) -> Train:
        self.pad = self._pad(train)
        padded = plus(train, self.pad)  # this can raise, so the books are written after it
        super()._finish(block, train)
        self.log2_exact.append(self.log2_sizes[-1])
        return padded

    def _pad(self, train: Train) -> Train:
        """A train with no entry below the residual's size. No entry of a vector exceeds its norm."""
        return constant_train(train, self.bounds.log2_error)

    def _log_bounds(self) -> Interval:
        return Interval(upper=self.train.signed_log()[1])


def constant_train(like: Train, log2_value: float) -> Train:
    """At least 2**``log2_value`` in every entry."""
    cores, whole = [np.ones((1, core.shape[1], 1)) for core in like.cores], math.floor(log2_value)
    return Train(cores, np.array([SLACK * 2 ** (log2_value - whole)]), whole)


def plus(train: Train, pad: Train) -> Train:
    """The train plus at least the non-negative ``pad``, entry by entry, (12)."""
    shift = max(pad.exponent + math.frexp(pad.tail.max())[1] - train.exponent, 0)
    own = np.ldexp(train.tail, -shift)
    check(np.array_equal(np.ldexp(own, shift), train.tail), "the pad swamps the train")
    check(all(core.max() <= LARGEST for core in pad.cores), "the pad is out of range")
    tail = np.append(own, np.maximum(np.ldexp(pad.tail, pad.exponent - train.exponent - shift), _LEAST_PAD))
    if not train.cores:
        return Train([], np.array([up(math.fsum(tail))]), train.exponent + shift, train.mirrored)
    cores = [np.concatenate([train.cores[0], pad.cores[0]], axis=2)]
    for ours, theirs in zip(train.cores[1:], pad.cores[1:], strict=True):
        cores.append(np.zeros((len(ours) + len(theirs), ours.shape[1], ours.shape[2] + theirs.shape[2])))
        cores[-1][: len(ours), :, : ours.shape[2]], cores[-1][len(ours) :, :, ours.shape[2] :] = ours, theirs
    return Train(cores, tail, train.exponent + shift, train.mirrored)
