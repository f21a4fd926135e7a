"""Rounding of any train to a lower rank, with a proved bound on what was lost."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ttz.core.proof.floats import SLACK, UNIT
from ttz.tt.proof.product import Site, multiply
from ttz.tt.proof.residual import norm_bound
from ttz.tt.truncation import BY_SVD, accuracy


@dataclass(frozen=True)
class Rounded:
    """The train ``cores * 2**exponent``, with upper bounds on ln ||input - result|| and on ln ||input||."""

    cores: list[np.ndarray]
    exponent: int
    log_error: float
    log_norm: float


def round_cores(cores: Sequence[np.ndarray], eps: float, max_rank: int | None = None) -> Rounded:
    """Round cores of shape (r, n, r') to relative 2-norm accuracy ``eps``, and to at most ``max_rank``.

    One pass makes the train orthogonal and a second truncates it by SVD.
    """
    sizes = [core.shape[1] for core in cores]
    shifts = [math.frexp(np.abs(core).max())[1] for core in cores]
    cores = [np.ldexp(core, -shift) for core, shift in zip(cores, shifts, strict=True)]
    tail, exponent, log_errors, log_norms = np.ones(1), sum(shifts), [], []
    for own_eps, cap in ((0.0, sys.maxsize), (eps, max_rank or sys.maxsize)):
        sites = [Site(core, None) for core in cores] or [Site(np.ones((1, 1, 1)), None)]
        bound = norm_bound(sites)
        choose = accuracy(own_eps, cap, BY_SVD)(sites, [root.matrix for root in bound.roots])
        cores, tail, exponent = multiply(sites, tail, exponent, choose, bound)
        log_error, log_norm = bound.log2_bounds(tail, exponent)
        log_errors.append(log_error)
        log_norms.append(log_norm)
    # Multiplying the tail into the last core rounds once more.
    size = math.sqrt(cores[-1].size) if cores else 1.0
    log_errors.append(math.log2(len(tail) * UNIT * size) + log_norms[-1])
    result, rank, kept = [], 1, iter(cores)
    for size in sizes:
        result.append(next(kept) if size > 1 else np.eye(rank)[:, None, :])
        rank = result[-1].shape[2]
    result[-1] = result[-1] @ tail[:, None]
    log_error = float(np.logaddexp2.reduce(log_errors))
    return Rounded(result, exponent, *(math.log(2) * x + math.log(SLACK) for x in (log_error, log_norms[0])))
