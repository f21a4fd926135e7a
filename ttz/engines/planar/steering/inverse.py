"""Selected entries of the inverse of a factorised skew-symmetric matrix, in floats and without a proof."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dtrtri

from ttz.engines.planar.proof.elimination import Factorisation


@np.errstate(all="ignore")
def inverse_at(
    found: Factorisation, places: np.ndarray, before_front: Callable[[int, int], None], noise: float
) -> np.ndarray:
    """The inverse of K = U D U^T at the ``places`` of K's entries, by Takahashi's recursion from the last front.

    An entry is read in the front that eliminates the first of its two unknowns, since that holds the other too.
    ``before_front`` is told the size and the number of pivots of each front, and may raise an error. Each entry of U
    is first moved at random by up to the share ``noise``.
    """
    fronts, one, rng = found.fronts, found.numbers.one, np.random.default_rng(0)
    pivots = np.array([pivot / one for pivot in found.pivots])
    turns = np.argsort(found.eliminated)[places]
    places = np.concatenate([front.unknowns[: len(front.rows)] for front in fronts])[turns]
    stops = np.cumsum([len(front.rows) for front in fronts])
    by_turn = np.argsort(turns.min(axis=1))
    read_in = np.split(by_turn, turns.min(axis=1)[by_turn].searchsorted(stops[:-1]))

    entries, position = np.empty(len(places)), np.empty(stops[-1], np.int64)
    passed_down: dict[int, np.ndarray] = {}
    for k, (unknowns, rows, children) in reversed(list(enumerate(fronts))):
        before_front(len(unknowns), len(rows))
        own_pivots = pivots[(stops[k] - len(rows)) // 2 : stops[k] // 2]
        moved = rows + rows * rng.uniform(-noise, noise, rows.shape) if noise else rows
        inverse = _on_front(moved, own_pivots, passed_down.pop(k, np.zeros((0, 0))))
        position[unknowns] = np.arange(len(unknowns))
        entries[read_in[k]] = inverse[*position[places[read_in[k]].T]]
        for child, at in children:
            passed_down[child] = inverse.take(at, 0).take(at, 1)
    return entries


def _on_front(rows: np.ndarray, pivots: np.ndarray, later: np.ndarray) -> np.ndarray:
    """The inverse on all of a front's unknowns, given its block on those that are eliminated ``later``."""
    count, size = rows.shape
    if not count:
        return later
    top = dtrtri(rows[:, :count].T, lower=1, unitdiag=1)[0]
    bottom = -(rows[:, count:].T @ top)
    inverse = np.empty((size, size))
    inverse[count:, count:] = later
    inverse[count:, :count] = mixed = later @ bottom
    inverse[:count, count:] = -mixed.T
    half = top[1::2].T @ (top[0::2] / pivots[:, None]) + bottom.T @ mixed / 2
    inverse[:count, :count] = half - half.T
    return inverse
