"""Naive mean field: the best independent distribution found, whose value is a proved lower bound on ln Z."""

from ttz.budget import Budget
from ttz.methods import Method
from ttz.methods.iterative import StartOptions
from ttz.methods.mean_field.tables import best_product, mean_field_beliefs
from ttz.methods.spins.gaussian import Gaussian
from ttz.methods.spins.naive import naive_state
from ttz.methods.spins.system import SpinSystem
from ttz.models.spin import SpinModel
from ttz.result import Estimate


def _solve_continuous(model: SpinModel, options: StartOptions, budget: Budget) -> Estimate:
    """On an interval the value rests on quadrature, whose error is not proved, so it is no bound."""
    if model.domain == "real":
        return Gaussian(model, budget).mean_field()
    system = SpinSystem(model)
    state = naive_state(system, options, budget)
    return Estimate(system.naive_value(state), converged=state.converged, details={"sweeps": state.sweeps})


METHOD = Method(
    "mean_field",
    StartOptions,
    lambda *call: best_product(*call)[0],
    marginals=mean_field_beliefs,
    solve_spins=_solve_continuous,
    spin_domains=("interval", "real"),
)
