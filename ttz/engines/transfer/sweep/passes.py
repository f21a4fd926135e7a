"""Whole passes over the matrices: an estimate of ln Z, alone or with a certificate's interval."""

import math
from dataclasses import dataclass

import numpy as np

from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate
from ttz.core.proof.floats import FUNCTION_ERROR, SLACK
from ttz.engines.transfer.proof.entrywise import Entrywise
from ttz.engines.transfer.proof.padded import Residuals
from ttz.engines.transfer.proof.train import Train
from ttz.engines.transfer.sweep.sweep import Course, Sweep, run_together, shared_allowance
from ttz.engines.transfer.sweep.trains import log_ratio, norms, overlap

_LN2 = math.log(2)

GRADING = 4.0
"""On a uniform lattice, a rounding moves Z by its error times the part of the far side that it drops. That part
shrinks with the distance from the end, so the early blocks, whose ranks are low anyway, are worth more digits."""


@dataclass(frozen=True)
class Pass:
    """What a pass found, for the whole model. ``losses`` has the relative error of each rounding behind the estimate.

    ``log_mismatch`` is the log of ||L|| ||R|| / <L, R>, by which a rounding error can grow, as far as the pass shows.
    ``log_share`` is the log of the proved error of Z over the estimate, which is telling even when it is positive.
    ``overshoot`` is by how much the log of the other sweep's own upper bound exceeds the estimate.
    """

    estimate: Estimate
    certificate: str | None
    sweeps: tuple[Sweep, ...]
    losses: np.ndarray
    log_theorem_bound: float
    log_mismatch: float = 0.0
    log_share: float = math.inf
    overshoot: float = 0.0

    @property
    def course(self) -> Course:
        return self.sweeps[0].course

    @property
    def estimating(self) -> tuple[Sweep, ...]:
        """The sweeps that the estimate came from."""
        return self.sweeps[:1] if self.certificate else self.sweeps

    @property
    def capped(self) -> bool:
        """Whether a cap on the rank kept the estimate from its ``eps``."""
        return any(sweep.capped for sweep in self.estimating)


def estimate_pass(course: Course, eps: float, budget: Budget, allowance: float, from_both_ends: bool = True) -> Pass:
    """No bounds. Sweeps from the two ends meet in the middle, since the blocks near an end need less rank.

    Where the blocks read the same from both ends, one sweep serves for the two.
    """
    count = course.plan.layout.n_blocks
    half = count // 2 if from_both_ends else 0
    if half and course.matrices.is_mirror_image:
        sweep = Sweep(course, False, eps, allowance, count - half, grading=GRADING * course.matrices.is_uniform)
        for work in sweep:
            budget.spend(work)
            if len(sweep.losses) == half:
                left = sweep.train
        return met_pass((sweep,), left, sweep.losses + sweep.losses[:half])
    each = shared_allowance(course, allowance) if half else allowance
    backward, forward = Sweep(course, False, eps, each, count - half), Sweep(course, True, eps, each, half)
    run_together(backward, forward, budget)
    return met_pass((backward, forward), forward.train, backward.losses + forward.losses)


def met_pass(sweeps: tuple[Sweep, ...], left: Train, losses: list[float]) -> Pass:
    """The estimate at the cut where the leading sweep, a backward one, has ended. ``losses`` are both sides'."""
    course, right = sweeps[0].course, sweeps[0].train
    met = overlap(left, None, right)
    sign, value = met.signed_log()
    mismatch = log_ratio(norms(left, right), met) if sign > 0 else math.inf
    theorem = _theorem(course, sum(math.log1p(loss + FUNCTION_ERROR) for loss in losses))
    return Pass(Estimate(value + course.matrices.constant), None, sweeps, np.array(losses), theorem, mismatch)


def residual_pass(name: str, sweep: Sweep, other: Sweep) -> Pass:
    """From a finished ``sweep`` with bounded residuals, and a finished ``other`` that bounds the norms facing them."""
    own, facing, course = sweep.guide.certificate, other.guide.certificate, sweep.course
    assert isinstance(own, Residuals) and isinstance(facing, Residuals)
    sign, value = own.train.signed_log()
    interval = own.interval_with(facing) & own.interval() & facing.interval()
    estimate, theorem = Estimate(value + course.matrices.constant, *interval), _theorem(course, _growth(sweep, own))
    if sign <= 0:
        return Pass(estimate, name, (sweep, other), np.array(sweep.losses), theorem, math.inf, math.inf, math.inf)
    mismatch = _LN2 * ((np.r_[0.0, facing.log2_sizes[:-1]] + own.log2_sizes[::-1]).max() - facing.log2_sizes[-1])
    share, overshoot = own.log_radius(facing) - value, _LN2 * facing.log2_exact[-1] - value
    return Pass(estimate, name, (sweep, other), np.array(sweep.losses), theorem, float(mismatch), share, overshoot)


def entrywise_pass(sweep: Sweep) -> Pass:
    """From one finished sweep, whose roundings each changed every entry by a bounded share."""
    own, course = sweep.guide.certificate, sweep.course
    assert isinstance(own, Entrywise)
    estimate = Estimate(own.train.signed_log()[1] + course.matrices.constant, *own.interval())
    return Pass(estimate, "entrywise", (sweep,), np.array(sweep.losses), _theorem(course, own.log_change))


def _growth(sweep: Sweep, own: Residuals) -> float:
    """The log of the product of (1 + eps), with each eps the residual over the norm of the product that was rounded.

    That norm is known from above only. The theorem needs no more than that eps is at least the residual over the
    theorem's own bound on the norm, so that is made sure of.
    """
    growth, bound, log_norms = 0.0, 0.0, sweep.course.matrices.log_norms[:: 1 if sweep.forward else -1]
    for norm, error, size in zip(log_norms.tolist(), own.log2_errors, own.log2_sizes, strict=True):
        bound += norm
        step = float(np.logaddexp(0.0, _LN2 * error - min(_LN2 * size, bound) + math.log(SLACK)))
        growth, bound = growth + step, bound + step
    return growth


def _theorem(course: Course, growth: float) -> float:
    """ln of (product of the norms) (product of (1 + eps) - 1), counting the entries' own error as one more eps."""
    log_norms = math.fsum(course.matrices.log_norms)
    growth += course.matrices.error + 2 * FUNCTION_ERROR * (1 + abs(log_norms) + abs(course.matrices.constant))
    return course.matrices.constant + log_norms + growth + math.log(-math.expm1(-growth))
