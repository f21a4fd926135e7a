"""Independent samples of a model, with importance weights."""

import math
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ttz.api.graphs import open_graph
from ttz.api.inference import check_finite, require_possible
from ttz.api.methods import METHODS, get_method
from ttz.api.solve import make_result
from ttz.core import prices
from ttz.core.budget import open_budget
from ttz.core.display import Displayed
from ttz.core.errstate import default_errstate
from ttz.core.options import check_count
from ttz.core.proof.estimate import Estimate
from ttz.core.result import Result
from ttz.engines import auto
from ttz.models.mrf import MRF
from ttz.models.spin import SpinModel

_CHECK_SHARE = 0.15
_NEGLIGIBLE = 0.01
"""A share of the probability, or an error of ln Z, that is too small to be called a lost mode."""
_STANDARD_ERRORS = 4.0


@dataclass(frozen=True)
class Samples(Displayed):
    """The answer of :func:`ttz.sample`.

    Attributes
    ----------
    states : ndarray of int, shape (count, variables)
        State numbers, from 0. Observed variables have their observed state.
    log_weights : ndarray, shape (count,)
        ln of each sample's importance weight over the estimate of Z: 0 for an exact draw, ``-inf`` for one that
        ended in a forbidden state. The weights' mean is an unbiased estimate of ``Z / exp(result.log_z)``.
    result : Result
        ln Z as the same call found it. It is not ``converged`` where over 1% of the probability is ``missed``.
    missed : float
        The share of the probability that the draws may have left out: how far their mean weight falls short, beyond
        chance, of the best estimate of Z with its likely error. No guarantee.
    """

    states: np.ndarray
    log_weights: np.ndarray
    result: Result
    missed: float = 0.0

    @property
    @default_errstate()
    def weights(self) -> np.ndarray:
        """The weights, scaled to sum to 1; all 0 if no sample is allowed."""
        weights = np.exp(self.log_weights - self.log_weights.max(initial=np.finfo(float).min))
        return weights / max(weights.sum(), 1.0)

    @property
    @default_errstate()
    def effective_size(self) -> float:
        """The number of exact draws that these samples are worth.

        It is (sum of weights)**2 / sum of their squares, but at most ``1 / missed**2``: no count of draws mends a bias.
        """
        squares = float(np.square(self.weights).sum())
        return 1 / max(squares, self.missed**2) if squares else 0.0


@default_errstate()
def sample(model: MRF | SpinModel, count: int, method: str | None = None, **options: Any) -> Samples:
    """Draw ``count`` independent states, given the evidence, with weights that make averages consistent.

    Parameters
    ----------
    method : str
        ``"exact"`` draws from a contraction, ``"tt"`` through the trains of a sweep, and ``"smc"`` and ``"ais"``
        by annealing. ``"auto"`` takes the best that is affordable. It is the default, unless an option is given that
        only ``"tt"`` has, such as ``max_rank``.
    **options
        The method's, such as ``rng``. The limits cover the drawing too.

    Raises
    ------
    ValueError
        If the evidence is impossible, or Z is 0 for another reason.
    BudgetError
        If so many draws do not fit within the limits.

    Examples
    --------
    >>> drawn = sample(MRF([2, 3], [((0, 1), [[6, 3, 1], [1, 4, 5]])]), 10_000, rng=0)
    >>> drawn.states.shape, round(drawn.effective_size)
    ((10000, 2), 10000)
    >>> round(float(drawn.weights @ (drawn.states[:, 1] == 2)), 1)
    0.3
    """
    start = time.perf_counter()
    check_count("count", count, least=0)
    count, method = int(count), _sampler(method, options)
    parsed, draw = get_method(method).parse(options), get_method(method).samples
    assert draw is not None
    check_finite(model)
    cells = count * (model.n_variables + 4)
    with open_budget(parsed, model.n_variables) as budget, open_graph(model, budget) as (tables, graph):
        budget.require(f"holding {count:,} samples", cells * prices.GATHER, 8 * cells)
        with budget.at_most((1 - _CHECK_SHARE * (method not in ("auto", "exact"))) * budget.remaining):
            estimate, states, log_weights = draw(graph, max(count, 1), parsed, budget)
        states, log_weights = states[:count], log_weights[:count]
        require_possible(tables, estimate, budget, graph)
        check = estimate
        if estimate.width > _NEGLIGIBLE and method not in ("auto", "exact"):
            check = auto.second_opinion(graph, estimate, budget)
    states[:, list(tables.evidence)] = list(tables.evidence.values())
    missed, result = _missed(log_weights, check), make_result(estimate, method, parsed, start)
    log_weights -= result.log_z if math.isfinite(result.log_z) else 0.0
    return Samples(states, log_weights, replace(result, converged=result.converged and missed <= _NEGLIGIBLE), missed)


def _sampler(method: str | None, options: dict[str, Any]) -> str:
    if method is None:
        only_tt = set(get_method("tt").option_names) - set(get_method("auto").option_names)
        return "tt" if only_tt & options.keys() else "auto"
    if get_method(method).samples is None:
        choices = ", ".join(name for name in METHODS if get_method(name).samples)
        raise ValueError(f"method {method!r} draws no samples. Choose from {choices}.")
    return method


def _missed(log_weights: np.ndarray, check: Estimate) -> float:
    """The share of Z, taken at the top of its likely range, that the mean weight does not account for."""
    if not len(log_weights) or log_weights.max() == -math.inf:
        return float(len(log_weights) > 0)
    weights = np.exp(log_weights - log_weights.max())
    chance = _STANDARD_ERRORS * weights.std() / math.sqrt(len(weights))
    reached = log_weights.max() + math.log(weights.mean() + chance) + 1e-13 * abs(log_weights.max())
    likely = check.interval.clamp(check.log_z + (check.error_estimate or 0.0))
    return -math.expm1(min(reached - likely, 0.0)) + 0.0
