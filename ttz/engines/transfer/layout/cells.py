"""Cut a network into cells, the tables that make one core of one block, and group the cells that are wired alike.

Cells with the same wiring are later built by one array operation, so a lattice of any size needs few NumPy calls.
The checks that end a layout when the budget is too small are here too.
"""

import math
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ttz.core import prices
from ttz.core.arrays import expand_ranges, inverse_permutation
from ttz.core.budget import GRACE_BYTES, GRACE_WORK, Budget
from ttz.engines.transfer.layout import tuning
from ttz.engines.transfer.layout.network import TableNetwork
from ttz.engines.transfer.layout.placement import BITS_TOLERANCE, LabelPaths
from ttz.engines.transfer.proof.cell import Wiring
from ttz.engines.transfer.proof.layout import MAX_TERM_BITS, CellKind, CellLayout

_SIDES = 4
"""A core has a left, a before, an after and a right side, numbered in that order."""

_SIGNATURE_FIELDS = 4
_SIGNATURE_BYTES = _SIGNATURE_FIELDS * np.dtype(np.int32).itemsize
"""The size of one use of a label in a cell's signature: see :func:`_group_by_signature`."""

_FREE_BYTES = GRACE_BYTES / 10
"""A layout may exceed the memory limit by this much, so that a small model always gets one."""

# Estimates of work and memory.
_LEAST_CELL_WORK = 20 * prices.CALL
_WORK_PER_USE = 3 * prices.SORT + 20 * prices.GATHER
_BYTES_PER_USE = 120
_BYTES_PER_CORE_ENTRY = 32


class TooLargeError(Exception):
    """The layout, or a single block, does not fit in the budget."""


def afford(budget: Budget, work: float, memory: float) -> None:
    """Spend ``work``, or raise :class:`TooLargeError` if it or ``memory`` bytes do not fit. Small amounts always do."""
    if memory > budget.memory + _FREE_BYTES:
        raise TooLargeError(f"the transfer matrices need more than the {budget.memory / 1e9:.3g} GB of memory_limit")
    if work > budget.remaining + tuning.LAYOUT_FREE_WORK:
        raise TooLargeError("laying out the transfer matrices needs more time than is left")
    budget.spend(work)


def require_sweep(budget: Budget, cells: float) -> None:
    """Raise :class:`TooLargeError` if even a sweep at rank 1 over so many cells takes longer than the call has left."""
    if cells * _LEAST_CELL_WORK > budget.total - budget.used + GRACE_WORK:
        raise TooLargeError("one sweep takes more time than is left")


def entries_of(wiring: Wiring) -> int:
    """How many numbers are computed to build one core with this wiring."""
    return sum(map(wiring.count, wiring.open)) + math.prod(wiring.shape)


class _LabelUses(NamedTuple):
    """One entry for each label on each side of each cell, and for each axis of each of its tables, sorted by cell.

    Attributes
    ----------
    cell
        The cell's block times the number of columns, plus its column.
    part
        The side, or for a table ``_SIDES`` plus the number of its stack.
    axis, row
        For a table, the axis and the table's row in its stack. For a side, 0.
    label
        The label.
    """

    cell: np.ndarray
    part: np.ndarray
    axis: np.ndarray
    label: np.ndarray
    row: np.ndarray


