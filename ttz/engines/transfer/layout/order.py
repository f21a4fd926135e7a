"""The two orders of a sweep over any graph: of the variables, to keep the cut small, and across the cut."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sparse
from scipy.sparse import csgraph

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.transfer.layout.drawing import edge_ends, genus, spectral, transverse, tutte
from ttz.engines.transfer.layout.lattice import product_charts

_SPARSE_DEGREE = 4.6
_DRAWN_DEGREE = 60
_SMALL_COMPONENT = 8


@dataclass(frozen=True)
class Arrangement:
    """``order`` lists the variables. The t-th is drawn at ``drawing[t]``: real along the sweep, imaginary across it.

    On a ``product`` lattice, the variables of one lattice column share a position across.
    ``planar`` says that hardly any edges cross. A variable with more than ``private`` later neighbours carries its
    state in one mode that they all share.
    """

    order: np.ndarray
    drawing: np.ndarray
    product: bool
    planar: bool
    private: int
    cut_bits: float


def arrange(links: sparse.csr_array, bits: np.ndarray, budget: Budget, keep_order: bool, share: bool) -> Arrangement:
    """Find both orders from the graph alone; with ``keep_order``, only the one across.

    Without ``share`` every edge has a mode of its own.
    """
    n = len(bits)
    labels = csgraph.connected_components(links, connection="strong")[1]
    # Where most variables have several later neighbours, sharing about halves the cut.
    private = n if not share else 4 if links.nnz <= _SPARSE_DEGREE * np.count_nonzero(np.diff(links.indptr)) else 1
    sizes, in_planar, product = np.bincount(labels), 0, False
    # Small components are not searched. A variable that comes last in one is in no cut.
    order = np.lexsort((bits * (sizes[labels] <= _SMALL_COMPONENT), labels))
    starts = np.cumsum(sizes) - sizes
    drawing = (np.argsort(order) - starts[labels]) * (1 + 1j / sizes[labels])
    grouped = links[order][:, order] if len(sizes) > 1 else links
    for start, size in zip(starts[sizes > _SMALL_COMPONENT], sizes[sizes > _SMALL_COMPONENT], strict=True):
        if budget.exhausted:
            break
        part = slice(start, start + size)
        members = order[part].copy()
        own = grouped[part, part] if len(sizes) > 1 else links
        if not keep_order and (charts := product_charts(own)):
            layers, across = charts[0]
            local, flat = np.lexsort((across, layers)), False
            drawing[members] = np.argsort(local) + 1j * across / (across.max() + 1)
            private, product = (max(private, 4), True) if len(sizes) == 1 else (private, False)
        else:
            local, drawing[members], flat = _component(own, bits[members], private, budget, keep_order)
        order[part] = members[local]
        in_planar += size * flat
    order = np.arange(n) if keep_order else order
    planar = bool(2 * in_planar > np.count_nonzero(np.diff(links.indptr)))
    return Arrangement(order, drawing[order], product, planar, private, _cuts(links, bits, order, private).max())


def _cuts(links: sparse.csr_array, bits: np.ndarray, order: np.ndarray, private: int) -> np.ndarray:
    """Base-2 log of the number of states at the cut after each variable."""
    n = len(order)
    time = np.empty(n, dtype=np.int64)
    time[order] = np.arange(n)
    u, v = (time[end] for end in edge_ends(links))
    u, v, bits = u[u < v], v[u < v], bits[order]
    shared = np.bincount(u, minlength=n) > private
    last = np.arange(n)
    np.maximum.at(last, u, v)
    opens, closes = np.r_[u[~shared[u]], np.flatnonzero(shared)], np.r_[v[~shared[u]], last[shared]]
    return np.cumsum(np.bincount(opens, bits[opens], n) - np.bincount(closes, bits[opens], n))


def _component(
    links: sparse.csr_array, bits: np.ndarray, private: int, budget: Budget, keep_order: bool
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Order and drawing of a connected graph, the best of several, and whether the drawing is about planar."""
    n = len(bits)
    budget.spend(600 * prices.CALL + 60 * links.nnz * prices.GATHER)

    def cost(order: np.ndarray) -> float:
        return float(np.mean(_cuts(links, bits, order, private) ** 3))

    def turned(drawing: np.ndarray) -> np.ndarray:
        turns = (drawing * np.exp(1j * np.pi * (k + 0.1) / 24) for k in range(24))
        return min(turns, key=lambda turn: cost(np.argsort(turn.real)))

    banded = csgraph.reverse_cuthill_mckee(links, symmetric_mode=True)
    candidates = [np.arange(n), banded, banded[::-1]]
    if links.nnz < 3 * n and np.diff(links.indptr).max() < 1000:  # near a tree, and no hub to make the search slow
        candidates.append(csgraph.depth_first_order(links, int(banded[-1]), return_predecessors=False))
    width = min(_cuts(links, np.ones(n), order, private).max() for order in candidates)
    # Factorising the Laplacian costs about the cube of a separator's size.
    work = 3000 * prices.CALL + 2000 * links.nnz * prices.GATHER + 7 * min(width, n) ** 3 * prices.FACTOR_FLOP
    draw = width > 2 and links.nnz < _DRAWN_DEGREE * n and work < budget.remaining / 5 + 0.05
    budget.spend(work if draw else 0.0)
    if draw and not keep_order:
        best = np.argsort(turned(spectral(links)).real, kind="stable")
        candidates += [best, best[::-1]]
    order = candidates[0] if keep_order else min(candidates, key=cost)
    time = np.argsort(order)
    slabs = time // max(int(width), 4)
    if not draw or slabs.max() < 3:
        return order, time + 1j * time / n, False
    drawing = time + 1j * transverse(links, slabs)
    handles = genus(links, drawing)
    if handles > 2 and links.nnz < 7 * n and not keep_order:
        flat = tutte(links)
        if flat is not None and genus(links, flat) < handles / 4:
            flat = turned(flat)
            by_flat = np.argsort(flat.real, kind="stable")
            # A long strip is drawn with its middle squeezed to a point, where no sweep finds the way.
            if _cuts(links, np.ones(n), by_flat, private).max() <= 1.5 * width + 2:
                return by_flat, flat, True
    return order, drawing, handles <= 2
