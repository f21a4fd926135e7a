"""The scalar product of two trains, with or without a block between them: docs/proofs/guarantee.md, (S2) and (S3)."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from ttz.core.proof.floats import SLACK, UNIT
from ttz.engines.transfer.proof.matrices import Block
from ttz.engines.transfer.proof.train import Train, sites_of
from ttz.tt.proof.arrays import sum_of_sizes
from ttz.tt.proof.loops import loop
from ttz.tt.proof.product import scaled
from ttz.tt.proof.residual import TINY, row_norms

Result = TypeVar("Result")


def overlap(left: Train, block: Block | None, right: Train) -> Train:
    """<left @ block, right>, or <left, right> without a block, as a lone number."""
    return _overlap(left, block, right, [])[0]


def bounded_overlap(
    left: Train, block: Block | None, right: Train, reaches: Sequence[tuple[np.ndarray, int]] | None, inexact: int = 0
) -> tuple[Train, float]:
    """:func:`overlap`, and the base-2 log of a bound on its rounding error for trains with orthonormal cores, (S3).

    ``reaches`` has the w of (4) at each site of the product of ``left`` and the block, with its exponent; it is None
    without a block. The block's entries may be off by ``inexact`` roundings. The caller multiplies the bound by the
    norms of the bases of ``right``, and without a block by those of ``left`` too.
    """
    if reaches is None:  # no column of a product of orthonormal cores is longer than 1
        reaches = [(row_norms(np.abs(core).sum(axis=0).T), 0) for core in left.cores] or [(np.ones(1), 0)]
    number, (sizes, roundings, exponents) = _overlap(left, block, right, [reach for reach, _ in reaches])
    errors = np.log2((roundings + len(right.tail) + inexact) * UNIT * sizes + TINY) + exponents
    return number, log2_sum(errors + [power for _, power in reaches])


def _overlap(left: Train, block: Block | None, right: Train, reaches: list[np.ndarray]) -> tuple[Train, np.ndarray]:
    cores = right.cores[:-1] + [core.dot(right.tail)[:, :, None] for core in right.cores[-1:]]
    bases = cores[::-1] if left.mirrored == right.mirrored else [core.T for core in cores]
    start = left.tail if cores else left.tail * right.tail
    if block is None:
        own, operators, exponent = left.cores or [np.ones((1, 1, 1))], [], left.exponent + right.exponent
    else:
        own, operators, exponent = left.cores, block.cores, left.exponent + right.exponent + block.exponent
    tail, exponent, notes = _pass_with_bases(own, operators, bases, reaches, left.mirrored, start, exponent)
    return Train([], tail, exponent), notes


@loop(3, 4, 3, 1)
def _pass_with_bases(
    cores: list[np.ndarray],
    operators: list[np.ndarray],
    bases: list[np.ndarray],
    reaches: list[np.ndarray],
    mirrored: bool,
    tail: np.ndarray,
    exponent: int,
) -> tuple[np.ndarray, int, np.ndarray]:
    """The pass (1) over the product of a train and a block, with the cores of another train in place of the bases.

    With ``reaches``, it also notes for each site the size that is rounded in (S3), its roundings, and its exponent.
    """
    sites, carried, used = sites_of(cores, operators, True, mirrored), tail.reshape(-1, 1), 0
    notes = np.zeros((3, len(sites)))
    for k in range(len(sites) - 1, -1, -1):
        product = sites[k].times(carried)
        size, states, width = product.shape
        if len(reaches):
            notes[0, k] = math.sqrt(states) * sum_of_sizes(reaches[k].dot(np.abs(carried)))
            notes[1, k], notes[2, k] = sites[k].roundings() + states * width, exponent
        joined = product.reshape(size, -1)
        if states > 1:
            joined, used = joined.dot(bases[used].reshape(-1, states * width).T), used + 1
        carried, exponent = scaled(joined, exponent)
    return carried[0], exponent, notes


def mirrored_map(function: Callable[[int], Result], places: range, mirrored: bool) -> list[Result]:
    """The function at each place in turn. If ``mirrored``, the second half repeats the first in reverse."""
    found = list(map(function, places[: (len(places) + 1) // 2] if mirrored else places))
    return found + found[: len(places) - len(found)][::-1]


def log2_sum(terms: Sequence[float] | np.ndarray) -> float:
    """At least the base-2 log of the sum of 2 to the power of each term."""
    top = float(np.max(terms))
    return top + math.log2(SLACK * math.fsum(np.exp2(np.subtract(terms, top)))) if math.isfinite(top) else top
