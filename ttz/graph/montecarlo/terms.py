"""Each state's log weight given the other variables, as a sum of terms that 64 chains can evaluate at once.

A block of chains has a *mask* for each state of each variable, whose bits say which chains are in that state. A *term*
is a number that counts in the chains where some masks are all set. A clause, or the coupling of two spins, is one term
for each of its variables. A table that would need many terms is looked up chain by chain instead.
"""

import math
from typing import NamedTuple

import numpy as np

from ttz.core import prices
from ttz.graph.colouring import colour, neighbours
from ttz.graph.costs import linking_cost
from ttz.graph.montecarlo.flat import Flattened, as_stacks
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import state_offsets

_LARGE_TABLE = 2**14
"""A table with more entries is looked up where it lies."""
_LOOKUP_TERMS, _POSITION_TERMS = 60, 8
"""What a look-up costs, counted in terms: for each state of its variable, and for each state of the others."""
_MASK_TERMS = 0.6
"""The same, for each mask of a term that has several."""


class Terms(NamedTuple):
    """Sum ``2 * row`` is the log weight of a state's row, and sum ``2 * row + 1`` its number of zeros.

    Both are measured from the variable's first state. A zero's log weight is that of its table's least other entry.
    Terms with one mask are *pairs*, and the others are *wide*. Each ``starts`` array gives the
    ranges in the arrays after it: for each sum, wide term and variable. ``order`` is that of a sweep.
    """

    constants: np.ndarray
    pair_starts: np.ndarray
    pair_rows: np.ndarray
    pair_values: np.ndarray
    wide_starts: np.ndarray
    wide_values: np.ndarray
    row_starts: np.ndarray
    wide_rows: np.ndarray
    lookup_starts: np.ndarray
    lookup_links: np.ndarray
    order: np.ndarray


class _Part(NamedTuple):
    """Terms with equally many masks: each one's sum, value and rows."""

    sums: np.ndarray
    values: np.ndarray
    rows: np.ndarray


class Arranged(NamedTuple):
    """``terms``, with what the sampler needs to know about them.

    The first ``independent`` variables of the sweep share no table. ``first_entries`` has the two sums when all
    variables are in their first states. ``size`` is the cost of all sums, counted in pair terms.
    """

    terms: Terms
    independent: int
    first_entries: tuple[float, float]
    has_zeros: bool
    size: float


def arranging_cost(graph: FactorGraph) -> tuple[float, float]:
    """The nominal seconds and bytes of :func:`arrange`."""
    work, memory = linking_cost(group.scopes for group in graph.groups)
    work += 5 * prices.STEP * graph.n_variables + 4 * prices.GATHER * float(graph.cardinalities.sum())
    for group in graph.groups:
        arity, size = group.scopes.shape[1], group.tables[0].size
        copies = arity * group.tables.size * (size <= _LARGE_TABLE)
        work += 80 * arity * prices.CALL + 2 * copies * prices.GATHER + 4 * group.scopes.size * prices.SORT
        memory += 30 * copies + 2 * group.tables.size
    return work, memory + 80 * float(graph.cardinalities.sum())


def arrange(graph: FactorGraph, flattened: Flattened) -> Arranged:
    flat, parts, lookups = flattened.tables, [], [np.zeros(0, np.int64)]
    constants, first_link, size = np.zeros(2 * flat.offsets[-1]), 0, 0.0
    for group, stack in zip(graph.groups, as_stacks(flat.entries, graph), strict=True):
        shape, floors = stack.shape[1:], flat.floors[flat.link_tables[first_link] :][: len(stack)]
        for axis, states in enumerate(shape):
            lookup_size = _LOOKUP_TERMS * states + _POSITION_TERMS * (sum(shape) - states)
            looked_up = np.ones(len(stack), dtype=bool)
            if stack[0].size <= _LARGE_TABLE or len(shape) == 1:
                rows = np.moveaxis(flat.offsets[group.scopes], 1, 0)
                part, looked_up = _as_terms(stack, floors, rows, axis, lookup_size, constants)
                parts.append(part)
                size += len(part.sums) * _term_size(len(shape) - 1)
            lookups.append(first_link + len(shape) * np.flatnonzero(looked_up) + axis)
            size += lookup_size * len(lookups[-1])
        first_link += group.scopes.size
    links = np.concatenate(lookups)
    lookup_starts, by_variable = _ranges(flat.link_variables[links], graph.n_variables)
    order, independent = _sweep_order(graph)
    terms = Terms(
        constants.astype(np.float32),
        *_pairs([part for part in parts if part.rows.shape[1] == 1], len(constants)),
        *_wide([part for part in parts if part.rows.shape[1] > 1], len(constants)),
        lookup_starts,
        links[by_variable],
        order,
    )
    first = flat.entries[flat.table_starts[:-1]]
    first_entries = math.fsum(np.maximum(first, flat.floors)), float(np.count_nonzero(first == -np.inf))
    return Arranged(terms, independent, first_entries, bool(flat.entries.min(initial=0.0) == -np.inf), size)


