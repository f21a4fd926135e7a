"""The loops over the sites of a block are written once, and run either by the interpreter or compiled by numba.

At low rank NumPy's calls cost several times their arithmetic. Loading numba takes half a second, so only long jobs ask
for it, by :func:`compiled_loops`. The decorators here only mark the code; ``compiler.py`` alone imports numba.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar, cast

Marked = TypeVar("Marked", bound=Callable[..., Any])

MARKED: dict[Callable[..., Any], Callable[..., Any]] = {}
"""Each function or class of named tuples that compiled code may use, with what is compiled in its place."""

LOADED = time.time()
"""No marked code was read before this time."""

_IS_COMPILED = ContextVar("is_compiled", default=False)


@contextmanager
def compiled_loops(wanted: bool) -> Iterator[None]:
    """Within this context, each :func:`loop` on small arrays is compiled, or not."""
    token = _IS_COMPILED.set(wanted)
    try:
        yield
    finally:
        _IS_COMPILED.reset(token)


def are_loops_compiled() -> bool:
    return _IS_COMPILED.get()


def compilable(marked: Marked) -> Marked:
    """Marks a function, or a named tuple with its methods, that keeps to what numba knows of Python and NumPy."""
    MARKED[marked] = marked
    return marked


def compiled_as(spelled_out: Callable[..., Any]) -> Callable[[Marked], Marked]:
    """Marks an operation on arrays that numba lacks or does slowly, and gives the same operation in plain loops."""

    def mark(function: Marked) -> Marked:
        MARKED[function] = spelled_out
        return function

    return mark


def loop(*axes: int) -> Callable[[Marked], Marked]:
    """Marks where Python calls compilable code. The first arguments are lists of arrays, with so many ``axes``."""

    def mark(function: Marked) -> Marked:
        @wraps(function)
        def run(*arguments: Any) -> Any:
            if not _IS_COMPILED.get():
                return function(*arguments)
            return _compiler().run_compiled(function, axes, arguments)

        MARKED[run] = function
        return cast(Marked, run)

    return mark


@cache
def _compiler() -> ModuleType:
    return import_module("ttz.tt.proof.compiler")
