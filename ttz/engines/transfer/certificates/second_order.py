"""Passes of the second-order certificate, for any proved bounds on the norms of the blocks."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate
from ttz.engines.transfer import tuning
from ttz.engines.transfer.certificates.guides import RecordedGuide, residual_costs
from ttz.engines.transfer.context import Context
from ttz.engines.transfer.proof.mirror import Mirror
from ttz.engines.transfer.proof.overlap import log2_sum
from ttz.engines.transfer.proof.second_order import Norms, SecondOrder
from ttz.engines.transfer.sweep.gauged import Gauged
from ttz.engines.transfer.sweep.passes import Pass, summarised
from ttz.engines.transfer.sweep.sweep import Limit, Sweep
from ttz.engines.transfer.sweep.theorem import log_theorem_bound, moved_bound, proved_growth
from ttz.engines.transfer.sweep.trains import log_ratio
from ttz.engines.transfer.sweep.trend import FINEST, Trend, clip_eps
from ttz.engines.transfer.sweep.two_way import (
    OVERLAPS,
    changes,
    facing_trains,
    keeping_rank,
    mismatches_of,
    sweep_both_ways,
    two_way_costs,
)
from ttz.engines.transfer.tasks import ERROR_OVER_WIDTH, StepSize, Task, Tasks, proof_task, step_size

_COARSEST = 0.03
"""No block is truncated more coarsely."""

_FINEST, _SMALL_MODEL_EPS = 1e-10, 1e-9
"""In the middle of a sweep: the accuracy beyond which its first blocks would be all noise; and a small model's."""

_SURE_SAVING = 2.0
"""Norms are tightened only if that is forecast to save this multiple of its work, since the forecast is rough."""

_TYPICAL_SLACK = 10.0
"""Nats that are assumed until the norms are known."""

_LARGEST_LOG = 40.0
"""A larger log of a radius or of a mismatch says no more than this one, and could overflow."""

_PEAK = 0.12
"""The rank of a graded sweep peaks about this share of the sweep before its middle."""


class NormBounds(NamedTuple):
    """``norms`` gives the proved bounds. Their product is about ``slack`` nats above Z, unless made ``tighter``."""

    norms: Callable[[], Norms]
    slack: float
    tighter: "Tightening | None" = None


class Tightening(NamedTuple):
    """Work whose ``run`` gives bounds with about this ``slack``.

    ``work_to_usable`` is that of all such steps until the slack is below ``tuning.MOST_SLACK``; it may be infinite.
    """

    action: str
    work: float
    slack: float
    work_to_usable: float
    run: Callable[[], NormBounds]


class SecondOrderPass(NamedTuple):
    """A pass, with the log of its radius over its value, and whether floating point makes most of that."""

    found: Pass
    log_relative_radius: float
    is_noise: bool


