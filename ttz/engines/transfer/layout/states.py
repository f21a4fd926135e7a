"""Choose the states to drop from variables that have many, most of them all but ruled out by their own tables."""

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.graph.distributions import unary_logs
from ttz.graph.proof.states import best_states, rows_by_size
from ttz.graph.reduce import Pruned
from ttz.graph.reduce.proof.trimming import log_ratios, without_states

_MANY = 4
_SHARE_OF_TOL = 0.01
_MOST_CHARGE = 1e-6


def trimmed(pruned: Pruned, tol: float, budget: Budget) -> Pruned:
    """``pruned`` without states that together hold less than a hundredth of ``tol`` of Z; itself if there are none.

    Most variables keep equally many states, so that the cells of a lattice stay alike.
    """
    graph = pruned.graph
    many = int(np.count_nonzero(graph.cardinalities >= _MANY))
    if not many or not graph.groups:
        return pruned
    threshold = min(_SHARE_OF_TOL * tol, _MOST_CHARGE) / many
    own = unary_logs(graph)
    entries = sum(group.tables.size * group.scopes.shape[1] for group in graph.groups)
    work = 100 * prices.CALL + entries * (12 * prices.ENTRY + prices.GATHER) + len(own) * prices.SORT
    if not threshold or own.max() - own.min() < -np.log(threshold) / 2 or not budget.affords(5 * work, 16 * entries):
        return pruned
    budget.spend(work)
    anchors = best_states(graph.cardinalities, own)
    ratios, kept = np.exp(np.minimum(log_ratios(graph, anchors), 0.0)), np.ones(len(own), dtype=bool)
    for _, rows in rows_by_size(graph.cardinalities):
        if len(rows) >= _MANY:
            rows = np.take_along_axis(rows, np.argsort(ratios[rows], axis=0, kind="stable"), axis=0)
            tails = ratios[rows[:-2]].cumsum(axis=0)  # what dropping the lightest one, two, ... states would cost
            spare, by_all = (tails <= threshold).sum(axis=0), (tails.mean(axis=1) <= threshold).sum()
            by_most = int(np.quantile(spare, 0.1, method="lower"))
            dropped = np.where(spare >= by_most, by_most, spare.min()) if by_most > by_all else np.array([by_all])
            kept[rows] = np.arange(len(rows))[:, None] >= dropped
    return pruned if kept.all() else without_states(pruned, kept, anchors)
