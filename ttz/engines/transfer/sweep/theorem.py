"""The published bound on |Z - estimate|, for ``details["log_theorem_bound"]``. No interval rests on it."""

import math

import numpy as np

from ttz.core.budget import Budget
from ttz.core.proof.floats import FUNCTION_ERROR, SLACK
from ttz.engines.transfer.proof.padded import Residuals
from ttz.engines.transfer.sweep.blocks import BlockStore


def log_theorem_bound(matrices: BlockStore, growth: float) -> float:
    """ln of (product of the norms) (product of (1 + eps) - 1), where ``growth`` is the log of the second product.

    The error of the matrices' entries counts as one more eps.
    """
    log_norms = math.fsum(matrices.log_norms())
    growth += matrices.error + 2 * FUNCTION_ERROR * (1 + abs(log_norms) + abs(matrices.constant))
    return matrices.constant + log_norms + growth + math.log(-math.expm1(-growth))


def measured_bound(matrices: BlockStore, losses: list[float], budget: Budget) -> float:
    """The bound with each eps as truncation measured it; infinite, and free, if nobody will read it."""
    if not budget.wants_details:
        return math.inf
    return log_theorem_bound(matrices, sum(math.log1p(loss + FUNCTION_ERROR) for loss in losses))


def proved_growth(matrices: BlockStore, sweep: Residuals) -> float:
    """The log of the product of (1 + eps), with each eps the residual over the norm of the product that was rounded.

    That norm is known from above only. The theorem needs no more than that eps is at least the residual over the
    theorem's own bound on the norm, so that is made sure of.
    """
    growth, bound, log_norms = 0.0, 0.0, matrices.log_norms()[:: 1 if sweep.forward else -1]
    for norm, error, size in zip(log_norms.tolist(), sweep.log2_errors, sweep.log2_sizes, strict=True):
        bound += norm
        step = float(np.logaddexp(0.0, math.log(2) * error - min(math.log(2) * size, bound) + math.log(SLACK)))
        growth, bound = growth + step, bound + step
    return growth


def moved_bound(log_bound: float, log_z: float, other: float) -> float:
    """The log of a bound on |Z - exp(other)|, from one on |Z - exp(log_z)|."""
    low, high = sorted((log_z, other))
    return float(np.logaddexp(log_bound, high + math.log(-2 * math.expm1(low - high)))) if low < high else log_bound
