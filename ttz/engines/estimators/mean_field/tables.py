"""Naive mean field on any tables: coordinate ascent from several starts, then on from the best."""

import math
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ttz.core import prices
from ttz.core.budget import GRACE_WORK, Budget
from ttz.core.proof.estimate import Estimate
from ttz.engines.estimators.iterative import TRIAL_SWEEPS, TRIAL_TOL, StartOptions
from ttz.engines.estimators.proof.mean_field import proved_lower_bound
from ttz.graph.distributions import point_masses, product_tables, softmax
from ttz.graph.local.ascent import ascend, mean_field_values
from ttz.graph.local.fields import LocalFields, setup_cost
from ttz.graph.local.starts import batch_size, default_starts, starting_points
from ttz.graph.montecarlo.search import GoodStates
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph
from ttz.graph.proof.states import best_states
from ttz.graph.reduce.steering.allowed import search_allowed_state

_PENALTIES = np.geomspace(1.0, 1e4, 30)


def mean_field_beliefs(graph: FactorGraph, options: StartOptions, budget: Budget) -> Beliefs:
    """The best independent distribution found, with its bound."""
    entries = sum(group.tables.size for group in graph.groups)
    budget.require("holding the factors' marginals", 0.0, 8 * entries)
    with budget.at_most(budget.remaining - 2 * entries * prices.GATHER):
        estimate, q = best_product(graph, options, budget)
    budget.spend(2 * entries * prices.GATHER)
    return Beliefs(estimate, q, product_tables(graph, q))


@dataclass
class _Ascent:
    """A distribution in the graph's rows, its value, and how far the sweeps have taken it."""

    q: np.ndarray
    value: float
    sweeps: int = 0
    step: float = math.inf


def best_product(
    graph: FactorGraph, options: StartOptions, budget: Budget, states: GoodStates | None = None
) -> tuple[Estimate, np.ndarray]:
    """The proved bound and the probabilities of the best start, run until it settles.

    The best of ``states`` is one more start. Without them, and unless the number of starts is given, a short search
    looks for one on a cold model.
    """
    work, memory = setup_cost(graph)
    with budget.at_most(budget.remaining - _proof_work(graph)):
        if budget.affords(work - GRACE_WORK, memory + 64 * graph.cardinalities.sum()):
            with budget.holding(memory / 2):
                best, starts, impossible = _with_sweeps(graph, options, budget, states)
        else:
            best, starts, impossible = _without_sweeps(graph, budget)
    details = {"sweeps": best.sweeps, "starts": starts}
    if impossible or graph.constant == -math.inf:
        return Estimate(-math.inf, upper=-math.inf, converged=True, details=details), best.q
    proved = _prove(graph, best.q, budget)
    lower = graph.lift(Estimate(proved, proved)).lower
    converged = bool(best.step <= options.step_tol) and lower > -math.inf
    return Estimate(lower, lower, converged=converged, details=details), best.q


def _proof_work(graph: FactorGraph) -> float:
    tables = sum(8 * group.tables.size * prices.ENTRY + 4 * group.scopes.size * prices.GATHER for group in graph.groups)
    return tables + (graph.n_factors + 2 * graph.n_variables) * prices.STEP / 2 + 40 * len(graph.groups) * prices.CALL


def _prove(graph: FactorGraph, q: np.ndarray, budget: Budget) -> float:
    budget.spend(_proof_work(graph))
    return proved_lower_bound(graph, q)


def _with_sweeps(
    graph: FactorGraph, options: StartOptions, budget: Budget, states: GoodStates | None
) -> tuple[_Ascent, int, bool]:
    """The best start, run on; the number of starts; and whether Z = 0 was proved."""
    fields = LocalFields(graph)
    budget.spend(fields.setup_work)
    wanted = options.starts or default_starts(fields.column_work)
    best, starts, impossible = _best_start(graph, fields, wanted, options, budget)
    if states is None and options.starts is None and starts:
        states = GoodStates(graph)
        if states.could_outweigh(graph.constant + best.value):
            states.search_briefly(budget.work, budget)
    if states is not None and states.best is not None and not budget.exhausted:
        q = point_masses(graph.cardinalities, states.best[:, None])
        best, starts = max(best, _raced(graph, fields, q[fields.order], options, budget), key=_value), starts + 1
    if starts and best.step > options.step_tol:
        q = best.q[fields.order, None]
        done, step = ascend(fields, q, options.sweep_limit - best.sweeps, options.step_tol, budget)
        best = _Ascent(q[fields.place, 0], best.value, best.sweeps + done, step)
    if starts < wanted and not fields.has_zeros:  # the uniform start alone may stand still on a minimum
        best.step = math.inf
    return best, starts, impossible


def _best_start(
    graph: FactorGraph, fields: LocalFields, count: int, options: StartOptions, budget: Budget
) -> tuple[_Ascent, int, bool]:
    """The best of ``count`` starts after a short run of each."""
    points = islice(starting_points(graph, fields, budget, options.sweep_limit), count)
    best, starts = _Ascent(np.zeros(len(fields.order)), -math.inf), 0
    while batch := list(islice(points, batch_size(fields, budget))):
        q = np.column_stack(batch)[fields.order]
        if fields.has_zeros:
            q, impossible = _allowed_starts(graph, fields, q, budget)
            if not q.shape[1]:
                return best, starts, impossible
        starts += q.shape[1]
        best = max(best, _raced(graph, fields, q, options, budget), key=_value)
    return best, starts, False


def _raced(graph: FactorGraph, fields: LocalFields, q: np.ndarray, options: StartOptions, budget: Budget) -> _Ascent:
    """The best column of ``q`` after a short run."""
    with budget.at_most(budget.remaining / 2):
        done, step = ascend(fields, q, min(options.sweep_limit, TRIAL_SWEEPS), max(options.step_tol, TRIAL_TOL), budget)
    columns = q[fields.place].T
    values = mean_field_values(fields, q, budget) if fields.moderate else [_prove(graph, c, budget) for c in columns]
    return _Ascent(columns[np.argmax(values)].copy(), max(values), done, step)


def _value(ascent: _Ascent) -> float:
    return ascent.value


def _without_sweeps(graph: FactorGraph, budget: Budget) -> tuple[_Ascent, int, bool]:
    """Where the limits allow no sweep: the uniform distribution, or an allowed state if there are zeros."""
    sizes = graph.cardinalities
    if all(group.tables.min() > -np.inf for group in graph.groups):
        return _Ascent(np.repeat(1 / sizes, sizes), 0.0), 1, False
    search = search_allowed_state(graph, budget)
    state = np.zeros(len(sizes), dtype=np.int64) if search.state is None else search.state
    return _Ascent(point_masses(sizes, state[:, None])[:, 0], 0.0), 1, search.impossible


def _allowed_starts(graph: FactorGraph, fields: LocalFields, q: np.ndarray, budget: Budget) -> tuple[np.ndarray, bool]:
    """Point masses on allowed states near the columns of ``q``, and whether Z = 0 was proved.

    Sweeps with a rising price on zeros lead each column to a likely state; a search repairs what it still violates.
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
