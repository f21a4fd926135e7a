"""Loopy belief propagation and its Bethe value: exact on trees, elsewhere an estimate with no bound."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import entr

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.core.options import OptionError, check_number
from ttz.core.proof.estimate import Estimate
from ttz.engines.estimators.iterative import DEFAULT_SWEEPS, SweepOptions
from ttz.engines.estimators.proof.mean_field import slabs
from ttz.engines.method import Method
from ttz.graph.distributions import normalised
from ttz.graph.local.messages import belief_propagation
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph


@dataclass(frozen=True, kw_only=True)
class BPOptions(SweepOptions):
    """``damping`` is the share of the old log message kept: by default 0 on a tree and 0.5 elsewhere.

    By default ``max_sweeps`` is 2000, and on a tree enough for a message to cross it.
    """

    damping: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.damping is not None:
            check_number("damping", self.damping, zero=True)
            if self.damping >= 1:
                raise OptionError(f"damping must be below 1, not {self.damping!r}: at 1 no message would move")


def bethe_beliefs(graph: FactorGraph, options: BPOptions, budget: Budget, keep: bool = True) -> Beliefs:
    """The beliefs, and their Bethe value: mean log weight plus factor entropies less the overcounted ones.

    Without ``keep``, the factors' beliefs are left out.
    """
    entries = sum(group.tables.size for group in graph.groups)
    sent = sum(len(group.tables) * sum(group.tables.shape[1:]) for group in graph.groups)
    states = int(graph.cardinalities.sum())
    work = 25 * (entries + states) * prices.ENTRY + 60 * len(graph.groups) * prices.CALL
    budget.require(
        "belief propagation", work + 4 * sent * prices.GATHER, 8 * ((1 + keep) * entries + 5 * sent + 4 * states)
    )
    if "is_forest" not in graph.plans:
        graph.plans["is_forest"] = _is_forest(graph)
    forest = graph.plans["is_forest"]
    with budget.at_most(budget.remaining - work - 2 * sent * prices.GATHER):
        messages = belief_propagation(
            graph,
            budget,
            max_sweeps=options.max_sweeps or DEFAULT_SWEEPS + forest * graph.n_variables,
            step_tol=options.step_tol,
            damping=(0.0 if forest else 0.5) if options.damping is None else options.damping,
        )
    variables = normalised(graph.cardinalities, messages.log_beliefs)
    degrees, value = np.zeros(graph.n_variables), 0.0 if round(variables.sum()) == graph.n_variables else -math.inf
    groups = tuple(np.empty(group.tables.shape) for group in graph.groups) if keep else ()
    for g, (group, incoming) in enumerate(zip(graph.groups, messages.to_factor, strict=True)):
        value += _factor_terms(group.tables, incoming, groups[g] if keep else None)
        degrees += np.bincount(group.scopes.ravel(), minlength=graph.n_variables)
    value += (np.repeat(1 - degrees, graph.cardinalities) * entr(variables)).sum()
    budget.spend(work)
    details = {"sweeps": messages.sweeps}
    if value > -math.inf:
        estimate = Estimate(float(value), converged=messages.converged, details=details)
    else:
        estimate = Estimate(-math.inf, upper=-math.inf, converged=True, details=details)
    return Beliefs(graph.lift(estimate), variables, groups)


def _factor_terms(tables: np.ndarray, incoming: list[np.ndarray], beliefs: np.ndarray | None) -> float:
    """The sum of the factors' mean log weights and entropies; ``-inf`` if the messages leave one no state.

    It goes over the tables twice in slabs, so that it needs no copy of them, and fills ``beliefs`` if they are given.
    """

    def joints() -> Iterator[tuple[tuple[slice, ...], np.ndarray, np.ndarray]]:
        for box in slabs(tables.shape):
            own = np.ascontiguousarray(np.moveaxis(tables[box], 0, -1)).reshape(-1, box[0].stop - box[0].start)
            added = np.zeros((1, own.shape[1]))
            for message, states in reversed(list(zip(incoming, box[1:], strict=True))):
                added = (message[box[0], states].T[:, None] + added).reshape(-1, own.shape[1])
            yield box, own, own + added

    peaks = np.full(len(tables), -np.inf)
    for box, _, joint in joints():
        np.maximum(peaks[box[0]], joint.max(axis=0), out=peaks[box[0]])
    if peaks.min() == -np.inf:
        return -math.inf
    totals, means = np.zeros((2, len(tables)))
    for box, own, joint in joints():
        joint -= peaks[box[0]]
        weights = np.exp(joint)
        totals[box[0]] += weights.sum(axis=0)
        means[box[0]] += (weights * np.subtract(own, joint, out=np.zeros_like(own), where=weights > 0)).sum(axis=0)
        if beliefs is not None:
            beliefs[box] = weights.T.reshape(beliefs[box].shape)
    if beliefs is not None:
        beliefs /= totals.reshape(-1, *[1] * len(incoming))
    return float((means / totals + np.log(totals)).sum())


def _is_forest(graph: FactorGraph) -> bool:
    """Whether the factor graph has no loop, judged with each factor as a star around its first variable."""
    n = graph.n_variables
    links = sum(group.scopes[:, 1:].size for group in graph.groups)
    if not 0 < links < n:
        return links == 0
    centres = np.concatenate([np.repeat(group.scopes[:, 0], group.scopes.shape[1] - 1) for group in graph.groups])
    tips = np.concatenate([group.scopes[:, 1:].ravel() for group in graph.groups])
    stars = scipy.sparse.coo_array((np.ones(links), (centres, tips)), shape=(n, n))
    return bool(connected_components(stars, directed=False, return_labels=False) == n - links)


def _solve(graph: FactorGraph, options: BPOptions, budget: Budget) -> Estimate:
    return bethe_beliefs(graph, options, budget, keep=False).estimate


METHOD = Method("bp", BPOptions, _solve, marginals=bethe_beliefs)
