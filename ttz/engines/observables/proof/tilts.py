"""Graphs whose log weight is the model's plus t times an observable, or times beta, with their rounding counted.

Here a graph's ``error`` is read as it is computed for a model: a bound on the error of every state's log weight.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ttz.core.proof.floats import SLACK, UNIT, up
from ttz.core.proof.interval import Interval
from ttz.graph.proof.bounds import MAX_TOTAL
from ttz.graph.proof.factor_graph import FactorGraph, largest_magnitudes, regroup, take

_SMALLEST = math.nextafter(0.0, 1.0)  # unlike math.ulp, this is right if imported under flush-to-zero
_LARGEST_HOST = 1e3
"""A table with larger log weights is given no term, since it would round most of a small tilt away."""

Homes = dict[frozenset[int], tuple[int, int]]


@dataclass(frozen=True)
class Observable:
    """``stacks[g]`` has tables on the scopes of ``host.groups[g]``, for some g. ``host`` has the model's weights.

    At every state, the observable is within ``error`` of ``constant`` plus the sum of those tables.
    """

    host: FactorGraph
    stacks: dict[int, np.ndarray]
    constant: float
    error: float


def place(graph: FactorGraph, terms: FactorGraph) -> Observable:
    """(E11): file each of the finite ``terms`` under a table over its variables. Tables of zeros are added for that."""
    homes, flats, first = _homes(graph, terms), [], max((int(g.index.max()) + 1 for g in graph.groups), default=0)
    for group in terms.groups:
        new = take(group, np.flatnonzero([frozenset(scope) not in homes for scope in group.scopes.tolist()]))
        flats.append(replace(new, tables=np.zeros_like(new.tables), index=first + new.index))
    if any(len(flat.index) for flat in flats):
        graph = replace(graph, groups=regroup([*graph.groups, *flats]), plans={})
        homes = _homes(graph, terms)
    stacks: dict[int, np.ndarray] = {}
    filled, error = set(), terms.error
    for scope, table in terms.factors():
        g, row = home = homes[frozenset(scope)]
        if g not in stacks:
            stacks[g] = np.zeros(graph.groups[g].tables.shape)
        stacks[g][row] += table.transpose([scope.index(v) for v in graph.groups[g].scopes[row].tolist()])
        if home in filled:
            error += UNIT * float(np.abs(stacks[g][row]).max())
        filled.add(home)
    return Observable(graph, stacks, terms.constant, SLACK * error)


def _homes(graph: FactorGraph, terms: FactorGraph) -> Homes:
    """For the sets of variables that may be a term's, the group and row of a table over just those."""
    wanted = np.zeros(graph.n_variables, dtype=bool)
    homes: Homes = {}
    for group in terms.groups:
        wanted[group.scopes] = True
    arities = {group.scopes.shape[1] for group in terms.groups}
    for g, group in enumerate(graph.groups):
        rows = np.flatnonzero(wanted[group.scopes].all(axis=1) & (group.scopes.shape[1] in arities))
        if len(rows):
            rows = rows[largest_magnitudes(group.tables[rows]) <= _LARGEST_HOST]
            scopes = map(frozenset, group.scopes[rows].tolist())
            homes |= {scope: (g, row) for scope, row in zip(scopes, rows.tolist(), strict=True)}
    return homes


def tilted(observable: Observable, t: float) -> FactorGraph:
    """(E12): the model with ``t`` times the observable's tables added to its log tables."""
    host, error = observable.host, 0.0
    tables = [group.tables for group in host.groups]
    for g, stack in observable.stacks.items():
        added, product_error = _times(float(t), stack)
        tables[g] = tables[g] + added
        changed = added.reshape(len(added), -1).any(axis=1)
        error += product_error + UNIT * float(largest_magnitudes(tables[g]) @ changed)
    return host.with_tables(tables, host.constant, up(host.error + SLACK * error))


def scaled(graph: FactorGraph, beta: float) -> FactorGraph:
    """(E13): the model with its log weights times ``beta``. A zero stays a zero, whatever ``beta`` is."""
    beta = float(beta)
    stacks = [group.tables for group in graph.groups] + [np.array([graph.constant])]
    (*tables, constant), errors = zip(*(_times(beta, stack) for stack in stacks), strict=True)
    return graph.with_tables(tables, float(constant[0]), up(SLACK * (abs(beta) * graph.error + sum(errors))))


def _times(factor: float, stack: np.ndarray) -> tuple[np.ndarray, float]:
    """The finite entries of a stack of tables times ``factor``, and the sum of each table's largest error."""
    largest = largest_magnitudes(stack)
    if not abs(factor) * float(largest.max()) <= MAX_TOTAL:
        raise ValueError(f"the tables times {factor:g} must stay within {MAX_TOTAL:g}")
    product = np.multiply(factor, stack, out=np.full(stack.shape, -np.inf), where=stack > -np.inf)
    return product, UNIT * float((abs(factor) * largest).sum()) + len(stack) * _SMALLEST


def value_range(stacks: list[np.ndarray], constant: float = 0.0, error: float = 0.0) -> Interval:
    """(E14): encloses the sum of one finite entry from each table, and of a number within ``error`` of ``constant``."""
    flats = [stack.reshape(len(stack), -1) for stack in stacks]
    lowest = [flat.min(axis=1, where=flat > -np.inf, initial=np.inf) for flat in flats]
    lower = -_sum_above(-np.concatenate([[constant, -error], *lowest]))
    return Interval(lower + 0.0, _sum_above(np.concatenate([[constant, error], *(flat.max(axis=1) for flat in flats)])))


def _sum_above(terms: np.ndarray) -> float:
    """The least float that is not below the exact sum. A second ``fsum`` gives the sign of the first one's error."""
    listed = terms.tolist()
    total = math.fsum(listed)
    return up(total) if math.isfinite(total) and math.fsum([*listed, -total]) > 0 else total
