"""Treat log weights such as -1e30 as zeros, where an allowed state proves that this changes nothing."""

import math

import numpy as np

from ttz.core.proof.floats import SLACK, UNIT, up
from ttz.graph.proof.bounds import require_state, table_floors, table_tops
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import entries_at
from ttz.graph.reduce.proof.ledger import STEEP


def without_negligible(graph: FactorGraph, state: np.ndarray) -> FactorGraph:
    """Replace by ``-inf`` the entries whose states are negligible beside any one ``state``. Equation (13).

    With all maxima at 0, let that state have the log weight ``-e``. The states that meet an entry below
    ``-(e + ln N - ln UNIT)`` are at most N, so together they weigh less than ``UNIT`` times that one state.
    """
    require_state(graph, state)
    entries = entries_at(graph, state)
    if any(own.min() == -np.inf for own in entries):
        return graph
    energy = sum(float((table_tops(g.tables) - own).sum()) for g, own in zip(graph.groups, entries, strict=True))
    depth = SLACK * (energy + float(np.log(graph.cardinalities).sum()) - math.log(UNIT))
    return without_entries_below(graph, max(depth, STEEP), up(graph.error + UNIT))


def without_entries_below(graph: FactorGraph, depth: float, error: float) -> FactorGraph:
    """The graph with zeros for the entries more than ``depth`` below their table's maximum; itself if there is none.

    This proves nothing by itself: steering may use it to look for a state.
    """
    tables = []
    for group in graph.groups:
        least = np.nextafter(table_tops(group.tables) - depth, -np.inf)
        deep = (table_floors(group.tables) < least).any()
        least = least.reshape(-1, *[1] * group.scopes.shape[1])
        tables.append(np.where(group.tables < least, -np.inf, group.tables) if deep else group.tables)
    if all(new is group.tables for new, group in zip(tables, graph.groups, strict=True)):
        return graph
    return graph.with_tables(tables, graph.constant, error)
