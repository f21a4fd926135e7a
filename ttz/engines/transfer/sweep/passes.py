"""A pass is one or two sweeps that give a value of ln Z. Here is the simplest: two half sweeps that meet."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate
from ttz.core.proof.floats import UNIT
from ttz.engines.transfer import tuning
from ttz.engines.transfer.proof.overlap import overlap
from ttz.engines.transfer.sweep.gauged import Gauged, Summary
from ttz.engines.transfer.sweep.guide import Guide
from ttz.engines.transfer.sweep.sweep import Limit, Sweep, run_together
from ttz.engines.transfer.sweep.theorem import measured_bound
from ttz.engines.transfer.sweep.trains import log_ratio, norms

GRADING = 4.0
"""A sweep to the middle of a uniform lattice multiplies ``eps`` by this power of the share of its way that it has come.

A truncation there moves Z by its error times the part of the far side that it drops. That part shrinks with the
distance from the end, so the early blocks, whose ranks are low anyway, are worth more digits.
"""

_LEAST_GRADE, _FINEST_GRADE = 1e-4, 1e-12
"""Grading stops at this share of ``eps``, and at this accuracy: beyond them it buys only rank."""


class Pass(NamedTuple):
    """A ``summary`` with the ``sweeps`` that gave its value, the backward one first.

    A two-way pass also has the mismatch at each cut.
    """

    summary: Summary
    sweeps: tuple[Sweep, ...]
    log_mismatches: np.ndarray | None = None

    @property
    def gauged(self) -> Gauged:
        return self.sweeps[0].gauged


def summarised(
    estimate: Estimate, sweeps: tuple[Sweep, ...], error: float, log_mismatch: float, theorem: float
) -> Summary:
    """The figures that every kind of pass has."""
    gauged, own = sweeps[0].gauged, list(dict.fromkeys(sweeps))
    losses, highest = np.concatenate([sweep.losses for sweep in own]), max(own, key=lambda sweep: sweep.rank)
    return Summary(
        estimate=estimate,
        error=error,
        noise=2 * UNIT * (abs(estimate.log_z) + len(gauged.layout.cells.shapes)) + gauged.graph.error / 10,
        log_mismatch=log_mismatch,
        eps=sweeps[0].eps,
        loss=math.sqrt(losses @ losses / len(losses)),
        largest_loss=float(losses.max()),
        rank=highest.rank,
        capped=any(sweep.capped for sweep in own),
        short_of_work=any(sweep.short_of_work for sweep in own),
        work=sum(sweep.work for sweep in own),
        step_work=sum(max(sweep.work, sweep.limit.work / 1.25 if sweep.short_of_work else 0.0) for sweep in own),
        trend=highest.trend(),
        log_theorem_bound=theorem,
        matrices_error=gauged.matrices.error,
        layout=gauged.layout,
        gauge=gauged.gauge,
        restart_id=gauged.restart_id,
    )


def first_order_pass(
    estimate: Estimate,
    sweeps: tuple[Sweep, ...],
    losses: list[float],
    log_mismatch: float,
    theorem: float,
    typical: float,
) -> Pass:
    """A pass whose value is not corrected, so that it cannot measure what its truncations did to Z.

    That is judged by the gauge's two-way pass; or, without one, by the ``typical`` sensitivity, which may be infinite.
    """
    probe = sweeps[0].gauged.probe
    sensitivity, hidden = (typical, 0.0) if probe is None else (probe.sensitivity, probe.hidden_error)
    size, unlike = math.hypot(*losses), min(max(log_mismatch, 0.0), 1.0)
    error = 2 * size**2 + sensitivity * (sum(losses) + UNIT) + tuning.UNLIKE_SENSITIVITY * unlike * size
    summary = summarised(estimate, sweeps, error, log_mismatch, theorem)
    return Pass(replace(summary, hidden_error=min(hidden, estimate.width)), sweeps)


def meeting_pass(
    gauged: Gauged, eps: float, budget: Budget, limit: Limit, is_warm_lattice: bool, middle: bool = True
) -> Pass:
    """No bounds. Sweeps from the two ends meet in the ``middle``, since the blocks near an end need less rank.

    Where the blocks read the same from both ends, one sweep serves for the two. On a warm lattice whose two sides
    match, the error follows from a rule.
    """
    matrices, typical = gauged.matrices, tuning.WARM_SENSITIVITY
    half = matrices.n_blocks // 2 if middle else 0
    accuracies = np.full(matrices.n_blocks - half, eps)
    if half and matrices.mirror_orders() is not None:
        if matrices.is_uniform():
            grades = np.maximum((np.arange(1, len(accuracies) + 1) / len(accuracies)) ** GRADING, _LEAST_GRADE)
            accuracies, typical = np.maximum(eps * grades, min(eps, _FINEST_GRADE)), tuning.GRADED_SENSITIVITY
        backward = Sweep(gauged, Guide(matrices, False), eps, limit, accuracies)
        for work in backward:
            budget.spend(work)
            if len(backward.losses) == half:
                left = backward.train
        sweeps: tuple[Sweep, ...] = (backward,)
        losses = backward.losses + backward.losses[:half]
    else:
        each = limit.side_by_side() if half else limit
        backward = Sweep(gauged, Guide(matrices, False), eps, each, accuracies)
        forward = Sweep(gauged, Guide(matrices, True), eps, each, accuracies[:half])
        run_together(backward, forward, budget)
        sweeps, left, losses = (backward, forward), forward.train, backward.losses + forward.losses
    met = overlap(left, None, backward.train)
    sign, value = met.signed_log()
    log_mismatch = log_ratio(norms(left, backward.train), met) if sign > 0 else math.inf
    typical = typical if is_warm_lattice and log_mismatch < 3 + gauged.layout.cut_bits / 25 else math.inf
    theorem = measured_bound(matrices, losses, budget)
    return first_order_pass(Estimate(value + matrices.constant), sweeps, losses, log_mismatch, theorem, typical)
