"""Simplification in rounds of growing work, whose latest result all engines can read."""

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import Trail, simplify
from ttz.graph.reduce.steering import bulk, local

_FIRST_ALLOWANCE, _GROWTH = 0.1, 4.0
"""The nominal seconds that the first round may take beyond a few passes, and the factor from one round to the next."""

_FIRST_PASSES = 6
"""The first round may also take the work of so many passes over the tables."""

_PASSES_TO_START = 4
"""Simplifying table by table starts only with the work of so many passes left. With less, a round was cut short."""

_WORTH_CHANGING = 0.9
"""Simplifying blurs a lattice's structure, which pays only if it leaves less than this share of the variables."""


class Simplification:
    """``graph`` has the same ln Z as the one given, and is as simple as the rounds so far have made it.

    With ``maximise`` it has the same largest weight instead, and ``trail`` leads from its states to those of the given.
    """

    def __init__(self, graph: FactorGraph, maximise: bool = False) -> None:
        self.trail = Trail(maximise=True) if maximise else None
        self.given = self.graph = graph
        self.next_work: float | None = 100 * prices.CALL + _pass_work(graph)
        """The predicted nominal seconds of the next round; None once nothing more is to be gained."""
        self._allowance = _FIRST_ALLOWANCE + _FIRST_PASSES * self.next_work

    def advance(self, budget: Budget) -> None:
        """Run one round. Another follows if this one may have stopped for lack of work."""
        start, trail = budget.used, self.trail and self.trail.copy()
        with budget.at_most(self._allowance):
            self.graph, self.trail = simplify(self.graph, budget, trail), trail
        cut_short = budget.used - start + _PASSES_TO_START * _pass_work(self.graph) > self._allowance
        self.next_work = self._allowance if cut_short and self.graph.groups else None
        self._allowance *= _GROWTH

    def smaller(self) -> FactorGraph:
        """The simplified graph if it is much smaller than the given one, and else the given one."""
        left, given = (np.count_nonzero(graph.cardinalities > 1) for graph in (self.graph, self.given))
        return self.graph if self.graph.groups and left < _WORTH_CHANGING * given else self.given


def _pass_work(graph: FactorGraph) -> float:
    """One pass over whole stacks, and one table by table if the graph is small enough for that."""
    singly = local.SECONDS_PER_TABLE * graph.n_factors if graph.n_factors <= local.MAX_GRAPH else 0.0
    return bulk.round_seconds(graph.groups) + singly
