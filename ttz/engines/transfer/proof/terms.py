"""The contraction of a cell as a list of single products, which one compiled loop runs for any wiring.

They are the products and sums of ``Wiring.cores``, so (M9) of docs/proofs/matrices.md counts their roundings too.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ttz.engines.transfer.proof.cell import Wiring
from ttz.tt.proof.loops import are_loops_compiled, compilable, loop

LANES = 32
"""So many cells are contracted side by side, which keeps their numbers in the cache."""

_MOST_PRODUCTS = 4096
"""With more in a cell, NumPy is as fast."""

_ZERO, _ONE, FIRST_READ = range(3)


class Terms(NamedTuple):
    """A cell has ``size`` numbers: 0, 1, the entries of its tables, and those of its running products.

    Each row of ``reads`` names a table of the cell, its stack and an entry. Each row (a, b, c) of ``products`` adds the
    product of numbers a and b to number c. ``core`` has the number that stands at each entry of the core.
    """

    size: int
    reads: np.ndarray
    products: np.ndarray
    core: np.ndarray


class FlatStacks(NamedTuple):
    """Entry e of table r of stack s is ``entries[starts[s] + e * counts[s] + r]``."""

    entries: np.ndarray
    starts: np.ndarray
    counts: np.ndarray


def flattened(stacks: Sequence[np.ndarray]) -> FlatStacks:
    starts = np.cumsum([0, *(stack.size for stack in stacks)])
    return FlatStacks(np.concatenate(stacks, axis=None), starts, np.array([stack.shape[-1] for stack in stacks]))


def terms_of(wiring: Wiring) -> Terms | None:
    """None unless the loops are compiled, and the cell is small."""
    return _listed(wiring) if are_loops_compiled() else None


@lru_cache(maxsize=256)
def _listed(wiring: Wiring) -> Terms | None:
    joints = [list(dict.fromkeys(wiring.open[t] + labels)) for t, (_, labels) in enumerate(wiring.tables)]
    if sum(map(wiring.count, joints)) + math.prod(wiring.shape) > _MOST_PRODUCTS:
        return None
    reads = [(t, s, entry) for t, (s, labels) in enumerate(wiring.tables) for entry in range(wiring.count(labels))]
    products, table, before, after = [np.zeros((0, 3), int)], FIRST_READ, _ONE, FIRST_READ + len(reads)
    for t, ((_, labels), joint) in enumerate(zip(wiring.tables, joints, strict=True)):
        numbers = ((before, wiring.open[t]), (table, labels), (after, wiring.open[t + 1]))
        products.append(np.column_stack([first + _entries(wiring, own, joint) for first, own in numbers]))
        table, before, after = table + wiring.count(labels), after, after + wiring.count(wiring.open[t + 1])
    core = np.full((*wiring.shape, 1), _ZERO)
    wiring.by_label(core, wiring.outer).flat[:] = before + _entries(wiring, wiring.open[-1], wiring.outer)
    return Terms(after, np.array(reads, int).reshape(-1, 3), np.concatenate(products), core.ravel())


def _entries(wiring: Wiring, labels: list[int], joint: list[int]) -> np.ndarray:
    """For each state of the ``joint`` labels in turn, the entry of an array over ``labels`` that it meets."""
    states, entries = np.arange(wiring.count(joint)), np.zeros(wiring.count(joint), int)
    for label in labels:
        size, stride = wiring.sizes[label], wiring.count(joint[joint.index(label) + 1 :])
        entries = entries * size + states // stride % size
    return entries


@compilable
def numbers_of(terms: Terms, stacks: FlatStacks, rows: np.ndarray) -> np.ndarray:
    """All the numbers of some cells, on the last axis. ``rows`` has the row in its stack of each of their tables."""
    numbers = np.zeros((terms.size, len(rows)))
    numbers[_ONE] = 1.0
    for k in range(len(terms.reads)):
        t, s, entry = terms.reads[k, 0], terms.reads[k, 1], terms.reads[k, 2]
        for cell in range(len(rows)):
            numbers[FIRST_READ + k, cell] = stacks.entries[stacks.starts[s] + entry * stacks.counts[s] + rows[cell, t]]
    for k in range(len(terms.products)):
        add_product(numbers, terms.products[k, 2], numbers, terms.products[k, 0], numbers, terms.products[k, 1])
    return numbers


@compilable
def add_product(sums: np.ndarray, c: int, firsts: np.ndarray, a: int, seconds: np.ndarray, b: int) -> None:
    for cell in range(sums.shape[1]):
        sums[c, cell] += firsts[a, cell] * seconds[b, cell]


@loop()
def cores_by_terms(terms: Terms, stacks: FlatStacks, rows: np.ndarray) -> np.ndarray:
    """The cores (M7), with shape (entries, cells)."""
    cores = np.empty((len(terms.core), len(rows)))
    for start in range(0, len(rows), LANES):
        numbers = numbers_of(terms, stacks, rows[start : start + LANES])
        for entry in range(len(cores)):
            for cell in range(numbers.shape[1]):
                cores[entry, start + cell] = numbers[terms.core[entry], cell]
    return cores
