"""Passes of the entrywise certificate: one sweep, whose truncations change each entry by a small share."""

from dataclasses import replace
from functools import partial

from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate
from ttz.engines.transfer import tuning
from ttz.engines.transfer.certificates.guides import EntrywiseGuide, entrywise_costs
from ttz.engines.transfer.context import Context
from ttz.engines.transfer.sweep.gauged import Gauged
from ttz.engines.transfer.sweep.passes import Pass, first_order_pass
from ttz.engines.transfer.sweep.sweep import Limit, Sweep, kept_bytes
from ttz.engines.transfer.sweep.theorem import log_theorem_bound
from ttz.engines.transfer.sweep.trend import FINEST, clip_eps
from ttz.engines.transfer.tasks import Tasks, proof_task, step_size

_WIDTH_FOR_EPS = 50.0
"""The width is at most about this times the truncation error, for each cell."""


def entrywise_passes(context: Context, gauged: Gauged) -> Tasks[None]:
    """Each pass is aimed by the width of the one before."""
    fixed, costs, last_work = context.options.eps, entrywise_costs(gauged.layout).sum(axis=0).tolist(), 0.0
    eps = fixed
    if eps is None:
        eps = clip_eps(
            context.tol / (_WIDTH_FOR_EPS * len(gauged.layout.cells.shapes)), 1e-13 if context.is_small else 1e-7
        )
    # It fails within a few blocks, if at all. On a narrow cut, a constant pad is as cheap and does not fail.
    risk = 1.0 if context.is_warm_lattice and gauged.layout.cut_bits > tuning.SAFE_PADDED_BITS else 4.0
    while True:
        size = step_size(gauged.trend, costs, eps, gauged.max_rank, last_work)
        run = partial(_entrywise_pass, gauged, eps, context.budget)
        width = context.tol * size.eps / max(eps, FINEST)
        task = proof_task(f"a sweep with entrywise bounds, to {size.eps:.0e}", size, run, last_work, width)
        found = (yield replace(task, risk=risk)).summary
        gauged, last_work, risk = replace(gauged, trend=found.trend), found.step_work, 1.0
        if not found.short_of_work:
            if fixed is not None or eps <= FINEST or found.capped:
                return
            eps = clip_eps(eps * min(tuning.WIDTH_AIM * context.tol / found.estimate.width, 0.5))


def _entrywise_pass(gauged: Gauged, eps: float, budget: Budget, work: float) -> Pass:
    guide, matrices = EntrywiseGuide(gauged.matrices, False), gauged.matrices
    sweep = Sweep(gauged, guide, eps, Limit.within(work, budget), kept_bytes=kept_bytes(budget)).run(budget)
    own = guide.certificate
    estimate = Estimate(own.train.signed_log()[1] + matrices.constant, *own.interval())
    theorem = log_theorem_bound(matrices, own.log_change)
    found = first_order_pass(estimate, (sweep,), sweep.losses, 0.0, theorem, tuning.WARM_SENSITIVITY)
    return found._replace(summary=replace(found.summary, certificate="entrywise", norms_are_tight=True))
