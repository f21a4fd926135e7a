"""The best state of a whole model: the scheduler, with engines that enclose the largest log weight in place of ln Z."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ttz.core.budget import Budget
from ttz.core.options import IntervalOptions
from ttz.core.proof.estimate import Estimate
from ttz.engines.best_state.steering.bounds import ColdBuckets, Messages
from ttz.engines.best_state.steering.cycles.engine import CycleInequalities
from ttz.engines.best_state.steering.engine import FirstGuess, Maximiser, Repair
from ttz.engines.best_state.steering.searches import ColdAnnealing, LocalSearch, TabuSearch
from ttz.engines.best_state.steering.solvers import MaxContraction, MinimumCut
from ttz.engines.best_state.steering.sweeps import ColdSweep
from ttz.engines.scheduler.best import CRUDE
from ttz.engines.scheduler.call import Call
from ttz.engines.scheduler.schedule import Request
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import Pruned, prune

ENGINES: tuple[type[Maximiser], ...] = (
    MinimumCut,
    MaxContraction,
    CycleInequalities,
    Repair,
    Messages,
    ColdBuckets,
    ColdSweep,
    TabuSearch,
    ColdAnnealing,
    LocalSearch,
)
_LOG = ("steps", "stop_reason")


@dataclass(frozen=True)
class Optimum:
    """A state of the graph, and a proved bound on the model's log weight at any state."""

    state: np.ndarray
    upper: float
    details: dict[str, Any] = field(default_factory=dict)


def solve(
    graph: FactorGraph,
    options: IntervalOptions,
    budget: Budget,
    report: Callable[[Callable[[], Optimum]], None],
    engines: tuple[type[Maximiser], ...] = ENGINES,
) -> Optimum:
    """The best state found within the budget. ``report`` gets a function that gives the best so far when called."""
    pruned, named = prune(graph, budget), {engine.source: engine for engine in engines}
    call = Call(pruned.graph, Request("best state", named, len(engines) == 1, FirstGuess), options, budget)
    report(lambda: _optimum(call, pruned, call.so_far))
    return _optimum(call, pruned, call.run())


def _optimum(call: Call, pruned: Pruned, found: Estimate) -> Optimum:
    """The independent parts keep the graph's numbers, and give state 0 to the variables of the others."""
    parts = [schedule.states.of(schedule.graph) for schedule in call.schedules]
    state = np.zeros(pruned.graph.n_variables, dtype=np.int64)
    if found.upper > -math.inf:
        state = pruned.original_states(sum((part.best for part in parts if part.best is not None), state)[None])[0]
    bounds = (schedule.best.bounds.upper_from for schedule in call.schedules)
    details = {
        "state_from": "+".join(sorted({part.source for part in parts})),
        "upper_from": "+".join(sorted({"largest entries" if name == CRUDE else name for name in bounds})),
    }
    return Optimum(state, found.upper, details | {key: found.details[key] for key in _LOG if key in found.details})
