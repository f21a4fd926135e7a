"""Where each variable and each factor goes: a block of the sweep, and a slot along the train.

A label that has tables in several blocks crosses the cuts between them as a *mode*, at its home slot. Within a block,
it runs in the bonds from its lowest slot to its highest.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sparse
from scipy.sparse import csgraph

_MIRRORED_BOND_BITS = 3.2


class Spots(NamedTuple):
    """For each scope of one arity, its block and slot, and for each of its variables, whether that reaches it
    through a ``split``: a mode of its own at that slot. Half of a ``straddling`` one lies in the next block."""

    blocks: np.ndarray
    slots: np.ndarray
    split: np.ndarray
    straddling: np.ndarray | bool = False


class Placement(NamedTuple):
    """For each variable: its place in the ``order`` in which a cell multiplies, the block of its own table, the block
    in which its splits open, and its home slot. ``spots`` has an entry for each array of scopes."""

    order: np.ndarray
    blocks: np.ndarray
    exits: np.ndarray
    homes: np.ndarray
    spots: list[Spots]

    def legs(self, scopes: list[np.ndarray]) -> list[np.ndarray]:
        """For each variable of each scope: the variable, the scope's block and slot, and whether it is split."""
        found = legs(scopes, [own.blocks for own in self.spots], [own.slots for own in self.spots])
        return [*found, legs([own.split for own in self.spots])[0] > 0]


class Strands:
    """The course of each label, from one (``label``, ``block``, ``slot``) for each axis of each table.

    The arrays ``label``, ``block``, ``low`` and ``high`` have an entry for each block of each label's life, with the
    slots that it spans there. ``onward`` flags those after which it crosses a cut.
    """

    def __init__(self, homes: np.ndarray, label: np.ndarray, block: np.ndarray, slot: np.ndarray) -> None:
        first, last = extremes(len(homes), label, block)
        lives = np.maximum(last - first + 1, 0)
        self.label, self.block = expand(first, first + lives)
        self.onward = self.block < last[self.label]
        self.low, self.high = extremes(len(self.label), (np.cumsum(lives) - lives - first)[label] + block, slot)
        crosses, home = lives[self.label] > 1, homes[self.label]
        np.minimum(self.low, home, out=self.low, where=crosses)
        np.maximum(self.high, home, out=self.high, where=crosses)

    def profile(self, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each block, the bits of the cut after it, and of its largest bond.

        A long block between small cuts has many cores all the same, so a share of its labels' bits counts as a cut.
        """
        count, width, own = self.block.max() + 1, self.high.max() + 1, bits[self.label]
        wide = np.flatnonzero(self.low < self.high)
        starts, stops = (self.block[wide] * width + end[wide] for end in (self.low, self.high))
        events = np.r_[stops, starts]
        order = np.argsort(events, kind="stable")
        bonds = np.zeros(count)
        np.maximum.at(bonds, events[order] // width, np.cumsum(np.r_[-own[wide], own[wide]][order]))
        return np.maximum(np.bincount(self.block, own * self.onward), np.bincount(self.block, own) / 12), bonds


def burden(cuts: np.ndarray, bonds: np.ndarray) -> float:
    """A figure by which to compare two sweeps of one graph, from their profiles. A smaller cut counts most: ranks and
    the certificates' reach follow it. Then come the number of cores and their bonds."""
    widths = np.max([cuts, np.r_[1.0, cuts[:-1]], bonds], axis=0)
    return float(widths.max() ** 3 * (widths @ (4 + 4 ** np.minimum(bonds, 100))))


def extremes(count: int, where: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest of the non-negative integers ``values`` at each place; 2**40 and -1 where none is."""
    low, high = np.full(count, 2**40), np.full(count, -1)
    np.minimum.at(low, where, values)
    np.maximum.at(high, where, values)
    return low, high


def expand(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every (i, j) with starts[i] <= j < stops[i]."""
    lengths = stops - starts
    which = np.repeat(np.arange(len(starts)), lengths)
    return which, np.arange(len(which)) - (np.cumsum(lengths) - stops)[which]


def inverse(order: np.ndarray) -> np.ndarray:
    """The place of each number in a permutation."""
    places = np.empty(len(order), dtype=np.int64)
    places[order] = np.arange(len(order))
    return places


def number_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a matrix of non-negative integers: one row number for each distinct row, and each row's place among those."""
    codes, size = np.zeros(len(rows), dtype=np.int64), 1
    for column in rows.T:
        base = int(column.max(initial=0)) + 1
        if size * base >= 2**62:
            codes, size = np.unique(codes, return_inverse=True)[1], len(rows)
        codes, size = codes * base + column, size * base
    _, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
    return firsts, places


def distinct_scopes(stacks: list[np.ndarray]) -> tuple[list[np.ndarray], dict[int, tuple[int, np.ndarray]]]:
    """The distinct sets of two or more variables, sorted, in one array for each arity; and for each of ``stacks`` that
    has such scopes, its array and their rows there."""
    found: list[np.ndarray] = []
    where: dict[int, tuple[int, np.ndarray]] = {}
    for arity in sorted({stack.shape[1] for stack in stacks} - {0, 1}):
        members = [g for g, stack in enumerate(stacks) if stack.shape[1] == arity]
        scopes = np.sort(np.concatenate([stacks[g] for g in members]).astype(np.int64), axis=1)
        firsts, places = number_rows(scopes)
        parts = np.split(places, np.cumsum([len(stacks[g]) for g in members])[:-1])
        where |= {g: (len(found), part) for g, part in zip(members, parts, strict=True)}
        found.append(scopes[firsts])
    return found, where


def legs(scopes: list[np.ndarray], *each: list[np.ndarray]) -> list[np.ndarray]:
    """The members of all scopes in one array, and beside it each further list's value for that scope."""
    none = [np.zeros(0, dtype=np.int64)]
    spread = ([np.tile(own, scope.shape[1]) for scope, own in zip(scopes, values, strict=True)] for values in each)
    return [np.concatenate(none + parts) for parts in ([scope.T.ravel() for scope in scopes], *spread)]


def components(n: int, scopes: list[np.ndarray]) -> np.ndarray:
    """The number of each variable's connected component."""
    ends = legs([scope[:, 1:] for scope in scopes], [scope[:, 0] for scope in scopes])
    links = sparse.csr_array((np.ones(len(ends[0]), dtype=bool), tuple(ends)), shape=(n, n))
    return csgraph.connected_components(links, directed=False)[1]


def mirrored(placement: Placement, scopes: list[np.ndarray], bits: np.ndarray) -> Placement:
    """Put half of each factor that lies wholly in a cut on either side of it, so that the two sides look alike.

    A cut is left as it is if a bond of the next block would then pass ``_MIRRORED_BOND_BITS``.
    """
    label, block, slot, split = placement.legs(scopes)
    last = extremes(len(bits), label[~split], block[~split])[1]
    spots = [
        own._replace(straddling=((last[scope] > own.blocks[:, None]) & ~own.split).all(axis=1))
        for scope, own in zip(scopes, placement.spots, strict=True)
    ]
    twice = legs(scopes, [np.asarray(own.straddling) for own in spots])[1] > 0
    if not twice.any():
        return placement
    strands = Strands(
        placement.homes, np.r_[label, label[twice]], np.r_[block, block[twice] + 1], np.r_[slot, slot[twice]]
    )
    roomy = np.append(strands.profile(bits)[1][1:] <= _MIRRORED_BOND_BITS, False)
    return placement._replace(spots=[own._replace(straddling=own.straddling & roomy[own.blocks]) for own in spots])
