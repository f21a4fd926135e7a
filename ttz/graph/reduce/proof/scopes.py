"""Rules of simplification for one variable or table at a time. Each does nothing where it does not apply."""

import math
from collections import deque

import numpy as np

from ttz.core.proof.floats import UNIT
from ttz.graph.proof.factor_graph import Factor, FactorGraph
from ttz.graph.reduce.proof.ledger import STEEP, Ledger, Purpose, Removal

Scope = tuple[int, ...]

FLAT = 1e-12
"""A table that varies by less along an axis loses that axis, and the variation goes into the error."""


class ScopeTables:
    """At most one table for each ascending scope, with its maximum at 0, and its span; and the steep tables.

    For the caller's use, ``touched`` collects the variables whose tables change, ``pairs`` the new tables on two
    variables that have zeros, and ``n_added`` and ``n_entries`` count the tables made. No rule reads them.
    """

    def __init__(self, graph: FactorGraph, purpose: Purpose) -> None:
        self.ledger, self.purpose = Ledger(graph, purpose), purpose
        self.cardinalities: list[int] = graph.cardinalities.tolist()
        self.by_scope: dict[Scope, tuple[np.ndarray, float]] = {}
        self.scopes_of: dict[int, set[Scope]] = {v: set() for v in np.flatnonzero(graph.cardinalities > 1).tolist()}
        self.steep: list[Factor] = []
        self.pinned: set[int] = set()
        self.touched: dict[int, None] = {}
        self.pairs: deque[Scope] = deque()
        self.n_added = self.n_entries = 0
        for scope, table in graph.factors():
            self._add(*_ascending(scope, table))

    def close(self) -> FactorGraph:
        factors = [(scope, table) for scope, (table, _) in self.by_scope.items()] + self.steep
        cardinalities = np.array(self.cardinalities, dtype=np.int64)
        return self.ledger.close(cardinalities, FactorGraph.from_factors(cardinalities, factors).groups)

    def absorb(self, scope: Scope, host: Scope) -> None:
        """Add a table to one whose scope contains its own."""
        if scope in self.by_scope and host in self.by_scope and set(scope) < set(host):
            self._add(host, self._join([host, scope], host)[0])

    def eliminate(self, variable: int) -> None:
        """Replace the tables that hold a variable by their product, with that variable summed out."""
        scopes = self.scopes_of.get(variable)
        if not scopes or variable in self.pinned:
            return
        onto = tuple(sorted(set().union(*scopes)))
        joint, span = self._join(sorted(scopes, key=len), onto)
        axis = onto.index(variable)
        others = onto[:axis] + onto[axis + 1 :]
        self._gone(variable, others, joint, axis)
        self._add(others, self.ledger.eliminate(joint, axis, span))

    def identify(self, pair: Scope) -> None:
        """Where the zeros of a pair's table match their states one to one, replace one variable by the other."""
        if len(pair) != 2 or pair not in self.by_scope or self.pinned.intersection(pair):
            return
        allowed = self.by_scope[pair][0] > -math.inf
        if np.count_nonzero(allowed) != len(allowed) or (allowed.sum(axis=0) != 1).any() or not allowed.any(1).all():
            return
        kept, replaced = pair
        if len(self.scopes_of[kept]) < len(self.scopes_of[replaced]):
            kept, replaced, allowed = replaced, kept, allowed.T
        factors = [(scope, self._remove(scope)[0]) for scope in sorted(self.scopes_of[replaced])]
        self._gone(replaced, (kept,), np.where(allowed, 0.0, -np.inf), 1, tuple(scope for scope, _ in factors))
        for scope, table in factors:
            axis = scope.index(replaced)
            table = table.take(allowed.argmax(axis=1), axis=axis)
            table = table.diagonal(0, axis, scope.index(kept)) if kept in scope else np.moveaxis(table, axis, -1)
            self._add(*_ascending((*(v for v in scope if v not in pair), kept), table))

    def _gone(self, variable: int, others: Scope, logs: np.ndarray, axis: int, scopes: tuple[Scope, ...] = ()) -> None:
        self.cardinalities[variable] = 1
        if self.purpose.removals is not None:
            part = np.array([others], dtype=np.int64), np.moveaxis(logs, axis, -1)[None]
            self.purpose.removals.append(Removal(np.array([variable]), [part], scopes))

    def _add(self, scope: Scope, table: np.ndarray) -> None:
        self.n_added, self.n_entries = self.n_added + 1, self.n_entries + table.size
        top, bottom = float(table.max()), float(table.min())
        if top == bottom and not (self.purpose.keep_scopes and top > -math.inf):
            self.ledger.constants.append(top)
            return
        has_zeros = bottom == -math.inf
        span = top - (float(table[table > -math.inf].min()) if has_zeros else bottom)
        if span > STEEP:
            self.steep.append((scope, table))
            self.pinned.update(scope)
            return
        if top:
            self.ledger.constants.append(top)
            self.ledger.charge_additions(1, span)
            table = table - top
        if not self.purpose.keep_scopes:
            scope, table = self._without_flat_axes(scope, table)
        if scope in self.by_scope:
            other, other_span = self._remove(scope)
            self.ledger.charge_additions(1, span + other_span)
            self._add(scope, table + other)
        elif scope:
            self.by_scope[scope] = table, span
            for variable in scope:
                self.scopes_of[variable].add(scope)
                self.touched[variable] = None
            if has_zeros and len(scope) == 2:
                self.pairs.append(scope)

    def _remove(self, scope: Scope) -> tuple[np.ndarray, float]:
        for variable in scope:
            self.scopes_of[variable].remove(scope)
            self.touched[variable] = None
        return self.by_scope.pop(scope)

    def _without_flat_axes(self, scope: Scope, table: np.ndarray) -> Factor:
        """This is what removes a table that sums to one, once its variable has been summed out. Equation (11)."""
        stride = 1
        for axis in reversed(range(len(scope))):
            # Two pairs of entries settle most axes. Equal infinities give NaN here, which counts as no difference.
            first, last = table.item(0) - table.item(stride), table.item(-1) - table.item(-1 - stride)
            if not (abs(first) > FLAT or abs(last) > FLAT):
                high, low = table.max(axis=axis), table.min(axis=axis)
                if (high <= low + FLAT).all():
                    allowed = low > -math.inf
                    self.ledger.error += (1 + UNIT) * float((high[allowed] - low[allowed]).max())
                    scope, table = scope[:axis] + scope[axis + 1 :], high
                    continue
            stride *= table.shape[axis]
        return scope, table

    def _join(self, scopes: list[Scope], onto: Scope) -> tuple[np.ndarray, float]:
        """Remove these tables, and return their sum on the variables ``onto`` with a bound on its span."""
        joint, total = np.zeros(()), 0.0
        for scope in scopes:
            table, span = self._remove(scope)
            joint = joint + table.reshape([self.cardinalities[v] if v in scope else 1 for v in onto])
            total += span
        self.ledger.charge_additions(len(scopes) - 1, total)
        return joint, total


def _ascending(scope: Scope, table: np.ndarray) -> Factor:
    return tuple(sorted(scope)), table.transpose(sorted(range(len(scope)), key=scope.__getitem__))
