"""A call's set-up: the model as a factor graph, paid for from the call's budget."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ttz.core import prices
from ttz.core.budget import GRACE_BYTES, GRACE_WORK, Budget
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.recall import with_recall
from ttz.models.mrf import MRF
from ttz.models.spin import SpinModel


@contextmanager
def open_graph(
    model: MRF | SpinModel, budget: Budget, plans: dict[Any, Any] | None = None
) -> Iterator[tuple[MRF, FactorGraph]]:
    """A finite model's tables and its graph. Within the block, the copies that they needed count as held.

    The graph recalls what ``plans`` has kept for its structure.
    """
    held = 0
    if isinstance(model, SpinModel):
        states = len(model.values)  # type: ignore[arg-type]
        entries = states * model.n_variables
        entries += sum(len(group.scopes) * states ** group.scopes.shape[1] for group in model.products)
        held = 8 * entries
        _pay("writing the spin model as tables", 10 * entries * prices.ENTRY, held, budget)
        model = model.to_mrf()
    entries = sum(group.tables.size for group in model.groups)
    held += 8 * entries * (not model.log or bool(model.evidence))
    logs = 0.0 if model.log else entries * (prices.FUNCTION + 4 * prices.ENTRY)
    gathers = (10 if model.evidence else 2) * model.n_factors
    _pay("taking the logs of the tables", logs + gathers * prices.GATHER, held, budget)
    graph = FactorGraph.from_model(model)
    if plans is not None:
        [graph] = with_recall(plans, [graph])
    with budget.holding(held):
        yield model, graph


def _pay(job: str, work: float, memory: float, budget: Budget) -> None:
    """No answer comes without the set-up, so it is refused only where it would itself break a limit."""
    budget.require(job, work - 2 * GRACE_WORK if budget.timed else 0.0, memory - GRACE_BYTES)
    budget.spend(work)
