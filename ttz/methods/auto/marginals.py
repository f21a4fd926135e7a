"""Marginals from the best engine that the budget allows."""

from contextlib import suppress
from dataclasses import replace

from ttz.budget import Budget, BudgetError
from ttz.graph.factor_graph import Beliefs, FactorGraph
from ttz.methods import bp, exact
from ttz.methods.exact import ExactOptions


def marginals(graph: FactorGraph, options: ExactOptions, budget: Budget) -> Beliefs:
    """Exact if affordable, else belief propagation's. The choice is kept for graphs that share ``graph.plans``."""
    key = ("auto", budget.memory)
    if graph.plans.get(key, "exact") == "exact":
        with suppress(BudgetError):
            return _labelled("exact", exact.marginals(graph, options, budget))
    graph.plans[key] = "bp"
    return _labelled("bp", bp.bethe_beliefs(graph, bp.BPOptions(), budget))


def _labelled(source: str, beliefs: Beliefs) -> Beliefs:
    details = {"marginals_from": source, **beliefs.estimate.details}
    return replace(beliefs, estimate=replace(beliefs.estimate, details=details))
