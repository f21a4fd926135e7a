"""What a mean-field method finds on a spin model."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate
from ttz.engines.estimators.iterative import StartOptions
from ttz.engines.estimators.spins.sites import sites_of
from ttz.engines.estimators.spins.system import SiteState
from ttz.graph.distributions import product_tables
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import state_offsets, state_rows
from ttz.models.spin import SpinModel


@dataclass(frozen=True)
class Solution:
    """``covariances(i, j)`` gives chi for arrays of variables that share a coupling or a term."""

    log_z: float
    state: SiteState
    covariances: Callable[[np.ndarray, np.ndarray], np.ndarray]
    details: dict[str, Any]

    @property
    def estimate(self) -> Estimate:
        details = {"sweeps": self.state.sweeps, **self.details}
        return Estimate(self.log_z, converged=self.state.settled, details=details)

    def marginals(self, model: SpinModel, graph: FactorGraph) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """Marginals on tables whose variables of two or more states are those of the finite ``model``.

        A factor's marginal is the product of its variables' plus a term for each pair that gives the pair its
        covariance. Those terms leave the variables' marginals alone, and are shrunk where an entry would be negative.
        """
        state, is_free = self.state, graph.cardinalities > 1
        q, numbers = np.ones(graph.cardinalities.sum()), np.cumsum(is_free) - 1
        x, p, _ = sites_of(model).nodes(state.R, state.L)
        if is_free.any():
            q[state_rows(state_offsets(graph.cardinalities), np.flatnonzero(is_free), len(x))] = p
        tilts = (p * (x - state.m) / np.where(state.s > 0, state.s, np.inf)).T
        groups = []
        for group, product in zip(graph.groups, product_tables(graph, q), strict=True):
            spins, extra = numbers[group.scopes].T, np.zeros_like(product)
            factors, *states = np.ix_(*map(range, product.shape))
            for a, b in combinations(range(len(spins)), 2):
                pair = self.covariances(spins[a], spins[b])[factors] * tilts[spins[a][factors], states[a]]
                extra += pair * tilts[spins[b][factors], states[b]] * product.sum(axis=(a + 1, b + 1), keepdims=True)
            room = np.divide(product, -extra, out=np.ones_like(product), where=product + extra < 0)
            groups.append(np.maximum(product + room.reshape(len(room), -1).min(axis=1)[factors] * extra, 0.0))
        return q, tuple(groups)


def marginals_cost(graph: FactorGraph) -> tuple[float, float]:
    """The nominal seconds and the bytes of :meth:`Solution.marginals`."""
    passes = sum(group.tables.size * (2 + 3 * math.comb(group.scopes.shape[1], 2)) for group in graph.groups)
    return 3 * passes * prices.GATHER, 40.0 * sum(group.tables.size for group in graph.groups)


Solver = Callable[[SpinModel, StartOptions, Budget], Solution]
