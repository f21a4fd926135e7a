"""The covariances of all variables, from how the marginals change when one state's weight is doubled.

Doubling the weight of an event A of probability p moves the mean of any f by Cov(f, 1_A) / (1 + p). That is exact, so
no small step is needed, and the graph keeps its shape and its plans.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ttz.core.budget import BudgetError
from ttz.core.proof.estimate import Estimate
from ttz.engines.observables.accuracy import noise
from ttz.engines.solver import Solver
from ttz.graph.proof.factor_graph import FactorGraph, regroup
from ttz.graph.proof.states import best_states, rows_by_size, state_offsets
from ttz.models.mrf import FactorGroup

_FIRST_SHARE = 1 / 20
"""The first run makes the plans, and shows what a run costs, so it may take at least this share of the budget."""
_FIRST_COST = 30
"""With its plans, the first run is taken to cost at most this many times as much as a later one."""
_USEFUL_ERROR = 1e-3
"""With a larger error in ln Z, the runs that the budget allows are not worth making."""


def covariances(
    graph: FactorGraph, values: np.ndarray, solver: Solver, check: Callable[[Estimate], None]
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The variables' means and covariances, and whether every run met its aim. ``values`` has one for each state.

    Raises :class:`BudgetError` as soon as the runs so far show that the budget will not cover them all.
    """
    sizes, budget, graph = graph.cardinalities, solver.budget, _with_flat_tables(graph)
    offsets, count = state_offsets(sizes), 1 + int((sizes - 1).sum())
    job, before = f"the matrix chi takes {count:,} runs, and that", budget.used
    beliefs = solver.beliefs(graph, max(1 / count, _FIRST_SHARE))
    check(beliefs.estimate)
    budget.require(job, (budget.used - before) * (count - 1) / _FIRST_COST)
    p, converged, start = beliefs.variables, solver.met_aim(beliefs.estimate), budget.used
    # Values are measured from that of the likeliest state, so that a variable which seldom moves keeps its digits.
    likeliest = offsets[:-1] + best_states(sizes, p)
    moves = values - np.repeat(values[likeliest], sizes)
    shifts, chi = _totals(moves * p, offsets), np.zeros((len(sizes), len(sizes)))
    for done, row in enumerate(np.delete(np.arange(len(p)), likeliest).tolist(), start=1):
        variable = int(np.searchsorted(offsets, row, side="right")) - 1
        allowed = max(1 / (count - done), _FIRST_SHARE if done == 1 else 0.0)
        found = solver.beliefs(_doubled(graph, variable, row - offsets[variable]), allowed)
        check(found.estimate)
        chi[variable] += moves[row] * (1 + p[row]) * (_totals(moves * found.variables, offsets) - shifts)
        converged = converged and solver.met_aim(found.estimate)
        budget.require(job, (budget.used - start) / done * (count - 1 - done) / 2)
        if solver.proves and not solver.met_aim(found.estimate) and noise(found.estimate) > _USEFUL_ERROR:
            limit = "time_limit" if budget.timed else "effort"
            raise BudgetError(f"{job} leaves too little for each to be accurate. Raise {limit}.")
    variances = _totals((moves - np.repeat(shifts, sizes)) ** 2 * p, offsets)
    for i, own in enumerate(variances):
        # Of the two figures for a pair, the more accurate is the change in the variable that varies less.
        others, total = variances[:i], variances[:i] + own
        mixed = np.divide(own, total, out=np.zeros(i), where=total > 0) * chi[i, :i]
        chi[i, :i] = chi[:i, i] = mixed + np.divide(others, total, out=np.zeros(i), where=total > 0) * chi[:i, i]
    np.fill_diagonal(chi, variances)
    return values[likeliest] + shifts, chi, converged


def _totals(by_state: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.add.reduceat(by_state, offsets[:-1])


def _with_flat_tables(graph: FactorGraph) -> FactorGraph:
    """The graph with one more table of zeros for each variable that can vary. They come last in their groups."""
    first = max((int(group.index.max()) + 1 for group in graph.groups), default=0)
    flats = [
        FactorGroup(variables[:, None], np.zeros(rows.shape[::-1]), first + variables)
        for variables, rows in rows_by_size(graph.cardinalities)
        if len(rows) > 1
    ]
    return replace(graph, groups=regroup([*graph.groups, *flats]), plans={})


def _doubled(graph: FactorGraph, variable: int, state: int) -> FactorGraph:
    tables = [group.tables for group in graph.groups]
    g = [stack.shape[1:] for stack in tables].index((graph.cardinalities[variable],))
    tables[g] = tables[g].copy()
    tables[g][np.flatnonzero(graph.groups[g].scopes[:, 0] == variable)[-1], state] = math.log(2)
    return graph.with_tables(tables, graph.constant, graph.error)
