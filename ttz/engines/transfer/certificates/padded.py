"""Passes of the certificates with a pad: a padded sweep bounds the norms, and an unpadded one gives the value."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ttz.core.arrays import quantile
from ttz.core.proof.estimate import Estimate
from ttz.engines.transfer import tuning
from ttz.engines.transfer.certificates.guides import PaddedGuide, ResidualGuide, residual_costs
from ttz.engines.transfer.context import Context
from ttz.engines.transfer.gauge.probes import rebalanced, work_of_round
from ttz.engines.transfer.proof.matrices import Matrices
from ttz.engines.transfer.proof.padded import Residuals
from ttz.engines.transfer.sweep.gauged import Gauged
from ttz.engines.transfer.sweep.guide import Guide
from ttz.engines.transfer.sweep.passes import Pass, first_order_pass
from ttz.engines.transfer.sweep.sweep import Limit, Sweep, kept_bytes
from ttz.engines.transfer.sweep.theorem import log_theorem_bound, proved_growth
from ttz.engines.transfer.sweep.trend import FINEST, Trend, clip_eps
from ttz.engines.transfer.tasks import Task, Tasks, proof_task, step_size

_MOST_PADDED_SWEEPS, _MOST_PLAIN_SWEEPS = 5, 8

_TYPICAL = 0.25
"""Where the blocks of a sweep have different truncation errors, this quantile of them stands for all."""


@dataclass(frozen=True)
class Padding:
    """One way of padding a sweep: its ``guide`` and ``costs``, its first ``eps``, and the ``rank`` that it may need.

    ``mend`` looks for a better gauge. That is done once: if the pads prove too large, or at once if it ``mends_first``.
    ``tighten`` may lower the norm bounds of a finished sweep. ``risk`` is that of the first task.
    """

    name: str
    guide: Callable[[Matrices, bool], Guide]
    costs: np.ndarray
    eps: float
    rank: float
    mend: Callable[[Context, Gauged], Tasks[Gauged]]
    tighten: Callable[[Context, Sweep], Tasks[None]] | None = None
    mends_first: bool = False
    risk: float = 1.0


class _Feedback(NamedTuple):
    """What an unpadded sweep shows of the padded one, all as logs.

    ``share`` is the radius over the value, and ``overshoot`` the padded sweep's own upper bound over it. ``gains`` has
    the radius for a unit relative residual, for each block from the last on. ``worst`` has the largest term.
    ``noise`` is the part of ``share`` that comes from floating point, and not from truncation.
    """

    share: float
    overshoot: float
    gains: np.ndarray
    worst: int = 0
    noise: float = -math.inf


def padded_passes(context: Context, gauged: Gauged) -> Tasks[None]:
    """A constant pad has the residual's norm in each of 2**bits entries, and all pads together should not double Z."""
    layout = gauged.layout
    if layout.cut_bits <= tuning.PADDED_BITS or context.options.certificate != "auto":
        spare = -1 if gauged.gauge == "balanced" else 2  # a model that needed a learned gauge stays mismatched
        eps = clip_eps(2 ** (spare - min(layout.cut_bits, 200) / 2) / layout.cells.n_blocks, 1e-5, 10 * FINEST)
        padding = Padding("padded", PaddedGuide, residual_costs(layout), eps, gauged.trend.rank_for(eps), rebalanced)
        risk = 1 + max(layout.cut_bits - tuning.SAFE_PADDED_BITS, 0.0) / 8
        yield from passes_with(replace(padding, risk=risk), context, gauged)


