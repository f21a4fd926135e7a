"""Proposed orders and partitions, checked and laid out for elimination: equation (1) of docs/proofs/wmb.md.

Each round eliminates variables that share no table. All tables live in one flat array, the *store*: first the
graph's, then each round's cost shifts and messages. An input of a mini-bucket is an offset into the store with one
stride for each of the mini-bucket's axes, so mini-buckets of one shape run together however their inputs are laid out.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ttz.core.proof.checks import check
from ttz.graph.proof.factor_graph import FactorGraph

BATCH_ENTRIES = 1 << 16
"""Small mini-buckets run together up to about this many entries, which stay in the cache."""
MAX_BITS = 30
"""Strides are 32-bit integers, so no mini-bucket may have more than ``2**MAX_BITS`` entries."""


@dataclass(frozen=True)
class BucketBatch:
    """Mini-buckets with one shape and one number of inputs. Axis 0 is the variable eliminated.

    ``variables`` is (rows, axes), ``offsets`` (inputs, rows) and ``strides`` (inputs, rows, axes). The messages lie one
    after another from ``start``. Mini-buckets of split buckets have their numbers among the round's in ``split``, and
    their cost shift as the last input.
    """

    shape: tuple[int, ...]
    variables: np.ndarray
    offsets: np.ndarray
    strides: np.ndarray
    start: int
    split: np.ndarray | None

    @property
    def entries(self) -> int:
        return len(self.variables) * math.prod(self.shape)

    @property
    def messages(self) -> slice:
        return slice(self.start, self.start + self.entries // self.shape[0])


@dataclass(frozen=True)
class BucketRound:
    """Batches that do not depend on each other.

    The mini-buckets of split buckets come bucket after bucket: ``buckets`` numbers each one's bucket, and
    ``shift_sizes`` is the size of its cost shift, a table over the variables that its whole bucket shares.
    """

    batches: tuple[BucketBatch, ...]
    buckets: np.ndarray
    shift_sizes: np.ndarray
    shifts: slice


@dataclass(frozen=True)
class StoredTables:
    """Tables in the store: ``offset`` by table, and ``owner`` (sorted), ``variable`` and ``stride`` by axis."""

    offset: np.ndarray
    owner: np.ndarray
    variable: np.ndarray
    stride: np.ndarray

    @classmethod
    def from_scopes(cls, scopes: np.ndarray, shape: tuple[int, ...], start: int) -> "StoredTables":
        """Tables of one shape that lie one after another from ``start``."""
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        rows = np.arange(len(scopes))
        return cls(
            start + math.prod(shape) * rows, rows.repeat(len(shape)), scopes.ravel(), np.tile(strides, len(rows))
        )

    @classmethod
    def joined(cls, parts: list["StoredTables"]) -> "StoredTables":
        firsts = np.cumsum([0] + [len(part.offset) for part in parts])
        fields = [(p.offset, p.owner + first, p.variable, p.stride) for p, first in zip(parts, firsts, strict=False)]
        return cls(*(np.concatenate(arrays, dtype=np.int64) for arrays in zip(*fields, strict=True)))

    def where(self, chosen: np.ndarray) -> "StoredTables":
        axes = np.flatnonzero(chosen[self.owner])
        return StoredTables(
            self.offset[chosen], dense_numbers(self.owner[axes]), self.variable[axes], self.stride[axes]
        )

    def reordered(self, order: np.ndarray) -> "StoredTables":
        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        axes = np.argsort(place[self.owner], kind="stable")
        return StoredTables(self.offset[order], place[self.owner[axes]], self.variable[axes], self.stride[axes])


class BucketLayout:
    """The ``rounds`` of an elimination, added one at a time until no table is ``live``."""

    def __init__(self, graph: FactorGraph) -> None:
        self.graph, self.store_size = graph, 0
        self.rounds: list[BucketRound] = []
        parts = [StoredTables(*[np.zeros(0, dtype=np.int64)] * 4)]
        for group in graph.groups:
            parts.append(StoredTables.from_scopes(group.scopes, group.tables.shape[1:], self.store_size))
            self.store_size += group.tables.size
        self.first_message = self.store_size
        self.live = StoredTables.joined(parts)
        self._places = np.argsort(np.argsort(graph.cardinalities, kind="stable"))

    @property
    def complete(self) -> bool:
        return not len(self.live.offset)

    @property
    def n_splits(self) -> int:
        """The number of mini-buckets beyond one a bucket. With none, elimination is exact."""
        return sum(len(r.buckets) - int(r.buckets[-1]) - 1 for r in self.rounds if len(r.buckets))

    def add_round(self, pivots: np.ndarray, partition: Callable[[StoredTables, np.ndarray], np.ndarray]) -> BucketRound:
        """Each live table names one of its variables. Eliminate those that are named by all the tables that hold them.

        ``partition(tables, pivots)`` gets those tables, sorted by pivot, and numbers their mini-buckets from 0, bucket
        after bucket. Any such choices will do; anything else raises ``ValueError``.
        """
        check(pivots.dtype.kind in "iu", "pivots are numbers of variables")
        live = self.live
        named = live.variable == pivots[live.owner]
        waiting = np.zeros(self.graph.n_variables, dtype=bool)
        waiting[live.variable[~named]] = True
        if np.count_nonzero(named) != len(live.offset) or not (ready := ~waiting[pivots]).any():
            raise ValueError("each table must name one of its variables, and some variable be named by all its tables")
        picked = live.where(ready).reordered(np.argsort(pivots[ready], kind="stable"))
        pivots = np.sort(pivots[ready])
        mini = np.asarray(partition(picked, pivots), dtype=np.int64)
        _check_partition(pivots, mini)
        made = _lay_out(picked, pivots, mini, self.graph.cardinalities, self._places, self.store_size)
        sent = [StoredTables.from_scopes(b.variables[:, 1:], b.shape[1:], b.start) for b in made.batches if b.shape[1:]]
        self.live, self.store_size = StoredTables.joined([live.where(~ready), *sent]), made.batches[-1].messages.stop
        self.rounds.append(made)
        return made


def _check_partition(pivots: np.ndarray, mini: np.ndarray) -> None:
    if mini.shape == pivots.shape and 0 <= mini.min() <= mini.max() < len(mini):
        pivot_of = np.full(mini.max() + 1, -1)
        pivot_of[mini] = pivots
        if pivot_of[0] >= 0 and (np.diff(pivot_of) >= 0).all() and (pivot_of[mini] == pivots).all():
            return
    raise ValueError("mini-buckets must be numbered from 0 without gaps, bucket after bucket")


def _lay_out(
    tables: StoredTables, pivot: np.ndarray, mini: np.ndarray, cardinalities: np.ndarray, places: np.ndarray, start: int
) -> BucketRound:
    """Give the mini-buckets their axes, their cost shifts and their place in the store.

    After the pivot, axes go by ``places``, which sorts variables by state count so that few shapes occur.
    """
    span, owner = len(cardinalities) + 1, tables.owner
    order = np.where(tables.variable == pivot[owner], 0, 1 + places[tables.variable])
    keys, cell = np.unique(mini[owner] * span + order, return_inverse=True)
    cell_mini = keys // span
    cell_axis = np.arange(len(keys)) - np.flatnonzero(run_starts(cell_mini))[cell_mini]
    variables = np.zeros((cell_mini[-1] + 1, cell_axis.max() + 1), dtype=np.int32)
    variables[mini[owner], cell_axis[cell]] = tables.variable
    shapes = np.ones(variables.shape, dtype=np.int64)
    shapes[cell_mini, cell_axis] = cardinalities[variables[cell_mini, cell_axis]]
    if shapes.prod(axis=1, dtype=float).max() > 2**MAX_BITS:
        raise ValueError(f"a mini-bucket may have at most 2^{MAX_BITS} entries")

    bucket = dense_numbers(variables[:, 0])
    siblings = np.bincount(bucket)[bucket]
    split = np.flatnonzero(siblings > 1)
    cells = np.flatnonzero(siblings[cell_mini] > 1)
    _, slot, holders = np.unique(
        bucket[cell_mini[cells]] * span + keys[cells] % span, return_inverse=True, return_counts=True
    )
    cells = cells[holders[slot] == siblings[cell_mini[cells]]]
    shared = np.zeros(variables.shape, dtype=bool)
    shared[cell_mini[cells], cell_axis[cells]] = True
    shift_shapes = np.where(shared[split], shapes[split], 1)
    spans = np.cumprod(shift_shapes[:, ::-1], axis=1)[:, ::-1]
    sizes = spans[:, 0].copy()
    shifts = slice(start, start + int(sizes.sum()))

    strides = np.zeros((len(pivot) + len(split), variables.shape[1]), dtype=np.int32)
    strides[owner, cell_axis[cell]] = tables.stride
    strides[len(pivot) :] = shared[split] * spans // shift_shapes
    offsets = np.concatenate([tables.offset, start + np.cumsum(sizes) - sizes])
    reader = np.concatenate([mini, split])
    inputs, counts = np.argsort(reader, kind="stable"), np.bincount(reader)
    firsts = np.cumsum(counts) - counts
    batches, start = [], shifts.stop
    for rows, shape in _alike(shapes, 2 * counts + (siblings > 1)):
        read = inputs[firsts[rows] + np.arange(counts[rows[0]])[:, None]]
        numbers = np.searchsorted(split, rows) if siblings[rows[0]] > 1 else None
        axes = slice(len(shape))
        batches.append(BucketBatch(shape, variables[rows, axes], offsets[read], strides[read, axes], start, numbers))
        start = batches[-1].messages.stop
    return BucketRound(tuple(batches), dense_numbers(bucket[split]), sizes, shifts)


def _alike(shapes: np.ndarray, kinds: np.ndarray) -> Iterator[tuple[np.ndarray, tuple[int, ...]]]:
    """Rows with one shape (padded with ones) and one kind, a batch at a time."""
    order = np.lexsort((kinds, *shapes.T))
    changes = np.diff(shapes[order], axis=0).any(axis=1) | (np.diff(kinds[order]) != 0)
    for rows in np.split(order, np.flatnonzero(changes) + 1):
        shape = tuple(d for d in shapes[rows[0]].tolist() if d > 1)
        count = max(BATCH_ENTRIES // math.prod(shape), 1)
        for first in range(0, len(rows), count):
            yield rows[first : first + count], shape


def dense_numbers(labels: np.ndarray) -> np.ndarray:
    """Number the runs of equal labels from 0."""
    return np.cumsum(run_starts(labels)) - 1


def run_starts(labels: np.ndarray) -> np.ndarray:
    """Whether each label differs from the one before it."""
    starts = np.ones(len(labels), dtype=bool)
    np.not_equal(labels[1:], labels[:-1], out=starts[1:])
    return starts
