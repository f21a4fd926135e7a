"""Choose states to drop from variables that have many, most of which their own tables nearly rule out.

This shrinks the cores of a model such as a segmentation. ``ttz.graph.reduce.proof.trimming`` proves what it costs.
"""

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.transfer.layout import tuning
from ttz.graph.distributions import unary_logs
from ttz.graph.proof.states import best_states, rows_by_size
from ttz.graph.reduce import Pruned
from ttz.graph.reduce.proof.trimming import log_ratios, without_states

_LEAST_KEPT = 2
"""Every variable keeps so many states, so that none leaves the lattice."""

_BYTES_PER_ENTRY = 16


def drop_light_states(pruned: Pruned, tol: float, budget: Budget) -> Pruned:
    """``pruned`` without states that together hold far less than a share ``tol`` of Z; itself if there are none."""
    graph = pruned.graph
    n_candidates = int(np.count_nonzero(graph.cardinalities >= tuning.FEWEST_STATES_TO_DROP))
    if not n_candidates or not graph.groups:
        return pruned
    allowance = min(tuning.DROPPED_SHARE_OF_TOL * tol, tuning.MOST_DROPPED_WEIGHT) / n_candidates
    unary = unary_logs(graph)
    if not allowance or unary.max() - unary.min() < -np.log(allowance) * tuning.LEAST_RANGE_SHARE:
        return pruned
    entries = sum(group.tables.size * group.scopes.shape[1] for group in graph.groups)
    work = 100 * prices.CALL + entries * (12 * prices.ENTRY + prices.GATHER) + len(unary) * prices.SORT
    if not budget.affords(tuning.DROPPING_WORK_MARGIN * work, _BYTES_PER_ENTRY * entries):
        return pruned
    budget.spend(work)

    # Each state's weight is bounded relative to that of its variable's best state, the anchor.
    anchors = best_states(graph.cardinalities, unary)
    weights = np.exp(np.minimum(log_ratios(graph, anchors), 0.0))
    kept = np.ones(len(unary), dtype=bool)
    for _, rows in rows_by_size(graph.cardinalities):
        if len(rows) >= tuning.FEWEST_STATES_TO_DROP:
            lightest_first = np.take_along_axis(rows, np.argsort(weights[rows], axis=0, kind="stable"), axis=0)
            dropped = _how_many_to_drop(weights[lightest_first], allowance)
            kept[lightest_first] = np.arange(len(rows))[:, None] >= dropped
    return pruned if kept.all() else without_states(pruned, kept, anchors)


def _how_many_to_drop(weights: np.ndarray, allowance: float) -> np.ndarray:
    """How many of its lightest states each variable drops, or one number for all, at a cost of ``allowance`` each.

    ``weights`` is (states, variables), and rises along the states. The cells of a lattice should stay alike, so there
    are at most two different answers. Either all variables drop as many states as they can on average, or most drop a
    larger number that they can each afford, and the few others drop what the least of them can.
    """
    costs = weights[:-_LEAST_KEPT].cumsum(axis=0)  # of dropping the lightest one, two, ... states
    affordable = (costs <= allowance).sum(axis=0)
    on_average = (costs.mean(axis=1) <= allowance).sum()
    for_most = int(np.quantile(affordable, tuning.EXCEPTIONAL_SHARE, method="lower"))
    if for_most > on_average:
        return np.where(affordable >= for_most, for_most, affordable.min())
    return np.array([on_average])
