"""The mean log weight of each state of a variable, given independent distributions of all the others.

Mean field, Gibbs sampling and greedy ascent all sweep over colour classes and ask for this field. They hold one column
of probabilities for each start or chain, in an order of rows that makes each class one block of memory.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse

from ttz.core import prices
from ttz.graph.colouring import colour, neighbours
from ttz.graph.distributions import unary_logs
from ttz.graph.local.maps import DenseMap, FieldMap, SparseMap, TableMap
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import split_by, state_offsets, state_rows
from ttz.models.mrf import FactorGroup

_LARGE_TABLE = 2048
"""From so many entries on, a table is used where it lies, and not copied for each of its variables."""
_DENSE_SHARE, _DENSE_ROWS = 1 / 8, 64
"""Pair tables make a dense matrix where they fill this share of one with at least so many rows."""
_MODERATE = 1e6
"""Up to this size, log weights may be subtracted from each other with no loss that matters to a search or a chain."""


@dataclass
class _Field:
    """The mean, for each state of a colour class, of the sum of some finite tables; up to a constant a variable."""

    size: int
    unary: np.ndarray
    maps: list[FieldMap] = field(default_factory=list)

    def __call__(self, q: np.ndarray) -> np.ndarray:
        total = np.empty((len(self.unary), q.shape[1]))
        total[...] = self.unary[:, None]
        for linear in self.maps:
            linear.add_to(total, q)
        return total.reshape(self.size, -1, q.shape[1])

    def add_sparse(self, matrix: scipy.sparse.csr_array, others: tuple[np.ndarray, ...] = ()) -> None:
        matrix.eliminate_zeros()
        if matrix.nnz:
            self.maps.append(SparseMap(matrix, others))


class ColourClass:
    """Variables of one ``colour`` with ``size`` states each. Their rows run state by state, not variable by variable.

    ``log_weights(q)`` is each state's mean log weight with the tables' zeros left out, and ``violations(q)`` the mean
    number of zeros that it meets, both shaped like ``of(q)``.
    """

    def __init__(self, rows: slice, colour: int, log_weights: _Field, violations: _Field, has_zeros: bool) -> None:
        self.rows, self.colour, self.size = rows, colour, log_weights.size
        self.log_weights, self.violations = log_weights, violations
        maps, states = log_weights.maps + violations.maps, (rows.stop - rows.start) * (1 + has_zeros)
        self.fixed_work = 12 * (1 + has_zeros) * prices.CALL + sum(linear.fixed_work for linear in maps)
        self.column_work = 5 * states * prices.ENTRY + sum(linear.column_work for linear in maps)
        self.column_entries = max((linear.column_entries for linear in maps), default=0)

    def of(self, q: np.ndarray) -> np.ndarray:
        """The class's part of ``q``, as a view of shape (states, variables, columns)."""
        return q[self.rows].reshape(self.size, -1, q.shape[1])

    def work(self, columns: int) -> float:
        """Nominal seconds to find the fields and renew the probabilities."""
        return self.fixed_work + columns * self.column_work


@dataclass(frozen=True)
class _RowOrder:
    """``order`` lists the graph's state rows class after class, and ``place`` is its inverse."""

    sizes: list[int]
    colours: list[int]
    rows: list[slice]
    class_of: np.ndarray
    order: np.ndarray
    place: np.ndarray


def setup_cost(graph: FactorGraph) -> tuple[float, float]:
    """The nominal seconds and the bytes that :class:`LocalFields` takes to build."""
    states, dense = int(graph.cardinalities.sum()), _has_dense_pairs(graph)
    links = sum(group.scopes.size * (group.scopes.shape[1] - 1) for group in graph.groups)
    work = (
        200 * prices.CALL + (6 * states + 5 * links) * prices.GATHER + 5 * min(graph.n_variables, links) * prices.STEP
    )
    work += 40 * min(links / (graph.n_variables + 1), graph.n_variables) * prices.CALL
    memory = 50.0 * states + 25 * links + 8 * dense * states**2
    for group in graph.groups:
        entries, zeros = group.tables.size, bool(group.tables.min() == -np.inf)
        work, memory = work + (2 + 6 * zeros) * entries * prices.ENTRY, memory + 17 * zeros * entries
        if _is_large(group):
            work += 15 * (1 + zeros) * group.scopes.size * prices.CALL
        elif group.tables.ndim == 3 and dense:
            work, memory = work + 2 * entries * prices.GATHER, memory + 8 * entries
        elif group.tables.ndim > 2:
            copies = group.scopes.shape[1] * entries
            work, memory = work + 3 * (1 + zeros) * copies * prices.GATHER, memory + 40 * copies
    return work, memory


