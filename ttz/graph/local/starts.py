"""Starting points for a local search over states or independent distributions."""

from collections.abc import Iterator

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.graph.distributions import normalised, point_masses, unary_logs
from ttz.graph.local.fields import LocalFields
from ttz.graph.local.messages import belief_propagation, sweep_work
from ttz.graph.proof.factor_graph import FactorGraph

_MESSAGE_SWEEPS, _COOLING_SWEEPS, _CHAINS = 50, 200, 7
_LAST_PENALTY = 10.0
"""The nats that a zero costs at the end of cooling."""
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
            masses = _cooled_states(graph, fields, count, min(max_sweeps, _COOLING_SWEEPS), budget)
        yield from masses.T


def _cooled_states(graph: FactorGraph, fields: LocalFields, count: int, sweeps: int, budget: Budget) -> np.ndarray:
    """Point masses after greedy sweeps under fading noise. They take too little time to repay loading the compiler."""
    sizes = graph.cardinalities
    q = point_masses(sizes, budget.rng.integers(sizes[:, None], size=(len(sizes), count)))[fields.order]
    work = fields.sweep_work(count) + 3 * q.size * prices.FUNCTION
    hottest = max([2.0, *(float(np.ptp(block.log_weights(q), axis=0).mean()) for block in fields.blocks)])
    for progress in np.linspace(0.0, 1.0, max(min(sweeps, int(budget.remaining / work)), 1)):
        for block in fields.blocks:
            logs = block.log_weights(q) / hottest ** (1 - progress)
            if fields.has_zeros:
                logs -= _LAST_PENALTY * progress * block.violations(q)
            chosen = (logs + budget.rng.gumbel(size=logs.shape)).argmax(axis=0)
            block.of(q)[...] = chosen == np.arange(block.size)[:, None, None]
        budget.spend(work)
    return q[fields.place]
