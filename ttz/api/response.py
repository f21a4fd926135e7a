"""Means, variances and covariances: by susceptibility propagation, or from the marginals of any method."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ttz.api.graphs import open_graph
from ttz.api.methods import get_method
from ttz.api.repeats import open_repeats
from ttz.api.solve import check_fit, check_model
from ttz.core import prices
from ttz.core.budget import Budget, open_budget
from ttz.core.display import Displayed
from ttz.core.errstate import default_errstate
from ttz.core.options import Options
from ttz.engines.estimators.adaptive_tap import solve_adaptive_tap
from ttz.engines.estimators.iterative import StartOptions
from ttz.engines.estimators.refusals import require_memory
from ttz.engines.estimators.spins.binary import BinarySpins
from ttz.engines.estimators.spins.gaussian import Gaussian
from ttz.engines.estimators.spins.naive import naive_state
from ttz.engines.estimators.spins.system import SiteState, SpinSystem
from ttz.engines.estimators.tap import solve_tap
from ttz.engines.observables.covariances import covariances
from ttz.models.mrf import MRF
from ttz.models.spin import SpinModel

_LINEAR_RESPONSE = ("adaptive_tap", "tap", "mean_field")
_BY_MARGINALS = ("auto", "exact", "tt", "bp")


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
        Whether the iteration settled, or every run of the method converged.
    """

    means: np.ndarray
    variances: np.ndarray
    chi: np.ndarray
    reaction: np.ndarray
    converged: bool


@default_errstate()
def susceptibility(model: MRF | SpinModel, method: str = "adaptive_tap", **options: Any) -> Susceptibility:
    """Estimate the variables' means and covariances.

    Parameters
    ----------
    model : SpinModel, or MRF with binary tables
        States 0 and 1 of an MRF count as spins -1 and +1. An observed variable has variance 0.
    method : {"adaptive_tap", "mean_field", "tap", "auto", "exact", "tt", "bp"}
        The first three are improved susceptibility propagation (Yasuda and Tanaka), and the plain one at the naive
        and the TAP solution; they need positive tables. The others are as accurate as their marginals, which they
        find once, and again for each variable and each of its values but one.
    **options
        As for that method in :func:`ttz.partition_function`. The limits cover all runs.

    Raises
    ------
    ValueError
        If the model does not convert to spins, or the plain response is infinite.
    BudgetError
        If three n x n matrices do not fit in ``memory_limit``, or the work does not fit the budget.

    Examples
    --------
    >>> pair = SpinModel([0.0, 0.0], {(0, 1): 0.5})
    >>> susceptibility(pair).chi.round(3)
    array([[1.   , 0.414],
           [0.414, 1.   ]])
    >>> susceptibility(pair, "mean_field").chi.round(3)
    array([[1.333, 0.667],
           [0.667, 1.333]])
    >>> susceptibility(pair, "auto").chi.round(3)
    array([[1.   , 0.462],
           [0.462, 1.   ]])
    """
    if method not in _LINEAR_RESPONSE + _BY_MARGINALS:
        raise ValueError(
            f"unknown method {method!r} for susceptibility. Choose 'adaptive_tap' for improved susceptibility "
            "propagation, 'mean_field' for the plain one, 'tap' for the plain one at the TAP solution, or one of "
            f"{', '.join(map(repr, _BY_MARGINALS))} for the response of its marginals."
        )
    check_model(model)
    parsed, n = get_method(method).parse(options), model.n_variables
    job, advice = f"the {n:,} x {n:,} matrix chi", "Use ttz.marginals for the means alone"
    require_memory(3 * 8 * n * n, Budget(parsed), job, advice)
    if isinstance(model, SpinModel):
        check_fit(model, get_method(method))
    elif model.cardinalities.max(initial=0) > 2:
        raise ValueError(
            f"variable {model.cardinalities.argmax()} has {model.cardinalities.max()} states, which have no "
            "numeric values. Write the model as a ttz.SpinModel, or use ttz.marginals."
        )
    if method in _BY_MARGINALS and (isinstance(model, MRF) or model.domain == "finite"):
        return _by_marginals(model, method, parsed)
    with open_budget(parsed, n) as budget:
        cubes = 0 if method == "adaptive_tap" else 4 * n**3 * prices.FLOP
        budget.require(job, work := cubes + 15 * n * n * prices.ENTRY)
        with budget.at_most(budget.remaining - work):
            if isinstance(model, SpinModel):
                return _respond(model, method, parsed, budget)
            with open_graph(model, budget) as (_, graph):
                spins = BinarySpins(graph, method, budget)
            if spins.constant == -np.inf:
                raise ValueError(
                    "the model has no distribution: Z is 0, since its zeros or evidence rule out every state"
                )
            states = spins.pruned.original_states(np.zeros(n, dtype=np.int64))
            states[list(model.evidence)] = list(model.evidence.values())
            return _with_fixed(_respond(spins.model, method, parsed, budget), spins.free, 2.0 * states - 1)


