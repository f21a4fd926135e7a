"""DIMACS formulas, with the model counting competitions' weights. Z is the weighted count of satisfying assignments."""

import re
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np

from ttz.core import prices
from ttz.core.proof.floats import SLACK, UNIT
from ttz.models.checks import MAX_ENTRIES, MAX_STATES
from ttz.models.files.directives import read_directives
from ttz.models.files.limits import ReadingLimits
from ttz.models.files.ragged import spans
from ttz.models.files.storage import read_text
from ttz.models.files.tokens import C_LINE, Tokens, fault_at, without
from ttz.models.mrf import MRF, FactorGroup

WIDEST = 6
"""The most variables in one table. A longer clause becomes a chain of such tables."""

_HEADER = re.compile(r"\s*p[ \t]+cnf[ \t]+([0-9]{1,18})[ \t]+([0-9]{1,18})([ \t]+[0-9]+)?[ \t]*$", re.M | re.I)
_STEP = 1000
"""A multiplier is split into factors of at most 2**_STEP, which float64 holds exactly."""


def read_cnf(path: Path, limits: ReadingLimits) -> MRF:
    """The file's variable k is variable k - 1, and state 1 is true. Factors: weights, then clauses, then multiplier."""
    text = read_text(path, limits)
    if not text or text.isspace():
        raise ValueError(f"{path}: the file is empty")
    bare = without(C_LINE, text)
    header = _HEADER.match(bare)
    if header is None:
        cause = "expected the line: p cnf VARIABLES CLAUSES. MaxSAT's wcnf and the other headers are not read."
        raise fault_at(path, bare, len(bare) - len(bare.lstrip()), cause)
    n = int(header[1])
    if 2 * n > MAX_STATES:
        raise fault_at(path, bare, header.end(), f"{n:,} variables pass the limit of {MAX_STATES:,} states in all")
    listed = text.count("\nc")
    limits.require(path, 100 * listed * prices.STEP + 30 * len(text) * prices.ENTRY, kept=500 * listed + 3 * len(text))
    directives = read_directives(path, text, n, projected=header[3] is not None)
    given = directives.weights
    weights = {v: (float(given[-v]), float(given[v])) for v in sorted(given) if v > 0}
    body = re.split(r"\n%\s*+0?\s*+\Z", bare[header.end() :])[0]  # SATLIB's files end so
    tokens = Tokens(path, bare[: header.end()] + body, limits, start=header.end())
    literals, lengths = _simplified(*_read_clauses(tokens, n, int(header[2])))
    literals, lengths, chained, added = _split(literals, lengths, n)
    if 2 * len(weights) + (2**lengths).sum() > MAX_ENTRIES or 2 * (n + added) > MAX_STATES:
        raise fault_at(path, bare, header.end(), f"the clauses pass the limit of {MAX_ENTRIES:,} entries in all")
    limits.require_tables(path, int((2**lengths).sum()) + 4 * (n + added), copies=1)
    k = len(weights)
    tables = np.array(list(weights.values())).reshape(k, 2)
    groups = [FactorGroup(np.array(list(weights), np.int64)[:, None] - 1, tables, np.arange(k))]
    groups += _clause_groups(literals, lengths, chained, k)
    if directives.multiplier is not None:
        constants = np.array(_constants(*directives.multiplier))
        index = k + len(lengths) + np.arange(len(constants))
        groups.append(FactorGroup(np.zeros((len(constants), 0), np.int64), constants, index))
    # A state meets one weight of each variable and the multiplier, and each is rounded once.
    log_error = SLACK * UNIT * (k + (directives.multiplier is not None))
    return MRF.from_groups(np.full(n + added, 2), groups, log_error=log_error, n_auxiliary=added, copy=False)


def _constants(number: Fraction, power: int) -> list[float]:
    """Floats whose product is ``number * 2**power``, however large or small. Only the first is rounded."""
    if not number:
        return [0.0]
    shift = number.numerator.bit_length() - number.denominator.bit_length()
    steps, rest = divmod(abs(power + shift), _STEP)
    sign = 1 if power + shift > 0 else -1
    return [float(number * Fraction(2) ** (sign * rest - shift)), *[2.0 ** (sign * _STEP)] * steps]