def second_order_passes(
    context: Context, gauged: Gauged, bounds: NormBounds, name: str, log_mismatch: float
) -> Tasks[None]:
    """Tighten the norms while that saves more than it costs, and then sweep. Each pass is aimed by the one before.

    The matrices must be kept. ``log_mismatch`` is that of the middle cut, as far as it is known.
    """
    fixed, is_forced = context.options.eps, context.options.certificate != "auto"
    mirrored = gauged.matrices.mirror_orders() is not None
    gauged = replace(gauged, max_rank=keeping_rank(gauged, context.budget, mirrored), trend=_graded(gauged.trend))
    scale, last_work, last_radius = width_scale(gauged.matrices.n_blocks, log_mismatch), 0.0, math.inf
    while True:
        size_for = partial(_size, context, gauged, scale, last_work)
        while (step := bounds.tighter) is not None and _pays(step, bounds.slack, size_for(bounds.slack), gauged.trend):
            finish = size_for(min(step.slack, tuning.MOST_SLACK)).work_to_finish
            finish = None if finish is None else finish + max(step.work_to_usable, step.work)
            run = partial(_ignoring_limit, step.run)
            task = Task("proof", step.action, step.work, run, least_work=step.work, work_to_finish=finish)
            bounds = yield replace(task, gives_value=last_radius < tuning.NEAR_SHARE)
        if bounds.slack > tuning.MOST_SLACK and not is_forced:
            return
        size, grading = size_for(bounds.slack), _grading(bounds.slack)
        eps = size.eps * math.exp(_PEAK * grading) if fixed is None else fixed
        sweep = partial(_second_order_pass, name, gauged, bounds, eps, fixed, context.budget)
        action = f"{'a mirrored sweep' if mirrored else 'a sweep each way'} with a second-order bound, to {eps:.0e}"
        width = max(scale * eps**2, 1e-300) if fixed is None else context.tol
        task = proof_task(action, size, sweep, last_work, width)
        found, log_relative_radius, is_noise = yield replace(task, gives_value=last_radius < tuning.NEAR_SHARE)
        summary = found.summary
        del found
        has_gained = log_relative_radius < last_radius - math.log(2)
        if not summary.short_of_work and (summary.capped or is_noise or fixed is not None or not has_gained):
            return
        width = 2 * math.exp(min(log_relative_radius, _LARGEST_LOG))
        if summary.capped:  # the sweep was as good as an uncapped one at a larger eps
            eps = max(eps, math.sqrt(width / scale))
        else:
            scale = max(scale, width / eps**2)
        trend = summary.trend._replace(loss=eps * math.exp(-_PEAK * grading), power=gauged.trend.power)
        trend = trend.after(gauged.trend) if last_work else trend  # only passes that are graded alike compare
        gauged, last_work, last_radius = replace(gauged, trend=trend), summary.step_work, log_relative_radius


def width_scale(blocks: int, log_mismatch: float) -> float:
    """The expected width, over the square of the truncation error in the middle of the sweep."""
    return tuning.SECOND_ORDER_WIDTH * blocks**2 * math.exp(min(max(log_mismatch, 0.0), _LARGEST_LOG))


def forecast(context: Context, gauged: Gauged, mirrored: bool) -> float:
    """About the work of a pass that reaches ``tol``, before the norms are known."""
    eps = _aimed_eps(context, width_scale(gauged.matrices.n_blocks, gauged.log_mismatch))
    costs = two_way_costs(residual_costs(gauged.layout), mirrored)
    return _graded(gauged.trend).work_for(costs, eps * math.exp(-_PEAK * _grading(_TYPICAL_SLACK)))


def _aimed_eps(context: Context, scale: float) -> float:
    """The truncation error in the middle of a sweep that reaches ``tol``."""
    return clip_eps(
        math.sqrt(tuning.WIDTH_AIM * context.tol / scale), _SMALL_MODEL_EPS if context.is_small else _COARSEST, _FINEST
    )


def _graded(trend: Trend) -> Trend:
    """Few blocks of a graded sweep come near its largest rank."""
    return trend._replace(fill=tuning.GRADED_FILL * trend.fill)


def _grading(slack: float) -> float:
    return tuning.SECOND_ORDER_GRADING + min(max(slack, 0.0), 2 * tuning.MOST_SLACK)


def _size(context: Context, gauged: Gauged, scale: float, last_work: float, slack: float) -> StepSize:
    """The next pass. Its ``eps`` is that at the peak of the rank. No pass aims at a width above one nat."""
    costs = two_way_costs(residual_costs(gauged.layout), gauged.matrices.mirror_orders() is not None)
    at_peak = math.exp(-_PEAK * _grading(slack))
    if context.options.eps is not None:
        return step_size(gauged.trend, costs, context.options.eps * at_peak, gauged.max_rank, math.inf)
    useful = gauged.trend.work_for(costs, at_peak / math.sqrt(scale)) / tuning.STEP_GROWTH
    return step_size(gauged.trend, costs, _aimed_eps(context, scale) * at_peak, gauged.max_rank, max(last_work, useful))


