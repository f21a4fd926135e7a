"""Turn an elimination order into the layout of its mini-buckets, round by round.

A *round* eliminates variables that share no table. All of it is array operations, so a million variables take seconds.
"""

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.minibucket.proof.layout import BucketLayout, StoredTables, dense_numbers, run_starts
from ttz.engines.minibucket.steering.costs import BITS_TOLERANCE, check_memory, spend
from ttz.engines.minibucket.steering.partition import partition
from ttz.graph.proof.factor_graph import FactorGraph

# Estimates of the work of planning: for a round, a batch, an axis of a table that is left, and one that is eliminated.
_ROUND_WORK = 200 * prices.CALL
_BATCH_WORK = 13 * prices.CALL
_LIVE_AXIS_WORK = 8 * prices.GATHER
_ELIMINATED_AXIS_WORK = 5 * prices.SORT

# Estimates of memory: while planning, for an axis of a table that is left; and while tuning, for an entry of the store,
# an entry of a cost shift, a state of a variable, and an entry of the batch in hand.
_LIVE_AXIS_BYTES = 120
_STORE_BYTES = 16
_SHIFT_BYTES = 8
_STATE_BYTES = 80
_BATCH_ENTRY_BYTES = 64


def plan_minibuckets(
    graph: FactorGraph, max_table: float | np.ndarray, ranks: np.ndarray, budget: Budget, *, adaptive: bool = False
) -> BucketLayout:
    """The layout that eliminates the variables by rising ``ranks``, in tables of at most ``max_table`` entries.

    ``ranks`` is a permutation. ``max_table`` is one number, or one for each variable's bucket. With ``adaptive``,
    variables with few neighbours in the tables left go early, and ``ranks`` only breaks ties.

    Raises :class:`BudgetError` once planning runs out of work, or it is clear that the layout will not fit in memory.
    """
    n, cardinalities = graph.n_variables, graph.cardinalities
    n_axes = n + sum(group.scopes.size for group in graph.groups)
    check_memory(_LIVE_AXIS_BYTES * n_axes, budget)
    spend(2 * prices.GATHER * n_axes + 2 * prices.SORT * n, budget)
    layout, bits, order = BucketLayout(graph), np.log2(cardinalities), np.argsort(ranks)
    limits = np.broadcast_to(np.log2(max_table) + BITS_TOLERANCE, n)

    def split(tables: StoredTables, eliminated: np.ndarray) -> np.ndarray:
        """The mini-bucket of each of a round's tables, given the variable that each is eliminated with."""
        spend(_ELIMINATED_AXIS_WORK * len(tables.owner), budget)
        bucket_limits = limits[np.unique(eliminated)]
        return partition(dense_numbers(eliminated), tables.owner, tables.variable, bits, bucket_limits, budget)

    lasting_bytes, temporary_bytes = _STATE_BYTES * float(cardinalities.sum()), 0.0
    while not layout.complete:
        spend(_ROUND_WORK + _LIVE_AXIS_WORK * (len(layout.live.owner) + n / 8), budget)
        round_ = layout.add_round(order[_first_ranks(layout.live, ranks, bits if adaptive else None)], split)
        spend(_BATCH_WORK * len(round_.batches), budget)
        shift_entries = round_.shifts.stop - round_.shifts.start
        index_bytes = sum(batch.strides.nbytes + 4 * batch.offsets.nbytes for batch in round_.batches)
        lasting_bytes += _SHIFT_BYTES * shift_entries + index_bytes
        most_entries = max(shift_entries, *(batch.entries for batch in round_.batches))
        temporary_bytes = max(temporary_bytes, _BATCH_ENTRY_BYTES * most_entries)
        while_tuning = _STORE_BYTES * layout.store_size + temporary_bytes
        while_planning = _LIVE_AXIS_BYTES * len(layout.live.owner)
        check_memory(lasting_bytes + max(while_tuning, while_planning), budget)
    return layout


def _first_ranks(live: StoredTables, ranks: np.ndarray, bits: np.ndarray | None) -> np.ndarray:
    """For each table, the rank of its variable that is to be eliminated first.

    Without ``bits`` that is its least rank. With them, it is the variable whose neighbours have the fewest bits, summed
    over all its tables.
    """
    starts, keys, n = np.flatnonzero(run_starts(live.owner)), ranks, len(ranks)
    if bits is not None:
        other_bits = np.add.reduceat(bits[live.variable], starts)[live.owner] - bits[live.variable]
        keys = np.rint(np.bincount(live.variable, other_bits, n)).astype(np.int64) * n + ranks
    return np.minimum.reduceat(keys[live.variable], starts) % n
