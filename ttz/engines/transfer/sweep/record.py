"""What the passes so far add up to: the bounds of all of them, the most trustworthy value, and its likely error."""

import math
from dataclasses import replace
from typing import NamedTuple

from ttz.core.proof.estimate import Estimate
from ttz.core.proof.floats import UNIT
from ttz.core.proof.interval import Interval
from ttz.engines.transfer.layout.plan import SweepPlan
from ttz.engines.transfer.sweep.crossing import moved_bound
from ttz.engines.transfer.sweep.passes import Pass
from ttz.graph.proof.bounds import simple_bounds, total_magnitude
from ttz.graph.proof.factor_graph import FactorGraph

_LOST = 1e-3
"""A value this far below what Z is known to reach, beyond ten times its doubt, has lost a state."""

_WARINESS, _AGREED = 3.0, 10.0
_SOUND = 0.1
"""A value with less doubt shows what Z reaches."""


class Reading(NamedTuple):
    """What is kept of a pass. ``doubt`` is its likely error by its own evidence, and infinite if it has none.

    ``blind`` is what that evidence may have missed, which only a pass of another ``family`` of gauges can rule out.
    ``loss`` is the typical rounding error; the value's error goes with its square if the pass is ``crossed``.
    ``noise`` is the part of the doubt that no rank would remove.
    """

    log_z: float
    doubt: float
    crossed: bool
    eps: float
    loss: float
    capped: bool
    rank: int
    log_theorem_bound: float
    certificate: str | None
    width: float
    details: dict
    blind: float
    family: int
    noise: float
    plan: SweepPlan


def simple_estimate(graph: FactorGraph) -> Estimate:
    """The bounds that need no sweep, with the details that every result of ``tt`` has."""
    bounds = simple_bounds(graph)
    return replace(bounds, details={"log_theorem_bound": math.inf if bounds.upper > -math.inf else -math.inf})


