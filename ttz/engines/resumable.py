"""A long computation, written as a generator, offered as steps of growing size."""

from collections.abc import Iterator

from ttz.core.budget import Budget

_GROWTH = 0.5
"""A step does at least this share of all the work before it, so that a call has few steps and none of them is long."""


class Resumable:
    """``pieces`` yields the predicted work of each piece just before it does that piece.

    It must do nothing heavy before its first yield, and must not yield from within ``budget.at_most``.
    """

    def __init__(self, pieces: Iterator[float], budget: Budget) -> None:
        self._pieces, self._budget = pieces, budget
        self._piece, self._done = next(pieces, None), 0.0

    def next_work(self) -> float | None:
        """The predicted work of the next step; None once the computation has ended."""
        return None if self._piece is None else max(self._piece, _GROWTH * self._done)

    def advance(self) -> None:
        """Do one step: the next piece, and as many more as fit in the predicted work."""
        budget, start = self._budget, self._budget.used
        end, self._piece = start + (self.next_work() or 0.0), None
        while (piece := next(self._pieces, None)) is not None and budget.used + piece <= end and not budget.exhausted:
            pass
        self._piece, self._done = piece, self._done + budget.used - start
