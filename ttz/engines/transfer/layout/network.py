"""A placed graph as stacks of tables: which factors make each table, and in which block and slot it lies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ttz.engines.transfer.layout.placement import (
    Placement,
    Spots,
    Strands,
    expand,
    extremes,
    inverse,
    legs,
    number_rows,
)
from ttz.engines.transfer.proof.tables import Recipe
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import split_by, state_offsets
from ttz.graph.reduce.proof.pruning import equal_rows


@dataclass(frozen=True)
class TableNetwork:
    """``recipes`` make the stacks, and each (stack, axis) of ``splits`` adds one, as ``LogTables`` does it.

    ``labels``, ``blocks``, ``slots`` and ``turns`` have an array for each stack that results; a cell multiplies its
    tables by slot and then by turn. ``sizes``, ``homes`` and ``ranks``, an order along the sweep, are the labels'.
    """

    recipes: list[Recipe]
    splits: list[tuple[int, int]]
    labels: list[np.ndarray]
    blocks: list[np.ndarray]
    slots: list[np.ndarray]
    turns: list[np.ndarray]
    sizes: np.ndarray
    homes: np.ndarray
    ranks: np.ndarray

    @property
    def n_variables(self) -> int:
        return sum(len(labels) for labels in self.labels if labels.shape[1] == 1)

    def crossings(self) -> int:
        """How many times in all a label crosses a cut."""
        first, last = extremes(len(self.sizes), *legs(self.labels, self.blocks))
        return int((last - first).sum())

    def strands(self) -> Strands:
        """The labels' courses, with each label numbered by its rank."""
        label, block, slot = legs(self.labels, self.blocks, self.slots)
        return Strands(self.homes[inverse(self.ranks)], self.ranks[label], block, slot)

    @cached_property
    def legs(self) -> "Legs":
        return Legs(self)


class Legs:
    """Flat arrays over the states of every *leg*: an axis of a table. Stack by stack, axis by axis, table by table.

    The legs of one label in one block form a *knot*. A mode runs from a knot to the next of the same label.
    """

    def __init__(self, network: TableNetwork) -> None:
        label, block = legs(network.labels, network.blocks)
        self.shapes = [[(len(own), int(d)) for d in network.sizes[own[0]]] for own in network.labels]
        firsts, knot = number_rows(np.column_stack([network.ranks[label], block]))
        self.knot_labels, sizes = label[firsts], network.sizes[label]
        self._knot_sizes = sizes[firsts]
        offsets, knot_offsets = state_offsets(sizes), state_offsets(sizes[firsts])
        self.knot_states = np.repeat(knot_offsets[knot] - offsets[:-1], sizes) + np.arange(offsets[-1])
        """For each state of each leg, that state of its knot."""
        self.modes = np.flatnonzero(self.knot_labels[1:] == self.knot_labels[:-1])
        """The knot before each mode."""
        counts = sizes[firsts[self.modes]]
        self.mode_offsets = state_offsets(counts)
        self.early, self.late = (
            np.repeat(offsets[firsts[self.modes + end]] - self.mode_offsets[:-1], counts) + np.arange(counts.sum())
            for end in (0, 1)
        )
        """For each state of each mode, that state of one leg before the mode, and of one after it."""

    def by_stack(self, flat: np.ndarray) -> list[list[np.ndarray]]:
        """Views of a flat array, with shape (states, count), for each axis of each stack."""
        parts = iter(np.split(flat, np.cumsum([count * d for own in self.shapes for count, d in own])))
        return [[next(parts).reshape(shape).T for shape in own] for own in self.shapes]

    def on_each_side(self, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each state of each mode, the sum of ``flat`` over its label's legs before it, and over those after it."""
        totals, offsets = np.bincount(self.knot_states, flat), state_offsets(self._knot_sizes)
        steps = np.arange(len(self.knot_labels))
        steps -= np.maximum.accumulate(steps * (np.diff(self.knot_labels, prepend=-1) != 0))
        mode, state = expand(offsets[self.modes], offsets[self.modes + 1])
        following = state + self._knot_sizes[self.modes][mode]
        before, after = totals.copy(), totals
        rounds = split_by(steps[self.modes][mode])
        for some in rounds:
            before[following[some]] += before[state[some]]
        for some in reversed(rounds):
            after[state[some]] += after[following[some]]
        return before[state], after[following]


def build_network(
    graph: FactorGraph, scopes: list[np.ndarray], where: dict[int, tuple[int, np.ndarray]], placement: Placement
) -> TableNetwork:
    """``scopes`` and ``where`` are the graph's ``distinct_scopes``. Every variable gets a table of its own.

    Axes and rows follow the sweep and not the numbering, so that cells of a lattice come out alike.
    """
    sizes, ranks, n = graph.cardinalities, inverse(placement.order), graph.n_variables
    own = Spots(placement.blocks, placement.homes, np.zeros((n, 1), dtype=bool))
    recipes: list[Recipe] = []
    splits, blocks, slots, places = [], [], [], []
    for scope, spots in zip([np.arange(n)[:, None], *scopes], [own, *placement.spots], strict=True):
        axes = np.argsort(ranks[scope], axis=1)
        scope, split = (np.take_along_axis(part, axes, axis=1) for part in (scope, spots.split))
        by_time = np.argsort(ranks[scope[:, -1]] * n + ranks[scope[:, 0]], kind="stable")
        straddling = np.broadcast_to(spots.straddling, len(scope))
        stack_of, row_of = np.empty((2, len(scope)), dtype=np.int64)
        for members in equal_rows(np.column_stack([sizes[scope], split, straddling])[by_time]):
            members = by_time[members]
            stack_of[members], row_of[members] = len(recipes), np.arange(len(members))
            splits += [(len(recipes), axis) for axis in np.flatnonzero(split[members[0]]).tolist()]
            recipe = Recipe(scope[members], [], half=bool(straddling[members[0]]))
            for later in range(1 + recipe.half):
                recipes.append(recipe)
                blocks.append(spots.blocks[members] + later)
                slots.append(spots.slots[members])
        places.append((stack_of, row_of))
    for g, group in enumerate(graph.groups):
        array, rows = where.get(g, (-1, group.scopes[:, 0]))
        stack_of, row_of = (part[rows] for part in places[array + 1])
        axes = np.argsort(ranks[group.scopes], axis=1)
        for same in equal_rows(np.column_stack([stack_of, axes])):
            recipes[stack_of[same[0]]].sources.append((g, same, tuple(axes[same[0]].tolist()), row_of[same]))

    labels, turns = [recipe.scopes.copy() for recipe in recipes], [ranks[recipe.scopes[:, -1]] for recipe in recipes]
    all_sizes, homes, count = [sizes], [placement.homes], n
    for s, axis in splits:
        early, middle = recipes[s].scopes[:, axis], count + np.arange(len(labels[s]))
        labels[s][:, axis], count = middle, count + len(middle)
        labels.append(np.column_stack([early, middle]))
        blocks.append(placement.exits[early])
        slots.append(slots[s])
        turns.append(ranks[early])
        all_sizes.append(sizes[early])
        homes.append(slots[s])
    used = np.cumsum(np.bincount(np.concatenate(blocks)) > 0) - 1
    of_labels = np.concatenate(all_sizes), np.concatenate(homes), np.r_[ranks, n:count]
    return TableNetwork(recipes, splits, labels, [used[b] for b in blocks], slots, turns, *of_labels)
