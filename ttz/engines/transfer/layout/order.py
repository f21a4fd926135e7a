"""Order the nodes of any graph along a sweep, so that the cuts are small, and across it, so that the bonds are.

A graph is given as ``links``, its symmetric adjacency matrix with entries of 1.0, and the ``bits`` of each node.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sparse
from scipy.sparse import csgraph

from ttz.core import prices
from ttz.core.arrays import inverse_permutation
from ttz.core.budget import Budget
from ttz.engines.transfer.layout import tuning
from ttz.engines.transfer.layout.drawing import edge_ends, genus, spectral_drawing, transverse_positions, tutte_drawing
from ttz.engines.transfer.layout.lattice import product_coordinates
from ttz.graph.paths import banded_order

_ANGLE_OFFSET = 0.1
"""The share of a step by which all tried angles are turned, so that the nodes of one lattice line do not tie."""

_RING_WIDTH = 2
"""A ring has so many modes in a cut. A graph with no more needs no drawing."""


@dataclass(frozen=True)
class Arrangement:
    """An order of the nodes, and a drawing that follows it.

    Attributes
    ----------
    order
        The nodes, in the order of the sweep.
    drawing
        Where ``order[t]`` is drawn, for each t. The real part is along the sweep, and the imaginary part across it.
    is_product
        Whether the graph is a product of paths and cycles. The nodes of one line then share their position across.
    is_planar
        Whether most nodes lie in components that are drawn with hardly any crossings.
    most_splits
        A node with at most so many later neighbours has a mode for each. One with more has a single mode for all.
    cut_bits
        The bits of the largest cut.
    """

    order: np.ndarray
    drawing: np.ndarray
    is_product: bool
    is_planar: bool
    most_splits: int
    cut_bits: float


def arrange(
    links: sparse.csr_array, bits: np.ndarray, budget: Budget, keep_order: bool, share_modes: bool
) -> Arrangement:
    """Arrange a graph, one connected component after another.

    With ``keep_order`` the nodes are swept as they are numbered, and only their positions across are chosen. Without
    ``share_modes`` every edge has a mode of its own.
    """
    n, n_linked = len(bits), np.count_nonzero(np.diff(links.indptr))
    if not share_modes:
        most_splits = n
    elif links.nnz <= tuning.SPARSE_DEGREE * n_linked:
        most_splits = tuning.SPARSE_SPLITS
    else:
        most_splits = 1

    # To begin with, each component is drawn on a diagonal line. Small ones stay so, with their largest node last,
    # where it is in no cut.
    component = csgraph.connected_components(links, connection="strong")[1]
    sizes = np.bincount(component)
    is_connected, is_large, starts = len(sizes) == 1, sizes > tuning.FEWEST_NODES, np.cumsum(sizes) - sizes
    order = np.lexsort((bits * ~is_large[component], component))
    drawing = (np.argsort(order) - starts[component]) * (1 + 1j / sizes[component])
    by_component = links if is_connected else links[order][:, order]

    n_planar, is_product = 0, False
    for start, size in zip(starts[is_large], sizes[is_large], strict=True):
        if budget.exhausted:
            break
        part = slice(start, start + size)
        nodes = order[part].copy()
        part_links = links if is_connected else by_component[part, part]
        if not keep_order and (found := product_coordinates(part_links)):
            layers, across = found[0]
            part_order = np.lexsort((across, layers))
            drawing[nodes] = np.argsort(part_order) + 1j * across / (across.max() + 1)
            if is_connected:
                most_splits, is_product = max(most_splits, tuning.SPARSE_SPLITS), True
        else:
            part_order, drawing[nodes], planar = _arrange_connected(
                part_links, bits[nodes], most_splits, budget, keep_order
            )
            n_planar += size * planar
        order[part] = nodes[part_order]
    if keep_order:
        order = np.arange(n)
    cut_bits = _cut_bits(links, bits, order, most_splits).max()
    return Arrangement(order, drawing[order], is_product, bool(2 * n_planar > n_linked), most_splits, cut_bits)


def _cut_bits(links: sparse.csr_array, bits: np.ndarray, order: np.ndarray, most_splits: int) -> np.ndarray:
    """The bits of the cut after each node of ``order``."""
    n, position, bits = len(order), inverse_permutation(order), bits[order]
    u, v = (position[ends] for ends in edge_ends(links))
    earlier, later = u[u < v], v[u < v]
    is_shared = np.bincount(earlier, minlength=n) > most_splits
    last_neighbour = np.arange(n)
    np.maximum.at(last_neighbour, earlier, later)
    has_own_mode = ~is_shared[earlier]
    opens = np.r_[earlier[has_own_mode], np.flatnonzero(is_shared)]
    closes = np.r_[later[has_own_mode], last_neighbour[is_shared]]
    return np.cumsum(np.bincount(opens, bits[opens], n) - np.bincount(closes, bits[opens], n))


def _arrange_connected(
    links: sparse.csr_array, bits: np.ndarray, most_splits: int, budget: Budget, keep_order: bool
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The order and the drawing of a connected graph, and whether that drawing is about planar.

    The order is the best of the given, a banded, a depth-first and a spectral one. If the drawing that follows it has
    many crossings, Tutte's drawing may replace both.
    """
    n = len(bits)
    budget.spend(600 * prices.CALL + 60 * links.nnz * prices.GATHER)

    def cost(order: np.ndarray) -> float:
        return float(np.mean(_cut_bits(links, bits, order, most_splits) ** tuning.CUT_EXPONENT))

    def most_modes(order: np.ndarray) -> float:
        return _cut_bits(links, np.ones(n), order, most_splits).max()

    def best_rotation(drawing: np.ndarray) -> np.ndarray:
        steps = tuning.DRAWING_ANGLES
        rotations = (drawing * np.exp(1j * np.pi * (k + _ANGLE_OFFSET) / steps) for k in range(steps))
        return min(rotations, key=lambda rotated: cost(np.argsort(rotated.real)))

    candidates = _quick_orders(links)
    width = min(map(most_modes, candidates))
    can_draw = _pay_for_drawing(links, width, budget)
    if can_draw and not keep_order:
        spectral_order = np.argsort(best_rotation(spectral_drawing(links)).real, kind="stable")
        candidates += [spectral_order, spectral_order[::-1]]
    order = np.arange(n) if keep_order else min(candidates, key=cost)

    position = np.argsort(order)
    slabs = position // max(int(width), tuning.LEAST_SLAB_NODES)
    if not can_draw or slabs.max() + 1 < tuning.LEAST_SLABS:
        return order, position + 1j * position / n, False
    drawing = position + 1j * transverse_positions(links, slabs)
    drawing_genus = genus(links, drawing)
    is_planar = drawing_genus <= tuning.MOST_PLANAR_GENUS
    if is_planar or keep_order or links.nnz >= tuning.TUTTE_MOST_DEGREE * n:
        return order, drawing, is_planar

    tutte = tutte_drawing(links)
    if tutte is not None and genus(links, tutte) < drawing_genus / tuning.TUTTE_GENUS_GAIN:
        tutte = best_rotation(tutte)
        tutte_order = np.argsort(tutte.real, kind="stable")
        # Tutte's drawing squeezes the middle of a long strip to a point, and the order through that part is then poor.
        if most_modes(tutte_order) <= tuning.TUTTE_CUT_RATIO * width + tuning.TUTTE_CUT_SLACK:
            return tutte_order, tutte, True
    return order, drawing, False


