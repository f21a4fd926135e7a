"""The log-determinant bound as an engine of ``auto``. It gives only an upper bound."""

from collections.abc import Iterator

from ttz.core import prices
from ttz.core.proof.checks import NoProofError
from ttz.core.proof.estimate import Estimate
from ttz.engines.logdet import descent, tuning
from ttz.engines.logdet.proof.spins import Spins, as_spins
from ttz.engines.protocol import Engine, Problem, Step

_MATRICES = 14
"""The float64 matrices that a step holds at its peak, with the proof's sparse copies."""


class LogDeterminant(Engine):
    """Each step continues the descent, and proves the bound at the point that it has reached."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        graph, outline = problem.graph, problem.outline
        self._going = outline.pairs >= tuning.LEAST_PAIRS * outline.free and all(
            group.tables.shape[1:] in ((2,), (2, 2)) for group in graph.groups
        )
        self._state: tuple[Spins, descent.Point] | None = None
        self._iterations = round(tuning.FIRST_ITERATIONS)
        n = float(outline.free)
        self._matrix_bytes = 8 * n**2
        self._iteration_work = 400 * prices.CALL + 30 * prices.ENTRY * n**2 + 4 * prices.FLOP * n**3
        self._proof_work = 1000 * prices.CALL + 20 * prices.GATHER * n**2 + 8 * prices.FLOP * n**3
        self._start_work = 4 * prices.STEP * graph.n_factors + prices.FACTOR_FLOP * n**3 + self._iteration_work

    @property
    def held(self) -> float:
        return 0.0 if self._state is None else 2 * self._matrix_bytes

    def steps(self) -> Iterator[Step]:
        if self._going:
            work = self._start_work * (self._state is None) + self._iterations * self._iteration_work + self._proof_work
            action = f"the log-determinant bound, after up to {self._iterations} Newton steps"
            yield Step("proof", action, work, self._run, memory=_MATRICES * self._matrix_bytes)

    def _run(self) -> Estimate | None:
        state, self._state, self._going = self._state, None, False
        try:
            state = state or self._start()
            return None if state is None else self._descend(*state)
        except NoProofError:  # a table has a zero, or the log weights are too large
            return None

    def _start(self) -> tuple[Spins, descent.Point] | None:
        spins = as_spins(self.problem.graph)
        self.problem.budget.spend(self._start_work)
        point = descent.first_point(spins)
        return None if point is None else (spins, point)

    def _descend(self, spins: Spins, point: descent.Point) -> Estimate:
        budget, known = self.problem.budget, self.problem.known.interval
        for _ in range(self._iterations):
            budget.spend(self._iteration_work)
            before, point = point, descent.improved(spins, point) or point
            width = min(point.value + spins.constant - known.lower, len(spins.h))
            # It ends also where it has no hope of passing the bound of another engine.
            gain, lag = before.value - point.value, point.value + spins.constant - known.upper
            if gain <= tuning.LEAST_GAIN * (width + 10 * max(lag, 0.0)) or budget.exhausted:
                break
        else:
            self._state, self._going = (spins, point), True
        self._iterations *= 2
        budget.spend(self._proof_work)
        upper = descent.proved_bound(spins, point)
        return Estimate(upper, upper=upper)
