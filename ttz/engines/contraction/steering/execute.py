"""Carry a plan out, slice by slice, here, on threads or on an executor."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from ttz.core.blas import blas_threads
from ttz.core.budget import WORK_PER_EFFORT, Budget
from ttz.core.errstate import default_errstate
from ttz.core.options import Options
from ttz.core.proof.estimate import Estimate
from ttz.engines.contraction.proof.summation import SliceSum, Summation, without_steps
from ttz.engines.contraction.steering import tuning
from ttz.engines.contraction.steering.environments import table_marginals
from ttz.engines.contraction.steering.plan import ContractionPlan
from ttz.engines.contraction.steering.planning import details_of, require_affordable
from ttz.engines.contraction.steering.watching import Keeper, Payer, ran_out
from ttz.graph.proof.factor_graph import FactorGraph

MAX_TASKS = 256


@dataclass(frozen=True)
class SliceOutcome:
    """The sum over some slices, with their marginals if the plan is for those: a stack for each stack of tables."""

    total: SliceSum
    marginals: Sequence[np.ndarray] = ()

    def __add__(self, other: "SliceOutcome") -> "SliceOutcome":
        total = self.total + other.total
        if not self.total.value or not other.total.value:
            return SliceOutcome(total, self.marginals or other.marginals)
        own, others = (part.total.scaled(total.exponent) / total.value for part in (self, other))
        return SliceOutcome(total, [own * a + others * b for a, b in zip(self.marginals, other.marginals, strict=True)])


def run_exact(graph: FactorGraph, plan: ContractionPlan, budget: Budget, executor: Executor | None = None) -> Estimate:
    """The model's ln Z. Raises :class:`BudgetError` if the plan is over budget, or the budget runs out on the way."""
    return run_plan(graph, plan, budget, executor)[0]


def run_plan(
    graph: FactorGraph, plan: ContractionPlan, budget: Budget, executor: Executor | None
) -> tuple[Estimate, tuple[np.ndarray, ...]]:
    """The model's ln Z, and the marginals of each group of tables if the plan is for those."""
    if (estimate := without_steps(graph)) is not None:
        return estimate, ()
    require_affordable(plan, budget, executor)
    assert plan.contraction is not None
    summation = Summation(graph, plan.contraction)
    outcome = contract_all(plan, summation, budget, executor)
    estimate = replace(summation.enclose(outcome.total), details=details_of([plan]))
    return estimate, tuple(outcome.marginals[: len(graph.groups)])


def contract_all(
    plan: ContractionPlan, summation: Summation, budget: Budget, executor: Executor | None
) -> SliceOutcome:
    """Slices are grouped and added in one fixed way, on one BLAS thread, so workers change no digit."""
    if plan.n_slices == 1:
        return _contract_slices(plan, summation, range(1), budget)
    count = min(plan.n_slices, MAX_TASKS)
    tasks = list(itertools.starmap(range, itertools.pairwise(k * plan.n_slices // count for k in range(count + 1))))
    threads = min(budget.threads, int(budget.memory / plan.memory)) if plan.work > tuning.WORTH_SHARING else 1
    with blas_threads(1):
        if executor is None and threads > 1:
            with ThreadPoolExecutor(threads) as pool:
                return _added(_remote_outcomes(plan, summation, tasks, budget, pool))
        if executor is None:
            return _added(_contract_slices(plan, summation, task, budget) for task in tasks)
        return _added(_remote_outcomes(plan, summation, tasks, budget, executor))


def _added(outcomes: Iterable[SliceOutcome]) -> SliceOutcome:
    return functools.reduce(SliceOutcome.__add__, outcomes)


def _remote_outcomes(
    plan: ContractionPlan, summation: Summation, tasks: list[range], budget: Budget, executor: Executor
) -> Iterator[SliceOutcome]:
    left = max(budget.remaining, 1e-9)
    limits = Options(time_limit=left) if budget.timed else Options(effort=left / WORK_PER_EFFORT)
    futures = [executor.submit(_work_on, plan, summation, task, limits) for task in tasks][::-1]
    try:
        while futures:
            try:
                outcome, work = futures[-1].result(budget.remaining if budget.timed else None)
            except TimeoutError:
                raise ran_out(plan) from None
            futures.pop()
            budget.spend(work)
            if futures and budget.exhausted:
                raise ran_out(plan)
            yield outcome
    finally:
        for future in futures:
            future.cancel()


@default_errstate()
def _work_on(plan: ContractionPlan, summation: Summation, slices: range, limits: Options) -> tuple[SliceOutcome, float]:
    """What a worker runs: the outcome of some slices, and the seconds used."""
    budget = Budget(limits)
    with blas_threads(1):
        return _contract_slices(plan, summation, slices, budget), budget.used


def _contract_slices(plan: ContractionPlan, summation: Summation, slices: range, budget: Budget) -> SliceOutcome:
    if plan.reverse:
        with Keeper(plan, budget) as keeper:
            return _added(_both_ways(summation, number, keeper) for number in slices)
    with Payer(plan, budget) as payer:
        return _added(SliceOutcome(summation.of_slice(number, payer)) for number in slices)


def _both_ways(summation: Summation, number: int, keeper: Keeper) -> SliceOutcome:
    """One slice with its marginals."""
    total = summation.of_slice(number, keeper)
    if not total.value:
        keeper.kept.clear()
        return SliceOutcome(total)
    leaves, indices = summation.leaves(number), summation.contraction.indices(number)
    return SliceOutcome(total, table_marginals(summation.stacks, leaves, indices, keeper))
