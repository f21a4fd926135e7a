"""The rule by which the next step is chosen.

An engine's steps of one purpose have a common *weight*, which depends on what has been found and never on the budget. A
step's *weighted work* is the work of those steps so far, itself included, divided by that weight. The step with the
least weighted work runs next. So work is handed out in proportion to the weights, whatever the sizes of the steps.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from ttz.core.proof.interval import Interval
from ttz.engines.protocol import Known, Step
from ttz.engines.scheduler import tuning

_SLOWEST_RATE, _USUAL_RATE, _FASTEST_RATE = 0.5, 2.0, 4.0
"""An error falls as a power of the work: 1/2 for sampling, and more for a truncation."""


@dataclass
class History:
    """What one engine's steps of one purpose have cost and given. ``errors`` has (work so far, error) for each."""

    work: float = 0.0
    interval: Interval | None = None
    errors: list[tuple[float, float]] = field(default_factory=list)

    def add(self, work: float, interval: Interval | None, error: float | None) -> None:
        self.work += work
        if interval is not None:
            self.interval = interval if self.interval is None else self.interval & interval
        if error is not None:
            self.errors.append((self.work, error))

    def rate(self) -> float:
        """The power of the work by which the error has fallen over the last three findings."""
        if len(self.errors) < 2:
            return _USUAL_RATE
        (early_work, early), (late_work, late) = self.errors[-3:][0], self.errors[-1]
        if not (0 < late < early < math.inf and 0 < early_work < late_work):
            return _SLOWEST_RATE if late < math.inf else _USUAL_RATE
        return min(max(math.log(early / late) / math.log(late_work / early_work), _SLOWEST_RATE), _FASTEST_RATE)


class Priority(NamedTuple):
    """Less ``weighted_work`` goes first. A step that is ``far_behind`` is not expected to improve the result soon."""

    weighted_work: float
    reason: str
    far_behind: bool = False


def work_to_finish(step: Step, tol: float) -> float:
    """The engine's forecast of its further work to reach ``tol``; infinite if it has none."""
    if step.exact or (step.expected_width is not None and step.expected_width <= tol):
        return step.work
    return math.inf if step.work_to_finish is None else max(step.work_to_finish, step.work)


def finishing_priority(engine_work: float, further_work: float) -> Priority:
    """For an engine that has had ``engine_work``, and forecasts that ``further_work`` ends the call."""
    work = tuning.PAST_WORK_COUNTED * engine_work + further_work
    return Priority(work / tuning.FINISHING_WEIGHT, f"it forecasts to finish in {further_work:.2g} s")


def priority(
    step: Step, history: History, engine_work: float, known: Known, tol: float, has_value: bool
) -> Priority | None:
    """The best of the step's claims: to finish, to set up, to narrow the interval, or to improve the value.

    None if it could not improve the result. ``has_value`` says that the best value so far is this engine's.
    """
    work, further = history.work + step.work, work_to_finish(step, tol)
    claims = [finishing_priority(engine_work, further)] if further < math.inf else []
    if step.purpose == "setup":
        # Planning pays less, the further out of reach its plan is: it waits for the geometric mean of the two.
        out_of_reach = math.sqrt(work * further) if further < math.inf else 0.0
        claims.append(Priority(max(work / tuning.FIRST_TRY_WEIGHT, out_of_reach), "its turn to set up"))
    if step.purpose == "proof" or step.expected_width is not None:
        claims.append(_for_the_interval(step, history, work, known))
    if step.purpose == "proof" and has_value:
        weight = _proof_weight(tuning.WIDTH_FROM_ERROR * math.sqrt(known.error))
        claims.append(Priority(work / weight, "it has the best value, and may prove it"))
    if (step.purpose == "value" or step.expected_error is not None) and known.error > tuning.VALUE_GOAL * tol:
        claims.append(_for_the_value(step, history, work, known, tol))
    return min(claims, key=lambda claim: claim.weighted_work, default=None)


def _for_the_interval(step: Step, history: History, work: float, known: Known) -> Priority:
    """Without a forecast, the engine's width is measured from its better end to the other end of the best interval."""
    best, own, width = known.interval, history.interval, step.expected_width
    if width is None:
        if own is None:
            return Priority(work / tuning.FIRST_TRY_WEIGHT, "a first try")
        width = min(Interval(own.lower, best.upper).width, Interval(best.lower, own.upper).width)
    return _by_standing(work, _proof_weight(min(width, best.width)), _ratio(best.width, width), "interval")


def _proof_weight(width: float) -> float:
    """It rises smoothly as the width falls below one nat."""
    nearness = 1 / (1 + min(width, 1e100) ** 2)
    return tuning.FAR_PROOF_WEIGHT + nearness * (tuning.NEAR_PROOF_WEIGHT - tuning.FAR_PROOF_WEIGHT)


def _for_the_value(step: Step, history: History, work: float, known: Known, tol: float) -> Priority:
    """An engine that is behind is charged the work with which it would catch up, at the rate that it has shown."""
    weight = 1.0 if known.error > tol else tuning.SETTLED_VALUE_WEIGHT
    error = step.expected_error
    if error is None and not history.errors:
        return Priority(work / (weight * tuning.FIRST_TRY_WEIGHT), "a first try", far_behind=known.error <= tol)
    if error is None:
        error = history.errors[-1][1]
    elif error <= tol < known.error:
        return Priority(work / tuning.DECISIVE_VALUE_WEIGHT, "it expects the value to tol")
    if error == math.inf:  # a value with no evidence of its error is of use only while there is no good one
        return _by_standing(work, weight, tuning.FIRST_TRY_WEIGHT * min(known.error, 1.0), "value")
    return _by_standing(work, weight, _ratio(known.error, error) ** (1 / history.rate()), "value")


def _by_standing(work: float, weight: float, standing: float, aim: str) -> Priority:
    """``standing`` is 1 for an engine that no other is ahead of, and falls towards 0 for one that is behind."""
    far_behind = weight * standing < tuning.LEAST_WEIGHT
    place = "no engine is ahead of it" if standing == 1 else "it is far behind" if far_behind else "it is behind"
    return Priority(work / max(weight * standing, tuning.LEAST_WEIGHT), f"{place} on the {aim}", far_behind)


def _ratio(best: float, own: float) -> float:
    return 1.0 if own <= best else best / own
