"""The limits on a model, and the checks that its arrays must pass."""

from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ttz.core.arguments import check_plain_array, holds_truth_value

MAX_STATES = 2**28
"""The most states that a model's variables may have between them."""

MAX_ENTRIES = 2**28
"""The most entries that a model's tables may have between them: 2 GiB of float64."""

MAX_ARITY = 32
"""The widest scope that is stored. Wider ones lose their one-state variables, which leaves at most 28."""

MAX_LOG_WEIGHT = 1e150
"""The largest magnitude of a finite log weight, so that sums and squares of log weights cannot overflow."""


class FactorError(ValueError):
    """A fault in factor number ``factor``; the file readers add the place."""

    def __init__(self, factor: int, fault: str) -> None:
        super().__init__(factor, fault)
        self.factor, self.fault = factor, fault

    def __str__(self) -> str:
        return f"factor {self.factor} {self.fault}"


def real_array(values: Any, what: str, copy: bool = True) -> np.ndarray:
    """``values`` as float64. Refuses what is no real number, a mask, and numbers that float64 turns into 0 or inf."""
    check_plain_array(values, what)
    try:
        given = np.asarray(values)
        if given.dtype.kind not in "biufO":
            raise TypeError(f"its entries are of type {given.dtype}")
        check_entries(given.size)
        if given.dtype.kind != "O" and given.itemsize <= 8:
            return given.astype(float, order="C", copy=copy)
        for kind in set(map(type, given.flat)) if given.dtype.kind == "O" else ():
            if issubclass(kind, str | bytes | complex | np.complexfloating | Collection | None):
                raise TypeError(f"it holds a {kind.__name__}")
        with np.errstate(over="ignore", under="ignore"):
            rounded = given.astype(float, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{what} cannot be read as an array of real numbers: {error}") from None
    if (((rounded == 0) | np.isinf(rounded)) & (rounded != given)).any():
        raise ValueError(f"{what} has an entry beyond the range of float64. Give log weights, with log=True.")
    return rounded


def check_whole_logs(values: Any, floats: np.ndarray, what: str) -> None:
    """Refuse log weights, or their factors, that were given as integers and that ``floats`` has rounded."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        return
    large = np.abs(floats) >= 2**53
    if large.any():
        for given, rounded in zip(np.asarray(values, dtype=object)[large], floats[large].tolist(), strict=True):
            if isinstance(given, Integral) and int(given) != rounded:
                raise ValueError(
                    f"{what} has the integer {given}, which float64 cannot hold. Round it with astype(float)."
                )


def check_entries(count: float) -> None:
    """Refuse tables with ``count`` entries in all if that is over the limit."""
    if count > MAX_ENTRIES:
        raise ValueError(f"the tables need more than the limit of {MAX_ENTRIES:,} entries in all")


def state_counts(cardinalities: ArrayLike) -> np.ndarray:
    """A checked int64 copy of the variables' state counts."""
    counts = real_array(cardinalities, "cardinalities")
    if counts.ndim != 1 or holds_truth_value(cardinalities):
        raise ValueError("cardinalities must be a flat list with each variable's number of states, such as [2, 3, 2]")
    bad = np.flatnonzero(~(counts >= 1) | (counts != np.floor(counts)))
    if len(bad):
        raise ValueError(f"variable {bad[0]} has {counts[bad[0]]:g} states; it needs a whole number, at least 1")
    with np.errstate(over="ignore"):
        total = counts.sum()
    if total > MAX_STATES:
        raise ValueError(f"the variables have {total:.3g} states in all; the limit is {MAX_STATES:,}")
    return counts.astype(np.int64)


def state_numbers(states: ArrayLike, counts: np.ndarray) -> np.ndarray:
    """``states``, of shape (..., variables), as integers that are each a state of their variable."""
    check_plain_array(states, "states")
    given = np.asarray(states)
    if given.shape[-1:] != counts.shape or given.dtype.kind not in "biuf":
        raise ValueError(
            f"states must be numbers, with a last axis for the {len(counts)} variables, "
            f"not {given.dtype} of shape {given.shape}"
        )
    valid = (given >= 0) & (given < counts)
    if given.dtype.kind == "f":
        valid &= given == np.floor(given)
    if not valid.all():
        where = np.unravel_index(valid.argmin(), valid.shape)
        raise ValueError(
            f"variable {where[-1]} has no state {given[where]}: its {counts[where[-1]]} states are numbered from 0. "
            "For spins of -1 and 1, pass spins > 0."
        )
    return given.astype(np.int64, copy=False)


def check_scopes(scopes: np.ndarray, index: np.ndarray, n_variables: int) -> None:
    """Refuse (k, arity) ``scopes`` that name a missing variable or repeat one. ``index`` numbers the factors."""
    missing = np.argwhere((scopes < 0) | (scopes >= n_variables))
    if len(missing):
        row, axis = missing[0]
        raise FactorError(
            index[row], f"names variable {scopes[row, axis]}, but the model has {n_variables}, numbered from 0"
        )
    ordered = np.sort(scopes, axis=1)
    repeated = np.argwhere(ordered[:, 1:] == ordered[:, :-1])
    if len(repeated):
        row, axis = repeated[0]
        raise FactorError(
            index[row], f"names variable {ordered[row, axis]} twice. Name it once, with the table's diagonal."
        )


def shape_fault(scope: tuple[int, ...], shape: tuple[int, ...], counts: tuple[int, ...]) -> str:
    """What is wrong with a table of this shape over variables with these state counts."""
    advice = "Give the table one axis for each variable, in the scope's order."
    if sorted(shape) == sorted(counts):
        advice = "Transpose the table or swap the variables."
    return f"over variables {scope} has shape {shape}, but their state counts are {counts}. {advice}"


def check_tables(scopes: np.ndarray, tables: np.ndarray, index: np.ndarray, counts: np.ndarray, log: bool) -> None:
    """Refuse a stack of tables whose shape does not fit its scopes, or with an entry that is no weight."""
    shape = tables.shape[1:]
    fits = (counts[scopes] == shape).all(axis=1) if scopes.shape[1] == len(shape) else np.zeros(len(index), bool)
    if not fits.all():
        row = fits.argmin()
        scope = scopes[row]
        raise FactorError(index[row], shape_fault(tuple(scope.tolist()), shape, tuple(counts[scope].tolist())))
    if bad := find_bad_entry(tables, log):
        row, *state = (int(i) for i in np.unravel_index(bad[0], tables.shape))
        raise FactorError(index[row], f"has the entry {tables[(row, *state)]} at {tuple(state)}. {bad[1]}")


def find_bad_entry(values: np.ndarray, log: bool) -> tuple[int, str] | None:
    """The flat position of an entry that is no weight (or no log weight), with the rule that it breaks."""
    if log:
        valid = (values <= MAX_LOG_WEIGHT) & ((values >= -MAX_LOG_WEIGHT) | (values == -np.inf))
        rule = f"A log weight is a number of magnitude at most {MAX_LOG_WEIGHT:g}, or -inf for a forbidden state."
    else:
        valid = (values >= 0) & (values < np.inf)
        rule = "Weights are finite and not negative. Log weights need log=True, or a file named .LG."
    return None if valid.all() else (int(valid.argmin()), rule)
