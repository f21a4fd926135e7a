"""Naive mean field on any tables: coordinate ascent from several starts, then on from the best."""

import math
from itertools import islice

import numpy as np

from ttz.budget import Budget
from ttz.graph.allowed import search_allowed_state
from ttz.graph.factor_graph import Beliefs, FactorGraph
from ttz.graph.fields import LocalFields
from ttz.graph.starts import default_starts, starting_points
from ttz.graph.states import (
    best_states,
    point_masses,
    product_tables,
    softmax,
)
from ttz.methods.iterative import RACE_SWEEPS, RACE_TOL, StartOptions
from ttz.methods.mean_field.bound import proved_lower_bound
from ttz.result import Estimate

_PENALTIES = np.geomspace(1.0, 1e4, 30)


def mean_field_beliefs(graph: FactorGraph, options: StartOptions, budget: Budget) -> Beliefs:
    """The best independent distribution found, with its bound."""
    estimate, q = best_product(graph, options, budget)
    return Beliefs(estimate, q, product_tables(graph, q))


def best_product(graph: FactorGraph, options: StartOptions, budget: Budget) -> tuple[Estimate, np.ndarray]:
    """The proved bound and the probabilities of the best start, run until it settles."""
    fields = LocalFields(graph)
    budget.spend(fields.setup_work)
    count = options.starts or default_starts(fields.column_work)
    points = islice(starting_points(graph, fields, budget, options.sweep_limit), count)
    lower, best, sweeps, step, tried = -math.inf, np.zeros(len(fields.order)), 0, math.inf, 0
    while (tried == 0 or not budget.exhausted) and (
        batch := list(islice(points, fields.columns_within(budget.memory)))
    ):
        q = np.column_stack(batch)[fields.order]
        if fields.has_zeros:
            q, impossible = _allowed_starts(graph, fields, q, budget)
            if impossible:
                return Estimate(-math.inf, upper=-math.inf, converged=True), best
            if not q.shape[1]:
                break
        tried += q.shape[1]
        with budget.at_most(budget.remaining / 2):
            done, steps = _ascend(
                fields, q, min(options.sweep_limit, RACE_SWEEPS), max(options.step_tol, RACE_TOL), budget
            )
        for column, last_step in zip(q.T, steps, strict=True):
            bound = proved_lower_bound(graph, column[fields.place])
            budget.spend(5 * fields.sweep_work(1))
            if bound > lower:
                lower, best, sweeps, step = bound, column.copy(), done, last_step
    if tried and step > options.step_tol:
        done, (last_step,) = _ascend(fields, best[:, None], options.sweep_limit - sweeps, options.step_tol, budget)
        if done:
            lower, sweeps, step = max(lower, proved_lower_bound(graph, best[fields.place])), sweeps + done, last_step
    details = {"sweeps": sweeps, "starts": tried}
    lower = graph.lift(Estimate(lower, lower)).lower
    upper = -math.inf if graph.constant == -math.inf else math.inf
    return Estimate(lower, lower, upper, bool(step <= options.step_tol), details), best[fields.place]


def _ascend(fields: LocalFields, q: np.ndarray, limit: int, tol: float, budget: Budget) -> tuple[int, np.ndarray]:
    """Sweep ``q`` in place, never onto a zero. Returns the sweeps made and each column's last step."""
    # Products of small probabilities underflow, so zeros are looked for with the supports themselves.
    support = (q > 0).astype(float) if fields.has_zeros else q
    steps, sweeps = np.full(q.shape[1], math.inf), 0
    while sweeps < limit and steps.max() > tol and not budget.exhausted:
        steps[:] = 0.0
        for block in fields.blocks:
            logs = block.log_weights(q)
            if fields.has_zeros:
                logs[block.violations(support) > 0] = -np.inf
            new, old = softmax(logs), block.of(q)
            old -= new
            np.maximum(steps, np.abs(old, out=old).max(axis=0).max(axis=0), out=steps)
            old[...] = new
            if fields.has_zeros:
                block.of(support)[...] = new > 0
        sweeps += 1
        budget.spend(fields.sweep_work(q.shape[1]))
    return sweeps, steps


def _allowed_starts(graph: FactorGraph, fields: LocalFields, q: np.ndarray, budget: Budget) -> tuple[np.ndarray, bool]:
    """Point masses on allowed states near the columns of ``q``, and whether Z = 0 was proved.

    Sweeps with a rising price on zeros lead each column to a likely state; a search mends what it still violates.
    """
    with budget.at_most(budget.remaining / 8):
        for penalty in _PENALTIES:
            if budget.exhausted:
                break
            for block in fields.blocks:
                block.of(q)[...] = softmax(block.log_weights(q) - penalty * block.violations(q))
            budget.spend(fields.sweep_work(q.shape[1]))
    states: list[np.ndarray] = []
    for hint in best_states(graph.cardinalities, q[fields.place]).T:
        with budget.at_most(budget.remaining / (32 if states else 1.25)):
            search = search_allowed_state(graph, budget, hint)
        if search.state is None:
            break
        states.append(search.state)
    found = np.array(states, dtype=np.int64).reshape(len(states), graph.n_variables).T
    return point_masses(graph.cardinalities, found)[fields.order], search.impossible
