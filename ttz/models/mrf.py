"""A discrete Markov random field, with its factors stored as arrays grouped by shape."""

import math
import operator
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import copy as shallow_copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ttz.core.arguments import (
    check_plain_array,
    flag,
    in_given_order,
    is_truth_value,
    is_unordered,
    labelled_axes,
    whole_number,
)
from ttz.core.display import Displayed
from ttz.core.errstate import default_errstate
from ttz.models import checks
from ttz.models.checks import FactorError
from ttz.models.couplings import finite_number
from ttz.models.frozen import Frozen, FrozenDict, sealed
from ttz.models.naming import Numbering

_MOST_GATHERED = 2**20
"""How many states ``log_weight`` looks up at once, which bounds its memory."""


@dataclass(frozen=True)
class FactorGroup:
    """Factors of one shape: ``scopes`` is (k, arity), ``tables`` k tables stacked, ``index`` their k factor numbers."""

    scopes: np.ndarray
    tables: np.ndarray
    index: np.ndarray


class NumberedStates(dict[int, int]):
    """``{variable: state}`` in numbers, which a model never takes for names or labels."""

    __slots__ = ()


class Evidence(FrozenDict[int, int], NumberedStates):
    """A model's observed states."""

    __slots__ = ()


class MRF(Frozen, Displayed):
    """A Markov random field: Z is the sum, over the states that agree with the evidence, of the product of tables.

    A model is immutable: the inputs are copied, and no attribute, array or evidence can be changed.

    Parameters
    ----------
    cardinalities
        Each variable's number of states.
    factors
        (scope, table) pairs. A scope lists variables, in any order, and its table has one axis for each. A scope
        of more than 32 variables is stored without those that have one state, and its table may omit their axes.
    log
        Whether the tables hold natural logs of weights, with ``-inf`` for a zero.
    names
        A distinct, hashable name for each variable.
    state_labels
        For each variable, a distinct, hashable label for each of its states.
    evidence
        Observed states, ``{variable: state}``. Here and in scopes an integer is always a number, counted from 0,
        and anything else is a name or a label. Here it is refused if it also reads like another name or label.

    Raises
    ------
    ValueError
        For a table of the wrong shape, a weight that is negative or not finite, a finite log weight of magnitude
        over 1e150, or more than 2**28 states or table entries in all.

    Examples
    --------
    >>> model = MRF([2, 3], [(("rain", "traffic"), [[6, 3, 1], [1, 4, 5]])], names=["rain", "traffic"])
    >>> model.with_evidence({"traffic": 2})
    MRF(2 variables, 1 factors, 1 observed)
    >>> model.factors[0][0]
    (0, 1)
    """

    cardinalities: np.ndarray
    groups: tuple[FactorGroup, ...]
    log: bool
    """Whether the tables hold log weights."""
    log_error: float
    """A bound on how far a builder's or reader's own rounding has moved any state's log weight, and so ln Z."""
    names: tuple[Hashable, ...] | None
    state_labels: tuple[tuple[Hashable, ...], ...] | None
    evidence: dict[int, int]
    """The observed variables' numbers, with their states' numbers."""
    n_auxiliary: int = 0
    """How many of the last variables a reader has added. Each is a function of the others, so Z is unchanged."""
    _variables: Numbering

    @default_errstate()
    def __init__(
        self,
        cardinalities: ArrayLike,
        factors: Iterable[tuple[Sequence[Any], ArrayLike]] = (),
        *,
        log: bool = False,
        names: Iterable[Hashable] | None = None,
        state_labels: Iterable[Iterable[Hashable]] | None = None,
        evidence: Mapping[Any, Any] | None = None,
    ) -> None:
        self._set(cardinalities=sealed(checks.state_counts(cardinalities)), log=flag(log, "log"), log_error=0.0)
        variables = Numbering(self.n_variables, names, "variables")
        self._set(_variables=variables, names=variables.names)
        self._set(state_labels=None if state_labels is None else self._checked_labels(state_labels))
        self._set(evidence=Evidence(self._numbered({} if evidence is None else evidence, by_number=True, checked=True)))
        self._store(self._stack(factors))

    @classmethod
    @default_errstate()
    def from_groups(
        cls,
        cardinalities: ArrayLike,
        groups: Iterable[FactorGroup],
        *,
        log: bool = False,
        log_error: float = 0.0,
        names: Iterable[Hashable] | None = None,
        state_labels: Iterable[Iterable[Hashable]] | None = None,
        evidence: Mapping[Any, Any] | None = None,
        n_auxiliary: int = 0,
        copy: bool = True,
    ) -> "MRF":
        """A model from factors that are already stacked, with no Python loop over them.

        The groups' ``index`` arrays hold 0, 1, 2, ... once each between them. Intervals for the model are widened
        by ``log_error`` each way. With ``copy=False`` the caller gives the arrays up: the model may keep them, and
        makes them and their bases read-only; no view made earlier may be written to. ``n_auxiliary`` sets that
        attribute. The other parameters are those of :class:`MRF`.
        """
        copy, log_error = flag(copy, "copy"), finite_number(log_error, "log_error")
        if log_error < 0:
            raise ValueError(f"log_error must be finite and not negative, not {log_error}")
        model = cls(cardinalities, log=log, names=names, state_labels=state_labels, evidence=evidence)
        model._set(n_auxiliary=whole_number(n_auxiliary, "n_auxiliary", least=0), log_error=log_error)
        if model.n_auxiliary > model.n_variables:
            raise ValueError(f"n_auxiliary is {n_auxiliary}, but the model has only {model.n_variables} variables")
        groups = list(groups)
        checks.check_entries(sum(np.size(group.tables) for group in groups))
        groups = [_typed(group, copy, model.log) for group in groups if len(group.index)]
        seen = np.zeros(sum(len(group.index) for group in groups), bool)
        for group in groups:
            if group.index.min() >= 0 and group.index.max() < len(seen):
                seen[group.index] = True
        if not seen.all():
            raise ValueError("between them, the groups' index arrays must hold 0, 1, 2, ... once each")
        model._store(groups)
        return model

    @property
    def n_variables(self) -> int:
        return len(self.cardinalities)

    @property
    def n_factors(self) -> int:
        return sum(len(group.index) for group in self.groups)

    @cached_property
    def factors(self) -> Sequence[tuple[tuple[int, ...], np.ndarray]]:
        """The (scope, table) pairs, in the order given, with variables as numbers.

        The builders put one factor for each variable, in order, and then one for each edge.
        """
        pairs: list[Any] = [None] * self.n_factors
        for group in self.groups:
            for row, (k, scope) in enumerate(zip(group.index.tolist(), group.scopes.tolist(), strict=True)):
                pairs[k] = (tuple(scope), group.tables[row, ...])
        return tuple(pairs)

    @default_errstate()
    def log_weight(self, states: ArrayLike | Mapping[Any, Any]) -> Any:
        """The log of the product of the tables at each state: what Z sums, whether the tables hold weights or logs.

        It is ``-inf`` at a state that meets a zero or disagrees with the evidence. This is plain floating point, with
        no proved bound.

        Parameters
        ----------
        states
            State numbers of shape (..., n_variables), or one ``{variable: state}``, read as by :meth:`resolve`, which
            may leave out the observed variables.

        Returns
        -------
        float or ndarray
            Of shape (...).

        Examples
        --------
        >>> model = MRF([2, 2], [((0, 1), [[1, 2], [3, 0]])], evidence={0: 1})
        >>> np.exp(model.log_weight([[1, 0], [1, 1], [0, 0]])).round(6).tolist()
        [3.0, 0.0, 0.0]
        """
        if isinstance(states, Mapping):
            given = self.evidence | self.resolve(states)
            if missing := [v for v in range(self.n_variables) if v not in given]:
                raise ValueError(f"variable {self.names[missing[0]] if self.names else missing[0]!r} is given no state")
            states = [given[v] for v in range(self.n_variables)]
        numbers = checks.state_numbers(states, self.cardinalities)
        rows = numbers.reshape(math.prod(numbers.shape[:-1]), self.n_variables)
        total = np.zeros(len(rows))
        for group in self.groups:
            step = max(_MOST_GATHERED // max(group.scopes.size, len(group.index)), 1)
            for at in range(0, len(rows), step):
                axes = np.moveaxis(rows[at : at + step, group.scopes], -1, 0)
                entries = group.tables[(np.arange(len(group.index)), *axes)]
                with np.errstate(divide="ignore"):
                    total[at : at + step] += (entries if self.log else np.log(entries)).sum(axis=-1)
        total[(rows[:, list(self.evidence)] != list(self.evidence.values())).any(axis=1)] = -np.inf
        return total.reshape(numbers.shape[:-1]) if numbers.ndim > 1 else float(total[0])

    def variable_number(self, variable: Any) -> int:
        """The number of a variable given by name or number. Where some name is an integer, integers are names."""
        return self._variables.find(variable)

    def resolve(self, assignment: Mapping[Any, Any], *, by_number: bool = False) -> dict[int, int]:
        """Turn ``{variable: state}``, by names and labels or by numbers, into numbers.

        Where some name is an integer, as a graph's nodes often are, integers are read as names; the same goes for
        a variable's labels. Otherwise an integer is a number, and is refused if it also reads like another name or
        label, as 1 does among ``"1"`` and ``"2"``. With ``by_number`` integers are always numbers, as they are in the
        result and in any model's ``evidence``.
        """
        by_number = flag(by_number, "by_number") or isinstance(assignment, NumberedStates)
        numbers = self._numbered(assignment, by_number)
        if not by_number and (last := max(numbers, default=-1)) >= (own := self.n_variables - self.n_auxiliary):
            raise ValueError(f"{last} is not among the variables: there are {own}, numbered from 0")
        return numbers

    def resolve_scope(self, variables: Any, *, by_number: bool | None = None) -> list[int]:
        """The numbers of a list of variables. Only integers can be in doubt.

        With ``by_number=True`` they are numbers, as in a factor's scope, and with False they are read as
        :meth:`resolve` reads them. By default one that is a variable's number and reads like another's name is refused.
        """
        by_number = None if by_number is None else flag(by_number, "by_number")
        if isinstance(variables, np.ndarray):
            variables = variables.tolist()
        return [self._variables.find_either(v, by_number) for v in in_given_order(variables, "variables")]

    def with_evidence(self, evidence: Mapping[Any, Any], *, by_number: bool = False) -> "MRF":
        """This model with more variables observed, read as by :meth:`resolve`. A new state replaces an old one."""
        model = self.without_evidence()
        model._set(evidence=Evidence(self.evidence | self.resolve(evidence, by_number=by_number)))
        return model

    def without_evidence(self) -> "MRF":
        """This model with no variable observed. The two share their tables."""
        model = shallow_copy(self)
        model._set(evidence=Evidence())
        return model

    def __repr__(self) -> str:
        extras = (", log weights" if self.log else "") + (f", {len(self.evidence)} observed" if self.evidence else "")
        return f"MRF({self.n_variables} variables, {self.n_factors} factors{extras})"

    def _shown(self) -> dict[str, Any]:
        fewest, most = (self.cardinalities.min(), self.cardinalities.max()) if self.n_variables else (0, 0)
        shapes = Counter[str]()
        for group in self.groups:
            shapes[" x ".join(map(str, group.tables.shape[1:])) or "constant"] += len(group.index)
        observed = {
            v if self.names is None else self.names[v]: s if self.state_labels is None else self.state_labels[v][s]
            for v, s in self.evidence.items()
        }
        return {
            "variables": f"{self.n_variables:,}, with {fewest}{f' to {most}' * bool(most > fewest)} states",
            "factors": f"{self.n_factors:,}, of {'log weights' if self.log else 'weights'}",
            "factors by shape": dict(shapes) or "none",
            "evidence": observed or "none",
        }

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "factors"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set(**state)
        self._set(cardinalities=sealed(self.cardinalities), groups=tuple(map(_sealed_group, self.groups)))
        self._set(evidence=Evidence(self.evidence))

    def _numbered(self, assignment: Mapping[Any, Any], by_number: bool, checked: bool = False) -> NumberedStates:
        """With ``checked``, a number is refused where it could be meant as another variable's or state's name."""
        if not hasattr(assignment, "items"):
            raise TypeError(f"give the states as a mapping {{variable: state}}, not a {type(assignment).__name__}")
        checked = checked and not isinstance(assignment, NumberedStates)
        numbers = NumberedStates()
        for variable, state in assignment.items():
            v = self._variables.find(variable, by_number)
            states = self._states(v, None if self.state_labels is None else self.state_labels[v])
            if checked:
                self._variables.check_one_meaning(variable)
                states.check_one_meaning(state)
            number = states.find_state(state, by_number and not (checked and is_truth_value(state)))
            if numbers.setdefault(v, number) != number:
                raise ValueError(f"variable {variable!r} is given two states, one by its name and one by its number")
        return numbers

    def _states(self, v: int, labels: Iterable[Hashable] | None) -> Numbering:
        name = v if self.names is None else self.names[v]
        return Numbering(int(self.cardinalities[v]), labels, f"states of variable {name!r}")

    def _checked_labels(self, state_labels: Iterable[Iterable[Hashable]]) -> tuple[tuple[Hashable, ...], ...]:
        if isinstance(state_labels, Mapping):
            raise ValueError("state_labels is read by position, so give a list with each variable's labels, not a dict")
        given = in_given_order(state_labels, "state_labels")
        if len(given) != self.n_variables or not all(isinstance(labels, Iterable) for labels in given):
            raise ValueError(f"state_labels needs one list of labels for each of the {self.n_variables} variables")
        return tuple(self._states(v, labels).names or () for v, labels in enumerate(given))

    def _stack(self, factors: Iterable[tuple[Sequence[Any], ArrayLike]]) -> list[FactorGroup]:
        by_shape: dict[tuple[int, ...], list[tuple[list[int], np.ndarray, int]]] = {}
        entries = 0
        if is_unordered(factors):
            raise ValueError("factors cannot be a set, which has no order and drops a repeated factor. Give a list.")
        for k, factor in enumerate(factors.items() if isinstance(factors, Mapping) else factors):
            scope, table = self._parsed(k, factor)
            entries += table.size
            checks.check_entries(entries)
            by_shape.setdefault((len(scope), *table.shape), []).append((scope, table, k))
        columns = (zip(*same, strict=True) for same in by_shape.values())
        return [
            FactorGroup(np.array(s, np.int64), np.array(t) if len(t) > 1 else t[0][None], np.array(k, np.int64))
            for s, t, k in columns  # a lone table, which may be huge, has been copied already
        ]

    def _parsed(self, k: int, factor: Any) -> tuple[list[int], np.ndarray]:
        try:
            variables, values = factor
            variables = [variables] if isinstance(variables, str | bytes) else variables
            iter(variables)
        except (TypeError, ValueError):
            raise FactorError(k, "is not a (scope, table) pair, such as ((0,), [1.0, 2.0])") from None
        try:
            n = self.n_variables
            variables = variables if type(variables) in (tuple, list) else in_given_order(variables, "it")
            scope = [v if type(v) is int and 0 <= v < n else self._variables.find(v, True) for v in variables]
        except ValueError as error:
            raise FactorError(k, f"has a bad scope: {error}") from None
        table = checks.real_array(values, f"the table of factor {k}")
        if self.log:
            checks.check_whole_logs(values, table, f"the table of factor {k}")
        if axes := labelled_axes(values):
            self._check_labelled_axes(k, scope, axes)
        if len(scope) > checks.MAX_ARITY:
            checks.check_scopes(np.array([scope]), np.array([k]), n)
            scope, table = [v for v in scope if self.cardinalities[v] > 1], table.squeeze()
        return scope, table

    def _check_labelled_axes(self, k: int, scope: list[int], axes: list[Any]) -> None:
        """A pandas table is read by position, so its own names and labels must not say otherwise."""
        names = [self.names[v] for v in scope] if self.names else []
        if (own := [axis.name for axis in axes]) != names and set(own) == set(names):
            raise FactorError(k, f"is over {names}, but its table's axes are named {own}. Transpose the table.")
        for labels, axis in zip([self.state_labels[v] for v in scope] if self.state_labels else (), axes, strict=False):
            if set(axis) == set(labels) and tuple(axis) != labels:
                raise FactorError(k, f"lists the states {labels} in another order. Put them in order with reindex().")

    def _store(self, groups: list[FactorGroup]) -> None:
        for group in groups:
            checks.check_scopes(group.scopes, group.index, self.n_variables)
            checks.check_tables(group.scopes, group.tables, group.index, self.cardinalities, self.log)
        self._set(groups=tuple(map(_sealed_group, groups)))


def _sealed_group(group: FactorGroup) -> FactorGroup:
    arrays = group.scopes, group.tables, group.index
    kept = [sealed(array) for array in arrays]
    return group if all(map(operator.is_, kept, arrays)) else FactorGroup(*kept)


def _typed(group: FactorGroup, copy: bool, log: bool) -> FactorGroup:
    check_plain_array(group.scopes, "a group's scopes")
    check_plain_array(group.index, "a group's index")
    scopes, index = np.asarray(group.scopes), np.asarray(group.index)
    tables = checks.real_array(group.tables, "a group's tables", copy)
    if log:
        checks.check_whole_logs(group.tables, tables, "a group")
    if scopes.ndim != 2 or not index.shape == scopes.shape[:1] == tables.shape[:1]:
        raise ValueError(
            "a group of k factors needs scopes of shape (k, arity), tables (k, ...) and index (k,), "
            f"not {scopes.shape}, {tables.shape} and {index.shape}"
        )
    if any(array.size and array.dtype.kind not in "iu" for array in (scopes, index)):
        raise ValueError("a group's scopes and index must be arrays of integers")
    if scopes.shape[1] > checks.MAX_ARITY:
        raise ValueError(f"a group's scopes hold at most {checks.MAX_ARITY} variables; drop those with one state")
    return FactorGroup(scopes.astype(np.int64, order="C", copy=copy), tables, index.astype(np.int64, copy=copy))
