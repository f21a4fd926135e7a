"""Covariances as the linear response of a mean-field solution to its fields."""

from collections.abc import Callable

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.core.options import Options
from ttz.engines.estimators.spins.gaussian import Gaussian
from ttz.engines.estimators.spins.system import SiteState, SpinSystem
from ttz.engines.method import Response
from ttz.models.spin import SpinModel


def gaussian_response(model: SpinModel, options: Options, budget: Budget) -> Response:
    """The exact moments of a model on the real line."""
    with budget.at_most(_left_beside_inverse(model, budget)):
        gaussian = Gaussian(model, budget)
        chi = gaussian.covariance()
    return Response(gaussian.mean, chi.diagonal().copy(), chi, np.zeros(model.n_variables), True)


def linear_response(model: SpinModel, solve: Callable[[SpinSystem], SiteState], budget: Budget) -> Response:
    """inv(diag(Lambda + 1 / s) - K) at the state that ``solve`` finds, in a form that lets a variance be zero."""
    with budget.at_most(_left_beside_inverse(model, budget)):
        system = SpinSystem(model, budget)
        state = solve(system)
    spread, reaction = np.sqrt(state.s), model.lam - state.L
    stiffness = (system.coupling_matrix(state.m) * spread * -spread[:, None]).toarray()
    np.fill_diagonal(stiffness, 1 + reaction * state.s)
    try:
        chi = np.linalg.inv(stiffness)
    except np.linalg.LinAlgError:
        raise ValueError("the solution is at a critical point, where chi is infinite. Use 'adaptive_tap'.") from None
    chi *= spread
    chi *= spread[:, None]
    return Response(state.m, state.s, chi, reaction, state.settled)


def _left_beside_inverse(model: SpinModel, budget: Budget) -> float:
    """The work that one n x n inverse leaves of the budget. Refuses if it does not fit."""
    n = model.n_variables
    budget.require(f"the {n:,} x {n:,} matrix chi", work := 4 * n**3 * prices.FLOP)
    return budget.remaining - work
