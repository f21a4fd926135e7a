"""The covariances of all variables, from how the marginals answer when one state's weight is doubled.

Doubling the weight of an event A of probability p moves the mean of any f by Cov(f, 1_A) / (1 + p). That is exact, so
no small step is needed, and the graph keeps its shape and its plans.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ttz.core.proof.estimate import Estimate
from ttz.engines.observables.solves import Solves
from ttz.graph.proof.factor_graph import FactorGraph, regroup
from ttz.graph.proof.states import state_offsets, state_rows
from ttz.models.mrf import FactorGroup


def covariances(
    graph: FactorGraph, values: np.ndarray, solves: Solves, check: Callable[[Estimate], None]
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The means and covariances of the variables that have all ``values``, and whether every run met its aim."""
    free, size = np.flatnonzero(graph.cardinalities > 1), len(values)
    first = max((int(group.index.max()) + 1 for group in graph.groups), default=0)
    flat = FactorGroup(free[:, None], np.zeros((len(free), size)), first + np.arange(len(free)))
    graph = replace(graph, groups=regroup([*graph.groups, flat]), plans={})
    rows, count = state_rows(state_offsets(graph.cardinalities), free, size), 1 + len(free) * (size - 1)
    beliefs = solves.beliefs(graph, 1 / count)
    check(beliefs.estimate)
    p, converged, done = beliefs.variables[rows], solves.met_aim(beliefs.estimate), 1
    means, chi = values @ p, np.zeros((len(free), len(free)))
    for i, likeliest in enumerate(p.argmax(axis=0)):
        for state in np.delete(np.arange(size), likeliest):
            solves.require_time("the matrix chi", done, count)
            tables = [
                group.tables.copy() if group.tables.shape[1:] == (size,) else group.tables for group in graph.groups
            ]
            next(stack for stack in tables if stack.shape[1:] == (size,))[i - len(free), state] = math.log(2)
            found = solves.beliefs(graph.with_tables(tables, graph.constant, graph.error), 1 / (count - done))
            check(found.estimate)
            chi[i] += (values[state] - values[likeliest]) * (1 + p[state, i]) * (values @ found.variables[rows] - means)
            converged, done = converged and solves.met_aim(found.estimate), done + 1
    chi += chi.T
    chi /= 2
    np.fill_diagonal(chi, ((values[:, None] - means) ** 2 * p).sum(axis=0))
    return means, chi, converged
