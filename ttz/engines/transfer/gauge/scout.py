"""The search for a gauge: cheap crossings, each of which shows whether the next idea is needed."""

import math
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ttz.core.budget import Budget
from ttz.core.proof.interval import Interval
from ttz.engines.transfer.gauge.fill import split_tables
from ttz.engines.transfer.gauge.temper import Temper
from ttz.engines.transfer.gauge.weights import (
    balance_work,
    balanced,
    bp_matrices,
    fill_work,
    filled,
    levelled,
    plain_matrices,
)
from ttz.engines.transfer.layout.cells import TooLargeError
from ttz.engines.transfer.layout.plan import COLUMN_STATES, MAX_RANK, SweepPlan, largest_rank, make_plan
from ttz.engines.transfer.options import TTOptions
from ttz.engines.transfer.proof.matrices import GAUGE_BITS
from ttz.engines.transfer.sweep.blocks import BlockStore
from ttz.engines.transfer.sweep.crossing import CROSSING_WEIGHT, KEPT_RANK, Crossing, cross
from ttz.engines.transfer.sweep.record import Reading, Record
from ttz.engines.transfer.sweep.sweep import Course, OutOfWorkError
from ttz.graph.local.convex import ConvexMessages, convex_setup
from ttz.graph.proof.bounds import state_lower
from ttz.graph.proof.factor_graph import FactorGraph

_RANK = 12
_EPS = 1e-12
"""What a cold model needs later may be tiny now, so its crossings keep all that their rank allows."""

_WIDE_COLUMNS = 64
"""A gauge is a free weight for each state of a column, so wider ones match the sides better."""

_CONVEX_GAP = 3.0
_ROUNDS = 4
_GOOD, _POOR, _HOPELESS = 2.5, 8.0, 60.0
"""Log mismatches: not worth balancing; worth another idea; too large for truncated trains to show the way."""


def plan_for(
    graph: FactorGraph, options: TTOptions, budget: Budget, direction: int = 0, wide: bool = False
) -> SweepPlan:
    """The plan that these options ask for. Raises ``TooLargeError``."""
    one_by_one, states = options.rounding == "variable", _WIDE_COLUMNS if wide else COLUMN_STATES
    if one_by_one or (options.max_rank or MAX_RANK) < COLUMN_STATES:
        states = 2
    given = options.order == "given"
    return make_plan(graph, budget, keep_order=given, one_by_one=one_by_one, column_states=states, direction=direction)


def _extrapolated(warm: tuple[float, float, float], cool: tuple[float, float, float]) -> float:
    """ln Z is convex in the scale of the energies, so at scale 1 it is above the line through two warmer points.

    Each point is a scale, ln Z there, and a margin for its error.
    """
    low = cool[1] - cool[2]
    return low + (1 - cool[0]) * (low - warm[1] - warm[2]) / (cool[0] - warm[0])