def _read_clauses(tokens: Tokens, n: int, declared: int) -> tuple[np.ndarray, np.ndarray]:
    """The literals of one clause after another, and the clauses' lengths."""
    if tokens.reach(MAX_ENTRIES // 2):
        raise tokens.fault(0, f"the clauses pass the limit of {MAX_ENTRIES:,} entries in all")
    numbers = tokens.numbers
    tokens.limits.require_scopes(tokens.path, 0, len(numbers))
    valid = (np.abs(numbers) <= n) & (numbers == np.floor(numbers))
    if not valid.all():
        at = int(valid.argmin())
        raise tokens.fault(at, f"{numbers[at]:.15g} is no literal: the header declares the variables 1 to {n}")
    ends = np.flatnonzero(numbers == 0)
    if len(numbers) and numbers[-1] != 0:
        raise tokens.fault(len(numbers), "the last clause does not end in 0")
    if len(ends) != declared:
        at = ends[declared] if len(ends) > declared else len(numbers)
        raise tokens.fault(at, f"the header declares {declared} clauses, but the file holds {len(ends)}")
    return numbers[numbers != 0].astype(np.int64), np.diff(ends, prepend=-1) - 1


def _simplified(literals: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The clauses with each literal once, by rising variable, less those that hold a literal and its negation."""
    clauses = np.repeat(np.arange(len(lengths)), lengths)
    order = np.argsort(clauses * (2 * MAX_STATES) + 2 * np.abs(literals) + (literals > 0))
    literals = literals[order]
    same_clause = np.diff(clauses, prepend=-1) == 0
    always_true = np.zeros(len(lengths), bool)
    always_true[clauses[same_clause & (literals == -np.roll(literals, 1))]] = True
    kept = ~always_true[clauses] & ~(same_clause & (literals == np.roll(literals, 1)))
    return literals[kept], np.bincount(clauses[kept], minlength=len(lengths))[~always_true]


def _split(literals: np.ndarray, lengths: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Cut each long clause into links, which follow the short clauses. Also: which are chained; the variables added.

    A *chained* link ends in a new variable, which must equal the OR of the link's other literals and begins the next
    link. So each assignment has one extension, and the last link, a plain clause, is true just if the long one is.
    """
    starts, long = np.cumsum(lengths) - lengths, lengths > WIDEST
    step = WIDEST - 2
    counts = -((2 - lengths[long]) // step)
    clause = np.repeat(np.flatnonzero(long), counts)
    link = spans(np.zeros_like(counts), counts)
    continues, chained = link > 0, link < np.repeat(counts, counts) - 1
    begins = link * step + continues
    own = np.where(chained, (link + 1) * step + 1, lengths[clause]) - begins
    sizes = continues + own + chained
    heads, added = np.cumsum(sizes) - sizes, n + 1 + np.arange(chained.sum())
    linked = np.empty(sizes.sum(), np.int64)
    linked[spans(heads + continues, own)] = literals[spans(starts[clause] + begins, own)]
    linked[(heads + sizes - 1)[chained]] = linked[heads[continues]] = added
    short = literals[np.repeat(~long, lengths)]
    return np.r_[short, linked], np.r_[lengths[~long], sizes], np.r_[long[~long], chained], len(added)


def _clause_groups(literals: np.ndarray, lengths: np.ndarray, chained: np.ndarray, start: int) -> Iterator[FactorGroup]:
    heads = np.cumsum(lengths) - lengths
    for arity in np.unique(lengths).tolist():
        rows = np.flatnonzero(lengths == arity)
        signed, links = literals[heads[rows, None] + np.arange(arity)], chained[rows]
        all_false = (signed < 0) @ (2 ** np.arange(arity)[::-1])
        tables = np.ones((len(rows), 2**arity))
        tables[links, ::2] = 0  # the new variable runs fastest, and is true unless all other literals are false
        tables[np.arange(len(rows)), all_false] = links
        tables[links, all_false[links] + 1] = 0
        yield FactorGroup(np.abs(signed) - 1, tables.reshape(len(rows), *[2] * arity), start + rows)
