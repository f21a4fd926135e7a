"""The tensor-train engine's part of a schedule: whether it suits the graph, its value, and its proof."""

import math
from contextlib import suppress

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate
from ttz.engines.auto.board import Board, Guess
from ttz.engines.auto.shares import free_variables
from ttz.engines.transfer.layout.cells import TooLargeError
from ttz.engines.transfer.layout.plan import make_plan
from ttz.engines.transfer.method import Forecast, open_search, plan_tt
from ttz.engines.transfer.options import TTOptions
from ttz.engines.transfer.search import Search
from ttz.graph.colouring import neighbours
from ttz.graph.paths import dijkstra
from ttz.graph.proof.factor_graph import FactorGraph

_LATTICE_RATIO = 1.1
_LARGEST_TABLES = 64
_FLAT_SHELL = 12.0
_MOST_PAIRS = 60
_EASY_PASSES = 20
_LOOK = "looks flat"
_PROMISING_PER_VARIABLE = 2e-3
_PLANNING_SHARE, _FLAT_PLANNING_SHARE = 0.08, 0.6


def looks_flat(graph: FactorGraph, budget: Budget) -> bool:
    """A look that needs no plan: on a surface, few variables lie at any one distance from a given one."""
    if _LOOK in graph.plans:
        return graph.plans[_LOOK]
    links = sum(len(group.scopes) * math.comb(group.scopes.shape[1], 2) for group in graph.groups)
    work = 4 * (links + graph.n_variables) * prices.SORT
    if not 0 < links <= 30 * graph.n_variables or not budget.affords(10 * work, 60 * links):
        return False
    budget.spend(work)
    adjacent = neighbours(graph.n_variables, (group.scopes for group in graph.groups))
    distances = dijkstra(adjacent, indices=int(np.diff(adjacent.indptr).argmax()), unweighted=True)
    shells = np.bincount(distances[np.isfinite(distances)].astype(np.int64))
    graph.plans[_LOOK] = bool(shells.max() <= _FLAT_SHELL * math.sqrt(shells.sum()))
    return graph.plans[_LOOK]


def forecast_within(graph: FactorGraph, tol: float, budget: Budget, share: float, flat_share: float) -> Forecast:
    """Plan a sweep with a ``share`` of the budget, or a larger one on a surface. A dense graph gets no plan."""
    pairs = sum(len(group.scopes) for group in graph.groups if group.tables.ndim == 3)
    free = free_variables(graph)
    if _MOST_PAIRS * free < pairs <= free**2:
        return Forecast(math.inf, lambda rank: math.inf)
    with budget.at_most((flat_share if looks_flat(graph, budget) else share) * budget.remaining):
        return plan_tt(graph, budget, tol)


class Sweeping:
    """One resumable search, whose findings go to ``board``. Where no sweep can be planned, the calls do nothing."""

    def __init__(self, graph: FactorGraph, board: Board, budget: Budget) -> None:
        self.graph, self.board, self.budget = graph, board, budget
        self.search: Search | None = None
        self.forecast = forecast_within(graph, board.tol, budget, _PLANNING_SHARE, _FLAT_PLANNING_SHARE)
        self.flat = self.forecast.is_flat(graph)

    @property
    def error(self) -> float:
        """The likely error of the value; infinite before the first pass."""
        return self.search.error_estimate if self.search is not None and self.swept else math.inf

    @property
    def promising(self) -> bool:
        """Whether the value is already as good as those of the iterative methods, so that more rank will pay."""
        return self.error <= _PROMISING_PER_VARIABLE * free_variables(self.graph)

    @property
    def proof_work(self) -> float:
        """What a proof to ``tol`` would probably take; infinite unless a trial has shown one to be in reach."""
        return math.inf if self.search is None or self.search.proof_work is None else self.search.proof_work

    @property
    def swept(self) -> bool:
        return self.search is not None and bool(self.search.record.readings)

    def lattice_work(self) -> float:
        """About the work of contracting exactly, if the graph is swept by rows, which no tree beats by much; else 0."""
        with suppress(TooLargeError), self.budget.at_most(_PLANNING_SHARE * self.budget.remaining):
            if self.forecast.is_flat(self.graph, _LATTICE_RATIO) and make_plan(self.graph, self.budget).directions > 1:
                return _LARGEST_TABLES * prices.ENTRY * 2 ** min(self.forecast.cut_bits, 1000)
        return 0.0

    def is_easy(self) -> bool:
        """Whether the model is a warm lattice whose proof is cheap, so that the proof's own passes give the value."""
        search = self._opened() if self.flat else None
        return search is not None and search.easy and _EASY_PASSES * search.plan.work(12) <= self.budget.remaining

    def estimate(self, goal: float, work: float) -> None:
        """Improve the value until its likely error is ``goal``, or nothing gains, with at most ``work``."""
        with self.budget.at_most(work):
            if (search := self._opened()) is not None:
                search.know(self.board.interval.lower)
                self._report(search.estimate(goal))

    def prove(self, work: float) -> None:
        """Narrow the interval with at most ``work``. The engine returns early where no proof is in reach."""
        with self.budget.at_most(work):
            if (search := self._opened()) is not None:
                self._report(search.prove())

    def _opened(self) -> Search | None:
        if self.board.finished or self.forecast.cut_bits == math.inf or self.budget.exhausted:
            return None
        if self.search is None:
            self.search = open_search(self.graph, TTOptions(tol=self.board.tol), self.budget, self._report)
        return self.search

    def _report(self, found: Estimate) -> None:
        if "passes" in found.details:
            self.board.suggest(Guess("tt", found.log_z, found.details.get("error_estimate", found.width)))
            self.board.prove("tt", found)
