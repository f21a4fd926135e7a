"""Options that all methods share, and the checks that each method's own options use."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ttz.core.arguments import flag, is_integer, is_real, is_truth_value


class OptionError(TypeError, ValueError):
    """An option is unknown to the method, or has a value that it cannot take."""


def check_number(name: str, value: Any, *, zero: bool = False) -> None:
    """Require a real number above 0, or from 0 on with ``zero``."""
    try:
        number = float(value) if is_real(value) else math.nan
    except OverflowError:
        raise OptionError(f"{name} is beyond the range of float64, which ends near 1.8e308") from None
    if not (number > 0 or (zero and number == 0 and value >= 0)):
        raise OptionError(f"{name} must be a number {'of 0 or more' if zero else 'above 0'}, not {value!r}")


def check_count(name: str, value: Any, *, least: int = 1, bits: float = 63) -> None:
    """Require an integer of at least ``least``, that fits in ``bits``."""
    if is_integer(value) and int(value).bit_length() > bits:
        raise OptionError(f"{name} is beyond the range of {bits + 1}-bit integers")
    if not is_integer(value) or int(value) < least:
        raise OptionError(f"{name} must be an integer of {least} or more, not {value!r}")


def check_flag(name: str, value: object) -> None:
    """Require True or False."""
    flag(value, name, OptionError)


def _native(value: Any) -> Any:
    """A number as Python's own type. Arithmetic on ``np.int8(100)`` or ``np.float16(2000)`` would overflow."""
    if is_integer(value):
        return int(value)
    if is_real(value):
        with suppress(OverflowError):
            return float(value)
    return bool(value) if is_truth_value(value) else value


@dataclass(frozen=True, kw_only=True)
class Options:
    """Limits and seeds, known to every method. Subclasses add fields and extend ``__post_init__``.

    ``progress=None`` shows a bar once a call has run long, if standard error is a terminal.
    """

    memory_limit: float = 4e9
    effort: float = 1.0
    time_limit: float | None = None
    rng: int | np.random.Generator = 0
    threads: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            object.__setattr__(self, name, _native(value))
        check_number("memory_limit", self.memory_limit)
        check_number("effort", self.effort)
        if self.time_limit is not None:
            check_number("time_limit", self.time_limit)
        if math.isinf(self.effort if self.time_limit is None else self.time_limit):
            raise OptionError("effort and time_limit must be finite: a hard model would never return")
        if not isinstance(self.rng, np.random.Generator):
            check_count("rng, unless it is a numpy.random.Generator,", self.rng, least=0, bits=math.inf)
        if self.threads is not None:
            check_count("threads", self.threads)
        if self.progress is not None:
            check_flag("progress", self.progress)


@dataclass(frozen=True, kw_only=True)
class IntervalOptions(Options):
    """Options of the methods that aim at an interval of width ``tol``."""

    tol: float = 1e-6

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("tol", self.tol, zero=True)
