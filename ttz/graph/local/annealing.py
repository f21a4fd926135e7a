"""Gibbs chains cooled from an independent distribution to the model, all chains and a whole colour class at once.

At ``beta`` a state of weight w and base probability p has the weight p**(1 - beta) w**beta. A zero becomes
(1 - beta)**2, so that chains can cross zeros until the end.
"""

import math
from dataclasses import dataclass

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.graph.local.fields import ColourClass, LocalFields
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import best_states, entries_at, finite_peak

_WARM = 8.0
"""The local range of log weights up to which ``beta`` rises evenly. Beyond it, it rises geometrically."""


@dataclass(frozen=True)
class Annealed:
    """The last states as point masses, one column a chain, and log weights whose mean weight estimates Z unbiased."""

    masses: np.ndarray
    log_weights: np.ndarray
    steps: int


def step_work(fields: LocalFields, chains: int) -> float:
    """Nominal seconds of one temperature."""
    own = (10 * len(fields.blocks) + 20) * prices.CALL + 5 * chains * len(fields.order) * prices.ENTRY
    return fields.sweep_work(chains) + own


def anneal(
    graph: FactorGraph, fields: LocalFields, count: int, steps: int, budget: Budget, base: np.ndarray | None = None
) -> Annealed:
    """Run ``count`` chains through ``steps`` temperatures. Short of budget, the same path is taken in longer steps.

    ``base`` has each chain's log probabilities in the rows of ``fields``; by default they are uniform.
    """
    chains = GibbsChains(fields, uniform_base(fields) if base is None else base, count, budget.rng)
    work, bend = step_work(fields, count), math.log1p(_local_range(graph, budget) / _WARM) + 1e-6
    chains.tally(graph, budget)
    allowed, beta, step = budget.remaining - work, 0.0, 0
    log_weights = np.zeros(count)
    while beta < 1:
        step += 1
        progress = max(step / steps, 1 - (budget.remaining - work) / allowed) if allowed > 0 else 1.0
        following = max(math.expm1(bend * min(progress, 1.0)) / math.expm1(bend), beta)
        log_weights += chains.advance(beta, following)
        beta = following
        budget.spend(work)
        if beta < 1 and not fields.moderate:
            chains.tally(graph, budget)
    return Annealed(chains.q[fields.place], log_weights, step)


def uniform_base(fields: LocalFields) -> np.ndarray:
    """The log probabilities of the uniform distribution, as one column."""
    base = np.empty((len(fields.order), 1))
    for block in fields.blocks:
        base[block.rows] = -math.log(block.size)
    return base


