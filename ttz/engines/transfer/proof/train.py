"""The train at a cut: the product of all blocks on one side of it."""

import math
from typing import NamedTuple

import numpy as np

from ttz.engines.transfer.proof.matrices import Block
from ttz.tt.proof.arrays import permuted
from ttz.tt.proof.loops import compilable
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
        return sites_of(self.cores, block.cores, forward, self.mirrored)

    def signed_log(self) -> tuple[float, float]:
        """The sign and the log of the size of a train that is a lone number."""
        value, exponent = math.frexp(self.tail.item())
        size = math.log(abs(value)) + (self.exponent + exponent) * math.log(2) if value else -math.inf
        return float(np.sign(value)), size


@compilable
def sites_of(cores: list[np.ndarray], operators: list[np.ndarray], forward: bool, mirrored: bool) -> list[Site]:
    """A block's cores, if any, over a train's, for a product from the cut before it (``forward``) or after it."""
    rows, columns = (2, 1) if forward else (1, 2)
    axes = (3, rows, columns, 0) if mirrored else (0, rows, columns, 3)
    sites, used = [], 0
    for k in range(max(len(operators), len(cores))):
        operator = permuted(operators[-1 - k if mirrored else k], axes) if len(operators) else None
        core = None
        if operator is None or operator.shape[2] > 1:
            core, used = cores[used], used + 1
        sites.append(Site(core, operator))
    return sites
