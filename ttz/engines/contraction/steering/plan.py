"""A contraction with its work and memory known before anything is allocated."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from ttz.core import prices
from ttz.engines.contraction.proof.steps import Contraction, Legs, PairStep, TensorNetwork, make_step
from ttz.engines.contraction.steering.costs import BYTES_HELD, BYTES_IN_STEP, StepPrices

SECONDS_TO_PLAN_STEP = 200 * prices.STEP


@dataclass(frozen=True)
class ContractionPlan:
    """How to contract a graph, and at what cost.

    ``work`` is in nominal seconds, ``memory`` in bytes, and ``width_bits`` is log2 of the largest tensor's size.
    Where no order was found there is no ``contraction``, the work is infinite and the other two are lower limits.

    A plan for marginals has two ``reverse`` steps for each step. Tensors are kept only within one of the
    ``segments``, and made again from those at its start when the way back gets there.
    """

    work: float
    memory: float
    width_bits: float
    contraction: Contraction | None = None
    reverse: Sequence[tuple[PairStep, PairStep]] = ()
    segments: Sequence[range] = ()

    @property
    def network(self) -> TensorNetwork | None:
        return None if self.contraction is None else self.contraction.network

    @property
    def n_slices(self) -> int:
        return 1 if self.contraction is None else self.contraction.n_slices

    @property
    def steps(self) -> Sequence[PairStep]:
        return () if self.contraction is None else self.contraction.steps


@dataclass(frozen=True)
class WayBack:
    """Asks for a plan that can be walked back within ``room`` bytes: to states, or else to all ``environments``."""

    room: float
    environments: bool


def table_bytes(network: TensorNetwork) -> int:
    """The memory that the tables themselves take during a contraction."""
    return BYTES_IN_STEP * sum(math.prod([network.states[v] for v in scope]) for scope in network.scopes)


def make_plan(contraction: Contraction, price: StepPrices, back: WayBack | None) -> ContractionPlan:
    """Put the steps in an order that holds little at a time, and add up what they cost."""
    network, legs, n_leaves = contraction.network, contraction.legs, len(contraction.network.scopes)
    contraction.reorder(_frugal_order(contraction.steps, n_leaves))
    steps = contraction.steps
    sizes = [math.prod([network.states[v] for v in variables]) for variables in legs]
    changes = (s.size - sum(sizes[t] for t in (s.large, s.small) if t >= n_leaves) for s in steps)
    held = list(itertools.accumulate(changes, initial=0))
    passing = [BYTES_IN_STEP * (step.size + step.operand_size) for step in steps]
    tables = table_bytes(network)
    work = sum(map(price.of_step, steps))
    reverse, segments = [], [range(len(steps))]
    if back is None:
        memory = tables + max((BYTES_HELD * h + p for h, p in zip(held, passing, strict=False)), default=0)
    else:
        reverse = _reverse_steps(network, legs, steps) if back.environments else []
        memory = 2 * tables + BYTES_HELD * max(held) + max(passing, default=0)
        segments, stored = _segments([step.size for step in steps], held, (back.room - memory) / BYTES_HELD)
        memory += BYTES_HELD * stored
        work += sum(map(price.of_step, itertools.chain(steps[: segments[-1].start], *reverse)))
    work = contraction.n_slices * (work + sum(map(price.of_result, sizes[:n_leaves])) / 2)
    return ContractionPlan(work, float(memory), math.log2(max(sizes, default=1)), contraction, reverse, segments)


def _frugal_order(steps: list[PairStep], n_leaves: int) -> list[int]:
    """Depth first, and of two branches first the one that needs more room beyond its result."""
    peaks, sizes, branches = [0] * n_leaves, [0] * n_leaves, []
    for step in steps:
        first, second = sorted((step.large, step.small), key=lambda t: sizes[t] - peaks[t])
        peaks.append(max(peaks[first], sizes[first] + peaks[second], sizes[first] + sizes[second] + step.size))
        sizes.append(step.size)
        branches.append([t - n_leaves for t in (first, second) if t >= n_leaves])
    ordered, stack = [], [len(steps) - 1] if steps else []
    while stack:
        k = stack.pop()
        ordered.append(k)
        stack += branches[k]
    return ordered[::-1]


def _reverse_steps(network: TensorNetwork, legs: list[Legs], steps: list[PairStep]) -> list[tuple[PairStep, PairStep]]:
    """The environment of tensor ``t``, which is all the rest contracted, has the number ``len(legs) + t``.

    That of an operand is the result's environment contracted with the other operand.
    """
    count, reverse = len(legs), []
    legs = legs + [()] * count
    for step in reversed(steps):
        first, second = (
            make_step((count + step.result, other), count + own, legs, legs[own], network.states)
            for own, other in ((step.large, step.small), (step.small, step.large))
        )
        legs[first.result], legs[second.result] = first.legs, second.legs
        reverse.append((first, second))
    return reverse[::-1]


def _segments(sizes: list[int], held: list[int], room: float) -> tuple[list[range], int]:
    """The longest segments for which the entries to store fit in ``room``, or else the most frugal; and that count."""
    best, length = ([range(len(sizes))], sum(sizes)), sum(sizes) / 2
    while best[1] > room and length > max(sizes, default=1):
        starts, filled = [0], 0
        for k, size in enumerate(sizes):
            if filled + size > length:
                starts.append(k)
                filled = 0
            filled += size
        stored = math.ceil(length) + sum(held[k] for k in starts)
        if stored < best[1]:
            best = list(itertools.starmap(range, itertools.pairwise([*starts, len(sizes)]))), stored
        length /= 2
    return best
