"""The rule by which the next step is chosen.

An engine's steps of one purpose form a *line*. Each line has a share, which depends on what has been found and never on
the budget. A step is *due* at the work of its line, itself included, divided by that share, and the step that is due
first runs next. So the lines' work grows in proportion to their shares, whatever the sizes of their steps.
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
class Line:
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
    """``due`` is in nominal seconds. A step that is ``far_behind`` is not expected to improve the result soon."""

    due: float
    reason: str
    far_behind: bool = False


def work_to_finish(step: Step, tol: float) -> float:
    """The engine's forecast of its further work to reach ``tol``; infinite if it has none."""
    if step.expected_width is not None and step.expected_width <= tol:
        return step.work
    return math.inf if step.work_to_finish is None else max(step.work_to_finish, step.work)


def finishing_priority(engine_work: float, further_work: float) -> Priority:
    """For an engine that has had ``engine_work``, and forecasts that ``further_work`` ends the call."""
    work = tuning.SUNK_WORK * engine_work + further_work
    return Priority(work / tuning.FINISHING_SHARE, "the cheapest forecast to finish")


def priority(step: Step, line: Line, engine_work: float, known: Known, tol: float) -> Priority | None:
    """When the step is due; None if it could not improve the result."""
    work, remaining = line.work + step.work, work_to_finish(step, tol)
    found = [finishing_priority(engine_work, remaining)] if remaining < math.inf else []
    if step.purpose == "setup":
        # Planning pays less, the further out of reach its plan is: it waits for the geometric mean of the two.
        out_of_reach = math.sqrt(work * remaining) if remaining < math.inf else 0.0
        found.append(Priority(max(work / tuning.FIRST_STEP_SHARE, out_of_reach), "its turn to set up"))
    if step.purpose == "proof" or step.expected_width is not None:
        found.append(_for_the_interval(step, line, work, known))
    if (step.purpose == "value" or step.expected_error is not None) and known.error > tuning.VALUE_GOAL * tol:
        found.append(_for_the_value(step, line, work, known, tol))
    return min(found, key=lambda own: own.due, default=None)


def _for_the_interval(step: Step, line: Line, work: float, known: Known) -> Priority:
    """The line's own width is measured from its better end to the other end of the best interval."""
    best, width = known.interval, step.expected_width
    if width is None and line.interval is None:
        return Priority(work / tuning.FIRST_STEP_SHARE, "a first try")
    if width is None:
        assert line.interval is not None
        width = min(Interval(line.interval.lower, best.upper).width, Interval(best.lower, line.interval.upper).width)
    nearness = 1 / (1 + min(width, best.width) ** 2)
    share = tuning.FAR_PROOF_SHARE + nearness * (tuning.NEAR_PROOF_SHARE - tuning.FAR_PROOF_SHARE)
    return _by_standing(work, share, _ratio(best.width, width), "interval")


def _for_the_value(step: Step, line: Line, work: float, known: Known, tol: float) -> Priority:
    """A line that is behind is due at the work with which it would catch up, at the rate that it has shown."""
    share = 1.0 if known.error > tol else tuning.SETTLED_VALUE_SHARE
    error = step.expected_error
    if error is None and not line.errors:
        return Priority(work / (share * tuning.FIRST_STEP_SHARE), "a first try", far_behind=known.error <= tol)
    if error is None:
        error = line.errors[-1][1]
    if step.expected_error is not None and error <= tol < known.error:
        return Priority(work / tuning.DECISIVE_VALUE_SHARE, "it expects the value to tol")
    if error == math.inf:  # a value with no evidence of its error is of use only while there is no good one
        return _by_standing(work, share, tuning.FIRST_STEP_SHARE * min(known.error, 1.0), "value")
    return _by_standing(work, share, _ratio(known.error, error) ** (1 / line.rate()), "value")


def _by_standing(work: float, share: float, standing: float, aim: str) -> Priority:
    """``standing`` is 1 for the line that leads, and falls towards 0 for one that is behind."""
    far_behind = share * standing < tuning.LEAST_SHARE
    place = "leads" if standing == 1 else "is far behind" if far_behind else "is behind"
    return Priority(work / max(share * standing, tuning.LEAST_SHARE), f"it {place} on the {aim}", far_behind)


def _ratio(best: float, own: float) -> float:
    return 1.0 if own <= best else best / own
