"""Passes for the value alone, of growing rank, each aimed by the error of the one before."""

import math
from dataclasses import replace

from ttz.core.proof.floats import UNIT
from ttz.engines.transfer import tuning
from ttz.engines.transfer.context import Context
from ttz.engines.transfer.coupling import has_wide_tables, tables_repeat
from ttz.engines.transfer.sweep.gauged import Gauged, Summary
from ttz.engines.transfer.sweep.passes import GRADING, Pass, meeting_pass
from ttz.engines.transfer.sweep.sweep import Limit
from ttz.engines.transfer.sweep.trend import FINEST, clip_eps
from ttz.engines.transfer.sweep.two_way import keeping_rank, two_way_costs, two_way_pass
from ttz.engines.transfer.tasks import Task, Tasks, step_size

_STALLED, _MOST_STALLS = 0.8, 2
"""The passes end when so many in a row have left this share of the likely error."""

_ABOVE_NOISE = 4.0
"""A likely error within this multiple of the floating-point noise cannot be lowered."""

_LEAST_AIM, _UNKNOWN_AIM = 0.1, 1e-8
"""A pass aims at no more than the first share of the last error; or at the second, if that error is unknown."""

_LINED_UP, _AT_RANDOM = 1.3, 0.7
"""The weights, in aiming a first pass, of errors that add up over the blocks and of those with random signs."""

_FINER, _MOST_FINER = 3.0, 10.0
"""Sweeps that meet truncate at least the first of these times as finely as a two-way pass. Beyond the second, the rank
would cost more than the second sweep."""


def value_passes(context: Context, gauged: Gauged) -> Tasks[bool]:
    """Improve the value until its likely error is the goal, or no pass would gain. Returns True then.

    A warm lattice needs no gauge search. Returns False if a pass shows that the model is not so simple after all.
    """
    evidence, last, stalls = context.evidence, gauged.probe, 0
    while last is None or (stalls < _MOST_STALLS and _can_gain(context, gauged, last)):
        before = evidence.verdict.error
        last = (yield value_task(context, gauged, last, context.goal)).summary
        if last.error == math.inf and gauged.probe is None:
            return False
        gauged = replace(gauged, trend=last.trend, probe=last if last.two_way else gauged.probe)
        has_stalled = not evidence.verdict.error < _STALLED * before and not last.short_of_work
        stalls = stalls + 1 if has_stalled else 0
    return True


def rough_pass(context: Context, gauged: Gauged) -> Tasks[bool]:
    """Try sweeps that meet before the gauge is measured, if the goal is loose enough. Returns whether they reached it.

    Their error is judged by the mismatch where they meet. That says too little where a phase may be lost, and under
    hard constraints.
    """
    options, coupling, layout = context.options, context.coupling, gauged.layout
    is_free = options.eps is None and options.rounding == "block" and options.gauge == "auto"
    if options.certify or not is_free or context.may_lose_a_phase or coupling.hard:
        return False
    guess = _likely_mismatch(context)
    blocks, second_order = gauged.matrices.n_blocks, _second_order_eps(context, gauged, context.goal)
    eps = min(math.expm1(min(context.goal, 100.0)) / _magnified(math.sqrt(blocks), guess), second_order / _FINER)
    if eps < second_order / _MOST_FINER:
        return False
    size = step_size(gauged.trend, layout.costs.sum(axis=0).tolist(), eps, gauged.max_rank, 0.0)
    if size.eps > eps:
        return False

    def run(work: float) -> Pass:
        found = meeting_pass(gauged, eps, context.budget, Limit.within(work, context.budget), is_warm_lattice=False)
        summary = found.summary
        error = math.log1p(_magnified(math.sqrt(blocks) * summary.loss + UNIT, summary.log_mismatch))
        return found._replace(summary=replace(summary, error=math.inf if summary.capped else error))

    yield Task("setup", f"sweeps that meet, to {eps:.0e}", size.work, run, size.limit, expected_error=context.goal)
    return context.evidence.verdict.error <= context.goal


def _likely_mismatch(context: Context) -> float:
    """Before any pass, in the gauge of belief propagation."""
    model = context.graph if context.walls is None else context.walls.original
    return tuning.PAIR_MISMATCH + has_wide_tables(model) * tuning.WIDE_MISMATCH_FOR_EACH_BIT * context.layout.cut_bits


def _magnified(error: float, log_mismatch: float) -> float:
    """The likely share of Z by which truncation errors of this norm move it."""
    return tuning.MISMATCHED_SENSITIVITY * error * math.exp(log_mismatch / 2) if log_mismatch < 1400 else math.inf


def _second_order_eps(context: Context, gauged: Gauged, goal: float) -> float:
    """The truncation error whose squares add up to the goal."""
    return clip_eps(math.sqrt(goal / gauged.matrices.n_blocks), context.coarsest_eps)


