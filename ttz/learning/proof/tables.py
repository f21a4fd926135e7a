"""Log tables from weights and features, with a bound on their rounding."""

import sys
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse

from ttz.core.proof.checks import check
from ttz.core.proof.floats import SLACK, UNIT
from ttz.learning.proof.layout import Layout
from ttz.models.checks import MAX_LOG_WEIGHT


@dataclass(frozen=True, eq=False)
class Contributions:
    """Contribution c adds ``values[c] * inputs[slots[c]] * weights[columns[c]]`` to entry ``rows[c]`` of ``layout``.

    The ``inputs`` of the methods have a row for each model, and so have their answers.
    """

    layout: Layout
    rows: np.ndarray
    columns: np.ndarray
    slots: np.ndarray
    values: np.ndarray

    def entries(self, weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The log tables as computed, (L1)."""
        return self._totals(self._products(weights, inputs))

    def errors(self, weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """How far rounding in :meth:`entries` can move the log weight of any state, (L2) and (L3).

        Refuses tables beyond the range in which the engines' own bounds are proved.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            magnitudes = self._totals(np.abs(self._products(weights, inputs)))
        if not magnitudes.max() <= MAX_LOG_WEIGHT:
            raise ValueError(
                f"the terms add up to log weights beyond the limit of {MAX_LOG_WEIGHT:g} in magnitude: "
                "rescale the features or the weights"
            )
        roundings = 1 + np.bincount(self.rows, minlength=self.layout.size)
        underflow = self._totals(sys.float_info.min * (1 + np.abs(weights[None, self.columns])))
        by_entry = roundings * UNIT * magnitudes + underflow
        return SLACK * np.maximum.reduceat(by_entry, self.layout.starts, axis=1).sum(axis=1)

    def _products(self, weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        check(self.values.dtype == inputs.dtype == weights.dtype == float, "the allowances are for float64")
        return self.values * inputs[:, self.slots] * weights[self.columns]

    def _totals(self, by_contribution: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray((self._adder @ by_contribution.T).T)

    @cached_property
    def _adder(self) -> scipy.sparse.csr_array:
        count = len(self.rows)
        return scipy.sparse.csr_array((np.ones(count), (self.rows, np.arange(count))), shape=(self.layout.size, count))
