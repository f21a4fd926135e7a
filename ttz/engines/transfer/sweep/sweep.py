"""One sweep through the blocks: multiply, truncate, and cap the rank where a limit on the work demands it."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from ttz.core.budget import Budget, BudgetError
from ttz.engines.transfer import tuning
from ttz.engines.transfer.layout.sweep_layout import largest_rank, price
from ttz.engines.transfer.proof.matrices import Block
from ttz.engines.transfer.proof.train import Train
from ttz.engines.transfer.sweep.gauged import Gauged
from ttz.engines.transfer.sweep.guide import Guide
from ttz.engines.transfer.sweep.trains import rank_of
from ttz.engines.transfer.sweep.trend import FINEST, Trend

_GRACE = 0.05
"""Seconds by which any sweep may run over, so that a small model always gets its answer."""

_THREAD_WORK = 4e-4
"""Work per cell above which BLAS, which runs outside Python's lock, outweighs the interpreter."""

_CAPPED_WORK = 1.35
"""Where the cap on the rank binds, an SVD is added."""

_LARGE_PAD, _USELESS_PAD = 2.0, 40.0
"""Logs of a pad's norm over the train's at which a sweep is given up: if it lacks work, and in any case."""


class OutOfWorkError(BudgetError):
    """A sweep cannot reach its end within its limit, at any rank that is of use. It ``needed`` about so much work."""

    def __init__(self, needed: float = math.inf) -> None:
        super().__init__("one sweep takes more time than is left")
        self.needed = needed


class Limit(NamedTuple):
    """What a sweep may use: nominal seconds of counted ``work``, and ``seconds`` on the clock."""

    work: float
    seconds: float = math.inf

    @classmethod
    def within(cls, work: float, budget: Budget) -> "Limit":
        """A step's own limit, or what the budget has left if that is less."""
        return cls(work, budget.remaining) if budget.timed else cls(min(work, budget.remaining))

    def share(self, share: float) -> "Limit":
        return Limit(share * self.work, share * self.seconds)

    def side_by_side(self) -> "Limit":
        """For each of two sweeps that :func:`run_together`. On the clock, each sees the time of both."""
        return Limit(self.work / 2, self.seconds)