def _by_marginals(model: MRF | SpinModel, method: str, options: Options) -> Susceptibility:
    values = np.array(model.values if isinstance(model, SpinModel) else (-1.0, 1.0))
    with (
        open_repeats(model, method, options, copies=0) as repeats,
        repeats.solves.budget.holding(16 * model.n_variables**2),
    ):
        means, chi, converged = covariances(repeats.graph, values, repeats.solves, repeats.check)
    found = Susceptibility(means, chi.diagonal().copy(), chi, np.zeros(len(means)), converged)
    fixed, evidence = np.full(model.n_variables, values[0]), repeats.tables.evidence
    fixed[list(evidence)] = values[list(evidence.values())]
    return _with_fixed(found, np.flatnonzero(repeats.graph.cardinalities > 1), fixed)


def _respond(model: SpinModel, method: str, options: Options, budget: Budget) -> Susceptibility:
    n = model.n_variables
    if model.domain == "real" and method != "adaptive_tap":
        gaussian = Gaussian(model, budget)
        chi = gaussian.covariance()
        variances = 1 / model.lam if method == "mean_field" else chi.diagonal().copy()
        return Susceptibility(gaussian.mean, variances, chi, np.zeros(n), True)
    assert isinstance(options, StartOptions)
    if method == "adaptive_tap":
        solution = solve_adaptive_tap(model, options, budget)
        state, chi = solution.state, solution.covariances(np.arange(n)[:, None], np.arange(n))
    else:
        system = SpinSystem(model, budget)
        state = solve_tap(model, options, budget).state if method == "tap" else naive_state(system, options, budget)
        chi = _linear_response(system, state)
    return Susceptibility(state.m, state.s, chi, model.lam - state.L, state.settled)


def _linear_response(system: SpinSystem, state: SiteState) -> np.ndarray:
    """inv(diag(Lambda + 1 / s) - K), in a form that lets a variance be zero."""
    spread = np.sqrt(state.s)
    stiffness = (system.coupling_matrix(state.m) * spread * -spread[:, None]).toarray()
    np.fill_diagonal(stiffness, 1 + (system.model.lam - state.L) * state.s)
    try:
        chi = np.linalg.inv(stiffness)
    except np.linalg.LinAlgError:
        raise ValueError("the solution is at a critical point, where chi is infinite. Use 'adaptive_tap'.") from None
    chi *= spread
    chi *= spread[:, None]
    return chi


def _with_fixed(found: Susceptibility, free: np.ndarray, means: np.ndarray) -> Susceptibility:
    """Put back the variables that evidence or zeros fix, whose values are in ``means``."""
    n = len(means)
    if len(free) == n:
        return found
    variances, reaction, chi = np.zeros(n), np.zeros(n), np.zeros((n, n))
    means[free], variances[free], reaction[free] = found.means, found.variances, found.reaction
    chi[np.ix_(free, free)] = found.chi
    return Susceptibility(means, variances, chi, reaction, found.converged)
