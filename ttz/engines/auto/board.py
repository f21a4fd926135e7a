"""What the engines have found about one ln Z: the intersection of their bounds, and their estimates."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ttz.core.proof.estimate import Estimate
from ttz.core.proof.interval import Interval

SOURCES = ("log_z_from", "lower_from", "upper_from")


@dataclass(frozen=True)
class Guess:
    """An estimate, whose ``error`` is what evidence says of it.

    To choose among those that lack evidence, each is taken to be off by ``share`` of the proved width, or by ``hunch``.
    """

    source: str
    value: float
    error: float = math.inf
    share: float = 0.1
    hunch: float | None = None


class Board:
    """Collects results. ``on_change`` gets the new :attr:`estimate` after each one."""

    def __init__(self, tol: float, on_change: Callable[[Estimate], None]) -> None:
        self.tol, self.on_change = tol, on_change
        self.interval = Interval()
        self.lower_from = self.upper_from = "none"
        self._guesses: dict[str, Guess] = {}
        self._details: dict[str, dict[str, Any]] = {}

    @property
    def width(self) -> float:
        return self.interval.width

    @property
    def finished(self) -> bool:
        """Whether the interval is narrow enough, or as narrow as rounding allows."""
        return (self.width <= self.tol and self.width < math.inf) or "exact" in self._details

    def prove(self, source: str, found: Estimate) -> None:
        """Intersect with the bounds of ``found``."""
        before = self.interval
        try:
            self.interval &= found.interval
        except AssertionError as error:
            error.add_note(f"They come from {self.lower_from} and {self.upper_from}, and from {source}.")
            raise
        if found.lower > before.lower or found.upper == -math.inf:
            self.lower_from = source
        if found.upper < before.upper:
            self.upper_from = source
        self._details[source] = found.details
        self.on_change(self.estimate)

    def suggest(self, guess: Guess) -> None:
        """Offer an estimate. It replaces its source's last one."""
        if math.isfinite(guess.value):
            self._guesses[guess.source] = guess
            self.on_change(self.estimate)

    @property
    def estimate(self) -> Estimate:
        best = self.best
        sources = zip(SOURCES, (best.source, self.lower_from, self.upper_from), strict=True)
        details: dict[str, Any] = {**dict(sources), **self._details}
        if not self.finished:
            details["error_estimate"] = best.error
            if "effort_needed" in details.get("tt", ()):
                details["effort_needed"] = details["tt"]["effort_needed"]
        return Estimate(best.value, *self.interval, details=details)

    @property
    def best(self) -> Guess:
        """The least doubtful guess, in the interval. Its error grows if a well-founded one lies far above it."""
        guesses = [inside for guess in self._guesses.values() if (inside := self._inside(guess))]
        if not guesses:
            return self._from_bounds()
        best = min(guesses, key=self._doubt)
        missed = max(other.value - best.value - 4 * other.error for other in guesses)
        return Guess(best.source, best.value, min(max(best.error, missed), self.width))

    def _doubt(self, guess: Guess) -> float:
        return min(guess.error, guess.share * self.width if guess.hunch is None else guess.hunch)

    def _inside(self, guess: Guess) -> Guess | None:
        """The guess moved into the interval, which voids its evidence; None if it lay far outside."""
        value = self.interval.clamp(guess.value)
        moved = abs(value - guess.value)
        if moved <= guess.error < math.inf or moved <= 4 * math.ulp(value) or not moved:
            return replace(guess, value=value)
        return Guess(guess.source, value, share=0.5) if moved < self.width / 4 else None

    def _from_bounds(self) -> Guess:
        lower, upper = self.interval
        if lower > -math.inf and upper < math.inf:
            return Guess("midpoint", (lower + upper) / 2, self.width)
        return Guess(self.upper_from, upper if upper < math.inf else lower)
