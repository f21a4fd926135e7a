"""A graph's factors as non-negative tables with entries at most 1, and how far that can move ln Z.

A *label* is an index that is summed over: a variable, or the index that a split brings in. A *stack* holds tables
of one shape, on its last axis. The equations are those of docs/proofs/matrices.md.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import FUNCTION_ERROR, SLACK, UNIT
from ttz.graph.proof.factor_graph import FactorGraph

_UNDERFLOW = 800.0  # exp(-800) is below the smallest float
_MAX_DEVIATION = 1e-12


class Recipe(NamedTuple):
    """A proposed stack: the variables of each table, and the factors whose logs, or ``half`` of them, add up to it.

    A source (g, rows, axes, places) puts those rows of group g, with their axes in that order, at those places.
    """

    scopes: np.ndarray
    sources: list[tuple[int, np.ndarray, tuple[int, ...], np.ndarray]]
    half: bool = False


class WeightTables(NamedTuple):
    """The model's ln Z is within ``error`` of ``constant`` plus that of the ``stacks``, but for their underflow."""

    sizes: np.ndarray
    labels: list[np.ndarray]
    stacks: list[np.ndarray]
    constant: float
    error: float


class LogTables:
    """Stacks of ``logs``, each entry within its ``errors``, over ``labels`` with ``sizes`` states. They keep (M1)."""

    def __init__(self, graph: FactorGraph, recipes: Sequence[Recipe]) -> None:
        recipes = [recipe._replace(sources=list(recipe.sources)) for recipe in recipes]  # they are read twice
        for g, group in enumerate(graph.groups):
            uses = [(rows, half) for _, sources, half in recipes for own, rows, _, _ in sources if own == g]
            halves = sum(np.bincount(rows, minlength=len(group.scopes)) * (1 if half else 2) for rows, half in uses)
            check(np.all(halves == 2), "every factor must be used exactly once, whole or in two halves")
        self.sizes, self.labels = graph.cardinalities, [recipe.scopes for recipe in recipes]
        stacks = [_stack(graph, recipe) for recipe in recipes]
        self.logs, self.errors = [logs for logs, _ in stacks], [errors for _, errors in stacks]
        self._constants, self._charges = [graph.constant], [graph.error]
        self._shifts: list[tuple[np.ndarray, np.ndarray]] = []

    def level(self, s: int) -> None:
        """Move the largest log of each table of stack ``s`` into the constant."""
        peaks = self.logs[s].max(axis=tuple(range(self.logs[s].ndim - 1)))
        check(np.all(peaks < np.inf), "a log weight is beyond float64")
        peaks[peaks == -np.inf] = 0.0
        total = math.fsum(peaks.tolist())
        self._add(s, -peaks)
        self._constants.append(total)

    def split(self, s: int, axis: int, halves: tuple[np.ndarray, np.ndarray] | None = None) -> np.ndarray:
        """Give this axis of stack ``s`` new labels, tied to the old ones by a new stack of identities, (M4).

        For the first axis of pair tables, ``halves`` may stand in for the identity and the table. Returns flags for
        the tables whose halves reproduce them, and were used.
        """
        check(s >= 0 and type(axis) is int and 0 <= axis < self.labels[s].shape[1], "a split has no such axis")
        logs, errors, d, count = self.logs[s], self.errors[s], self.logs[s].shape[axis], len(self.labels[s])
        first = np.where(np.eye(d), 0.0, -np.inf)[:, :, None].repeat(count, axis=2)
        good = np.zeros(count, dtype=bool)
        if halves is not None:
            opening, closing = (np.asarray(half, float) for half in halves)
            check((axis, logs.ndim, opening.shape, closing.shape) == (0, 3, first.shape, logs.shape), "bad halves")
            with np.errstate(all="ignore"):
                ratio = sum(np.exp(opening[:, m, None] + closing[m] - logs) for m in range(d))
                noise = FUNCTION_ERROR + UNIT * (np.abs(logs) + 2 * d)
                deviations = (np.abs(ratio - 1) + noise + errors).max(axis=(0, 1))
            good = deviations < _MAX_DEVIATION
            first, self.logs[s] = np.where(good, opening, first), np.where(good, closing, logs)
            self.errors[s] = np.where(good, 0.0, errors)
            self._charges.append(float(deviations[good].sum()))
        middle, old = len(self.sizes) + np.arange(count), self.labels[s]
        self.sizes = np.append(self.sizes, np.full(count, d))
        self.labels[s] = np.column_stack([old[:, :axis], middle, old[:, axis + 1 :]])
        self.labels.append(np.column_stack([old[:, axis], middle]))
        self.logs.append(first)
        self.errors.append(np.zeros(first.shape))
        return good

    def shift(self, s: int, axis: int, shift: np.ndarray) -> None:
        """Add ``shift``, of shape (states, count), along this axis of stack ``s``. It is booked for (M5)."""
        labels, shift, shape = self.labels[s][:, axis], np.array(shift, float), self.logs[s].shape
        check(axis >= 0 and shift.shape == (shape[axis], len(labels)), "a shift has the wrong shape")
        check(np.all(np.abs(shift) < 1e300), "shifts must be finite")
        self._add(s, shift.reshape(len(shift), *[1] * (len(shape) - axis - 2), -1))
        self._shifts.append((labels, shift))

    def weights(self) -> WeightTables:
        """Charge the shifts that do not cancel, (M5), and exponentiate, (M6)."""
        starts = np.cumsum(self.sizes) - self.sizes
        shifts = ((starts[labels] + np.arange(len(shift))[:, None], shift) for labels, shift in self._shifts)
        sums, errors = _added(shifts, self.sizes.sum())
        stacks, charges = [], [*self._charges, float(np.maximum.reduceat(np.abs(sums) + errors, starts).sum())]
        for s in range(len(self.logs)):
            self.level(s)
            logs, errors = self.logs[s], self.errors[s]
            counted = (errors == np.inf) | (logs > -_UNDERFLOW - SLACK * errors)
            worst = np.max(errors, axis=tuple(range(logs.ndim - 1)), where=counted, initial=0.0)
            charges.append(float(worst.sum()) + FUNCTION_ERROR * worst.size)
            stacks.append(np.minimum(np.exp(logs), 1.0))
        error = math.fsum(charges) + 2 * UNIT * math.fsum(map(abs, self._constants))
        return WeightTables(self.sizes, self.labels[:], stacks, math.fsum(self._constants), SLACK * error)

    def _add(self, s: int, shift: np.ndarray) -> None:
        """(M2), for a finite ``shift``. An overflow leaves an infinite error."""
        finite, logs = self.logs[s] > -np.inf, self.logs[s] + shift
        self.logs[s], self.errors[s] = logs, self.errors[s] + UNIT * np.where(finite, np.abs(logs), 0.0)


