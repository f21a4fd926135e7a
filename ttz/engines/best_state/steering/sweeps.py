"""The cold sweep: on a surface, ln Z at a low temperature bounds the best state, and samples come near it."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ttz.core import prices
from ttz.core.budget import BudgetError
from ttz.core.proof.estimate import Estimate
from ttz.engines.best_state.proof.cooling import Cooling
from ttz.engines.best_state.steering import tuning
from ttz.engines.best_state.steering.engine import Maximiser, typical_span
from ttz.engines.best_state.steering.neighbourhoods import Neighbourhoods
from ttz.engines.protocol import Problem, Step
from ttz.engines.table import load_method

_SAMPLES = 32
_OVERRUN = 4.0
"""A sweep may take this multiple of its price. If it fails for lack of more, the next one is priced at that."""
_FORECAST_STEPS = 4.0
"""While the sweeps succeed, so many more are forecast to come as near the best state as any engine can."""


class ColdSweep(Maximiser):
    """Each step doubles beta, for as long as the tensor-train method proves a narrow interval.

    A step that fails for lack of work is repeated with more. The sweep gets the graph as it was given, since
    simplifying spoils a lattice's rows and its symmetry.
    """

    source = "cold sweep"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        outline = problem.outline
        self._doublings, self._is_succeeding = 0, outline.thickness <= tuning.THIN_SURFACE or problem.by_name
        self._work = (
            max(tuning.SWEEP_WORK_PER_VARIABLE * outline.free, 0.1) if outline.is_surface or problem.by_name else 0.0
        )

    @cached_property
    def _first_bits(self) -> int:
        return round(math.log2(tuning.WARMEST_SPAN / max(typical_span(self.graph), 1e-300)))

    @cached_property
    def _neighbourhoods(self) -> Neighbourhoods:
        return Neighbourhoods(self.states, self.budget, self.problem.tol)

    def steps(self) -> Iterator[Step]:
        if self._work:
            memory = 3.0 * sum(group.tables.nbytes for group in self.graph.groups)
            action = f"bound ln Z at {2**self._doublings} times the first beta, and draw states"
            forecast = _FORECAST_STEPS * self._work if self._is_succeeding else None
            yield Step("proof", action, self._work, self._run, memory, work_to_finish=forecast, shrinks=True)

    def _run(self) -> Estimate | None:
        budget, start, work = self.budget, self.budget.used, self._work
        self._work, size = 0.0, sum(group.tables.nbytes for group in self.graph.groups)
        try:
            cooling = Cooling(self.graph, self._first_bits + self._doublings)
        except ValueError:
            return None
        budget.spend(size * prices.ENTRY)
        with budget.holding(size), budget.at_most(_OVERRUN * work):
            found, samples = self._sweep(cooling)
        self.prove(self.given, cooling.bound(found.upper))
        self._is_succeeding, used = found.width <= 4 * tuning.SWEEP_WIDTH, budget.used - start
        if self._is_succeeding:
            self._doublings, self._work = self._doublings + 1, max(work, 1.5 * used)
        elif used > work:
            self._work = _OVERRUN * work
        self._take(samples)
        return self.finding()

    def _sweep(self, cooling: Cooling) -> tuple[Estimate, np.ndarray]:
        """The cold ln Z and some samples; or ln Z alone, if they cannot be drawn."""
        method = load_method("tt")
        options = method.parse({"tol": tuning.SWEEP_WIDTH})
        assert method.samples is not None
        try:
            draws = method.samples(cooling.graph, _SAMPLES, options, self.budget)
        except BudgetError:
            return method.solve(cooling.graph, options, self.budget), np.zeros((0, 0), dtype=np.int64)
        return draws.estimate, draws.states

    def _take(self, samples: np.ndarray) -> None:
        """Each sample is excited in a few places of its own. Without fields, its mirror image is as good a sample."""
        counts = self.graph.cardinalities
        for state in samples:
            self._neighbourhoods.graft(state, self.source)
            if counts.max() == 2:
                self._neighbourhoods.graft(counts - 1 - state, self.source)
            if self.budget.exhausted:
                break
        if self.states.best is not None:
            self.offer(self.given, self.states.best)
