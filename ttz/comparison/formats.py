"""A comparison with a row for each cell: for readers, as CSV, and as a pandas frame."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from ttz.comparison.cells import Cell, difference
from ttz.comparison.escapes import for_spreadsheet
from ttz.comparison.sheet import Entry, Sheet
from ttz.core.result import format_bound

_HEADER = ("model", "certified ln Z", "method", "ln Z", "spread", "error", "claimed bounds", "seconds", "note")
_ONLY_IF_USED = ("spread", "claimed bounds")
_NUMERIC = ("ln Z", "spread", "error", "seconds")
_NO_BOUNDS = (-math.inf, math.inf)

CSV_COLUMNS = (
    "model",
    "method",
    "log_z",
    "lower",
    "upper",
    "converged",
    "seconds",
    "certified_lower",
    "certified_upper",
    "error_lower",
    "error_upper",
    "failure",
)
EXTRA_COLUMNS = ("seed", "seeds", "spread", "claimed_lower", "claimed_upper", "contradiction")
"""A file has each of these only if some row needs it."""

_FRAME_COLUMNS = (
    dict.fromkeys(("model", "method"), object)
    | dict.fromkeys(("log_z", "lower", "upper", "error", "error_lower", "error_upper", "seconds"), float)
    | {"converged": bool, "certified_lower": float, "certified_upper": float, "seeds": int}
    | dict.fromkeys(("spread", "log_mean", "claimed_lower", "claimed_upper"), float)
    | dict.fromkeys(("contradiction", "failure"), object)
)


def long_sheet(cells: Sequence[Cell]) -> Sheet:
    """A row for each cell, and a numbered note for each distinct failure or contradiction."""
    rows, notes = [], dict[str, int]()
    for model, same_model in groupby(cells, lambda cell: cell.model):
        for position, cell in enumerate(same_model):
            figures = _figures(cell) | ({} if position else {"certified ln Z": _interval(*cell.certified)})
            words = {"model": model, "method": cell.method, "note": _remarks(cell, notes)}
            rows.append({title: Entry(text, title in figures) for title, text in (words | figures).items()})
    header = [title for title in _HEADER if title not in _ONLY_IF_USED or any(title in row for row in rows)]
    return Sheet(
        [Entry(title, figure=True) for title in header],
        [[row.get(title, Entry()) for title in header] for row in rows],
        [title in _NUMERIC for title in header],
        [f"({number}) {note}" for note, number in notes.items()],
    )


def frame(cells: Sequence[Cell]) -> Any:
    """A pandas frame with a row for each cell, and the same columns for any comparison."""
    import pandas

    rows = [
        csv_row(cell)
        | {"model": cell.model, "method": cell.method, "failure": cell.failure, "contradiction": cell.contradiction}
        | {"error": cell.error_value, "seeds": _answered(cell), "spread": cell.spread, "log_mean": cell.log_mean}
        | {
            "seconds": cell.result.seconds if cell.result else None,
            "converged": bool(cell.result and cell.result.converged),
        }
        for cell in cells
    ]
    return pandas.DataFrame(rows, columns=list(_FRAME_COLUMNS)).astype(_FRAME_COLUMNS)


def csv_table(cells: Sequence[Cell]) -> str:
    rows = [csv_row(cell) for cell in cells]
    return csv_lines([*CSV_COLUMNS, *(name for name in EXTRA_COLUMNS if any(name in row for row in rows))], rows)


def csv_row(cell: Cell) -> dict[str, Any]:
    """The cell under the names of ``CSV_COLUMNS``, and of the ``EXTRA_COLUMNS`` that it needs, with every digit."""
    row: dict[str, Any] = {"model": for_spreadsheet(cell.model), "method": for_spreadsheet(cell.method)}
    row["certified_lower"], row["certified_upper"] = cell.certified
    row["failure"] = for_spreadsheet(cell.failure or "")
    if cell.seed is not None:
        row["seed"] = cell.seed
    if cell.result is None:
        return row
    if cell.runs:
        row |= {"seeds": _answered(cell), "spread": "" if cell.spread is None else cell.spread}
    if cell.claimed != _NO_BOUNDS:
        row["claimed_lower"], row["claimed_upper"] = cell.claimed
        row["contradiction"] = cell.contradiction or ""
    row["error_lower"], row["error_upper"] = cell.error
    row["seconds"] = "" if math.isnan(cell.result.seconds) else cell.result.seconds
    return row | {name: getattr(cell.result, name) for name in ("log_z", "lower", "upper", "converged")}


def csv_lines(columns: Sequence[Any], rows: Iterable[dict[Any, Any]], *, header: bool = True) -> str:
    """CSV with all text in quotes, so that no spreadsheet splits a name at a semicolon."""
    stream = io.StringIO()
    writer = csv.DictWriter(stream, columns, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    if header:
        writer.writeheader()
    writer.writerows(rows)
    return stream.getvalue()


def _figures(cell: Cell) -> dict[str, str]:
    if cell.result is None:
        return {}
    figures = {"ln Z": f"{cell.result.log_z:.12g}", "error": cell.error_text}
    lower, upper = cell.bounds
    if cell.gives_only_bounds and math.isfinite(upper - lower):
        errors = difference(lower, cell.certified)[0], difference(upper, cell.certified)[1]
        figures = {"ln Z": _interval(lower, upper), "error": _interval(*errors, digits=2)}
    if not math.isnan(cell.result.seconds):
        figures["seconds"] = f"{cell.result.seconds:.3f}"
    if cell.spread is not None:
        figures["spread"] = f"{cell.spread:.2g}"
    if cell.claimed != _NO_BOUNDS:
        figures["claimed bounds"] = _interval(*cell.claimed)
    return figures


def _remarks(cell: Cell, notes: dict[str, int]) -> str:
    def cite(note: str) -> int:
        return notes.setdefault(note, len(notes) + 1)

    if cell.result is None:
        return f"failed ({cite(cell.failure or '')})"
    remarks = [f"FALSE BOUND ({cite(cell.contradiction)})"] if cell.contradiction else []
    if _answered(cell) > 1:
        remarks.append(f"{'log of the ' * ('log_mean' in cell.result.details)}mean of {_answered(cell)} seeds")
    if cell.failure:
        remarks.append(f"{len(cell.runs) - _answered(cell)} of {len(cell.runs)} seeds failed ({cite(cell.failure)})")
    return ", ".join(remarks + ["not converged"] * (not cell.result.converged))


def _answered(cell: Cell) -> int:
    return sum(run.result is not None for run in cell.runs)


def _interval(lower: float, upper: float, digits: int = 12) -> str:
    if (lower, upper) == _NO_BOUNDS:
        return "none"
    return f"{format_bound(lower, upward=False, digits=digits)} to {format_bound(upper, upward=True, digits=digits)}"
