"""Upper bounds, and the states that they favour: from convex messages, and from mini-buckets."""

import math
from collections.abc import Iterator

import numpy as np

from ttz.core import prices
from ttz.engines.best_state.proof.cooling import Cooling
from ttz.engines.best_state.proof.dual import dual_bound
from ttz.engines.best_state.steering.incumbent import Incumbent
from ttz.engines.best_state.steering.local import typical_span
from ttz.engines.minibucket.steering.planner import LayoutPlanner
from ttz.engines.minibucket.steering.tuning import Holder
from ttz.graph.local.convex import ConvexMessages, convex_setup
from ttz.graph.proof.bounds import total_magnitude
from ttz.graph.proof.factor_graph import FactorGraph

_FIRST_SWEEPS = 4
_LEAST_GAIN = 0.03
"""Messages stop when twice the sweeps close less than this share of the gap."""
_REPAIR_SHARE = 0.1
_COOLING_BITS = (0, 2, 4, 6)
_SWEEPS = 2
_FROZEN_BITS = 45
"""So cold that the entropy of ties is lost in rounding."""
_MAX_MAGNITUDE = 1e250


def dual_work(graph: FactorGraph) -> float:
    """Nominal seconds of :func:`dual_bound`."""
    work = 0.0
    for group in graph.groups:
        arity, moved = group.scopes.shape[1], len(group.tables) * sum(group.tables.shape[1:])
        work += arity * (20 * prices.CALL + prices.GATHER * (group.tables.size + graph.cardinalities.sum()))
        work += 8 * prices.GATHER * moved
    return float(work)


def pass_messages(best: Incumbent) -> None:
    """Max-product convex messages, for as long as they narrow the gap."""
    graph, budget = best.graph, best.budget
    (work, memory), checking = convex_setup(graph), dual_work(graph)
    if not budget.affords(2 * (work + checking), memory):
        return
    budget.spend(work)
    messages = ConvexMessages(graph)
    while not best.finished and budget.affords(2 * messages.work + checking):
        gap, done = best.upper - best.value, messages.sweeps
        with budget.at_most(budget.remaining - messages.work - checking):
            messages.run(budget, max(done, _FIRST_SWEEPS), temperature=0.0, gap=-math.inf)
        budget.spend(messages.work + checking)
        upper = best.upper
        best.prove(dual_bound(graph, messages.shifts()), "messages")
        best.repaired(messages.state(), "messages", _REPAIR_SHARE * budget.remaining)
        gain = gap - (best.upper - best.value) if gap < math.inf else upper - best.upper
        if messages.sweeps == done or (done > _FIRST_SWEEPS and gain <= _LEAST_GAIN * min(gap, abs(upper))):
            return


class ColdBuckets:
    """Weighted mini-buckets, tuned while the model is cooled. Their bound on ln Z then bounds the largest weight."""

    def __init__(self, best: Incumbent) -> None:
        self.best, self.planner = best, LayoutPlanner(best.graph, best.budget)
        self._warmest = min(max(round(1 - math.log2(typical_span(best.graph))), 0), 100)

    def rung(self, size: int) -> Iterator[np.ndarray]:
        """Prove bounds with tables of ``size`` entries, and yield states, which may be forbidden. May raise."""
        best, graph, budget = self.best, self.best.graph, self.best.budget
        if total_magnitude(graph) > _MAX_MAGNITUDE / 2.0 ** (self._warmest + _FROZEN_BITS):
            return
        copies = 4 * sum(group.tables.nbytes for group in graph.groups)
        budget.require("cooling the tables", 2 * prices.ENTRY * copies, 3 * copies)
        frozen = Cooling(graph, self._warmest + _FROZEN_BITS)
        warm = Cooling(graph, self._warmest)
        with budget.holding((budget.memory + copies) / 2):  # two stores are in use at a time
            layouts = [layout for _, layout in self.planner.candidates(size, budget.rng, self.planner.small)]
        layout = min(layouts, key=lambda layout: Holder(warm.graph, layout, 1, budget).forward(1.0))
        del layouts
        bound, bits = Holder(warm.graph, layout, 1, budget), warm.bits
        for more in _COOLING_BITS if layout.n_splits else (0,):
            bound = bound.scaled(Cooling(graph, warm.bits + more).graph, 2.0 ** (warm.bits + more - bits))
            bits = warm.bits + more
            if more:
                bound.forward(0.0)
            for sweep in range(_SWEEPS if layout.n_splits else 0):
                if more or sweep:
                    bound.backward()
                bound.forward(1.0 if more == 0 else 0.5)
            last = bound.scaled(frozen.graph, 2.0 ** (frozen.bits - bits))
            best.prove(frozen.bound(last.forward(0.0)), "mini-buckets")
            state = last.decode()
            del last
            yield state
            if best.finished:
                return
