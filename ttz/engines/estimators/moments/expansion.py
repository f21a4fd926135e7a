"""The log weight as a sum of products of one-variable basis functions, merged across factors.

Row 0 of each variable's basis is the constant 1. A product is filed under its key: the sorted state rows (see
``ttz.graph.proof.states``) of its other basis functions. Factors are never paired, so a hub costs no more than a chain.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ttz.core import prices
from ttz.graph.proof.states import state_offsets
from ttz.models.mrf import FactorGroup

Transform = Callable[[np.ndarray], np.ndarray]


def helmert(values: np.ndarray) -> np.ndarray:
    """Coefficients, along axis 0, in the Helmert basis, which is orthonormal under the uniform distribution.

    Row a > 0 of the basis is (1, ..., 1, -a, 0, ..., 0) with a ones, times sqrt(d / (a (a + 1))).

    >>> helmert(np.array([3.0, 1.0]))
    array([2., 1.])
    """
    rows, norms = _helmert_rows(values)
    sums = np.cumsum(values - values[0], axis=0)
    rest = norms * (sums[:-1] - rows * (values[1:] - values[0]))
    return np.concatenate([values.mean(axis=0, keepdims=True), rest])


def helmert_transposed(coefficients: np.ndarray) -> np.ndarray:
    """The transpose of :func:`helmert`, which carries a gradient back to the values."""
    rows, norms = _helmert_rows(coefficients)
    scaled = norms * coefficients[1:]
    values = np.repeat(coefficients[:1] / len(coefficients), len(coefficients), axis=0)
    values[:-1] += np.cumsum(scaled[::-1], axis=0)[::-1]
    values[1:] -= rows * scaled
    return values


def _helmert_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = np.arange(1.0, len(values)).reshape(-1, *[1] * (values.ndim - 1))
    return rows, (len(values) * rows * (rows + 1)) ** -0.5


def along_each_axis(transform: Transform, tables: np.ndarray) -> np.ndarray:
    """Apply ``transform`` to every state axis of a stack (k, *shape)."""
    for _ in range(tables.ndim - 1):
        tables = np.moveaxis(transform(np.ascontiguousarray(np.moveaxis(tables, -1, 0))), 0, 1)
    return tables


def merge_rows(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct rows of ``keys``, the sum of ``values`` (k, ...) over each, and the place of every given row."""
    codes, span = np.zeros(len(keys), dtype=np.int64), 1
    base = int(keys.max(initial=0)) + 1
    for column in keys.T:
        if span * base >= 2**62:
            codes, span = np.unique(codes, return_inverse=True)[1], len(keys)
        codes, span = codes * base + column, span * base
    if (codes[1:] > codes[:-1]).all():
        return keys, values, np.arange(len(keys))
    if span <= 4 * len(keys):  # so few codes are counted more quickly than sorted
        places = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
    else:
        places = np.unique(codes, return_inverse=True)[1]
    examples = np.zeros(places.max() + 1, dtype=np.int64)
    examples[places] = np.arange(len(keys))
    sums = np.column_stack([np.bincount(places, column) for column in values.reshape(len(keys), -1).T])
    return keys[examples], sums.reshape(-1, *values.shape[1:]), places


def merge_cost(rows: float, width: int) -> tuple[float, float]:
    """The nominal seconds and the bytes to build and merge so many rows, of ``width`` numbers and key members."""
    return 40 * prices.CALL + rows * (0.8 * prices.SORT + 3 * width * prices.GATHER), rows * (40.0 + 20 * width)


