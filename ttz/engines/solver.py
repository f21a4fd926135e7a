"""One or many solves on one structure, within one budget.

Plans, fits and observables all go through :class:`Solver`. It makes one choice: whether the structure is so narrow that
contracting it as it stands is the cheapest way, for one set of tables or a stack. Otherwise the method decides.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ttz.core import prices
from ttz.core.blas import blas_threads
from ttz.core.budget import Budget, BudgetError
from ttz.core.explain import step_entry
from ttz.core.options import IntervalOptions, Options
from ttz.core.proof.estimate import Estimate
from ttz.engines.contraction.steering.execute import run_exact
from ttz.engines.contraction.steering.guess import guess_from_cut
from ttz.engines.contraction.steering.members import MemberPlans, contract_members
from ttz.engines.contraction.steering.plan import SECONDS_TO_PLAN_STEP, ContractionPlan
from ttz.engines.contraction.steering.planning import details_of
from ttz.engines.contraction.steering.search import rough_work
from ttz.engines.method import Method
from ttz.engines.scheduler.call import SOURCES
from ttz.graph.distributions import variable_marginals
from ttz.graph.outline import outline_of
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph
from ttz.graph.recall import forget_hints

_KEY = "direct contraction"

# These trade the time of planning, or of a solve, against a missed saving. Set by benchmarks/plans.py.
_PLANNING_SHARE = 0.25
"""The most of the budget that goes on looking for a direct contraction."""
_LOOK_WORK, _SEARCH_WORK = 1.0, 0.3
"""Nominal seconds to price a plain order, and to search for a better one."""
_SEARCH_GAIN, _GUESS_GAIN = 30, 4
"""A search seldom beats a plain order, or the guess from a lattice's cut, by more than these factors."""
_CHAIN_LINKS, _LONG_CHAIN = 1.2, 500
"""A graph with fewer links for each variable, and more tables, is simplified away faster than it is contracted."""
_FEW_MEMBERS = 8
"""Such a chain, or a model under ``tt``, is contracted only for a stack of at least so many members."""
_BATCH_ENTRIES = 2**16
"""A method's own ``batch`` gets members with so many entries between them. Beyond that it saves no time."""


class Stack(NamedTuple):
    """``size`` sets of tables that are solved at once: by this contraction, or if None by the method's ``batch``."""

    size: int
    plan: ContractionPlan | None = None


