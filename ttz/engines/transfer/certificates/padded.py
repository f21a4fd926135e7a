"""Passes of the certificates with a pad: a padded sweep bounds the norms, and an unpadded one gives the value."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ttz.core.proof.checks import NoProofError
from ttz.core.proof.estimate import Estimate
from ttz.engines.transfer import tuning
from ttz.engines.transfer.certificates.guides import (
    EnvelopeGuide,
    PaddedGuide,
    ResidualGuide,
    envelope_costs,
    residual_costs,
)
from ttz.engines.transfer.context import Context
from ttz.engines.transfer.gauge.probes import rebalanced
from ttz.engines.transfer.proof.matrices import Matrices
from ttz.engines.transfer.proof.padded import Residuals
from ttz.engines.transfer.sweep.gauged import Gauged
from ttz.engines.transfer.sweep.guide import Guide
from ttz.engines.transfer.sweep.passes import Pass, first_order_pass
from ttz.engines.transfer.sweep.sweep import Limit, Sweep, kept_bytes
from ttz.engines.transfer.sweep.theorem import log_theorem_bound, proved_growth
from ttz.engines.transfer.sweep.trend import FINEST, clip_eps
from ttz.engines.transfer.tasks import Task, Tasks, proof_task, step_size

_CLASSES = {1: 8.0, 2: 14.0, 4: math.inf}
"""For each count of classes in an envelope, the log of the most by which a pad may exceed its residual."""

_MOST_PASSES = 12


class Padding(NamedTuple):
    """One way of padding a sweep: its ``guide`` and ``costs``, and the ``eps`` that it is first given.

    The guide truncates to about ``finer`` times its ``eps``. ``risk`` is that of the first task.
    """

    name: str
    guide: Callable[[Matrices, bool], Guide]
    costs: np.ndarray
    eps: float
    finer: float = 1.0
    risk: float = 1.0
    max_rank: float = math.inf


def padded_passes(context: Context, gauged: Gauged) -> Tasks[None]:
    """A constant pad has the residual's norm in each of 2**bits entries, and all pads together should not double Z."""
    plan = gauged.plan
    if plan.cut_bits <= tuning.PADDED_BITS or context.options.certificate != "auto":
        spare = -1 if gauged.gauge == "balanced" else 2  # a model that needed a learned gauge stays mismatched
        eps = clip_eps(2 ** (spare - min(plan.cut_bits, 200) / 2) / plan.layout.n_blocks, 1e-5, 10 * FINEST)
        risk = 1 + max(plan.cut_bits - tuning.SAFE_PADDED_BITS, 0.0) / 8
        yield from passes_with(Padding("padded", PaddedGuide, residual_costs(plan), eps, risk=risk), context, gauged)


def envelope_passes(context: Context, gauged: Gauged) -> Tasks[None]:
    """More classes make a smaller pad at a higher price. A sweep shows within a few blocks if it has too few."""
    plan = gauged.plan
    share = math.exp(-np.clip(gauged.mismatch - tuning.POOR_MISMATCH, 0, 30) / 2) / 2 / plan.layout.n_blocks
    for classes, most in _CLASSES.items() if plan.cut_bits or context.options.certificate != "auto" else ():
        guide = partial(EnvelopeGuide, classes=classes, most_excess=most)
        rank = plan.rank_for_memory(context.budget.memory / (6 * classes))
        padding = Padding("envelope", guide, envelope_costs(plan, classes), share, math.exp(-12), 3.0, rank)
        try:
            return (yield from passes_with(padding, context, gauged))
        except NoProofError:
            continue


def passes_with(padding: Padding, context: Context, gauged: Gauged) -> Tasks[None]:
    """If the interval is too wide, repeat whichever sweep caused most of the width, or balance the gauge."""
    fixed, costs = context.options.eps, residual_costs(gauged.plan).sum(axis=0).tolist()
    upper = plain = None
    eps, last_share, last_work, plain_work = fixed, math.inf, 0.0, 0.0
    for _ in range(_MOST_PASSES):
        if upper is None:
            upper = yield _upper_task(padding, context, gauged, last_work)
            gauged, last_work = replace(gauged, trend=upper.trend()), max(last_work, upper.work)
            padding = padding._replace(risk=1.0)
        wanted = _first_eps(context, gauged, upper.guide.pad_total) if eps is None else eps
        eps = wanted if fixed is not None else clip_eps(wanted)
        size = step_size(gauged.trend, costs, eps, gauged.max_rank, last_work)
        plain = plain if plain is not None and plain.eps == eps and not plain.short_of_work else None
        size = size if plain is None else size._replace(work=0.0, work_to_finish=0.0)
        size = size if wanted >= FINEST or fixed is not None else size._replace(work_to_finish=None)
        run = partial(_first_order_pass, padding.name, context, gauged, upper, plain, eps)
        width = context.tol * size.eps / max(wanted, 1e-300) if fixed is None else context.tol
        found = yield proof_task(f"a sweep with bounded residuals, to {size.eps:.0e}", size, run, plain_work, width)
        plain, (share, overshoot) = found.sweeps[0], _share_and_overshoot(found.sweeps[0], upper)
        gauged, last_work = replace(gauged, trend=found.summary.trend), max(last_work, plain.work)
        plain_work = plain.work

        # How far the radius is from the wanted one, in logs, less what each remedy is expected to take off.
        excess, overshoot = share - math.log(tuning.WIDTH_AIM * context.tol), min(overshoot, 700.0)
        stalled, last_share, mismatch = share > last_share - 0.2, share, found.summary.mismatch
        gain, is_new = 0.0, False
        if excess > (10 if context.warm else 4) and (mismatch > 2 or overshoot > 5) and not plain.short_of_work:
            better, gain = yield from rebalanced(context, gauged)
            excess, is_new, gauged = excess - gain, better.matrices is not gauged.matrices, better
        floor = max(_noise(plain) / 10, FINEST)
        # Pads that hardly move Z can still inflate the norms, and only that is left to mend once eps is at its floor.
        at_floor = eps < 3 * floor * math.exp(min(excess, 100))
        inflated = at_floor and mismatch > gauged.mismatch + 2 and not stalled
        too_coarse = inflated or (overshoot > 0.5 and (excess > 3 or stalled or plain.capped))
        can_refine = min(padding.eps, upper.guide.accuracy(padding.eps)) > 10 * FINEST and not upper.capped
        if too_coarse and can_refine:
            finer = math.exp(-max(min(overshoot / 3, 7) - gain / 2, 0)) / max(3 * overshoot, 1.0)
            padding = padding._replace(eps=clip_eps(padding.eps * min(finer, 0.3), least=10 * FINEST))
        if too_coarse and (can_refine or upper.short_of_work):
            excess, upper = excess - overshoot, None
        if is_new:
            upper = plain = None
        changed = upper is None or plain is None or plain.short_of_work
        if fixed is None and not found.summary.capped and eps > 2 * floor and excess > 0 and (changed or not stalled):
            changed |= overshoot < 30
            eps = clip_eps(eps * math.exp(-excess) / 2, least=floor)
        if not changed:
            return


