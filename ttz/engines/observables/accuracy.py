"""How far a value of ln Z may be off, and the step for a finite difference that follows from it."""

import math

import numpy as np

from ttz.core.proof.estimate import Estimate
from ttz.core.proof.floats import UNIT


def noise(found: Estimate) -> float:
    """How far ``log_z`` may be from a smooth curve through its method's values."""
    guess = math.inf if found.error_estimate is None else found.error_estimate
    error = min(found.width, guess)
    if error == math.inf:  # a closed form, or the stationary value of an iteration
        error = (1e-6 if found.converged is False else 1e-13) * (1 + abs(found.log_z))
    return max(error, 4 * UNIT * (1 + abs(found.log_z)))


def rough_deviation(stacks: list[np.ndarray]) -> float:
    """The standard deviation of the sum of the tables, if they were independent and took their two extremes."""
    flats = [stack.reshape(len(stack), -1) for stack in stacks]
    ranges = [flat.max(axis=1) - flat.min(axis=1, where=flat > -np.inf, initial=np.inf) for flat in flats]
    return float(np.hypot.reduce(np.concatenate([[0.0], *ranges]))) / 2


def proving_step(width: float, deviation: float, spread: float) -> tuple[float, float]:
    """The step at which three values of ln Z, each ``width`` wide, enclose a mean best; and the width that gives.

    With x the step times ``spread``, and v the variance over its square, the mean's width is about ``spread`` times
    width / x + v x**2 while x < 1, and 2 width / x + v x beyond.
    """
    v = min(max(deviation / spread, 1e-6), 0.5) ** 2
    x = (width / (2 * v)) ** (1 / 3)
    if x < 1:
        return x / spread, 1.5 * spread * width / x
    x = min(math.sqrt(2 * width / v), 1e9)
    return x / spread, spread * (2 * width / x + v * x)
