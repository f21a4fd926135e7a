"""First contraction trees, from orders in which to sum the variables out. Time grows linearly with the graph."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.contraction.proof.steps import Legs

MAX_BITS = 64
"""An order is dropped once it needs a table of more than ``2**MAX_BITS`` entries."""
SECONDS_PER_LINK = 10 * prices.STEP
SECONDS_PER_TENSOR = 20 * prices.STEP
POLL = 0.05
"""Seconds of work between looks at the budget. A small graph gets its order even when the budget is spent."""


class Merges(NamedTuple):
    """The tree of an ``order``: pair ``k`` makes tensor ``len(scopes) + k``. ``entries`` adds up its buckets' sizes."""

    pairs: list[tuple[int, int]]
    entries: float
    order: list[int]


class Meter:
    """Passes many small amounts of work on to a budget. Leaving its ``with`` block passes on the rest."""

    def __init__(self, budget: Budget) -> None:
        self.budget, self.total, self._reported = budget, 0.0, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()

    def spend(self, work: float) -> bool:
        """Count work. Returns whether to go on."""
        self.total += work
        if self.total - self._reported < POLL:
            return True
        self.flush()
        return not self.budget.exhausted

    def flush(self) -> None:
        self.budget.spend(self.total - self._reported)
        self._reported = self.total


def merges_for(scopes: Sequence[Legs], bits: Sequence[float], order: Iterable[int], meter: Meter) -> Merges | None:
    """The tree of bucket elimination, small tensors first within a bucket. ``None`` if it is too wide or too slow."""
    position = {variable: k for k, variable in enumerate(order)}
    if len(position) < len(bits):
        return None
    weights = [bits[variable] for variable in position]
    buckets: list[list[tuple[int, int, set[int]]]] = [[] for _ in range(len(position) + 1)]
    for tensor, scope in enumerate(scopes):
        legs = {position[variable] for variable in scope}
        buckets[min(legs)].append((len(legs), tensor, legs))
    pairs: list[tuple[int, int]] = []
    entries = 0.0
    for k, bucket in enumerate(buckets):
        if not bucket:
            continue
        bucket.sort()
        _, tensor, legs = bucket[0]
        for _, other, other_legs in bucket[1:]:
            pairs.append((tensor, other))
            tensor = len(scopes) + len(pairs) - 1
            legs |= other_legs
        width = sum([weights[leg] for leg in legs])
        if width > MAX_BITS or not meter.spend(SECONDS_PER_TENSOR * len(bucket)):
            return None
        entries += 2.0**width
        bucket.clear()
        if legs:
            legs.remove(k)
            buckets[min(legs, default=-1)].append((len(legs), tensor, legs))
    return Merges(pairs, entries, list(position))


def min_fill_order(scopes: Sequence[Legs], bits: Sequence[float], noise: np.ndarray, meter: Meter) -> Iterator[int]:
    """Take next the variable whose neighbours lack the fewest links, counted up to the factor ``noise[variable]``.

    Ends early where the order gets too wide or the budget runs out.
    """
    near: list[set[int]] = [set() for _ in bits]
    for scope in scopes:
        for variable in scope:
            near[variable].update(scope)
    for variable, others in enumerate(near):
        others.discard(variable)
    fill = []
    for others in near:
        fill.append((len(others) * (len(others) - 1) - sum([len(others & near[u]) for u in others])) // 2)
        if not meter.spend(SECONDS_PER_LINK * len(others) * (0.5 + min(len(others), 1000) / 100)):
            return
    scale = (noise / np.asarray(bits)).tolist()
    keys = [(count + 0.5) * factor for count, factor in zip(fill, scale, strict=True)]
    heap = [(key, variable) for variable, key in enumerate(keys)]
    heapq.heapify(heap)
    while heap:
        key, variable = heapq.heappop(heap)
        if key != keys[variable]:
            continue
        others, keys[variable] = near[variable], math.nan
        work = SECONDS_PER_LINK * (2 + len(others) + fill[variable] * (1 + len(others) / 20))
        if sum([bits[u] for u in others]) > MAX_BITS or not meter.spend(work):
            return
        yield variable
        for changed in _eliminate(variable, near, fill):
            key = (fill[changed] + 0.5) * scale[changed]
            if key != keys[changed]:
                keys[changed] = key
                heapq.heappush(heap, (key, changed))


def _eliminate(variable: int, near: list[set[int]], fill: list[int]) -> set[int]:
    """Link the variable's neighbours, remove it, and keep ``fill`` exact. Returns those whose count has changed."""
    others = near[variable]
    changed = set(others)
    if fill[variable]:
        for first, second in itertools.combinations(others, 2):
            if second not in near[first]:
                common = near[first] & near[second]
                for shared in common:
                    fill[shared] -= 1
                changed |= common
                fill[first] += len(near[first]) - len(common)
                fill[second] += len(near[second]) - len(common)
                near[first].add(second)
                near[second].add(first)
    for other in others:
        fill[other] -= len(near[other]) - len(others)
        near[other].remove(variable)
    near[variable] = set()
    return changed - {variable}
