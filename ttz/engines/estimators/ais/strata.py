"""Annealing from several base distributions, each of which answers for the states that it makes likelier than the rest.

Those cells divide the states, so Z is the sum of their weights. A chain counts only if it ends in its own base's cell,
which keeps the estimate unbiased whether or not chains can pass from one mode to another.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from ttz.core import prices
from ttz.engines.estimators.ais.mean import MeanWeight
from ttz.graph.montecarlo.annealing import Annealed, Run, anneal
from ttz.graph.montecarlo.sampler import Chains, Sampler
from ttz.graph.proof.states import state_offsets

FEWEST_IN_STRATUM = 4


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
    """For each chain of the ``run``: its stratum, the cell where it ended, and its log weight from its own base."""

    run: Run
    annealed: Annealed
    origins: np.ndarray
    cells: np.ndarray
    raw_log_weights: np.ndarray

    @property
    def log_weights(self) -> np.ndarray:
        """The logs of weights whose mean estimates Z."""
        shares = np.bincount(self.origins)[self.origins] / len(self.origins)
        return np.where(self.origins == self.cells, self.raw_log_weights - np.log(shares), -np.inf)

    @property
    def mean(self) -> MeanWeight:
        """Over the populations, which are independent although their chains are not."""
        size = self.run.size
        return MeanWeight(self.origins[::size], logsumexp(self.log_weights.reshape(-1, size), axis=1) - math.log(size))

    def states(self, sampler: Sampler) -> np.ndarray:
        return sampler.states_of(self.annealed.chains, np.arange(self.run.chains))


def run_strata(sampler: Sampler, strata: Strata | None, run: Run) -> ChainEnds:
    """Deal the populations out to the strata and anneal them. Without strata, all start from the uniform base."""
    origins = np.zeros(run.populations, dtype=np.int64) if strata is None else strata.deal(run.populations)
    annealed = anneal(sampler, run, None if strata is None else strata.bases, origins)
    origins = np.repeat(origins, run.size)
    cells = origins if strata is None else _cells(sampler, strata.bases, annealed.chains, run.chains)
    return ChainEnds(run, annealed, origins, cells, sampler.log_weights(annealed.chains, annealed.gains))


def _cells(sampler: Sampler, bases: np.ndarray, chains: Chains, count: int) -> np.ndarray:
    """For each chain, the base under which its state is likeliest."""
    firsts, cells = state_offsets(sampler.graph.cardinalities)[:-1], np.empty(count, dtype=np.int64)
    entries = len(firsts) * bases.shape[1]
    for piece in sampler.budget.pieces(count, entries * prices.GATHER, 8 * entries):
        cells[piece] = bases[firsts + sampler.states_of(chains, np.arange(count)[piece])].sum(axis=1).argmax(axis=1)
    return cells
