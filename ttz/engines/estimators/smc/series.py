"""Rounds of population annealing from one choice of bases, each of which learns from the one before."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ttz.engines.estimators.ais.mean import MeanWeight
from ttz.engines.estimators.ais.strata import FEWEST_IN_STRATUM, ChainEnds, Strata, run_strata
from ttz.engines.estimators.smc import tuning
from ttz.graph.montecarlo.annealing import Run
from ttz.graph.montecarlo.path import Path
from ttz.graph.montecarlo.sampler import BLOCK, Sampler

_FEWEST_STAGES, _MOST_STAGES = 32, 1000
_MOST_BLOCKS = 512
"""More chains than these blocks hold would gain nothing, and are slow to resample."""
_BEYOND_CHANCE = 2.0
"""So many standard errors between two rounds are taken for a drift."""


class _Round(NamedTuple):
    work: float
    mean: MeanWeight


class Series:
    """Without ``strata`` the base is uniform. ``value`` estimates the tables' ln Z, and is off by about ``error``.

    ``scatter`` is its standard error alone. ``longest`` has the chains of the longest round.
    """

    def __init__(self, sampler: Sampler, strata: Strata | None = None, path: Path | None = None) -> None:
        self.sampler, self.strata = sampler, strata
        self.path = path or replace(sampler.path(), first_penalty=tuning.FIRST_PENALTY if strata else 0.0)
        self.value, self.error, self.scatter = -math.inf, math.inf, math.inf
        self.longest: ChainEnds | None = None
        self.difficulty = 0.0
        """The variance of a chain's log weight times its steps, which changes little once the steps are many."""
        self._rounds: list[_Round] = []

    def run(self, work: float) -> None:
        """One more round of about ``work`` nominal seconds."""
        ends = run_strata(self.sampler, self.strata, self._plan(work))
        annealed = ends.annealed
        work = self.sampler.work(ends.run.chains, annealed.steps)
        self._rounds.append(_Round(work, ends.mean))
        if work >= max(done.work for done in self._rounds):
            self.longest, self.difficulty = ends, float(annealed.variances.sum()) * annealed.steps
            self.path = self.path.respaced(annealed.variances)
        pooled = self._pooled()
        if pooled.log_z == -math.inf:  # the chains have all strayed among the zeros
            self.path = replace(self.path, first_penalty=min(2 * self.path.first_penalty, self.path.last_penalty))
        self.scatter = pooled.standard_error
        self.value, self.error = pooled.log_z, max(pooled.error_estimate, self._drift(), self.sampler.precision)

    def _plan(self, work: float) -> Run:
        sampler = self.sampler
        blocks = (max(sampler.steps_within(BLOCK, work), 1) / tuning.ONE_BLOCK_STEPS) ** tuning.WIDTH_POWER
        blocks = max(int(min(blocks, _MOST_BLOCKS, sampler.budget.memory / 3 / sampler.memory(BLOCK))), 1)
        blocks -= blocks % 2 ** max(blocks.bit_length() - 2, 0)  # so that the cores get equal shares
        populations = max(int(tuning.POPULATIONS), FEWEST_IN_STRATUM * len(self.strata.shares) if self.strata else 0)
        size = blocks * BLOCK // populations
        steps = max(sampler.steps_within(populations * size, work), 1)
        wanted = min(max(self.difficulty / steps / tuning.STAGE_VARIANCE, _FEWEST_STAGES), _MOST_STAGES)
        affordable = min(steps / tuning.STAGE_STEPS, work / 10 / sampler.work(0, 0, calls=2))
        stages = max(int(min(wanted, affordable)), 4)
        steps = max(sampler.steps_within(populations * size, work, 2 * stages + 1) - 1, 1)
        return Run(self.path, steps, populations, size, stages)

    def _pooled(self) -> MeanWeight:
        """Each round's mean is unbiased, so a mean of them is too. They count in proportion to their work."""
        longest = max(done.work for done in self._rounds)
        rounds = [done for done in self._rounds if done.work >= tuning.POOLED_SHARE * longest]
        work, count = sum(done.work for done in rounds), sum(len(done.mean.origins) for done in rounds)
        origins = [done.mean.origins * len(rounds) + k for k, done in enumerate(rounds)]
        logs = [done.mean.log_weights + math.log(done.work / work * count / len(done.mean.origins)) for done in rounds]
        return MeanWeight(np.concatenate(origins), np.concatenate(logs))

    def _drift(self) -> float:
        """By how much the two longest rounds differ beyond chance. A bias that all populations share shows only so."""
        means = [done.mean for done in sorted(self._rounds, key=lambda done: done.work)[-2:]]
        if len(means) < 2 or min(mean.log_z for mean in means) == -math.inf:
            return 0.0
        chance = _BEYOND_CHANCE * math.hypot(*(mean.standard_error for mean in means))
        return abs(means[1].log_z - means[0].log_z) - chance
