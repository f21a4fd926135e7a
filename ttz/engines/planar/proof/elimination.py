"""A ball around the Pfaffian of a sparse matrix, from any factorisation: docs/proofs/planar.md, (P13) to (P19).

A multifrontal elimination gives K + E = U D U^T, with a bound on each row of E. A second pass, from the last front to
the first, bounds the columns of the inverse of U. Together they bound what E does to the Pfaffian.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from flint import arb
from scipy.linalg.lapack import dtrtri

from ttz.core.proof.checks import check
from ttz.core.proof.floats import SLACK, UNIT
from ttz.engines.planar.proof.embedding import check_permutation, sign_of
from ttz.engines.planar.proof.numbers import ENTRY_ERROR, Numbers, ball_precision, over_diagonal

TINY = 2.0**-300
"""The least weight of a pivot, and the least error of a row. It covers all underflow."""

SPLIT = 2.0**-20
"""The epsilon in (a + b)^2 <= (1 + epsilon) a^2 + (1 + 1 / epsilon) b^2."""

Propose = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]
"""Takes a front and the number of its leading unknowns that may be eliminated. Returns an order of the front's
unknowns with the pivots first, and the rows a and b of (P13) in that order for each pair."""


class _Update(NamedTuple):
    """What the front ``source`` leaves for a later one."""

    source: int
    unknowns: np.ndarray
    matrix: np.ndarray


class Front(NamedTuple):
    """``rows`` holds the front's rows a and b, each divided by its diagonal entry, in floats.

    ``children`` has, for each update that came in, its source and the places of its unknowns in ``unknowns``.
    """

    unknowns: np.ndarray
    rows: np.ndarray
    children: list[tuple[int, np.ndarray]]


class Factorisation:
    """Eliminates the skew-symmetric K that has ``entries`` at ``places``, each within ``ENTRY_ERROR`` units.

    The last unknown of K has an entry. ``front_of`` proposes the number of the first front in which each unknown
    may be eliminated.
    """

    def __init__(
        self, numbers: Numbers, places: np.ndarray, entries: np.ndarray, front_of: np.ndarray, propose: Propose
    ) -> None:
        size = int(places.max()) + 1
        check(front_of.dtype.kind == "i" and front_of.shape == (size,), "each unknown needs the number of a front")
        check((places >= 0).all() and (places[:, 0] != places[:, 1]).all(), "an entry is misplaced")
        self.numbers = numbers
        self.pivots: list = []
        self.fronts: list[Front] = []

        # From here on the unknowns are numbered front by front, and the entries sorted by the first front they meet.
        order = np.argsort(front_of, kind="stable")
        stops = np.append(np.flatnonzero(np.diff(front_of[order])) + 1, size)
        places = np.argsort(order)[places]
        keys = places.min(axis=1) * size + places.max(axis=1)
        by_front = np.argsort(keys)
        keys, places, entries = keys[by_front], places[by_front], entries[:, by_front]
        check(np.diff(keys).all(), "two entries have the same place")
        self.row_errors = ENTRY_ERROR * np.bincount(places.ravel(), minlength=size) + TINY

        waiting: dict[int, list[_Update]] = defaultdict(list)
        start = first = 0
        for k, (stop, last) in enumerate(
            zip(stops.tolist(), np.searchsorted(keys, stops * size).tolist(), strict=True)
        ):
            updates = waiting.pop(k, [])
            own = np.arange(start, stop)
            unknowns, matrix = self._assemble(own, places[first:last], entries[:, first:last], updates)
            ready = int(unknowns.searchsorted(stop))
            with np.errstate(over="ignore", invalid="ignore"):
                left = self._eliminate(unknowns, matrix, ready, updates, propose)
            if len(left.unknowns):
                check(ready < len(unknowns), "an unknown was never eliminated")
                waiting[int(stops.searchsorted(unknowns[ready], "right"))].append(left)
            start, first = stop, last
        self.eliminated = order[np.concatenate([front.unknowns[: len(front.rows)] for front in self.fronts])]
        """The unknowns of K in their order of elimination. The fronts have numbers of their own for them."""

    def _assemble(
        self, own: np.ndarray, places: np.ndarray, entries: np.ndarray, updates: list[_Update]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The sorted unknowns of a front, and the sum of its entries of K and of the updates."""
        unknowns = np.sort(np.concatenate([own, places.ravel(), *(update.unknowns for update in updates)]))
        unknowns = unknowns[np.append(True, unknowns[1:] != unknowns[:-1])]
        size = len(unknowns)
        matrix = np.zeros((self.numbers.limbs, size, size))
        row, column = unknowns.searchsorted(places.T)
        matrix[:, row, column], matrix[:, column, row] = entries, -entries
        if updates:
            lost = self.numbers.addition_error(entries[:, :, None])
            lost = np.bincount(row, lost, size) + np.bincount(column, lost, size) + 0.0
            for update in updates:
                at = unknowns.searchsorted(update.unknowns)
                cells = (size * at[:, None] + at).ravel()
                for limb, part in zip(matrix, update.matrix, strict=True):
                    np.add.at(limb.reshape(-1), cells, part.ravel())
                lost[at] += self.numbers.addition_error(update.matrix)
            self.row_errors[unknowns] += len(updates) * lost
        return unknowns, matrix

    def _eliminate(
        self, unknowns: np.ndarray, matrix: np.ndarray, ready: int, updates: list[_Update], propose: Propose
    ) -> _Update:
        """Subtract the proposed part of U D U^T. What it leaves in the pivots' rows and columns goes to E: (P13)."""
        numbers = self.numbers
        order, rows = propose(matrix, ready)
        check_permutation(order, len(unknowns), "unknown of a front")
        check(rows.dtype == float and rows.ndim == 3 and numbers.holds(rows), "the rows must hold numbers")
        count = rows.shape[1]
        check(rows.shape == (numbers.limbs, count, len(order)) and count % 2 == 0, "the rows must come in pairs")
        check(count <= ready and (order[:count] < ready).all(), "a pivot's row is not complete yet")
        rows = rows * (np.arange(count)[:, None] <= np.arange(len(order)))
        diagonal = rows.diagonal(axis1=1, axis2=2)
        check(diagonal.any(axis=0).all(), "a pivot is zero")
        check((diagonal[0, 1::2] == 1).all() and not diagonal[1:, 1::2].any(), "a pair's second row must start with 1")

        rest = matrix.take(order, 1).take(order, 2)
        errors = numbers.subtract(rest, rows[:, 0::2], rows[:, 1::2])
        residual = numbers.sizes(rest[:, :count])
        errors[:count] += residual.sum(axis=1)
        errors[count:] += residual[:, count:].sum(axis=0)

        place = np.argsort(order)
        children = [(update.source, place[unknowns.searchsorted(update.unknowns)]) for update in updates]
        unknowns = unknowns[order]
        self.row_errors[unknowns] += errors
        self.pivots += numbers.exact(diagonal[:, 0::2])
        self.fronts.append(Front(unknowns, over_diagonal(rows), children))
        return _Update(len(self.fronts) - 1, unknowns[count:], rest[:, count:, count:].copy())

    def enclose(self, raised: int = 0, before_front: Callable[[int, int], None] = lambda *_: None) -> tuple[arb, arb]:
        """A ball around Pf K, and the nu of (P15).

        The last pivot counts as 2^``raised`` times its size, which gives a smaller ball if K is nearly singular.
        ``before_front`` is told the size and the number of pivots of each front, and may raise an error.
        """
        check(isinstance(raised, int) and raised >= 0, "the last pivot can only be raised by a whole power of two")
        sizes = [abs(pivot) for pivot in self.pivots]
        sizes[-1] *= 2**raised
        least = min(sizes)
        weights = np.repeat(np.maximum([least / size for size in sizes], TINY), 2)
        with np.errstate(over="ignore", invalid="ignore"):
            total = SLACK * float(self.row_errors @ self._squared_norms(weights, before_front))
        check(total < math.inf, "the inverse of the factor is out of range")
        with ball_precision(self.numbers.bits):
            one = arb(self.numbers.one)
            nu = arb(total) * one / arb(least) / arb(2) ** (self.numbers.bits + 1)
            pfaffian = math.prod(map(arb, self.pivots), start=arb(sign_of(self.eliminated))) / one ** len(sizes)
            return pfaffian * (1 + arb(0, 1) * (2**raised * nu.expm1())), nu

    def _squared_norms(self, weights: np.ndarray, before_front: Callable[[int, int], None]) -> np.ndarray:
        """For each unknown, a bound on the squared norm of its column of diag(``weights``)^(1/2) U^-1."""
        norms, stop = np.empty(len(weights)), len(weights)
        passed_down: dict[int, np.ndarray] = {}
        for k, (unknowns, rows, children) in reversed(list(enumerate(self.fronts))):
            count = len(rows)
            before_front(len(unknowns), count)
            later = passed_down.pop(k, np.zeros((0, 0)))
            gram = gram_above(rows, 7 * self.numbers.limbs, weights[stop - count : stop], later)
            norms[unknowns[:count]] = gram.diagonal()[:count]
            for child, places in children:
                passed_down[child] = gram.take(places, 0).take(places, 1)
            stop -= count
        return norms


