"""The tensor network of a placed graph: which factors make each table, and in which block and slot that table lies.

A *stack* is an array of tables of one shape. The network holds no weights, so it serves all graphs of one structure.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from ttz.core.arrays import distinct_rows, expand_ranges, extremes, inverse_permutation
from ttz.engines.transfer.layout.placement import FactorPlaces, LabelPaths, Placement, legs
from ttz.engines.transfer.proof.tables import Recipe
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import split_by, state_offsets
from ttz.graph.reduce.proof.pruning import equal_rows


@dataclass(frozen=True)
class TableNetwork:
    """The stacks of tables that ``LogTables`` is to build, and the place of each table.

    Attributes
    ----------
    recipes
        For each of the first stacks, the factors that add up to its tables.
    splits
        The (stack, axis) pairs to split. Each adds one more stack, which holds the first halves.
    labels, blocks, slots, priorities
        One array for each stack, the added ones too: each table's labels, block, slot and priority. A cell multiplies
        its tables in the order of their slots, and within a slot in that of their priorities.
    sizes, mode_slots, positions
        For each label: its number of states, the slot at which it crosses cuts, and its position in the order of the
        sweep. The labels of splits come after all variables, both in number and in position.
    """

    recipes: list[Recipe]
    splits: list[tuple[int, int]]
    labels: list[np.ndarray]
    blocks: list[np.ndarray]
    slots: list[np.ndarray]
    priorities: list[np.ndarray]
    sizes: np.ndarray
    mode_slots: np.ndarray
    positions: np.ndarray

    @property
    def n_variables(self) -> int:
        """The number of the graph's variables, each of which has exactly one table to itself."""
        return sum(len(labels) for labels in self.labels if labels.shape[1] == 1)

    def crossings(self) -> int:
        """The number of modes, summed over all cuts."""
        first, last = extremes(len(self.sizes), *legs(self.labels, self.blocks))
        return int((last - first).sum())

    def label_paths(self) -> LabelPaths:
        """The labels' ways through the blocks. In the result, each label is known by its entry of ``positions``."""
        label, block, slot = legs(self.labels, self.blocks, self.slots)
        return LabelPaths(self.mode_slots[inverse_permutation(self.positions)], self.positions[label], block, slot)


