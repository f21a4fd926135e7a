"""Users' text, written so that a terminal, a spreadsheet, Markdown or LaTeX shows it and does nothing else."""

import re

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # these would be arguments of the row end before them
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
    }
)


def printable(text: str) -> str:
    r"""``text`` on one line, with control and invisible characters spelled out.

    >>> print(printable("a\tb\x1b[2J"))
    a\tb\x1b[2J
    """
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def for_spreadsheet(text: str) -> str:
    """Put an apostrophe before what a spreadsheet would take for a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def for_markdown(text: str) -> str:
    """Escape what would end a cell, or begin emphasis, code, a link, HTML, an emoji or mathematics."""
    return re.sub(r"([\\`*_\[\]<>|&~$:@#])", r"\\\1", printable(text))


def for_latex(text: str) -> str:
    """Escape the special characters, and break the ligatures of dashes and quotes."""
    return re.sub(r"([-',])(?=\1)", r"\1{}", printable(text).translate(_LATEX))
