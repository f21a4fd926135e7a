"""A graph's tables in a few flat arrays, which compiled loops can read."""

import math
from typing import NamedTuple

import numpy as np

from ttz.core import prices
from ttz.graph.proof.bounds import table_floors, table_tops
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import state_offsets

_GAP_BITS = 10
"""Entries that lie 2**10 times further below their table's peak than all other entries are moved up to that ratio."""
_RANGE_BITS = 60
"""No finite entry stays more than 2**60 below its peak, so that sums of them fit in single precision."""


class FlatTables(NamedTuple):
    """A *link* joins a table to one of its variables. Links are numbered table by table.

    The entry of table ``t`` at a state is at ``table_starts[t]`` plus, for each of its links, the variable's state
    times the link's stride. Variable ``v`` has the links ``by_variable[variable_starts[v] : variable_starts[v + 1]]``.
    ``floors`` has each table's least finite entry.
    """

    offsets: np.ndarray
    entries: np.ndarray
    floors: np.ndarray
    table_starts: np.ndarray
    link_starts: np.ndarray
    link_variables: np.ndarray
    link_strides: np.ndarray
    link_tables: np.ndarray
    variable_starts: np.ndarray
    by_variable: np.ndarray


class Flattened(NamedTuple):
    """Each table less its largest entry, so a state's log weight is ``peak`` plus its entries in ``tables``.

    If ``softened``, enormous entries were made smaller, and that holds only for states that avoid them.
    """

    tables: FlatTables
    peak: float
    softened: bool

    def typical_span(self) -> float:
        """The median range of a table's finite entries, among those that have any; else 1."""
        floors = self.tables.floors
        return -float(np.median(floors[floors < 0])) if floors.any() else 1.0

    def spans(self) -> np.ndarray:
        """For each variable, the sum of the ranges of its tables' finite entries."""
        flat = self.tables
        return np.bincount(flat.link_variables, -flat.floors[flat.link_tables], len(flat.offsets) - 1)


def as_stacks(entries: np.ndarray, graph: FactorGraph) -> list[np.ndarray]:
    """Views of an array with a number for each entry of each table, in the shapes of the graph's groups."""
    parts = np.split(entries, np.cumsum([group.tables.size for group in graph.groups], dtype=np.int64))
    return [part.reshape(group.tables.shape) for part, group in zip(parts, graph.groups, strict=False)]


def flattening_cost(graph: FactorGraph) -> tuple[float, float]:
    """The nominal seconds and bytes of :func:`flatten`."""
    entries, links = (sum(getattr(group, name).size for group in graph.groups) for name in ("tables", "scopes"))
    work = 30 * prices.CALL * (len(graph.groups) + 2) + 10 * prices.ENTRY * entries + prices.SORT * links
    return work, 12.0 * entries + 60 * links + 40 * float(graph.cardinalities.sum())


def flatten(graph: FactorGraph) -> Flattened:
    entries = np.empty(sum(group.tables.size for group in graph.groups))
    peak, sizes, arities, variables, strides = 0.0, [], [], [], []
    for group, stack in zip(graph.groups, as_stacks(entries, graph), strict=True):
        count, *shape = stack.shape
        stack[...] = group.tables
        tops = np.nan_to_num(table_tops(stack), neginf=0.0)
        peak += math.fsum(tops)
        stack -= tops.reshape(count, *[1] * len(shape))
        sizes.append(np.full(count, math.prod(shape)))
        arities.append(np.full(count, len(shape)))
        variables.append(group.scopes.ravel())
        strides.append(np.tile([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], count))
    link_variables, softened = _joined(variables), _soften(entries)
    floors = [np.nan_to_num(table_floors(stack), posinf=0.0) for stack in as_stacks(entries, graph)]
    tables = FlatTables(
        offsets=state_offsets(graph.cardinalities),
        entries=entries,
        floors=np.concatenate([np.zeros(0), *floors]),
        table_starts=state_offsets(_joined(sizes)),
        link_starts=state_offsets(_joined(arities)),
        link_variables=link_variables,
        link_strides=_joined(strides),
        link_tables=np.repeat(np.arange(graph.n_factors), _joined(arities)),
        variable_starts=state_offsets(np.bincount(link_variables, minlength=graph.n_variables)),
        by_variable=np.argsort(link_variables, kind="stable"),
    )
    return Flattened(tables, peak, softened)


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.int64), *arrays], dtype=np.int64)


def _soften(entries: np.ndarray) -> bool:
    """Close wide gaps between the entries' orders of magnitude, in place. Returns whether any entry has changed.

    The loops add and subtract entries, so one of -1e20 would wipe out those near -1. It still acts as a zero.
    """
    if entries.min(where=entries > -np.inf, initial=0.0) > -(2.0**_GAP_BITS):
        return False
    steep = np.flatnonzero((entries < -1) & (entries > -np.inf))
    exponents = np.frexp(entries[steep])[1]
    present = np.flatnonzero(np.bincount(exponents))
    wanted = np.minimum(np.cumsum(np.minimum(np.diff(present, prepend=0), _GAP_BITS)), _RANGE_BITS)
    if (wanted == present).all():
        return False
    entries[steep] = np.ldexp(entries[steep], (wanted - present)[np.searchsorted(present, exponents)])
    return True
