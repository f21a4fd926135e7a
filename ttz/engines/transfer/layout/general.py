"""A placement for any graph: its variables are taken in the order of an arrangement, and packed into blocks.

Each factor lies in the block of its last variable. An earlier variable reaches it through a split, unless that variable
has many later pair factors: it is then a *shared* mode, which serves them all. Variables join a block for as long as
its bonds stay small.
"""

import math
from contextlib import suppress

import numpy as np

from ttz.core import prices
from ttz.core.arrays import distinct_rows, extremes, inverse_permutation
from ttz.core.budget import Budget
from ttz.engines.transfer.layout import tuning
from ttz.engines.transfer.layout.cells import TooLargeError, afford, require_sweep
from ttz.engines.transfer.layout.order import Arrangement, arrange
from ttz.engines.transfer.layout.placement import (
    BITS_TOLERANCE,
    FactorPlaces,
    LabelPaths,
    Placement,
    PlacementRules,
    cost_score,
    legs,
    numbered_legs,
)
from ttz.graph.colouring import neighbours

_BYTES_PER_PAIR = 200
_BYTES_PER_CROSSING = 100

_TINY = 1e-30
"""Keeps a divisor above zero."""


def place_general(sizes: np.ndarray, scopes: list[np.ndarray], rules: PlacementRules, budget: Budget) -> Placement:
    """A placement of variables with ``sizes`` states, and of factors on ``scopes``. May raise ``TooLargeError``.

    If some factor has three or more variables and no variable is in more than two factors, the model is a tensor
    network already, with the variables on its edges. The factors are then arranged, and otherwise the variables.
    """
    bits = np.log2(sizes)
    if rules.keep_order or rules.one_by_one or not _has_wide_factors(scopes) or np.bincount(legs(scopes)[0]).max() > 2:
        return _place_nodes(bits, bits, scopes, rules, budget, share_modes=True)
    return _place_by_factors(bits, scopes, rules, budget)


def _has_wide_factors(scopes: list[np.ndarray]) -> bool:
    """Whether some factor has three or more variables."""
    return any(len(scope) and scope.shape[1] > 2 for scope in scopes)


