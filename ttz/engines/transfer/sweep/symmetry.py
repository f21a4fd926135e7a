"""The search for a mirror symmetry of the blocks, such as a uniform lattice has between its two ends."""

from collections.abc import Iterable

import numpy as np

from ttz.engines.transfer.proof.matrices import Block
from ttz.engines.transfer.proof.mirror import MOST_ASYMMETRY

Orders = list[np.ndarray]
"""For each bond of a block, which state of the opposite block's bond matches each of its own."""


def mirror_orders(pairs: Iterable[tuple[Block, Block]]) -> list[Orders] | None:
    """The orders under which each block is the transpose of its opposite, to rounding; None if there are none."""
    found: list[Orders] = []
    for ours, theirs in pairs:
        own, other = ours.cores, [core.swapaxes(1, 2) for core in theirs.cores]
        if ours.exponent != theirs.exponent or [core.shape for core in own] != [core.shape for core in other]:
            return None
        if _agree(own, other):
            found.append([np.arange(core.shape[3]) for core in own])
        elif (orders := _matching_orders(own, other)) is not None:
            found.append(orders)
        else:
            return None
    return found


def _matching_orders(ours: list[np.ndarray], theirs: list[np.ndarray]) -> Orders | None:
    """Match the bonds from left to right. Equal slices of a core have equal weighted sums, and others seldom do."""
    orders, reordered = [np.zeros(1, int)], []
    for own, other in zip(ours, theirs, strict=True):
        other, states = other.take(orders[-1], 0), own.shape[3]
        weights, order = np.sqrt(np.arange(1.0, own.size // states + 1)), np.empty(states, int)
        own_sums, other_sums = (weights.dot(core.reshape(-1, states)) for core in (own, other))
        order[own_sums.argsort(kind="stable")] = other_sums.argsort(kind="stable")
        if abs(own_sums[0] - other_sums[order[0]]) > MOST_ASYMMETRY * own_sums[0]:
            return None
        orders.append(order)
        reordered.append(other.take(order, 3))
    return orders[1:] if _agree(ours, reordered) else None


def _agree(ours: list[np.ndarray], theirs: list[np.ndarray]) -> bool:
    first, second = (np.concatenate(cores, axis=None) for cores in (ours, theirs))
    return not np.any(np.abs(first - second) > MOST_ASYMMETRY / 2 * first)
