"""A placement gives each variable and each factor a block, and a slot along the train. This module also scores one.

A label with tables in several blocks crosses the cuts between them as a mode, always at the same slot. Within a block,
it runs through the bonds from the lowest slot at which it is needed to the highest.

Throughout the package, ``scopes`` is a list with one (count, arity) array of variables for each arity.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sparse
from scipy.sparse import csgraph

from ttz.core.arrays import distinct_rows, expand_ranges, extremes
from ttz.engines.transfer.layout import tuning

BITS_TOLERANCE = 1e-9
"""Added to a limit on a sum of bits, so that rounding does not decide whether an exact fit is allowed."""

_MOST_SCORED_BITS = 100
"""Larger bonds are scored as this, which keeps the score finite."""


class PlacementRules(NamedTuple):
    """What the caller asks of a placement.

    Attributes
    ----------
    keep_order
        Sweep the variables in the order of their numbers.
    one_by_one
        Make one block of each variable.
    single_column_bits
        A cut of at most so many bits becomes a single column, so that the train is a dense vector.
    share_cut_factors
        On a lattice, apply :func:`with_shared_cut_factors`.
    no_splits
        On a lattice, split no factor: the variables themselves cross the cuts.
    """

    keep_order: bool
    one_by_one: bool
    single_column_bits: float
    share_cut_factors: bool
    no_splits: bool


class FactorPlaces(NamedTuple):
    """Where the factors of one array of scopes go.

    Attributes
    ----------
    blocks, slots
        The block and the slot of each factor.
    split
        For each variable of each factor, whether it reaches the factor through a split, whose mode lies at the
        factor's slot. Otherwise the variable itself crosses any cuts in between.
    in_two_blocks
        For each factor, or for all, whether half of its log table lies in the next block.
    """

    blocks: np.ndarray
    slots: np.ndarray
    split: np.ndarray
    in_two_blocks: np.ndarray | bool = False


class Placement(NamedTuple):
    """Where the variables and the factors go.

    Attributes
    ----------
    order
        The variables in the order in which the sweep meets them. A cell multiplies its tables in this order.
    blocks
        For each variable, the block of its one-variable table.
    split_blocks
        For each variable, the block that holds the first half of each of its splits.
    slots
        For each variable, the slot of its one-variable table, and of its mode if it crosses a cut.
    factors
        The places of the factors, for each array of scopes.
    """

    order: np.ndarray
    blocks: np.ndarray
    split_blocks: np.ndarray
    slots: np.ndarray
    factors: list[FactorPlaces]

    def legs(self, scopes: list[np.ndarray]) -> list[np.ndarray]:
        """Four arrays with an entry for each variable of each factor: that variable, the factor's block, the factor's
        slot, and whether the variable reaches it through a split."""
        variable, block, slot = legs(
            scopes, [places.blocks for places in self.factors], [places.slots for places in self.factors]
        )
        (split,) = legs([places.split for places in self.factors])
        return [variable, block, slot, split > 0]


class LabelPaths:
    """The way of each label through the blocks, from which the sizes of all cuts and bonds follow.

    ``mode_slots`` has the slot at which each label crosses cuts. The other arguments have an entry for each axis of
    each table: its label, and the table's block and slot.

    Attributes
    ----------
    label, block
        One entry for each label and each block from its first to its last.
    low, high
        The lowest and the highest slot that the label needs in that block.
    continues
        Whether the label crosses the cut after that block.
    """

    def __init__(self, mode_slots: np.ndarray, label: np.ndarray, block: np.ndarray, slot: np.ndarray) -> None:
        first, last = extremes(len(mode_slots), label, block)
        n_blocks = np.maximum(last - first + 1, 0)
        self.label, self.block = expand_ranges(first, first + n_blocks)
        self.continues = self.block < last[self.label]
        first_entry = np.cumsum(n_blocks) - n_blocks
        self.low, self.high = extremes(len(self.label), (first_entry - first)[label] + block, slot)
        is_mode, mode_slot = n_blocks[self.label] > 1, mode_slots[self.label]
        np.minimum(self.low, mode_slot, out=self.low, where=is_mode)
        np.maximum(self.high, mode_slot, out=self.high, where=is_mode)

    def cuts_and_bonds(self, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each block, the bits of the cut after it and of its largest bond, given the ``bits`` of each label.

        A long block has many cores even between small cuts, so a share of its labels' bits is the least cut reported.
        """
        n_blocks, n_slots, entry_bits = self.block.max() + 1, self.high.max() + 1, bits[self.label]
        # Walk along each block, adding a label's bits at its lowest slot and taking them off at its highest.
        in_bond = np.flatnonzero(self.low < self.high)
        starts, stops = (self.block[in_bond] * n_slots + end[in_bond] for end in (self.low, self.high))
        places, changes = np.r_[stops, starts], np.r_[-entry_bits[in_bond], entry_bits[in_bond]]
        order = np.argsort(places, kind="stable")
        bonds = np.zeros(n_blocks)
        np.maximum.at(bonds, places[order] // n_slots, np.cumsum(changes[order]))
        cuts = np.bincount(self.block, entry_bits * self.continues)
        return np.maximum(cuts, np.bincount(self.block, entry_bits) / tuning.LABEL_BITS_PER_CUT_BIT), bonds


def cost_score(cuts: np.ndarray, bonds: np.ndarray) -> float:
    """A score by which to compare placements of one graph, from :meth:`LabelPaths.cuts_and_bonds`. Less is better.

    The largest cut counts most, since the ranks and the width of an interval grow with it. The other factor is about
    the work of a sweep at a fixed rank: the number of cores, each weighted by its bond dimension squared.
    """
    cuts_before = np.r_[1.0, cuts[:-1]]
    block_bits = np.max([cuts, cuts_before, bonds], axis=0)
    core_costs = tuning.CORE_OVERHEAD + 4 ** np.minimum(bonds, _MOST_SCORED_BITS)
    return float(block_bits.max() ** tuning.CUT_EXPONENT * (block_bits @ core_costs))


def with_shared_cut_factors(placement: Placement, scopes: list[np.ndarray], bits: np.ndarray) -> Placement:
    """The placement with each factor whose variables all cross one cut shared equally between that cut's two sides.

    A bond within a row of a triangular lattice is such a factor. Sharing it makes the trains on the two sides more
    alike, but enlarges the bonds of the next block. A cut is left as it is where those would grow too large.
    """
    label, block, slot, split = placement.legs(scopes)
    last_block = extremes(len(bits), label[~split], block[~split])[1]
    in_cut = [
        ((last_block[scope] > places.blocks[:, None]) & ~places.split).all(axis=1)
        for scope, places in zip(scopes, placement.factors, strict=True)
    ]
    repeated = legs(scopes, in_cut)[1] > 0
    if not repeated.any():
        return placement
    paths = LabelPaths(
        placement.slots, np.r_[label, label[repeated]], np.r_[block, block[repeated] + 1], np.r_[slot, slot[repeated]]
    )
    bonds = paths.cuts_and_bonds(bits)[1]
    next_has_room = np.append(bonds[1:] <= math.log2(tuning.MOST_SHARED_BOND_STATES) + BITS_TOLERANCE, False)
    factors = [
        places._replace(in_two_blocks=shared & next_has_room[places.blocks])
        for places, shared in zip(placement.factors, in_cut, strict=True)
    ]
    return placement._replace(factors=factors)


def distinct_scopes(groups: list[np.ndarray]) -> tuple[list[np.ndarray], dict[int, tuple[int, np.ndarray]]]:
    """Merge the factors that have the same variables, given the scopes of each of a graph's ``groups``.

    Returns the distinct sets of two or more variables, sorted, in one array for each arity. Also returns, by the number
    of each group of such factors, which of those arrays holds its scopes, and in which rows.
    """
    scopes: list[np.ndarray] = []
    rows_of_group: dict[int, tuple[int, np.ndarray]] = {}
    for arity in sorted({group.shape[1] for group in groups} - {0, 1}):
        members = [g for g, group in enumerate(groups) if group.shape[1] == arity]
        joined = np.sort(np.concatenate([groups[g] for g in members]).astype(np.int64), axis=1)
        firsts, numbers = distinct_rows(joined)
        parts = np.split(numbers, np.cumsum([len(groups[g]) for g in members])[:-1])
        rows_of_group |= {g: (len(scopes), rows) for g, rows in zip(members, parts, strict=True)}
        scopes.append(joined[firsts])
    return scopes, rows_of_group


def legs(scopes: list[np.ndarray], *per_scope: list[np.ndarray]) -> list[np.ndarray]:
    """Flatten ``scopes`` to one entry for each *leg*: one variable of one scope.

    The first array returned holds each leg's variable. Each further argument has one value for each scope, in a list
    shaped like ``scopes``, and gives one more array: the value of each leg's scope. The legs come array by array, and
    axis by axis within an array.
    """
    columns = [[scope.T.ravel() for scope in scopes]]
    for values in per_scope:
        columns.append([np.tile(own, scope.shape[1]) for scope, own in zip(scopes, values, strict=True)])
    return [np.concatenate([np.zeros(0, dtype=np.int64), *parts]) for parts in columns]


def numbered_legs(scopes: list[np.ndarray]) -> list[np.ndarray]:
    """For each leg, its variable and the number of its scope. The scopes are numbered through all the arrays."""
    starts = np.cumsum([0, *map(len, scopes)])[:-1]
    return legs(scopes, [start + np.arange(len(scope)) for scope, start in zip(scopes, starts, strict=True)])


def components(n: int, scopes: list[np.ndarray]) -> np.ndarray:
    """For each of ``n`` variables, the number of its connected component."""
    others, firsts = legs([scope[:, 1:] for scope in scopes], [scope[:, 0] for scope in scopes])
    links = sparse.csr_array((np.ones(len(others), dtype=bool), (others, firsts)), shape=(n, n))
    return csgraph.connected_components(links, directed=False)[1]