class GibbsChains:
    """States ``q`` as point masses, drawn at first from the log probabilities ``base``."""

    def __init__(self, fields: LocalFields, base: np.ndarray, count: int, rng: np.random.Generator) -> None:
        self._fields, self._base, self._rng = fields, base, rng
        self._excess, self._zeros = np.zeros((2, count))
        self.q = np.empty((len(base), count))
        for block in fields.blocks:
            block.of(self.q)[...] = np.exp(block.of(base))
            block.of(self.q)[...] = self._draw(block.of(self.q))

    def tally(self, graph: FactorGraph, budget: Budget) -> None:
        """Count each chain's zeros, and the excess of its other log weights over the base's. Sweeps keep them up."""
        fields, count = self._fields, self.q.shape[1]
        if fields.moderate:
            logs, self._zeros = fields.means(self.q)
            budget.spend(3 * fields.sweep_work(count))
        else:
            logs, self._zeros = np.zeros((2, count))
            for chain, state in enumerate(best_states(graph.cardinalities, self.q[fields.place]).T):
                for entries in entries_at(graph, state):
                    logs[chain] += entries.sum(where=entries > -np.inf)
                    self._zeros[chain] += np.count_nonzero(entries == -np.inf)
            budget.spend(count * sum(8 * prices.CALL + 2 * group.scopes.size * prices.GATHER for group in graph.groups))
        self._excess = logs - (self._base * self.q).sum(axis=0)

    def advance(self, beta: float, following: float) -> np.ndarray:
        """The log of each chain's weight at ``following`` over that at ``beta``, then a sweep at ``following``.

        The variables of colour 0 share no factor, so both weights are summed over all their states.
        """
        gain, blocks = np.zeros(self.q.shape[1]), self._fields.blocks
        excess, zeros = self._excess.copy(), self._zeros.copy()
        for block in blocks:
            own, base = block.of(self.q), block.of(self._base)
            gaps = block.log_weights(self.q)
            gaps -= base
            met = block.violations(self.q) if self._fields.has_zeros else None
            weights, peaks = _tempered(base, gaps, met, following)
            if block.colour == 0:
                earlier, earlier_peaks = _tempered(base, gaps, met, beta)
                with np.errstate(divide="ignore"):  # at the end, zeros may leave a variable no state
                    gain += (np.log(weights.sum(axis=0) / earlier.sum(axis=0)) + (peaks - earlier_peaks)).sum(axis=0)
                excess -= np.einsum("svc,svc->c", gaps, own)
                zeros -= 0.0 if met is None else np.einsum("svc,svc->c", met, own)
            self._move(block, weights, gaps, met)
        return gain + (following - beta) * excess + _log_penalty(zeros, following) - _log_penalty(zeros, beta)

    def sweep(self, betas: np.ndarray) -> None:
        """A sweep of the tables without zeros, each to the power of its chain's beta. The base plays no part."""
        for block in self._fields.blocks:
            block.of(self.q)[...] = self._draw(_tempered(0.0, block.log_weights(self.q), None, betas)[0])

    def _move(self, block: ColourClass, weights: np.ndarray, gaps: np.ndarray, met: np.ndarray | None) -> None:
        own = block.of(self.q)
        change = self._draw(weights) - own
        own += change
        self._excess += np.einsum("svc,svc->c", gaps, change)
        if met is not None:
            self._zeros += np.einsum("svc,svc->c", met, change)

    def _draw(self, weights: np.ndarray) -> np.ndarray:
        """Point masses drawn along axis 0; overwrites its argument."""
        if len(weights) > weights[0].size:
            np.cumsum(weights, axis=0, out=weights)
        else:  # several times quicker than cumsum where rows are long
            for state in range(1, len(weights)):
                weights[state] += weights[state - 1]
        reached = weights > self._rng.random(weights.shape[1:]) * weights[-1]
        reached[-1] = True
        reached[1:] ^= reached[:-1]
        return reached


def _tempered(
    base: np.ndarray | float, gaps: np.ndarray, met: np.ndarray | None, beta: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Each state's weight at ``beta``, over the largest of its variable, and the logs of those largest."""
    logs = gaps * beta
    logs += base
    if met is not None:
        logs += _log_penalty(met, float(beta))
    peaks = finite_peak(logs)
    logs -= peaks
    return np.exp(logs, out=logs), np.where(logs.any(axis=0), peaks[0], 0.0) if met is not None else peaks[0]


def _log_penalty(zeros: np.ndarray, beta: float) -> np.ndarray:
    return 2 * math.log1p(-beta) * zeros if beta < 1 else np.where(zeros > 0, -np.inf, 0.0)


def _local_range(graph: FactorGraph, budget: Budget) -> float:
    """How far a typical variable's tables can move the log weight, judged by a sample of each group."""
    total = 0.0
    for group in graph.groups:
        sample = group.tables[:: max(group.tables.size >> 14, 1) | 1]
        flat = sample.reshape(len(sample), -1)
        flat = flat[:, :: max(flat.shape[1] >> 14, 1) | 1]
        lowest = flat.min(axis=1, where=flat > -np.inf, initial=np.inf)
        total += group.scopes.size * float(np.maximum(flat.max(axis=1) - lowest, 0.0).mean())
        budget.spend(10 * prices.CALL + 4 * flat.size * prices.GATHER)
    return total / max(int((graph.cardinalities > 1).sum()), 1)
