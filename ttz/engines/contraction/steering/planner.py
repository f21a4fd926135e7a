"""The way to one exact ln Z: a search for each connected part of a simplified graph, and then the contractions."""

import math
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate, add_up
from ttz.engines.contraction.steering import tuning
from ttz.engines.contraction.steering.costs import NARROW_PRICES
from ttz.engines.contraction.steering.execute import run_exact
from ttz.engines.contraction.steering.planning import affordable, details_of
from ttz.engines.contraction.steering.search import OrderSearch
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import components, simplify
from ttz.graph.reduce.proof.symmetry import with_one_fixed
from ttz.graph.reduce.steering.parities import as_trellis, has_parity_checks, parity_work


class Planner:
    """It starts from the plain orders, and stops at the first part without any. A round is for the dearest part."""

    def __init__(self, simple: FactorGraph, budget: Budget, executor: Executor | None = None) -> None:
        self._simple, self._budget, self._executor = simple, budget, executor
        self._parts = [_without_symmetry(part) for part in components(simple, budget, bundled=True)]
        self._searches: list[OrderSearch] = []
        for part in self._parts:
            self._searches.append(OrderSearch(part, budget))
            if self._searches[-1].work == math.inf:
                break

    @property
    def work(self) -> float:
        """The nominal seconds of the best contractions so far; infinite if some part has none."""
        return sum((search.work for search in self._searches), 0.0)

    @property
    def hoped_work(self) -> float:
        """What further rounds may well bring the work down to."""
        return sum((search.work / search.gain_ahead for search in self._searches), 0.0)

    def next_round(self, stake: float) -> float | None:
        """The work of another round, if that is worth doing to save up to ``stake`` seconds."""
        if not 0 < self.work < math.inf:
            return None
        return self._dearest().next_round(min(stake, self._dearest().work))

    def improve(self) -> None:
        """Run the round that :meth:`next_round` has priced."""
        self._dearest().improve()

    def trellis_work(self, given: FactorGraph) -> float | None:
        """The nominal seconds of :meth:`or_trellis`; None if there is nothing to gain by it."""
        work = parity_work(given)
        return work if tuning.TRELLIS_GAIN * work < self.work and has_parity_checks(given) else None

    def or_trellis(self, given: FactorGraph) -> "Planner":
        """The planner of a trellis for the parity checks of ``given``, if that is much cheaper; else this one.

        ``given`` is the graph before it was simplified, since that mixes the weights into the checks' tables.
        """
        budget, wanted = self._budget, min(self.work / tuning.TRELLIS_GAIN, tuning.OUT_OF_REACH * self._budget.total)
        trellis = as_trellis(given, budget, wanted / NARROW_PRICES.entry)
        if trellis is None:
            return self
        return min(self, Planner(simplify(trellis, budget), budget, self._executor), key=lambda own: own.work)

    def contract(self) -> Estimate:
        """The model's ln Z. Raises :class:`BudgetError` before it starts, unless all the parts are affordable."""
        budget, executor = self._budget, self._executor
        plans = affordable((search.plan() for search in self._searches), budget, executor)
        found = add_up([run_exact(part, plan, budget, executor) for part, plan in zip(self._parts, plans, strict=True)])
        return self._simple.lift(replace(found, details=details_of(plans)))

    def _dearest(self) -> OrderSearch:
        return max(self._searches, key=lambda search: search.work)


def _without_symmetry(part: FactorGraph) -> FactorGraph:
    """Fix the variable that is in most tables, if a symmetry allows it. On a dense graph that divides the work."""
    counts = np.bincount(np.concatenate([[0], *(group.scopes.ravel() for group in part.groups)]))
    return with_one_fixed(part, int(counts.argmax())) if counts.max() >= tuning.SYMMETRY_TABLES else part
