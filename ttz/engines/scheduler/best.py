"""The best that the engines have found about one ln Z: the proved bounds, and the most reliable value."""

import math
from typing import NamedTuple

from ttz.core.proof.estimate import Estimate
from ttz.core.proof.interval import Interval
from ttz.engines.scheduler import tuning
from ttz.engines.scheduler.proof.bounds import Bounds

CRUDE = "crude"
"""The name of the bounds from one look at each table. Every schedule has them, and they can miss by any amount."""

_BEYOND_CHANCE = 4.0
"""So many error estimates between two values are taken for a real disagreement."""


class Value(NamedTuple):
    """An unproved value of ln Z. ``error`` is its likely error, and is infinite where there is no evidence of it.

    ``typical_error`` is its engine's usual true error, as a fraction of ``error``.
    """

    source: str
    log_z: float
    error: float = math.inf
    typical_error: float = 1.0


class Best:
    """Takes the findings of all steps. The interval only narrows, and each engine's latest value competes.

    ``entropy`` is the log of the number of states.
    """

    def __init__(self, entropy: float) -> None:
        self.bounds = Bounds()
        self.chosen = Value("none", -math.inf)
        self._entropy = entropy
        self._looks_impossible = False
        """Whether an engine has found Z = 0 without any approximation, though it could not prove that."""
        self._values: dict[str, Value] = {}

    @property
    def interval(self) -> Interval:
        return self.bounds.interval

    @property
    def value(self) -> float:
        return self.chosen.log_z

    @property
    def error(self) -> float:
        """The likely error of the value; the width where nothing speaks for less."""
        return min(self.chosen.error, self.interval.width)

    def add(self, source: str, found: Estimate, is_value: bool, typical_error: float = 1.0) -> None:
        """Take the bounds of ``found``; and its ``log_z``, if that ``is_value`` and not just a point between them."""
        self.bounds = self.bounds.narrowed(source, found.interval)
        if is_value and math.isfinite(found.log_z):
            error = math.inf if found.error_estimate is None else found.error_estimate
            self._values[source] = Value(source, found.log_z, min(error, found.width), typical_error)
        self._looks_impossible |= is_value and found.log_z == -math.inf and found.error_estimate == 0
        self.chosen = self._choose()

    def _choose(self) -> Value:
        """The value with the least likely error. A value's error grows if a well-founded one lies far above it.

        Approximate methods lose modes far more often than they invent them, so a lower value is no such evidence.
        """
        values = [inside for value in self._values.values() if (inside := self._moved_inside(value))]
        if not values:
            return self._from_bounds()
        highest = max(value.log_z - _BEYOND_CHANCE * value.error for value in values)
        checked = [
            Value(value.source, value.log_z, gap) if (gap := highest - value.log_z) > value.error else value
            for value in values
        ]
        # Among values that say equally little, one that had to be raised to the lower bound comes last.
        chosen = min(checked, key=lambda one: (self._presumed_error(one), one.log_z <= self.interval.lower, one.error))
        is_searched = self.interval.lower > -math.inf and self.bounds.lower_from != CRUDE
        lower_error = tuning.ENTROPY_MISSED * self._entropy if is_searched else math.inf
        is_lower_better = chosen.error == math.inf and lower_error < self._presumed_error(chosen)
        return self._from_bounds() if is_lower_better else chosen

    def _presumed_error(self, value: Value) -> float:
        return min(value.typical_error * value.error, tuning.UNCHECKED_ERROR * self.interval.width)

    def _moved_inside(self, value: Value) -> Value | None:
        """A value that must move by more than its error loses its evidence, and one that is far outside is dropped."""
        inside = self.interval.clamp(value.log_z)
        moved = abs(inside - value.log_z)
        if moved <= value.error < math.inf or moved <= 4 * math.ulp(inside):
            return value._replace(log_z=inside)
        return Value(value.source, inside) if moved < tuning.FAR_OUTSIDE * self.interval.width else None

    def _from_bounds(self) -> Value:
        """Upper bounds are by far the looser ones on a hard model, so a wide interval lies mostly above ln Z."""
        lower, upper = self.interval
        if lower == -math.inf:
            return Value(self.bounds.upper_from, upper if upper < math.inf and not self._looks_impossible else lower)
        if tuning.ENTROPY_MISSED * self._entropy < tuning.UNCHECKED_ERROR * self.interval.width:
            return Value("lower", lower)
        return Value("midpoint", (lower + upper) / 2)
