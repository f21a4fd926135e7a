"""The mean and variance of the energy when all states are equally likely, and their gradients."""

import math
from dataclasses import dataclass

import numpy as np

from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate
from ttz.engines.estimators.moments.expansion import along_each_axis, expand, expansion_cost, helmert_transposed
from ttz.engines.estimators.refusals import without_zeros
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph
from ttz.graph.proof.states import rows_by_size


@dataclass(frozen=True)
class Formula:
    """An estimate of ln Z - ln N, with its derivatives in minus the mean and in half the variance."""

    value: float
    by_mean: float
    by_variance: float


class EnergyMoments:
    """``mean`` and ``variance`` of minus the log weight over the N states that pruning leaves."""

    def __init__(self, graph: FactorGraph, method: str, budget: Budget, gradient: bool = False) -> None:
        self._pruned = without_zeros(graph, method, budget)
        graph = self._pruned.graph
        work, memory = (cost * (1.5 if gradient else 1.0) for cost in expansion_cost(graph.groups))
        budget.require(f"expanding the tables for method {method!r}", work, memory)
        budget.spend(work)
        self._expansion = expand(graph.cardinalities, graph.groups)
        self.mean = 0.0 - self._expansion.constant - graph.constant
        self.variance = sum(float(level.coefficients @ level.coefficients) for level in self._expansion.levels)
        self.log_states = float(np.log(graph.cardinalities).sum())

    @property
    def impossible(self) -> bool:
        return self.mean == math.inf

    def estimate(self, formula: Formula) -> Estimate:
        if self.impossible:
            return Estimate(-math.inf, upper=-math.inf)
        details = {"energy_mean": self.mean, "energy_variance": float(self.variance), "log_states": self.log_states}
        return Estimate(self.log_states + formula.value, details=details)

    def gradient(self, formula: Formula) -> Beliefs:
        """The derivatives of the estimate in the log tables. They stand in for marginals, but can be negative."""
        graph = self._pruned.graph
        flats = [np.full(group.tables.shape, formula.by_mean).reshape(len(group.tables), -1) for group in graph.groups]
        for level in self._expansion.levels:
            slopes, start = formula.by_variance * level.coefficients[level.places], 0
            for g, positions in level.sources:
                stop = start + len(flats[g]) * len(positions)
                flats[g][:, positions], start = slopes[start:stop].reshape(-1, len(positions)), stop
        groups = tuple(
            along_each_axis(helmert_transposed, flat.reshape(group.tables.shape))
            for flat, group in zip(flats, graph.groups, strict=True)
        )
        variables = np.zeros(graph.cardinalities.sum())
        for level in self._expansion.levels[:1]:
            variables[level.keys[:, 0]] = formula.by_variance * level.coefficients
        for _, rows in rows_by_size(graph.cardinalities):
            variables[rows[0]] = formula.by_mean
            variables[rows] = helmert_transposed(variables[rows])
        restored = self._pruned.restore(Beliefs(self.estimate(formula), variables, groups))
        for slopes, group in zip(restored.groups, self._pruned.original.groups, strict=True):
            # A table that pruning turned into a constant comes back with slope 1, where it needs by_mean.
            slopes[(graph.cardinalities[group.scopes] == 1).all(axis=1)] *= formula.by_mean
        return restored
