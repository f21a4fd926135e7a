"""The answer of :func:`ttz.compare`."""

import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from ttz.comparison import formats, plot
from ttz.comparison.cells import Cell, mean_cell
from ttz.comparison.pivot import Families, Pivot, pivot, summary
from ttz.core.proof.interval import Interval


class Comparison:
    """A :class:`Cell` for each model and method, in ``cells`` and as ``comparison[model, method]``.

    Printing it gives a text table. In every format, the names of models and methods stay plain text.
    """

    def __init__(self, cells: Iterable[Cell], certifier: str | None = None, log_mean: Collection[str] = ()) -> None:
        self._certifier, self._log_mean = certifier, frozenset(log_mean)
        cells = [run for cell in cells for run in cell.runs or [cell]]
        certified = {cell.model: Interval(*cell.certified) for cell in cells}
        for cell in cells:
            if cell.result is not None:
                certified[cell.model] &= Interval(cell.result.lower, cell.result.upper)
        runs: dict[tuple[str, str], list[Cell]] = {}
        for cell in cells:
            runs.setdefault((cell.model, cell.method), []).append(replace(cell, certified=certified[cell.model]))
        self.cells = tuple(
            same[0] if same[0].seed is None else mean_cell(same, of_z=method in self._log_mean)
            for (_, method), same in runs.items()
        )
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

    def _repr_html_(self) -> str:
        return formats.long_sheet(self.cells).to_html()

    def pivot(self, quantity: str = "error", *, digits: int | None = None) -> Pivot:
        """A table for a paper: models down, methods across, the certified ln Z beside them, and the best in bold.

        A method that gives only bounds is shown by them. A certifier that was not among the methods has no column.

        Parameters
        ----------
        quantity : {"error", "log_z", "lower", "upper", "seconds"}
        digits : int, optional
            Significant digits of errors and seconds, 2 by default; decimals of the others, 3 by default.

        Examples
        --------
        >>> import ttz
        >>> print(ttz.compare({"torus": ttz.models.torus(3, beta=0.2)}, ["bp", "mean_field"]).pivot("log_z"))
        model   ln Z      bp  mean_field
        torus  6.670  *6.596    >= 6.238
        """
        return pivot(self._compared(), quantity, digits)

    def summary(
        self, quantity: str = "error", *, families: Families | None = None, statistic: str = "median", digits: int = 2
    ) -> Pivot:
        """A row for each family of models, with a statistic of each method's distance from ln Z, or of its seconds.

        The distance is that of the value for ``"error"`` and ``"log_z"``, or of the farther bound if a method has only
        bounds; for ``"lower"`` and ``"upper"`` it is that bound's. A failure counts as infinite.

        Parameters
        ----------
        families : mapping or callable, optional
            Each model's family, by its name. By default it is the name up to the first number: ``Grids`` for
            ``Grids_11.uai``.
        statistic : {"median", "mean", "max"}
        digits : int
            Significant digits.
        """
        return summary(self._compared(), quantity, families, statistic, digits)

    def with_log_mean(self, *methods: str) -> "Comparison":
        """This comparison with the seeds of these methods, or of all, combined by the log of the mean of Z.

        That suits an unbiased estimator of Z, such as importance sampling: a seed that finds no possible state then
        counts as 0, where it would make the mean of ln Z ``-inf``.
        """
        known = dict.fromkeys(cell.method for cell in self.cells)
        for method in methods:
            if method not in known:
                raise ValueError(f"there is no method {method!r} in this comparison, only {', '.join(known)}")
        return Comparison(self.cells, self._certifier, self._log_mean.union(methods or known))

    def _compared(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.method != self._certifier]

    def to_dataframe(self) -> Any:
        """A pandas frame with a row for each cell. Numbers are floats, and NaN where there is none."""
        return formats.frame(self.cells)

    def to_text(self) -> str:
        """An aligned table for a terminal."""
        return formats.long_sheet(self.cells).to_text()

    def to_markdown(self) -> str:
        """A table in GitHub's Markdown."""
        return formats.long_sheet(self.cells).to_markdown()

    def to_latex(self) -> str:
        """A ``tabular`` that needs no package."""
        return formats.long_sheet(self.cells).to_latex()

    def to_csv(self) -> str:
        """One row for each cell, with every digit."""
        return formats.csv_table(self.cells)

    def plot(self, path: str | os.PathLike | None = None) -> Any:
        """A matplotlib figure of errors and times, saved to ``path`` if one is given.

        An older file there is replaced only once the new one is whole, and never if it holds a comparison's results.
        """
        figure = plot.draw(self.cells)
        if path is not None:
            plot.save(figure, path)
        return figure
