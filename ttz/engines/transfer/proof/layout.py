"""Tables dealt out to cells, and the check that the joined cells sum to Z. See docs/proofs/matrices.md."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array

from ttz.core.proof.checks import check
from ttz.engines.transfer.proof.cell import Wiring

MAX_TERM_BITS = 400


class CellKind(NamedTuple):
    """The ``cells`` of one wiring. For each, the row in its stack of every table, and the ``names`` of its labels."""

    wiring: Wiring
    cells: np.ndarray
    rows: np.ndarray
    names: np.ndarray


class CellLayout:
    """Cells for the stacks with these ``labels``. Raises ``NoProofError`` unless they meet the conditions of (M8).

    Cells are numbered block by block, left to right; block b has those from ``starts[b]`` to ``starts[b + 1]``.
    ``shapes[c]`` is the shape of core c.
    """

    def __init__(self, sizes: np.ndarray, labels: list[np.ndarray], starts: np.ndarray, kinds: list[CellKind]) -> None:
        self.sizes, self.labels, self.starts, self.kinds = sizes, labels, starts, kinds
        self.n_blocks = len(starts) - 1
        check(starts[0] == 0 and np.all(starts[1:] > starts[:-1]), "every block needs a cell")
        check(_is_permutation([kind.cells for kind in kinds], starts[-1]), "every cell needs one wiring")
        self.shapes = np.empty((starts[-1], 4), dtype=np.int64)
        for wiring, cells, rows, names in kinds:
            check(all(part.dtype.kind == "i" for part in (cells, rows, names)), "cells are given by integers")
            check(np.all(np.diff(cells) > 0) and names.shape == (len(cells), len(wiring.sizes)), "cells are muddled")
            check(names.min() >= 0 and np.all(sizes[names] == wiring.sizes), "a label has the wrong size")
            check(sorted(wiring.last_use) == list(range(len(wiring.sizes))), "a cell has an idle label")
            check(all(wiring.sizes[label] > 1 for label in wiring.outer), "a label on a side needs two states")
            check(wiring.term_bits <= MAX_TERM_BITS, "a core could overflow")
            self.shapes[cells] = wiring.shape
        self._check_tables()
        self._check_joins()

    def _check_tables(self) -> None:
        used: dict[int, list[np.ndarray]] = {s: [] for s in range(len(self.labels))}
        for wiring, _, rows, names in self.kinds:
            for t, (s, own) in enumerate(wiring.tables):
                check(np.array_equal(self.labels[s][rows[:, t]], names[:, own]), "a table has the wrong labels")
                used[s].append(rows[:, t])
        check(all(_is_permutation(used[s], len(self.labels[s])) for s in used), "every table must be in one cell")

    def _check_joins(self) -> None:
        """Number every label of every cell. Facing sides must agree, and must join all uses of one name."""
        names = np.concatenate([kind.names.ravel() for kind in self.kinds])
        (left, on_left), (before, on_before), (after, on_after), (right, on_right) = map(self._side, range(4))
        block = np.repeat(np.arange(self.n_blocks), np.diff(self.starts))
        check(np.array_equal(right + 1, left) and np.array_equal(block[right], block[left]), "a bond is loose")
        check(np.array_equal(block[after] + 1, block[before]), "a mode is loose")
        check(np.array_equal(np.diff(after) > 0, np.diff(before) > 0), "the columns of a cut differ on its sides")
        ends = np.append(on_right, on_after), np.append(on_left, on_before)
        check(np.array_equal(names[ends[0]], names[ends[1]]), "two different labels are joined")
        joins = csr_array((np.ones(len(ends[0])), ends), shape=(len(names), len(names)))
        check(np.bincount(names, minlength=len(self.sizes)).all(), "a label is never summed")
        check(csgraph.connected_components(joins, directed=False)[0] == len(self.sizes), "a label is summed twice")

    def _side(self, side: int) -> tuple[np.ndarray, np.ndarray]:
        """For each label on this side of any cell, in the order of the cells: its cell, and its number."""
        cells, numbers, start = [], [], 0
        for kind in self.kinds:
            own = kind.wiring.sides[side]
            cells.append(np.repeat(kind.cells, len(own)))
            numbers.append(start + np.arange(kind.names.size).reshape(kind.names.shape)[:, own].ravel())
            start += kind.names.size
        order = np.argsort(np.concatenate(cells), kind="stable")
        return np.concatenate(cells)[order], np.concatenate(numbers)[order]


def _is_permutation(parts: list[np.ndarray], count: int) -> bool:
    """Whether ``parts`` hold each of 0, ..., count - 1 exactly once."""
    return np.array_equal(np.sort(np.concatenate([np.zeros(0, dtype=np.int64), *parts])), np.arange(count))
