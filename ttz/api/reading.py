"""A model file that is read within the limits of the call that will solve it."""

import os
import time
from collections.abc import Mapping
from typing import Any

from ttz.core.arguments import is_truth_value
from ttz.core.budget import GRACE_BYTES
from ttz.core.options import OptionError
from ttz.models.files import evidence_beside, read_model
from ttz.models.files.beside import warn_of_unused_evidence
from ttz.models.mrf import MRF

_LEAST_SHARE = 0.1
"""The share of a limit that the method keeps, however much the reading took."""


def reading_limits(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that ``read_model`` takes. Only a limit that was given holds for reading."""
    return {name: options[name] for name in ("time_limit", "memory_limit") if name in options}


def check_evidence(evidence: Any) -> None:
    """Refuse an ``evidence`` option that cannot hold for many models."""
    if evidence is not None and not is_truth_value(evidence):
        raise OptionError(
            f"evidence must be True, for the file beside each model, or False, not {evidence!r}. "
            "For other evidence, pass models from ttz.read_model(path, evidence)."
        )


def applies_evidence(source: Any, evidence: bool | None) -> bool:
    """Whether one of many sources is a file to be read with the evidence beside it. Warns where that was not said."""
    if not isinstance(source, str | os.PathLike):
        return False
    if evidence is None:
        warn_of_unused_evidence(source, stacklevel=2)
    return bool(evidence) and evidence_beside(source) is not None


def read_within(options: Mapping[str, Any], path: Any, **keywords: Any) -> tuple[MRF, dict[str, Any]]:
    """``read_model`` within the limits of checked ``options``: the model, and the options less what it took."""
    start, left = time.perf_counter(), dict(options)
    model = read_model(path, **keywords, **reading_limits(options))
    if limit := options.get("time_limit"):
        left["time_limit"] = max(limit - (time.perf_counter() - start), _LEAST_SHARE * limit)
    if limit := options.get("memory_limit"):
        size = sum(group.tables.nbytes + group.scopes.nbytes + group.index.nbytes for group in model.groups)
        left["memory_limit"] = max(limit - max(size - GRACE_BYTES / 2, 0), _LEAST_SHARE * limit)
    return model, left
