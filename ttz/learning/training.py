"""The searches of one fit: where they start, when they stop, and whether the last one found a maximum."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ttz.learning.data import Examples
from ttz.learning.family import LogLinear
from ttz.learning.objectives import Loss
from ttz.learning.proof.layout import HIDDEN
from ttz.learning.search import Goal, WeightSearch

CONVERGED = "converged"

_FLATNESS = 100
"""Hidden labels flatten the loss, so the search then aims at a gradient this many times below the tolerance."""
_NUDGE = 0.1
"""The size, in the log tables, of the random start that breaks the symmetry of a variable which is never shown."""
_RESTART_STEP = 1.0
"""How far each weight moves its log tables for a restart: enough to leave a saddle that is flat to a high order."""
_ROUGH = 10
"""A restart stops at this many times the tolerance: by then it shows whether it ends lower."""
_SATURATED = 12.0
"""Log odds below this leave a gradient that a search can follow, so they need no check for a plateau."""
_STRETCH = 0.25
"""That check starts from weights larger by this share. More would make the models colder, and harder to solve."""


class Training:
    """``best`` is the search with the lowest loss so far, even after the loss has raised."""

    def __init__(
        self,
        examples: Examples,
        initial: ArrayLike | None,
        rng: np.random.Generator,
        l2: float,
        tolerance: float,
        max_iterations: int,
        on_step: Callable[[], Any],
    ) -> None:
        self._examples, self._rng, self._l2, self._on_step = examples, rng, l2, on_step
        self._max_iterations, self.iterations = max_iterations, 0
        squares, entries = _sensitivities(examples)
        self._scales, self._entry_sizes = _roots(squares + l2), _roots(squares / entries)
        aim = tolerance / _FLATNESS if examples.has_hidden else tolerance
        units = np.minimum(_roots(squares / entries + l2), 1.0)
        self._goal = Goal(aim, tolerance, units, self._movement if l2 < tolerance or not l2 else None)
        self.best = WeightSearch(self._start(initial, _roots(squares)), self._goal, max_iterations, self._count_step)
        self._is_checked, self._on_plateau = False, False

    def run(self, loss: Callable[[np.ndarray], Loss]) -> None:
        """Hidden labels give the loss saddles, so a point with no gradient is checked by two restarts nearby."""
        self.best.run(loss, self._scales)
        if self._examples.has_hidden and self.best.steepness <= self._goal.tolerance:
            step = _RESTART_STEP * self._rng.uniform(0.5, 1.0, len(self._scales)) / self._entry_sizes
            mixed = step * np.r_[-1.0, self._rng.choice([-1.0, 1.0], len(step) - 1)]
            for offset in (step, mixed):
                self._restart(loss, self.best.weights + offset)
        if self._goal.movement and self.best.steepness <= self._goal.tolerance and self.best.has_settled():
            self._on_plateau = self._movement(self.best.weights) > _SATURATED and self._is_on_plateau(loss)
        self._is_checked = True

    def outcome(self) -> str:
        """``CONVERGED``, or why the weights are no maximum."""
        best, tolerance = self.best, self._goal.tolerance
        if not self._is_checked:
            return "not converged: the limits ended the search"
        if best.steepness > tolerance:
            ended = (
                "max_iterations ended the search" if self.iterations >= self._max_iterations else "the search stalled"
            )
            return f"not converged: {ended} before the gradient was within gradient_tol"
        if self._on_plateau or not best.has_settled():
            cause = "l2 is too small to show a maximum" if self._l2 else "the likelihood has no maximum"
            return (
                f"not converged: {cause}, and the weights keep growing as the gradient vanishes. The data are "
                "separable, or never show some state: raise l2"
            )
        if best.at is None or not best.at.solved:
            return "not converged: the method did not meet its tolerance on every model"
        return CONVERGED

    def _restart(self, loss: Callable[[np.ndarray], Loss], weights: np.ndarray) -> None:
        """A rough search from ``weights``. Only if it gets clearly lower is it finished, and kept."""
        rough_goal = replace(self._goal, aim=_ROUGH * self._goal.tolerance, movement=None)
        rough = WeightSearch(weights, rough_goal, self._max_iterations - self.iterations, self._count_step)
        rough.run(loss, self._scales)
        if rough.value < self.best.value - max(self._goal.tolerance**2, 1e-9 * (1 + abs(self.best.value))):
            self.best = WeightSearch(
                rough.weights, self._goal, self._max_iterations - self.iterations, self._count_step
            )
            self.best.at = rough.at
            self.best.run(loss, self._scales)

    def _is_on_plateau(self, loss: Callable[[np.ndarray], Loss]) -> bool:
        """Whether a long step has taken some weights so far towards infinity that no gradient is left to move them.

        A search from larger weights comes back in every direction but that one, and those that leave the model as it
        is. Along what remains of the difference, the loss then rises on the way back, and not on the way on.
        """
        weights, level = self.best.weights, self.best.value
        other = WeightSearch((1 + _STRETCH) * weights, self._goal, self._max_iterations, lambda: None)
        other.run(loss, self._scales)
        step = 1.5 / _STRETCH * (other.weights - weights)
        back, on = (loss(weights + sign * step).value - level for sign in (-1, 1))
        return back > max(100 * on, 0.01 / self._examples.count)

    def _count_step(self) -> None:
        self.iterations += 1
        self._on_step()

    def _movement(self, change: np.ndarray) -> float:
        """The most by which that change in the weights can move the log odds of two states of one variable."""
        largest = 0.0
        for batch in self._examples.batches:
            layout, entries = batch.family.layout, batch.entries(change)
            ranges = np.maximum.reduceat(entries, layout.starts, 1) - np.minimum.reduceat(entries, layout.starts, 1)
            factors, axes = np.nonzero(layout.strides)
            largest = max(largest, np.bincount(layout.scopes[factors, axes], ranges.max(axis=0)[factors]).max())
        return largest

    def _start(self, initial: ArrayLike | None, scales: np.ndarray) -> np.ndarray:
        """At zero weights nothing tells the states of a variable apart if no example shows it."""
        examples = self._examples
        if initial is not None:
            weights = examples.index.read(initial)
            for batch in examples.batches:
                batch.family.contributions.errors(weights[batch.positions], batch.inputs)
            return weights
        shown: dict[LogLinear, np.ndarray] = {}
        for batch in examples.batches:
            shown[batch.family] = np.maximum(shown.get(batch.family, HIDDEN), batch.states.max(axis=0))
        if all(states.min() > HIDDEN for states in shown.values()):
            return np.zeros(examples.index.size)
        return _NUDGE * self._rng.standard_normal(examples.index.size) / scales


def _sensitivities(examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """For each weight, the squared change in an example's log tables for a unit change, and the entries it acts on."""
    squares, entries = np.zeros((2, examples.index.size))
    with np.errstate(over="ignore", invalid="ignore"):
        for batch in examples.batches:
            family = batch.family
            squares[batch.positions] += family.sensitivities(batch.inputs, batch.counts)
            entries[batch.positions] += len(batch.states) * np.bincount(
                family.contributions.columns, None, family.n_weights
            )
    if not np.isfinite(squares).all():
        raise ValueError("the squares of the features and tables overflow: rescale them")
    return squares / examples.count, np.maximum(entries, 1.0) / examples.count


def _roots(squares: np.ndarray) -> np.ndarray:
    """Square roots, with 1 for a weight that acts on nothing."""
    return np.where(squares > 0, np.sqrt(squares), 1.0)
