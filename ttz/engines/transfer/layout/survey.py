"""Choose how to place a graph: its largest component by rows if that is a lattice, and all else as a general graph."""

from typing import NamedTuple

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.transfer.layout import tuning
from ttz.engines.transfer.layout.cells import TooLargeError, afford
from ttz.engines.transfer.layout.general import place_general
from ttz.engines.transfer.layout.network import TableNetwork, build_network
from ttz.engines.transfer.layout.placement import (
    BITS_TOLERANCE,
    FactorPlaces,
    Placement,
    PlacementRules,
    components,
    cost_score,
    distinct_scopes,
    with_shared_cut_factors,
)
from ttz.engines.transfer.layout.rows import ScoredRows, find_rows, place_rows
from ttz.graph.proof.factor_graph import FactorGraph

# Estimates of work and memory.
_WORK_PER_LEG = 6 * prices.SORT
_BYTES_PER_LEG = 150


class _Subgraph(NamedTuple):
    """Some connected components: their ``variables``, the ``rows`` that their factors have in each array of scopes,
    and those ``scopes`` with the variables renumbered from 0."""

    variables: np.ndarray
    rows: list[np.ndarray]
    scopes: list[np.ndarray]


class Survey:
    """The part of the search for a layout that all layouts of one graph share: whether it has rows, and which.

    Rows are sought only with ``seek_rows``. Where evidence or zeros have fixed some variables, they are first sought in
    ``graph.frame``, the scopes as they were before that, since a lattice with holes is harder to recognise.

    Attributes
    ----------
    scopes
        The graph's distinct scopes.
    directions
        The ways to sweep the largest component by rows, one for each direction, best first. Empty if it is no lattice.
    lattice
        For each variable, whether it lies in those rows.
    """

    def __init__(self, graph: FactorGraph, budget: Budget, seek_rows: bool) -> None:
        self._n_legs = graph.n_variables + sum(group.scopes.size for group in graph.groups)
        afford(budget, 100 * prices.CALL + self._n_legs * _WORK_PER_LEG / 2, self._n_legs * _BYTES_PER_LEG)
        self.scopes, self._rows_of_group = distinct_scopes([group.scopes for group in graph.groups])
        self.directions: list[ScoredRows] = []
        self.lattice = np.zeros(graph.n_variables, dtype=bool)
        self._rows_are_safe = False  # whether the rows are so good that no general placement is compared with them
        if not seek_rows or not self.scopes:
            return
        free_share = float(np.mean(graph.cardinalities > 1))
        if free_share > 1 - tuning.MOST_FIXED_SHARE and (frame := distinct_scopes(list(graph.frame))[0]):
            self._seek_rows(graph.cardinalities, frame, budget)
            self._rows_are_safe &= free_share > 1 - tuning.SAFE_FIXED_SHARE
        if not self.directions:
            self._seek_rows(graph.cardinalities, self.scopes, budget)

    def _seek_rows(self, sizes: np.ndarray, frame: list[np.ndarray], budget: Budget) -> None:
        """Set ``directions`` and ``lattice``, if the scopes ``frame`` join the largest component into a lattice."""
        is_own_frame = frame is self.scopes
        component = components(len(sizes), frame if is_own_frame else [*frame, *self.scopes])
        inside = component == np.bincount(component).argmax()
        largest = _subgraph(inside, self.scopes)
        largest_frame = [scope for scope in _subgraph(inside, frame).scopes if len(scope)]
        if not any(map(len, largest.scopes)):
            return
        if not is_own_frame and components(len(largest.variables), largest_frame).any():
            return  # the frame alone does not connect these variables
        found = find_rows(sizes[inside], largest.variables, largest.scopes, largest_frame, budget)
        variable_bits = max(float(np.log2(sizes[inside]).max()), 1.0) + BITS_TOLERANCE
        most_bond_bits = max(tuning.MOST_BOND_VARIABLES * variable_bits, tuning.MOST_BOND_BITS)
        directions = [
            way
            for way in found
            if way.largest_bond_bits <= most_bond_bits and way.score <= tuning.MOST_SCORE_RATIO * found[0].score
        ]
        if directions:
            self.directions, self.lattice = directions, inside
            self._rows_are_safe = (
                directions[0].typical_bond_bits <= tuning.SAFE_TYPICAL_BOND_VARIABLES * variable_bits
                and directions[0].largest_bond_bits <= tuning.SAFE_LARGEST_BOND_VARIABLES * variable_bits
            )

    def network(self, graph: FactorGraph, rules: PlacementRules, direction: int, budget: Budget) -> TableNetwork:
        """The network for the rows ``directions[direction]``, or for a general placement if the graph has no rows.

        In direction 0, rows that are not clearly good are compared with a general placement, and the better is used.
        """
        if not self.directions:
            return self._general_network(graph, rules, budget)
        by_rows = self._build(graph, self._place_by_rows(graph.cardinalities, rules, direction, budget), budget)
        if self._rows_are_safe or direction:
            return by_rows
        try:
            with budget.at_most(tuning.ALTERNATIVE_SHARE * budget.remaining):
                general = self._general_network(graph, rules, budget)
                crossings = general.crossings()
                afford(budget, crossings * _WORK_PER_LEG, crossings * _BYTES_PER_LEG)
        except TooLargeError:
            return by_rows
        return min(by_rows, general, key=_score)

    def _place_by_rows(self, sizes: np.ndarray, rules: PlacementRules, direction: int, budget: Budget) -> Placement:
        """The lattice by its rows, followed by any other components."""
        lattice = _subgraph(self.lattice, self.scopes)
        placement = place_rows(sizes[lattice.variables], lattice.scopes, self.directions[direction], rules)
        if not self.lattice.all():
            rest = _subgraph(~self.lattice, self.scopes)
            rest_placement = place_general(sizes[rest.variables], rest.scopes, rules, budget)
            placement = _joined(len(sizes), self.scopes, [(lattice, placement), (rest, rest_placement)])
        if rules.share_cut_factors:
            placement = with_shared_cut_factors(placement, self.scopes, np.log2(sizes))
        return placement

    def _general_network(self, graph: FactorGraph, rules: PlacementRules, budget: Budget) -> TableNetwork:
        return self._build(graph, place_general(graph.cardinalities, self.scopes, rules, budget), budget)

    def _build(self, graph: FactorGraph, placement: Placement, budget: Budget) -> TableNetwork:
        afford(budget, 200 * prices.CALL + self._n_legs * _WORK_PER_LEG / 2, self._n_legs * _BYTES_PER_LEG)
        return build_network(graph, self.scopes, self._rows_of_group, placement)


