"""Loopy belief propagation in logs, on factors of any arity.

All factors send at once. Inside this module the factor is the last axis of every array, so that sums over a few
states run along long rows. A message is ``-inf`` only where zeros of the tables force it, never by underflow.
"""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.graph.proof.bounds import total_magnitude
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import finite_peak, state_offsets, state_rows

_CHUNK_ENTRIES = 1 << 15
_STRIP_ENTRIES = 1 << 20
_COPIED_ENTRIES = 1 << 21
"""Larger stacks are turned a chunk at a time."""

_SHORT_SWEEP = 0.05
"""A sweep with less work is never cut short."""

_UNDERFLOW = 750.0


@dataclass(frozen=True)
class Messages:
    """Log messages whose largest entry is 0, or which are ``-inf`` throughout where Z = 0.

    ``to_variable[g][axis]`` and ``to_factor[g][axis]`` have shape (factors of group g, states of that axis).
    ``log_beliefs`` is the sum of the messages into each state, one variable after another.
    """

    to_variable: list[list[np.ndarray]]
    to_factor: list[list[np.ndarray]]
    log_beliefs: np.ndarray
    converged: bool
    sweeps: int


def belief_propagation(
    graph: FactorGraph, budget: Budget, *, max_sweeps: int = 1000, step_tol: float = 1e-9, damping: float = 0.5
) -> Messages:
    """Pass messages until no log message m would move by more than ``step_tol * (1 + |m|)``.

    ``damping`` is the share of the old log message that is kept. The run also ends with the budget.
    """
    network = _MessageNetwork(graph)
    budget.spend(network.bookkeeping)
    sweeps, converged = 0, False
    with np.errstate(divide="ignore", invalid="ignore", under="ignore"):  # ln 0, and the step from -inf to -inf
        while not converged and sweeps < max_sweeps and not budget.exhausted:
            converged = network.sweep(budget, step_tol, damping if sweeps else 0.0)
            sweeps += 1
    budget.spend(2 * network.bookkeeping)
    return network.messages(converged, sweeps)


def sweep_work(graph: FactorGraph) -> float:
    """Nominal seconds of one sweep."""
    wide = (group.tables for group in graph.groups if group.tables.ndim > 2)
    return sum(_work(tables.shape[1:], len(tables)) for tables in wide) + _bookkeeping(graph)


def _work(shape: tuple[int, ...], count: int) -> float:
    """Of the messages of ``count`` tables. The two halves of the axes take one pass each; the rest is smaller."""
    passes = (2 if len(shape) == 2 else 2.5) * math.prod(shape) * (prices.FUNCTION + 3 * prices.ENTRY)
    states = sum(shape) * (prices.FUNCTION + prices.GATHER + 10 * prices.ENTRY)
    return (30 * len(shape) - 20) * prices.CALL + count * (passes + states)


def _bookkeeping(graph: FactorGraph) -> float:
    """The work of one look at every message."""
    states = sum(len(group.tables) * sum(group.tables.shape[1:]) for group in graph.groups)
    return 4 * prices.CALL * sum(group.tables.ndim for group in graph.groups) + states * prices.GATHER


def _levelled(logs: np.ndarray) -> np.ndarray:
    return logs - finite_peak(logs)


class _OutOfTime(Exception):
    pass


