"""Marginals and samples, from the best engine that a schedule finds affordable."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ttz.core.budget import Budget, BudgetError
from ttz.core.proof.estimate import Estimate
from ttz.engines.auto.beliefs import checked_beliefs
from ttz.engines.auto.schedule import QUICK_WORK, SMALL_TABLES, Schedule, quick_share
from ttz.engines.auto.shares import paid_bounds
from ttz.engines.contraction import method as exact
from ttz.engines.contraction.method import ExactOptions
from ttz.engines.contraction.steering.search import rough_work
from ttz.engines.estimators import ais, bp
from ttz.engines.transfer.method import search_marginals, search_samples
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph
from ttz.graph.recall import HINT
from ttz.graph.reduce import prune

# Shares of what is left of the budget.
_VALUE = 0.3
_ATTEMPT = 0.9
_PROOF, _PROOF_BEFORE_SAMPLES = 0.8, 0.3


def marginals(graph: FactorGraph, options: ExactOptions, budget: Budget) -> Beliefs:
    """Exact, by tensor train, or else by belief propagation that annealing has checked.

    Graphs that share ``graph.plans`` keep the choice, so that a fit follows one objective. They also skip a proof
    that has failed before.
    """
    key, pruned = (HINT, "auto", budget.memory, budget.total), prune(graph, budget)
    kept, proves = graph.plans.get(key, (None, True))
    schedule = Schedule(pruned.graph, options, budget, lambda estimate: None)
    for source in _engines(schedule, kept):
        with suppress(BudgetError):
            with budget.at_most(math.inf if source == kept else _ATTEMPT * budget.remaining):
                if source == "exact":
                    beliefs = exact.marginals(pruned.graph, options, budget)
                    break
                assert schedule.sweeping.search is not None
                beliefs = search_marginals(schedule.sweeping.search)
            if proves:
                schedule.sweeping.prove(_PROOF * budget.remaining)
            beliefs, proves = replace(beliefs, estimate=schedule.sweeping.search.best), schedule.board.width < 1
            break
    else:
        bounds = paid_bounds(pruned.graph, budget)
        if kept == "bp":
            source, beliefs = "bp", bp.bethe_beliefs(pruned.graph, bp.BPOptions(), budget)
        else:
            source, beliefs = checked_beliefs(pruned.graph, budget)
        beliefs = replace(beliefs, estimate=_within(beliefs.estimate, bounds))
    graph.plans[key] = source, proves
    beliefs = replace(beliefs, estimate=_labelled(beliefs.estimate, marginals_from=source))
    return beliefs if beliefs.estimate.upper == -math.inf else pruned.restore(beliefs)


def sample(
    graph: FactorGraph, count: int, options: ExactOptions, budget: Budget
) -> tuple[Estimate, np.ndarray, np.ndarray]:
    """ln Z, ``count`` states, and the logs of weights whose mean estimates Z: exact, by tensor train, or annealed."""
    pruned = prune(graph, budget)
    schedule = Schedule(pruned.graph, options, budget, lambda estimate: None)
    for source in _engines(schedule, None):
        with suppress(BudgetError), budget.at_most(_ATTEMPT * budget.remaining):
            if source == "exact":
                estimate, states, log_weights = exact.sample(pruned.graph, count, options, budget)
                break
            assert schedule.sweeping.search is not None
            schedule.sweeping.prove(_PROOF_BEFORE_SAMPLES * budget.remaining)
            states, log_weights = search_samples(schedule.sweeping.search, count)
            estimate = schedule.sweeping.search.best
            break
    else:
        source, bounds = "ais", paid_bounds(pruned.graph, budget)
        estimate, states, log_weights = ais.sample(pruned.graph, count, ais.AISOptions(), budget)
        estimate = _within(estimate, bounds)
    states = states if pruned.graph is graph else pruned.original_states(states)
    return _labelled(estimate, samples_from=source), states, log_weights


def second_opinion(graph: FactorGraph, estimate: Estimate, budget: Budget) -> Estimate:
    """The exact ln Z if that is quick, and else ``estimate``."""
    schedule = Schedule(prune(graph, budget).graph, ExactOptions(), budget, lambda estimate: None)
    return schedule.board.estimate if schedule.short_road() else estimate


def _engines(schedule: Schedule, kept: str | None) -> Iterator[str]:
    """``"exact"`` and ``"tt"`` as they are worth trying, best first. Before ``"tt"``, its value is secured."""
    budget, tol = schedule.budget, schedule.options.tol
    if kept in ("bp", "ais"):
        return
    tried = kept == "exact" or (kept is None and _is_quick(schedule))
    if tried:
        yield "exact"
    sweeping = schedule.sweeping

    def secure_value() -> None:
        with budget.at_most(_VALUE * budget.remaining):
            schedule.sweep_value(alone=True)
            if sweeping.flat or sweeping.promising:
                sweeping.estimate(tol / 3, math.inf)

    if sweeping.flat or kept == "tt":
        secure_value()
        if sweeping.error <= (math.inf if kept == "tt" else tol) and sweeping.swept:
            yield "tt"
    if not tried and schedule.exact_is_near:
        yield "exact"
    if not sweeping.flat:
        secure_value()
    if sweeping.swept and (sweeping.flat or sweeping.promising):
        yield "tt"


def _is_quick(schedule: Schedule) -> bool:
    """Whether contracting takes a moment, as the graph stands or once it is simplified."""
    graph, budget = schedule.graph, schedule.budget
    with budget.at_most(quick_share(budget)):
        if not graph.groups or (graph.n_factors <= SMALL_TABLES and rough_work(graph, budget) <= QUICK_WORK):
            return True
    return schedule.contracting.work <= QUICK_WORK


def _within(estimate: Estimate, bounds: Estimate) -> Estimate:
    """An estimator's value with proved bounds. Whether its iteration settled goes into the details."""
    interval = estimate.interval & bounds.interval
    error = min(estimate.details.get("error_estimate", math.inf), interval.width)
    details = estimate.details | {"settled": bool(estimate.converged), "error_estimate": error}
    return Estimate(estimate.log_z, *interval, details=details)


def _labelled(estimate: Estimate, **labels: str) -> Estimate:
    return replace(estimate, details=labels | estimate.details)
