"""What a method finds: a value of ln Z, and the interval that is proved around it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ttz.core.proof.interval import Interval


@dataclass(frozen=True)
class Estimate:
    """A value of ln Z with the bounds proved for it.

    ``converged`` says whether an iteration settled. ``error_estimate`` is the likely error of the value, if there is
    evidence of it; it is not proved.
    """

    log_z: float
    lower: float = -math.inf
    upper: float = math.inf
    converged: bool | None = None
    details: dict[str, Any] = field(default_factory=dict)
    error_estimate: float | None = None

    @property
    def interval(self) -> Interval:
        return Interval(self.lower, self.upper)

    @property
    def width(self) -> float:
        return self.interval.width

    def shifted(self, constant: float, error: float = 0.0) -> "Estimate":
        """The estimate of ln Z + c, for any c within ``error`` of ``constant``."""
        lower, upper = self.interval.shifted(constant, error)
        return replace(self, log_z=self.log_z + constant if upper > -math.inf else upper, lower=lower, upper=upper)


def add_up(parts: Sequence[Estimate]) -> Estimate:
    """The sum of independent parts' ln Z, with no details."""
    total = Interval.sum(part.interval for part in parts)
    return Estimate(math.fsum(part.log_z for part in parts) if total.upper > -math.inf else total.upper, *total)
