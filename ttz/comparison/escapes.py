"""Users' text, written so that a terminal, a spreadsheet, Markdown or LaTeX shows it and does nothing else."""

import re
import unicodedata

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_SYMBOLS = {
    unicodedata.lookup(f"greek {'small' if name.islower() else 'capital'} letter {spelling}"): f"\\{name}"
    for name, spelling in zip(_GREEK.split(), _GREEK.replace("ambda", "amda").split(), strict=True)
} | {"\u2212": "-", "\u2264": r"\leq", "\u2265": r"\geq", "\u2248": r"\approx", "\u221e": r"\infty", "\u221a": r"\surd"}
"""What is common in the names of models, and stops pdfLaTeX unless it is set as mathematics."""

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
    | {character: rf"\ensuremath{{{command}}}" for character, command in _SYMBOLS.items()}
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
