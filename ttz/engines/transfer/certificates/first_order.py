"""Sweeps with bounded residuals, which prove an interval once the norms on the other side of each cut are bounded."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ttz.core.arrays import quantile
from ttz.core.proof.estimate import Estimate
from ttz.engines.transfer import tuning
from ttz.engines.transfer.certificates.guides import ResidualGuide, residual_costs
from ttz.engines.transfer.context import Context
from ttz.engines.transfer.proof.padded import ExactNorms, Residuals
from ttz.engines.transfer.sweep.gauged import Gauged
from ttz.engines.transfer.sweep.passes import Pass, first_order_pass
from ttz.engines.transfer.sweep.sweep import Limit, Sweep, kept_bytes
from ttz.engines.transfer.sweep.theorem import log_theorem_bound, proved_growth
from ttz.engines.transfer.sweep.trend import FINEST, Trend
from ttz.engines.transfer.tasks import StepSize, Tasks, proof_task, step_size

_MOST_PLAIN_SWEEPS = 8

_TYPICAL = 0.25
"""Where the blocks of a sweep have different truncation errors, this quantile of them stands for all."""


class Facing(NamedTuple):
    """The proved ``norms`` of a forward sweep that took this ``work``, and the ``trend`` of a plain sweep's ranks.

    ``slacks`` guesses by how many nats each norm is overstated, and ``hidden_slack`` what all of them have besides.
    """

    gauged: Gauged
    norms: ExactNorms
    slacks: np.ndarray
    hidden_slack: float
    trend: Trend
    work: float

    def guess(self) -> "Feedback":
        """What is expected before any plain sweep."""
        gains = np.r_[0.0, self.slacks[:-1]][::-1] + self.hidden_slack + _likely_gain(self.gauged)
        return Feedback(math.inf, math.inf, gains)


class Feedback(NamedTuple):
    """What a plain sweep shows of the facing one, all as logs.

    ``share`` is the radius over the value, and ``overshoot`` the facing sweep's own upper bound over it. ``gains`` has
    the radius for a unit relative residual, for each block from the last on. ``worst`` has the largest term.
    ``noise`` is the part of ``share`` that comes from floating point, and not from truncation.
    """

    share: float
    overshoot: float
    gains: np.ndarray
    worst: int = 0
    noise: float = -math.inf


def plain_size(context: Context, gauged: Gauged, slack: float = 0.0) -> StepSize:
    """The forecast of a plain sweep that reaches ``tol``, against norms with so many nats of slack."""
    eps = _accuracies(context, np.full(gauged.layout.cells.n_blocks, slack + _likely_gain(gauged)))[0]
    return step_size(gauged.trend, residual_costs(gauged.layout).sum(axis=0).tolist(), eps, gauged.max_rank, math.inf)


def plain_passes(
    name: str, context: Context, upper: Facing, earlier: Feedback | None = None
) -> Tasks[tuple[Feedback, bool]]:
    """Plain sweeps, each graded by the one before. Returns the last feedback, and whether no finer one would help.

    Unless they go on from an ``earlier`` feedback, they stop as soon as the norms prove loose.
    """
    gauged, guess = upper.gauged, upper.guess()
    costs, gains = residual_costs(gauged.layout).sum(axis=0).tolist(), guess.gains
    feedback, trend, last_work = earlier or guess, upper.trend, 0.0
    for _ in range(_MOST_PLAIN_SWEEPS):
        wanted = _accuracies(context, feedback.gains, feedback.noise)
        eps = quantile(wanted, _TYPICAL)
        size = step_size(trend, costs, eps, gauged.max_rank, max(last_work, upper.work))
        coarser = max(size.eps / max(eps, FINEST), 1.0) if context.options.eps is None else 1.0
        run = partial(_first_order_pass, name, context, gauged, upper, np.minimum(coarser * wanted, max(eps, 0.01)))
        action = f"a sweep with bounded residuals, to {size.eps:.0e}"
        task = proof_task(action, size, run, last_work, coarser * context.tol)
        plain = (yield replace(task, risk=1.0 if last_work else tuning.STARTED_RISK)).sweeps[0]
        before, feedback, trend, last_work = feedback, _feedback_of(plain, upper), typical_trend(plain), plain.work
        are_norms_loose = (
            max(feedback.overshoot, feedback.gains[feedback.worst] - gains[feedback.worst]) > tuning.PAD_SLACK
        )
        is_noise = feedback.noise > max(math.log(0.47 * context.tol), feedback.share - 1)
        is_stuck = plain.capped or context.options.eps is not None or is_noise
        is_stuck |= coarser == 1 and feedback.share > before.share - 0.1
        if is_stuck and not plain.short_of_work:
            break
        if are_norms_loose and earlier is None:
            return feedback, False
    return feedback, True


def _likely_gain(gauged: Gauged) -> float:
    """The log of the radius for a unit relative residual at a typical cut, with no slack in the norms."""
    return max(gauged.log_mismatch - 1, 0.01 * min(gauged.layout.cut_bits, 200))


def _accuracies(context: Context, gains: np.ndarray, noise: float = -math.inf) -> np.ndarray:
    """The truncation errors with which all blocks have equal shares of the width that the ``noise`` leaves."""
    if context.options.eps is not None:
        return np.full(len(gains), context.options.eps)
    left = context.tol - 2 * math.exp(min(noise, 0.0))
    each = tuning.WIDTH_AIM * (left if left > 0 else context.tol) / len(gains) * np.exp(-np.clip(gains, 0, 100))
    return np.clip(each, FINEST, 1e-13 if context.is_small else 1e-5)


def typical_trend(sweep: Sweep) -> Trend:
    """The sweep's largest rank belongs with its finer truncations. Pads add their own rank, and about as much again."""
    losses = [loss for loss in sweep.losses if loss]
    rank = max(sweep.rank - 2 * sweep.guide.pad_rank, sweep.rank / 2)
    return sweep.trend()._replace(rank=rank, loss=quantile(losses or [0.0], _TYPICAL))


