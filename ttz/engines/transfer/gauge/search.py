"""The search for a gauge. Each candidate gets a two-way pass at low rank, which shows whether another is needed."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ttz.core.proof.estimate import Estimate
from ttz.engines.transfer import tuning
from ttz.engines.transfer.context import TYPICAL_RANK, Context, layout_for
from ttz.engines.transfer.evidence import has_lost_a_phase
from ttz.engines.transfer.gauge.convex import ConvexGauge
from ttz.engines.transfer.gauge.fill import split_tables
from ttz.engines.transfer.gauge.probes import balancing_task, measured, probe_task, run_probe, work_of_round
from ttz.engines.transfer.gauge.weights import (
    balanced,
    bp_matrices,
    fill_matrices,
    fill_work,
    plain_matrices,
)
from ttz.engines.transfer.layout.sweep_layout import Layout
from ttz.engines.transfer.layout.walls import add_walls
from ttz.engines.transfer.proof.matrices import GAUGE_BITS
from ttz.engines.transfer.sweep.gauged import Gauged, Summary
from ttz.engines.transfer.sweep.passes import Pass
from ttz.engines.transfer.tasks import Task, Tasks
from ttz.engines.transfer.values import value_task
from ttz.graph.local.convex import convex_setup
from ttz.graph.local.messages import sweep_work

_WITHIN_ONE_PASS = 100.0
"""A value whose error is within this factor of the goal is mended by a higher rank, and not by a better gauge."""

_NEGLIGIBLE_ERROR = 1e-8
"""Gauges whose errors are both smaller are compared by their mismatch alone."""

_ERROR_MARGIN, _LEAST_MARGIN = 10.0, 1e-9
"""A value that is extrapolated is first moved by this multiple of its likely error, and by this much more."""

_BP_SWEEPS = 12
"""Of belief propagation, which are enough where no wide constraints carry the boundary's influence."""

_LEAST_GAIN = 1.0
"""Balancing goes on while a round takes so many nats off the mismatch."""

_ROUNDS_IN_A_SEARCH = 4
"""A search on larger cores is priced at so many rounds of filling, probing and balancing."""

_BALANCING_ROUNDS = 4
_BALANCED_RANK = 32
"""Up to this rank, the trains of a pass that was run for its value are also used to balance the gauge."""


