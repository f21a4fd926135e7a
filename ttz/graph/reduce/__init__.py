"""Make a graph smaller without changing its ln Z."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.graph.costs import NEGLIGIBLE_WORK
from ttz.graph.proof.bounds import require_range
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.recall import with_recall
from ttz.graph.reduce.proof.components import split
from ttz.graph.reduce.proof.ledger import STEEP, Purpose
from ttz.graph.reduce.proof.pruning import Pruned, impossible, restrict
from ttz.graph.reduce.proof.scopes import FLAT
from ttz.graph.reduce.steering import bulk, local
from ttz.graph.reduce.steering.probing import probe
from ttz.graph.reduce.steering.zeros import harden, prune
from ttz.graph.reduce.trail import Trail

__all__ = [
    "FLAT",
    "STEEP",
    "Pruned",
    "Trail",
    "components",
    "harden",
    "impossible",
    "placed_components",
    "prune",
    "restrict",
    "simplify",
]

MAX_PASSES = 12
LONE_PARTS = 500


def simplify(
    graph: FactorGraph, budget: Budget, trail: Trail | None = None, *, passes: int = MAX_PASSES
) -> FactorGraph:
    """A graph with the same ln Z, whose ``error`` includes all that was rounded on the way.

    States ruled out by zeros (directly or on trial), tables that sum to one, repeated and contained scopes,
    equivalent variables and variables that are cheap to sum out are removed, as far as the budget goes. Variables
    keep their numbers, and those that are gone have one state. The constant is ``-inf`` where Z = 0 is proved.

    A ``trail`` gets the way back. With no ``passes``, only whole stacks are worked on, and no scope grows.
    """
    entries = sum(group.tables.size for group in graph.groups)
    memory = (bulk.BYTES_PER_TABLE * graph.n_factors + bulk.BYTES_PER_ENTRY * entries) * (1 if trail is None else 2)
    if not budget.affords(bulk.round_seconds(graph.groups), memory):
        return graph
    require_range(graph)

    def pruned(graph: FactorGraph) -> FactorGraph:
        return prune(graph, budget).graph if trail is None else trail.pruned(prune(graph, budget))

    def staged(
        graph: FactorGraph, run: Callable[[FactorGraph, Purpose], FactorGraph], in_bulk: bool = False
    ) -> FactorGraph:
        return run(graph, Purpose()) if trail is None else trail.staged(graph, run, in_bulk)

    plans, graph = graph.plans, pruned(harden(graph, budget))
    graph = pruned(staged(graph, lambda graph, purpose: bulk.reduce_in_bulk(graph, budget, purpose), in_bulk=True))
    for _ in range(passes):
        if not local.is_worthwhile(graph, budget):
            break
        reduced = staged(graph, lambda graph, purpose: local.reduce_locally(graph, budget, purpose))
        graph = pruned(reduced)
        if graph is reduced:
            graph = pruned(staged(reduced, lambda graph, _: probe(graph, budget)))
        if graph is reduced:
            break
    if graph.constant == -math.inf:
        return impossible(graph)
    numbers = np.split(np.arange(graph.n_factors), np.cumsum([len(group.index) for group in graph.groups]))
    groups = tuple(replace(group, index=own) for group, own in zip(graph.groups, numbers, strict=False))
    return with_recall(plans, [replace(graph, groups=groups)])[0]


def components(graph: FactorGraph, budget: Budget | None = None, *, bundled: bool = False) -> list[FactorGraph]:
    """The graphs of :func:`placed_components`."""
    return [part for _, part in placed_components(graph, budget, bundled=bundled)]


def placed_components(
    graph: FactorGraph, budget: Budget | None = None, *, bundled: bool = False
) -> list[tuple[np.ndarray, FactorGraph]]:
    """The connected parts, renumbered, each after its variables. Their ln Z add up to that of the graph's tables.

    Variables with one state are left out. Those that are in no table make one part together. With ``bundled``,
    all but the ``LONE_PARTS`` largest are dealt into as many bundles, since each part has a price however small it is.
    A graph that the ``budget`` cannot afford to split comes back as one part.
    """
    if budget is not None:
        cells, entries = (sum(getattr(group, name).size for group in graph.groups) for name in ("scopes", "tables"))
        work = prices.SORT * (cells + 3 * graph.n_variables) + 2 * prices.ENTRY * entries
        if not budget.affords(work - NEGLIGIBLE_WORK, 30 * cells + 8 * entries):
            return [(np.arange(graph.n_variables), replace(graph, constant=0.0, error=0.0))]
        budget.spend(work)
    placed = split(graph, _bundles if bundled else lambda sizes: np.arange(len(sizes)))
    parts = with_recall(graph.plans, [part for _, part in placed])
    return [(variables, part) for (variables, _), part in zip(placed, parts, strict=True)]


def _bundles(sizes: np.ndarray) -> np.ndarray:
    ranks = np.argsort(np.argsort(-sizes, kind="stable"))
    return np.where(ranks < LONE_PARTS, ranks, LONE_PARTS + ranks % LONE_PARTS)
