"""Annealed importance sampling (Neal 2001). Its estimate of Z is unbiased, so that of ln Z tends low."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget, BudgetError
from ttz.core.options import OptionError, Options, check_count
from ttz.core.proof.estimate import Estimate
from ttz.engines.estimators.ais.bases import FIT_SHARE, choose_strata, uniform_strata
from ttz.engines.estimators.ais.strata import ChainEnds, Strata, run_strata
from ttz.engines.estimators.refusals import local_fields
from ttz.engines.estimators.refutation import checked_against
from ttz.engines.method import Method
from ttz.engines.protocol import Draws
from ttz.graph.local.annealing import step_work
from ttz.graph.local.fields import LocalFields, setup_cost
from ttz.graph.montecarlo.search import GoodStates
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import prune

_CHAINS, _FEWEST_CHAINS = 100, 2
_FITTED_CHAINS, _FITTED_STEPS = 24, 40
"""A smaller run leaves too little for a fit, and starts from the uniform distribution."""
_FITTED_DOUBT = 2.0
"""From a fitted base, chains reach the lesser modes rarely and with large weights, which their scatter understates."""
_SETTLED_ERROR = 0.5
_FINE_ERROR, _MOST_RUNS = 0.01, 3


@dataclass(frozen=True, kw_only=True)
class AISOptions(Options):
    """``steps`` temperatures with one sweep each, on ``chains`` chains: by default 100, or fewer to fit the budget.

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


class Annealer:
    """Runs on one graph, which share its fields and the fitted strata. ``chains`` is how many a run gets."""

    def __init__(self, graph: FactorGraph, options: AISOptions, budget: Budget) -> None:
        self.graph, self.budget, self._floor = graph, budget, -math.inf
        self.fields = fields = local_fields(graph, "ais", budget)
        budget.require("a sweep of method 'ais'", 2 * step_work(fields, 1), fields.column_bytes)
        fit = options.base == "fitted" and not fields.has_zeros and fields.moderate
        fit = fit and min(options.steps, self.steps_within(_FITTED_CHAINS)) >= _FITTED_STEPS
        affordable = _chains_within(fields, budget.remaining / options.steps / (1 + fit * FIT_SHARE))
        self.chains = options.chains or min(max(affordable, _FITTED_CHAINS if fit else _FEWEST_CHAINS), _CHAINS)
        budget.require(f"weighing {self.chains:,} chains", self.chains * 4 * prices.SORT, self.chains * 120)
        self.fitted: Strata | None = None
        if fit and min(self.chains, fields.columns_within(budget.memory)) >= _FITTED_CHAINS:
            chains = min(self.chains, max(affordable, _FITTED_CHAINS))
            with budget.at_most(budget.remaining * FIT_SHARE):
                steps = min(options.steps, max(2 * self.steps_within(min(chains, _CHAINS)), _FITTED_STEPS))
                self.fitted, self._floor = choose_strata(graph, fields, chains, steps, budget)

    def steps_within(self, chains: int) -> int:
        return int(self.budget.remaining / step_work(self.fields, chains))

    def run(self, steps: int, chains: int, keep: bool = False) -> tuple[Estimate, ChainEnds]:
        fitted = self.fitted if self.fitted and len(self.fitted.shares) <= chains else None
        ends = run_strata(
            self.graph, self.fields, fitted or uniform_strata(self.fields), chains, steps, self.budget, keep
        )
        log_z, doubt = ends.log_z, _FITTED_DOUBT if fitted else 1.0
        error = max(doubt * ends.error_estimate, self._floor - log_z) if log_z > -math.inf else math.inf
        details = {
            "chains": len(ends.origins),
            "steps": ends.steps,
            "fitted_bases": len(fitted.shares) if fitted else 0,
            "standard_error": ends.standard_error,
            "effective_chains": ends.effective_chains,
            "error_estimate": error + 1e-14 * abs(log_z),
        }
        converged = ends.steps == steps and len(ends.origins) == chains and error <= _SETTLED_ERROR
        return self.graph.lift(
            Estimate(log_z, converged=bool(converged), details=details, error_estimate=details["error_estimate"])
        ), ends


def _chains_within(fields: LocalFields, work: float) -> int:
    fixed = step_work(fields, 0)
    return int((work - fixed) / (step_work(fields, 1) - fixed))


def _solve(graph: FactorGraph, options: AISOptions, budget: Budget) -> Estimate:
    graph = prune(graph, budget).graph
    if graph.constant == -math.inf:
        return Estimate(-math.inf, upper=-math.inf)
    states = GoodStates(graph)
    states.search_briefly(budget.remaining / 4, budget)
    annealer = Annealer(graph, options, budget)
    return checked_against(annealer.run(options.steps, annealer.chains)[0], states)


def anneal_within(graph: FactorGraph, budget: Budget) -> Estimate | None:
    """The default run, then longer ones while the budget lasts and they promise a real gain. None if none fits."""
    work, memory = setup_cost(graph)
    if not budget.affords(3 * work, memory):
        return None
    graph, options = prune(graph, budget).graph, AISOptions()
    if graph.constant == -math.inf:
        return Estimate(-math.inf, upper=-math.inf)
    try:
        annealer = Annealer(graph, options, budget)
    except BudgetError:
        return None
    steps, best = options.steps, None
    for _ in range(_MOST_RUNS):
        best = annealer.run(steps, annealer.chains)[0]
        following = min(4 * steps, annealer.steps_within(annealer.chains))
        if best.details["error_estimate"] <= _FINE_ERROR or following < 2 * steps:
            break
        steps = following
    return best if best is not None and best.log_z > -math.inf else None


def sample(graph: FactorGraph, count: int, options: AISOptions, budget: Budget) -> Draws:
    """ln Z, ``count`` states of the graph, and the logs of weights whose mean estimates Z."""
    pruned = prune(graph, budget)
    if pruned.graph.constant == -math.inf:
        nothing = np.zeros((count, graph.n_variables), int), np.full(count, -np.inf)
        return Draws(Estimate(-math.inf, upper=-math.inf), *nothing)
    annealer = Annealer(pruned.graph, replace(options, chains=None), budget)
    work = _FITTED_STEPS * step_work(annealer.fields, count)
    budget.require(f"annealing {count:,} chains", work, 24 * count * graph.n_variables)
    with budget.at_most(0.9 * budget.remaining):
        steps = max(min(options.steps, annealer.steps_within(count)), 1)
    estimate, ends = annealer.run(steps, count, keep=True)
    if len(ends.states) < count:
        raise BudgetError(f"the limits ended annealing after {len(ends.states):,} samples. Raise effort or time_limit.")
    return Draws(estimate, pruned.original_states(ends.states), ends.log_weights + pruned.graph.constant)


METHOD = Method("ais", AISOptions, _solve, samples=sample)
