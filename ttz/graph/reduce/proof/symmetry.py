"""A graph that does not change when every state is moved on by one: equation (20) of docs/proofs/exact.md."""

import math
from dataclasses import replace

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import FUNCTION_ERROR, SLACK, UNIT
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce.proof.pruning import restrict


def with_one_fixed(graph: FactorGraph, variable: int) -> FactorGraph:
    """A graph with the same ln Z in which ``variable`` has one state, if the symmetry holds; else the graph itself."""
    check(0 <= variable < graph.n_variables, "there is no such variable")
    states = int(graph.cardinalities[variable])
    if not np.isin(graph.cardinalities, (1, states)).all():
        return graph
    for group in graph.groups:
        if not np.array_equal(group.tables, np.roll(group.tables, 1, tuple(range(1, group.tables.ndim)))):
            return graph
    kept, first = np.ones(graph.cardinalities.sum(), dtype=bool), graph.cardinalities[:variable].sum()
    kept[first + 1 : first + states] = False
    fixed = restrict(graph, kept).graph
    constant = fixed.constant + math.log(states)
    error = fixed.error + FUNCTION_ERROR * math.log(states) + UNIT * abs(constant)
    return replace(fixed, constant=constant, error=SLACK * error if math.isfinite(constant) else 0.0)