class Record:
    """``best`` is the intersection of all intervals, with the ``chosen`` reading's value and details.

    It is ``wary`` for a cold model, whose errors come from a few rare states and so vary more from pass to pass.
    """

    def __init__(self, graph: FactorGraph, tol: float, wary: bool = False) -> None:
        self.wary = wary
        self.best, self._tol = simple_estimate(graph), tol
        self.readings: list[Reading] = []
        self.chosen: Reading | None = None
        self.error_estimate = self.best.width
        self._known = self._floor = -math.inf
        self._error = graph.error
        self._advice: dict[str, float] = {}
        self._small = total_magnitude(graph) < 300
        self._update(Interval())

    def add(
        self, found: Pass, gauge: str, doubt: float, crossed: bool = False, blind: float = 0.0, family: int = 0
    ) -> Reading:
        losses, estimate, eps = found.losses, found.estimate, found.sweeps[0].eps
        rank = max(sweep.rank for sweep in found.estimating)
        details = {"eps": eps, "eps_reached": float(losses.max()), "rank": rank, "gauge": gauge}
        details["cut_bits"] = found.course.plan.cut_bits
        noise = 2 * UNIT * (abs(estimate.log_z) + len(found.course.plan.layout.shapes)) + self._error / 10
        doubt, loss = (
            min(doubt * (_WARINESS if self.wary else 1.0) + noise, estimate.width),
            math.sqrt(losses @ losses / len(losses)),
        )
        proof = found.log_theorem_bound, found.certificate, estimate.width
        own = estimate.log_z, doubt, crossed, eps, loss, found.capped, rank
        self.readings.append(Reading(*own, *proof, details, blind, family, noise, found.course.plan))
        self._update(estimate.interval)
        return self.readings[-1]

    def narrow(self, proved: Interval) -> None:
        self._update(proved)

    def know(self, log_weight: float) -> None:
        """Take note that ln Z is at least this. It steers the value, and is no part of the interval."""
        self._known = max(self._known, log_weight)
        self._update(Interval())

    def advise(self, effort: float) -> None:
        """Take note of the effort that a proof would need, to be reported while there is none."""
        self._advice = {"effort_needed": effort}
        self._update(Interval())

    def is_lost(self, reading: Reading) -> bool:
        """Whether the value lies far below a known state's weight, or below a value that is little in doubt.

        Rounding drops states, and invents none unless the mismatch is so large that the pass's own doubt shows it.
        """
        return reading.log_z + 10 * min(reading.doubt, _SOUND) + _LOST + 8 * UNIT * abs(self._floor) < self._floor

    def _is_void(self, reading: Reading) -> bool:
        """Whether the value says less than what Z is known to reach: it is lost, or may be magnified noise."""
        noise = reading.blind > 1 and reading.doubt > max(reading.log_z - self._floor, _SOUND)
        return self.is_lost(reading) or (noise and self._floor > -math.inf)

    def _update(self, proved: Interval) -> None:
        interval = self.best.interval & proved
        sound = (other.log_z - 10 * other.doubt for other in self.readings if other.crossed and other.doubt < _SOUND)
        self._floor = max(interval.lower, self._known, *sound)
        usable = (reading for reading in reversed(self.readings) if reading.log_z > -math.inf)
        self.chosen = chosen = min(usable, key=lambda reading: self._rank(reading, interval), default=None)
        if chosen is not None and not self._is_void(chosen):
            value = interval.clamp(max(chosen.log_z, self._known))
            doubt = self._checked_doubt(chosen) + self._unseen(chosen) + abs(value - chosen.log_z)
        else:
            # Z = 0 is believed only where nothing was rounded away, and nothing can have underflowed.
            zero = self._small and any(reading.loss == 0 for reading in self.readings)
            value, doubt = interval.clamp(self._floor if zero or self._floor > -math.inf else math.inf), math.inf
        self.error_estimate = min(doubt, interval.width)
        details = (
            self._details(value) if self.readings else {"log_theorem_bound": self.best.details["log_theorem_bound"]}
        )
        if not interval.width <= self._tol:
            details |= {"error_estimate": self.error_estimate} | self._advice
        self.best = Estimate(value, *interval, None, details)

    def _details(self, value: float) -> dict:
        proof = min(self.readings, key=lambda reading: reading.width)
        return (self.chosen or self.readings[-1]).details | {
            "certificate": proof.certificate if proof.width < math.inf else None,
            "passes": len(self.readings),
            "log_theorem_bound": self._theorem_bound(value),
        }

    def _rank(self, reading: Reading, interval: Interval) -> tuple:
        outside = abs(reading.log_z - interval.clamp(reading.log_z))
        doubt = max(reading.doubt + min(self._unseen(reading), 1.0), outside)
        return self._is_void(reading), doubt, outside, reading.loss

    def _unseen(self, reading: Reading) -> float:
        """The reading's blind spot, as far as no independent pass has covered it."""
        others = (other for other in self.readings if other.family != reading.family and other.doubt < _SOUND)
        return min([reading.blind, *(abs(other.log_z - reading.log_z) for other in others)])

    def _checked_doubt(self, chosen: Reading) -> float:
        """The reading's own doubt, scaled by how far the others are off beside theirs."""
        others = [other for other in self.readings if other is not chosen and other.doubt < math.inf]
        if not others or not 0 < chosen.doubt < math.inf:
            return chosen.doubt
        doubt = chosen.doubt
        kind = chosen.crossed, chosen.capped
        coarser = [other for other in others if other.loss > 3 * chosen.loss and (other.crossed, other.capped) == kind]
        if coarser and not self.wary:
            nearest = min(coarser, key=lambda other: other.doubt)
            doubt *= math.sqrt(min(abs(nearest.log_z - chosen.log_z) / nearest.doubt + 0.01, 1.0))
        gaps = [abs(other.log_z - chosen.log_z) for other in others if other.plan is not chosen.plan]
        if gaps:  # passes that cut the graph in other places do not agree by chance
            doubt = min(doubt, max(doubt / _AGREED, 10 * min(gaps)))
        for other in others:
            gap = abs(other.log_z - chosen.log_z)
            if gap > other.doubt and not self.is_lost(other):
                doubt = max(doubt, gap * chosen.doubt / (other.doubt + chosen.doubt))
            if other.log_z - 10 * other.doubt > chosen.log_z and other.crossed:  # it may hold a state more
                doubt = max(doubt, gap / 5)
        if self.wary:  # an error that is not small is no perturbation, and whole states may be missing
            doubt *= min(1 + 50 * doubt, 6.0)
        return max(doubt, 2 * UNIT * abs(chosen.log_z))

    def _theorem_bound(self, value: float) -> float:
        """An uncertified pass only measures its errors, so it leans on a certified one where there is one."""
        certified = [reading for reading in self.readings if reading.certificate]
        own = self.chosen or self.readings[-1]
        if certified and not own.certificate:
            own = min(certified, key=lambda reading: reading.log_theorem_bound)
        return moved_bound(own.log_theorem_bound, own.log_z, value)
