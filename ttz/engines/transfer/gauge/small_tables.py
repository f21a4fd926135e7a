"""Belief propagation for a gauge, as one compiled loop over small tables.

On a few hundred tables, the messages of ``ttz.graph.local.messages`` spend their time in NumPy's calls. A gauge needs
few digits and no exact zeros, so these are plain weights with a floor. All factors send at once here too, so that the
messages keep every symmetry of the model.
"""

import math

import numpy as np

from ttz.core.budget import Budget
from ttz.graph.local.messages import Messages, sweep_work
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import finite_peak, state_offsets
from ttz.models.mrf import FactorGroup
from ttz.tt.proof.loops import compilable, loop

_MOST_ENTRIES = 64
"""On larger tables NumPy is as fast."""

_FLOOR = 1e-30
"""The least entry of a message, whose largest is 1."""


def has_small_tables(graph: FactorGraph) -> bool:
    return all(group.tables[0].size <= _MOST_ENTRIES for group in graph.groups)


class _Group:
    """The factors of one shape, on the last axis. A factor's messages lie one after another, between their ``ends``.

    ``places[e, axis]`` is the message entry that table entry e meets on that axis, and ``rows`` has the states that get
    the messages.
    """

    def __init__(self, group: FactorGroup, offsets: np.ndarray) -> None:
        count, *shape = group.tables.shape
        logs = np.ascontiguousarray(group.tables.reshape(count, -1).T)
        self.weights = np.exp(logs - finite_peak(logs))
        self.ends = state_offsets(np.array(shape))
        self.places = np.indices(shape).reshape(len(shape), -1).T + self.ends[:-1]
        axes = np.arange(len(shape)).repeat(shape)
        self.rows = offsets[group.scopes.T[axes]] + (np.arange(len(axes)) - self.ends[axes])[:, None]
        self.sent = np.ones(self.rows.shape)

    def by_axis(self, logs: np.ndarray) -> list[np.ndarray]:
        parts = (logs[start:stop] for start, stop in zip(self.ends, self.ends[1:], strict=False))
        return [(part - part.max(axis=0)).T for part in parts]


def small_table_messages(graph: FactorGraph, budget: Budget, sweeps: int, step_tol: float, damping: float) -> Messages:
    """As ``belief_propagation``, until no weight moves by ``step_tol``. It needs ``compiled_loops``."""
    offsets, work = state_offsets(graph.cardinalities), sweep_work(graph)
    groups, unary = [], np.ones(offsets[-1])
    for group in graph.groups:
        groups.append(own := _Group(group, offsets))
        if len(own.ends) == 2:
            own.sent = np.maximum(own.weights, _FLOOR)
            np.multiply.at(unary, own.rows, own.sent)
    beliefs, done, step = unary, 0, math.inf
    while done < sweeps and step > step_tol and not budget.exhausted:
        old, beliefs, step = beliefs, unary.copy(), 0.0
        for own in groups:
            if len(own.ends) > 2:
                arrays = own.weights, own.places, own.ends, own.rows, own.sent
                step = max(step, _renew(*arrays, old, beliefs, damping if done else 0.0))
        done += 1
        budget.spend(work)
    logs, sent = np.log(np.maximum(beliefs, 1e-300)), [np.log(own.sent) for own in groups]
    to_factor = [own.by_axis(logs[own.rows] - each) for own, each in zip(groups, sent, strict=True)]
    return Messages(list(map(_Group.by_axis, groups, sent)), to_factor, logs, step <= step_tol, done)


@loop()
def _renew(
    weights: np.ndarray,
    places: np.ndarray,
    ends: np.ndarray,
    rows: np.ndarray,
    sent: np.ndarray,
    beliefs: np.ndarray,
    next_beliefs: np.ndarray,
    damping: float,
) -> float:
    """Overwrite ``sent``, and multiply it into ``next_beliefs``. Returns the most by which an entry has moved."""
    count = sent.shape[1]
    incoming, new, terms = np.empty(sent.shape), np.zeros(sent.shape), np.empty(count)
    for j in range(len(sent)):
        for f in range(count):
            incoming[j, f] = beliefs[rows[j, f]] / sent[j, f]
    _level(incoming, ends)
    for e in range(len(weights)):
        for f in range(count):
            terms[f] = weights[e, f]
        for j in places[e]:
            for f in range(count):
                terms[f] *= incoming[j, f]
        for j in places[e]:
            for f in range(count):
                new[j, f] += terms[f]
    new /= incoming
    _level(new, ends)
    step = 0.0
    for j in range(len(sent)):
        for f in range(count):
            step = max(step, abs(new[j, f] - sent[j, f]))
            sent[j, f] = damping * sent[j, f] + (1 - damping) * new[j, f]
            next_beliefs[rows[j, f]] *= sent[j, f]
    return step


@compilable
def _level(messages: np.ndarray, ends: np.ndarray) -> None:
    """Scale each message to a largest entry of 1, and raise it to the floor."""
    count = messages.shape[1]
    for axis in range(len(ends) - 1):
        peaks = np.full(count, 1e-300)
        for j in range(ends[axis], ends[axis + 1]):
            for f in range(count):
                peaks[f] = max(peaks[f], messages[j, f])
        for j in range(ends[axis], ends[axis + 1]):
            for f in range(count):
                messages[j, f] = max(messages[j, f] / peaks[f], _FLOOR)
