"""How to write a graph's parity checks so that one sweep over its variables contracts it: as a code's trellis."""

import math
from collections.abc import Callable

import numpy as np
import scipy.sparse

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.graph.paths import banded_order
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce.proof.parities import ONE, ParitySystem

_TABLE_WORK = 12 * prices.CALL
_TERM_WORK = 2 * prices.STEP
_TERMS_PER_TABLE = 300
"""Each of the two eliminations may add so many terms for each table of the graph. More would undo denser systems."""
_LARGEST_BITS = 500


def parity_work(graph: FactorGraph) -> float:
    """About the nominal seconds of :func:`as_trellis`."""
    return 2 * _TABLE_WORK * graph.n_factors + 10 * prices.GATHER * sum(group.tables.size for group in graph.groups)


def has_parity_checks(graph: FactorGraph) -> bool:
    """A quick look for one check on three or more variables, written as one table or as clauses."""
    for group in graph.groups:
        shape = group.tables.shape[1:]
        if len(shape) >= 3 and set(shape) == {2}:
            zeros = group.tables.reshape(len(group.tables), -1) == -math.inf
            odd = np.bitwise_count(np.arange(zeros.shape[1])) % 2 == 1
            counts = zeros.sum(axis=1) * (zeros[:, odd].any(axis=1) != zeros[:, ~odd].any(axis=1))
            scopes = np.unique(np.sort(group.scopes, axis=1), axis=0, return_inverse=True)[1].ravel()
            if 2 * np.bincount(scopes, counts).max() >= zeros.shape[1]:
                return True
    return False


def as_trellis(graph: FactorGraph, budget: Budget, max_entries: float) -> FactorGraph | None:
    """A graph with the same ln Z but other variables, if a sweep along them makes under ``max_entries`` entries.

    The checks are tried as they are, and with the shortest spans, which gives the narrowest trellis for the order.
    """
    budget.spend(parity_work(graph))
    system = ParitySystem(graph)
    allowance = _TERMS_PER_TABLE * graph.n_factors
    _eliminate_unweighted(system, _payer(allowance, budget))
    order, found = _sweep_order(system), None
    position = np.argsort(order).tolist()
    for shorten in (False, True):
        if shorten:
            _shorten_spans(system, position, _payer(allowance, budget))
        if (entries := _sweep_entries(system, position)) < max_entries:
            found, max_entries = system.chained(order), entries
            budget.spend(30 * prices.STEP * found.n_factors)
    return found


def _payer(allowance: int, budget: Budget) -> Callable[[int], bool]:
    """A function that pays for adding so many terms, if the ``allowance`` and the budget still cover them."""

    def pay(terms: int) -> bool:
        nonlocal allowance
        if terms > allowance or budget.exhausted:
            return False
        allowance -= terms
        budget.spend(_TERM_WORK * (terms + 10))
        return True

    return pay


def _eliminate_unweighted(system: ParitySystem, pay: Callable[[int], bool]) -> None:
    """Those in the fewest equations go first, so the links of a chain are joined before anything fills in."""
    for variable in sorted(system.holders.keys() - system.weighted - {ONE}, key=lambda v: len(system.holders[v])):
        holders = system.holders[variable]
        if holders and pay(len(holders) * min(len(system.equations[k]) for k in holders)):
            system.eliminate(variable)


def _sweep_order(system: ParitySystem) -> list[int]:
    """The variables in the Cuthill-McKee order of the graph that joins each to its equations and factors."""
    n = len(system.cardinalities)
    scopes = [equation - {ONE} for equation in system.equations] + [set(scope) for scope, _ in system.factors]
    rows = np.repeat(n + np.arange(len(scopes)), [len(scope) for scope in scopes])
    columns = np.array([variable for scope in scopes for variable in scope], dtype=np.int64)
    links = scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(n + len(scopes),) * 2)
    order = banded_order(links + links.T)
    return order[order < n].tolist()


def _shorten_spans(system: ParitySystem, position: list[int], pay: Callable[[int], bool]) -> None:
    """Add equations to each other until no two start at the same variable, and no two end at the same one."""
    order = sorted(system.holders.keys() - {ONE}, key=position.__getitem__)
    rows = list(range(len(system.equations)))
    for variables in (order, order[::-1]):
        # On the way back the pivot is the equation that starts last, so that no other's start moves.
        rank, rows = {k: place for place, k in enumerate(rows)}, []
        for variable in variables:
            if others := sorted((k for k in system.holders[variable] if k in rank), key=rank.__getitem__):
                pivot = others.pop()
                if not pay(len(others) * len(system.equations[pivot])):
                    return
                for other in others:
                    system.add(pivot, other)
                del rank[pivot]
                rows.append(pivot)


def _sweep_entries(system: ParitySystem, position: list[int]) -> float:
    """The entries that a sweep makes: at each variable, the states of all that is open, for each of its equations."""
    changes, steps = np.zeros(len(position) + 1), np.ones(len(position))
    for equation in system.equations:
        if places := [position[term] for term in equation if term != ONE]:
            changes[[min(places), max(places) + 1]] += 1, -1
            steps[places] += 1
    last = list(position)
    for scope, _ in system.factors:
        for variable in scope:
            last[variable] = max(last[variable], *(position[other] for other in scope))
    bits = np.log2(system.cardinalities)
    np.add.at(changes, position, bits)
    np.subtract.at(changes, np.add(last, 1), bits)
    steps[position] *= bits > 0
    return float(steps @ 2 ** np.minimum(np.cumsum(changes)[:-1], _LARGEST_BITS))
