"""Mini-bucket upper bounds on the boxes that hold a light state. They may be loose, since those boxes weigh little."""

import math

import numpy as np

from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate
from ttz.core.proof.interval import Interval
from ttz.engines.light_states import tuning
from ttz.engines.light_states.proof.split import Split
from ttz.engines.minibucket.steering.planner import LayoutPlanner
from ttz.engines.minibucket.steering.tuners import Holder
from ttz.graph.costs import crude_work
from ttz.graph.proof.bounds import simple_bounds
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import simplify


class Boxes:
    """The intervals of a split's boxes. ``heavy`` is the exact sum of the last, and ``missed`` the share of Z that
    belief propagation gives to the others. ``box_work`` is the price of one first bound."""

    def __init__(self, split: Split, heavy: Estimate, missed: float, box_work: float, tol: float) -> None:
        self._split, self._heavy, self._missed, self._tol = split, heavy, missed, tol
        count = len(split) - 1
        self._intervals = [Interval()] * count + [heavy.interval]
        self._sizes = np.full(count, tuning.FIRST_TABLE)
        self._prices, self._spent = np.zeros(count), 0.0
        self._negligible = heavy.lower + math.log(max(tol, 1e-15) / (2 * count))
        self.next_work = count * box_work
        """The nominal seconds of the next :meth:`refine`; infinite once there is nothing to gain."""
        self.expected_width = max(math.log1p(tuning.LOOSENESS * missed), 2 * tol, 1e-15)

    def refine(self, budget: Budget) -> Estimate:
        """Bound every box, the first time. Later, use larger tables where that promises most for its work."""
        start, work, self.next_work = budget.used, self.next_work, math.inf
        if not self._prices.any():
            for number in range(len(self._prices)):
                self._bound(number, budget)
        else:
            while (best := self._most_promising()) is not None and budget.used - start + self._prices[best] <= work:
                self._bound(best, budget)
        self._spent += budget.used - start
        interval = self._split.enclose(self._intervals)
        self.expected_width = max(interval.width / 2, 2 * self._tol)
        if (best := self._most_promising()) is not None:
            self.next_work = max(tuning.ROUND_SHARE * self._spent, float(self._prices[best]))
        # Belief propagation can miss a mode, so its share stands as the error only where the boxes show none.
        error = self._missed if interval.width < tuning.NO_MODE_MISSED else None
        return Estimate(interval.clamp(self._heavy.log_z + self._missed), *interval, error_estimate=error)

    def _most_promising(self) -> int | None:
        """The box with the highest bound for the price of its next one; None if no more is needed, or to be had."""
        uppers = np.array([interval.upper for interval in self._intervals[:-1]])
        worthwhile = np.flatnonzero((uppers > self._negligible) & (self._sizes <= tuning.LAST_TABLE))
        if not len(worthwhile) or self._split.enclose(self._intervals).width <= self._tol:
            return None
        return int(worthwhile[np.argmax(uppers[worthwhile] - np.log(self._prices[worthwhile]))])

    def _bound(self, number: int, budget: Budget) -> None:
        budget.require("bounding the light states", 0.0)
        start, box = budget.used, self._split.box(number)
        budget.spend(2 * crude_work(box))
        box = simplify(box, budget)
        found, exact = self._tuned(box, number, budget) if box.groups else (simple_bounds(box).interval, True)
        self._intervals[number] &= found
        self._sizes[number] *= math.inf if exact else tuning.TABLE_GROWTH
        self._prices[number] = tuning.TABLE_GROWTH * (budget.used - start)

    def _tuned(self, box: FactorGraph, number: int, budget: Budget) -> tuple[Interval, bool]:
        """The box's interval, and whether that is exact. After the first bound, several orders are tried."""
        size, search = int(self._sizes[number]), bool(self._prices[number])
        layouts = [layout for _, layout in LayoutPlanner(box, budget).candidates(size, budget.rng, search)]
        bounds = (Holder(box, layout, 1, budget) for layout in layouts)
        upper, bound = min(((bound.forward(1.0), bound) for bound in bounds), key=lambda pair: pair[0])
        if not bound.layout.n_splits:
            return box.lift(Estimate(upper, Holder(box, bound.layout, -1, budget).forward(1.0), upper)).interval, True
        for _ in range(round(tuning.MAX_PASSES)):
            if upper + box.constant < self._negligible:
                break
            bound.backward()
            before, upper = upper, min(upper, bound.forward(1.0))
            if before - upper < tuning.LEAST_GAIN:
                break
        return box.lift(Estimate(upper, upper=upper)).interval, False