def _place_by_factors(bits: np.ndarray, scopes: list[np.ndarray], rules: PlacementRules, budget: Budget) -> Placement:
    """Place the graph whose nodes are the factors and whose edges are the variables, and translate the result."""
    n, n_factors = len(bits), sum(map(len, scopes))
    variable, factor = numbered_legs(scopes)
    first_factor, last_factor = extremes(n, variable, factor)
    is_edge, in_one_factor, in_no_factor = first_factor < last_factor, first_factor == last_factor, last_factor < 0
    ends = np.column_stack([first_factor[is_edge], last_factor[is_edge]])
    distinct_edges, edge_of = distinct_rows(ends)
    # A node is given the bits of a typical variable, and twice that in a bond if it has four edges or more.
    node_bits = np.full(n_factors, bits[variable].mean())
    bond_bits = node_bits * np.clip(np.bincount(ends.ravel(), minlength=n_factors) // 2, 1, 2)
    nodes = _place_nodes(node_bits, bond_bits, [ends[distinct_edges]], rules, budget, share_modes=False)

    # A variable takes the slot of its edge, and a factor the median slot of its edges.
    slots = np.zeros(n, dtype=np.int64)
    slots[is_edge] = nodes.factors[0].slots[edge_of]
    on_edge = is_edge[variable]
    leg_slots, leg_factors = slots[variable[on_edge]], factor[on_edge]
    sorted_slots = leg_slots[np.lexsort((leg_slots, leg_factors))]
    degrees = np.bincount(leg_factors, minlength=n_factors)
    medians = np.cumsum(degrees) - (degrees + 1) // 2
    factor_slots = nodes.slots.copy()
    factor_slots[degrees > 0] = sorted_slots[medians[degrees > 0]]
    slots[in_one_factor] = factor_slots[last_factor[in_one_factor]]

    # A variable starts in the first block of its factors. Those in no factor fill further blocks at the end.
    blocks = extremes(n, variable, nodes.blocks[factor])[0]
    blocks[in_no_factor] = nodes.blocks.max() + 1 + np.arange(in_no_factor.sum()) // tuning.SINGLE_COLUMN_VARIABLES
    earliest, latest = extremes(n, variable, inverse_permutation(nodes.order)[factor])
    starts = np.cumsum([0, *map(len, scopes)])
    factors = [
        FactorPlaces(nodes.blocks[start:stop], factor_slots[start:stop], np.zeros(scope.shape, dtype=bool))
        for scope, start, stop in zip(scopes, starts[:-1], starts[1:], strict=True)
    ]
    return Placement(np.lexsort((latest, earliest, blocks)), blocks, blocks, slots, factors)


def _place_nodes(
    bits: np.ndarray,
    bond_bits: np.ndarray,
    scopes: list[np.ndarray],
    rules: PlacementRules,
    budget: Budget,
    share_modes: bool,
) -> Placement:
    """Arrange and pack the nodes of a graph, each of which has ``bits`` as a mode and ``bond_bits`` within a bond.

    Factors of three or more nodes may use splits, or shared modes. Where the better is not clear, both are tried.
    """
    n = len(bits)
    pairs = n + sum(len(scope) * math.comb(scope.shape[1], 2) for scope in scopes)
    afford(budget, 10 * pairs * prices.SORT, _BYTES_PER_PAIR * pairs)
    arrangement = arrange(neighbours(n, scopes).astype(float), bits, budget, rules.keep_order, share_modes)
    single_column = arrangement.cut_bits <= rules.single_column_bits
    placement = _pack(arrangement, bond_bits, scopes, rules, budget, share_wide=single_column and not rules.one_by_one)
    if not single_column and not rules.one_by_one and _has_wide_factors(scopes):
        with suppress(TooLargeError), budget.at_most(tuning.ALTERNATIVE_SHARE * budget.remaining):
            shared = _pack(arrangement, bond_bits, scopes, rules, budget, share_wide=True)
            return min(placement, shared, key=lambda candidate: _score(candidate, bits, scopes, budget))
    return placement


def _score(placement: Placement, bits: np.ndarray, scopes: list[np.ndarray], budget: Budget) -> float:
    """The ``cost_score`` of a placement, with its splits counted as they will be in the network."""
    label, block, slot, split = placement.legs(scopes)
    split_variables, split_slots = label[split], slot[split]
    split_blocks, new_labels = placement.split_blocks[split_variables], len(bits) + np.arange(split.sum())
    crossings = int((block[split] - split_blocks).sum()) + len(bits)
    afford(budget, 40 * crossings * prices.GATHER, _BYTES_PER_CROSSING * crossings)
    # A split puts a new label on its factor, and adds a table with two legs: the variable and the new label.
    label[split] = new_labels
    paths = LabelPaths(
        np.r_[placement.slots, split_slots],
        np.r_[label, split_variables, new_labels],
        np.r_[block, split_blocks, split_blocks],
        np.r_[slot, split_slots, split_slots],
    )
    return cost_score(*paths.cuts_and_bonds(np.r_[bits, bits[split_variables]]))


def _pack(
    arrangement: Arrangement,
    bond_bits: np.ndarray,
    scopes: list[np.ndarray],
    rules: PlacementRules,
    budget: Budget,
    share_wide: bool,
) -> Placement:
    """Give the nodes and the factors of an arrangement their slots and their blocks.

    With ``share_wide``, factors of three or more nodes use shared modes too. That gives a smaller cut and larger bonds.
    """
    n, single_column = len(bond_bits), arrangement.cut_bits <= rules.single_column_bits
    if not single_column:
        steps_per_leg = 2 + arrangement.is_planar * (8 + arrangement.cut_bits / 4)
        afford(budget, 8 * n * prices.CALL + sum(scope.size for scope in scopes) * steps_per_leg * prices.STEP, 0.0)

    # Until the last paragraph, a node is known by its position in the sweep, and each scope is sorted by that.
    position = inverse_permutation(arrangement.order)
    ordered = [np.sort(position[scope], axis=1) for scope in scopes]
    uses_shared = [share_wide or scope.shape[1] == 2 for scope in scopes]
    sharing_wide = [scope for scope in ordered if share_wide and scope.shape[1] > 2]
    n_later_pairs = np.bincount(legs([scope[:, :1] for scope in ordered if scope.shape[1] == 2])[0], minlength=n)
    is_shared = n_later_pairs > arrangement.most_splits
    is_shared[legs([scope[:, :-1] for scope in sharing_wide])[0]] = True
    mode_slots, factor_slots, n_slots = _assign_slots(arrangement, ordered, is_shared, single_column, uses_shared)
    low, high = _slot_ranges(ordered, factor_slots, is_shared, mode_slots, share_wide)
    if rules.one_by_one:
        blocks = np.arange(n)
    elif single_column:
        blocks = np.arange(n) // tuning.SINGLE_COLUMN_VARIABLES
    else:
        blocks = _assign_blocks(arrangement, ordered, low, high, bond_bits[arrangement.order], n_slots, budget)

    factors = []
    for scope, slots, may_share in zip(scopes, factor_slots, uses_shared, strict=True):
        node_blocks = blocks[position[scope]]
        last_block = node_blocks.max(axis=1)
        split = (node_blocks < last_block[:, None]) & ~(is_shared[position[scope]] & may_share)
        factors.append(FactorPlaces(last_block, slots, split))
    order = arrangement.order[np.argsort(blocks, kind="stable")]
    node_slots = np.where(is_shared, mode_slots, high)
    return Placement(order, blocks[position], blocks[position], node_slots[position], factors)


def _assign_slots(
    arrangement: Arrangement,
    scopes: list[np.ndarray],
    is_shared: np.ndarray,
    single_column: bool,
    uses_shared: list[bool],
) -> tuple[np.ndarray, list[np.ndarray], int]:
    """The slot of each node's shared mode, the slots of the factors of each array of scopes, and the number of slots.

    The slots follow the drawing. A pair factor whose earlier node is a shared mode takes the slot of that mode.
    """
    across, n_shared = arrangement.drawing.imag, is_shared.sum()
    positions = np.concatenate([across[is_shared]] + [across[scope].mean(axis=1) for scope in scopes])
    if single_column:
        slots = np.zeros(len(positions), dtype=np.int64)
    elif arrangement.is_planar:
        slots = np.r_[np.zeros(n_shared, dtype=np.int64), _sweep_line_slots(arrangement.drawing, scopes)]
    elif arrangement.is_product:  # all that lies on one line of the lattice shares a slot
        slots = np.unique(positions, return_inverse=True)[1]
    else:
        slots = inverse_permutation(np.argsort(positions, kind="stable"))
    shared_slots, *factor_slots, _ = np.split(slots, np.cumsum([n_shared, *map(len, scopes)]))
    mode_slots = np.zeros(len(is_shared), dtype=np.int64)
    mode_slots[is_shared] = shared_slots
    for scope, scope_slots, may_share in zip(scopes, factor_slots, uses_shared, strict=True):
        if arrangement.is_planar and may_share:  # a mode takes the slot of any one of its later factors
            mode_slots[scope[:, :-1]] = scope_slots[:, None]
    for scope, scope_slots in zip(scopes, factor_slots, strict=True):
        if scope.shape[1] == 2:
            on_shared = is_shared[scope[:, 0]]
            scope_slots[on_shared] = mode_slots[scope[on_shared, 0]]
    return mode_slots, factor_slots, int(slots.max(initial=0)) + 1


def _sweep_line_slots(drawing: np.ndarray, scopes: list[np.ndarray]) -> np.ndarray:
    """A slot for each factor, from the order in which a line that moves over the drawing crosses them.

    A factor is drawn as a segment from its first node to its last. The factors that start at a node are put where those
    that end there were, sorted by their slope. In a drawing without crossings, the factors of each node are then
    neighbours at every cut. The nodes must be numbered in the order of the sweep, and each scope sorted.
    """
    n, along, across = len(drawing), drawing.real, drawing.imag
    first, last = (np.concatenate([scope[:, end] for scope in scopes]) for end in (0, -1))
    slopes = (across[last] - across[first]) / np.maximum(along[last] - along[first], _TINY)
    starting: list[list[int]] = [[] for _ in range(n)]
    for factor in np.argsort(slopes, kind="stable").tolist():
        starting[first[factor]].append(factor)
    arriving: list[list[int]] = [[] for _ in range(n)]
    for factor, nodes in enumerate(nodes for scope in scopes for nodes in scope.tolist()):
        for v in nodes[1:]:
            arriving[v].append(factor)

    head = -1
    successor = [head] * (len(first) + 1)  # a linked list of all factors so far, which starts at successor[head]
    crossed: list[int] = []  # the factors that the line crosses now, in their order along it
    for v in range(n):
        if arriving[v]:  # insert in the middle of the arriving factors
            place = sorted(map(crossed.index, arriving[v]))[len(arriving[v]) // 2]
            if len(arriving[v]) % 2 and slopes[crossed[place]] >= 0:
                place += 1
        else:  # insert where the node is drawn
            heights = across[first[crossed]] + slopes[crossed] * (along[v] - along[first[crossed]])
            place = int((heights < across[v]).sum())
        previous = crossed[place - 1] if place else head
        for factor in starting[v]:
            successor[factor] = successor[previous]
            successor[previous] = factor
            previous = factor
        crossed[place:place] = starting[v]
        for factor in arriving[v]:
            if last[factor] == v:
                crossed.remove(factor)

    slots, factor = np.empty(len(first), dtype=np.int64), head
    for slot in range(len(first)):
        factor = successor[factor]
        slots[factor] = slot
    return slots


def _slot_ranges(
    scopes: list[np.ndarray],
    factor_slots: list[np.ndarray],
    is_shared: np.ndarray,
    mode_slots: np.ndarray,
    share_wide: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """For each node, the lowest and the highest slot between which it adds to the bonds of its block.

    That range covers the node's factors and its own mode. With ``share_wide``, a factor of three or more nodes counts
    for its last node alone, whose range then covers the modes of the others too.
    """
    wide = [scope for scope in scopes if share_wide and scope.shape[1] > 2]
    counted = [scope[:, -1:] if share_wide and scope.shape[1] > 2 else scope for scope in scopes]
    node, slot = legs([*counted, np.flatnonzero(is_shared)[:, None]], [*factor_slots, mode_slots[is_shared]])
    earlier, last = legs([scope[:, :-1] for scope in wide], [scope[:, -1] for scope in wide])
    low, high = extremes(len(is_shared), np.r_[node, last], np.r_[slot, mode_slots[earlier]])
    isolated = high < 0
    low[isolated] = high[isolated] = 0
    return low, high


def _assign_blocks(
    arrangement: Arrangement,
    scopes: list[np.ndarray],
    low: np.ndarray,
    high: np.ndarray,
    bits: np.ndarray,
    n_slots: int,
    budget: Budget,
) -> np.ndarray:
    """The block of each node, given that it adds its ``bits`` to the bonds between its slots ``low`` and ``high``.

    The blocks are filled greedily, in the order of the sweep. A node that would overfill a bond is put off to the next
    block, and so is any node that comes after it in a factor.
    """
    n, lengths = len(bits), high - low
    limit = max(tuning.BOND_BITS, bits.max()) + BITS_TOLERANCE
    fewest_blocks = max(float(bits @ lengths) / (limit * n_slots), 1.0)
    require_sweep(budget, fewest_blocks * arrangement.cut_bits / tuning.CUT_BITS_PER_CELL)

    # The nodes that must come before each one. The latest are listed first, being the likeliest to have been put off.
    earlier, last = legs([scope[:, :-1] for scope in scopes], [scope[:, -1] for scope in scopes])
    by_last = earlier[np.lexsort((-earlier, last))]
    predecessors = [part.tolist() for part in np.split(by_last, np.cumsum(np.bincount(last, minlength=n))[:-1])]

    nodes_in_cut = arrangement.cut_bits / max(bits.mean(), 1)
    by_cut = tuning.LOOKAHEAD_CUT_SHARE * nodes_in_cut
    by_blocks = tuning.LOOKAHEAD_BLOCKS * n / fewest_blocks + tuning.LOOKAHEAD_SLACK
    most_put_off = int(min(by_cut, by_blocks)) + tuning.LEAST_LOOKAHEAD
    most_taken = 2 * most_put_off + tuning.SINGLE_COLUMN_VARIABLES
    work_per_node = 3 * prices.CALL + float(np.mean(lengths)) * prices.ENTRY

    bonds_of = [slice(start, stop) for start, stop in zip(low.tolist(), high.tolist(), strict=True)]
    bond_bits, blocks = np.zeros(n_slots), np.zeros(n, dtype=np.int64)
    waiting = list(reversed(range(n)))  # a stack, with the next node on top
    block = 0
    while waiting:
        taken: list[int] = []
        put_off: set[int] = set()
        while waiting and len(put_off) < most_put_off and len(taken) < most_taken:
            v = waiting.pop()
            if put_off.isdisjoint(predecessors[v]) and bond_bits[bonds_of[v]].max(initial=0) + bits[v] <= limit:
                bond_bits[bonds_of[v]] += bits[v]
                taken.append(v)
            else:
                put_off.add(v)
        afford(budget, (len(taken) + len(put_off) / 2) * work_per_node, 0.0)
        for v in taken:
            bond_bits[bonds_of[v]] = 0
        blocks[taken] = block
        block += 1
        waiting += sorted(put_off, reverse=True)
    return blocks
