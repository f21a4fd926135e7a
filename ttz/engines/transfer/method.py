"""``method="tt"``: multiply the transfer matrices in tensor-train form, and prove how little truncation lost."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ttz.core.blas import blas_threads
from ttz.core.budget import Budget
from ttz.engines.scheduler.questions import method_of
from ttz.engines.transfer.engine import TensorTrain
from ttz.engines.transfer.layout.cells import TooLargeError
from ttz.engines.transfer.layout.states import drop_light_states
from ttz.engines.transfer.layout.sweep_layout import make_layout
from ttz.engines.transfer.options import TTOptions
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import prune

_PROOF_SWEEPS = 3.0
"""A certified pass costs about this many sweeps without a certificate."""


@dataclass(frozen=True)
class Forecast:
    """The size of the largest cut, and ``work(rank)``: nominal seconds of a certified pass; or infinities."""

    cut_bits: float
    work: Callable[[int], float]


def plan_tt(graph: FactorGraph, budget: Budget, tol: float = TTOptions.tol) -> Forecast:
    """What a sweep of this graph would cost. The layout behind it is kept for the engine."""
    graph = drop_light_states(prune(graph, budget), tol, budget).graph
    if not graph.groups:
        return Forecast(0.0, lambda rank: 0.0)
    try:
        with blas_threads(1):
            layout = make_layout(graph, budget)
    except TooLargeError:
        return Forecast(math.inf, lambda rank: math.inf)
    return Forecast(layout.cut_bits, lambda rank: layout.build_work + _PROOF_SWEEPS * layout.work(rank))


METHOD = method_of("tt", TensorTrain)
