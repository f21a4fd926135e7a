"""One call: run step after step, on whichever part of the graph, until the interval is narrow or nothing fits."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ttz.core.budget import Budget
from ttz.core.explain import step_entry
from ttz.core.options import IntervalOptions, Options
from ttz.core.proof.estimate import Estimate
from ttz.engines.scheduler.best import CRUDE
from ttz.engines.scheduler.parts import independent_parts
from ttz.engines.scheduler.proof.bounds import of_whole
from ttz.engines.scheduler.schedule import Choice, Request, Schedule
from ttz.graph.proof.factor_graph import FactorGraph

SOURCES = ("log_z_from", "lower_from", "upper_from")

_FORECAST_MARGIN = 1.5
"""``effort_needed`` allows this factor for the other engines' work and for a forecast that is low."""


class Call:
    """The schedules of one pruned graph, with the log of their steps.

    Large components get a schedule each, unless the answer must come from one engine.
    """

    def __init__(self, graph: FactorGraph, request: Request, options: Options, budget: Budget) -> None:
        self.graph, self.budget = graph, budget
        self._name = next(iter(request.engines)) if request.by_name else None
        splits = request.question == "best state" or (request.question == "ln Z" and not request.by_name)
        parts = independent_parts(graph, budget) if splits else []
        self._is_split = bool(parts)
        if parts and isinstance(options, IntervalOptions):
            options = replace(options, tol=options.tol / (len(parts) + 1))  # one share is for rounding
        self.schedules = [Schedule(part, request, options, budget) for part in parts or [graph]]
        self._steps: list[dict[str, Any]] = []
        self.so_far = Estimate(-math.inf)
        """What an interrupt should return. ``budget.best`` may be that of a call within one of the steps."""

    @property
    def finished(self) -> bool:
        impossible = any(schedule.best.interval.upper == -math.inf for schedule in self.schedules)
        return impossible or all(schedule.finished for schedule in self.schedules)

    def next_step(self, wanted: Callable[[Choice], bool] = lambda choice: True) -> tuple[Schedule, Choice] | None:
        """Of the ``wanted`` steps that fit in the budget, the one with the least weighted work."""
        if self.finished:
            return None
        open_schedules = (schedule for schedule in self.schedules if not schedule.finished)
        found = ((schedule, choice) for schedule in open_schedules if (choice := schedule.next_choice(wanted)))
        return min(found, key=lambda pair: pair[1].rank, default=None)

    def run_step(self, schedule: Schedule, choice: Choice) -> None:
        (priority, engine, step), start = choice, self.budget.used
        action = step.action if schedule.run(choice) else f"{step.action} (cut short)"
        why = f"{priority.reason} (weighted work {priority.weighted_work:.2g})"
        self.log(engine, step.purpose, action, why, self.budget.used - start)

    def log(self, engine: str, purpose: str, action: str, why: str, work: float) -> None:
        """Add a step to the log, with where the call stands after it. An interrupt returns that."""
        found = self._figures()
        self._steps.append(step_entry(engine, purpose, action, why, work, found))
        if found.upper < math.inf or found.lower > -math.inf:
            self.so_far = self._described(found, "the call was interrupted")
            self.budget.report(self.so_far)

    def run(self, wanted: Callable[[Choice], bool] = lambda choice: True) -> Estimate:
        """Run the ``wanted`` steps to the end, and return all that is known."""
        if self._is_split:  # the whole has no bounds until every part has
            self._run_crude_bounds()
        while (chosen := self.next_step(wanted)) is not None:
            self.run_step(*chosen)
        self._run_crude_bounds()
        found = self._described(self._figures(), self._why_it_stopped(wanted))
        return found if self.finished else replace(found, details=found.details | self._advice())

    def close(self) -> None:
        """End whatever the engines have left running."""
        for schedule in self.schedules:
            for engine in schedule.started.values():
                engine.close()

    def _run_crude_bounds(self) -> None:
        for schedule in self.schedules:
            for choice in [] if self.finished else schedule.crude_bounds():
                self.run_step(schedule, choice)

    def _figures(self) -> Estimate:
        bests = [schedule.best for schedule in self.schedules]
        interval, value = bests[0].interval, bests[0].value
        if self._is_split:
            interval = of_whole(self.graph, (best.interval for best in bests))
            value = interval.clamp(self.graph.constant + math.fsum(best.value for best in bests))
        error = None if self.finished else min(sum(best.error for best in bests), interval.width)
        return Estimate(value, *interval, error_estimate=error)

    def _described(self, found: Estimate, stop_reason: str) -> Estimate:
        if self._name is not None:
            details = self.schedules[0].details_of(self._name)
        elif not self._is_split:
            details = _sources_and_engines(self.schedules[0])
        else:
            parts = [_sources_and_engines(schedule) for schedule in self.schedules]
            details = {key: "+".join(sorted({part[key] for part in parts})) for key in SOURCES} | {"components": parts}
        return replace(found, details=details | {"steps": self._steps, "stop_reason": stop_reason})

    def _why_it_stopped(self, wanted: Callable[[Choice], bool]) -> str:
        if self.finished:
            return "the interval is as narrow as was asked, or as floating point allows"
        left = [c for s in self.schedules if not s.finished for c in s.choices() if wanted(c)]
        if not left and self.budget.exhausted:
            return "the limits leave no time for another step"
        if not left:
            return "no engine offers a step that is likely to gain"
        _, engine, step = min(left, key=lambda choice: choice.rank)
        lacking = "memory" if step.work <= self.budget.remaining and not self.budget.exhausted else "time"
        return f"the limits leave no {lacking} for the next step ({engine}: {step.action}, about {step.work:.2g} s)"

    def _advice(self) -> dict[str, Any]:
        """The engines' advice, and the effort that a proof would need, which is above the one that has just failed."""
        unfinished = [schedule for schedule in self.schedules if not schedule.finished]
        said = (engine.advice() for schedule in unfinished for engine in schedule.started.values())
        advice = list(dict.fromkeys(filter(None, said)))
        found: dict[str, Any] = {"advice": advice} if advice else {}
        needed = [schedule.work_needed() for schedule in unfinished]
        if None not in needed:
            work = _FORECAST_MARGIN * max(self.budget.used + sum(filter(None, needed)), self.budget.total)
            found["effort_needed"] = work / self.budget.work_per_effort
        return found


def _sources_and_engines(schedule: Schedule) -> dict[str, Any]:
    best = schedule.best
    sources = dict(zip(SOURCES, (best.chosen.source, best.bounds.lower_from, best.bounds.upper_from), strict=True))
    return sources | {name: own for name in schedule.started if name != CRUDE and (own := schedule.details_of(name))}
