"""The second-order certificate with a bound on each block's norm from a ring of its copies."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ttz.engines.transfer import tuning
from ttz.engines.transfer.certificates.guides import residual_costs
from ttz.engines.transfer.certificates.rings import Rings, shortest_rings, shortest_rings_work
from ttz.engines.transfer.certificates.second_order import NormBounds, Tightening, forecast, second_order_passes
from ttz.engines.transfer.context import Context
from ttz.engines.transfer.coupling import tables_repeat
from ttz.engines.transfer.gauge.fill import split_tables
from ttz.engines.transfer.gauge.weights import fill_matrices, fill_work, message_gauge
from ttz.engines.transfer.layout.sweep_layout import make_layout
from ttz.engines.transfer.layout.walls import Walls
from ttz.engines.transfer.sweep.gauged import Gauged
from ttz.engines.transfer.sweep.passes import Pass, meeting_pass
from ttz.engines.transfer.sweep.sweep import Limit
from ttz.engines.transfer.tasks import Task, Tasks
from ttz.graph.local.messages import belief_propagation
from ttz.graph.proof.factor_graph import FactorGraph

_ROUGH_EPS, _ROUGH_RANK, _ROUGH_PRICE_RANK = 1e-3, 24, 4
"""The truncation error and the most rank of a rough pass, and the rank at which it is priced."""

_LEAST_ROWS, _FEW_WIDTHS, _FEW_KINDS = 7, 6, 10
"""Rows repeat if there are so many blocks, with at most so many sizes of cuts and kinds of blocks."""


def repeating_row_passes(context: Context) -> Tasks[None]:
    """For a lattice whose rows repeat, in a gauge that treats them alike, so that a few long rings serve all blocks."""
    options, layout = context.options, context.layout
    if options.gauge != "auto" or options.order != "auto" or options.rounding != "block" or not _rows_repeat(context):
        return
    finish = fill_work(context.graph, layout) + 1.5 * residual_costs(layout).sum(axis=0)[0]
    choices = [(context.graph, context.walls)] + ([] if context.walls is None else [(context.walls.original, None)])
    for graph, walls in choices:
        run = partial(_alike_rows, context, graph, walls)
        task = Task("proof", "lay out alike rows", 2 * fill_work(graph, layout), run, work_to_finish=finish)
        if (found := (yield task)) is not None:
            break
    else:
        return
    gauged, rings = found
    summary = (yield replace(_rough_task(context, gauged), work_to_finish=finish)).summary
    if math.isfinite(summary.log_z):
        gauged, bounds = replace(gauged, trend=summary.trend), _ring_bounds(context, rings, summary.log_z)
        yield from second_order_passes(context, gauged, bounds, "block_norms", summary.log_mismatch)


def block_norm_passes(context: Context, gauged: Gauged) -> Tasks[None]:
    """For any rows, in the gauge that the search has found. Each block needs its own ring, so rings are short."""
    if not gauged.matrices.kept or (context.is_small and context.options.certificate == "auto"):
        return
    budget, work = context.budget, shortest_rings_work(gauged.layout.cells)
    finish = 3 * work + forecast(context, gauged, mirrored=False)
    risk = tuning.RING_RISK ** (2 if context.is_warm_lattice else 1)
    if gauged.probe is None:
        found = yield replace(_rough_task(context, gauged), work_to_finish=finish, risk=risk)
        gauged = replace(gauged, trend=found.summary.trend)

    def run(_: float) -> Rings | None:
        return shortest_rings(gauged.matrices, budget, gauged.matrices.n_blocks)

    rings = yield Task("proof", "rings of 4 rows", work, run, least_work=work, work_to_finish=finish, risk=risk)
    log_z = context.evidence.verdict.log_z
    if rings is not None and (math.isfinite(log_z) or context.options.certificate != "auto"):
        bounds = _ring_bounds(context, rings, log_z)
        yield from second_order_passes(context, gauged, bounds, "block_norms", gauged.log_mismatch)


def _rough_task(context: Context, gauged: Gauged) -> Task:
    """A cheap pass whose value shows the slack of the norms, and whose ranks price the proof."""
    rough, work = replace(gauged, max_rank=min(gauged.max_rank, _ROUGH_RANK)), gauged.layout.work(_ROUGH_PRICE_RANK)

    def run(limit: float) -> Pass:
        return meeting_pass(
            rough, _ROUGH_EPS, context.budget, Limit.within(limit, context.budget), context.is_warm_lattice
        )

    return Task("proof", "rough sweeps that meet", work, run, tuning.FORECAST_MARGIN * work)


def _rows_repeat(context: Context) -> bool:
    """Whether the blocks are many and about equally wide, and the tables few."""
    starts, shapes = context.layout.cells.starts, context.layout.cells.shapes
    widths = np.unique(np.add.reduceat(np.log2(shapes[:, 1]), starts[:-1]).round(6))
    is_regular = len(starts) > _LEAST_ROWS and len(widths) <= _FEW_WIDTHS
    return is_regular and not context.is_small and tables_repeat(context.graph)


def _alike_rows(context: Context, graph: FactorGraph, walls: Walls | None, _: float) -> tuple[Gauged, Rings] | None:
    """The matrices in a gauge that only splits each variable's own table, if they are then of a few kinds."""
    budget, size = context.budget, context.layout.cut_bits * context.layout.cells.shapes[:, 0].max()
    states = 8 if context.is_warm_lattice and size <= tuning.WIDE_COLUMN_SIZE else 4
    layout = make_layout(
        graph, budget, column_states=min(states, max(context.options.max_rank or 8, 2)), symmetric=True
    )
    log_mode_weights, split = None, split_tables(graph, layout)
    if layout.cut_bits:
        own_tables = belief_propagation(graph, budget, max_sweeps=0, step_tol=1, damping=0)
        log_mode_weights = message_gauge(split, layout, own_tables, tuning.MOST_LOG_WEIGHT)
    restart_id = next(context.restart_ids)
    gauged = replace(
        context.gauged(layout, fill_matrices(split, layout, budget, log_mode_weights), "even", restart_id),
        graph=graph,
        walls=walls,
    )
    rings = shortest_rings(gauged.matrices, budget, _FEW_KINDS) if gauged.matrices.kept else None
    return None if rings is None else (gauged, rings)


def _ring_bounds(context: Context, rings: Rings, log_z: float, earlier: float | None = None) -> NormBounds:
    """The bounds of these rings, given about ln Z and the slack of the rings before them.

    The part of the slack that longer rings remove falls with the square of their length.
    """
    slack, pairs, memory = rings.log_product() - log_z, rings.pairs, context.budget.memory / 2
    if not math.isfinite(slack) or rings.work_of(pairs + 1, memory) == math.inf:
        return NormBounds(rings.norms, slack)
    removable = slack if earlier is None else min((earlier - slack) / ((pairs / (pairs - 1)) ** 2 - 1), slack)

    def slack_at(length: int) -> float:
        return slack - removable * (1 - (pairs / length) ** 2)

    usable = next((length for length in range(pairs, 4 * pairs + 8) if slack_at(length) < tuning.MOST_SLACK), None)
    to_usable = math.inf if usable is None else sum(rings.work_of(n, memory) for n in range(pairs + 1, usable + 1))

    def run() -> NormBounds:
        return _ring_bounds(context, rings.longer(context.budget), log_z, slack)

    action, work = f"rings of {2 * pairs + 2} rows", rings.work_of(pairs + 1, memory)
    return NormBounds(rings.norms, slack, Tightening(action, work, slack_at(pairs + 1), to_usable, run))
