"""Mini-buckets block by block, which needs little memory and narrows the interval with every second of work."""

import math
from contextlib import suppress

import numpy as np

from ttz.core import prices
from ttz.core.budget import GRACE_BYTES, Budget, BudgetError
from ttz.core.proof.estimate import Estimate
from ttz.core.proof.interval import Interval
from ttz.engines.minibucket.proof.blocks import BlockSplit
from ttz.engines.minibucket.steering.costs import check_memory, spend
from ttz.engines.minibucket.steering.ladder import Ladder, table_sizes
from ttz.engines.minibucket.steering.orders import sweep_ranks
from ttz.graph.colouring import neighbours
from ttz.graph.proof.factor_graph import FactorGraph

_BLOCK_TABLES = 200_000
_FEWEST_TABLES = 10_000
_RUNG_BYTES = 450
_RUNG_WORK = 1000 * prices.GATHER
"""About the memory and work, for each table of the graph, that the lowest rung needs to give its first bounds."""
_MOST_SPANNING = 0.05
_MOST_NEIGHBOURS = 1000
_MOST_LINKS = 100
"""With more for each variable, any cut spans too many tables."""
_PAIR_WORK = 80 * prices.GATHER
_PAIR_BYTES = 45
_TABLE_WORK = 20 * prices.GATHER


def climb(ladder: Ladder, max_table: float) -> None:
    """Narrow the ladder's interval with tables of up to ``max_table`` entries: by blocks if the whole is too much."""
    graph, budget = ladder.graph, ladder.budget
    affordable = min(budget.memory / _RUNG_BYTES, budget.remaining / _RUNG_WORK)
    size = min(max(affordable / 8, _FEWEST_TABLES), _BLOCK_TABLES)
    links = sum(len(group.scopes) * math.comb(group.scopes.shape[1], 2) for group in graph.groups)
    if graph.n_factors > max(affordable, 2 * size) and links < _MOST_LINKS * graph.n_variables:
        with suppress(BudgetError):
            blocks = BlockSplit(
                graph, _labels(graph, min(math.ceil(graph.n_factors / size), graph.n_variables), budget)
            )
            if blocks.spanning <= _MOST_SPANNING * graph.n_factors and math.isfinite(blocks.gap):
                with suppress(BudgetError):
                    climb_blocks(ladder, blocks, max_table)
                ladder.find_state(math.inf)
                return
    ladder.climb(max_table)


def climb_blocks(ladder: Ladder, blocks: BlockSplit, max_table: float) -> None:
    """Give every block its crude bounds, then one untuned pass, then each table size in turn."""
    parts = [Interval()] * len(blocks)
    sizes = table_sizes(blocks.cardinalities, max_table)
    tol = (blocks.gap / 10 + ladder.tol / 2) / len(blocks)  # widths that are small beside the gap no longer count
    for size, sweeps in [(0, 0), (sizes[0], 1), *((size, ladder.max_sweeps) for size in sizes)]:
        for block in range(len(blocks)):

            def report(found: Estimate, block: int = block, size: int = size) -> None:
                parts[block] &= found.interval
                ladder.size, whole = size, blocks.enclose(parts)
                ladder.offer(whole.upper, 1)
                ladder.offer(whole.lower, -1, "blocks")

            if not ladder.finished and parts[block].width > tol:
                graph = blocks.graph(block)
                spend(_TABLE_WORK * graph.n_factors, ladder.budget)
                part = Ladder(graph, ladder.budget, block, report, tol=tol, max_sweeps=sweeps)
                if size:
                    part.rung(size, search=False)


def _labels(graph: FactorGraph, count: int, budget: Budget) -> np.ndarray:
    """About ``count`` compact blocks: slabs along one sweep, each cut up along a sweep of its own."""
    pairs = graph.n_variables + sum(len(g.scopes) * math.comb(g.scopes.shape[1], 2) for g in graph.groups)
    check_memory(_PAIR_BYTES * pairs - GRACE_BYTES, budget)
    spend(_PAIR_WORK * pairs, budget)
    links, n = neighbours(graph.n_variables, (group.scopes for group in graph.groups)), graph.n_variables
    degrees = np.diff(links.indptr)
    if degrees.max() > _MOST_NEIGHBOURS:
        return np.arange(n) * count // n
    slabs = (sweep_ranks(links) * math.isqrt(count) // n).astype(np.int32)
    links.data &= slabs[links.indices] == np.repeat(slabs, degrees)
    links.eliminate_zeros()
    return np.argsort(np.lexsort((sweep_ranks(links), slabs))) * count // n
