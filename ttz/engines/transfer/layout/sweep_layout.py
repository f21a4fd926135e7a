"""The entry point of the package: the layout of a graph, with the work and the memory of a sweep at each rank."""

import math
from bisect import bisect_right
from collections.abc import Callable

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.transfer.layout import tuning
from ttz.engines.transfer.layout.cells import afford, build_layout, entries_of
from ttz.engines.transfer.layout.network import Legs, TableNetwork
from ttz.engines.transfer.layout.placement import BITS_TOLERANCE, PlacementRules
from ttz.engines.transfer.layout.survey import Survey
from ttz.engines.transfer.proof.cell import LEFT, RIGHT
from ttz.engines.transfer.proof.layout import CellLayout
from ttz.graph.distributions import sample_of_tables
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import finite_peak

COLUMN_STATES = 8
"""By default, neighbouring modes share a core up to this many states. That saves calls and hardly adds arithmetic."""

MAX_RANK = 4096
"""No sweep uses a higher rank. One core of this rank and of ``COLUMN_STATES`` states takes 1 GB."""

_WIDE_BOND = 6
_FLOAT_BYTES = 8
_BYTES_PER_TABLE_ENTRY = 80

_SAMPLED_TABLES = 64
"""About so many tables of each group are read to estimate the mismatch."""


class Layout:
    """A layout, with what a sweep over it costs. It holds no weights. Work is in nominal seconds.

    Attributes
    ----------
    network, cells
        The tables, and the checked cells into which they are dealt.
    columns
        The column of each cell.
    directions
        How many values the ``direction`` of :func:`make_layout` can take for this graph.
    cut_bits
        The base-2 log of the number of states at the largest cut.
    full_rank
        About the rank at which a train over that cut is exact, or ``MAX_RANK`` if that is less.
    costs, exact_costs
        A row for each block. Multiplying by that block and truncating at rank r takes ``price(row, r)``. A certificate
        needs the exact Gram matrices, which on a wide bond cost more than their sketches.
    build_work
        The work of building all the blocks once.
    """

    def __init__(self, network: TableNetwork, cell_layout: CellLayout, columns: np.ndarray, directions: int) -> None:
        self.network, self.cells, self.columns, self.directions = network, cell_layout, columns, directions
        self._legs: Legs | None = None
        left, before, after, right = cell_layout.shapes.T.astype(float)
        states, bond, block_starts = np.maximum(before, after), np.maximum(left, right), cell_layout.starts[:-1]

        self.cut_bits = float(np.add.reduceat(np.log2(before), block_starts).max())
        self.full_rank = math.ceil(2 ** min(self.cut_bits / 2 + 1, math.log2(MAX_RANK)))

        fixed = np.full(len(left), 26 * prices.CALL)
        quadratic = bond * (states * (12 + 2 * bond) * prices.ENTRY + 4 * left * before * after * right * prices.FLOP)
        cubic = bond * (2.5 * states * prices.FACTOR_FLOP + bond * (states + 4 * bond) * prices.FLOP)
        self.costs = self.exact_costs = np.add.reduceat([fixed, quadratic, cubic], block_starts, axis=1).T
        if has_wide_bonds(cell_layout.shapes):
            quadratic = 4 * bond * states * prices.ENTRY + 6 * left * before * after * right * prices.FLOP
            cubic = states * (12 * bond * prices.FLOP + 8 * prices.FACTOR_FLOP)
            self.costs = np.add.reduceat([fixed, quadratic, cubic], block_starts, axis=1).T
        self._total_costs = self.costs.sum(axis=0).tolist()

        entries = sum(len(kind.cells) * entries_of(kind.wiring) for kind in cell_layout.kinds)
        calls = len(left) / 2 + sum(20 + 8 * len(kind.wiring.tables) for kind in cell_layout.kinds)
        self.build_work = 5 * entries * prices.ENTRY + calls * prices.CALL

        # Memory is proportional to the rank squared. These are the factors.
        largest_block = np.add.reduceat(3 * states + 2 * bond**2 + bond * states, block_starts).max()
        largest_core = (bond**2 * states).max()
        self._working_bytes = _FLOAT_BYTES * float(largest_block + 8 * largest_core)
        self._all_trains_bytes = _FLOAT_BYTES * float(after[after > 1].sum())

    def legs(self) -> Legs:
        """The indices that a gauge on the modes needs. The first call builds them, by sorting all legs."""
        if self._legs is None:
            self._legs = Legs(self.network)
        return self._legs

    def work(self, rank: int) -> float:
        """The work of one uncertified sweep at ``rank``."""
        return price(self._total_costs, min(rank, self.full_rank))

    def rank_for_memory(self, memory: float, keep: bool = False) -> int:
        """The largest rank at which a sweep fits in ``memory`` bytes. With ``keep``, it stores all its trains."""
        per_rank_squared = self._working_bytes + (self._all_trains_bytes if keep else 0.0)
        return max(int(math.sqrt(min(memory / per_rank_squared, MAX_RANK**2))), 1)


