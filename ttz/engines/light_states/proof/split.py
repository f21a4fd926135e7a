"""A graph's joint states, split into boxes by the first variable in a light state: docs/proofs/light-states.md."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.interval import Interval
from ttz.graph.proof.bounds import power_sum
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce.proof.pruning import restrict


class Split:
    """Box k has the states in which ``variables[k]`` is the first in a light state. In the last box none is.

    ``heavy`` has a flag for each state, one variable after another. The variables with a light state are put in the
    order of their ``ranks``.
    """

    def __init__(self, graph: FactorGraph, heavy: np.ndarray, ranks: np.ndarray) -> None:
        owners = np.repeat(np.arange(graph.n_variables), graph.cardinalities)
        check(heavy.dtype == bool and heavy.shape == owners.shape, "each state needs one flag")
        check(ranks.shape == graph.cardinalities.shape, "each variable needs one rank")
        variables = np.unique(owners[~heavy])
        self.variables = variables[np.argsort(ranks[variables], kind="stable")]
        places = np.full(graph.n_variables, len(variables) + 1)
        places[self.variables] = np.arange(len(variables))
        self._graph, self._heavy, self._places = graph, heavy.copy(), places[owners]

    def __len__(self) -> int:
        return len(self.variables) + 1

    def box(self, number: int) -> FactorGraph:
        """The graph on one box's states, with the whole graph's constant and error. Equation (B1)."""
        check(0 <= number < len(self), "there is no such box")
        kept = np.where(self._places == number, ~self._heavy, self._heavy | (self._places > number))
        return restrict(replace(self._graph, plans={}), kept).graph

    def enclose(self, boxes: Sequence[Interval]) -> Interval:
        """Encloses the model's ln Z, given an interval for each box's. Equation (B2)."""
        check(len(boxes) == len(self), "each box needs one interval")
        lowers, uppers = zip(*boxes, strict=True)
        return Interval(_log_sum(lowers, -1).lower, _log_sum(uppers, 1).upper)


def _log_sum(logs: Sequence[float], side: int) -> Interval:
    """Its end on that ``side`` bounds the log of the sum of the exponentials."""
    top = max(logs)
    if not math.isfinite(top):
        return Interval(top, top)
    total = float(power_sum(np.array(logs)[:, None] - top, 1.0, 1, side)[0])
    return Interval(total, total).shifted(top)
