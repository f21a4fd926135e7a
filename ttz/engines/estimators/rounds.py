"""One value from rounds of growing work, each of which gives independent unbiased estimates of Z."""

import math
from typing import NamedTuple

import numpy as np

from ttz.engines.estimators.ais.mean import MeanWeight

_POOLED_SHARE = 0.1
"""Rounds with at least this share of the longest one's work make up the value."""
_BEYOND_CHANCE = 2.0
"""So many standard errors between two rounds are taken for a drift."""


class Round(NamedTuple):
    work: float
    mean: MeanWeight


def pooled(rounds: list[Round]) -> MeanWeight:
    """Each round's mean is unbiased, so a mean of them is too. They count in proportion to their work."""
    longest = max(done.work for done in rounds)
    rounds = [done for done in rounds if done.work >= _POOLED_SHARE * longest]
    work, count = sum(done.work for done in rounds), sum(len(done.mean.origins) for done in rounds)
    origins = [done.mean.origins * len(rounds) + k for k, done in enumerate(rounds)]
    logs = [done.mean.log_weights + math.log(done.work / work * count / len(done.mean.origins)) for done in rounds]
    return MeanWeight(np.concatenate(origins), np.concatenate(logs))


def drift(rounds: list[Round]) -> float:
    """By how much the two longest rounds differ beyond chance. A bias that all populations share shows only so."""
    means = [done.mean for done in sorted(rounds, key=lambda done: done.work)[-2:]]
    if len(means) < 2 or min(mean.log_z for mean in means) == -math.inf:
        return 0.0
    chance = _BEYOND_CHANCE * math.hypot(*(mean.standard_error for mean in means))
    return abs(means[1].log_z - means[0].log_z) - chance