@dataclass(frozen=True)
class Solver:
    """Runs ``method`` on graphs that share their ``plans``, so that orders and layouts are found once.

    Each run takes a ``share`` of what is left of the budget. With ``steady``, the method keeps the choices that earlier
    tables led to, such as its engine for marginals, so that an optimiser follows one objective.
    """

    method: Method
    options: Options
    budget: Budget
    steady: bool = field(default=False, kw_only=True)
    processes: int = field(default=1, kw_only=True)
    """How many processes the members of a batch may be spread over."""
    structures: dict[bytes, Any] = field(default_factory=dict, kw_only=True, repr=False)
    """For a call that meets several structures: what it keeps for each, by its digest."""

    @property
    def proves(self) -> bool:
        return isinstance(self.options, IntervalOptions)

    def aiming_at(self, tol: float) -> Self:
        """The same, with ``tol`` as the wanted width if the method takes one."""
        options = self.options
        return replace(self, options=replace(options, tol=tol)) if isinstance(options, IntervalOptions) else self

    def log_z(self, graph: FactorGraph, share: float) -> Estimate:
        """ln Z of the graph's model."""
        with self._run_on(graph, share):
            found = self._contracted(graph) or self.method.solve(graph, self.options, self.budget)
        return replace(found, log_z=found.interval.clamp(found.log_z))

    def beliefs(self, graph: FactorGraph, share: float) -> Beliefs:
        """The graph's marginals, with ln Z."""
        assert self.method.marginals is not None
        with self._run_on(graph, share):
            return self._contracted_beliefs(graph) or self.method.marginals(graph, self.options, self.budget)

    def stack(self, graph: FactorGraph, count: int, gradient: bool, memory: float) -> Stack | None:
        """How ``count`` sets of tables should be solved several at a time, if that is the cheapest way.

        It needs at most ``memory`` bytes. Only the graph's structure is read.
        """
        if self.method.batch is not None:
            size = min(_BATCH_ENTRIES // max(sum(group.tables.size for group in graph.groups), 1), count)
            return Stack(size) if size > 1 else None
        plans = self.direct_plans(graph, count)
        stacked = None if plans is None else plans.stacked(count, memory, gradient)
        return None if stacked is None else Stack(*stacked)

    def direct_plans(self, graph: FactorGraph, count: int = 1) -> MemberPlans | None:
        """The graph's contraction as it stands, if ``count`` solves should use it and each can afford it."""
        if not graph.groups or not self._may_contract():
            return None
        if count < _FEW_MEMBERS and (self.method.name == "tt" or _is_long_chain(graph)):
            return None
        if _KEY not in graph.plans:
            with self.budget.at_most(_PLANNING_SHARE * self.budget.remaining), blas_threads(1):
                found = _search_direct_plans(graph, self.budget)
                if found is None and self.budget.exhausted:  # a later call may have more time to look
                    return None
            graph.plans[_KEY] = found
        plans = graph.plans[_KEY]
        return plans if plans is not None and self.budget.affords(plans.single.work, plans.single.memory) else None

    def met_aim(self, found: Estimate) -> bool:
        """Whether the run proved ``tol``, or its iteration settled."""
        if found.converged is None and isinstance(self.options, IntervalOptions):
            return bool(found.width <= self.options.tol)
        return found.converged is not False

    def require_time(self, job: str, done: int, count: int) -> None:
        """Refuse a ``job`` that needs all of its ``count`` runs, once the budget is overdrawn."""
        if done < count and self.budget.overdrawn:
            raise BudgetError(
                f"{job} takes {count:,} runs, and the budget ended after {done:,}. Raise {self.budget.limit_name}."
            )

    @contextmanager
    def _run_on(self, graph: FactorGraph, share: float) -> Iterator[None]:
        if not self.steady:
            forget_hints(graph.plans)
        with self.budget.at_most(share * self.budget.remaining if share < 1 else math.inf):
            self.budget.spend(copy_cost(graph)[0])
            yield

    def _may_contract(self) -> bool:
        """Under ``tt``, an option such as ``max_rank`` shows that the caller wants the sweep itself."""
        if self.method.name != "tt":
            return self.method.name in ("auto", "exact")
        general = {option.name for option in fields(IntervalOptions)} | {"certify"}
        return all(
            getattr(self.options, own.name) == own.default for own in fields(self.options) if own.name not in general
        )

    def _contracted(self, graph: FactorGraph) -> Estimate | None:
        if (plans := self.direct_plans(graph)) is not None:
            with suppress(BudgetError):
                return self._described(run_exact(graph, plans.single, self.budget), plans.single)
        return None

    def _contracted_beliefs(self, graph: FactorGraph) -> Beliefs | None:
        stack = self.stack(graph, 1, True, self.budget.memory)
        if stack is not None and stack.plan is not None and stack.plan.work <= self.budget.remaining:
            with suppress(BudgetError):
                tables = [group.tables[..., None] for group in graph.groups]
                [found], stacks = contract_members(graph, stack.plan, tables, np.zeros((0, 1)), self.budget)
                groups = tuple(own[..., 0] for own in stacks)
                found = replace(graph.lift(found), details=details_of([stack.plan]))
                return Beliefs(
                    self._described(found, stack.plan, "marginals_from"), variable_marginals(graph, groups), groups
                )
        return None

    def _described(self, found: Estimate, plan: ContractionPlan, *sources: str) -> Estimate:
        """With the details that the method itself would give."""
        details: dict[str, Any] = found.details
        if self.method.name == "auto":
            details = dict.fromkeys((*SOURCES, *sources), "exact") | {"exact": details}
        step = step_entry("exact", "proof", "contract in the planned order", "the graph is narrow", plan.work, found)
        return replace(found, details=details | {"steps": [step], "stop_reason": "the sum is exact"})


def through_solver(method: Method, steady: bool) -> Method:
    """The method, with each of its runs made by a :class:`Solver`."""

    def solve(graph: FactorGraph, options: Options, budget: Budget) -> Estimate:
        return Solver(method, options, budget, steady=steady).log_z(graph, 1.0)

    def marginals(graph: FactorGraph, options: Options, budget: Budget) -> Beliefs:
        return Solver(method, options, budget, steady=steady).beliefs(graph, 1.0)

    return replace(method, solve=solve, marginals=marginals if method.marginals else None)


def copy_cost(graph: FactorGraph) -> tuple[float, float]:
    """The nominal seconds and the bytes to make a graph's tables anew and count their rounding."""
    entries = sum(group.tables.size for group in graph.groups)
    work = 12 * entries * prices.ENTRY + 12 * graph.n_factors * prices.GATHER + 30 * len(graph.groups) * prices.CALL
    return work, 20.0 * entries


def _search_direct_plans(graph: FactorGraph, budget: Budget) -> MemberPlans | None:
    """A contraction that takes no longer than the method would need to simplify the graph and plan for it."""
    quick = 1.5 * SECONDS_TO_PLAN_STEP * graph.n_factors + 5000 * prices.CALL
    with budget.at_most(_LOOK_WORK):
        if guess_from_cut(graph, outline_of(graph, budget)) > _GUESS_GAIN * quick:
            return None
        if not rough_work(graph, budget) < _SEARCH_GAIN * quick:
            return None
    with budget.at_most(_SEARCH_WORK + 2 * quick):
        return MemberPlans.search(graph, budget, quick)


def _is_long_chain(graph: FactorGraph) -> bool:
    links = sum(group.scopes[:, 1:].size for group in graph.groups)
    return graph.n_factors > _LONG_CHAIN and links < _CHAIN_LINKS * graph.n_variables
