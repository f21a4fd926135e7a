"""The train at a cut: the product of all blocks on one side of it."""

import math
from typing import NamedTuple

import numpy as np

from ttz.engines.transfer.proof.matrices import Block
from ttz.tt.proof.product import Site


class Train(NamedTuple):
    """The vector ``cores[0] ... cores[-1] @ tail * 2**exponent``, with one core for each column that has modes.

    Each pass runs against the one before, so in every other train the columns are ``mirrored``.
    """

    cores: list[np.ndarray]
    tail: np.ndarray
    exponent: int = 0
    mirrored: bool = False

    def sites(self, block: Block, forward: bool) -> list[Site]:
        """The block's cores over this train's, for a product from the cut before it (``forward``) or after it."""
        rows, columns = (2, 1) if forward else (1, 2)
        axes, step = ((3, rows, columns, 0), -1) if self.mirrored else ((0, rows, columns, 3), 1)
        cores, operators = iter(self.cores), (core.transpose(axes) for core in block.cores[::step])
        return [Site(next(cores) if own.shape[2] > 1 else None, np.ascontiguousarray(own)) for own in operators]

    def signed_log(self) -> tuple[float, float]:
        """The sign and the log of the size of a train that is a lone number."""
        value, exponent = math.frexp(self.tail.item())
        size = math.log(abs(value)) + (self.exponent + exponent) * math.log(2) if value else -math.inf
        return float(np.sign(value)), size
