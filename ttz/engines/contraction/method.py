"""``method="exact"``: ln Z, marginals and samples by contraction. docs/proofs/exact.md has the error analysis."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget, BudgetError
from ttz.core.options import IntervalOptions, Options
from ttz.core.proof.estimate import Estimate, add_up
from ttz.engines.contraction.proof.summation import Summation, without_steps
from ttz.engines.contraction.steering.cover import covering_parts, overhead
from ttz.engines.contraction.steering.descent import descent_work, draw_states
from ttz.engines.contraction.steering.execute import run_plan
from ttz.engines.contraction.steering.plan import ContractionPlan, WayBack
from ttz.engines.contraction.steering.planner import Planner
from ttz.engines.contraction.steering.planning import (
    affordable_plans,
    details_of,
)
from ttz.engines.contraction.steering.search import improve_within, plan_for, rough_work
from ttz.engines.method import Method
from ttz.engines.protocol import Draws
from ttz.graph.distributions import variable_marginals
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph
from ttz.graph.recall import with_recall
from ttz.graph.reduce import Trail, placed_components, prune, simplify
from ttz.worker_pool import check_executor


@dataclass(frozen=True, kw_only=True)
class ExactOptions(IntervalOptions):
    """``executor`` gets the slices of a large contraction. ``memory_limit`` then holds for each of its workers."""

    executor: Executor | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_executor(self.executor)


def plan_exact(graph: FactorGraph, budget: Budget, *, marginals: bool = False) -> ContractionPlan:
    """Search for a contraction of the graph as it stands, sliced to fit ``budget.memory``. Never raises.

    A plan that does not fit has infinite ``work``. One that the budget allows is kept in ``graph.plans``.
    """
    plan = plan_for(graph, budget, WayBack(budget.memory, environments=True) if marginals else None)
    return plan if plan.memory <= budget.memory else replace(plan, work=math.inf)


def solve(graph: FactorGraph, options: ExactOptions, budget: Budget) -> Estimate:
    """Simplify, plan every component, and contract them once all are known to be affordable."""
    planner = Planner(simplify(graph, budget), budget, options.executor)
    if (planner.trellis_work(graph) or math.inf) < budget.remaining:
        planner = planner.or_trellis(graph)
    improve_within(planner, budget)
    return planner.contract()


def marginals(graph: FactorGraph, options: ExactOptions, budget: Budget) -> Beliefs:
    """All marginals, from one pass each way: over the whole graph, or over parts that cover it."""
    trail = Trail(marginals=True)
    with budget.at_most(budget.remaining / 2):
        simple = simplify(graph, budget, trail, passes=0)
    work = rough_work(simple, budget)
    if work > overhead(graph.n_factors):
        pruned = prune(graph, budget)  # in the simpler graph, merged tables no longer sum to one
        if len(parts := covering_parts(pruned.graph, work, budget)) > 1:
            return pruned.restore(_covered_marginals(pruned.graph, parts, options, budget))
    # Without zeros, simplifying further finds nothing that the contraction would not.
    if work > overhead(simple.n_factors) and any(group.tables.min() == -np.inf for group in simple.groups):
        simple = simplify(simple, budget, trail)
    plan = plan_for(simple, budget, WayBack(budget.memory, environments=True))
    return _restored(graph, trail, _beliefs(simple, plan, budget, options.executor), budget)


def sample(graph: FactorGraph, count: int, options: Options, budget: Budget) -> Draws:
    """ln Z, ``count`` exact and independent states of the graph, and the logs of weights whose mean estimates Z.

    Raises :class:`BudgetError` if the contraction and the drawing cost more than the budget allows.
    """
    trail = Trail()
    simple = simplify(graph, budget, trail)
    placed = placed_components(simple, budget, bundled=True)
    plans = affordable_plans([part for _, part in placed], budget, back=WayBack(budget.memory, environments=False))
    work = trail.work(count) + 4 * prices.ENTRY * count * graph.n_variables
    for plan in plans:
        again = min(count / plan.n_slices, 1) if plan.n_slices > 1 else 0  # the slices drawn are contracted twice
        work += plan.work * (1 + again) + sum(descent_work(step, count) for step in plan.steps)
    if work > budget.remaining:
        raise BudgetError(
            f"{count} exact samples need about {work:.2g} s of work, but {budget.remaining:.2g} s are left. "
            f"Raise {'time_limit' if budget.timed else 'effort'}, or draw fewer."
        )
    budget.require(f"drawing {count} exact samples", 0.0, 8.0 * count * max((len(v) for v, _ in placed), default=0))
    states, found = np.zeros((graph.n_variables, count), dtype=np.int64), []
    for (variables, part), plan in zip(placed, plans, strict=True):
        estimate = without_steps(part)
        if estimate is None:
            assert plan.contraction is not None
            summation = Summation(part, plan.contraction)
            total, drawn = draw_states(plan, summation, count, budget)
            states[variables[plan.contraction.network.variables]] = drawn
            estimate = summation.enclose(total)
        found.append(estimate)
    estimate = simple.lift(replace(add_up(found), details=details_of(plans)))
    if estimate.upper > -math.inf:
        budget.spend(trail.work(count))
        trail.restore_states(states, budget.rng)
    return Draws(estimate, states.T, np.full(count, estimate.log_z))


def _beliefs(graph: FactorGraph, plan: ContractionPlan, budget: Budget, executor: Executor | None) -> Beliefs:
    estimate, groups = run_plan(graph, plan, budget, executor)
    groups = groups or tuple(np.zeros(group.tables.shape) for group in graph.groups)
    return Beliefs(estimate, variable_marginals(graph, groups), groups)


def _restored(graph: FactorGraph, trail: Trail, beliefs: Beliefs, budget: Budget) -> Beliefs:
    if beliefs.estimate.upper > -math.inf:
        return trail.restore_beliefs(beliefs, budget)
    groups = tuple(np.zeros(group.tables.shape) for group in graph.groups)
    return Beliefs(beliefs.estimate, np.zeros(graph.cardinalities.sum()), groups)


def _covered_marginals(graph: FactorGraph, parts: list[FactorGraph], options: ExactOptions, budget: Budget) -> Beliefs:
    parts = with_recall(graph.plans, parts)
    trails = [Trail(marginals=True) for _ in parts]
    simple = [simplify(part, budget, trail) for part, trail in zip(parts, trails, strict=True)]
    plans = affordable_plans(simple, budget, options.executor, WayBack(budget.memory, environments=True))
    starts = np.cumsum([0] + [len(group.index) for group in graph.groups])
    groups = tuple(np.zeros(group.tables.shape) for group in graph.groups)
    estimate = solve(graph, options, budget)
    for part, trail, small, plan in zip(parts, trails, simple, plans, strict=True):
        beliefs = _restored(part, trail, _beliefs(small, plan, budget, options.executor), budget)
        for group, stack in zip(part.groups, beliefs.groups, strict=True):
            g = int(np.searchsorted(starts, group.index[0], side="right")) - 1
            groups[g][group.index - starts[g]] = stack
    return Beliefs(replace(estimate, details=details_of(plans)), variable_marginals(graph, groups), groups)


METHOD = Method("exact", ExactOptions, solve, marginals, samples=sample)
