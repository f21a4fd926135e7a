"""Starting points for a local search over states or independent distributions."""

from collections.abc import Iterator

import numpy as np

from ttz.core.budget import Budget
from ttz.graph.distributions import normalised, point_masses, unary_logs
from ttz.graph.local.annealing import anneal
from ttz.graph.local.fields import LocalFields
from ttz.graph.local.messages import belief_propagation, sweep_work
from ttz.graph.proof.factor_graph import FactorGraph

_MESSAGE_SWEEPS, _COOLING_SWEEPS, _CHAINS = 50, 200, 7
_SWEEP_SHARE = 0.02
"""The nominal seconds that a sweep of all default starts should take."""


def default_starts(work: float) -> int:
    """How many starts to make, where each adds ``work`` nominal seconds to a sweep."""
    return int(min(max(_SWEEP_SHARE / max(work, 1e-9), 4), 12))


def batch_size(fields: LocalFields, budget: Budget) -> int:
    """How many starts to run side by side, so that they fit in memory and the budget covers some sweeps of them."""
    return max(min(fields.columns_within(budget.memory), int(budget.remaining / 20 / fields.column_work), 256), 1)


def starting_points(
    graph: FactorGraph, fields: LocalFields, budget: Budget, max_sweeps: int = _COOLING_SWEEPS
) -> Iterator[np.ndarray]:
    """The uniform distribution; then, while the budget lasts, ordered, unary, message-passing and annealed ones."""
    points = _endless_points(graph, fields, budget, max_sweeps)
    yield next(points)
    while not budget.exhausted:
        yield next(points)


def _endless_points(graph: FactorGraph, fields: LocalFields, budget: Budget, max_sweeps: int) -> Iterator[np.ndarray]:
    sizes = graph.cardinalities
    yield np.repeat(1 / sizes, sizes)
    yield point_masses(sizes, sizes[:, None] - 1)[:, 0]
    yield normalised(sizes, unary_logs(graph))
    if budget.affords(32 * sweep_work(graph), 5 * sum(group.tables.nbytes for group in graph.groups)):
        with budget.at_most(budget.remaining / 8):
            sweeps = min(1 + max_sweeps // 4, _MESSAGE_SWEEPS)
            logs = belief_propagation(graph, budget, max_sweeps=sweeps, step_tol=1e-3).log_beliefs
        yield normalised(sizes, logs)
    yield point_masses(sizes, np.zeros((len(sizes), 1), dtype=np.int64))[:, 0]
    while True:
        with budget.at_most(budget.remaining / 8):
            count = min(_CHAINS, batch_size(fields, budget))
            masses = anneal(graph, fields, count, min(max_sweeps, _COOLING_SWEEPS), budget).masses
        yield from masses.T
