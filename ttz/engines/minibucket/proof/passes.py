"""One pass over a mini-bucket layout, which gives a bound on ln Z whatever is proposed for its split buckets."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import down, up
from ttz.engines.minibucket.proof.layout import BATCH_ENTRIES, BucketBatch, BucketLayout
from ttz.engines.minibucket.proof.rules import MAX_MAGNITUDE, Conditioning, Weighting
from ttz.graph.proof.bounds import log_counts, power_sum, table_tops, total_magnitude
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import in_tables, same_structure, state_offsets, structure

_INNER_ENTRIES = 1 << 10


class Elimination:
    """Bounds on ln Z of a graph's tables, from above (``side`` 1) or below (-1). See docs/proofs/wmb.md.

    Every table in the ``store`` has its largest entry at 0, so no sum cancels and rounding errors are relative. What
    was taken off goes to the bound's constant. Others may read the store, but not write to it.
    """

    def __init__(self, graph: FactorGraph, layout: BucketLayout, side: int) -> None:
        if not layout.complete or not same_structure(structure(layout.graph), graph) or side not in (1, -1):
            raise ValueError("the layout must eliminate all the tables of this graph, for side 1 or -1")
        self.graph, self.layout, self.side = graph, layout, side
        self.store, self.offsets = np.zeros(layout.store_size), state_offsets(graph.cardinalities)
        self._in_range = total_magnitude(graph) <= MAX_MAGNITUDE
        self._positive = all(group.tables.min() > -np.inf for group in graph.groups)
        free = log_counts(graph.cardinalities[~in_tables(graph)])
        self._constants, start = [np.array([free.upper if side > 0 else free.lower])], 0
        for group in graph.groups:
            where = slice(start, start := start + group.tables.size)
            self._constants.append(self._put(group.tables.reshape(len(group.tables), -1), where))

    def bound(self, propose: Callable[[int], Weighting | Conditioning], before: Callable[[BucketBatch], None]) -> float:
        """Eliminate round after round. Equation (2).

        ``propose(k)`` gives the rule for the split buckets of round ``k``. If the rule's conditions fail, the bound
        is infinite. ``before`` hears of each batch, and may raise to stop the pass.
        """
        if not self._in_range:
            return self.side * math.inf
        terms = self._terms = list(self._constants)
        for index, round_ in enumerate(self.layout.rounds):
            if len(round_.buckets):
                rule = propose(index)
                if not rule.holds(round_, self.offsets, self.side, self._positive):
                    return self.side * math.inf
                self.store[round_.shifts], constants = rule.shifts_and_constants(round_, self.offsets, self.side)
                terms += constants
            for batch in round_.batches:
                before(batch)
                if batch.split is None:
                    message = power_sum(self.table(batch), 1.0, len(batch.offsets), self.side)
                else:
                    message = rule.message(batch, self.table(batch), self.offsets, self.side)
                terms.append(self._put(message, batch.messages))
        check(terms is self._terms, "another pass has used the store meanwhile")
        return (up if self.side > 0 else down)(math.fsum(np.concatenate(terms).data))

    def table(self, batch: BucketBatch) -> np.ndarray:
        """The sum of the inputs, as (states of the variable eliminated, rows, states of the rest)."""
        total = None
        for positions in input_positions(batch, np.arange(len(batch.offsets))):
            entries = self.store.take(positions)
            part = entries[0] if len(entries) == 1 else entries.sum(axis=0)
            total = part if total is None else np.add(total, part, out=total)
        assert total is not None
        return total

    def _put(self, tables: np.ndarray, where: slice) -> np.ndarray:
        """Store each row of ``tables`` less its largest entry; returns those entries."""
        peaks = table_tops(tables)
        np.subtract(tables, np.where(peaks > -np.inf, peaks, 0.0)[:, None], out=self.store[where].reshape(tables.shape))
        return peaks


def input_positions(batch: BucketBatch, inputs: np.ndarray) -> Iterator[np.ndarray]:
    """Where the given inputs' entries lie in the store, as (some inputs, states, rows, states of the rest)."""
    middle, outer_grid, inner_grid = _grids(batch.shape[1:])
    states, rows = batch.shape[0], len(batch.variables)
    count = max(BATCH_ENTRIES // batch.entries, 1)
    for first in range(0, len(inputs), count):
        some = inputs[first : first + count]
        strides = batch.strides[some].reshape(len(some) * rows, -1).astype(float)  # exact, and BLAS multiplies them
        outer = (strides[:, 1 : 1 + middle] @ outer_grid).astype(np.intp).reshape(len(some), 1, rows, -1, 1)
        inner = (strides[:, 1 + middle :] @ inner_grid).astype(np.intp).reshape(len(some), 1, rows, 1, -1)
        bases = batch.offsets[some, None] + np.arange(states)[:, None] * batch.strides[some, None, :, 0]
        yield (bases[..., None, None] + outer + inner).reshape(len(some), states, rows, -1)


def _grids(shape: tuple[int, ...]) -> tuple[int, np.ndarray, np.ndarray]:
    """The number of outer axes, and the index grids of the outer and the inner axes."""
    middle = 0
    while middle < len(shape) - 1 and math.prod(shape[middle:]) > max(_INNER_ENTRIES, math.prod(shape[:middle]) * 8):
        middle += 1
    return middle, _grid(shape[:middle]), _grid(shape[middle:])


@lru_cache(maxsize=64)
def _grid(shape: tuple[int, ...]) -> np.ndarray:
    return np.indices(shape, dtype=float).reshape(len(shape), math.prod(shape))
