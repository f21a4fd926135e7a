"""Gauges: weights on the modes that change nothing in Z, but decide what rounding keeps.

A rounding error at a cut reaches Z magnified by up to ||L|| ||R|| / <L, R>. That mismatch is 1 when the trains on the
two sides are alike, and astronomical in a cold model whose two sides prefer different states.
"""

import math

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.transfer.gauge.fill import SplitTables, make_matrices, mode_messages, split_tables
from ttz.engines.transfer.layout.plan import SweepPlan
from ttz.engines.transfer.proof.matrices import GAUGE_BITS
from ttz.engines.transfer.proof.train import Train
from ttz.engines.transfer.sweep.blocks import BlockStore
from ttz.engines.transfer.sweep.passes import Pass
from ttz.engines.transfer.sweep.trains import closed, rank_of
from ttz.engines.transfer.sweep.two_way import facing_trains
from ttz.graph.local.messages import Messages, belief_propagation
from ttz.graph.proof.factor_graph import FactorGraph

_BP_CAP = 5.0
"""Belief propagation is overconfident in cold models, so its levels are trusted to this many nats."""

_BP_SWEEPS = 12
_WARM_STEP = 0.02
"""Without hard constraints, messages that move less than this level a gauge as well as converged ones."""

_TURNS = 2
_MATCHED = 0.3
"""A cut with a smaller log mismatch is left as it is."""


def plain_matrices(graph: FactorGraph, plan: SweepPlan, budget: Budget, gauge: str) -> BlockStore:
    """Matrices in the gauge ``"none"``, ``"even"`` or ``"bp"``."""
    if gauge == "bp":
        return bp_matrices(graph, plan, budget, _BP_SWEEPS, _BP_CAP, _WARM_STEP)
    return filled(split_tables(graph, plan, even=gauge != "none"), plan, budget)


def filled(
    split: SplitTables,
    plan: SweepPlan,
    budget: Budget,
    levels: np.ndarray | None = None,
    gauge: np.ndarray | None = None,
) -> BlockStore:
    """:func:`make_matrices`, with its work and that of the splits spent."""
    budget.spend(fill_work(split.graph, plan))
    return make_matrices(split, plan, budget.memory, levels, gauge)


def fill_work(graph: FactorGraph, plan: SweepPlan) -> float:
    entries = sum(group.tables.size for group in graph.groups)
    return plan.build_work + 100 * prices.CALL * len(graph.groups) + entries * (4 * prices.FUNCTION + 60 * prices.ENTRY)


def bp_matrices(
    graph: FactorGraph, plan: SweepPlan, budget: Budget, sweeps: int, cap: float, step_tol: float = 3e-3
) -> BlockStore:
    """Matrices levelled by belief propagation, unless its messages are flat."""
    messages = None
    if plan.cut_bits:
        with budget.at_most(budget.remaining / 2):  # a pass must follow
            messages = belief_propagation(graph, budget, max_sweeps=sweeps, step_tol=step_tol, damping=0.1)
    split = split_tables(graph, plan)
    if messages and messages.sweeps and any(sent.min() < -1e-9 for group in messages.to_variable for sent in group):
        return filled(split, plan, budget, levelled(split, plan, messages, cap))
    return filled(split, plan, budget)


def levelled(split: SplitTables, plan: SweepPlan, messages: Messages, cap: float) -> np.ndarray:
    """The log weight on each state of each mode that makes the messages from its two sides equal, within ``cap``."""
    offsets = plan.legs().mode_offsets
    starts, counts = offsets[:-1], np.diff(offsets)
    left, right = (
        np.maximum(side - np.repeat(np.maximum.reduceat(side, starts), counts), -2 * cap)
        for side in mode_messages(split.tables, plan, messages)
    )
    return (right - left) / 2


