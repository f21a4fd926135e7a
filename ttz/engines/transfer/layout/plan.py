"""What a sweep needs that depends on the graph alone: its layout, and the work and memory of each rank."""

import math
from bisect import bisect_right
from collections.abc import Callable

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.transfer.layout.cells import afford, build_layout, entries_of
from ttz.engines.transfer.layout.loose import Manner
from ttz.engines.transfer.layout.network import TableNetwork
from ttz.engines.transfer.layout.survey import Survey
from ttz.engines.transfer.proof.layout import CellLayout
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import finite_peak

COLUMN_STATES = 8
"""Neighbouring modes share a core up to this many states, which saves calls and hardly adds arithmetic."""

MAX_RANK = 4096

_MOST_MISMATCH = 2.5
"""Nats of mismatch that cost less than the larger bonds which would remove them."""

_BYTES_PER_TABLE_ENTRY = 80


class SweepPlan:
    """A ``network`` in a ``layout``, with its costs. Work is in nominal seconds.

    ``columns`` has each cell's place along the train. ``directions`` counts the plans that :func:`make_plan` has.
    """

    def __init__(self, network: TableNetwork, layout: CellLayout, columns: np.ndarray, directions: int) -> None:
        self.network, self.layout, self.columns, self.directions = network, layout, columns, directions
        left, before, after, right = layout.shapes.T.astype(float)
        states, bond = np.maximum(before, after), np.maximum(left, right)
        by_cell = [
            np.full(len(left), 26 * prices.CALL),
            bond * (states * (12 + 2 * bond) * prices.ENTRY + 4 * left * before * after * right * prices.FLOP),
            bond * (2.5 * states * prices.FACTOR_FLOP + bond * (states + 4 * bond) * prices.FLOP),
        ]
        self.costs = np.add.reduceat(by_cell, layout.starts[:-1], axis=1).T
        """For each block, the work of a pass at rank r is this row times (1, r**2, r**3)."""
        self._total = self.costs.sum(axis=0).tolist()
        self.cut_bits = float(np.add.reduceat(np.log2(before), layout.starts[:-1]).max())
        """Base-2 log of the number of states at the largest cut between blocks."""
        self.full_rank = min(math.ceil(2 ** min(self.cut_bits / 2 + 1, 20)), MAX_RANK)
        entries = sum(len(kind.cells) * entries_of(kind.wiring) for kind in layout.kinds)
        calls = len(left) / 2 + sum(20 + 8 * len(kind.wiring.tables) for kind in layout.kinds)
        self.build_work = 5 * entries * prices.ENTRY + calls * prices.CALL
        """The work of building all the matrices once."""
        working = (
            np.add.reduceat(3 * states + 2 * bond**2 + bond * states, layout.starts[:-1]).max()
            + 8 * (bond**2 * states).max()
        )
        self._bytes_per_square = 8 * float(working), 8 * float(after[after > 1].sum())

    @property
    def mode_offsets(self) -> np.ndarray:
        """Where each mode's states start in a flat array of levels, and last that array's length."""
        return self.network.legs.mode_offsets

    def work(self, rank: int) -> float:
        """The work of one uncertified sweep at ``rank``."""
        return price(self._total, min(rank, self.full_rank))

    def rank_for_memory(self, memory: float, keep: bool = False) -> int:
        """The largest rank at which a sweep fits in ``memory``; with ``keep``, the trains of all cuts too."""
        working, kept = self._bytes_per_square
        return max(int(math.sqrt(min(memory / (working + keep * kept), MAX_RANK**2))), 1)


def price(costs: list[float], rank: float) -> float:
    return costs[0] + rank * rank * (costs[1] + rank * costs[2])


def largest_rank(work: Callable[[int], float], allowed: float, most: int) -> int:
    """The largest rank up to ``most`` whose work is ``allowed``; 1 if none is."""
    return most if work(most) <= allowed else max(bisect_right(range(1, most), allowed, key=work), 1)


def make_plan(
    graph: FactorGraph,
    budget: Budget,
    *,
    keep_order: bool = False,
    one_by_one: bool = False,
    column_states: int = COLUMN_STATES,
    direction: int = 0,
    symmetric: bool = False,
) -> SweepPlan:
    """Plan a sweep, or recall the plan. Raises :class:`TooLargeError` if that takes more than the budget has.

    A lattice can be swept in several directions. The first is the best as far as the graph alone can tell.
    ``symmetric`` accepts larger bonds to make the two sides of each cut between rows alike.
    """
    entries = sum(group.tables.size for group in graph.groups)
    afford(budget, 0.0, _BYTES_PER_TABLE_ENTRY * entries / 2)
    by_rows = not keep_order and not one_by_one
    if ("tt survey", by_rows) not in graph.plans:
        graph.plans["tt survey", by_rows] = Survey(graph, budget, by_rows)
    survey = graph.plans["tt survey", by_rows]
    # A pair table with zeros has no even split, so its variable is the mode, and the row's own bonds lie in the cut.
    whole = symmetric and any(group.tables.ndim == 3 and group.tables.min() == -np.inf for group in graph.groups)
    lopsided = bool(survey.ways) and survey.ways[direction].lopsided
    mirror = whole or (lopsided and (symmetric or _lopsidedness(graph, survey) > _MOST_MISMATCH))
    key = ("tt", keep_order, one_by_one, column_states, direction, mirror, whole)
    if key in graph.plans:
        return graph.plans[key]
    # A single column loses nothing and has a perfect gauge, which is worth somewhat larger cores where those count.
    dense_bits = math.log2(column_states) + 2 * (column_states > COLUMN_STATES) + 1e-9
    network = survey.network(graph, Manner(keep_order, one_by_one, dense_bits, mirror, whole), direction, budget)
    entries = sum(network.sizes[labels[0]].prod(dtype=float) * len(labels) for labels in network.labels)
    afford(budget, entries * (2 * prices.FUNCTION + 40 * prices.ENTRY), _BYTES_PER_TABLE_ENTRY * entries)
    graph.plans[key] = SweepPlan(network, *build_layout(network, column_states, budget), max(len(survey.ways), 1))
    return graph.plans[key]


def _lopsidedness(graph: FactorGraph, survey: Survey) -> float:
    """About the log mismatch that comes of leaving the factors within a cut on one side, from their logs' variance."""
    samples = [group.tables[:: len(group.tables) // 64 + 1] for group in graph.groups if group.tables.ndim > 2]
    spreads = []
    for tables in samples:
        flat = tables.reshape(len(tables), -1)[:, :4096]
        spreads.append(np.maximum(flat - finite_peak(flat, 1), -2.0).var(axis=1))
    return 0.3 * survey.ways[0].cut_bits * float(np.concatenate(spreads).mean())
