"""Forecasts from one sweep: the rank and the work that another truncation error would need."""

import math
from functools import partial
from typing import NamedTuple

from ttz.engines.transfer.layout.sweep_layout import largest_rank, price

FINEST = 1e-14
"""Below this accuracy, rounding keeps only floating-point noise."""


def clip_eps(eps: float, most: float = 1.0, least: float = FINEST) -> float:
    return min(max(eps, least), most)


class Trend(NamedTuple):
    """A sweep had this largest ``rank`` and truncation error ``loss``.

    The rank goes with a ``power`` of the log of the error: 2 on a critical plane lattice, and more on a torus or a
    cube. No rank exceeds ``full_rank``. ``fill`` is the sweep's work over that with this rank at every bond.
    A trend that is not ``measured`` is a guess from the kind of model.
    """

    rank: float
    loss: float
    full_rank: int
    fill: float = 1.0
    power: float = 2.0
    measured: bool = True

    def rank_for(self, eps: float) -> float:
        return min(self.rank * (_digits(eps) / _digits(self.loss)) ** self.power, self.full_rank)

    def loss_at(self, rank: float) -> float:
        return clip_eps(math.exp(-_digits(self.loss) * (rank / self.rank) ** (1 / self.power)))

    def work(self, costs: list[float], rank: float) -> float:
        """The work of a pass with these ``costs`` whose largest rank is ``rank``."""
        return costs[0] + self.fill * (price(costs, rank) - costs[0])

    def work_for(self, costs: list[float], eps: float) -> float:
        return self.work(costs, self.rank_for(eps))

    def rank_within(self, costs: list[float], work: float, most: int) -> int:
        return largest_rank(partial(self.work, costs), work, most)

    def after(self, earlier: "Trend") -> "Trend":
        """With the power that leads from an ``earlier`` sweep to this one, if their ranks are far enough apart."""
        ranks, digits = self.rank / earlier.rank, _digits(self.loss) / _digits(earlier.loss)
        if not earlier.measured or ranks < 1.2:
            return self._replace(power=earlier.power)
        return self._replace(power=min(max(math.log(ranks) / math.log(max(digits, 1.01)), 1.5), 5.0))


def _digits(loss: float) -> float:
    return -math.log(clip_eps(loss, 0.3))
