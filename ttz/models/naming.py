"""Names for variables or states, and the way back from a name to its number."""

from collections import Counter
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

from ttz.core.arguments import in_given_order, is_integer, is_truth_value

_TRUTH_WORDS = {"false": 0, "true": 1}
_EVIDENCE_ADVICE = "Give with_evidence the name exactly as it is, or numbers with by_number=True."
_OTHER_TRUTH_WORDS = ({"no", "n", "off", "f"}, {"yes", "y", "on", "t"})


class Numbering:
    """``count`` things, numbered from 0, that may have names. ``what`` says in messages what they are."""

    def __init__(self, count: int, names: Iterable[Hashable] | None, what: str) -> None:
        self.count, self.what = count, what
        if isinstance(names, dict):
            raise ValueError(f"names for the {what} are read by position, so give a list and not a dict")
        self.names = None if names is None else in_given_order(names, f"names for the {what}")
        try:
            self._numbers = {name: number for number, name in enumerate(self.names or ())}
        except TypeError as error:
            raise ValueError(f"names for the {what} must be hashable, such as text or tuples: {error}") from None
        if self.names is not None and len(self.names) != count:
            raise ValueError(f"the {what} number {count}, but {len(self.names)} names are given")
        if self.names is not None and len(self._numbers) != count:
            raise ValueError(f"two of the {what} are named {Counter(self.names).most_common(1)[0][0]!r}")
        self._integer_names = any(map(is_integer, self._numbers))

    def find(self, key: Any, by_number: bool = False) -> int:
        """The number of ``key``. An integer is a number unless some name is an integer and ``by_number`` is off."""
        if is_integer(key) and (by_number or not self._integer_names):
            if not 0 <= int(key) < self.count:
                raise ValueError(f"{key} is not among the {self.what}: there are {self.count}, numbered from 0")
            if not by_number:
                self.check_one_meaning(key)
            return int(key)
        number = self._numbers.get(key) if isinstance(key, Hashable) else None
        if self.names is None:
            raise ValueError(f"{key!r} is not among the {self.what}: they have no names, so give an integer")
        if number is None or is_truth_value(key) != is_truth_value(self.names[number]):
            known = ", ".join(map(repr, self.names[:8])) + (", ..." if self.count > 8 else "")
            raise ValueError(f"{key!r} is not among the {self.what}, which are {known}")
        return number

    def find_either(self, key: Any, by_number: bool | None) -> int:
        """As :meth:`find`. With None an integer may be a name or a number, and is refused if the two would differ."""
        if by_number is None:
            self.check_one_meaning(key, "Pass by_number=False for names as they are, or by_number=True for numbers.")
            by_number = not (is_integer(key) and key in self._numbers)
        return self.find(key, by_number)

    def find_state(self, key: Any, by_number: bool = False) -> int:
        """As :meth:`find`. False and True also stand for states 0 and 1, where no label could say otherwise."""
        if not is_truth_value(key) or self.count != 2:
            return self.find(key, by_number)
        number = int(key)
        if self.names is None or by_number:
            return number
        label = self.names[number]
        agrees = _as_integer(label) == number or str(label).lower() in _OTHER_TRUTH_WORDS[number]
        return number if agrees else self.find(key)

    def check_one_meaning(self, key: Any, advice: str = _EVIDENCE_ADVICE) -> None:
        """Refuse an integer that is one thing's number and reads like another's name, as 1 is among "1" and "2"."""
        if self.names is not None and is_integer(key) and 0 <= int(key) < self.count and key in self._misleading:
            raise ValueError(
                f"among the {self.what}, {key} could mean {self._misleading[key]!r}, or number {key}, which is "
                f"{self.names[key]!r}. {advice}"
            )

    @cached_property
    def _misleading(self) -> dict[int, Hashable]:
        readings = ((_as_integer(name), number, name) for number, name in enumerate(self.names or ()))
        return {reading: name for reading, number, name in readings if reading is not None and reading != number}


def _as_integer(name: Any) -> int | None:
    """The integer that a name reads like: 1 for ``1.0``, ``"1"``, ``True`` and ``"TRUE"``."""
    if isinstance(name, str) and name.strip().lower() in _TRUTH_WORDS:
        return _TRUTH_WORDS[name.strip().lower()]
    try:
        value = float(name)
    except (TypeError, ValueError, OverflowError):
        return None
    return int(value) if value.is_integer() else None
