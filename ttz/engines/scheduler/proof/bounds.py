"""Proved bounds on one ln Z, from several engines, and on the sum of several independent ones."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ttz.core.proof.interval import Interval
from ttz.graph.proof.factor_graph import FactorGraph, take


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


def separated(graph: FactorGraph, numbers: np.ndarray) -> list[FactorGraph]:
    """One graph for each of the proposed ``numbers``, which has the variables of that number and their tables.

    No table may join two numbers, so the parts' ln Z add up to that of the graph's tables.
    """
    joined = any((numbers[group.scopes] != numbers[group.scopes[:, :1]]).any() for group in graph.groups)
    if numbers.dtype.kind not in "iu" or numbers.shape != graph.cardinalities.shape or joined:
        raise ValueError("independent parts need one integer for each variable, the same throughout each table")
    parts = []
    for number in np.unique(numbers[graph.cardinalities > 1]):
        groups = (take(group, np.flatnonzero(numbers[group.scopes[:, 0]] == number)) for group in graph.groups)
        cardinalities = np.where(numbers == number, graph.cardinalities, 1)
        parts.append(FactorGraph(cardinalities, tuple(g for g in groups if len(g.index)), frame=graph.frame))
    return parts


def of_whole(graph: FactorGraph, parts: Iterable[Interval]) -> Interval:
    """Encloses the model's ln Z, given an interval for each of the graph's :func:`separated` parts."""
    return Interval.sum(parts).shifted(graph.constant, graph.error)
