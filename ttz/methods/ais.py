"""Annealed importance sampling (Neal 2001), with Gibbs sweeps over all chains and a whole colour class at once.

The path runs from the uniform distribution to the model: at ``beta`` a weight w becomes w**beta, and a zero becomes
(1 - beta)**2, so that chains can cross zeros until the end. The estimate of Z is unbiased; that of ln Z tends low.
"""

import math
from dataclasses import dataclass

import numpy as np

from ttz.budget import Budget
from ttz.graph.allowed import entries_at
from ttz.graph.factor_graph import FactorGraph
from ttz.graph.fields import LocalFields
from ttz.graph.simplify import prune
from ttz.graph.states import point_masses, softmax
from ttz.methods import Method
from ttz.options import Options, check_count
from ttz.result import Estimate

_CHAINS, _FEWEST_CHAINS = 100, 2
_GIBBS_COST = 2.0
"""A Gibbs sweep's work, in sweeps of mean field."""


@dataclass(frozen=True, kw_only=True)
class AISOptions(Options):
    """``steps`` temperatures with one sweep each, on ``chains`` chains: by default 100, or fewer to fit the budget."""

    chains: int | None = None
    steps: int = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("steps", self.steps)
        if self.chains is not None:
            check_count("chains", self.chains)


class _Chains:
    """States as point masses, with each chain's log weight (zeros left out) and its count of zeros."""

    def __init__(self, graph: FactorGraph, fields: LocalFields, count: int, rng: np.random.Generator) -> None:
        self._fields, self._rng = fields, rng
        states = rng.integers(graph.cardinalities[:, None], size=(graph.n_variables, count))
        self._q = point_masses(graph.cardinalities, states)[fields.order]
        self.logs, self.zeros = np.zeros((2, count))
        for chain, state in enumerate(states.T):
            for entries in entries_at(graph, state):
                self.logs[chain] += entries.sum(where=entries > -np.inf)
                self.zeros[chain] += np.count_nonzero(entries == -np.inf)

    def sweep(self, beta: float) -> None:
        for block in self._fields.blocks:
            logs = block.log_weights(self._q)
            tempered = beta * logs
            if self._fields.has_zeros:
                zeros = block.violations(self._q)
                tempered += 2 * math.log1p(-beta) * zeros
            own = block.of(self._q)
            change = self._draw(softmax(tempered)) - own
            own += change
            self.logs += np.einsum("svc,svc->c", logs, change)
            if self._fields.has_zeros:
                self.zeros += np.einsum("svc,svc->c", zeros, change)

    def _draw(self, probabilities: np.ndarray) -> np.ndarray:
        """Point masses drawn along axis 0; overwrites its argument."""
        for state in range(1, len(probabilities)):
            probabilities[state] += probabilities[state - 1]
        reached = probabilities > self._rng.random(probabilities.shape[1:])
        reached[-1] = True
        reached[1:] ^= reached[:-1]
        return reached


def _solve(graph: FactorGraph, options: AISOptions, budget: Budget) -> Estimate:
    graph = prune(graph).graph
    if graph.constant == -math.inf:
        return Estimate(-math.inf, upper=-math.inf)
    fields = LocalFields(graph)
    budget.spend(fields.setup_work)
    affordable = (budget.remaining / options.steps / _GIBBS_COST - fields.sweep_work(0)) / fields.column_work
    chains = options.chains or int(min(max(affordable, _FEWEST_CHAINS), _CHAINS))
    at_once, scale = fields.columns_within(budget.memory), _local_scale(graph)
    batches, steps = [], options.steps
    for start in range(0, chains, at_once):
        count = min(at_once, chains - start)
        with budget.at_most(budget.remaining * count / (chains - start)):
            log_weights, made = _anneal(_Chains(graph, fields, count, budget.rng), fields, scale, options.steps, budget)
        batches.append(log_weights)
        steps = min(steps, made)
        if budget.exhausted:
            break
    log_weights = np.concatenate(batches) + np.log(graph.cardinalities).sum()
    return graph.lift(_summary(log_weights, steps, complete=steps == options.steps and len(log_weights) == chains))


def _local_scale(graph: FactorGraph) -> float:
    """How far a typical variable's tables can move the log weight."""
    total = 0.0
    for group in graph.groups:
        flat = group.tables.reshape(len(group.tables), -1)
        lowest = flat.min(axis=1, where=flat > -np.inf, initial=np.inf)
        total += group.scopes.shape[1] * float(np.maximum(flat.max(axis=1) - lowest, 0.0).sum())
    return total / max(int((graph.cardinalities > 1).sum()), 1)


def _anneal(chains: _Chains, fields: LocalFields, scale: float, steps: int, budget: Budget) -> tuple[np.ndarray, int]:
    """The chains' log importance weights and the steps made. Short of budget, the same path is taken in longer steps.

    ``beta`` rises evenly while the model is warm, and geometrically once ``beta * scale`` is well above 1.
    """
    allowed, bend = budget.remaining, math.log1p(scale / 8) + 1e-6
    log_weights, beta, step = np.zeros(len(chains.logs)), 0.0, 0
    while True:
        step += 1
        progress = max(step / steps, 1 - budget.remaining / allowed) if allowed > 0 else 1.0
        following = min(math.expm1(bend * progress) / math.expm1(bend), 1.0)
        log_weights += (following - beta) * chains.logs
        if following == 1:
            return np.where(chains.zeros > 0, -np.inf, log_weights), step
        log_weights += 2 * (math.log1p(-following) - math.log1p(-beta)) * chains.zeros
        beta = following
        chains.sweep(beta)
        budget.spend(_GIBBS_COST * fields.sweep_work(len(log_weights)))


def _summary(log_weights: np.ndarray, steps: int, complete: bool) -> Estimate:
    """ln of the mean weight, with the standard error of that logarithm by the delta method."""
    count, top = len(log_weights), float(log_weights.max())
    details = {"chains": count, "steps": steps, "standard_error": math.inf, "effective_chains": 0.0}
    if top == -math.inf:
        return Estimate(-math.inf, converged=False, details=details)
    weights = np.exp(log_weights - top)
    details["effective_chains"] = float(weights.sum() ** 2 / (weights @ weights))
    if count > 1:
        details["standard_error"] = float(weights.std(ddof=1) / weights.mean() / math.sqrt(count))
    return Estimate(top + math.log(weights.mean()), converged=complete, details=details)


METHOD = Method("ais", AISOptions, _solve)
