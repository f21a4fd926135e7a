"""Fill a layout with a graph's weights, in a given gauge. The result is the transfer matrices that a sweep multiplies.

There are two kinds of gauge. A *mode gauge*, called ``levels``, has a log weight for each state of each mode, and is
added to the log tables. A *column gauge*, called ``gauge``, has a weight for each joint state of each column, and is
multiplied into the finished cores. Each is applied on one side of its cut and undone on the other.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ttz.engines.transfer.gauge import tuning
from ttz.engines.transfer.gauge.halves import EvenSplit
from ttz.engines.transfer.layout.network import Legs
from ttz.engines.transfer.layout.sweep_layout import Layout
from ttz.engines.transfer.proof.tables import LogTables
from ttz.engines.transfer.sweep.blocks import BlockStore, Halved
from ttz.graph.local.messages import Messages
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import finite_peak

_LOG_ZERO = -1e5
"""Stands for the log of zero where logs are added and subtracted."""


class SplitTables(NamedTuple):
    """A graph, and its log ``tables`` after the splits of a layout."""

    graph: FactorGraph
    tables: LogTables
    halved: Halved


def split_tables(graph: FactorGraph, layout: Layout, even: bool = True) -> SplitTables:
    """Build the log tables of a layout, and make its splits.

    With ``even``, pair tables are split by :class:`EvenSplit` where possible. Any other split copies the variable.
    """
    tables = LogTables(graph, layout.network.recipes)
    halved: Halved = {}
    for s, axis in layout.network.splits:
        if even and tables.logs[s].ndim == 3 and len(tables.logs[s]) <= tuning.MOST_SPLIT_STATES:
            tables.level(s)
            split = EvenSplit(tables.logs[s])
            halved[s] = partial(split.pair_marginals, tables.split(s, axis, split.halves()))
        else:
            tables.split(s, axis)
    return SplitTables(graph, tables, halved)


def make_matrices(
    split: SplitTables,
    layout: Layout,
    memory: float,
    levels: np.ndarray | None = None,
    gauge: np.ndarray | None = None,
) -> BlockStore:
    """The transfer matrices, in a store that may use ``memory`` bytes. This changes ``split``, so use that only once.

    ``levels`` is a mode array (see :class:`Legs`), which is added to the logs before each mode and subtracted from
    those after it. ``gauge`` is the column gauge, as ``Matrices`` takes it.
    """
    tables = split.tables
    span = max(_span(logs) for logs in tables.logs)
    if levels is not None or span > tuning.COLD_RANGE:
        legs = layout.legs()
        shifts = np.zeros(len(legs.node_states))
        if levels is not None:
            shifts[legs.before_mode] += levels
            shifts[legs.after_mode] -= levels
            span += 2 * np.abs(levels).max(initial=0.0)
        if span > tuning.COLD_RANGE:
            _align_peaks(tables, legs, shifts, min(span, -_LOG_ZERO))
        for s, stack_shifts in enumerate(legs.by_stack(shifts)):
            for axis, shift in enumerate(stack_shifts):
                if shift.any():
                    tables.shift(s, axis, shift)
    return BlockStore(layout.cells, tables.weights(), split.halved, memory, gauge)


def mode_messages(tables: LogTables, layout: Layout, messages: Messages) -> tuple[np.ndarray, np.ndarray]:
    """Translate ``messages`` on the factor graph into the log messages that reach each mode from before and after it.

    Returns two mode arrays. They are the product-state approximations of the trains on the two sides of each cut.
    """
    network, legs = layout.network, layout.legs()
    leg_messages = np.zeros(len(legs.node_states))
    to_label = legs.by_stack(leg_messages)  # by stack and axis: what each table sends to that label

    # A one-variable table sends itself. Any other sends the sum of the messages of the factors that make it.
    for s, recipe in enumerate(network.recipes):
        if recipe.scopes.shape[1] == 1:
            to_label[s][0][...] = tables.logs[s] - finite_peak(tables.logs[s])
            continue
        for g, rows, axes, places in recipe.sources:
            for sent, axis in zip(to_label[s], axes, strict=True):
                np.add.at(sent.T, places, messages.to_variable[g][axis][rows] / (2 if recipe.half else 1))

    # After a split of stack s, its first halves in stack t send the variable what the whole table did. What the two
    # halves send to the new label between them is found by passing the variables' messages through them.
    for t, (s, axis) in enumerate(network.splits, len(network.recipes)):
        to_table = [np.zeros(sent.shape) for sent in to_label[s]]
        for g, rows, axes, places in network.recipes[s].sources:
            for received, source_axis in zip(to_table, axes, strict=True):
                received[:, places] = messages.to_factor[g][source_axis][rows].T
        to_label[t][0][...] = to_label[s][axis]
        to_label[t][1][...] = np.logaddexp.reduce(tables.logs[t] + to_table[axis][:, None], axis=0)
        if len(to_table) == 2:
            to_label[s][0][...] = np.logaddexp.reduce(tables.logs[s] + to_table[1], axis=1)
    return legs.sums_on_each_side(np.maximum(leg_messages, _LOG_ZERO))


def _span(logs: np.ndarray) -> float:
    """The most by which a finite entry of any table of a stack lies below that table's largest."""
    below = logs - finite_peak(logs, tuple(range(logs.ndim - 1)))
    return -float(below.min(where=below > -np.inf, initial=0.0))


def _align_peaks(tables: LogTables, legs: Legs, shifts: np.ndarray, span: float) -> None:
    """Add to the leg array ``shifts`` until the tables of each block agree on the likely states (max-sum diffusion).

    Weight moves only among the legs of one label in one block, so no block changes. But each table is scaled to a
    largest entry of 1, and a product of cold tables that peak at different states would underflow. ``span`` is about
    the range of a log table.
    """
    is_aligned = [len(axes) <= tuning.MOST_ALIGNED_AXES for axes in legs.shapes]
    takes_part = np.concatenate(
        [np.full(count * size, is_aligned[s]) for s, axes in enumerate(legs.shapes) for count, size in axes]
    )
    legs_at_node = np.maximum(np.bincount(legs.node_states, takes_part), 1)
    offered = np.zeros_like(shifts)  # each table's max-marginals, shared equally among its axes
    shifts_of, offered_by, floor = legs.by_stack(shifts), legs.by_stack(offered), -tuning.ALIGNING_RANGE * span
    for _ in range(tuning.ALIGNING_ROUNDS):
        for s in np.flatnonzero(is_aligned):
            logs, arity = tables.logs[s], len(legs.shapes[s])
            for axis, shift in enumerate(shifts_of[s]):
                logs = logs + shift.reshape(len(shift), *[1] * (arity - axis - 1), -1)
            for axis in range(arity):
                max_marginals = logs.max(axis=tuple(other for other in range(arity) if other != axis))
                offered_by[s][axis][...] = np.maximum(max_marginals - finite_peak(max_marginals), floor) / arity
        mean_offered = np.bincount(legs.node_states, offered) / legs_at_node
        shifts += takes_part * mean_offered[legs.node_states] - offered
