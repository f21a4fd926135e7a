"""What one member of a plan settles for the later ones: whether the gauge needs a search, the certificate, the ranks.

Measuring a gauge and mending it can cost more than the proof itself. A single call pays that, since a proof in a poor
gauge is wasted. The members of a plan are alike, so one of them tries the proof at once, and the others follow it.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from ttz.engines.transfer.certificates.table import Entry
from ttz.engines.transfer.context import Context
from ttz.engines.transfer.sweep.gauged import Gauged, Summary
from ttz.engines.transfer.sweep.trend import Trend
from ttz.engines.transfer.tasks import TaskStream

_MOST_CREDIT = 3
"""After so many failures in a row, at most, the plan's members search first."""

_CREDIT_FOR_WAITING = 1 / 16
"""Added by each batch that lacks the credit for a trial, so that trials resume after 16 batches. Not tuned: where they
always fail, this wastes at most about ``_PATIENCE`` forecasts in 17 batches. A power of two adds up to exactly one."""

_PATIENCE, _MOST_SHARE = 3.0, 0.25
"""A trial may take this multiple of the forecast. It is made only if that is at most this share of the work left."""


class Precedent(NamedTuple):
    """The ``certificate`` that last reached ``tol`` without a search, and the ``trend`` of its ranks.

    A trial needs one ``credit``. Each success adds one, and each failure takes one away. It is kept in ``graph.plans``.
    """

    credit: float = 1
    certificate: str | None = None
    trend: Trend | None = None


class Trial:
    """The ``streams`` of those certificates that start in the opening gauge, unmeasured; none for a single call.

    ``forecast`` is the work of a search and a proof, or None if there is no telling.
    """

    def __init__(self, context: Context, gauged: Gauged, wanted: list[Entry], forecast: float | None) -> None:
        budget, options, work = context.budget, context.options, _PATIENCE * (forecast or math.inf)
        self._context, self._key = context, ("precedent", gauged.gauge, options.certificate, context.tol)
        self._precedent = precedent = context.graph.plans.get(self._key, Precedent())
        self._end = budget.used + work
        self.streams: list[TaskStream] = []
        is_free = options.gauge == "auto" and options.eps is None and options.max_rank is None
        if not (budget.is_one_of_many and is_free and work <= _MOST_SHARE * budget.remaining):
            return
        if precedent.credit < 1:
            context.graph.plans[self._key] = Precedent(precedent.credit + _CREDIT_FOR_WAITING)
            return
        context.graph.plans[self._key] = Precedent(precedent.credit - 1)  # until a pass reaches tol
        gauged = replace(gauged, trend=precedent.trend or gauged.trend)
        self.streams = [
            TaskStream(passes(context, gauged), is_preferred=name == precedent.certificate) for name, passes in wanted
        ]
        self.end_slow_streams()

    def end_slow_streams(self) -> None:
        """End those that do not forecast a proof within the trial's work."""
        for stream in self.streams:
            finish = None if stream.task is None else stream.task.work_to_finish
            if finish is None or self._context.budget.used + finish > self._end:
                stream.end()

    def note(self, stream: TaskStream, found: Summary) -> None:
        """Take note of a certified pass of any stream."""
        if stream in self.streams and found.estimate.width <= self._context.tol:
            credit = min(self._precedent.credit + 1, _MOST_CREDIT)
            self._context.graph.plans[self._key] = Precedent(credit, found.certificate, found.trend)
