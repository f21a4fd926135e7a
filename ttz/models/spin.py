"""Spin models: numeric variables on a finite set, an interval or the real line, with a polynomial energy."""

import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from ttz.core.arguments import holds_truth_value, is_integer
from ttz.core.display import Displayed
from ttz.core.errstate import default_errstate
from ttz.core.proof.floats import SLACK, UNIT
from ttz.models.checks import MAX_LOG_WEIGHT, MAX_STATES, check_entries
from ttz.models.couplings import finite_array, parse_couplings
from ttz.models.frozen import Frozen, FrozenDict, sealed
from ttz.models.mrf import MRF, FactorGroup

MAX_MAGNITUDE = 1e40
"""The largest value or coefficient of a spin model, so that squared energies cannot overflow."""


@dataclass(frozen=True)
class RealRange:
    """The real numbers from ``low`` to ``high``, as the ``values`` of a :class:`SpinModel`.

    Examples
    --------
    >>> RealRange(-1, 2)
    RealRange(low=-1.0, high=2.0)
    """

    low: float
    high: float

    @default_errstate()
    def __post_init__(self) -> None:
        ends = _bounded([self.low, self.high], "a RealRange (the whole line is ttz.REAL_LINE)")
        if ends.shape != (2,) or holds_truth_value([self.low, self.high]) or not ends[0] + 1 / MAX_MAGNITUDE < ends[1]:
            raise ValueError(f"a RealRange needs two numbers, low below high, not {self.low!r} and {self.high!r}")
        object.__setattr__(self, "low", float(ends[0]))
        object.__setattr__(self, "high", float(ends[1]))


class RealLine(enum.Enum):
    """The type of :data:`REAL_LINE`."""

    REAL_LINE = enum.auto()

    def __repr__(self) -> str:
        return self.name


REAL_LINE = RealLine.REAL_LINE
"""All real numbers, as the ``values`` of a :class:`SpinModel`, which is then Gaussian."""


@dataclass(frozen=True)
class Terms:
    """Products of one order: ``scopes`` is (k, order) with rising rows, each once, and ``coefficients`` (k,)."""

    scopes: np.ndarray
    coefficients: np.ndarray


