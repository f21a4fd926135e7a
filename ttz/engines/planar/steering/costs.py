"""The nominal seconds and bytes of the planar engine's operations, in terms of the common prices."""

import math
from typing import NamedTuple, TypeVar

import numpy as np

from ttz.core.budget import Budget
from ttz.core.prices import CALL, ENTRY, FLOP, GATHER, SORT, STEP
from ttz.engines.planar import tuning
from ttz.engines.planar.steering.loops import is_compiled

Count = TypeVar("Count", float, np.ndarray)


class FrontPrices(NamedTuple):
    """A front of size f with p pivots costs ``per_front`` + f^2 (``per_entry`` + p ``per_flop``)."""

    per_front: float
    per_entry: float
    per_flop: float

    def of(self, size: Count, pivots: Count) -> Count:
        return self.per_front + size * size * (self.per_entry + pivots * self.per_flop)


def charge(budget: Budget, work: float) -> None:
    """Count ``work``, which is about to be done, or raise BudgetError if it does not fit."""
    budget.require("the planar engine's step", work)
    budget.spend(work)


def reading(entries: int, n_tables: int) -> float:
    return 200 * CALL + 10 * ENTRY * entries + 2 * SORT * n_tables


def planarity(n_edges: int) -> float:
    return 40 * CALL + n_edges * (8 * SORT if is_compiled(n_edges) else 80 * STEP)


def orientation(n_edges: int) -> float:
    """With the checks of the proof, and the places of the matrix's entries."""
    return 1000 * CALL + 25 * SORT * n_edges


def tree(size: int) -> float:
    """On a lattice, L has about 2 log2(size) entries for each unknown."""
    return 100 * CALL + size * (4 * SORT + 2 * math.log2(size + 1) * (GATHER if is_compiled(size) else STEP))


def minimum_degree(size: int) -> float:
    return 200 * CALL + size * 25 * SORT + tree(size)


def dissection(size: int) -> float:
    levels = math.log2(2 + size / tuning.LEAST_REGION)
    return (300 * CALL + 3 * GATHER * size * tuning.LANDMARKS**2) * levels + 40 * SORT * size + tree(size)


def layout(n_edges: int) -> float:
    """All that comes between the embedding and the first elimination."""
    return orientation(n_edges) + minimum_degree(n_edges)


INVERSE = FrontPrices(25 * CALL, 6 * ENTRY, 2 * FLOP)
"""The pass that bounds the inverse, which is in floats for either kind of number."""


def front_prices(limbs: int) -> FrontPrices:
    """Both passes."""
    own = (70 + 3 * limbs) * CALL, 12 * limbs * ENTRY, (2 + 2 * limbs**2) * FLOP
    return FrontPrices(*(a + b for a, b in zip(own, INVERSE, strict=True)))


def weights(count: int, limbs: int) -> float:
    return count * (40 + 6 * (limbs - 1) + limbs**2 / 8) * STEP


def whole_run(n_edges: int) -> float:
    """A rough forecast from the embedding to the end of one elimination in floats."""
    return planarity(n_edges) + layout(n_edges) + n_edges * (per_unknown(n_edges, 1) + 6 * CALL)


def pivot_loop_size(size: int, limbs: int) -> int:
    """The edges of a graph whose test of planarity takes the interpreter as long as the pivots of ``size`` unknowns."""
    return 100 * size * limbs**2


def per_unknown(size: int, limbs: int) -> float:
    """Choosing a pivot, and the passes over the entries, for one of ``size`` unknowns in all the part's matrices."""
    loop_size = pivot_loop_size(size, limbs)
    return 15 * SORT + (CALL * (limbs + limbs**2 / 16) if is_compiled(loop_size) else 1000 * STEP * limbs**2)


def memory(sizes: np.ndarray, pivots: np.ndarray, limbs: int) -> float:
    """The factor in floats, the sparse matrix, the waiting updates, and the copies of the largest front."""
    dense = 10 * float(sizes.max()) ** 2 + 40 * pivots.sum() + limbs * pivots.max()
    return float(10 * sizes @ pivots + 8 * limbs * dense + 1000 * len(sizes) + 300 * pivots.sum())


def layout_memory(n_edges: int) -> float:
    return 1200.0 * n_edges


def reading_memory(entries: int) -> float:
    return 80.0 * entries


def held(size: int) -> float:
    return 250.0 * size
