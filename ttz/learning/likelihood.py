"""The log-likelihood of examples, with proved bounds."""

import math
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ttz.api.methods import get_method
from ttz.api.plans import LogPartitions
from ttz.core.budget import BudgetError
from ttz.core.display import Displayed
from ttz.core.errstate import default_errstate
from ttz.core.proof.interval import Interval
from ttz.core.result import format_bound
from ttz.engines.solver import Solver
from ttz.learning.data import EXAMPLES, AllFeatures, ExampleBatch, Examples, Families, read_examples
from ttz.learning.proof.bound import (
    LOG_PROBABILITY,
    Clamps,
    crude_log_likelihood,
    mean_log_likelihood,
    total_log_likelihood,
    weighted_sum,
)
from ttz.learning.proof.layout import HIDDEN
from ttz.learning.sums import LEAST_WORK, log_partitions, make_solver, open_whole_budget
from ttz.models.mrf import MRF


@dataclass(frozen=True)
class LogLikelihood(Displayed):
    """The mean of ln p(example) over ``n_examples``: an estimate ``value``, between proved bounds."""

    value: float
    lower: float
    upper: float
    n_examples: int

    def __str__(self) -> str:
        lower, upper = (
            format_bound(self.lower, upward=False, digits=12),
            format_bound(self.upper, upward=True, digits=12),
        )
        return f"{self.value:.12g} an example, proved in [{lower}, {upper}]"


@default_errstate()
def log_likelihood(
    family: Families,
    weights: ArrayLike,
    states: Any,
    features: AllFeatures = None,
    *,
    method: str = "auto",
    **options: Any,
) -> LogLikelihood:
    """The mean log-probability of what ``states`` show, under the family's models with these ``weights``.

    The bounds cover the method's intervals for ln Z, the rounding of the tables and that of the sums here. The
    examples are given as for :func:`ttz.fit`. ``options`` go to the method; ``time_limit`` and ``memory_limit`` hold
    for the whole call.

    Examples
    --------
    >>> from ttz import LogLinear
    >>> found = log_likelihood(LogLinear.ising(2, [(0, 1)]), [0, 0, 0], [[0, 1], [1, None]])
    >>> found.lower <= math.log(1 / 8) / 2 <= found.upper < found.lower + 1e-12
    True
    """
    with open_whole_budget(get_method(method).parse(options)) as budget:
        examples = read_examples(family, states, features, budget)
        return certify(examples, examples.index.read(weights), make_solver(method, options, budget))


def certify(examples: Examples, weights: np.ndarray, solver: Solver) -> LogLikelihood:
    """:func:`log_likelihood` for examples that are already checked.

    Every batch gets its crude bounds before any gets the method's, so that little is lost where time runs out.
    """
    budget = solver.budget
    estimates, totals, errors = _Estimates(examples, solver), [LOG_PROBABILITY] * len(examples.batches), []
    out_of_time = suppress(BudgetError) if budget.timed else nullcontext()
    with out_of_time:
        for number, batch in enumerate(examples.batches):
            budget.check_time(EXAMPLES)
            errors.append(batch.family.contributions.errors(weights[batch.positions], batch.inputs))
            totals[number] = crude_log_likelihood(batch.family.layout, batch.entries(weights), batch.counts, errors[-1])
        for number, batch in enumerate(examples.batches):
            budget.check_time(EXAMPLES)
            with out_of_time:
                totals[number] &= estimates.add(batch, batch.entries(weights), errors[number])
    bounds = mean_log_likelihood(totals, examples.count)
    return LogLikelihood(bounds.clamp(estimates.mean), *bounds, examples.count)


class _Estimates:
    """Goes through the batches, shares the time among their models, and keeps the mean of the estimates found."""

    def __init__(self, examples: Examples, solver: Solver) -> None:
        self._solver, self._budget = solver, solver.budget
        self._total, self._count = 0.0, 0
        self._guess = -float(np.log(examples.batches[0].family.cardinalities).sum())
        # A model's claim on the time is the number of examples that depend on it.
        self._claims = examples.count + sum(int(_is_partial(batch.states).sum()) for batch in examples.batches)

    @property
    def mean(self) -> float:
        """Over the examples reached; if there are none, the value under a uniform distribution."""
        return self._total / self._count if self._count else self._guess

    def add(self, batch: ExampleBatch, entries: np.ndarray, errors: np.ndarray) -> Interval:
        """Encloses the sum of ln p over the batch, whose tables are ``entries``."""
        layout = batch.family.layout
        free = self._find(layout.model(entries[0]), entries, batch.counts)
        selections, shown = np.zeros(entries.size), []
        for models, states in batch.pieces(self._budget, layout.scopes.size + batch.states.shape[1]):
            whole = ~_is_partial(states)
            selected = batch.selected(models[whole], states[whole])
            selections += np.bincount(selected.ravel(), minlength=entries.size)
            self._note(entries.ravel()[selected].sum(axis=1) - free.log_z[models[whole]])
        shown.append(weighted_sum(selections, (entries.ravel(), entries.ravel())))
        if batch.states.min() == HIDDEN:
            clamps = Clamps(layout)
            for models, states in batch.pieces(self._budget, layout.size + int(layout.cardinalities.sum())):
                rows, counts = np.unique(np.c_[models, states][_is_partial(states)], axis=0, return_counts=True)
                if len(rows):
                    found = self._find(clamps.structure, clamps.entries(entries[rows[:, 0]], rows[:, 1:]), counts)
                    shown.append(weighted_sum(counts, (found.lower, found.upper)))
                    self._note(np.repeat(found.log_z - free.log_z[rows[:, 0]], counts))
        return total_log_likelihood(shown, batch.counts, (free.lower, free.upper), errors)

    def _find(self, structure: MRF, rows: np.ndarray, counts: np.ndarray) -> LogPartitions:
        claim = int(counts.sum())
        share, self._claims = claim / self._claims, self._claims - claim
        found = log_partitions(
            self._solver, structure, rows, max(share * self._budget.remaining, len(rows) * LEAST_WORK)
        )
        found.log_z[list(found.exceptions)] = math.nan
        return found

    def _note(self, estimates: np.ndarray) -> None:
        known = estimates[np.isfinite(estimates)]
        self._total, self._count = self._total + math.fsum(known.tolist()), self._count + len(known)


def _is_partial(states: np.ndarray) -> np.ndarray:
    return states.min(axis=1) == HIDDEN
