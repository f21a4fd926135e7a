"""Placements of a lattice model whose blocks are the lattice's rows."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
import scipy.sparse as sparse

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.transfer.layout.cells import afford
from ttz.engines.transfer.layout.lattice import Chart, boundary_charts, numbered_charts, product_charts
from ttz.engines.transfer.layout.placement import Placement, Spots, Strands, burden, components, extremes, legs
from ttz.graph.colouring import neighbours

THIN_STATES = 16
"""From so many states on, a row's factors are applied in two blocks, whose cores have d**3 entries and not d**4.
With fewer, the higher ranks at the cut between those two cost more than that saves."""

_MAX_DEGREE = 26
_MAX_HUBS = 3
_MAX_PERIOD = 4
_SAMPLE = 10_000
"""On a large lattice, the ways to sweep it are compared on the middle rows that hold this many variables."""


class Rows(NamedTuple):
    """A way to sweep a lattice. Each variable reaches from one layer to a last, and from a low to a high position.

    A factor lies in the latest of its variables' first layers; across, at the highest of their low positions if it
    is ``upper``, else at the lowest of their high ones. A block is ``period`` layers, the first ``offset`` fewer.
    """

    first: np.ndarray
    last: np.ndarray
    low: np.ndarray
    high: np.ndarray
    upper: bool = True
    period: int = 1
    offset: int = 0

    def spots(self, scopes: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
        """The variables' blocks, and the scopes' blocks and slots."""
        blocks = (self.first + self.offset) // self.period
        ends, pick = (self.low, np.maximum) if self.upper else (self.high, np.minimum)
        slots = [reduce(pick, (ends[column] for column in scope.T)) for scope in scopes]
        return blocks, [reduce(np.maximum, (blocks[column] for column in scope.T)) for scope in scopes], slots


class RatedRows(NamedTuple):
    """``rows`` with their burden, the bits of their largest cut, and those of their typical and largest bond.

    They are ``lopsided`` if some factors lie wholly in a cut.
    """

    burden: float
    cut_bits: float
    bond_bits: float
    worst_bond_bits: float
    rows: Rows
    lopsided: bool = False


def find_rows(
    sizes: np.ndarray, numbers: np.ndarray, scopes: list[np.ndarray], frame: list[np.ndarray], budget: Budget
) -> list[RatedRows]:
    """The best way to sweep in each direction that the connected ``frame`` offers, the best of all leading.

    ``numbers`` are the variables' own in the model.
    """
    found = []
    for rows, regular in _around_hubs(numbers, frame, budget):
        middle = rows.first - rows.first.max() // 2
        reach = max(_SAMPLE * (rows.first.max() + 1) // len(sizes) // 2, 6)
        sample = scopes if len(sizes) <= 2 * _SAMPLE else [scope[abs(middle[scope[:, 0]]) <= reach] for scope in scopes]
        if not any(map(len, sample)):
            sample = scopes
        best = _tuned(rows, regular, np.log2(sizes), sample, budget)
        found.append(best if regular or sample is scopes else _rate(best.rows, np.log2(sizes), scopes, budget))
    distinct: list[RatedRows] = []
    for rated in sorted(found, key=lambda rated: float(f"{rated.burden:.6g}")):
        if not any(_parallel(rated.rows.first, other.rows.first) for other in distinct):
            distinct.append(rated._replace(lopsided=_is_lopsided(rated.rows, scopes)))
    return distinct


def place_rows(
    sizes: np.ndarray, scopes: list[np.ndarray], rated: RatedRows, dense_bits: float, whole: bool
) -> Placement:
    """A variable with just one factor beyond its block, a pair, reaches it through a split. Others are modes."""
    rows, n = rated.rows, len(sizes)
    single = rated.cut_bits + rated.worst_bond_bits <= dense_bits
    if single:  # all in one column, and enough rows to a block to be worth its calls
        more = math.ceil(8 * (rows.first.max() + 1) / rows.period / n)
        rows = rows._replace(period=rows.period * more, low=0 * rows.low, high=0 * rows.high)
    own, blocks, slots = rows.spots(scopes)
    variable, block, arity = legs(scopes, blocks, [np.full(len(scope), scope.shape[1]) for scope in scopes])
    beyond = np.bincount(variable, block > own[variable], n)
    private = (beyond == 1) & (np.bincount(variable, arity > 2, n) == 0) & (rows.first == rows.last) & (not whole)
    splits = [private[scope] & (own[scope] < block[:, None]) for scope, block in zip(scopes, blocks, strict=True)]
    earliest = extremes(n, variable, block)[0]
    exits = own = np.where(private | (earliest > block.max(initial=0)), own, np.maximum(own, earliest))
    if np.median(sizes[sizes > 1]) >= THIN_STATES and rows.period == 1 and not single and np.all(private[beyond > 0]):
        for scope, block, slot in zip(scopes, blocks, slots, strict=True):
            level = (own[scope] == block[:, None]).all(axis=1) & (np.ptp(rows.low[scope], axis=1) > 0)
            block[:] = 2 * block + level * (slot % 2)
        own, exits = 2 * own, 2 * own + 1
    across = rated.rows.high, rated.rows.low
    order = np.lexsort((rows.last, *across, rows.first, own) if single else (rows.last, rows.first, *across, own))
    return Placement(order, own, exits, rows.low, list(map(Spots, blocks, slots, splits)))


def _around_hubs(numbers: np.ndarray, frame: list[np.ndarray], budget: Budget) -> Iterator[tuple[Rows, bool]]:
    """A variable that is tied to sites all over, such as a ghost spin, is left out of the chart and spans it."""
    n = len(numbers)
    kept = np.bincount(legs(frame)[0], minlength=n) <= 2 * _MAX_DEGREE
    if not 0 < n - kept.sum() <= _MAX_HUBS:
        yield from _candidates(numbers, frame, budget)
        return
    rest = [(np.cumsum(kept) - 1)[scope[kept[scope].all(axis=1)]] for scope in frame]
    if not any(map(len, rest)) or components(int(kept.sum()), rest).any():
        return
    for rows, regular in _candidates(numbers[kept], [scope for scope in rest if len(scope)], budget):
        reach = np.repeat([[0], [rows.last.max()], [0], [rows.high.max()]], n, axis=1)
        reach[:, kept] = rows[:4]
        yield Rows(*reach), regular


def _candidates(numbers: np.ndarray, frame: list[np.ndarray], budget: Budget) -> Iterator[tuple[Rows, bool]]:
    """Charts of two graphs: the variables, linked by factors; and the factors, linked by variables.

    The flag says that the graph is a product, so that all its rows are alike.
    """
    n, starts = len(numbers), np.cumsum([0, *map(len, frame)])
    variable, node = legs(frame, [start + np.arange(len(scope)) for scope, start in zip(frame, starts, strict=False)])
    degrees = np.bincount(variable)
    pairs = sum(scope.size * (scope.shape[1] - 1) for scope in frame)
    work = 500 * prices.CALL + 4 * pairs * prices.SORT
    if not 2 * n <= pairs <= 4 * _MAX_DEGREE * n:
        return
    afford(budget, work, 100 * pairs)
    views = []
    if frame[-1].shape[1] > 2 and degrees.max() <= 6 and starts[-1] > 1:
        holds = sparse.csr_array((np.ones(len(node)), (node, variable)))
        linked = holds @ holds.T
        views.append(((linked - sparse.diags_array(linked.diagonal()) > 0).astype(float).tocsr(), variable, node))
    views.append((neighbours(n, frame).astype(float), np.arange(n), np.arange(n)))

    def rows(chart: Chart, variable: np.ndarray, node: np.ndarray) -> Rows:
        return Rows(*extremes(n, variable, chart.layers[node]), *extremes(n, variable, chart.across[node]))

    for links, *ends in views:
        if charts := product_charts(links):
            yield from ((rows(chart, *ends), True) for chart in charts)
            return
    links, *ends = views[-1]
    if charts := numbered_charts(links, numbers):
        yield from ((rows(chart, *ends), False) for chart in charts)
    for links, *ends in views:
        if links.shape[0] > 8 and np.diff(links.indptr).max() <= _MAX_DEGREE:
            afford(budget, 2 * work, 0.0)
            yield from ((rows(chart, *ends), False) for chart in boundary_charts(links, budget))


def _is_lopsided(rows: Rows, scopes: list[np.ndarray]) -> bool:
    own, blocks, _ = rows.spots(scopes)
    variable, block = legs(scopes, blocks)
    shared = np.bincount(variable, block > own[variable], len(own)) > 1
    return any(
        (shared[scope.T] & (own[scope.T] == block)).all(axis=0).any()
        for scope, block in zip(scopes, blocks, strict=True)
    )


def _parallel(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether two sets of layers make about the same cuts, in the same order or in reverse."""
    ours, theirs = ours - ours.mean(), theirs - theirs.mean()
    return bool((ours @ theirs) ** 2 >= 0.9 * (ours @ ours) * (theirs @ theirs))


