"""The order and partition of a mini-bucket elimination, by array operations: a million variables take seconds."""

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.minibucket.proof.layout import BucketLayout, StoredTables, dense_numbers, run_starts
from ttz.engines.minibucket.steering.costs import check_memory, spend
from ttz.engines.minibucket.steering.partition import partition
from ttz.graph.proof.factor_graph import FactorGraph

_ROUND_WORK = 200 * prices.CALL
_BATCH_WORK = 13 * prices.CALL
_LIVE_WORK = 8 * prices.GATHER
_PICKED_WORK = 5 * prices.SORT
_LIVE_BYTES = 120
_STORE_BYTES = 16
_SHIFT_BYTES = 8
_STATE_BYTES = 80
_TABLE_BYTES = 64


def plan_minibuckets(
    graph: FactorGraph, max_table: float | np.ndarray, ranks: np.ndarray, budget: Budget, *, adaptive: bool = False
) -> BucketLayout:
    """Plan to eliminate the variables by rising ``ranks``, a permutation, in tables of at most ``max_table`` entries.

    ``max_table`` may differ by the variable eliminated. With ``adaptive``, variables with few neighbours in the tables
    left go early, and ``ranks`` only breaks ties. Raises :class:`BudgetError` once work or memory runs out.
    """
    n, cardinalities = graph.n_variables, graph.cardinalities
    cells = n + sum(group.scopes.size for group in graph.groups)
    check_memory(_LIVE_BYTES * cells, budget)
    spend(2 * prices.GATHER * cells + 2 * prices.SORT * n, budget)
    layout, bits, by_rank = BucketLayout(graph), np.log2(cardinalities), np.argsort(ranks)
    limits = np.broadcast_to(np.log2(max_table) + 1e-9, n)

    def split(picked: StoredTables, pivots: np.ndarray) -> np.ndarray:
        spend(_PICKED_WORK * len(picked.owner), budget)
        return partition(dense_numbers(pivots), picked.owner, picked.variable, bits, limits[np.unique(pivots)], budget)

    kept, passing = _STATE_BYTES * float(cardinalities.sum()), 0.0
    while not layout.complete:
        spend(_ROUND_WORK + _LIVE_WORK * (len(layout.live.owner) + n / 8), budget)
        made = layout.add_round(by_rank[_first_ranks(layout.live, ranks, bits if adaptive else None)], split)
        spend(_BATCH_WORK * len(made.batches), budget)
        shift_entries = made.shifts.stop - made.shifts.start
        kept += _SHIFT_BYTES * shift_entries + sum(b.strides.nbytes + 4 * b.offsets.nbytes for b in made.batches)
        passing = max(passing, _TABLE_BYTES * max(shift_entries, *(batch.entries for batch in made.batches)))
        running = _STORE_BYTES * layout.store_size + passing
        check_memory(kept + max(running, _LIVE_BYTES * len(layout.live.owner)), budget)
    return layout


def _first_ranks(live: StoredTables, ranks: np.ndarray, bits: np.ndarray | None) -> np.ndarray:
    """For each table, the rank of its variable that goes first. With ``bits``, that is the one with least company."""
    starts, keys, n = np.flatnonzero(run_starts(live.owner)), ranks, len(ranks)
    if bits is not None:
        others = np.add.reduceat(bits[live.variable], starts)[live.owner] - bits[live.variable]
        keys = np.rint(np.bincount(live.variable, others, n)).astype(np.int64) * n + ranks
    return np.minimum.reduceat(keys[live.variable], starts) % n
