"""Finding a state of positive weight, or proving that there is none."""

import math
from dataclasses import dataclass

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.graph.costs import NEGLIGIBLE_WORK
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import entries_at
from ttz.graph.reduce.proof.clauses import ClauseSolver

_VISIT_WORK = 4 * prices.STEP
_LITERAL_WORK = 6 * prices.STEP
_LITERAL_BYTES = 120
_VARIABLE_WORK = 10 * prices.STEP
_VARIABLE_BYTES = 600


@dataclass(frozen=True)
class StateSearch:
    """``state`` is an allowed state, if one was found. ``impossible`` says that Z = 0 is proved."""

    state: np.ndarray | None
    impossible: bool = False


def find_allowed_state(graph: FactorGraph, budget: Budget, hint: np.ndarray | None = None) -> np.ndarray | None:
    """The state that :func:`search_allowed_state` finds, or None."""
    return search_allowed_state(graph, budget, hint).state


def search_allowed_state(graph: FactorGraph, budget: Budget, hint: np.ndarray | None = None) -> StateSearch:
    """Search for a state at which no table is zero, staying near ``hint`` (by default, all zeros).

    An allowed ``hint`` comes back at once, whatever is left of the budget. The search uses no randomness.
    """
    if graph.constant == -math.inf:
        return StateSearch(None, impossible=True)
    state = np.zeros(graph.n_variables, dtype=np.int64) if hint is None else np.array(hint, dtype=np.int64)
    for candidate in (state, np.zeros_like(state), graph.cardinalities - 1):
        if all((entries > -math.inf).all() for entries in entries_at(graph, candidate)):
            return StateSearch(candidate)
    room = budget.memory - _VARIABLE_BYTES * graph.n_variables
    if room < 0 or _VARIABLE_WORK * graph.n_variables > max(budget.remaining, NEGLIGIBLE_WORK):
        return StateSearch(None)
    budget.spend(_VARIABLE_WORK * graph.n_variables)
    solver = ClauseSolver(graph, state.tolist())
    for g, group in enumerate(graph.groups):
        zeros = group.tables == -math.inf
        known: set[bytes] = set()
        for k in np.flatnonzero(zeros.reshape(len(zeros), -1).any(axis=1)):
            pattern, arity = zeros[k].tobytes(), group.scopes.shape[1]
            if pattern not in known:
                literals = int(zeros[k].any(axis=-1).sum()) * arity
                work = (8 + arity / 2) * prices.STEP * literals
                if _LITERAL_BYTES * literals > room or 1.5 * work > max(budget.remaining, NEGLIGIBLE_WORK / 4):
                    return StateSearch(None)
                budget.spend(work)
                known.add(pattern)
            literals = solver.add_table(g, int(k))
            room -= _LITERAL_BYTES * literals
            budget.spend(_VARIABLE_WORK + _LITERAL_WORK * literals)
            if budget.exhausted or room < 0:
                return StateSearch(None, solver.refuted)

    def go_on(visits: int) -> bool:
        budget.spend(_VISIT_WORK * visits)
        return not budget.exhausted

    solution = solver.solve(go_on)
    return StateSearch(None if solution is None else np.array(solution, dtype=np.int64), solver.refuted)
