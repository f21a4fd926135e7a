"""A graph cut into blocks that share no table: equation (12) of docs/proofs/wmb.md.

A table that spans blocks is replaced by its maximum over all its variables but one. That can only raise ln Z, and
raises it by at most the largest gap between the two tables.
"""

from collections.abc import Sequence

import numpy as np

from ttz.core.proof.floats import down, up
from ttz.core.proof.interval import Interval
from ttz.graph.proof.bounds import enclose_sum, require_range
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import split_by
from ttz.models.mrf import FactorGroup


class BlockSplit:
    """The graph cut along any ``labels``, one for each variable. ``spanning`` tables were cut, at a loss of ``gap``."""

    def __init__(self, graph: FactorGraph, labels: np.ndarray) -> None:
        require_range(graph)
        labels = np.unique(labels, return_inverse=True)[1].reshape(graph.n_variables)
        self.cardinalities, self.members = graph.cardinalities, split_by(labels)
        self.numbers = np.zeros(graph.n_variables, dtype=np.int64)
        for members in self.members:
            self.numbers[members] = np.arange(len(members))
        self.gap, self.spanning = 0.0, 0
        self._rows: list[list[tuple[FactorGroup, np.ndarray]]] = [[] for _ in self.members]
        for group in graph.groups:
            inside = np.ones(len(group.scopes), dtype=bool)
            for variables in group.scopes.T[1:]:
                inside &= labels[variables] == labels[group.scopes[:, 0]]
            self._file(group, np.flatnonzero(inside), labels)
            if not inside.all():
                tables = group.tables[~inside].reshape(-1, group.tables.shape[1], group.tables[0, 0].size)
                tops = tables.max(axis=2)
                gaps = np.subtract(tops, tables.min(axis=2), out=np.zeros_like(tops), where=tops > -np.inf)
                self.gap = (
                    up(self.gap + enclose_sum(np.nextafter(gaps.max(axis=1), np.inf)).upper)
                    if gaps.max() < np.inf
                    else np.inf
                )
                self.spanning += len(tops)
                maxima = FactorGroup(group.scopes[~inside, :1], tops, group.index[~inside])
                self._file(maxima, np.arange(len(tops)), labels)

    def __len__(self) -> int:
        return len(self.members)

    def graph(self, block: int) -> FactorGraph:
        groups = (FactorGroup(self.numbers[g.scopes[r]], g.tables[r], g.index[r]) for g, r in self._rows[block])
        return FactorGraph(self.cardinalities[self.members[block]], tuple(groups))

    def enclose(self, parts: Sequence[Interval]) -> Interval:
        """Encloses ln Z of the graph's tables, given an interval for each block."""
        if len(parts) != len(self):
            raise ValueError("each block needs one interval")
        total = Interval.sum(parts)
        return Interval(down(total.lower - self.gap), total.upper)

    def _file(self, group: FactorGroup, rows: np.ndarray, labels: np.ndarray) -> None:
        homes = labels[group.scopes[rows, 0]]
        for same in split_by(homes):
            if len(same):
                self._rows[homes[same[0]]].append((group, rows[same]))
