"""The answer of :func:`ttz.compare`."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ttz.comparison import formats, plot
from ttz.comparison.cells import Cell


class Comparison:
    """A :class:`Cell` for each model and method, in ``cells`` and as ``comparison[model, method]``.

    Printing it gives a text table. In every format, the names of models and methods stay plain text.
    """

    def __init__(self, cells: Iterable[Cell]) -> None:
        cells = list(cells)
        certified = {cell.model: cell.certified for cell in cells}
        for cell in cells:
            if cell.result is not None:
                lower, upper = certified[cell.model]
                if cell.result.lower > upper or cell.result.upper < lower:
                    raise AssertionError(
                        f"on {cell.model!r}, the bounds of {cell.method!r} exclude [{lower}, {upper}], which other "
                        "methods proved; this is a bug in ttz"
                    )
                certified[cell.model] = max(lower, cell.result.lower), min(upper, cell.result.upper)
        self.cells = tuple(replace(cell, certified=certified[cell.model]) for cell in cells)
        self._by_name = {(cell.model, cell.method): cell for cell in self.cells}

    def __getitem__(self, names: tuple[Any, str]) -> Cell:
        model, method = names
        return self._by_name[str(model), method]

    def __repr__(self) -> str:
        return self.to_text()

    def to_text(self) -> str:
        """An aligned table for a terminal."""
        return formats.text_table(self.cells)

    def to_markdown(self) -> str:
        """A table in GitHub's Markdown."""
        return formats.markdown_table(self.cells)

    def to_latex(self) -> str:
        """A ``tabular`` that needs no package."""
        return formats.latex_table(self.cells)

    def to_csv(self) -> str:
        """One row for each cell, with every digit."""
        return formats.csv_lines(formats.CSV_COLUMNS, map(formats.csv_row, self.cells))

    def plot(self, path: str | os.PathLike | None = None) -> Any:
        """A matplotlib figure of errors and times, saved to ``path`` if one is given."""
        figure = plot.draw(self.cells)
        if path is not None:
            figure.savefig(path)
        return figure
