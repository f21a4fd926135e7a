"""Proved intervals around ln Z, the log partition function of a Markov random field.

>>> import ttz
>>> result = ttz.partition_function(ttz.models.grid(8, beta=0.4), tol=1e-8)
>>> result.lower <= result.log_z <= result.upper, result.converged
(True, True)
"""

from ttz import models, tt
from ttz.api.batches import Outcome, batch
from ttz.api.best_state import BestState, SearchInterrupted, most_probable
from ttz.api.inference import Marginals, Probability, marginals, probability
from ttz.api.observables import Expectation, JointMarginal, Thermodynamics, expectation, joint_marginal, thermodynamics
from ttz.api.plans import LogPartitions, Plan, prepare
from ttz.api.response import Susceptibility, susceptibility
from ttz.api.sampling import Samples, sample
from ttz.api.solve import Interrupted, partition_function
from ttz.comparison import Cell, Comparison, ComparisonInterrupted, Pivot, compare
from ttz.core.budget import BudgetError
from ttz.core.options import OptionError
from ttz.core.result import Result
from ttz.engines.transfer.published import theorem_log_eps, transfer_matrices
from ttz.learning import Fit, LogLikelihood, LogLinear, Term, fit
from ttz.models.builders import ising
from ttz.models.checks import FactorError
from ttz.models.files import UnusedEvidenceWarning, read_model, write_model
from ttz.models.mrf import MRF
from ttz.models.spin import REAL_LINE, RealRange, SpinModel
from ttz.version import __version__

__all__ = [
    "MRF",
    "REAL_LINE",
    "BestState",
    "BudgetError",
    "Cell",
    "Comparison",
    "ComparisonInterrupted",
    "Expectation",
    "FactorError",
    "Fit",
    "Interrupted",
    "JointMarginal",
    "LogLikelihood",
    "LogLinear",
    "LogPartitions",
    "Marginals",
    "OptionError",
    "Outcome",
    "Pivot",
    "Plan",
    "Probability",
    "RealRange",
    "Result",
    "Samples",
    "SearchInterrupted",
    "SpinModel",
    "Susceptibility",
    "Term",
    "Thermodynamics",
    "UnusedEvidenceWarning",
    "__version__",
    "batch",
    "compare",
    "expectation",
    "fit",
    "ising",
    "joint_marginal",
    "marginals",
    "models",
    "most_probable",
    "partition_function",
    "prepare",
    "probability",
    "read_model",
    "sample",
    "susceptibility",
    "theorem_log_eps",
    "thermodynamics",
    "transfer_matrices",
    "tt",
    "write_model",
]
