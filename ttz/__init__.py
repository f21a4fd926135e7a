"""Proved intervals around ln Z, the log partition function of a Markov random field.

>>> import ttz
>>> result = ttz.partition_function(ttz.models.grid(8, beta=0.4), tol=1e-8)
>>> result.lower <= result.log_z <= result.upper, result.converged
(True, True)
"""

from ttz import models, tt
from ttz.batches import batch
from ttz.budget import BudgetError
from ttz.comparison import compare
from ttz.inference import marginals, probability
from ttz.learning import LogLinear, Term, fit
from ttz.models.builders import ising
from ttz.models.files import read_model, write_model
from ttz.models.mrf import MRF
from ttz.models.spin import REAL_LINE, RealRange, SpinModel
from ttz.response import susceptibility
from ttz.result import Result
from ttz.sampling import sample
from ttz.solve import Interrupted, partition_function
from ttz.transfer.published import theorem_log_eps, transfer_matrices
from ttz.version import __version__

__all__ = [
    "MRF",
    "REAL_LINE",
    "BudgetError",
    "Interrupted",
    "LogLinear",
    "RealRange",
    "Result",
    "SpinModel",
    "Term",
    "__version__",
    "batch",
    "compare",
    "fit",
    "ising",
    "marginals",
    "models",
    "partition_function",
    "probability",
    "read_model",
    "sample",
    "susceptibility",
    "theorem_log_eps",
    "transfer_matrices",
    "tt",
    "write_model",
]
