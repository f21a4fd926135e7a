"""Drop states of little weight, and charge for them. See docs/proofs/matrices.md."""

from dataclasses import replace

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import SLACK, UNIT
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import state_offsets
from ttz.graph.reduce.proof.pruning import Pruned, restrict


def log_ratios(graph: FactorGraph, anchors: np.ndarray) -> np.ndarray:
    """For each state of each variable, the most (M12) by which an assignment's log weight can exceed that of the same
    assignment with this variable in its anchor state. ``inf`` where zeros leave no bound."""
    in_range = np.all((anchors >= 0) & (anchors < graph.cardinalities))
    check(anchors.dtype.kind == "i" and in_range, "an anchor is no state")
    offsets = state_offsets(graph.cardinalities)
    sums, sizes, counts = np.zeros((3, offsets[-1]))
    for group in graph.groups:
        for axis, variables in enumerate(group.scopes.T):
            tables = np.moveaxis(group.tables, axis + 1, 1)
            tables = tables.reshape(*tables.shape[:2], -1)
            anchored = tables[np.arange(len(tables)), anchors[variables]][:, None]
            with np.errstate(invalid="ignore", over="ignore"):  # where both weights are zero, any ratio holds
                gains = np.fmax(tables - anchored, -1e3).max(axis=2)
            states = offsets[variables, None] + np.arange(tables.shape[1])
            for total, terms in ((sums, gains), (sizes, np.abs(gains)), (counts, 1)):
                np.add.at(total, states, terms)
    return sums + SLACK * (counts + 1) * UNIT * sizes


def without_states(pruned: Pruned, kept: np.ndarray, anchors: np.ndarray) -> Pruned:
    """Keep only the flagged states of ``pruned.graph``. What the others could add to ln Z is charged, (M13)."""
    graph = pruned.graph
    ratios = log_ratios(graph, anchors)
    check(kept.dtype == bool and kept[state_offsets(graph.cardinalities)[:-1] + anchors].all(), "an anchor is dropped")
    with np.errstate(over="ignore"):
        charge = SLACK * float(np.exp(np.maximum(ratios[~kept], -700.0)).sum())
    alive = pruned.alive.copy()
    alive[pruned.alive] = kept
    smaller = restrict(pruned.original, alive)
    check(charge < 1, "the dropped states are not negligible")
    return replace(smaller, graph=replace(smaller.graph, error=SLACK * (smaller.graph.error + graph.error + charge)))
