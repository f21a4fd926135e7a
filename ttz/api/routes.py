"""The engine that a plan tries before its method's own search, chosen once for each structure."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ttz.api.methods import get_method
from ttz.core import prices
from ttz.core.budget import Budget, BudgetError, blas_threads
from ttz.core.proof.estimate import Estimate
from ttz.engines.auto.board import SOURCES
from ttz.engines.contraction import method as exact
from ttz.engines.contraction.method import ExactOptions
from ttz.engines.contraction.steering.members import MemberPlans, contract_members
from ttz.engines.contraction.steering.plan import SECONDS_TO_PLAN_STEP
from ttz.engines.contraction.steering.planning import details_of
from ttz.engines.contraction.steering.search import rough_work
from ttz.engines.method import Method
from ttz.engines.transfer import method as tt
from ttz.graph.distributions import variable_marginals
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph
from ttz.graph.recall import forget_hints
from ttz.graph.reduce import prune

_LOOK_WORK, _SEARCH_WORK = 1.0, 0.3
_SEARCH_GAIN = 30
"""A search seldom makes a plain order cheaper by more than this factor."""
_PLANNING_SHARE = 0.25
_SWEEP_SHARE = 0.1
"""Only a sweep this short is tried directly. Beside a longer one, the method's own search costs next to nothing."""
_USUAL_RANK, _USUAL_PASSES = 16, 16
_CHAIN_LINKS, _LONG_CHAIN = 1.2, 500
"""A graph with fewer links for each variable, and more tables, is simplified away faster than it is contracted."""
_KEY = "route"


@dataclass(frozen=True)
class Route:
    """``members`` if a contraction takes no longer than simplifying would; else the work to grant a sweep, if any.

    With ``batch_only``, the contraction is used only where several members share it.
    """

    members: MemberPlans | None = None
    batch_only: bool = False
    sweep_work: float = 0.0

    @property
    def absorbs_evidence(self) -> bool:
        """Whether further evidence costs less as zeros in this contraction than planning a smaller one would."""
        if self.members is None or self.batch_only:
            return False
        return self.members.single.work <= 2 * SECONDS_TO_PLAN_STEP * len(self.members.single.steps)


def find_route(name: str, graph: FactorGraph, budget: Budget) -> Route:
    """The route of the method ``name``, kept in ``graph.plans``."""
    if name not in ("auto", "exact", "tt") or not graph.groups:
        return Route()
    route = graph.plans.get(_KEY)
    if route is None:
        with budget.at_most(_PLANNING_SHARE * budget.remaining), blas_threads(1):
            route = _choose(name, graph, budget)
            if not budget.exhausted:
                graph.plans[_KEY] = route
    return route


def _choose(name: str, graph: FactorGraph, budget: Budget) -> Route:
    quick = 1.5 * SECONDS_TO_PLAN_STEP * graph.n_factors + 5000 * prices.CALL
    with budget.at_most(_LOOK_WORK):
        work = rough_work(graph, budget)
    with budget.at_most(_SEARCH_WORK + 2 * quick):
        members = MemberPlans.search(graph, budget) if work < _SEARCH_GAIN * quick else None
    if members is not None and (work := members.single.work) <= quick and members.single.memory <= budget.memory:
        links = sum(group.scopes[:, 1:].size for group in graph.groups)
        is_chain = graph.n_factors > _LONG_CHAIN and links < _CHAIN_LINKS * graph.n_variables
        return Route(members, batch_only=is_chain or name == "tt")
    if name == "auto":
        graph = prune(graph, budget).graph
        forecast = tt.plan_tt(graph, budget)
        if forecast.is_flat(graph) and forecast.work(_USUAL_RANK) < work:
            return Route(sweep_work=min(4 * work, _USUAL_PASSES * forecast.work(_USUAL_RANK)))
    return Route()


def plan_ahead(name: str, graph: FactorGraph, budget: Budget) -> Route:
    """Put into ``graph.plans`` what is known before the method has run. The rest is kept as it is found."""
    if name == "tt":
        tt.plan_tt(prune(graph, budget).graph, budget)
    return find_route(name, graph, budget)


def routed(name: str, steady: bool = False) -> Method:
    """The method of that name, which tries the graph's route first.

    Where that fails, it starts afresh; or with ``steady``, from the choices that it made for earlier tables.
    """
    method = get_method(name)
    if name not in ("auto", "exact"):
        return method
    return replace(method, solve=partial(_solve, method, steady), marginals=partial(_marginals, method, steady))


def _solve(method: Method, steady: bool, graph: FactorGraph, options: ExactOptions, budget: Budget) -> Estimate:
    route, swept = find_route(method.name, graph, budget), None
    if route.members is not None and not route.batch_only:
        with suppress(BudgetError):
            found = exact.run_exact(graph, route.members.single, budget)
            return found if method.name == "exact" else _credited("exact", found)
    if 0 < route.sweep_work <= _SWEEP_SHARE * budget.remaining:
        with budget.at_most(route.sweep_work):
            swept = tt.solve(graph, tt.TTOptions(tol=options.tol), budget, partial(setattr, budget, "best"))
        if swept.width <= options.tol:
            return _credited("tt", swept)
    if not steady:
        forget_hints(graph.plans)
    found = method.solve(graph, options, budget)
    if swept is None:
        return found
    best, both = min(found, _credited("tt", swept), key=_likely_error), found.interval & swept.interval
    return replace(best, log_z=both.clamp(best.log_z), lower=both.lower, upper=both.upper)


def _likely_error(found: Estimate) -> float:
    return min(found.width, found.details.get("error_estimate", math.inf))


def _credited(engine: str, found: Estimate) -> Estimate:
    """With the details that ``auto`` gives."""
    return replace(found, details={**dict.fromkeys(SOURCES, engine), engine: found.details})


def _marginals(method: Method, steady: bool, graph: FactorGraph, options: ExactOptions, budget: Budget) -> Beliefs:
    route = find_route(method.name, graph, budget)
    stack = None if route.members is None or route.batch_only else route.members.stacked(1, budget.memory, True)
    if stack is not None and stack[1].work <= budget.remaining:
        with suppress(BudgetError):
            tables = [group.tables[..., None] for group in graph.groups]
            [found], stacks = contract_members(graph, stack[1], tables, np.zeros((0, 1)), budget)
            groups = tuple(own[..., 0] for own in stacks)
            found = replace(graph.lift(found), details=details_of([stack[1]]))
            return _named(method, "exact", Beliefs(found, variable_marginals(graph, groups), groups))
    if 0 < route.sweep_work <= _SWEEP_SHARE * budget.remaining:
        with suppress(BudgetError), budget.at_most(3 * route.sweep_work):
            beliefs = tt.marginals(graph, tt.TTOptions(tol=options.tol), budget)
            if beliefs.estimate.width <= options.tol:
                return _named(method, "tt", beliefs)
    if not steady:
        forget_hints(graph.plans)
    assert method.marginals is not None
    return method.marginals(graph, options, budget)


def _named(method: Method, engine: str, beliefs: Beliefs) -> Beliefs:
    details = ({"marginals_from": engine} if method.name == "auto" else {}) | beliefs.estimate.details
    return replace(beliefs, estimate=replace(beliefs.estimate, details=details))
