"""Remove the states that zeros rule out."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse

from ttz.core.proof.checks import check
from ttz.core.proof.floats import UNIT, up
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph, regroup
from ttz.graph.proof.states import state_offsets
from ttz.graph.recall import with_recall
from ttz.models.mrf import FactorGroup


@dataclass(frozen=True)
class _Cutting:
    """Factors of one group of the original that were cut to one shape. ``cells`` indexes what is left of them."""

    source: int
    cells: tuple[np.ndarray, ...] | slice
    group: FactorGroup


@dataclass(frozen=True)
class Pruned:
    """A graph without the states that no allowed assignment uses, and the way back to the ``original``.

    Variables keep their numbers. ``alive`` flags the original's states, one variable after another. Where Z = 0 is
    proved, ``graph`` has no tables and its constant is ``-inf``. Where nothing is ruled out, it is ``original`` itself.
    """

    graph: FactorGraph
    original: FactorGraph
    alive: np.ndarray
    _cuttings: tuple[_Cutting, ...] = ()

    @cached_property
    def _numbers(self) -> np.ndarray:
        return _state_numbers(self.original.cardinalities)[self.alive]

    def original_states(self, states: np.ndarray) -> np.ndarray:
        """Assignments of ``graph``, with the variables along the last axis, in the original's state numbers."""
        return self._numbers[_starts(self.graph.cardinalities) + states]

    def restore(self, beliefs: Beliefs) -> Beliefs:
        """Turn marginals of ``graph`` into marginals of the original."""
        if self.graph is self.original:
            return beliefs
        variables = np.zeros(len(self.alive))
        variables[self.alive] = beliefs.variables
        groups = tuple(np.zeros(group.tables.shape) for group in self.original.groups)
        stacks = {stack.shape[1:]: stack for stack in beliefs.groups}
        for cutting in self._cuttings:
            count, shape = len(cutting.group.index), cutting.group.tables.shape[1:]
            target = groups[cutting.source]
            if shape:
                target[cutting.cells] = stacks[shape][:count].reshape(target[cutting.cells].shape)
                stacks[shape] = stacks[shape][count:]
            else:
                target[cutting.cells] = 1.0
        return Beliefs(beliefs.estimate, variables, groups)


def prune_while(graph: FactorGraph, go_on: Callable[[int, tuple[int, ...]], bool]) -> Pruned:
    """Remove each state for which some table has only zeros left: equation (14) of docs/proofs/exact.md. ln Z stays.

    ``go_on(count, shape)`` is asked before each look at some tables. A state that is left in is harmless.
    """
    return restrict(graph, _supported_states(graph, go_on))


def restrict(graph: FactorGraph, alive: np.ndarray) -> Pruned:
    """The graph with only the states that ``alive`` flags. Its Z is the sum over those."""
    check(alive.dtype == bool and alive.shape == (graph.cardinalities.sum(),), "each state needs one flag")
    if alive.all():
        return Pruned(graph, graph, alive)
    counts = np.add.reduceat(alive.astype(np.int64), _starts(graph.cardinalities))
    if not counts.all():
        return Pruned(impossible(graph), graph, _state_numbers(graph.cardinalities) == 0)
    numbers, starts = _state_numbers(graph.cardinalities)[alive], _starts(counts)
    cuttings = tuple(cutting for g in range(len(graph.groups)) for cutting in _cut(graph, g, counts, numbers, starts))
    scalars = [cutting.group.tables for cutting in cuttings if cutting.group.tables.ndim == 1]
    constant = math.fsum(np.concatenate([[graph.constant], *scalars]))
    error = up(graph.error + UNIT * abs(constant)) if math.isfinite(constant) else 0.0
    groups = regroup([cutting.group for cutting in cuttings if cutting.group.tables.ndim > 1])
    frame = graph.frame or tuple(group.scopes for group in graph.groups)
    smaller = FactorGraph(counts, groups, constant, error, frame=frame)
    return Pruned(replace(smaller, plans=with_recall(graph.plans, [smaller])[0].plans), graph, alive, cuttings)


def impossible(graph: FactorGraph) -> FactorGraph:
    """The graph that stands for Z = 0, on the same variables."""
    return FactorGraph(np.ones_like(graph.cardinalities), (), -math.inf)


