"""The work and memory of a contraction's steps."""

from typing import NamedTuple

from ttz.core import prices
from ttz.engines.contraction.proof.steps import PairStep
from ttz.engines.contraction.steering import tuning

BYTES_HELD = 16
BYTES_IN_STEP = 40
"""For each entry: of a tensor that is kept, and in addition of the operands and result of the running step."""


class StepPrices(NamedTuple):
    """Nominal seconds for a step, for an entry of its result (written, then rearranged and read), and for a product."""

    step: float
    entry: float
    product: float

    def of_result(self, size: float) -> float:
        """The price of a step with a result of this size, its products apart."""
        return self.step + size * (self.entry + (size >= tuning.FRESH_PAGES) * 5 * prices.ENTRY)

    def of_step(self, step: PairStep) -> float:
        return self.of_result(step.size) + self.product * step.size * step.k


NARROW_PRICES = StepPrices(4 * prices.CALL, 2.5 * prices.ENTRY, 1.6 * prices.FLOP)
WIDE_PRICES = StepPrices(40 * prices.CALL, 30 * prices.ENTRY, 4 * prices.ENTRY)
"""Where each entry needs its own exponent, and a share of the sums cannot be left to BLAS."""
