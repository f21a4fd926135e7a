"""Weighted mini-buckets: upper and lower bounds for any graph, from tables of a chosen size."""

from dataclasses import dataclass

from ttz.core.budget import Budget
from ttz.core.options import IntervalOptions, check_count
from ttz.core.proof.estimate import Estimate
from ttz.engines.method import Method
from ttz.engines.minibucket.steering.blocks import climb
from ttz.engines.minibucket.steering.ladder import MAX_SWEEPS, Ladder, draw_seed
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import harden, prune

BUDGET_SHARE = 1 / 3
"""The share of the budget that ``wmb`` uses. The rest would gain little, and ``auto`` can then always match it."""


@dataclass(frozen=True, kw_only=True)
class WMBOptions(IntervalOptions):
    """``max_table`` caps the entries of any table that is built, and ``max_sweeps`` the tuning of each bound."""

    max_table: int = 2**20
    max_sweeps: int = MAX_SWEEPS

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("max_table", self.max_table)
        check_count("max_sweeps", self.max_sweeps)


def prepared(graph: FactorGraph, budget: Budget) -> FactorGraph:
    """The graph without impossible states, and with negligible weights made zeros, which lower bounds then avoid."""
    return prune(harden(graph, budget), budget).graph


def solve(graph: FactorGraph, options: WMBOptions, budget: Budget) -> Estimate:
    """The tightest bounds found with tables growing to ``options.max_table``."""

    def report(estimate: Estimate) -> None:
        budget.best = estimate

    ladder = Ladder(
        prepared(graph, budget), budget, draw_seed(budget.rng), report, tol=options.tol, max_sweeps=options.max_sweeps
    )
    with budget.at_most(BUDGET_SHARE * budget.remaining):
        climb(ladder, options.max_table)
    return ladder.estimate


METHOD = Method("wmb", WMBOptions, solve)
