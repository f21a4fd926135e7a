"""The evidence file that lies beside a model file."""

import os
import warnings
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path

from ttz.models.files.evidence import is_empty
from ttz.models.files.storage import COMPRESSIONS, uncompressed_name

_ENDINGS = (".evid", ".EVID", ".Evid", ".evidence")
_PACKED = (*COMPRESSIONS, ".zip", ".zst")
"""The last two cannot be read, but a file that has them must not go unnoticed."""


class UnusedEvidenceWarning(UserWarning):
    """A model was read without the evidence file that lies beside it. ``evidence=True`` or ``False`` settles it."""


def evidence_beside(path: str | os.PathLike[str]) -> Path | None:
    """The evidence file that lies beside a model, if any.

    For ``m.uai`` and ``m.uai.gz`` that is ``m.uai.evid`` or, failing that, ``m.evid``. It may be compressed, and its
    endings may be in capitals.

    Examples
    --------
    >>> evidence_beside("no-such-model.uai") is None
    True
    """
    return next(iter(evidence_files(path)), None)


def evidence_files(path: str | os.PathLike[str]) -> list[Path]:
    """All the files with an equal claim to be the model's evidence, such as a compressed one and its unpacked copy."""
    path = Path(path)
    plain = uncompressed_name(path)
    stem, suffix = os.path.splitext(plain)
    packings = ("", *_PACKED, *(packing.upper() for packing in _PACKED))
    for names in (dict.fromkeys([str(path), str(plain), stem + suffix.lower(), stem + suffix.upper()]), [stem]):
        # Trying names costs the same in any folder; listing it would make a batch of n files take n**2 steps.
        if found := list(filter(os.path.isfile, map("".join, product(names, _ENDINGS, packings)))):
            return list(map(Path, found))
    return []


def model_files(paths: Iterable[str | os.PathLike[str]]) -> Iterator[Path]:
    """Each model file, and its evidence files."""
    for path in paths:
        yield from (Path(path), *evidence_files(path))


def unused_evidence(path: str | os.PathLike[str]) -> Path | None:
    """The evidence file beside a model, unless it observes nothing."""
    return next((file for file in evidence_files(path) if not is_empty(file)), None)


def warn_of_unused_evidence(path: str | os.PathLike[str], stacklevel: int) -> None:
    """Warn if evidence lies beside the model. ``stacklevel`` is the caller's, as for ``warnings.warn``."""
    if file := unused_evidence(path):
        warnings.warn(
            f"{file} lies beside the model and was not used, so ln Z is that of the model without evidence. "
            "Pass evidence=True to apply it, or evidence=False to leave it out.",
            UnusedEvidenceWarning,
            stacklevel=stacklevel + 1,
        )
