"""A probe is a two-way pass at low rank. It measures a gauge's mismatch, and its trains show how to lower that."""

import math
from dataclasses import replace
from functools import partial

from ttz.engines.transfer import tuning
from ttz.engines.transfer.context import Context
from ttz.engines.transfer.gauge.block_balance import block_balance_work, block_balanced
from ttz.engines.transfer.gauge.weights import balance_work, balanced, fill_work
from ttz.engines.transfer.layout.sweep_layout import Layout, largest_rank
from ttz.engines.transfer.sweep.gauged import Gauged
from ttz.engines.transfer.sweep.passes import Pass
from ttz.engines.transfer.sweep.sweep import Limit
from ttz.engines.transfer.sweep.trend import clip_eps
from ttz.engines.transfer.sweep.two_way import OVERLAPS, two_way_pass
from ttz.engines.transfer.tasks import Task, Tasks

_COLD_EPS = 1e-12
"""What a cold model needs later may be tiny now, so its probes keep all that their rank allows."""


def probe_task(context: Context, gauged: Gauged) -> Task:
    work = _probe_work(context, gauged.layout)
    least = work if context.evidence.passes else 0.0
    return Task("setup", f"probe the {gauged.gauge} gauge", work, partial(run_probe, context, gauged), math.inf, least)


def run_probe(context: Context, gauged: Gauged, limit: float, for_the_value: bool = True) -> Pass:
    """A probe that is only ``for_the_value`` may keep fewer digits, if few are wanted."""
    options, eps = context.options, _COLD_EPS
    if for_the_value and options.eps is not None:
        eps = options.eps
    elif for_the_value and not options.certify and not context.coupling.halvings:
        eps = clip_eps(tuning.VALUE_AIM * context.goal, context.coarsest_eps, _COLD_EPS)
    capped = replace(gauged, max_rank=min(gauged.max_rank, _probe_rank(context, gauged.layout)))
    return two_way_pass(capped, eps, context.budget, Limit.within(limit, context.budget))


def measured(gauged: Gauged, found: Pass) -> Gauged:
    """The matrices with what a two-way pass over them has shown."""
    return replace(gauged, probe=found.summary, trend=found.summary.trend)


def balancing_task(context: Context, found: Pass) -> Task:
    """Its result is the matrices in a gauge that matches the trains of ``found``, and the mismatch that this takes off.

    Large weights on rare states magnify a certificate's pads, so only a cold model is levelled in full.
    """
    old, budget = found.gauged, context.budget
    negligible_share = 0.1 if context.options.certify and context.coupling.halvings < 2 else 0.0

    def run(_: float) -> tuple[Gauged, float]:
        weights, gain = balanced(found, budget, negligible_share)
        budget.spend(old.layout.build_work)
        new = context.gauged(old.layout, old.matrices.in_gauge(weights), "balanced", old.restart_id)
        return replace(new, graph=old.graph, walls=old.walls, trend=found.summary.trend), gain

    work = balance_work(old.layout, found.summary.rank) + old.layout.build_work
    return Task("setup", "balance the gauge", work, run, least_work=work + found.summary.work)


def work_of_round(context: Context, layout: Layout) -> float:
    """The work of filling the matrices, probing them and balancing their gauge."""
    balancing = balance_work(layout, _probe_rank(context, layout))
    return fill_work(context.graph, layout) + _probe_work(context, layout) + balancing


def _probe_rank(context: Context, layout: Layout) -> int:
    most = min(round(tuning.PROBE_RANK), layout.rank_for_memory(context.budget.memory / 8, keep=True))
    return largest_rank(layout.work, max(tuning.PROBE_WORK, 2 * layout.work(1)), most)


def _probe_work(context: Context, layout: Layout) -> float:
    return 2 * (1 + OVERLAPS) * layout.work(_probe_rank(context, layout))


def rebalanced(context: Context, gauged: Gauged) -> Tasks[Gauged]:
    """One round of balancing; unless that was done, or the options forbid it."""
    if context.options.gauge != "auto" or gauged.gauge == "balanced" or not gauged.layout.cut_bits:
        return gauged
    found = yield replace(probe_task(context, gauged), purpose="proof")
    return (yield replace(balancing_task(context, found), purpose="proof"))[0]


def balanced_with_blocks(context: Context, gauged: Gauged) -> Tasks[Gauged]:
    """A gauge that also keeps the blocks' norms small; unless the options forbid it, or the blocks are not kept."""
    if context.options.gauge not in ("auto", "balanced") or not gauged.layout.cut_bits or not gauged.matrices.kept:
        return gauged
    found = yield replace(probe_task(context, gauged), purpose="proof")

    def run(_: float) -> Gauged:
        matrices = gauged.matrices.in_gauge(block_balanced(found, context.budget))
        context.budget.spend(gauged.layout.build_work)
        return replace(measured(gauged, found), matrices=matrices, gauge="balanced")

    work = block_balance_work(gauged.layout, found.summary.rank) + gauged.layout.build_work
    return (yield Task("proof", "balance the blocks", work, run, least_work=2 * work))
