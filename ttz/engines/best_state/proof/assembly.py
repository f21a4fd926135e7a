"""From a state, and a bound on some tables, to an interval around the largest log weight of the whole model."""

import math

import numpy as np

from ttz.core.proof.floats import down
from ttz.core.proof.interval import Interval
from ttz.graph.proof.bounds import require_state
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import log_weight


def from_state(graph: FactorGraph, state: np.ndarray) -> Interval:
    """The largest log weight is at least that of any one state, whose entries are added with one rounding."""
    require_state(graph, state)
    return Interval(down(log_weight(graph, state)), math.inf).shifted(graph.constant, graph.error)


def from_bound(graph: FactorGraph, upper: float) -> Interval:
    """``upper`` must not be below the sum of the graph's tables at any state."""
    return Interval(-math.inf, upper).shifted(graph.constant, graph.error)
