"""The joint marginal of any few variables."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ttz.api.inference import Marginals, marginal_method
from ttz.api.prepared import PreparedModel, open_solver
from ttz.api.solve import make_result
from ttz.core.budget import Budget
from ttz.core.display import Displayed
from ttz.core.errstate import default_errstate
from ttz.core.proof.estimate import Estimate
from ttz.core.result import Result
from ttz.engines.solver import copy_cost
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import state_offsets
from ttz.graph.recall import with_recall
from ttz.models.checks import MAX_ARITY
from ttz.models.mrf import MRF, FactorGroup
from ttz.models.spin import SpinModel

_MOST_RUNS = 64
"""Beyond so many, a method that proves its ln Z is run once instead, with a table of ones over the variables."""
_TRIAL_SHARE = 1 / 10
"""Where there are more runs than that, each may take this share of what is left, so that they show their true cost."""


@dataclass(frozen=True, eq=False)
class JointMarginal(Displayed):
    """The answer of :func:`ttz.joint_marginal`. It carries no proof.

    Attributes
    ----------
    table : ndarray
        The probabilities, with one axis for each variable in the order given.
    converged : bool
        Whether every run of the method converged.
    result : Result
        ln Z of the model, as the first run found it.
    """

    table: np.ndarray
    converged: bool
    result: Result


@default_errstate()
def joint_marginal(
    model: MRF | SpinModel,
    variables: Sequence[Any],
    method: str = "auto",
    *,
    by_number: bool | None = None,
    **options: Any,
) -> JointMarginal:
    """The joint probabilities of some variables given the evidence, whether or not they share a factor.

    Parameters
    ----------
    model : MRF or finite SpinModel
    variables
        Distinct variables, by name or by number.
    by_number
        Whether integers are numbers or names. It is needed only where they could be either, and the two differ.
    method, **options
        As for :func:`ttz.marginals`. The limits cover all runs.

    Examples
    --------
    >>> chain = MRF([2, 2, 2], [((0, 1), [[3, 1], [1, 3]]), ((1, 2), [[3, 1], [1, 3]])])
    >>> joint_marginal(chain, [0, 2]).table.round(4)
    array([[0.3125, 0.1875],
           [0.1875, 0.3125]])
    """
    start, parsed = time.perf_counter(), marginal_method(method).parse(options)
    with open_solver(model, method, parsed, copies=1) as prepared:
        tables, solver = prepared.tables, prepared.solver
        scope = _scope(tables, variables, by_number)
        shape = tuple(tables.cardinalities[scope].tolist())
        solver.budget.require("the joint table", 0.0, 24.0 * math.prod(shape))
        free = sorted((v for v in scope if prepared.graph.cardinalities[v] > 1), key=tables.cardinalities.__getitem__)
        sizes = tables.cardinalities[free].tolist()
        runs = sum(math.prod(sizes[:k]) for k in range(max(len(sizes), 1)))
        if runs > _MOST_RUNS and solver.proves:
            table, found = _at_once(prepared, scope, start)
        else:
            table, found = _by_chain_rule(prepared, scope, free, runs)
    return JointMarginal(
        np.asarray(table), all(map(solver.met_aim, found)), make_result(found[0], method, parsed, start)
    )


def _scope(model: MRF, variables: Any, by_number: bool | None) -> list[int]:
    if (
        isinstance(variables, str | bytes)
        or not isinstance(variables, Sequence | np.ndarray)
        or getattr(variables, "ndim", 1) != 1
    ):
        raise TypeError(f"variables must be a flat list, which has an order, not a {type(variables).__name__}")
    scope = model.resolve_scope(variables, by_number=by_number)
    if len(set(scope)) < len(scope) or len(scope) > MAX_ARITY:
        raise ValueError(f"variables must be distinct, and at most {MAX_ARITY}, but are {list(variables)}")
    return scope


class _Forecast:
    """The work that the chain rule still needs, from the mean cost of its runs and the states that they left possible.

    Without zeros in the tables, every state is possible, so the number of runs is known from the start.
    """

    def __init__(self, graph: FactorGraph, free: list[int], budget: Budget) -> None:
        self._budget, self._start, self._least_cost = budget, budget.used, copy_cost(graph)[0]
        has_zeros = any(group.tables.min() == -np.inf for group in graph.groups)
        self._branching = np.where(has_zeros, 1.0, graph.cardinalities[free[:-1]])
        self._visits = np.zeros(len(self._branching))

    def note(self, depth: int, possible: int) -> None:
        """A run with ``depth`` variables fixed left so many states of the next one possible."""
        self._visits[depth] += 1
        self._branching[depth] += (possible - self._branching[depth]) / self._visits[depth]

    def require(self, done: int) -> None:
        """Refuse the other runs if they would take more than is left of the budget."""
        runs = 1 + float(np.cumprod(self._branching).sum())
        cost = max((self._budget.used - self._start) / max(done, 1), self._least_cost)
        self._budget.require(f"this joint marginal needs about {runs:,.0f} runs, and that", (runs - done) * cost)


def _by_chain_rule(
    prepared: PreparedModel, scope: list[int], free: list[int], runs: int
) -> tuple[np.ndarray, list[Estimate]]:
    """One run for each joint state of the first k ``free`` variables gives the next one's conditional marginal."""
    model, solver = prepared.tables, prepared.solver
    table = np.zeros(model.cardinalities[scope])
    found: list[Estimate] = []
    waiting: list[tuple[dict[int, int], float]] = [({}, 1.0)]
    forecast = _Forecast(prepared.graph, free, solver.budget)
    while waiting:
        given, probability = waiting.pop()
        solver.require_time("this joint marginal", len(found), runs)
        if runs > _MOST_RUNS:
            forecast.require(len(found))
        graph = prepared.graph
        if given:
            [graph] = with_recall(graph.plans, [FactorGraph.from_model(model.with_evidence(given, by_number=True))])
        beliefs = solver.beliefs(graph, _TRIAL_SHARE if runs > _MOST_RUNS else 1 / (runs - len(found)))
        if given and beliefs.estimate.upper == -math.inf:
            continue
        prepared.check(beliefs.estimate)
        found.append(beliefs.estimate)
        cell = tuple(slice(None) if v in free[-1:] else (model.evidence | given).get(v, 0) for v in scope)
        if not free:
            table[cell] = 1.0
            continue
        v, offsets = free[len(given)], state_offsets(graph.cardinalities)
        own = probability * beliefs.variables[offsets[v] : offsets[v + 1]]
        if v == free[-1]:
            table[cell] = own
        else:
            forecast.note(len(given), int(np.count_nonzero(own)))
            waiting += [(given | {v: state}, own[state]) for state in np.flatnonzero(own).tolist()]
    if not table.any():
        prepared.check(Estimate(-math.inf))
    return table / table.sum(), found


def _at_once(prepared: PreparedModel, scope: list[int], start: float) -> tuple[np.ndarray, list[Estimate]]:
    model, solver = prepared.tables, prepared.solver
    ones = np.full((1, *model.cardinalities[scope]), 0.0 if model.log else 1.0)
    groups = [*model.groups, FactorGroup(np.array([scope]), ones, np.array([model.n_factors]))]
    wider = MRF.from_groups(
        model.cardinalities, groups, log=model.log, log_error=model.log_error, evidence=model.evidence, copy=False
    )
    graph = FactorGraph.from_model(wider)
    beliefs = solver.beliefs(graph, 1.0)
    prepared.check(beliefs.estimate)
    result = make_result(beliefs.estimate, solver.method.name, solver.options, start)
    return Marginals(wider, graph, beliefs, result).factors[model.n_factors], [beliefs.estimate]
