"""The method of cutting planes: solve the relaxation, round its solution, find the cycles that it violates."""

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.best_state.proof.cycles import Cycles
from ttz.engines.best_state.steering import tuning
from ttz.engines.best_state.steering.cycles.max_cut import MaxCut
from ttz.engines.best_state.steering.cycles.relaxation import Relaxation
from ttz.engines.best_state.steering.cycles.separation import violated_cycles
from ttz.graph.proof.factor_graph import FactorGraph

_WHOLE = 1e-6
"""A share this near to 0 or 1 counts as that."""
_SIDES_PER_EDGE = 16
"""A round adds cycles with at most so many sides in all, for each edge of the graph."""
_ARC_WORK = 4 * prices.GATHER


class CuttingPlanes:
    """``state`` is the rounding of the latest solution. Costs are in units of ``span``, that of a typical table.

    Where many costs are equal, so are many solutions, and most of those are fractional. Noise then breaks the ties,
    and one last solution without it gives the bound.
    """

    def __init__(self, graph: FactorGraph, span: float, thickness: float, budget: Budget) -> None:
        budget.spend(300 * prices.CALL + 12 * prices.SORT * graph.n_factors)
        self._problem, self._span, self._budget = MaxCut(graph, span), span, budget
        self._costs = costs = self._problem.costs / span
        self._is_noisy = 2 * len(np.unique(np.minimum(np.abs(costs), 1e100).round(9))) < len(costs)
        if self._is_noisy:
            self._costs = costs + tuning.TIE_BREAKING * costs.clip(-1, 1) * budget.rng.uniform(-1, 1, len(costs))
        self._relaxation, self._reach = Relaxation(self._costs, thickness, budget), int(tuning.FIRST_REACH)
        self.shifts, self.state = self._problem.shifts, self._problem.rounded(self._relaxation.cut)

    @property
    def is_hopeful(self) -> bool:
        """Whether the gap is likely to close."""
        return self._relaxation.fill < tuning.HOPEFUL_FILL

    def advance(self) -> bool:
        """One round. Returns whether another could gain."""
        numbers, sides = self._violated()
        if len(sides):
            self._relaxation.solve(self._costs, numbers, sides)
            self._budget.spend(300 * prices.CALL + 2 * _ARC_WORK * len(self._problem.heads))
            self.state = self._problem.rounded(self._relaxation.cut)
        elif self._is_noisy and len(self._relaxation.weights):
            self._relaxation.solve(self._problem.costs / self._span, numbers, sides)
        return len(sides) > 0

    def weighted_cycles(self) -> tuple[Cycles, np.ndarray]:
        """The cycles on the edges of the proof, and their weights in nats."""
        cycles = self._relaxation.cycles
        return cycles._replace(edges=self._problem.edges[cycles.edges]), self._span * self._relaxation.weights

    def _violated(self) -> tuple[np.ndarray, np.ndarray]:
        """A violated cycle has an edge whose share differs from the state's cut, so the searches start at those.

        They reach further while they find few cycles.
        """
        problem, cut, budget = self._problem, self._relaxation.cut, self._budget
        first, second = np.append(self.state, 0)[problem.ends.T]
        starts = np.unique(problem.ends[np.abs(cut - (first != second)) > _WHOLE])
        starts = budget.rng.permutation(starts[starts < len(self.state)])
        cover, room = (problem.arcs, problem.heads, problem.sides, problem.lengths(cut)), _SIDES_PER_EDGE * len(cut)
        while True:
            budget.require("the search for cycles", _ARC_WORK * len(starts) * self._reach)
            numbers, sides, n_read = violated_cycles(*cover, starts, self._reach, room + len(problem.arcs))
            budget.spend(100 * prices.CALL + _ARC_WORK * n_read)
            was_whole = self._reach >= len(problem.heads)
            if not was_whole and (not len(sides) or numbers[-1] < tuning.FEW_CYCLES * len(starts)):
                self._reach *= 2
            if len(sides) or was_whole or not len(starts):
                return numbers, sides