class SpinModel(Frozen, Displayed):
    """The model with log weight ``h.x - sum lam_i x_i**2 / 2 + sum over i < j of J_ij x_i x_j + terms``.

    Z is the sum, or the integral, of the weight over all ``x`` with each entry in ``values``. A model is
    immutable: the inputs are copied, and no attribute or array can be changed.

    Parameters
    ----------
    h
        One field for each variable, or one number for all.
    J
        A dict ``{(i, j): value}`` with each pair once, or a symmetric dense or sparse matrix with a zero diagonal.
    lam
        One number for all variables, or one for each.
    values
        Distinct numbers, a :class:`RealRange` or :data:`REAL_LINE`. State k of a finite model is ``values[k]``.
    terms
        ``{(i, j, k, ...): c}`` adds ``c x_i x_j x_k ...`` for three or more distinct variables.

    Examples
    --------
    >>> SpinModel([0.1, 0.0, -0.2], {(0, 1): 0.5}, lam=0.5, values=(-1, 0, 1), terms={(0, 1, 2): 0.3})
    SpinModel(3 variables on (-1.0, 0.0, 1.0), 1 couplings, 1 terms)
    """

    h: np.ndarray
    lam: np.ndarray
    values: tuple[float, ...] | RealRange | RealLine
    products: tuple[Terms, ...]
    """The couplings, then the terms by rising order."""
    _matrix: tuple[np.ndarray, ...]
    """The data, indices and row pointers of ``J``."""

    @default_errstate()
    def __init__(
        self,
        h: ArrayLike,
        J: Any,
        lam: ArrayLike = 0.0,
        values: ArrayLike | RealRange | RealLine = (-1, 1),
        terms: Mapping[tuple[int, ...], float] | None = None,
    ) -> None:
        fields, edges, couplings = parse_couplings(h, J)
        higher = _parse_terms({} if terms is None else terms)
        n = max([len(fields), *(int(group.scopes.max()) + 1 for group in higher)])
        if np.ndim(h) and n > len(fields):
            raise ValueError(f"terms name variable {n - 1}, but h has {len(fields)} entries, numbered from 0")
        check_entries(n)
        lam = _bounded(lam, "lam")
        if np.ndim(h) == 0 and isinstance(J, Mapping) and lam.ndim == 1:
            n = max(n, len(lam))
        if lam.shape not in ((), (n,)):
            raise ValueError(f"lam has shape {lam.shape}; give one number, or one for each of the {n} variables")
        self._set(h=np.broadcast_to(_bounded(h, "h"), n), lam=np.broadcast_to(lam, n))
        self._set(values=values if isinstance(values, RealRange | RealLine) else _parse_values(values))
        self._set(products=(Terms(np.sort(edges, axis=1), _bounded(couplings, "J")), *higher))
        upper = scipy.sparse.csr_array((couplings, tuple(edges.T)), shape=(n, n))
        matrix = upper + upper.T
        matrix.sum_duplicates()
        self._set(_matrix=(matrix.data, matrix.indices, matrix.indptr))
        self._seal()
        for group in higher:
            if self.domain != "real" and group.scopes.shape[1] * math.log(self._reach) > math.log(
                MAX_LOG_WEIGHT / MAX_MAGNITUDE
            ):
                raise ValueError(
                    f"a product of {group.scopes.shape[1]} values as large as {self._reach:g} is beyond "
                    f"the limit of {MAX_LOG_WEIGHT / MAX_MAGNITUDE:g}. Rescale the values."
                )

    @property
    def n_variables(self) -> int:
        return len(self.h)

    @property
    def J(self) -> scipy.sparse.csr_array:
        """The symmetric couplings: a new matrix each time, over the model's read-only arrays."""
        return scipy.sparse.csr_array(self._matrix, shape=(self.n_variables, self.n_variables))

    @property
    def domain(self) -> str:
        """``"finite"``, ``"interval"`` or ``"real"``."""
        return {tuple: "finite", RealRange: "interval", RealLine: "real"}[type(self.values)]

    @property
    def terms(self) -> dict[tuple[int, ...], float]:
        """The terms of three and more variables."""
        return FrozenDict(
            (tuple(scope), coefficient)
            for group in self.products[1:]
            for scope, coefficient in zip(group.scopes.tolist(), group.coefficients.tolist(), strict=True)
        )

    @property
    def _reach(self) -> float:
        """The largest magnitude of a value on a bounded domain, or 1 if that is more."""
        ends = (self.values.low, self.values.high) if isinstance(self.values, RealRange) else self.values
        return float(np.abs(np.array(ends)).max(initial=1.0))

    @default_errstate()
    def log_weight(self, x: ArrayLike) -> Any:
        """The log weight at each point of ``x``, which holds values, not state numbers, in shape (..., n_variables).

        This is plain floating point, with no proved bound.

        Examples
        --------
        >>> SpinModel([0.5, 0.0], {(0, 1): 1.0}).log_weight([[1, 1], [-1, 1]]).tolist()
        [1.5, -1.5]
        """
        x = _bounded(x, "x")
        if x.shape[-1:] != self.h.shape:
            raise ValueError(f"x needs a last axis for the {self.n_variables} variables, but has shape {x.shape}")
        if isinstance(self.values, RealRange):
            outside = (x < self.values.low) | (x > self.values.high)
        else:
            outside = ~np.isin(x, self.values) if isinstance(self.values, tuple) else np.zeros(x.shape, bool)
        if outside.any():
            raise ValueError(f"x holds {x[outside][0]:g}, but the model's values are {self.values!r}")
        total = x @ self.h - (x * x) @ self.lam / 2
        for group in self.products:
            total = total + x[..., group.scopes].prod(axis=-1) @ group.coefficients
        return total if x.ndim > 1 else float(total)

    @default_errstate()
    def to_mrf(self) -> MRF:
        """A finite model as log tables: one for each variable, then the couplings, then the terms by rising order.

        States are labelled by their values. ``log_error`` covers the tables' rounding, so bounds hold for this model.

        Examples
        --------
        >>> SpinModel([0.5, 0.0], {(0, 1): 1.0}, values=(0, 1)).to_mrf().factors[2][1].tolist()
        [[0.0, 0.0], [0.0, 1.0]]
        """
        if not isinstance(self.values, tuple):
            raise ValueError(f"a SpinModel on {self.values!r} has no tables; only finite values give them")
        x, n = np.array(self.values), self.n_variables
        products = [group for group in self.products if len(group.scopes)]
        check_entries(n * len(x) + sum(len(group.scopes) * len(x) ** group.scopes.shape[1] for group in products))
        linear, square = np.outer(self.h, x), np.outer(self.lam, x * x) / 2
        groups = [FactorGroup(np.arange(n)[:, None], linear - square, np.arange(n))]
        # An entry meets one relative error for each operation. One that underflows loses less than the smallest
        # float, which the factors still to come can magnify.
        error = 3 * UNIT * float((np.abs(linear) + np.abs(square)).max(axis=1).sum())
        underflow = 4 * n * math.ulp(0.0) * MAX_MAGNITUDE
        count = n
        for group in products:
            k, order = group.scopes.shape
            monomial = reduce(np.multiply.outer, [x] * order)
            tables = np.multiply.outer(group.coefficients, monomial)
            groups.append(FactorGroup(group.scopes, tables, count + np.arange(k)))
            error += order * UNIT * float(np.abs(group.coefficients).sum() * np.abs(monomial).max())
            underflow += k * order * math.ulp(0.0) * MAX_MAGNITUDE * self._reach**order
            count += k
        labels = tuple(int(value) if value.is_integer() else value for value in self.values)
        log_error = SLACK * (error + 2 * underflow)
        return MRF.from_groups(np.full(n, len(x)), groups, log=True, log_error=log_error, state_labels=[labels] * n)

    def _shown(self) -> dict[str, Any]:
        couplings, *terms = (len(group.scopes) for group in self.products)
        counts = {"variables": self.n_variables, "couplings": couplings, "higher terms": sum(terms)}
        return counts | {"values": repr(self.values), "h": self.h, "lam": self.lam}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set(**state)
        self._seal()

    def _seal(self) -> None:
        self._set(h=sealed(self.h), lam=sealed(self.lam), _matrix=tuple(map(sealed, self._matrix)))
        self._set(products=tuple(Terms(sealed(group.scopes), sealed(group.coefficients)) for group in self.products))

    def __repr__(self) -> str:
        couplings, *terms = (len(group.scopes) for group in self.products)
        return f"SpinModel({self.n_variables} variables on {self.values!r}, {couplings} couplings, {sum(terms)} terms)"


