"""The way back from the root of a contraction: each table's marginal is its product with its environment."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from ttz.engines.contraction.proof.steps import Index
from ttz.engines.contraction.proof.tensors import LN2, SAFE_BITS, Narrow, Tensor, contract
from ttz.engines.contraction.steering.watching import Keeper


def table_marginals(
    stacks: Sequence[np.ndarray], leaves: Mapping[int, Tensor], indices: Mapping[int, Index], keeper: Keeper
) -> list[np.ndarray]:
    """The marginals of the ``stacks`` of log tables, once ``keeper`` has watched the way to the root.

    ``leaves`` are their exponentials, within the slice that ``indices`` pick. A network's open variables, such as the
    members of a batch, are the last axes. Each of their states has marginals of its own, all 0 where its Z is 0.
    """
    plan, contraction = keeper.plan, keeper.plan.contraction
    assert contraction is not None
    count, n_open = len(contraction.legs), len(contraction.network.open)
    marginals = [np.zeros(stack.shape) for stack in stacks]
    places = [(g, row) for g, stack in enumerate(stacks) for row in range(len(stack))]
    live: dict[int, Tensor] = {**leaves, 2 * count - 1: Narrow(np.ones(()), 0.0, 0.0, 0.0)}
    for k in keeper.backwards(live, functools.partial(contract, watcher=keeper)):
        for step in plan.reverse[k]:
            live[step.result] = contract(step, live[step.large], live[step.small], keeper)
            if (t := step.result - count) < len(places):
                (g, row), axes = places[t], [step.legs.index(v) for v in contraction.legs[t]]
                place = (row, *indices.get(t, ()))
                marginals[g][place] = _product(stacks[g][place], leaves[t], live.pop(step.result), axes, n_open)
        del live[count + plan.steps[k].result]
    for stack in marginals:
        totals = stack.sum(axis=tuple(range(1, stack.ndim - n_open)), keepdims=True)
        stack /= np.where(totals > 0, totals, 1.0)
    return marginals


def _product(logs: np.ndarray, leaf: Tensor, environment: Tensor, axes: list[int], n_open: int) -> np.ndarray:
    """Up to a factor for each open state. Where it could leave the range of float64, it is made from the ``logs``."""
    values = environment.values.transpose(axes)
    if isinstance(leaf, Narrow) and isinstance(environment, Narrow):
        highest = leaf.high + environment.high + values.size.bit_length()
        if leaf.low + environment.low >= -SAFE_BITS and highest <= SAFE_BITS:
            return leaf.values * values
    own = tuple(range(len(axes) - n_open))
    if not isinstance(environment, Narrow):
        logs = logs + LN2 * _levelled(environment.exponent.transpose(axes), own)
    with np.errstate(divide="ignore"):
        return np.exp(_levelled(_levelled(logs, own) + np.log(values), own))


def _levelled(logs: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Less their largest along these axes, so that no size of theirs costs a later sum its accuracy."""
    tops = np.max(logs, axis=axes, keepdims=True)
    return logs - np.where(tops > -np.inf, tops, 0.0)
