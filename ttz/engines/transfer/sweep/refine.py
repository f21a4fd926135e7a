"""Passes of growing rank in a given gauge, each aimed by the error of the one before."""

import math
from dataclasses import replace
from functools import partial

from ttz.core.proof.floats import UNIT
from ttz.engines.transfer.certificates.certify import FINEST, clip_eps
from ttz.engines.transfer.gauge.scout import Scout
from ttz.engines.transfer.layout.plan import largest_rank
from ttz.engines.transfer.sweep.crossing import CROSSING_WEIGHT, crossing_weight
from ttz.engines.transfer.sweep.passes import GRADING, Pass, estimate_pass
from ttz.engines.transfer.sweep.record import Reading

_GROWTH = 6.0
"""Each pass may cost this many times the one before."""

_SHARE, _GRACE = 0.85, 0.02
"""A pass may take this share of what is left, and these seconds more."""

_SENSITIVITY = 5e-3
"""On a warm lattice, the change of ln Z for each unit of rounding error. Most of each is orthogonal to the far side."""

_GRADED = 5e-4
"""The same for a graded sweep of a uniform lattice, whose largest errors are where the two sides are most alike."""

_UNLIKE = 0.1
"""The same where the two sides differ, as in a random model. Those changes have random signs."""


class RankLadder:
    """Improves the value in the ``scout``'s course. ``last`` is the pass that the next must beat.

    While the model seems ``easy``, a pass needs no evidence but its own. Passes are crossings otherwise, and also
    where the caller ``prefers_crossing``.
    """

    def __init__(self, scout: Scout, easy: bool, prefers_crossing: bool) -> None:
        self.scout, self.easy, self._prefers_crossing = scout, easy, prefers_crossing
        self.record, self.options, self.budget = scout.record, scout.options, scout.budget
        self.last: Reading | None = None
        self._pace, self._stalls, self._crossing_weight = 1.0, 0, CROSSING_WEIGHT

    def reached(self, goal: float) -> bool:
        """Whether the value is good to ``goal``, and an ``eps`` that was asked for has been kept to."""
        owed = self.options.eps is not None and (self.last is None or self.last.capped)
        return bool(self.record.readings) and not owed and self.record.error_estimate <= goal

    @property
    def least_work(self) -> float:
        """The smallest budget that pays for a better pass; infinite if there is none."""
        crossed, rank = self._crosses() and self.last is not None and self.last.crossed, self._least_rank()
        return (self._work(crossed, rank) - _GRACE) / _SHARE if rank else math.inf

    def climb(self, goal: float) -> bool:
        """One pass: several times dearer than the last, or all that is left if no other would follow.

        Returns whether another may be tried. May raise ``OutOfWorkError``.
        """
        budget, course, last, least = self.budget, self.scout.course, self.last, self._least_rank()
        if self.least_work > budget.remaining:
            return False
        most, crossed = _SHARE * budget.remaining + _GRACE, self._crosses()
        self._crossing_weight = crossing_weight(course.matrices) if crossed else CROSSING_WEIGHT
        kept = min(course.plan.rank_for_memory(budget.memory / 5, keep=True), course.max_rank)
        crossed &= self._work(True, max(least, 3)) <= most and kept >= min(max(least, 3), course.max_rank)
        price = partial(self._work, crossed)
        work = max(budget.remaining / 20, 2 * price(4), _GROWTH * price(last.rank) if last else 0.0)
        final = 3 * work > budget.remaining
        rank = max(largest_rank(price, most if final else work, kept if crossed else course.max_rank), least)

        start, before = budget.used, self.record.error_estimate
        if crossed:
            self.scout.cross(course, self.scout.gauge, self._eps(goal, True), rank)
        else:
            self.meet(self._eps(goal, False), rank)
        self.last = last = self.record.readings[-1]
        self._stalls = self._stalls + 1 if self.record.error_estimate > 0.8 * before and last.rank > 8 else 0
        self._pace *= (budget.used - start + 1e-3) / (price(last.rank) + 1e-3)
        return not (final and last.capped and last.rank < rank)  # the clock, and not the plan, has set the rank

    def meet(self, eps: float, rank: int) -> None:
        """A pass whose two sweeps end where they meet. The published algorithm has one sweep."""
        course, both_ends = replace(self.scout.course, max_rank=rank), self.options.rounding == "block"
        self.add(estimate_pass(course, eps, self.budget, self.budget.remaining, both_ends))

    def add(self, found: Pass) -> None:
        """Record a pass that is no crossing. What its roundings did is judged by a crossing, or by rule if easy."""
        losses, crossing, sensitivity = found.losses, self.scout.crossing, math.inf
        blind, family = 0.0, 0
        if crossing is not None and self.scout.reading and crossing.course.matrices is found.course.matrices:
            sensitivity, blind, family = crossing.sensitivity, crossing.blind, self.scout.reading.family
        elif self.easy and (found.certificate or found.log_mismatch < 3 + found.course.plan.cut_bits / 25):
            sensitivity = _GRADED if found.sweeps[0].grading else _SENSITIVITY
        elif not found.certificate:
            self.easy = False
        size, unlike = math.hypot(*losses), min(max(found.log_mismatch, 0.0), 1.0)
        doubt = 2 * size**2 + sensitivity * (float(losses.sum()) + UNIT) + _UNLIKE * unlike * size
        reading = self.record.add(found, self.scout.gauge, doubt, False, min(blind, found.estimate.width), family)
        if not found.certificate or (self.easy and reading is self.record.chosen):
            self.last = reading

    def _crosses(self) -> bool:
        """Not where that gains less than a higher rank would: at a capped rank on a uniform lattice."""
        crossing = self.scout.crossing
        if crossing and crossing.found.capped and crossing.correction < crossing.doubt and not self.scout.temper.stages:
            return self.last is not None and self._work(True, 3 * self.last.rank) < self.budget.remaining
        return (self._prefers_crossing or not self.easy) and self.options.rounding == "block"

    def _work(self, crossed: bool, rank: int) -> float:
        return self._pace * (self._crossing_weight if crossed else 1.0) * self.scout.course.plan.work(rank)

    def _least_rank(self) -> int:
        """Of a pass that would improve on the last; 0 if none would."""
        last, course = self.last, self.scout.course
        if last is None:
            return 1
        if self._stalls >= 2 or self.record.error_estimate <= 4 * last.noise:
            return 0
        if last.capped:
            most = min(course.max_rank, course.plan.full_rank)
            return min(math.ceil(1.15 * last.rank), most) if last.rank < most else 0
        return last.rank if self.options.eps is None and last.eps > FINEST and last.loss > 0 else 0

    def _eps(self, goal: float, crossed: bool) -> float:
        last, blocks, error = self.last, self.scout.course.plan.layout.n_blocks, self.record.error_estimate
        if self.options.eps is not None:
            return self.options.eps
        if last is None or last.crossed != crossed:
            first_order = goal / (1.3 * _SENSITIVITY * blocks + 0.7 * _UNLIKE * math.sqrt(blocks))
            if not crossed and self.easy and self.options.rounding == "block" and self.scout.course.matrices.is_uniform:
                first_order = goal / (1.3 * _GRADED * blocks / (GRADING + 1))
            second_order = clip_eps(math.sqrt(goal / blocks), 2e-3)
            return second_order if crossed else clip_eps(first_order, second_order / 3)
        if error >= self.record.best.width:
            return clip_eps(last.loss / 1e4)
        share = min(goal / 4 / error, 0.1)
        return clip_eps(last.loss * (math.sqrt(share) if crossed else share))
