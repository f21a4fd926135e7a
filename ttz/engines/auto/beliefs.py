"""Marginals where neither a contraction nor a sweep fits: belief propagation, checked by annealing."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget, BudgetError
from ttz.core.proof.estimate import Estimate
from ttz.engines.estimators import ais, bp
from ttz.graph.distributions import softmax, variable_marginals
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph
from ttz.graph.proof.states import state_offsets

_CHECKING_CHAINS, _REPLACING_CHAINS = 128, 1024
_FEWEST_EFFECTIVE = 20
_NOISE = 2.5
"""Over the root of the number of draws, this is five standard errors of a frequency."""


def checked_beliefs(graph: FactorGraph, budget: Budget) -> tuple[str, Beliefs]:
    """Belief propagation's marginals; or annealed chains' frequencies, if they show it to have missed a mode."""
    with budget.at_most(budget.remaining / 2):
        beliefs = bp.bethe_beliefs(graph, bp.BPOptions(), budget)
    if beliefs.estimate.upper == -math.inf or not graph.groups:
        return "bp", beliefs
    start = budget.used
    chains = _Chains.drawn(graph, _CHECKING_CHAINS, 0.6 * budget.remaining, budget)
    if chains is None:
        return "bp", beliefs
    if not chains.contradict(graph, beliefs.variables):
        bethe, annealed = beliefs.estimate, chains.estimate
        error = math.hypot(bethe.log_z - annealed.log_z, annealed.details["error_estimate"])
        return "bp", replace(beliefs, estimate=replace(bethe, details=bethe.details | {"error_estimate": error}))
    more = _Chains.drawn(graph, _REPLACING_CHAINS, min(3 * (budget.used - start), budget.remaining / 3), budget)
    chains = more if more is not None and more.effective > chains.effective else chains
    groups = tuple(np.zeros(group.tables.shape) for group in graph.groups)
    for state, weight in zip(chains.states, chains.weights, strict=True):
        for group, stack in zip(graph.groups, groups, strict=True):
            stack[(np.arange(len(stack)), *state[group.scopes].T)] += weight
        budget.spend(_counting_work(graph))
    return "ais", Beliefs(chains.estimate, variable_marginals(graph, groups), groups)


class _Chains(NamedTuple):
    """Annealed states, with weights that sum to 1."""

    estimate: Estimate
    states: np.ndarray
    weights: np.ndarray

    @classmethod
    def drawn(cls, graph: FactorGraph, count: int, work: float, budget: Budget) -> "_Chains | None":
        """None unless enough chains count, and there will be time left to tally them."""
        if not budget.affords(work + count * _counting_work(graph)):
            return None
        with suppress(BudgetError), budget.at_most(work):
            estimate, states, log_weights = ais.sample(graph, count, ais.AISOptions(), budget)
            chains = cls(estimate, states, softmax(log_weights))
            if chains.weights.any() and chains.effective >= _FEWEST_EFFECTIVE:
                return chains
        return None

    @property
    def effective(self) -> float:
        return 1 / float(self.weights @ self.weights)

    def contradict(self, graph: FactorGraph, variables: np.ndarray) -> bool:
        """Whether some state's frequency is further from its probability in ``variables`` than chance allows."""
        rows = state_offsets(graph.cardinalities)[:-1] + self.states
        frequencies = np.bincount(rows.ravel(), np.repeat(self.weights, graph.n_variables), len(variables))
        return bool(np.abs(frequencies - variables).max() > _NOISE / math.sqrt(self.effective))


def _counting_work(graph: FactorGraph) -> float:
    return sum(8 * prices.CALL + 2 * prices.GATHER * group.scopes.size for group in graph.groups)
