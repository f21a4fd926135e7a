"""``method="tt"``: multiply the transfer matrices in tensor-train form, and prove how little rounding lost."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from ttz.core.budget import Budget, BudgetError, blas_threads
from ttz.core.proof.estimate import Estimate
from ttz.engines.method import Method
from ttz.engines.protocol import Draws
from ttz.engines.transfer.certificates.certify import FINEST
from ttz.engines.transfer.certificates.guides import ResidualGuide
from ttz.engines.transfer.layout.cells import TooLargeError
from ttz.engines.transfer.layout.plan import make_plan
from ttz.engines.transfer.layout.states import trimmed
from ttz.engines.transfer.marginals import sweep_marginals
from ttz.engines.transfer.options import TTOptions
from ttz.engines.transfer.sampler import sweep_samples
from ttz.engines.transfer.search import Search
from ttz.engines.transfer.sweep.record import simple_estimate
from ttz.engines.transfer.sweep.sweep import Course, OutOfWorkError
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph
from ttz.graph.reduce import Pruned, prune

_UNCERTIFIED_DOUBT = 1e-3
_KEEPING_SHARE = 1e-4
"""An error that hardly moves Z can still move a marginal, so marginals and samples work to this share of ``tol``."""


@dataclass(frozen=True)
class Forecast:
    """The size of the largest cut, and ``work(rank)``: nominal seconds of a certified pass; or infinities."""

    cut_bits: float
    work: Callable[[int], float]

    def is_flat(self, graph: FactorGraph, ratio: float = 5.0) -> bool:
        """Whether the cut is no larger than a surface's: its square is n on a square lattice and 4n on a torus."""
        bits = np.log2(graph.cardinalities[graph.cardinalities > 1])
        return bool(len(bits) and self.cut_bits**2 <= ratio * bits.sum() * bits.mean())


def plan_tt(graph: FactorGraph, budget: Budget, tol: float = TTOptions.tol) -> Forecast:
    """What a sweep of this graph would cost. The plan behind it is kept for :func:`solve`."""
    graph = _reduced(graph, TTOptions(tol=tol), budget).graph
    if not graph.groups:
        return Forecast(0.0, lambda rank: 0.0)
    try:
        with blas_threads(1):
            plan = make_plan(graph, budget)
    except TooLargeError:
        return Forecast(math.inf, lambda rank: math.inf)
    return Forecast(plan.cut_bits, lambda rank: plan.build_work + 2 * ResidualGuide.weight * plan.work(rank))


def open_search(
    graph: FactorGraph, options: TTOptions, budget: Budget, report: Callable[[Estimate], None] | None = None
) -> Search | None:
    """A search to be run step by step; None if there is nothing to sweep, or the sweep cannot be laid out."""
    pruned = _reduced(graph, options, budget)
    try:
        return None if _is_trivial(pruned.graph) else _search(pruned, options, budget, report)
    except TooLargeError:
        return None


def solve(
    graph: FactorGraph, options: TTOptions, budget: Budget, report: Callable[[Estimate], None] | None = None
) -> Estimate:
    """The best interval within the budget. ``report`` gets each one on the way."""
    pruned = _reduced(graph, options, budget)
    if _is_trivial(pruned.graph):
        return _without_sweep(pruned.graph)
    try:
        return _search(pruned, options, budget, report).run()
    except TooLargeError as error:
        bounds = simple_estimate(pruned.graph)
        return replace(bounds, details=bounds.details | {"stopped": str(error), "error_estimate": bounds.width})


def marginals(graph: FactorGraph, options: TTOptions, budget: Budget) -> Beliefs:
    pruned = _reduced(graph, options, budget, _KEEPING_SHARE)
    if _is_trivial(pruned.graph):
        return Beliefs(_without_sweep(pruned.graph), np.zeros(0), ())
    with _refusing("marginals"):
        return search_marginals(_searched(pruned, options, budget))


