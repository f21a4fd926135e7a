"""The front door: check the call, hand it to its method, return one kind of result."""

import math
import os
import time
from dataclasses import replace
from typing import Any

from ttz.api.graphs import open_graph
from ttz.api.methods import METHODS, get_method
from ttz.core.budget import Budget, open_budget
from ttz.core.errstate import default_errstate
from ttz.core.explain import step_entry
from ttz.core.options import IntervalOptions, Options
from ttz.core.proof.estimate import Estimate
from ttz.core.result import Result
from ttz.engines.estimators.refutation import checked_by_search
from ttz.engines.estimators.spins.gaussian import Gaussian
from ttz.engines.method import Method
from ttz.models.mrf import MRF
from ttz.models.spin import SpinModel

_GAUSSIAN_METHODS = ("auto", "exact")
_MOST_CHECKED_ENTRIES = 10**6


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during :func:`partition_function`. ``result`` holds the interval proved so far."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result


def partition_function(model: MRF | SpinModel, method: str = "auto", **options: Any) -> Result:
    """ln Z of ``model``, with proved bounds: ``lower <= ln Z <= upper``, floating-point error included.

    Parameters
    ----------
    model : MRF or SpinModel
        With evidence, Z is the sum over the states that agree with it.
    method : str
        ``"auto"``, ``"tt"``, ``"planar"``, ``"exact"`` and ``"wmb"`` prove both bounds, ``"mean_field"`` the lower one.
        ``"sum_all"``, ``"taylor"``, ``"n_vicinity"``, ``"tap"``, ``"adaptive_tap"``, ``"bp"`` and ``"ais"`` return
        their published estimate, with infinite bounds. ``"smc"`` estimates by population annealing.
    **options
        Each method owns its options, which its page of the manual lists. The most used are:

        tol : float, default 1e-6
            The wanted width, for the methods that prove both bounds.
        max_sweeps, step_tol
            When an iterative method stops.
        effort : float, default 1
            Scales a cap on counted work. A unit is about a minute's worth, or 0.3 ms for each variable if that is
            more. No clock is read, so a call repeats exactly.
        time_limit : float
            Seconds; replaces the cap on work.
        memory_limit : float, default 4e9
            Bytes of working memory.
        rng : int or numpy.random.Generator, default 0
            The source of all randomness.
        threads : int
            A cap on the call's threads, those of BLAS included.
        progress : bool
            Show a progress bar once the call has run for two seconds. By default: if standard error is a terminal.

    Returns
    -------
    Result
        At a limit it is the best so far, with ``converged=False``; its bounds still hold.

    Raises
    ------
    TypeError
        If ``model`` is not a model, or the method does not know an option.
    ValueError
        If the method is unknown or does not fit the model, an option has a bad value, or an integral diverges.
    BudgetError
        If ``"exact"``, or a step that a method cannot do without, costs more than the limits allow.

    Examples
    --------
    >>> model = MRF([2, 3], [((0, 1), [[6, 3, 1], [1, 4, 5]])])
    >>> result = partition_function(model)
    >>> result.lower <= math.log(20) <= result.upper, result.width < 1e-12
    (True, True)
    >>> partition_function(model, "mean_field").upper
    inf
    """
    return solve_model(model, method, options)


@default_errstate()
def solve_model(
    model: MRF | SpinModel, method: str | Method, options: dict[str, Any], plans: dict[Any, Any] | None = None
) -> Result:
    """:func:`partition_function`, on a graph that recalls what ``plans`` has kept."""
    start = time.perf_counter()
    check_model(model)
    chosen = method if isinstance(method, Method) else get_method(method)
    parsed = chosen.parse(options)
    with open_budget(parsed, model.n_variables) as budget:
        try:
            estimate = estimate_model(model, chosen, parsed, budget, plans)
        except KeyboardInterrupt:
            if budget.best is None:
                raise
            raise Interrupted(make_result(budget.best, chosen.name, parsed, start)) from None
    return make_result(estimate, chosen.name, parsed, start)


def check_model(model: object) -> None:
    """Refuse anything that is not a model."""
    if not isinstance(model, MRF | SpinModel):
        advice = " Read a file with ttz.read_model." if isinstance(model, str | os.PathLike) else ""
        raise TypeError(f"the model must be a ttz.MRF or a ttz.SpinModel, not {type(model).__name__}.{advice}")


def check_fit(model: SpinModel, method: Method) -> None:
    """Refuse a method that cannot take the model's domain, and name those that can."""

    def fits(method: Method) -> bool:
        closed_form = model.domain == "real" and method.name in _GAUSSIAN_METHODS
        return closed_form or model.domain in ("finite", *method.spin_domains)

    if not fits(method):
        reason = "its objective has no maximum there" if method.spin_domains else "it sums over finitely many states"
        raise ValueError(
            f"method {method.name!r} does not fit a SpinModel on {model.values!r}: {reason}. "
            f"Use one of {', '.join(repr(name) for name in METHODS if fits(get_method(name)))}."
        )


def estimate_model(
    model: MRF | SpinModel, method: Method, options: Options, budget: Budget, plans: dict[Any, Any] | None = None
) -> Estimate:
    """What ``method`` finds within an open budget. A method that has no log of steps counts as one step."""
    start, found = budget.used, _estimate(model, method, options, budget, plans)
    purpose = "proof" if math.isfinite(found.lower) or found.upper < math.inf else "value"
    step = step_entry(method.name, purpose, "the whole method", "it was asked for", budget.used - start, found)
    return replace(found, details={"steps": [step]} | found.details)


def _estimate(
    model: MRF | SpinModel, method: Method, options: Options, budget: Budget, plans: dict[Any, Any] | None
) -> Estimate:
    if isinstance(model, SpinModel):
        check_fit(model, method)
        if method.solve_spins is not None and model.domain in method.spin_domains:
            return _checked_on_tables(method.solve_spins(model, options, budget), model, budget)
        if model.domain == "real":
            return Gaussian(model, budget).exact()
    with open_graph(model, budget, plans) as (_, graph):
        return checked_by_search(method.solve(graph, options, budget), graph, budget)


def _checked_on_tables(estimate: Estimate, model: SpinModel, budget: Budget) -> Estimate:
    """The search needs a spin model's tables, so only a model whose tables are small is checked."""
    if model.domain != "finite" or not estimate.converged:
        return estimate
    states = len(model.values)  # type: ignore[arg-type]
    entries = sum(len(group.scopes) * states ** group.scopes.shape[1] for group in model.products)
    if entries + states * model.n_variables > _MOST_CHECKED_ENTRIES:
        return estimate
    with open_graph(model, budget) as (_, graph):
        return checked_by_search(estimate, graph, budget)


def make_result(estimate: Estimate, method: str, options: Options, start: float) -> Result:
    """The result of a call that began at ``start`` on ``time.perf_counter``."""
    lower, upper = float(estimate.lower), float(estimate.upper)
    if math.isnan(estimate.log_z) or not lower <= upper:
        raise AssertionError(f"method {method!r} gave {estimate.log_z} in [{lower}, {upper}]; this is a bug in ttz")
    if isinstance(options, IntervalOptions):
        converged = estimate.width <= options.tol and estimate.width < math.inf
    else:
        converged = estimate.converged is None or estimate.converged
    log_z = min(max(float(estimate.log_z), lower), upper)
    seconds = time.perf_counter() - start
    details = estimate.details
    if estimate.error_estimate is not None:
        details = details | {"error_estimate": float(estimate.error_estimate)}
    return Result(log_z, lower, upper, float(estimate.width), bool(converged), method, seconds, details)