class _Meter:
    """Spends the work of a sweep as it is done, and stops a long one when the budget ends."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self._done = budget, 0.0

    def spend(self, work: float) -> None:
        self._budget.spend(work)
        self._done += work
        if self._done > _SHORT_SWEEP and self._budget.exhausted:
            raise _OutOfTime


def _send(tables: np.ndarray, incoming: list[np.ndarray], meter: _Meter) -> list[np.ndarray]:
    """From tables (*shape, k), the message to each axis. Summing out half the axes at a time shares the work."""
    if len(incoming) == 1:
        return [tables.reshape(incoming[0].shape)]
    halves = incoming[: len(incoming) // 2], incoming[len(incoming) // 2 :]
    first, second = (reduce(lambda a, b: (a[:, None] + b).reshape(-1, b.shape[1]), half) for half in halves)
    matrix = tables.reshape(len(first), len(second), -1)
    ours, theirs = _sum_out(matrix, second, 1, meter), _sum_out(matrix, first[:, None], 0, meter)
    return _send(ours, halves[0], meter) + _send(theirs, halves[1], meter)


def _sum_out(matrix: np.ndarray, logs: np.ndarray, axis: int, meter: _Meter) -> np.ndarray:
    """ln sum exp(``matrix + logs``) over axis 0 or 1. One huge table is taken a strip at a time."""
    if matrix.size > _STRIP_ENTRIES and matrix.shape[1 - axis] > 1:
        strips = []
        for strip in np.array_split(matrix, min(matrix.size // _STRIP_ENTRIES + 1, matrix.shape[1 - axis]), 1 - axis):
            strips.append(_sum_out(strip, logs, axis, meter))
            meter.spend(0.0)
        return np.concatenate(strips)
    joint = matrix + logs
    peak = finite_peak(joint, axis)
    joint -= peak
    return np.log(np.exp(joint, out=joint).sum(axis=axis)) + peak.squeeze(axis)


class _MessageNetwork:
    """The messages to the variables, and their sums on each state with the zeros counted apart."""

    def __init__(self, graph: FactorGraph) -> None:
        offsets = state_offsets(graph.cardinalities)
        self.n_states, self.bookkeeping = int(offsets[-1]), _bookkeeping(graph)
        views = (np.moveaxis(group.tables, 0, -1) for group in graph.groups)
        self.tables = [np.ascontiguousarray(view) if view.size < _COPIED_ENTRIES else view for view in views]
        self.rows = [
            [state_rows(offsets, scope, d) for scope, d in zip(group.scopes.T, group.tables.shape[1:], strict=True)]
            for group in graph.groups
        ]
        self.sent = [
            [_levelled(tables)] if len(rows) == 1 else [np.zeros(axis.shape) for axis in rows]
            for tables, rows in zip(self.tables, self.rows, strict=True)
        ]
        self.has_zeros = any(group.tables.min() == -np.inf for group in graph.groups)
        # Around a loop of hard constraints a finite message can fall for ever. On a tree none gets this low.
        self.floor = -(2 * total_magnitude(graph) + self.n_states + _UNDERFLOW) if self.has_zeros else -np.inf
        self._add_up()

    def _add_up(self) -> None:
        self.total = np.zeros(self.n_states)
        self.zeros = np.zeros(self.n_states if self.has_zeros else 0)
        for group_rows, group_sent in zip(self.rows, self.sent, strict=True):
            for rows, sent in zip(group_rows, group_sent, strict=True):
                if self.has_zeros and (dead := sent == -np.inf).any():
                    np.add.at(self.zeros, rows[dead], 1.0)
                    sent = np.where(dead, 0.0, sent)
                np.add.at(self.total, rows.ravel(), sent.ravel())
        self._any_dead = bool(self.zeros.any())

    def _cavity(self, rows: np.ndarray, sent: np.ndarray) -> np.ndarray:
        """What the other factors send to these states."""
        if not self._any_dead:
            return self.total[rows] - sent
        dead = sent == -np.inf
        return np.where(self.zeros[rows] > dead, -np.inf, self.total[rows] - np.where(dead, 0.0, sent))

    def sweep(self, budget: Budget, step_tol: float, damping: float) -> bool:
        """Renew every message once, or as many as the budget pays for; whether all stood still."""
        settled, meter = True, _Meter(budget)
        try:
            for tables, rows, sent in zip(self.tables, self.rows, self.sent, strict=True):
                length = max(_CHUNK_ENTRIES * tables.shape[-1] // tables.size, 1)
                for start in range(0, tables.shape[-1] * (len(rows) > 1), length):
                    part = np.s_[..., start : start + length]
                    incoming = [self._cavity(r[part], s[part]) for r, s in zip(rows, sent, strict=True)]
                    messages = _send(np.ascontiguousarray(tables[part]), incoming, meter)
                    for old, new in zip((s[part] for s in sent), map(_levelled, messages), strict=True):
                        if self.has_zeros:
                            np.maximum(new, self.floor, out=new, where=new > -np.inf)
                        settled = settled and not (np.abs(new - old) > step_tol * (1 - np.maximum(new, old))).any()
                        old[...] = damping * old + (1 - damping) * new if damping else new
                    meter.spend(_work(tables.shape[:-1], incoming[0].shape[1]))
        except _OutOfTime:
            settled = False
        self._add_up()
        budget.spend(self.bookkeeping)
        return settled

    def messages(self, converged: bool, sweeps: int) -> Messages:
        to_factor = [
            [_levelled(self._cavity(r, s)).T for r, s in zip(rows, sent, strict=True)]
            for rows, sent in zip(self.rows, self.sent, strict=True)
        ]
        log_beliefs = np.where(self.zeros > 0, -np.inf, self.total) if self.has_zeros else self.total
        to_variable = [[_levelled(s).T for s in sent] for sent in self.sent]
        return Messages(to_variable, to_factor, log_beliefs, converged, sweeps)
