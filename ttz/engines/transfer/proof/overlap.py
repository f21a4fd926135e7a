"""The scalar product of two trains, with or without a block between them: docs/proofs/guarantee.md, (S2) and (S3)."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from scipy.linalg.blas import dasum

from ttz.core.proof.floats import SLACK, UNIT
from ttz.engines.transfer.proof.matrices import Block
from ttz.engines.transfer.proof.train import Train
from ttz.tt.proof.product import Site, scaled
from ttz.tt.proof.residual import TINY, row_norms

Result = TypeVar("Result")

Record = Callable[[int, np.ndarray, int, int, int], None]
"""Gets a site's number, the matrix T carried into it and its exponent, the site's roundings, and its state count."""


def overlap(left: Train, block: Block | None, right: Train, record: Record | None = None) -> Train:
    """<left @ block, right>, or <left, right> without a block, as a lone number.

    It is the pass (1) over the product of ``left`` and the block, with the cores of ``right`` in place of the bases.
    """
    if block is None:
        sites = [Site(core, None) for core in left.cores or [np.ones((1, 1, 1))]]
    else:
        sites = left.sites(block, True)
    cores = right.cores[:-1] + [core.dot(right.tail)[:, :, None] for core in right.cores[-1:]]
    bases = iter(cores[::-1] if left.mirrored == right.mirrored else [core.T for core in cores])
    carried = left.tail[:, None] if cores else left.tail[:, None] * right.tail
    exponent = left.exponent + right.exponent + (0 if block is None else block.exponent)
    for k in reversed(range(len(sites))):
        joined = sites[k].times(carried)
        size, states, width = joined.shape
        if record is not None:
            record(k, carried, exponent, sites[k].roundings + states * width + len(right.tail), states)
        joined = joined.reshape(size, -1)
        if states > 1:
            joined = joined.dot(next(bases).reshape(-1, states * width).T)
        carried, exponent = scaled(joined, exponent)
    return Train([], carried[0], exponent)


def bounded_overlap(
    left: Train, block: Block | None, right: Train, reaches: Sequence[tuple[np.ndarray, int]] | None, inexact: int = 0
) -> tuple[Train, float]:
    """:func:`overlap`, and the base-2 log of a bound on its rounding error for trains with orthonormal cores, (S3).

    ``reaches`` has the w of (4) at each site of the product of ``left`` and the block, with its exponent; it is None
    without a block. The block's entries may be off by ``inexact`` roundings. The caller multiplies the bound by the
    norms of the bases of ``right``, and without a block by those of ``left`` too.
    """
    errors = []
    if reaches is None:  # no column of a product of orthonormal cores is longer than 1
        reaches = [(row_norms(np.abs(core).sum(axis=0).T), 0) for core in left.cores] or [(np.ones(1), 0)]

    def record(k: int, carried: np.ndarray, exponent: int, roundings: int, states: int) -> None:
        size, power = dasum(reaches[k][0].dot(np.abs(carried))), reaches[k][1]
        errors.append(math.log2((roundings + inexact) * UNIT * math.sqrt(states) * size + TINY) + exponent + power)

    return overlap(left, block, right, record), log2_sum(errors)


def mirrored_map(function: Callable[[int], Result], places: range, mirrored: bool) -> list[Result]:
    """The function at each place in turn. If ``mirrored``, the second half repeats the first in reverse."""
    found = list(map(function, places[: (len(places) + 1) // 2] if mirrored else places))
    return found + found[: len(places) - len(found)][::-1]


def log2_sum(terms: Sequence[float] | np.ndarray) -> float:
    """At least the base-2 log of the sum of 2 to the power of each term."""
    top = float(np.max(terms))
    return top + math.log2(SLACK * math.fsum(np.exp2(np.subtract(terms, top)))) if math.isfinite(top) else top
