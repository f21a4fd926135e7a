"""Names for variables or states, and the way back from a name to its number."""

import operator
from collections import Counter
from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Any


class Numbering:
    """``count`` things, numbered from 0, that may have names. ``what`` says in messages what they are."""

    def __init__(self, count: int, names: Iterable[Hashable] | None, what: str) -> None:
        self.count, self.what = count, what
        self.names = None if names is None else tuple(names)
        try:
            self._numbers = {name: number for number, name in enumerate(self.names or ())}
        except TypeError as error:
            raise ValueError(f"names for the {what} must be hashable, such as text or tuples: {error}") from None
        if self.names is not None and len(self.names) != count:
            raise ValueError(f"the {what} number {count}, but {len(self.names)} names are given")
        if self.names is not None and len(self._numbers) != count:
            raise ValueError(f"two of the {what} are named {Counter(self.names).most_common(1)[0][0]!r}")
        self._integer_names = any(isinstance(name, Integral) for name in self._numbers)

    def find(self, key: Any, by_number: bool = False) -> int:
        """The number of ``key``. An integer is a number unless some name is an integer and ``by_number`` is off."""
        if isinstance(key, Integral) and (by_number or not self._integer_names):
            if 0 <= operator.index(key) < self.count:
                return operator.index(key)
            raise ValueError(f"{key} is not among the {self.what}: there are {self.count}, numbered from 0")
        if isinstance(key, Hashable) and key in self._numbers:
            return self._numbers[key]
        if self.names is None:
            raise ValueError(f"{key!r} is not among the {self.what}: they have no names, so give an integer")
        known = ", ".join(map(repr, self.names[:8])) + (", ..." if self.count > 8 else "")
        raise ValueError(f"{key!r} is not among the {self.what}, which are {known}")
