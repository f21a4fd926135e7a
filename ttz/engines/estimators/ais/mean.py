"""The mean of independent weights, each of which estimates Z, and the error of its log."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

_ENOUGH_WEIGHTS = 8
"""With fewer effective weights, their scatter understates the error."""
_FARTHEST = 5.0
"""Standard deviations up to which a normal tail is believed."""
_WEIGHTY = 0.01
"""The least share of the sum for a stratum to count in the error."""


@dataclass(frozen=True)
class MeanWeight:
    """``origins`` numbers each weight's stratum. Weights are alike within a stratum, and may differ between strata."""

    origins: np.ndarray
    log_weights: np.ndarray

    @property
    def log_z(self) -> float:
        weights, top = self._scaled()
        return top + math.log(weights.mean()) if top > -math.inf else top

    @property
    def effective_size(self) -> float:
        weights, top = self._scaled()
        return float(weights.sum() ** 2 / (weights @ weights)) if top > -math.inf else 0.0

    @property
    def standard_error(self) -> float:
        """The jackknife's. Unlike the delta method's, which never exceeds 1, it grows when one weight is the sum."""
        logs, counts = self.log_weights, np.bincount(self.origins)[self.origins]
        if np.isfinite(logs).sum() < 2 or counts.min() < 2:
            return math.inf
        weights, top = self._scaled()
        own = np.bincount(self.origins, weights)[self.origins]
        growth, largest = counts / (counts - 1), int(logs.argmax())
        left_out = np.log(np.maximum(weights.sum() - own + (own - weights) * growth, 0.5 / len(logs)))
        refilled = logs + np.where(self.origins == self.origins[largest], np.log(growth), 0.0)
        left_out[largest] = logsumexp(np.delete(refilled, largest) - top)
        deviations = left_out - np.bincount(self.origins, left_out)[self.origins] / counts
        return float(np.sqrt((deviations**2 / growth).sum()))

    @property
    def error_estimate(self) -> float:
        """The standard error; or more where few weights carry the sum, which then lacks its rarest, largest terms.

        How much it lacks is read from normal distributions fitted to the log weights of the strata that matter.
        """
        error, few = self.standard_error, self.effective_size < _ENOUGH_WEIGHTS
        if not (few and math.isfinite(error)):
            return error
        logs, (weights, _) = self.log_weights, self._scaled()
        normal = []
        for stratum in np.flatnonzero(np.bincount(self.origins, weights) > _WEIGHTY * weights.sum()):
            own = logs[(self.origins == stratum) & (logs > -np.inf)]
            normal.append(own.mean() + min(own.var() / 2, _FARTHEST * own.std()) + math.log(len(own) / len(logs)))
        return max(error * math.sqrt(_ENOUGH_WEIGHTS / self.effective_size), max(normal, default=0.0) - self.log_z)

    def _scaled(self) -> tuple[np.ndarray, float]:
        logs = self.log_weights
        top = float(logs.max())
        return np.exp(logs - top if top > -math.inf else logs), top
