"""A CSV file of results computed elsewhere, for ``ttz compare --column``."""

import csv
import re
from pathlib import Path
from typing import Any

_TITLES = {
    "model": "model",
    "logz": "log_z",
    "lnz": "log_z",
    "lower": "lower",
    "lowerbound": "lower",
    "upper": "upper",
    "upperbound": "upper",
    "seconds": "seconds",
}
"""The columns that are read, by the letters and digits of their titles. Others are left alone."""


def read_column(path: Path) -> dict[str, Any]:
    """The answers by model. Several rows for one model are its runs with different seeds."""
    answers: dict[str, list[dict[str, float]]] = {}
    with path.open(encoding="utf-8-sig", newline="") as stream:
        reader = csv.reader(stream, skipinitialspace=True, strict=True)
        rows = (row for row in reader if "".join(row).strip())
        try:
            titles = _titles(next(rows, []))
            for row in rows:
                if len(row) != len(titles):
                    raise ValueError(f"the row does not have the {len(titles)} fields of the titles")
                words = {title: word for title, word in zip(titles, row, strict=True) if title}
                model = words.pop("model")
                numbers = {title: _number(word) for title, word in words.items() if word.strip()}
                answers.setdefault(model, []).append(numbers)
        except (csv.Error, ValueError) as error:
            raise ValueError(f"{path}, line {reader.line_num}: {error}") from None
    return {model: runs if len(runs) > 1 else runs[0] for model, runs in answers.items()}


def _titles(header: list[str]) -> list[str | None]:
    titles = [_TITLES.get(re.sub(r"[\W_]", "", title.lower())) for title in header]
    known = [title for title in titles if title]
    if "model" not in known or {"log_z", "lower", "upper"}.isdisjoint(known) or len(set(known)) < len(known):
        raise ValueError(
            "the titles must be distinct, and include model and one of log_z, lower and upper. "
            "Put them on the first line, with commas between them."
        )
    return titles


def _number(word: str) -> float:
    if "_" in word:
        raise ValueError("a number cannot hold an underscore")
    return float(word.replace("\u2212", "-"))
