"""The two kinds of number of the elimination, and their rounding errors: docs/proofs/planar.md, (P10) to (P12).

An array of numbers is a float64 array with one more axis in front, for the *limbs*. Limb t counts ``BASE``^-t. Errors
are counted in units of 2^-bits.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from flint import arb, ctx

from ttz.core.proof.checks import check

BALL_BITS = 64
"""Ball arithmetic runs with this many bits more than the numbers have."""

ENTRY_ERROR = 5
"""The units by which the rounded product of two weights can be off."""

LIMB_BITS = 22
BASE = 2.0**LIMB_BITS

MOST_TERMS = 512
"""Twice so many products of two limbs add up to at most 2^52, so float64 holds their sums exactly."""

_PRECISION_LOCK = threading.RLock()


@contextmanager
def ball_precision(bits: int) -> Iterator[None]:
    """Ball arithmetic for numbers with so many bits. All threads share FLINT's precision, so they take turns."""
    with _PRECISION_LOCK, ctx.workprec(bits + BALL_BITS):
        yield


class Floats:
    """Plain float64, as one limb."""

    limbs, bits = 1, 53
    one = 1.0
    """The number 1, as ``exact`` gives it."""

    def products(self, weights: Sequence[arb], pairs: np.ndarray) -> np.ndarray:
        """The products of pairs of weights in [-1, 1], within ``ENTRY_ERROR`` units: (P10)."""
        rounded = np.array(_scaled_to_integers(weights, self.bits), float) / 2.0**self.bits
        return rounded[pairs].prod(axis=1)[None]

    def holds(self, array: np.ndarray) -> bool:
        """Whether a proposed array is made of numbers of this kind."""
        return bool(np.abs(array).max(initial=0.0) < 2.0**100)

    def subtract(self, matrix: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Take P - P^T from ``matrix``, for P = first^T second. Returns a bound on each row's sum of errors: (P11).

        The leading bits of the two factors are multiplied exactly, so the error does not grow with their length.
        """
        count = first.shape[1]
        bits = (53 - (2 * count).bit_length()) // 2
        (a_high, a_low), (b_high, b_low) = _split(first[0], bits), _split(second[0], bits)
        a, b = np.concatenate([a_high, a_low]), np.concatenate([b_low, second[0]])
        errors = np.zeros(matrix.shape[-1])
        for half in (a_high.T @ b_high, a.T @ b):
            matrix -= half - half.T
            errors += self.addition_error(matrix)
        a, b = np.abs(a), np.abs(b)
        return errors + (2 * count + 1) * (b.sum(axis=1) @ a + a.sum(axis=1) @ b)

    def addition_error(self, matrix: np.ndarray) -> np.ndarray:
        """The error that an addition can make in a result of this size, summed over each row."""
        return np.abs(matrix[0]).sum(axis=-1)

    def sizes(self, array: np.ndarray) -> np.ndarray:
        """Bounds on the absolute values, in units."""
        return np.abs(array[0]) * 2.0**self.bits

    def exact(self, vector: np.ndarray) -> list:
        """The numbers as Python's, each times ``one``."""
        return vector[0].tolist()


class FixedPoint:
    """Limbs that are whole numbers, of at most half of ``BASE`` in size after a carry. Their sums are exact."""

    def __init__(self, limbs: int) -> None:
        check(2 <= limbs <= MOST_TERMS, "the number of limbs is out of range")
        self.limbs, self.bits = limbs, LIMB_BITS * (limbs - 1)
        self.one = 1 << self.bits
        self._shifts = range(self.bits, -1, -LIMB_BITS)

    def products(self, weights: Sequence[arb], pairs: np.ndarray) -> np.ndarray:
        distinct, which = np.unique(pairs[:, 0] * len(weights) + pairs[:, 1], return_inverse=True)
        rounded = np.array(_scaled_to_integers(weights, self.bits), object)
        whole = rounded[distinct // len(weights)] * rounded[distinct % len(weights)] >> self.bits
        lower = [(whole >> shift) % (1 << LIMB_BITS) for shift in self._shifts[1:]]
        return carried(np.array([whole >> self.bits, *lower], float))[:, which]

    def holds(self, array: np.ndarray) -> bool:
        return bool(np.abs(array).max(initial=0.0) <= BASE / 2 and (array == np.rint(array)).all())

    def subtract(self, matrix: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """As for floats. All is exact, but that products beyond the last limb are left out: (P12)."""
        limbs, count, size = first.shape
        check(np.abs(matrix).max() <= 2.0**51, "a front's entries have grown too large")
        for start in range(0, count, MOST_TERMS // limbs):
            a, b = (np.ascontiguousarray(x[:, start : start + MOST_TERMS // limbs]) for x in (first, second[::-1]))
            for t in range(limbs):
                half = a[: t + 1].reshape(-1, size).T @ b[limbs - 1 - t :].reshape(-1, size)
                matrix[t] -= half - half.T
            check(np.abs(carried(matrix)[0]).max() <= BASE / 2, "a front's entries have grown too large")
        return np.full(size, size * count * limbs * BASE / 2)

    def addition_error(self, matrix: np.ndarray) -> np.ndarray:
        return np.zeros(matrix.shape[1])

    def sizes(self, array: np.ndarray) -> np.ndarray:
        shifts = np.array(self._shifts, np.int32)
        return np.ldexp(np.abs(array), shifts[:, None, None]).sum(axis=0)

    def exact(self, vector: np.ndarray) -> list:
        powers = np.array([1 << shift for shift in self._shifts], object)
        return (powers @ vector.astype(np.int64).astype(object)).tolist()


Numbers = Floats | FixedPoint


def carried(array: np.ndarray) -> np.ndarray:
    """The same numbers, in place, with all limbs but the first at most half of ``BASE`` in size."""
    for t in range(len(array) - 1, 0, -1):
        over = np.rint(array[t] * (1 / BASE))
        array[t] -= over * BASE
        array[t - 1] += over
    return array


def over_diagonal(rows: np.ndarray) -> np.ndarray:
    """Each row divided by its diagonal entry, in floats. The relative errors are below 7 u for each limb."""
    leading = (rows.diagonal(axis1=1, axis2=2) != 0).argmax(axis=0)
    shifts = (LIMB_BITS * (leading - np.arange(len(rows))[:, None])).astype(np.int32)
    values = np.ldexp(rows, shifts[:, :, None]).sum(axis=0) if len(rows) > 1 else rows[0]
    return values / values.diagonal()[:, None]


def _split(array: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Two arrays that add up to this one exactly. The first holds multiples, up to 2^bits, of one power of two."""
    step = 2.0 ** (max(math.frexp(np.abs(array).max(initial=0.0))[1], -100) - bits)
    high = np.rint(array / step) * step
    return high, array - high


def _scaled_to_integers(balls: Sequence[arb], bits: int) -> list[int]:
    """Integers within 1.5 of 2^bits times the contents of each ball."""
    scale = arb(2) ** bits
    scaled = [ball * scale for ball in balls]
    check(all(ball.rad() < 0.5 for ball in scaled), "a weight is not known to the working precision")
    return [int(ball.mid().floor().fmpz()) for ball in scaled]
