"""Placements of a lattice model whose blocks are the rows of the lattice.

:func:`find_rows` scores the ways in which the coordinates from ``lattice.py`` can be cut into rows, and
:func:`place_rows` turns one of them into a placement.
"""

import math
from collections.abc import Iterator
from functools import reduce
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import scipy.sparse as sparse

from ttz.core import prices
from ttz.core.arrays import extremes
from ttz.core.budget import Budget
from ttz.engines.transfer.layout import tuning
from ttz.engines.transfer.layout.cells import afford
from ttz.engines.transfer.layout.lattice import (
    Coordinates,
    coordinates_from_boundary,
    coordinates_from_numbers,
    product_coordinates,
)
from ttz.engines.transfer.layout.placement import (
    FactorPlaces,
    LabelPaths,
    Placement,
    PlacementRules,
    components,
    cost_score,
    legs,
    numbered_legs,
)
from ttz.graph.colouring import neighbours

_BYTES_PER_PAIR = 100

_SCORE_DIGITS = 6
"""Scores that agree to so many digits are a tie, so that rounding does not choose between equal directions."""

_ONE_VARIABLE = 1.01
"""A bond of under this multiple of the largest variable's bits holds one variable, rounding allowed for."""


class Rows(NamedTuple):
    """A way to cut a lattice into blocks.

    A variable on a site has one layer and one position across. A variable on an edge, as in a vertex model, has a
    range of each. A factor lies in the latest of its variables' first layers.

    Attributes
    ----------
    first, last
        The range of layers of each variable.
    low, high
        Its range of positions across, which are the slots.
    highest_slot
        If true, a factor's slot is the highest of its variables' ``low``. Otherwise it is the lowest of their ``high``.
    layers_per_block, offset
        A block has that many layers, and the first block has ``offset`` fewer.
    """

    first: np.ndarray
    last: np.ndarray
    low: np.ndarray
    high: np.ndarray
    highest_slot: bool = True
    layers_per_block: int = 1
    offset: int = 0

    def places(self, scopes: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
        """The block of each variable, and for each array of scopes its factors' blocks and their slots."""
        variable_blocks = (self.first + self.offset) // self.layers_per_block
        ends, pick = (self.low, np.maximum) if self.highest_slot else (self.high, np.minimum)
        blocks = [reduce(np.maximum, (variable_blocks[column] for column in scope.T)) for scope in scopes]
        slots = [reduce(pick, (ends[column] for column in scope.T)) for scope in scopes]
        return variable_blocks, blocks, slots


class ScoredRows(NamedTuple):
    """``rows`` with their ``cost_score``, the bits of their largest cut, and those of their median and largest bond.

    ``has_cut_factors`` says that all the variables of some factor cross one cut, which makes its two sides unlike.
    """

    score: float
    cut_bits: float
    typical_bond_bits: float
    largest_bond_bits: float
    rows: Rows
    has_cut_factors: bool = False


_BY_SCORE = attrgetter("score")


def find_rows(
    sizes: np.ndarray, numbers: np.ndarray, scopes: list[np.ndarray], frame: list[np.ndarray], budget: Budget
) -> list[ScoredRows]:
    """The best rows in each direction of a connected lattice, best first. Empty if the graph is no lattice.

    ``sizes`` and ``numbers`` have each variable's number of states, and its number in the model. The coordinates are
    found from the scopes ``frame``, and the rows are scored on ``scopes``.
    """
    bits, found = np.log2(sizes), []
    for rows, is_product in _candidates_with_hubs(numbers, frame, budget):
        sample = _middle_scopes(rows, scopes)
        best = _best_blocks(rows, is_product, bits, sample, budget)
        if sample is not scopes and not is_product:  # the other rows may be unlike the sample
            best = _scored(best.rows, bits, scopes, budget)
        found.append(best)
    distinct: list[ScoredRows] = []
    for way in sorted(found, key=lambda way: float(f"{way.score:.{_SCORE_DIGITS}g}")):
        if not any(_are_parallel(way.rows.first, other.rows.first) for other in distinct):
            distinct.append(way._replace(has_cut_factors=_has_cut_factors(way.rows, scopes)))
    return distinct


def place_rows(sizes: np.ndarray, scopes: list[np.ndarray], way: ScoredRows, rules: PlacementRules) -> Placement:
    """The placement of a lattice by these rows.

    A variable whose factors are all pairs, just one of them in a later block, reaches that one through a split. Any
    other variable with factors in later blocks crosses the cuts itself.
    """
    rows, n = way.rows, len(sizes)
    single_column = way.cut_bits + way.largest_bond_bits <= rules.single_column_bits
    if single_column:  # the rows are short, so several go into one block, to save calls
        n_blocks = (rows.first.max() + 1) / rows.layers_per_block
        layers = rows.layers_per_block * math.ceil(tuning.SINGLE_COLUMN_VARIABLES * n_blocks / n)
        rows = rows._replace(layers_per_block=layers, low=np.zeros_like(rows.low), high=np.zeros_like(rows.high))
    variable_blocks, blocks, slots = rows.places(scopes)

    leg_variable, leg_block, leg_arity = legs(scopes, blocks, [np.full(len(scope), scope.shape[1]) for scope in scopes])
    n_later_factors = np.bincount(leg_variable, leg_block > variable_blocks[leg_variable], n)
    only_pairs = np.bincount(leg_variable, leg_arity > 2, n) == 0
    is_split = (n_later_factors == 1) & only_pairs & (rows.first == rows.last) & (not rules.no_splits)
    splits = [
        is_split[scope] & (variable_blocks[scope] < block[:, None]) for scope, block in zip(scopes, blocks, strict=True)
    ]

    # A variable that is not split need not appear before its first factor.
    first_needed = extremes(n, leg_variable, leg_block)[0]
    in_no_factor = first_needed > leg_block.max(initial=0)
    variable_blocks = np.where(is_split | in_no_factor, variable_blocks, np.maximum(variable_blocks, first_needed))
    split_blocks = variable_blocks

    # With many states, each row becomes two blocks. The second has every other factor along the row.
    many_states = np.median(sizes[sizes > 1]) >= tuning.TWO_BLOCK_STATES
    if many_states and rows.layers_per_block == 1 and not single_column and np.all(is_split[n_later_factors > 0]):
        for scope, block, slot in zip(scopes, blocks, slots, strict=True):
            along_row = (variable_blocks[scope] == block[:, None]).all(axis=1) & (np.ptp(rows.low[scope], axis=1) > 0)
            block[:] = 2 * block + along_row * (slot % 2)
        variable_blocks, split_blocks = 2 * variable_blocks, 2 * variable_blocks + 1

    # Within a block, a single column goes layer by layer, and a row of several columns from left to right.
    across = way.rows.high, way.rows.low
    within_block = (rows.last, *across, rows.first) if single_column else (rows.last, rows.first, *across)
    order = np.lexsort((*within_block, variable_blocks))
    return Placement(order, variable_blocks, split_blocks, rows.low, list(map(FactorPlaces, blocks, slots, splits)))


def _candidates_with_hubs(numbers: np.ndarray, frame: list[np.ndarray], budget: Budget) -> Iterator[tuple[Rows, bool]]:
    """:func:`_candidates` for a lattice with a few *hubs*: variables that are tied to sites all over, such as a ghost
    spin. The coordinates are found without them, and each then spans all layers and all positions."""
    n = len(numbers)
    on_lattice = np.bincount(legs(frame)[0], minlength=n) <= tuning.HUB_FACTORS
    if not 0 < n - on_lattice.sum() <= tuning.MOST_HUBS:
        yield from _candidates(numbers, frame, budget)
        return
    new_numbers = np.cumsum(on_lattice) - 1
    rest = [new_numbers[scope[on_lattice[scope].all(axis=1)]] for scope in frame]
    rest = [scope for scope in rest if len(scope)]
    if not rest or components(int(on_lattice.sum()), rest).any():
        return
    for rows, is_product in _candidates(numbers[on_lattice], rest, budget):
        ranges = np.repeat([[0], [rows.last.max()], [0], [rows.high.max()]], n, axis=1)
        ranges[:, on_lattice] = rows.first, rows.last, rows.low, rows.high
        yield Rows(*ranges), is_product


class _NodeGraph(NamedTuple):
    """A graph that may be a lattice. ``variable[i]`` touches its node ``node[i]``."""

    links: sparse.csr_array
    variable: np.ndarray
    node: np.ndarray

    def rows(self, coordinates: Coordinates, n_variables: int) -> Rows:
        """Give each variable the range of the coordinates of the nodes that it touches."""
        first, last = extremes(n_variables, self.variable, coordinates.layers[self.node])
        low, high = extremes(n_variables, self.variable, coordinates.across[self.node])
        return Rows(first, last, low, high)


def _candidates(numbers: np.ndarray, frame: list[np.ndarray], budget: Budget) -> Iterator[tuple[Rows, bool]]:
    """Rows of one layer each, from all coordinates that can be found, and whether the lattice is a product.

    Two graphs are tried. In one the nodes are the variables, linked by factors. In the other, which suits vertex
    models, the nodes are the factors, linked by variables. In a product of paths and cycles all rows are alike.
    """
    n = len(numbers)
    pairs = sum(scope.size * (scope.shape[1] - 1) for scope in frame)  # each pair counts from both ends
    is_tree = pairs < 2 * n
    if is_tree or pairs > tuning.MOST_MEAN_PAIRS * n:
        return
    work = 500 * prices.CALL + 4 * pairs * prices.SORT
    afford(budget, work, _BYTES_PER_PAIR * pairs)
    of_variables = _NodeGraph(neighbours(n, frame).astype(float), np.arange(n), np.arange(n))
    of_factors = _graph_of_factors(frame)
    graphs = [of_variables] if of_factors is None else [of_factors, of_variables]

    for graph in graphs:
        if found := product_coordinates(graph.links):
            yield from ((graph.rows(coordinates, n), True) for coordinates in found)
            return
    for coordinates in coordinates_from_numbers(of_variables.links, numbers):
        yield of_variables.rows(coordinates, n), False
    for graph in graphs:
        degrees = np.diff(graph.links.indptr)
        if len(degrees) > tuning.FEWEST_NODES and degrees.max() <= tuning.MOST_LATTICE_DEGREE:
            afford(budget, 2 * work, 0.0)
            for coordinates in coordinates_from_boundary(graph.links, budget):
                yield graph.rows(coordinates, n), False


def _graph_of_factors(frame: list[np.ndarray]) -> _NodeGraph | None:
    """The factors, linked where they share a variable. None unless the model could be a vertex model."""
    if frame[-1].shape[1] <= 2 or sum(map(len, frame)) <= 1:
        return None
    variable, factor = numbered_legs(frame)
    if np.bincount(variable).max() > tuning.MOST_FACTORS_PER_VARIABLE:
        return None
    incidence = sparse.csr_array((np.ones(len(factor)), (factor, variable)))
    shared = incidence @ incidence.T
    links = (shared - sparse.diags_array(shared.diagonal()) > 0).astype(float).tocsr()
    return _NodeGraph(links, variable, factor)


def _middle_scopes(rows: Rows, scopes: list[np.ndarray]) -> list[np.ndarray]:
    """The scopes of the middle layers of a large lattice, on which it is quicker to score; otherwise ``scopes``."""
    n, last_layer = len(rows.first), rows.first.max()
    if n <= 2 * tuning.SAMPLE_VARIABLES:
        return scopes
    half_layers = max(tuning.SAMPLE_VARIABLES * (last_layer + 1) // n // 2, tuning.SAMPLE_HALF_LAYERS)
    in_middle = abs(rows.first - last_layer // 2) <= half_layers
    sample = [scope[in_middle[scope[:, 0]]] for scope in scopes]
    return sample if any(map(len, sample)) else scopes


def _has_cut_factors(rows: Rows, scopes: list[np.ndarray]) -> bool:
    """Whether some factor lies within one block, on variables that each have several factors in later blocks."""
    variable_blocks, blocks, _ = rows.places(scopes)
    leg_variable, leg_block = legs(scopes, blocks)
    is_mode = np.bincount(leg_variable, leg_block > variable_blocks[leg_variable], len(variable_blocks)) > 1
    return any(
        (is_mode[scope.T] & (variable_blocks[scope.T] == block)).all(axis=0).any()
        for scope, block in zip(scopes, blocks, strict=True)
    )


def _are_parallel(layers: np.ndarray, others: np.ndarray) -> bool:
    """Whether two assignments of layers make about the same cuts, in the same order or in reverse."""
    layers, others = layers - layers.mean(), others - others.mean()
    least_squared_correlation = 1 - tuning.LEAST_DIRECTION_CHANGE
    return bool((layers @ others) ** 2 >= least_squared_correlation * (layers @ layers) * (others @ others))


def _best_blocks(
    rows: Rows, is_product: bool, bits: np.ndarray, scopes: list[np.ndarray], budget: Budget
) -> ScoredRows:
    """The best variant of ``rows``: with either rule for the slots, and with longer blocks while that helps."""
    best = _scored(rows, bits, scopes, budget)
    bonds_are_least = 0 < best.largest_bond_bits < _ONE_VARIABLE * bits.max()
    if is_product and bonds_are_least and rows.first.max() >= tuning.MANY_LAYERS:
        return best
    best = min(best, _scored(rows._replace(highest_slot=False), bits, scopes, budget), key=_BY_SCORE)
    for layers in range(2, tuning.MOST_LAYERS_PER_BLOCK + 1):
        slot_rules = [True, False] if layers == 2 else [best.rows.highest_slot]
        variants = [
            rows._replace(highest_slot=rule, layers_per_block=layers, offset=offset)
            for offset in range(layers)
            for rule in slot_rules
        ]
        longer = min((_scored(variant, bits, scopes, budget) for variant in variants), key=_BY_SCORE)
        if longer.score > (1 + tuning.LONGER_BLOCK_SLACK) * best.score:
            break
        best = min(best, longer, key=_BY_SCORE)
    return best


def _scored(rows: Rows, bits: np.ndarray, scopes: list[np.ndarray], budget: Budget) -> ScoredRows:
    """Measure the cuts and the bonds that ``rows`` give if no factor is split."""
    afford(budget, 120 * prices.CALL + (12 * sum(scope.size for scope in scopes) + 4 * len(bits)) * prices.GATHER, 0.0)
    _, blocks, slots = rows.places(scopes)
    cuts, bonds = LabelPaths(rows.low, *legs(scopes, blocks, slots)).cuts_and_bonds(bits)
    typical_bond = float(np.median(bonds[bonds > 0])) if bonds.any() else 0.0
    return ScoredRows(cost_score(cuts, bonds), cuts.max(), typical_bond, bonds.max(), rows)
