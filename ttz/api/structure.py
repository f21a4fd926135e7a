"""The structure that a plan is made for: what may stand in for its model, and where each table entry goes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models.checks import MAX_LOG_WEIGHT, find_bad_entry, real_array
from ttz.models.mrf import MRF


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
        if shape == group.tables.shape:
            continue
        if shape[1:] != group.tables.shape:
            raise ValueError(
                f"log_tables[{g}] has shape {shape}. It needs the shape {group.tables.shape} of "
                f"model.groups[{g}].tables, with one more leading axis for a batch."
            )
        if size not in (None, shape[0]):
            raise ValueError(f"log_tables[{g}] holds a batch of {shape[0]}, but an earlier array one of {size}")
        size = shape[0]
    return size


def listed(log_tables: Any) -> list[Any]:
    """The arrays of ``log_tables``, which must not be a single array: its rows would pass for groups."""
    if not isinstance(log_tables, Sequence) or isinstance(log_tables, str | bytes):
        raise TypeError(
            f"log_tables must be a list with one array for each of model.groups, not {type(log_tables).__name__}"
        )
    return list(log_tables)


class TableRows:
    """A caller's ``log_tables`` as rows: one for each member, with the entries of all groups one after another."""

    def __init__(self, model: MRF, log_tables: Any) -> None:
        given = [_floats(array, f"log_tables[{g}]") for g, array in enumerate(listed(log_tables))]
        size = batch_size(model, [array.shape for array in given])
        self._model = model
        self.batched, self.count = size is not None, 1 if size is None else size
        self._arrays = [
            np.broadcast_to(a, (self.count, *g.tables.shape)) for a, g in zip(given, model.groups, strict=True)
        ]

    def take(self, members: Sequence[int] | np.ndarray) -> np.ndarray:
        """A float64 copy of some rows."""
        rows = np.empty((len(members), sum(group.tables.size for group in self._model.groups)))
        which = slice(members[0], members[0] + 1) if len(members) == 1 else members  # a slice makes no second copy
        for own, array in zip(as_groups(self._model, rows), self._arrays, strict=True):
            own[...] = array[which]
        return rows

    def ranges(self, members: slice) -> tuple[np.ndarray, np.ndarray]:
        """For some members: the largest magnitude of an entry other than ``-inf``, and how cold they are."""
        largest, coldness = np.zeros((2, len(range(self.count)[members])))
        for array in (array[members] for array in self._arrays):
            axes = tuple(range(1, array.ndim))
            top = array.max(axis=axes, initial=0.0).astype(float)
            low = array.min(axis=axes, initial=0.0, where=array > -np.inf).astype(float)
            largest = np.maximum(largest, np.maximum(top, -low))
            coldness += array.shape[1] * np.minimum(largest, MAX_LOG_WEIGHT)
        return largest, coldness


def _floats(array: Any, what: str) -> np.ndarray:
    """Plain arrays of floats are left as they are: a batch may be too large to copy."""
    plain = type(array) is np.ndarray and array.dtype.kind == "f" and array.itemsize <= 8
    if plain:
        return array
    floats, given = real_array(array, what), np.asarray(array)
    if given.dtype.kind == "f" and not np.array_equal(floats, given, equal_nan=True):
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


def row_fault(model: MRF, row: np.ndarray) -> str | None:
    """What is wrong with a row of log tables, if anything."""
    for g, tables in enumerate(as_groups(model, row)):
        if bad := find_bad_entry(tables, log=True):
            place = tuple(int(i) for i in np.unravel_index(bad[0], tables.shape))
            return f"log_tables[{g}] has the entry {tables[place]} at {place}. {bad[1]}"
    return None


class EntryMap:
    """Where the entries of a model's graph stand in a row of its tables. docs/plans.md's proof relies on this."""

    def __init__(self, model: MRF) -> None:
        self._model, self.size = model, sum(group.tables.size for group in model.groups)
        self._free = model.cardinalities > 1
        self._free[list(model.evidence)] = False
        shapes = {group.tables.shape[1:] for group in model.groups} - {()}
        self.is_plain = bool(self._free.all()) and len(shapes) == len(model.groups)
        """Whether the graph's groups are the model's own, so that no index is needed."""

    @property
    def graph(self) -> FactorGraph:
        """The state counts, scopes and shapes of the tables that :meth:`gather` lists. Its entries mean nothing."""
        return FactorGraph(self._model.cardinalities, self._model.groups) if self.is_plain else self._places[0]

    def gather(self, rows: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The stacks of the graph's groups, and the entries of the tables that have no free variable; for each row."""
        if self.is_plain:
            return as_groups(self._model, rows), rows[..., :0]
        return [rows[..., places.tables] for places in self._places[0].groups], rows[..., self._places[1]]

    def spread(self, marginals: Sequence[np.ndarray], into: np.ndarray) -> None:
        """Write the graph's marginals into zeros: a row, or several, whose axis then leads in ``marginals`` too."""
        if self.is_plain:
            for own, stack in zip(as_groups(self._model, into), marginals, strict=True):
                own[...] = stack
            return
        into[..., self._places[1]] = 1.0
        for places, stack in zip(self._places[0].groups, marginals, strict=True):
            into[..., places.tables] = stack

    def uniform_estimates(self, rows: np.ndarray) -> np.ndarray:
        """For each row, ln Z as the uniform distribution sees it: the estimate for a member that was not solved."""
        stacks, constants = self.gather(rows)
        total = np.log(self._model.cardinalities[self._free]).sum() + constants.sum(axis=1)
        return sum((stack.sum(axis=tuple(range(1, stack.ndim))) / stack[0, 0].size for stack in stacks), total)

    @cached_property
    def _places(self) -> tuple[FactorGraph, np.ndarray]:
        """Found by applying the evidence to tables that hold their own entries' numbers."""
        numbered = with_row(self._model, np.arange(self.size, dtype=float))
        states = np.zeros(numbered.n_variables, dtype=np.intp)
        states[list(numbered.evidence)] = list(numbered.evidence.values())
        constants = [np.zeros(0)]
        for group in numbered.groups:
            rows = np.flatnonzero(~self._free[group.scopes].any(axis=1))
            constants.append(group.tables[(rows, *states[group.scopes[rows]].T)])
        graph = FactorGraph.from_model(numbered)
        places = graph.with_tables([group.tables.astype(np.intp) for group in graph.groups])
        return places, np.concatenate(constants).astype(np.intp)
