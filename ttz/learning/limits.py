"""The limits of one call of ``fit`` or ``log_likelihood``, which finds many ln Z."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ttz.api.plans import LogPartitions, Plan, prepare
from ttz.api.structure import as_groups, with_row
from ttz.core import prices
from ttz.core.budget import GRACE_WORK, Budget, BudgetError, open_budget
from ttz.core.options import Options
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.recall import structure_key
from ttz.models.mrf import MRF

PIECE = 2**20
"""Entries in one working array. A dozen such arrays fit in the margin of any memory limit."""

LEAST_WORK = 30_000 * prices.CALL
"""What one model may take even if its share of the time is less, so that easy models are not cut short."""

_LEAST_SECONDS = 1e-3


class CallLimits:
    """``time_limit`` and ``memory_limit`` cover the whole call. ``effort`` is left to each ln Z."""

    def __init__(self, budget: Budget) -> None:
        self.budget, self._held = budget, 0.0

    @property
    def expired(self) -> bool:
        return self.budget.timed and self.budget.exhausted

    @property
    def memory(self) -> float:
        """The bytes that are left for the method."""
        with self.budget.holding(self._held):
            return self.budget.memory

    def require(self, job: str, work: float, keeps: float = 0.0) -> None:
        """Raise :class:`BudgetError` unless the job fits, with the bytes that it ``keeps`` for the rest of the call."""
        self.budget.require(job, work if self.budget.timed else 0.0, self._held + keeps)
        self.check_time()
        self._held += keeps

    def can_keep(self, memory: float) -> bool:
        """Whether so many more bytes would leave half of the limit to the method."""
        return self._held + memory <= self.budget.memory / 2

    def check_time(self) -> None:
        """Raise :class:`BudgetError` if the time is well over, so that even a tiny limit lets small jobs finish."""
        if self.budget.timed and self.budget.used > self.budget.total + GRACE_WORK:
            raise BudgetError(f"the examples cannot be gone through in {self.budget.total:g} s. Raise time_limit.")


@contextmanager
def open_limits(options: Options) -> Iterator[CallLimits]:
    """Start the call's clock, with its thread cap in force."""
    names = ("memory_limit", "time_limit", "rng", "threads")
    with open_budget(Options(progress=False, **{name: getattr(options, name) for name in names})) as budget:
        yield CallLimits(budget)


class PlannedSums:
    """ln Z by one method, with one plan for each structure that the call meets."""

    def __init__(self, method: str, options: dict[str, Any], limits: CallLimits) -> None:
        self._method, self._limits = method, limits
        self._options = options | {"progress": False}
        if isinstance(options.get("rng"), np.random.Generator):  # the same tables must always give the same answer
            self._options["rng"] = int(options["rng"].integers(2**63))
        self._plans: dict[bytes, Plan] = {}

    def find(self, structure: MRF, rows: np.ndarray, seconds: float, *, gradient: bool = False) -> LogPartitions:
        """The models with the scopes of ``structure`` and each row of log tables; in ``seconds``, if time is limited.

        Raises whatever stopped a member, except that time may run out for some: those are in ``errors``.
        """
        key, budget = structure_key([FactorGraph(structure.cardinalities, structure.groups)]), self._limits.budget
        with budget.at_most(seconds):
            if key not in self._plans:
                self._plans[key] = prepare(with_row(structure, rows[0].copy()), self._method, **self._now())
                self._plans[key].steady = gradient  # a fit must follow one objective
            found = self._plans[key].log_z(as_groups(structure, rows), gradient, **self._now())
        for error in found.exceptions.values():
            if isinstance(error, ValueError) or not budget.timed:
                raise error
        return found

    def _now(self) -> dict[str, Any]:
        budget = self._limits.budget
        left = {"time_limit": max(budget.remaining, _LEAST_SECONDS)} if budget.timed else {}
        return self._options | left | {"memory_limit": self._limits.memory}
