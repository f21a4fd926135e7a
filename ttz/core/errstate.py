"""The floating-point environment in which ttz computes, whatever the caller has set.

The proofs assume rounding to nearest and gradual underflow. Both are settings of a thread, which other libraries
change: ``torch.set_flush_denormal`` does, and so does JAX while it runs a callback.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from scipy.linalg.blas import dgemm

_ENVIRONMENT_BYTES = 1024
"""More than C's ``fenv_t`` takes on any system."""

_PROBE_SIDE = 160
"""Matrices of this side are large enough for BLAS to share their product among its threads."""


@contextmanager
def default_errstate() -> Iterator[None]:
    """IEEE 754's default arithmetic and NumPy's default error state; a context manager or a decorator.

    Every public call runs in it, and so does every job sent to a caller's executor. A thread that is started inside it
    inherits the arithmetic. ttz lets weights underflow on purpose, and accounts for that.

    Raises
    ------
    FloatingPointError
        If the thread's arithmetic is not the default, and cannot be reset on this system.
    """
    with np.errstate(divide="warn", over="warn", invalid="warn", under="ignore"):
        if arithmetic_is_default():
            yield
        else:
            with _reset_arithmetic():
                yield


def arithmetic_is_default() -> bool:
    """Whether this thread rounds to nearest, and neither writes nor reads subnormal numbers as zero."""
    smallest, spacing = sys.float_info.min, sys.float_info.epsilon
    return smallest / 2 * 2 == smallest and 1 + spacing / 4 == 1 < 1 + 3 * spacing / 4


def blas_arithmetic_is_default() -> bool:
    """The same for the threads of BLAS, which keep the settings of the thread that started them."""
    for a, b in ((sys.float_info.min / 4, 2.0), (0.1, 3.0), (-0.1, 3.0)):
        left, right = np.zeros((2, _PROBE_SIDE, _PROBE_SIDE))
        left[:, -1], right[-1] = a, b
        if not ((left @ right == a * b).all() and (dgemm(1.0, left, right) == a * b).all()):
            return False
    return True


@contextmanager
def _reset_arithmetic() -> Iterator[None]:
    """C's ``fesetenv(FE_DFL_ENV)`` within the block, and the caller's settings after it."""
    refusal = FloatingPointError(
        "this thread flushes subnormal numbers to zero or does not round to nearest, so ttz cannot prove its bounds. "
        "Undo the setting, as with torch.set_flush_denormal(False), or call ttz from another process."
    )
    if sys.platform not in ("linux", "darwin"):
        raise refusal
    library, saved = ctypes.CDLL(None), ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
    library.fegetenv(saved)
    try:
        library.fesetenv(ctypes.c_void_p(-1) if sys.platform == "linux" else library["_FE_DFL_ENV"])
        if not arithmetic_is_default():
            raise refusal
        yield
    finally:
        library.fesetenv(saved)
