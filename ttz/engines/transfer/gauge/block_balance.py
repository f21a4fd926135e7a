"""A gauge that keeps the blocks' norms small, as well as the mismatch.

Balancing the trains alone says nothing of the states that both sides find rare, and their weights can be far off. A
block may then magnify such a state by many orders, and with it any pad. Here each column's weights also level the
squared entries of the two blocks that meet at its cut.
"""

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.transfer import tuning
from ttz.engines.transfer.layout.sweep_layout import Layout
from ttz.engines.transfer.proof.matrices import GAUGE_BITS
from ttz.engines.transfer.sweep.passes import Pass
from ttz.engines.transfer.sweep.trains import closed
from ttz.engines.transfer.sweep.two_way import facing_trains

_LEAST_SHARE = 1e-30


class _Squares:
    """Walks along the cores of a TT-matrix, and rescales the states of its third axis in place, column by column."""

    def __init__(self, cores: list[np.ndarray]) -> None:
        self._ahead, gram = [], np.ones((1, 1))
        for core in reversed(cores):
            self._ahead.append((core, gram))
            gram = (core @ gram).reshape(len(core), -1) @ core.reshape(len(core), -1).T
            gram /= gram.trace() + 1e-300
        self._behind = np.ones((1, 1))

    def shares(self) -> np.ndarray:
        """Each state's share of the sum of the squared entries, at the next column that has several states."""
        while self._ahead[-1][0].shape[2] == 1:
            self.scale(np.ones(1))
        core, gram = self._ahead[-1]
        shares = np.maximum(np.einsum("aysb,aysb->s", self._weighed(core), core @ gram), 0.0)
        return shares / (shares.sum() + 1e-300)

    def scale(self, weights: np.ndarray) -> None:
        """Multiply that column's states by these weights, and go on."""
        core = self._ahead.pop()[0]
        core *= weights[:, None]
        gram = core.reshape(-1, core.shape[3]).T @ self._weighed(core).reshape(-1, core.shape[3])
        self._behind = gram / (gram.trace() + 1e-300)

    def _weighed(self, core: np.ndarray) -> np.ndarray:
        return (self._behind @ core.reshape(len(core), -1)).reshape(core.shape)


def block_balance_work(layout: Layout, rank: int) -> float:
    """The work of :func:`block_balanced` with trains of this rank."""
    left, before, after, right = layout.cells.shapes.T.astype(float)
    flops = 20 * (after * (before * left * right * np.maximum(left, right) + min(rank, layout.full_rank) ** 3)).sum()
    return tuning.BLOCK_BALANCE_TURNS * (100 * prices.CALL * len(left) + flops * prices.FLOP)


def block_balanced(found: Pass, budget: Budget) -> np.ndarray:
    """From a two-way pass: the column weights that minimise the product of all mismatches and Frobenius norms.

    The problem is convex in the logs of the weights, and is solved by coordinate descent.
    """
    matrices, (backward, forward) = found.gauged.matrices, found.sweeps
    blocks = [[core.copy() for core in block.cores] for block in matrices.blocks(forward=True)]
    lefts, rights = (
        [[core[:, None].copy() for core in closed(train)] for train in side]
        for side in facing_trains(backward, forward)
    )
    weights = [[np.ones(core.shape[2]) for core in cores if core.shape[2] > 1] for cores in blocks]
    cuts, work = list(range(1, len(blocks))), block_balance_work(found.gauged.layout, found.summary.rank)
    for _ in range(tuning.BLOCK_BALANCE_TURNS):
        for b in cuts if not (budget.timed and budget.exhausted) else ():
            before = _Squares(blocks[b - 1]), _Squares(lefts[b])
            after = _Squares([core.swapaxes(1, 2) for core in blocks[b]]), _Squares(rights[b])
            for column in weights[b - 1]:
                ours, theirs = (block.shares() + train.shares() + _LEAST_SHARE for block, train in (before, after))
                step = (theirs / ours) ** 0.25
                step /= step[(ours * theirs).argmax()]
                column *= step
                for earlier, later in zip(before, after, strict=True):
                    earlier.scale(step)
                    later.scale(1 / step)
        cuts.reverse()
        budget.spend(work / tuning.BLOCK_BALANCE_TURNS)
    columns = [column for row in weights for column in row]
    sizes = np.array([len(column) for column in columns])
    gauge = np.concatenate(columns) * (1.0 if matrices.gauge is None else matrices.gauge)
    return np.maximum(gauge / np.maximum.reduceat(gauge, sizes.cumsum() - sizes).repeat(sizes), 2.0**-GAUGE_BITS)