class Scout:
    """Holds ``course``, the matrices in the best ``gauge`` so far, and the latest ``crossing`` of those, if any.

    ``price`` is the work of the next :meth:`step`; it is infinite when no idea is left. Values go to ``record``.
    """

    def __init__(
        self, graph: FactorGraph, plan: SweepPlan, temper: Temper, options: TTOptions, budget: Budget, record: Record
    ) -> None:
        self.graph, self.temper, self.options, self.budget, self.record = graph, temper, options, budget, record
        self.crossing: Crossing | None = None
        self.reading: Reading | None = None
        self.for_proof = options.certify
        """Whether a proof is still to come, which needs a smaller mismatch than the value does."""
        self.convinced = False
        """Whether the sides matched before anything was learned, so that no state can have been lost unseen."""
        self.learns = options.gauge in ("auto", "balanced") and plan.cut_bits > 0
        self._convex: ConvexMessages | None = None
        self._converged = self._balanced = False
        self._chains, self._sweeps = 0.5 if self._has_wide_tables() else 0.25, 0
        """The temperature of the convex messages, and the sweep from which they have had it."""
        self._family = 0
        """Counts the fresh starts: gauges that were not learned from one another."""
        self._levels: np.ndarray | None = None
        self.gauge = options.gauge
        if self.gauge in ("auto", "balanced"):
            self.gauge = "convex" if temper.ordered else "bp"
        self.course = self._course(plan, self._opening(plan))
        self._steps = self._ideas()
        self.price = next(self._steps)

    def step(self) -> None:
        try:
            self.price = next(self._steps, math.inf)
        except (OutOfWorkError, TooLargeError):
            self.price = math.inf

    def cross(self, course: Course, gauge: str, eps: float, rank: int) -> Crossing:
        """Run a crossing and record it. Its course is taken over if it is better. May raise ``OutOfWorkError``."""
        crossing = cross(replace(course, max_rank=rank), eps, self.budget, self.budget.remaining)
        family = self.reading.family if course is self.course and self.reading else self._family
        reading = self.record.add(crossing.found, gauge, crossing.doubt, True, crossing.blind, family)
        if course is self.course or self._is_better(crossing, reading):
            self.course, self.gauge, self.crossing, self.reading = course, gauge, crossing, reading
        return crossing

    def balance(self) -> float:
        """One round of balancing out of turn; by how much it lowers the log mismatch, or 0 if it is not done."""
        plan = self.course.plan
        if not self.learns or self.gauge == "balanced" or self._round_price(plan) > self.budget.remaining / 4 + 0.05:
            return 0.0
        with suppress(OutOfWorkError):
            crossing = self.crossing
            if crossing is None or not crossing.trains:
                crossing = self._look(self.course, self.gauge)
            self.course, gain = self._rebalanced(crossing)
            self.gauge, self.crossing, self.reading = "balanced", None, None
            return gain
        return 0.0

    def _opening(self, plan: SweepPlan) -> BlockStore:
        graph, budget = self.graph, self.budget
        work, memory = convex_setup(graph) if self.gauge == "convex" else (math.inf, 0.0)
        if plan.cut_bits and budget.affords(8 * work - 0.2, 2 * memory):
            self._convex = ConvexMessages(graph)
            budget.spend(work)
            self._pass_messages(max(budget.remaining / 8, min(budget.remaining, 0.05)))
            return self._convex_matrices(plan)
        if self.gauge == "convex":
            self.gauge = "even"
        if self.gauge == "bp" and self.temper.hard and not self.temper.ordered:
            # Constraints carry the boundary's influence far inside, and the messages must get there.
            sweeps = math.ceil(2.5 * math.sqrt(graph.n_variables)) if self._has_wide_tables() else 12
            return bp_matrices(graph, plan, budget, sweeps, 30.0)
        return plain_matrices(graph, plan, budget, self.gauge)

    def _has_wide_tables(self) -> bool:
        return any(group.tables.ndim > 3 for group in self.graph.groups)

    def _pass_messages(self, work: float) -> None:
        """On a frustrated model the messages only creep, so there is a limit to the sweeps."""
        assert self._convex is not None
        n, stages = self.graph.n_variables, self.temper.stages
        most = max(stages - 3, 1) * math.ceil(
            (10 if self._chains and not self._has_wide_tables() else 3) * math.sqrt(n)
        )
        most += self._sweeps + 20
        gap = _CONVEX_GAP + n / (1500 if stages else 300) if self._chains else 1.0
        with self.budget.at_most(work):
            ended = self._convex.run(self.budget, most - self._convex.sweeps, self._chains, gap)
        self._converged = ended or self._convex.sweeps >= most
        if self._convex.sweeps:
            self.budget.spend(self._convex.work)
            lower = Interval(state_lower(self.graph, self._convex.state()))
            self.record.narrow(lower.shifted(self.graph.constant, self.graph.error))

    def _converging(self, crossing: Crossing, convex: ConvexMessages) -> Generator[float, None, Crossing]:
        """More sweeps if the budget cut them short. Then, if the sides still differ, max-product messages.

        Where two domains are nearly tied, warm chains hold a mixture of both, which fits neither.
        """
        plan = crossing.course.plan
        while crossing.mismatch > _POOR:
            if self._converged and (crossing.mismatch < 3 * _POOR or not self._chains or self._has_wide_tables()):
                break
            yield 4 * convex.work + self._look_price(plan)
            if self._converged:
                self._chains, self._sweeps, self._family = 0.0, convex.sweeps, self._family + 1
            sweeps = convex.sweeps
            self._pass_messages(self.budget.remaining / 3)
            if convex.sweeps == sweeps:
                break
            before, levels = crossing, self._levels
            crossing = self._look(self._course(plan, self._convex_matrices(plan)), "convex")
            if self._converged and not self._chains and crossing.mismatch > before.mismatch:
                crossing, self._levels = before, levels
                break
        return crossing

    def _convex_matrices(self, plan: SweepPlan) -> BlockStore:
        self._levels, split = None, split_tables(self.graph, plan)
        if self._convex is not None and plan.cut_bits:
            self._levels = levelled(split, plan, self._convex.messages(), 1e3 + 100 * min(self.temper.span, 1e6))
        return filled(split, plan, self.budget, self._levels)

    def _ideas(self) -> Iterator[float]:
        """Yields the price of each step before taking it."""
        plan = self.course.plan
        yield self._look_price(plan)
        crossing = self.crossing
        if crossing is None or (not crossing.trains and crossing.mismatch > _POOR):
            crossing = self._look(self.course, self.gauge)
        if self._convex is not None:
            crossing = yield from self._converging(crossing, self._convex)
        if not self.learns:
            return
        self.convinced = self._is_fine(crossing) if self.temper.ordered else crossing.mismatch < _POOR
        self.convinced &= self._chains > 0  # max-product messages know nothing of entropy
        yield from self._balancing(crossing, self.options.gauge == "balanced")
        self._balanced = True
        if self.convinced or not self.temper.ordered:
            return
        if self.temper.stages and not (self._confirmed() and self.ready):
            yield from self._annealing(plan)
        others = [(1, False)] * (plan.directions > 1) + [(0, True)] * bool(self.temper.stages)
        for direction, wide in others:
            if self._confirmed() and (self.ready or not self.for_proof):
                return
            if wide and (self.course.max_rank < COLUMN_STATES or self.budget.memory < 2e8 or self.mismatch < 2 * _POOR):
                return
            yield (8 if wide else 2) * self._round_price(plan)
            self._family += 1
            other = plan_for(self.graph, self.options, self.budget, direction, wide)
            crossing = self._look(
                self._course(other, self._convex_matrices(other)), "convex" if self._convex else "even"
            )
            crossing = yield from self._balancing(crossing)
            if self.temper.stages and not self._is_fine(crossing):
                yield from self._annealing(other)

    @property
    def mismatch(self) -> float:
        """The largest log mismatch that was measured in ``course``; 0 if none was."""
        return 0.0 if self.crossing is None else self.crossing.mismatch

    def _is_fine(self, crossing: Crossing) -> bool:
        return crossing.mismatch < _POOR + crossing.course.plan.cut_bits / 20 and crossing.doubt < 1e-3

    @property
    def ready(self) -> bool:
        """Whether the gauge is good enough for a proof. What steps are left would only confirm the value."""
        return self._balanced and self.crossing is not None and self._is_fine(self.crossing)

    def _confirmed(self) -> bool:
        """Whether two families of gauges agree on the value."""
        value, readings = self.record.best.log_z, self.record.readings
        return len({one.family for one in readings if max(one.doubt, abs(one.log_z - value)) < 1e-3}) > 1

    def _balancing(self, crossing: Crossing, forced: bool = False) -> Generator[float, None, Crossing]:
        for _ in range(_ROUNDS):
            can_anneal = self.temper.stages > 0 and crossing.course.matrices.gauge is None
            good = (_GOOD if self.temper.ordered else _POOR) + crossing.course.plan.cut_bits / 50
            needless = crossing.mismatch < good or (can_anneal and _HOPELESS < crossing.mismatch < math.inf)
            if not crossing.trains or (needless and not forced):
                break
            yield self._round_price(crossing.course.plan)
            course, gain = self._rebalanced(crossing)
            if gain < 1 and not forced:
                break
            before, crossing, forced = crossing.mismatch, self._look(course, "balanced"), False
            if crossing.mismatch < _POOR or before - 1 <= crossing.mismatch:
                break
        return crossing

    def _annealing(self, plan: SweepPlan) -> Iterator[float]:
        """Learn the gauge warm, where nothing is lost, and carry it down by halving the temperature."""
        graph, gauge, levels, sound = self.graph, None, self._levels, []
        self._family += 1
        for stage in range(self.temper.stages, 0, -1):
            yield self._round_price(plan)
            warmer = graph.with_tables([group.tables * 2.0**-stage for group in graph.groups])
            scaled = None if levels is None else levels * 2.0**-stage
            matrices = filled(split_tables(warmer, plan), plan, self.budget, scaled, gauge)
            course = replace(self._course(plan, matrices), max_rank=self._rank(plan))
            crossing = cross(course, _EPS, self.budget, self.budget.remaining)
            if (doubt := crossing.doubt + crossing.blind) < 1e-3:
                sound.append((2.0**-stage, crossing.found.estimate.log_z, 10 * doubt + 1e-9))
                if len(sound) > 1:
                    self.record.know(graph.constant + _extrapolated(*sound[-2:]))
            gauge = np.maximum(balanced(crossing, self.budget)[0] ** 2, 2.0**-GAUGE_BITS)
        yield self._round_price(plan)
        course = self._course(plan, filled(split_tables(graph, plan), plan, self.budget, levels, gauge))
        yield from self._balancing(self._look(course, "balanced"))

    def _rebalanced(self, crossing: Crossing) -> tuple[Course, float]:
        """Large weights on rare states magnify a certificate's padding, so only a cold model is levelled in full."""
        slight = 0.1 if self.options.certify and self.temper.stages < 2 else 0.0
        plan, (gauge, gain) = crossing.course.plan, balanced(crossing, self.budget, slight)
        self.budget.spend(plan.build_work)
        return self._course(plan, crossing.course.matrices.in_gauge(gauge)), gain

    def _look(self, course: Course, gauge: str) -> Crossing:
        eps = _EPS if self.options.eps is None else self.options.eps
        return self.cross(course, gauge, eps, self._rank(course.plan))

    def _is_better(self, crossing: Crossing, reading: Reading) -> bool:
        if self.crossing is None or self.reading is None:
            return True
        if (lost := self.record.is_lost(reading)) != self.record.is_lost(self.reading):
            return not lost
        if not 0.01 < (reading.doubt + 1e-8) / (self.reading.doubt + 1e-8) < 100 and reading.rank >= self.reading.rank:
            return reading.doubt < self.reading.doubt or crossing.mismatch < self.crossing.mismatch - _POOR
        return crossing.mismatch <= self.crossing.mismatch

    def _course(self, plan: SweepPlan, matrices: BlockStore) -> Course:
        rank = min(self.options.max_rank or MAX_RANK, plan.rank_for_memory(self.budget.memory / 2))
        return Course(plan, matrices, rank, self.budget.timed, self.budget.threads)

    def _rank(self, plan: SweepPlan) -> int:
        """The rank of a look: low enough that many fit in the whole budget."""
        most = min(self.options.max_rank or _RANK, _RANK, KEPT_RANK, plan.rank_for_memory(self.budget.memory / 8, True))
        return largest_rank(plan.work, max(self.budget.total / 100, 1.3 * plan.work(1)), most)

    def _look_price(self, plan: SweepPlan) -> float:
        return CROSSING_WEIGHT * plan.work(self._rank(plan))

    def _round_price(self, plan: SweepPlan) -> float:
        return self._look_price(plan) + balance_work(plan, self._rank(plan)) + fill_work(self.graph, plan)
