"""The interface of a certificate: it multiplies the blocks from one end, and bounds what rounding loses."""

import math
from typing import Protocol

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import FUNCTION_ERROR
from ttz.core.proof.interval import Interval
from ttz.engines.transfer.proof.matrices import Block, Matrices
from ttz.engines.transfer.proof.train import Train, sites_of
from ttz.tt.proof.loops import loop
from ttz.tt.proof.product import Choice, Site, multiply

Product = tuple[list[np.ndarray], np.ndarray, int]
"""What ``multiply`` returns."""


class Proposal(Protocol):
    """Gives the choice of one product, from its sites and any matrices by which the certificate weighs their errors."""

    def __call__(self, sites: list[Site], weights: list[np.ndarray] | None, /) -> Choice: ...


class Certificate:
    """``train`` is the rounded product of all but ``waiting`` blocks. A subclass overrides the last three methods."""

    def __init__(self, matrices: Matrices, forward: bool) -> None:
        self.matrices, self.forward = matrices, bool(forward)
        self.train, self.waiting = Train([], np.ones(1)), matrices.n_blocks

    def advance(self, block: Block, propose: Proposal) -> None:
        """Multiply by the next block, with the bases proposed. If that raises, the block can be tried again."""
        train, number = self.train, self.matrices.n_blocks - self.waiting if self.forward else self.waiting - 1
        check(block.origin == (self.matrices.token, number), "a block is out of turn")
        product = self._multiply(block, train.exponent + block.exponent, propose)
        check(train is self.train, "a proposal has started another product")
        self.train = self._finish(block, Train(*product, not train.mirrored))
        self.waiting -= 1

    def interval(self) -> Interval:
        """What this sweep alone proves of the model's ln Z."""
        return Interval() if self.waiting else lifted(self._log_bounds(), self.matrices)

    def _multiply(self, block: Block, exponent: int, propose: Proposal) -> Product:
        """The product, whose unit is 2**``exponent``. Take note of what its sites did."""
        train = self.train
        return _product(train.cores, block.cores, self.forward, train.mirrored, train.tail, exponent, propose)

    def _finish(self, block: Block, train: Train) -> Train:
        """Account for the product, which is ``train``, or raise and change nothing. Returns the next train."""
        return train

    def _log_bounds(self) -> Interval:
        """After the last block: bounds on the log of the exact blocks' product."""
        return Interval()


@loop(3, 4)
def _product(
    cores: list[np.ndarray],
    operators: list[np.ndarray],
    forward: bool,
    mirrored: bool,
    tail: np.ndarray,
    exponent: int,
    propose: Proposal,
) -> Product:
    sites = sites_of(cores, operators, forward, mirrored)
    return multiply(sites, tail, exponent, propose.__call__(sites, None), None)


def around(number: Train, log_radius: float) -> Interval:
    """The logs of the positive numbers within a radius of a train that is a lone number, (14)."""
    sign, value = number.signed_log()
    if sign <= 0:
        return Interval(upper=log_radius)
    lower = value + math.log1p(-math.exp(log_radius - value)) if log_radius < value - 1e-3 else -math.inf
    return Interval(lower, float(np.logaddexp(value, log_radius)))


def lifted(bounds: Interval, matrices: Matrices) -> Interval:
    """From bounds on the log of the blocks' product to bounds on the model's ln Z, (10)."""
    lower = bounds.lower - 2 * FUNCTION_ERROR * (1 + abs(bounds.lower))
    upper = bounds.upper + 2 * FUNCTION_ERROR * (1 + abs(bounds.upper))
    return Interval(lower, upper).shifted(matrices.constant, matrices.error)
