"""Proved bounds on one ln Z, from several engines, and on the sum of several independent ones."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from ttz.core.proof.interval import Interval
from ttz.graph.proof.factor_graph import FactorGraph


@dataclass(frozen=True)
class Bounds:
    """The intersection of some proved intervals, with the names of the engines that gave its ends."""

    interval: Interval = Interval()  # noqa: RUF009  (a tuple)
    lower_from: str = "none"
    upper_from: str = "none"

    def narrowed(self, source: str, proved: Interval) -> "Bounds":
        """With one more interval. Raises ``AssertionError`` if it excludes the others, since one of them is false."""
        try:
            both = self.interval & proved
        except AssertionError as error:
            error.add_note(f"They come from {self.lower_from} and {self.upper_from}, and from {source}.")
            raise
        raised = both.lower > self.interval.lower or proved.upper == -math.inf
        lowered = both.upper < self.interval.upper
        return Bounds(both, source if raised else self.lower_from, source if lowered else self.upper_from)


def of_whole(graph: FactorGraph, parts: Iterable[Interval]) -> Interval:
    """Encloses the model's ln Z, given an interval for each of the independent parts of the graph's tables."""
    return Interval.sum(parts).shifted(graph.constant, graph.error)
