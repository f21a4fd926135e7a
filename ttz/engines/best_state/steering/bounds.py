"""Upper bounds, and the states that they favour: from convex messages, and from mini-buckets."""

import math
from collections.abc import Iterator
from contextlib import suppress

from ttz.core import prices
from ttz.core.budget import BudgetError
from ttz.core.proof.estimate import Estimate
from ttz.engines.best_state.proof.cooling import Cooling
from ttz.engines.best_state.proof.dual import dual_bound
from ttz.engines.best_state.steering import tuning
from ttz.engines.best_state.steering.engine import Form, Maximiser, typical_span
from ttz.engines.minibucket.steering.ladder import table_sizes
from ttz.engines.minibucket.steering.planner import LayoutPlanner
from ttz.engines.minibucket.steering.tuners import Holder
from ttz.engines.protocol import Step
from ttz.graph.local.convex import ConvexMessages, convex_setup
from ttz.graph.proof.bounds import total_magnitude
from ttz.graph.proof.factor_graph import FactorGraph

_SMALLEST_TABLE, _LARGEST_TABLE = 2**8, 2**22
_FIRST_PASSES, _TABLE_WORK = 100, 300 * prices.CALL
"""The first mini-bucket step is priced at so many looks at the entries, and so much for each table."""
_COOLING_BITS = (0, 2, 4, 6)
_SWEEPS = 2
_FROZEN_BITS = 45
"""So cold that the entropy of ties is lost in rounding."""
MAX_MAGNITUDE = 1e250


def dual_work(graph: FactorGraph) -> float:
    """Nominal seconds of :func:`dual_bound`."""
    work = 0.0
    for group in graph.groups:
        arity, moved = group.scopes.shape[1], len(group.tables) * sum(group.tables.shape[1:])
        work += arity * (20 * prices.CALL + prices.GATHER * (group.tables.size + graph.cardinalities.sum()))
        work += 8 * prices.GATHER * moved
    return float(work)


class Messages(Maximiser):
    """Max-product convex messages. Each step doubles the sweeps, for as long as that narrows the gap."""

    source = "messages"
    _passing: tuple[Form, ConvexMessages] | None = None
    _has_settled = False

    def steps(self) -> Iterator[Step]:
        if self._passing is None and self.simplest.graph.groups:
            work, memory = convex_setup(self.simplest.graph)
            yield Step("proof", "the first messages", 2 * (work + dual_work(self.simplest.graph)), self._run, memory)
        elif self._passing is not None and not self._has_settled:
            form, messages = self._passing
            work = (messages.sweeps + 1) * messages.work + dual_work(form.graph)
            yield Step("proof", f"{messages.sweeps} more sweeps", work, self._run)

    def _run(self) -> Estimate:
        budget, before, start = self.budget, self.finding(), self.budget.used
        if self._passing is None:
            budget.spend(convex_setup(self.simplest.graph)[0])
            self._passing = self.simplest, ConvexMessages(self.simplest.graph)
        form, messages = self._passing
        done, checking = messages.sweeps, messages.work + dual_work(form.graph)
        with budget.at_most(budget.remaining - checking):
            messages.run(budget, max(done, int(tuning.FIRST_MESSAGE_SWEEPS)), temperature=0.0, gap=-math.inf)
        budget.spend(checking)
        self.prove(form, dual_bound(form.graph, messages.shifts()))
        self.offer(form, messages.state(), budget.used - start)
        after, lower = self.finding(), self.problem.known.interval.lower
        gain = before.upper - after.upper + (max(after.lower - lower, 0.0) if lower > -math.inf else 0.0)
        least = tuning.LEAST_MESSAGE_GAIN * min(before.upper - lower, abs(before.upper - form.graph.constant))
        self._has_settled = messages.sweeps == done or (done > tuning.FIRST_MESSAGE_SWEEPS and gain <= least)
        return after


class ColdBuckets(Maximiser):
    """Weighted mini-buckets, tuned while the model is cooled. Their bound on ln Z then bounds the largest weight.

    Each step allows larger tables.
    """

    source = "mini-buckets"
    _planning: tuple[Form, LayoutPlanner] | None = None
    _size, _work, _growth = 0, 0.0, 2.0

    def steps(self) -> Iterator[Step]:
        graph = self.simplest.graph if self._planning is None else self._planning[0].graph
        sizes = table_sizes(graph.cardinalities, _LARGEST_TABLE) if graph.groups else []
        if size := next((size for size in sizes if size > max(self._size, _SMALLEST_TABLE - 1)), 0):
            work = self._growth * self._work or _FIRST_PASSES * dual_work(graph) + _TABLE_WORK * graph.n_factors
            yield Step("proof", f"tables of {size:,} entries", work, lambda: self._run(size), shrinks=True)

    def _run(self, size: int) -> Estimate:
        start, self._size = self.budget.used, _LARGEST_TABLE
        self._planning = self._planning or (self.simplest, LayoutPlanner(self.simplest.graph, self.budget))
        with suppress(BudgetError):  # the bounds proved until then stand, and no larger tables are tried
            self._cool(*self._planning, size)
            self._size = size
        work = self.budget.used - start
        self._work, self._growth = work, min(max(work / self._work, 2.0), 8.0) if self._work else 2.0
        return self.finding()

    def _cool(self, form: Form, planner: LayoutPlanner, size: int) -> None:
        """Prove a bound, and offer a state, at each of a few falling temperatures."""
        graph, budget, start = form.graph, self.budget, self.budget.used
        warmest = min(max(round(1 - math.log2(typical_span(graph))), 0), 100)
        if total_magnitude(graph) > MAX_MAGNITUDE / 2.0 ** (warmest + _FROZEN_BITS):
            return
        copies = 4 * sum(group.tables.nbytes for group in graph.groups)
        budget.require("cooling the tables", 2 * prices.ENTRY * copies, 3 * copies)
        frozen = Cooling(graph, warmest + _FROZEN_BITS)
        warm = Cooling(graph, warmest)
        with budget.holding((budget.memory + copies) / 2):  # two stores are in use at a time
            layouts = [layout for _, layout in planner.candidates(size, budget.rng, planner.small)]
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
            self.prove(form, frozen.bound(last.forward(0.0)))
            state = last.decode()
            del last
            self.offer(form, state, (budget.used - start) / 4)
            if self.finding().width <= self.problem.tol:
                return
