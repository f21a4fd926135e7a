"""One quantity of a comparison as a table for a paper: models down and methods across."""

import math
import os
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ttz.comparison.cells import Cell
from ttz.comparison.escapes import for_spreadsheet
from ttz.comparison.figures import QUANTITIES, Figure, figure_of, interval_text, significant
from ttz.comparison.formats import csv_lines
from ttz.comparison.sheet import Entry, Sheet
from ttz.core.options import OptionError, check_count

Families = Mapping[str, str] | Callable[[str], str]

STATISTICS: dict[str, Callable[[Sequence[float]], float]] = {
    "median": statistics.median,
    "mean": lambda sizes: sum(sizes) / len(sizes),
    "max": max,
}
_FILE_ENDINGS = re.compile(r"\.(s?uai|lg|fg|erg|w?cnf|dimacs)(\.(gz|bz2|xz))?$", re.I)
_NOTES = {
    "bound": "the error of a bound, which is all that the method gave",
    "not converged": "not converged",
    "false": "claims a bound that is proved false",
    "seeds": "some seeds failed",
    "failed": "failed on some models, which count as infinite",
}


@dataclass(frozen=True)
class _Row:
    """``name`` in full and as ``shown``, the ``reference`` beside it, and each method's figure if it has one."""

    name: str
    shown: str
    reference: str
    figures: dict[str, Figure]


class Pivot:
    """A table with a column for each method, from :meth:`Comparison.pivot` or :meth:`Comparison.summary`.

    In each row the best entries are in bold, or starred in plain text: those that no other is proved to beat. Where
    the certified interval is too wide to tell any two apart, none is.
    """

    def __init__(self, titles: Sequence[str], methods: Sequence[str], rows: Sequence[_Row]) -> None:
        self._titles, self._methods, self._rows = titles, methods, rows

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self._sheet().to_html()

    def to_text(self) -> str:
        """An aligned table for a terminal."""
        return self._sheet().to_text()

    def to_markdown(self) -> str:
        """A table in GitHub's Markdown."""
        return self._sheet().to_markdown()

    def to_latex(self) -> str:
        """A ``tabular`` that needs no package, in type small enough for a page. One too large for that is split."""
        return self._sheet().to_latex_pages(repeated=len(self._titles))

    def to_csv(self) -> str:
        """The numbers of :meth:`to_dataframe`, with every digit."""
        columns = self._columns()
        header = [self._titles[0], *map(for_spreadsheet, columns)]
        rows = [
            [for_spreadsheet(row.name), *("" if math.isnan(number) else number for number in numbers)]
            for row, *numbers in zip(self._rows, *columns.values(), strict=True)
        ]
        return csv_lines(range(len(header)), [dict(enumerate(row)) for row in [header, *rows]], header=False)

    def to_dataframe(self) -> Any:
        """A pandas frame of floats, with NaN for no result.

        A method that is shown by two bounds has NaN there too, and two more columns: ``wmb lower`` and ``wmb upper``.
        """
        import pandas

        index = pandas.Index([row.name for row in self._rows], name=self._titles[0])
        return pandas.DataFrame(self._columns(), index, dtype=float)

    def _columns(self) -> dict[str, list[float]]:
        columns = {}
        for method in self._methods:
            figures = [row.figures.get(method, Figure("")) for row in self._rows]
            columns[method] = [figure.value for figure in figures]
            if any(figure.bounds for figure in figures):
                for side, end in enumerate(("lower", "upper")):
                    title = f"{method} {end}"
                    while title in self._methods:
                        title += "'"
                    columns[title] = [figure.bounds[side] if figure.bounds else figure.value for figure in figures]
        return columns

    def _sheet(self) -> Sheet:
        used = {note for row in self._rows for figure in row.figures.values() for note in figure.notes}
        letters = dict(zip((note for note in _NOTES if note in used), "abcde", strict=False))
        rows = []
        for row in self._rows:
            best, figures = _best(row.figures), (row.figures.get(method, Figure("")) for method in self._methods)
            entries = [
                Entry(figure.text, True, method in best, "".join(letters[note] for note in figure.notes))
                for method, figure in zip(self._methods, figures, strict=True)
            ]
            rows.append([Entry(row.shown), *[Entry(row.reference, True)] * (len(self._titles) - 1), *entries])
        header = [*(Entry(title, True) for title in self._titles), *map(Entry, self._methods)]
        notes = [f"({letter}) {_NOTES[note]}" for note, letter in letters.items()]
        return Sheet(header, rows, [column > 0 for column in range(len(header))], notes)


