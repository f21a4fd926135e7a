"""The members of a batch of tables: checked, dealt into tasks, and solved in stacks or one by one."""

import math
import time
from collections.abc import Generator, Iterator
from concurrent.futures import Executor
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ttz.api.batches import IN_FLIGHT, failure_text, run_jobs
from ttz.api.cores import run_on_cores
from ttz.api.methods import get_method
from ttz.api.solve import make_result
from ttz.api.structure import BadEntryError, EntryMap, TableRows, as_groups
from ttz.core.budget import GRACE_WORK, BudgetError, open_budget
from ttz.core.display import DisplayedInColumns
from ttz.core.errstate import default_errstate
from ttz.core.options import Options
from ttz.core.progress import progress_bar
from ttz.core.proof.estimate import Estimate
from ttz.engines.contraction.steering.members import contract_members
from ttz.engines.contraction.steering.plan import ContractionPlan
from ttz.engines.solver import Solver, Stack
from ttz.graph.proof.factor_graph import Beliefs
from ttz.graph.recall import copy_plans, with_recall

_TASK_WORK, _TASK_BYTES, _FEWEST_TASKS = 0.25, 2e7, 8
"""A task should outlast the journey of its plan to a worker, and a batch should still have several."""
_SHORTEST_TURN = 0.01
"""Seconds that a member gets under ``time_limit``, however many are waiting."""
_MEMBER_WORK = "work of the last member"
_UNSOLVED = (math.nan, -math.inf, math.inf, False, math.inf)


class OutOfTurnError(BudgetError):
    """The batch's time ran out before a member was begun."""

    def __str__(self) -> str:
        return "time_limit ran out before this member's turn"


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
        For each member that could not be solved, the cause as text. Its bounds are infinite and its gradient is NaN;
        so is ``log_z``, if its tables hold something that is no log weight.
    exceptions : dict
        The same causes as exceptions.
    """

    log_z: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    converged: np.ndarray
    error_estimate: np.ndarray
    gradient: list[np.ndarray] | None
    errors: dict[int, str]
    exceptions: dict[int, Exception] = field(repr=False)

    @property
    @default_errstate()
    def width(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.where(self.lower == self.upper, 0.0, np.nextafter(self.upper - self.lower, np.inf))[()]


@dataclass
class _Findings:
    """For each row of a task: its five figures, and its gradient if that is wanted; or else an exception.

    ``plans`` is what the first row's run has left, if the task was asked for that.
    """

    figures: np.ndarray
    gradients: np.ndarray
    exceptions: dict[int, Exception] = field(default_factory=dict)
    plans: dict[Any, Any] | None = None


@dataclass(frozen=True)
class _Task:
    """Some rows, with all that a worker needs to solve them.

    ``deadline`` is on ``time.time``, which processes share. ``waiting`` members come after these on the same worker.
    Each row starts from its own copy of ``plans``, so its answer does not depend on how the rows were dealt.
    """

    entries: EntryMap
    method: str
    options: Options
    steady: bool
    gradient: bool
    deadline: float
    plans: dict[Any, Any]
    stack: Stack | None = None
    rows: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    waiting: int = 0
    returns_plans: bool = False

    @default_errstate()
    def __call__(self) -> _Findings:
        count, size = len(self.rows), self.stack.size if self.stack else 1
        found = _Findings(np.tile(_UNSOLVED, (count, 1)), np.zeros((count, self.entries.size * self.gradient)))
        for part in (range(start, min(start + size, count)) for start in range(0, count, size)):
            if self.stack and time.time() < self.deadline:
                with suppress(BudgetError):
                    if self.stack.plan is None:
                        self._solve_together(part, found)
                    else:
                        self._contract(self.stack.size, self.stack.plan, part, found)
                    continue
            for k in part:
                try:
                    if time.time() > self.deadline:
                        raise OutOfTurnError
                    self.solve_row(k, found)
                except (BudgetError, ValueError) as error:
                    found.exceptions[k], found.gradients[k] = _detached(error), math.nan
        return found

    def solve_row(self, k: int, found: _Findings) -> None:
        """One row by the plan's method."""
        options, plans = self._limits(1, self.waiting + len(self.rows) - k - 1), copy_plans(self.plans)
        [graph] = with_recall(plans, [self.entries.graph_of(self.rows[k])])
        with (
            open_budget(options, graph.n_variables) as budget,
            budget.holding(self.entries.bytes_of_member(self.gradient)),
        ):
            budget.wants_details = False
            budget.is_one_of_many = True
            solver = Solver(get_method(self.method), options, budget, steady=self.steady)
            if self.gradient:
                self._record_beliefs(k, solver.beliefs(graph, 1.0), found)
            else:
                self._record(k, solver.log_z(graph, 1.0), found)
        if self.returns_plans and found.plans is None:
            found.plans = plans | {_MEMBER_WORK: budget.work}

    def _solve_together(self, part: range, found: _Findings) -> None:
        """Several rows by the method's own ``batch``."""
        batch, graphs = get_method(self.method).batch, [self.entries.graph_of(self.rows[k]) for k in part]
        options = self._limits(len(part), self.waiting + len(self.rows) - part.stop)
        assert batch is not None
        with open_budget(options, graphs[0].n_variables) as budget:
            answers = batch(graphs, options, budget, self.gradient)
        for k, beliefs in zip(part, answers, strict=True):
            if self.gradient:
                self._record_beliefs(k, beliefs, found)
            else:
                self._record(k, beliefs.estimate, found)

    def _contract(self, size: int, plan: ContractionPlan, part: range, found: _Findings) -> None:
        """One contraction for several rows. The last is repeated to fill it."""
        stacks, constants = self.entries.gather(self.rows[np.minimum(part.start + np.arange(size), part[-1])])
        tables = [np.ascontiguousarray(np.moveaxis(own, 0, -1)) for own in stacks]
        with open_budget(self._limits(size, 0)) as budget:
            estimates, marginals = contract_members(self.entries.graph, plan, tables, constants.T, budget)
        if self.gradient:
            marginals = [np.moveaxis(own[..., : len(part)], -1, 0) for own in marginals]
            self.entries.spread(marginals, found.gradients[part.start : part.stop])
        for k, estimate in zip(part, estimates, strict=False):
            self._record(k, estimate, found)

    def _limits(self, members: int, waiting: int) -> Options:
        """The options for so many members at once, with so many ``waiting`` after them."""
        if self.options.time_limit is None:
            return replace(self.options, effort=min(members * self.options.effort, 1e300))
        share = (self.deadline - time.time()) * members / (members + waiting)
        return replace(self.options, time_limit=max(share, _SHORTEST_TURN))

    def _record_beliefs(self, k: int, beliefs: Beliefs, found: _Findings) -> None:
        if beliefs.estimate.log_z > -math.inf:
            self.entries.spread(beliefs.groups, found.gradients[k])
        elif beliefs.estimate.upper > -math.inf:
            raise BudgetError(f"method {self.method!r} found no state of positive weight, though there may be one")
        self._record(k, beliefs.estimate, found)

    def _record(self, k: int, estimate: Estimate, found: _Findings) -> None:
        result = make_result(estimate, self.method, self.options, 0.0)
        error = min(result.width, result.details.get("error_estimate", math.inf))
        found.figures[k] = result.log_z, result.lower, result.upper, result.converged, error
        if estimate.upper == -math.inf:
            found.gradients[k] = 0.0


