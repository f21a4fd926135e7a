"""Reading and writing models: UAI, LG, libDAI, Ergo and DIMACS files, plain or compressed."""

import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ttz.core.arguments import is_truth_value
from ttz.core.errstate import default_errstate
from ttz.models.files.beside import UnusedEvidenceWarning, evidence_beside, evidence_files, warn_of_unused_evidence
from ttz.models.files.cnf import read_cnf
from ttz.models.files.ergo import read_ergo
from ttz.models.files.evidence import evidence_text, read_evidence
from ttz.models.files.libdai import fg_text, names_as_labels, read_fg
from ttz.models.files.limits import ReadingLimits
from ttz.models.files.storage import check_outputs, uncompressed_name, write_texts
from ttz.models.files.uai import read_uai, uai_text
from ttz.models.mrf import MRF, FactorGroup

__all__ = ["UnusedEvidenceWarning", "evidence_beside", "read_model", "write_model"]

FileName = str | os.PathLike[str]

_READERS: dict[str, Callable[[Path, ReadingLimits], MRF]] = {
    ".uai": partial(read_uai, log=False),
    ".suai": partial(read_uai, log=False),
    ".lg": partial(read_uai, log=True),
    ".fg": read_fg,
    ".erg": read_ergo,
    ".cnf": read_cnf,
    ".wcnf": read_cnf,
    ".dimacs": read_cnf,
}
_WRITTEN = (".uai", ".lg", ".fg")


@default_errstate()
def read_model(
    path: FileName,
    evidence: FileName | Mapping[Any, Any] | bool | None = None,
    *,
    sample: int | None = None,
    time_limit: float | None = None,
    memory_limit: float | None = None,
) -> MRF:
    """Read a model from a file.

    Parameters
    ----------
    path
        A name ending in ``.uai``, ``.suai``, ``.LG``, ``.fg``, ``.erg``, ``.cnf``, ``.wcnf`` or ``.dimacs``, in any
        case, and then perhaps in ``.gz``, ``.bz2`` or ``.xz``.
    evidence
        True for the evidence file beside the model, which must be there; False for no evidence; the path of a UAI
        evidence file in any layout; or ``{variable: state}``. By default there is no evidence, and a file beside the
        model gets an :class:`UnusedEvidenceWarning`. A ``.fg`` file's variables go by their labels. A ``.cnf``
        file's variable k is variable k - 1.
    sample
        Which sample to take, counted from 0, from an evidence file that holds several.
    time_limit, memory_limit
        Seconds and bytes that reading may take, the model itself included. By default there is no limit.

    Raises
    ------
    ValueError
        For a file that breaks its format or a limit. The message is one line: the file, the line and the cause.
    OSError
        For a file that cannot be opened.
    BudgetError
        For a file whose size, or whose declared tables, would break ``time_limit`` or ``memory_limit``.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "pair.uai").write_text("MARKOV 2  2 2  1  2 0 1  4 3 1 1 3")
    ...     read_model(Path(folder, "pair.uai"), evidence={0: 1})
    MRF(2 variables, 1 factors, 1 observed)
    """
    path, limits = Path(path), ReadingLimits(time_limit, memory_limit)
    if is_truth_value(evidence):
        evidence = bool(evidence)
    if sample is not None and not (evidence is True or isinstance(evidence, str | os.PathLike)):
        raise ValueError("the sample option picks from an evidence file, so give one")
    model = _READERS[_format(path, _READERS, "the format")](path, limits)
    if evidence is None:
        warn_of_unused_evidence(path, stacklevel=3)  # the caller's line, past the decorator
        return model
    if isinstance(evidence, bool):
        return model.with_evidence(_own_evidence(path, model, sample, limits), by_number=True) if evidence else model
    if isinstance(evidence, str | os.PathLike):
        return model.with_evidence(read_evidence(Path(evidence), model, sample, limits), by_number=True)
    return model.with_evidence(evidence)


