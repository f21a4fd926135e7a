"""Fill a plan with a graph's numbers, in a gauge given as a log weight on each state of each mode."""

from typing import NamedTuple

import numpy as np

from ttz.engines.transfer.gauge.halves import MAX_STATES, EvenSplit
from ttz.engines.transfer.layout.network import Legs
from ttz.engines.transfer.layout.plan import SweepPlan
from ttz.engines.transfer.proof.tables import LogTables
from ttz.engines.transfer.sweep.blocks import BlockStore
from ttz.graph.local.messages import Messages
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import finite_peak

_COLD_RANGE = 30.0
"""Where a table spans more nats than this, the tables of each block are centred."""

_CENTRING_ROUNDS = 6
_CENTRED_AXES = 8
"""Each round passes twice over a table for each of its axes, so wider ones are left as they are."""

_FLOOR = -1e5
"""Stands for the log of zero where logs are added and subtracted."""


class SplitTables(NamedTuple):
    """A graph's stacks, and for those that were offered even halves, which tables took them."""

    graph: FactorGraph
    tables: LogTables
    halved: dict[int, np.ndarray]


def split_tables(graph: FactorGraph, plan: SweepPlan, even: bool = True) -> SplitTables:
    """Split pair tables ``even``-ly, or copy a state."""
    tables, halved = LogTables(graph, plan.network.recipes), {}
    for s, axis in plan.network.splits:
        if even and tables.logs[s].ndim == 3 and len(tables.logs[s]) <= MAX_STATES:
            tables.level(s)
            halved[s] = tables.split(s, axis, EvenSplit(tables.logs[s]).halves())
        else:
            tables.split(s, axis)
    return SplitTables(graph, tables, halved)


def make_matrices(
    split: SplitTables,
    plan: SweepPlan,
    memory: float,
    levels: np.ndarray | None = None,
    gauge: np.ndarray | None = None,
) -> BlockStore:
    """Apply both kinds of gauge, which uses up the ``split`` tables. See ``Matrices`` for one.

    ``levels``, laid out by ``plan.mode_offsets``, is added to the logs before each mode and taken from those after it.
    """
    network, (_, tables, halved) = plan.network, split
    span = max(_span(logs) for logs in tables.logs)
    if levels is not None or span > _COLD_RANGE:
        legs = network.legs
        shifts = np.zeros(len(legs.knot_states))
        if levels is not None:
            shifts[legs.early] += levels
            shifts[legs.late] -= levels
            span += 2 * np.abs(levels).max(initial=0.0)
        if span > _COLD_RANGE:
            _centre(tables, legs, shifts, min(span, -_FLOOR))
        for s, own in enumerate(legs.by_stack(shifts)):
            for axis, shift in enumerate(own):
                if shift.any():
                    tables.shift(s, axis, shift)
    return BlockStore(plan.layout, tables.weights(), halved, memory, gauge)


def mode_messages(tables: LogTables, plan: SweepPlan, messages: Messages) -> tuple[np.ndarray, np.ndarray]:
    """The log messages into each state of each mode from before it and from after it, laid out like ``levels``."""
    network, legs = plan.network, plan.network.legs
    sent = np.zeros(len(legs.knot_states))
    to_label = legs.by_stack(sent)
    for s, recipe in enumerate(network.recipes):
        if recipe.scopes.shape[1] == 1:
            to_label[s][0][...] = tables.logs[s] - finite_peak(tables.logs[s])
            continue
        for g, rows, axes, places in recipe.sources:
            for own, axis in zip(to_label[s], axes, strict=True):
                np.add.at(own.T, places, messages.to_variable[g][axis][rows] / (1 + recipe.half))
    for t, (s, axis) in enumerate(network.splits, len(network.recipes)):
        to_table = [np.zeros(own.shape) for own in to_label[s]]
        for g, rows, axes, places in network.recipes[s].sources:
            for own, source in zip(to_table, axes, strict=True):
                own[:, places] = messages.to_factor[g][source][rows].T
        to_label[t][0][...] = to_label[s][axis]
        to_label[t][1][...] = np.logaddexp.reduce(tables.logs[t] + to_table[axis][:, None], axis=0)
        if len(to_table) == 2:
            to_label[s][0][...] = np.logaddexp.reduce(tables.logs[s] + to_table[1], axis=1)
    return legs.on_each_side(np.maximum(sent, _FLOOR))


def _span(logs: np.ndarray) -> float:
    """The most by which a finite entry of a table lies below that table's largest."""
    below = logs - finite_peak(logs, tuple(range(logs.ndim - 1)))
    return -float(below.min(where=below > -np.inf, initial=0.0))


def _centre(tables: LogTables, legs: Legs, shifts: np.ndarray, span: float) -> None:
    """Move weight among the legs of each knot until they agree on which states are likely (max-sum diffusion).

    No block changes. But each table is scaled to a largest entry of 1, and a product of cold tables that peak at
    different states would underflow.
    """
    best = np.zeros_like(shifts)
    movable = np.concatenate([np.full(count * d, len(own) <= _CENTRED_AXES) for own in legs.shapes for count, d in own])
    counts = np.maximum(np.bincount(legs.knot_states, movable), 1)
    for _ in range(_CENTRING_ROUNDS):
        for logs, own, found in zip(tables.logs, legs.by_stack(shifts), legs.by_stack(best), strict=True):
            values, axes = logs, range(len(own) if len(own) <= _CENTRED_AXES else 0)
            for axis in axes:
                values = values + own[axis].reshape(len(own[axis]), *[1] * (len(own) - axis - 1), -1)
            for axis in axes:
                peaks = values.max(axis=tuple(other for other in axes if other != axis))
                found[axis][...] = np.maximum(peaks - finite_peak(peaks), -4 * span) / len(own)
        shifts += movable * (np.bincount(legs.knot_states, best) / counts)[legs.knot_states] - best
