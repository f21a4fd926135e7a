"""How many threads BLAS may use while calls of ttz are running."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController

from ttz.core.errstate import blas_arithmetic_is_default


@cache
def _libraries() -> tuple[list[Any], list[Any]]:
    """The BLAS libraries with one count for the process, and those with one for each calling thread.

    Other users of OpenMP, such as PyTorch, are left alone.
    """
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    local = [own for own in found if own.internal_api == "mkl" or own.info().get("threading_layer") == "openmp"]
    return [own for own in found if own not in local], local


class _SharedCounts:
    """Overlapping calls share a process-wide count: the smallest cap holds, and the last call to end restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._caps: list[int] = []
        self._original: list[int] = []

    def add(self, cap: int) -> None:
        with self._lock:
            if not self._caps:
                self._original = [library.num_threads for library in _libraries()[0]]
            self._caps.append(cap)
            self._apply()

    def remove(self, cap: int) -> None:
        with self._lock:
            self._caps.remove(cap)
            if cap not in self._caps:
                self._apply()

    def uncapped(self) -> list[int]:
        with self._lock:
            return self._original if self._caps else [library.num_threads for library in _libraries()[0]]

    def _apply(self) -> None:
        for library, original in zip(_libraries()[0], self._original, strict=True):
            if library.num_threads != (count := min(self._caps, default=original)):
                library.set_num_threads(count)
                OpenBLASController.clear_controlling_thread()  # or threadpoolctl would ignore the other threads


_SHARED = _SharedCounts()


@contextmanager
def blas_threads(cap: int | None) -> Iterator[None]:
    """Within the block, BLAS uses at most ``cap`` threads. ``None`` leaves it as it is."""
    with ExitStack() as undo:
        if cap is not None:
            _SHARED.add(cap)
            undo.callback(_SHARED.remove, cap)
            for library in _libraries()[1]:
                undo.callback(library.set_num_threads, library.num_threads)
                library.set_num_threads(cap)
        yield


@contextmanager
def checked_blas_threads(cap: int | None) -> Iterator[None]:
    """As :func:`blas_threads`, but one thread unless the others are known to have the arithmetic that proofs assume."""
    with blas_threads(cap):
        counts = [library.num_threads for library in _libraries()[0]]
        held_down = counts != ([cap] * len(counts) if cap else _SHARED.uncapped())  # by another call's cap
        sound = cap == 1 or (not held_down and _threads_are_sound(threading.get_native_id(), tuple(counts)))
        with blas_threads(None if sound else 1):
            yield


@lru_cache(maxsize=64)
def _threads_are_sound(calling_thread: int, counts: tuple[int, ...]) -> bool:
    """The arguments are the key of the cache: a new thread, a fork or a larger count can start new BLAS threads."""
    return blas_arithmetic_is_default()
