"""The state of largest weight."""

import json
import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from ttz.api.graphs import open_graph
from ttz.api.inference import check_finite
from ttz.core.budget import open_budget
from ttz.core.display import Displayed
from ttz.core.errstate import default_errstate
from ttz.core.explain import step_table
from ttz.core.options import IntervalOptions
from ttz.core.proof.interval import Interval
from ttz.core.result import format_bound, plain
from ttz.engines.best_state.method import Optimum, solve
from ttz.engines.method import Method
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import log_weight
from ttz.models.mrf import MRF
from ttz.models.spin import SpinModel

__all__ = ["BestState", "SearchInterrupted", "most_probable"]


@dataclass(frozen=True, eq=False)
class BestState(Displayed):
    """The answer of :func:`ttz.most_probable`. All logarithms are natural.

    Attributes
    ----------
    state : ndarray of int, shape (variables,)
        State numbers, from 0. Observed variables have their observed state.
    log_weight : float
        The log of the product of the tables at ``state``. It is ``-inf`` if no allowed state was found.
    upper : float
        No state that agrees with the evidence has a larger log weight, floating-point error included. It is
        ``-inf`` where every such state is proved to have weight 0.
    gap : float
        ``upper - log_weight``; 0 where both are ``-inf``.
    converged : bool
        Whether ``gap <= tol``, which proves the state optimal to within ``tol``.
    seconds : float
        Wall-clock time of the call.
    details : dict
        ``state_from`` and ``upper_from`` name the searches that gave the two, and ``steps`` lists all that ran.
    """

    state: np.ndarray
    log_weight: float
    upper: float
    gap: float
    converged: bool
    seconds: float
    details: dict[str, Any]
    _names: tuple[Hashable, ...] | None = field(default=None, repr=False)
    _labels: tuple[tuple[Hashable, ...], ...] | None = field(default=None, repr=False)

    @property
    def assignment(self) -> dict[Hashable, Hashable]:
        """``{variable: state}``, by names and labels where the model has them. A spin model's labels are its values."""
        states = self.state.tolist()
        labels = states if self._labels is None else [own[s] for own, s in zip(self._labels, states, strict=True)]
        return dict(zip(self._names or range(len(states)), labels, strict=True))

    def explain(self) -> str:
        """The steps that ran, as a table, and why the call stopped."""
        reason = self.details.get("stop_reason", "the call was interrupted")
        return f"{step_table(self.details.get('steps', ()))}\n\nThe search stopped because {reason}."

    def to_json(self) -> str:
        """The fields as strict JSON, with infinities as the strings ``"inf"`` and ``"-inf"``."""
        return json.dumps(plain({key: value for key, value in vars(self).items() if key[0] != "_"}), allow_nan=False)

    def __str__(self) -> str:
        verdict = "proved optimal" if self.converged else "not proved optimal"
        if self.log_weight == -math.inf:
            verdict = "every state has weight 0" if self.converged else "no state of positive weight was found"
        lines = [
            f"log weight {self.log_weight:.15g}",
            f"upper      {format_bound(self.upper, upward=True)}",
            f"gap        {format_bound(self.gap, upward=True, digits=2)}",
            f"{verdict}, {self.seconds:.2f} s",
        ]
        return "\n".join(lines)


class SearchInterrupted(KeyboardInterrupt):
    """Ctrl-C during :func:`most_probable`. ``result`` holds the best state and bound so far."""

    def __init__(self, result: BestState) -> None:
        super().__init__(result)
        self.result = result


@default_errstate()
def most_probable(model: MRF | SpinModel, **options: Any) -> BestState:
    """The best state found given the evidence, with a proved upper bound on the log weight of any state.

    Parameters
    ----------
    model : MRF or finite SpinModel
    **options
        ``tol`` (default 1e-6) is the gap at which to stop. ``effort``, ``time_limit``, ``memory_limit``, ``rng``,
        ``threads`` and ``progress`` are as for :func:`ttz.partition_function`.

    Returns
    -------
    BestState
        At a limit it is the best so far, with ``converged=False``; its bound still holds.

    Examples
    --------
    >>> model = MRF([2, 3], [((0, 1), [[6, 3, 1], [1, 4, 5]])], names=["rain", "traffic"])
    >>> best = most_probable(model.with_evidence({"rain": 1}))
    >>> best.assignment, round(math.exp(best.log_weight), 9), best.converged
    ({'rain': 1, 'traffic': 2}, 5.0, True)
    """
    start = time.perf_counter()
    check_finite(model)
    parsed = parse_search_options(options)
    so_far: list[Callable[[], Optimum]] = []
    with open_budget(parsed, model.n_variables) as budget, open_graph(model, budget) as (tables, graph):
        try:
            found = solve(graph, parsed, budget, so_far.append)
        except KeyboardInterrupt:
            if not so_far:
                raise
            raise SearchInterrupted(_result(so_far[-1](), tables, graph, parsed.tol, start)) from None
        return _result(found, tables, graph, parsed.tol, start)


def parse_search_options(options: dict[str, Any]) -> IntervalOptions:
    """Check the options of :func:`most_probable` by name and by value."""
    return cast(IntervalOptions, Method("most_probable", IntervalOptions, cast(Any, solve)).parse(options))


def _result(found: Optimum, model: MRF, graph: FactorGraph, tol: float, start: float) -> BestState:
    value, state = log_weight(graph, found.state, graph.constant), found.state.copy()
    if not value <= found.upper:
        raise AssertionError(f"a state of log weight {value} is above the proved {found.upper}; this is a bug in ttz")
    state[list(model.evidence)] = list(model.evidence.values())
    gap, seconds = Interval(value, found.upper).width, time.perf_counter() - start
    return BestState(
        state, value, found.upper, gap, gap <= tol, seconds, found.details, model.names, model.state_labels
    )
