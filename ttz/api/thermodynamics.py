"""ln Z, energy, entropy and heat capacity over a range of temperatures."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ttz.api.methods import METHODS, get_method
from ttz.api.prepared import open_solver
from ttz.core import prices
from ttz.core.display import DisplayedInColumns
from ttz.core.errstate import default_errstate
from ttz.core.proof.estimate import Estimate
from ttz.engines.observables.thermodynamics import Curve
from ttz.engines.solver import Solver, copy_cost
from ttz.graph.proof.factor_graph import largest_magnitudes
from ttz.models.checks import MAX_LOG_WEIGHT
from ttz.models.couplings import finite_array
from ttz.models.mrf import MRF
from ttz.models.spin import SpinModel

_FINE = 1e-8
"""The error that a sweep aims at where its values are to be differenced."""


@dataclass(frozen=True, eq=False)
class Thermodynamics(DisplayedInColumns):
    """The answer of :func:`ttz.thermodynamics`. Each field is an array of the shape of ``betas``.

    Attributes
    ----------
    betas
    log_z, energy, entropy
        Estimates of ln Z, of the mean energy E, and of ln Z + beta E.
    log_z_lower, log_z_upper, energy_lower, energy_upper, entropy_lower, entropy_upper
        Their proved bounds.
    heat_capacity
        An estimate of beta**2 times the variance of the energy. Nothing is proved of it.
    heat_capacity_error
        An estimate of its error, which is no guarantee.
    converged
        Whether the run for ln Z converged, ``heat_capacity_error`` is below 0.1% or 1e-6, and the estimated error of
        the energy is below 0.1%.
    """

    betas: np.ndarray
    log_z: np.ndarray
    log_z_lower: np.ndarray
    log_z_upper: np.ndarray
    energy: np.ndarray
    energy_lower: np.ndarray
    energy_upper: np.ndarray
    entropy: np.ndarray
    entropy_lower: np.ndarray
    entropy_upper: np.ndarray
    heat_capacity: np.ndarray
    heat_capacity_error: np.ndarray
    converged: np.ndarray


@default_errstate()
def thermodynamics(model: MRF | SpinModel, betas: ArrayLike, method: str = "auto", **options: Any) -> Thermodynamics:
    """ln Z, energy, entropy and heat capacity of the model with its log weights times each beta.

    The energy of a state is minus the model's log weight, so the model itself is at beta = 1. A state of weight 0
    stays impossible at every beta, 0 included.

    Parameters
    ----------
    model : MRF or finite SpinModel
    betas
        Finite numbers of either sign, in any order and shape.
    method, **options
        As for :func:`ttz.partition_function`. ``tol`` is the wanted width of each ln Z. The limits cover all betas.

    Raises
    ------
    ValueError
        If Z is 0, or a beta takes the log weights past their limit.

    Examples
    --------
    >>> spin = MRF([2], [((0,), [1.0, -1.0])], log=True)
    >>> curve = thermodynamics(spin, [0.0, 1.0])
    >>> curve.entropy.round(4), curve.heat_capacity.round(4)
    (array([0.6931, 0.3653]), array([0.  , 0.42]))
    """
    parsed = get_method(method).parse(options)
    given = finite_array(betas, "betas")
    distinct, places = np.unique(given.ravel(), return_inverse=True)
    with open_solver(model, method, parsed, copies=2) as prepared:
        graph, solver = prepared.graph, prepared.solver
        largest = max([1.0, abs(graph.constant), *(largest_magnitudes(g.tables).max() for g in graph.groups)])
        if np.abs(distinct).max(initial=0.0) > MAX_LOG_WEIGHT / largest:
            raise ValueError(f"betas times the log weights, and betas themselves, must stay within {MAX_LOG_WEIGHT:g}")
        work = 2 * copy_cost(graph)[0] + 100 * prices.CALL
        solver.budget.require(f"a look at {len(distinct):,} temperatures", len(distinct) * work, 4000 * len(distinct))
        curve = Curve(graph, solver, lambda centre: _solver_nearby(centre, solver))
        found = curve.trace(distinct.tolist(), prepared.check) if len(distinct) else []
        *columns, converged = np.array([np.hstack(own) for own in found]).reshape(-1, 12)[places].T
    return Thermodynamics(given, *(column.reshape(given.shape) for column in [*columns, converged > 0]))


def _solver_nearby(centre: Estimate, solver: Solver) -> Solver:
    """If the method that gave the centre can leave out its certificate, it is several times quicker, and finer."""
    source = centre.details.get("log_z_from", solver.method.name)
    if source not in METHODS or "certify" not in (method := get_method(source)).option_names:
        return solver
    own = {key: value for key, value in vars(solver.options).items() if key in method.option_names}
    return Solver(method, method.parse(own | {"certify": False, "tol": min(own["tol"], _FINE)}), solver.budget)
