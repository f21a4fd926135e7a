"""Bounds as text."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

from ttz.core.errstate import default_errstate


@default_errstate()
def format_bound(value: float, *, upward: bool, digits: int = 15) -> str:
    """Write ``value`` in ``digits`` significant digits, rounded up or down so that it stays a bound.

    >>> format_bound(2 / 3, upward=False, digits=3), format_bound(-2 / 3, upward=True, digits=3)
    ('0.666', '-0.666')
    """
    if not math.isfinite(value):
        return str(value)
    return f"{Context(prec=digits, rounding=ROUND_CEILING if upward else ROUND_FLOOR).plus(Decimal(value)):g}"
