"""The blocks as a sweep wants them: built a few at a time, and kept if there is room."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ttz.engines.transfer.proof.layout import CellLayout
from ttz.engines.transfer.proof.matrices import Block, Matrices
from ttz.engines.transfer.proof.tables import WeightTables
from ttz.engines.transfer.sweep.norms import block_log_norms
from ttz.engines.transfer.sweep.symmetry import are_mirror_images


class BlockStore(Matrices):
    """Matrices whose blocks are built in ``chunks``, and ``kept`` if a share of ``memory`` holds them all.

    ``halved[s]`` flags the tables of stack s that were split evenly.
    """

    def __init__(
        self,
        layout: CellLayout,
        tables: WeightTables,
        halved: dict[int, np.ndarray],
        memory: float,
        gauge: np.ndarray | None = None,
    ) -> None:
        super().__init__(layout, tables, gauge)
        self.halved, self._memory = halved, memory
        entries = np.cumsum(layout.shapes.prod(axis=1))[layout.starts[1:] - 1]
        edges = [0, *(np.flatnonzero(np.diff(entries // min(1e6, memory / 400))) + 1).tolist(), layout.n_blocks]
        self.chunks = list(map(range, edges, edges[1:]))
        self.kept = 8 * entries[-1] < min(memory / 4, 2e8)
        self._built: dict[range, list[Block]] = {}

    def in_gauge(self, gauge: np.ndarray) -> "BlockStore":
        return BlockStore(self.layout, self.tables, self.halved, self._memory, gauge)

    def blocks(self, forward: bool) -> Iterator[Block]:
        """The blocks in the order of the cuts, or against it."""
        step = 1 if forward else -1
        for chunk in self.chunks[::step]:
            yield from self._chunk(chunk)[::step]

    @cached_property
    def log_norms(self) -> np.ndarray:
        """A bound on the log of each block's spectral norm, for the published theorem."""
        return np.concatenate([block_log_norms(self._chunk(chunk)) for chunk in self.chunks])

    @cached_property
    def is_mirror_image(self) -> bool:
        """Whether the product reads the same from both ends, so that one sweep serves for two."""
        pairs = zip(range((self.n_blocks + 1) // 2), self.blocks(True), self.blocks(False), strict=False)
        return all(are_mirror_images(ours, theirs) for _, ours, theirs in pairs)

    @property
    def is_uniform(self) -> bool:
        """Whether it is a mirror image of blocks that repeat, as far as their norms tell."""
        return self.is_mirror_image and 2 * len(np.unique(self.log_norms.round(9))) <= min(self.n_blocks - 4, 16)

    def _chunk(self, chunk: range) -> list[Block]:
        blocks = self._built.get(chunk) or self.build(chunk)
        if self.kept:
            self._built[chunk] = blocks
        return blocks
