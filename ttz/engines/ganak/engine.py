"""The model counter as an engine of ``auto``.

Ganak's cache tells components apart by their hashes alone, and its Python binding cannot switch that off. A collision
is very unlikely, but it would give a wrong count, so the count is a value and never a bound.
"""

import importlib.util
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ttz.core.proof.estimate import Estimate
from ttz.core.proof.interval import Interval
from ttz.engines.ganak import tuning
from ttz.engines.protocol import Engine, Problem, Step
from ttz.graph.formula import Formula, as_formula, is_made_of_constraints, writing_cost

if TYPE_CHECKING:
    from ttz.engines.ganak.process import CounterProcess

_PROCESS_BYTES = 3e7
_LOG_RANGE = 700.0
"""The logs that float64 holds, on each side. Ganak takes its weights and returns their sum in that type."""


def is_installed() -> bool:
    return all(importlib.util.find_spec(name) is not None for name in ("pyganak", "psutil"))


class Ganak(Engine):
    """Each step lets one process go on for longer. Its work is that process's CPU time."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._suits = is_made_of_constraints(problem.graph)
        self._going = self._suits and is_installed()
        self._process: CounterProcess | None = None
        self._formula: Formula | None = None
        self._seconds = 0.0
        self._scale, self._range = 0.0, Interval(0.0, 0.0)
        """The log by which a weighted count is divided, to bring it near 1; and where the count's log can lie."""
        self._writing = writing_cost(problem.graph) if self._going else (0.0, 0.0)

    @property
    def held(self) -> float:
        return 0.0 if self._process is None else self._process.memory

    def advice(self) -> str | None:
        if self._suits and not is_installed():
            return "The model is made of constraints, so a model counter may find its value: pip install 'ttz[ganak]'."
        return None

    def close(self) -> None:
        if self._process is not None:
            self._process.close()

    def steps(self) -> Iterator[Step]:
        if self._going:
            work = self._next_seconds() + self._writing[0] * (self._formula is None)
            memory = _PROCESS_BYTES + self._writing[1]
            error = tuning.COUNT_ERROR * self.problem.outline.bits
            shrinks = self._formula is not None or self.problem.budget.affords(self._writing[0])  # only counting can
            yield Step("value", "count with Ganak", work, self._run, memory, expected_error=error, shrinks=shrinks)

    def _next_seconds(self) -> float:
        return max(tuning.FIRST_RUN, tuning.RUN_GROWTH * self._seconds)

    def _run(self) -> Estimate | None:
        self._going, seconds = False, self._next_seconds()
        formula = self._formula = self._formula or self._write()
        if formula.log_weights.min() < -_LOG_RANGE:
            return None
        self._process = self._process or self._start(formula)
        self._process.run(seconds, self.problem.budget)
        self._seconds += seconds
        count = self._process.log_count
        if count is None or not math.isfinite(count):
            self._going = count is None or (math.isinf(count) and self._rescale(count))
            return None
        error = tuning.COUNT_ERROR * (abs(count) + abs(self._scale) + abs(formula.constant) + len(formula.log_weights))
        return Estimate(formula.constant + self._scale + count, error_estimate=error + self.problem.graph.error)

    def _write(self) -> Formula:
        formula, known = as_formula(self.problem.graph, self.problem.budget), self.problem.known
        if formula.log_weights.any():
            self._range = Interval(formula.log_weights.sum(), math.log(2) * len(formula.log_weights))
            self._scale = self._range.clamp(known.value - formula.constant)
        return formula

    def _start(self, formula: Formula) -> "CounterProcess":
        from ttz.engines.ganak.process import CounterProcess

        logs = formula.log_weights
        weights = np.exp(logs - self._scale / len(logs)).tolist() if logs.any() else None
        return CounterProcess(variables=len(logs), clauses=formula.clauses, weights=weights)

    def _rescale(self, count: float) -> bool:
        """After a count that was too large or too small for float64, bisect. Returns whether to count again."""
        lower, upper = self._range
        lower, upper = (self._scale + _LOG_RANGE, upper) if count > 0 else (lower, self._scale - _LOG_RANGE)
        self._process, self._range, self._scale = None, Interval(lower, upper), (lower + upper) / 2
        return lower <= upper
