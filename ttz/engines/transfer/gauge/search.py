"""The search for a gauge. Each candidate gets a two-way pass at low rank, which shows whether another is needed."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ttz.core.proof.estimate import Estimate
from ttz.core.proof.interval import Interval
from ttz.engines.transfer import tuning
from ttz.engines.transfer.context import Context, plan_for
from ttz.engines.transfer.evidence import has_lost_a_state
from ttz.engines.transfer.gauge.fill import split_tables
from ttz.engines.transfer.gauge.probes import balancing_task, measured, probe_task, run_probe, work_of_round
from ttz.engines.transfer.gauge.weights import balanced, bp_matrices, fill_work, filled, levelled, plain_matrices
from ttz.engines.transfer.layout.plan import COLUMN_STATES, SweepPlan
from ttz.engines.transfer.layout.walls import add_walls
from ttz.engines.transfer.proof.matrices import GAUGE_BITS
from ttz.engines.transfer.sweep.gauged import Gauged, Summary
from ttz.engines.transfer.sweep.passes import Pass
from ttz.engines.transfer.tasks import Task, Tasks
from ttz.engines.transfer.values import value_task
from ttz.graph.local.convex import ConvexMessages, convex_setup
from ttz.graph.local.messages import sweep_work
from ttz.graph.proof.bounds import state_lower

_WITHIN_ONE_PASS = 100.0
"""A value whose error is within this factor of the goal is mended by a higher rank, and not by a better gauge."""

_BALANCING_ROUNDS = 4
_BALANCED_RANK = 32
"""Up to this rank, the trains of a pass that was run for its value are also used to balance the gauge."""


class GaugeSearch:
    """Finds a gauge for one context. Each stage is a generator of tasks, and returns the best matrices so far.

    :meth:`opening` needs no pass, and is enough for a warm lattice. :meth:`improved` goes on until the two sides of
    each cut match well enough.
    :meth:`restarted` learns a gauge afresh, which checks the value and may match the sides better.
    """

    def __init__(self, context: Context) -> None:
        self._context, options, coupling = context, context.options, context.coupling
        self._learns = options.gauge in ("auto", "balanced") and context.plan.cut_bits > 0
        # Walls are local defects: unless they are cold, belief propagation is not misled on them.
        self._ordered = coupling.halvings > 0 or (coupling.ordered and context.walls is None)
        self._wide_tables = any(group.tables.ndim > 3 for group in context.graph.groups)
        self._convex: ConvexMessages | None = None
        self._temperature = 0.5 if self._wide_tables else 0.25
        """That of the convex messages' chains."""
        self._last_sweep = 0
        """The sweep of the convex messages at which they are stopped."""
        self._levels: np.ndarray | None = None
        """The mode weights that the convex messages gave for the latest plan."""
        self._lineage = 0
        self._restarts: list[Callable[[Gauged], Tasks[Gauged]]] = []

    def opening(self) -> Tasks[Gauged]:
        """The gauge that the options name, or that messages give."""
        context, gauge = self._context, self._context.options.gauge
        graph, plan, budget = context.graph, context.plan, context.budget
        if gauge in ("auto", "balanced"):
            gauge = "convex" if self._ordered else "bp"
        if gauge == "convex" and plan.cut_bits and budget.affords(0.0, 2 * convex_setup(graph)[1]):
            yield self._messages_task(tuning.MESSAGE_WORK)
            return (yield Task("setup", "fill the matrices", fill_work(graph, plan), lambda _: self._levelled(plan)))
        gauge = "even" if gauge == "convex" else gauge

        def fill(_: float) -> Gauged:
            if gauge == "bp" and context.coupling.hard and not self._ordered:
                # Constraints carry the boundary's influence far inside, and the messages must get there.
                sweeps = math.ceil(2.5 * math.sqrt(graph.n_variables)) if self._wide_tables else 12
                return context.gauged(plan, bp_matrices(graph, plan, budget, sweeps, 30.0), gauge)
            return context.gauged(plan, plain_matrices(graph, plan, budget, gauge), gauge)

        work = fill_work(graph, plan) + (8 * sweep_work(graph) if gauge == "bp" else 0.0)
        return (yield Task("setup", f"fill the matrices in the {gauge} gauge", work, fill))

    def improved(self, gauged: Gauged) -> Tasks[Gauged]:
        """Measure the gauge, and change it until it is good enough for a proof or nothing is left to try."""
        context, options = self._context, self._context.options
        if options.rounding == "variable" and not self._learns:
            return gauged  # the published algorithm
        if self._ordered:
            found = yield probe_task(context, gauged)
        else:  # no state is likely to be lost, so the first pass can aim at the value
            goal = self._rough_error if options.certify else context.goal
            found = yield replace(value_task(context, gauged, None, goal, two_way=True), purpose="setup")
        best = measured(gauged, found)
        if self._convex is not None:
            best, found = yield from self._converged(best, found)
        is_safe = self._shows_every_state(found.summary)
        is_done = is_safe and not options.certify and context.evidence.verdict.error <= _WITHIN_ONE_PASS * context.goal
        if not self._learns or (is_done and options.gauge != "balanced"):
            return best
        best, _ = yield from self._balanced(best, found, forced=options.gauge == "balanced")
        del found
        if not is_safe:
            cold = context.coupling.halvings > 0
            self._restarts += [self._with_added_walls] * (cold and context.plane and context.walls is None)
            self._restarts += [partial(self._annealed, context.plan)] * cold
            self._restarts += [partial(self._laid_out_anew, 1, False)] * (context.plan.directions > 1)
            self._restarts += [partial(self._laid_out_anew, 0, True)] * cold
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

    def _shows_every_state(self, first: Summary) -> bool:
        """Whether no state can have been lost unseen, since the sides match before anything is learned from trains.

        Max-product messages know nothing of entropy, so they do not show that. Unless the model is cold, a value
        bears more mismatch than a proof does.
        """
        if not self._ordered:
            return True
        is_enough = not self._context.options.certify and not self._context.coupling.halvings
        is_enough &= first.mismatch < 3 * tuning.POOR_MISMATCH and first.error < 1
        return self._temperature > 0 and (is_enough or self._is_fine(first, tuning.POOR_MISMATCH))

    def _is_fine(self, probe: Summary | None, mismatch: float) -> bool:
        if probe is None:
            return False
        return probe.mismatch < mismatch + probe.plan.cut_bits / 20 and probe.error < self._rough_error

    def _is_confirmed(self) -> bool:
        evidence = self._context.evidence
        gaps = ((one.lineage, max(one.error, abs(one.log_z - evidence.verdict.log_z))) for one in evidence.passes)
        return len({lineage for lineage, gap in gaps if gap < self._rough_error}) > 1

    def _probed(self, best: Gauged, candidate: Gauged) -> Tasks[tuple[Gauged, Pass]]:
        """Measure a candidate. Returns the better of the two, and the candidate's pass."""
        found = yield probe_task(self._context, candidate)
        is_better = best.probe is None or _is_better(found.summary, best.probe, self._context.evidence.verdict.floor)
        return measured(candidate, found) if is_better else best, found

    def _messages_task(self, limit: float) -> Task:
        """Sweeps of the convex messages. On a frustrated model they only creep, so their number is limited too."""
        graph, budget, halvings = self._context.graph, self._context.budget, self._context.coupling.halvings
        n, setup = graph.n_variables, convex_setup(graph)[0]

        def run(work: float) -> Estimate | None:
            if self._convex is None:
                self._convex = ConvexMessages(graph)
                budget.spend(setup)
            convex, is_warm = self._convex, self._temperature > 0
            if convex.sweeps >= self._last_sweep:
                reach = (10 if is_warm and not self._wide_tables else 3) * math.sqrt(n)
                self._last_sweep = convex.sweeps + max(halvings - 3, 1) * math.ceil(reach) + 20
            gap = tuning.CONVEX_GAP + n / (1500 if halvings else 300) if is_warm else 1.0
            with budget.at_most(min(max(work, 4 * convex.work), budget.remaining / 2)):  # a pass must follow
                if convex.run(budget, self._last_sweep - convex.sweeps, self._temperature, gap):
                    self._last_sweep = convex.sweeps
            if not convex.sweeps:
                return None
            budget.spend(convex.work)
            proved = Interval(state_lower(graph, convex.state())).shifted(graph.constant, graph.error)
            return Estimate(proved.lower, *proved)

        work = min(8 * setup, limit) if self._convex is None else min(20 * self._convex.work, limit)
        return Task("setup", "convex messages", work, run, limit, least_work=2 * setup)

    def _levelled(self, plan: SweepPlan) -> Gauged:
        """The matrices of a plan in the gauge of the convex messages, if there are any."""
        context, self._levels = self._context, None
        split = split_tables(context.graph, plan)
        if self._convex is not None and plan.cut_bits:
            self._levels = levelled(split, plan, self._convex.messages(), 1e3 + 100 * min(context.coupling.span, 1e6))
        matrices = filled(split, plan, context.budget, self._levels)
        return context.gauged(plan, matrices, "even" if self._levels is None else "convex", self._lineage)

    def _converged(self, best: Gauged, found: Pass) -> Tasks[tuple[Gauged, Pass]]:
        """More sweeps of the messages if they were cut short. Then, if the sides still differ, max-product messages.

        Where two domains are nearly tied, warm chains hold a mixture of both, which fits neither.
        """
        assert self._convex is not None
        plan, limit = best.plan, tuning.MESSAGE_WORK
        while (mismatch := found.summary.mismatch) > tuning.POOR_MISMATCH:
            if self._convex.sweeps >= self._last_sweep:
                if mismatch < 3 * tuning.POOR_MISMATCH or not self._temperature or self._wide_tables:
                    break
                self._temperature, self._lineage = 0.0, self._lineage + 1
            sweeps, levels, limit = self._convex.sweeps, self._levels, tuning.STEP_GROWTH * limit
            yield self._messages_task(limit)
            if self._convex.sweeps == sweeps:
                break
            work = fill_work(self._context.graph, plan)
            candidate = yield Task("setup", "fill the matrices", work, lambda _: self._levelled(plan))
            best, latest = yield from self._probed(best, candidate)
            if self._convex.sweeps >= self._last_sweep and not self._temperature and latest.summary.mismatch > mismatch:
                self._levels = levels
                break
            found = latest
        return best, found

    def _balanced(self, best: Gauged, found: Pass, forced: bool = False) -> Tasks[tuple[Gauged, Summary]]:
        """Rounds of balancing, from the gauge of ``found`` on. Returns the best matrices, and the last pass."""
        context, bits = self._context, found.gauged.plan.cut_bits
        good = (tuning.GOOD_MISMATCH if self._ordered else tuning.POOR_MISMATCH) + bits / 50
        for _ in range(_BALANCING_ROUNDS):
            before = found.summary.mismatch
            can_anneal = context.coupling.halvings > 0 and found.gauged.matrices.gauge is None
            if not forced and (before < good or (can_anneal and tuning.HOPELESS_MISMATCH < before < math.inf)):
                break
            if found.summary.rank > _BALANCED_RANK:
                found = yield probe_task(context, found.gauged)
            candidate, gain = yield balancing_task(context, found)
            if gain < 1 and not forced:
                break
            best, found = yield from self._probed(replace(best, probe=None) if forced else best, candidate)
            forced = False
            if found.summary.mismatch < tuning.POOR_MISMATCH or before - 1 <= found.summary.mismatch:
                break
        return best, found.summary

    def _annealed(self, plan: SweepPlan, best: Gauged) -> Tasks[Gauged]:
        """Learn the gauge warm, where nothing is lost, and carry it down by halving the temperature."""
        context, graph, levels = self._context, self._context.graph, self._levels
        weights, reliable = None, []
        self._lineage += 1

        def at_scale(scale: float, weights: np.ndarray | None) -> Gauged:
            scaled = graph if scale == 1 else graph.with_tables([group.tables * scale for group in graph.groups])
            own = None if levels is None else levels * scale
            matrices = filled(split_tables(scaled, plan), plan, context.budget, own, weights)
            return context.gauged(plan, matrices, "balanced", self._lineage)

        def learn(scale: float, weights: np.ndarray | None, limit: float) -> tuple[Summary, np.ndarray]:
            found = run_probe(context, at_scale(scale, weights), limit, for_the_value=False)
            return found.summary, np.maximum(balanced(found, context.budget)[0] ** 2, 2.0**-GAUGE_BITS)

        work = work_of_round(context, plan)
        for scale in 0.5 ** np.arange(context.coupling.halvings, 0, -1.0):
            action, run = f"learn the gauge at {1 / scale:.0f} times the temperature", partial(learn, scale, weights)
            warmer, weights = yield Task("setup", action, work, run, math.inf, least_work=work)
            if (error := warmer.error + warmer.hidden_error) < tuning.ROUGH_ERROR:
                reliable.append((scale, warmer.log_z, 10 * error + 1e-9))
                if len(reliable) > 1:
                    context.evidence.note_weight(graph.constant + _extrapolated(*reliable[-2:]))
        candidate = yield Task("setup", "fill the matrices", fill_work(graph, plan), lambda _: at_scale(1, weights))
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

        def lay_out(_: float) -> Context | None:
            if (walls := add_walls(context.graph, budget)) is None:
                return None
            plan = plan_for(walls.pruned.graph, context.options, budget)
            fits = plan.work(16) <= tuning.ADDED_WALLS_WORK * context.plan.work(16)
            return replace(context, graph=walls.pruned.graph, walls=walls, plan=plan) if fits else None

        work = work_of_round(context, context.plan)
        if (other := (yield Task("setup", "add the domain walls", work, lay_out, least_work=4 * work))) is None:
            return best
        search = GaugeSearch(other)
        search._lineage = self._lineage = self._lineage + 1
        found = yield from search.improved((yield from search.opening()))
        self._lineage, floor = search._lineage, context.evidence.verdict.floor
        assert found.probe is not None and best.probe is not None
        return found if _is_better(found.probe, best.probe, floor) else best

    def _laid_out_anew(self, direction: int, wide: bool, best: Gauged) -> Tasks[Gauged]:
        """Start again in another direction, or with ``wide`` columns."""
        context = self._context
        is_needed = best.mismatch >= 2 * tuning.POOR_MISMATCH
        if wide and not (is_needed and best.max_rank >= COLUMN_STATES and context.budget.memory >= 2e8):
            return best
        self._lineage += 1

        def lay_out(_: float) -> Gauged:
            return self._levelled(plan_for(context.graph, context.options, context.budget, direction, wide))

        work = (4 if wide else 1) * work_of_round(context, context.plan)
        action = "lay out wider columns" if wide else "lay out another direction"
        if (candidate := (yield Task("setup", action, work, lay_out, least_work=2 * work))) is None:
            return best
        best, last = yield from self._balanced(*(yield from self._probed(best, candidate)))
        if context.coupling.halvings and not self._is_fine(last, tuning.POOR_MISMATCH):
            best = yield from self._annealed(candidate.plan, best)
        return best


def _is_better(new: Summary, old: Summary, floor: float) -> bool:
    """By whether a state was lost; then by the likely error, if that differs greatly; and else by the mismatch."""
    if (lost := has_lost_a_state(new, floor)) != has_lost_a_state(old, floor):
        return not lost
    if not 0.01 < (new.error + 1e-8) / (old.error + 1e-8) < 100 and new.rank >= old.rank:
        return new.error < old.error or new.mismatch < old.mismatch - tuning.POOR_MISMATCH
    return new.mismatch <= old.mismatch


def _extrapolated(warm: tuple[float, float, float], cool: tuple[float, float, float]) -> float:
    """ln Z is convex in the scale of the energies, so at scale 1 it is above the line through two warmer points.

    Each point is a scale, ln Z there, and a margin for its error.
    """
    low = cool[1] - cool[2]
    return low + (1 - cool[0]) * (low - warm[1] - warm[2]) / (cool[0] - warm[0])
