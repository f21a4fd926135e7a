"""Simplification one variable at a time, for what needs a look at a variable's neighbourhood."""

import math

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce.proof.ledger import Purpose
from ttz.graph.reduce.proof.scopes import Scope, ScopeTables

SECONDS_PER_TABLE = 13 * prices.CALL
SECONDS_PER_ENTRY = 4 * prices.FUNCTION
SECONDS_PER_LOOK = 50 * prices.STEP
SMALL_GRAPH = 5000
MAX_GRAPH = 100_000
SMALL_TABLE = 256
"""An elimination may make a table of this many entries even where that is more than it removes."""
MAX_JOINT = 2**18
MAX_STATES = 1024
MAX_TABLES = 64
"""Variables with more states, or in more tables, are not summed out."""


def is_worthwhile(graph: FactorGraph, budget: Budget) -> bool:
    """Not for graphs over budget, nor for large ones of positive pair tables with few loose ends, such as lattices."""
    work = 4 * SECONDS_PER_TABLE * graph.n_factors + SECONDS_PER_ENTRY * sum(g.tables.size for g in graph.groups)
    if not 0 < graph.n_factors <= MAX_GRAPH or work > budget.remaining:
        return False
    if graph.n_factors < SMALL_GRAPH or any(g.scopes.shape[1] > 2 or g.tables.min() == -np.inf for g in graph.groups):
        return True
    degrees = np.bincount(np.concatenate([group.scopes.ravel() for group in graph.groups]))
    return bool(np.mean(degrees[degrees > 0] <= 3) > 0.1)


def reduce_locally(graph: FactorGraph, budget: Budget, purpose: Purpose) -> FactorGraph:
    """Sum out leaves, identify equivalent variables, make the cheap eliminations, and absorb what is contained."""
    reducer = _Reducer(ScopeTables(graph, purpose), budget)
    reducer.reduce()
    reducer.absorb()
    return reducer.tables.close()


class _Reducer:
    def __init__(self, tables: ScopeTables, budget: Budget) -> None:
        self.tables, self.budget = tables, budget
        self.scopes_of, self.cardinalities = tables.scopes_of, tables.cardinalities
        self._pay()

    def _pay(self) -> None:
        """For one look, and for the tables made since the last."""
        tables = self.tables
        self.budget.spend(SECONDS_PER_LOOK + SECONDS_PER_TABLE * tables.n_added + SECONDS_PER_ENTRY * tables.n_entries)
        tables.n_added = tables.n_entries = 0

    def reduce(self) -> None:
        """Leaves go before other eliminations, which would mix the tables that sum to one with those that do not."""
        tables = self.tables
        postponed: dict[int, None] = {}
        while not self.budget.exhausted:
            if tables.touched:
                variable, _ = tables.touched.popitem()
                if not self._eliminate(variable, leaf_only=True):
                    postponed[variable] = None
            elif tables.pairs:
                tables.identify(tables.pairs.popleft())
                self._pay()
            elif postponed:
                self._eliminate(postponed.popitem()[0], leaf_only=False)
            else:
                break

    def absorb(self) -> None:
        """Add each table to one whose scope contains its own."""
        scopes = sorted(self.tables.by_scope, key=len)
        for scope in scopes:
            if self.budget.exhausted or len(scope) == len(scopes[-1]):
                break
            near, inside = min((self.scopes_of[v] for v in scope), key=len), set(scope).issubset
            if scope not in self.tables.by_scope or len(near) > MAX_TABLES:
                continue
            hosts = [other for other in near if len(other) > len(scope) and inside(other)]
            if hosts:
                self.tables.absorb(scope, min(hosts, key=len))
            self._pay()

    def _eliminate(self, variable: int, *, leaf_only: bool) -> bool:
        """Sum the variable out if that is cheap. A leaf has one table whose scope contains those of its others."""
        scopes, states = self.scopes_of[variable], self.cardinalities[variable]
        if not 0 < len(scopes) <= MAX_TABLES or states > MAX_STATES or variable in self.tables.pinned:
            return False
        near: set[int] = set().union(*scopes)
        is_leaf = len(near) == max(map(len, scopes))
        chosen = is_leaf or (not leaf_only and self._is_cheap(variable, near))
        if chosen:
            work = self._size(near) * (SECONDS_PER_ENTRY + len(scopes) * prices.GATHER)
            chosen = work <= self.budget.remaining
        if chosen:
            self.budget.spend(work)
            self.tables.eliminate(variable)
        self._pay()
        return chosen

    def _size(self, variables: set[int] | Scope) -> int:
        return math.prod([self.cardinalities[v] for v in variables])

    def _is_cheap(self, variable: int, near: set[int]) -> bool:
        """Whether the new table is small, and all the pairs that it newly links share one variable.

        The graph left is then a minor of the present one, so its treewidth is no larger.
        """
        size = self._size(near)
        removed = sum(self.tables.by_scope[scope][0].size for scope in self.scopes_of[variable])
        if size > MAX_JOINT or size > self.cardinalities[variable] * max(SMALL_TABLE, removed):
            return False
        others = sorted(near - {variable}, key=lambda v: len(self.scopes_of[v]))
        shared = set(others)
        for k, first in enumerate(others[:-1]):
            if len(self.scopes_of[first]) > MAX_TABLES:
                return len(others) == 2
            for second in set(others[k + 1 :]).difference(*self.scopes_of[first]):
                shared &= {first, second}
            if not shared:
                return False
        return True