def _detached(error: Exception) -> Exception:
    """The error without its traceback, which holds the method's arrays, and of a class that survives pickling."""
    if isinstance(error, OutOfTurnError):
        return OutOfTurnError()
    return BudgetError(str(error)) if isinstance(error, BudgetError) else ValueError(str(error))


def solve_members(
    solver: Solver,
    entries: EntryMap,
    plans: dict[Any, Any],
    rows: TableRows,
    gradient: bool,
    executor: Executor | None = None,
) -> LogPartitions:
    """ln Z for each of the ``rows``. What the first member's run finds out is kept in ``plans``.

    The solver's budget gives the time and memory for all; ``effort`` is for each member. Without a batch axis, the
    error that would be listed is raised.
    """
    budget = solver.budget
    budget.require("copying the tables", 0.0, entries.bytes_of_member(gradient) * min(rows.count, 2))
    deadline = time.time() + (budget.remaining if budget.timed else math.inf)
    options = replace(solver.options, memory_limit=budget.memory)
    task = _Task(entries, solver.method.name, options, solver.steady, gradient, deadline, plans)
    found = _Findings(np.tile(_UNSOLVED, (rows.count, 1)), np.zeros((rows.count, entries.size * gradient)))
    if not rows.batched:
        if fault := rows.fault(0):
            raise fault
        replace(task, rows=rows.take([0]), returns_plans=True).solve_row(0, found)
        plans.update(found.plans or {})
        return _answer(entries, _Findings(found.figures[0], found.gradients[0]), gradient)

    screening_time = max(budget.remaining / 2, GRACE_WORK) if budget.timed else math.inf
    order, found.exceptions = rows.screen(time.time() + screening_time)
    [graph] = with_recall(plans, [entries.graph])
    stack = solver.stack(graph, len(order), gradient, budget.memory / 2) if len(order) else None
    processes = solver.processes if executor is None and len(order) >= solver.processes else 1
    options = replace(options, progress=False)
    if processes > 1:  # the same here and there, so that it changes no digit where a member runs
        options = replace(options, threads=max(budget.threads // processes, 1))
    solved = np.zeros(rows.count, dtype=bool)
    answers = _answers(replace(task, options=options, stack=stack), rows, order, executor, processes)
    with progress_bar(solver.options.progress) as show, closing(answers):
        for own, answer in answers:
            if isinstance(answer, Exception):
                found.exceptions |= dict.fromkeys(own.tolist(), answer)
                continue
            found.figures[own], found.gradients[own], solved[own] = answer.figures, answer.gradients, True
            found.exceptions |= {int(own[k]): error for k, error in answer.exceptions.items()}
            if show is not None:
                show(solved.mean())
    found.gradients[~solved] = math.nan
    found.exceptions = dict.fromkeys(np.flatnonzero(~solved).tolist(), OutOfTurnError()) | found.exceptions
    failed = np.array([k for k in order.tolist() if k in found.exceptions], dtype=int)
    found.figures[failed, 0] = rows.uniform_estimates(entries, failed, max(deadline, time.time()) + GRACE_WORK)
    return _answer(entries, found, gradient)


def _answers(
    task: _Task, rows: TableRows, order: np.ndarray, executor: Executor | None, processes: int
) -> Generator[tuple[np.ndarray, _Findings | Exception], None, None]:
    """Some members at a time, with what was found for them or with why their worker failed.

    All members start from the same plans. If no member has yet been solved with those, one is solved first.
    """
    plans = task.plans
    if task.stack is None and _MEMBER_WORK not in plans and len(order):
        first = replace(task, rows=rows.take(order[:1]), waiting=len(order) - 1, returns_plans=True)()
        plans.update(first.plans or {})
        yield order[:1], first
        order = order[1:]
    size, contraction = task.stack or (1, None)
    work = contraction.work if contraction else size * plans.get(_MEMBER_WORK, _TASK_WORK)
    row_bytes = 8 * max(task.entries.size, 1)
    turns = min(_TASK_WORK / max(work, 1e-6), _TASK_BYTES / (row_bytes * size), len(order) / size / _FEWEST_TASKS)
    turns = max(int(turns), 1)
    length, task = size * turns, replace(task, plans=copy_plans(plans))
    in_flight = int(np.clip(task.options.memory_limit / (8 * row_bytes * length), 2, IN_FLIGHT))

    def tasks() -> Iterator[tuple[np.ndarray, _Task]]:
        for start in range(0, len(order), length):
            if time.time() > task.deadline:
                return
            own, waiting = order[start : start + length], max(len(order) - start - length, 0)
            yield own, replace(task, rows=rows.take(own), waiting=waiting, returns_plans=start == 0)

    outcomes: Any
    if executor is None:
        portable = len(order) > length
        jobs = ((own, job, portable) for own, job in tasks())
        outcomes = run_on_cores(jobs, processes, in_flight, turns * work, len(order) // length)
    else:
        outcomes = ((own.key, own.result or RuntimeError(own.error)) for own in run_jobs(tasks(), executor, in_flight))
    with closing(outcomes):
        for own, answer in outcomes:
            if isinstance(answer, _Findings):
                plans.update(answer.plans or {})
            yield own, answer


def _answer(entries: EntryMap, found: _Findings, gradient: bool) -> LogPartitions:
    log_z, lower, upper, converged, error = np.ascontiguousarray(found.figures.T)
    exceptions = dict(sorted(found.exceptions.items()))
    errors = {
        k: failure_text(own) if type(own) in (BudgetError, ValueError) else str(own) for k, own in exceptions.items()
    }
    gradients = as_groups(entries.model, found.gradients) if gradient else None
    return LogPartitions(log_z, lower, upper, converged > 0, error, gradients, errors, exceptions)


def raise_if_all_failed(found: LogPartitions) -> None:
    """Raise the first failure of the method if it has solved no member, and not for lack of turns."""
    failures = {k: error for k, error in found.exceptions.items() if not isinstance(error, BadEntryError)}
    if len(found.exceptions) < found.log_z.size or any(isinstance(own, OutOfTurnError) for own in failures.values()):
        return
    for k, error in failures.items():
        raise type(error)(f"no member could be solved. Member {k} failed with {found.errors[k]}")
