"""The Gaussian integral of a spin model on the real line: factorise, and have the result checked."""

import numpy as np
import scipy.linalg

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate
from ttz.engines.estimators.proof.gaussian import log_integral, log_peak, log_volume, mean_field_bound, whiten
from ttz.engines.estimators.refusals import require_memory
from ttz.models.spin import MAX_MAGNITUDE, SpinModel


class Gaussian:
    """A model whose integral is proved to converge, by a triangular X for which X A X' is close to the identity.

    Raises ValueError if the integral diverges, or is too close to that for float64 to tell.
    """

    def __init__(self, model: SpinModel, budget: Budget) -> None:
        self.model, n = model, model.n_variables
        if any(group.coefficients.any() for group in model.products[1:]):
            raise ValueError(
                "the integral diverges: on the real line a term of three or more variables outgrows lam. "
                "Remove the terms, or bound the values with ttz.RealRange."
            )
        if (model.lam < 1 / MAX_MAGNITUDE).any():
            i = int(model.lam.argmin())
            raise _divergent(f"lam[{i}] is {model.lam[i]:g}, and must be at least {1 / MAX_MAGNITUDE:g}")
        job = f"factorising a Gaussian model of {n:,} variables"
        require_memory(3 * 8 * n * n, budget, job, "Split the model")
        work = 7 * n**3 * prices.FLOP + 30 * n * n * prices.ENTRY
        budget.require(job, work)
        whitening = whiten(model, _inverse_factor(model))
        budget.spend(work)
        if whitening is None:
            raise _divergent("diag(lam) - J is singular, or too nearly so for float64 to prove otherwise")
        self._whitening = whitening
        self.mean = whitening.X.T @ (whitening.X @ model.h)

    def covariance(self) -> np.ndarray:
        return self._whitening.X.T @ self._whitening.X

    def exact(self) -> Estimate:
        """ln Z between proved bounds."""
        value = log_peak(self.model, self.mean)[0].sum() + log_volume(self._whitening.X.diagonal(), 1.0)[0].sum()
        interval = log_integral(self._whitening, self.mean)
        return Estimate(float(value), *interval, details={"solver": "gaussian"})

    def mean_field(self) -> Estimate:
        """The bound of the best independent distribution, whose means are exact and whose variances are 1 / lam."""
        lower = mean_field_bound(self.model, self.mean)
        return Estimate(lower, lower, converged=True)


def _divergent(reason: str) -> ValueError:
    return ValueError(
        f"the Gaussian integral diverges: {reason}. Raise lam until diag(lam) - J is positive definite, "
        "or bound the values with ttz.RealRange."
    )


def _inverse_factor(model: SpinModel) -> np.ndarray:
    precision = (-model.J).toarray(order="F")
    np.fill_diagonal(precision, model.lam)
    try:
        factor = scipy.linalg.cholesky(precision, lower=True, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        raise _divergent("diag(lam) - J is not positive definite") from None
    return scipy.linalg.lapack.dtrtri(factor, lower=1, overwrite_c=1)[0] if len(factor) else factor
