"""The comment lines of a DIMACS formula that change its count: weights, a multiplier, and projections.

A line that is nearly one of these is refused, since reading it as a comment would give another count without a word.
"""

import difflib
import re
import sys
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

from ttz.models.files.tokens import fault_at

MAX_POWER = 2**28
"""The largest k in a multiplier written as 2**k."""

_LINE = re.compile(r"^[^\S\n]*(?:c((?:[a-z_:=]|[^\S\n]){0,200})|(w|vp|x)(?=\s|-?\d|$))(.*)", re.M | re.I)
_DECIMAL = r"(\d{1,99999}(\.\d{0,9999})?|\.\d{1,9999})(e[+-]?\d{1,5})?"
_WEIGHT = re.compile(rf"[+-]?(\d{{1,9999}}/\d{{1,9999}}|{_DECIMAL})", re.A | re.I)
_POWER_OF_TWO = re.compile(r"2(?:\*\*|\^)([0-9]{1,18})")
_LITERAL = re.compile(r"[+-]?[0-9]{1,18}")
_NUMBER = re.compile(r"[-+\u2212]?\.?\d[-+\d./*^ei]*", re.I)

_TAGGED_MULTIPLIER = re.compile(r"must\s+multiply\s+by\s+\d\S*(\s+0)?\s*$", re.I)
"""A multiplier behind other words, as in a preprocessor's log."""
_LONGEST_TAGGED = 1000
"""Only so many characters at the end of a comment are searched for it."""

_WEIGHT_FORM = "c p weight LITERAL WEIGHT 0"
_MULTIPLIER_FORM = "c MUST MULTIPLY BY NUMBER 0"
_PROJECTIONS = ("p show", "p optshow", "ind", "vp")
_PROJECTED = (
    "this line asks for a projected count, which counts assignments to only some variables and is no partition "
    "function. Remove the line to count over all of them."
)
_LOOKALIKES = {
    "weight": ("pweight", "weight", "pw", "w", "pwt", "wt"),
    "projection": ("pshow", "poptshow", "show", "ind", "pind", "vp", "pvp", "proj", "projection", "max"),
    "multiplier": ("mustmultiplyby", "mustmultiply", "multiplyby", "multiplier", "pmultiplier", "mustdivideby"),
}
"""What the letters of a line spell, where its writer meant it to count."""
_LIKENESS = 0.8
"""The least ``difflib`` ratio for a misspelling: one wrong, missing or swapped letter in a word of five or more."""


@dataclass
class Directives:
    """What the lines say. Places are positions in the file's text."""

    n: int
    weights: dict[int, Fraction] = field(default_factory=dict)
    """By literal."""
    multiplier: tuple[Fraction, int] | None = None
    """A number and a power of two."""
    weight_places: dict[int, int] = field(default_factory=dict)
    shown: dict[str, set[int]] = field(default_factory=dict)
    places: dict[str, int] = field(default_factory=dict)
    """Of each kind of projection, and each type of count."""

    def read(self, head: list[str], rest: str, at: int) -> None:
        """Take in the comment whose first words are ``head``. Raises ValueError with the cause."""
        kind, words = " ".join(head), rest.split()
        if head[:2] == ["p", "weight"]:
            literal, weight = self._weight(head[2:] + words)
            if self.weights.setdefault(literal, weight) != weight:
                raise ValueError(f"literal {literal} is given two different weights")
            self.weight_places[literal] = at
        elif head[:3] == ["must", "multiply", "by"]:
            if self.multiplier is not None:
                raise ValueError("this is a second multiplier. Keep one, or write their product on one line.")
            self.multiplier = _multiplier(head[3:] + words)
        elif kind in _PROJECTIONS and words and all(map(_LITERAL.fullmatch, words)):
            self.shown.setdefault(kind, set()).update(map(int, words))
            self.places[kind] = at
        elif head[:2] == ["p", "show"]:
            raise ValueError(_PROJECTED)
        elif len(head) > 1 and head[0] == "t" and head[1].endswith("mc"):
            self.places["plain" if head[1] == "mc" else "weighted" if head[1] == "wmc" else "projected"] = at
        else:
            _refuse_lookalike(head, rest)

    def _weight(self, words: list[str]) -> tuple[int, Fraction]:
        if len(words) != 3 or words[2] != "0" or not (_LITERAL.fullmatch(words[0]) and _WEIGHT.fullmatch(words[1])):
            raise ValueError(f"expected {_WEIGHT_FORM}, with a real weight such as 0.25, 2.5e-1 or 1/4")
        literal, weight = int(words[0]), _number(words[1], "weight")
        if not 1 <= abs(literal) <= self.n:
            raise ValueError(f"a weight is given to literal {literal}, but the variables are 1 to {self.n}")
        if not _fits(weight):
            raise ValueError(f"the weight {words[1][:40]} is beyond the range of float64")
        return literal, weight


