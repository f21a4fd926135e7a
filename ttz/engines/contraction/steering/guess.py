"""The work of a contraction, guessed from the graph's outline before any order is known."""

import math

from ttz.core import prices
from ttz.engines.contraction.steering import tuning
from ttz.graph.outline import Outline
from ttz.graph.proof.factor_graph import FactorGraph


def may_simplify(graph: FactorGraph) -> bool:
    """Whether the graph has zeros, or tables on more than two variables."""
    return any(group.tables.ndim > 3 or group.tables.min() == -math.inf for group in graph.groups)


def guess_from_cut(graph: FactorGraph, outline: Outline) -> float:
    """0 where the cut says nothing: on a graph that is small or thin, or irregular and likely to simplify."""
    if outline.cut_bits is None or not outline.is_surface or outline.pairs < tuning.THIN_PAIRS * outline.free:
        return 0.0
    if may_simplify(graph) and outline.irregularity > tuning.LATTICE_IRREGULARITY:
        return 0.0
    bits = outline.cut_bits / math.sqrt(max(outline.thickness, 1))  # a tree can do far better on irregular graphs
    return tuning.ENTRIES_PER_CUT_STATE * prices.ENTRY * graph.n_factors * 2 ** min(bits, 200)