def _first_order_pass(
    name: str, context: Context, gauged: Gauged, upper: Facing, accuracies: np.ndarray, work: float
) -> Pass:
    """Run a plain sweep, and return the interval (11) from that and the facing one."""
    budget, matrices, eps = context.budget, gauged.matrices, float(accuracies.max())
    guide, limit = ResidualGuide(matrices, False), Limit.within(work, budget)
    plain = Sweep(gauged, guide, eps, limit, accuracies, kept_bytes(budget)).run(budget)
    own, facing = residuals_of(plain), upper.norms
    sign, value = own.train.signed_log()
    estimate = Estimate(value + matrices.constant, *(own.interval_with(facing) & facing.interval()))
    feedback = _feedback_of(plain, upper)
    slacks = upper.slacks * min(feedback.overshoot / max(upper.slacks[-1], 1e-9), 1.0) if sign > 0 else upper.slacks
    log_sizes = math.log(2) * np.array(facing.log2_exact) - slacks
    sizes = np.r_[0.0, log_sizes[:-1]] + math.log(2) * np.array(own.log2_sizes[::-1])
    log_mismatch = float(sizes.max() - log_sizes[-1]) if sign > 0 else math.inf
    theorem = log_theorem_bound(matrices, proved_growth(matrices, own)) if budget.wants_details else math.inf
    typical = tuning.WARM_SENSITIVITY if context.is_warm_lattice else math.inf
    found = first_order_pass(estimate, (plain,), plain.losses, log_mismatch, theorem, typical)
    # Tighter norms would not help if these are nearly right, and the rank sets the width.
    is_tight = feedback.overshoot < 1 and plain.capped and feedback.noise < feedback.share - 1
    return found._replace(summary=replace(found.summary, certificate=name, norms_are_tight=is_tight))


def _feedback_of(plain: Sweep, upper: Facing) -> Feedback:
    own, facing = residuals_of(plain), upper.norms
    sign, value = own.train.signed_log()
    most, bounds = math.log(2) * facing.log2_exact[-1], np.r_[0.0, facing.log2_exact[:-1]][::-1]
    gains = math.log(2) * (bounds + own.log2_sizes) - (value if sign > 0 else most)
    worst = int(np.argmax(bounds + own.log2_errors))
    if sign <= 0:
        return Feedback(math.inf, math.inf, gains, worst)
    noise = np.maximum(np.exp2(np.subtract(own.log2_errors, own.log2_sizes)) - 1.5 * np.array(plain.losses), 1e-300)
    return Feedback(
        own.log_radius(facing) - value, most - value, gains, worst, np.logaddexp.reduce(gains + np.log(noise))
    )


def residuals_of(sweep: Sweep) -> Residuals:
    assert isinstance(sweep.guide.certificate, Residuals)
    return sweep.guide.certificate
