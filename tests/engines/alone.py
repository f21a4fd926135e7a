"""Run chosen engines without the others of ``auto``."""

from ttz.core.budget import Budget
from ttz.engines.contraction.method import ExactOptions
from ttz.engines.scheduler.questions import Scheduler
from ttz.graph.proof.factor_graph import FactorGraph


def solve_with(engine, model, **options):
    """The estimate, and the nominal seconds that it took."""
    options = ExactOptions(**options)
    budget = Budget(options)
    return Scheduler({"alone": engine}).solve(FactorGraph.from_model(model), options, budget), budget.work


def steps_of(result, engine):
    return [step for step in result.details["steps"] if step["engine"] == engine]
