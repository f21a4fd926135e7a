"""Passes for the value alone, of growing rank, each aimed by the error of the one before."""

import math
from dataclasses import replace

from ttz.engines.transfer import tuning
from ttz.engines.transfer.context import Context
from ttz.engines.transfer.gauge.coupling import tables_repeat
from ttz.engines.transfer.sweep.gauged import Gauged, Summary
from ttz.engines.transfer.sweep.passes import GRADING, Pass, meeting_pass
from ttz.engines.transfer.sweep.sweep import Limit
from ttz.engines.transfer.sweep.trend import FINEST, clip_eps
from ttz.engines.transfer.sweep.two_way import keeping_rank, two_way_costs, two_way_pass
from ttz.engines.transfer.tasks import Task, Tasks, step_size


def value_passes(context: Context, gauged: Gauged) -> Tasks[bool]:
    """Improve the value until its likely error is the goal, or no pass would gain. Returns True then.

    A warm lattice needs no gauge search. Returns False if a pass shows that the model is not so simple after all.
    """
    evidence, last, stalls = context.evidence, gauged.probe, 0
    while last is None or (stalls < 2 and _can_gain(context, gauged, last)):
        before = evidence.verdict.error
        last = (yield value_task(context, gauged, last, context.goal)).summary
        if last.error == math.inf and gauged.probe is None:
            return False
        gauged = replace(gauged, trend=last.trend, probe=last if last.two_way else gauged.probe)
        has_stalled = not evidence.verdict.error < 0.8 * before and not last.short_of_work
        stalls = stalls + 1 if has_stalled else 0
    return True


def value_task(context: Context, gauged: Gauged, last: Summary | None, goal: float, two_way: bool = False) -> Task:
    """The pass after ``last``, aimed at a likely error of ``goal``. With ``two_way`` it must be one of that kind."""
    options, budget, plan = context.options, context.budget, gauged.plan
    two_way = two_way or _pays_both_ways(context, gauged, last)
    mirrored = options.rounding == "block" and gauged.matrices.mirror_orders() is not None
    eps = _aimed_eps(context, gauged, last, goal, two_way) if options.eps is None else options.eps
    if two_way:
        costs, most = two_way_costs(plan.costs, mirrored), keeping_rank(gauged, budget, mirrored)
    else:
        costs, most = (plan.costs.sum(axis=0) / (2 if mirrored else 1)).tolist(), gauged.max_rank
    last_work = 0.0 if last is None else last.step_work
    size = step_size(gauged.trend, costs, eps, most, last_work if options.eps is None else math.inf)

    def run(work: float) -> Pass:
        limit = Limit.within(work, budget)
        if two_way:
            return two_way_pass(gauged, eps, budget, limit)
        return meeting_pass(gauged, eps, budget, limit, context.warm, middle=options.rounding == "block")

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
    if error <= max(context.goal, 4 * last.noise) and not (fixed and last.capped):
        return False
    if last.capped:
        return last.short_of_work or last.rank < min(gauged.max_rank, gauged.plan.full_rank)
    return not fixed and last.eps > FINEST and last.loss > 0


def _pays_both_ways(context: Context, gauged: Gauged, last: Summary | None) -> bool:
    """Whether the correction of a two-way pass is worth its second sweep and its memory."""
    probe = gauged.probe
    if context.options.rounding == "variable" or (probe is None and context.warm and context.walls is None):
        return False
    if probe is None or last is None:
        return True
    if last.rank >= keeping_rank(gauged, context.budget, gauged.matrices.mirror_orders() is not None):
        return False
    # On a uniform lattice at a capped rank both sides drop the same part, so a higher rank gains more.
    is_blunt = probe.capped and probe.correction < probe.error and not context.coupling.ordered
    return not (is_blunt and tables_repeat(gauged.graph))


def _aimed_eps(context: Context, gauged: Gauged, last: Summary | None, goal: float, two_way: bool) -> float:
    """From the last pass if it is of the same kind, and else from what is typical of warm lattices."""
    blocks, error = gauged.matrices.n_blocks, context.evidence.verdict.error
    if last is not None and last.two_way == two_way:
        share = min(goal / 4 / error, 0.1) if error < math.inf else 1e-8
        return clip_eps(last.loss * (math.sqrt(share) if two_way else share))
    second_order = clip_eps(math.sqrt(goal / blocks), 2e-3)
    if two_way:
        return second_order
    sensitivity = 1.3 * tuning.WARM_SENSITIVITY * blocks + 0.7 * tuning.UNLIKE_SENSITIVITY * math.sqrt(blocks)
    if context.warm and context.options.rounding == "block" and gauged.matrices.is_uniform():
        sensitivity = 1.3 * tuning.GRADED_SENSITIVITY * blocks / (GRADING + 1)
    return clip_eps(goal / sensitivity, second_order / 3)


def _expected_error(
    context: Context, last: Summary | None, goal: float, shortfall: float, eps: float, two_way: bool
) -> float | None:
    """The error of a pass that reaches ``eps``, which is ``shortfall`` times the one that it aims at."""
    error = context.evidence.verdict.error
    if last is not None and error < math.inf:
        return max(error * min(eps / max(last.largest_loss, FINEST), 1.0) ** 2, min(goal / 4, error))
    return goal * shortfall ** (2 if two_way else 1) if last is None and context.plane else None
