"""Mini-buckets block by block, which needs little memory and narrows the interval with every second of work."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np

from ttz.core import prices
from ttz.core.budget import GRACE_BYTES, Budget, BudgetError
from ttz.core.proof.interval import Interval
from ttz.engines.minibucket.proof.blocks import BlockSplit
from ttz.engines.minibucket.steering.costs import check_memory, spend
from ttz.engines.minibucket.steering.ladder import RUNGS, Ladder, table_sizes
from ttz.graph.colouring import neighbours
from ttz.graph.costs import count_pairs
from ttz.graph.paths import banded_ranks
from ttz.graph.proof.factor_graph import FactorGraph

_BLOCK_TABLES = 200_000
_FEWEST_TABLES = 10_000
_BLOCKS_IN_MEMORY = 8
"""A block has between those numbers of tables, and so many blocks' lowest rungs would fit in memory."""
_NEGLIGIBLE_BESIDE_GAP = 0.1
"""The blocks' widths are not narrowed below this fraction of what splitting the graph has cost."""
_RUNG_BYTES = 450
"""About the memory, for each table of the graph, that the lowest rung needs to give its first bounds."""
_MOST_SPANNING = 0.05
"""A split is given up if a larger fraction of the tables joins two blocks."""
_MOST_NEIGHBOURS = 1000
_MOST_LINKS = 100
"""With more for each variable, any cut spans too many tables."""
_PAIR_WORK = 80 * prices.GATHER
_PAIR_BYTES = 45
_TABLE_WORK = 20 * prices.GATHER


def climb(ladder: Ladder, max_table: float) -> Iterator[float]:
    """Narrow the ladder's interval with tables of up to ``max_table`` entries.

    A large graph starts block by block, and stays so if the whole does not fit in memory.
    """
    graph, budget = ladder.graph, ladder.budget
    in_memory, blocks = budget.memory / _RUNG_BYTES, None
    block_tables = min(max(in_memory / _BLOCKS_IN_MEMORY, _FEWEST_TABLES), _BLOCK_TABLES)
    pairs = count_pairs(group.scopes for group in graph.groups)
    if graph.n_factors > 2 * block_tables and pairs < _MOST_LINKS * graph.n_variables:
        yield _PAIR_WORK * pairs
        with suppress(BudgetError):
            count = min(math.ceil(graph.n_factors / block_tables), graph.n_variables)
            blocks = BlockSplit(graph, _labels(graph, count, budget))
    by_blocks = blocks is not None and blocks.spanning <= _MOST_SPANNING * graph.n_factors and math.isfinite(blocks.gap)
    stays_split = by_blocks and graph.n_factors > in_memory
    if blocks is not None and by_blocks:
        with suppress(BudgetError):
            yield from climb_blocks(ladder, blocks, max_table if stays_split else None)
    if not stays_split:
        yield from ladder.climb(max_table)
    yield from ladder.find_state()


def climb_blocks(ladder: Ladder, blocks: BlockSplit, max_table: float | None) -> Iterator[float]:
    """Give every block its crude bounds, then one untuned pass, then each table size up to ``max_table``, if given."""
    parts = [Interval()] * len(blocks)
    tol = (_NEGLIGIBLE_BESIDE_GAP * blocks.gap + ladder.tol / 2) / len(blocks)
    sizes = table_sizes(blocks.cardinalities, max_table or RUNGS[0])
    for size, sweeps in [(0, 0), (sizes[0], 1), *((size, ladder.max_sweeps) for size in sizes if max_table)]:
        for block in range(len(blocks)):
            if ladder.finished or parts[block].width <= tol:
                continue
            yield _TABLE_WORK * ladder.graph.n_factors / len(blocks)
            graph = blocks.graph(block)
            spend(_TABLE_WORK * graph.n_factors, ladder.budget)
            part = Ladder(graph, ladder.budget, tol=tol, max_sweeps=sweeps)
            for work in chain(part.rung(size, search=False) if size else (), [0.0]):
                parts[block] &= part.estimate.interval
                whole = blocks.enclose(parts)
                ladder.tighten(whole.upper, 1, size=size)
                ladder.tighten(whole.lower, -1, "blocks")
                yield work


def _labels(graph: FactorGraph, count: int, budget: Budget) -> np.ndarray:
    """About ``count`` compact blocks: slabs along one sweep, each cut up along a sweep of its own."""
    pairs = graph.n_variables + count_pairs(g.scopes for g in graph.groups)
    check_memory(_PAIR_BYTES * pairs - GRACE_BYTES, budget)
    spend(_PAIR_WORK * pairs, budget)
    links, n = neighbours(graph.n_variables, (group.scopes for group in graph.groups)), graph.n_variables
    degrees = np.diff(links.indptr)
    if degrees.max() > _MOST_NEIGHBOURS:
        return np.arange(n) * count // n
    slabs = (banded_ranks(links) * math.isqrt(count) // n).astype(np.int32)
    links.data &= slabs[links.indices] == np.repeat(slabs, degrees)
    links.eliminate_zeros()
    return np.argsort(np.lexsort((banded_ranks(links), slabs))) * count // n
