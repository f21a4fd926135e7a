"""An upper bound from ln Z at a low temperature: equation (4) of docs/proofs/best-state.md."""

import math
import sys

from ttz.core.proof.floats import up
from ttz.graph.proof.bounds import MAX_TOTAL, total_magnitude
from ttz.graph.proof.factor_graph import FactorGraph


class Cooling:
    """``graph`` has the tables of the given one times ``2**bits``, exactly."""

    def __init__(self, graph: FactorGraph, bits: int) -> None:
        bits = int(bits)
        if not -600 <= bits <= 900 or not total_magnitude(graph) * 2.0 ** max(bits, 0) <= MAX_TOTAL:
            raise ValueError("cooling must multiply the tables by a power of two that keeps them within range")
        self.bits = bits
        self.graph = graph.with_tables([group.tables * 2.0**bits for group in graph.groups])
        for own, given in zip(self.graph.groups, graph.groups, strict=True):
            if bits < 0 and (own.tables * 2.0**-bits != given.tables).any():
                raise ValueError("warming must not round the tables, as it does where they underflow")

    def bound(self, upper: float) -> float:
        """Not below any state's log weight in the given tables, if ``upper`` is not below ln Z of the cooled ones."""
        return up(max(float(upper) * 2.0**-self.bits, -sys.float_info.max) if upper > -math.inf else upper)
