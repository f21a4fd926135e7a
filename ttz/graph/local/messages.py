"""Loopy belief propagation in logs, on factors of any arity.

All factors send at once. Inside this module the factor is the last axis of every array, so that sums over a few
states run along long rows. A message is ``-inf`` only where zeros of the tables force it, never by underflow.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget, BudgetError
from ttz.graph.distributions import softmax
from ttz.graph.local.pair_tables import PairTables, pair_tables, setup_cost
from ttz.graph.proof.bounds import total_magnitude
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import finite_peak, state_offsets, state_rows
from ttz.models.mrf import FactorGroup

_CHUNK_ENTRIES = 1 << 15
"""Factors send in chunks whose working arrays have about so many entries, and so stay in the cache."""
_STRIP_ENTRIES = 1 << 20
"""A larger table is summed a strip at a time."""
_COPIED_ENTRIES = 1 << 21
"""Larger stacks are not kept transposed, but copied a chunk at a time in each sweep."""

_SHORT_SWEEP = 0.05
"""A sweep with less work is never cut short."""

_UNDERFLOW = 750.0
"""A weight this many nats below the largest is 0 in float64."""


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
    """The messages after :meth:`MessageNetwork.run`."""
    network = MessageNetwork(graph, budget)
    network.run(max_sweeps, step_tol, damping)
    return network.messages()


def sweep_work(graph: FactorGraph) -> float:
    """Nominal seconds of one sweep in logs. Pair tables with many states take less."""
    wide = (group.tables for group in graph.groups if group.tables.ndim > 2)
    return sum(_work(tables.shape[1:], len(tables)) for tables in wide) + _gather_work(graph)


def _work(shape: tuple[int, ...], count: int) -> float:
    """Of the messages of ``count`` tables. The two halves of the axes take one pass each; the rest is smaller."""
    passes = (2 if len(shape) == 2 else 2.5) * math.prod(shape) * (prices.FUNCTION + 3 * prices.ENTRY)
    states = sum(shape) * (prices.FUNCTION + prices.GATHER + 10 * prices.ENTRY)
    return (30 * len(shape) - 20) * prices.CALL + count * (passes + states)


def _gather_work(graph: FactorGraph) -> float:
    """The work of reading every message once."""
    states = sum(len(group.tables) * sum(group.tables.shape[1:]) for group in graph.groups)
    return 4 * prices.CALL * sum(group.tables.ndim for group in graph.groups) + states * prices.GATHER


def _levelled(logs: np.ndarray) -> np.ndarray:
    return logs - finite_peak(logs)


def _has_moved(old: np.ndarray, new: np.ndarray, step_tol: float) -> np.ndarray:
    return np.abs(new - old) > step_tol * (1 + np.abs(np.maximum(new, old)))


class _Meter:
    """Spends the work of a sweep as it is done, and stops a long one when the budget ends, if there is one."""

    def __init__(self, budget: Budget | None) -> None:
        self._budget, self._done = budget, 0.0

    def spend(self, work: float) -> None:
        if self._budget is None:
            return
        self._budget.spend(work)
        self._done += work
        if self._done > _SHORT_SWEEP and self._budget.exhausted:
            raise BudgetError("the budget ended during a sweep of the messages")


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


class _Chunk:
    """Some factors of one shape. For each axis, ``sent`` has their messages, and ``rows`` the states that get them.

    ``log_scales`` is what :meth:`send` leaves out of each table. ``work`` is the price of renewing the messages.
    """

    def __init__(
        self, tables: np.ndarray, rows: list[np.ndarray], pairs: tuple[PairTables, np.ndarray] | None, copy: bool
    ) -> None:
        count, *shape = tables.shape
        self.rows, self._tables = rows, np.moveaxis(tables, 0, -1)
        self.pairs: PairTables | None = pairs[0] if pairs else None
        self.log_scales: np.ndarray = pairs[1] if pairs else np.zeros(count)
        if self.pairs is None:
            self._tables = np.ascontiguousarray(self._tables) if copy else self._tables
            self.work = _work(tuple(shape), count)
        else:
            self.work = 30 * prices.CALL + count * (self.pairs.factor_work + 4 * sum(shape) * prices.ENTRY)
        self.has_zeros = self.pairs is None and bool(tables.min() == -np.inf)
        self.sent = [_levelled(self._tables)] if len(rows) == 1 else [np.zeros(axis.shape) for axis in rows]

    def send(self, incoming: list[np.ndarray], meter: _Meter) -> list[np.ndarray]:
        """The new log messages. Pair tables overwrite ``incoming``, and first move its largest entries to 0."""
        if self.pairs is None:
            return _send(np.ascontiguousarray(self._tables), incoming, meter)
        messages = []
        for axis, logs in enumerate(reversed(incoming)):
            logs -= finite_peak(logs)
            sums = self.pairs.times(np.exp(logs, out=logs), axis)
            messages.append(np.log(sums, out=sums))
        return messages


def _chunks(group: FactorGroup, offsets: np.ndarray, budget: Budget) -> Iterator[_Chunk]:
    """Pair tables take a quicker form where they can, and where the budget is worth several times its price."""

    def chunk(factors: slice, pairs: tuple[PairTables, np.ndarray] | None) -> _Chunk:
        rows = [state_rows(offsets, scope, d) for scope, d in zip(group.scopes[factors].T, shape, strict=True)]
        return _Chunk(group.tables[factors], rows, pairs, group.tables.size < _COPIED_ENTRIES)

    (count, *shape), (work, memory) = group.tables.shape, setup_cost(group.tables)
    converts = work > 0 and budget.affords(4 * work, memory)
    budget.spend(work * converts)
    short = max(_CHUNK_ENTRIES // math.prod(shape), 1)
    length = max(_CHUNK_ENTRIES // max(shape), 1) if converts else short
    for start in range(0, count, length):
        stop = min(start + length, count)
        if converts and (pairs := pair_tables(group.tables[start:stop])):
            yield chunk(slice(start, stop), pairs)
        else:
            yield from (chunk(slice(first, min(first + short, stop)), None) for first in range(start, stop, short))


class _Sums:
    """The sum of the log messages into each state. ``zeros`` counts those that are ``-inf``, if there are any."""

    def __init__(self, logs: np.ndarray, zeros: np.ndarray | None = None) -> None:
        self.logs, self.zeros = logs, zeros

    def copy(self) -> "_Sums":
        return _Sums(self.logs.copy(), None if self.zeros is None else self.zeros.copy())

    def add(self, chunk: _Chunk, has_zeros: bool) -> None:
        for rows, sent in zip(chunk.rows, chunk.sent, strict=True):
            if has_zeros and (dead := sent == -np.inf).any():
                self.zeros = np.zeros(len(self.logs)) if self.zeros is None else self.zeros
                np.add.at(self.zeros, rows[dead], 1.0)
                sent = np.where(dead, 0.0, sent)
            np.add.at(self.logs, rows.ravel(), sent.ravel())

    def into(self, chunk: _Chunk) -> list[np.ndarray]:
        """For each axis of these factors, what the other factors send to its states."""
        incoming = []
        for rows, sent in zip(chunk.rows, chunk.sent, strict=True):
            logs = self.logs.take(rows, mode="clip")  # the quickest mode; every row is in range
            if self.zeros is None:
                logs -= sent
            else:
                dead = sent == -np.inf
                logs = np.where(self.zeros[rows] > dead, -np.inf, logs - np.where(dead, 0.0, sent))
            incoming.append(logs)
        return incoming


class MessageNetwork:
    """A graph's messages, from uniform ones on."""

    def __init__(self, graph: FactorGraph, budget: Budget) -> None:
        offsets = state_offsets(graph.cardinalities)
        self._budget, self._gather_work = budget, _gather_work(graph)
        self._groups = [list(_chunks(group, offsets, budget)) for group in graph.groups]
        chunks = [chunk for group in self._groups for chunk in group]
        self._senders = [chunk for chunk in chunks if len(chunk.rows) > 1]
        self._has_zeros = any(chunk.has_zeros for chunk in chunks)
        # Around a loop of hard constraints a finite message can fall for ever. On a tree none gets this low.
        self._floor = -(2 * total_magnitude(graph) + offsets[-1] + _UNDERFLOW) if self._has_zeros else -np.inf
        self._unary = _Sums(np.zeros(offsets[-1]))
        for chunk in chunks:
            if len(chunk.rows) == 1:
                self._unary.add(chunk, self._has_zeros)
        self._sums, self.sweeps, self.converged = self._unary, 0, False
        budget.spend(self._gather_work)

    def run(self, max_sweeps: int, step_tol: float, damping: float) -> None:
        """Pass messages until no log message m would move by more than ``step_tol * (1 + |m|)``.

        ``damping`` is the share of the old log message that is kept. The run also ends with the budget.
        """
        with np.errstate(divide="ignore", invalid="ignore", under="ignore"):  # ln 0, and the step from -inf to -inf
            while not self.converged and self.sweeps < max_sweeps and not self._budget.exhausted:
                self.converged = self._sweep(step_tol, damping if self.sweeps else 0.0)
                self.sweeps += 1

    @property
    def log_beliefs(self) -> np.ndarray:
        """The sum of the messages into each state, one variable after another."""
        sums = self._sums
        return sums.logs if sums.zeros is None else np.where(sums.zeros > 0, -np.inf, sums.logs)

    def to_factor(self) -> list[list[np.ndarray]]:
        """That field of :class:`Messages`."""
        self._budget.spend(self._gather_work)
        return [_joined([self._sums.into(chunk) for chunk in group]) for group in self._groups]

    def messages(self) -> Messages:
        self._budget.spend(self._gather_work)
        to_variable = [_joined([chunk.sent for chunk in group]) for group in self._groups]
        return Messages(to_variable, self.to_factor(), self.log_beliefs, self.converged, self.sweeps)

    def factor_terms(self, step_tol: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each group: each factor's mean log weight plus entropy, and whether its messages would still move."""
        for group in self._groups:
            with np.errstate(divide="ignore", invalid="ignore", under="ignore"):
                terms, moving = zip(*(self._terms(chunk, step_tol) for chunk in group), strict=True)
            yield np.concatenate(terms), np.concatenate(moving)

    def _terms(self, chunk: _Chunk, step_tol: float) -> tuple[np.ndarray, np.ndarray]:
        """A factor's belief is its table times the incoming messages, over their sum Z.

        So the two terms add up to ln Z less the means of those log messages, which need only the belief's marginals.
        Where Z = 0 they are ``-inf``.
        """
        incoming, moving = list(map(_levelled, self._sums.into(chunk))), np.zeros(len(chunk.log_scales), dtype=bool)
        outgoing = chunk.send([logs.copy() for logs in incoming], _Meter(None))
        terms = chunk.log_scales + _sum_out(outgoing[0][:, None], incoming[0][:, None], 0, _Meter(None))[0]
        for logs, new, old in zip(incoming, outgoing, chunk.sent, strict=True):
            beliefs = softmax(logs + new)
            terms -= (beliefs * logs).sum(axis=0, where=beliefs != 0)
            moving |= _has_moved(old, self._bounded(chunk, new), step_tol).any(axis=0)
        return terms, moving

    def _bounded(self, chunk: _Chunk, message: np.ndarray) -> np.ndarray:
        """The message with its largest entry at 0, and none below the floor. Pair tables keep theirs in range."""
        if chunk.pairs is not None:
            return message
        new = _levelled(message)
        return np.maximum(new, self._floor, out=new, where=new > -np.inf) if self._has_zeros else new

    def _sweep(self, step_tol: float, damping: float) -> bool:
        """Renew every message once, or as many as the budget pays for; whether all stood still."""
        settled, meter, sums, done = True, _Meter(self._budget), self._unary.copy(), 0
        try:
            for chunk in self._senders:
                for old, message in zip(chunk.sent, chunk.send(self._sums.into(chunk), meter), strict=True):
                    new = self._bounded(chunk, message)
                    settled = settled and _stands_still(old, new, step_tol)
                    if damping:
                        new *= 1 - damping
                        old *= damping
                        old += new
                    else:
                        old[...] = new
                sums.add(chunk, self._has_zeros)
                done += 1
                meter.spend(chunk.work)
        except BudgetError:
            settled = False
            for chunk in self._senders[done:]:
                sums.add(chunk, self._has_zeros)
        self._sums = sums
        self._budget.spend(self._gather_work)
        return settled


def _stands_still(old: np.ndarray, new: np.ndarray, step_tol: float) -> bool:
    """In most sweeps the last state alone shows that it does not, which saves a look at the others."""
    return not (_has_moved(old[-1], new[-1], step_tol).any() or _has_moved(old, new, step_tol).any())


def _joined(chunks: list[list[np.ndarray]]) -> list[np.ndarray]:
    """From the log messages of each chunk and axis to one array for each axis, as :class:`Messages` has them."""
    return [_levelled(np.hstack(axis)).T for axis in zip(*chunks, strict=True)]