def passes_with(padding: Padding, context: Context, gauged: Gauged) -> Tasks[None]:
    """A padded sweep, and then unpadded ones. While the pads keep the interval wide, mend the gauge or refine them."""
    is_mended, last_work, last_share = padding.mends_first, 0.0, math.inf
    if padding.mends_first:
        finish = _upper_task(padding, context, gauged, 0.0).work_to_finish
        finish = None if finish is None else finish + work_of_round(context, gauged.layout)
        gauged = yield from _forecasting(padding.mend(context, gauged), finish, padding.risk)
        padding = replace(padding, risk=padding.risk / 2)  # the likeliest cause of failure is gone
    for _ in range(_MOST_PADDED_SWEEPS):
        upper = yield _upper_task(padding, context, gauged, last_work)
        if padding.tighten is not None:
            yield from padding.tighten(context, upper)
        can_refine = upper.short_of_work or (upper.guide.accuracy(padding.eps) > 10 * FINEST and not upper.capped)
        feedback, is_finished = yield from _plain_passes(padding.name, context, upper)
        gain = feedback.gains[feedback.worst]
        padding = replace(padding, risk=tuning.STARTED_RISK) if feedback.share < 0 else padding
        if not is_mended and max(gain, feedback.overshoot) > tuning.GOOD_MISMATCH and not upper.short_of_work:
            is_mended, old, gauged = True, gauged, (yield from padding.mend(context, gauged))
            if gauged.matrices is not old.matrices:
                continue
        slack = min(max(feedback.overshoot, gain - gauged.log_mismatch - 1), 700.0)
        if not can_refine or slack < 0.5 or (last_share - 0.7 < feedback.share < math.inf and not upper.short_of_work):
            break
        finer = 1.0 if upper.short_of_work else min(math.exp(-min(slack / 3, 7)) / (3 * slack), 0.1)
        padding = replace(padding, eps=clip_eps(finer * padding.eps, least=10 * FINEST), rank=1.3 * upper.rank)
        last_work, last_share = upper.work, feedback.share
    if not is_finished:  # the pads stay as they are, so only a finer unpadded sweep is left
        yield from _plain_passes(padding.name, context, upper, feedback)


def _forecasting(tasks: Tasks[Gauged], finish: float | None, risk: float) -> Tasks[Gauged]:
    """The same tasks, as part of a proof with this ``risk`` that takes about ``finish`` after them."""
    try:
        task = next(tasks)
        while True:
            result = yield replace(task, work_to_finish=None if finish is None else finish + task.work, risk=risk)
            task = tasks.send(result)
    except StopIteration as end:
        return end.value


def _upper_task(padding: Padding, context: Context, gauged: Gauged, last_work: float) -> Task:
    """The padded sweep. Too low a rank gives pads that outgrow the train, so it takes no smaller steps."""
    budget, trend, blocks = context.budget, gauged.trend, gauged.layout.cells.n_blocks
    rank = min(padding.rank, gauged.max_rank, gauged.layout.full_rank)
    work = max(trend.work(padding.costs.sum(axis=0).tolist(), rank), 2 * last_work)
    limit = max(tuning.FORECAST_MARGIN**2 * work, tuning.FIRST_STEP_WORK)
    eps = _accuracies(context, np.full(blocks, _likely_gain(gauged)))[0]
    plain = step_size(trend, residual_costs(gauged.layout).sum(axis=0).tolist(), eps, gauged.max_rank, math.inf)
    finish = None if plain.work_to_finish is None else work + plain.work

    def run(work: float) -> Sweep:
        own = Limit.within(work / 0.7, budget).share(0.7)  # the unpadded sweep must follow
        return Sweep(gauged, padding.guide(gauged.matrices, True), padding.eps, own).run(budget)

    least = work if context.evidence.passes else work + plain.work
    error = context.goal if context.is_warm_lattice else None
    action = f"a sweep with {'envelopes' if padding.name == 'envelope' else 'pads'}"
    return Task("proof", action, work, run, limit, least / 2, None, error, finish, padding.risk)


