"""Split the buckets of one round into mini-buckets, by array operations on all buckets at once.

The tables' scopes are given by their *axes*: axis ``a`` belongs to table ``owner[a]``, and has ``variable[a]``.
"""

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.minibucket.proof.layout import dense_numbers, run_starts
from ttz.engines.minibucket.steering import tuning
from ttz.engines.minibucket.steering.costs import spend

# Estimates of work.
_STEP_WORK = 35 * prices.CALL
_AXIS_WORK = 4 * prices.GATHER


def partition(
    bucket: np.ndarray, owner: np.ndarray, variable: np.ndarray, bits: np.ndarray, limits: np.ndarray, budget: Budget
) -> np.ndarray:
    """The number of each table's mini-bucket, counted from 0 and bucket after bucket.

    Table ``t`` lies in ``bucket[t]``, which is sorted. ``bits`` has the base-2 log of each variable's number of states,
    and ``limits`` the most bits that a mini-bucket of each bucket may have.

    A mini-bucket starts from the largest table left. While its variables stay within the limit, it then takes in the
    table that adds the fewest bits. A table that adds none always joins.
    """
    pair, bucket_of_pair = _number_pairs(bucket[owner], variable, len(bits))
    pair_bits = np.zeros(len(bucket_of_pair))
    pair_bits[pair] = bits[variable]
    must_split = (np.bincount(bucket_of_pair, pair_bits) > limits)[bucket]
    if not must_split.any():
        return bucket
    # A bucket with very many tables is first cut into parts, which keeps the work linear in their number.
    place_in_bucket = np.arange(len(bucket)) - np.searchsorted(bucket, bucket)
    place_in_part = np.where(must_split, place_in_bucket % tuning.MOST_TABLES_AT_ONCE, place_in_bucket)
    part = np.cumsum(place_in_part == 0) - 1
    axes = must_split[owner]
    numbers = np.zeros(len(bucket), dtype=np.int64)
    numbers[must_split] = _fill_greedily(
        dense_numbers(part[must_split]),
        dense_numbers(owner[axes]),
        variable[axes],
        bits,
        limits[bucket[must_split]],
        budget,
    )
    return np.unique(part * tuning.MOST_TABLES_AT_ONCE + numbers, return_inverse=True)[1]


def _number_pairs(bucket: np.ndarray, variable: np.ndarray, n_variables: int) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct (bucket, variable) pairs. Returns the number of each pair given, and each number's bucket."""
    codes, numbers = np.unique(bucket * n_variables + variable, return_inverse=True)
    return numbers, codes // n_variables


def _fill_greedily(
    part: np.ndarray, owner: np.ndarray, variable: np.ndarray, bits: np.ndarray, limit: np.ndarray, budget: Budget
) -> np.ndarray:
    """The greedy rule of :func:`partition`. Returns the number of each table's mini-bucket within its part.

    ``part`` and ``limit`` have an entry for each table. Every part has one open mini-bucket. In each step that either
    takes in a table, or is closed because none fits.
    """
    pair, part_of_pair = _number_pairs(part[owner], variable, len(bits))
    axis_bits = bits[variable]
    table_bits = np.bincount(owner, axis_bits)
    numbers, tables = np.zeros(len(part), dtype=np.int64), np.arange(len(part))
    taken_by = np.full(len(part_of_pair), -1)  # for each variable of each part, the last mini-bucket to take it in
    open_number, open_bits = np.zeros(part[-1] + 1, dtype=np.int64), np.zeros(part[-1] + 1)
    while len(tables):
        spend(_STEP_WORK + _AXIS_WORK * len(owner), budget)
        added = np.bincount(owner, axis_bits * (taken_by[pair] != open_number[part[owner]]))
        is_empty = open_bits[part] == 0
        fits = is_empty | (open_bits[part] + added <= limit)
        cost = np.where(is_empty, 0, added) - tuning.SIZE_PREFERENCE * table_bits
        cost = np.where(fits & (added > 0), cost, np.inf)

        # Each part takes the first of its cheapest tables, and all that add nothing.
        starts = run_starts(part)
        least = np.minimum.reduceat(cost, np.flatnonzero(starts))
        best = np.flatnonzero((cost == least[np.cumsum(starts) - 1]) & (cost < np.inf))
        best = best[run_starts(part[best])]
        open_bits[part[best]] += added[best]
        taken = added == 0
        taken[best] = True
        numbers[tables[taken]] = open_number[part[taken]]
        taken_axes = taken[owner]
        taken_by[pair[taken_axes]] = open_number[part[owner[taken_axes]]]

        full = part[starts][least == np.inf]
        open_number[full] += 1
        open_bits[full] = 0.0
        tables, part, table_bits, limit = (array[~taken] for array in (tables, part, table_bits, limit))
        owner, pair, axis_bits = dense_numbers(owner[~taken_axes]), pair[~taken_axes], axis_bits[~taken_axes]
    return numbers
