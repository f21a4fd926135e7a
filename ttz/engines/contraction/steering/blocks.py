"""A contraction tree that sums out several variables in each step, so that its work lies in large matrix products.

This is what supernodes do for a sparse Cholesky factorisation. The tables that hold a block of variables are
multiplied into two halves, and one product of the halves sums the block out. On a complete graph that gives the trace
of three matrices, one for each pair of thirds of the variables. Rotations would not find it: they move one table at a
time, and all the tables of a variable must move together.
"""

import itertools
from collections.abc import Sequence

from ttz.engines.contraction.proof.steps import Legs
from ttz.engines.contraction.steering.costs import StepPrices
from ttz.engines.contraction.steering.orders import SECONDS_PER_TENSOR, Meter

Tensor = tuple[int, frozenset[int]]
"""A tensor's number, and its variables as positions in the order."""


def block_pairs(
    scopes: Sequence[Legs], bits: Sequence[float], order: Sequence[int], price: StepPrices, meter: Meter
) -> list[tuple[int, int]]:
    """The tree for an order of elimination, with the next variable joining a block whenever that costs less."""
    meter.spend(3 * SECONDS_PER_TENSOR * len(scopes))
    position = {variable: k for k, variable in enumerate(order)}
    weights = [bits[variable] for variable in order]
    buckets: list[list[Tensor]] = [[] for _ in range(len(order) + 1)]
    for number, scope in enumerate(scopes):
        legs = frozenset(position[variable] for variable in scope)
        buckets[min(legs)].append((number, legs))
    builder = _Builder(len(scopes))

    def cost(inner: Sequence[int], outer: frozenset[int]) -> float:
        summed, kept = (min(sum(weights[k] for k in part), 400) for part in (inner, outer))
        return 2 * price.entry * (2.0**kept + 2.0 ** (summed + kept / 2)) + price.product * 2.0 ** (summed + kept)

    start = 0
    while start < len(order):
        stop, outer = start + 1, _variables(buckets[start]) - {start}
        while stop < len(order):
            own = _variables(buckets[stop]) - {stop}
            joint = (outer | own) - {stop}
            apart = cost(range(start, stop), outer) + cost([stop], joint if stop in outer else own)
            if cost(range(start, stop + 1), joint) >= apart:
                break
            stop, outer = stop + 1, joint
        tensors = list(itertools.chain.from_iterable(buckets[start:stop]))
        buckets[min(outer, default=-1)].append((builder.block(tensors, outer), outer))
        start = stop
    builder.chain([number for number, _ in buckets[-1]])
    return builder.pairs


def _variables(tensors: list[Tensor]) -> frozenset[int]:
    return frozenset().union(*(legs for _, legs in tensors))


class _Builder:
    """Collects pairs. Each method returns the number of the product that it has made."""

    def __init__(self, n_leaves: int) -> None:
        self.n_leaves = n_leaves
        self.pairs: list[tuple[int, int]] = []

    def chain(self, numbers: Sequence[int]) -> int:
        product = numbers[0]
        for number in numbers[1:]:
            self.pairs.append((product, number))
            product = self.n_leaves + len(self.pairs) - 1
        return product

    def halves(self, numbers: Sequence[int]) -> int:
        middle = len(numbers) // 2
        return self.chain([self.halves(numbers[:middle]), self.halves(numbers[middle:])]) if middle else numbers[0]

    def block(self, tensors: list[Tensor], outer: frozenset[int]) -> int:
        """Tensors with the same ``outer`` variables are multiplied first, and those with most of them last."""
        alike: dict[tuple[int, ...], list[int]] = {}
        for number, legs in sorted(tensors, key=lambda tensor: sorted(tensor[1], reverse=True)):
            alike.setdefault(tuple(sorted(legs & outer)), []).append(number)
        small = [self.chain(numbers) for own, numbers in alike.items() if 2 * len(own) <= len(outer)]
        large = [self.chain(numbers) for own, numbers in alike.items() if 2 * len(own) > len(outer)]
        return self.chain(([self.halves(small)] if small else []) + large)
