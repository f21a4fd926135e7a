"""Plans for all the parts of a graph, and the refusal of those that cost too much."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from ttz.core.budget import Budget, BudgetError
from ttz.engines.contraction.steering.orders import POLL
from ttz.engines.contraction.steering.plan import ContractionPlan, WayBack
from ttz.engines.contraction.steering.search import plan_for
from ttz.graph.proof.factor_graph import FactorGraph


def affordable_plans(
    parts: Sequence[FactorGraph], budget: Budget, executor: Executor | None = None, back: WayBack | None = None
) -> list[ContractionPlan]:
    """A plan for each part, if they are all :func:`affordable`."""
    return affordable((plan_for(part, budget, back) for part in parts), budget, executor)


def affordable(plans: Iterable[ContractionPlan], budget: Budget, executor: Executor | None) -> list[ContractionPlan]:
    """The plans in a list. Raises :class:`BudgetError` as soon as it is clear that they do not all fit."""
    listed, work = [], 0.0
    for plan in plans:
        listed.append(plan)
        work = plan.work + (work if executor is None else 0.0)
        require_affordable(replace(plan, work=work), budget, executor)
    return listed


def details_of(plans: Sequence[ContractionPlan]) -> dict[str, Any]:
    """The ``details`` of a result that came from these plans."""
    return {
        "width_bits": max((plan.width_bits for plan in plans), default=0.0),
        "slices": max((plan.n_slices for plan in plans), default=1),
        "work": sum((plan.work for plan in plans), 0.0),
        "memory": max((plan.memory for plan in plans), default=0.0),
    }


def require_affordable(plan: ContractionPlan, budget: Budget, executor: Executor | None) -> None:
    """Under ``time_limit`` an executor might have a worker for every slice, so only the clock can tell."""
    work = plan.work / plan.n_slices if budget.timed and executor is not None else plan.work
    if work <= max(budget.remaining, budget.timed * POLL / 2) and plan.memory <= budget.memory:
        return
    advice = "use method='auto' for the best interval within the limits."
    if plan.network is None and plan.width_bits:
        raise BudgetError(
            f"exact summation needs tables of more than 2^{plan.width_bits:.0f} entries in every order tried, "
            f"which no effort or memory_limit can cover; {advice}"
        )
    if plan.network is None:
        cost = "more time or memory than the limits allow just to plan"
    else:
        cost = (
            f"about {plan.work:.2g} s of work and {plan.memory:.2g} bytes (tables of 2^{plan.width_bits:.1f} entries)"
        )
    limits = ["time_limit" if budget.timed else "effort"] if work > budget.remaining else []
    if plan.memory > (budget.memory if plan.n_slices == 1 else budget.memory / 4):
        limits.append("memory_limit")
    raise BudgetError(
        f"exact summation needs {cost}, but {budget.remaining:.2g} s are left and memory_limit is "
        f"{budget.memory:.2g}. Raise {' and '.join(limits)}, or {advice}"
    )
