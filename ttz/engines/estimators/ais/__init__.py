"""Annealed importance sampling (Neal 2001). Its estimate of Z is unbiased, so that of ln Z tends low."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ttz.core.budget import Budget
from ttz.core.options import OptionError, Options, check_count
from ttz.core.proof.estimate import Estimate
from ttz.engines.estimators.ais.bases import Fit, fit_strata, fitting_cost
from ttz.engines.estimators.ais.strata import ChainEnds, run_strata
from ttz.engines.estimators.refutation import checked_against
from ttz.engines.method import Method
from ttz.engines.protocol import Draws
from ttz.graph.montecarlo.annealing import Run
from ttz.graph.montecarlo.sampler import BLOCK, Sampler, sampler_cost
from ttz.graph.montecarlo.search import GoodStates, waive_loading
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import prune

_CHAINS = 100
_FEWEST_STEPS = 20
"""Chains are left out, rather than given fewer steps than this."""
_FITTED_CHAINS, _FITTED_STEPS = 24, 40
"""A smaller run leaves too little for a fit, and starts from the uniform distribution."""
_FIT_SHARE = 0.4
"""Fitting may take this share of the budget."""
_FITTED_FACTOR = 2.0
"""From a fitted base, chains reach the lesser modes rarely and with large weights, which their scatter understates."""
_SETTLED_ERROR = 0.5


@dataclass(frozen=True, kw_only=True)
class AISOptions(Options):
    """``steps`` temperatures with one sweep each, on ``chains`` chains: by default 100, or 64 to fit the budget.

    The chains start from distributions ``"fitted"`` to the model's modes, or from the ``"uniform"`` one.
    """

    chains: int | None = None
    steps: int = 1000
    base: str = "fitted"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("steps", self.steps)
        if self.chains is not None:
            check_count("chains", self.chains)
        if not isinstance(self.base, str) or self.base not in ("fitted", "uniform"):
            raise OptionError(f"base must be 'fitted' or 'uniform', not {self.base!r}")


def _prepared(graph: FactorGraph, options: AISOptions, chains: int, budget: Budget) -> tuple[Sampler, Fit | None]:
    """The sampler, after a short search for a good state; and bases for so many chains, if they are wanted and fit."""
    waive_loading(budget)
    states = GoodStates(graph)
    budget.require("arranging the tables for method 'ais'", *sampler_cost(states, budget))
    sampler = Sampler(states, budget, sums_out=True)
    budget.require("a sweep of method 'ais'", sampler.work(BLOCK, 2, calls=2), sampler.memory(BLOCK))
    states.search_briefly(min(4 * sampler.work(chains, options.steps), 0.6 * budget.remaining), budget)
    steps = min(options.steps, sampler.steps_within(min(chains, _CHAINS), budget.remaining))
    work, memory = fitting_cost(sampler, steps)
    wanted = options.base == "fitted" and chains >= _FITTED_CHAINS and steps >= _FITTED_STEPS
    if not (wanted and budget.affords(work, memory)):
        return sampler, None
    with budget.at_most(_FIT_SHARE * budget.remaining):
        return sampler, fit_strata(sampler, steps)


def _anneal(sampler: Sampler, fit: Fit | None, steps: int, chains: int) -> tuple[Estimate, ChainEnds]:
    strata = fit.strata if fit is not None and fit.beats_uniform(min(chains, _CHAINS), steps) else None
    ends = run_strata(sampler, strata, Run(sampler.path(), steps, chains, stages=4))
    mean, floor = ends.mean, -math.inf if fit is None else fit.floor
    error = (_FITTED_FACTOR if strata else 1.0) * mean.error_estimate
    error = max(error, floor - mean.log_z, sampler.precision) if mean.log_z > -math.inf else math.inf
    details = {
        "chains": chains,
        "steps": ends.annealed.steps,
        "fitted_bases": len(strata.shares) if strata else 0,
        "standard_error": mean.standard_error,
        "effective_chains": mean.effective_size,
    }
    converged = ends.annealed.steps == steps and error <= _SETTLED_ERROR
    found = Estimate(mean.log_z, converged=bool(converged), details=details, error_estimate=error)
    return checked_against(sampler.graph.lift(found), sampler.states), ends


def _solve(graph: FactorGraph, options: AISOptions, budget: Budget) -> Estimate:
    graph = prune(graph, budget).graph
    if graph.constant == -math.inf:
        return Estimate(-math.inf, upper=-math.inf)
    wanted = options.chains or _CHAINS
    sampler, fit = _prepared(graph, options, wanted, budget)
    steps = min(options.steps, _FEWEST_STEPS) if options.chains else options.steps
    blocks = min(budget.remaining / sampler.work(BLOCK, steps), budget.memory / sampler.memory(BLOCK))
    chains = min(wanted, BLOCK * max(int(blocks), 1))
    found = _anneal(sampler, fit, options.steps, chains)[0]
    return replace(found, converged=False) if chains < (options.chains or 0) else found


def sample(graph: FactorGraph, count: int, options: AISOptions, budget: Budget) -> Draws:
    """ln Z, ``count`` states of the graph, and the logs of weights whose mean estimates Z."""
    pruned = prune(graph, budget)
    if pruned.graph.constant == -math.inf:
        states = np.zeros((count, graph.n_variables), int)
        return Draws(Estimate(-math.inf, upper=-math.inf), states, np.full(count, -np.inf))
    sampler, fit = _prepared(pruned.graph, options, max(count, _CHAINS), budget)
    memory = sampler.memory(count) + 24 * count * graph.n_variables
    budget.require(f"annealing {count:,} chains", sampler.work(count, min(options.steps, _FEWEST_STEPS)), memory)
    steps = max(min(options.steps, sampler.steps_within(count, 0.8 * budget.remaining, calls=10)), 1)
    estimate, ends = _anneal(sampler, fit if count >= _FITTED_CHAINS else None, steps, count)
    return Draws(estimate, pruned.original_states(ends.states(sampler)), ends.log_weights + pruned.graph.constant)


METHOD = Method("ais", AISOptions, _solve, samples=sample)
