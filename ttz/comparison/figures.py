"""What one cell of a comparison shows in a paper's table, in few digits that claim no more than is proved."""

import math
from dataclasses import dataclass, replace
from decimal import MAX_PREC, ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal
from typing import NamedTuple

from ttz.comparison.cells import SHARP, Cell, difference, sizes


class Quantity(NamedTuple):
    """``digits`` by default, which are ``decimals`` or else significant digits."""

    digits: int
    decimals: bool


QUANTITIES = {
    "error": Quantity(2, decimals=False),
    "log_z": Quantity(3, decimals=True),
    "lower": Quantity(3, decimals=True),
    "upper": Quantity(3, decimals=True),
    "seconds": Quantity(2, decimals=False),
}
_PLAIN_FROM, _PLAIN_BELOW = Decimal("1e-3"), Decimal("1e7")
"""The sizes that are written without a power of ten."""
_NEGLIGIBLE = 1e-6
"""An error below the default ``tol`` is not worth the room of a range."""


@dataclass(frozen=True)
class Figure:
    """``text`` for readers, and for frames a ``value`` or two ``bounds``.

    ``distance`` holds the least and the most that the entry can be from the ideal, ln Z or no time. None: no result.
    """

    text: str
    value: float = math.nan
    distance: tuple[float, float] | None = None
    bounds: tuple[float, float] | None = None
    notes: tuple[str, ...] = ()
    rank: float | None = None
    """Bounds on one side are in a known order, however little is known of ln Z. The least rank is the best."""


def figure_of(cell: Cell, quantity: str, digits: int) -> Figure:
    """One of the ``QUANTITIES`` of a cell."""
    if cell.result is None:
        return Figure("failed")
    if quantity == "seconds":
        seconds = cell.result.seconds
        if math.isnan(seconds):
            return Figure("none")
        figure = Figure(significant(seconds, seconds, digits, signed=False), seconds, (seconds, seconds))
    elif quantity in ("lower", "upper"):
        figure = _bound(cell, quantity == "upper", digits)
    else:
        figure = _estimate(cell, quantity, digits)
    unsettled = quantity in ("error", "log_z") and not (cell.result.converged or cell.gives_only_bounds)
    one_bound = quantity == "error" and cell.gives_only_bounds and figure.bounds is None
    notes = {"bound": one_bound, "not converged": unsettled, "false": cell.contradiction, "seeds": cell.failure}
    return replace(figure, notes=tuple(note for note, applies in notes.items() if applies))


def interval_text(lower: float, upper: float, decimals: int) -> str:
    """One number where both ends round to it, or else the bounds, rounded outward."""
    if lower == upper or upper - lower <= 0.1**decimals / 10:
        return _fixed(lower / 2 + upper / 2, decimals, ROUND_HALF_EVEN)
    return _range(_fixed(lower, decimals, ROUND_FLOOR), _fixed(upper, decimals, ROUND_CEILING))


def significant(low: float, high: float, digits: int, *, signed: bool) -> str:
    """A number known to lie from ``low`` to ``high``: itself where that gives it to 1%, or else its range."""
    least, most = sizes((low, high))
    if most <= least * (1 + SHARP):
        return _rounded(low / 2 + high / 2, digits, ROUND_HALF_EVEN, signed)
    if (least == 0 or most < _NEGLIGIBLE) and most < math.inf:
        return ("+/-" if signed else "<= ") + _rounded(most, 1 if most < _PLAIN_FROM else digits, ROUND_CEILING, False)
    return _range(_rounded(low, digits, ROUND_FLOOR, signed), _rounded(high, digits, ROUND_CEILING, signed))


def _estimate(cell: Cell, quantity: str, digits: int) -> Figure:
    """The value or its error."""
    assert cell.result is not None
    lower, upper = cell.bounds
    if cell.gives_only_bounds and math.isfinite(upper - lower):
        below, above = difference(lower, cell.certified), difference(upper, cell.certified)
        if quantity == "log_z":
            return Figure(interval_text(lower, upper, digits), math.nan, cell.distance, (lower, upper))
        ends = _rounded(below[0], digits, ROUND_FLOOR, True), _rounded(above[1], digits, ROUND_CEILING, True)
        return Figure(_range(*ends), math.nan, cell.distance, (below[0], above[1]))
    if quantity == "error":
        return Figure(significant(*cell.error, digits, signed=True), cell.error_value, cell.error_size)
    value = cell.result.log_z
    one_sided = cell.gives_only_bounds and math.isfinite(lower) != math.isfinite(upper)
    text = interval_text(lower, upper, digits) if one_sided else _fixed(value, digits, ROUND_HALF_EVEN)
    return Figure(text, value, cell.error_size)


def _bound(cell: Cell, upper: bool, decimals: int) -> Figure:
    bound = cell.bounds[upper]
    if bound == (math.inf if upper else -math.inf) and cell.bounds[1] > -math.inf:
        return Figure("none", bound)
    text = _fixed(bound, decimals, ROUND_CEILING if upper else ROUND_FLOOR)
    return Figure(text, bound, sizes(difference(bound, cell.certified)), rank=bound if upper else -bound)


def _range(lower: str, upper: str) -> str:
    if lower == "-inf":
        return "unknown" if upper.lstrip("+") == "inf" else f"<= {upper}"
    return f">= {lower}" if upper.lstrip("+") == "inf" else f"[{lower}, {upper}]"


def _fixed(value: float, decimals: int, rounding: str) -> str:
    if not math.isfinite(value):
        return str(value)
    if abs(value) >= _PLAIN_BELOW:
        return _rounded(value, decimals + 4, rounding, False)
    rounded = Decimal(value).quantize(Decimal(10) ** -decimals, rounding, Context(prec=MAX_PREC))
    return f"{rounded or abs(rounded):f}"


def _rounded(value: float, digits: int, rounding: str, signed: bool) -> str:
    """``value`` in so many significant digits."""
    sign = "+" * (signed and value > 0)
    if not value or not math.isfinite(value):
        return sign + str(value or 0)
    rounded = Context(prec=digits, rounding=rounding).plus(Decimal(value))
    rounded = rounded.quantize(Decimal(1).scaleb(rounded.adjusted() + 1 - digits))  # keeps trailing zeros
    return sign + format(rounded, "f" if _PLAIN_FROM <= abs(rounded) < _PLAIN_BELOW else "e").replace("e+", "e")
