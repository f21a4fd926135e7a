"""Rings for the block-norm certificate: which blocks can share one, and how long it pays to make it."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.transfer.proof.block_norms import MAX_TERM_BITS, Places, Ring
from ttz.engines.transfer.proof.matrices import Block
from ttz.engines.transfer.sweep.blocks import BlockStore

_MOST_KINDS = 10


class Rings:
    """One ring for each kind of block. ``kinds[b]`` is that of block b."""

    def __init__(self, blocks: list[Block], kinds: list[int], budget: Budget) -> None:
        self._blocks, self.kinds, self._budget = blocks, kinds, budget
        self._active = [list(zip(*map(_one_copy, block.cores), strict=True)) for block in blocks]
        self._counts = np.bincount(kinds)
        self._rings: dict[int, Ring] = {}
        self.pairs = 1

    @property
    def for_blocks(self) -> list[Ring]:
        return [self._rings[kind] for kind in self.kinds]

    def log_norms(self) -> np.ndarray:
        """About the log of the bound on each block's norm."""
        each = [self._rings[kind].log2_norm(block) for kind, block in enumerate(self._blocks)]
        return math.log(2) * np.array(each)[self.kinds]

    def _lengths(self, pairs: int) -> dict[int, int]:
        """The rings to be made anew. A rare kind adds little slack, so its ring is shorter."""
        wanted = [pairs if 8 * count > len(self.kinds) and count > 1 else pairs // 2 for count in self._counts]
        return {
            kind: max(length, 2)
            for kind, length in enumerate(wanted)
            if kind not in self._rings or length > self._rings[kind].pairs
        }

    def price(self) -> float:
        """The work of :meth:`lengthen`; infinite if it does not fit in memory."""
        lengths = self._lengths(self.pairs + 1).items()
        return sum(_ring_work(self._active[kind][0], pairs, self._budget.memory / 2) for kind, pairs in lengths)

    def lengthen(self) -> None:
        self.pairs += 1
        for kind, pairs in self._lengths(self.pairs).items():
            cores, places = self._active[kind]
            ring, work = Ring(cores, pairs, places), _ring_work(cores, pairs, math.inf) / len(cores)
            for _ in cores:
                if self._budget.timed and self._budget.exhausted and kind in self._rings:
                    return
                ring.advance()
                self._budget.spend(work)
            self._rings[kind] = ring

    def lengthen_while_it_pays(self, slack: Callable[[], float], sweep_work: Callable[[float], float]) -> float:
        """Lengthen while that saves the sweeps more than it costs. Returns the slack, in nats, that is then left.

        The part of the slack that a longer ring removes falls with the square of its length.
        """
        found: list[float] = []
        while self.price() <= self._budget.remaining / 4 + 0.02:
            if len(found) > 1:
                pairs = self.pairs
                gain = (found[-2] - found[-1]) / ((pairs / (pairs - 1)) ** 2 - 1)
                now, soon = sweep_work(found[-1]), sweep_work(found[-1] - gain * (1 - (pairs / (pairs + 1)) ** 2))
                if sweep_work(found[-1] - gain) > 30 * self._budget.remaining + 1 or now - soon < self.price():
                    break
            self.lengthen()
            found.append(slack())
        return found[-1] if found else math.inf


def find_rings(matrices: BlockStore, budget: Budget) -> Rings | None:
    """None unless the blocks are of a few kinds, up to a factor and to rounding."""
    numbers: dict[bytes, int] = {}
    blocks: list[Block] = []
    kinds = []
    for block in matrices.blocks(forward=True):
        shapes = np.array([core.shape for core in block.cores])
        entries = np.concatenate([core.ravel() / (core.max() + 1e-300) for core in block.cores])
        kinds.append(numbers.setdefault(shapes.tobytes() + entries.astype(np.float32).tobytes(), len(numbers)))
        budget.spend(6 * len(block.cores) * prices.CALL + 5 * len(entries) * prices.ENTRY)
        if len(numbers) > len(blocks):
            blocks.append(block)
        if len(numbers) > _MOST_KINDS:
            return None
    return Rings(blocks, kinds, budget)


def _one_copy(core: np.ndarray) -> tuple[np.ndarray, Places]:
    """The part of a core that acts, and its places. On a torus one front rests, and makes a copy for each state."""
    support = core.any(axis=(0, 3))
    patterns, copy_of = np.unique(support, axis=0, return_inverse=True)
    counts = np.bincount(copy_of.ravel())
    if (patterns.sum(axis=0) == 1).all() and np.ptp(counts) == np.ptp(patterns.sum(axis=1)) == 0:
        rows = np.argsort(copy_of.ravel(), kind="stable").reshape(len(patterns), -1)
        columns = np.nonzero(patterns)[1].reshape(len(patterns), -1)
        copies = core[:, rows[:, :, None], columns[:, None, :]]
        if np.allclose(copies, copies[:, :1], rtol=1e-9, atol=0):
            return copies.max(axis=1), (rows, columns)
    return core, (np.arange(core.shape[1])[None], np.arange(core.shape[2])[None])


def _ring_work(cores: Sequence[np.ndarray], pairs: int, memory: float) -> float:
    left, before, after, right = np.array([core.shape for core in cores], dtype=float).T
    states, bonds = before if before.sum() <= after.sum() else after, np.maximum(left, right) ** 2
    if 2 * pairs * np.log2(left * before * after * right).max() > MAX_TERM_BITS:
        return math.inf
    entries = bonds**pairs * states
    if 32 * (entries + (states * bonds) ** 2).max() > memory:
        return math.inf
    each = entries * (2 * states * bonds * prices.FLOP + 1.5 * prices.ENTRY) + 3 * prices.CALL
    return float((states * (pairs - 1) * each + (states * bonds) ** 2 * before * prices.ENTRY + 15 * prices.CALL).sum())
