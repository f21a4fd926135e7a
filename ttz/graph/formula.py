"""A graph of constraints and of weights on single variables, as clauses with weights on their literals."""

import itertools
import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.graph.proof.bounds import table_floors, table_tops
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import best_states, state_offsets

_LARGEST_TABLE = 4096
"""A model with a larger constraint is not written as clauses, since finding them takes a step for each zero."""
_FIRST_LOOKS = 8
"""So many tables of each group are looked at first, which rules out most models."""
_LITERAL_WORK, _LITERAL_BYTES = 30 * prices.STEP, 400
"""For each literal of the clauses, with what it takes to hand them to a solver."""
_CUBE_WORK = 3 * prices.CALL

Link = tuple[int, frozenset[int]]


class Formula(NamedTuple):
    """The model's ln Z is ``constant`` plus the log of the weighted count of the satisfying assignments.

    Variables are numbered from 1, and a negative literal is a negation. ``log_weights`` has those of each variable's
    false and true, with the larger at 0. ``literals`` has the one that is true in each state of each of the model's
    variables. ``links`` has the literals that no clause needs any more, each with those whose OR it is.
    """

    clauses: list[list[int]]
    log_weights: np.ndarray
    constant: float
    literals: np.ndarray
    links: list[Link]

    def state_of(self, values: np.ndarray, cardinalities: np.ndarray) -> np.ndarray:
        """The model's state for a satisfying assignment, which has 0 or 1 for each variable."""
        values = values.copy()
        for link, inputs in reversed(self.links):
            values[abs(link) - 1] = any(values[abs(own) - 1] == (own > 0) for own in inputs) == (link > 0)
        return best_states(cardinalities, 1.0 * (values[np.abs(self.literals) - 1] == (self.literals > 0)))


def is_made_of_constraints(graph: FactorGraph) -> bool:
    """Whether each table on several variables has one weight beside its zeros, and some has a zero."""
    stacks = [group.tables for group in graph.groups if group.tables.ndim > 2]
    return _are_constraints([stack[:_FIRST_LOOKS] for stack in stacks]) and _are_constraints(stacks)


def _are_constraints(stacks: list[np.ndarray]) -> bool:
    alike = (stack[0].size <= _LARGEST_TABLE and (table_tops(stack) <= table_floors(stack)).all() for stack in stacks)
    return all(alike) and any(stack.min() == -np.inf for stack in stacks)


def writing_cost(graph: FactorGraph) -> tuple[float, float]:
    """The nominal seconds and the bytes of :func:`as_formula`, if each table is about one clause."""
    sizes = graph.cardinalities.astype(float)
    literals = float(sizes.sum() + (sizes[sizes > 2] ** 2).sum()) + sum(group.scopes.size for group in graph.groups)
    return _LITERAL_WORK * literals, _LITERAL_BYTES * literals