def _term_size(masks: int) -> float:
    return 1 + _MASK_TERMS * masks * (masks > 1)


def _as_terms(
    stack: np.ndarray, floors: np.ndarray, rows: np.ndarray, axis: int, lookup_size: float, constants: np.ndarray
) -> tuple[_Part, np.ndarray]:
    """The tables' terms for the variable of ``axis``, and which tables are better looked up. Adds to ``constants``.

    ``rows`` has each axis's first rows. The median over the other variables' states is the constant, since it is the
    commonest value of a sparse table.
    """
    tables = np.moveaxis(stack, axis + 1, 1)
    other_shape, tables = tables.shape[2:], tables.reshape(*tables.shape[:2], 1, -1)
    zeros = tables == -np.inf
    if zeros.any():
        tables = np.concatenate([np.maximum(tables, floors[:, None, None, None]), zeros], axis=2)
    values = tables[:, 1:] - tables[:, :1]  # table, state, kind of sum, state of the others
    middle = (values.shape[3] - 1) // 2
    medians = np.partition(values, middle, axis=3)[..., middle] if middle else values[..., 0].copy()
    values -= medians[..., None]
    looked_up = np.count_nonzero(values, axis=(1, 2, 3)) * _term_size(len(other_shape)) > lookup_size
    values[looked_up] = medians[looked_up] = 0.0
    sums = 2 * (rows[axis][:, None, None] + np.arange(1, tables.shape[1])[:, None]) + np.arange(tables.shape[2])
    np.add.at(constants, sums, medians)
    table, state, kind, others = np.nonzero(values)
    other_rows = np.delete(rows, axis, axis=0)[:, table]
    if other_shape:
        other_rows += np.unravel_index(others, other_shape)
    return _Part(sums[table, state, kind], values[table, state, kind, others], other_rows.T), looked_up


def _ranges(owners: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each owner's items start once they are sorted, and the order that sorts them."""
    return state_offsets(np.bincount(owners, minlength=count)).astype(np.uint64), np.argsort(owners, kind="stable")


def _joined(arrays: list[np.ndarray], dtype: type) -> np.ndarray:
    return np.concatenate([np.zeros(0), *arrays], axis=None, dtype=dtype, casting="unsafe")


def _pairs(parts: list[_Part], n_sums: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts, order = _ranges(_joined([part.sums for part in parts], np.int64), n_sums)
    rows, values = _joined([p.rows for p in parts], np.uint32), _joined([p.values for p in parts], np.float32)
    return starts, rows[order], values[order]


def _wide(parts: list[_Part], n_sums: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    sums = _joined([part.sums for part in parts], np.int64)
    lengths = _joined([np.full(len(part.sums), part.rows.shape[1]) for part in parts], np.int64)
    starts, order = _ranges(sums, n_sums)
    rows = _joined([part.rows for part in parts], np.uint32)[np.argsort(np.repeat(sums, lengths), kind="stable")]
    values = _joined([part.values for part in parts], np.float32)[order]
    return starts, values, state_offsets(lengths[order]).astype(np.uint64), rows


def _sweep_order(graph: FactorGraph) -> tuple[np.ndarray, int]:
    """Colour by colour, so that the processor can overlap the updates. That with most joint states comes first."""
    counts = graph.cardinalities
    colours = colour(neighbours(graph.n_variables, (group.scopes for group in graph.groups)))
    colours = np.argsort(np.argsort(-np.bincount(colours, np.log(counts)), kind="stable"))[colours]
    free = np.flatnonzero(counts > 1)
    return free[np.argsort(colours[free], kind="stable")].astype(np.uint64), int((colours[free] == 0).sum())
