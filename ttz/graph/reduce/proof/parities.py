"""Tables that are linear equations modulo 2, taken out as such and written back: (17) to (19) of docs/proofs/exact.md.

A long parity check reaches ttz as a chain or tree of small tables with variables of its own. How that was laid out
decides the width of the graph, though it has nothing to do with the model. Any rules may be applied, in any order.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import SLACK, UNIT
from ttz.graph.proof.factor_graph import Factor, FactorGraph
from ttz.graph.reduce.proof.pruning import impossible

ONE = -1
"""Stands in an equation for the constant 1. An equation is the set of its terms, which add up to 0 modulo 2."""


class ParitySystem:
    """A graph as ``equations`` on binary variables, times other ``factors``. ``holders[v]`` are the equations with v.

    A variable that is in none of the factors is not ``weighted``, and can be eliminated.
    """

    def __init__(self, graph: FactorGraph) -> None:
        self._graph, self._constants = graph, [graph.constant]
        self.cardinalities = graph.cardinalities.copy()
        self.factors: list[Factor] = []
        self.equations: list[set[int]] = []
        self.holders: dict[int, set[int]] = {}
        by_scope: dict[tuple[int, ...], list[np.ndarray]] = {}
        for scope, table in graph.factors():
            if table.size == 2**table.ndim and table.min() == -math.inf:
                axes = sorted(range(len(scope)), key=scope.__getitem__)
                by_scope.setdefault(tuple(sorted(scope)), []).append(table.transpose(axes))
            else:
                self.factors.append((scope, table))
        for scope, tables in by_scope.items():
            self._take_apart(scope, tables)
        self.weighted = {variable for scope, _ in self.factors for variable in scope}

    def _take_apart(self, scope: tuple[int, ...], tables: list[np.ndarray]) -> None:
        """Where the states that all the tables allow are the solutions of equations, keep those and the weights."""
        allowed = functools.reduce(np.logical_and, (table > -math.inf for table in tables))
        equations = equations_of(allowed.tobytes())
        if equations is None:
            self.factors += [(scope, table) for table in tables]
            return
        for axes in equations:
            self.equations.append({ONE if axis == ONE else scope[axis] for axis in axes})
            for term in self.equations[-1]:
                self.holders.setdefault(term, set()).add(len(self.equations) - 1)
        for table in tables:
            self._keep_weights(scope, table, allowed)

    def _keep_weights(self, scope: tuple[int, ...], table: np.ndarray, allowed: np.ndarray) -> None:
        """As a constant, or as a table on one variable, if the allowed entries are exactly that. Equation (18)."""
        weights = table[allowed]
        if weights.min() == weights.max():
            self._constants.append(float(weights[0]))
            return
        for variable, states in zip(scope, np.nonzero(allowed), strict=True):
            own = np.zeros(2)
            own[states] = weights
            if np.array_equal(own[states], weights):
                self.factors.append(((variable,), own))
                return
        self.factors.append((scope, table))

    def add(self, source: int, target: int) -> None:
        """Add one equation to another, which keeps their solutions."""
        check(min(source, target) >= 0 and source != target, "an equation must be added to another one")
        self.equations[target] ^= self.equations[source]
        for term in self.equations[source]:
            self.holders[term] ^= {target}

    def eliminate(self, variable: int) -> None:
        """Solve the shortest equation with an unweighted variable for it, and drop both. Equation (19)."""
        holders = self.holders.get(variable)
        if not holders or variable == ONE or variable in self.weighted:
            return
        pivot = min(holders, key=lambda k: len(self.equations[k]))
        for other in holders - {pivot}:
            self.add(pivot, other)
        for term in self.equations[pivot]:
            self.holders[term].remove(pivot)
        self.equations[pivot] = set()
        self.cardinalities[variable] = 1

    def chained(self, order: Sequence[int]) -> FactorGraph:
        """A graph with the same ln Z, in which each equation is a chain of partial sums that follows ``order``.

        Its variables are numbered along the order, each after the partial sums that it continues.
        """
        check(sorted(order) == list(range(len(self.cardinalities))), "the order must hold each variable once")
        if {ONE} in self.equations:
            return impossible(self._graph)
        numbers: dict[int, int] = {}
        cardinalities: list[int] = []
        links: list[list[list[int]]] = [[] for _ in self.equations]
        for variable in order:
            holders = sorted(self.holders.get(variable, ()))
            for k in holders:
                links[k].append([len(cardinalities)] if links[k] else [])
                if len(links[k]) > 1:
                    links[k][-2].append(len(cardinalities))
                    cardinalities.append(2)
            numbers[variable] = len(cardinalities)
            cardinalities.append(int(self.cardinalities[variable]))
            for k in holders:
                links[k][-1].append(numbers[variable])
        factors = [(tuple(numbers[v] for v in scope), table) for scope, table in self.factors]
        for equation, chain in zip(self.equations, links, strict=True):
            factors += [(tuple(link), _parity(len(link), ONE in equation and link is chain[-1])) for link in chain]
        constant = math.fsum(self._constants)
        error = SLACK * (self._graph.error + UNIT * abs(constant)) if math.isfinite(constant) else 0.0
        return FactorGraph.from_factors(np.array(cardinalities), factors, constant, error)


@functools.lru_cache(maxsize=256)
def equations_of(flags: bytes) -> tuple[tuple[int, ...], ...] | None:
    """Equations on the axes of a binary table whose solutions are just its flagged entries; None if there are none.

    A sum of axes is constant on the flagged entries where their Walsh transform is as large as their count. (17)
    """
    walsh = np.frombuffer(flags, dtype=bool).astype(np.int64)
    arity, count = len(walsh).bit_length() - 1, int(walsh.sum())
    for axis in range(arity):
        low, high = np.moveaxis(walsh.reshape(2**axis, 2, -1), 1, 0)
        walsh = np.stack([low + high, low - high], axis=1).ravel()
    constant = np.flatnonzero(np.abs(walsh) == count).tolist()
    if count * len(constant) != len(walsh):
        return None
    basis = {mask.bit_length(): mask for mask in reversed(constant) if mask}.values()
    return tuple(
        (*(axis for axis in range(arity) if mask >> (arity - 1 - axis) & 1), *[ONE] * int(walsh[mask] < 0))
        for mask in basis
    )


@functools.cache
def _parity(arity: int, odd: bool) -> np.ndarray:
    return np.where(np.indices((2,) * arity).sum(axis=0) % 2 == odd, 0.0, -np.inf)
