"""Choose the placement of a graph: its largest component by rows if that is a lattice, and the rest loosely."""

from typing import NamedTuple

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.transfer.layout.cells import TooLargeError, afford
from ttz.engines.transfer.layout.loose import Manner, place_loosely
from ttz.engines.transfer.layout.network import TableNetwork, build_network
from ttz.engines.transfer.layout.placement import Placement, Spots, burden, components, distinct_scopes, mirrored
from ttz.engines.transfer.layout.rows import RatedRows, find_rows, place_rows
from ttz.graph.proof.factor_graph import FactorGraph

_WORK_PER_LEG = 6 * prices.SORT
_BYTES_PER_LEG = 150
_WORSE = 8.0
"""A direction whose burden exceeds the best one's by more than this factor is not offered."""


class _Part(NamedTuple):
    """Some variables, the ``rows`` of each array of scopes that they fill, and those scopes in their own numbers."""

    members: np.ndarray
    rows: list[np.ndarray]
    scopes: list[np.ndarray]


class Survey:
    """What is known of a graph's shape. ``ways`` are the directions in which ``lattice``, a flag for each variable,
    can be swept by rows. They are ``sure`` if no loose placement need be compared with them."""

    def __init__(self, graph: FactorGraph, budget: Budget, by_rows: bool) -> None:
        self._legs = graph.n_variables + sum(group.scopes.size for group in graph.groups)
        afford(budget, 100 * prices.CALL + self._legs * _WORK_PER_LEG / 2, self._legs * _BYTES_PER_LEG)
        self.scopes, self.where = distinct_scopes([group.scopes for group in graph.groups])
        self.ways: list[RatedRows] = []
        self.lattice, self.sure = np.zeros(graph.n_variables, dtype=bool), False
        if by_rows and self.scopes:
            whole = float(np.mean(graph.cardinalities > 1))
            if whole > 0.5 and (frame := distinct_scopes(list(graph.frame))[0]):
                self._look(graph.cardinalities, frame, budget)
                self.sure &= whole > 0.8
            if not self.ways:
                self._look(graph.cardinalities, self.scopes, budget)

    def _look(self, sizes: np.ndarray, frame: list[np.ndarray], budget: Budget) -> None:
        joined = frame if frame is self.scopes else [*frame, *self.scopes]
        component = components(len(sizes), joined)
        inside = component == np.bincount(component).argmax()
        part = _part(inside, self.scopes)
        drawn = [scope for scope in _part(inside, frame).scopes if len(scope)]
        if not any(map(len, part.scopes)) or (frame is not self.scopes and components(len(part.members), drawn).any()):
            return
        ways = find_rows(sizes[inside], part.members, part.scopes, drawn, budget)
        bits = max(float(np.log2(sizes[inside]).max()), 1.0) + 1e-9
        ways = [
            way for way in ways if way.worst_bond_bits <= max(2 * bits, 6) and way.burden <= _WORSE * ways[0].burden
        ]
        if ways:
            self.ways, self.lattice = ways, inside
            self.sure = ways[0].bond_bits <= 2 * bits and ways[0].worst_bond_bits <= 3 * bits

    def network(self, graph: FactorGraph, manner: Manner, direction: int, budget: Budget) -> TableNetwork:
        """The network for ``ways[direction]``, or a loose one if that is better or there is no way."""
        if not self.ways:
            return self._build(graph, place_loosely(graph.cardinalities, self.scopes, manner, budget), budget)
        sizes, part = graph.cardinalities, _part(self.lattice, self.scopes)
        placement = place_rows(sizes[part.members], part.scopes, self.ways[direction], manner.dense_bits, manner.whole)
        if not self.lattice.all():
            rest = _part(~self.lattice, self.scopes)
            others = place_loosely(sizes[rest.members], rest.scopes, manner, budget)
            placement = _joined(len(sizes), self.scopes, [(part, placement), (rest, others)])
        if manner.mirror:
            placement = mirrored(placement, self.scopes, np.log2(sizes))
        network = self._build(graph, placement, budget)
        if self.sure or direction:
            return network
        try:
            with budget.at_most(budget.remaining / 4):
                loose = self._build(graph, place_loosely(sizes, self.scopes, manner, budget), budget)
                afford(budget, loose.crossings() * _WORK_PER_LEG, loose.crossings() * _BYTES_PER_LEG)
        except TooLargeError:
            return network
        return min(network, loose, key=_burden)

    def _build(self, graph: FactorGraph, placement: Placement, budget: Budget) -> TableNetwork:
        afford(budget, 200 * prices.CALL + self._legs * _WORK_PER_LEG / 2, self._legs * _BYTES_PER_LEG)
        return build_network(graph, self.scopes, self.where, placement)


def _burden(network: TableNetwork) -> float:
    return burden(*network.strands().profile(np.log2(network.sizes)[np.argsort(network.ranks)]))


def _part(inside: np.ndarray, scopes: list[np.ndarray]) -> _Part:
    numbers, rows = np.cumsum(inside) - 1, [np.flatnonzero(inside[scope[:, 0]]) for scope in scopes]
    own = scopes if inside.all() else [numbers[scope[some]] for scope, some in zip(scopes, rows, strict=True)]
    return _Part(np.flatnonzero(inside), rows, own)


def _joined(n: int, scopes: list[np.ndarray], parts: list[tuple[_Part, Placement]]) -> Placement:
    """One part after the other, and beside it along the train."""
    order = np.concatenate([part.members[own.order] for part, own in parts])
    blocks, exits, homes = np.empty((3, n), dtype=np.int64)
    spots = [Spots(0 * scope[:, 0], 0 * scope[:, 0], np.empty(scope.shape, dtype=bool)) for scope in scopes]
    block = slot = 0
    for part, own in parts:
        blocks[part.members], exits[part.members] = own.blocks + block, own.exits + block
        homes[part.members] = own.homes + slot
        for whole, rows, some in zip(spots, part.rows, own.spots, strict=True):
            whole.blocks[rows], whole.slots[rows], whole.split[rows] = (
                some.blocks + block,
                some.slots + slot,
                some.split,
            )
        block += int(own.exits.max()) + 1
        slot += max(int(slots.max(initial=0)) for slots in [own.homes, *(some.slots for some in own.spots)]) + 1
    return Placement(order, blocks, exits, homes, spots)
