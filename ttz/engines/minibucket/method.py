"""Weighted mini-buckets: upper and lower bounds for any graph, from tables of a chosen size."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ttz.core.options import IntervalOptions, check_count
from ttz.core.proof.estimate import Estimate
from ttz.engines.minibucket.steering.blocks import climb
from ttz.engines.minibucket.steering.ladder import MAX_SWEEPS, Ladder
from ttz.engines.protocol import Engine, Problem, Step
from ttz.engines.resumable import Resumable
from ttz.engines.scheduler.questions import method_of
from ttz.graph.costs import crude_work
from ttz.graph.reduce import harden, prune


@dataclass(frozen=True, kw_only=True)
class WMBOptions(IntervalOptions):
    """``max_table`` caps the entries of any table that is built, and ``max_sweeps`` the tuning of each bound."""

    max_table: int = 2**20
    max_sweeps: int = MAX_SWEEPS

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("max_table", self.max_table)
        check_count("max_sweeps", self.max_sweeps)


class MiniBuckets(Engine):
    """Ever larger tables. Beside other engines, only the memory caps their size."""

    options = WMBOptions

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._ladder: Ladder | None = None
        self._run = Resumable(self._pieces(), problem.budget)

    def steps(self) -> Iterator[Step]:
        if (work := self._run.next_work()) is not None:
            yield Step("proof", "tune the mini-bucket bounds", work, self._advance, shrinks=True)

    @property
    def held(self) -> float:
        return 0.0 if self._ladder is None else self._ladder.held

    def details(self) -> dict[str, Any]:
        return {"table": 0, "lower_rule": "none"} if self._ladder is None and self.problem.by_name else {}

    def _advance(self) -> Estimate | None:
        self._run.advance()
        return None if self._ladder is None else self._ladder.estimate

    def _pieces(self) -> Iterator[float]:
        """Negligible weights are first made zeros, which the lower bounds then avoid."""
        problem, budget = self.problem, self.problem.budget
        yield 10 * crude_work(problem.graph)
        graph = prune(harden(problem.simplification.smaller(), budget), budget).graph
        self._ladder = Ladder(graph, budget, tol=problem.tol, max_sweeps=problem.options.max_sweeps)
        yield from climb(self._ladder, problem.options.max_table if problem.by_name else math.inf)


METHOD = method_of("wmb", MiniBuckets)
