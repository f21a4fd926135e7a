"""One core of a block's TT-matrix, as the contraction of the few tables in its cell. See docs/proofs/matrices.md."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

LEFT, BEFORE, AFTER, RIGHT = range(4)
"""A core's axes: bond to the left, modes at the cut before, modes at the cut after, bond to the right."""

_CELLS = 0  # einsum's label for the axis of cells; the others count from 1


class Wiring:
    """Which of a cell's own labels lie on each of its four ``sides`` and on each of its ``tables``.

    A table is given as (stack, labels), and label i has ``sizes[i]`` states. Cells with one wiring are built together,
    on the last axis of every array, so that NumPy's inner loops run over them.
    """

    def __init__(self, sides: list[list[int]], tables: list[tuple[int, list[int]]], sizes: list[int]) -> None:
        self.sides, self.tables, self.sizes = sides, tables, sizes
        self.shape = tuple(self.count(side) for side in sides)
        self.outer = list(dict.fromkeys(label for side in sides for label in side))
        self.last_use = {label: t for t, (_, labels) in enumerate(tables) for label in labels}
        self.last_use |= dict.fromkeys(self.outer, len(tables))
        self.open: list[list[int]] = [[]]
        """The labels of the running product, before each table and after the last."""
        self.summed: list[list[int]] = []
        """The labels that are summed as each table is multiplied in: those on no side and on no later table."""
        for t, (_, labels) in enumerate(tables):
            joint = dict.fromkeys(labels + self.open[-1])
            self.open.append([label for label in joint if self.last_use[label] > t])
            self.summed.append([label for label in joint if self.last_use[label] == t])
        self.roundings = sum(map(self.count, self.summed))
        """The most roundings that a term of an entry meets, (M9)."""
        self.term_bits = (math.prod(map(self.count, self.summed)) - 1).bit_length()
        """An entry is a sum of at most 2**term_bits terms."""

    def count(self, labels: Sequence[int]) -> int:
        return math.prod([self.sizes[label] for label in labels])

    @cached_property
    def steps(self) -> list[list[list[int]]]:
        """For each table, einsum's subscripts of the running product before it, of itself, and of the product after."""
        return [_subscripts([self.open[t], labels, self.open[t + 1]]) for t, (_, labels) in enumerate(self.tables)]

    def products(self, tables: Sequence[np.ndarray], cells: int) -> Iterator[np.ndarray]:
        """The running product before each table, and after the last."""
        product = np.ones(cells)
        yield product
        for table, (before, own, after) in zip(tables, self.steps, strict=True):
            arguments: list = [product, before, table, own, after]
            product = np.einsum(*arguments, order="C")
            yield product

    def cores(self, tables: Sequence[np.ndarray], cells: int) -> np.ndarray:
        """The cores (M7), with shape (*``shape``, cells)."""
        cores = np.zeros((*self.shape, cells))
        *_, product = self.products(tables, cells)
        passing = [label for label in self.outer if label not in self.open[-1]]
        self.by_label(cores, passing + self.open[-1])[...] = product
        return cores

    def by_label(self, cores: np.ndarray, labels: list[int]) -> np.ndarray:
        """A view of contiguous ``cores`` with one axis for each label; a label on several sides takes the diagonal."""
        every = [label for side in self.sides for label in side]
        return contract([cores.reshape(*(self.sizes[label] for label in every), -1)], [every], labels)


def contract(arrays: list[np.ndarray], labels: list[list[int]], output: list[int]) -> np.ndarray:
    """Multiply the arrays, cell by cell, and sum over the labels that are not in ``output``."""
    *inputs, result = _subscripts([*labels, output])
    arguments: list = [each for pair in zip(arrays, inputs, strict=True) for each in pair]
    return np.einsum(*arguments, result, order="C")


def _subscripts(labels: list[list[int]]) -> list[list[int]]:
    short: dict[int, int] = {}
    return [[short.setdefault(label, len(short) + 1) for label in own] + [_CELLS] for own in labels]