def build_layout(network: TableNetwork, column_states: int, budget: Budget) -> tuple[CellLayout, np.ndarray]:
    """The checked layout of a network, and the column of each of its cells. May raise :class:`TooLargeError`.

    Neighbouring slots are merged into columns of about ``column_states`` states at any cut.
    """
    crossings = network.crossings()
    require_sweep(budget, crossings / math.log2(column_states))
    n_uses = 2 * crossings + sum(labels.size for labels in network.labels)
    afford(budget, _WORK_PER_USE * n_uses + 100 * prices.CALL, _BYTES_PER_USE * n_uses)
    uses, n_columns = _label_uses(network, column_states, budget)
    first_uses = np.flatnonzero(np.diff(uses.cell, prepend=-1))
    cells_by_signature = _group_by_signature(uses, first_uses, network.sizes)

    distinct_uses = sum(map(len, cells_by_signature)) / _SIGNATURE_BYTES
    afford(budget, (4 * distinct_uses + 60 * len(cells_by_signature)) * prices.CALL, 0.0)
    entries, kinds = np.empty(len(first_uses)), []
    for signature, members in cells_by_signature.items():
        wiring, table_starts, label_starts = _wiring_of(signature)
        size = entries_of(wiring) if wiring.term_bits <= MAX_TERM_BITS else math.inf
        afford(budget, 0.0, _BYTES_PER_CORE_ENTRY * size)
        cells = np.array(members)
        starts = first_uses[cells, None]
        kinds.append(CellKind(wiring, cells, uses.row[starts + table_starts], uses.label[starts + label_starts]))
        entries[cells] = size
    blocks, columns = np.divmod(uses.cell[first_uses], n_columns)
    block_starts = np.searchsorted(blocks, np.arange(blocks[-1] + 2))
    afford(budget, 0.0, _BYTES_PER_CORE_ENTRY * np.add.reduceat(entries, block_starts[:-1]).max())
    return CellLayout(network.sizes, network.labels, block_starts, kinds), columns


def _label_uses(network: TableNetwork, column_states: int, budget: Budget) -> tuple[_LabelUses, int]:
    """All uses of labels in all cells, and the number of columns."""
    paths = network.label_paths()
    label = inverse_permutation(network.positions)[paths.label]
    column_of = _columns_of_slots(network, paths, label, column_states, budget)
    n_slots, n_columns = len(column_of), int(column_of[-1]) + 1

    # A mode lies on the after side of one cell, and on the before side of the cell in that column of the next block.
    mode = label[paths.continues]
    before_cut = paths.block[paths.continues] * n_columns + column_of[network.mode_slots[mode]]
    after_cut = before_cut + n_columns

    # The tables, in the order in which they are multiplied. A cell exists wherever there is a mode or a table.
    block, slot, priority = map(np.concatenate, (network.blocks, network.slots, network.priorities))
    order = np.lexsort((priority, block * n_slots + slot))
    counts = [len(labels) for labels in network.labels]
    stack = np.repeat(np.arange(len(counts), dtype=np.int32), counts)[order]
    row = (order - np.cumsum([0, *counts])[stack]).astype(np.int32)
    table_cell = (block * n_columns + column_of[slot])[order]
    cells = np.sort(np.concatenate([before_cut, after_cut, table_cell]), kind="stable")
    cells = cells[np.diff(cells, prepend=-1) > 0]

    # A label that is needed in several columns of a block lies in every bond between them.
    low, high = (paths.block * n_columns + column_of[end] for end in (paths.low, paths.high))
    in_bonds = np.flatnonzero(low < high)
    low, high = cells.searchsorted(low[in_bonds]), cells.searchsorted(high[in_bonds])
    n_uses = 2 * int((high - low).sum())
    afford(budget, _WORK_PER_USE * n_uses, _BYTES_PER_USE * n_uses)
    which, left_of_bond = expand_ranges(low, high)
    bond = label[in_bonds[which]]

    # The label on each axis of each table.
    arities = np.array([labels.shape[1] for labels in network.labels])
    table, axis = expand_ranges(np.zeros_like(order), arities[stack])
    first_axis = np.cumsum([0, *(labels.size for labels in network.labels)])[stack] + row * arities[stack]
    on_tables = np.concatenate([labels.ravel() for labels in network.labels])[first_axis[table] + axis]

    # Each list below has the left, before, after and right sides, and then the tables.
    cell = np.concatenate([cells[left_of_bond + 1], after_cut, before_cut, cells[left_of_bond], table_cell[table]])
    by_cell = np.argsort(cell, kind="stable")
    side = np.repeat(np.arange(_SIDES), [len(bond), len(mode), len(mode), len(bond)])

    def joined(*parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, dtype=np.int32)[by_cell]

    uses = _LabelUses(
        cell=cell[by_cell],
        part=joined(side, _SIDES + stack[table]),
        axis=joined(np.zeros_like(side), axis),
        label=joined(bond, mode, mode, bond, on_tables),
        row=joined(np.zeros_like(side), row[table]),
    )
    return uses, n_columns


