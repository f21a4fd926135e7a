"""The members of a batch of tables: screened, dealt into tasks, and solved together or one by one."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ttz.api.batches import IN_FLIGHT, Outcome, failure_text, run_jobs
from ttz.api.graphs import open_graph
from ttz.api.routes import routed
from ttz.api.solve import make_result
from ttz.api.structure import EntryMap, TableRows, as_groups, row_fault, with_row
from ttz.core.budget import BudgetError, open_budget
from ttz.core.display import DisplayedInColumns
from ttz.core.options import Options
from ttz.core.progress import progress_bar
from ttz.core.proof.estimate import Estimate
from ttz.engines.contraction.steering.members import MemberPlans, contract_members
from ttz.engines.contraction.steering.plan import ContractionPlan
from ttz.models.checks import MAX_LOG_WEIGHT
from ttz.models.mrf import MRF

_SCREENED_ENTRIES = 2**18
_TASK_WORK, _TASK_BYTES, _FEWEST_TASKS = 0.25, 2e7, 8
"""A task should outlast the journey of its plan to a worker, and a batch should still have several."""
_SHORTEST_TURN = 0.01
_OUT_OF_TIME = "time_limit ran out before this member's turn"


@dataclass(frozen=True)
class LogPartitions(DisplayedInColumns):
    """The answer of :meth:`ttz.Plan.log_z`. Each figure is an array over the batch, or a scalar without one.

    Attributes
    ----------
    log_z, lower, upper, width, converged
        As in :class:`ttz.Result`.
    error_estimate
        The width, or the method's own estimate of the error of ``log_z`` if that is smaller. It is no guarantee.
    gradient : list of ndarray or None
        For each of the model's groups, the derivative of ln Z in its log tables: the factors' marginals. It is 0
        where Z = 0.
    errors : dict
        For each member that could not be solved, the cause. Its bounds are infinite and its gradient is NaN; so is
        ``log_z``, if its tables hold something that is no log weight.
    """

    log_z: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    converged: np.ndarray
    error_estimate: np.ndarray
    gradient: list[np.ndarray] | None
    errors: dict[int, str]

    @property
    def width(self) -> np.ndarray:
        with np.errstate(invalid="ignore", under="ignore"):
            return np.where(self.lower == self.upper, 0.0, np.nextafter(self.upper - self.lower, np.inf))[()]


@dataclass(frozen=True)
class Solver:
    """All that a worker needs but the tables. ``deadline`` is on ``time.time``, which processes share."""

    model: MRF
    entries: EntryMap
    method: str
    options: Options
    plans: dict[Any, Any]
    gradient: bool
    steady: bool
    deadline: float
    stack: tuple[int, ContractionPlan] | None = None

    @property
    def bytes_held(self) -> int:
        """For one member: its row, its gradient, and what :class:`EntryMap` needs to place that."""
        return 8 * self.entries.size * (1 + self.gradient * (1 if self.entries.is_plain else 3))

    def limits(self, members: int, waiting: int) -> Options:
        """The options for so many members at once, with so many ``waiting`` after them."""
        if self.options.time_limit is None:
            return replace(self.options, effort=min(members * self.options.effort, 1e300))
        share = (self.deadline - time.time()) * members / (members + waiting)
        return replace(self.options, time_limit=max(share, _SHORTEST_TURN))

    def together(self, rows: np.ndarray, slopes: np.ndarray) -> list[Estimate]:
        """One contraction for all rows. The last is repeated to fill it."""
        assert self.stack is not None
        (size, plan), count = self.stack, len(rows)
        stacks, constants = self.entries.gather(rows[np.minimum(np.arange(size), count - 1)])
        tables = [np.ascontiguousarray(np.moveaxis(stack, 0, -1)) for stack in stacks]
        with open_budget(self.limits(size, 0)) as budget:
            estimates, marginals = contract_members(self.entries.graph, plan, tables, constants.T, budget)
        if self.gradient:
            self.entries.spread([np.moveaxis(stack[..., :count], -1, 0) for stack in marginals], slopes)
        return estimates[:count]

    def alone(self, row: np.ndarray, slope: np.ndarray, waiting: int) -> Estimate:
        """One row by the plan's method."""
        method, options = routed(self.method, self.steady), self.limits(1, waiting)
        with (
            open_budget(options, self.model.n_variables) as budget,
            budget.holding(self.bytes_held),
            open_graph(with_row(self.model, row), budget, self.plans) as (_, graph),
        ):
            if not self.gradient:
                return method.solve(graph, options, budget)
            assert method.marginals is not None
            beliefs = method.marginals(graph, options, budget)
        if beliefs.estimate.log_z > -math.inf:
            self.entries.spread(beliefs.groups, slope)
        elif beliefs.estimate.upper > -math.inf:
            raise BudgetError(f"method {self.method!r} found no state of positive weight, though there may be one")
        return beliefs.estimate


