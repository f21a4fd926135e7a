"""What makes a model immutable. Plans and stored results rely on a model staying what it was."""

from typing import Any, NoReturn, TypeVar

import numpy as np

Key = TypeVar("Key")
Value = TypeVar("Value")


class Frozen:
    """An object whose attributes are set once, by its own class, through :meth:`_set`."""

    def _set(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"cannot change {name!r}: a model is immutable. {_advice(name)}")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"cannot delete {name!r}: a model is immutable. {_advice(name)}")


def _advice(name: str) -> str:
    return "Use with_evidence or without_evidence." if name == "evidence" else "Build a new one."


class FrozenDict(dict[Key, Value]):
    """A dict that refuses every change. ``copy()`` and ``|`` give plain ones."""

    __slots__ = ()

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("a model is immutable. Use with_evidence or without_evidence, or build a new model.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


def sealed(array: np.ndarray) -> np.ndarray:
    """The entries of an array that its owner gives up, as one that cannot be made writable again.

    The array and its bases become read-only. Memory that NumPy does not own, such as a tensor's or a mapped file's,
    could still change, and is copied.
    """
    chain: list[Any] = [array]
    while isinstance(chain[-1], np.ndarray):
        chain.append(chain[-1].base)
    memory = chain.pop()
    if isinstance(memory, memoryview) and isinstance(memory.obj, _Sealed):
        return array
    if memory is not None:
        return sealed(array.copy())
    for owner in chain:
        owner.flags.writeable = False
    return np.asarray(array.view(_Sealed).data)


class _Sealed(np.ndarray):
    """Marks the memory of an array that :func:`sealed` has made."""