def _columns_of_slots(
    network: TableNetwork, paths: LabelPaths, label: np.ndarray, column_states: int, budget: Budget
) -> np.ndarray:
    """The column of each slot. ``label`` has the network's own number for each entry of ``paths``.

    Slots join a column from left to right, until one would give it more than ``column_states`` states at some cut.
    The labels that stay inside one block count in the same way, block by block, but with a small weight.
    """
    n_slots = max(int(paths.high.max()), int(network.mode_slots.max())) + 1
    afford(budget, 4 * min(n_slots, len(network.sizes)) * prices.CALL, 0.0)
    inner = (np.bincount(paths.label) == 1)[paths.label]
    inner_weight = math.log2(column_states) / tuning.INNER_BITS_PER_COLUMN
    counted = inner | paths.continues
    bits = (np.log2(network.sizes[label]) * np.where(inner, inner_weight, 1.0))[counted]
    # Counter 2 b holds a column's bits at the cut after block b, and counter 2 b + 1 its bits inside that block.
    slots, counters = network.mode_slots[label[counted]], (2 * paths.block + inner)[counted]
    n_counters = int(counters.max(initial=0)) + 1
    pairs, pair_of = np.unique(slots * n_counters + counters, return_inverse=True)
    slots, counters = np.divmod(pairs, n_counters)
    bits = np.bincount(pair_of, bits)

    limit, bits_in_column = np.log2(column_states) + BITS_TOLERANCE, np.zeros(n_counters)
    starts_column, column_start = np.zeros(n_slots, dtype=np.int64), 0
    for start, stop in pairwise([*np.flatnonzero(np.diff(slots, prepend=-1)).tolist(), len(slots)]):
        touched = counters[start:stop]
        if start and (bits_in_column[touched] + bits[start:stop]).max() > limit:
            bits_in_column[counters[column_start:start]] = 0
            starts_column[slots[start]], column_start = 1, start
        bits_in_column[touched] += bits[start:stop]
    return np.cumsum(starts_column)


def _group_by_signature(uses: _LabelUses, first_uses: np.ndarray, sizes: np.ndarray) -> dict[bytes, list[int]]:
    """The numbers of the cells with each signature. ``first_uses`` says where each cell starts in ``uses``.

    A cell's *signature* describes its wiring without naming its labels. It has four integers for each use: the part,
    the axis, the position within the cell of that label's first use, and the label's number of states.
    """
    cell = np.repeat(np.arange(len(first_uses)), np.diff(first_uses, append=len(uses.cell)))
    _, firsts, which = np.unique(cell * len(sizes) + uses.label, return_index=True, return_inverse=True)
    fields = np.stack([uses.part, uses.axis, firsts[which] - first_uses[cell], sizes[uses.label]], 1, dtype=np.int32)
    del cell, firsts, which  # they are as large as the signatures
    signatures = fields.tobytes()
    cells: dict[bytes, list[int]] = {}
    for c, (start, stop) in enumerate(pairwise([*(_SIGNATURE_BYTES * first_uses).tolist(), len(signatures)])):
        cells.setdefault(signatures[start:stop], []).append(c)
    return cells


@lru_cache(maxsize=4096)
def _wiring_of(signature: bytes) -> tuple[Wiring, np.ndarray, np.ndarray]:
    """The wiring that a signature describes, and the positions in it of each table's start and each label's first
    use."""
    sides: list[list[int]] = [[] for _ in range(_SIDES)]
    tables: list[tuple[int, list[int]]] = []
    sizes: list[int] = []
    table_starts, label_at = [], {}
    uses = np.frombuffer(signature, dtype=np.int32).reshape(-1, _SIGNATURE_FIELDS).tolist()
    for position, (part, axis, first_use, size) in enumerate(uses):
        if first_use == position:
            label_at[position] = len(sizes)
            sizes.append(size)
        if part < _SIDES:
            sides[part].append(label_at[first_use])
            continue
        if axis == 0:
            tables.append((part - _SIDES, []))
            table_starts.append(position)
        tables[-1][1].append(label_at[first_use])
    return Wiring(sides, tables, sizes), np.array(table_starts, dtype=np.int64), np.array(list(label_at))
