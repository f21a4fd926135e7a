"""The choice of the engine that gives marginals or samples."""

import math
from collections.abc import Callable
from typing import Generic, TypeVar

from ttz.core.budget import BudgetError
from ttz.engines.protocol import Draws, Engine, Offer
from ttz.engines.scheduler import tuning
from ttz.engines.scheduler.best import CRUDE
from ttz.engines.scheduler.call import Call
from ttz.engines.scheduler.priority import finishing_priority
from ttz.engines.scheduler.schedule import Choice
from ttz.graph.proof.factor_graph import Beliefs

Answer = TypeVar("Answer", Beliefs, Draws)

_ANSWER_OVER_VALUE = 1.5
"""Marginals or samples cost the sweep about this many times its ln Z, which they give too."""


class Answering(Generic[Answer]):
    """The search for marginals or samples. ``ask`` gets an engine's offer.

    Steps run until an accurate answer has the priority, or their part of the budget ends. Then the best offer is taken.
    An engine whose answer fails is out, and a ``pinned`` one works alone for as long as it has an answer.
    """

    def __init__(
        self, call: Call, question: str, ask: Callable[[Engine], Offer[Answer] | None], pinned: str | None = None
    ) -> None:
        self._call, self._question = call, question
        self._ask: Callable[[Engine], Offer[Answer] | None] = ask
        [self._schedule], self._budget = call.schedules, call.budget
        self._end = self._budget.used + tuning.ANSWER_FRACTION * self._budget.remaining
        self._pinned = pinned
        self._failed: dict[str, BudgetError] = {}

    def find(self) -> tuple[str, Answer]:
        """The engine's name, and its answer."""
        while True:
            best = self._best_offer()
            if self._run_a_step_before(best):
                continue
            if best is None and self._pinned is None:
                raise next(reversed(self._failed.values())) if self._failed else self._refusal()
            if best is None:
                self._pinned = None
            elif (answer := self._taken(*best)) is not None:
                return best[0], answer

    def _is_in(self, name: str) -> bool:
        return name not in self._failed and self._pinned in (None, name)

    def _best_offer(self) -> tuple[str, Offer[Answer]] | None:
        """The most accurate that is affordable, and the cheapest of those that are accurate enough."""

        def rank(pair: tuple[str, Offer[Answer]]) -> tuple[float, ...]:
            shortfall = max(pair[1].work - self._budget.remaining, 0.0)
            return shortfall, max(pair[1].expected_error, self._schedule.tol), pair[1].work

        engines = ((name, self._schedule.engine(name)) for name in self._schedule.names if self._is_in(name))
        return min(((name, offer) for name, engine in engines if (offer := self._ask(engine))), key=rank, default=None)

    def _run_a_step_before(self, best: tuple[str, Offer[Answer]] | None) -> bool:
        """Run the next step, unless the offer has the priority or the step would leave too little for it."""
        budget, allowed, to_beat = self._budget, math.inf, math.inf
        if best is not None and best[1].work <= budget.remaining:
            name, offer = best
            allowed = max(min(self._end - budget.used, budget.remaining - offer.work), 0.0)
            if offer.expected_error <= self._schedule.tol:
                to_beat = finishing_priority(
                    self._schedule.work_of(name), offer.work / _ANSWER_OVER_VALUE
                ).weighted_work
        with budget.at_most(allowed):
            chosen = self._call.next_step(
                lambda choice: choice.priority.weighted_work < to_beat and self._prepares(choice)
            )
            if chosen is not None:
                self._call.run_step(*chosen)
        return chosen is not None

    def _prepares(self, choice: Choice) -> bool:
        """A step that only narrows the interval can wait until after the answer, if its engine has one to offer."""
        _, name, step = choice
        if not self._is_in(name) or name == CRUDE:
            return False
        return step.purpose != "proof" or step.expected_error is not None or not self._ask(self._schedule.engine(name))

    def _taken(self, name: str, offer: Offer[Answer]) -> Answer | None:
        start = self._budget.used
        try:
            self._budget.require(f"finding {self._question} by {name!r}", offer.work)
            answer = self._schedule.as_engine(name, offer.run)
        except BudgetError as error:
            self._failed[name] = error
            return None
        self._schedule.take(name, answer.estimate, is_value=True, exact=offer.expected_error == 0)
        self._call.log(name, "value", self._question, "the best on offer", self._budget.used - start)
        return answer

    def _refusal(self) -> BudgetError:
        reason = self._call.run(lambda choice: False).details.get("stopped", "the limits are too small for any engine")
        return BudgetError(f"no {self._question}: {reason}. Raise effort, time_limit or memory_limit.")
