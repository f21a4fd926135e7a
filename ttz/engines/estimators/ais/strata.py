"""Annealing from several base distributions, each of which answers for the states that it makes likelier than the rest.

Those cells divide the states, so Z is the sum of their weights. A chain counts only if it ends in its own base's cell,
which keeps the estimate unbiased whether or not chains can pass from one mode to another.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from ttz.core.budget import Budget
from ttz.graph.local.annealing import anneal, step_work
from ttz.graph.local.fields import LocalFields
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import best_states

FEWEST_IN_STRATUM = 4
_BATCH_STEPS = 20
"""A batch of chains is so small that the budget covers this many of its steps, and it can end in time."""
_ENOUGH_CHAINS = 8
_WEIGHTY = 0.01


@dataclass(frozen=True)
class Strata:
    """``bases`` has one column of log probabilities for each stratum, and ``shares`` says how to deal out chains."""

    bases: np.ndarray
    shares: np.ndarray

    def deal(self, chains: int) -> np.ndarray:
        """Each chain's stratum, so interleaved that any run of them has about the right shares."""
        fewest = min(FEWEST_IN_STRATUM, chains // len(self.shares))
        ends = np.rint(np.cumsum(self.shares) / self.shares.sum() * (chains - fewest * len(self.shares)))
        counts = fewest + np.diff(ends, prepend=0).astype(int)
        turns = np.concatenate([np.arange(count) / count for count in counts])
        return np.repeat(np.arange(len(counts)), counts)[np.argsort(turns, kind="stable")]


@dataclass(frozen=True)
class ChainEnds:
    """For each chain: its stratum, the cell where it ended, its log weight and, if they were kept, its states."""

    origins: np.ndarray
    cells: np.ndarray
    raw_log_weights: np.ndarray
    states: np.ndarray
    steps: int

    @property
    def log_weights(self) -> np.ndarray:
        """The logs of weights whose mean estimates Z."""
        shares = np.bincount(self.origins)[self.origins] / len(self.origins)
        return np.where(self.origins == self.cells, self.raw_log_weights - np.log(shares), -np.inf)

    @property
    def log_z(self) -> float:
        weights, top = self._scaled()
        return top + math.log(weights.mean()) if top > -math.inf else top

    @property
    def effective_chains(self) -> float:
        weights, top = self._scaled()
        return float(weights.sum() ** 2 / (weights @ weights)) if top > -math.inf else 0.0

    @property
    def standard_error(self) -> float:
        """The jackknife's. Unlike the delta method's, which never exceeds 1, it grows when one chain is the sum."""
        logs, counts = self.log_weights, np.bincount(self.origins)[self.origins]
        if np.isfinite(logs).sum() < 2 or counts.min() < 2:
            return math.inf
        weights, top = self._scaled()
        own = np.bincount(self.origins, weights)[self.origins]
        growth, largest = counts / (counts - 1), int(logs.argmax())
        left_out = np.log(np.maximum(weights.sum() - own + (own - weights) * growth, 0.5 / len(logs)))
        refilled = logs + np.where(self.origins == self.origins[largest], np.log(growth), 0.0)
        left_out[largest] = logsumexp(np.delete(refilled, largest) - top)
        deviations = left_out - np.bincount(self.origins, left_out)[self.origins] / counts
        return float(np.sqrt((deviations**2 / growth).sum()))

    @property
    def error_estimate(self) -> float:
        """The standard error; or more where few chains carry the sum, which then lacks its rarest, largest terms.

        How much it lacks is read from normal distributions fitted to the log weights of the strata that matter.
        """
        error, few = self.standard_error, self.effective_chains < _ENOUGH_CHAINS
        if not (few and math.isfinite(error)):
            return error
        logs, (weights, _) = self.log_weights, self._scaled()
        normal = []
        for stratum in np.flatnonzero(np.bincount(self.origins, weights) > _WEIGHTY * weights.sum()):
            own = logs[(self.origins == stratum) & (logs > -np.inf)]
            normal.append(own.mean() + own.var() / 2 + math.log(len(own) / len(logs)))
        return max(error * math.sqrt(_ENOUGH_CHAINS / self.effective_chains), max(normal, default=0.0) - self.log_z)

    def _scaled(self) -> tuple[np.ndarray, float]:
        logs = self.log_weights
        top = float(logs.max())
        return np.exp(logs - top if top > -math.inf else logs), top


def run_strata(
    graph: FactorGraph, fields: LocalFields, strata: Strata, chains: int, steps: int, budget: Budget, keep: bool = False
) -> ChainEnds:
    """Anneal in batches that fit the limits. When the budget ends, later batches are left out."""
    quick = budget.remaining / _BATCH_STEPS / (step_work(fields, 1) - step_work(fields, 0))
    at_once = min(fields.columns_within(budget.memory), max(int(quick), len(strata.shares)), chains)
    origins, batches = strata.deal(chains), []
    for start in range(0, chains, at_once):
        own = origins[start : start + at_once]
        with budget.at_most(budget.remaining * len(own) / (chains - start) + _BATCH_STEPS * step_work(fields, 0)):
            base = strata.bases if len(strata.shares) == 1 else strata.bases[:, own]
            run = anneal(graph, fields, len(own), steps, budget, base)
        cells = (strata.bases[fields.place].T @ run.masses).argmax(axis=0)
        states = best_states(graph.cardinalities, run.masses).T if keep else np.zeros((len(own), 0), dtype=np.int64)
        batches.append((own, cells, run.log_weights, states, run.steps))
        if budget.exhausted:
            break
    *parts, done = zip(*batches, strict=True)
    origins, cells, log_weights, states = map(np.concatenate, parts)
    return ChainEnds(origins, cells, log_weights, states, min(done))
