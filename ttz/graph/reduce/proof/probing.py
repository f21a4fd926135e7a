"""Try each state in turn and follow the zeros from it, to find what pruning alone cannot see."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from ttz.graph.proof.factor_graph import Factor, FactorGraph

Revise = Callable[[tuple[int, ...]], tuple[int, ...] | None]

MAX_STATES = 32
MAX_ENTRIES = 2**14
"""Larger tables are not consulted."""


class Prober:
    """A variable's domain is a bit mask of the states that it may still take. Equation (14) of docs/proofs/exact.md.

    Following stops early once ``visits`` to tables pass ``limit``, which finds less but nothing false. The caller
    may set both. ``on_scan`` hears of each scan of a table, with the number of coordinates in it.
    """

    def __init__(self, graph: FactorGraph, on_scan: Callable[[int], None]) -> None:
        self._graph, self._on_scan = graph, on_scan
        self.states: list[int] = graph.cardinalities.tolist()
        self.tables_of: dict[int, list[tuple[tuple[int, ...], Revise]]] = {}
        self.matchings: dict[int, Factor] = {}
        self.n_tables, self.visits, self.limit = 0, 0.0, math.inf
        for group in graph.groups:
            shape = group.tables.shape[1:]
            if max(shape) > MAX_STATES or math.prod(shape) > MAX_ENTRIES:
                continue
            allowed = (group.tables > -np.inf).reshape(len(group.index), -1)
            revisers: dict[bytes, Revise] = {}
            for row in np.flatnonzero(~allowed.all(axis=1)):
                pattern, scope = allowed[row].tobytes(), tuple(group.scopes[row].tolist())
                if pattern not in revisers:
                    revisers[pattern] = self._reviser(allowed[row].reshape(shape))
                for variable in scope:
                    self.tables_of.setdefault(variable, []).append((scope, revisers[pattern]))
                self.n_tables += 1
        self.domains = {variable: (1 << self.states[variable]) - 1 for variable in self.tables_of}

    def try_states(self, variable: int) -> bool:
        """Keep what follows from every state of the variable that does not fail. Returns whether that is news."""
        domain = self.domains[variable]
        if domain.bit_count() < 2 or variable in self.matchings:
            return False
        trials = {s: self._follow(variable, 1 << s) for s in range(self.states[variable]) if domain >> s & 1}
        outcomes = {state: outcome for state, outcome in trials.items() if outcome is not None}
        if not outcomes:
            self.domains[variable] = 0
            return True
        found = False
        for other in sorted(set.intersection(*map(set, outcomes.values()))):
            masks = [outcome[other] for outcome in outcomes.values()]
            union = functools.reduce(operator.or_, masks)
            found |= union != self.domains[other]
            self.domains[other] = union
            one_to_one = 1 < len(masks) == union.bit_count() == sum(mask.bit_count() for mask in masks)
            if one_to_one and other != variable and other not in self.matchings:
                table = np.full((self.states[variable], self.states[other]), -np.inf)
                table[list(outcomes), [mask.bit_length() - 1 for mask in masks]] = 0
                self.matchings[other], found = ((variable, other), table), True
        return found

    def _follow(self, variable: int, mask: int) -> dict[int, int] | None:
        """The domains that narrow, within ``limit``, when the variable's becomes ``mask``; ``None`` if one empties."""
        domains, saved, queue = self.domains, {variable: self.domains[variable]}, [variable]
        domains[variable] = mask
        try:
            for changed in queue:
                for scope, revise in self.tables_of[changed]:
                    self.visits += 1
                    if self.visits > self.limit:
                        break
                    before = tuple([domains[v] for v in scope])
                    if (after := revise(before)) == before:
                        continue
                    if after is None:
                        return None
                    for v, old, new in zip(scope, before, after, strict=True):
                        if new != old:
                            saved.setdefault(v, old)
                            domains[v] = new
                            queue.append(v)
            return {v: domains[v] for v in saved}
        finally:
            domains.update(saved)

    def close(self) -> FactorGraph:
        """The graph with further tables of zeros and ones that say what was found; itself if nothing was."""
        narrowed = (v for v, domain in self.domains.items() if domain.bit_count() < self.states[v])
        unaries: list[Factor] = [
            ((v,), np.where(self.domains[v] >> np.arange(self.states[v]) & 1, 0.0, -np.inf)) for v in narrowed
        ]
        graph, implied = self._graph, [*unaries, *self.matchings.values()]
        if not implied:
            return graph
        return FactorGraph.from_factors(graph.cardinalities, [*graph.factors(), *implied], graph.constant, graph.error)

    def _reviser(self, allowed: np.ndarray) -> Revise:
        """A function from the domains of a table's variables to their supported parts; ``None`` if there are none."""

        @functools.cache
        def revise(domains: tuple[int, ...]) -> tuple[int, ...] | None:
            self._on_scan(allowed.size * allowed.ndim)
            cells = 1 << np.argwhere(allowed)
            live = cells[(cells & domains).all(axis=1)]
            return tuple(np.bitwise_or.reduce(live).tolist()) if len(live) else None

        return revise
