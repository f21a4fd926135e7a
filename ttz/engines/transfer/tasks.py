"""How the parts of the engine ask for work: each is a generator that yields a task and gets back its result."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from ttz.core.proof.checks import NoProofError
from ttz.engines.protocol import Purpose
from ttz.engines.transfer import tuning
from ttz.engines.transfer.sweep.trend import Trend

Result = TypeVar("Result")

ERROR_OVER_WIDTH = 0.1
"""The value of a certified pass is seldom off by more than this share of its width."""


@dataclass(frozen=True)
class Task:
    """A priced piece of work. The fields that ``ttz.engines.protocol.Step`` has too mean the same here.

    Attributes
    ----------
    run
        Does the work. Its argument is the task's ``limit``, and it caps the rank to stay within that.
    limit
        The most nominal seconds that the task may take. By default ``work``.
    least_work
        With less than this left of the budget, the task is not worth starting.
    risk
        About one over the chance that the task's certificate applies. It decides which certificate is tried first.
    gives_value
        Whether the certificate's passes give as good a value as any pass of their size, so that no other is needed.
    """

    purpose: Purpose
    action: str
    work: float
    run: Callable[[float], Any]
    limit: float | None = None
    least_work: float = 0.0
    expected_width: float | None = None
    expected_error: float | None = None
    work_to_finish: float | None = None
    risk: float = 1.0
    gives_value: bool = False


Tasks = Generator[Task, Any, Result]


class TaskStream:
    """A generator of tasks, with the ``task`` that it is waiting for; None once it has ended.

    Among the certificates, one that ``is_preferred`` goes first whatever the forecasts.
    """

    def __init__(self, tasks: Tasks[Any], is_preferred: bool = False) -> None:
        self._tasks, self.is_preferred = tasks, is_preferred
        self.task: Task | None = None
        self.resume(None)

    def resume(self, result: object) -> None:
        """Hand back the task's result."""
        self._go_on(self._tasks.send, result)

    def fail(self, error: NoProofError) -> None:
        """Raise the task's error in the generator, which ends unless it has another way."""
        self._go_on(self._tasks.throw, error)

    def end(self) -> None:
        self._tasks.close()
        self.task = None

    def postpone(self, needed: float, spent: float) -> None:
        """Price the task anew, after it has ``spent`` some work and learned that it ``needed`` about so much."""
        assert self.task is not None
        if needed == math.inf:
            return self.fail(NoProofError("no work would do"))
        task, work = self.task, max(needed, tuning.STEP_GROWTH * spent, 2 * self.task.work)
        finish = None if task.work_to_finish is None else task.work_to_finish * work / max(task.work, 1e-9)
        limit = max(tuning.FORECAST_MARGIN * work, task.limit or 0.0)
        self.task = replace(task, work=work, limit=limit, least_work=work / 2, work_to_finish=finish)

    def _go_on(self, send_or_throw: Callable[[Any], Task], argument: object) -> None:
        try:
            self.task = send_or_throw(argument)
        except (StopIteration, NoProofError):
            self.task = None


class StepSize(NamedTuple):
    """The next pass towards some truncation error: its forecast ``work``, its ``limit``, and the ``eps`` expected.

    ``work_to_finish`` is that of a pass which reaches the wanted error; None if no rank that is allowed would.
    """

    work: float
    limit: float
    eps: float
    work_to_finish: float | None


def step_size(trend: Trend, costs: list[float], eps: float, max_rank: int, last_work: float) -> StepSize:
    """Go straight for ``eps`` if that is not many times dearer than the last pass. If it is, take a step towards it.

    ``costs`` prices the pass as in ``Layout.costs``.
    """
    rank = trend.rank_for(eps)
    work, floor = trend.work(costs, min(rank, max_rank)), tuning.FORECAST_MARGIN * costs[0]
    finish = work if rank <= max_rank else None
    allowed = max(tuning.STEP_GROWTH * last_work, tuning.FIRST_STEP_WORK, floor)
    margin = tuning.FORECAST_MARGIN ** (1 if trend.measured else 2)
    if work <= margin * allowed:
        reached = eps if rank <= max_rank else trend.loss_at(max_rank)
        return StepSize(work, max(margin * work, allowed), reached, finish)
    smaller = min(allowed, max(work / tuning.STEP_GROWTH, math.sqrt(work * last_work), floor))
    return StepSize(smaller, smaller, max(trend.loss_at(trend.rank_within(costs, smaller, max_rank)), eps), finish)


def proof_task(action: str, size: StepSize, run: Callable[[float], Any], last_work: float, width: float) -> Task:
    """A certified pass that is expected to prove this ``width``, and so to improve on one of ``last_work``."""
    least = min(tuning.LEAST_STEP_GAIN * last_work, size.work)
    return Task(
        "proof", action, size.work, run, size.limit, least, width, ERROR_OVER_WIDTH * width, size.work_to_finish
    )
