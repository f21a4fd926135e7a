"""Rounds of population annealing from one choice of bases, each of which learns from the one before."""

import math
from dataclasses import replace

from ttz.engines.estimators.ais.strata import FEWEST_IN_STRATUM, ChainEnds, Strata, run_strata
from ttz.engines.estimators.rounds import Round, drift, pooled
from ttz.engines.estimators.smc import tuning
from ttz.graph.montecarlo.annealing import Run
from ttz.graph.montecarlo.path import Path
from ttz.graph.montecarlo.sampler import BLOCK, Sampler

_FEWEST_STAGES, _MOST_STAGES = 32, 1000
_MOST_BLOCKS = 512
"""More chains than these blocks hold would gain nothing, and are slow to resample."""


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
        self._rounds: list[Round] = []

    def run(self, work: float) -> None:
        """One more round of about ``work`` nominal seconds."""
        ends = run_strata(self.sampler, self.strata, self._plan(work))
        annealed = ends.annealed
        work = self.sampler.work(ends.run.chains, annealed.steps)
        self._rounds.append(Round(work, ends.mean))
        if work >= max(done.work for done in self._rounds):
            self.longest, self.difficulty = ends, float(annealed.variances.sum()) * annealed.steps
            self.path = self.path.respaced(annealed.variances)
        mean = pooled(self._rounds)
        if mean.log_z == -math.inf:  # the chains have all strayed among the zeros
            self.path = replace(self.path, first_penalty=min(2 * self.path.first_penalty, self.path.last_penalty))
        self.scatter = mean.standard_error
        self.value, self.error = mean.log_z, max(mean.error_estimate, drift(self._rounds), self.sampler.precision)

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
