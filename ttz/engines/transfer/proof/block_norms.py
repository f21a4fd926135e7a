"""Bounds on the blocks' spectral norms, for the second-order certificate: docs/proofs/guarantee.md, (15) to (17).

A block's spectral norm is at most a root of the trace of a ring of its copies. That trace is summed exactly, along the
row, so its cost grows with the ring and only linearly with the width.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import SLACK
from ttz.engines.transfer.proof.matrices import Block, Matrices
from ttz.engines.transfer.proof.second_order import Norms
from ttz.tt.proof.residual import TINY

MAX_TERM_BITS = 150
"""With at most 2**150 terms in a column's sums, ``TINY`` covers their underflow and the cores' own error."""

_LEAST_RATIO = 2.0**-10


Places = tuple[np.ndarray, np.ndarray]
"""For each of several copies of a core, its rows and its columns in a larger one."""


def side_by_side(core: np.ndarray, places: Places) -> np.ndarray:
    """A core that holds copies of this one in disjoint rows and columns. That changes no spectral norm."""
    rows, columns = places
    check(all(np.array_equal(np.sort(part, axis=None), np.arange(part.size)) for part in places), "copies overlap")
    check(rows.shape[1:] + columns.shape[1:] == core.shape[1:3] and len(rows) == len(columns), "copies do not fit")
    whole = np.zeros((len(core), rows.size, columns.size, core.shape[3]))
    whole[:, rows[:, :, None], columns[:, None, :]] = core[:, None]
    return whole


class Ring:
    """The trace of (A A^T)**``pairs`` for the TT-matrix A with these ``cores``, summed one column at a time.

    It bounds the norm of any block that lies below a multiple of these cores, each copied to its ``places``.
    """

    def __init__(self, cores: Sequence[np.ndarray], pairs: int, places: Sequence[Places]) -> None:
        cores = [np.asarray(core, float) + 0.0 for core in cores]  # our own copies, with no -0.0 to divide by
        pairs = int(pairs)  # a narrow NumPy integer would wrap round
        check(pairs >= 2 and cores[0].shape[0] == cores[-1].shape[3] == 1, "the ring is malformed")
        check(all(core.min() >= 0 and core.max() <= 1 for core in cores), "a core of the ring is out of range")
        check(all(2 * pairs * math.log2(core.size) <= MAX_TERM_BITS for core in cores), "the ring is too long")
        self.cores, self.pairs, self.columns = cores, pairs, 0
        self._whole = [side_by_side(*each) for each in zip(cores, places, strict=True)]
        self._flipped = sum(core.shape[2] for core in cores) < sum(core.shape[1] for core in cores)
        self._sums, self._exponent = np.ones(1), 0.0
        self._before: tuple[np.ndarray, int] | None = None
        """The sums before the last column, and the power of two by which that column's were scaled down."""

    def advance(self) -> None:
        """Sum over the next column, (15). The sums have an entry for each joint state of all the copies' bonds."""
        core = self.cores[self.columns].swapaxes(1, 2) if self._flipped else self.cores[self.columns]
        bonds, states = len(core) ** 2, core.shape[1]
        # A A^T of one column: its state on one side; its state on the other with two left bonds; two right bonds.
        link = np.einsum("amnb,cknd->kmacbd", core, core).reshape(states, states * bonds, -1)
        total = TINY
        for first in range(states):  # each product takes a pair of bonds off the front, and puts the new pair last
            sums = self._sums.reshape(bonds, -1).T @ link[:, first * bonds : (first + 1) * bonds]
            for _ in range(self.pairs - 2):
                sums = sums.reshape(states * bonds, -1).T @ link
            total = total + sums.reshape(states * bonds, -1).T @ link[first]
        shift = math.frexp(np.max(total))[1]
        self._before = self._sums, shift
        self._sums, self._exponent = np.ldexp(total, -shift).ravel(), self._exponent + shift
        self.columns += 1

    def log2_growths(self) -> tuple[float, float]:
        """The base-2 logs of the most by which the last column made a sum grow, and of the growth of their total."""
        assert self._before is not None
        before, shift = self._before
        check(before.shape == self._sums.shape, "the column's two bonds differ")
        return math.log2(np.max(self._sums / before)) + shift, math.log2(self._sums.sum() / before.sum()) + shift

    def skip(self, count: int) -> None:
        """Pass so many columns that equal the last one summed, without summing them, (17)."""
        last, following = self.cores[self.columns - 1], self.cores[self.columns : self.columns + count]
        is_run = len(following) == count and all(np.array_equal(core, last) for core in following)
        check(self._before is not None and is_run, "the columns do not repeat")
        self._exponent += count * self.log2_growths()[0]
        self.columns += count

    def log2_norm(self, block: Block) -> float:
        """A bound on the base-2 log of the block's norm, (16); infinite unless multiples of our cores lie above its."""
        if self.columns < len(self.cores) or [c.shape for c in block.cores] != [c.shape for c in self._whole]:
            return math.inf
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            pairs = zip(block.cores, self._whole, strict=True)
            ratios = [np.max(its / ours, where=its > 0, initial=_LEAST_RATIO) for its, ours in pairs]
        root = (math.log2(self._sums.item()) + self._exponent) / (2 * self.pairs)
        return root + math.fsum(np.log2(ratios)) + block.exponent + math.log2(SLACK)


def ring_norms(matrices: Matrices, blocks: Iterable[Block], rings: Iterable[Ring | None]) -> Norms:
    """Bounds on these blocks of the matrices, each from the ring that is proposed for it, if any."""
    found = {}
    for block, ring in zip(blocks, rings, strict=True):
        assert block.origin is not None
        token, number = block.origin
        check(token is matrices.token, "a block is of other matrices")
        found[number] = math.inf if ring is None else ring.log2_norm(block)
    return Norms(matrices.token, found)