def _bounded(values: ArrayLike, what: str) -> np.ndarray:
    array = finite_array(values, what)
    if np.abs(array).max(initial=0.0) > MAX_MAGNITUDE:
        raise ValueError(f"{what} holds a number of size {np.abs(array).max():g}; the limit is {MAX_MAGNITUDE:g}")
    return array


def _parse_values(values: Any) -> tuple[float, ...]:
    array = _bounded(sorted(values) if isinstance(values, set | frozenset) else values, "values")
    if array.ndim != 1 or not len(array):
        raise ValueError("values must be a flat list of numbers such as (-1, 1), a ttz.RealRange or ttz.REAL_LINE")
    if len(np.unique(array)) < len(array):
        raise ValueError(f"values must be distinct, but are {array.tolist()}")
    return tuple(array.tolist())


def _parse_terms(terms: Mapping[tuple[int, ...], float]) -> list[Terms]:
    if not isinstance(terms, Mapping):
        raise ValueError(f"terms must be a dict such as {{(0, 1, 2): 0.3}}, not a {type(terms).__name__}")
    by_order: dict[int, dict[tuple[int, ...], float]] = {}
    for key, coefficient in terms.items():
        if not isinstance(key, Sequence) or not all(is_integer(i) and 0 <= int(i) < MAX_STATES for i in key):
            raise ValueError(f"the term {key!r} must be a tuple of variable numbers, counted from 0")
        scope = tuple(sorted(map(int, key)))
        if len(set(scope)) < len(scope):
            raise ValueError(f"the term {key!r} names a variable twice. Only lam takes a square.")
        if len(scope) < 3:
            raise ValueError(f"the term {key!r} has fewer than three variables. Put it in h or J.")
        if scope in by_order.setdefault(len(scope), {}):
            raise ValueError(f"the term {key!r} is given twice, in different orders. Add the two coefficients.")
        by_order[len(scope)][scope] = coefficient
    groups = []
    for _, same in sorted(by_order.items()):
        coefficients = _bounded(list(same.values()), "terms")
        if coefficients.ndim != 1:
            raise ValueError("the coefficient of each term must be one number")
        groups.append(Terms(np.array(list(same), dtype=np.int64), coefficients))
    return groups
