"""The work, time and memory that one call may use."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from ttz.core.blas import checked_blas_threads
from ttz.core.errstate import default_errstate
from ttz.core.options import Options
from ttz.core.progress import progress_bar
from ttz.core.proof.estimate import Estimate

WORK_PER_EFFORT = 60.0
WORK_PER_VARIABLE = 3e-4
"""A unit of effort is this much for each variable, where that is more: enough for a few sweeps at low rank."""

GRACE_WORK, GRACE_BYTES = 0.3, 1e8
"""How far a step that a call cannot do without may go past the limits. Small models thus need no budget at all."""

_LONGEST = 1e12
"""Seconds. Larger limits are read as this one, so that shares of them stay finite."""

_PIECE_WORK, _PIECE_BYTES = 0.1, 5e7


class BudgetError(RuntimeError):
    """A job needs more time or memory than the call allows."""


class Budget:
    """A cap on work and memory, with the call's random generator and thread count.

    Work is counted in nominal seconds: each method prices its operations by :mod:`ttz.core.prices` and calls
    :meth:`spend`, so no clock is read and a call repeats exactly. With ``time_limit`` the clock replaces the count.

    A step is priced before it starts: by :meth:`affords` if the call can do without it, by :meth:`require` if not,
    and by :meth:`pieces` if it can be cut up.
    """

    def __init__(
        self, options: Options | None = None, on_spend: Callable[[float], object] | None = None, variables: int = 0
    ) -> None:
        options = options or Options()
        self.memory = float(options.memory_limit)
        self.threads = min(options.threads or available_cores(), available_cores())
        self.rng = np.random.default_rng(options.rng)
        self.timed = options.time_limit is not None
        self.work_per_effort = work_per_effort(variables)
        self.total = min(options.time_limit or self.work_per_effort * options.effort, _LONGEST)
        self.best: Estimate | None = None
        """The best estimate so far for the whole model. An interrupted call reports it."""
        self.wants_details = True
        """Whether the caller gets ``details``. If not, a figure that serves only those may be left out."""
        self.is_one_of_many = False
        """Whether calls like this one are expected to follow, so that loading compiled code pays sooner."""
        self.work = 0.0
        """The nominal seconds counted so far, under ``time_limit`` too."""
        self._memory_limit, self._kept = self.memory, 0.0
        self._end = self.total
        self._start = time.perf_counter()
        self._on_spend = on_spend

    @property
    def used(self) -> float:
        """Seconds used: nominal ones, or real ones under ``time_limit``."""
        return time.perf_counter() - self._start if self.timed else self.work

    @property
    def remaining(self) -> float:
        return max(self._end - self.used, 0.0)

    @property
    def exhausted(self) -> bool:
        return self.used >= self._end

    @property
    def overdrawn(self) -> bool:
        """Whether the whole call is past its limit by more than the grace, so that even needed steps must stop."""
        return self.used > self.total + GRACE_WORK

    @property
    def limit_name(self) -> str:
        """The option that buys more time."""
        return "time_limit" if self.timed else "effort"

    def spend(self, work: float) -> None:
        """Count ``work`` nominal seconds as done."""
        self.work += work
        if self._on_spend is not None:
            self._on_spend(min(self.used / self.total, 1.0))

    def report(self, best: Estimate) -> None:
        """Keep the best estimate so far for the whole model, in case the call is interrupted."""
        self.best = best

    def affords(self, work: float, memory: float = 0.0) -> bool:
        """Whether a step of ``work`` nominal seconds, which needs ``memory`` bytes at its peak, fits."""
        return bool(work <= self.remaining and memory <= self.memory + GRACE_BYTES)

    def require(self, job: str, work: float, memory: float = 0.0) -> None:
        """Raise :class:`BudgetError` unless ``job`` fits, with a little grace that such jobs share. Spends nothing."""
        if not memory <= self.memory + GRACE_BYTES:
            raise BudgetError(
                f"{job} needs about {memory:.2g} bytes, and {self.memory:.2g} are left. Raise memory_limit."
            )
        if not work <= max(self._end - self.used + GRACE_WORK, GRACE_WORK / 10):
            raise BudgetError(
                f"{job} takes about {work:.2g} s, and {self.remaining:.2g} s are left. Raise {self.limit_name}."
            )

    def check_time(self, job: str) -> None:
        """Raise :class:`BudgetError` if the budget is :attr:`overdrawn` in the middle of ``job``."""
        if self.overdrawn:
            raise BudgetError(f"{job} takes more than {self.total:g} s. Raise {self.limit_name}.")

    def can_keep(self, memory: float) -> bool:
        """Whether to :meth:`keep` so many more bytes would leave half of the limit free."""
        return self._kept + memory <= self._memory_limit / 2

    def keep(self, job: str, memory: float) -> None:
        """As :meth:`holding`, for the rest of the call. Raises :class:`BudgetError` if the bytes do not fit."""
        self.require(job, 0.0, memory + min(self._kept, GRACE_BYTES / 2))
        self._kept += memory
        self.memory = _memory_left(self._memory_limit, self._kept)

    def pieces(self, count: int, work_each: float, bytes_each: float = 0.0) -> Iterator[slice]:
        """Cut ``count`` items into slices that are short and small, and spend each one's work after it.

        It never stops early: the caller looks at :attr:`exhausted` between slices.
        """
        size = max(int(min(_PIECE_WORK / max(work_each, 1e-12), _PIECE_BYTES / max(bytes_each, 1.0))), 1)
        for start in range(0, count, size):
            stop = min(start + size, count)
            yield slice(start, stop)
            self.spend((stop - start) * work_each)

    @contextmanager
    def holding(self, memory: float) -> Iterator[None]:
        """Within the block, ``memory`` bytes are in use: :attr:`memory` is less by what grace does not cover."""
        before = self.memory
        self.memory = _memory_left(before, memory)
        try:
            yield
        finally:
            self.memory = before

    @contextmanager
    def drawing_from(self, rng: np.random.Generator) -> Iterator[None]:
        """Within the block, :attr:`rng` is this generator."""
        before, self.rng = self.rng, rng
        try:
            yield
        finally:
            self.rng = before

    @contextmanager
    def at_most(self, work: float) -> Iterator[None]:
        """Within the block, the budget ends after ``work`` more seconds, if not earlier."""
        end = self._end
        self._end = min(end, self.used + work)
        try:
            yield
        finally:
            self._end = end


def _memory_left(limit: float, held: float) -> float:
    return max(limit - max(held - GRACE_BYTES / 2, 0.0), min(limit, 1e6))


def work_per_effort(variables: int) -> float:
    """The nominal seconds that a unit of ``effort`` buys on a model of so many variables."""
    return max(WORK_PER_EFFORT, WORK_PER_VARIABLE * variables)


def available_cores() -> int:
    """The number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def open_budget(options: Options, variables: int = 0) -> Iterator[Budget]:
    """The budget of one call on a model of so many ``variables``. Its thread cap and progress bar are in force."""
    threads = options.threads and min(options.threads, available_cores())
    with default_errstate(), checked_blas_threads(threads), progress_bar(options.progress) as show:
        yield Budget(options, show, variables)
