"""Models so small that their states are listed once, and summed by two sparse products for each set of weights."""

import math
from collections.abc import Sequence

import numpy as np
import scipy.sparse

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.learning.data import ExampleBatch
from ttz.learning.proof.layout import Layout

_BYTES_PER_TERM = 12


class ListedParts:
    """Small models whose tables are among ``width`` entries.

    Each of the ``lists`` has the places of those entries, with axes (models, joint states, factors), and the number of
    times that each of its models occurs.
    """

    def __init__(self, lists: Sequence[tuple[np.ndarray, np.ndarray]], width: int) -> None:
        n_parts, n_states, n_factors = np.array([terms.shape for terms, _ in lists]).T
        ends = np.cumsum(np.r_[0, np.repeat(n_factors, n_parts * n_states)], dtype=np.int32)
        places = np.concatenate([terms.ravel() for terms, _ in lists], dtype=np.int32)
        self._by_state = scipy.sparse.csr_array((np.ones(len(places)), places, ends), shape=(len(ends) - 1, width))
        self._by_entry = self._by_state.T
        self._sizes, self._counts = np.repeat(n_states, n_parts), np.concatenate([counts for _, counts in lists])
        self._starts = np.cumsum(self._sizes) - self._sizes

    def log_sum(self, entries: np.ndarray) -> tuple[float, np.ndarray]:
        """The models' total ln Z, and its gradient in the flat ``entries``."""
        log_weights = self._by_state @ entries
        tops = np.maximum.reduceat(log_weights, self._starts)
        weights = np.exp(log_weights - tops.repeat(self._sizes))
        totals = np.add.reduceat(weights, self._starts)
        shares = weights * (self._counts / totals).repeat(self._sizes)
        return float(self._counts @ (tops + np.log(totals))), self._by_entry @ shares


def state_places(layout: Layout, variables: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """For each joint state of the ``variables``, how far it moves the selected entry of each of the ``factors``."""
    steps = np.einsum("fav,fa->vf", layout.scopes[factors, :, None] == variables, layout.strides[factors])
    places = np.zeros((1, len(factors)), dtype=np.int32)
    for size, step in zip(layout.cardinalities[variables].tolist(), steps, strict=True):
        places = (places[:, None] + np.outer(range(size), step).astype(np.int32)).reshape(len(places) * size, -1)
    return places


def engine_work(n_factors: int) -> float:
    """The nominal seconds of one call of an engine on a narrow model, with its gradient."""
    return (1000 + 60 * n_factors) * prices.CALL


def listed_models(batch: ExampleBatch, budget: Budget) -> ListedParts | None:
    """The batch's whole models, each as often as it has examples; None if an engine would sum them sooner."""
    layout, n_models = batch.family.layout, len(batch.inputs)
    n_factors, bits = len(layout.starts), float(np.log2(layout.cardinalities).sum())
    n_terms = n_models * n_factors * math.exp2(min(bits, 100))
    if prices.GATHER * n_terms > engine_work(n_factors) or not budget.can_keep(2 * _BYTES_PER_TERM * n_terms):
        return None
    budget.keep("listing the states", _BYTES_PER_TERM * n_terms)
    places = layout.starts + state_places(layout, np.arange(len(layout.cardinalities)), np.arange(n_factors))
    firsts = layout.size * np.arange(n_models)
    return ListedParts([(firsts[:, None, None] + places, batch.counts)], n_models * layout.size)