def _plain_passes(
    name: str, context: Context, upper: Sweep, earlier: _Feedback | None = None
) -> Tasks[tuple[_Feedback, bool]]:
    """Unpadded sweeps, each graded by the one before. Returns the last feedback, and whether no finer one would help.

    Unless they go on from an ``earlier`` feedback, they stop as soon as the pads prove large.
    """
    gauged = upper.gauged
    facing, costs = _residuals(upper), residual_costs(gauged.layout).sum(axis=0).tolist()
    unpadded = math.log(2) * np.r_[0.0, np.subtract(facing.log2_exact, facing.log2_sizes)[:-1]][::-1]
    gains = unpadded + min(upper.guide.pad_total, 4) / 1.5 + _likely_gain(gauged)
    feedback, trend, last_work = earlier or _Feedback(math.inf, math.inf, gains), _trend(upper), 0.0
    for _ in range(_MOST_PLAIN_SWEEPS):
        wanted = _accuracies(context, feedback.gains, feedback.noise)
        eps = quantile(wanted, _TYPICAL)
        size = step_size(trend, costs, eps, gauged.max_rank, max(last_work, upper.work))
        coarser = max(size.eps / max(eps, FINEST), 1.0) if context.options.eps is None else 1.0
        run = partial(_first_order_pass, name, context, gauged, upper, np.minimum(coarser * wanted, max(eps, 0.01)))
        action = f"a sweep with bounded residuals, to {size.eps:.0e}"
        task = proof_task(action, size, run, last_work, coarser * context.tol)
        plain = (yield replace(task, risk=1.0 if last_work else tuning.STARTED_RISK)).sweeps[0]
        before, feedback, trend, last_work = feedback, _feedback_of(plain, upper), _trend(plain), plain.work
        are_pads_large = (
            max(feedback.overshoot, feedback.gains[feedback.worst] - gains[feedback.worst]) > tuning.PAD_SLACK
        )
        is_noise = feedback.noise > max(math.log(0.47 * context.tol), feedback.share - 1)
        is_stuck = plain.capped or context.options.eps is not None or is_noise
        is_stuck |= coarser == 1 and feedback.share > before.share - 0.1
        if is_stuck and not plain.short_of_work:
            break
        if are_pads_large and earlier is None:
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


def _trend(sweep: Sweep) -> Trend:
    """The sweep's largest rank belongs with its finer truncations. Pads add their own rank, and about as much again."""
    losses = [loss for loss in sweep.losses if loss]
    rank = max(sweep.rank - 2 * sweep.guide.pad_rank, sweep.rank / 2)
    return sweep.trend()._replace(rank=rank, loss=quantile(losses or [0.0], _TYPICAL))


def _first_order_pass(
    name: str, context: Context, gauged: Gauged, upper: Sweep, accuracies: np.ndarray, work: float
) -> Pass:
    """Run an unpadded sweep, and return the interval (11) from that and the padded one."""
    budget, matrices, eps = context.budget, gauged.matrices, float(accuracies.max())
    guide, limit = ResidualGuide(matrices, False), Limit.within(work, budget)
    plain = Sweep(gauged, guide, eps, limit, accuracies, kept_bytes(budget)).run(budget)
    own, facing = _residuals(plain), _residuals(upper)
    sign, value = own.train.signed_log()
    estimate = Estimate(value + matrices.constant, *(own.interval_with(facing) & facing.interval()))
    sizes = np.r_[0.0, facing.log2_sizes[:-1]] + own.log2_sizes[::-1]
    log_mismatch = math.log(2) * float(sizes.max() - facing.log2_sizes[-1]) if sign > 0 else math.inf
    theorem = log_theorem_bound(matrices, proved_growth(matrices, own)) if budget.wants_details else math.inf
    typical = tuning.WARM_SENSITIVITY if context.is_warm_lattice else math.inf
    found = first_order_pass(estimate, (plain,), plain.losses, log_mismatch, theorem, typical)
    feedback = _feedback_of(plain, upper)  # smaller pads would not help if these are small, and the rank sets the width
    is_tight = feedback.overshoot < 1 and plain.capped and feedback.noise < feedback.share - 1
    return found._replace(summary=replace(found.summary, certificate=name, norms_are_tight=is_tight))


def _feedback_of(plain: Sweep, upper: Sweep) -> _Feedback:
    own, facing = _residuals(plain), _residuals(upper)
    sign, value = own.train.signed_log()
    most, bounds = math.log(2) * facing.log2_exact[-1], np.r_[0.0, facing.log2_exact[:-1]][::-1]
    gains = math.log(2) * (bounds + own.log2_sizes) - (value if sign > 0 else most)
    worst = int(np.argmax(bounds + own.log2_errors))
    if sign <= 0:
        return _Feedback(math.inf, math.inf, gains, worst)
    noise = np.maximum(np.exp2(np.subtract(own.log2_errors, own.log2_sizes)) - 1.5 * np.array(plain.losses), 1e-300)
    return _Feedback(
        own.log_radius(facing) - value, most - value, gains, worst, np.logaddexp.reduce(gains + np.log(noise))
    )


def _residuals(sweep: Sweep) -> Residuals:
    assert isinstance(sweep.guide.certificate, Residuals)
    return sweep.guide.certificate
