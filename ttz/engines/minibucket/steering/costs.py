"""Estimates of the work of a pass over the mini-buckets, and the checks that stop one at the end of the budget."""

from ttz.core import prices
from ttz.core.budget import Budget, BudgetError
from ttz.engines.minibucket.proof.layout import BucketBatch, BucketLayout

BITS_TOLERANCE = 1e-9
"""Added to a limit on a sum of bits, so that rounding does not decide whether an exact fit is allowed."""

BATCH_WORK = 27 * prices.CALL
"""The fixed work of one batch of mini-buckets."""
ROW_WORK = 20 * prices.GATHER
"""The work of locating one input table of one mini-bucket."""
INPUT_WORK = 1.5 * prices.ENTRY
"""The work of adding one input to one entry of a mini-bucket's table."""
_ENTRY_WORK = prices.FUNCTION + prices.ENTRY
"""The work of summing over one such entry."""
_CACHED_ENTRIES, _UNCACHED_FACTOR = 1 << 20, 1.8
"""A batch with more entries than that leaves the cache, and each entry then costs this factor more."""


def table_work(batch: BucketBatch) -> float:
    """Nominal seconds to build a batch's tables and sum a variable out of them."""
    entry_work = _ENTRY_WORK + INPUT_WORK * len(batch.offsets)
    if batch.entries > _CACHED_ENTRIES:
        entry_work *= _UNCACHED_FACTOR
    return BATCH_WORK + ROW_WORK * batch.offsets.size + entry_work * batch.entries


def pass_work(layout: BucketLayout) -> float:
    """Nominal seconds to build every table of the layout once. One step of tuning does so two or three times."""
    return sum(table_work(batch) for round_ in layout.rounds for batch in round_.batches)


def spend(work: float, budget: Budget) -> None:
    """Count ``work`` that is about to be done, or raise :class:`BudgetError` if it does not fit."""
    if work > budget.remaining:
        raise BudgetError("the mini-buckets need more work than is left")
    budget.spend(work)


def check_memory(size: float, budget: Budget) -> None:
    """Raise :class:`BudgetError` if ``size`` bytes do not fit."""
    if size > budget.memory:
        raise BudgetError("the mini-buckets need more memory than is allowed")
