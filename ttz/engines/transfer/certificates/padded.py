"""Passes of the certificates with a pad: a padded sweep bounds the norms, and an unpadded one gives the value."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ttz.engines.transfer import tuning
from ttz.engines.transfer.certificates.first_order import Facing, plain_passes, plain_size, residuals_of, typical_trend
from ttz.engines.transfer.certificates.guides import PaddedGuide, residual_costs
from ttz.engines.transfer.context import Context
from ttz.engines.transfer.gauge.probes import rebalanced, work_of_round
from ttz.engines.transfer.proof.matrices import Matrices
from ttz.engines.transfer.sweep.gauged import Gauged
from ttz.engines.transfer.sweep.guide import Guide
from ttz.engines.transfer.sweep.sweep import Limit, Sweep
from ttz.engines.transfer.sweep.trend import FINEST, clip_eps
from ttz.engines.transfer.tasks import Task, Tasks

_MOST_PADDED_SWEEPS = 5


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
        feedback, is_finished = yield from plain_passes(padding.name, context, _facing(upper))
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
        yield from plain_passes(padding.name, context, _facing(upper), feedback)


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
    budget, trend = context.budget, gauged.trend
    rank = min(padding.rank, gauged.max_rank, gauged.layout.full_rank)
    work = max(trend.work(padding.costs.sum(axis=0).tolist(), rank), 2 * last_work)
    limit = max(tuning.FORECAST_MARGIN**2 * work, tuning.FIRST_STEP_WORK)
    plain = plain_size(context, gauged)
    finish = None if plain.work_to_finish is None else work + plain.work

    def run(work: float) -> Sweep:
        own = Limit.within(work / 0.7, budget).share(0.7)  # the unpadded sweep must follow
        return Sweep(gauged, padding.guide(gauged.matrices, True), padding.eps, own).run(budget)

    least = work if context.evidence.passes else work + plain.work
    error = context.goal if context.is_warm_lattice else None
    action = f"a sweep with {'envelopes' if padding.name == 'envelope' else 'pads'}"
    return Task("proof", action, work, run, limit, least / 2, None, error, finish, padding.risk)


def _facing(upper: Sweep) -> Facing:
    norms = residuals_of(upper)
    slacks = math.log(2) * np.subtract(norms.log2_exact, norms.log2_sizes)
    return Facing(upper.gauged, norms, slacks, min(upper.guide.pad_total, 4) / 1.5, typical_trend(upper), upper.work)
