"""The structure that a plan is made for: what may stand in for its model, and where each table entry goes."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ttz.core.proof.floats import SLACK, UNIT
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models.checks import MAX_LOG_WEIGHT, check_whole_logs, find_bad_entry, real_array
from ttz.models.mrf import MRF

_PIECE_ENTRIES, _LEAST_ENTRIES = 2**18, 64
"""Entries read between two looks at the clock, and the fewest that a member counts as."""


def check_same_structure(model: MRF, other: MRF) -> None:
    """Refuse ``other`` unless it has the state counts of ``model``, and its scopes factor by factor."""
    if difference := _difference(model, other):
        raise ValueError(f"the model does not fit the plan: {difference}. Prepare another plan.")


def _difference(model: MRF, other: MRF) -> str | None:
    if other.n_variables != model.n_variables:
        return f"it has {other.n_variables} variables, and the plan has {model.n_variables}"
    if len(unequal := np.flatnonzero(other.cardinalities != model.cardinalities)):
        v = unequal[0]
        return f"variable {v} has {other.cardinalities[v]} states, and {model.cardinalities[v]} in the plan"
    if other.n_factors != model.n_factors:
        return f"it has {other.n_factors} factors, and the plan has {model.n_factors}"
    if len(other.groups) == len(model.groups) and all(
        np.array_equal(own.scopes, theirs.scopes) and np.array_equal(own.index, theirs.index)
        for own, theirs in zip(model.groups, other.groups, strict=True)
    ):
        return None
    for k, ((own, _), (theirs, _)) in enumerate(zip(model.factors, other.factors, strict=True)):
        if own != theirs:
            return f"factor {k} has the scope {theirs}, and {own} in the plan"
    return None


def batch_size(model: MRF, shapes: Sequence[tuple[int, ...]]) -> int | None:
    """The length of the batch axis of arrays with these shapes, one for each group; None if none has one."""
    if len(shapes) != len(model.groups):
        raise ValueError(
            f"log_tables needs one array for each of the model's {len(model.groups)} groups, but has {len(shapes)}"
        )
    size = None
    for g, (group, shape) in enumerate(zip(model.groups, shapes, strict=True)):
        if len(shape) == group.tables.ndim and shape == group.tables.shape:  # or a traced batch size would be compared
            continue
        if shape[1:] != group.tables.shape:
            raise ValueError(
                f"log_tables[{g}] has shape {shape}. It needs the shape {group.tables.shape} of "
                f"model.groups[{g}].tables, with one more leading axis for a batch."
            )
        if size is not None and size != shape[0]:
            raise ValueError(f"log_tables[{g}] holds a batch of {shape[0]}, but an earlier array one of {size}")
        size = shape[0]
    return size


def listed(log_tables: Any) -> list[Any]:
    """The arrays of ``log_tables``, which must not be a single array: its rows would pass for groups."""
    if (
        isinstance(log_tables, str | bytes | dict | set | frozenset)
        or hasattr(log_tables, "shape")
        or not hasattr(log_tables, "__iter__")
    ):
        raise TypeError(
            f"log_tables must be a list with one array for each of model.groups, not {type(log_tables).__name__}"
        )
    return list(log_tables)


def without_repeats(array: np.ndarray) -> np.ndarray:
    """A view with length 1 along each axis that only repeats its entries, as those of ``np.broadcast_to`` do."""
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]


class BadEntryError(ValueError):
    """A member's tables hold something that is no log weight."""


