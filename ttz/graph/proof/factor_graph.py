"""The form of a model that methods work on: log tables, with the evidence applied."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ttz.core.proof.estimate import Estimate
from ttz.core.proof.floats import FUNCTION_ERROR, SLACK, UNIT
from ttz.models.mrf import MRF, FactorGroup

Factor = tuple[tuple[int, ...], np.ndarray]


@dataclass(frozen=True)
class FactorGraph:
    """Log tables over variables, where ``-inf`` is a zero weight.

    The model's ln Z is within ``error`` of ``constant`` plus the ln Z of these tables. Variables keep the model's
    numbers. An observed one has one state, and no scope holds a variable with one state. A variable may be in no
    scope, and scopes may repeat and come in any order.

    ``plans`` is for what depends on scopes and shapes alone. Graphs made by :meth:`with_tables` share it.
    ``frame`` is a hint for drawing the graph: the scopes before evidence cut them, as (k, arity) arrays, if it did.
    """

    cardinalities: np.ndarray
    groups: tuple[FactorGroup, ...]
    constant: float = 0.0
    error: float = 0.0
    plans: dict[Any, Any] = field(default_factory=dict, compare=False, repr=False)
    frame: tuple[np.ndarray, ...] = field(default=(), compare=False, repr=False)

    @classmethod
    def from_model(cls, model: MRF) -> "FactorGraph":
        """Apply the evidence and take logs: docs/proofs/guarantee.md, (G1). A group's ``index`` numbers its factors."""
        fixed = np.where(model.cardinalities == 1, 0, -1)
        fixed[list(model.evidence)] = list(model.evidence.values())
        groups, error, constant = [], model.log_error, 0.0
        for group in regroup([part for given in model.groups for part in _condition(given, fixed)]):
            if not model.log:
                with np.errstate(divide="ignore"):
                    group = replace(group, tables=np.log(group.tables))
                error += FUNCTION_ERROR * float(largest_magnitudes(group.tables).sum())
            if group.tables.ndim > 1:
                groups.append(group)
            else:
                constant = math.fsum(group.tables)
                error += UNIT * abs(constant) if math.isfinite(constant) else 0.0
        frame = tuple(group.scopes for group in model.groups) if (fixed >= 0).any() else ()
        return cls(np.where(fixed < 0, model.cardinalities, 1), tuple(groups), constant, SLACK * error, frame=frame)

    @classmethod
    def from_factors(
        cls, cardinalities: np.ndarray, factors: Iterable[Factor], constant: float = 0.0, error: float = 0.0
    ) -> "FactorGraph":
        """Group (scope, log table) pairs by shape. Each group's ``index`` holds their positions."""
        by_shape: dict[tuple[int, ...], list[tuple[tuple[int, ...], np.ndarray, int]]] = {}
        for k, (scope, table) in enumerate(factors):
            by_shape.setdefault(table.shape, []).append((scope, table, k))
        groups = (FactorGroup(*map(np.array, zip(*same, strict=True))) for same in by_shape.values())
        return cls(np.asarray(cardinalities, dtype=np.int64), tuple(groups), constant, error)

    @property
    def n_variables(self) -> int:
        return len(self.cardinalities)

    @property
    def n_factors(self) -> int:
        return sum(len(group.index) for group in self.groups)

    def factors(self) -> Iterator[Factor]:
        """The (scope, log table) pairs, group after group."""
        for group in self.groups:
            yield from zip(map(tuple, group.scopes.tolist()), group.tables, strict=True)

    def with_tables(self, tables: Sequence[np.ndarray], constant: float = 0.0, error: float = 0.0) -> "FactorGraph":
        """The same graph, and the same ``plans``, with one new stack of log tables for each group."""
        groups = tuple(replace(group, tables=new) for group, new in zip(self.groups, tables, strict=True))
        return replace(self, groups=groups, constant=constant, error=error)

    def lift(self, estimate: Estimate) -> Estimate:
        """Turn an estimate for these tables into one for the model: add ``constant``, widen by ``error``."""
        return estimate.shifted(self.constant, self.error)


@dataclass(frozen=True)
class Beliefs:
    """Marginals of a :class:`FactorGraph`, with the estimate of the model's ln Z found on the way.

    ``variables`` holds each variable's probabilities, one variable after another, so variable ``i`` starts at
    ``cardinalities[:i].sum()``. ``groups[g]`` has the shape of ``graph.groups[g].tables``. Where Z = 0, or no
    allowed state was found, ``estimate.log_z`` is ``-inf`` and the arrays mean nothing.
    """

    estimate: Estimate
    variables: np.ndarray
    groups: tuple[np.ndarray, ...]


def largest_magnitudes(tables: np.ndarray) -> np.ndarray:
    """The largest finite absolute entry of each table in a stack; 0 where there is none."""
    flat = tables.reshape(len(tables), -1)
    finite = np.isfinite(flat)
    return np.maximum(flat.max(axis=1, where=finite, initial=0.0), -flat.min(axis=1, where=finite, initial=0.0))


def regroup(parts: list[FactorGroup]) -> tuple[FactorGroup, ...]:
    """One group for each shape, with the factors in the order of ``parts``."""
    by_shape: dict[tuple[int, ...], list[FactorGroup]] = {}
    for part in parts:
        if len(part.index):
            by_shape.setdefault(part.tables.shape[1:], []).append(part)
    return tuple(
        FactorGroup(*map(np.concatenate, zip(*((p.scopes, p.tables, p.index) for p in same), strict=True)))
        if len(same) > 1
        else same[0]
        for same in by_shape.values()
    )


def take(group: FactorGroup, rows: np.ndarray) -> FactorGroup:
    """Some of a group's factors."""
    return FactorGroup(group.scopes[rows], group.tables[rows], group.index[rows])


def _condition(group: FactorGroup, fixed: np.ndarray) -> Iterator[FactorGroup]:
    """Slice away the axes whose variable has a fixed state; yields one group for each pattern of such axes."""
    held = (fixed >= 0)[group.scopes]
    if not held.any():
        yield group
        return
    codes = np.zeros(len(held), dtype=np.uint64)
    for axis, column in enumerate(held.T):
        codes[column] += np.uint64(1 << axis)
    untouched, order = codes == 0, np.flatnonzero(codes)
    yield FactorGroup(*(np.compress(untouched, array, axis=0) for array in (group.scopes, group.tables, group.index)))
    order = order[np.argsort(codes[order], kind="stable")]
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        pattern, scopes = held[rows[0]], group.scopes[rows]
        where = [fixed[scopes[:, axis]] if is_fixed else slice(None) for axis, is_fixed in enumerate(pattern)]
        yield FactorGroup(scopes[:, ~pattern], group.tables[(rows, *where)], group.index[rows])
