"""Rules of simplification for whole stacks of tables, which take a tree of a million variables apart in seconds."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ttz.graph.proof.bounds import table_floors, table_tops
from ttz.graph.proof.factor_graph import FactorGraph, regroup, take
from ttz.graph.reduce.proof.ledger import STEEP, Ledger, Purpose, Removal
from ttz.graph.reduce.proof.pruning import equal_rows
from ttz.models.mrf import FactorGroup


class TableStacks:
    """The tables in work, each with its maximum at 0 and its axes sorted by state count, and the steep ones.

    Variables that are ``pinned``, as are those of steep tables, are not taken out.
    """

    def __init__(self, graph: FactorGraph, purpose: Purpose, pinned: np.ndarray) -> None:
        self.ledger = Ledger(graph, purpose)
        self.cardinalities = graph.cardinalities.copy()
        self.steep: list[FactorGroup] = []
        self.pinned = pinned.copy()
        self.groups = regroup([self._settle(group) for group in graph.groups])

    @property
    def n_tables(self) -> int:
        return sum(len(group.index) for group in self.groups)

    def close(self) -> FactorGraph:
        return self.ledger.close(self.cardinalities, regroup([*self.groups, *self.steep]))

    def _settle(self, group: FactorGroup) -> FactorGroup:
        """Bring new tables into the standard form. Returns those that are neither steep nor constant."""
        if not len(group.index):
            return group
        axes = tuple(range(1, group.tables.ndim))
        tops = table_tops(group.tables)
        spans = tops - table_floors(group.tables)
        steep = spans > STEEP
        if steep.any():
            self.steep.append(take(group, steep))
            self.pinned[group.scopes[steep]] = True
        self.ledger.add_constants(tops[~steep])
        has_zeros = (group.tables == -np.inf).any(axis=axes) if group.tables.min() == -np.inf else False
        needed = (spans > 0) | has_zeros | (self.ledger.purpose.keep_scopes and bool(axes))
        rows = ~steep & (tops > -np.inf) & needed
        if not rows.all():
            group, tops, spans = take(group, rows), tops[rows], spans[rows]
        self.ledger.charge_additions(1, float(spans.sum()))
        order = np.argsort(group.tables.shape[1:], kind="stable")
        tables = (group.tables - np.expand_dims(tops, axes)).transpose(0, *order + 1)
        return FactorGroup(group.scopes[:, order], tables, group.index)

    def _added(self, tables: np.ndarray) -> np.ndarray:
        """Charge for the one addition that made these tables."""
        self.ledger.charge_additions(1, _spans(tables))
        return tables

    def _degrees(self) -> np.ndarray:
        """How many tables hold each variable; 0 for one that must stay."""
        degrees = np.zeros(len(self.cardinalities), dtype=np.int64)
        for group in self.groups:
            degrees += np.bincount(group.scopes.ravel(), minlength=len(degrees))
        return np.where(self.pinned, 0, degrees)

    def merge_duplicates(self) -> None:
        self.groups = regroup([self._without_duplicates(group) for group in self.groups])

    def _without_duplicates(self, group: FactorGroup) -> FactorGroup:
        """Add tables on the same variables two at a time, so that the error on a hub grows only as n log n."""
        keys = np.sort(group.scopes, axis=1)
        order = np.lexsort(keys.T)
        if np.diff(keys[order], axis=0).any(axis=1).all():
            return group
        group = _with_ascending_scopes(group)
        group = take(group, np.lexsort(group.scopes.T))
        while True:
            position = np.arange(len(group.index))
            begins = np.r_[True, np.diff(group.scopes, axis=0).any(axis=1)][: len(position)]
            second = np.flatnonzero((position - np.maximum.accumulate(position * begins)) % 2)
            if not len(second):
                return self._settle(group)
            group.tables[second - 1] = self._added(group.tables[second - 1] + group.tables[second])
            group = take(group, np.delete(position, second))

    def absorb_unaries(self) -> None:
        """Add a table on one variable to a larger one that holds it. Any further tables on that variable stay."""
        unaries = {group.tables.shape[1]: group for group in self.groups if group.scopes.shape[1] == 1}
        waiting = np.full(len(self.cardinalities), -1)
        for group in unaries.values():
            waiting[group.scopes[:, 0]] = np.arange(len(group.index))
        offered, hosts = waiting.copy(), []
        for group in self.groups:
            arity, grown = group.scopes.shape[1], False
            if arity == 1:
                continue
            for axis, states in enumerate(group.tables.shape[1:]):
                rows = np.flatnonzero(waiting[group.scopes[:, axis]] >= 0)
                if len(rows):
                    variables, first = np.unique(group.scopes[rows, axis], return_index=True)
                    others = tuple(a + 1 for a in range(arity) if a != axis)
                    guests = np.expand_dims(unaries[states].tables[waiting[variables]], others)
                    group.tables[rows[first]] = self._added(group.tables[rows[first]] + guests)
                    waiting[variables], grown = -1, True
            hosts.append(self._settle(group) if grown else group)
        absorbed = np.where(waiting < 0, offered, -1)
        left = [take(g, absorbed[g.scopes[:, 0]] != np.arange(len(g.index))) for g in unaries.values()]
        self.groups = regroup(hosts + left)

    def sum_leaves(self) -> int:
        """Sum out of each table one variable that is in no other. Returns how many."""
        is_leaf, parts, count = self._degrees() == 1, [], 0
        for group in self.groups:
            leaves = is_leaf[group.scopes]
            axes = np.where(leaves.any(axis=1), leaves.argmax(axis=1), -1)
            parts.append(take(group, axes < 0))
            for axis in np.unique(axes[axes >= 0]):
                part = take(group, axes == axis)
                self._remove(axis, part)
                tables = self.ledger.eliminate(part.tables, axis + 1, _spans(part.tables), len(part.index))
                parts.append(self._settle(replace(part, scopes=np.delete(part.scopes, axis, axis=1), tables=tables)))
                count += len(part.index)
        self.groups = regroup(parts)
        return count

    def sum_links(self, rank: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> int:
        """Sum out variables that are in just two tables, both on pairs. Returns how many.

        ``rank(variables, neighbours)`` gives each candidate any number. Those go that are finite and below both
        their neighbours', so no two of them share a table.
        """
        links = self._choose_links(rank)
        parts, used = [], [np.zeros(len(group.index), dtype=bool) for group in self.groups]
        for same in equal_rows(links[:, :, :2].reshape(-1, 4)):
            sides = []
            for ends in links[same].transpose(1, 0, 2):
                (g, axis), rows = ends[0, :2], ends[:, 2]
                part = take(self.groups[g], rows)
                sides.append(replace(part, scopes=part.scopes[:, ::-1], tables=part.tables.mT) if axis else part)
                used[g][rows] = True
            parts.append(self._settle(self._bridge(*sides)))
        self.groups = regroup([take(group, ~gone) for group, gone in zip(self.groups, used, strict=True)] + parts)
        return len(links)

    def _choose_links(self, rank: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """For each chosen variable and each of its two tables: the group, the variable's axis, and the row."""
        is_link = self._degrees() == 2
        found = [np.zeros((0, 5), dtype=np.int64)]
        for g, group in enumerate(self.groups):
            if group.scopes.shape[1] == 2:
                rows, axes = np.nonzero(is_link[group.scopes])
                own, other = group.scopes[rows, axes], group.scopes[rows, 1 - axes]
                found.append(np.stack([np.full(len(rows), g), axes, rows, own, other], axis=1))
        ends = np.concatenate(found)
        ends = ends[np.argsort(ends[:, 3], kind="stable")]
        first = np.flatnonzero(np.diff(ends[:, 3]) == 0)
        links = np.stack([ends[first], ends[first + 1]], axis=1)
        links = links[links[:, 0, 4] != links[:, 1, 4]]
        variables, neighbours = links[:, 0, 3], links[:, :, 4]
        ranks = np.full(len(is_link), np.inf)
        ranks[variables] = rank(variables, neighbours)
        return links[ranks[variables] < ranks[neighbours].min(axis=1), :, :3]

    def _bridge(self, left: FactorGroup, right: FactorGroup) -> FactorGroup:
        """Sum the first variable out of the products of two stacks of pair tables."""
        count, states, _ = left.tables.shape
        span = _spans(left.tables) + _spans(right.tables)
        self.ledger.charge_additions(1, span)
        self.ledger.charge_sum(states, span, count)
        self._remove(0, left, right)
        tables = np.array(-np.inf)
        for state in range(states):
            tables = self.ledger.combine(tables, left.tables[:, state, :, None] + right.tables[:, state, None, :])
        return FactorGroup(np.stack([left.scopes[:, 1], right.scopes[:, 1]], axis=1), tables, left.index)

    def _remove(self, axis: int, *groups: FactorGroup) -> None:
        """Note that the variables on this axis of the groups are gone."""
        variables = groups[0].scopes[:, axis]
        self.cardinalities[variables] = 1
        if self.ledger.purpose.removals is not None:
            parts = [(np.delete(g.scopes, axis, axis=1), np.moveaxis(g.tables, axis + 1, -1)) for g in groups]
            self.ledger.purpose.removals.append(Removal(variables, parts))


def _spans(tables: np.ndarray) -> float:
    """The sum of the largest finite magnitudes of tables that have no entry above 0."""
    return -float(np.minimum(table_floors(tables), 0.0).sum()) if len(tables) else 0.0


def _with_ascending_scopes(group: FactorGroup) -> FactorGroup:
    """Put the axes of equal length in the order of their variables."""
    orders = np.lexsort((group.scopes, np.broadcast_to(group.tables.shape[1:], group.scopes.shape)))
    scopes, tables = np.take_along_axis(group.scopes, orders, axis=1), np.empty(group.tables.shape)
    for rows in equal_rows(orders):
        tables[rows] = group.tables[rows].transpose(0, *orders[rows[0]] + 1)
    return FactorGroup(scopes, tables, group.index)
