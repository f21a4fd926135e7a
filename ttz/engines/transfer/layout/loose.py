"""A placement for any graph: variables in the order of an arrangement, packed into blocks by their bonds."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.transfer.layout.cells import TooLargeError, afford, require_sweep
from ttz.engines.transfer.layout.order import Arrangement, arrange
from ttz.engines.transfer.layout.placement import (
    Placement,
    Spots,
    Strands,
    burden,
    extremes,
    inverse,
    legs,
    number_rows,
)
from ttz.graph.colouring import neighbours

_BOND_BITS = 2.0
_DENSE_BLOCK = 8


class Manner(NamedTuple):
    """With ``keep_order`` the variables are swept as they are numbered; with ``one_by_one`` each is a block. A cut of
    at most ``dense_bits`` makes a single column. With ``mirror``, factors within a cut between rows are shared
    between its sides. With ``whole``, no pair table between rows is split."""

    keep_order: bool
    one_by_one: bool
    dense_bits: float
    mirror: bool
    whole: bool


def place_loosely(sizes: np.ndarray, scopes: list[np.ndarray], manner: Manner, budget: Budget) -> Placement:
    """Sweep over the factors where the variables are only the edges between them, and else over the variables."""
    bits = np.log2(sizes)
    wide = sum(len(scope) for scope in scopes if scope.shape[1] > 2)
    if manner.keep_order or manner.one_by_one or not wide or np.bincount(legs(scopes)[0]).max() > 2:
        return _over_nodes(bits, bits, scopes, manner, budget, share=True)
    starts = np.cumsum([0, *map(len, scopes)])
    variable, node = legs(scopes, [np.arange(len(scope)) + start for scope, start in zip(scopes, starts, strict=False)])
    first, last = extremes(len(sizes), variable, node)
    edges, linked = np.flatnonzero(first < last), last >= 0
    ends = np.column_stack([first[edges], last[edges]])
    distinct, edge_of = number_rows(ends)
    typical = np.full(starts[-1], bits[variable].mean())
    loads = typical * np.clip(np.bincount(ends.ravel(), minlength=len(typical)) // 2, 1, 2)
    nodes = _over_nodes(typical, loads, [ends[distinct]], manner, budget, share=False)

    homes = np.zeros(len(sizes), dtype=np.int64)
    homes[edges] = nodes.spots[0].slots[edge_of]
    slots, inner = nodes.homes.copy(), (first < last)[variable]
    by_node = np.lexsort((homes[variable[inner]], node[inner]))
    counts = np.bincount(node[inner], minlength=len(slots))
    slots[counts > 0] = homes[variable[inner]][by_node][(np.cumsum(counts) - (counts + 1) // 2)[counts > 0]]
    homes[first == last] = slots[last[first == last]]
    blocks = extremes(len(sizes), variable, nodes.blocks[node])[0]
    blocks[~linked] = nodes.blocks.max() + 1 + np.arange((~linked).sum()) // _DENSE_BLOCK
    early, late = extremes(len(sizes), variable, inverse(nodes.order)[node])
    spots = [
        Spots(nodes.blocks[start:stop], slots[start:stop], np.zeros(scope.shape, dtype=bool))
        for scope, start, stop in zip(scopes, starts, starts[1:], strict=False)
    ]
    return Placement(np.lexsort((late, early, blocks)), blocks, blocks, homes, spots)


def _over_nodes(
    bits: np.ndarray, loads: np.ndarray, scopes: list[np.ndarray], manner: Manner, budget: Budget, share: bool
) -> Placement:
    """Each scope lies in the block of its last node. An earlier node reaches it through a split, unless that node has
    many later pairs, which then share it as one mode. A node puts ``loads`` bits on the bonds that it spans."""
    n = len(bits)
    pairs = n + sum(len(scope) * math.comb(scope.shape[1], 2) for scope in scopes)
    afford(budget, 10 * pairs * prices.SORT, 200 * pairs)
    arrangement = arrange(neighbours(n, scopes).astype(float), bits, budget, manner.keep_order, share)
    dense = arrangement.cut_bits <= manner.dense_bits
    placement = _packed(arrangement, loads, scopes, manner, budget, share_wide=dense and not manner.one_by_one)
    if not (dense or manner.one_by_one) and any(len(scope) and scope.shape[1] > 2 for scope in scopes):
        with suppress(TooLargeError), budget.at_most(budget.remaining / 4):
            other = _packed(arrangement, loads, scopes, manner, budget, share_wide=True)
            return min(placement, other, key=lambda each: _burden(each, bits, scopes, budget))
    return placement


def _burden(placement: Placement, bits: np.ndarray, scopes: list[np.ndarray], budget: Budget) -> float:
    label, block, slot, split = placement.legs(scopes)
    early, middle = label[split], len(bits) + np.arange(split.sum())
    label[split] = middle
    opened = [np.tile(part, 2) for part in (placement.exits[early], slot[split])]
    crossings = int((block[split] - placement.exits[early]).sum()) + len(bits)
    afford(budget, 40 * crossings * prices.GATHER, 100 * crossings)
    homes = np.r_[placement.homes, slot[split]]
    strands = Strands(homes, np.r_[label, early, middle], np.r_[block, opened[0]], np.r_[slot, opened[1]])
    return burden(*strands.profile(np.r_[bits, bits[early]]))


def _packed(
    arrangement: Arrangement,
    loads: np.ndarray,
    scopes: list[np.ndarray],
    manner: Manner,
    budget: Budget,
    share_wide: bool,
) -> Placement:
    """With ``share_wide`` the factors of three and more variables share modes too: a smaller cut, but larger bonds."""
    n, dense, time = len(loads), arrangement.cut_bits <= manner.dense_bits, inverse(arrangement.order)
    if not dense:
        steps = sum(scope.size for scope in scopes) * (2 + arrangement.planar * (8 + arrangement.cut_bits / 4))
        afford(budget, 8 * n * prices.CALL + steps * prices.STEP, 0.0)
    timed = [np.sort(time[scope], axis=1) for scope in scopes]
    sharing = [share_wide or scope.shape[1] == 2 for scope in scopes]
    later = np.bincount(legs([scope[:, :1] for scope in timed if scope.shape[1] == 2])[0], minlength=n)
    shared = later > arrangement.private
    wide = [scope for scope in timed if share_wide and scope.shape[1] > 2]
    shared[legs([scope[:, :-1] for scope in wide])[0]] = True
    homes, slots, n_slots = _assign_slots(arrangement, timed, shared, dense, sharing)

    # The last variable of a wide factor brings the bonds from the homes of the others with it.
    reached = [
        scope[:, -1:] if shares and scope.shape[1] > 2 else scope for scope, shares in zip(timed, sharing, strict=True)
    ]
    member, slot = legs([*reached, np.flatnonzero(shared)[:, None]], [*slots, homes[shared]])
    other, last = legs([scope[:, :-1] for scope in wide], [scope[:, -1] for scope in wide])
    spans = np.stack(extremes(n, np.r_[member, last], np.r_[slot, homes[other]]))
    spans[:, spans[1] < 0] = 0
    if manner.one_by_one or dense:
        blocks = np.arange(n) // (1 if manner.one_by_one else _DENSE_BLOCK)
    else:
        blocks = _assign_blocks(arrangement, timed, spans, loads[arrangement.order], n_slots, budget)
    spots = []
    for scope, slot, shares in zip(scopes, slots, sharing, strict=True):
        own = blocks[time[scope]]
        spots.append(
            Spots(own.max(axis=1), slot, (own < own.max(axis=1, keepdims=True)) & ~(shared[time[scope]] & shares))
        )
    order = arrangement.order[np.argsort(blocks, kind="stable")]
    return Placement(order, blocks[time], blocks[time], np.where(shared, homes, spans[1])[time], spots)


def _assign_slots(
    arrangement: Arrangement, scopes: list[np.ndarray], shared: np.ndarray, dense: bool, sharing: list[bool]
) -> tuple[np.ndarray, list[np.ndarray], int]:
    """Slots for the shared modes and the factors. A pair factor whose earlier variable is shared sits on that mode."""
    across = arrangement.drawing.imag
    middles = np.concatenate([across[shared]] + [across[scope].mean(axis=1) for scope in scopes])
    if dense:
        ranks = np.zeros(len(middles), dtype=np.int64)
    elif arrangement.planar:
        ranks = np.r_[np.zeros(shared.sum(), dtype=np.int64), _weave(arrangement.drawing, scopes)]
    else:
        ranks = (
            np.unique(middles, return_inverse=True)[1]
            if arrangement.product
            else inverse(np.argsort(middles, kind="stable"))
        )
    own, *slots, _ = np.split(ranks, np.cumsum([shared.sum(), *map(len, scopes)]))
    homes = np.zeros(len(shared), dtype=np.int64)
    homes[shared] = own
    pairs = [(ends, slot) for ends, slot in zip(scopes, slots, strict=True) if ends.shape[1] == 2]
    for ends, slot, shares in zip(scopes, slots, sharing, strict=True):
        if arrangement.planar and shares:
            homes[ends[:, :-1]] = slot[:, None]  # that of one of its later factors
    for ends, slot in pairs:
        slot[shared[ends[:, 0]]] = homes[ends[shared[ends[:, 0]], 0]]
    return homes, slots, int(ranks.max(initial=0)) + 1


def _weave(drawing: np.ndarray, strands: list[np.ndarray]) -> np.ndarray:
    """Order strands, given by their variables, as a line that sweeps over a drawing of the graph meets them.

    The strands that start at a variable take the place of those that end there, sorted by their slope. In a drawing
    without crossings, the strands of each variable are then neighbours at every cut.
    """
    n, along, across = len(drawing), drawing.real, drawing.imag
    first, last = (np.concatenate([pick(ends, axis=1) for ends in strands]) for pick in (np.min, np.max))
    slopes = (across[last] - across[first]) / np.maximum(along[last] - along[first], 1e-30)
    starting: list[list[int]] = [[] for _ in range(n)]
    for strand in np.argsort(slopes, kind="stable").tolist():
        starting[first[strand]].append(strand)
    arriving: list[list[int]] = [[] for _ in range(n)]
    for strand, ends in enumerate(ends for group in strands for ends in np.sort(group, axis=1).tolist()):
        for v in ends[1:]:
            arriving[v].append(strand)
    following = [-1] * (len(first) + 1)  # a linked list of all strands so far; its head is the last entry
    live: list[int] = []
    for v in range(n):
        if arriving[v]:
            place = sorted(map(live.index, arriving[v]))[len(arriving[v]) // 2]
            place += slopes[live[place]] >= 0 if len(arriving[v]) % 2 else 0
        else:
            crossings = across[first[live]] + slopes[live] * (along[v] - along[first[live]])
            place = int((crossings < across[v]).sum())
        previous = live[place - 1] if place else -1
        for strand in starting[v]:
            following[strand], following[previous], previous = following[previous], strand, strand
        live[place:place] = starting[v]
        for strand in arriving[v]:
            if last[strand] == v:
                live.remove(strand)
    ranks, strand = np.empty(len(first), dtype=np.int64), -1
    for rank in range(len(first)):
        strand = following[strand]
        ranks[strand] = rank
    return ranks


def _assign_blocks(
    arrangement: Arrangement,
    scopes: list[np.ndarray],
    spans: np.ndarray,
    bits: np.ndarray,
    n_slots: int,
    budget: Budget,
) -> np.ndarray:
    """Group variables so that few of one block span the same gap: their states multiply into the block's TT-rank."""
    n = len(bits)
    limit = max(_BOND_BITS, bits.max()) + 1e-9
    fewest = max(float(bits @ (spans[1] - spans[0])) / (limit * n_slots), 1.0)
    require_sweep(budget, fewest * arrangement.cut_bits / 6)
    earlier, last = legs([scope[:, :-1] for scope in scopes], [scope[:, -1] for scope in scopes])
    # The latest come first, since those are the likeliest to be waiting.
    by_last = earlier[np.lexsort((-earlier, last))]
    before = [part.tolist() for part in np.split(by_last, np.cumsum(np.bincount(last, minlength=n))[:-1])]
    try_work = 3 * prices.CALL + float(np.mean(spans[1] - spans[0])) * prices.ENTRY
    gaps = [slice(low, high) for low, high in spans.T.tolist()]
    patience = int(min(arrangement.cut_bits / max(bits.mean(), 1) / 2, 2 * n / fewest + 8)) + 2
    loads, blocks = np.zeros(n_slots), np.zeros(n, dtype=np.int64)
    waiting: list[int] = []
    fresh = block = 0
    while waiting or fresh < n:
        # A variable that does not fit waits, and so do those that follow it in a factor; the front moves on.
        taken: list[int] = []
        left: set[int] = set()
        while len(left) < patience and len(taken) < 2 * patience + _DENSE_BLOCK and (waiting or fresh < n):
            v, fresh = (waiting.pop(), fresh) if waiting else (fresh, fresh + 1)
            if left.isdisjoint(before[v]) and loads[gaps[v]].max(initial=0) + bits[v] <= limit:
                loads[gaps[v]] += bits[v]
                taken.append(v)
            else:
                left.add(v)
        afford(budget, (len(taken) + len(left) / 2) * try_work, 0.0)
        for v in taken:
            loads[gaps[v]] = 0
        blocks[taken] = block
        block += 1
        waiting += sorted(left, reverse=True)
    return blocks
