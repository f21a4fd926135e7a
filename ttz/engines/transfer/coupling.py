"""How strongly the tables couple their variables, which decides where the search for a gauge starts."""

import math
from typing import NamedTuple

import numpy as np

from ttz.core.arrays import quantile
from ttz.engines.transfer import tuning
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import finite_peak

_SAMPLE = 1 << 14
"""Entries looked at in each group."""

_MOST_HALVINGS = 12


class Coupling(NamedTuple):
    """``span`` is the range, in nats, of a strong interaction, and ``hard`` says that some have zeros.

    ``branching`` is how much of a small push on one variable reaches its neighbours, summed over all but one.
    """

    span: float
    branching: float
    hard: bool

    @property
    def halvings(self) -> int:
        """How often the energies must be halved before the model is warm."""
        return min(math.ceil(math.log2(max(self.span, tuning.WARM_SPAN) / tuning.WARM_SPAN)), _MOST_HALVINGS)

    @property
    def ordered(self) -> bool:
        """Whether the two sides of a cut may prefer different domains."""
        return self.halvings > 0 or self.branching > tuning.ORDERED_BRANCHING


def coupling_of(graph: FactorGraph) -> Coupling:
    """Judged from a sample. Under hard constraints a variable's own table acts as an interaction, so it counts."""
    hard = any(group.tables.ndim > 2 and group.tables.min() == -np.inf for group in graph.groups)
    spans, pushes, links = [np.zeros(1)], 0.0, 0
    for group in graph.groups:
        count, arity = group.scopes.shape
        if arity == 1 and not hard:
            continue
        tables = np.moveaxis(_sample(group.tables), 0, -1).copy()  # NumPy reduces along short last axes slowly
        axes = tuple(range(arity))
        tables -= finite_peak(tables, axes)
        tables = np.where(tables > -np.inf, np.maximum(tables, -1e100), 0.0)
        spans.append(-tables.min(axis=axes).repeat(min(count, _SAMPLE) // tables.shape[-1] + 1))
        for axis in axes if arity > 1 else ():  # what is a sum over the variables couples none of them
            others = axes[:axis] + axes[axis + 1 :]
            tables -= tables.sum(axis=others, keepdims=True) * (tables.shape[axis] * tables.shape[-1] / tables.size)
        ends = count * arity * max(arity - 1, 1)
        pushes += ends * float(np.tanh(np.ptp(tables, axis=axes) / 2).mean())
        links += ends
    free = max(int(np.count_nonzero(graph.cardinalities > 1)), 1)
    return Coupling(quantile(np.concatenate(spans), 0.9), pushes * (1 / free - 1 / max(links, free)), hard)


def has_wide_tables(graph: FactorGraph) -> bool:
    """Whether some table has more than two variables."""
    return any(group.tables.ndim > 3 for group in graph.groups)


def tables_repeat(graph: FactorGraph) -> bool:
    """Whether the tables are few, up to a factor and to the order of their entries. A sample is enough."""
    for group in graph.groups:
        tables = np.maximum(group.tables[:: len(group.tables) // 200 + 1], -1e300)
        tables = np.sort(tables.reshape(len(tables), -1)[:, :4096], axis=1)
        if len(set(map(bytes, np.maximum(tables - tables[:, -1:], -700).astype(np.float32, order="C")))) > 10:
            return False
    return True


def _sample(tables: np.ndarray) -> np.ndarray:
    """Some of the tables; of a huge one, the corner where most variables have their lowest states."""
    tables = tables[:: tables.size // _SAMPLE + 1]
    while tables[0].size > _SAMPLE:
        axis = 1 + int(np.argmax(tables.shape[1:]))
        tables = tables[(*[slice(None)] * axis, slice(tables.shape[axis] // 2))]
    return tables
