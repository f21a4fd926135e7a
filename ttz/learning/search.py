"""L-BFGS, stopped once the gradient is small and the weights have stopped moving."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ttz.learning.objectives import Loss

MEMORY = 30
"""The steps that L-BFGS remembers."""
CHECKPOINTS = 20
"""About the most earlier weights that are kept: one for each power of ten of the gradient."""

_DECADES, _STILL = 3, 0.5
"""Near a minimum, the weights stand still while the gradient falls. If there is none, the loss decays exponentially,
and a log weight moves by ln 10 for each power of ten. The weights have settled if no log weight has moved by
``_STILL`` since the gradient was ``_DECADES`` powers of ten higher."""
_FLAT = 1e-11
"""A gradient this small is near its own rounding, so weights that have not settled by then are not followed further."""


@dataclass(frozen=True)
class Goal:
    """When a search is done.

    Attributes
    ----------
    aim, tolerance
        The gradient at which to stop, and the one that is good enough if the search stalls.
    units
        Each entry of the gradient is divided by its unit, which is at most 1, so that a small feature counts in full.
    movement
        How far a change in the weights moves a log weight. None if a penalty keeps the minimum close.
    """

    aim: float
    tolerance: float
    units: np.ndarray
    movement: Callable[[np.ndarray], float] | None


class WeightSearch:
    """L-BFGS on weights times ``scales``. If the loss raises, ``weights`` and ``at`` stay at the last step taken.

    ``value`` is the loss at about the final weights.
    """

    def __init__(self, weights: np.ndarray, goal: Goal, max_iterations: int, on_step: Callable[[], Any]) -> None:
        self._goal, self._max_iterations, self._on_step = goal, max_iterations, on_step
        self.weights, self.iterations, self.value = weights, 0, math.inf
        self.at: Loss | None = None
        self._start = weights
        self._checkpoints: dict[int, np.ndarray] = {}

    @property
    def steepness(self) -> float:
        """The largest entry of the gradient, in the goal's units."""
        return math.inf if self.at is None else float(np.abs(self.at.gradient / self._goal.units).max())

    def has_settled(self) -> bool:
        """Whether the weights stood still while the gradient fell, as they do near a minimum."""
        if self._goal.movement is None:
            return True
        earlier = self._checkpoint()
        drift = self._goal.movement(self.weights - (self._start if earlier is None else earlier))
        return drift < _STILL

    def run(self, loss: Callable[[np.ndarray], Loss], scales: np.ndarray) -> None:
        """Descend on the loss; where its rounding hides further progress, go on by the gradient alone.

        The second stage takes the trapezoid rule for the change in the loss, which is exact for a quadratic and has no
        large constant to round. It is kept only if it ends within the tolerance, and flatter than it began.
        """
        self._move(self.weights, loss(self.weights))
        self._descend(loss, scales)
        assert self.at is not None
        anchor, there, steepness, self.value = self.weights, self.at, self.steepness, self.at.value

        def change(weights: np.ndarray) -> Loss:
            here = loss(weights)
            return here._replace(value=float((there.gradient + here.gradient) @ (weights - anchor)) / 2)

        try:
            self.at = there._replace(value=0.0)
            self._descend(change, scales)
        finally:
            if self.steepness > min(self._goal.tolerance, steepness):
                self.weights, self.at = anchor, there

    def _move(self, weights: np.ndarray, at: Loss) -> None:
        self.weights, self.at = weights, at
        self._checkpoints.pop(self._decade, None)  # so that the latest comes last
        self._checkpoints[self._decade] = weights

    @property
    def _decade(self) -> int:
        return math.floor(math.log10(min(max(self.steepness, _FLAT / 100), 1e3)))

    def _checkpoint(self) -> np.ndarray | None:
        """The latest weights at which the gradient was much larger than it is now."""
        least = self._decade + _DECADES
        return next((weights for decade, weights in reversed(self._checkpoints.items()) if decade >= least), None)

    def _is_done(self) -> bool:
        if self.steepness > self._goal.aim:
            return False
        if self._goal.movement is None or self.steepness <= _FLAT:
            return True
        return self._checkpoint() is not None and self.has_settled()

    def _descend(self, loss: Callable[[np.ndarray], Loss], scales: np.ndarray) -> None:
        from scipy.optimize import minimize

        if self._is_done() or self.iterations >= self._max_iterations:
            return
        assert self.at is not None
        start, latest = self.weights * scales, (self.weights, self.at)
        known = latest

        def scaled(point: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal latest
            latest = known if np.array_equal(point, start) else (point / scales, loss(point / scales))
            return latest[1].value, latest[1].gradient / scales

        def accept(_: np.ndarray) -> None:
            self._move(*latest)  # L-BFGS-B accepts the point that it evaluated last
            self.iterations += 1
            self._on_step()
            if self._is_done():
                raise StopIteration

        left = self._max_iterations - self.iterations
        limits = {"maxiter": left, "maxfun": math.inf, "maxcor": MEMORY, "ftol": 0, "gtol": 0}
        minimize(scaled, start.copy(), jac=True, method="L-BFGS-B", callback=accept, options=limits)
