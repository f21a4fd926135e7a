"""Fit the weights of log-linear families to examples."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ttz.api.methods import METHODS, get_method
from ttz.core.budget import Budget, BudgetError
from ttz.core.display import Displayed
from ttz.core.errstate import default_errstate
from ttz.core.options import OptionError, Options, check_count, check_number
from ttz.core.progress import DELAY, watched
from ttz.learning.data import AllFeatures, Examples, Families, read_examples
from ttz.learning.family import Features, LogLinear
from ttz.learning.likelihood import LogLikelihood, certify
from ttz.learning.objectives import Loss, NegativeLogLikelihood, NegativePseudoLikelihood
from ttz.learning.search import CHECKPOINTS, MEMORY
from ttz.learning.sums import make_solver, open_whole_budget
from ttz.learning.training import CONVERGED, Training
from ttz.models.mrf import MRF

PSEUDO_LIKELIHOOD = "pseudo_likelihood"
SHARED_OPTIONS = tuple(option.name for option in fields(Options))


@dataclass(frozen=True, eq=False)
class Fit(Displayed):
    """The answer of :func:`ttz.fit`.

    Attributes
    ----------
    weights : ndarray
        All the weights, term after term. ``terms`` has them by name.
    gradient : float
        The largest absolute entry of the gradient of the penalised mean loss, as the training method sees it.
        Infinite if the time ran out before it was found once.
    converged : bool
        Whether the weights are a maximum: ``gradient <= gradient_tol``, they have stopped moving, and the method
        converged on each model at these weights.
    message : str
        ``"converged"``, or the reason why not, such as that the likelihood has no maximum.
    iterations, seconds
        What the training took.
    """

    family: Families = field(repr=False)
    weights: np.ndarray
    gradient: float
    converged: bool
    message: str
    iterations: int
    method: str
    seconds: float
    _examples: Examples = field(repr=False)
    _limits: dict[str, Any] = field(repr=False)

    @property
    def terms(self) -> dict[str, np.ndarray]:
        """The weights of each term, by its name."""
        return self._examples.index.split(self.weights)

    @property
    def labels(self) -> dict[str, tuple[Any, ...]]:
        """For each term that is tied by labels, the label of each row of its weights."""
        return {name: term.labels for name, term in self._examples.index.terms.items() if term.labels is not None}

    @cached_property
    def log_likelihood(self) -> LogLikelihood:
        """The mean log-likelihood of the training data, without the penalty.

        ``auto`` proves it on first use, as a call of its own under the limits of the fit.
        """
        with open_whole_budget(Options(**self._limits)) as budget:
            return certify(self._examples, self.weights, make_solver("auto", self._limits, budget))

    @default_errstate()
    def evaluate(
        self,
        states: Any,
        features: AllFeatures = None,
        *,
        family: Families | None = None,
        method: str = "auto",
        **options: Any,
    ) -> LogLikelihood:
        """The mean log-likelihood of other examples, perhaps of another ``family`` or list, with proved bounds."""
        with open_whole_budget(get_method(method).parse(options)) as budget:
            examples = read_examples(
                self.family if family is None else family, states, features, budget, self._examples.index
            )
            return certify(examples, self.weights, make_solver(method, options, budget))

    def model(self, features: Features = None, *, family: LogLinear | None = None) -> MRF:
        """The fitted model, given the ``features`` of one example. Another ``family`` takes the weights by name."""
        chosen = self.family if family is None else family
        if not isinstance(chosen, LogLinear):
            raise TypeError("say on which graph you want the model, with family= and one ttz.LogLinear")
        return chosen.model(self.weights[self._examples.index.positions(chosen.index)], features)

    def __str__(self) -> str:
        return (
            f"log-likelihood {self.log_likelihood}\n"
            f"{len(self.weights)} weights, gradient {self.gradient:.1e} after {self.iterations} iterations\n"
            f"method {self.method}, {self.seconds:.2f} s, {self.message}"
        )


@default_errstate()
def fit(
    family: Families,
    states: Any,
    features: AllFeatures = None,
    *,
    method: str = "auto",
    l2: float = 0.0,
    initial: ArrayLike | None = None,
    gradient_tol: float = 1e-6,
    max_iterations: int = 1000,
    **options: Any,
) -> Fit:
    """Maximise the mean log-likelihood of ``states``, less ``l2 / 2`` times the squared norm of the weights.

    Parameters
    ----------
    family : LogLinear, or a list of them
        The variables, and how the weights make the tables. Families in a list share the weights of terms with the
        same name. ``states`` and ``features`` are then lists too, with one example or an array of them for each.
    states : array of int, shape (N, n)
        The state of each variable in each example. One that is masked, or None, is hidden, and is summed over.
    features : dict, optional
        For each feature that a term names, an array of shape (N, k) or (N,); for a vector, (N, k, F) or (N, F).
    method : str
        What finds ln Z and its gradient: a method of :func:`ttz.marginals`, ``"sum_all"`` or ``"taylor"``.
        ``"pseudo_likelihood"`` maximises that in place of the likelihood.
    l2 : float
        The penalty. Without one, separable data or a state that they never show leave no maximum, and the result
        says so.
    initial : array, optional
        The weights to start from. By default zeros; or small random ones, if some variable is never shown.
    gradient_tol, max_iterations
        Stop when no entry of the gradient is larger than the one, or after the other. The entry of a feature whose
        size is below 1 is divided by that size first.
    **options
        The method's options. ``time_limit`` and ``memory_limit`` hold for the whole call, and ``effort`` for each
        ln Z. ``progress`` shows the iterations.

    Examples
    --------
    >>> found = fit(LogLinear.ising(2, [(0, 1)]), [[0, 0]] * 3 + [[1, 1]] * 3 + [[0, 1], [1, 0]])
    >>> found.converged, round(math.tanh(found.terms["J"][0]), 4), round(found.log_likelihood.value, 4)
    (True, 0.5, -1.2555)
    """
    from tqdm import tqdm

    start = time.perf_counter()
    check_number("l2", l2, zero=True)
    if math.isinf(l2):
        raise OptionError("l2 must be finite")
    check_number("gradient_tol", gradient_tol, zero=True)
    check_count("max_iterations", max_iterations)
    parsed, l2 = _parse(method, options), float(l2)
    shown, delay = (watched(), DELAY) if parsed.progress is None else (parsed.progress, 0.0)
    with (
        open_whole_budget(parsed) as budget,
        tqdm(unit=" iterations", leave=False, disable=not shown, delay=delay) as bar,
    ):
        examples = read_examples(family, states, features, budget)
        budget.keep("the optimiser", 8 * (2 * MEMORY + 2 * CHECKPOINTS + 20) * examples.index.size)
        training = Training(examples, initial, budget.rng, l2, gradient_tol, int(max_iterations), bar.update)
        try:
            training.run(_penalised(examples, method, options, l2, budget))
        except BudgetError:
            if training.best.at is None and not budget.exhausted:
                raise
        best, message = training.best, training.outcome()
    gradient = math.inf if best.at is None else float(np.abs(best.at.gradient).max())
    shared = {name: value for name, value in options.items() if name in SHARED_OPTIONS}
    seconds = time.perf_counter() - start
    kept = family if isinstance(family, LogLinear) else tuple(family)
    found = best.weights, gradient, message == CONVERGED, message, training.iterations
    return Fit(kept, *found, method, seconds, examples, shared)


def _parse(method: str, options: dict[str, Any]) -> Options:
    if method == PSEUDO_LIKELIHOOD:
        for option in options.keys() - SHARED_OPTIONS:
            raise OptionError(f"{method!r} has no option {option!r}. Its options are {', '.join(SHARED_OPTIONS)}.")
        return Options(**options)
    if method not in METHODS or get_method(method).marginals is None:
        engines = [other for other in METHODS if get_method(other).marginals is not None]
        raise ValueError(f"cannot train with method {method!r}. Choose from {', '.join(engines)}, {PSEUDO_LIKELIHOOD}.")
    return get_method(method).parse(options)


def _penalised(
    examples: Examples, method: str, options: dict[str, Any], l2: float, budget: Budget
) -> Callable[[np.ndarray], Loss]:
    loss: Callable[[np.ndarray], Loss]
    if method == PSEUDO_LIKELIHOOD:
        loss = NegativePseudoLikelihood(examples, budget)
    else:
        loss = NegativeLogLikelihood(examples, make_solver(method, options, budget, steady=True))

    def penalised(weights: np.ndarray) -> Loss:
        value, gradient, solved = loss(weights)
        if budget.exhausted:  # and the method may have been cut short, so this value is not to be trusted
            raise BudgetError("time_limit is over")
        if not (math.isfinite(value) and np.isfinite(gradient).all()):
            raise ValueError(f"the loss under {method!r} is not finite: raise l2, or train with another method")
        return Loss(value + l2 / 2 * float(weights @ weights), gradient + l2 * weights, solved)

    return penalised
