"""Contractions of (r, n, r') cores that carry their scale as powers of two, so that nothing overflows.

Each rank index has a power of its own. The terms of a sum of trains can drift thousands of binary orders apart
along the way and meet again at the end, and one shared power would lose the smaller.
"""

import math
from collections.abc import Sequence

import numpy as np

_ZERO = -(2**50)
"""The power given to a column of zeros: below any real one."""

_GONE = 2200
"""A shift by this many binary places takes any float out of range."""


def shift(array: np.ndarray, power: int) -> np.ndarray:
    """``array * 2**power`` for any integer. Raises OverflowError rather than give inf."""
    with np.errstate(over="ignore"):
        shifted = np.ldexp(array, max(-_GONE, min(power, _GONE)))
    if np.isinf(shifted).any():
        raise OverflowError("the value is beyond float64; use log_item, log_dot or log_norm, or scale the train down")
    return shifted


def normalise(cores: Sequence[np.ndarray]) -> tuple[list[np.ndarray], int]:
    """Cores whose largest magnitudes lie in [1, 2), and the power of two taken out of them."""
    powers = [math.frexp(np.abs(core).max())[1] - 1 for core in cores]
    return [np.ldexp(core, -power) for core, power in zip(cores, powers, strict=True)], sum(powers)


def spread(cores: Sequence[np.ndarray], power: int) -> list[np.ndarray]:
    """The cores with ``2**power`` multiplied into them in even shares."""
    n = len(cores)
    return [shift(core, (k + 1) * power // n - k * power // n) for k, core in enumerate(cores)]


def entries(cores: Sequence[np.ndarray]) -> tuple[np.ndarray, int]:
    """All entries, with the last mode running fastest, as mantissas and a power of two."""
    left, powers = np.ones((1, 1)), np.zeros(1, np.int64)
    for core in cores:
        core, powers = _absorb(powers, core)
        left, powers = _rescale(np.tensordot(left, core, 1).reshape(-1, len(powers)), powers)
    return left.ravel(), int(powers[0])


def dot(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> tuple[np.ndarray, int]:
    """The inner product of two trains, as a mantissa and a power of two."""
    overlap, rows, columns = np.ones((1, 1)), np.zeros(1, np.int64), np.zeros(1, np.int64)
    for a, b in zip(first, second, strict=True):
        (a, rows), (b, columns) = _absorb(rows, a), _absorb(columns, b)
        overlap, rows = _rescale(np.tensordot(b, np.tensordot(overlap, a, (0, 0)), ((0, 1), (0, 1))), rows)
        overlap, columns = _rescale(overlap.T, columns)
    return overlap.ravel(), int(rows[0] + columns[0])


def norm(cores: Sequence[np.ndarray]) -> tuple[np.ndarray, int]:
    """The 2-norm, as a mantissa and a power of two. QR keeps the digits that a Gram matrix loses in a difference."""
    triangle, powers = _orthogonalise(cores)
    return np.abs(triangle).ravel(), int(powers[-1][0])


def balance(cores: Sequence[np.ndarray]) -> tuple[list[np.ndarray], int]:
    """Exactly the same train, as cores and a power of two, with the columns of each left part of about norm 1.

    Where that would push an entry out of float64's range, the cores come back as they are.
    """
    powers = [np.where(bond < _ZERO // 2, 0, bond) for bond in _orthogonalise(cores)[1]]
    balanced = []
    for core, before, after in zip(cores, powers, powers[1:], strict=False):
        steps = np.clip(before[:, None, None] - after, -_GONE, _GONE).astype(np.int32)
        with np.errstate(over="ignore"):
            balanced.append(np.ldexp(core, steps))
            if not np.array_equal(np.ldexp(balanced[-1], -steps), core):
                return list(cores), 0
    return balanced, int(powers[-1][0])


def _orthogonalise(cores: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The last triangle of a QR sweep from the left, and at each bond the powers taken out of its columns."""
    triangle, bonds = np.ones((1, 1)), [np.zeros(1, np.int64)]
    for core in cores:
        core, powers = _absorb(bonds[-1], core)
        unfolded, powers = _rescale(np.tensordot(triangle, core, 1).reshape(-1, len(powers)), powers)
        triangle = np.asarray(np.linalg.qr(unfolded, mode="r"))
        bonds.append(powers)
    return triangle, bonds


def _absorb(powers: np.ndarray, core: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move one power for each left index through the core, to one for each right index."""
    mantissas, own = np.frexp(core)
    total = own + powers[:, None, None]
    top = total.max(axis=(0, 1), where=core != 0, initial=_ZERO)
    return np.ldexp(mantissas, np.clip(total - top, -_GONE, 0).astype(np.int32)), top


def _rescale(matrix: np.ndarray, powers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bring each column's largest magnitude into [1/2, 1), and add what that takes out to ``powers``."""
    largest, own = np.frexp(np.abs(matrix).max(axis=0))
    return np.ldexp(matrix, -own), np.where(largest == 0, _ZERO, powers + own)
