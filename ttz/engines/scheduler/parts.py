"""The independent parts of a graph that deserve a schedule each, since they may suit different engines."""

import numpy as np

from ttz.core.budget import Budget
from ttz.engines.scheduler import tuning
from ttz.engines.scheduler.proof.bounds import separated
from ttz.graph.outline import outline_of
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.recall import with_recall

_MOST_PARTS = 8
"""Each part costs the set-up of all engines, so only the largest stand alone."""


def independent_parts(graph: FactorGraph, budget: Budget) -> list[FactorGraph]:
    """Graphs whose ln Z add up to that of the graph's tables; none if it should stay whole.

    The components with many tables are one part each, and all others are one part together.
    """
    labels = outline_of(graph, budget).labels
    if labels is None or not labels.any():
        return []
    tables = sum(np.bincount(labels[group.scopes[:, 0]], minlength=labels.max() + 1) for group in graph.groups)
    ranks = np.argsort(np.argsort(-tables, kind="stable"))
    numbers = np.where(tables > tuning.SMALL_PART, np.minimum(ranks, _MOST_PARTS), _MOST_PARTS)[labels]
    parts = separated(graph, numbers)
    return with_recall(graph.plans, parts) if sum(bool(part.groups) for part in parts) > 1 else []
