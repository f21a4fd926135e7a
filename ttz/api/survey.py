"""The widths and predicted costs of a model, without solving it."""

import math
from typing import Any

from ttz.core.budget import Budget
from ttz.engines.contraction.method import plan_exact
from ttz.engines.contraction.steering.plan import ContractionPlan
from ttz.engines.transfer.method import plan_tt
from ttz.graph.outline import outline_of
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import components, prune, simplify

_SHARE, _SURFACE_SHARE = 0.04, 0.15
"""The share of the budget for each look, and for laying out a sweep where one is likely to be used."""
_TT_RANK = 32
_UNPLANNED = ContractionPlan(math.inf, 0.0, 0.0)


def describe(graph: FactorGraph, budget: Budget) -> dict[str, Any]:
    """What ``auto`` has to work with. Work is in nominal seconds, memory in bytes, and widths in bits.

    ``impossible`` says that simplifying proves Z = 0. ``variables_left`` and ``components`` count what it leaves.
    ``exact_width_bits`` is log2 of the largest table of the best contraction found in a short search; where
    ``exact_work`` is infinite none was found, and the width and ``exact_memory`` are only lower limits.
    ``tt_cut_bits`` is log2 of the number of states at the sweep's largest cut, and ``tt_work`` the work of one
    certified pass at ``tt_rank``. Both are None if the sweep cannot be planned within the budget.
    """
    graph = prune(graph, budget).graph
    with budget.at_most(_SHARE * budget.remaining):
        simple = simplify(graph, budget)
    plans: list[ContractionPlan] = []
    with budget.at_most(_SHARE * budget.remaining):
        for part in components(simple, budget, bundled=True):
            plans.append(_UNPLANNED if plans and budget.exhausted else plan_exact(part, budget))
            if plans[-1].work == math.inf:
                break
    with budget.at_most((_SURFACE_SHARE if outline_of(graph, budget).is_surface else _SHARE) * budget.remaining):
        forecast = plan_tt(graph, budget)
    planned = math.isfinite(forecast.cut_bits)
    return {
        "impossible": simple.constant == -math.inf,
        "variables_left": int((simple.cardinalities > 1).sum()),
        "components": len(components(simple, budget)),
        "exact_width_bits": max((plan.width_bits for plan in plans), default=0.0),
        "exact_work": sum((plan.work for plan in plans), 0.0),
        "exact_memory": max((plan.memory for plan in plans), default=0.0),
        "tt_cut_bits": float(forecast.cut_bits) if planned else None,
        "tt_rank": _TT_RANK,
        "tt_work": float(forecast.work(_TT_RANK)) if planned else None,
    }