def pivot(cells: Sequence[Cell], quantity: str, digits: int | None) -> Pivot:
    """A row for each model."""
    digits = _checked_digits(quantity, digits)
    by_model = _grouped(cells, lambda cell: cell.model)
    places = digits if QUANTITIES[quantity].decimals else QUANTITIES["log_z"].digits
    rows = [
        _Row(
            model,
            shown,
            interval_text(*same[0].certified, places),
            {cell.method: figure_of(cell, quantity, digits) for cell in same},
        )
        for (model, same), shown in zip(by_model.items(), _short_names(list(by_model)), strict=True)
    ]
    titles = ["model"] if quantity == "seconds" else ["model", "ln Z"]
    return Pivot(titles, list(dict.fromkeys(cell.method for cell in cells)), rows)


def summary(cells: Sequence[Cell], quantity: str, families: Families | None, statistic: str, digits: int) -> Pivot:
    """A row for each family, with a statistic of the distances from ln Z, or of the times."""
    _checked_digits(quantity, digits)
    if statistic not in STATISTICS:
        raise OptionError(f"the statistic must be one of {', '.join(STATISTICS)}, not {statistic!r}")
    rows = []
    for family, members in _grouped(cells, lambda cell: _family(cell.model, families)).items():
        figures = {
            method: _summarised([figure_of(cell, quantity, digits) for cell in same], STATISTICS[statistic], digits)
            for method, same in _grouped(members, lambda cell: cell.method).items()
        }
        rows.append(_Row(family, family, str(len({cell.model for cell in members})), figures))
    return Pivot(["family", "models"], list(dict.fromkeys(cell.method for cell in cells)), rows)


def _summarised(figures: list[Figure], statistic: Callable[[Sequence[float]], float], digits: int) -> Figure:
    """Each statistic rises with its terms, so that of the proved ends holds the true one."""
    if all(figure.distance is None for figure in figures):
        return Figure(figures[0].text)
    ends = [figure.distance or (math.inf, math.inf) for figure in figures]
    least, most = statistic([low for low, _ in ends]), statistic([high for _, high in ends])
    notes = {note for figure in figures for note in figure.notes} - {"bound", "not converged"}
    notes |= {"failed"} if any(figure.distance is None for figure in figures) else set()
    text = significant(least, most, digits, signed=False)
    return Figure(text, most, (least, most), notes=tuple(note for note in _NOTES if note in notes))


def _best(figures: Mapping[str, Figure]) -> set[str]:
    """The methods that no other is proved to beat, with those that print alike; none if that is all of them."""
    ranked = {
        method: figure.distance if figure.rank is None else (figure.rank, figure.rank)
        for method, figure in figures.items()
        if figure.distance and "false" not in figure.notes
    }
    nearest = min((most for _, most in ranked.values()), default=math.inf)
    if nearest == math.inf:
        return set()
    unbeaten = {figures[method].text for method, (least, _) in ranked.items() if least <= nearest}
    best = {method for method in ranked if figures[method].text in unbeaten}
    return set() if len(best) == len(figures) else best


def _checked_digits(quantity: str, digits: int | None) -> int:
    if quantity not in QUANTITIES:
        raise OptionError(f"the quantity must be one of {', '.join(QUANTITIES)}, not {quantity!r}")
    if digits is None:
        return QUANTITIES[quantity].digits
    check_count("digits", digits)
    if digits > 17:
        raise OptionError(f"digits must be at most 17, all that float64 has, not {digits}")
    return int(digits)


def _grouped(cells: Sequence[Cell], key: Callable[[Cell], str]) -> dict[str, list[Cell]]:
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(key(cell), []).append(cell)
    return groups


def _short_name(name: str) -> str:
    """A model file's name without its folder and endings. Any other name as it is."""
    return _FILE_ENDINGS.sub("", os.path.basename(name)) if _FILE_ENDINGS.search(name) else name


def _short_names(names: list[str]) -> list[str]:
    short = list(map(_short_name, names))
    return short if len(set(short)) == len(names) and all(short) else names


def _family(model: str, families: Families | None) -> str:
    if families is None:  # the name up to its first number: Grids for Grids_11.uai, and 2bitcomp for 2bitcomp_5.cnf.uai
        start = re.match(r"\d*[^\W\d]\D*", _short_name(model))
        return start[0].rstrip(" _-.=,:(") or model if start else "all"
    if callable(families):
        return str(families(model))
    named = {str(name): family for name, family in families.items()} if model not in families else families
    if model not in named:
        raise ValueError(f"the model {model!r} is given no family")
    return str(named[model])
