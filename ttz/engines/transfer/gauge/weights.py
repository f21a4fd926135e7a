"""Compute gauges: weights on the modes that change nothing in Z, but decide what truncation keeps.

With L and R the trains on the two sides of a cut, a truncation error there reaches Z magnified by up to
||L|| ||R|| / <L, R>. That *mismatch* is 1 when the two are alike, and huge in a cold model whose two sides prefer
different states. A gauge multiplies L by weights and divides R by them, so as to make them alike. :func:`message_gauge`
finds the weights from local messages, before any sweep, and :func:`balanced` from the trains of a sweep each way.
"""

import math

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.transfer.gauge import tuning
from ttz.engines.transfer.gauge.fill import SplitTables, make_matrices, mode_messages, split_tables
from ttz.engines.transfer.gauge.small_tables import has_small_tables, small_table_messages
from ttz.engines.transfer.layout.sweep_layout import Layout
from ttz.engines.transfer.proof.matrices import GAUGE_BITS
from ttz.engines.transfer.proof.train import Train
from ttz.engines.transfer.sweep.blocks import BlockStore
from ttz.engines.transfer.sweep.passes import Pass
from ttz.engines.transfer.sweep.trains import closed, rank_of
from ttz.engines.transfer.sweep.two_way import facing_trains
from ttz.graph.local.messages import Messages, belief_propagation
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.tt.proof.loops import are_loops_compiled

_FLAT = 1e-9
"""Log messages that all lie this close to their peak are uniform, and give no gauge."""

_ROUNDING_ERROR = 1e-13
"""About the relative error of a train that was not truncated at all."""

_TINY = 1e-300
"""Keeps a divisor above zero."""


def plain_matrices(graph: FactorGraph, layout: Layout, budget: Budget, gauge: str) -> BlockStore:
    """The transfer matrices in one of the gauges that need no search: ``"none"``, ``"even"`` or ``"bp"``."""
    if gauge == "bp":
        return bp_matrices(graph, layout, budget, tuning.BP_ITERATIONS, tuning.BP_MOST_LEVEL, tuning.BP_LOOSE_TOLERANCE)
    return fill_matrices(split_tables(graph, layout, even=gauge != "none"), layout, budget)


def fill_matrices(
    split: SplitTables,
    layout: Layout,
    budget: Budget,
    levels: np.ndarray | None = None,
    gauge: np.ndarray | None = None,
) -> BlockStore:
    """The transfer matrices of :func:`make_matrices`, with :func:`fill_work` spent from the budget."""
    budget.spend(fill_work(split.graph, layout))
    return make_matrices(split, layout, budget.memory, levels, gauge)


def fill_work(graph: FactorGraph, layout: Layout) -> float:
    """The nominal seconds of splitting a graph's tables and building its transfer matrices once."""
    entries = sum(group.tables.size for group in graph.groups)
    return (
        layout.build_work + 100 * prices.CALL * len(graph.groups) + entries * (4 * prices.FUNCTION + 60 * prices.ENTRY)
    )


def bp_matrices(
    graph: FactorGraph, layout: Layout, budget: Budget, sweeps: int, cap: float, step_tol: float | None = None
) -> BlockStore:
    """The transfer matrices in the gauge that :func:`message_gauge` makes, with ``cap``, from belief propagation.

    That runs for up to ``sweeps`` iterations, or until its messages move by less than ``step_tol``, which by default is
    ``tuning.BP_TOLERANCE``. If they are uniform, only the even splits are applied.
    """
    messages = None
    if layout.cut_bits:
        tolerance = tuning.BP_TOLERANCE if step_tol is None else step_tol
        with budget.at_most(tuning.BP_SHARE * budget.remaining):
            if are_loops_compiled() and cap <= tuning.BP_MOST_LEVEL and has_small_tables(graph):
                messages = small_table_messages(graph, budget, sweeps, tolerance, tuning.BP_DAMPING)
            else:
                messages = belief_propagation(
                    graph, budget, max_sweeps=sweeps, step_tol=tolerance, damping=tuning.BP_DAMPING
                )
    split = split_tables(graph, layout)
    if messages and messages.sweeps and any(sent.min() < -_FLAT for group in messages.to_variable for sent in group):
        return fill_matrices(split, layout, budget, message_gauge(split, layout, messages, cap))
    return fill_matrices(split, layout, budget)


def message_gauge(split: SplitTables, layout: Layout, messages: Messages, cap: float) -> np.ndarray:
    """The log weight on each state of each mode that makes the messages from its two sides equal.

    It is half the difference of their logs. Each is first raised to within ``2 * cap`` of its peak, so that no weight
    is above ``cap`` in size. The result is the ``levels`` of :func:`make_matrices`.
    """
    offsets = layout.legs().mode_offsets
    starts, counts = offsets[:-1], np.diff(offsets)
    before, after = (
        np.maximum(side - np.repeat(np.maximum.reduceat(side, starts), counts), -2 * cap)
        for side in mode_messages(split.tables, layout, messages)
    )
    return (after - before) / 2


