"""Which pass so far has the most reliable value, and how far off that is likely to be. Nothing here is proved."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from ttz.core.proof.floats import UNIT
from ttz.core.proof.interval import Interval
from ttz.engines.transfer import tuning
from ttz.engines.transfer.sweep.gauged import Summary
from ttz.engines.transfer.sweep.theorem import moved_bound

_SMALL_ERROR = 0.1
"""A value with a smaller likely error shows a weight that Z reaches."""

_LARGE_LOSS = 0.1
"""A truncation with a larger relative error may have dropped a state that is tied with those it kept."""

_MARGIN = 10.0
"""A value is seldom off by this many times its likely error."""


class Verdict(NamedTuple):
    """The ``chosen`` pass, and ln Z by it with a likely error. ln Z is believed to reach ``floor``."""

    chosen: Summary | None = None
    log_z: float = -math.inf
    error: float = math.inf
    floor: float = -math.inf


class Evidence:
    """The ``passes`` over one graph, and the ``verdict`` that they and the known weights support.

    The errors of a ``cold`` model come from a few rare states, so they vary more from pass to pass.
    """

    def __init__(self, cold: bool) -> None:
        self.passes: list[Summary] = []
        self.verdict = Verdict()
        self._cold, self._reached = cold, -math.inf

    def add(self, found: Summary, proved: Interval) -> None:
        """Take a pass. ``proved`` is the best interval of all engines, this pass included."""
        error = found.error * (tuning.COLD_ERROR_FACTOR if self._cold else 1.0) + found.noise
        self.passes.append(replace(found, error=min(error, found.estimate.width)))
        self.revise(proved)

    def note_weight(self, log_weight: float) -> None:
        """Take note that ln Z is at least this. It counts from the next verdict on, and is no part of the interval."""
        self._reached = max(self._reached, log_weight)

    def revise(self, proved: Interval) -> None:
        """Choose anew, in the light of this interval."""
        reliable = (one for one in self.passes if one.two_way and one.error < _SMALL_ERROR)
        floor = max(proved.lower, self._reached, *(one.log_z - _MARGIN * one.error for one in reliable))
        usable = (one for one in reversed(self.passes) if one.log_z > -math.inf)
        chosen = min(usable, key=lambda one: self._standing(one, proved, floor), default=None)
        if chosen is None or _is_void(chosen, floor):
            self.verdict = Verdict(chosen, proved.clamp(floor), math.inf, floor)
        else:
            value = proved.clamp(max(chosen.log_z, self._reached))
            error = self._checked_error(chosen, floor) + self._hidden_error(chosen) + abs(value - chosen.log_z)
            self.verdict = Verdict(chosen, value, error, floor)

    def details(self, log_z: float) -> dict[str, Any]:
        """What a result with this value says of the passes, of which there must be one."""
        own = self.verdict.chosen or self.passes[-1]
        narrowest = min(self.passes, key=lambda one: one.estimate.width)
        # An uncertified pass only measures its errors, so the theorem leans on a certified one where there is one.
        certified = [own] if own.certificate else [one for one in self.passes if one.certificate]
        basis = min(certified, key=lambda one: one.log_theorem_bound, default=own)
        return {
            "eps": own.eps,
            "eps_reached": own.largest_loss,
            "rank": own.rank,
            "gauge": own.gauge,
            "cut_bits": own.layout.cut_bits,
            "certificate": narrowest.certificate if narrowest.estimate.width < math.inf else None,
            "passes": len(self.passes),
            "log_theorem_bound": moved_bound(basis.log_theorem_bound, basis.log_z, log_z),
        }

    def _standing(self, one: Summary, proved: Interval, floor: float) -> tuple[bool, float, float, float]:
        outside = abs(one.log_z - proved.clamp(one.log_z))
        return _is_void(one, floor), max(one.error + min(self._hidden_error(one), 1.0), outside), outside, one.loss

    def _hidden_error(self, one: Summary) -> float:
        """What the pass may have dropped unseen, as far as no pass in an independent gauge has ruled that out."""
        others = (other for other in self.passes if other.restart_id != one.restart_id and other.error < _SMALL_ERROR)
        return min([one.hidden_error, *(abs(other.log_z - one.log_z) for other in others)])

    def _checked_error(self, chosen: Summary, floor: float) -> float:
        """The pass's own likely error, scaled by how far the others are off beside theirs."""
        error = chosen.error
        if not 0 < error < math.inf:
            return error
        others = [other for other in self.passes if other is not chosen and other.error < math.inf]
        kind = chosen.two_way, chosen.capped
        coarser = [other for other in others if other.loss > 3 * chosen.loss and (other.two_way, other.capped) == kind]
        coarser = [other for other in coarser if not other.two_way or other.eps <= tuning.COARSEST_EPS]
        if coarser and not self._cold:
            nearest = min(coarser, key=lambda other: other.error)
            error *= math.sqrt(min(abs(nearest.log_z - chosen.log_z) / nearest.error + 0.01, 1.0))
        gaps = [abs(other.log_z - chosen.log_z) for other in others if other.layout is not chosen.layout]
        if gaps:  # passes that cut the graph in other places do not agree by chance
            error = min(error, max(error / _MARGIN, _MARGIN * min(gaps)))
        for other in others:
            gap = abs(other.log_z - chosen.log_z)
            if gap > other.error and not has_lost_a_phase(other, floor):
                error = max(error, gap * chosen.error / (other.error + chosen.error))
            if other.log_z - _MARGIN * other.error > chosen.log_z and other.two_way:  # it may hold a state more
                error = max(error, gap / 5)
            if _has_dropped_as_much(chosen, other):
                error = max(error, min(other.error, 1.0) / tuning.COLD_ERROR_FACTOR)
        if self._cold and others:  # an error that is not small is no perturbation, and whole states may be missing
            error *= min(1 + 50 * error, 6.0)
        return max(error, 2 * UNIT * abs(chosen.log_z))


def has_lost_a_phase(one: Summary, floor: float) -> bool:
    """Whether the value lies far below a weight that Z reaches.

    Truncation drops states, and invents none unless the mismatch is so large that the pass's own error shows it.
    """
    return one.log_z + _MARGIN * min(one.error, _SMALL_ERROR) + tuning.ROUGH_ERROR + 8 * UNIT * abs(floor) < floor


def _has_dropped_as_much(one: Summary, other: Summary) -> bool:
    """Whether ``other`` was seen to drop a large share of a train, and ``one`` has no more rank and no more weight.

    That happens where more states are tied than the rank holds. A gauge that is learned from the truncated trains makes
    the lost states small before they are dropped, so that a pass in it shows no error at all.
    """
    is_cut_short = other.capped and other.largest_loss > _LARGE_LOSS and one.rank <= other.rank
    return is_cut_short and abs(one.log_z - other.log_z) < min(other.error, 1.0) / _MARGIN


def _is_void(one: Summary, floor: float) -> bool:
    """Whether the value says less than the floor does: it has lost a phase, or may be magnified noise."""
    is_noise = one.hidden_error > 1 and one.error > max(one.log_z - floor, _SMALL_ERROR)
    return has_lost_a_phase(one, floor) or (is_noise and floor > -math.inf)