def as_formula(graph: FactorGraph, budget: Budget) -> Formula:
    """A variable with two states is one Boolean variable. One with more has one for each, of which just one is true.

    Raises ``BudgetError`` if the clauses turn out too many.
    """
    work, memory = writing_cost(graph)
    budget.spend(work)
    sizes, offsets = graph.cardinalities, state_offsets(graph.cardinalities)
    firsts = 1 + state_offsets(np.where(sizes > 2, sizes, sizes - 1))
    literals = np.arange(offsets[-1]) + np.repeat(firsts[:-1] - offsets[:-1], sizes)  # true in just that state
    literals[offsets[:-1][sizes == 2, None] + (0, 1)] = firsts[:-1][sizes == 2, None] * (-1, 1)
    literals[offsets[:-1][sizes == 1]] = 0  # such a variable needs none
    clauses, constants, log_weights = [], [graph.constant], np.zeros((firsts[-1] - 1, 2))
    for variable in np.flatnonzero(sizes > 2):
        own = literals[offsets[variable] : offsets[variable + 1]].tolist()
        clauses += [own, *([-a, -b] for a, b in itertools.combinations(own, 2))]
    for group in graph.groups:
        tables, starts = group.tables, offsets[group.scopes]
        if tables.ndim == 2:
            own = literals[starts + np.arange(tables.shape[1])]
            np.add.at(log_weights, (np.abs(own) - 1, 1 * (own > 0)), np.where(tables > -np.inf, tables, 0.0))
        else:
            constants += table_tops(tables).tolist()
        alike: dict[bytes, list[int]] = {}
        for row, zeros in enumerate(tables == -np.inf):
            alike.setdefault(zeros.tobytes(), []).append(row)
        for rows in alike.values():
            cubes = _forbidden_cubes(tables[rows[0]] == -np.inf)
            budget.spend(len(cubes) * (tables.ndim + 3) * _CUBE_WORK)
            further = len(rows) * sum(len(axes) for axes, _ in cubes[1:])
            memory += _LITERAL_BYTES * further
            budget.require("writing the constraints as clauses", _LITERAL_WORK * further, memory)
            budget.spend(_LITERAL_WORK * further)
            budget.check_time("writing the constraints as clauses")
            for axes, states in cubes:
                clauses += (-literals[starts[rows][:, axes] + np.array(states, dtype=np.int64)]).tolist()
    tops = log_weights.max(axis=1, keepdims=True)
    clauses, links = _joined(clauses, set((1 + np.flatnonzero((log_weights == tops).all(axis=1))).tolist()))
    return Formula(clauses, log_weights - tops, math.fsum(constants + tops.ravel().tolist()), literals, links)


def _joined(clauses: list[list[int]], unweighted: set[int]) -> tuple[list[list[int]], list[Link]]:
    """The clauses with the same count, in which each chain of tables for a long clause is one again; and its links.

    A link defines a literal as the OR of some others. Where that literal is used in just one clause, the others take
    its place. Ganak counts such formulas several times faster.
    """
    holders: dict[int, set[frozenset[int]]] = defaultdict(set)
    kept = dict.fromkeys(map(frozenset, clauses))
    for clause in kept:
        for literal in clause:
            holders[literal].add(clause)
    links: list[Link] = []
    waiting = [literal for literal in holders if abs(literal) in unweighted]
    while waiting:
        literal = waiting.pop()
        if len(holders[-literal]) != 1 or abs(literal) not in unweighted:
            continue
        (forward,) = holders[-literal]
        inputs = forward - {-literal}
        backward = {frozenset((literal, -other)) for other in inputs}
        if not backward <= holders[literal] or len(holders[literal]) != len(backward) + 1:
            continue
        (use,) = holders[literal] - backward
        for clause in (forward, use, *backward):
            del kept[clause]
            for own in clause:
                holders[own].remove(clause)
        joined, fixed = inputs | use - {literal}, frozenset([literal])  # once fixed, the variable counts once
        for clause in (fixed,) if any(-own in joined for own in joined) else (fixed, joined):
            kept[clause] = None
            for own in clause:
                holders[own].add(clause)
        links.append((literal, inputs))
        waiting += inputs
    return [sorted(clause, key=abs) for clause in kept], links


def _forbidden_cubes(zeros: np.ndarray) -> list[tuple[list[int], list[int]]]:
    """Few and short conditions, each on the states of some axes, that together are met by just the zeros."""
    cubes, left = [], zeros.copy()
    while left.any():
        entry = np.unravel_index(left.argmax(), left.shape)
        cube: list[int | slice] = [int(state) for state in entry]
        for axis in range(zeros.ndim):
            if zeros[(*cube[:axis], slice(None), *cube[axis + 1 :])].all():
                cube[axis] = slice(None)
        left[tuple(cube)] = False
        axes = [axis for axis, state in enumerate(cube) if not isinstance(state, slice)]
        cubes.append((axes, [int(entry[axis]) for axis in axes]))
    return cubes