def sample(
    graph: FactorGraph, count: int, options: TTOptions, budget: Budget
) -> tuple[Estimate, np.ndarray, np.ndarray]:
    """ln Z, ``count`` states of the graph, and the logs of weights whose mean estimates Z."""
    pruned = _reduced(graph, options, budget, _KEEPING_SHARE)
    if _is_trivial(pruned.graph):
        estimate = _without_sweep(pruned.graph)
        return estimate, np.zeros((count, graph.n_variables), dtype=np.int64), np.full(count, estimate.log_z)
    with _refusing("samples"):
        search = _searched(pruned, options, budget)
        return search.best, *search_samples(search, count)


def search_marginals(search: Search) -> Beliefs:
    """The marginals of the graph that the search was opened on, from sweeps in its gauge."""
    with _refusing("marginals"):
        beliefs = Beliefs(search.best, *sweep_marginals(search.graph, *_keeping(search), search.budget))
    if search.walls is not None:
        beliefs = search.walls.restore(beliefs)
    return beliefs if search.pruned is None else search.pruned.restore(beliefs)


def search_samples(search: Search, count: int) -> tuple[np.ndarray, np.ndarray]:
    """States of the graph that the search was opened on, and the logs of weights whose mean estimates Z."""
    options, pruned = search.options, search.pruned
    doubt = min(search.best.width, 1.0) ** 2 / 4 if options.certify or options.max_rank else _UNCERTIFIED_DOUBT
    with _refusing("samples"):
        states, log_weights = sweep_samples(*_keeping(search), doubt, count, search.budget)
    if search.walls is not None:
        states = search.walls.original_states(states, search.budget.rng)
    return states if pruned is None or pruned.graph is pruned.original else pruned.original_states(states), log_weights


def _solve_whole(graph: FactorGraph, options: TTOptions, budget: Budget) -> Estimate:
    return solve(graph, options, budget, lambda best: setattr(budget, "best", best))


def _reduced(graph: FactorGraph, options: TTOptions, budget: Budget, share: float = 1.0) -> Pruned:
    """Without the states that zeros rule out, and those whose weight is proved to be far below ``tol``."""
    pruned = prune(graph, budget)
    return pruned if options.rounding == "variable" else trimmed(pruned, share * options.tol, budget)


def _is_trivial(graph: FactorGraph) -> bool:
    return graph.constant == -math.inf or not graph.n_variables


def _without_sweep(graph: FactorGraph) -> Estimate:
    bounds = simple_estimate(graph)
    theorem = bounds.upper + math.log(bounds.width) if bounds.width else -math.inf
    return replace(bounds, details={"log_theorem_bound": theorem})


def _search(
    pruned: Pruned, options: TTOptions, budget: Budget, report: Callable[[Estimate], None] | None = None
) -> Search:
    with blas_threads(1):  # the matrices are small: a second thread does more good as the sweep's helper
        search = Search(pruned.graph, options, budget, report)
    search.pruned = pruned
    return search


def _searched(pruned: Pruned, options: TTOptions, budget: Budget) -> Search:
    """A search that has had a third of the budget."""
    search = _search(pruned, options, budget)
    with budget.at_most(budget.remaining / 3):
        search.run()
    return search


def _keeping(search: Search) -> tuple[Course, float]:
    """The course and the accuracy for sweeps that keep their trains."""
    eps = search.options.eps
    if eps is None:
        eps = max(min(search.options.tol, 1e-3) * _KEEPING_SHARE * math.exp(-min(search.mismatch, 40)), FINEST)
    rank = min(search.course.max_rank, search.plan.rank_for_memory(search.budget.memory / 2, keep=True))
    return replace(search.course, max_rank=rank), eps


@contextmanager
def _refusing(wanted: str) -> Iterator[None]:
    try:
        with blas_threads(1):
            yield
    except (TooLargeError, OutOfWorkError) as error:
        remedy = "Raise effort, time_limit or memory_limit" + ", or use method='bp'" * (wanted == "marginals")
        raise BudgetError(f"no {wanted} by tensor train: {error}. {remedy}.") from None


METHOD = Method("tt", TTOptions, _solve_whole, marginals, samples=lambda *call: Draws(*sample(*call)))
