"""One contraction for a whole batch: the members are the states of one more variable, which is never summed out.

The equations are those of docs/proofs/batches.md.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ttz.core.proof.estimate import Estimate
from ttz.engines.contraction.proof.steps import Contraction, TensorNetwork
from ttz.engines.contraction.proof.summation import Charges, run_steps
from ttz.engines.contraction.proof.tensors import Tensor, Watcher, from_logs, widened
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models.checks import find_bad_entry


def with_members(network: TensorNetwork, count: int) -> TensorNetwork:
    """The network in which each tensor has a last axis over ``count`` members. Equation (1)."""
    member = len(network.states)
    scopes = [(*scope, member) for scope in network.scopes]
    return replace(network, states=[*network.states, count], scopes=scopes, open=(member,))


class MemberSummation:
    """A contraction of a network :func:`with_members`, with the log tables of all its members.

    ``graph`` gives only the state counts and scopes. ``tables`` has a stack for each of its groups, and ``constants``
    is a stack of numbers that add to ln Z; the members are along the last axis of each. ``stacks`` has the network's
    tables, each member's less their largest entries.
    """

    def __init__(
        self, graph: FactorGraph, contraction: Contraction, tables: Sequence[np.ndarray], constants: np.ndarray
    ) -> None:
        network = contraction.network
        count = network.states[-1]
        tables = [np.asarray(stack, dtype=float) for stack in tables]
        constants = np.asarray(constants, dtype=float)
        if not network.fits(graph):
            raise ValueError("the contraction was made for a graph with other scopes or state counts")
        if contraction.sliced or network.open != (len(network.states) - 1,) or constants.shape[1:] != (count,):
            raise ValueError("the contraction must leave one number for each member, and have no slices")
        if [stack.shape for stack in tables] != [(*group.tables.shape, count) for group in graph.groups]:
            raise ValueError("the contraction was made for tables of other shapes")
        if bad := next(filter(None, (find_bad_entry(stack, log=True) for stack in (*tables, constants))), None):
            raise ValueError(bad[1])
        tops = [stack.max(axis=tuple(range(1, stack.ndim - 1)), keepdims=True) for stack in tables]
        self.contraction = contraction
        self.stacks = [stack - np.where(top > -np.inf, top, 0.0) for stack, top in zip(tables, tops, strict=True)]
        self.stacks += [np.zeros((1, network.states[v], count)) for v, _ in network.scopes[graph.n_factors :]]
        terms = np.concatenate([constants, *(top.reshape(-1, count) for top in tops)])
        self._shifts = [math.fsum(own) for own in terms.T.tolist()]
        self.leaves: list[Tensor] = [tensor for stack in self.stacks for tensor in from_logs(stack)]

    def enclose(self, watcher: Watcher) -> list[Estimate]:
        """Do the steps, and bound each member's ln Z. Equation (2)."""
        values, exponents = widened(run_steps(self.contraction, dict(enumerate(self.leaves)), watcher))
        return list(map(Charges(self.contraction).enclose, values.tolist(), exponents.tolist(), self._shifts))
