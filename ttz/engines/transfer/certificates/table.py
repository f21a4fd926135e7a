"""The table of certificates. Each is a generator of tasks, which ends when no pass would narrow its interval."""

from collections.abc import Callable
from typing import NamedTuple

from ttz.engines.transfer.certificates.block_norms import block_norm_passes, repeating_row_passes
from ttz.engines.transfer.certificates.chain import chain_passes
from ttz.engines.transfer.certificates.entrywise import entrywise_passes
from ttz.engines.transfer.certificates.envelope import envelope_passes
from ttz.engines.transfer.certificates.padded import padded_passes
from ttz.engines.transfer.context import Context
from ttz.engines.transfer.sweep.gauged import Gauged
from ttz.engines.transfer.tasks import Tasks


class Entry(NamedTuple):
    """``name`` is the value of the option ``certificate`` that selects these ``passes``."""

    name: str
    passes: Callable[[Context, Gauged], Tasks[None]]


WITH_OWN_GAUGE: dict[str, Callable[[Context], Tasks[None]]] = {"block_norms": repeating_row_passes}
"""These make their own matrices, so they need not wait for the gauge search. Where they apply, they go first."""

CERTIFICATES = [
    Entry("block_norms", block_norm_passes),
    Entry("chain", chain_passes),
    Entry("padded", padded_passes),
    Entry("entrywise", entrywise_passes),
    Entry("envelope", envelope_passes),
]
"""These start from the gauge that the search finds. The one with the least forecast runs first.

They stand in the order of their price for a given rank. Once one is held back by its rank alone, those after it stop.
"""