def equal_rows(keys: np.ndarray) -> list[np.ndarray]:
    """The row numbers of a matrix, split into sets of equal rows."""
    order = np.lexsort(keys.T)
    return np.split(order, np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1) if len(order) else []


def _starts(cardinalities: np.ndarray) -> np.ndarray:
    return state_offsets(cardinalities)[:-1]


def _state_numbers(cardinalities: np.ndarray) -> np.ndarray:
    return np.arange(cardinalities.sum()) - np.repeat(_starts(cardinalities), cardinalities)


def _along(values: np.ndarray, axis: int, arity: int) -> np.ndarray:
    """A (factors, states) array, shaped to broadcast along one axis of a stack of tables."""
    return values.reshape(len(values), *(1,) * axis, -1, *(1,) * (arity - axis - 1))


def _supported_states(graph: FactorGraph, go_on: Callable[[int, tuple[int, ...]], bool]) -> np.ndarray:
    """Propagate in waves; each looks only at the tables with zeros whose variables have just lost a state."""
    starts = _starts(graph.cardinalities)
    alive = np.ones(graph.cardinalities.sum(), dtype=bool)
    constraints = []
    for group in graph.groups:
        allowed = group.tables > -np.inf
        if not allowed.all():
            rows = ~allowed.reshape(len(allowed), -1).all(axis=1)
            constraints.append((group.scopes[rows], allowed[rows]))
    if not constraints:
        return alive
    firsts = np.cumsum([0] + [len(scopes) for scopes, _ in constraints])
    members = np.concatenate([scopes.ravel() for scopes, _ in constraints])
    arities = np.repeat([scopes.shape[1] for scopes, _ in constraints], np.diff(firsts))
    wave = np.arange(firsts[-1])
    holders = scipy.sparse.csr_array(
        (np.ones(len(members), dtype=bool), (members, np.repeat(wave, arities))), (graph.n_variables, len(wave))
    )
    while True:
        changed = []
        ends = np.searchsorted(wave, firsts)
        for g in np.flatnonzero(np.diff(ends)):
            rows = wave[ends[g] : ends[g + 1]] - firsts[g]
            scopes, allowed = constraints[g]
            if not go_on(len(rows), allowed.shape[1:]):
                return alive
            changed += _revise(scopes[rows], allowed[rows], starts, alive)
        if not changed:
            return alive
        wave = np.unique(holders[np.unique(np.concatenate(changed))].indices)


def _revise(scopes: np.ndarray, allowed: np.ndarray, starts: np.ndarray, alive: np.ndarray) -> list[np.ndarray]:
    """Clear in ``alive`` the states without support in these tables. Returns the variables that lost one."""
    arity = scopes.shape[1]
    states = [starts[scopes[:, axis], None] + np.arange(d) for axis, d in enumerate(allowed.shape[1:])]
    for axis in range(arity):
        if not (own := alive[states[axis]]).all():
            allowed &= _along(own, axis, arity)
    changed = []
    for axis in range(arity):
        allowed = allowed.reshape(*states[axis].shape, -1)  # each axis in turn comes first, and is then dropped
        lost, allowed = alive[states[axis]] & ~allowed.any(axis=2), np.logical_or.reduce(allowed, axis=1)
        if lost.any():
            alive[states[axis][lost]] = False
            changed.append(scopes[lost.any(axis=1), axis])
    return changed


def _cut(graph: FactorGraph, g: int, counts: np.ndarray, numbers: np.ndarray, starts: np.ndarray) -> Iterator[_Cutting]:
    """Cut the tables of group ``g`` down to the kept states, and drop the axes that have one left."""
    group = graph.groups[g]
    shapes = counts[group.scopes]
    if (shapes == group.tables.shape[1:]).all():
        yield _Cutting(g, slice(None), group)
        return
    arity = shapes.shape[1]
    for rows in equal_rows(shapes):
        shape, scopes = shapes[rows[0]], group.scopes[rows]
        states = (_along(numbers[starts[scopes[:, a], None] + np.arange(shape[a])], a, arity) for a in range(arity))
        cells = (_along(rows, 0, arity), *states)
        tables = group.tables[cells].reshape(len(rows), *shape[shape > 1])
        yield _Cutting(g, cells, replace(group, scopes=scopes[:, shape > 1], tables=tables, index=group.index[rows]))
