"""The widths and predicted costs of a model, without solving it."""

import math
from typing import Any

from ttz.core.budget import Budget
from ttz.core.options import IntervalOptions
from ttz.engines.auto.contracting import Contracting
from ttz.engines.auto.sweeps import forecast_within
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import components, prune

_SURVEY_SHARE, _FLAT_SHARE = 0.04, 0.15
_TT_RANK = 32


def describe(graph: FactorGraph, budget: Budget) -> dict[str, Any]:
    """What ``auto`` has to work with. Work is in nominal seconds, memory in bytes, and widths in bits.

    ``impossible`` says that simplifying proves Z = 0. ``variables_left`` and ``components`` count what it leaves.
    ``exact_width_bits`` is log2 of the largest table of the best contraction found in a short search; where
    ``exact_work`` is infinite none was found, and the width and ``exact_memory`` are only lower limits.
    ``tt_cut_bits`` is log2 of the number of states at the sweep's largest cut, and ``tt_work`` the work of one
    certified pass at ``tt_rank``. Both are None if the sweep cannot be planned within the budget.
    """
    graph = prune(graph, budget).graph
    with budget.at_most(_SURVEY_SHARE * budget.remaining):
        contracting = Contracting(graph, budget)
    with budget.at_most(_SURVEY_SHARE * budget.remaining):
        contracting.plan()
    forecast = forecast_within(graph, IntervalOptions.tol, budget, _SURVEY_SHARE, _FLAT_SHARE)
    planned = math.isfinite(forecast.cut_bits)
    return {
        "impossible": contracting.simple.constant == -math.inf,
        "variables_left": int((contracting.simple.cardinalities > 1).sum()),
        "components": len(components(contracting.simple, budget)),
        "exact_width_bits": max((plan.width_bits for plan in contracting.plans), default=0.0),
        "exact_work": contracting.work,
        "exact_memory": max((plan.memory for plan in contracting.plans), default=0.0),
        "tt_cut_bits": float(forecast.cut_bits) if planned else None,
        "tt_rank": _TT_RANK,
        "tt_work": float(forecast.work(_TT_RANK)) if planned else None,
    }
