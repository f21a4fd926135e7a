"""Coordinates on a lattice with periodic boundaries that is no product of cycles, such as a triangular torus.

The lowest eigenvectors of its Laplacian are plane waves. The nodes that have one phase of such a wave form a straight
line, so two waves give two coordinates.
"""

import numpy as np
import scipy.sparse as sparse

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.transfer.layout import tuning
from ttz.engines.transfer.layout.drawing import LinearSolver, factorised_laplacian

_SUBSPACE = 8
"""The vectors of the inverse iteration. The lowest non-zero eigenvalue of a torus has at most six."""

_SHORTEST_CYCLE = 3
"""A torus has at least so many lines around, and so many nodes on a line."""

_BYTES_PER_FACTOR_ENTRY = 24

_TINY = 1e-100
"""Keeps a divisor above zero."""


def torus_lines(links: sparse.csr_array, budget: Budget) -> list[np.ndarray]:
    """For each of two directions, the number of each node's line, counted around the torus.

    Empty if the phases do not fall into lines, or if the budget is too small.
    """
    n = links.shape[0]
    factor_entries = 8 * n * np.log2(n)
    iterating = 3 * tuning.WAVE_ITERATIONS * _SUBSPACE * factor_entries * prices.ENTRY
    work = 3000 * prices.CALL + iterating + 100 * n**1.5 * prices.FACTOR_FLOP
    needed = tuning.WAVE_WORK_MARGIN * work - tuning.WAVE_FREE_WORK
    if not budget.affords(needed, _BYTES_PER_FACTOR_ENTRY * factor_entries):
        return []
    budget.spend(work)
    laplacian, solve = factorised_laplacian(links)
    first = _lines_of(_plane_wave(laplacian, solve, np.zeros(n, dtype=np.int64)))
    if first is None:
        return []
    second = _lines_of(_plane_wave(laplacian, solve, first))
    return [] if second is None else [first, second]


def folded(lines: np.ndarray, lines_per_layer: int = 1, shift: int = 0) -> np.ndarray:
    """Renumber the ``lines`` around a cycle so that its two halves alternate, and neighbours stay close everywhere.

    Within each half, ``lines_per_layer`` lines get the same number, and the first group has ``shift`` fewer.
    """
    backwards = lines.max() + 1 - lines
    layers = (np.minimum(lines, backwards) + shift) // lines_per_layer
    return 2 * layers - ((lines <= backwards) & (layers > 0))


def _lines_of(wave: np.ndarray) -> np.ndarray | None:
    """Number the clusters of a wave's phases around the circle. None if the phases form no tight clusters."""
    phases = np.angle(wave)
    order = np.argsort(phases)
    gaps = np.diff(phases[order], append=phases[order[0]] + 2 * np.pi)
    ends_line = gaps > gaps.max() / tuning.LINE_GAP_RATIO
    n_lines = ends_line.sum()
    if not _SHORTEST_CYCLE <= n_lines <= len(wave) / _SHORTEST_CYCLE:
        return None
    if gaps[~ends_line].sum() > tuning.MOST_PHASE_SPREAD:
        return None
    lines = np.empty(len(wave), dtype=np.int64)
    lines[order] = (np.cumsum(ends_line) - ends_line) % n_lines
    return lines


def _plane_wave(laplacian: sparse.csc_array, solve: LinearSolver, lines: np.ndarray) -> np.ndarray:
    """The complex plane wave of lowest eigenvalue among those that sum to zero on each of the given ``lines``."""
    n, rng = len(lines), np.random.default_rng(0)
    on_lines = sparse.csr_array((np.bincount(lines)[lines] ** -0.5, (np.arange(n), lines)))

    def without_line_means(vectors: np.ndarray) -> np.ndarray:
        return vectors - on_lines @ (on_lines.T @ vectors)

    basis = rng.standard_normal((n, _SUBSPACE))
    for _ in range(tuning.WAVE_ITERATIONS):
        basis = np.linalg.qr(without_line_means(solve(without_line_means(basis))))[0]
    values, vectors = np.linalg.eigh(basis.T @ (laplacian @ basis))
    lowest = basis @ vectors[:, values < (1 + tuning.WAVE_EIGENVALUE_TOLERANCE) * values[0]]

    # The eigenspace holds mixtures of waves. Only a pure one has the same modulus at every node, so project in turn
    # on the vectors of unit modulus and on the eigenspace.
    waves = basis @ (rng.standard_normal((_SUBSPACE, tuning.WAVE_STARTS, 2)) @ np.array([1, 1j]))
    for _ in range(2 * tuning.WAVE_ITERATIONS):
        waves = lowest @ (lowest.T @ (waves / (np.abs(waves) + _TINY)))
    return waves[:, np.abs(waves).sum(axis=0).argmax()]
