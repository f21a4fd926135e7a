"""The best state of a whole model: simplify, split into components, and put their answers together."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ttz.core.budget import Budget
from ttz.core.options import IntervalOptions
from ttz.core.proof.interval import Interval
from ttz.engines.best_state.steering.incumbent import Incumbent
from ttz.engines.best_state.steering.schedule import long_road, short_road, try_cut
from ttz.engines.best_state.steering.sweeps import sweep_cold
from ttz.graph.costs import NEGLIGIBLE_WORK, crude_work
from ttz.graph.proof.bounds import crude_bounds
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import Trail, placed_components, simplify

_SIMPLIFY_SHARE = 0.3
_CUT_SHARE = 0.8
_COLD_SHARE = 0.9
_DECISIVE = 0.5
"""A cold sweep that leaves less than this share of the gap is out of the other searches' reach."""
CUT_TABLES = 100
"""With fewer, a contraction is as quick as a cut."""


@dataclass(frozen=True)
class Optimum:
    """A state of the graph, and a proved bound on the model's log weight at any state."""

    state: np.ndarray
    upper: float
    details: dict[str, str] = field(default_factory=dict)


def solve(
    graph: FactorGraph, options: IntervalOptions, budget: Budget, report: Callable[[Callable[[], Optimum]], None]
) -> Optimum:
    """The best state found within the budget. ``report`` gets functions that give the best so far when called."""
    trail, tol = Trail(maximise=True), options.tol / 2
    budget.spend(crude_work(graph))
    start = Incumbent(graph, budget, tol)
    start.offer(crude_bounds(graph)[1], "first guess")
    report(lambda: _joined(start, graph, Trail(), [(np.arange(graph.n_variables), start)]))
    if graph.n_factors > CUT_TABLES:  # a cut needs pair tables, which further simplifying would merge
        with budget.at_most(_SIMPLIFY_SHARE * budget.remaining):
            simple = simplify(graph, budget, trail, passes=0)
        whole = Incumbent(simple, budget, tol)
        with budget.at_most(_CUT_SHARE * budget.remaining):
            try_cut(whole)
        if whole.finished:
            return _joined(start, simple, trail, [(np.arange(graph.n_variables), whole)])
    else:
        simple = graph
    with budget.at_most(max(_SIMPLIFY_SHARE * budget.remaining, NEGLIGIBLE_WORK)):
        simple = simplify(simple, budget, trail)
    placed = placed_components(simple, budget, bundled=True)
    parts = [(variables, Incumbent(part, budget, tol / len(placed))) for variables, part in placed]
    report(lambda: _joined(start, simple, trail, parts))

    def sweep_whole() -> bool:
        """The sweep gets the graph as it was given: simplifying spoils a lattice's rows and its symmetry."""
        upper = _joined(start, simple, trail, parts).upper - graph.constant
        gap = upper - start.value
        with budget.at_most(_COLD_SHARE * budget.remaining):
            sweep_cold(start)
        return start.upper < upper and start.upper - start.value < _DECISIVE * gap

    with budget.at_most(max(budget.remaining - trail.work(1), 0.0)):
        for _, best in parts:
            if not budget.exhausted:
                short_road(best)
        hard = sorted((best for _, best in parts if not best.finished), key=lambda best: best.graph.n_factors)
        tables = sum(best.graph.n_factors for best in hard)
        for best in hard:
            if all(other.upper > -math.inf for _, other in parts):
                with budget.at_most(budget.remaining * (best.graph.n_factors + 1) / (tables + 1)):
                    long_road(best, sweep_whole if best is hard[-1] else None)
            tables -= best.graph.n_factors
    return _joined(start, simple, trail, parts)


def _joined(start: Incumbent, simple: FactorGraph, trail: Trail, parts: list[tuple[np.ndarray, Incumbent]]) -> Optimum:
    """The parts' states as one of the original graph, unless that graph's own ``start`` is better."""
    graph = start.graph
    whole = Interval.sum(Interval(upper=best.upper) for _, best in parts).shifted(simple.constant, simple.error)
    upper = (whole & Interval(upper=start.upper).shifted(graph.constant, graph.error)).upper
    details = {
        key: "+".join(sorted({best.sources[key] for _, best in parts})) or "simplifying" for key in start.sources
    }
    if upper < whole.upper and start.sources["upper_from"] == "cold sweep":
        details["upper_from"] = "cold sweep"
    if upper > -math.inf and all(best.value > -math.inf for _, best in parts):
        states = np.zeros((graph.n_variables, 1), dtype=np.int64)
        for variables, best in parts:
            states[variables, 0] = best.state
        trail.restore_states(states)
        if start.offer(states[:, 0], details["state_from"]) >= start.value:
            return Optimum(states[:, 0], upper, details)
    return Optimum(start.state, upper, details | {"state_from": start.sources["state_from"]})
