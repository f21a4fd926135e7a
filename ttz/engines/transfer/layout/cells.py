"""Cut a network into cells, one for each core of each block's TT-matrix, and group the cells by their wiring."""

import math
from functools import lru_cache
from itertools import pairwise

import numpy as np

from ttz.core import prices
from ttz.core.budget import GRACE_BYTES, GRACE_WORK, Budget
from ttz.engines.transfer.layout.network import TableNetwork
from ttz.engines.transfer.layout.placement import expand, inverse
from ttz.engines.transfer.proof.cell import Wiring
from ttz.engines.transfer.proof.layout import MAX_TERM_BITS, CellKind, CellLayout

_SIDES = 4
_INNER_BITS = 64
_LEAST_CELL_WORK = 20 * prices.CALL
_BYTES_PER_ROW = 120
_WORK_PER_ROW = 3 * prices.SORT + 20 * prices.GATHER


class TooLargeError(Exception):
    """The layout, or a single block, does not fit in the budget."""


def afford(budget: Budget, work: float, memory: float) -> None:
    """Spend ``work``, if it and ``memory`` bytes are within the budget. Small amounts always are."""
    if memory > budget.memory + GRACE_BYTES / 10:
        raise TooLargeError(f"the transfer matrices need more than the {budget.memory / 1e9:.3g} GB of memory_limit")
    if work > budget.remaining + 0.1:
        raise TooLargeError("laying out the transfer matrices needs more time than is left")
    budget.spend(work)


def require_sweep(budget: Budget, cells: float) -> None:
    """Refuse to lay out so many cells that no sweep, at any rank, could pass them in what is left of the call."""
    if cells * _LEAST_CELL_WORK > budget.total - budget.used + GRACE_WORK:
        raise TooLargeError("one sweep takes more time than is left")


def entries_of(wiring: Wiring) -> int:
    """How many numbers are computed to build one core."""
    return sum(map(wiring.count, wiring.open)) + math.prod(wiring.shape)


def build_layout(network: TableNetwork, column_states: int, budget: Budget) -> tuple[CellLayout, np.ndarray]:
    """Pack slots into columns of about ``column_states`` states at any cut. Returns each cell's column too."""
    crossings = network.crossings()
    require_sweep(budget, crossings / math.log2(column_states))
    n_rows = 2 * crossings + sum(labels.size for labels in network.labels)
    afford(budget, _WORK_PER_ROW * n_rows + 100 * prices.CALL, _BYTES_PER_ROW * n_rows)
    cell, part, axis, labels, rows, width = _cell_rows(network, column_states, budget)
    firsts = np.flatnonzero(np.diff(cell, prepend=-1))
    number = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(cell)))
    _, first_use, use = np.unique(number * len(network.sizes) + labels, return_index=True, return_inverse=True)
    tokens = np.stack([part, axis, first_use[use] - firsts[number], network.sizes[labels]], axis=1, dtype=np.int32)
    del number, first_use, use
    text = tokens.tobytes()
    members: dict[bytes, list[int]] = {}
    for c, (start, stop) in enumerate(pairwise([*(16 * firsts).tolist(), len(text)])):
        members.setdefault(text[start:stop], []).append(c)
    del text, tokens

    afford(budget, (sum(map(len, members)) / 16 * 4 + 60 * len(members)) * prices.CALL, 0.0)
    entries, kinds = np.empty(len(firsts)), []
    for signature, same in members.items():
        (wiring, tables, named), cells = _wiring_of(signature), np.array(same)
        size = entries_of(wiring) if wiring.term_bits <= MAX_TERM_BITS else math.inf
        afford(budget, 0.0, 32 * size)
        kinds.append(CellKind(wiring, cells, rows[firsts[cells, None] + tables], labels[firsts[cells, None] + named]))
        entries[cells] = size
    blocks, columns = np.divmod(cell[firsts], width)
    starts = np.searchsorted(blocks, np.arange(blocks[-1] + 2))
    afford(budget, 0.0, 32 * np.add.reduceat(entries, starts[:-1]).max())
    return CellLayout(network.sizes, network.labels, starts, kinds), columns


