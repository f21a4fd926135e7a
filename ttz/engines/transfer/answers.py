"""Marginals and samples: their prices, and the sweeps that they need beyond those that ln Z has left."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ttz.core.blas import blas_threads
from ttz.core.proof.estimate import Estimate
from ttz.engines.protocol import Draws, Known, Offer
from ttz.engines.transfer import tuning
from ttz.engines.transfer.context import Context
from ttz.engines.transfer.marginals import marginals_between, marginals_work
from ttz.engines.transfer.sampler import Drawing, sweep_samples
from ttz.engines.transfer.sweep.gauged import Gauged, Summary
from ttz.engines.transfer.sweep.guide import Guide
from ttz.engines.transfer.sweep.passes import Pass
from ttz.engines.transfer.sweep.sweep import Limit, Sweep
from ttz.engines.transfer.sweep.trend import clip_eps
from ttz.engines.transfer.sweep.two_way import corrected, facing_trains, keeping_rank, sweep_both_ways
from ttz.graph.proof.factor_graph import Beliefs
from ttz.tt.proof.loops import compiled_loops

_REUSED_LOSS = 2.0
"""A sweep is used again if its truncation errors are within this factor of those that a new one would aim at."""

_UNPROVED_SHARE = 1e-3
"""Without a proof, this share of Z is taken to be missing from the trains."""

_POOR_LOSS = 0.1
"""Trains with a larger truncation error give samples whose weights are too uneven to use."""

Take = Callable[[Pass], Estimate]


class Source(NamedTuple):
    """The best matrices so far, with those ``sweeps`` of their latest pass that have kept their trains."""

    gauged: Gauged
    sweeps: tuple[Sweep, ...] = ()
    summary: Summary | None = None


def marginals_offer(context: Context, source: Source, take: Take) -> Offer[Beliefs]:
    """Marginals from a sweep each way. ``take`` adds a pass to the evidence, and returns the finding."""
    budget, mirrored = context.budget, source.gauged.matrices.mirror_orders() is not None
    gauged = replace(source.gauged, max_rank=_rank(context, source.gauged, mirrored))
    eps = _eps(context, source, tuning.WARM_MARGINAL_ACCURACY if context.is_warm_lattice else tuning.MARGINAL_ACCURACY)
    kept = {sweep.forward: sweep for sweep in source.sweeps if _serves(sweep, eps, context)}
    missing = int(not kept) if mirrored else 2 - len(kept)
    rank = _expected_rank(source, gauged, eps)

    def sweep_of(forward: bool, limit: Limit) -> Sweep:
        return Sweep(gauged, Guide(gauged.matrices, forward), eps, limit, kept_bytes=math.inf)

    def run() -> Beliefs:
        limit = Limit.within(math.inf, budget).share(missing / (missing + 0.7))
        with blas_threads(1), compiled_loops(context.compiles):
            if not kept:
                backward, forward = sweep_both_ways(sweep_of, mirrored, budget, limit)
            elif mirrored:
                backward = forward = next(iter(kept.values()))
            else:
                backward, forward = (kept.get(way) or sweep_of(way, limit).run(budget) for way in (False, True))
            estimate = _finding(context, take, backward, forward, is_new=missing > 0)
            beliefs = Beliefs(estimate, *marginals_between(gauged, *facing_trains(backward, forward), budget))
        return beliefs if gauged.walls is None else gauged.walls.restore(beliefs)

    work = missing * gauged.layout.work(rank) + marginals_work(gauged.layout, rank)
    return Offer(work, _expected_error(context, source), run)


def samples_offer(context: Context, source: Source, take: Take, count: int, known: Known) -> Offer[Draws]:
    """Samples from the trains of one backward sweep."""
    budget, options, eps = context.budget, context.options, _eps(context, source, tuning.MARGINAL_ACCURACY)
    gauged = replace(source.gauged, max_rank=_rank(context, source.gauged, mirrored=True))
    drawing = Drawing(gauged.layout.cells, count, budget.memory)
    kept = next((sweep for sweep in source.sweeps if not sweep.forward and _serves(sweep, eps, context)), None)

    def run() -> Draws:
        # The drawing may take half of what is left, and the sweep the rest.
        rank = drawing.rank_within(max(budget.remaining / 2, 1.2 * drawing.work(1)), gauged.max_rank)
        with blas_threads(1), compiled_loops(context.compiles):
            sweep = kept
            if sweep is None or sweep.rank > rank:
                limit = Limit.within(math.inf, budget).share(0.5)
                guide = Guide(gauged.matrices, False)
                sweep = Sweep(replace(gauged, max_rank=rank), guide, eps, limit, kept_bytes=math.inf).run(budget)
            proves = options.certify or options.max_rank
            unproved = min(known.interval.width, 1.0) ** 2 / 4 if proves else _UNPROVED_SHARE
            states, log_weights = sweep_samples(sweep, drawing, unproved, budget)
        if gauged.walls is not None:
            states = gauged.walls.original_states(states, budget.rng)
        verdict = context.evidence.verdict
        return Draws(Estimate(verdict.log_z, error_estimate=verdict.error), states, log_weights)

    work = drawing.work(1) + (kept is None) * gauged.layout.work(_expected_rank(source, gauged, eps))
    return Offer(work, max(context.evidence.verdict.error, _weight_spread(source.summary)), run)


def _weight_spread(last: Summary | None) -> float:
    """About the variance of the log weights of samples, if the rank can be no higher than that of the last pass.

    A value may be good although the trains are poor, since the errors of its truncations partly cancel.
    """
    if last is None or not last.capped:
        return 0.0
    return math.inf if last.largest_loss > _POOR_LOSS else 10 * last.layout.cells.n_blocks * last.loss**2


def _eps(context: Context, source: Source, share_of_tol: float) -> float:
    if context.options.eps is not None:
        return context.options.eps
    summary = source.summary
    is_unmeasured = source.gauged.probe is None and not context.is_warm_lattice  # then a proof's norms must tell
    log_mismatch = source.gauged.log_mismatch
    if summary is not None and (summary.two_way or (summary.certificate and is_unmeasured)):
        log_mismatch = summary.log_mismatch
    eps = share_of_tol * context.tol * math.exp(-min(log_mismatch, 40))
    return clip_eps(eps, 1e-12 if context.is_small else 1e-3)


def _rank(context: Context, gauged: Gauged, mirrored: bool) -> int:
    """The pass may have had a lower cap than the options and the memory set."""
    return keeping_rank(context.gauged(gauged.layout, gauged.matrices, gauged.gauge), context.budget, mirrored)


def _serves(sweep: Sweep, eps: float, context: Context) -> bool:
    return max(sweep.losses) <= (_REUSED_LOSS if context.options.eps is None else 1.0) * eps


def _expected_rank(source: Source, gauged: Gauged, eps: float) -> int:
    """The price counts on little more than the rank of the last pass, since the sweeps make do with less."""
    most = gauged.max_rank if source.summary is None else min(gauged.max_rank, source.summary.rank + 4)
    return math.ceil(min(gauged.trend.rank_for(eps), most))


def _expected_error(context: Context, source: Source) -> float:
    """On a warm lattice the sweeps for the marginals give ln Z too. A proof goes first, to lend its trains."""
    if context.is_warm_lattice and not context.options.certify and source.summary is None:
        return context.tol / 10
    return context.evidence.verdict.error


def _finding(context: Context, take: Take, backward: Sweep, forward: Sweep, is_new: bool) -> Estimate:
    """The value so far; or that of these sweeps, if they are new and a better one is wanted."""
    verdict = context.evidence.verdict
    if is_new and verdict.error > context.goal:
        return take(corrected(backward, forward, context.budget))
    return Estimate(verdict.log_z, error_estimate=verdict.error)