def balance_work(plan: SweepPlan, rank: int) -> float:
    """The work of :func:`balanced` on trains of this rank."""
    states, rank = plan.layout.shapes[:, 2], min(rank, plan.full_rank)
    flops = 6 * rank**3 * float(states[states > 1].sum())
    return 2 * (_TURNS + 1) * (20 * prices.CALL * np.count_nonzero(states > 1) + flops * prices.FACTOR_FLOP)


def balanced(found: Pass, budget: Budget, slight: float = 0.0) -> tuple[np.ndarray, float]:
    """From a two-way pass: the column weights that minimise ||L w|| ||R / w|| at each cut.

    Also returns the most that this takes off a mismatch.
    A state is levelled only as far as makes its share of each side ``slight``.
    """
    assert found.mismatches is not None
    (backward, forward), plan = found.sweeps, found.gauged.plan
    losses = np.maximum(np.r_[backward.losses[::-1], 0.0], np.r_[0.0, forward.losses])
    old, weights, gain, start = found.gauged.matrices.gauge, [np.zeros(0)], 0.0, 0
    for b, (left, right) in enumerate(zip(*facing_trains(backward, forward), strict=True)):
        if not right.cores:
            continue
        columns = [np.ones(core.shape[1]) for core in closed(right)]
        if not found.mismatches[b] < _MATCHED and not (budget.timed and budget.exhausted):
            unknown = max(losses[max(b - 1, 0) : b + 2].max(), 1e-13) ** 2
            columns, gained = _balance(left, right, unknown, slight)
            gain = max(gain, gained)
            budget.spend(balance_work(plan, max(rank_of(left), rank_of(right))) / len(losses))
        for column in columns:
            column = column if old is None else column * old[start : start + len(column)]
            weights.append(np.maximum(column / column.max(), 2.0**-GAUGE_BITS))
            start += len(column)
    return np.concatenate(weights), gain


def _balance(left: Train, right: Train, unknown: float, slight: float) -> tuple[list[np.ndarray], float]:
    """Coordinate descent, one column at a time. The problem is convex in the logs of the weights.

    Each train is kept orthogonal around the column in hand, so that the column's core holds its squared marginals.
    Truncation may have dropped a share ``unknown`` of those, so smaller ones are not believed.
    """
    trains = [closed(left), closed(right)]
    weights = [np.ones(core.shape[1]) for core in trains[0]]
    gain = 0.0
    for turn in range(_TURNS + 1):  # the first only makes the trains orthogonal
        for k in range(len(weights)):
            if turn:
                ours, theirs = (np.einsum("asb,asb->s", cores[k], cores[k]) + 1e-300 for cores in trains)
                ours, theirs = ours / ours.sum() + unknown, theirs / theirs.sum() + unknown
                step = _least_step(ours, theirs, min(slight, 0.8 / len(ours)))
                gain -= math.log((ours @ step**2) * (theirs @ step**-2)) / 2
                weights[k] *= step
                trains[0][k], trains[1][k] = trains[0][k] * step[:, None], trains[1][k] / step[:, None]
            for cores in trains if k + 1 < len(weights) else ():
                _move_centre(cores, k)
        trains = [[core.T for core in reversed(cores)] for cores in trains]
        weights.reverse()
    return weights[:: 1 if _TURNS % 2 else -1], gain


def _least_step(ours: np.ndarray, theirs: np.ndarray, slight: float) -> np.ndarray:
    """The weights nearest to the likeliest state's that level the two sides' squared marginals, or make them slight."""
    level = np.sqrt(ours * theirs)
    most, usual = np.maximum(level, slight * level.sum()), (level / ours)[level.argmax()]
    return np.sqrt(np.minimum(np.maximum(usual, theirs / most), most / ours))


def _move_centre(cores: list[np.ndarray], k: int) -> None:
    here, there = cores[k], cores[k + 1]
    orthogonal, rest = np.linalg.qr(here.reshape(-1, here.shape[2]))
    cores[k] = orthogonal.reshape(*here.shape[:2], -1)
    cores[k + 1] = (rest / (np.abs(rest).max() + 1e-300) @ there.reshape(len(there), -1)).reshape(-1, *there.shape[1:])
