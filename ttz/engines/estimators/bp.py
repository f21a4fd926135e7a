"""Loopy belief propagation and its Bethe value: exact on trees, elsewhere an estimate with no bound."""

import math
from collections.abc import Sequence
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
from ttz.engines.method import Method
from ttz.graph.distributions import normalised
from ttz.graph.local.messages import MessageNetwork
from ttz.graph.proof.bounds import table_tops
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph
from ttz.models.mrf import FactorGroup

_JOINED_ENTRIES = 1 << 16
"""Members run together until their messages have so many entries. More would no longer fit in the cache."""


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
    return _run_together([graph], options, budget, keep)[0]


def bethe_batch(graphs: Sequence[FactorGraph], options: BPOptions, budget: Budget, keep: bool = True) -> list[Beliefs]:
    """:func:`bethe_beliefs` of graphs with the same scopes and shapes, which share the budget evenly.

    Small graphs run as the separate parts of one large graph, until all of them have settled.
    """
    size, found = max(_JOINED_ENTRIES // max(_message_entries(graphs[0]), 1), 1), []
    for start in range(0, len(graphs), size):
        with budget.at_most(budget.remaining * min(size / (len(graphs) - start), 1.0)):
            found += _run_together(graphs[start : start + size], options, budget, keep)
    return found


def _run_together(graphs: Sequence[FactorGraph], options: BPOptions, budget: Budget, keep: bool) -> list[Beliefs]:
    first, count = graphs[0], len(graphs)
    entries, sent = count * sum(group.tables.size for group in first.groups), count * _message_entries(first)
    states = count * int(first.cardinalities.sum())
    work = 25 * (entries + states) * prices.ENTRY + 60 * len(first.groups) * prices.CALL
    budget.require(
        "belief propagation", work + 4 * sent * prices.GATHER, 8 * ((1 + keep) * entries + 5 * sent + 4 * states)
    )
    if "is_forest" not in first.plans:
        first.plans["is_forest"] = _is_forest(first)
    forest, graph = first.plans["is_forest"], _side_by_side(graphs)
    with budget.at_most(budget.remaining - work - 2 * sent * prices.GATHER):
        network = MessageNetwork(graph, budget)
        damping = (0.0 if forest else 0.5) if options.damping is None else options.damping
        network.run(options.max_sweeps or DEFAULT_SWEEPS + forest * first.n_variables, options.step_tol, damping)
    values, moving = np.zeros(count), np.zeros(count, dtype=bool)
    for terms, own in network.factor_terms(options.step_tol):
        values += terms.reshape(count, -1).sum(axis=1)
        moving |= own.reshape(count, -1).any(axis=1)
    variables = normalised(graph.cardinalities, network.log_beliefs).reshape(count, -1)
    degrees = np.zeros(first.n_variables)
    for group in first.groups:
        degrees += np.bincount(group.scopes.ravel(), minlength=first.n_variables)
    values += (np.repeat(1 - degrees, first.cardinalities) * entr(variables)).sum(axis=1)
    values[variables.sum(axis=1) < first.n_variables - 0.5] = -math.inf  # some variable has no state left
    pairs = zip(graph.groups, network.to_factor(), strict=True) if keep else ()
    stacks = [np.split(_factor_beliefs(group.tables, incoming), count) for group, incoming in pairs]
    budget.spend(work)
    settled = network.converged | ~moving
    return [
        Beliefs(own.lift(_estimate(values[m], settled[m], network.sweeps)), variables[m], tuple(s[m] for s in stacks))
        for m, own in enumerate(graphs)
    ]


def _estimate(value: float, settled: bool, sweeps: int) -> Estimate:
    """Only ``-inf`` proves that Z = 0. A value that is not a number proves nothing, and has not settled."""
    if value == -math.inf:
        return Estimate(-math.inf, upper=-math.inf, converged=True, details={"sweeps": sweeps})
    return Estimate(float(value), converged=bool(settled) and not math.isnan(value), details={"sweeps": sweeps})


def _message_entries(graph: FactorGraph) -> int:
    return sum(len(group.tables) * sum(group.tables.shape[1:]) for group in graph.groups)


def _side_by_side(graphs: Sequence[FactorGraph]) -> FactorGraph:
    """One graph with the variables and the factors of each in turn."""
    if len(graphs) == 1:
        return graphs[0]
    first, groups = graphs[0], []
    for g, group in enumerate(first.groups):
        scopes = np.concatenate(group.scopes + first.n_variables * np.arange(len(graphs))[:, None, None])
        tables = np.concatenate([graph.groups[g].tables for graph in graphs])
        groups.append(FactorGroup(scopes, tables, np.tile(group.index, len(graphs))))
    return FactorGraph(np.tile(first.cardinalities, len(graphs)), tuple(groups))


def _factor_beliefs(tables: np.ndarray, incoming: list[np.ndarray]) -> np.ndarray:
    """Each table times its incoming messages, scaled to a sum of 1. It needs no array but the one it returns."""
    beliefs = np.array(tables, order="C")
    for axis, logs in enumerate(incoming):
        beliefs += np.expand_dims(logs, [other + 1 for other in range(len(incoming)) if other != axis])
    flat = beliefs.reshape(len(beliefs), -1)
    flat -= np.maximum(table_tops(flat), np.finfo(float).min)[:, None]
    np.exp(flat, out=flat)
    flat /= np.maximum(np.einsum("ij->i", flat), 1.0)[:, None]
    return beliefs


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


METHOD = Method("bp", BPOptions, _solve, marginals=bethe_beliefs, batch=bethe_batch)
