"""UAI files that pgmpy and pyAgrum save with their tables in another order than the format's."""

import re

import numpy as np

from ttz.models.files.tokens import Tokens, fault_at
from ttz.models.mrf import FactorGroup

_PGMPY_TOLERANCE = 0.0101
"""How far from 1 pgmpy lets the sum of a distribution be."""

_PYAGRUM_MARKOV = re.compile(r"^[ \t]*\d+[ \t]*#[ \t]*(nbr[ \t]+(Nodes|Factors)\b|\{[\d, \t]+\}[ \t]*$)", re.M)
"""The comments on its counts, and on each table."""
_COMMENTED_SCOPE = re.compile(r"^[ \t]*\d+(?:[ \t]+\d+)++([ \t]*)#(.*)", re.M)


def check_writer(tokens: Tokens, text: str, groups: list[FactorGroup], places: np.ndarray) -> None:
    """Refuse a file that would be read as another model than the one saved. ``text`` still has its comments."""
    if tokens.header == "BAYES" and (k := _child_slowest(groups)) is not None:
        raise tokens.fault(
            places[k],
            f"factor {k} does not sum to 1 over its child, but every table would if the child ran slowest, as pgmpy "
            "writes it against the format. Convert the network itself with ttz.models.from_pgmpy, or change the "
            "header to MARKOV to read the tables as they stand.",
        )
    if "#" not in text:
        return
    if tokens.header == "MARKOV" and (mark := _PYAGRUM_MARKOV.search(text)):
        at, fault, kept = mark.start(), "the first variable of a table fastest", 0
    elif tokens.header == "BAYES" and (mark := _named_scope(text, len(places))):
        at, fault, kept = mark.start(), "a table's parents in reverse order", 1
    else:
        return
    if any(_order_matters(group.tables, kept) for group in groups):
        raise fault_at(
            tokens.path,
            text,
            at,
            f"comments like this show a file saved by pyAgrum, which writes {fault}, against the format. Convert the "
            "network itself with ttz.models.from_pyagrum, or delete the comments to read the tables as they stand.",
        )


def _named_scope(text: str, factors: int) -> re.Match[str] | None:
    """The first scope, if each has a comment as pyAgrum writes it: three spaces before it, or else just a name."""
    lines = list(_COMMENTED_SCOPE.finditer(text))
    spaced = [line for line in lines if line[1] == "   "]
    named = [line for line in lines if re.fullmatch(r"\s*[\w.-]+\s*", line[2])]
    return next((marks[0] for marks in (spaced, named) if marks and len(marks) >= factors), None)


def _order_matters(tables: np.ndarray, kept: int) -> bool:
    """Whether a stack of tables changes if all its axes but the last ``kept`` were written in reverse order."""
    turned = range(tables.ndim - kept - 1, 0, -1)
    axes = [0, *turned, *range(len(turned) + 1, tables.ndim)]
    return not np.array_equal(tables.transpose(axes).ravel(), tables.ravel())


def _child_slowest(groups: list[FactorGroup]) -> int | None:
    """A factor that shows that the tables are distributions with the child slowest, and not with it fastest."""
    culprits = []
    for group in groups:
        k, states = len(group.index), group.tables.shape[-1] if group.scopes.shape[1] else 1
        with np.errstate(over="ignore"):
            fastest = np.abs(group.tables.reshape(k, -1, states).sum(axis=2) - 1).max(axis=1)
            slowest = np.abs(group.tables.reshape(k, states, -1).sum(axis=1) - 1).max(axis=1)
        if (slowest > _PGMPY_TOLERANCE).any() or (slowest / 2 > fastest + 1e-7).any():
            return None
        culprits += group.index[fastest / 2 > slowest + 1e-7].tolist()
    return min(culprits, default=None)
