"""The factorisation of one front, with 2 x 2 pivots that pass a threshold. It is the same for both kinds of number.

A row is an array of (limb, unknown). The loops are over single numbers, which numba compiles far sooner than arrays.
"""

import numpy as np

from ttz.engines.planar import tuning
from ttz.engines.planar.proof.numbers import BASE
from ttz.engines.planar.steering.loops import for_size

_LEAST_FLOAT = 2.0**-80


def factor_front(front: np.ndarray, ready: int, loop_size: int) -> tuple[np.ndarray, np.ndarray]:
    """An order of the front's unknowns with the pivots first, and the pivots' rows of (P13) in that order."""
    limbs, size, _ = front.shape
    rows, pivots = np.empty((ready, limbs, size)), np.empty(ready, np.int64)
    helpers = _remaining_row, _carry, _largest, _leading_limb, _values, _divide
    count = for_size(_factor, loop_size, helpers)(front, ready, tuning.PIVOT_THRESHOLD, rows, pivots)
    order = np.append(pivots[:count], np.delete(np.arange(size), pivots[:count]))
    return order, rows[:count].take(order, 2).transpose(1, 0, 2)


def _factor(front: np.ndarray, ready: int, threshold: float, rows: np.ndarray, order: np.ndarray) -> int:
    """Fill ``order`` with the pivots and ``rows`` with their rows of (P13), and return their number.

    Pivots are among the first ``ready`` unknowns, and are at least ``threshold`` times each entry in their two rows. An
    unknown with no such pivot is left for a later front. If there is none, a pivot of zero becomes a tiny one.
    """
    limbs, size, done = front.shape[0], front.shape[1], 0
    taken = np.zeros(size)
    for start in range(ready):
        while not taken[start] and done + 1 < ready:
            # Rook's search: move to a larger entry until one is large enough for both of its rows.
            i, j, found = -1, start, False
            first = second = rows[0]
            for moves in range(ready + 1):
                second = _remaining_row(front, rows[:done], taken, j)
                values = _values(second, _leading_limb(second))
                k, least = _largest(values[:ready]), threshold * abs(values[_largest(values)])
                found = i >= 0 and (abs(values[i]) >= least or moves == ready)
                if found or abs(values[k]) < least or (least == 0 and ready < size):
                    break
                if least == 0:
                    while k == j or taken[k]:
                        k += 1
                    second[-1, k] = 1.0 if limbs > 1 else _LEAST_FLOAT
                i, j, first = j, k, second
            if not found:
                break
            for t in range(limbs):
                for c in range(size):
                    rows[done, t, c] = -second[t, c]
                rows[done, t, i] = first[t, j]
            _divide(first, j, rows[done + 1])
            order[done], order[done + 1], taken[i], taken[j] = i, j, 1.0, 1.0
            done += 2
    return done


def _remaining_row(front: np.ndarray, rows: np.ndarray, taken: np.ndarray, i: int) -> np.ndarray:
    """Row i of the front, less what the pairs of ``rows`` account for."""
    done, limbs, size = rows.shape
    weights = np.zeros((limbs, done * limbs))
    for k in range(done):
        for gap in range(limbs):
            weight = rows[k - 1, gap, i] if k % 2 else -rows[k + 1, gap, i]
            for s in range(limbs - gap):
                weights[s + gap, k * limbs + s] = weight
    row = weights @ rows.reshape(done * limbs, size)
    for t in range(limbs):
        for c in range(size):
            row[t, c] = 0.0 if taken[c] else front[t, i, c] - row[t, c]
        row[t, i] = 0.0
    _carry(row)
    return row


def _carry(row: np.ndarray) -> None:
    for t in range(len(row) - 1, 0, -1):
        lower, upper = row[t], row[t - 1]
        for c in range(len(lower)):
            over = np.rint(lower[c] / BASE)
            lower[c] -= over * BASE
            upper[c] += over


def _largest(values: np.ndarray) -> int:
    """The place of the first entry of the largest size."""
    best, most = 0, 0.0
    for c in range(len(values)):
        if abs(values[c]) > most:
            best, most = c, abs(values[c])
    return best


def _leading_limb(row: np.ndarray) -> int:
    for t in range(len(row) - 1):
        for c in range(row.shape[1]):
            if row[t, c]:
                return t
    return len(row) - 1


def _values(row: np.ndarray, leading: int) -> np.ndarray:
    """The entries as floats, in units of the limb ``leading``. The limbs before it are zero."""
    values, weight = np.zeros(row.shape[1]), 1.0
    for t in range(leading, min(leading + 3, len(row))):
        for c in range(len(values)):
            values[c] += weight * row[t, c]
        weight /= BASE
    return values


def _divide(row: np.ndarray, j: int, quotient: np.ndarray) -> None:
    """The row over its entry j, by long division. The row is used up."""
    (limbs, size), leading = row.shape, _leading_limb(row)
    divisor, divisor_limbs = _values(row, leading)[j], np.zeros(limbs)
    for s in range(limbs):
        divisor_limbs[s] = row[s, j]
    for t in range(limbs):
        digits = _values(row, leading)
        for c in range(size):
            quotient[t, c] = np.rint(digits[c] / divisor) if limbs > 1 else digits[c] / divisor
        if t + 1 == limbs:
            break
        for s in range(leading, limbs):
            for c in range(size):
                row[s, c] -= quotient[t, c] * divisor_limbs[s]
        _carry(row[leading:])
        # Multiply the remainder by BASE. Its leading limb takes all that would move before it.
        for s in range(leading, limbs):
            kept = BASE if s == leading else 0.0
            for c in range(size):
                row[s, c] = kept * row[s, c] + (row[s + 1, c] if s + 1 < limbs else 0.0)
    _carry(quotient)
