"""The answer of :func:`ttz.compare`."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ttz.comparison import formats, plot
from ttz.comparison.cells import Cell, mean_cell
from ttz.core.proof.interval import Interval


class Comparison:
    """A :class:`Cell` for each model and method, in ``cells`` and as ``comparison[model, method]``.

    Printing it gives a text table. In every format, the names of models and methods stay plain text.
    """

    def __init__(self, cells: Iterable[Cell]) -> None:
        cells = [run for cell in cells for run in cell.runs or [cell]]
        certified = {cell.model: Interval(*cell.certified) for cell in cells}
        for cell in cells:
            if cell.result is not None:
                certified[cell.model] &= Interval(cell.result.lower, cell.result.upper)
        runs: dict[tuple[str, str], list[Cell]] = {}
        for cell in cells:
            runs.setdefault((cell.model, cell.method), []).append(replace(cell, certified=certified[cell.model]))
        self.cells = tuple(same[0] if same[0].seed is None else mean_cell(same) for same in runs.values())
        self._by_name = {(cell.model, cell.method): cell for cell in self.cells}

    @property
    def contradicted(self) -> tuple[Cell, ...]:
        """The cells whose claimed bounds are proved false."""
        return tuple(cell for cell in self.cells if cell.contradiction)

    def __getitem__(self, names: tuple[Any, Any]) -> Cell:
        model, method = names
        return self._by_name[str(model), str(method)]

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
        return formats.csv_table(self.cells)

    def plot(self, path: str | os.PathLike | None = None) -> Any:
        """A matplotlib figure of errors and times, saved to ``path`` if one is given.

        An older file there is replaced only once the new one is whole.
        """
        figure = plot.draw(self.cells)
        if path is not None:
            plot.save(figure, path)
        return figure
