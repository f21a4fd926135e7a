"""The front door: check the call, hand it to its method, return one kind of result."""

import math
import time
from typing import Any

from ttz.budget import open_budget
from ttz.graph.factor_graph import FactorGraph
from ttz.methods import get_method
from ttz.models.mrf import MRF
from ttz.options import IntervalOptions, Options
from ttz.result import Estimate, Result


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during :func:`partition_function`. ``result`` holds the interval proved so far."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result


def partition_function(model: MRF, method: str = "auto", **options: Any) -> Result:
    """ln Z of ``model``, with proved bounds."""
    start = time.perf_counter()
    chosen = get_method(method)
    parsed = chosen.parse(options)
    with open_budget(parsed) as budget:
        try:
            estimate = chosen.solve(FactorGraph.from_model(model), parsed, budget)
        except KeyboardInterrupt:
            if budget.best is None:
                raise
            raise Interrupted(make_result(budget.best, method, parsed, start)) from None
    return make_result(estimate, method, parsed, start)


def make_result(estimate: Estimate, method: str, options: Options, start: float) -> Result:
    """The result of a call that began at ``start`` on ``time.perf_counter``."""
    lower, upper = float(estimate.lower), float(estimate.upper)
    if math.isnan(estimate.log_z) or not lower <= upper:
        raise AssertionError(f"method {method!r} gave {estimate.log_z} in [{lower}, {upper}]; this is a bug in ttz")
    converged = estimate.converged
    if converged is None:
        converged = not isinstance(options, IntervalOptions) or estimate.width <= options.tol
    log_z = min(max(float(estimate.log_z), lower), upper)
    seconds = time.perf_counter() - start
    return Result(log_z, lower, upper, float(estimate.width), bool(converged), method, seconds, estimate.details)
