"""One run of annealing: chains go from their base to the model, and each population is resampled on the way.

With populations of one chain this is annealed importance sampling (Neal 2001), and with larger ones population
annealing (Hukushima and Iba 2003). Either way, the mean weight of a population is an unbiased estimate of Z.
"""

from dataclasses import dataclass

import numpy as np

from ttz.graph.montecarlo import tuning
from ttz.graph.montecarlo.path import Path
from ttz.graph.montecarlo.sampler import Chains, Sampler


@dataclass(frozen=True)
class Run:
    """``populations`` of ``size`` chains each, which take ``steps`` along ``path``.

    The steps are cut into equal ``stages``, and after each one a population may be resampled.
    """

    path: Path
    steps: int
    populations: int
    size: int = 1
    stages: int = 16

    @property
    def chains(self) -> int:
        return self.populations * self.size

    def work(self, sampler: Sampler) -> float:
        return sampler.work(self.chains, self.steps + 1, 2 * min(self.stages, self.steps) + 1)


@dataclass(frozen=True)
class Annealed:
    """The chains at the end, the gain in log weight of each, and the steps that were taken.

    ``variances`` has what each stage has added to the variance of the log weights.
    """

    chains: Chains
    gains: np.ndarray
    steps: int
    variances: np.ndarray


def anneal(sampler: Sampler, run: Run, bases: np.ndarray | None = None, origins: np.ndarray | None = None) -> Annealed:
    """Each population starts from the column of ``bases`` that ``origins`` names, or from the uniform distribution.

    Short of budget, the same path is taken in longer steps.
    """
    budget, count, stages = sampler.budget, run.chains, min(run.stages, run.steps)
    chains = sampler.start(count, bases, None if origins is None else np.repeat(origins, run.size))
    gains, recent, variances, done = np.zeros(count), np.zeros(count), np.zeros(stages), 0
    for stage in range(stages):
        left = stages - stage
        affordable = sampler.steps_within(count, budget.remaining / sampler.pace, left)
        steps = max(min(run.steps - done, affordable) // left, 1)
        last = left == 1 or budget.exhausted
        points = run.path.points(stage / stages, 1.0 if last else (stage + 1) / stages, steps)
        gain, done = sampler.advance(chains, points)[:count], done + steps
        gains += gain
        # A chain that is slow to forget gains or loses in several stages running, which adds their covariance.
        own = _within_populations(gain, run)
        variances[stage] = np.mean(own * own) + max(2 * np.mean(own * recent), 0.0)
        recent = tuning.STAGE_MEMORY * (recent + own)
        if last:
            break
        if run.size > 1:
            sources, targets = resample(gains.reshape(-1, run.size), budget.rng)
            sampler.copy(chains, sources, targets)
            recent[targets] = recent[sources]
    return Annealed(chains, gains, done, variances)


def _within_populations(values: np.ndarray, run: Run) -> np.ndarray:
    """The deviations from each population's mean; or from the mean of all, if each is one chain."""
    rows = values.reshape(run.populations if run.size > 1 else 1, -1)
    return (rows - rows.mean(axis=1, keepdims=True)).ravel()


def resample(gains: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Systematic resampling of each row whose weights have spread, after which its ``gains`` all hold their mean.

    Returns the chains to copy, and those that they replace.
    """
    size, tops = gains.shape[1], gains.max(axis=1, keepdims=True)
    weights = np.exp(gains - tops)
    sums = np.cumsum(weights, axis=1)
    totals, offsets = sums[:, -1:], rng.random((len(gains), 1))
    spread = totals**2 < tuning.RESAMPLE_BELOW * size * (weights * weights).sum(axis=1, keepdims=True)
    reached = np.minimum(np.floor(sums / totals * size + offsets), size).astype(np.int64)
    copies = np.where(spread, np.diff(reached, axis=1, prepend=0), 1).ravel()
    gains[...] = np.where(spread, tops + np.log(totals / size), gains)
    return np.repeat(np.arange(len(copies)), np.maximum(copies - 1, 0)), np.flatnonzero(copies == 0)
