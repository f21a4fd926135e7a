"""What a mean-field method finds on a spin model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ttz.budget import Budget
from ttz.methods.iterative import StartOptions
from ttz.methods.spins.system import State
from ttz.models.spin import SpinModel
from ttz.result import Estimate


@dataclass(frozen=True)
class Solution:
    """``covariances(i, j)`` gives chi for arrays of variables that share a coupling or a term."""

    log_z: float
    state: State
    covariances: Callable[[np.ndarray, np.ndarray], np.ndarray]
    details: dict[str, Any]

    @property
    def estimate(self) -> Estimate:
        details = {"sweeps": self.state.sweeps, **self.details}
        return Estimate(self.log_z, converged=bool(self.state.converged), details=details)


Solver = Callable[[SpinModel, StartOptions, Budget], Solution]