def balance_work(layout: Layout, rank: int) -> float:
    """The nominal seconds of :func:`balanced` on trains of this rank, if every cut needs balancing."""
    states, rank = layout.cells.shapes[:, 2], min(rank, layout.full_rank)
    flops = 6 * rank**3 * float(states[states > 1].sum())
    one_round_of_one_train = 20 * prices.CALL * np.count_nonzero(states > 1) + flops * prices.FACTOR_FLOP
    return 2 * (tuning.BALANCING_ROUNDS + 1) * one_round_of_one_train


def balanced(found: Pass, budget: Budget, negligible_share: float = 0.0) -> tuple[np.ndarray, float]:
    """The column gauge w that minimises ||L w|| ||R / w|| at each cut, for the trains of the two-way pass ``found``.

    The weights include the column gauge that the pass already had. Also returns the most nats that they take off the
    mismatch of any cut. A state is reweighted no further than brings its share of each side's squared norm down to
    ``negligible_share``, so a larger value gives milder weights.
    """
    assert found.log_mismatches is not None
    (backward, forward), layout, old_gauge = found.sweeps, found.gauged.layout, found.gauged.matrices.gauge
    errors = np.maximum(np.r_[backward.losses[::-1], 0.0], np.r_[0.0, forward.losses])  # of truncation, at each cut
    weights, gain, start = [np.zeros(0)], 0.0, 0
    for cut, (left, right) in enumerate(zip(*facing_trains(backward, forward), strict=True)):
        if not right.cores:
            continue
        columns = [np.ones(core.shape[1]) for core in closed(right)]
        is_matched, out_of_time = found.log_mismatches[cut] < tuning.SMALL_MISMATCH, budget.timed and budget.exhausted
        if not is_matched and not out_of_time:
            nearby_error = max(errors[max(cut - 1, 0) : cut + 2].max(), _ROUNDING_ERROR)
            columns, cut_gain = _balance_cut(left, right, nearby_error**2, negligible_share)
            gain = max(gain, cut_gain)
            budget.spend(balance_work(layout, max(rank_of(left), rank_of(right))) / len(errors))
        for column in columns:
            if old_gauge is not None:
                column = column * old_gauge[start : start + len(column)]
            weights.append(np.maximum(column / column.max(), 2.0**-GAUGE_BITS))
            start += len(column)
    return np.concatenate(weights), gain


def _balance_cut(left: Train, right: Train, noise: float, negligible_share: float) -> tuple[list[np.ndarray], float]:
    """The weights of each column of one cut, and the nats that they take off its mismatch.

    The problem is convex in the logs of the weights, and is solved one column at a time, back and forth. Each train is
    kept in canonical form around that column, so that its core gives each state's share of the squared norm.
    Truncation may have removed a share ``noise``, which is therefore added to every state's.
    """
    trains = [closed(left), closed(right)]
    weights = [np.ones(core.shape[1]) for core in trains[0]]
    gain = 0.0
    for round_ in range(tuning.BALANCING_ROUNDS + 1):
        for k in range(len(weights)):
            if round_:  # round 0 only brings the trains into canonical form
                left_shares, right_shares = (_state_shares(cores[k]) + noise for cores in trains)
                step = _column_weights(left_shares, right_shares, negligible_share)
                gain -= math.log((left_shares @ step**2) * (right_shares @ step**-2)) / 2
                weights[k] *= step
                trains[0][k], trains[1][k] = trains[0][k] * step[:, None], trains[1][k] / step[:, None]
            if k + 1 < len(weights):
                for cores in trains:
                    _move_centre(cores, k)
        # The next round runs the other way, which is done by mirroring everything.
        trains = [[core.T for core in reversed(cores)] for cores in trains]
        weights.reverse()
    is_mirrored = tuning.BALANCING_ROUNDS % 2 == 0
    return weights[::-1] if is_mirrored else weights, gain


def _state_shares(core: np.ndarray) -> np.ndarray:
    """Each state's share of a core's squared norm."""
    squares = np.einsum("asb,asb->s", core, core) + _TINY
    return squares / squares.sum()


def _column_weights(left_shares: np.ndarray, right_shares: np.ndarray, negligible_share: float) -> np.ndarray:
    """The weights of one column's states, from their shares of the two sides' squared norms.

    The best weights bring both shares of each state to their geometric mean. A state whose mean is under
    ``negligible_share`` of the total need only bring both under that, and within this range its weight is the nearest
    to the likeliest state's.
    """
    means = np.sqrt(left_shares * right_shares)
    negligible_share = min(negligible_share, tuning.MOST_SLIGHT_SHARE / len(means))
    allowed = np.maximum(means, negligible_share * means.sum())
    of_likeliest = (means / left_shares)[means.argmax()]
    return np.sqrt(np.minimum(np.maximum(of_likeliest, right_shares / allowed), allowed / left_shares))


def _move_centre(cores: list[np.ndarray], k: int) -> None:
    """Move the orthogonality centre of a train from core ``k`` to the next, in place. The train's scale is not kept."""
    core, following = cores[k], cores[k + 1]
    orthogonal, triangle = np.linalg.qr(core.reshape(-1, core.shape[2]))
    triangle = triangle / (np.abs(triangle).max() + _TINY)
    cores[k] = orthogonal.reshape(*core.shape[:2], -1)
    cores[k + 1] = (triangle @ following.reshape(len(following), -1)).reshape(-1, *following.shape[1:])