class LocalFields:
    """A graph's tables, arranged for sweeps. ``q[order]`` turns the graph's rows into ours, ``q[place]`` back.

    ``moderate`` says that no finite log weight is so large that :meth:`means` loses its accuracy.
    """

    def __init__(self, graph: FactorGraph) -> None:
        self._offsets = state_offsets(graph.cardinalities)
        if "colour_classes" not in graph.plans:
            graph.plans["colour_classes"] = _row_order(graph, self._offsets)
        layout: _RowOrder = graph.plans["colour_classes"]
        self.order, self.place = layout.order, layout.place
        self.has_zeros = any(group.tables.min() == -np.inf for group in graph.groups)
        finite, zeros = graph, replace(graph, groups=())
        if self.has_zeros:
            finite = graph.with_tables([np.where(group.tables > -np.inf, group.tables, 0.0) for group in graph.groups])
            zeros = graph.with_tables([(group.tables == -np.inf).astype(float) for group in graph.groups])
        self.moderate = _is_moderate(finite)
        self._at_first_states = [_first_entries(finite), _first_entries(zeros)]
        fields = self._fields(finite, layout, _has_dense_pairs(graph)), self._fields(zeros, layout, False)
        self.blocks = [
            ColourClass(*own, self.has_zeros) for own in zip(layout.rows, layout.colours, *fields, strict=True)
        ]
        self._fixed_work = 4 * prices.CALL + sum(block.fixed_work for block in self.blocks)
        self.column_work = prices.ENTRY + sum(block.column_work for block in self.blocks)
        """Nominal seconds that each column adds to a sweep."""
        self.column_bytes = 8 * (8 * len(self.order) + max((b.column_entries for b in self.blocks), default=1))
        self.setup_work = setup_cost(graph)[0]

    def sweep_work(self, columns: int) -> float:
        """Nominal seconds of one sweep."""
        return self._fixed_work + columns * self.column_work

    def columns_within(self, memory: float) -> int:
        """How many columns fit at once, beside the tables; at least one."""
        return max(int(min(memory / 2 / self.column_bytes, 1e9)), 1)

    def means(self, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each column, the mean log weight with the zeros left out, and the mean number of zeros.

        Both are linear in each class, so one sweep from the first states to ``q`` adds them up.
        """
        logs, zeros = (np.full(q.shape[1], start) for start in self._at_first_states)
        moving = np.zeros_like(q)
        for block in self.blocks:
            block.of(moving)[0] = 1.0
        for block in self.blocks:
            change = block.of(q) - block.of(moving)
            logs += np.einsum("svc,svc->c", block.log_weights(moving), change)
            if self.has_zeros:
                zeros += np.einsum("svc,svc->c", block.violations(moving), change)
            moving[block.rows] = q[block.rows]
        return logs, zeros

    def _rows(self, variables: np.ndarray, size: int) -> np.ndarray:
        return self.place[state_rows(self._offsets, variables, size)]

    def _fields(self, graph: FactorGraph, layout: _RowOrder, dense: bool) -> list[_Field]:
        unary, pairs = unary_logs(graph)[self.order], _small_pairs(graph)
        fields = [_Field(size, unary[rows]) for size, rows in zip(layout.sizes, layout.rows, strict=True)]
        if pairs:
            (self._add_dense_pairs if dense else self._add_sparse_pairs)(pairs, fields, layout)
        for scopes, tables in _wide_factors(graph):
            for members in split_by(layout.class_of[scopes[:, 0]]):
                block = layout.class_of[scopes[members[0], 0]]
                fields[block].add_sparse(*self._wide_matrix(layout.rows[block], scopes[members], tables[members]))
        for group in filter(_is_large, graph.groups):
            for scope, table in zip(group.scopes, np.ascontiguousarray(group.tables), strict=True):
                rows = [self.place[self._offsets[v] : self._offsets[v + 1]] for v in scope]
                for axis, block in enumerate(layout.class_of[scope] if table.any() else ()):
                    fields[block].maps.append(TableMap(table, rows, axis, layout.rows[block].start))
        return fields

    def _add_sparse_pairs(self, groups: list[FactorGroup], fields: list[_Field], layout: _RowOrder) -> None:
        parts = []
        for group in groups:
            first, second = map(self._rows, group.scopes.T, group.tables.shape[1:])
            parts.append(np.broadcast_arrays(group.tables, first.T[:, :, None], second.T[:, None, :]))
        values, rows, columns = (np.concatenate(arrays, axis=None) for arrays in zip(*parts, strict=True))
        half = scipy.sparse.csr_array((values, (rows, columns)), shape=(len(self.order),) * 2)
        whole = half + half.T
        for own, span in zip(fields, layout.rows, strict=True):
            own.add_sparse(whole[span])

    def _add_dense_pairs(self, groups: list[FactorGroup], fields: list[_Field], layout: _RowOrder) -> None:
        """Each table is measured from its first row and column, so two binary layers make one matrix of weights."""
        count = len(self.order)
        unary, whole = np.zeros(count), np.zeros(count * count)
        for group in groups:
            tables = np.moveaxis(group.tables, 0, -1)
            first, second = (self._rows(v, d)[1:] for v, d in zip(group.scopes.T, tables.shape, strict=False))
            down, across = tables[1:, 0] - tables[0, 0], tables[0, 1:] - tables[0, 0]
            inner = (tables[1:, 1:] - tables[:1, 1:] - down[:, None]).ravel()
            unary += np.bincount(first.ravel(), down.ravel(), count)
            unary += np.bincount(second.ravel(), across.ravel(), count)
            np.add.at(whole, (first[:, None] * np.int64(count) + second).ravel(), inner)
            np.add.at(whole, (first[:, None] + second * np.int64(count)).ravel(), inner)
        for own, span in zip(fields, layout.rows, strict=True):
            own.unary += unary[span]
            targets = slice(len(own.unary) // own.size, None)
            matrix = whole.reshape(count, count)[span][targets]
            if len(used := np.flatnonzero(matrix.any(axis=0))):
                sources = slice(used[0], used[-1] + 1)
                own.maps.append(DenseMap(matrix[:, sources], targets, sources))

    def _wide_matrix(
        self, block: slice, scopes: np.ndarray, tables: np.ndarray
    ) -> tuple[scipy.sparse.csr_array, tuple[np.ndarray, ...]]:
        """The map by which factors of three and more variables act on their first variable."""
        own, *others = map(self._rows, scopes.T, tables.shape[1:])
        values = np.moveaxis(tables, 0, -1).reshape(len(own), -1, len(tables))
        width = values[0].size
        rows, columns = np.broadcast_arrays(own[:, None] - block.start, np.arange(width).reshape(values.shape[1:]))
        shape = (block.stop - block.start, width)
        return scipy.sparse.csr_array((values.ravel(), (rows.ravel(), columns.ravel())), shape), tuple(others)


def _is_large(group: FactorGroup) -> bool:
    return group.tables.ndim > 2 and group.tables[0].size >= _LARGE_TABLE


def _small_pairs(graph: FactorGraph) -> list[FactorGroup]:
    return [group for group in graph.groups if group.tables.ndim == 3 and not _is_large(group)]


def _is_moderate(graph: FactorGraph) -> bool:
    for group in graph.groups:
        lowest = group.tables.min()
        if lowest == -np.inf:
            lowest = group.tables.min(where=group.tables > -np.inf, initial=0.0)
        if max(-lowest, group.tables.max()) > _MODERATE:
            return False
    return True


def _has_dense_pairs(graph: FactorGraph) -> bool:
    states, entries = int(graph.cardinalities.sum()), sum(group.tables.size for group in _small_pairs(graph))
    return states >= _DENSE_ROWS and 2 * entries >= _DENSE_SHARE * states**2 and _is_moderate(graph)


def _first_entries(graph: FactorGraph) -> float:
    return float(sum(group.tables.reshape(len(group.tables), -1)[:, 0].sum() for group in graph.groups))


def _row_order(graph: FactorGraph, offsets: np.ndarray) -> _RowOrder:
    """The colour with the most joint states comes first."""
    counts = graph.cardinalities
    links = neighbours(graph.n_variables, (group.scopes for group in graph.groups))
    linked, colours = np.flatnonzero(np.diff(links.indptr)), np.zeros(graph.n_variables, dtype=np.int64)
    colours[linked] = colour(links if len(linked) == len(colours) else links[linked][:, linked])
    colours = np.argsort(np.argsort(-np.bincount(colours, np.log(counts)), kind="stable"))[colours]
    class_of, order = np.zeros(graph.n_variables, dtype=np.int64), np.zeros(offsets[-1], dtype=np.int64)
    sizes, own_colours, rows, start = [], [], [], 0
    for number, variables in enumerate(split_by(colours * (counts.max(initial=0) + 1) + counts)):
        sizes.append(int(counts[variables[0]]))
        own_colours.append(int(colours[variables[0]]))
        rows.append(slice(start, start := start + sizes[-1] * len(variables)))
        class_of[variables], order[rows[-1]] = number, state_rows(offsets, variables, sizes[-1]).ravel()
    place = np.empty(len(order), dtype=np.int32)
    place[order] = np.arange(len(order))
    return _RowOrder(sizes, own_colours, rows, class_of, order, place)


def _wide_factors(graph: FactorGraph) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each small factor of three or more variables once for each of them, with that one first, stacked by shape."""
    by_shape: dict[tuple[int, ...], list[tuple[np.ndarray, np.ndarray]]] = {}
    for group in graph.groups:
        shape = group.tables.shape[1:]
        for axis in range(len(shape) if len(shape) > 2 and not _is_large(group) else 0):
            axes = [axis, *sorted(set(range(len(shape))) - {axis}, key=shape.__getitem__)]
            tables = group.tables.transpose(0, *(a + 1 for a in axes))
            by_shape.setdefault(tables.shape[1:], []).append((group.scopes[:, axes], tables))
    for parts in by_shape.values():
        yield np.concatenate([scopes for scopes, _ in parts]), np.concatenate([tables for _, tables in parts])
