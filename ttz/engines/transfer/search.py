"""The order of work: a cheap value, then the proof, then a better value if the proof has failed."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ttz.core.budget import WORK_PER_EFFORT, WORK_PER_VARIABLE, Budget, blas_threads
from ttz.core.proof.estimate import Estimate
from ttz.engines.transfer.certificates.certify import FINEST, certify
from ttz.engines.transfer.gauge.scout import Scout, plan_for
from ttz.engines.transfer.gauge.temper import temper_of
from ttz.engines.transfer.layout.cells import TooLargeError
from ttz.engines.transfer.layout.plan import SweepPlan
from ttz.engines.transfer.layout.walls import Walls, find_walls
from ttz.engines.transfer.options import TTOptions
from ttz.engines.transfer.sweep.passes import Pass
from ttz.engines.transfer.sweep.record import Record
from ttz.engines.transfer.sweep.refine import RankLadder
from ttz.engines.transfer.sweep.sweep import Course, OutOfWorkError
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import Pruned

_ROUGH = 1e-3
"""The value that is secured before a proof is tried."""

_FLAT = 2.5
"""The cut's square is the number of variables on a square lattice, and four times that on a torus."""

_WALL_BITS = 8
"""Narrower cuts are held exactly at little cost, so they need no change of variables."""