def has_wide_bonds(shapes: np.ndarray) -> bool:
    """Whether most of these cells have so wide a bond that a sweep with no certificate sketches its Gram matrices."""
    return bool(2 * np.count_nonzero(np.maximum(shapes[:, LEFT], shapes[:, RIGHT]) >= _WIDE_BOND) > len(shapes))


def price(costs: list[float], rank: float) -> float:
    """The work at ``rank``, from the coefficients of 1, rank**2 and rank**3."""
    return costs[0] + rank * rank * (costs[1] + rank * costs[2])


def largest_rank(work: Callable[[int], float], allowed: float, most: int) -> int:
    """The largest rank up to ``most`` at which the rising function ``work`` is at most ``allowed``; 1 if none is."""
    return most if work(most) <= allowed else max(bisect_right(range(1, most), allowed, key=work), 1)


def make_layout(
    graph: FactorGraph,
    budget: Budget,
    *,
    keep_order: bool = False,
    one_by_one: bool = False,
    column_states: int = COLUMN_STATES,
    direction: int = 0,
    symmetric: bool = False,
) -> Layout:
    """The layout of a graph and its costs. It is kept in ``graph.plans``, so a second call is free.

    Parameters
    ----------
    keep_order
        Sweep the variables in the order of their numbers.
    one_by_one
        Make one block of each variable.
    column_states
        About the most states that the modes of one core may have.
    direction
        Which way to sweep a lattice, below ``Layout.directions``. 0 is the best, judged by the structure alone.
    symmetric
        Accept larger bonds in order to make the two sides of each cut between rows alike.

    Raises
    ------
    TooLargeError
        If the layout takes more work or memory than the budget has.
    """
    entries = sum(group.tables.size for group in graph.groups)
    afford(budget, 0.0, _BYTES_PER_TABLE_ENTRY * entries / 2)
    seek_rows = not keep_order and not one_by_one
    if ("tt survey", seek_rows) not in graph.plans:
        graph.plans["tt survey", seek_rows] = Survey(graph, budget, seek_rows)
    survey = graph.plans["tt survey", seek_rows]

    # A pair table with zeros has no symmetric split. For symmetry, its variable must then cross the cut itself, and
    # the factors within a row come to lie in the cut.
    no_splits = symmetric and any(group.tables.ndim == 3 and group.tables.min() == -np.inf for group in graph.groups)
    share = no_splits
    if not share and survey.directions and survey.directions[direction].has_cut_factors:
        share = symmetric or _mismatch_without_sharing(graph, survey.directions[0].cut_bits) > tuning.MOST_MISMATCH
    key = ("tt", keep_order, one_by_one, column_states, direction, share, no_splits)
    if key in graph.plans:
        return graph.plans[key]

    single_column_bits = math.log2(column_states) + BITS_TOLERANCE
    rules = PlacementRules(keep_order, one_by_one, single_column_bits, share, no_splits)
    network = survey.network(graph, rules, direction, budget)
    entries = sum(network.sizes[labels[0]].prod(dtype=float) * len(labels) for labels in network.labels)
    afford(budget, entries * (2 * prices.FUNCTION + 40 * prices.ENTRY), _BYTES_PER_TABLE_ENTRY * entries)
    cell_layout, columns = build_layout(network, column_states, budget)
    graph.plans[key] = Layout(network, cell_layout, columns, max(len(survey.directions), 1))
    return graph.plans[key]


def _mismatch_without_sharing(graph: FactorGraph, cut_bits: float) -> float:
    """A guess at ln(||L|| ||R|| / <L, R>) for the trains L and R at a cut whose factors all lie on one side of it.

    It is taken to grow with the size of the cut, and with the variance of a typical log table.
    """
    variances = []
    for group in graph.groups:
        if group.tables.ndim > 2:
            logs = sample_of_tables(group.tables, _SAMPLED_TABLES)
            variances.append(np.maximum(logs - finite_peak(logs, 1), -tuning.MISMATCH_LOG_RANGE).var(axis=1))
    return tuning.MISMATCH_PER_VARIANCE * cut_bits * float(np.concatenate(variances).mean())
