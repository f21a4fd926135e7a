"""Checks that an argument is what it will be read as, where Python or NumPy would convert it without a word.

``what`` is always the argument's name, as the error message should give it.
"""

import itertools
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

_MOST_AXES = 64
"""NumPy's limit. It also ends the walk through a list that contains itself."""

_PLAIN, _NESTED = {float, int, np.float64, np.ndarray}, {list, tuple}


def flag(value: Any, what: str, error: type[Exception] = ValueError) -> bool:
    """``value``, which must be True or False: the text ``"False"`` and the tuple ``(False,)`` are both true."""
    if not is_truth_value(value):
        raise error(f"{what} must be True or False, not {value!r}")
    return bool(value)


def whole_number(value: Any, what: str, least: int = 1) -> int:
    """``value`` as Python's own integer, which cannot overflow as a small NumPy one does."""
    if not is_integer(value) or int(value) < least:
        raise ValueError(f"{what} must be a whole number, at least {least}, not {value!r}")
    return int(value)


def in_given_order(items: Any, what: str) -> tuple[Any, ...]:
    """The items of a sequence or an iterator. A set is refused, unless it is too small to have two orders."""
    if not isinstance(items, Iterable):
        raise ValueError(f"{what} must be a list or a tuple, not {items!r}")
    if is_unordered(items):
        raise ValueError(f"{what} cannot be a set, which has no order. Give a list or a tuple.")
    if isinstance(items, np.ma.MaskedArray):
        check_plain_array(items, what)
    return tuple(items)


def check_plain_array(values: Any, what: str) -> None:
    """Refuse what ``np.asarray`` would drop: a mask, in nested lists too, or a pandas index in another order."""
    if type(values) is np.ndarray:
        return
    if is_unordered(values):
        raise ValueError(f"{what} cannot be a set, which has no order. Give a list or an array.")
    for axis in labelled_axes(values):
        if axis.dtype.kind in "biuf" and not axis.is_monotonic_increasing:
            raise ValueError(
                f"{what} is read by position, but is labelled {axis[:4].tolist()} in another order. "
                "Sort it with sort_index(), or drop the labels with to_numpy()."
            )
    level = values if type(values) is list else [values]
    for _ in range(_MOST_AXES):
        kinds = set(map(type, level))
        if kinds <= _PLAIN:
            return
        if kinds <= _NESTED:
            level = list(itertools.chain.from_iterable(level))
            continue
        if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds) and any(map(np.ma.is_masked, level)):
            raise ValueError(f"{what} has masked entries, which have no value. Give them one with filled().")
        level = list(itertools.chain.from_iterable(item for item in level if isinstance(item, list | tuple)))


def labelled_axes(values: Any) -> list[Any]:
    """The index of each axis of a pandas Series or DataFrame; none for anything else."""
    return values.axes if hasattr(values, "iloc") else []


def is_truth_value(value: Any) -> bool:
    """Whether ``value`` is Python's or NumPy's True or False."""
    return isinstance(value, bool | np.bool_)


def holds_truth_value(values: Any) -> bool:
    """Whether a number or a flat list of them has True or False in a number's place."""
    if isinstance(values, list | tuple):
        return not {bool, np.bool_}.isdisjoint(map(type, values))
    return np.asarray(values).dtype.kind == "b"


def is_real(value: Any) -> bool:
    """Whether ``value`` is a real number of any type. Truth values and NumPy's durations only pass for numbers."""
    return isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)


def is_integer(value: Any) -> bool:
    """Whether ``value`` is an integer of any type, and neither a truth value nor a duration."""
    return isinstance(value, Integral) and is_real(value)


def is_unordered(items: Any) -> bool:
    """Whether ``items`` is a set of two or more. A dict's keys and a graph's nodes are sets that keep their order."""
    return isinstance(items, set | frozenset) and len(items) > 1
