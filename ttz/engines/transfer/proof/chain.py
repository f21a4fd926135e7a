"""A Markov chain along the cut that lies above the exact product in every entry: docs/proofs/chain.md, (C1) to (C4).

Each column's weight may depend on a *window* of the columns before it. Whatever lies before the window is taken at its
worst. On a warm or disordered lattice that costs little, since the window screens it.
"""

import math

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import SLACK
from ttz.core.proof.interval import Interval
from ttz.engines.transfer.proof.certificate import lifted
from ttz.engines.transfer.proof.matrices import Block, Matrices
from ttz.tt.proof.arrays import dot_each, largest_ratios, permuted, weighed_copies
from ttz.tt.proof.loops import compilable, loop
from ttz.tt.proof.product import MAX_EXPONENT, scaled
from ttz.tt.proof.residual import TINY

_FLOOR = 2.0**-300
"""Added to each divisor. It is far above ``TINY``, so that a state without weight has no say in a largest ratio."""


class Chain:
    """Sweeps forward. After each core, it cuts the window back to so many ``states``, or to one column.

    The chain is ``scale * 2**exponent`` times the product of its ``tables``, one for each column that has modes. A
    table has a row for each state of its window, and a column for each state of its own. ``log2_exact`` bounds the norm
    of the exact product at each cut so far, (C4). ``log2_total`` is that of the sum of the tables' product; no bound
    rests on it.
    """

    forward = True

    def __init__(self, matrices: Matrices, states: int) -> None:
        self.matrices, self.states = matrices, int(states)
        self.scale, self.exponent, self.log2_total = 1.0, 0, 0.0
        self.tables: list[np.ndarray] = []
        self.log2_exact: list[float] = []

    def advance(self, block: Block) -> None:
        """Multiply by the next block. If that raises, the chain is as it was."""
        check(block.origin == (self.matrices.token, len(self.log2_exact)), "a block is out of turn")
        tables, scale, shift, log2_size, log2_total = _advanced(self.tables, block.cores, self.scale, self.states)
        exponent = self.exponent + block.exponent + shift
        check(abs(exponent) <= MAX_EXPONENT, "the product is out of range")
        self.log2_exact.append(log2_size + math.log2(SLACK * scale) + exponent)
        self.tables, self.scale, self.exponent, self.log2_total = tables, scale, exponent, log2_total

    def interval(self) -> Interval:
        """After the last block, an upper bound on the model's ln Z."""
        if len(self.log2_exact) < self.matrices.n_blocks:
            return Interval()
        return lifted(Interval(upper=math.log(2) * self.log2_exact[-1]), self.matrices)


@loop(2, 4)
def _advanced(
    tables: list[np.ndarray], cores: list[np.ndarray], scale: float, states: int
) -> tuple[list[np.ndarray], float, int, float, float]:
    """What :func:`_next_tables` gives, and the logs of the new tables' 2-norm and 1-norm."""
    found, scale, exponent = _next_tables(tables, cores, scale, states)
    return found, scale, exponent, log2_norm(found, 2), log2_norm(found, 1)


@compilable
def _next_tables(
    tables: list[np.ndarray], cores: list[np.ndarray], scale: float, states: int
) -> tuple[list[np.ndarray], float, int]:
    """The tables, scale and exponent of a chain above the product of this one and a block's cores, (C1) to (C3).

    From the right end on, ``carried`` has a row for each state of the old window and of the block's bond, and a column
    for each state of the new ``window``, whose columns' sizes are listed from the right.
    """
    found, window, left = [], [], len(tables)
    carried, exponent = np.full((tables[-1].shape[1] if left else 1, 1), scale), 0
    for k in range(len(cores) - 1, -1, -1):
        s, m, n, s2 = cores[k].shape
        width = carried.shape[1]
        if m > 1:
            left -= 1
            carried = _through(tables[left], carried.reshape(-1, s2 * width)).reshape(-1, width)
        operator = permuted(cores[k], (0, 2, 1, 3)).reshape(s * n, m * s2)
        carried = dot_each(operator, carried.reshape(-1, m * s2, width)).reshape(-1, n * width) + TINY
        if n > 1:
            window.append(n)
        # At the left end nothing lies before the window, and all that is left of it becomes tables.
        while len(window) > (1 if k else 0) and (carried.shape[1] > states or not k):
            last = window.pop(0)
            sums = (carried.reshape(-1, last).dot(np.ones(last)) + _FLOOR).reshape(len(carried), -1)
            found.append(largest_ratios(carried.reshape(len(carried), -1, last), sums))
            carried = sums
        carried, exponent = scaled(carried, exponent)
    return found[::-1], float(carried[0, 0]), exponent


@compilable
def _through(table: np.ndarray, carried: np.ndarray) -> np.ndarray:
    """From a row for each state of the next table's window, to one for each state of this table's window and column."""
    return weighed_copies(table.reshape(-1, len(carried)), carried)


@compilable
def log2_norm(tables: list[np.ndarray], power: int) -> float:
    """The base-2 log of the 1-norm or the 2-norm of the tables' product. Rounding apart, it is a bound, (C4)."""
    sums, exponent = np.ones((tables[-1].shape[1] if len(tables) else 1, 1)), 0
    for k in range(len(tables) - 1, -1, -1):
        terms = _through(tables[k] if power == 1 else tables[k] * tables[k], sums).reshape(tables[k].shape)
        sums, exponent = scaled(terms.dot(np.ones((tables[k].shape[1], 1))) + TINY, exponent)
    return (math.log2(sums[0, 0]) + exponent) / power
