"""The log of a call's steps, and the table that shows it."""

import math
from collections.abc import Sequence
from typing import Any

from ttz.core.proof.estimate import Estimate

_COLUMNS = ("step", "engine", "purpose", "work/s", "width", "value", "action", "why")


def step_entry(engine: str, purpose: str, action: str, why: str, work: float, after: Estimate) -> dict[str, Any]:
    """One entry of ``details["steps"]``. ``after`` is where the whole call stood when the step had run."""
    interval = float(after.lower), float(after.upper)
    what = {"engine": engine, "purpose": purpose, "action": action, "why": why, "work": float(work)}
    return what | {"interval": interval, "value": float(after.interval.clamp(after.log_z))}


def step_table(steps: Sequence[dict[str, Any]]) -> str:
    """The steps in aligned columns."""
    rows = [_COLUMNS]
    for number, step in enumerate(steps, start=1):
        (lower, upper), value = step["interval"], step["value"]
        width = 0.0 if lower == upper else upper - lower
        known = math.isfinite(value) or not width
        figures = f"{step['work']:.2g}", f"{width:.2g}", f"{value:.12g}" if known else "-"
        rows.append((str(number), step["engine"], step["purpose"], *figures, step["action"], step["why"]))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
