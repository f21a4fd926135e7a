"""What someone else's solver says about ln Z. None of it counts as proved."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ttz.core.proof.interval import Interval


class Claim(NamedTuple):
    """A value of ln Z, or None, with the bounds claimed for it. A side with no claim is infinite."""

    log_z: float | None = None
    lower: float = -math.inf
    upper: float = math.inf

    def contradiction(self, proved: Interval) -> str | None:
        """Why the bounds cannot be true, if ``proved`` shows that.

        >>> Claim(lower=3.5).contradiction(Interval(2.0, 3.0))
        'the claimed lower bound 3.5 is 0.5 above the proved upper bound 3.0'
        """
        if self.lower > proved.upper:
            gap = f"{self.lower - proved.upper:.2g} above"
            return f"the claimed lower bound {self.lower!r} is {gap} the proved upper bound {proved.upper!r}"
        if self.upper < proved.lower:
            gap = f"{proved.lower - self.upper:.2g} below"
            return f"the claimed upper bound {self.upper!r} is {gap} the proved lower bound {proved.lower!r}"
        if self.lower > self.upper:
            return f"the claimed lower bound {self.lower!r} is above the claimed upper bound {self.upper!r}"
        return None


def read_claim(answer: Any) -> Claim:
    """A number; or an object or mapping that has some of ``log_z``, ``lower`` and ``upper``."""
    fields = {} if isinstance(answer, str | bytes) else {name: field_of(answer, name) for name in Claim._fields}
    given = {name: real_number(value, name) for name, value in fields.items() if value is not None}
    if given:
        return Claim(**given)
    if isinstance(answer, Mapping) or not hasattr(answer, "__float__"):
        raise TypeError(f"an answer is a number, or has some of log_z, lower and upper; got a {type(answer).__name__}")
    return Claim(real_number(answer, "log_z"))


def field_of(answer: Any, name: str) -> Any:
    """The item or attribute of that name, or None."""
    return answer.get(name) if isinstance(answer, Mapping) else getattr(answer, name, None)


def real_number(value: Any, what: str) -> float:
    """One real number of any library, as a float. Text, truth values, masked values and NaN are refused."""
    number = value.item() if getattr(value, "shape", None) == () and not np.ma.is_masked(value) else value
    if isinstance(number, bool | np.complexfloating | np.ndarray) or not hasattr(number, "__float__"):
        raise TypeError(f"{what} must be one real number, not {value!r}")
    if math.isnan(number := float(number)):
        raise ValueError(f"{what} is NaN")
    return number