class Search:
    """Passes over one pruned graph, which can be resumed. ``best`` has all bounds proved, with the best value.

    Each call works within what the budget has left. Raises ``TooLargeError`` if the matrices cannot be laid out.
    ``report`` is called with each new ``best``. ``graph`` is what is swept: the one given, or its ``walls``.
    """

    def __init__(
        self, graph: FactorGraph, options: TTOptions, budget: Budget, report: Callable[[Estimate], None] | None = None
    ) -> None:
        self.graph, self.options, self.budget, self._report = graph, options, budget, report
        self.passes: list[Pass] = []
        """The certified ones."""
        self.proof_work: float | None = None
        """After :meth:`prove`, about the work that a proof to ``tol`` needs; infinite if none is in reach."""
        self._variables = graph.n_variables
        self.walls: Walls | None = None
        self.pruned: Pruned | None = None
        """The way back to the graph that the given one was cut from, for whoever did that."""
        plan, self.temper = plan_for(graph, options, budget), temper_of(graph)
        self.record = Record(graph, options.tol, wary=self.temper.stages > 0)
        bits = np.log2(graph.cardinalities[graph.cardinalities > 1])
        flat = plan.cut_bits**2 <= _FLAT * bits.sum() * bits.max(initial=0.0)
        easy = bool(flat and not self.temper.ordered and not self.temper.hard and options.gauge != "balanced")
        if flat and self._wants_walls(plan):
            plan = self._on_walls(plan)
        # Walls are local defects: unless they are cold, belief propagation is not misled on them.
        temper = self.temper if self.walls is None else self.temper._replace(branching=0.0)
        self._scout = Scout(self.graph, plan, temper, options, budget, self.record)
        self._ladder = RankLadder(self._scout, easy, prefers_crossing=self.walls is not None)

    def _wants_walls(self, plan: SweepPlan) -> bool:
        """Walls match the sides of an ordered model. They also take a third off any rank, which pays if it is high."""
        if self.temper.ordered or self.temper.hard:
            return plan.cut_bits > _WALL_BITS
        many_states = self.graph.cardinalities.max() > 2
        dear = plan.cut_bits > 40 if many_states else plan.cut_bits > 100 and not self.options.certify
        return dear and self.temper.branching > (1.25 if many_states else 1.15)

    def _on_walls(self, plan: SweepPlan) -> SweepPlan:
        options = self.options
        free = options.gauge in ("auto", "balanced") and options.order == "auto" and options.rounding == "block"
        if free and options.certificate != "entrywise" and (walls := find_walls(self.graph, self.budget)):
            with suppress(TooLargeError), self.budget.at_most(self.budget.remaining / 4):
                other = plan_for(walls.pruned.graph, options, self.budget)
                if other.cut_bits <= 1.1 * plan.cut_bits + 2 and other.work(16) <= 3 * plan.work(16):
                    self.graph, self.walls, plan = walls.pruned.graph, walls, other
        return plan

    @property
    def easy(self) -> bool:
        """Whether the model is a warm lattice, where any gauge will do and a proof is likely at once."""
        return self._ladder.easy

    @property
    def course(self) -> Course:
        """The matrices in the best gauge so far."""
        return self._scout.course

    @course.setter
    def course(self, course: Course) -> None:
        if course is not self._scout.course:
            self._scout.course, self._scout.crossing, self._scout.reading = course, None, None

    @property
    def gauge(self) -> str:
        return self._scout.gauge

    @gauge.setter
    def gauge(self, gauge: str) -> None:
        self._scout.gauge = gauge

    @property
    def plan(self) -> SweepPlan:
        return self.course.plan

    @property
    def mismatch(self) -> float:
        """The largest log mismatch that was measured in ``course``; 0 if none was."""
        return self._scout.mismatch

    @property
    def best(self) -> Estimate:
        return self.record.best

    @property
    def error_estimate(self) -> float:
        """The likely error of the value; the interval's width where nothing speaks for less."""
        return self.record.error_estimate

    @property
    def converged(self) -> bool:
        return bool(self.record.readings) and self.best.width <= self.options.tol

    @property
    def settled(self) -> bool:
        """Whether more work would not improve the value."""
        return self.next_work == math.inf

    @property
    def next_work(self) -> float:
        """The least budget with which :meth:`estimate` would do something."""
        scouting = math.inf if not self._wants_scouting(0.0) else 3 * self._scout.price
        return math.inf if self.converged else min(scouting, max(self._ladder.least_work, 0.0))

    def run(self) -> Estimate:
        """The whole schedule."""
        options, budget = self.options, self.budget
        if options.certify:
            if not self.easy or (30 if budget.timed else 5) * self.plan.work(12) > budget.remaining:
                with budget.at_most(max(budget.remaining / 3, min(2 * self.plan.work(2), budget.remaining))):
                    self.estimate(max(options.tol, _ROUGH))
            promising = self.easy or self.error_estimate <= 10 * _ROUGH
            with budget.at_most((0.85 if promising else 0.3) * budget.remaining):
                self.prove()
        self.estimate(options.tol / 100 if options.certify else options.tol)
        if not self.record.readings:
            try:
                self._ladder.meet(FINEST, 1)
            except OutOfWorkError as error:
                return replace(self.best, details=self.best.details | {"stopped": str(error)})
        return self.best

    def estimate(self, goal: float) -> Estimate:
        """Improve the gauge, and then the value until its likely error is ``goal``, or no pass that fits would help."""
        scout, ladder, going = self._scout, self._ladder, True
        with blas_threads(1), suppress(OutOfWorkError):
            while going and not self.converged:
                grace = 0.0 if self.record.readings else 0.05
                if self._wants_scouting(goal) and 3 * scout.price <= self.budget.remaining + grace:
                    before = scout.reading
                    scout.step()
                    ladder.last = ladder.last if scout.reading is before else scout.reading
                else:
                    going = not ladder.reached(goal) and ladder.climb(goal)
                self._tell()
        return self.best

    def prove(self) -> Estimate:
        """Add certified passes, in the best gauge so far."""
        scout, known = self._scout, len(self.passes)
        scout.for_proof = False
        before = scout.course, scout.gauge, scout.crossing, scout.reading
        with blas_threads(1):
            self.proof_work = certify(self)
        unit = max(WORK_PER_EFFORT, WORK_PER_VARIABLE * self._variables)
        self.record.advise(self.proof_work / unit)
        if len(self.passes) > known and not self.converged and self.gauge == "none":
            scout.course, scout.gauge, scout.crossing, scout.reading = before
        return self.best

    def know(self, log_weight: float) -> None:
        """Take note of a weight that Z is known to reach, such as a state's. No value below it is returned."""
        self.record.know(log_weight)

    def balance(self) -> float:
        """Learn the gauge, if that is not done yet; by how much it lowered the log of the mismatch."""
        return self._scout.balance()

    def add(self, found: Pass) -> Pass:
        """Record a certified pass."""
        self.passes.append(found)
        self._ladder.add(found)
        self._tell()
        return found

    def _tell(self) -> None:
        if self._report is not None and self.record.readings:
            self._report(self.best)

    def _wants_scouting(self, goal: float) -> bool:
        """A warm model's opening pass aims at the goal, and shows whether a better gauge is needed."""
        scout, ladder = self._scout, self._ladder
        if (scout.ready and goal >= _ROUGH / 10) if scout.for_proof else (scout.convinced and ladder.reached(goal)):
            return False
        as_published = self.options.rounding == "variable" and not scout.learns
        return not self.easy and not as_published and (scout.temper.ordered or ladder.last is not None)
