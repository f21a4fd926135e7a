"""The matrices of a model in its opening gauge, for tests of single sweeps."""

from ttz.core.budget import Budget
from ttz.engines.transfer.context import lay_out
from ttz.engines.transfer.gauge.search import GaugeSearch
from ttz.engines.transfer.options import TTOptions
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import prune


def gauged_matrices(model, **options):
    parsed = TTOptions(**options)
    context = lay_out(prune(FactorGraph.from_model(model)).graph, parsed, parsed.tol, Budget(parsed))
    tasks, result = GaugeSearch(context).opening(), None
    while True:
        try:
            task = tasks.send(result)
        except StopIteration as end:
            return end.value
        result = task.run(task.limit or task.work)
