"""The blocks as a sweep wants them: built a few at a time, and kept if there is room."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from ttz.engines.transfer.proof.layout import CellLayout
from ttz.engines.transfer.proof.matrices import Block, Matrices
from ttz.engines.transfer.proof.tables import WeightTables
from ttz.engines.transfer.sweep.norms import block_log_norms
from ttz.engines.transfer.sweep.symmetry import Orders, mirror_orders

Halved = dict[int, Callable[[np.ndarray], np.ndarray]]
"""For each stack that was split evenly: the way from the marginals of its second halves to those of its tables."""


class BlockStore(Matrices):
    """Matrices whose blocks are built in ``chunks``, and ``kept`` if a share of ``memory`` holds them all."""

    def __init__(
        self,
        cell_layout: CellLayout,
        tables: WeightTables,
        halved: Halved,
        memory: float,
        gauge: np.ndarray | None = None,
    ) -> None:
        super().__init__(cell_layout, tables, gauge)
        self.halved, self._memory = halved, memory
        entries = np.cumsum(cell_layout.shapes.prod(axis=1))[cell_layout.starts[1:] - 1]
        edges = [0, *(np.flatnonzero(np.diff(entries // min(1e6, memory / 400))) + 1).tolist(), cell_layout.n_blocks]
        self.chunks = list(map(range, edges, edges[1:]))
        self.kept = 8 * entries[-1] < min(memory / 4, 2e8)
        self._built: dict[range, list[Block]] = {}
        self._found: dict[str, Any] = {}

    def in_gauge(self, gauge: np.ndarray) -> "BlockStore":
        return BlockStore(self.layout, self.tables, self.halved, self._memory, gauge)

    def blocks(self, forward: bool) -> Iterator[Block]:
        """The blocks in the order of the cuts, or against it."""
        step = 1 if forward else -1
        for chunk in self.chunks[::step]:
            yield from self._chunk(chunk)[::step]

    def log_norms(self) -> np.ndarray:
        """A bound on the log of each block's spectral norm, for the published theorem. It is found once."""
        if "log_norms" not in self._found:
            self._found["log_norms"] = np.concatenate([block_log_norms(self._chunk(chunk)) for chunk in self.chunks])
        return self._found["log_norms"]

    def mirror_orders(self) -> list[Orders] | None:
        """How the product reads the same from both ends, so that one sweep serves for two; None if it does not."""
        if "mirror" not in self._found:
            pairs = zip(self.blocks(True), self.blocks(False), strict=True)
            self._found["mirror"] = mirror_orders(islice(pairs, (self.n_blocks + 1) // 2))
        return self._found["mirror"]

    def is_uniform(self) -> bool:
        """Whether it is a mirror image of blocks that repeat, as far as their norms tell."""
        if self.mirror_orders() is None:
            return False
        return 2 * len(np.unique(self.log_norms().round(9))) <= min(self.n_blocks - 4, 16)

    def _chunk(self, chunk: range) -> list[Block]:
        blocks = self._built.get(chunk) or self.build(chunk)
        if self.kept:
            self._built[chunk] = blocks
        return blocks
