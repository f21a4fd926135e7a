"""Proposals for rings, whose traces bound the blocks' norms: which blocks can share one, and what it costs."""

import math
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.transfer import tuning
from ttz.engines.transfer.proof.block_norms import MAX_TERM_BITS, Places, Ring, ring_norms
from ttz.engines.transfer.proof.layout import CellLayout
from ttz.engines.transfer.proof.matrices import Block
from ttz.engines.transfer.proof.second_order import Norms
from ttz.engines.transfer.sweep.blocks import BlockStore
from ttz.engines.transfer.sweep.sweep import OutOfWorkError


@dataclass(frozen=True)
class _Kind:
    """A ``block`` that stands for ``count`` like it, and the ``cores`` and ``places`` of its ring.

    ``repeats[k]`` counts the equal cores that directly follow core k.
    """

    block: Block
    count: int
    cores: list[np.ndarray]
    places: list[Places]
    repeats: list[int]

    def work(self, pairs: int, memory: float) -> float:
        """The sums along a run settle after about as many columns as the ring has rows."""
        shapes = [core.shape for core, rest in zip(self.cores, self.repeats, strict=True) if rest < 2 * pairs]
        return _ring_work(np.array(shapes), pairs, memory)


@dataclass(frozen=True)
class Rings:
    """A finished ring for each of the ``kinds`` of blocks; ``kind_of[b]`` is block b's. Most have 2 ``pairs`` rows."""

    matrices: BlockStore
    kinds: list[_Kind]
    kind_of: list[int]
    rings: dict[int, Ring]
    pairs: int

    def norms(self) -> Norms:
        return ring_norms(self.matrices, self.matrices.blocks(True), (self.rings[kind] for kind in self.kind_of))

    def log_product(self) -> float:
        """About the bound on ln Z that the product of the norms gives."""
        log2_product = sum(kind.count * self.rings[k].log2_norm(kind.block) for k, kind in enumerate(self.kinds))
        return math.log(2) * log2_product + self.matrices.constant

    def work_of(self, pairs: int, memory: float) -> float:
        """The work of going on to this length from the one before; infinite if it does not fit in ``memory``."""
        new = self._lengths(pairs).items() - self._lengths(pairs - 1).items()
        works = [self.kinds[k].work(length, memory) for k, length in new]
        return sum(works) if works else math.inf

    def longer(self, budget: Budget) -> "Rings":
        """With one more pair of rows."""
        rings = dict(self.rings)
        for k, pairs in self._lengths(self.pairs + 1).items():
            if k not in rings or pairs > rings[k].pairs:
                rings[k] = _summed(self.kinds[k], pairs, budget)
        return replace(self, rings=rings, pairs=self.pairs + 1)

    def _lengths(self, pairs: int) -> dict[int, int]:
        """A rare kind adds little slack, so its ring is shorter. The blocks at the ends are vectors, and have none."""
        most, ends = max(kind.count for kind in self.kinds), (self.kind_of[0], self.kind_of[-1])
        wanted = [pairs if 8 * kind.count > most else pairs // 2 for kind in self.kinds]
        return {k: 2 if k in ends else max(length, 2) for k, length in enumerate(wanted)} if pairs > 1 else {}


def shortest_rings(matrices: BlockStore, budget: Budget, most_kinds: int) -> Rings | None:
    """Rings of four rows. None if the blocks are of more kinds, up to a factor and to rounding, or are too large."""
    numbers: dict[bytes, int] = {}
    blocks: list[Block] = []
    kind_of = []
    for block in matrices.blocks(forward=True):
        shapes = np.array([core.shape for core in block.cores])
        entries = np.concatenate(block.cores, axis=None)
        sizes = shapes.prod(axis=1)
        entries /= np.repeat(np.maximum.reduceat(entries, sizes.cumsum() - sizes) + 1e-300, sizes)
        kind_of.append(numbers.setdefault(shapes.tobytes() + entries.astype(np.float32).tobytes(), len(numbers)))
        budget.spend((12 + len(block.cores)) * prices.CALL + 8 * len(entries) * prices.ENTRY)
        if len(numbers) > most_kinds:
            return None
        if len(numbers) > len(blocks):
            blocks.append(block)
    kinds = list(map(_kind_of, blocks, np.bincount(kind_of).tolist()))
    rings = Rings(matrices, kinds, kind_of, {}, 1)
    return rings.longer(budget) if rings.work_of(2, budget.memory / 2) < math.inf else None


def shortest_rings_work(cell_layout: CellLayout) -> float:
    """About the work of :func:`shortest_rings` where no two blocks are alike."""
    return _ring_work(cell_layout.shapes, 2, math.inf)


def _summed(kind: _Kind, pairs: int, budget: Budget) -> Ring:
    """Along a run of equal columns the sums soon grow by one factor. The rest of the run is then skipped."""
    ring, shapes = Ring(kind.cores, pairs, kind.places), np.array([core.shape for core in kind.cores])
    work = _ring_work(shapes, pairs) / len(shapes)
    while ring.columns < len(shapes):
        if budget.timed and budget.exhausted:
            raise OutOfWorkError(work * len(shapes))
        ring.advance()
        budget.spend(work)
        if (rest := kind.repeats[ring.columns - 1]) > 1:
            most, mean = ring.log2_growths()
            if (most - mean) * rest * kind.count <= 2 * pairs * tuning.SKIPPED_SLACK:
                ring.skip(rest)
    return ring


def _kind_of(block: Block, count: int) -> _Kind:
    """Neighbouring cores that are equal but for rounding are all replaced by their entrywise maximum."""
    cores: list[np.ndarray] = []
    places: list[Places] = []
    repeats: list[int] = []
    for _, members in groupby(block.cores, lambda core: (core.shape, core.astype(np.float32).tobytes())):
        run = list(members)
        core, own = _one_copy(np.max(run, axis=0))
        cores, places = cores + [core] * len(run), places + [own] * len(run)
        repeats += reversed(range(len(run)))
    return _Kind(block, count, cores, places, repeats)


def _one_copy(core: np.ndarray) -> tuple[np.ndarray, Places]:
    """The part of a core that acts, and its places. On a torus one front rests, and makes a copy for each state."""
    support = core.any(axis=(0, 3))
    if not support.all():
        patterns, copy_of = np.unique(support, axis=0, return_inverse=True)
        counts = np.bincount(copy_of.ravel())
        if (patterns.sum(axis=0) == 1).all() and np.ptp(counts) == np.ptp(patterns.sum(axis=1)) == 0:
            rows = np.argsort(copy_of.ravel(), kind="stable").reshape(len(patterns), -1)
            columns = np.nonzero(patterns)[1].reshape(len(patterns), -1)
            copies = core[:, rows[:, :, None], columns[:, None, :]]
            if np.allclose(copies, copies[:, :1], rtol=1e-9, atol=0):
                return copies.max(axis=1), (rows, columns)
    return core, (np.arange(core.shape[1])[None], np.arange(core.shape[2])[None])


def _ring_work(shapes: np.ndarray, pairs: int, memory: float = math.inf) -> float:
    """For cores of these shapes. Infinite if the ring cannot be summed, or not in ``memory``."""
    left, before, after, right = shapes.T.astype(float)
    states, bonds = before if before.sum() <= after.sum() else after, np.maximum(left, right) ** 2
    if 2 * pairs * np.log2(left * before * after * right).max() > MAX_TERM_BITS:
        return math.inf
    entries = bonds**pairs * states
    if 32 * (entries + (states * bonds) ** 2).max() > memory:
        return math.inf
    each = entries * (2 * states * bonds * prices.FLOP + 1.5 * prices.ENTRY) + 3 * prices.CALL
    return float((states * (pairs - 1) * each + (states * bonds) ** 2 * before * prices.ENTRY + 40 * prices.CALL).sum())
