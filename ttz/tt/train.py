"""What tensor-train vectors and matrices share: storage, sums, products, norms and rounding."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ttz.core.errstate import default_errstate
from ttz.core.proof.floats import FUNCTION_ERROR, SLACK, UNIT, up
from ttz.tt import scaling
from ttz.tt.rounding import round_cores

MAX_DENSE = 2**28
"""The most entries that a train is expanded into."""

T = TypeVar("T", bound="TensorTrain")


class Rounding(NamedTuple, Generic[T]):
    """A rounded ``train``, and ``log_error``: the natural log of a proved bound on the 2-norm of what it lost."""

    train: T
    log_error: float


class TensorTrain:
    """``2**exponent`` times the contraction of ``cores``, which are read-only copies of the arrays given."""

    cores: tuple[np.ndarray, ...]
    exponent: int

    _AXES: ClassVar[tuple[str, ...]]
    _TTPY_CLASS: ClassVar[str]
    __array_ufunc__ = None

    @default_errstate()
    def __init__(self, cores: Iterable[ArrayLike], exponent: int = 0) -> None:
        arrays = tuple(real_copy(core, f"core {k}") for k, core in enumerate(cores))
        if not arrays:
            raise ValueError("a train needs at least one core")
        rank = 1
        for k, core in enumerate(arrays):
            if core.ndim != len(self._AXES):
                raise ValueError(f"core {k} has shape {core.shape}, but needs the axes ({', '.join(self._AXES)})")
            if core.shape[0] != rank:
                raise ValueError(f"core {k} has shape {core.shape}, but its left rank must be {rank}")
            rank, core.flags.writeable = core.shape[-1], False
        if rank != 1:
            raise ValueError(f"the last core has shape {arrays[-1].shape}, but its right rank must be 1")
        self.cores, self.exponent = arrays, operator.index(exponent)

    @property
    def ranks(self) -> tuple[int, ...]:
        """The size of every bond, with the 1 at each end."""
        return (1, *(core.shape[-1] for core in self.cores))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.cores)} cores, rank {max(self.ranks)}, exponent {self.exponent})"

    @default_errstate()
    def __add__(self, other: Self) -> Self:
        if type(other) is not type(self):
            return NotImplemented
        self._check_modes(other)
        for zero, rest in ((self, other), (other, self)):
            if not all(core.any() for core in zero.cores):
                return rest
        (first, a), (second, b) = self._normalised(), other._normalised()
        top = max(a, b)
        cores = list(map(_block_diagonal, scaling.spread(first, a - top), scaling.spread(second, b - top)))
        cores[0] = cores[0].sum(axis=0, keepdims=True)
        cores[-1] = cores[-1].sum(axis=-1, keepdims=True)
        return type(self)(cores, top)

    def __neg__(self) -> Self:
        return self * -1

    def __sub__(self, other: Self) -> Self:
        return self + -other if type(other) is type(self) else NotImplemented

    @default_errstate()
    def __mul__(self, other: Self | float) -> Self:
        """The product with a number, or the entrywise product with a train."""
        if isinstance(other, Real):
            mantissa, power = math.frexp(other)
            if not math.isfinite(mantissa):
                raise ValueError(f"a train can be scaled only by a finite number, not {other}")
            cores, exponent = self._normalised()
            return type(self)([cores[0] * mantissa, *cores[1:]], exponent + power)
        if not isinstance(other, type(self)):
            return NotImplemented
        self._check_modes(other)
        return type(self)(*self._product(other, lambda a, b: np.einsum("a...b,c...d->ac...bd", a, b)))

    __rmul__ = __mul__

    @default_errstate()
    def kron(self, other: Self) -> Self:
        """The Kronecker product: this train's modes, then the other's."""
        self._check_kind(other)
        return type(self)(self.cores + other.cores, self.exponent + other.exponent)

    @default_errstate()
    def dot(self, other: Self) -> float:
        """The sum of the entrywise product. Raises OverflowError beyond float64; see :meth:`log_dot`."""
        return scaling.shift(*self._dot(other)).item()

    @default_errstate()
    def log_dot(self, other: Self) -> float:
        """The natural log of :meth:`dot`, at any scale: ``-inf`` for 0, and ValueError if it is negative."""
        return _log(*self._dot(other))

    @default_errstate()
    def norm(self) -> float:
        """The 2-norm of all entries (Frobenius). Raises OverflowError beyond float64; see :meth:`log_norm`."""
        return scaling.shift(*self._scaled(scaling.norm)).item()

    @default_errstate()
    def log_norm(self) -> float:
        """The natural log of :meth:`norm`, at any scale."""
        return _log(*self._scaled(scaling.norm))

    @default_errstate()
    def item(self) -> float:
        """The only entry of a train whose modes all have size 1. Raises OverflowError beyond float64."""
        return scaling.shift(*self._entries(1)).item()

    __float__ = item

    @default_errstate()
    def log_item(self) -> float:
        """The natural log of :meth:`item`, at any scale: ``-inf`` for 0, and ValueError if it is negative."""
        return _log(*self._entries(1))

    @default_errstate()
    def round(self, eps: float = 1e-14, max_rank: int | None = None) -> Rounding[Self]:
        """Lower the ranks, and say what that lost.

        Parameters
        ----------
        eps
            The 2-norm that may be discarded, relative to the train's.
        max_rank
            A cap on every rank. It wins over ``eps``.

        Returns
        -------
        train, log_error
            ``exp(log_error)`` is a proved bound on the absolute 2-norm of ``self - train``, with floating-point error.

        Examples
        --------
        >>> from ttz.tt import TTVector
        >>> x = TTVector.from_dense(np.arange(16.0).reshape(2, 2, 2, 2))
        >>> rounded, log_error = x.round(1e-10)
        >>> x.ranks, rounded.ranks, log_error < math.log(1e-11)
        ((1, 2, 4, 2, 1), (1, 2, 2, 2, 1), True)
        """
        if not 0 <= eps < math.inf:
            raise ValueError(f"eps must be finite and not negative, not {eps}")
        if max_rank is not None and not (isinstance(max_rank, Integral) and max_rank >= 1):
            raise ValueError(f"max_rank must be a whole number, at least 1, not {max_rank!r}")
        cores, power = self._scaled(scaling.balance)
        rounded = round_cores(cores, eps, max_rank)
        shaped = [c.reshape(len(c), *modes, -1) for c, modes in zip(rounded.cores, self._modes(), strict=True)]
        scale = power * math.log(2)
        log_error = up(rounded.log_error + up(scale + SLACK * (FUNCTION_ERROR + 2 * UNIT) * abs(scale)))
        return Rounding(type(self)(shaped, power + rounded.exponent), log_error)

    @default_errstate()
    def to_cores(self) -> list[np.ndarray]:
        """New cores with the exponent multiplied in, as ttpy's ``from_list`` takes them."""
        if self.exponent == 0:
            return [core.copy() for core in self.cores]
        cores, power = self._normalised()
        if abs(power) > 900 * len(cores):
            raise OverflowError(f"the scale 2**{power} does not fit in {len(cores)} cores; use .cores and .exponent")
        return scaling.spread(cores, power)

    def to_ttpy(self) -> Any:
        """The same train as a ttpy ``vector`` or ``matrix``."""
        import tt

        return getattr(tt, self._TTPY_CLASS).from_list(self.to_cores())

    @classmethod
    def from_ttpy(cls, train: Any) -> Self:
        """A copy of a real ttpy ``vector`` or ``matrix``."""
        return cls(type(train).to_list(train))

    def _modes(self) -> list[tuple[int, ...]]:
        return [core.shape[1:-1] for core in self.cores]

    def _flat_cores(self) -> list[np.ndarray]:
        return [core.reshape(len(core), -1, core.shape[-1]) for core in self.cores]

    def _scaled(self, kernel: Callable[[list[np.ndarray]], tuple[Any, int]]) -> tuple[Any, int]:
        value, power = kernel(self._flat_cores())
        return value, power + self.exponent

    def _normalised(self) -> tuple[list[np.ndarray], int]:
        cores, power = scaling.normalise(self.cores)
        return cores, power + self.exponent

    def _entries(self, limit: int = MAX_DENSE) -> tuple[np.ndarray, int]:
        bits = sum(math.log2(size) for modes in self._modes() for size in modes)
        if bits > math.log2(limit):
            raise ValueError(f"the train has 2**{bits:.4g} entries, but this conversion takes at most {limit:,}")
        return self._scaled(scaling.entries)

    def _dot(self, other: Self) -> tuple[np.ndarray, int]:
        self._check_kind(other)
        self._check_modes(other)
        value, power = scaling.dot(self._flat_cores(), other._flat_cores())
        return value, power + self.exponent + other.exponent

    def _product(self, other: "TensorTrain", combine: Callable[..., np.ndarray]) -> tuple[list[np.ndarray], int]:
        """Core by core; ``combine`` gives the axes (left, left, *modes, right, right)."""
        (first, a), (second, b) = self._normalised(), other._normalised()
        cores = [c.reshape(c.shape[0] * c.shape[1], *c.shape[2:-2], -1) for c in map(combine, first, second)]
        return cores, a + b

    def _check_kind(self, other: Any) -> None:
        if type(other) is not type(self):
            raise TypeError(f"expected another {type(self).__name__}, not a {type(other).__name__}")

    def _check_modes(self, other: "TensorTrain") -> None:
        check_match(self._modes(), other._modes(), "the trains' modes differ")


def check_match(first: Sequence[Any], second: Sequence[Any], fault: str) -> None:
    """Refuse two lists of mode sizes that differ, naming the place."""
    if len(first) != len(second):
        raise ValueError(f"{fault}: {len(first)} cores against {len(second)}")
    for k, (a, b) in enumerate(zip(first, second, strict=True)):
        if a != b:
            raise ValueError(f"{fault}: at core {k}, {a} against {b}")


def real_copy(values: ArrayLike, what: str) -> np.ndarray:
    """A float64 copy of a non-empty array of finite real numbers."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.size == 0 or not np.isfinite(array := array.astype(float)).all():
        raise ValueError(f"{what} must be a non-empty array of finite real numbers")
    return array


def _block_diagonal(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    both = np.zeros((len(a) + len(b), *a.shape[1:-1], a.shape[-1] + b.shape[-1]))
    both[: len(a), ..., : a.shape[-1]] = a
    both[len(a) :, ..., a.shape[-1] :] = b
    return both


def _log(mantissa: np.ndarray, power: int) -> float:
    value = mantissa.item()
    if value < 0:
        raise ValueError("the value is negative, so it has no log; negate the train to get the log of its magnitude")
    return math.log(2 * value) + (power - 1) * math.log(2) if value else -math.inf
