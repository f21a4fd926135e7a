"""One sweep through the blocks: multiply, round, and keep to a share of the budget."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from ttz.floats import SLACK
from ttz.transfer.entrywise import POINT, EntryBound, NoEnclosureError, covers_of
from ttz.transfer.matrices import Block, Matrices
from ttz.transfer.plan import Plan, largest_rank, price
from ttz.transfer.train import Train
from ttz.tt.factorise import singular_basis
from ttz.tt.product import Metric, Product, Site, multiply
from ttz.tt.residual import NormBound

_GRACE = 0.05
"""Seconds by which any sweep may run over, so that a small model always gets its answer."""


class OutOfWorkError(Exception):
    """A sweep cannot reach its end within its allowance, at any rank that is of use."""

    def __str__(self) -> str:
        return "one sweep takes more time than is left"


@dataclass(frozen=True)
class Course:
    """What the sweeps of one pass share. With ``timed``, allowances are on the clock, else in counted work."""

    plan: Plan
    matrices: Matrices
    max_rank: int
    timed: bool


class Sweep:
    """Multiplies ``count`` blocks from one end, rounding to ``eps``, at the highest rank that ``allowance`` pays for.

    Iterating advances ``train`` by one block and yields the work done. ``losses`` has each rounding's relative error.
    """

    weight = 1.0
    """The cost beside that of a sweep with no certificate."""
    repeats = 1.0
    """What the last block cost, beside one try."""

    def __init__(self, course: Course, forward: bool, eps: float, allowance: float, count: int | None = None) -> None:
        self.course, self.forward, self.eps, self.allowance = course, forward, eps, allowance
        self.count = course.plan.layout.n_blocks if count is None else count
        self.train = Train.one()
        self.losses: list[float] = []
        self.log_norms = 0.0
        """The sum of the logs of the blocks' norms."""
        self.works: list[float] = []
        self.rank, self.used, self.cap = 1, 0.0, course.max_rank
        self.starved = False
        """Whether the allowance, and not ``eps`` or ``max_rank``, decided some rank."""
        self.capped = False

    def __iter__(self) -> Iterator[float]:
        if self.losses:  # a later pass may use a finished sweep again
            return
        plan, matrices = self.course.plan, self.course.matrices
        costs = self.weight * plan.costs[:: 1 if self.forward else -1][: self.count]
        costs[:, 0] += 0.0 if matrices.kept else plan.build_work / len(plan.costs)
        ahead = np.cumsum(costs[::-1], axis=0)[::-1].tolist()
        start, counted, if_level = time.perf_counter(), 0.0, 0.0
        for b, block in enumerate(islice(matrices.blocks(self.forward), self.count)):
            self.used = time.perf_counter() - start if self.course.timed else counted
            left = (self.allowance - self.used) * (counted + 0.02) / (self.used + 0.02) + _GRACE
            if self.used > 1.05 * self.allowance + _GRACE or (b > 8 and ahead[b][0] > 2 * left):
                raise OutOfWorkError
            # Prices assume that all bonds reach the cap. Few do on an irregular graph, and only in some blocks.
            left *= (if_level + 0.02) / (counted + 0.02)
            left *= 3 if self.used < 0.5 * self.allowance * b / self.count else 1
            self.cap = largest_rank(partial(price, ahead[b]), left, min(self.course.max_rank, plan.full_rank))
            self.cap = self.course.max_rank if self.cap == plan.full_rank else self.cap
            self._advance(block)
            cubes = [len(core) ** 3 for core in self.train.cores]
            work = self.repeats * price(costs[b].tolist(), (sum(cubes) / max(len(cubes), 1)) ** (1 / 3))
            counted, if_level = counted + work, if_level + price(costs[b].tolist(), self.train.rank)
            self.works.append(work)
            yield work

    def _advance(self, block: Block) -> None:
        product = self._multiply(self.train.sites(block, self.forward), self.train.exponent + block.exponent)
        exponent = self.train.exponent + block.exponent + product.exponent
        self.train = Train(product.cores, product.tail, exponent, not self.train.mirrored)
        self.losses.append(product.loss)
        self.log_norms += block.log_norm
        self.rank = max(self.rank, self.train.rank)
        if self.train.rank >= self.cap and product.loss > self.eps:
            self.capped = True
            self.starved |= self.cap < self.course.max_rank

    def _multiply(self, sites: list[Site], exponent: int) -> Product:
        return multiply(sites, self.train.tail, Metric(sites), self.eps, self.cap)


class NormSweep(Sweep):
    """Also bounds, for each block, the norm of the exact product and of its residual, as base-2 logs."""

    weight = 1.6

    def __init__(self, course: Course, forward: bool, eps: float, allowance: float) -> None:
        super().__init__(course, forward, eps, allowance)
        self.log2_errors: list[float] = []
        self.log2_sizes: list[float] = []

    @property
    def noise(self) -> float:
        """The typical relative residual that floating point, and not truncation, accounts for; or 0 if that is hidden."""
        excess = np.median(np.exp2(np.subtract(self.log2_errors, self.log2_sizes)) - 1.1 * np.array(self.losses))
        return min(max(float(excess), 0.0), 1e-11)

    def _multiply(self, sites: list[Site], exponent: int) -> Product:
        bound = NormBound(sites)
        product = multiply(sites, self.train.tail, bound, self.eps, self.cap)
        error, size = bound.log2_bounds(product)
        self.log2_errors.append(error + exponent + product.exponent)
        self.log2_sizes.append(size + exponent + product.exponent)
        return product


class PaddedSweep(NormSweep):
    """Adds each residual's norm to every entry, so that the train stays above the exact product entry by entry."""

    def _advance(self, block: Block) -> None:
        self.cap = max(self.cap - 1, 1)
        super()._advance(block)
        self.starved &= self.cap + 1 < self.course.max_rank
        if self.starved and self.losses[-1] > 10 * 2 ** (-min(self.course.plan.cut_bits, 100) / 2):
            raise OutOfWorkError  # the padding would swamp the train
        if len(self.losses) < self.count:
            self.train = self.train.padded(self.log2_errors[-1] + math.log2(SLACK))


class EntrySweep(Sweep):
    """Bounds the relative change of every entry: ``log_change`` in all. Raises ``NoEnclosureError`` if it cannot.

    Where the covers prove too coarse, the block is done again with more boxes.
    """

    weight = 3.5
    _BOXES = (8, 64, 256)
    _REPEATS = (1.0, 4.0, 8.0)

    def __init__(self, course: Course, forward: bool, eps: float, allowance: float) -> None:
        super().__init__(course, forward, eps, allowance)
        self.log_change = 0.0
        self._covers = [POINT]

    def _multiply(self, sites: list[Site], exponent: int) -> Product:
        for attempt, boxes in enumerate(self._BOXES):
            self.repeats = self._REPEATS[attempt]
            try:
                if attempt:
                    self._covers = covers_of(self.train.cores, boxes)
                bound = EntryBound(sites, self._covers, boxes)
                product = multiply(sites, self.train.tail, bound, self.eps, self.cap, singular_basis)
            except NoEnclosureError:
                continue
            self._covers = bound.covers
            self.log_change += bound.log_change
            return product
        raise NoEnclosureError