@default_errstate()
def write_model(model: MRF, path: FileName, evidence: FileName | None = None) -> None:
    """Write a model as ``.uai``, ``.LG`` or ``.fg``, compressed if ``path`` says so. A failure leaves old files intact.

    Weights written to ``.uai`` or ``.fg``, and log weights to ``.LG``, read back bit for bit. Otherwise each entry
    passes through ``exp`` or ``log`` and is rounded once. Names and labels that the format cannot hold get a warning.

    Parameters
    ----------
    evidence
        A file for the model's evidence. Without one, each observation becomes one more factor, which forbids the
        variable's other states, so that the model file alone has the model's Z.

    Raises
    ------
    ValueError
        If the format holds weights and a log weight is beyond the range of ``exp``.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_model(MRF([2], [((0,), [0.25, 3])]), Path(folder, "coin.uai"))
    ...     Path(folder, "coin.uai").read_text().split()
    ['MARKOV', '1', '2', '1', '1', '0', '2', '0.25', '3.0']
    """
    if not isinstance(model, MRF):
        raise TypeError(f"write_model takes an MRF and then a path, not a {type(model).__name__}")
    path = Path(path)
    suffix = _format(path, _WRITTEN, "a format that can be written")
    if evidence is not None:
        check_outputs({"the model": path, "its evidence": Path(evidence)})
    labels = names_as_labels(model) if suffix == ".fg" else None
    numbers = np.arange(model.n_variables)
    if model.state_labels or (labels is None and model.names and model.names != tuple(numbers.tolist())):
        warnings.warn(f"{path} cannot hold names or state labels; they are written as numbers, in order", stacklevel=3)
    labels = numbers if labels is None else labels
    written = _converted(model, suffix == ".lg", model.evidence if evidence is None else {})
    texts: dict[Path, Iterable[str]] = {path: fg_text(written, labels) if suffix == ".fg" else uai_text(written)}
    if evidence is not None:
        texts[Path(evidence)] = evidence_text(model.evidence, labels)
    write_texts(texts)


def _own_evidence(path: Path, model: MRF, sample: int | None, limits: ReadingLimits) -> dict[int, int]:
    """The evidence beside the model file. Where there are several files, they must agree."""
    files = evidence_files(path)
    if not files:
        raise FileNotFoundError(
            f"{path}: its evidence was asked for, but there is no {uncompressed_name(path).name}.evid beside it. "
            "Give the evidence file's path, or read the model without evidence."
        )
    first, *others = (read_evidence(file, model, sample, limits) for file in files)
    for file, other in zip(files[1:], others, strict=True):
        if other != first:
            raise ValueError(f"{files[0]} and {file} hold different evidence for {path}. Give the path of one.")
    return first


def _format(path: Path, known: Collection[str], what: str) -> str:
    suffix = uncompressed_name(path).suffix.lower()
    if suffix not in known:
        endings = ", ".join(known).replace(".lg", ".LG (log weights)")
        raise ValueError(
            f"{path}: the name does not tell {what}. End it in one of {endings}, "
            "and then in .gz, .bz2 or .xz if it is compressed."
        )
    return suffix


def _converted(model: MRF, log: bool, observed: Mapping[int, int]) -> MRF:
    """The model's tables as weights or as logs, followed by an indicator factor for each of the ``observed``."""
    groups = [replace(group, tables=_converted_tables(group, model.log, log)) for group in model.groups]
    allowed, forbidden = (0.0, -np.inf) if log else (1.0, 0.0)
    for k, (v, state) in enumerate(observed.items(), model.n_factors):
        table = np.where(np.arange(model.cardinalities[v]) == state, allowed, forbidden)
        groups.append(FactorGroup(np.array([[v]]), table[None], np.array([k])))
    return MRF.from_groups(model.cardinalities, groups, log=log, copy=False)


def _converted_tables(group: FactorGroup, from_log: bool, to_log: bool) -> np.ndarray:
    if from_log == to_log:
        return group.tables
    with np.errstate(divide="ignore", over="ignore", under="ignore"):
        if to_log:
            return np.log(group.tables)
        weights = np.exp(group.tables)
    lost = np.isfinite(group.tables) & ((weights < sys.float_info.min) | np.isinf(weights))
    if lost.any():
        raise ValueError(
            f"factor {group.index[np.argwhere(lost)[0, 0]]} has the log weight {group.tables[lost][0]:g}, "
            "whose weight is beyond the range of float64. Write the model to a file named .LG."
        )
    return weights