def superset_sums(
    products: Sequence[tuple[np.ndarray, np.ndarray]], weights: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each length from the longest down to 0, the subsets T of the products' keys, and ``sums[T, r]``.

    ``products`` holds (sorted keys, coefficients) by rising length. ``sums[T, r]`` adds up, over the products whose
    key is T and r more members, the coefficient times those members' ``weights``. Subsets are reached by dropping
    one member at a time and merging, so a full table of a variables costs about a**2 2**a steps, not 3**a.
    """
    by_length = {keys.shape[1]: (keys, coefficients) for keys, coefficients in products}
    top = max(by_length, default=0)
    keys, sums = np.zeros((0, top + 1), dtype=np.int32), np.zeros((0, 0))
    for length in range(top, -1, -1):
        parents, dropped = np.nonzero(weights[keys])
        sums = sums[parents] * weights[keys[parents, dropped], None] / np.arange(1, top - length + 1)
        sums = np.pad(sums, ((0, 0), (1, 0)))
        keys = keys[parents[:, None], np.arange(length) + (np.arange(length) >= dropped[:, None])]
        if length in by_length:
            own, coefficients = by_length[length]
            keys = np.concatenate([keys, own])
            sums = np.concatenate([sums, np.pad(coefficients[:, None], ((0, 0), (0, top - length)))])
        keys, sums, _ = merge_rows(keys, sums)
        yield keys, sums


@dataclass(frozen=True)
class Level:
    """The products of one order: distinct ``keys`` (k, order) and their merged ``coefficients``.

    ``sources`` lists (group, flat table positions) in the order in which ``places`` gives their keys' numbers.
    """

    keys: np.ndarray
    coefficients: np.ndarray
    sources: list[tuple[int, np.ndarray]]
    places: np.ndarray


@dataclass(frozen=True)
class Expansion:
    """``levels[t]`` holds the products of t + 1 basis functions."""

    constant: float
    levels: list[Level]


def expansion_cost(groups: Sequence[FactorGroup]) -> tuple[float, float]:
    """The nominal seconds and the bytes that :func:`expand` takes."""
    work = memory = 0.0
    for group in groups:
        arity, entries = group.scopes.shape[1], group.tables.size
        # The number of a table's products of each order.
        counts = reduce(np.convolve, (np.array([1.0, d - 1]) for d in group.tables.shape[1:]))[1:]
        levels = [merge_cost(len(group.tables) * count, order) for order, count in enumerate(counts, start=1)]
        work += 10 * arity * entries * prices.ENTRY + 3 * arity * counts.sum() * prices.GATHER
        work += sum(level[0] for level in levels)
        memory += (16 + 2 * arity) * entries + 6 * arity * counts.max() + max(level[1] for level in levels)
    return work, memory


def expand(cardinalities: np.ndarray, groups: Sequence[FactorGroup], transform: Transform = helmert) -> Expansion:
    """Transform finite log tables, and add up the coefficients that have equal keys."""
    offsets = state_offsets(cardinalities).astype(np.int32)
    flats = [along_each_axis(transform, group.tables).reshape(len(group.tables), -1) for group in groups]
    orders = [
        reduce(np.add.outer, [(np.arange(d) > 0).astype(np.int8) for d in group.tables.shape[1:]]).ravel()
        for group in groups
    ]
    levels = []
    for order in range(1, max((group.scopes.shape[1] for group in groups), default=0) + 1):
        sources = [(g, np.flatnonzero(orders[g] == order)) for g in range(len(groups)) if orders[g][-1] >= order]
        keys = np.concatenate([_keys(offsets, groups[g], positions, order) for g, positions in sources])
        keys.sort(axis=1)
        values = np.concatenate([flats[g][:, positions].ravel() for g, positions in sources])
        distinct, coefficients, places = merge_rows(keys, values)
        levels.append(Level(distinct, coefficients, sources, places))
    return Expansion(math.fsum(flat[:, 0].sum() for flat in flats), levels)


def _keys(offsets: np.ndarray, group: FactorGroup, positions: np.ndarray, order: int) -> np.ndarray:
    basis_rows = np.column_stack(np.unravel_index(positions, group.tables.shape[1:])).astype(np.int32)
    axes = np.nonzero(basis_rows)[1].reshape(-1, order)
    return (offsets[group.scopes][:, axes] + basis_rows[basis_rows > 0].reshape(-1, order)).reshape(-1, order)
