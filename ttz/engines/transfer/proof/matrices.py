"""The TT-matrices of a layout's blocks. Their product is Z: docs/proofs/matrices.md, (M9) to (M11)."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import SLACK, UNIT
from ttz.engines.transfer.proof.cell import AFTER, BEFORE
from ttz.engines.transfer.proof.layout import CellKind, CellLayout
from ttz.engines.transfer.proof.tables import WeightTables
from ttz.engines.transfer.proof.terms import FlatStacks, cores_by_terms, flattened, terms_of

GAUGE_BITS = 200
"""Gauge weights lie between 2**-GAUGE_BITS and 1."""

_MAX_GAIN_BITS = 430
"""Sums, gauge and rescaling magnify an underflow by at most this many bits, which keeps it below 2**-600."""


class Block(NamedTuple):
    """The TT-matrix ``cores * 2**exponent``, with entries in [0, 1]. ``origin`` is its maker's token and its number."""

    cores: list[np.ndarray]
    exponent: int
    origin: tuple[object, int] | None = None


class Matrices:
    """Builds the blocks of ``layout``. The model's ln Z is within ``error`` of ``constant`` plus their product's log.

    ``gauge`` has a weight for each state of each column at each cut, multiplied into the block before that cut and
    divided out of the one after.
    """

    def __init__(self, layout: CellLayout, tables: WeightTables, gauge: np.ndarray | None = None) -> None:
        ours, theirs = [layout.sizes, *layout.labels], [tables.sizes, *tables.labels]
        check(len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs)), "the layout is for other tables")
        self._ends = np.cumsum(layout.shapes * (layout.shapes > 1), axis=0)  # of each side's states, in one list
        if gauge is not None:
            gauge = np.array(gauge)  # our own copy
            check(gauge.shape == (self._ends[-1, AFTER],) and gauge.dtype == float, "the gauge has the wrong shape")
            check(np.all((gauge >= 2.0**-GAUGE_BITS) & (gauge <= 1)), "the gauge is out of range")
        self.layout, self.tables, self.gauge, self.n_blocks = layout, tables, gauge, layout.n_blocks
        roundings = sum(len(kind.cells) * (kind.wiring.roundings + 2) for kind in layout.kinds)  # (M9)
        self.constant, self.error = tables.constant, tables.error + SLACK * UNIT * roundings
        self.token = object()

    def build(self, numbers: range) -> list[Block]:
        """The blocks with these consecutive numbers."""
        cores, exponents = {}, {}
        for kind in self.kinds(numbers):
            for cell, core, exponent in zip(kind.cells.tolist(), *self._cores(kind), strict=True):
                cores[cell], exponents[cell] = core, exponent
        rows = ((b, range(*self.layout.starts[b : b + 2])) for b in numbers)
        return [Block([cores[c] for c in row], sum(exponents[c] for c in row), (self.token, b)) for b, row in rows]

    def kinds(self, numbers: range) -> Iterator[CellKind]:
        """The cells of these blocks, kind by kind."""
        bounds = self.layout.starts[[numbers.start, numbers.stop]]
        for wiring, cells, rows, names in self.layout.kinds:
            start, stop = cells.searchsorted(bounds)
            if start < stop:
                yield CellKind(wiring, cells[start:stop], rows[start:stop], names[start:stop])

    @cached_property
    def flat_stacks(self) -> FlatStacks:
        return flattened(self.tables.stacks)

    def tables_of(self, kind: CellKind) -> list[np.ndarray]:
        return [self.tables.stacks[s].take(kind.rows[:, t], axis=-1) for t, (s, _) in enumerate(kind.wiring.tables)]

    def gauge_factors(self, kind: CellKind) -> np.ndarray:
        """What the gauge multiplies these cells' cores by. It broadcasts to the shape (rows, columns, 1, cells)."""
        weights = {BEFORE: np.ones((1, 1)), AFTER: np.ones((1, 1))}
        for side in weights:
            if self.gauge is not None and (size := kind.wiring.shape[side]) > 1:
                weights[side] = self.gauge[self._ends[kind.cells, side] + np.arange(-size, 0)[:, None]]
        return (weights[AFTER] / weights[BEFORE][:, None])[:, :, None]

    def _cores(self, kind: CellKind) -> tuple[np.ndarray, list[int]]:
        """These cells' cores, and the power of two that was taken out of each, (M10)."""
        if (terms := terms_of(kind.wiring)) is None:
            cores = kind.wiring.cores(self.tables_of(kind), len(kind.cells))
        else:
            cores = cores_by_terms(terms, self.flat_stacks, kind.rows).reshape(*kind.wiring.shape, -1)
        room = _MAX_GAIN_BITS - kind.wiring.term_bits
        if self.gauge is not None:
            cores *= (factors := self.gauge_factors(kind))
            room = room - np.maximum(np.frexp(factors.max(axis=(0, 1, 2)))[1], 0)
        exponents = np.maximum(np.frexp(cores.max(axis=(0, 1, 2, 3)))[1], -room)
        cores *= np.ldexp(1.0, -exponents)
        return cores.transpose(4, 0, 1, 2, 3).copy(), exponents.tolist()
