"""Marginals that grow as removed variables are put back: one table at a time, or by whole stacks."""

import itertools
import math

import numpy as np

from ttz.graph.distributions import softmax
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph
from ttz.graph.proof.states import state_offsets, state_rows
from ttz.graph.reduce.proof.ledger import Removal
from ttz.graph.reduce.proof.pruning import equal_rows
from ttz.graph.reduce.proof.scopes import Scope
from ttz.models.mrf import FactorGroup

_CHUNK = 2**20
_ROW_BITS = 32


def _chances(logs: np.ndarray) -> np.ndarray:
    return np.moveaxis(softmax(np.moveaxis(logs, -1, 0)), 0, -1)


class KnownTables:
    """Marginals on some scopes, from which those on any part of one follow."""

    def __init__(self, after: FactorGraph, beliefs: Beliefs) -> None:
        self._tables: dict[Scope, np.ndarray] = {(): np.ones(())}
        self._holders: dict[int, list[Scope]] = {}
        for group, stack in zip(after.groups, beliefs.groups, strict=True):
            for scope, table in zip(group.scopes.tolist(), stack, strict=True):
                self._add(tuple(scope), table)

    def _add(self, scope: Scope, table: np.ndarray) -> None:
        self._tables[scope] = table
        for variable in scope:
            self._holders.setdefault(variable, []).append(scope)

    def _on(self, scope: Scope) -> np.ndarray:
        if scope in self._tables:
            return self._tables[scope]
        host = next(filter(set(scope).issubset, reversed(min((self._holders[v] for v in scope), key=len))))
        return np.einsum(self._tables[host], range(len(host)), [host.index(v) for v in scope])

    def of(self, group: FactorGroup) -> np.ndarray:
        return np.array([self._on(tuple(scope)) for scope in group.scopes.tolist()])

    def extend(self, removal: Removal) -> None:
        """Add the scopes that held one removed variable."""
        ((others, logs),), variable = removal.parts, int(removal.variables[0])
        given = tuple(others[0].tolist())
        chances = _chances(logs[0])
        for scope in removal.scopes or [given]:
            rest = (*(v for v in scope if v != variable and v not in given), *given)
            self._add((*rest, variable), self._on(rest)[..., None] * chances)


class KnownStacks:
    """Marginals on single variables and on whole scopes, which is all that the rules for stacks leave to look up."""

    def __init__(self, before: FactorGraph, after: FactorGraph, beliefs: Beliefs) -> None:
        self._offsets = state_offsets(before.cardinalities)
        self._variables = np.zeros(self._offsets[-1])
        self._stacks: list[np.ndarray] = []
        self._places: dict[Scope, int] = {}
        for group, stack in zip(after.groups, beliefs.groups, strict=True):
            self._add(group.scopes, stack)

    def of(self, group: FactorGroup) -> np.ndarray:
        return self._on(group.scopes, group.tables.shape[1:])

    def extend(self, removal: Removal) -> None:
        """Add the scopes that held a stack of removed variables: leaves with one table each, or links with two."""
        shape = tuple(itertools.chain.from_iterable(logs.shape[1:-1] for _, logs in removal.parts))
        count = max(_CHUNK // (math.prod(shape) * removal.parts[0][1].shape[-1]), 1)
        for start in range(0, len(removal.variables), count):
            rows = slice(start, start + count)
            scopes, tables = [others[rows] for others, _ in removal.parts], [logs[rows] for _, logs in removal.parts]
            logs = tables[0] if len(tables) == 1 else tables[0][:, :, None] + tables[1][:, None]
            joint = self._on(np.hstack(scopes), shape)[..., None] * _chances(logs)
            stacks = [joint] if len(tables) == 1 else [joint.sum(axis=2), joint.sum(axis=1)]
            for others, stack in zip(scopes, stacks, strict=True):
                self._add(np.column_stack([others, removal.variables[rows]]), stack)

    def _add(self, scopes: np.ndarray, stack: np.ndarray) -> None:
        for axis, size in enumerate(stack.shape[1:]):
            own = np.einsum(stack, range(stack.ndim), [axis + 1, 0])
            self._variables[state_rows(self._offsets, scopes[:, axis], size)] = own
        orders = np.argsort(scopes, axis=1)
        for rows in equal_rows(orders) if scopes.shape[1] > 1 else ():
            keys = map(tuple, scopes[rows][:, orders[rows[0]]].tolist())
            self._places.update(zip(keys, itertools.count(len(self._stacks) << _ROW_BITS)))
            self._stacks.append(stack[rows].transpose(0, *orders[rows[0]] + 1))

    def _on(self, scopes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        if len(shape) == 1:
            return self._variables[state_rows(self._offsets, scopes[:, 0], shape[0]).T]
        found = np.ones((len(scopes), *shape))
        if shape:
            places = np.array([self._places[tuple(scope)] for scope in np.sort(scopes, axis=1).tolist()])
            keys = np.column_stack([places >> _ROW_BITS, np.argsort(np.argsort(scopes, axis=1), axis=1) + 1])
            for rows in equal_rows(keys):
                number, *axes = keys[rows[0]]
                found[rows] = self._stacks[number][places[rows] % 2**_ROW_BITS].transpose(0, *axes)
        return found
