"""A table of finished text, written out for a terminal, Markdown, LaTeX or a notebook."""

import html
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from ttz.comparison.escapes import for_latex, for_markdown, printable
from ttz.core.display import html_table

_PAGE_WIDTH, _PAGE_HEIGHT = 345.0, 470.0
"""Points: the text of LaTeX's ``article`` at 10 pt, the narrowest common page, less room for a caption and notes."""
_SIZES = {"normalsize": 10.0, "small": 9.25, "footnotesize": 8.5, "scriptsize": 7.97}
"""LaTeX's type sizes, each with the width in points of two digits of Computer Modern."""
_COLUMN_GAP = 8.0
_STRETCH = 1.15
"""Room between the rows for exponents."""
_LINE_HEIGHT = 1.25 * _STRETCH
_WIDTHS = {".,[]' ijlI!():;": 0.33, "-+<>?\u00b1mwMW%": 0.85, "ABCDEFGHKNOPQRUVXYZ": 0.77, "LST": 0.7}
"""In ems, rounded up. Other characters take 0.53."""
_BOLD = 1.15
_SIGNS = {">= ": r"\geq ", "<= ": r"\leq ", "+/-": r"\pm ", "inf": r"\infty"}
_FIGURE = re.compile(r"(>= |<= |\+/-)?([-+]?(?:inf|[\d.]+))(?:e([-+]?\d+))?")


@dataclass(frozen=True)
class Entry:
    """A user's text, or else a ``figure`` of ttz's own making. ``marks`` are the letters of the notes that it cites."""

    text: str = ""
    figure: bool = False
    bold: bool = False
    marks: str = ""


@dataclass(frozen=True)
class Sheet:
    """``rows`` under a ``header``. ``right`` says which columns are set flush right. ``notes`` go below."""

    header: Sequence[Entry]
    rows: Sequence[Sequence[Entry]]
    right: Sequence[bool]
    notes: Sequence[str] = ()

    def to_text(self) -> str:
        table = self._written(lambda entry: "*" * entry.bold + printable(entry.text) + _bracketed(entry.marks))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        justify = [str.rjust if right else str.ljust for right in self.right]
        lines = ["  ".join(justify[c](text, widths[c]) for c, text in enumerate(row)).rstrip() for row in table]
        return "\n".join([*lines, *[""] * bool(self.notes), *map(printable, self.notes)])

    def to_markdown(self) -> str:
        header, *rows = self._written(_markdown)
        rule = ["---:" if right else "---" for right in self.right]
        table = "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])
        return "\n\n".join([table, *map(for_markdown, self.notes)])

    def to_html(self) -> str:
        header, *rows = self._written(_html)
        return html_table(rows, header, self.right, [html.escape(printable(note)) for note in self.notes])

    def to_latex(self) -> str:
        return "\n\n".join([self._tabular(), *map(for_latex, self.notes)])

    def to_latex_pages(self, repeated: int) -> str:
        """LaTeX in the largest type that fits a page's width, in several ``tabular``s if none does or if it is long.

        Each of those has the first ``repeated`` columns. The widths are estimates, since no package may be assumed.
        """
        ems = [max(map(_ems, column)) for column in zip(self.header, *self.rows, strict=True)]

        def fits(columns: Sequence[int], size: str) -> bool:
            return sum(ems[c] * _SIZES[size] + _COLUMN_GAP for c in columns) <= _PAGE_WIDTH

        size = next((size for size in _SIZES if fits(range(len(ems)), size)), "scriptsize")
        parts = [list(range(min(repeated + 1, len(ems))))]
        for column in range(repeated + 1, len(ems)):
            if fits([*parts[-1], column], size):
                parts[-1].append(column)
            else:
                parts.append([*range(repeated), column])
        tabulars = [page._tabular() for columns in parts for page in self._pages(columns, size)]
        blocks = [*tabulars, *["; ".join(map(for_latex, self.notes))] * bool(self.notes)]
        body = "\n\\par\\smallskip\n".join(rf"\noindent {block}" for block in blocks)
        spacing = rf"\setlength{{\tabcolsep}}{{{_COLUMN_GAP / 2:g}pt}}\renewcommand{{\arraystretch}}{{{_STRETCH}}}"
        return f"{{\\{size}{spacing}%\n{body}\n\\par}}"

    def _pages(self, columns: Sequence[int], size: str) -> Iterator["Sheet"]:
        header, right, *rows = ([row[c] for c in columns] for row in (self.header, self.right, *self.rows))
        most = int(_PAGE_HEIGHT / (_LINE_HEIGHT * _SIZES[size]))
        for start in range(0, max(len(rows), 1), most):
            yield replace(self, header=header, right=right, rows=rows[start : start + most])  # type: ignore[arg-type]

    def _tabular(self) -> str:
        header, *rows = (" & ".join(row) + r" \\" for row in self._written(_latex))
        alignment = "".join("r" if right else "l" for right in self.right)
        return "\n".join(
            [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
        )

    def _written(self, write: Callable[[Entry], str]) -> list[list[str]]:
        return [list(map(write, row)) for row in (self.header, *self.rows)]


def _bracketed(marks: str) -> str:
    return f" ({','.join(marks)})" if marks else ""


def _with_signs(figure: str) -> str:
    return figure.replace(">=", "\u2265").replace("<=", "\u2264").replace("+/-", "\u00b1")


def _markdown(entry: Entry) -> str:
    text = _with_signs(entry.text) if entry.figure else for_markdown(entry.text)
    return (f"**{text}**" if entry.bold else text) + _bracketed(entry.marks)


def _html(entry: Entry) -> str:
    text = html.escape(_with_signs(entry.text) if entry.figure else printable(entry.text))
    return (f"<b>{text}</b>" if entry.bold else text) + f"<sup>{','.join(entry.marks)}</sup>" * bool(entry.marks)


def _latex(entry: Entry) -> str:
    def typeset(match: re.Match[str]) -> str:
        power = rf"\times 10^{{{int(match[3])}}}" if match[3] else ""
        return f"${_SIGNS.get(match[1], '')}{match[2].replace('inf', _SIGNS['inf'])}{power}$"

    text = _FIGURE.sub(typeset, entry.text).replace("ln Z", r"$\ln Z$") if entry.figure else for_latex(entry.text)
    text = rf"\textbf{{\boldmath{text}}}" if entry.bold else text
    return text + rf"\,\textsuperscript{{{','.join(entry.marks)}}}" * bool(entry.marks)


def _ems(entry: Entry) -> float:
    """About how wide LaTeX sets an entry, erring on the wide side."""
    text = printable(entry.text)
    if entry.figure:  # a power of ten takes about the room of these letters
        text = re.sub(r"e[-+]?0*(\d+)", r"+.10\1.", text).replace(">= ", ">.").replace("<= ", "<.").replace("+/-", "+")
    width = sum(next((em for group, em in _WIDTHS.items() if letter in group), 0.53) for letter in text)
    return width * (_BOLD if entry.bold else 1) + 0.7 * len(entry.marks)
