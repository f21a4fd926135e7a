"""Index arithmetic on integer arrays, for code that handles many variables or factors without a Python loop."""

import numpy as np

_NO_VALUE = 2**40
"""Above any index, so that it can start a running minimum."""

_LARGEST_CODE = 2**62
"""A row is packed into one int64, which must stay below this."""


def extremes(count: int, where: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each i below ``count``, the least and the greatest of the non-negative integers ``values[where == i]``.

    Where there is none, the least is ``2**40`` and the greatest is -1.
    """
    least, greatest = np.full(count, _NO_VALUE), np.full(count, -1)
    np.minimum.at(least, where, values)
    np.maximum.at(greatest, where, values)
    return least, greatest


def expand_ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair (i, j) with ``starts[i] <= j < stops[i]``, in order, as an array of i and an array of j."""
    lengths = stops - starts
    which = np.repeat(np.arange(len(starts)), lengths)
    return which, np.arange(len(which)) - (np.cumsum(lengths) - stops)[which]


def inverse_permutation(order: np.ndarray) -> np.ndarray:
    """The position of each of 0, 1, ... in the permutation ``order``."""
    positions = np.empty(len(order), dtype=np.int64)
    positions[order] = np.arange(len(order))
    return positions


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of a matrix of non-negative integers, in lexicographic order.

    Returns the position of the first copy of each distinct row, and each row's number. These are the index and the
    inverse of ``np.unique(rows, axis=0)``, found by sorting one integer for each row, which is faster.
    """
    codes, code_limit = np.zeros(len(rows), dtype=np.int64), 1
    for column in rows.T:
        base = int(column.max(initial=0)) + 1
        if code_limit * base >= _LARGEST_CODE:
            codes, code_limit = np.unique(codes, return_inverse=True)[1], len(rows)
        codes, code_limit = codes * base + column, code_limit * base
    _, firsts, numbers = np.unique(codes, return_index=True, return_inverse=True)
    return firsts, numbers


def positions_of_each(numbers: np.ndarray, count: int) -> list[np.ndarray]:
    """For each i below ``count``, the positions at which ``numbers`` holds i, in rising order. There may be none."""
    ends = np.bincount(numbers, minlength=count).cumsum()
    return np.split(np.argsort(numbers, kind="stable"), ends)[:count]


def quantile(values: np.ndarray | list[float], share: float) -> float:
    """``np.quantile`` of finite values, which on a short array spends most of its time on its arguments."""
    ordered = np.sort(values)
    below, part = divmod(share * (len(ordered) - 1), 1)
    low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
    return float(low + part * (high - low))