def _cell_rows(network: TableNetwork, column_states: int, budget: Budget) -> tuple:
    """A row for each label on each side of each cell, and for each axis of its tables, cell by cell.

    The arrays are: cell, as block times width plus column; side, or ``_SIDES`` plus stack; axis; label; row in the
    stack. Last comes the width.
    """
    strands = network.strands()
    label = inverse(network.ranks)[strands.label]
    mode, cut = label[strands.onward], strands.block[strands.onward]
    n_slots = max(int(strands.high.max()), int(network.homes.max())) + 1
    afford(budget, 4 * min(n_slots, len(network.sizes)) * prices.CALL, 0.0)
    # The labels that stay inside a block fill a column too, but slowly.
    inner = (np.bincount(strands.label) == 1)[strands.label]
    bits = np.log2(network.sizes[label]) * np.where(inner, math.log2(column_states) / _INNER_BITS, 1.0)
    counted = inner | strands.onward
    loads = network.homes[label[counted]], (2 * strands.block + inner)[counted], bits[counted]
    column_of = _pack_columns(*loads, n_slots, column_states)
    width = int(column_of[-1]) + 1
    above = cut * width + column_of[network.homes[mode]]

    block, slot, turn = map(np.concatenate, (network.blocks, network.slots, network.turns))
    order = np.lexsort((turn, block * n_slots + slot))
    counts = [len(own) for own in network.labels]
    stack = np.repeat(np.arange(len(counts), dtype=np.int32), counts)[order]
    row = (order - np.cumsum([0, *counts])[stack]).astype(np.int32)
    table_cell = (block * width + column_of[slot])[order]
    keys = np.sort(np.concatenate([above, above + width, table_cell]), kind="stable")
    keys = keys[np.diff(keys, prepend=-1) > 0]

    low, high = (strands.block * width + column_of[end] for end in (strands.low, strands.high))
    wide = np.flatnonzero(low < high)
    low, high = keys.searchsorted(low[wide]), keys.searchsorted(high[wide])
    n_rows = 2 * int((high - low).sum())
    afford(budget, _WORK_PER_ROW * n_rows, _BYTES_PER_ROW * n_rows)
    strand, gap = expand(low, high)
    bond = label[wide[strand]]

    arities = np.array([own.shape[1] for own in network.labels])
    table, axis = expand(np.zeros_like(order), arities[stack])
    first_leg = np.cumsum([0, *(own.size for own in network.labels)])[stack] + row * arities[stack]
    on_tables = np.concatenate([own.ravel() for own in network.labels])[first_leg[table] + axis]
    cell = np.concatenate([keys[gap + 1], above + width, above, keys[gap], table_cell[table]])
    order = np.argsort(cell, kind="stable")
    sides = np.repeat(np.arange(_SIDES), [len(bond), len(mode), len(mode), len(bond)])
    fields = (
        [sides, _SIDES + stack[table]],
        [0 * sides, axis],
        [bond, mode, mode, bond, on_tables],
        [0 * sides, row[table]],
    )
    return cell[order], *(np.concatenate(parts, dtype=np.int32)[order] for parts in fields), width


@lru_cache(maxsize=4096)
def _wiring_of(signature: bytes) -> tuple[Wiring, np.ndarray, np.ndarray]:
    """The wiring of a cell's rows (part, axis, row of the label's first use, states), with the row at which each table
    starts and each label is first used."""
    sides: list[list[int]] = [[] for _ in range(_SIDES)]
    tables: list[tuple[int, list[int]]] = []
    sizes: list[int] = []
    starts, numbers = [], {}
    for r, (part, axis, first, size) in enumerate(np.frombuffer(signature, dtype=np.int32).reshape(-1, 4).tolist()):
        if first == r:
            numbers[r] = len(sizes)
            sizes.append(size)
        if part >= _SIDES and axis == 0:
            tables.append((part - _SIDES, []))
            starts.append(r)
        (sides[part] if part < _SIDES else tables[-1][1]).append(numbers[first])
    return Wiring(sides, tables, sizes), np.array(starts, dtype=np.int64), np.array(list(numbers))


def _pack_columns(slots: np.ndarray, cuts: np.ndarray, bits: np.ndarray, n_slots: int, states: int) -> np.ndarray:
    """The column of each slot: a new one starts where a slot's ``bits`` would overfill the last at some cut."""
    n_cuts = int(cuts.max(initial=0)) + 1
    codes, where = np.unique(slots * n_cuts + cuts, return_inverse=True)
    (slots, cuts), bits = np.divmod(codes, n_cuts), np.bincount(where, bits)
    limit, loads, opens = np.log2(states) + 1e-9, np.zeros(n_cuts), np.zeros(n_slots, dtype=np.int64)
    column_start = 0
    for start, stop in pairwise([*np.flatnonzero(np.diff(slots, prepend=-1)).tolist(), len(slots)]):
        own = cuts[start:stop]
        if start and (loads[own] + bits[start:stop]).max() > limit:
            loads[cuts[column_start:start]] = 0
            opens[slots[start]], column_start = 1, start
        loads[own] += bits[start:stop]
    return np.cumsum(opens)