def gram_above(rows: np.ndarray, roundings: int, weights: np.ndarray, later: np.ndarray) -> np.ndarray:
    """A matrix above T^T diag(``weights``, ``later``) T in the semidefinite order: (P17) to (P19).

    T is the inverse of the unit lower triangular matrix whose first columns are ``rows``, and whose others are those of
    the identity. Each entry of ``rows`` may be off by so many ``roundings``. ``later`` is symmetric and semidefinite,
    and so is the result.
    """
    count, size = rows.shape
    if not count:
        return later
    top = dtrtri(rows[:, :count].T, lower=1, unitdiag=1)[0]
    bottom = -(rows[:, count:].T @ top)
    defect = rows[:, :count].T @ top - np.eye(count)
    rho = _norm(defect) + (count + roundings + 1) * UNIT * _norm(rows) * _norm(top)
    check(rho < 0.25, "a front's factor is too ill-conditioned")

    gram = np.empty((size, size))
    gram[count:, count:] = later
    gram[count:, :count] = mixed = later @ bottom
    gram[:count, count:] = mixed.T
    own = top.T @ (weights[:, None] * top) + bottom.T @ mixed
    gram[:count, :count] = (own + own.T) / 2
    gram *= 1 + SPLIT

    spans = np.sqrt(weights) @ np.abs(top) + np.sqrt(later.diagonal()) @ np.abs(bottom)
    scale = spans @ spans + later.trace()
    gram.reshape(-1)[:: size + 1] += SLACK * ((2 * size + 6) * UNIT + 2 * rho**2 / SPLIT) * scale
    return gram


def _norm(matrix: np.ndarray) -> float:
    """The Frobenius norm."""
    flat = matrix.ravel("K")
    return math.sqrt(flat @ flat)
