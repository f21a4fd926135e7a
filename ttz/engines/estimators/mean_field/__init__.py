"""Naive mean field: the best independent distribution found, whose value is a proved lower bound on ln Z."""

from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate
from ttz.engines.estimators.iterative import StartOptions
from ttz.engines.estimators.mean_field.tables import best_product, mean_field_beliefs
from ttz.engines.estimators.spins.gaussian import Gaussian
from ttz.engines.estimators.spins.naive import naive_state
from ttz.engines.estimators.spins.response import gaussian_response, linear_response
from ttz.engines.estimators.spins.system import SpinSystem
from ttz.engines.method import Method, Response
from ttz.models.spin import SpinModel


def _solve_continuous(model: SpinModel, options: StartOptions, budget: Budget) -> Estimate:
    """On an interval the value rests on quadrature, whose error is not proved, so it is no bound."""
    if model.domain == "real":
        return Gaussian(model, budget).mean_field()
    system = SpinSystem(model, budget)
    state = naive_state(system, options, budget)
    return Estimate(system.naive_value(state), converged=state.settled, details={"sweeps": state.sweeps})


def _response(model: SpinModel, options: StartOptions, budget: Budget) -> Response:
    if model.domain == "real":
        return gaussian_response(model, options, budget)._replace(variances=1 / model.lam)
    return linear_response(model, lambda system: naive_state(system, options, budget), budget)


METHOD = Method(
    "mean_field",
    StartOptions,
    lambda *call: best_product(*call)[0],
    marginals=mean_field_beliefs,
    solve_spins=_solve_continuous,
    spin_domains=("interval", "real"),
    response=_response,
)
