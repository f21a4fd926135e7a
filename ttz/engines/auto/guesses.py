"""The best estimate that the methods without bounds can give."""

import math
from contextlib import suppress
from dataclasses import replace

from ttz.core.budget import Budget, BudgetError
from ttz.engines.auto.board import Guess
from ttz.engines.auto.shares import free_variables
from ttz.engines.estimators import adaptive_tap, ais, bp, tap
from ttz.engines.estimators.iterative import StartOptions
from ttz.graph.proof.factor_graph import FactorGraph

_DENSE_DEGREE = 10
_MAX_TAP_VARIABLES = 3000
_FIXED_POINT_SHARE = 0.3
_FEWEST_SWEEPS = 4
_AGREEMENT = 4.0
_UNSOUND_SHARE = 0.3
"""Belief propagation that oscillates, or meets zeros, is off by about this share of the width."""


def best_guess(graph: FactorGraph, budget: Budget) -> Guess | None:
    """Adaptive TAP on dense spin models and belief propagation elsewhere, unless annealing shows them to be off."""
    with budget.at_most(_FIXED_POINT_SHARE * budget.remaining):
        solved = _fixed_point(graph, budget)
    sampled = ais.anneal_within(graph, budget)
    if sampled is None or not math.isfinite(sampled.log_z):
        return solved or _fixed_point(graph, budget)
    annealed = Guess("ais", sampled.log_z, sampled.details["error_estimate"])
    if solved is None:
        return annealed
    difference = abs(solved.value - annealed.value)
    if difference > _AGREEMENT * annealed.error or annealed.error < min(solved.error, difference) / 2:
        return annealed
    error = math.hypot(difference, annealed.error)
    return replace(solved, error=min(error, solved.error) if difference < 2 * annealed.error else error)


def is_dense(graph: FactorGraph) -> bool:
    """Whether the graph has only pairs, many at each variable, and no zeros. Annealing does well there."""
    pairs = sum(len(group.scopes) for group in graph.groups if group.tables.ndim == 3)
    return bool(
        2 * pairs >= _DENSE_DEGREE * free_variables(graph)
        and all(group.tables.ndim <= 3 for group in graph.groups)
        and not _has_zeros(graph)
    )


def _has_zeros(graph: FactorGraph) -> bool:
    return any(group.tables.min() == -math.inf for group in graph.groups)


def _fixed_point(graph: FactorGraph, budget: Budget) -> Guess | None:
    if _dense_spins(graph):
        with suppress(BudgetError):
            options = StartOptions(step_tol=1e-6)
            with budget.at_most(budget.remaining / 4):
                plain = tap.METHOD.solve(graph, options, budget)
            found = adaptive_tap.METHOD.solve(graph, options, budget)
            # What adaptive TAP adds to TAP shows the size of the terms that it still leaves out.
            settled = found.converged and math.isfinite(plain.log_z)
            return Guess("adaptive_tap", found.log_z, abs(found.log_z - plain.log_z) / 3 if settled else math.inf)
    with suppress(BudgetError):
        found = bp.METHOD.solve(graph, bp.BPOptions(max_sweeps=300, step_tol=1e-4), budget)
        if math.isfinite(found.log_z) and (found.converged or found.details["sweeps"] >= _FEWEST_SWEEPS):
            sound = (found.converged or budget.exhausted) and not _has_zeros(graph)
            return Guess("bp", found.log_z) if sound else Guess("bp", found.log_z, share=_UNSOUND_SHARE)
    return None


def _dense_spins(graph: FactorGraph) -> bool:
    return bool(
        free_variables(graph) <= _MAX_TAP_VARIABLES
        and graph.cardinalities.max() == 2
        and is_dense(graph)
        and all(max(group.tables.max(), -group.tables.min()) < 1e6 for group in graph.groups)
    )
