"""The light states as an engine of ``auto``: ever more states are summed exactly, and the rest are bounded."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ttz.core.proof.estimate import Estimate
from ttz.engines.contraction.steering.plan import SECONDS_TO_PLAN_STEP
from ttz.engines.contraction.steering.planner import Planner
from ttz.engines.light_states import tuning
from ttz.engines.light_states.boxes import Boxes
from ttz.engines.light_states.proof.split import Split
from ttz.engines.light_states.trimming import Trimming
from ttz.engines.protocol import Engine, Problem, Step
from ttz.graph.costs import crude_work
from ttz.graph.local.messages import belief_propagation, sweep_work
from ttz.graph.proof.states import state_offsets
from ttz.graph.reduce import simplify

_BYTES_PER_ENTRY = 60


class LightStates(Engine):
    """A finer cutoff comes next if its contraction is cheaper than tightening the boxes of the present one."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._graph = problem.graph
        """It has the same ln Z as the problem's, and may have lost its negligible states."""
        self._boxes: Boxes | None = None
        self._planner: Planner | None = None
        self._marginals = np.zeros(0)
        self._memory = 0.0
        self._steps = self._all_steps()
        outline = problem.outline
        self._next = next(self._steps) if 0 < outline.free * math.log2(tuning.LEAST_STATES) <= outline.bits else None

    def steps(self) -> Iterator[Step]:
        if self._next is not None:
            yield replace(self._next, run=functools.partial(self._run, self._next.run), memory=self._memory)

    def _run(self, run: Callable[[], Estimate | None]) -> Estimate | None:
        self._next = None
        found = run()
        self._next = next(self._steps, None)
        return found

    def _all_steps(self) -> Iterator[Step]:
        """Each step is run before the next is asked for."""
        self._memory = float(_BYTES_PER_ENTRY * sum(group.tables.size for group in self._graph.groups))
        yield from self._trimming_steps()
        graph, sweep = self._graph, sweep_work(self._graph)
        weighing, is_trimmed = tuning.SWEEPS * sweep, graph is not self.problem.graph
        forecast = tuning.TRIMMING_ROUNDS * weighing if is_trimmed else None
        yield Step("setup", "weigh the states by belief propagation", weighing, self._weigh, work_to_finish=forecast)
        setting_up = 4 * crude_work(graph) + 5 * SECONDS_TO_PLAN_STEP * graph.n_factors
        for cutoff, split, missed in self._splits():
            heavy, box_work = f"the states with a marginal over {cutoff:.0e}", tuning.BOX_SWEEPS * sweep
            later = tuning.BOX_ROUNDS * box_work * len(split)
            run = functools.partial(self._plan, split)
            yield Step("setup", f"find an order for {heavy}", setting_up, run, work_to_finish=later)
            planner = self._planner
            assert planner is not None
            while work := planner.next_round(min(planner.work, self._boxes.next_work if self._boxes else later)):
                action = f"find a better order for {heavy}"
                yield Step("setup", action, work, planner.improve, work_to_finish=later + planner.hoped_work)
            yield from self._box_steps(planner.work)
            if planner.work == math.inf:
                return
            contract = functools.partial(self._contract, split, missed, box_work)
            yield Step("proof", f"contract {heavy}", planner.work, contract, work_to_finish=later + planner.work)
            if missed < tuning.SMALL_ENOUGH * self.problem.tol:
                yield from self._box_steps(math.inf, finishing=True)
        yield from self._box_steps(math.inf)

    def _trimming_steps(self) -> Iterator[Step]:
        trimming, forecast = Trimming(self.problem), None
        while trimming.next_work < math.inf:
            action = "look for negligible states"
            yield Step("setup", action, trimming.next_work, trimming.advance, work_to_finish=forecast)
            forecast = tuning.TRIMMING_ROUNDS * trimming.next_work
        self._graph = trimming.graph

    def _box_steps(self, limit: float, finishing: bool = False) -> Iterator[Step]:
        """Those that cost less than ``limit``. They are ``finishing`` if tight bounds would give the wanted width."""
        while (boxes := self._boxes) is not None and boxes.next_work < limit:
            run, work = functools.partial(boxes.refine, self.problem.budget), boxes.next_work
            forecast = tuning.BOX_ROUNDS * work if finishing else None
            action = "bound the other states"
            yield Step("proof", action, work, run, expected_width=boxes.expected_width, work_to_finish=forecast)

    def _weigh(self) -> None:
        graph, budget = self._graph, self.problem.budget
        logs = belief_propagation(graph, budget, max_sweeps=round(tuning.SWEEPS), step_tol=1e-2).log_beliefs
        totals = np.logaddexp.reduceat(logs, state_offsets(graph.cardinalities)[:-1])
        if np.isfinite(totals).all():
            self._marginals = np.exp(logs - np.repeat(totals, graph.cardinalities))

    def _splits(self) -> Iterator[tuple[float, Split, float]]:
        """Each cutoff that makes more states heavy, with its split and the sum of the light states' marginals.

        The variables with the most light states come first, since all later boxes are rid of those.
        """
        graph, marginals, cutoff, before = self._graph, self._marginals, tuning.FIRST_CUTOFF, math.inf
        starts = state_offsets(graph.cardinalities)[:-1]
        while len(marginals) and cutoff >= tuning.LAST_CUTOFF:
            tops = np.repeat(np.maximum.reduceat(marginals, starts), graph.cardinalities)
            light = marginals < np.minimum(cutoff, tops)
            if light.sum() < tuning.LEAST_LIGHT * graph.cardinalities[graph.cardinalities > 1].sum() or not light.any():
                if graph is not self.problem.graph:  # no other engine has this graph
                    yield 0.0, Split(graph, np.ones_like(light), np.zeros_like(starts)), 0.0
                return
            if light.sum() < before:
                split = Split(graph, ~light, -np.add.reduceat(light.astype(np.int64), starts))
                yield cutoff, split, float(marginals[light].sum())
            cutoff, before = cutoff * tuning.CUTOFF_STEP, light.sum()

    def _plan(self, split: Split) -> None:
        budget = self.problem.budget
        budget.spend(2 * crude_work(self._graph))
        self._planner = Planner(simplify(split.box(len(split) - 1), budget), budget)

    def _contract(self, split: Split, missed: float, box_work: float) -> Estimate:
        assert self._planner is not None
        heavy = self._planner.contract()
        if len(split) == 1:
            self._boxes = None
            return replace(heavy, error_estimate=heavy.width)
        self._boxes = Boxes(split, heavy, missed, box_work, self.problem.tol)
        return Estimate(heavy.log_z, lower=heavy.lower)