class TableRows:
    """A caller's ``log_tables`` as rows: one for each member, with the entries of all groups one after another.

    A table that the members share is read once, however many they are.
    """

    def __init__(self, model: MRF, log_tables: Any) -> None:
        given = [_exact_numbers(array, f"log_tables[{g}]") for g, array in enumerate(listed(log_tables))]
        size = batch_size(model, [array.shape for array in given])
        self._model = model
        self.batched, self.count = size is not None, 1 if size is None else size
        self._arrays = [
            np.broadcast_to(a, (self.count, *g.tables.shape)) for a, g in zip(given, model.groups, strict=True)
        ]
        self._shared = [g for g, array in enumerate(self._arrays) if self.count > 1 and array.strides[0] == 0]
        self._own = [g for g in range(len(given)) if g not in self._shared]
        self._piece = max(_PIECE_ENTRIES // max(sum(model.groups[g].tables.size for g in self._own), _LEAST_ENTRIES), 1)

    def take(self, members: Sequence[int] | np.ndarray) -> np.ndarray:
        """A float64 copy of some rows."""
        rows = np.empty((len(members), sum(group.tables.size for group in self._model.groups)))
        which = slice(members[0], members[0] + 1) if len(members) == 1 else members  # a slice makes no second copy
        for own, array in zip(as_groups(self._model, rows), self._arrays, strict=True):
            own[...] = array[which]
        return rows

    def fault(self, member: int, groups: Sequence[int] | None = None) -> BadEntryError | None:
        """What is wrong with a member's tables, or with those of some groups, if anything."""
        for g in range(len(self._arrays)) if groups is None else groups:
            tables = self._arrays[g][member].astype(float, copy=False)
            if bad := find_bad_entry(tables, log=True):
                place = tuple(int(i) for i in np.unravel_index(bad[0], tables.shape))
                return BadEntryError(f"log_tables[{g}] has the entry {tables[place]} at {place}. {bad[1]}")
        return None

    def screen(self, deadline: float) -> tuple[np.ndarray, dict[int, Exception]]:
        """The members whose entries are log weights, and the others' faults; as far as is found by the ``deadline``.

        The order is from warm to cold, since one member that needs an exponent for each entry slows down its stack.
        """
        if fault := self.fault(0, self._shared):
            return np.zeros(0, dtype=int), dict.fromkeys(range(self.count), fault)
        coldness, faults = np.full(self.count, np.nan), dict[int, Exception]()
        for piece in self._pieces(self.count, deadline):
            coldness[piece] = 0.0
            for array in (self._arrays[g][piece] for g in self._own):
                axes = tuple(range(1, array.ndim))
                top = array.max(axis=axes, initial=0).astype(float)
                low = array.min(axis=axes, initial=0, where=array > -np.inf).astype(float)
                largest = np.maximum(top, -low)
                coldness[piece] += array.shape[1] * np.where(largest <= MAX_LOG_WEIGHT, largest, np.nan)
            for k in (piece.start + np.flatnonzero(np.isnan(coldness[piece]))).tolist():
                faults[k] = self.fault(k, self._own) or BadEntryError("log_tables changed during the call")
        return np.argsort(coldness, kind="stable")[: np.count_nonzero(coldness >= 0)], faults

    def uniform_estimates(self, entries: "EntryMap", members: np.ndarray, deadline: float) -> np.ndarray:
        """ln Z as the uniform distribution sees it, for members that were not solved; NaN from the ``deadline`` on."""
        estimates = np.full(len(members), np.nan)
        if not len(members):
            return estimates
        entropy, weights = entries.uniform_distribution()

        def mean(g: int, which: Any) -> np.ndarray:
            terms = np.where(weights[g] > 0, self._arrays[g][which], 0) * weights[g]
            return terms.reshape(len(terms), -1).sum(axis=1)

        shared = entropy + sum(mean(g, slice(1)) for g in self._shared)
        for piece in self._pieces(len(members), deadline):
            estimates[piece] = shared + sum(mean(g, members[piece]) for g in self._own)
        return estimates

    def _pieces(self, count: int, deadline: float) -> Iterator[slice]:
        for start in range(0, count, self._piece):
            yield slice(start, start + self._piece)
            if time.time() > deadline:
                return


def _exact_numbers(array: Any, what: str) -> np.ndarray:
    """An array whose entries float64 holds. A plain one is left as it is, since a batch may be too large to copy."""
    if type(array) is np.ndarray and array.dtype.kind in "iuf" and array.itemsize <= 8:
        distinct = without_repeats(array)
        if array.dtype.kind != "f" and max(int(distinct.max(initial=0)), -int(distinct.min(initial=0))) > 2**53:
            check_whole_logs(distinct, distinct.astype(float), what)
        return array
    floats, given = real_array(array, what), np.asarray(array)
    check_whole_logs(array, floats, what)
    if ((floats != given) & ~np.isnan(floats)).any():
        raise ValueError(f"{what} has entries with more digits than float64 holds. Round them with astype(float).")
    return floats


def as_groups(model: MRF, rows: np.ndarray) -> list[np.ndarray]:
    """Views of a row, or of several, with the shapes of the model's groups."""
    ends = np.cumsum([group.tables.size for group in model.groups], dtype=int)
    return [
        rows[..., end - group.tables.size : end].reshape(*rows.shape[:-1], *group.tables.shape)
        for group, end in zip(model.groups, ends, strict=True)
    ]


def with_row(model: MRF, row: np.ndarray) -> MRF:
    """The model with these log tables. Refuses an entry that is no log weight."""
    groups = (replace(g, tables=tables) for g, tables in zip(model.groups, as_groups(model, row), strict=True))
    return MRF.from_groups(model.cardinalities, groups, log=True, evidence=model.evidence)


def with_evidence_as_zeros(model: MRF, kept: Mapping[int, int]) -> MRF | None:
    """The same Z with only the variables in ``kept`` observed; None if another observed one is in no table."""
    states = np.full(model.n_variables, -1)
    states[list(model.evidence)] = list(model.evidence.values())
    states[list(kept)] = -1
    groups, missed = [], states >= 0
    for group in model.groups:
        tables, missed[group.scopes] = group.tables.copy(), False
        for axis, own in enumerate(states[group.scopes].T[:, :, None], start=1):
            ruled_out = (own >= 0) & (own != np.arange(tables.shape[axis]))
            np.moveaxis(tables, axis, 1)[ruled_out] = -np.inf if model.log else 0.0
        groups.append(replace(group, tables=tables))
    if missed.any():
        return None
    evidence = {v: model.evidence[v] for v in kept}
    return MRF.from_groups(
        model.cardinalities, groups, log=model.log, log_error=model.log_error, evidence=evidence, copy=False
    )


class EntryMap:
    """Where the entries of a model's graph stand in a row of its tables. docs/proofs/batches.md relies on this."""

    def __init__(self, model: MRF) -> None:
        self.model, self.size = model, sum(group.tables.size for group in model.groups)
        self._free = model.cardinalities > 1
        self._free[list(model.evidence)] = False
        self._numbered: tuple[FactorGraph, np.ndarray] | None = None
        shapes = {group.tables.shape[1:] for group in model.groups} - {()}
        self.is_plain = bool(self._free.all()) and len(shapes) == len(model.groups)
        """Whether the graph's groups are the model's own, so that no index is needed."""

    @property
    def graph(self) -> FactorGraph:
        """The state counts, scopes and shapes of the tables that :meth:`gather` lists. Its entries mean nothing."""
        return FactorGraph(self.model.cardinalities, self.model.groups) if self.is_plain else self._places[0]

    def gather(self, rows: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The stacks of the graph's groups, and the entries of the tables that have no free variable; for each row."""
        if self.is_plain:
            return as_groups(self.model, rows), rows[..., :0]
        return [rows[..., places.tables] for places in self._places[0].groups], rows[..., self._places[1]]

    def graph_of(self, row: np.ndarray) -> FactorGraph:
        """The graph of the model with this row of checked log weights: docs/proofs/guarantee.md, (G1)."""
        stacks, constants = self.gather(row)
        constant = math.fsum(constants.tolist())
        error = SLACK * UNIT * abs(constant) if math.isfinite(constant) else 0.0
        return replace(self.graph, plans={}).with_tables(stacks, constant, error)

    def spread(self, marginals: Sequence[np.ndarray], into: np.ndarray) -> None:
        """Write the graph's marginals into zeros: a row, or several, whose axis then leads in ``marginals`` too."""
        if self.is_plain:
            for own, stack in zip(as_groups(self.model, into), marginals, strict=True):
                own[...] = stack
            return
        into[..., self._places[1]] = 1.0
        for places, stack in zip(self._places[0].groups, marginals, strict=True):
            into[..., places.tables] = stack

    def uniform_distribution(self) -> tuple[float, list[np.ndarray]]:
        """The entropy of the uniform distribution given the evidence, and its marginals on the model's groups."""
        row = np.zeros(self.size)
        self.spread([np.full(g.tables.shape, 1 / g.tables[0].size) for g in self.graph.groups], row)
        return float(np.log(self.model.cardinalities[self._free]).sum()), as_groups(self.model, row)

    def bytes_of_member(self, gradient: bool) -> int:
        """One member's row, its gradient, and the index that places that."""
        return 8 * self.size * (1 + gradient * (1 if self.is_plain else 3))

    @property
    def _places(self) -> tuple[FactorGraph, np.ndarray]:
        self._numbered = self._numbered or self._find_places()  # a new attribute could disturb a thread that pickles
        return self._numbered

    def _find_places(self) -> tuple[FactorGraph, np.ndarray]:
        """Found by applying the evidence to tables that hold their own entries' numbers."""
        numbered = with_row(self.model, np.arange(self.size, dtype=float))
        states = np.zeros(numbered.n_variables, dtype=np.intp)
        states[list(numbered.evidence)] = list(numbered.evidence.values())
        constants = [np.zeros(0)]
        for group in numbered.groups:
            rows = np.flatnonzero(~self._free[group.scopes].any(axis=1))
            constants.append(group.tables[(rows, *states[group.scopes[rows]].T)])
        graph = FactorGraph.from_model(numbered)
        places = graph.with_tables([group.tables.astype(np.intp) for group in graph.groups])
        return places, np.concatenate(constants).astype(np.intp)
