"""The even split of pair tables: two non-negative halves, alike where the coupling is symmetric and attractive.

Up to a weight on each end, a table is ``first @ rest``. For any positive table, ``first`` can be the blur
(1 - b) I + b / d, where b is the square root of the most that leaves ``rest`` non-negative. That is the table's square
root for Ising and Potts couplings. For others, such as a clock model's, the square root is taken if it is positive.
"""

import numpy as np

MAX_STATES = 64
"""Checking a split takes d**3 exponentials, so larger tables keep a plain copy of the state."""

_CONDITION = 16
"""Pair marginals divide by ``first``, so its smallest eigenvalue is kept above its largest over this."""


class EvenSplit:
    """The split of a stack of log tables (d, e, count). A table with zeros gets NaNs, which the proof turns down."""

    def __init__(self, logs: np.ndarray) -> None:
        d = len(logs)
        with np.errstate(all="ignore"):
            self._rows = logs.mean(axis=1, keepdims=True)
            self._columns = (logs - self._rows).max(axis=0)
            self._whole = np.exp(logs - self._rows - self._columns)
            means = self._whole.mean(axis=0)
            most = np.minimum((self._whole.min(axis=0) / means).min(axis=0), 1.0)
            blur = np.minimum(most / (1 + np.sqrt(1 - most)), 1 - 1 / _CONDITION)
            self._first = (1 - blur) * np.eye(d)[:, :, None] + blur / d
            self._rest = (self._whole - blur * means) / (1 - blur)
            if d == logs.shape[1] > 2:
                self._take_roots(logs - self._rows)

    def _take_roots(self, logs: np.ndarray) -> None:
        columns = logs.mean(axis=0)
        coupling = logs - columns
        symmetric = np.abs(coupling - coupling.swapaxes(0, 1)).max(axis=(0, 1)) < 1e-9
        potts = np.ptp(coupling[~np.eye(len(logs), dtype=bool)], axis=0) < 1e-9
        chosen = np.flatnonzero(symmetric & ~potts & (np.ptp(coupling, axis=(0, 1)) < 8))
        whole = np.exp(coupling[..., chosen]).transpose(2, 0, 1)
        values, vectors = np.linalg.eigh(whole)
        roots = np.sqrt(np.maximum(values, values[:, -1:] / _CONDITION**2))
        first = (vectors * roots[:, None]) @ vectors.swapaxes(1, 2)
        rest = np.linalg.solve(first, whole)
        good = (np.minimum(first, rest).min(axis=(1, 2)) > 0) & (values[:, 0] > -1e-9 * values[:, -1])
        for stack, part in ((self._whole, whole), (self._first, first), (self._rest, rest)):
            stack[..., chosen[good]] = part[good].transpose(1, 2, 0)
        self._columns[:, chosen[good]] = columns[:, chosen[good]]

    def halves(self) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            first, second = np.log(self._first) + self._rows, np.log(self._rest) + self._columns
            # A lopsided table would pull the two sides of the cut opposite ways.
            level = (second.max(axis=1) - first.max(axis=0)) / 2
            return first + level, second - level[:, None]

    def pair_marginals(self, closing: np.ndarray) -> np.ndarray:
        """The marginals of the pairs' two variables, from those of the mode and the later variable."""
        gradient = np.linalg.solve(self._first.T, (closing / self._rest).transpose(2, 0, 1))
        return self._whole * gradient.transpose(1, 2, 0)
