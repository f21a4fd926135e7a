"""The distribution proportional to exp(R x - L x**2 / 2) of one variable, on each kind of domain."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import entr

from ttz.graph.distributions import softmax
from ttz.models.spin import RealLine, RealRange, SpinModel

NOISE = 1e-14
"""The relative residual below which a site equation counts as solved."""

_NODES = 32
_DROP = 40.0
"""Quadrature covers the part of an interval where the density is above exp(-_DROP) of a peak."""
_ROOT_STEPS = 100
_ROOT_GAIN = 1e-6


class Sites(ABC):
    """Moments for arrays of R and L. ``points`` is how many values each distribution is summed over."""

    points: int
    span: float

    @abstractmethod
    def nodes(self, R: np.ndarray, L: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        """Values, their probabilities and the log of the measure that each stands for, along a new axis 0."""

    def moments(self, R: np.ndarray, L: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Means and variances."""
        x, p, _ = self.nodes(R, L)
        mean = (p * x).sum(axis=0)
        return mean, (p * (x - mean) ** 2).sum(axis=0)

    def entropy(self, R: np.ndarray, L: np.ndarray) -> np.ndarray:
        _, p, log_measure = self.nodes(R, L)
        return (entr(p) + p * np.where(p > 0, log_measure, 0.0)).sum(axis=0)

    def moments_of_one(self, R: float, L: float) -> tuple[float, float]:
        """The mean and variance of a single site."""
        mean, variance = self.moments(np.array(R), np.array(L))
        return float(mean), float(variance)


class FiniteSites(Sites):
    def __init__(self, values: tuple[float, ...]) -> None:
        self.values = values
        self.points, self.span = len(values), (max(values) - min(values)) or 1.0

    def nodes(self, R: np.ndarray, L: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        x = np.reshape(self.values, (-1, *[1] * R.ndim))
        return x, softmax(x * (R - L * (x / 2))), 0.0

    def moments_of_one(self, R: float, L: float) -> tuple[float, float]:
        """In plain floats, since adaptive TAP asks for one site at a time and NumPy's overhead would dominate."""
        logs = [x * (R - L * x / 2) for x in self.values]
        top = max(logs)
        mode = self.values[logs.index(top)]
        total = first = second = 0.0
        for x, log in zip(self.values, logs, strict=True):
            weight = math.exp(log - top)
            total += weight
            first += weight * (x - mode)
            second += weight * (x - mode) ** 2
        return mode + first / total, max(second / total - (first / total) ** 2, 0.0)


class IntervalSites(Sites):
    """Gauss-Legendre nodes that follow the density, so strong fields and wide intervals lose no accuracy.

    The exponent's vertex cuts the interval into two monotone pieces. Each gets its nodes next to its own peak.
    """

    def __init__(self, interval: RealRange) -> None:
        self.low, self.high = interval.low, interval.high
        self.points, self.span = 2 * _NODES, self.high - self.low
        roots, weights = np.polynomial.legendre.leggauss(_NODES)
        self._roots, self._log_weights = (roots + 1) / 2, np.log(weights / 2)

    def nodes(self, R: np.ndarray, L: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        roots, log_weights = (array.reshape(-1, *[1] * R.ndim) for array in (self._roots, self._log_weights))
        concave = L > 0
        values, logs, measures = [], [], []
        with np.errstate(divide="ignore", over="ignore"):  # a far vertex is clipped; an empty piece has no weight
            vertex = np.clip(R / np.where(L == 0, -math.ulp(0.0), L), self.low, self.high)
            highest = np.where(R - L * (self.low + self.high) / 2 > 0, self.high, self.low)
            highest = np.where(concave, vertex, highest)
            for end, outward in ((self.low, -1.0), (self.high, 1.0)):
                peak, direction = np.where(concave, vertex, end), np.where(concave, outward, -outward)
                slope = np.maximum(direction * (L * peak - R), 0.0)
                reach = 2 * _DROP / (slope + np.sqrt(np.maximum(slope**2 + 2 * _DROP * L, 0.0)))
                length = np.minimum(np.abs(end - vertex), reach)
                distance = roots * length
                height = (peak - highest) * (R - L * (peak + highest) / 2)
                values.append(peak + direction * distance)
                measures.append(log_weights + np.log(length))
                logs.append(measures[-1] + height - distance * (slope + L * distance / 2))
        return np.concatenate(values), softmax(np.concatenate(logs)), np.concatenate(measures)


class GaussianSites(Sites):
    """Two nodes at the mean plus and minus one standard deviation have the Gaussian's moments. L must be positive."""

    points, span = 2, math.inf

    def nodes(self, R: np.ndarray, L: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        x = np.stack([R / L - L**-0.5, R / L + L**-0.5])
        return x, np.full(x.shape, 0.5), np.log(math.pi * math.e / (2 * L)) / 2

    def moments(self, R: np.ndarray, L: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return R / L, 1 / L


def sites_of(model: SpinModel) -> Sites:
    if isinstance(model.values, RealLine):
        return GaussianSites()
    return IntervalSites(model.values) if isinstance(model.values, RealRange) else FiniteSites(model.values)


def fixed_point(falling: Callable[[Any], Any], start: Any, noise: Any, some: Callable[[Any], Any] = bool) -> Any:
    """The x with ``falling(x) == x``, for a function that never rises; its last call is at that x.

    The root lies between ``start`` and its image, and the Illinois form of regula falsi closes in until the residual
    is a millionth of the first, or below ``noise``. Choices are made by arithmetic, so that one float and a whole
    array (with ``some=numpy.any``) take the same path.
    """
    a, at_a = start, falling(start) - start
    tol = _ROOT_GAIN * abs(at_a) + noise
    b = a + at_a
    at_b = falling(b) - b
    for _ in range(_ROOT_STEPS):
        if not some((abs(at_b) > tol) & (abs(b - a) > noise)):
            break
        c = b + (a - b) * (abs(at_b) / (abs(at_a) + abs(at_b) + 1e-300))
        at_c = falling(c) - c
        crossed = (at_c < 0) != (at_b < 0)
        a, at_a = b * crossed + a * (1 - crossed), at_b * crossed + at_a / 2 * (1 - crossed)
        b, at_b = c, at_c
    return b