def _tuned(rows: Rows, regular: bool, bits: np.ndarray, scopes: list[np.ndarray], budget: Budget) -> RatedRows:
    """Try both rules for the slots, and blocks of more layers for as long as that helps."""

    def best_of(choices: list[Rows]) -> RatedRows:
        return min((_rate(choice, bits, scopes, budget) for choice in choices), key=lambda rated: rated.burden)

    best = _rate(rows, bits, scopes, budget)
    if regular and rows.first.max() >= 4 * _MAX_PERIOD and 0 < best.worst_bond_bits < 1.01 * bits.max():
        return best  # its many cuts are alike, and no bond could hold less than this one variable
    best = min(best, best_of([rows._replace(upper=False)]), key=lambda rated: rated.burden)
    for period in range(2, _MAX_PERIOD + 1):
        rules = [best.rows.upper] if period > 2 else [True, False]
        longer = best_of([rows._replace(upper=u, period=period, offset=o) for o in range(period) for u in rules])
        if longer.burden > 1.2 * best.burden:
            break
        best = min(best, longer, key=lambda rated: rated.burden)
    return best


def _rate(rows: Rows, bits: np.ndarray, scopes: list[np.ndarray], budget: Budget) -> RatedRows:
    afford(budget, 120 * prices.CALL + (12 * sum(scope.size for scope in scopes) + 4 * len(bits)) * prices.GATHER, 0.0)
    cuts, bonds = Strands(rows.low, *legs(scopes, *rows.spots(scopes)[1:])).profile(bits)
    typical = float(np.median(bonds[bonds > 0])) if bonds.any() else 0.0
    return RatedRows(burden(cuts, bonds), cuts.max(), typical, bonds.max(), rows)