@dataclass
class _Findings:
    """For each row of a task: its five figures, and its gradient if that is wanted; or else an error."""

    figures: np.ndarray
    slopes: np.ndarray
    errors: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Task:
    solver: Solver
    rows: np.ndarray
    waiting: int

    def __call__(self) -> _Findings:
        solver, count = self.solver, len(self.rows)
        found = _Findings(np.empty((count, 5)), np.zeros((count, solver.entries.size * solver.gradient)))
        size = solver.stack[0] if solver.stack else 1
        for start in range(0, count, size):
            part, estimates = slice(start, start + size), []
            if solver.stack and time.time() < solver.deadline:
                with suppress(BudgetError):
                    estimates = solver.together(self.rows[part], found.slopes[part])
            for k in range(count)[part]:
                if estimates:
                    self._record(found, k, estimates[k - start])
                elif time.time() > solver.deadline:
                    found.errors[k] = _OUT_OF_TIME
                else:
                    try:
                        self._record(
                            found, k, solver.alone(self.rows[k], found.slopes[k], self.waiting + count - k - 1)
                        )
                    except (BudgetError, ValueError) as error:
                        found.errors[k] = failure_text(error)
        found.slopes[list(found.errors)] = math.nan
        return found

    def _record(self, found: _Findings, k: int, estimate: Estimate) -> None:
        found.figures[k] = _figures(self.solver, estimate)
        if estimate.upper == -math.inf:
            found.slopes[k] = 0.0


def _figures(solver: Solver, estimate: Estimate) -> tuple[float, ...]:
    result = make_result(estimate, solver.method, solver.options, 0.0)
    error = min(result.width, result.details.get("error_estimate", math.inf))
    return result.log_z, result.lower, result.upper, result.converged, error


def solve_one(solver: Solver, row: np.ndarray) -> LogPartitions:
    """Tables without a batch axis. What would be a member's error is raised."""
    if fault := row_fault(solver.model, row):
        raise ValueError(fault)
    slope = np.zeros(solver.entries.size * solver.gradient)
    return _answer(solver, np.array(_figures(solver, solver.alone(row, slope, 0))), slope, {})


def solve_batch(
    solver: Solver, rows: TableRows, members: MemberPlans | None, executor: Executor | None
) -> LogPartitions:
    """All members, through stacked contractions if there are plans for those."""
    options, size = solver.options, solver.entries.size
    figures = np.tile([math.nan, -math.inf, math.inf, False, math.inf], (rows.count, 1))
    slopes = np.full((rows.count, size * solver.gradient), math.nan)
    at_once = max(_SCREENED_ENTRIES // max(size, 1), 1)
    order, errors = _screen(solver.model, rows, at_once)
    stack = members.stacked(len(order), options.memory_limit / 2, solver.gradient) if members and len(order) else None
    solver = replace(solver, options=replace(options, progress=False), stack=stack)
    length = 1
    if stack is not None:
        most = min(
            _TASK_WORK / stack[1].work, _TASK_BYTES / (8 * size * stack[0]), len(order) / stack[0] / _FEWEST_TASKS
        )
        length = stack[0] * max(int(most), 1)
    in_flight = int(np.clip(options.memory_limit / (64 * max(size, 1) * length), 2, IN_FLIGHT))
    unsolved = np.zeros(rows.count, dtype=bool)
    unsolved[order] = True

    def tasks() -> Iterator[tuple[np.ndarray, _Task]]:
        for start in range(0, len(order), length):
            if time.time() < solver.deadline:
                own = order[start : start + length]
                yield own, _Task(solver, rows.take(own), len(order) - start - len(own))

    outcomes = (Outcome(own, task()) for own, task in tasks())  # type: ignore[arg-type]
    if executor is not None:
        outcomes = run_jobs(tasks(), executor, in_flight)
    with progress_bar(options.progress) as show, closing(outcomes):
        for done, outcome in enumerate(outcomes, start=1):
            own: np.ndarray = outcome.key
            found: Any = outcome.result
            unsolved[own] = False
            if found is None:
                errors |= dict.fromkeys(own.tolist(), str(outcome.error))
                continue
            errors |= {int(own[k]): text for k, text in found.errors.items()}
            solved = np.delete(np.arange(len(own)), list(found.errors))
            figures[own[solved]] = found.figures[solved]
            slopes[own] = found.slopes
            if show is not None:
                show(min(done * length / len(order), 1.0))
    errors |= dict.fromkeys(np.flatnonzero(unsolved).tolist(), _OUT_OF_TIME)
    if len(order) and len(errors) == rows.count and _OUT_OF_TIME not in errors.values():
        kind, _, message = errors[int(order[0])].partition(": ")
        raise {"BudgetError": BudgetError, "ValueError": ValueError}.get(kind, RuntimeError)(
            f"no member could be solved. Member {order[0]} failed with {kind}: {message}"
        )
    failed = order[np.isnan(figures[order, 0])]
    for own in (failed[start : start + at_once] for start in range(0, len(failed), at_once)):
        figures[own, 0] = solver.entries.uniform_estimates(rows.take(own))
    return _answer(solver, figures, slopes, dict(sorted(errors.items())))


def _screen(model: MRF, rows: TableRows, length: int) -> tuple[np.ndarray, dict[int, str]]:
    """The members whose entries are log weights, and the others' faults.

    The order is from warm to cold, since one member that needs an exponent for each entry slows down its whole stack.
    """
    largest, coldness = np.empty((2, rows.count))
    for own in (slice(start, start + length) for start in range(0, rows.count, length)):
        largest[own], coldness[own] = rows.ranges(own)
    valid = largest <= MAX_LOG_WEIGHT
    errors = {k: str(row_fault(model, rows.take([k])[0])) for k in np.flatnonzero(~valid).tolist()}
    return np.flatnonzero(valid)[np.argsort(coldness[valid], kind="stable")], errors


def _answer(solver: Solver, figures: np.ndarray, slopes: np.ndarray, errors: dict[int, str]) -> LogPartitions:
    log_z, lower, upper, converged, error = np.ascontiguousarray(figures.T)
    gradient = as_groups(solver.model, slopes) if solver.gradient else None
    return LogPartitions(log_z, lower, upper, converged > 0, error, gradient, errors)
