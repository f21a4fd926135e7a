"""The default method: the scheduler with every engine of the table."""

from functools import cache

from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate
from ttz.engines.contraction.method import ExactOptions
from ttz.engines.method import Method
from ttz.engines.scheduler.questions import Scheduler
from ttz.engines.table import TABLE, load_engine
from ttz.graph.proof.factor_graph import FactorGraph

_QUICK_WORK = 1.0
"""Nominal seconds for a second opinion."""


@cache
def auto_method() -> Method:
    engines = {name: load_engine(name) for name, entry in TABLE.items() if entry.engine}
    return Scheduler(engines).as_method("auto", ExactOptions)


def second_opinion(graph: FactorGraph, estimate: Estimate, budget: Budget) -> Estimate:
    """The exact ln Z if that is quick, and else ``estimate``."""
    with budget.at_most(_QUICK_WORK):
        found = Scheduler({"exact": load_engine("exact")}).solve(graph, ExactOptions(), budget)
    return found if found.error_estimate is None else estimate