def _pays(step: Tightening, slack: float, size: StepSize, trend: Trend) -> bool:
    """Whether the next pass, of this ``size``, would save more by the lower slack than the tightening costs."""
    if slack > tuning.MOST_SLACK:
        return step.work_to_usable < math.inf
    coarser = size.eps * math.exp(_PEAK * (_grading(slack) - _grading(step.slack)))
    saved = 1 - (trend.rank_for(coarser) / trend.rank_for(size.eps)) ** 3
    return _SURE_SAVING * step.work < saved * size.work


def _ignoring_limit(run: Callable[[], NormBounds], limit: float) -> NormBounds:
    return run()


def _second_order_pass(
    name: str, gauged: Gauged, bounds: NormBounds, eps: float, coarsest: float | None, budget: Budget, work: float
) -> SecondOrderPass:
    """The log of the truncation error rises evenly over each sweep, and is that of ``eps`` in its middle.

    An error meets only those that the other sweep makes beyond it, so late errors meet only early ones.
    """
    matrices, orders = gauged.matrices, gauged.matrices.mirror_orders()
    mirror = None if orders is None else Mirror(list(matrices.blocks(forward=True)), orders)
    places = (np.arange(matrices.n_blocks) + 0.5) / matrices.n_blocks - 0.5
    accuracies = np.minimum(eps * np.exp(_grading(bounds.slack) * places), _COARSEST if coarsest is None else coarsest)
    guides = {way: RecordedGuide(matrices, way, mirror) for way in (True, False)}

    def sweep_of(forward: bool, limit: Limit) -> Sweep:
        return Sweep(gauged, guides[forward], eps, limit, np.maximum(accuracies, min(eps, FINEST)), math.inf)

    backward, forward = sweep_both_ways(sweep_of, mirror is not None, budget, Limit.within(work, budget))
    proof, norms = SecondOrder(guides[True].certificate, guides[backward.forward].certificate), bounds.norms()
    budget.spend(OVERLAPS * sum(sweep.work for sweep in {backward, forward}))
    (lefts, rights), (sign, value) = facing_trains(backward, forward), proof.value.signed_log()
    estimate = Estimate((value if sign > 0 else -math.inf) + matrices.constant, *proof.interval(norms))
    log_radius, log_noise = math.log(2) * log2_sum(proof.log2_terms(norms)), math.log(2) * proof.log2_noise
    met = [rights[0], *proof.met, lefts[-1]]
    log_mismatches, error = mismatches_of(lefts, rights, met), math.inf
    if sign > 0 and np.isfinite(own := changes(proof.through, met)).all():
        error = _likely_error(np.array(backward.losses[::-1]), np.array(forward.losses), *np.abs(own))
    one_sided, growth = log_ratio(lefts[-1]) + matrices.constant, proved_growth(matrices, proof.forward)
    theorem = moved_bound(log_theorem_bound(matrices, growth), one_sided, estimate.log_z)
    summary = summarised(estimate, (backward, forward), error, float(log_mismatches.max()), theorem)
    summary = replace(
        summary,
        certificate=name,
        hidden_error=ERROR_OVER_WIDTH * estimate.width,
        work=(1 + OVERLAPS) * summary.work,
        norms_are_tight=estimate.width < 1,
    )
    log_relative_radius = max(log_radius, log_noise) - value if sign > 0 else math.inf
    return SecondOrderPass(
        Pass(summary, (backward, forward), log_mismatches), log_relative_radius, log_noise > log_radius
    )


def _likely_error(behind: np.ndarray, ahead: np.ndarray, by_backward: np.ndarray, by_forward: np.ndarray) -> float:
    """From each block's truncation errors in the two sweeps, and the sizes of the changes that those made to ln Z.

    Errors at one cut meet in full. Those further apart meet through the leading state, as their changes show.
    """
    return float(ahead[:-1] @ behind[1:] + by_forward.cumsum()[:-1] @ by_backward[1:])
