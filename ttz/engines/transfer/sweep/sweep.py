"""One sweep through the blocks: multiply, round, and keep to a share of the budget."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Self

import numpy as np

from ttz.core.budget import Budget
from ttz.engines.transfer.certificates.guides import Guide
from ttz.engines.transfer.layout.plan import MAX_RANK, SweepPlan, largest_rank, price
from ttz.engines.transfer.proof.matrices import Block
from ttz.engines.transfer.proof.train import Train
from ttz.engines.transfer.sweep.blocks import BlockStore
from ttz.engines.transfer.sweep.trains import rank_of

_GRACE = 0.05
"""Seconds by which any sweep may run over, so that a small model always gets its answer."""

_THREAD_WORK = 4e-4
"""Work per cell above which BLAS, which runs outside Python's lock, outweighs the interpreter."""

_CAPPED_WORK = 1.35
"""Where the cap on the rank binds, an SVD is added."""

_LEAST_GRADE, _FINEST_GRADE = 1e-4, 1e-12
"""Grading stops at this share of ``eps``, and at this accuracy: beyond them it buys only rank."""

_SWAMPED, _HOPELESS = 2.0, 40.0
"""Logs of a pad's share of the train at which a sweep is given up: where it lacks work, and in any case."""


class OutOfWorkError(Exception):
    """A sweep cannot reach its end within its allowance, at any rank that is of use."""

    def __str__(self) -> str:
        return "one sweep takes more time than is left"


@dataclass(frozen=True)
class Course:
    """What the sweeps of one pass share. With ``timed``, allowances are on the clock, else in counted work."""

    plan: SweepPlan
    matrices: BlockStore
    max_rank: int
    timed: bool
    threads: int


class Sweep:
    """Multiplies ``count`` blocks from one end, rounding to ``eps``, at the highest rank that ``allowance`` pays for.

    Iterating advances ``train`` by one block and yields the work done. ``losses`` has each rounding's relative error.
    The ``guide`` brings the certificate, if any. With a ``grading``, earlier blocks are rounded more finely: ``eps`` is
    multiplied by that power of the share of the sweep that is done.
    """

    def __init__(
        self,
        course: Course,
        forward: bool,
        eps: float,
        allowance: float,
        count: int | None = None,
        guide: Guide | None = None,
        grading: float = 0.0,
    ) -> None:
        self.course, self.forward, self.eps, self.allowance = course, forward, eps, allowance
        self.count = course.plan.layout.n_blocks if count is None else count
        self.guide = guide or Guide(course.matrices, forward)
        self.grading = grading
        self.losses: list[float] = []
        self.rank, self.cap = 1, course.max_rank
        self.starved = False
        """Whether the allowance, and not ``eps`` or ``max_rank``, decided some rank."""
        self.capped = False
        self.work = 0.0
        self._shortfall = 1.0

    @property
    def train(self) -> Train:
        return self.guide.certificate.train

    @property
    def needed_work(self) -> float:
        """About the work of this sweep at the rank that its ``eps`` asks for; infinite if no rank would do."""
        rank = (self.rank if self.losses else 4) * self._shortfall
        if rank > MAX_RANK or (self.guide.pad_share > _SWAMPED and not self.capped):
            return math.inf
        return price(self.guide.costs(self.course.plan).sum(axis=0).tolist(), rank)

    def run(self, budget: Budget) -> Self:
        for work in self:
            budget.spend(work)
        return self

    def trains(self, budget: Budget) -> list[Train]:
        """Run the sweep, and return its train at every cut, in the order of the cuts."""
        trains = [self.train]
        for work in self:
            budget.spend(work)
            trains.append(self.train)
        return trains if self.forward else trains[::-1]

    def __iter__(self) -> Iterator[float]:
        plan, matrices = self.course.plan, self.course.matrices
        costs = self.guide.costs(plan)[:: 1 if self.forward else -1][: self.count]
        costs[:, 0] += 0.0 if matrices.kept else plan.build_work / len(plan.costs)
        ahead = np.cumsum(costs[::-1], axis=0)[::-1].tolist()
        start, if_level = time.perf_counter(), 0.0
        for b, block in enumerate(islice(matrices.blocks(self.forward), self.count)):
            used = time.perf_counter() - start if self.course.timed else self.work
            # Aim to end a little early, so that a slow stretch costs some rank and not the whole sweep.
            left = max(0.85 * self.allowance - used, (self.allowance - used) / 2)
            left = left * (self.work + 0.02) / (used + 0.02) + _GRACE
            if used > 1.1 * self.allowance + 2 * _GRACE or (b > 8 and ahead[b][0] > 3 * left + _GRACE):
                raise OutOfWorkError
            # Prices assume that all bonds reach the cap. Few do on an irregular graph, and only in some blocks.
            left *= (if_level + 0.02) / (self.work + 0.02)
            left *= 3 if used < 0.5 * self.allowance * b / self.count else 1
            self.cap = largest_rank(partial(price, ahead[b]), left, min(self.course.max_rank, plan.full_rank))
            self.cap = self.course.max_rank if self.cap == plan.full_rank else self.cap
            graded = self.eps * max(((b + 1) / self.count) ** self.grading, _LEAST_GRADE)
            rank = self._advance(block, max(graded, min(self.eps, _FINEST_GRADE)))
            cubes = [len(core) ** 3 for core in self.train.cores]
            work = self.guide.repeats * price(costs[b].tolist(), (sum(cubes) / max(len(cubes), 1)) ** (1 / 3))
            work *= _CAPPED_WORK if rank >= self.cap else 1.0
            self.work += work
            if_level += price(costs[b].tolist(), rank)
            yield work

    def _advance(self, block: Block, eps: float) -> int:
        """Returns the new train's rank."""
        pad, wanted = self.guide.pad_rank, self.guide.accuracy(self.eps)
        self.losses.append(self.guide.advance(block, eps, max(self.cap - pad, (self.cap + 1) // 2)))
        rank = rank_of(self.train)
        self.rank = max(self.rank, rank)
        if rank >= self.cap - pad and self.losses[-1] > wanted:
            self.capped = True
            self.starved |= self.cap < self.course.max_rank
            self._shortfall = max(self._shortfall, rank_growth(self.losses[-1], wanted))
        lost = self.starved and self.losses[-1] > self.guide.most_loss
        if lost or self.guide.pad_share > (_SWAMPED if self.starved else _HOPELESS):
            raise OutOfWorkError
        return rank


def rank_growth(reached: float, wanted: float) -> float:
    """The factor on the rank from one accuracy to another. On critical lattices it goes with the square of the log."""
    return (math.log(min(max(wanted, 1e-300), 0.1)) / math.log(min(max(reached, 1e-300), 0.1))) ** 2


def shared_allowance(course: Course, allowance: float, share: float = 0.5) -> float:
    """For one of two sweeps that :func:`run_together`. On the clock, each sees the time of both."""
    return allowance if course.timed else share * allowance


def run_together(first: Sweep, second: Sweep, budget: Budget) -> None:
    """Advance two sweeps in step, on two threads where the matrices are large. The results are the same either way."""
    course, steps, work = first.course, (iter(first), iter(second)), 0.0
    least = _THREAD_WORK * len(course.plan.layout.shapes) / course.plan.layout.n_blocks
    with ThreadPoolExecutor(1) as pool:
        for _ in range(max(first.count, second.count)):
            if course.threads > 1 and work > 2 * least:
                other = pool.submit(next, steps[1], 0.0)
                work = next(steps[0], 0.0) + other.result()
            else:
                work = next(steps[0], 0.0) + next(steps[1], 0.0)
            budget.spend(work)
