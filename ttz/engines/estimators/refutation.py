"""Checking an unproved value of ln Z against the weight of one state, which ln Z cannot be below."""

import math
from dataclasses import replace

from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate
from ttz.graph.montecarlo.search import GoodStates
from ttz.graph.proof.factor_graph import FactorGraph

_HARMLESS = 0.01
"""Nats by which a value may lie below a state's log weight and still count as converged, as on a frozen model."""


def checked_by_search(estimate: Estimate, graph: FactorGraph, budget: Budget) -> Estimate:
    """:func:`checked_against` what a short search finds, if the estimate claims to have converged without a bound.

    A method that gives an error estimate has checked it already.
    """
    states = GoodStates(graph)
    is_unchecked = estimate.converged and estimate.lower == -math.inf and estimate.error_estimate is None
    if not is_unchecked or not states.could_outweigh(estimate.log_z):
        return estimate
    states.search_briefly(budget.work, budget)
    return checked_against(estimate, states)


def checked_against(estimate: Estimate, states: GoodStates) -> Estimate:
    """If the best state outweighs the estimate, the gap is its least error, and beyond rounding it is not converged."""
    weight = states.graph.constant + states.log_weight
    gap = weight - estimate.log_z - states.graph.error
    if not gap > (estimate.error_estimate or 0.0):
        return estimate
    if gap <= _HARMLESS + 1e-12 * abs(weight):
        return estimate if estimate.error_estimate is None else replace(estimate, error_estimate=gap)
    return replace(
        estimate, converged=False, error_estimate=gap, details=estimate.details | {"best_log_weight": weight}
    )
