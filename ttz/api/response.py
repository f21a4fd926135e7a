"""Means, variances and covariances: by susceptibility propagation, or from the marginals of any method."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ttz.api.graphs import open_graph
from ttz.api.inference import marginal_method
from ttz.api.methods import get_method
from ttz.api.prepared import open_solver
from ttz.api.solve import check_fit, check_model
from ttz.core import prices
from ttz.core.budget import Budget, BudgetError, open_budget
from ttz.core.display import Displayed
from ttz.core.errstate import default_errstate
from ttz.core.options import Options
from ttz.engines.estimators.refusals import require_memory
from ttz.engines.estimators.spins.binary import BinarySpins
from ttz.engines.estimators.spins.response import gaussian_response
from ttz.engines.method import Method, Response
from ttz.engines.observables.covariances import covariances
from ttz.graph.proof.states import state_offsets
from ttz.models.mrf import MRF
from ttz.models.spin import SpinModel

_ACCURATE_SHARE = 0.8
"""``"auto"`` gives this share of the budget to the marginals, and keeps the rest for adaptive TAP."""
_FALLBACK_STEP_TOL = 1e-4
"""Where adaptive TAP then stops. Its own error is far larger, and near a lattice's critical point more digits take
about three times as long (measured on a 20 x 20 grid)."""


@dataclass(frozen=True)
class Susceptibility(Displayed):
    """The answer of :func:`ttz.susceptibility`. All figures are estimates.

    Attributes
    ----------
    means, variances : ndarray, shape (n,)
        Those of each variable's own distribution.
    chi : ndarray, shape (n, n)
        The covariances. The diagonal equals ``variances``, except under ``"mean_field"`` and ``"tap"``.
    reaction : ndarray, shape (n,)
        The Onsager terms Lambda in ``chi = inv(diag(Lambda + 1 / variances) - J)`` of the two TAP methods; else zero.
    converged : bool
        Whether the iteration settled, or every run of the method converged. Under ``"auto"`` it says that the
        figures are accurate.
    """

    means: np.ndarray
    variances: np.ndarray
    chi: np.ndarray
    reaction: np.ndarray
    converged: bool


@default_errstate()
def susceptibility(model: MRF | SpinModel, method: str = "auto", **options: Any) -> Susceptibility:
    """Estimate the variables' means and covariances.

    Parameters
    ----------
    model : SpinModel or MRF
        The states of an MRF's variable have the values of their labels, if those are numbers. Otherwise states 0 and
        1 count as spins -1 and +1. An observed variable has variance 0.
    method : {"auto", "exact", "tt", "bp", "adaptive_tap", "mean_field", "tap"}
        The first four are as accurate as their marginals, which they find once, and again for each variable and each
        of its values but one. Where that is out of reach, ``"auto"`` gives the answer of ``"adaptive_tap"``, with
        ``converged=False``. The last three are improved susceptibility propagation (Yasuda and Tanaka), and the plain
        one at the naive and the TAP solution; they need positive tables.
    **options
        As for that method in :func:`ttz.partition_function`. The limits cover all runs.

    Raises
    ------
    ValueError
        If the states have no values, or the plain response is infinite.
    BudgetError
        If three n x n matrices do not fit in ``memory_limit``, or the work does not fit the budget.

    Examples
    --------
    >>> pair = SpinModel([0.0, 0.0], {(0, 1): 0.5})
    >>> susceptibility(pair).chi.round(3)
    array([[1.   , 0.462],
           [0.462, 1.   ]])
    >>> susceptibility(pair, "adaptive_tap").chi.round(3)
    array([[1.   , 0.414],
           [0.414, 1.   ]])
    >>> susceptibility(pair, "mean_field").chi.round(3)
    array([[1.333, 0.667],
           [0.667, 1.333]])
    """
    chosen = marginal_method(method)
    check_model(model)
    parsed, n = chosen.parse(options), model.n_variables
    job, advice = f"the {n:,} x {n:,} matrix chi", "Use ttz.marginals for the means alone"
    require_memory(3 * 8 * n * n, Budget(parsed), job, advice)
    if isinstance(model, SpinModel) and model.domain != "finite":
        if method == "auto" and model.domain == "interval":
            with open_budget(parsed, n) as budget:
                return _by_adaptive_tap(model, budget)
        check_fit(model, chosen)
    elif chosen.response is None:
        return _by_marginals(model, method, parsed)
    with open_budget(parsed, n) as budget:
        return _by_linear_response(model, chosen, parsed, budget)


def _state_values(model: MRF) -> np.ndarray:
    """The value of each state, one variable after another."""
    values: list[float] = []
    for v, count in enumerate(model.cardinalities.tolist()):
        own: list[float] = []
        with suppress(TypeError, ValueError, OverflowError):
            own = [float(label) for label in model.state_labels[v]]  # type: ignore[arg-type, index]
        if not (len(set(own)) == count and all(map(math.isfinite, own))):
            if count > 2:
                raise ValueError(
                    f"variable {v} has {count} states, which have no numeric values. Give the model numbers as "
                    "state_labels, write it as a ttz.SpinModel, or use ttz.marginals."
                )
            own = [-1.0, 1.0][:count]
        values += own
    return np.array(values)


def _by_marginals(model: MRF | SpinModel, method: str, options: Options) -> Susceptibility:
    n = model.n_variables
    with open_solver(model, method, options, copies=0) as prepared:
        tables, budget = prepared.tables, prepared.solver.budget
        possible = np.ones(tables.cardinalities.sum(), dtype=bool)
        offsets = state_offsets(tables.cardinalities)
        for v, state in tables.evidence.items():
            possible[offsets[v] : offsets[v + 1]] = np.arange(tables.cardinalities[v]) == state
        values, share = _state_values(tables)[possible], _ACCURATE_SHARE if method == "auto" else 1.0
        try:
            with budget.holding(16 * n * n), budget.at_most(share * budget.remaining):
                means, chi, converged = covariances(prepared.graph, values, prepared.solver, prepared.check)
        except BudgetError:
            if method == "auto":
                with suppress(ValueError):  # it takes neither zeros nor tables with more than two states
                    return _by_adaptive_tap(model, budget)
            raise
    return Susceptibility(means, chi.diagonal().copy(), chi, np.zeros(n), converged)


def _by_adaptive_tap(model: MRF | SpinModel, budget: Budget) -> Susceptibility:
    """What ``"auto"`` gives where no accurate answer is in reach."""
    method = get_method("adaptive_tap")
    return replace(
        _by_linear_response(model, method, method.parse({"step_tol": _FALLBACK_STEP_TOL}), budget), converged=False
    )


def _by_linear_response(model: MRF | SpinModel, method: Method, options: Options, budget: Budget) -> Susceptibility:
    """A method without a response of its own comes here only with a Gaussian model, which has a closed form."""
    n, respond = model.n_variables, method.response or gaussian_response
    budget.require(f"the {n:,} x {n:,} matrix chi", work := 15 * n * n * prices.ENTRY)
    with budget.at_most(budget.remaining - work):
        if isinstance(model, SpinModel):
            return Susceptibility(*respond(model, options, budget))
        values = _state_values(model)
        with open_graph(model, budget) as (_, graph):
            spins = BinarySpins(graph, method.name, budget)
        if spins.constant == -np.inf:
            raise ValueError("the model has no distribution: Z is 0, since its zeros or evidence rule out every state")
        ends = []
        for states in (np.zeros(n, dtype=np.int64), spins.pruned.graph.cardinalities - 1):
            states = spins.pruned.original_states(states)
            states[list(model.evidence)] = list(model.evidence.values())
            ends.append(values[state_offsets(model.cardinalities)[:-1] + states])
        return _in_values(respond(spins.model, options, budget), spins.free, *ends)


def _in_values(found: Response, free: np.ndarray, down: np.ndarray, up: np.ndarray) -> Susceptibility:
    """From the spins of the ``free`` variables to all variables, whose values at -1 and +1 are ``down`` and ``up``."""
    n, means, unit = len(down), (down + up) / 2, (up - down)[free] / 2
    variances, reaction, chi = np.zeros(n), np.zeros(n), found.chi
    means[free] += unit * found.means
    variances[free], reaction[free] = unit**2 * found.variances, found.reaction / unit**2
    chi *= unit
    chi *= unit[:, None]
    if len(free) < n:
        chi = np.zeros((n, n))
        chi[np.ix_(free, free)] = found.chi
    return Susceptibility(means, variances, chi, reaction, found.converged)