class Legs:
    """Indices for moving log weights between the tables of a network, as a gauge does.

    A *leg* is one axis of one table. A *leg array* is flat, with an entry for each state of each leg: stack by stack,
    axis by axis, table by table. The legs of one label within one block meet at a *node*, the COPY tensor of that
    label. A mode joins a node to the next one of the same label. A *mode array* has an entry for each state of each
    mode.

    Attributes
    ----------
    shapes
        For each axis of each stack, its number of tables and of states.
    node_states
        For each entry of a leg array, the number of that state of the leg's node.
    mode_offsets
        Where each mode starts in a mode array, and last the length of such an array.
    before_mode, after_mode
        For each entry of a mode array, the place in a leg array of that state of one leg before the mode, and of one
        leg after it.
    """

    def __init__(self, network: TableNetwork) -> None:
        label, block = legs(network.labels, network.blocks)
        self.shapes = [[(len(stack), int(size)) for size in network.sizes[stack[0]]] for stack in network.labels]
        first_leg, node = distinct_rows(np.column_stack([network.positions[label], block]))
        sizes = network.sizes[label]
        node_labels, node_sizes = label[first_leg], sizes[first_leg]
        leg_offsets, node_offsets = state_offsets(sizes), state_offsets(node_sizes)
        self.node_states = expand_ranges(node_offsets[node], node_offsets[node + 1])[1]
        self._ends = list(accumulate((count * size for stack in self.shapes for count, size in stack), initial=0))

        nodes = np.flatnonzero(node_labels[1:] == node_labels[:-1])  # those before a mode
        self.mode_offsets = state_offsets(node_sizes[nodes])
        leg_before, leg_after = first_leg[nodes], first_leg[nodes + 1]
        self.before_mode = expand_ranges(leg_offsets[leg_before], leg_offsets[leg_before + 1])[1]
        self.after_mode = expand_ranges(leg_offsets[leg_after], leg_offsets[leg_after + 1])[1]

        numbers = np.arange(len(node_labels))
        place_in_label = numbers - np.maximum.accumulate(numbers * (np.diff(node_labels, prepend=-1) != 0))
        mode, self._states = expand_ranges(node_offsets[nodes], node_offsets[nodes + 1])
        self._next_states = self._states + node_sizes[nodes][mode]
        self._rounds = [(self._states[own], self._next_states[own]) for own in split_by(place_in_label[nodes][mode])]

    def by_stack(self, leg_array: np.ndarray) -> list[list[np.ndarray]]:
        """Views of a leg array, of shape (states, tables), for each axis of each stack."""
        parts = (leg_array[start:stop] for start, stop in pairwise(self._ends))
        return [[next(parts).reshape(shape).T for shape in stack] for stack in self.shapes]

    def sums_on_each_side(self, leg_array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Two mode arrays: the sum of a leg array over the legs of the mode's label before the mode, and after it."""
        # Running sums along the nodes of each label, for all labels at once: the first modes, the second, and so on.
        before = np.bincount(self.node_states, leg_array)
        after = before.copy()
        for state, next_state in self._rounds:
            before[next_state] += before[state]
        for state, next_state in reversed(self._rounds):
            after[state] += after[next_state]
        return before[self._states], after[self._next_states]


def build_network(
    graph: FactorGraph,
    scopes: list[np.ndarray],
    rows_of_group: dict[int, tuple[int, np.ndarray]],
    placement: Placement,
) -> TableNetwork:
    """The network of a placed graph. ``scopes`` and ``rows_of_group`` are the graph's ``distinct_scopes``.

    Each distinct scope gets one table, and so does each variable. Axes and tables are sorted by the order of the sweep
    and not by the variables' numbers, so that the cells of a lattice come out alike and can be built together.
    """
    sizes, positions, n = graph.cardinalities, inverse_permutation(placement.order), graph.n_variables
    variable_places = FactorPlaces(placement.blocks, placement.slots, np.zeros((n, 1), dtype=bool))
    recipes: list[Recipe] = []
    splits, blocks, slots, tables_of_scopes = [], [], [], []

    # Tables that agree in their shape, their splits and their sharing between blocks form one stack.
    for scope, places in zip([np.arange(n)[:, None], *scopes], [variable_places, *placement.factors], strict=True):
        axes = np.argsort(positions[scope], axis=1)
        scope, split = np.take_along_axis(scope, axes, axis=1), np.take_along_axis(places.split, axes, axis=1)
        in_order = np.argsort(positions[scope[:, -1]] * n + positions[scope[:, 0]], kind="stable")
        in_two_blocks = np.broadcast_to(places.in_two_blocks, len(scope))
        stack_of, row_of = np.empty((2, len(scope)), dtype=np.int64)
        for alike in equal_rows(np.column_stack([sizes[scope], split, in_two_blocks])[in_order]):
            members = in_order[alike]
            stack_of[members], row_of[members] = len(recipes), np.arange(len(members))
            splits += [(len(recipes), axis) for axis in np.flatnonzero(split[members[0]]).tolist()]
            recipe = Recipe(scope[members], [], half=bool(in_two_blocks[members[0]]))
            for block_step in (0, 1) if recipe.half else (0,):  # the two halves share one list of sources
                recipes.append(recipe)
                blocks.append(places.blocks[members] + block_step)
                slots.append(places.slots[members])
        tables_of_scopes.append((stack_of, row_of))

    # Each factor of the graph is a source of the table on its variables.
    for g, group in enumerate(graph.groups):
        if g in rows_of_group:
            array, rows = rows_of_group[g]
            stack_of, row_of = (part[rows] for part in tables_of_scopes[1 + array])
        else:
            stack_of, row_of = (part[group.scopes[:, 0]] for part in tables_of_scopes[0])
        axes = np.argsort(positions[group.scopes], axis=1)
        for alike in equal_rows(np.column_stack([stack_of, axes])):
            recipes[stack_of[alike[0]]].sources.append((g, alike, tuple(axes[alike[0]].tolist()), row_of[alike]))

    # Each split puts new labels on one axis of a stack, and adds a stack that joins those to the old variables.
    labels = [recipe.scopes.copy() for recipe in recipes]
    priorities = [positions[recipe.scopes[:, -1]] for recipe in recipes]
    label_sizes, mode_slots, n_labels = [sizes], [placement.slots], n
    for s, axis in splits:
        variables = recipes[s].scopes[:, axis]
        new_labels = n_labels + np.arange(len(variables))
        n_labels += len(variables)
        labels[s][:, axis] = new_labels
        labels.append(np.column_stack([variables, new_labels]))
        blocks.append(placement.split_blocks[variables])
        slots.append(slots[s])
        priorities.append(positions[variables])
        label_sizes.append(sizes[variables])
        mode_slots.append(slots[s])

    without_empty_blocks = np.cumsum(np.bincount(np.concatenate(blocks)) > 0) - 1
    return TableNetwork(
        recipes=recipes,
        splits=splits,
        labels=labels,
        blocks=[without_empty_blocks[numbers] for numbers in blocks],
        slots=slots,
        priorities=priorities,
        sizes=np.concatenate(label_sizes),
        mode_slots=np.concatenate(mode_slots),
        positions=np.r_[positions, n:n_labels],
    )
