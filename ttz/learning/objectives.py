"""The losses that fitting minimises. Each maps weights to a mean over examples, and to its gradient."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse

from ttz.core.budget import Budget, BudgetError
from ttz.engines.solver import Solver
from ttz.learning.data import EXAMPLES, ExampleBatch, Examples
from ttz.learning.hidden import LargeParts, ShownWeights
from ttz.learning.listing import ListedParts, listed_models
from ttz.learning.sums import LEAST_WORK, log_partitions
from ttz.models.mrf import MRF

_LEAST_STEPS = 16
"""Under a time limit, a method that can stop early leaves time for so many evaluations of the loss."""


class Loss(NamedTuple):
    """``solved`` tells whether the method met its own tolerance on every model."""

    value: float
    gradient: np.ndarray
    solved: bool = True


class NegativeLogLikelihood:
    """Minus the mean log-likelihood, with ln Z and its gradient as ``solver`` finds them."""

    def __init__(self, examples: Examples, solver: Solver) -> None:
        self._count, self._solver, self._budget = examples.count, solver, solver.budget
        self._shares_time = solver.budget.timed
        self._observed = np.zeros(examples.index.size)
        self._batches: list[tuple[ExampleBatch, MRF | ListedParts, list[ListedParts], list[LargeParts]]] = []
        structures = {}
        for batch in examples.batches:
            shown, layout = ShownWeights(batch, solver.budget), batch.family.layout
            batch.pull_back(shown.counts, self._observed)
            if layout not in structures:
                structures[layout] = layout.model(np.zeros(layout.size))
            listed = listed_models(batch, solver.budget) if solver.method.name == "auto" else None
            self._batches.append((batch, listed or structures[layout], shown.listed, shown.large))
        self._n_models = sum(len(batch.inputs) for batch in examples.batches)

    def __call__(self, weights: np.ndarray) -> Loss:
        value, gradient, solved = -float(self._observed @ weights), -self._observed, True
        for batch, structure, listed, large in self._batches:
            entries = batch.entries(weights)
            whole, flat = self._log_z(structure, entries, batch.counts), entries.ravel()
            value, by_entry, solved = value + whole.value, whole.gradient.ravel(), solved and whole.solved
            for parts in listed:
                self._budget.check_time(EXAMPLES)
                log_z, slope = parts.log_sum(flat)
                value, by_entry = value - log_z, by_entry - slope
            for part, places, counts in large:
                found = self._log_z(part, flat[places], counts)
                value, solved = value - found.value, solved and found.solved
                np.subtract.at(by_entry, places.ravel(), found.gradient.ravel())
            batch.pull_back(by_entry, gradient)
        return Loss(value / self._count, gradient / self._count, solved)

    def _log_z(self, structure: MRF | ListedParts, rows: np.ndarray, counts: np.ndarray) -> Loss:
        """The sum of ``counts`` times ln Z of each row of log tables, with its gradient in the rows."""
        self._budget.check_time(EXAMPLES)
        if isinstance(structure, ListedParts):
            return Loss(*structure.log_sum(rows.ravel()))
        share = len(rows) * max(self._budget.total / (_LEAST_STEPS * self._n_models), LEAST_WORK)
        try:
            found = log_partitions(
                self._solver, structure, rows, share if self._shares_time else math.inf, gradient=True
            )
            for error in found.exceptions.values():
                raise error
        except BudgetError:
            if not self._shares_time or self._budget.exhausted:
                raise
            self._shares_time = False
            return self._log_z(structure, rows, counts)
        assert found.gradient is not None
        slopes = np.hstack([stack.reshape(len(rows), -1) for stack in found.gradient])
        return Loss(float(counts @ found.log_z), counts[:, None] * slopes, bool(found.converged.all()))


class NegativePseudoLikelihood:
    """Minus the sum over variables of ln p(variable | all the others), which needs no ln Z (Besag, 1975)."""

    def __init__(self, examples: Examples, budget: Budget) -> None:
        if examples.has_hidden:
            raise ValueError(
                "the pseudo-likelihood needs every label, but some are masked. Train on the likelihood: with the "
                "default method, or with 'bp' where that is too slow."
            )
        self._examples, self._budget = examples, budget
        self._kept: dict[tuple[ExampleBatch, int], scipy.sparse.csr_array] = {}

    def __call__(self, weights: np.ndarray) -> Loss:
        value, gradient = 0.0, np.zeros(len(weights))
        for batch in self._examples.batches:
            cardinalities, entries = batch.family.cardinalities, batch.entries(weights).ravel()
            firsts, by_entry = np.cumsum(cardinalities) - cardinalities, np.zeros(len(entries))
            for states, selector in self._selectors(batch, firsts):
                logits = (selector @ entries).reshape(len(states), -1)
                logits -= np.repeat(np.logaddexp.reduceat(logits, firsts, axis=1), cardinalities, axis=1)
                seen = (np.arange(len(states))[:, None], firsts + states)
                value -= float(logits[seen].sum())
                residuals = np.exp(logits)
                residuals[seen] -= 1
                by_entry += selector.T @ residuals.ravel()
            batch.pull_back(by_entry, gradient)
        return Loss(value / self._examples.count, gradient / self._examples.count)

    def _selectors(
        self, batch: ExampleBatch, firsts: np.ndarray
    ) -> Iterator[tuple[np.ndarray, scipy.sparse.csr_array]]:
        """A few examples at a time, with their matrix: kept while there is room, and made again otherwise."""
        layout = batch.family.layout
        width = int(layout.cardinalities[layout.scopes].sum() + layout.cardinalities.sum())
        for number, (models, states) in enumerate(batch.pieces(self._budget, width)):
            selector = self._kept.get((batch, number))
            if selector is None:
                selector = _neighbour_sums(batch, models, states, firsts)
                memory = selector.data.nbytes + selector.indices.nbytes + selector.indptr.nbytes
                if self._budget.can_keep(memory):
                    self._budget.keep("keeping the examples' neighbourhoods", memory)
                    self._kept[batch, number] = selector
            yield states, selector


def _neighbour_sums(
    batch: ExampleBatch, models: np.ndarray, states: np.ndarray, firsts: np.ndarray
) -> scipy.sparse.csr_array:
    """Row (example, variable, s) adds up the entries that the variable's factors select once it is moved to s."""
    layout, width = batch.family.layout, int(batch.family.cardinalities.sum())
    factors, axes = np.nonzero(layout.strides)
    sizes = layout.cardinalities[layout.scopes[factors, axes]]
    moved = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    factors, axes = np.repeat(factors, sizes), np.repeat(axes, sizes)
    variables, strides = layout.scopes[factors, axes], layout.strides[factors, axes]
    rows = width * np.arange(len(states))[:, None] + firsts[variables] + moved
    columns = batch.selected(models, states)[:, factors] + (moved - states[:, variables]) * strides
    shape = width * len(states), len(batch.inputs) * layout.size
    return scipy.sparse.csr_array((np.ones(rows.size), (rows.ravel(), columns.ravel())), shape=shape)
