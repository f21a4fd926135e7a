"""The engine that adds violated cycle inequalities, round after round, until the bound meets a state."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from ttz.core import prices
from ttz.core.budget import BudgetError
from ttz.core.proof.estimate import Estimate
from ttz.engines.best_state.proof.cycles import cycle_bound
from ttz.engines.best_state.steering import tuning
from ttz.engines.best_state.steering.bounds import MAX_MAGNITUDE, dual_work
from ttz.engines.best_state.steering.cut import has_binary_pairs
from ttz.engines.best_state.steering.engine import Form, Maximiser, typical_span
from ttz.engines.protocol import Step
from ttz.graph.proof.bounds import total_magnitude

if TYPE_CHECKING:
    from ttz.engines.best_state.steering.cycles.planes import CuttingPlanes

_BYTES_PER_TABLE = 3000


class CycleInequalities(Maximiser):
    """For binary pairs on a lattice or another surface. There the relaxation mostly has no gap, even with fields."""

    source = "cycles"
    _planes: "tuple[Form, CuttingPlanes] | None" = None
    _steps, _is_done = 0, False

    @property
    def held(self) -> float:
        return 0.0 if self._planes is None else _BYTES_PER_TABLE * self._planes[0].graph.n_factors

    def steps(self) -> Iterator[Step]:
        """A first step that was cut to fit would leave the searches nothing, and give only a poor state."""
        form, planes = self._planes or (self.given if has_binary_pairs(self.graph) else self.simplest, None)
        is_suited = self.problem.outline.is_surface or self.problem.by_name
        if is_suited and not self._is_done and has_binary_pairs(form.graph):
            size = form.graph.n_factors
            work = max(tuning.CYCLE_WORK_PER_TABLE * size, tuning.LEAST_CYCLE_WORK) * tuning.GROWTH**self._steps
            yield Step(
                "proof",
                "add cycle inequalities",
                work,
                lambda: self._run(form, work),
                2 * _BYTES_PER_TABLE * size,
                work_to_finish=work if planes is None or planes.is_hopeful else None,
                shrinks=planes is not None,
            )

    def _run(self, form: Form, work: float) -> Estimate | None:
        from ttz.engines.best_state.steering.cycles.planes import CuttingPlanes  # it loads numba and HiGHS

        budget, end = self.budget, self.budget.used + work
        self._steps, self._is_done = self._steps + 1, total_magnitude(form.graph) > MAX_MAGNITUDE
        if self._is_done:
            return None
        if self._planes is None:
            thickness = self.problem.outline.thickness if self.problem.outline.is_surface else 1.0
            self._planes = form, CuttingPlanes(form.graph, typical_span(form.graph), thickness, budget)
        planes = self._planes[1]
        with suppress(BudgetError), budget.at_most(tuning.GROWTH * work):
            while not self._is_done and budget.used < end and not budget.exhausted:
                self._is_done = not planes.advance()
                self.offer(form, planes.state)
        cycles, weights = planes.weighted_cycles()
        budget.spend(2 * dual_work(form.graph) + 3 * prices.SORT * len(cycles.edges))
        self.prove(form, cycle_bound(form.graph, cycles, weights, planes.shifts))
        return self.finding()