def value_task(context: Context, gauged: Gauged, last: Summary | None, goal: float, two_way: bool = False) -> Task:
    """The pass after ``last``, aimed at a likely error of ``goal``. With ``two_way`` it must be one of that kind."""
    options, budget, layout = context.options, context.budget, gauged.layout
    two_way = two_way or _pays_both_ways(context, gauged, last)
    mirrored = options.rounding == "block" and gauged.matrices.mirror_orders() is not None
    eps = _aimed_eps(context, gauged, last, goal, two_way) if options.eps is None else options.eps
    if two_way:
        costs, most = two_way_costs(layout.costs, mirrored), keeping_rank(gauged, budget, mirrored)
    else:
        costs, most = (layout.costs.sum(axis=0) / (2 if mirrored else 1)).tolist(), gauged.max_rank
    last_work = 0.0 if last is None else last.step_work
    size = step_size(gauged.trend, costs, eps, most, last_work if options.eps is None else math.inf)

    def run(work: float) -> Pass:
        limit = Limit.within(work, budget)
        if two_way:
            return two_way_pass(gauged, eps, budget, limit)
        return meeting_pass(gauged, eps, budget, limit, context.is_warm_lattice, middle=options.rounding == "block")

    return Task(
        "value",
        f"{'a sweep each way' if two_way else 'sweeps that meet'}, to {size.eps:.0e}",
        size.work,
        run,
        size.limit,
        least_work=min(tuning.LEAST_STEP_GAIN * last_work, size.work),
        expected_error=_expected_error(context, last, goal, size.eps / max(eps, FINEST), size.eps, two_way),
        work_to_finish=None if options.eps is None else size.work,  # the call owes a pass at an eps that was asked for
    )


def _can_gain(context: Context, gauged: Gauged, last: Summary) -> bool:
    fixed, error = context.options.eps is not None, context.evidence.verdict.error
    if error <= max(context.goal, _ABOVE_NOISE * last.noise) and not (fixed and last.capped):
        return False
    if last.capped:
        return last.short_of_work or last.rank < min(gauged.max_rank, gauged.layout.full_rank)
    return not fixed and last.eps > FINEST and last.loss > 0


def _pays_both_ways(context: Context, gauged: Gauged, last: Summary | None) -> bool:
    """Whether the correction of a two-way pass is worth its second sweep and its memory."""
    probe = gauged.probe
    if context.options.rounding == "variable" or (probe is None and context.is_warm_lattice and context.walls is None):
        return False
    if probe is None or last is None:
        return True
    if last.rank >= keeping_rank(gauged, context.budget, gauged.matrices.mirror_orders() is not None):
        return False
    # On a uniform lattice at a capped rank both sides drop the same part, so a higher rank gains more.
    correction_is_useless = probe.capped and probe.correction < probe.error and not context.coupling.ordered
    return not (correction_is_useless and tables_repeat(gauged.graph))


def _aimed_eps(context: Context, gauged: Gauged, last: Summary | None, goal: float, two_way: bool) -> float:
    """From the last pass if it is of the same kind, and else from what is typical of warm lattices."""
    blocks, error = gauged.matrices.n_blocks, context.evidence.verdict.error
    if last is not None and last.two_way == two_way:
        share = min(tuning.VALUE_AIM * goal / error, _LEAST_AIM) if error < math.inf else _UNKNOWN_AIM
        return clip_eps(last.loss * (math.sqrt(share) if two_way else share))
    second_order = _second_order_eps(context, gauged, goal)
    if two_way:
        shrink = math.exp((tuning.PAIR_MISMATCH - _likely_mismatch(context)) / 4)
        return clip_eps(shrink * math.sqrt(goal / blocks), second_order, min(second_order, tuning.COARSEST_EPS))
    sensitivity = _LINED_UP * tuning.WARM_SENSITIVITY * blocks + _AT_RANDOM * tuning.UNLIKE_SENSITIVITY * blocks**0.5
    if context.is_warm_lattice and context.options.rounding == "block" and gauged.matrices.is_uniform():
        sensitivity = _LINED_UP * tuning.GRADED_SENSITIVITY * blocks / (GRADING + 1)
    return clip_eps(goal / sensitivity, second_order / _FINER)  # the squares of the errors count too


def _expected_error(
    context: Context, last: Summary | None, goal: float, shortfall: float, eps: float, two_way: bool
) -> float | None:
    """The error of a pass that reaches ``eps``, which is ``shortfall`` times the one that it aims at."""
    error = context.evidence.verdict.error
    if last is not None and error < math.inf:
        return max(error * min(eps / max(last.largest_loss, FINEST), 1.0) ** 2, min(tuning.VALUE_AIM * goal, error))
    return goal * shortfall ** (2 if two_way else 1) if last is None and context.has_narrow_cuts else None
