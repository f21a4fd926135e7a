"""Runs that fix a few variables in turn, so that a term between distant variables does not join them in the graph.

One long link ruins the order of a sweep over a lattice, and belief propagation takes its two ends as independent.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from ttz.core.proof.estimate import Estimate
from ttz.engines.observables.accuracy import noise
from ttz.engines.observables.proof.cases import cases, log_of_sum
from ttz.engines.observables.proof.tilts import Observable
from ttz.engines.solver import Solver
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph

_MOST_CASES = 32
"""Each joint state of the pivots is one more run. With more than this, the links are added to the graph instead."""
_SMALL_MODEL = 64
"""On so few variables, a method that proves its bounds is not slowed by new links."""


@dataclass(frozen=True)
class SplitSolver(Solver):
    """Each run is one for each joint state of the ``pivots``. ``frame`` has the scopes by which to draw the graph."""

    pivots: list[int]
    frame: tuple[np.ndarray, ...]

    def log_z(self, graph: FactorGraph, share: float) -> Estimate:
        count, found = math.prod(graph.cardinalities[self.pivots].tolist()), []
        with self.budget.at_most(share * self.budget.remaining):
            for done, case in enumerate(cases(replace(graph, frame=self.frame), self.pivots)):
                self.require_time("a term between distant variables", done, count)
                found.append(super().log_z(case.graph, 1 / (count - done)))
        return self._joined(found)

    def beliefs(self, graph: FactorGraph, share: float) -> Beliefs:
        count, found, total = math.prod(graph.cardinalities[self.pivots].tolist()), [], -math.inf
        arrays = [np.zeros(graph.cardinalities.sum()), *(np.zeros(group.tables.shape) for group in graph.groups)]
        with self.budget.at_most(share * self.budget.remaining):
            for done, case in enumerate(cases(replace(graph, frame=self.frame), self.pivots)):
                self.require_time("a term between distant variables", done, count)
                beliefs = super().beliefs(case.graph, 1 / (count - done))
                found.append(beliefs.estimate)
                if beliefs.estimate.log_z > -math.inf:
                    beliefs, total = case.restore(beliefs), np.logaddexp(total, beliefs.estimate.log_z)
                    for mean, own in zip(arrays, (beliefs.variables, *beliefs.groups), strict=True):
                        mean += math.exp(beliefs.estimate.log_z - total) * (own - mean)
        return Beliefs(self._joined(found), arrays[0], tuple(arrays[1:]))

    def _joined(self, found: list[Estimate]) -> Estimate:
        interval, possible = log_of_sum([own.interval for own in found]), [o for o in found if o.log_z > -math.inf]
        if not possible:
            return Estimate(-math.inf, *interval)
        log_z = float(logsumexp([own.log_z for own in possible]))
        error = sum(math.exp(own.log_z - log_z) * noise(own) for own in possible)
        converged = all(map(self.met_aim, found))
        return Estimate(interval.clamp(log_z), *interval, converged, error_estimate=error)


def avoiding_new_links(graph: FactorGraph, observable: Observable, solver: Solver) -> Solver:
    """Runs with pivots, if a few of those leave each table that the observable added to ``graph`` one variable."""
    sizes, known = graph.cardinalities, max((int(group.index.max()) for group in graph.groups), default=-1)
    if observable.host is graph or (solver.proves and np.count_nonzero(sizes > 1) <= _SMALL_MODEL):
        return solver
    links = [set(scope) for group in observable.host.groups for scope in group.scopes[group.index > known].tolist()]
    pivots: list[int] = []
    while links := [link for link in links if len(link) > 1]:
        pivots.append(Counter(v for link in links for v in sorted(link)).most_common(1)[0][0])
        if math.prod(sizes[pivots].tolist()) > _MOST_CASES:
            return solver
        links = [link - {pivots[-1]} for link in links]
    frame = graph.frame or tuple(group.scopes for group in graph.groups)
    return SplitSolver(solver.method, solver.options, solver.budget, pivots, frame) if pivots else solver
