"""The default method: the best interval that the budget allows, from whichever engines suit the model."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse.csgraph import connected_components

from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate, add_up
from ttz.engines.auto.board import SOURCES
from ttz.engines.auto.inference import marginals, sample, second_opinion
from ttz.engines.auto.schedule import Schedule
from ttz.engines.auto.survey import describe
from ttz.engines.contraction.method import ExactOptions
from ttz.engines.method import Method
from ttz.graph.colouring import neighbours
from ttz.graph.proof.factor_graph import FactorGraph, take
from ttz.graph.recall import with_recall
from ttz.graph.reduce import prune

__all__ = ["METHOD", "describe", "sample", "second_opinion"]

_MAX_PIECES = 8
_LEAST_SHARE = 0.01
"""A smaller component is not worth a schedule of its own."""


def solve(graph: FactorGraph, options: ExactOptions, budget: Budget) -> Estimate:
    """Contract an easy model at once. Split a hard one into its components, and give each its own schedule."""

    def report(estimate: Estimate) -> None:
        budget.best = estimate

    whole = Schedule(prune(graph, budget).graph, options, budget, report)
    if whole.short_road():
        return whole.board.estimate
    split = not budget.exhausted and len(whole.contracting.parts) > 1
    pieces = _pieces(whole.graph, whole.contracting.simple) if split else []
    if len(pieces) < 2:
        whole.long_road()
        return whole.board.estimate
    graph, found = whole.graph, [Estimate(0.0)] * len(pieces)
    del whole

    def report_piece(number: int, estimate: Estimate) -> None:
        found[number] = estimate
        if all(piece.upper < math.inf for piece in found):
            report(graph.lift(_joined(found)))

    shared = replace(options, tol=options.tol / (len(pieces) + 1))
    schedules = [Schedule(piece, shared, budget, partial(report_piece, k)) for k, piece in enumerate(pieces)]
    hard = [schedule for schedule in schedules if not schedule.short_road()]
    for done, schedule in enumerate(hard):
        if not any(estimate.upper == -math.inf for estimate in found):
            with budget.at_most(budget.remaining / (len(hard) - done)):
                schedule.long_road()
    return graph.lift(_joined(found))


def _pieces(graph: FactorGraph, simple: FactorGraph) -> list[FactorGraph]:
    """The components with most left of them in ``simple``, small ones first, after all the others as one piece."""
    labels = connected_components(neighbours(graph.n_variables, (g.scopes for g in graph.groups)), directed=False)[1]
    left = np.bincount(labels, simple.cardinalities > 1)
    ranks = np.argsort(np.argsort(-left, kind="stable"))
    numbers = np.where(left > _LEAST_SHARE * left.sum(), np.minimum(ranks, _MAX_PIECES), _MAX_PIECES)[labels]
    pieces = []
    for number in np.unique(numbers[graph.cardinalities > 1])[::-1]:
        groups = (take(group, np.flatnonzero(numbers[group.scopes[:, 0]] == number)) for group in graph.groups)
        cardinalities = np.where(numbers == number, graph.cardinalities, 1)
        pieces.append(FactorGraph(cardinalities, tuple(g for g in groups if len(g.index)), frame=graph.frame))
    return with_recall(graph.plans, pieces)


def _joined(found: list[Estimate]) -> Estimate:
    details = {key: "+".join(sorted({piece.details.get(key, "none") for piece in found})) for key in SOURCES}
    errors = [piece.details["error_estimate"] for piece in found if "error_estimate" in piece.details]
    extra = {"error_estimate": sum(errors)} if errors else {}
    return replace(add_up(found), details={**details, **extra, "components": [piece.details for piece in found]})


METHOD = Method("auto", ExactOptions, solve, marginals)
