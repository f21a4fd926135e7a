"""A term of a log-linear family, and the checks on its parts."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ttz.core.arguments import check_plain_array, holds_truth_value, is_truth_value, is_unordered, whole_number
from ttz.learning.sharing import TermWeights
from ttz.models.checks import check_entries, check_whole_logs, real_array


@dataclass(frozen=True, eq=False)
class Term:
    """Factors that add ``weight * feature * table[state of the scope]`` to the log weight of a state.

    Parameters
    ----------
    scopes : array of int, shape (k, arity)
        The variables of each of k factors. Shape (k,) means k factors of one variable. k may be 0.
    table : array, optional
        The statistic, with one axis for each variable of a scope. A further leading axis lists several statistics,
        each with its own weight. By default every entry of the table has its own weight.
    tied : bool or array of shape (k,)
        True: all k factors share their weights. An array: factors with equal labels do, in sorted order of label.
    feature : str, optional
        The name of an input that multiplies the term, with a value for each example and factor.
    feature_size : int, optional
        The length of that input, if it is a vector. Each of its entries has weights of its own.
    """

    scopes: ArrayLike
    table: ArrayLike | None = None
    tied: bool | ArrayLike = False
    feature: str | None = None
    feature_size: int | None = None


class CheckedTerm:
    """A term with factors, read against the variables' state counts.

    Each number of its statistics that is not 0 has a ``statistic``, a flat ``entry`` of the table, and a value in
    ``values``. Factor i uses the set of weights ``owner[i]``. ``vector`` is the shape of one factor's feature.
    """

    def __init__(self, term: Term, scopes: np.ndarray, cardinalities: np.ndarray) -> None:
        self.scopes, self.feature = scopes, term.feature
        self.shape = tuple(cardinalities[scopes[0]].tolist())
        check_entries(len(scopes) * math.prod(self.shape))
        statistics, self.statistic, self.entry, self.values = _read_table(term.table, self.shape)
        if term.feature_size is not None and term.feature is None:
            raise ValueError("feature_size is the length of a feature, so name that feature too")
        self.vector = () if term.feature_size is None else (whole_number(term.feature_size, "feature_size"),)
        check_entries(len(scopes) * math.prod(self.vector) * len(self.values))
        self.n_statistics = math.prod(statistics)
        if not is_truth_value(term.tied):
            labels, self.owner = _read_labels(term.tied, len(scopes))
            self.weights = TermWeights(self.vector + statistics, labels=labels)
        elif term.tied:
            self.weights, self.owner = TermWeights(self.vector + statistics), np.zeros(len(scopes), dtype=np.int64)
        else:
            self.weights, self.owner = TermWeights(self.vector + statistics, scopes=scopes), np.arange(len(scopes))


def read_term(name: str, term: Term, cardinalities: np.ndarray) -> CheckedTerm | None:
    """The checked term, or None if it has no factor."""
    try:
        scopes = _read_scopes(term.scopes, cardinalities)
        return CheckedTerm(term, scopes, cardinalities) if len(scopes) else None
    except ValueError as error:
        raise ValueError(f"term {name!r}: {error}") from None


def _read_scopes(given: Any, cardinalities: np.ndarray) -> np.ndarray:
    check_plain_array(given, "scopes")
    rows = given if isinstance(given, list | tuple) else []
    if any(map(is_unordered, rows)):
        raise ValueError("a scope cannot be a set, which has no order. Give a tuple.")
    scopes = np.asarray(given)
    if scopes.ndim and not len(scopes):
        return scopes
    scopes = scopes[:, None] if scopes.ndim == 1 else scopes
    truth_values = holds_truth_value(rows) or any(holds_truth_value(r) for r in rows if isinstance(r, list | tuple))
    if scopes.ndim != 2 or not scopes.size or scopes.dtype.kind not in "iu" or truth_values:
        raise ValueError("scopes must be integers in an array of shape (k, arity)")
    _refuse(scopes, (scopes < 0) | (scopes >= len(cardinalities)), f"is not within 0 to {len(cardinalities) - 1}")
    _refuse(scopes, np.diff(np.sort(scopes, axis=1), axis=1) == 0, "repeats a variable")
    other_shape = cardinalities[scopes] != cardinalities[scopes[0]]
    _refuse(scopes, other_shape, "has other state counts than the first; give it a term of its own")
    return scopes.astype(np.int64)


def _refuse(scopes: np.ndarray, faults: np.ndarray, cause: str) -> None:
    if faults.any():
        raise ValueError(f"scope {tuple(scopes[faults.any(axis=1)][0].tolist())} {cause}")


def _read_table(given: Any, shape: tuple[int, ...]) -> tuple[tuple[int, ...], np.ndarray, np.ndarray, np.ndarray]:
    """The shape of the term's statistics; then the statistic, flat entry and value of each number that is not 0."""
    size = math.prod(shape)
    if given is None:
        return shape, np.arange(size), np.arange(size), np.ones(size)
    table = real_array(given, "its table")
    if shape not in (table.shape, table.shape[1:]):
        raise ValueError(f"its table has shape {table.shape}, but its state counts are {shape}")
    if not np.isfinite(table).all() or not table.any():
        raise ValueError("its table must be finite, and not all 0")
    check_whole_logs(given, table, "its table")
    flat = table.reshape(-1, size)
    statistic, entry = np.nonzero(flat)
    return table.shape[: table.ndim - len(shape)], statistic, entry, flat[statistic, entry]


def _read_labels(tied: Any, count: int) -> tuple[tuple[Any, ...], np.ndarray]:
    """The distinct labels in order, and the place of each factor's label among them."""
    check_plain_array(tied, "tied")
    if np.shape(tied) != (count,):
        raise ValueError(f"tied must be True, False or {count} labels, one for each factor")
    given = [label.item() if isinstance(label, np.generic) else label for label in tied]
    if any(label != label for label in given) or len({isinstance(label, Real) for label in given}) > 1:
        raise ValueError("the labels of tied must be all text or all numbers, and none NaN")
    places = {label: place for place, label in enumerate(sorted(set(given)))}
    return tuple(places), np.array([places[label] for label in given])
