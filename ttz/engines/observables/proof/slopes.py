"""The slope of g(t) = ln sum of w(x) exp(t f(x)), which is the mean of f, from intervals around three of its values.

All arithmetic is exact, in fractions, until the ends are rounded outward.
"""

import math
from fractions import Fraction
from typing import NamedTuple

from ttz.core.proof.floats import down, up
from ttz.core.proof.interval import Interval

_LARGEST = Fraction(1e300)


class CurvePoint(NamedTuple):
    """``log_z`` encloses g(t)."""

    t: float
    log_z: Interval


def slope(left: CurvePoint, centre: CurvePoint, right: CurvePoint, spread: float) -> Interval:
    """(E15), (E16): encloses g' at ``centre``, if no two values of f differ by more than ``spread``."""
    found = Interval(secant(left, centre).lower, secant(centre, right).upper)
    numbers = [spread, left.t, centre.t, right.t, *left.log_z, *centre.log_z, *right.log_z]
    if not all(map(math.isfinite, numbers)):
        return found
    spread_, before, middle, after, low_left, high_left, low, _, low_right, high_right = map(Fraction, numbers)
    step = after - middle
    share = spread_ * step
    if not (step == middle - before > 0 and 0 <= share < 1):
        return found
    lower = (1 - share) * low_right - (1 + share) * high_left + 2 * share * low
    upper = (1 + share) * high_right - (1 - share) * low_left - 2 * share * low
    return found & outward(lower / (2 * step), upper / (2 * step))


def secant(left: CurvePoint, right: CurvePoint) -> Interval:
    """(E15): encloses the slope of the chord, which is at least g' at ``left`` and at most g' at ``right``."""
    if not (left.t < right.t and all(map(math.isfinite, (left.t, right.t, *left.log_z, *right.log_z)))):
        return Interval()
    step = Fraction(right.t) - Fraction(left.t)
    lower = Fraction(right.log_z.lower) - Fraction(left.log_z.upper)
    upper = Fraction(right.log_z.upper) - Fraction(left.log_z.lower)
    return outward(lower / step, upper / step)


def entropy(point: CurvePoint, energy: Interval) -> Interval:
    """(E17): encloses g(beta) + beta E, for E in ``energy``. No entropy is negative."""
    if not all(map(math.isfinite, (*point.log_z, *energy))):
        return Interval(0.0)
    low, high = sorted(Fraction(point.t) * Fraction(end) for end in energy)
    return Interval(0.0) & outward(Fraction(point.log_z.lower) + low, Fraction(point.log_z.upper) + high)


def outward(lower: Fraction, upper: Fraction) -> Interval:
    """Floats around two exact numbers."""
    return Interval(
        down(float(min(lower, _LARGEST))) if lower > -_LARGEST else -math.inf,
        up(float(max(upper, -_LARGEST))) if upper < _LARGEST else math.inf,
    )
