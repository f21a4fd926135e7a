"""The transfer matrices A_i and the error theorem, as Novikov and co-authors published them."""

import math
import sys
import warnings

import numpy as np

from ttz.core.budget import Budget, BudgetError
from ttz.core.errstate import default_errstate
from ttz.core.options import check_number
from ttz.engines.transfer.gauge.fill import make_matrices, split_tables
from ttz.engines.transfer.layout.cells import TooLargeError, afford
from ttz.engines.transfer.layout.sweep_layout import make_layout
from ttz.engines.transfer.method import METHOD
from ttz.engines.transfer.options import TTOptions
from ttz.engines.transfer.sweep.blocks import BlockStore
from ttz.graph.proof.bounds import simple_bounds
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models.mrf import MRF
from ttz.models.spin import SpinModel
from ttz.tt import TTMatrix


@default_errstate()
def transfer_matrices(model: MRF | SpinModel) -> list[TTMatrix]:
    """The matrices A_1, ..., A_n, one for each variable in the model's order, whose product is Z.

    A_i is the sum, over the states of variable i, of a Kronecker product of non-negative matrices, so its TT-rank is
    at most the number of those states. Its rows and columns are the states of the factors that straddle the cuts
    before and after it. All A_i have the same number of cores, and a core has size 1 where no factor straddles.
    ``partition_function(model, "tt", order="given", rounding="variable", gauge="none")`` multiplies these.

    Raises
    ------
    BudgetError
        If the cores take more than 4 GB.

    Examples
    --------
    >>> first, second = transfer_matrices(MRF([2, 3], [((0, 1), [[6, 3, 1], [1, 4, 5]])]))
    >>> round((first @ second).item(), 9)
    20.0
    """
    graph = _graph(model)
    if not graph.n_variables:
        raise ValueError("a model without variables has no transfer matrices")
    matrices, columns = _matrices(graph)
    starts, scale, found = matrices.layout.starts, matrices.constant, []
    width = int(columns.max()) + 1
    for b, block in enumerate(matrices.blocks(forward=True)):
        own = dict(zip(columns[starts[b] : starts[b + 1]].tolist(), block.cores, strict=True))
        cores, rank = [], 1
        for column in range(width):
            cores.append(own[column] if column in own else np.eye(rank)[:, None, None, :])
            rank = cores[-1].shape[3]
        whole, rest = divmod(scale, math.log(2)) if scale > -math.inf else (0, scale)
        cores[0] = cores[0] * math.exp(rest)
        found.append(TTMatrix(cores, block.exponent + int(whole)))
        scale = 0.0
    return found


@default_errstate()
def theorem_log_eps(model: MRF | SpinModel, error: float, log_z: float | None = None) -> float:
    """The log of the rounding accuracy at which the theorem promises ``|Z - estimate| <= error * Z``.

    The theorem says ``|Z - estimate| <= ||A_1|| ... ||A_n|| ((1 + eps)**(n - 1) - 1)``. A small ``error`` is also the
    error of ln Z. The answer is often far below what float64 can reach, and a warning then says so.

    Parameters
    ----------
    log_z : float, optional
        ln Z, or a lower bound on it; 0 makes ``error`` absolute. By default ``method="tt"`` proves one.

    Examples
    --------
    >>> round(theorem_log_eps(MRF([2, 3], [((0, 1), [[6, 3, 1], [1, 4, 5]])]), 1e-6), 1)
    -13.8
    """
    check_number("error", error)
    if math.isinf(error) or not math.isfinite(log_z or 0.0):
        raise ValueError(f"error and log_z must be finite, not {error!r} and {log_z!r}")
    graph = _graph(model)
    if graph.n_variables < 2 or simple_bounds(graph).upper == -math.inf:
        return math.inf  # nothing is rounded, or a matrix is zero
    matrices = _matrices(graph)[0]
    if log_z is None:
        log_z = METHOD.solve(graph, TTOptions(tol=1e-3), Budget()).lower
        if log_z == -math.inf:
            raise ValueError("no lower bound on Z was proved, and Z may be 0. Pass log_z.")
    log_norms = matrices.constant + math.fsum(matrices.log_norms())
    wanted, roundings = math.log(error) + log_z - log_norms, graph.n_variables - 1
    log_eps = wanted - math.log(roundings)
    if wanted > -40:
        growth = float(np.logaddexp(0.0, wanted)) / roundings
        log_eps = growth + math.log(-math.expm1(-growth))
    if log_eps < math.log(sys.float_info.epsilon):
        warnings.warn(
            f"the theorem asks for eps = 10**{log_eps / math.log(10):.1f}, which float64 cannot reach. "
            "The interval of partition_function needs far less.",
            stacklevel=3,
        )
    return log_eps


def _graph(model: MRF | SpinModel) -> FactorGraph:
    if not isinstance(model, MRF | SpinModel):
        raise TypeError(f"the model must be a ttz.MRF or a finite ttz.SpinModel, not {type(model).__name__}")
    return FactorGraph.from_model(model.to_mrf() if isinstance(model, SpinModel) else model)


def _matrices(graph: FactorGraph) -> tuple[BlockStore, np.ndarray]:
    budget = Budget()
    try:
        layout = make_layout(graph, budget, keep_order=True, one_by_one=True, column_states=2)
        cores = graph.n_variables * (layout.columns.max() + 1)
        afford(budget, 0.0, 200 * cores + 8 * layout.cells.shapes.prod(axis=1).sum())
    except TooLargeError as error:
        raise BudgetError(str(error)) from None
    return make_matrices(split_tables(graph, layout, even=False), layout, budget.memory), layout.columns