class GaugeSearch:
    """Finds a gauge for one context. Each stage is a generator of tasks, and returns the best matrices so far.

    :meth:`opening` needs no pass, and is enough for a warm lattice. :meth:`improved` goes on until the two sides of
    each cut match well enough. :meth:`restarted` learns a gauge afresh, which checks the value and may match the sides
    better. The danger throughout is that both sweeps drop a *phase*: a set of states that has little weight at the
    ends of the lattice and much in its middle.
    """

    def __init__(self, context: Context) -> None:
        self._context, options = context, context.options
        self._learns = options.gauge in ("auto", "balanced") and context.layout.cut_bits > 0
        self._ordered = context.may_lose_a_phase
        self._convex = ConvexGauge(context)
        self._log_mode_weights: np.ndarray | None = None
        """Those that the convex messages gave for the latest layout."""
        self._restart_id = next(context.restart_ids)
        self._restarts: list[Callable[[Gauged], Tasks[Gauged]]] = []

    def opening(self) -> Tasks[Gauged]:
        """The gauge that the options name, or that messages give."""
        context, gauge = self._context, self._context.options.gauge
        graph, layout, budget = context.graph, context.layout, context.budget
        if gauge in ("auto", "balanced"):
            gauge = "convex" if self._ordered else "bp"
        if gauge == "convex" and layout.cut_bits and budget.affords(0.0, 2 * convex_setup(graph)[1]):
            yield self._convex.task(tuning.MESSAGE_WORK)
            return (yield self._filling_task(layout))
        gauge = "even" if gauge == "convex" else gauge

        def fill(_: float) -> Gauged:
            if gauge == "bp" and context.coupling.hard and not self._ordered:
                # Constraints carry the boundary's influence far inside, and the messages must get there.
                sweeps = tuning.OTHER_SWEEPS * math.sqrt(graph.n_variables) if context.has_wide_tables else _BP_SWEEPS
                matrices = bp_matrices(graph, layout, budget, math.ceil(sweeps), tuning.MOST_LOG_WEIGHT)
            else:
                matrices = plain_matrices(graph, layout, budget, gauge)
            return context.gauged(layout, matrices, gauge, self._restart_id)

        work = fill_work(graph, layout) + (_BP_SWEEPS * sweep_work(graph) if gauge == "bp" else 0.0)
        return (yield Task("setup", f"fill the matrices in the {gauge} gauge", work, fill))

    def improved(self, gauged: Gauged) -> Tasks[Gauged]:
        """Measure the gauge, and change it until it is good enough for a proof or nothing is left to try."""
        context, options = self._context, self._context.options
        if options.rounding == "variable" and not self._learns:
            return gauged  # the published algorithm
        if self._ordered:
            found = yield probe_task(context, gauged)
        else:  # no phase is likely to be lost, so the first pass can aim at the value
            goal = self._rough_error if options.certify else context.goal
            found = yield replace(value_task(context, gauged, None, goal, two_way=True), purpose="setup")
        best = measured(gauged, found)
        if self._convex.sweeps:
            best, found = yield from self._converged(best, found)
        is_safe = self._shows_every_phase(found.summary)
        is_done = is_safe and not options.certify and context.evidence.verdict.error <= _WITHIN_ONE_PASS * context.goal
        if not self._learns or (is_done and options.gauge != "balanced"):
            return best
        best, _ = yield from self._balanced(best, found, forced=options.gauge == "balanced")
        del found
        if not is_safe:
            cold = context.coupling.halvings > 0
            self._restarts += [self._with_added_walls] * (cold and context.has_narrow_cuts and context.walls is None)
            self._restarts += [partial(self._annealed, context.layout)] * cold
            self._restarts += [self._in_another_direction] * (context.layout.directions > 1)
        while self.has_restart(best) and not self._is_fine(best.probe, tuning.USABLE_MISMATCH):
            best = yield from self.restarted(best)
        return best

    def has_restart(self, best: Gauged) -> bool:
        """Whether a gauge is left to learn afresh, and is wanted: to confirm the value, or to make a proof cheaper."""
        suits_proof = not self._context.options.certify or self._is_fine(best.probe, tuning.POOR_MISMATCH)
        return bool(self._restarts) and not (suits_proof and self._is_confirmed())

    def restarted(self, best: Gauged) -> Tasks[Gauged]:
        """The better of these matrices and those in the next gauge that is learned afresh."""
        return self._restarts.pop(0)(best)

    @property
    def _rough_error(self) -> float:
        return max(tuning.ROUGH_ERROR, self._context.goal)

    def _shows_every_phase(self, first: Summary) -> bool:
        """Whether no phase can have been lost unseen, since the sides match before anything is learned from trains.

        Max-product messages know nothing of entropy, so they do not show that. Unless the model is cold, a value
        bears more mismatch than a proof does.
        """
        if not self._ordered:
            return True
        is_enough = not self._context.options.certify and not self._context.coupling.halvings
        is_enough &= first.log_mismatch < tuning.BEARABLE_MISMATCH and first.error < 1
        return self._convex.is_sum_product and (is_enough or self._is_fine(first, tuning.POOR_MISMATCH))

    def _is_fine(self, probe: Summary | None, log_mismatch: float) -> bool:
        if probe is None:
            return False
        return (
            probe.log_mismatch < log_mismatch + tuning.MISMATCH_FOR_EACH_BIT * probe.layout.cut_bits
            and probe.error < self._rough_error
        )

    def _is_confirmed(self) -> bool:
        evidence = self._context.evidence
        gaps = ((one.restart_id, max(one.error, abs(one.log_z - evidence.verdict.log_z))) for one in evidence.passes)
        return len({restart_id for restart_id, gap in gaps if gap < self._rough_error}) > 1

    def _probed(self, best: Gauged, candidate: Gauged) -> Tasks[tuple[Gauged, Pass]]:
        """Measure a candidate. Returns the better of the two, and the candidate's pass."""
        found = yield probe_task(self._context, candidate)
        is_better = best.probe is None or _is_better(found.summary, best.probe, self._context.evidence.verdict.floor)
        return measured(candidate, found) if is_better else best, found

    def _convex_matrices(self, layout: Layout) -> Gauged:
        gauged, self._log_mode_weights = self._convex.matrices(layout, self._restart_id)
        return gauged

    def _filling_task(self, layout: Layout) -> Task:
        work = fill_work(self._context.graph, layout)
        return Task("setup", "fill the matrices", work, lambda _: self._convex_matrices(layout))

    def _converged(self, best: Gauged, found: Pass) -> Tasks[tuple[Gauged, Pass]]:
        """More sweeps of the messages if they were cut short. Then, if the sides still differ, max-product messages.

        Where two domains are nearly tied, sum-product messages hold a mixture of both, which fits neither.
        """
        convex, layout, limit = self._convex, best.layout, tuning.MESSAGE_WORK
        while (log_mismatch := found.summary.log_mismatch) > tuning.POOR_MISMATCH:
            if convex.has_ended:
                if (
                    log_mismatch < tuning.BEARABLE_MISMATCH
                    or not convex.is_sum_product
                    or self._context.has_wide_tables
                ):
                    break
                convex.use_max_product()
                self._restart_id = next(self._context.restart_ids)
            sweeps, weights, limit = convex.sweeps, self._log_mode_weights, tuning.STEP_GROWTH * limit
            yield convex.task(limit)
            if convex.sweeps == sweeps:
                break
            best, latest = yield from self._probed(best, (yield self._filling_task(layout)))
            if convex.has_ended and not convex.is_sum_product and latest.summary.log_mismatch > log_mismatch:
                self._log_mode_weights = weights
                break
            found = latest
        return best, found

    def _balanced(self, best: Gauged, found: Pass, forced: bool = False) -> Tasks[tuple[Gauged, Summary]]:
        """Rounds of balancing, from the gauge of ``found`` on. Returns the best matrices, and the last pass."""
        context, bits = self._context, found.gauged.layout.cut_bits
        good = (
            tuning.GOOD_MISMATCH if self._ordered else tuning.POOR_MISMATCH
        ) + tuning.MISMATCH_FOR_EACH_BIT / 2 * bits
        for _ in range(_BALANCING_ROUNDS):
            before = found.summary.log_mismatch
            can_anneal = context.coupling.halvings > 0 and found.gauged.matrices.gauge is None
            if not forced and (before < good or (can_anneal and tuning.HOPELESS_MISMATCH < before < math.inf)):
                break
            if found.summary.rank > _BALANCED_RANK:
                found = yield probe_task(context, found.gauged)
            candidate, gain = yield balancing_task(context, found)
            if gain < _LEAST_GAIN and not forced:
                break
            best, found = yield from self._probed(replace(best, probe=None) if forced else best, candidate)
            forced = False
            if found.summary.log_mismatch < tuning.POOR_MISMATCH or before - _LEAST_GAIN <= found.summary.log_mismatch:
                break
        return best, found.summary

    def _annealed(self, layout: Layout, best: Gauged) -> Tasks[Gauged]:
        """Learn the gauge at a high temperature, where nothing is lost, and carry it down in halving steps."""
        context, graph, log_mode_weights = self._context, self._context.graph, self._log_mode_weights
        weights, reliable = None, []
        self._restart_id = next(self._context.restart_ids)

        def at_scale(scale: float, weights: np.ndarray | None) -> Gauged:
            scaled = graph if scale == 1 else graph.with_tables([group.tables * scale for group in graph.groups])
            own = None if log_mode_weights is None else log_mode_weights * scale
            matrices = fill_matrices(split_tables(scaled, layout), layout, context.budget, own, weights)
            return context.gauged(layout, matrices, "balanced", self._restart_id)

        def learn(scale: float, weights: np.ndarray | None, limit: float) -> tuple[Summary, np.ndarray]:
            found = run_probe(context, at_scale(scale, weights), limit, for_the_value=False)
            return found.summary, np.maximum(balanced(found, context.budget)[0] ** 2, 2.0**-GAUGE_BITS)

        work = work_of_round(context, layout)
        for scale in 0.5 ** np.arange(context.coupling.halvings, 0, -1.0):
            action, run = f"learn the gauge at {1 / scale:.0f} times the temperature", partial(learn, scale, weights)
            hotter, weights = yield Task("setup", action, work, run, math.inf, least_work=work)
            if (error := hotter.error + hotter.hidden_error) < tuning.ROUGH_ERROR:
                reliable.append((scale, hotter.log_z, _ERROR_MARGIN * error + _LEAST_MARGIN))
                if len(reliable) > 1:
                    context.evidence.note_weight(graph.constant + _extrapolated(*reliable[-2:]))
        candidate = yield Task("setup", "fill the matrices", fill_work(graph, layout), lambda _: at_scale(1, weights))
        return (yield from self._balanced(*(yield from self._probed(best, candidate))))[0]

    def _with_added_walls(self, best: Gauged) -> Tasks[Gauged]:
        """Search again with the differences of neighbours beside the variables, so that weights act on pairs."""
        context, budget = self._context, self._context.budget
        if (
            self._is_fine(best.probe, tuning.POOR_MISMATCH)
            or context.options.order != "auto"
            or context.options.rounding != "block"
        ):
            return best

        def lay_out(_: float) -> Context | Estimate | None:
            if (walls := add_walls(context.graph, budget)) is None:
                return None
            if walls.pruned.graph.constant == -math.inf:  # pruning the differences has proved that Z = 0
                return Estimate(-math.inf, upper=-math.inf)
            layout = layout_for(walls.pruned.graph, context.options, budget)
            fits = layout.work(TYPICAL_RANK) <= tuning.ADDED_WALLS_WORK * context.layout.work(TYPICAL_RANK)
            return replace(context, graph=walls.pruned.graph, walls=walls, layout=layout) if fits else None

        work = work_of_round(context, context.layout)
        other = yield Task("setup", "add the domain walls", work, lay_out, least_work=_ROUNDS_IN_A_SEARCH * work)
        if not isinstance(other, Context):
            return best
        search = GaugeSearch(other)
        found = yield from search.improved((yield from search.opening()))
        floor = context.evidence.verdict.floor
        assert found.probe is not None and best.probe is not None
        return found if _is_better(found.probe, best.probe, floor) else best

    def _in_another_direction(self, best: Gauged) -> Tasks[Gauged]:
        """Start again, with the cuts across those of the first layout."""
        context = self._context
        self._restart_id = next(self._context.restart_ids)

        def lay_out(_: float) -> Gauged:
            return self._convex_matrices(layout_for(context.graph, context.options, context.budget, direction=1))

        action, work = "lay out another direction", work_of_round(context, context.layout)
        if (candidate := (yield Task("setup", action, work, lay_out, least_work=2 * work))) is None:
            return best
        best, last = yield from self._balanced(*(yield from self._probed(best, candidate)))
        if context.coupling.halvings and not self._is_fine(last, tuning.POOR_MISMATCH):
            best = yield from self._annealed(candidate.layout, best)
        return best


def _is_better(new: Summary, old: Summary, floor: float) -> bool:
    """By whether a phase was lost; then by the likely error, if that differs greatly; and else by the mismatch."""
    if (lost := has_lost_a_phase(new, floor)) != has_lost_a_phase(old, floor):
        return not lost
    ratio = (new.error + _NEGLIGIBLE_ERROR) / (old.error + _NEGLIGIBLE_ERROR)
    if not 1 / _WITHIN_ONE_PASS < ratio < _WITHIN_ONE_PASS and new.rank >= old.rank:
        return new.error < old.error or new.log_mismatch < old.log_mismatch - tuning.POOR_MISMATCH
    return new.log_mismatch <= old.log_mismatch


def _extrapolated(hot: tuple[float, float, float], cool: tuple[float, float, float]) -> float:
    """ln Z is convex in the scale of the energies, so at scale 1 it is above the line through two hotter points.

    Each point is a scale, ln Z there, and a margin for its error.
    """
    low = cool[1] - cool[2]
    return low + (1 - cool[0]) * (low - hot[1] - hot[2]) / (cool[0] - hot[0])
