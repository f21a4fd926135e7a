"""Split a pair table evenly: into two non-negative halves that are alike if the coupling is symmetric and attractive.

This is the usual trick of giving the square root of a bond's Boltzmann matrix to each of its ends. It makes the trains
on the two sides of a cut alike. ``LogTables.split`` checks the halves, so no bound rests on them.

Up to a weight on each state of each end, a table is ``first @ second``. For any positive table with d rows, ``first``
can be (1 - b) I + b / d. The mixing b is chosen so that ``first @ first`` is the strongest such mixing that could be
taken out of the table and leave it non-negative. For Ising and Potts couplings that is the table's square root. For
other symmetric tables, such as a clock model's, the matrix square root is used if its entries are positive.
"""

import numpy as np

from ttz.engines.transfer.gauge import tuning

_TOLERANCE = 1e-9
"""Logs that differ by less count as equal, and so does an eigenvalue that is negative by this share of the largest."""


class EvenSplit:
    """The split of a stack of log tables, of shape (d, e, count).

    A table with zeros gets halves with NaNs, which ``LogTables.split`` turns down.
    """

    def __init__(self, logs: np.ndarray) -> None:
        d = len(logs)
        with np.errstate(all="ignore"):
            # exp(logs) is exp(row logs) * coupling * exp(column logs), and the coupling is first @ second.
            self._row_logs = logs.mean(axis=1, keepdims=True)
            self._column_logs = (logs - self._row_logs).max(axis=0)
            self._coupling = np.exp(logs - self._row_logs - self._column_logs)
            means = self._coupling.mean(axis=0)
            most_mixing = np.minimum((self._coupling.min(axis=0) / means).min(axis=0), 1.0)
            mixing = most_mixing / (1 + np.sqrt(1 - most_mixing))  # (1 - mixing)**2 = 1 - most_mixing
            mixing = np.minimum(mixing, 1 - 1 / tuning.MOST_CONDITION)
            self._first = (1 - mixing) * np.eye(d)[:, :, None] + mixing / d
            self._second = (self._coupling - mixing * means) / (1 - mixing)
            self._mixing, self._rooted = mixing, np.zeros(len(mixing), dtype=bool)
            if d == logs.shape[1] > 2:
                self._use_square_roots(logs - self._row_logs)

    def _use_square_roots(self, logs: np.ndarray) -> None:
        """Replace the halves of the symmetric tables whose square root is positive. ``logs`` lacks the row logs."""
        column_logs = logs.mean(axis=0)
        logs = logs - column_logs
        is_symmetric = np.abs(logs - logs.swapaxes(0, 1)).max(axis=(0, 1)) < _TOLERANCE
        is_potts = np.ptp(logs[~np.eye(len(logs), dtype=bool)], axis=0) < _TOLERANCE
        tried = np.flatnonzero(is_symmetric & ~is_potts & (np.ptp(logs, axis=(0, 1)) < tuning.MOST_ROOT_RANGE))
        if not len(tried):
            return
        coupling = np.exp(logs[..., tried]).transpose(2, 0, 1)
        values, vectors = np.linalg.eigh(coupling)
        roots = np.sqrt(np.maximum(values, values[:, -1:] / tuning.MOST_CONDITION**2))
        first = (vectors * roots[:, None]) @ vectors.swapaxes(1, 2)
        second = np.linalg.solve(first, coupling)
        good = (np.minimum(first, second).min(axis=(1, 2)) > 0) & (values[:, 0] > -_TOLERANCE * values[:, -1])
        for stack, found in ((self._coupling, coupling), (self._first, first), (self._second, second)):
            stack[..., tried[good]] = found[good].transpose(1, 2, 0)
        self._column_logs[:, tried[good]] = column_logs[:, tried[good]]
        self._rooted[tried[good]] = True

    def halves(self) -> tuple[np.ndarray, np.ndarray]:
        """The logs of the two halves, of shapes (d, d, count) and (d, e, count). The axis between them is the mode."""
        with np.errstate(all="ignore"):
            first, second = np.log(self._first) + self._row_logs, np.log(self._second) + self._column_logs
            # Give each state of the mode the same largest weight in both halves, so that neither side favours it.
            shift = (second.max(axis=1) - first.max(axis=0)) / 2
            return first + shift, second - shift[:, None]

    def pair_marginals(self, used: np.ndarray, closing: np.ndarray) -> np.ndarray:
        """The joint marginals of each table's two variables, from ``closing``: those of its second half's two labels.

        The marginals of a table are its entries times the derivative of ln Z by them, which the chain rule gives. Where
        the halves were not ``used``, they are ``closing`` itself.
        """
        with np.errstate(all="ignore"):
            outside = closing / self._second
            derivative = (outside - self._mixing * outside.mean(axis=0)) / (1 - self._mixing)
            if (rooted := self._rooted & used).any():
                solved = np.linalg.solve(self._first[..., rooted].T, outside[..., rooted].transpose(2, 0, 1))
                derivative[..., rooted] = solved.transpose(1, 2, 0)
            return np.where(used, self._coupling * derivative, closing)
