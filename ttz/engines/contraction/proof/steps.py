"""A proposed tree and slicing, checked and turned into batched matrix products: docs/proofs/exact.md, (1)."""

import itertools
import math
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import same_structure, structure

Legs = tuple[int, ...]
Index = tuple[int | slice, ...]

SMALL_MATRICES = 128
"""With fewer products in each matrix of a batch, a BLAS call for each costs more than it saves."""
LONG_RUN = 32


@dataclass(frozen=True)
class TensorNetwork:
    """The scopes of a graph's tables, group after group, on its variables with more than one state, renumbered.

    Vectors of ones follow them, so that each variable is in two tensors or more and is summed out where they meet.
    ``open`` variables are never summed out, so the last tensor has a Z for each of their states.
    """

    variables: np.ndarray
    states: list[int]
    scopes: list[Legs]
    open: Legs = ()
    _source: tuple[np.ndarray, ...] = ()

    @classmethod
    def of(cls, graph: FactorGraph) -> "TensorNetwork":
        variables = np.flatnonzero(graph.cardinalities > 1)
        numbers = np.cumsum(graph.cardinalities > 1) - 1
        degrees = np.zeros(len(variables), dtype=np.int64)
        scopes: list[Legs] = []
        for group in graph.groups:
            scopes += map(tuple, numbers[group.scopes].tolist())
            degrees += np.bincount(numbers[group.scopes].ravel(), minlength=len(degrees))
        scopes += zip(np.repeat(np.arange(len(degrees)), np.maximum(2 - degrees, 0)).tolist())
        return cls(variables, graph.cardinalities[variables].tolist(), scopes, (), structure(graph))

    def fits(self, graph: FactorGraph) -> bool:
        """Whether the graph has the state counts and scopes that this network was made from."""
        return same_structure(self._source, graph)

    @property
    def bits(self) -> list[float]:
        return [math.log2(count) for count in self.states]


class PairStep(NamedTuple):
    """``result[b, n, m] = sum over k of large[b, k, m] * small[b, k, n]``, where each letter stands for several axes.

    The two ``*_axes`` put the operands in that order. With ``batch_last``, ``b`` is the last axis of all three.
    """

    large: int
    small: int
    result: int
    large_axes: tuple[int, ...]
    small_axes: tuple[int, ...]
    b: int
    k: int
    m: int
    n: int
    batch_last: bool
    legs: Legs
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.b * self.n * self.m

    @property
    def operand_size(self) -> int:
        return self.b * self.k * (self.m + self.n)


class Contraction:
    """Steps that leave one number for each joint state of the ``sliced`` variables. These numbers add up to Z.

    Pair ``k`` joins two tensors into tensor ``len(network.scopes) + k``. Any binary tree and any set of sliced
    variables will do; anything else raises ``ValueError``. ``legs[t]`` are the variables of tensor ``t``.
    """

    def __init__(self, network: TensorNetwork, pairs: Sequence[tuple[int, int]], sliced: tuple[int, ...] = ()) -> None:
        n_leaves, fixed = len(network.scopes), set(sliced)
        if len(fixed) < len(sliced) or not all(0 <= v < len(network.states) for v in sliced):
            raise ValueError("the sliced variables must be distinct variables of the network")
        each_once = sorted(itertools.chain.from_iterable(pairs)) == list(range(2 * n_leaves - 2))
        if not each_once or any(max(pair) >= n_leaves + k for k, pair in enumerate(pairs)):
            raise ValueError("the pairs must use each tensor but the last once, after it has been made")
        self.network, self.pairs, self.sliced = network, pairs, sliced
        self.n_slices = math.prod(network.states[v] for v in sliced)
        self.legs = [tuple([v for v in scope if v not in fixed]) for scope in network.scopes]
        self._cut = [t for t, scope in enumerate(network.scopes) if len(scope) > len(self.legs[t])]
        self.steps: list[PairStep] = []
        holders = Counter(itertools.chain(*self.legs, network.open))
        for first, second in pairs:
            shared = [v for v in self.legs[first] if v in self.legs[second]]
            for variable in shared:
                holders[variable] -= 1
            kept = [v for v in shared if holders[v] > 1]
            self.steps.append(make_step((first, second), len(self.legs), self.legs, kept, network.states))
            self.legs.append(self.steps[-1].legs)

    def reorder(self, order: Sequence[int]) -> None:
        """Do the steps in another order, which changes no number."""
        place = {self.steps[k].result: position for position, k in enumerate(order)}
        in_time = (place.get(t, -1) < place.get(s.result, -1) for s in self.steps for t in (s.large, s.small))
        if len(order) != len(self.steps) or not all(in_time):
            raise ValueError("the order must hold each step once, after those that make its operands")
        self.steps = [self.steps[k] for k in order]

    def sliced_states(self, number: int) -> dict[int, int]:
        """The states of the sliced variables in one slice."""
        states = {}
        for variable in self.sliced:
            number, states[variable] = divmod(number, self.network.states[variable])
        return states

    def indices(self, number: int) -> dict[int, Index]:
        """For each table with a sliced variable, the index that gives its part in one slice."""
        states = self.sliced_states(number)
        return {t: tuple([states.get(v, slice(None)) for v in self.network.scopes[t]]) for t in self._cut}


def make_step(
    operands: tuple[int, int], result: int, legs: Sequence[Legs], kept: Container[int], states: Sequence[int]
) -> PairStep:
    """Contract two tensors over the variables that they share and that are not ``kept``.

    ``legs[t]`` are the variables of tensor ``t``, in the order of its axes. The choice of layout affects only speed.
    """
    (large, small), count = operands, states.__getitem__
    if math.prod(map(count, legs[large])) < math.prod(map(count, legs[small])):
        large, small = small, large
    first, second = legs[large], legs[small]
    batch: list[int] = []
    inner: list[int] = []
    columns: list[int] = []
    for variable in first:
        (columns if variable not in second else batch if variable in kept else inner).append(variable)
    rows = [v for v in second if v not in first]
    b, k, m, n = [math.prod(map(count, variables)) for variables in (batch, inner, columns, rows)]
    batch_last = b > m and (k == 1 or k * m * n < SMALL_MATRICES)
    if b * k * m > LONG_RUN**2:
        last = batch if batch_last else columns
        last[:] = _long_run_last(last, first, states)
    if batch_last:
        orders, made = (inner + columns + batch, inner + rows + batch), rows + columns + batch
    else:
        orders, made = (batch + inner + columns, batch + inner + rows), batch + rows + columns
    axes = tuple(map(first.index, orders[0])), tuple(map(second.index, orders[1]))
    return PairStep(large, small, result, *axes, b, k, m, n, batch_last, tuple(made), tuple(map(count, made)))


def _long_run_last(variables: list[int], source: Legs, states: Sequence[int]) -> list[int]:
    """Reorder so that a run of axes adjacent in ``source`` comes last: NumPy copies fast only along a long one."""
    runs: list[list[int]] = []
    for variable in variables:
        if not runs or source[source.index(variable) - 1] != runs[-1][-1]:
            runs.append([])
        runs[-1].append(variable)
    if len(runs) > 1:
        best = max(reversed(runs), key=lambda run: min(math.prod(states[v] for v in run), LONG_RUN))
        runs.sort(key=lambda run: run is best)
    return [variable for run in runs for variable in run]
