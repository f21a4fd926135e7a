"""The largest log weight by a contraction that adds and maximises: equation (3) of docs/proofs/best-state.md."""

import math
from collections.abc import Callable

import numpy as np

from ttz.core.proof.floats import UNIT, up
from ttz.engines.contraction.proof.steps import Contraction, PairStep
from ttz.engines.contraction.proof.tensors import as_matrices, as_tensor
from ttz.graph.proof.bounds import require_range, table_tops
from ttz.graph.proof.factor_graph import FactorGraph

_CHUNK = 2**15


class Maximisation:
    """A contraction with the tables of a graph. Every tensor holds logs, and has had its largest entry taken off."""

    def __init__(self, graph: FactorGraph, contraction: Contraction) -> None:
        network = contraction.network
        if not network.fits(graph):
            raise ValueError("the contraction was made for a graph with other scopes or state counts")
        require_range(graph)
        self.contraction, self._tables, self._tops = contraction, [], []
        for group in graph.groups:
            tops = table_tops(group.tables)
            self._tops += tops.tolist()
            self._tables += list(
                group.tables - np.nan_to_num(tops, neginf=0.0).reshape(-1, *[1] * group.scopes.shape[1])
            )
        self._tables += [np.zeros(network.states[v]) for (v,) in network.scopes[graph.n_factors :]]

    def leaves(self, number: int) -> dict[int, np.ndarray]:
        """The tables within one slice."""
        parts = {t: self._tables[t][(*index, ...)] for t, index in self.contraction.indices(number).items()}
        return dict(enumerate(self._tables)) | parts

    def of_slice(
        self, number: int, starting: Callable[[PairStep], None], made: Callable[[PairStep, np.ndarray], None]
    ) -> float:
        """Not below the log weight of any state in one slice. ``starting`` may raise, to stop before a step."""
        tensors, peaks = self.leaves(number), list(self._tops)
        for step in self.contraction.steps:
            starting(step)
            tensors[step.result], peak = max_step(step, tensors.pop(step.large), tensors.pop(step.small))
            made(step, tensors[step.result])
            peaks.append(peak)
        return up(math.fsum(peaks))

    def of_all(
        self, starting: Callable[[PairStep], None], made: Callable[[PairStep, np.ndarray], None]
    ) -> tuple[float, int]:
        """Not below the log weight of any state; and the slice that comes nearest."""
        return max((self.of_slice(number, starting, made), number) for number in range(self.contraction.n_slices))


def max_step(step: PairStep, large: np.ndarray, small: np.ndarray) -> tuple[np.ndarray, float]:
    """The largest sums of two tensors with no entry above 0, rounded up, less their maximum; and that maximum."""
    large, small = as_matrices(step, large, small)
    if 8 * step.size > _CHUNK or step.k == 1:
        best = large[:, 0, None, :] + small[:, 0, :, None]
        terms = np.empty_like(best)
        for k in range(1, step.k):
            np.maximum(best, np.add(large[:, k, None, :], small[:, k, :, None], out=terms), out=best)
    else:  # few results of many terms each: let the long axis be the one that NumPy runs along
        best, count = np.full((step.b, step.n, step.m), -np.inf), _CHUNK // step.size
        for k in range(0, step.k, count):
            terms = large[:, k : k + count, None, :] + small[:, k : k + count, :, None]
            np.maximum(best, terms.max(axis=1), out=best)
    best *= 1 - 4 * UNIT
    peak = float(best.max())
    if peak > -math.inf:
        best -= peak
    return as_tensor(step, best), peak
