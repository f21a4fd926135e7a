"""All the table entries of a set of scopes, numbered along one vector."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ttz.graph.factor_graph import FactorGraph
from ttz.models.mrf import FactorGroup


class Layout:
    """One factor for each distinct set of variables among ``scope_arrays``, each array of shape (k, arity).

    ``graph`` has those factors, with ascending scopes. Its tables, flattened one after another, make a vector of
    ``size`` entries. ``starts[t]`` says where the factor of each row of ``scope_arrays[t]`` begins in that vector.
    """

    def __init__(self, cardinalities: np.ndarray, scope_arrays: Sequence[np.ndarray]) -> None:
        groups: list[FactorGroup] = []
        starts: dict[int, np.ndarray] = {}
        self.size, n_factors = 0, 0
        for arity in sorted({scopes.shape[1] for scopes in scope_arrays}):
            members = [t for t, scopes in enumerate(scope_arrays) if scopes.shape[1] == arity]
            stacked = np.sort(np.concatenate([scope_arrays[t] for t in members]), axis=1)
            distinct, factor_of = np.unique(stacked, axis=0, return_inverse=True)
            shapes, shape_of = np.unique(cardinalities[distinct], axis=0, return_inverse=True)
            begins = np.empty(len(distinct), dtype=np.int64)
            for s, shape in enumerate(shapes.tolist()):
                rows = np.flatnonzero(shape_of.ravel() == s)
                places = np.arange(len(rows))
                groups.append(FactorGroup(distinct[rows], np.zeros((len(rows), *shape)), n_factors + places))
                begins[rows] = self.size + math.prod(shape) * places
                self.size += groups[-1].tables.size
                n_factors += len(rows)
            ends = np.cumsum([len(scope_arrays[t]) for t in members])
            starts.update(zip(members, np.split(begins[factor_of.ravel()], ends[:-1]), strict=True))
        self.starts = [starts[t] for t in range(len(scope_arrays))]
        self.graph = FactorGraph(cardinalities, tuple(groups))

    def strides(self, scopes: np.ndarray) -> np.ndarray:
        """How far one step in the state of each variable of ``scopes`` moves along the vector."""
        later = scopes[:, None, :] > scopes[:, :, None]
        return np.where(later, self.graph.cardinalities[scopes][:, None, :], 1).prod(axis=2)

    def tables(self, entries: np.ndarray) -> list[np.ndarray]:
        """The vector as one stack of tables for each group of ``graph``."""
        ends = np.cumsum([group.tables.size for group in self.graph.groups])
        parts = np.split(entries, ends[:-1])
        return [part.reshape(group.tables.shape) for part, group in zip(parts, self.graph.groups, strict=True)]

    def selected(self, states: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each group, its scopes and the entry that each of N ``states`` selects in each factor, (N, k)."""
        start = 0
        for group in self.graph.groups:
            within = np.ravel_multi_index(tuple(states[:, axis] for axis in group.scopes.T), group.tables.shape[1:])
            yield group.scopes, start + group.tables[0].size * np.arange(len(group.scopes)) + within
            start += group.tables.size

    def counts(self, states: np.ndarray) -> np.ndarray:
        """How many of ``states`` select each entry."""
        counts = np.zeros(self.size)
        step = max(1, 2**22 // self.graph.n_factors)
        for first in range(0, len(states), step):
            for _, entries in self.selected(states[first : first + step]):
                counts += np.bincount(entries.ravel(), minlength=self.size)
        return counts