def _upper_task(padding: Padding, context: Context, gauged: Gauged, last_work: float) -> Task:
    """The padded sweep. Too low a rank gives pads that outgrow the train, so it takes no smaller steps."""
    budget, trend, costs = context.budget, gauged.trend, padding.costs.sum(axis=0).tolist()
    capped = replace(gauged, max_rank=int(min(gauged.max_rank, padding.max_rank)))
    size = step_size(trend, costs, padding.eps * padding.finer, capped.max_rank, math.inf)
    limit = max(tuning.FORECAST_MARGIN**2 * size.work, tuning.STEP_GROWTH * last_work, tuning.FIRST_STEP_WORK)
    eps = context.options.eps or _first_eps(context, gauged, 0.0)
    plain = step_size(trend, residual_costs(gauged.plan).sum(axis=0).tolist(), eps, gauged.max_rank, math.inf)
    finish = None if plain.work_to_finish is None or eps < FINEST else size.work + plain.work

    def run(work: float) -> Sweep:
        own = Limit.within(work / 0.7, budget).share(0.7)  # the unpadded sweep must follow
        return Sweep(capped, padding.guide(gauged.matrices, True), padding.eps, own).run(budget)

    least = size.work if context.evidence.passes else size.work + plain.work
    error = context.goal if context.warm else None
    action = f"a sweep with {'envelopes' if padding.name == 'envelope' else 'pads'}"
    return Task("proof", action, size.work, run, limit, least / 2, None, error, finish, padding.risk)


def _first_eps(context: Context, gauged: Gauged, pad_total: float) -> float:
    """The radius sums a residual for each block, magnified by the mismatch and by the pads."""
    plan = gauged.plan
    growth = max(gauged.mismatch - 1, 0.02 * min(plan.cut_bits, 200)) + min(pad_total, 4) / 1.5
    eps = context.tol / (3 * plan.layout.n_blocks) * math.exp(-min(growth, 40))
    return min(eps, 1e-13 if context.is_small else 1e-5)


def _first_order_pass(
    name: str, context: Context, gauged: Gauged, upper: Sweep, plain: Sweep | None, eps: float, work: float
) -> Pass:
    """The interval (11) from the padded sweep and a ``plain`` one, which is run now unless it is given."""
    budget, matrices = context.budget, gauged.matrices
    if plain is None:
        limit = Limit.within(work, budget)
        plain = Sweep(gauged, ResidualGuide(matrices, False), eps, limit, kept_bytes=kept_bytes(budget)).run(budget)
    own, facing = _residuals(plain), _residuals(upper)
    sign, value = own.train.signed_log()
    estimate = Estimate(value + matrices.constant, *(own.interval_with(facing) & facing.interval()))
    sizes = np.r_[0.0, facing.log2_sizes[:-1]] + own.log2_sizes[::-1]
    mismatch = math.log(2) * float(sizes.max() - facing.log2_sizes[-1]) if sign > 0 else math.inf
    theorem = log_theorem_bound(matrices, proved_growth(matrices, own))
    typical = tuning.WARM_SENSITIVITY if context.warm else math.inf
    found = first_order_pass(estimate, (plain,), plain.losses, mismatch, theorem, typical)
    is_tight = _share_and_overshoot(plain, upper)[1] < 1
    return found._replace(summary=replace(found.summary, certificate=name, norms_are_tight=is_tight))


def _share_and_overshoot(plain: Sweep, upper: Sweep) -> tuple[float, float]:
    """The logs of the proved error of Z, and of the padded sweep's own upper bound, each over the estimate."""
    own, facing = _residuals(plain), _residuals(upper)
    sign, value = own.train.signed_log()
    if sign <= 0:
        return math.inf, math.inf
    return own.log_radius(facing) - value, math.log(2) * facing.log2_exact[-1] - value


def _noise(sweep: Sweep) -> float:
    """The typical relative residual that floating point, and not truncation, accounts for, as far as it shows."""
    own = _residuals(sweep)
    excess = np.median(np.exp2(np.subtract(own.log2_errors, own.log2_sizes)) - 1.1 * np.array(sweep.losses))
    return min(max(float(excess), 0.0), 1e-11)


def _residuals(sweep: Sweep) -> Residuals:
    assert isinstance(sweep.guide.certificate, Residuals)
    return sweep.guide.certificate