def _quick_orders(links: sparse.csr_array) -> list[np.ndarray]:
    """The orders that need no drawing: the given one, a banded one both ways, and near a tree a depth-first one."""
    n, banded = links.shape[0], banded_order(links)
    orders = [np.arange(n), banded, banded[::-1]]
    if links.nnz < tuning.TREE_LIKE_DEGREE * n and np.diff(links.indptr).max() < tuning.DEPTH_FIRST_MOST_DEGREE:
        orders.append(csgraph.depth_first_order(links, int(banded[-1]), return_predecessors=False))
    return orders


def _pay_for_drawing(links: sparse.csr_array, width: float, budget: Budget) -> bool:
    """Whether a graph with ``width`` modes in a cut is worth drawing. If it is, the work of that is spent here."""
    n = links.shape[0]
    factorising = 7 * min(width, n) ** 3 * prices.FACTOR_FLOP  # the Laplacian has a dense block as large as a cut
    work = 3000 * prices.CALL + 2000 * links.nnz * prices.GATHER + factorising
    affordable = work < tuning.DRAWING_SHARE * budget.remaining + tuning.DRAWING_FREE_WORK
    if width <= _RING_WIDTH or links.nnz >= tuning.DRAWING_MOST_DEGREE * n or not affordable:
        return False
    budget.spend(work)
    return True
