"""Results as tables in a notebook."""

import dataclasses
import html
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from ttz.core.digits import format_bound

_MOST_ROWS = 20
_DIGITS = 15


class Displayed:
    """Shows in Jupyter as a table of its public fields. Bounds are rounded outward, and long arrays are cut short."""

    def _shown(self) -> dict[str, Any]:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields if field.repr}

    def _repr_html_(self) -> str:
        rows = [[html.escape(name), _value(name, value)] for name, value in self._shown().items()]
        return html_table(rows, [type(self).__name__, ""], [False, False])


class DisplayedInColumns(Displayed):
    """Fields that are arrays of one length show as columns, with a row for each member."""

    def _repr_html_(self) -> str:
        shown = self._shown()
        columns = {name: value.ravel() for name, value in shown.items() if isinstance(value, np.ndarray | np.generic)}
        count = min(map(len, columns.values()), default=0)
        rows = [[_value(name, column[i]) for name, column in columns.items()] for i in range(min(count, _MOST_ROWS))]
        notes = [f"{count - _MOST_ROWS:,} more rows"] * (count > _MOST_ROWS)
        notes += [f"{name}: {_value(name, value)}" for name, value in shown.items() if name not in columns and value]
        return html_table(rows, list(columns), [True] * len(columns), notes)


def first_rows(variables: Iterable[tuple[str, Any]], count: int) -> dict[str, Any]:
    """The rows of as many of ``count`` named variables as are shown."""
    rows = {f"variable {name}": value for name, value in islice(variables, _MOST_ROWS)}
    return rows | ({"...": f"{count - _MOST_ROWS:,} more variables"} if count > _MOST_ROWS else {})


def html_table(
    rows: Iterable[Sequence[str]], header: Sequence[str], right: Sequence[bool], notes: Sequence[str] = ()
) -> str:
    """A table of entries that are HTML already. The classes keep MathJax from reading a ``$`` as mathematics."""
    sides = ["right" if flush else "left" for flush in right]

    def line(tag: str, row: Sequence[str]) -> str:
        entries = (f'<{tag} style="text-align: {side}">{text}</{tag}>' for side, text in zip(sides, row, strict=True))
        return f"<tr>{''.join(entries)}</tr>\n"

    body = "".join(line("td", row) for row in rows)
    table = f"<table>\n<thead>{line('th', header)}</thead>\n<tbody>\n{body}</tbody>\n</table>"
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}{"".join(f"<p>{note}</p>" for note in notes)}</div>'


def _value(name: str, value: Any) -> str:
    if isinstance(value, Displayed):
        return value._repr_html_()
    if isinstance(value, float):
        if name.endswith(("width", "gap")):
            return format_bound(value, upward=True, digits=2)
        if name.endswith(("lower", "upper")):
            return format_bound(value, upward=name.endswith("upper"), digits=_DIGITS)
        return f"{value:.2g}" if name == "seconds" or "error" in name else f"{value:.{_DIGITS}g}"
    if isinstance(value, dict | list | tuple) and len(value):
        listed = list(value.items() if isinstance(value, dict) else enumerate(value))
        lines = [f"{html.escape(str(key))}: {_value(str(key), item)}" for key, item in listed[:_MOST_ROWS]]
        lines += ["..."] * (len(listed) > _MOST_ROWS)
        return f"<details><summary>{len(listed):,} entries</summary>{'<br/>'.join(lines)}</details>"
    if isinstance(value, np.ndarray):
        return f"<pre>{html.escape(np.array2string(value, precision=6, threshold=2 * _MOST_ROWS))}</pre>"
    return html.escape(str(value))