def read_directives(path: Path, text: str, n: int, projected: bool) -> Directives:
    """The weights of both literals of each weighted variable, and the multiplier. Refuses any other kind of count."""
    found = Directives(n, places={"projected": 0} if projected else {})
    for line in _LINE.finditer(text):
        bare = (line[2] or "").lower()
        try:
            if bare == "w":
                raise ValueError(f"this line gives weights in another dialect. Write each as: {_WEIGHT_FORM}")
            if bare == "x":
                raise ValueError("XOR constraints are not read. Write them as clauses.")
            found.read((bare or line[1]).lower().split(), line[3], line.start())
        except ValueError as error:
            raise fault_at(path, text, line.start(), str(error)) from None
    for kind, shown in found.shown.items():
        if sum(1 <= variable <= n for variable in shown) < n:
            raise fault_at(path, text, found.places[kind], _PROJECTED)
    if "projected" in found.places and not found.shown:
        raise fault_at(path, text, found.places["projected"], _PROJECTED)
    for literal, weight in list(found.weights.items()):
        if -literal not in found.weights and not (weight <= 1 and _fits(1 - weight)):
            cause = f"literal {-literal} needs a weight too: 1 - w is assumed only for a weight w from 0 to 1"
            raise fault_at(path, text, found.weight_places[literal], cause)
        found.weights.setdefault(-literal, 1 - weight)
    if "plain" in found.places and any(weight != 1 for weight in found.weights.values()):
        cause = "this line asks for a plain count, but the file has weights. Write: c t wmc"
        raise fault_at(path, text, found.places["plain"], cause)
    return found


def _multiplier(words: list[str]) -> tuple[Fraction, int]:
    """The number in Arjun's line. Older versions write ``2**k``, and leave out the closing 0."""
    number = words[0] if words[1:] in ([], ["0"]) and words else ""
    if power := _POWER_OF_TWO.fullmatch(number):
        if int(power[1]) > MAX_POWER:
            raise ValueError(f"the multiplier passes the limit of 2**{MAX_POWER}")
        return Fraction(1), int(power[1])
    if not _WEIGHT.fullmatch(number):
        raise ValueError(f"expected {_MULTIPLIER_FORM}, with a real number such as 32, 2**5, 0.5 or 1/2")
    return _number(number, "multiplier"), 0


def _number(word: str, what: str) -> Fraction:
    """By way of Decimal, since ``int`` refuses more than 4,300 digits."""
    top, _, bottom = word.partition("/")
    if not Decimal(bottom or 1):
        raise ValueError(f"the {what} {word[:40]} divides by zero")
    number = Fraction(Decimal(top)) / Fraction(Decimal(bottom)) if bottom else Fraction(Decimal(top))
    if number < 0:
        raise ValueError(f"the {what} {word[:40]} is negative, so the count is no partition function")
    return number


def _fits(weight: Fraction) -> bool:
    return not weight or sys.float_info.min <= weight <= sys.float_info.max


def _refuse_lookalike(head: list[str], rest: str) -> None:
    """Refuse a comment that has nearly the words of a line with a meaning, and the numbers that such a line needs."""
    numbers, text = re.findall(r"[^\s,;:=()\[\]]+", rest), " ".join([*head, rest])
    if head[:1] != ["c"] and not text.startswith("#") and _TAGGED_MULTIPLIER.search(text[-_LONGEST_TAGGED:]):
        raise ValueError(f"this line ends in a multiplier. Write it as: {_MULTIPLIER_FORM}, or begin it with: c #")
    if not head or head[0] == "c" or not numbers:  # a second c comments a line out
        return
    letters = re.sub("[^a-z]", "", "".join(head))
    if numbers[0][0] in "-." and numbers[0][1:2].isalpha():  # as in "c p-weight" or "c must-multiply-by"
        letters += re.sub("[^a-z]", "", numbers.pop(0).lower())
    leading = next((count for count, word in enumerate(numbers) if not _NUMBER.fullmatch(word)), len(numbers))
    if not leading:
        return
    marked = head[0] in ("p", "must")  # prose seldom begins so
    closed = leading > 1 and numbers[leading - 1] == "0"
    meaning = _meaning(letters)
    if meaning == "weight" and (marked or leading > 1):
        cause = f"gives weights in another dialect. Write each as: {_WEIGHT_FORM}"
    elif meaning == "multiplier" and (marked or closed or letters.endswith("by")):
        cause = f"looks like a multiplier. Write it as: {_MULTIPLIER_FORM}"
    elif meaning == "projection" and (marked or closed):
        cause = "looks like a projection, and a projected count is no partition function"
    elif head[0] == "p" and (len(head) <= 2 or closed) and letters not in ("pcnf", "pwcnf"):
        cause = f"begins with 'c p', which is kept for lines that change the count, such as: {_WEIGHT_FORM}"
    else:
        return
    raise ValueError(f"this line {cause}. If it is only a comment, begin it with: c #")


@lru_cache(maxsize=256)
def _meaning(letters: str) -> str | None:
    """The kind of line that these letters spell or misspell."""
    if letters in ("height", "heights", "eight"):
        return None
    close = (kind for kind, words in _LOOKALIKES.items() if difflib.get_close_matches(letters, words, 1, _LIKENESS))
    return next(close, None)
