"""The slope and curvature of a curve from a few noisy values, with estimates of their errors."""

import math
from typing import NamedTuple

import numpy as np

FARTHEST = 5.0
"""Values more than this many times ``scale`` away say nothing about the error at the centre."""


class NoisyValue(NamedTuple):
    """The curve at ``t`` is about ``noise`` from ``value``."""

    t: float
    value: float
    noise: float


class Derivatives(NamedTuple):
    """``error`` is that of the curvature. Both errors are estimates."""

    slope: float
    curvature: float
    error: float = math.inf
    slope_error: float = math.inf


def derivatives(centre: NoisyValue, others: list[NoisyValue], scale: float) -> Derivatives:
    """By the parabola through the two nearest ``others`` or the quartic through four, whichever promises more.

    The curve is a log partition function, and may change its shape over distances of ``scale``.
    """
    nearest = sorted(others, key=lambda other: abs(other.t - centre.t))[:4]
    steps = [step for other in nearest if (step := abs(other.t - centre.t)) <= 1.01 * FARTHEST * scale]
    low = _interpolate(centre, nearest[:2])
    if len(steps) < 2:
        return Derivatives(low.slope, max(low.curvature, 0.0))
    # The next cumulants are taken to be no larger than the variance, or the scale, lets one expect.
    reach = min(abs(low.curvature) * steps[1] * steps[1] + min(steps[1] / scale, 1.0) ** 2, 1.0)
    found = _with_truncation(low, abs(low.curvature) * reach, steps[1])
    if len(steps) == 4:
        high = _interpolate(centre, nearest)
        change = abs(high.curvature - low.curvature)
        truncation = change * min(10 * change / max(abs(high.curvature), 1e-300) + reach, 1.0)
        found = min(_with_truncation(high, truncation, steps[1]), found, key=lambda own: own.error)
    return found._replace(curvature=max(found.curvature, 0.0), error=found.error + max(-found.curvature, 0.0))


def _with_truncation(found: Derivatives, truncation: float, step: float) -> Derivatives:
    """Add the polynomial's own error in the curvature, and what that makes of the slope over one step."""
    return found._replace(error=found.error + truncation, slope_error=found.slope_error + truncation * step)


def _interpolate(centre: NoisyValue, others: list[NoisyValue]) -> Derivatives:
    """The derivatives of the polynomial through all values. The errors are those which their noise can cause."""
    offsets, values, noises = (np.array([centre, *others]) - [centre.t, centre.value, 0.0]).T
    unit = np.abs(offsets).max()
    with np.errstate(all="ignore"):
        try:
            weights = np.pad(np.linalg.inv(np.vander(offsets / unit, increasing=True)), ((0, 2), (0, 0)))
        except np.linalg.LinAlgError:
            return Derivatives(0.0, 0.0)
        slope, curvature = weights[1] / unit, 2 * weights[2] / unit / unit
        figures = slope @ values, curvature @ values, np.abs(curvature) @ noises, np.abs(slope) @ noises
    found = Derivatives(*map(float, figures))
    return found if math.isfinite(sum(found)) else Derivatives(0.0, 0.0)
