"""The set-up of a call that runs a method several times on one graph, within one budget."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ttz.api.graphs import open_graph
from ttz.api.inference import check_finite, require_possible
from ttz.api.methods import get_method
from ttz.core.budget import open_budget
from ttz.core.options import Options
from ttz.core.proof.estimate import Estimate
from ttz.engines.solver import Solver, copy_cost
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models.mrf import MRF
from ttz.models.spin import SpinModel


@dataclass
class PreparedModel:
    """A model's ``tables`` and ``graph``, and the ``solver`` for graphs like it."""

    tables: MRF
    graph: FactorGraph
    solver: Solver
    _checked: bool = False

    def check(self, found: Estimate) -> None:
        """Refuse a model with Z = 0, or one on which the method found no state."""
        if not self._checked or found.log_z == -math.inf:
            require_possible(self.tables, found, self.solver.budget, self.graph)
        self._checked = True
        if found.log_z == -math.inf:
            raise ValueError(
                f"method {self.solver.method.name!r} found no state of positive weight, though there may be one. "
                "Give it more effort or time, or try another method."
            )


@contextmanager
def open_solver(model: MRF | SpinModel, method: str, options: Options, copies: float) -> Iterator[PreparedModel]:
    """Within the block, so many ``copies`` of the tables count as held."""
    check_finite(model)
    with open_budget(options, model.n_variables) as budget, open_graph(model, budget, {}) as (tables, graph):
        prepared = PreparedModel(tables, graph, Solver(get_method(method), options, budget))
        if graph.constant == -math.inf or any(_has_empty_table(group.tables) for group in graph.groups):
            prepared.check(Estimate(-math.inf, upper=-math.inf))
        work, memory = copy_cost(graph)
        budget.require("copying the tables", 2 * copies * work, copies * memory)
        with budget.holding(copies * sum(group.tables.nbytes for group in graph.groups)):
            yield prepared


def _has_empty_table(stack: np.ndarray) -> bool:
    return bool(stack.min() == -math.inf and stack.reshape(len(stack), -1).max(axis=1).min() == -math.inf)
