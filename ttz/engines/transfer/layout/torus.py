"""Charts of a lattice without a boundary. Its smoothest functions are plane waves, whose phases are coordinates."""

import numpy as np
import scipy.sparse as sparse

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.transfer.layout.drawing import Solver, factorised_laplacian

_BASIS = 8
"""A torus has at most six smoothest waves."""

_ROUNDS = 24
_STARTS = 12


def torus_coordinates(links: sparse.csr_array, budget: Budget) -> list[np.ndarray]:
    """Two coordinates, each counting the lines of nodes round the torus; none if the phases form no such lines."""
    n = links.shape[0]
    factor_entries = 8 * n * np.log2(n)
    work = 3000 * prices.CALL + 3 * _ROUNDS * _BASIS * factor_entries * prices.ENTRY + 100 * n**1.5 * prices.FACTOR_FLOP
    if not budget.affords(3 * work - 0.2, 24 * factor_entries):
        return []
    budget.spend(work)
    laplacian, solve = factorised_laplacian(links)
    found = [np.zeros(n, dtype=np.int64)]
    for _ in range(2):
        phases = np.angle(_plane_wave(laplacian, solve, found[-1]))
        order = np.argsort(phases)
        gaps = np.diff(phases[order], append=phases[order[0]] + 2 * np.pi)
        steps = gaps > gaps.max() / 5
        if not 3 <= steps.sum() <= n / 3 or gaps[~steps].sum() > 1:
            return []
        lines = np.empty(n, dtype=np.int64)
        lines[order] = (np.cumsum(steps) - steps) % steps.sum()
        found.append(lines)
    return found[1:]


def folded(lines: np.ndarray, thickness: int = 1, shift: int = 0) -> np.ndarray:
    """Number the lines round a cycle, ``thickness`` at a time, so that its two halves take turns."""
    back = lines.max() + 1 - lines
    levels = (np.minimum(lines, back) + shift) // thickness
    return 2 * levels - ((lines <= back) & (levels > 0))


def _plane_wave(laplacian: sparse.csc_array, solve: Solver, lines: np.ndarray) -> np.ndarray:
    """The smoothest wave that is not constant on each of ``lines``."""
    n, rng = len(lines), np.random.default_rng(0)
    member = sparse.csr_array((np.bincount(lines)[lines] ** -0.5, (np.arange(n), lines)))
    modes = rng.standard_normal((n, _BASIS))
    for _ in range(_ROUNDS):
        modes = solve(modes - member @ (member.T @ modes))
        modes = np.linalg.qr(modes - member @ (member.T @ modes))[0]
    values, vectors = np.linalg.eigh(modes.T @ (laplacian @ modes))
    smoothest = modes @ vectors[:, values < 1.001 * values[0]]
    # Of the mixtures of equally smooth waves, only the pure ones have the same size everywhere.
    waves = modes @ (rng.standard_normal((_BASIS, _STARTS, 2)) @ np.array([1, 1j]))
    for _ in range(2 * _ROUNDS):
        waves = smoothest @ (smoothest.T @ (waves / (np.abs(waves) + 1e-100)))
    return waves[:, np.abs(waves).sum(axis=0).argmax()]
