"""Compiles the marked loops by numba, which caches them on disk, and hands them their arguments."""

import inspect
import sys
import threading
import time
import zlib
from collections.abc import Callable
from functools import cache, wraps
from itertools import chain
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.extending import overload, overload_method, register_jitable
from numba.np.unsafe.ndarray import to_fixed_tuple

from ttz.tt.proof.loops import LOADED, MARKED

_MOST_ARRAYS, _MOST_MEAN_ENTRIES = 4096, 4096
"""With longer lists, a sum of exponents might not fit in the 32 bits of ``ldexp``. On larger arrays, LAPACK wins."""

_AS_WRITTEN: Any = {"error_model": "numpy", "fastmath": False}
"""Without its own ``fastmath``, a function would inherit its caller's."""

_IN_ANY_ORDER = _AS_WRITTEN | {"fastmath": {"reassoc", "contract"}}
"""The spelled-out operations may add up their terms in any order, and fuse a product with a sum, as BLAS may."""

_LOCK = threading.Lock()
_REGISTERED: set[object] = set()


def run_compiled(function: Callable[..., Any], axes: tuple[int, ...], arguments: tuple[Any, ...]) -> Any:
    """``function(*arguments)``, which is left to the interpreter if a list of arrays is long or large.

    Numba takes a list fastest as all its entries, all its shapes, and a tuple as long as one shape.
    """
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function(*arguments)
    packed = []
    for count, arrays in zip(axes, arguments, strict=False):
        entries = np.frombuffer(bytearray().join([np.ascontiguousarray(array, float) for array in arrays]))  # type: ignore[misc]
        if len(arrays) > _MOST_ARRAYS or len(entries) > _MOST_MEAN_ENTRIES * len(arrays):
            return function(*arguments)
        shapes = np.fromiter(chain.from_iterable([array.shape for array in arrays]), np.int64)
        packed.append((entries, shapes.reshape(len(arrays), count), (0,) * count))
    return _compiled(function)(tuple(packed), arguments[len(axes) :])


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Numba looks for changes in one file only, but its cache also tells closures apart by what they hold."""
    with _LOCK:
        for marked in [marked for marked in MARKED if marked not in _REGISTERED]:
            _register(marked)
    entry, paths = getattr(sys.modules[function.__module__], function.__name__), _sources(inspect.getfile(function))
    digest = zlib.crc32(b"".join(path.read_bytes() for path in paths))

    def call(packed: tuple[Any, ...], others: tuple[Any, ...]) -> Any:
        assert digest >= 0
        return entry(*(_unpacked(packed) + others))

    call.__qualname__ = function.__name__
    return numba.njit(cache=_are_as_loaded(paths), nogil=True, **_AS_WRITTEN)(call)


def _sources(own: str) -> list[Path]:
    """The source that a loop may reach: its ``own`` file, the algebra of trains, the sweep and proof code."""
    root, patterns = Path(__file__).parents[2], ("tt/**", "core/proof", "*/transfer/proof", "*/transfer/sweep")
    return sorted({Path(own), *(path for pattern in patterns for path in root.glob(f"{pattern}/*.py"))})


def _are_as_loaded(paths: list[Path]) -> bool:
    """After an edit or an upgrade under a running process, its old code must not be cached as that of the new files."""
    return not any(LOADED <= path.stat().st_mtime <= time.time() for path in paths)


def _register(marked: Any) -> None:
    _REGISTERED.add(marked)
    if not inspect.isclass(marked):
        own = MARKED[marked]
        options = _AS_WRITTEN if own is inspect.unwrap(marked) else _IN_ANY_ORDER
        overload(marked, strict=False, jit_options=options)(wraps(own)(lambda *_: own))
        return
    for name, member in vars(marked).items():
        if inspect.isfunction(member) and member.__module__ == marked.__module__ and name not in _REGISTERED:
            _register_method(name, member)


def _register_method(name: str, example: Callable[..., Any]) -> None:
    """Numba knows one method of each name for all named tuples, so they must take as many arguments."""
    _REGISTERED.add(name)

    @overload_method(numba.types.BaseNamedTuple, name, strict=False, jit_options=_AS_WRITTEN)  # type: ignore[call-arg]
    @wraps(example)
    def method(self: Any, *_: Any) -> Any:
        return getattr(self.instance_class, name, None) if self.instance_class in MARKED else None


def _unpacked(packed: tuple[Any, ...]) -> tuple[Any, ...]:
    """A list of arrays for each packed one. It exists only compiled."""
    raise NotImplementedError


@overload(_unpacked, strict=False)
def _unpack_by_count(packed: Any) -> Any:
    if not len(packed):
        return lambda packed: ()
    return lambda packed: (_arrays_of(*packed[0]),) + _unpacked(packed[1:])  # noqa: RUF005


@register_jitable
def _arrays_of(entries: np.ndarray, shapes: np.ndarray, like: tuple[int, ...]) -> list[np.ndarray]:
    arrays: list[np.ndarray] = []
    start = 0
    for k in range(len(shapes)):
        shape, size = to_fixed_tuple(shapes[k], len(like)), shapes[k].prod()  # type: ignore[call-arg, var-annotated]
        arrays.append(entries[start : start + size].reshape(shape))
        start += size
    return arrays
