"""From the engines' intervals for ln Z to an interval for the mean log-likelihood."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ttz.core.proof.floats import SLACK, down, up
from ttz.core.proof.interval import Interval
from ttz.learning.proof.layout import HIDDEN, Layout
from ttz.models.mrf import MRF

LOG_PROBABILITY = Interval(-math.inf, 0.0)
"""What is known of examples that were never looked at."""

Bounds = tuple[np.ndarray, np.ndarray]
"""Lower and upper bounds on each of several numbers. A side may be infinite."""


class Clamps:
    """One more table for each variable, after those of ``layout``, which forbids what an example rules out: (L4)."""

    def __init__(self, layout: Layout) -> None:
        own, count = layout.model(np.zeros(layout.size)), len(layout.cardinalities)
        singles = Layout(layout.cardinalities, [np.arange(count)[:, None]])
        added = [replace(g, index=own.n_factors + g.index) for g in singles.model(np.zeros(singles.size)).groups]
        self.structure = MRF.from_groups(layout.cardinalities, [*own.groups, *added], log=True)
        sizes = layout.cardinalities[singles.scopes[:, 0]]
        self._variables = np.repeat(singles.scopes[:, 0], sizes)
        self._states = np.arange(singles.size) - np.repeat(singles.starts, sizes)

    def entries(self, entries: np.ndarray, states: np.ndarray) -> np.ndarray:
        """For each row of ``entries`` and of ``states``, the log tables of :attr:`structure`."""
        shown = states[:, self._variables]
        return np.hstack([entries, np.where((shown == HIDDEN) | (shown == self._states), 0.0, -math.inf)])


def weighted_sum(counts: np.ndarray, bounds: Bounds) -> Interval:
    """Encloses the sum of ``counts`` times numbers within ``bounds``, (L5). Counts are whole and not negative."""
    used = counts > 0
    lowers = np.nextafter(counts[used] * bounds[0][used], -math.inf)
    uppers = np.nextafter(counts[used] * bounds[1][used], math.inf)
    return Interval(down(math.fsum(lowers.tolist())), up(math.fsum(uppers.tolist())))


def total_log_likelihood(shown: Iterable[Interval], counts: np.ndarray, log_z: Bounds, errors: np.ndarray) -> Interval:
    """Encloses the sum of ln p over ``counts[c]`` examples of each model c, (L6).

    ``shown`` encloses, in parts, the sum of the examples' log weights, and ``log_z`` each model's ln Z. Both are about
    the computed tables, which move no state's log weight by more than ``errors[c]``.
    """
    normalisers = weighted_sum(counts, (-log_z[1], -log_z[0]))
    rounding = weighted_sum(2 * counts, (-errors, errors))
    return Interval.sum([*shown, normalisers, rounding]) & LOG_PROBABILITY


def crude_log_likelihood(layout: Layout, entries: np.ndarray, counts: np.ndarray, errors: np.ndarray) -> Interval:
    """As :func:`total_log_likelihood`, from the range of each table alone, whatever the examples are: (L7)."""
    ranges = np.maximum.reduceat(entries, layout.starts, axis=1) - np.minimum.reduceat(entries, layout.starts, axis=1)
    floors = -SLACK * (np.log(layout.cardinalities).sum() + ranges.sum(axis=1) + 2 * errors)
    return Interval(weighted_sum(counts, (floors, floors)).lower, 0.0)


def mean_log_likelihood(totals: Iterable[Interval], count: int) -> Interval:
    """Encloses the mean of ln p over ``count`` examples, given parts of its sum, (L8)."""
    total = Interval.sum(totals)
    return Interval(down(total.lower / count), up(total.upper / count)) & LOG_PROBABILITY
