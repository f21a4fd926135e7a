"""What the scheduler asks of an engine.

An engine prices its next steps and runs the one that is chosen. It never divides the budget, and what it offers depends
on what has been found. It may look at how much budget is left only to offer a last step that still fits. A longer call
therefore continues a shorter one.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar

import numpy as np

from ttz.core.budget import Budget
from ttz.core.options import IntervalOptions, Options
from ttz.core.proof.estimate import Estimate
from ttz.core.proof.interval import Interval
from ttz.graph.montecarlo.search import SharedStates
from ttz.graph.outline import Outline
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph
from ttz.graph.reduce.progressive import Simplification

Purpose = Literal["setup", "value", "proof"]
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Step:
    """A piece of work that an engine offers. An engine's steps should grow by a factor of about 2 to 4.

    Attributes
    ----------
    purpose
        ``"setup"`` finds an order, a layout or the like. ``"value"`` aims at ``log_z``, and ``"proof"`` at the
        interval. The ``log_z`` of a proof step counts as a value only if it has an ``error_estimate``.
    action
        A few words for the log of steps, such as ``"two sweeps at rank 32"``.
    work, memory
        The predicted nominal seconds, and bytes at the peak.
    run
        Does the work, and spends it on the budget. It returns what it found about the ln Z of ``Problem.graph``, with
        the graph's constant and error included (``graph.lift``); or None. If the budget ends on the way, it raises
        ``BudgetError``. The engine must not offer the same step again, whether it ran to its end or not.
    expected_width, expected_error
        The engine's forecast of the width, and of the value's error, that the step will give by itself. None if it
        has no forecast: the scheduler then goes by the engine's last finding.
    work_to_finish
        The forecast of all the further work that the engine needs to reach the wanted width, this step included.
    exact
        Whether the step is exact but for floating point. Its value then has no error, and nothing follows it.
    shrinks
        Whether ``run`` makes do with less than ``work``, when that is all the budget has left.
    """

    purpose: Purpose
    action: str
    work: float
    run: Callable[[], Estimate | None]
    memory: float = 0.0
    expected_width: float | None = None
    expected_error: float | None = None
    work_to_finish: float | None = None
    exact: bool = False
    shrinks: bool = False


class Draws(NamedTuple):
    """States of ``Problem.graph`` in rows, and the logs of weights whose mean estimates Z."""

    estimate: Estimate
    states: np.ndarray
    log_weights: np.ndarray


@dataclass(frozen=True)
class Offer(Generic[Answer]):
    """An engine's price for marginals or samples, from what its steps have set up so far.

    ``expected_error`` is on the scale of the error of ln Z. ``run`` may raise ``BudgetError``.
    """

    work: float
    expected_error: float
    run: Callable[[], Answer]


class Known(Protocol):
    """What all engines together have found so far."""

    @property
    def interval(self) -> Interval: ...

    @property
    def value(self) -> float: ...

    @property
    def error(self) -> float:
        """The likely error of ``value``. It is not proved."""


@dataclass(frozen=True)
class Problem:
    """One ln Z to be found. All engines get the same pruned ``graph``. If it has no tables, none is asked for steps.

    ``options`` is of the engine's class. ``tol`` is the wanted width. ``by_name`` says that the user
    asked for this engine alone, so that it should try even a model that does not suit it, or raise an error that gives
    the reason. An engine that gains by a smaller graph can start from
    ``simplification.smaller()``. ``states.of(graph)`` has the best state that any engine has found for a graph.
    """

    graph: FactorGraph
    options: Any
    tol: float
    budget: Budget
    known: Known
    outline: Outline
    simplification: Simplification
    by_name: bool = False
    for_marginals: bool = False
    """Whether marginals will be asked for. If not, an engine may change variables in a way that loses them."""
    states: SharedStates = field(default_factory=SharedStates)


class Engine:
    """One engine's work on one problem. The constructor does nothing heavy: that is for a ``"setup"`` step."""

    options: ClassVar[type[Options]] = IntervalOptions
    """The class of its options. Within ``auto`` it gets their defaults, but for those that ``auto`` has too."""

    typical_error: ClassVar[float] = 1.0
    """Its values' typical error over their ``error_estimate``, so that cautious estimates compete fairly."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def steps(self) -> Iterable[Step]:
        """The steps that could run next, at most one for each purpose. Cheap, since it is asked after every step."""
        return ()

    @property
    def held(self) -> float:
        """The bytes that it keeps between its steps, which the other engines must do without."""
        return 0.0

    def details(self) -> dict[str, Any]:
        """What the result should say of it, beside the details of its findings."""
        return {}

    def advice(self) -> str | None:
        """A sentence for the user of a call that fell short, such as the name of a package that would help."""
        return None

    def close(self) -> None:
        """Called when a call for ln Z ends, in whatever way. An engine that has started a process ends it here."""

    def marginals(self) -> Offer[Beliefs] | None:
        """The marginals of ``problem.graph``, if the engine can give them now."""
        return None

    def samples(self, count: int) -> Offer[Draws] | None:
        """So many weighted states, if the engine can draw them now."""
        return None
