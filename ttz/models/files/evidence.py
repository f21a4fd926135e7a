"""UAI evidence files.

The 2008 and 2014 layouts hold one sample: a count k, then k pairs of a variable and its state. The 2010 layout holds
the number of samples, then such a sample on each line. Ergo has the 2008 layout, under a ``/* comment */``.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ttz.core.arguments import is_integer
from ttz.core.budget import BudgetError
from ttz.models.files.limits import ReadingLimits
from ttz.models.files.storage import read_text
from ttz.models.files.tokens import BLOCK_COMMENT, C_LINE, HASH_COMMENT, Tokens, without
from ttz.models.mrf import MRF

MAX_NUMBERS = 2**24
"""The most numbers that an evidence file may hold."""

_GLANCE_BYTES = 2**20
"""The memory for telling whether a file is empty. One that needs more is not."""


def read_evidence(path: Path, model: MRF, sample: int | None, limits: ReadingLimits) -> dict[int, int]:
    """One sample of the file, as numbers of the model's variables and states."""
    tokens = Tokens(path, _text(path, limits), limits)
    if tokens.reach(MAX_NUMBERS + 1):
        raise ValueError(f"{path}: holds more than the limit of {MAX_NUMBERS:,} numbers of evidence")
    limits.require_scopes(path, len(tokens.numbers), 0)
    numbers = tokens.whole(np.arange(len(tokens.numbers)), "a count, variable or state").tolist()
    starts = _sample_starts(tokens, numbers)
    if sample is None and len(starts) > 1:
        raise ValueError(
            f"{path}, line 1: holds {len(starts)} samples of evidence, each with its own ln Z. "
            f"Pick one with the sample option, from 0 to {len(starts) - 1}."
        )
    if sample is not None and not (is_integer(sample) and 0 <= sample < len(starts)):
        raise ValueError(f"{path}: there is no sample {sample!r}; the file holds {len(starts)}, numbered from 0")
    start = starts[sample or 0]
    evidence: dict[int, int] = {}
    for at in range(start + 1, start + 1 + 2 * numbers[start], 2):
        try:
            [(variable, state)] = model.resolve({numbers[at]: numbers[at + 1]}).items()
        except ValueError as error:
            raise tokens.fault(at, str(error)) from None
        if evidence.setdefault(variable, state) != state:
            raise tokens.fault(at, f"variable {numbers[at]} is given both state {evidence[variable]} and state {state}")
    return evidence


def is_empty(path: Path) -> bool:
    """Whether the file plainly observes nothing, as most of the competitions' evidence files do."""
    try:
        return _text(path, ReadingLimits(memory_limit=_GLANCE_BYTES)).split() in ([], ["0"], ["1", "0"])
    except (OSError, ValueError, BudgetError):
        return False


def _text(path: Path, limits: ReadingLimits) -> str:
    return without(C_LINE, without(HASH_COMMENT, without(BLOCK_COMMENT, read_text(path, limits))))


def _sample_starts(tokens: Tokens, numbers: list[int]) -> list[int]:
    """Where each sample's count stands."""
    declared = numbers[0]
    if not _has_a_sample_on_each_line(tokens, numbers) and len(numbers) == 1 + 2 * declared:
        return [0]
    at, starts = 1, []
    while at < len(numbers):
        starts.append(at)
        at += 1 + 2 * numbers[at]
    if at != len(numbers) or len(starts) != declared:
        raise tokens.fault(
            0,
            f"the evidence begins with the count {declared}, but the {len(numbers) - 1} numbers after it are neither "
            "that many pairs of a variable and its state nor that many samples",
        )
    return starts


def _has_a_sample_on_each_line(tokens: Tokens, numbers: list[int]) -> bool:
    """Whether the lines show the 2010 layout; the count of numbers alone can fit both."""
    lengths = tokens.line_lengths()
    ends = np.cumsum(lengths).tolist()
    samples = (length == 1 + 2 * numbers[start] for start, length in zip(ends[:-1], lengths[1:], strict=True))
    return lengths[0] == 1 and max(lengths) > 1 and all(samples)


def evidence_text(evidence: Mapping[int, int], labels: np.ndarray) -> list[str]:
    """The pieces of a file in the 2014 layout, which calls variable v ``labels[v]``."""
    return [str(len(evidence)), *(f" {labels[v]} {state}" for v, state in evidence.items()), "\n"]
