"""Intervals of real numbers, whose arithmetic rounds outward."""

import math
import sys
from collections.abc import Iterable
from typing import NamedTuple

from ttz.core.proof.floats import down, up

_LARGEST = sys.float_info.max


class Interval(NamedTuple):
    """The numbers from ``lower`` to ``upper``. Around a log, both ends are ``-inf`` where the weight is proved 0."""

    lower: float = -math.inf
    upper: float = math.inf

    @property
    def width(self) -> float:
        return 0.0 if self.lower == self.upper else up(self.upper - self.lower)

    def __and__(self, other: "Interval") -> "Interval":
        """The intersection of two enclosures of one number. If they are disjoint, one of them is false."""
        if not (self.lower <= other.upper and other.lower <= self.upper):
            raise AssertionError(f"the proved {self} and {other} exclude each other; this is a bug in ttz")
        return Interval(max(self.lower, other.lower), min(self.upper, other.upper))

    def clamp(self, value: float) -> float:
        """The point of the interval nearest to ``value``."""
        return min(max(value, self.lower), self.upper)

    def shifted(self, constant: float, error: float = 0.0) -> "Interval":
        """Encloses x + c, for any x in this interval and any c within ``error`` of ``constant``."""
        if constant == -math.inf or self.upper == -math.inf:
            return ZERO_WEIGHT
        lower, upper = min(self.lower + constant, _LARGEST), max(self.upper + constant, -_LARGEST)  # against overflow
        return Interval(down(down(lower) - error), up(up(upper) + error))

    @classmethod
    def sum(cls, parts: Iterable["Interval"]) -> "Interval":
        """Encloses the sum of one number from each part."""
        parts = list(parts)
        if any(part.upper == -math.inf for part in parts):
            return ZERO_WEIGHT
        return cls(down(math.fsum(part.lower for part in parts)), up(math.fsum(part.upper for part in parts)))


ZERO_WEIGHT = Interval(-math.inf, -math.inf)
