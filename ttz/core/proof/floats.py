"""What ttz assumes of float64 arithmetic, and outward rounding."""

import math

UNIT = 2.0**-53
"""Relative error of one correctly rounded operation."""

FUNCTION_ERROR = 8 * UNIT
"""Relative error allowed to the elementary functions of docs/proofs/guarantee.md: four units in the last place."""

SLACK = 1.001
"""Covers second-order terms, and a bound's own arithmetic, while a term meets fewer than 10**12 roundings."""


def down(value: float) -> float:
    """A float not above the real number that ``value`` is the correct rounding of. Infinities stay."""
    return math.nextafter(value, -math.inf) if math.isfinite(value) else value


def up(value: float) -> float:
    """A float not below the real number that ``value`` is the correct rounding of. Infinities stay."""
    return math.nextafter(value, math.inf) if math.isfinite(value) else value