def _score(network: TableNetwork) -> float:
    bits_by_position = np.log2(network.sizes)[np.argsort(network.positions)]
    return cost_score(*network.label_paths().cuts_and_bonds(bits_by_position))


def _subgraph(inside: np.ndarray, scopes: list[np.ndarray]) -> _Subgraph:
    """The part of a graph on the variables flagged by ``inside``, which no scope may join to the others."""
    rows = [np.flatnonzero(inside[scope[:, 0]]) for scope in scopes]
    if not inside.all():
        new_numbers = np.cumsum(inside) - 1
        scopes = [new_numbers[scope[kept]] for scope, kept in zip(scopes, rows, strict=True)]
    return _Subgraph(np.flatnonzero(inside), rows, scopes)


def _joined(n: int, scopes: list[np.ndarray], parts: list[tuple[_Subgraph, Placement]]) -> Placement:
    """One placement of ``n`` variables from those of its parts. Each part takes the next blocks and the next slots."""
    order = np.concatenate([subgraph.variables[placed.order] for subgraph, placed in parts])
    blocks, split_blocks, slots = np.empty((3, n), dtype=np.int64)
    factors = [
        FactorPlaces(np.zeros_like(scope[:, 0]), np.zeros_like(scope[:, 0]), np.empty(scope.shape, dtype=bool))
        for scope in scopes
    ]
    first_block = first_slot = 0
    for subgraph, placed in parts:
        blocks[subgraph.variables] = placed.blocks + first_block
        split_blocks[subgraph.variables] = placed.split_blocks + first_block
        slots[subgraph.variables] = placed.slots + first_slot
        for whole, rows, places in zip(factors, subgraph.rows, placed.factors, strict=True):
            whole.blocks[rows] = places.blocks + first_block
            whole.slots[rows] = places.slots + first_slot
            whole.split[rows] = places.split
        used_slots = [placed.slots, *(places.slots for places in placed.factors)]
        first_block += int(placed.split_blocks.max()) + 1
        first_slot += max(int(used.max(initial=0)) for used in used_slots) + 1
    return Placement(order, blocks, split_blocks, slots, factors)