class Sweep:
    """Multiplies blocks from one end, and truncates each product to ``eps``, or to the rank that ``limit`` allows.

    Iterating advances ``train`` by one block and yields the work done. The ``guide`` has the direction, and the
    certificate if there is one. ``accuracies`` may give a truncation error for each block in turn, and then the sweep
    ends with them.

    Attributes
    ----------
    losses
        The relative error of each truncation.
    trains
        The train at every cut so far, while they take at most ``kept_bytes``; else None.
    capped, short_of_work
        Whether a cap on the rank has kept a truncation from its accuracy; and whether ``limit`` set that cap.
    """

    def __init__(
        self,
        gauged: Gauged,
        guide: Guide,
        eps: float,
        limit: Limit,
        accuracies: np.ndarray | None = None,
        kept_bytes: float = 0.0,
    ) -> None:
        self.gauged, self.guide, self.eps, self.limit = gauged, guide, eps, limit
        self.forward = guide.certificate.forward
        self.accuracies = [eps] * gauged.matrices.n_blocks if accuracies is None else accuracies.tolist()
        self.losses: list[float] = []
        self.trains: list[Train] | None = [self.train]
        self.rank, self.work, self.bytes = 1, 0.0, 0
        self.capped = self.short_of_work = False
        self._kept_bytes = kept_bytes
        self._costs = guide.costs(gauged.layout)[:: 1 if self.forward else -1][: len(self.accuracies)]
        self._costs[:, 0] += 0.0 if gauged.matrices.kept else gauged.layout.build_work / gauged.matrices.n_blocks

    @property
    def train(self) -> Train:
        return self.guide.certificate.train

    def trend(self) -> Trend:
        """What the blocks so far show of the ranks that other accuracies would need."""
        earlier, costs = self.gauged.trend, self._costs[: len(self.losses)].sum(axis=0).tolist()
        if not self.losses:
            return earlier
        fill = min(max((self.work - costs[0]) / (price(costs, self.rank) - costs[0]), 0.01), _CAPPED_WORK)
        return Trend(self.rank, max(self.losses), self.gauged.layout.full_rank, fill).after(earlier)

    def run(self, budget: Budget) -> Self:
        for work in self:
            budget.spend(work)
        return self

    def __iter__(self) -> Iterator[float]:
        ahead = self._costs_ahead()
        start, work_at_full_bonds = time.perf_counter(), 0.0
        blocks = islice(self.gauged.matrices.blocks(self.forward), len(self.accuracies))
        for b, (block, costs) in enumerate(zip(blocks, self._costs.tolist(), strict=True)):
            seconds = time.perf_counter() - start
            left = min(
                self._work_left(self.limit.work, self.work, ahead[b]),
                self._work_left(self.limit.seconds, seconds, ahead[b]),
            )
            # Prices assume that all bonds reach the cap. Few do on an irregular graph, and only in some blocks.
            cap = self._cap(ahead[b], left * (work_at_full_bonds + 0.02) / (self.work + 0.02))
            rank = self._advance(block, self.accuracies[b], cap)
            cubes = [len(core) ** 3 for core in self.train.cores]
            work = self.guide.repeats * price(costs, (sum(cubes) / max(len(cubes), 1)) ** (1 / 3))
            work *= _CAPPED_WORK if rank >= cap else 1.0
            self.work += work
            work_at_full_bonds += price(costs, rank)
            yield work

    def _costs_ahead(self) -> list[list[float]]:
        """For each block, the price of it and all after it, by its own rank. Coarser truncations need less rank."""
        ranks = (-np.log(np.clip(self.accuracies, FINEST, 0.3))[:, None]) ** np.array([0, 2, 3])
        flat, graded = (np.cumsum(costs[::-1], axis=0)[::-1] for costs in (self._costs, self._costs * ranks))
        return np.minimum(flat, graded / ranks).tolist()

    def _work_left(self, allowed: float, used: float, ahead: list[float]) -> float:
        """The counted work that the remaining blocks may plan with, under one limit of which so much is ``used``."""
        done = len(self.losses)
        # Aim to end a little early, so that a slow stretch costs some rank and not the whole sweep.
        left = max(0.85 * allowed - used, (allowed - used) / 2) * (self.work + 0.02) / (used + 0.02)
        if used > 1.1 * allowed + 2 * _GRACE or (done > 8 and ahead[0] > 3 * left + 4 * _GRACE):
            raise self._out_of_work()
        return _GRACE + (3 * left if used < 0.5 * allowed * done / len(self.accuracies) else left)

    def _cap(self, ahead: list[float], left: float) -> int:
        most, full = self.gauged.max_rank, self.gauged.layout.full_rank
        cap = largest_rank(partial(price, ahead), left, min(most, full))
        return most if cap == full else cap

    def _advance(self, block: Block, eps: float, cap: int) -> int:
        """Returns the new train's rank."""
        guide, wanted = self.guide, self.guide.accuracy(eps)
        self.losses.append(guide.advance(block, eps, max(cap - guide.pad_rank, (cap + 1) // 2)))
        rank = rank_of(self.train)
        self.rank = max(self.rank, rank)
        if self.trains is not None:
            self.bytes += sum(core.nbytes for core in self.train.cores)
            self.trains.append(self.train)
            if self.bytes > self._kept_bytes:
                self.trains, self.bytes = None, 0
        if rank >= cap - guide.pad_rank and self.losses[-1] > wanted:
            self.capped = True
            self.short_of_work |= cap < self.gauged.max_rank
        if self.short_of_work and (self.losses[-1] > guide.most_loss or guide.pad_share > _LARGE_PAD):
            raise self._out_of_work()
        if guide.pad_share > _USELESS_PAD:
            raise OutOfWorkError
        return rank

    def _out_of_work(self) -> OutOfWorkError:
        trend, costs = self.trend(), self._costs.sum(axis=0).tolist()
        rank = min(trend.rank_for(self.guide.accuracy(self.eps)), self.gauged.max_rank)
        return OutOfWorkError(trend.work(costs, rank))


def run_together(first: Sweep, second: Sweep, budget: Budget) -> None:
    """Advance two sweeps in step, on two threads where the matrices are large. The results are the same either way."""
    cell_layout, steps, work = first.gauged.layout.cells, (iter(first), iter(second)), 0.0
    least = _THREAD_WORK * len(cell_layout.shapes) / cell_layout.n_blocks
    with ThreadPoolExecutor(1) as pool:
        for _ in range(max(len(first.accuracies), len(second.accuracies))):
            if budget.threads > 1 and work > 2 * least:
                other = pool.submit(copy_context().run, lambda: next(steps[1], 0.0))
                work = next(steps[0], 0.0) + other.result()
            else:
                work = next(steps[0], 0.0) + next(steps[1], 0.0)
            budget.spend(work)


def kept_bytes(budget: Budget) -> float:
    """The size up to which a sweep's trains are kept for marginals and samples, though its own pass needs none."""
    return min(tuning.KEPT_BYTES, budget.memory / 8)