def _stack(graph: FactorGraph, recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """The logs that a recipe adds up, and their errors."""
    scopes, count, parts = recipe.scopes, len(recipe.scopes), []
    shape = graph.cardinalities[scopes[0]].tolist()
    check(scopes.dtype.kind == "i" and scopes.min() >= 0, "a scope is no list of variables")
    check(np.all(graph.cardinalities[scopes] == shape), "a stack's tables must be alike")
    for g, rows, axes, places in recipe.sources:
        check(rows.dtype.kind == places.dtype.kind == "i", "rows and places must be integers")
        check(g >= 0 and places.min() >= 0 and sorted(axes) == list(range(len(shape))), "a source is malformed")
        check(np.array_equal(graph.groups[g].scopes[rows][:, axes], scopes[places]), "a factor is misplaced")
        tables = graph.groups[g].tables[rows].transpose(0, *(1 + axis for axis in axes))
        parts.append((places[:, None] + count * np.arange(math.prod(shape)), tables))
    logs, errors = _added(parts, count * math.prod(shape))
    return logs.reshape(*shape, count) / (2 if recipe.half else 1), errors.reshape(*shape, count)


def _added(parts: Iterable[tuple[np.ndarray, np.ndarray]], count: int) -> tuple[np.ndarray, np.ndarray]:
    """From pairs of places and terms: the sum at each of ``count`` places, and its error, (M3)."""
    sums, sizes, counts = np.zeros((3, count))
    for places, terms in parts:
        for total, each in ((sums, terms), (sizes, np.where(terms > -np.inf, np.abs(terms), 0.0)), (counts, 1.0)):
            np.add.at(total, places.ravel(), np.ravel(each))
    return sums, np.maximum(counts - 1, 0) * UNIT * sizes
