"""Training examples, checked and grouped so that each distinct model is solved once."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ttz.core import prices
from ttz.core.arguments import in_given_order, labelled_axes
from ttz.core.budget import Budget
from ttz.learning.family import Features, LogLinear
from ttz.learning.proof.layout import HIDDEN
from ttz.learning.sharing import WeightIndex

PIECE = 2**20
"""Entries in one working array. A dozen such arrays fit in the margin of any memory limit."""

EXAMPLES = "going through the examples"
"""The job that is named when time runs out."""

Families = LogLinear | Sequence[LogLinear]
AllFeatures = Features | Sequence[Features]


@dataclass(frozen=True, eq=False)
class ExampleBatch:
    """Examples of one family, whose weights stand at ``positions`` among all.

    Example i has the state ``states[i]``, where a variable may be ``HIDDEN``, and the features ``inputs[models[i]]``.
    """

    family: LogLinear
    positions: np.ndarray
    inputs: np.ndarray
    models: np.ndarray
    states: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        """The number of examples of each model."""
        return np.bincount(self.models, minlength=len(self.inputs))

    def entries(self, weights: np.ndarray) -> np.ndarray:
        """Each model's log tables, under the weights of all families."""
        return self.family.contributions.entries(weights[self.positions], self.inputs)

    def pull_back(self, by_entry: np.ndarray, gradient: np.ndarray) -> None:
        """Add to a ``gradient`` in all the weights one in the :meth:`entries`, which may be flattened."""
        gradient[self.positions] += self.family.pull_back(by_entry.reshape(len(self.inputs), -1), self.inputs)

    def pieces(self, budget: Budget, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Models and states of so few examples at a time that each may take ``width`` entries."""
        step = max(PIECE // width, 1)
        for start in range(0, len(self.states), step):
            budget.check_time(EXAMPLES)
            yield self.models[start : start + step], self.states[start : start + step]

    def selected(self, models: np.ndarray, states: np.ndarray) -> np.ndarray:
        """What each of these examples selects in each factor, as a place in the flattened :meth:`entries`."""
        return self.family.layout.selected(states) + self.family.layout.size * models[:, None]


@dataclass(frozen=True, eq=False)
class Examples:
    """All the examples of a call. ``index`` numbers the weights that their families share."""

    index: WeightIndex
    batches: list[ExampleBatch]

    @property
    def count(self) -> int:
        return sum(len(batch.states) for batch in self.batches)

    @property
    def memory(self) -> int:
        return sum(batch.inputs.nbytes + batch.models.nbytes + batch.states.nbytes for batch in self.batches)

    @property
    def has_hidden(self) -> bool:
        return any(batch.states.min() == HIDDEN for batch in self.batches)


def read_examples(
    family: Families, states: Any, features: AllFeatures, budget: Budget, index: WeightIndex | None = None
) -> Examples:
    """Check the examples against their families. The weights are those of ``index``, or else of the families."""
    listed = _listed(family, states, features)
    index = index or WeightIndex.joined(own.index for own in dict.fromkeys(own for own, _, _ in listed))
    alike: dict[bytes, tuple[LogLinear, np.ndarray, list[tuple[np.ndarray, np.ndarray]]]] = {}
    known: dict[LogLinear, list[tuple[np.ndarray, np.ndarray]]] = {}
    for number, (own, shown, inputs) in enumerate(listed):
        try:
            if own not in known:
                positions = index.positions(own.index)
                known[own] = alike.setdefault(_identity(own, positions), (own, positions, []))[2]
            known[own].append(_read(own, shown, inputs, budget, may_be_one=own is not family))
        except ValueError as error:
            raise ValueError(str(error) if own is family else f"family {number}: {error}") from None
    return Examples(index, [batch for same in alike.values() for batch in _batches(*same, budget)])


def _listed(family: Any, states: Any, features: Any) -> list[tuple[LogLinear, Any, Features]]:
    if isinstance(family, LogLinear):
        return [(family, states, features)]
    if not isinstance(family, Sequence) or not family or not all(isinstance(own, LogLinear) for own in family):
        raise TypeError(
            "family must be a ttz.LogLinear, which says what the weights are, or a list of them, "
            f"not {type(family).__name__}"
        )
    if not isinstance(features, Sequence | None):
        raise TypeError("with a list of families, features must be a list too, with a dict for each")
    states = list(states) if isinstance(states, np.ndarray) else in_given_order(states, "states")
    features = [None] * len(family) if features is None else features
    if not len(family) == len(states) == len(features):
        raise ValueError(f"there are {len(family)} families, {len(states)} states and {len(features)} sets of features")
    return list(zip(family, states, features, strict=True))


def _identity(family: LogLinear, positions: np.ndarray) -> bytes:
    """Equal for families that were built apart and are the same, whose examples can then be solved together."""
    parts, layout, digest = family.contributions, family.layout, hashlib.sha256(repr(family.n_inputs).encode())
    for array in (layout.cardinalities, layout.scopes, parts.rows, parts.columns, parts.slots, parts.values, positions):
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def _read(
    family: LogLinear, states: Any, features: Features, budget: Budget, *, may_be_one: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The states and the inputs of one family's examples."""
    given, n = _as_masked(states), len(family.cardinalities)
    one = may_be_one and given.ndim == 1
    given = given[None] if one else given
    if given.ndim != 2 or given.shape[1] != n or not len(given) or given.dtype.kind not in "biuf":
        raise ValueError(
            f"states must be numbers of shape (N, {n}), a row an example, not {given.dtype} of shape {given.shape}"
        )
    kind, n_inputs = np.min_scalar_type(-family.cardinalities.max()), len(given) * family.n_inputs
    work = 8 * given.size * prices.ENTRY + 10 * n_inputs * prices.ENTRY + 3 * len(given) * prices.STEP
    budget.require("reading the examples", work)
    budget.keep("reading the examples", 3 * (given.size * kind.itemsize + 8 * n_inputs) + 24 * len(given))
    checked, step = np.empty(given.shape, kind), max(PIECE // n, 1)
    for start in range(0, len(given), step):
        values, hidden = given[start : start + step].filled(0), np.ma.getmaskarray(given[start : start + step])
        valid = (values >= 0) & (values < family.cardinalities)
        valid &= values == np.floor(values) if values.dtype.kind == "f" else True
        if not valid.all():
            row, variable = np.argwhere(~valid)[0]
            raise ValueError(
                f"example {start + row} gives variable {variable} the state {values[row, variable]}, but its states "
                f"are 0 to {family.cardinalities[variable] - 1}. Mask a missing label, as np.ma.masked_invalid and "
                "np.ma.masked_equal do; write spins s as (s + 1) // 2."
            )
        checked[start : start + step] = np.where(hidden, HIDDEN, values.astype(kind))
    return checked, family.read_features(features, None if one else len(given))


def _as_masked(states: Any) -> np.ma.MaskedArray:
    """``states`` with its mask: that of an array, of its rows, or of entries that are None or ``np.ma.masked``."""
    if axes := labelled_axes(states):
        if axes[-1].dtype.kind in "iuf" and not axes[-1].is_monotonic_increasing:
            raise ValueError("states go by position, but their columns are numbered in another order; sort them")
    elif isinstance(states, list | tuple):
        if any(isinstance(row, list | tuple | np.ndarray) for row in states):
            rows = [_without_blanks(row) for row in states]
            return np.ma.array(rows) if any(map(np.ma.isMaskedArray, rows)) else np.ma.asarray(np.array(rows))
        states = _without_blanks(states)
    return np.ma.array(states, subok=False)


def _without_blanks(row: Any) -> Any:
    if not isinstance(row, list | tuple) or {type(None), type(np.ma.masked)}.isdisjoint(map(type, row)):
        return row
    blank = [state is None or state is np.ma.masked for state in row]
    return np.ma.array([0 if gap else state for state, gap in zip(row, blank, strict=True)], mask=blank)


def _batches(
    family: LogLinear, positions: np.ndarray, parts: list[tuple[np.ndarray, np.ndarray]], budget: Budget
) -> Iterator[ExampleBatch]:
    """Group the examples by their features, and cut the groups into batches whose tables make one piece."""
    states, inputs = (np.concatenate(arrays) if len(parts) > 1 else arrays[0] for arrays in zip(*parts, strict=True))
    if not family.feature_shapes:
        yield ExampleBatch(family, positions, inputs[:1].copy(), np.zeros(len(states), dtype=np.intp), states)
        return
    numbers: dict[bytes, int] = {}
    models = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in inputs])
    numbers.clear()
    order = np.argsort(models, kind="stable")
    step = max(PIECE // max(len(family.contributions.rows), family.layout.size), 1)
    for rows in np.split(order, np.searchsorted(models[order], range(step, models.max() + 1, step))):
        budget.check_time(EXAMPLES)
        _, firsts, own = np.unique(models[rows], return_index=True, return_inverse=True)
        yield ExampleBatch(family, positions, inputs[rows[firsts]], own, states[rows])
