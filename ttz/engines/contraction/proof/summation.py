"""The sum over all slices of a contraction, and the interval that covers its rounding. See docs/proofs/exact.md."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ttz.core.proof.estimate import Estimate
from ttz.core.proof.floats import FUNCTION_ERROR, SLACK, UNIT, down, up
from ttz.core.proof.interval import ZERO_WEIGHT
from ttz.engines.contraction.proof.steps import Contraction
from ttz.engines.contraction.proof.tensors import (
    LN2,
    SAFE_BITS,
    STEP_ROUNDINGS,
    Tensor,
    Watcher,
    contract,
    from_logs,
    pick,
    widened,
)
from ttz.graph.proof.bounds import require_range, table_tops
from ttz.graph.proof.factor_graph import FactorGraph

IMPOSSIBLE = Estimate(-math.inf, *ZERO_WEIGHT)
EXACT_EXPONENTS = 2.0**50
"""While ln Z of the shifted tables is above minus this, no term that counts has had its exponent rounded."""
EXPONENT_ROUNDINGS = 8
"""How often one step can round the exponent of a term beyond that."""


@dataclass(frozen=True)
class SliceSum:
    """The sum ``value * 2**exponent`` over a run of ``slices``. The value is 0 or lies in [1/2, 1]."""

    value: float
    exponent: float
    slices: range

    def __add__(self, other: "SliceSum") -> "SliceSum":
        """The sum over two adjacent runs, with one rounding."""
        if self.slices.stop != other.slices.start:
            raise ValueError("each slice must be added once, in order")
        slices, top = range(self.slices.start, other.slices.stop), max(self.exponent, other.exponent)
        if top == -math.inf:
            return SliceSum(0.0, top, slices)
        value, exponent = math.frexp(self.scaled(top) + other.scaled(top))
        return SliceSum(value, top + exponent, slices)

    def scaled(self, top: float) -> float:
        """The sum over ``2**top``, raised to about ``2**-SAFE_BITS`` if it is positive and smaller."""
        return math.ldexp(self.value, int(max(self.exponent - top, -SAFE_BITS))) if self.value else 0.0


def without_steps(graph: FactorGraph) -> Estimate | None:
    """The model's ln Z if a table is all zeros or no variable has a choice; else None."""
    if graph.constant == -math.inf or any(table_tops(group.tables).min() == -np.inf for group in graph.groups):
        return IMPOSSIBLE
    return None if (graph.cardinalities > 1).any() else graph.lift(Estimate(0.0, 0.0, 0.0))


class Summation:
    """A contraction with the tables of a graph that :func:`without_steps` does not settle.

    ``stacks`` has them in the order of the network, each less its largest entry. ``shift`` is the sum of those.
    """

    def __init__(self, graph: FactorGraph, contraction: Contraction) -> None:
        network = contraction.network
        if not network.fits(graph):
            raise ValueError("the contraction was made for a graph with other scopes or state counts")
        require_range(graph)
        tops = [table_tops(group.tables) for group in graph.groups]
        self.contraction = contraction
        self.shift = math.fsum(value for top in tops for value in top.tolist())
        self.stacks = [
            group.tables - top.reshape(-1, *[1] * group.scopes.shape[1])
            for group, top in zip(graph.groups, tops, strict=True)
        ]
        self.stacks += [np.zeros((1, network.states[v])) for (v,) in network.scopes[graph.n_factors :]]
        self._constant, self._error = graph.constant, graph.error

    @cached_property
    def _tables(self) -> list[Tensor]:
        return [tensor for stack in self.stacks for tensor in from_logs(stack)]

    def leaves(self, number: int) -> dict[int, Tensor]:
        """The exponentials of the tables within one slice."""
        parts = {t: pick(self._tables[t], index) for t, index in self.contraction.indices(number).items()}
        return dict(enumerate(self._tables)) | parts

    def of_slice(self, number: int, watcher: Watcher) -> SliceSum:
        """The sum of one slice."""
        value, exponent = widened(run_steps(self.contraction, self.leaves(number), watcher))
        return SliceSum(float(value), float(exponent), range(number, number + 1))

    def enclose(self, total: SliceSum) -> Estimate:
        """Bounds on the model's ln Z, from the computed sum of all slices."""
        if total.slices != range(self.contraction.n_slices):
            raise ValueError("the sum must cover every slice")
        found = Charges(self.contraction).enclose(total.value, total.exponent, self.shift)
        return found.shifted(self._constant, self._error)


def run_steps(contraction: Contraction, tensors: dict[int, Tensor], watcher: Watcher) -> Tensor:
    """Use up the leaves, and return the last tensor. Equation (1)."""
    for step in contraction.steps:
        tensors[step.result] = contract(step, tensors.pop(step.large), tensors.pop(step.small), watcher)
        watcher.made(step, tensors[step.result])
    (root,) = tensors.values()
    return root


class Charges:
    """What the roundings of a contraction can do to ln Z', the log of its sum over tables with maximum 0."""

    def __init__(self, contraction: Contraction) -> None:
        network = contraction.network
        in_steps = UNIT * sum(step.k + STEP_ROUNDINGS for step in contraction.steps)
        in_tables = (FUNCTION_ERROR + 2 * UNIT) * len(network.scopes)
        in_slices = 2 * UNIT * contraction.n_slices
        self.in_weight = in_steps + in_tables + in_slices
        """From the errors that are relative to a state's weight. Equation (5)."""
        self._log_states = sum(map(math.log, network.states))
        self._exponent_steps = len(network.scopes) + contraction.n_slices

    def in_energy(self, log_z: float) -> float:
        """From the errors that are relative to a state's log weight. Equation (6)."""
        roundings = 3 if log_z > -EXACT_EXPONENTS else 3 + EXPONENT_ROUNDINGS * self._exponent_steps
        return roundings * UNIT * (self._log_states + abs(log_z) + 1)

    @staticmethod
    def in_logarithm(log_z: float) -> float:
        """From computing ``exponent * ln 2 + ln value``, for a value in [1/2, 1]. Equation (7)."""
        return 3 * UNIT * (abs(log_z) + 1) + FUNCTION_ERROR

    def enclose(self, value: float, exponent: float, shift: float) -> Estimate:
        """Bounds on ln Z' plus the number that ``shift`` is the rounding of, given the computed sum. Equation (8)."""
        if not value:
            return IMPOSSIBLE
        log_z = exponent * LN2 + math.log(value)
        error = SLACK * (self.in_weight + self.in_energy(log_z) + self.in_logarithm(log_z))
        return Estimate(log_z, down(log_z - error), up(log_z + error)).shifted(shift, UNIT * abs(shift))
