"""A discrete Markov random field, with its factors stored as arrays grouped by shape."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class FactorGroup:
    """Factors of one shape: ``scopes`` is (k, arity), ``tables`` (k, *shape), ``index`` their k factor numbers."""

    scopes: np.ndarray
    tables: np.ndarray
    index: np.ndarray


class MRF:
    """A Markov random field: Z is the sum, over the states that agree with the evidence, of the product of tables."""

    cardinalities: np.ndarray
    groups: tuple[FactorGroup, ...]
    log: bool
    """Whether the tables hold log weights."""
    log_error: float
    """A bound on how far a builder's own rounding has moved ln Z from that of the numbers it was given."""
    names: tuple[Hashable, ...] | None
    evidence: dict[int, int]

    def __init__(
        self,
        cardinalities: ArrayLike,
        factors: Iterable[tuple[Sequence[int], ArrayLike]] = (),
        *,
        log: bool = False,
        names: Sequence[Hashable] | None = None,
        evidence: Mapping[int, int] | None = None,
    ) -> None:
        self.cardinalities = np.array(cardinalities, dtype=np.int64)
        self.log, self.log_error = log, 0.0
        self.names = None if names is None else tuple(names)
        self.evidence = dict(evidence or {})
        by_shape: dict[tuple[int, ...], list] = {}
        for k, (scope, table) in enumerate(factors):
            by_shape.setdefault(np.shape(table), []).append((scope, table, k))
        self.groups = tuple(
            FactorGroup(
                np.array([f[0] for f in same], dtype=np.int64).reshape(len(same), len(shape)),
                np.array([f[1] for f in same], dtype=float),
                np.array([f[2] for f in same]),
            )
            for shape, same in by_shape.items()
        )

    @classmethod
    def from_groups(
        cls, cardinalities: ArrayLike, groups: Iterable[FactorGroup], *, log: bool = False, log_error: float = 0.0
    ) -> "MRF":
        """A model from factors that are already stacked."""
        model = cls(cardinalities, log=log)
        model.groups, model.log_error = tuple(groups), log_error
        return model

    @property
    def n_variables(self) -> int:
        return len(self.cardinalities)

    @property
    def n_factors(self) -> int:
        return sum(len(group.index) for group in self.groups)

    @cached_property
    def factors(self) -> Sequence[tuple[tuple[int, ...], np.ndarray]]:
        """The (scope, table) pairs, in the order given."""
        found = {
            int(k): (tuple(scope.tolist()), np.asarray(table))
            for group in self.groups
            for k, scope, table in zip(group.index, group.scopes, group.tables, strict=True)
        }
        return [found[k] for k in range(self.n_factors)]
