"""The result that users get."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ttz.core.digits import format_bound
from ttz.core.display import Displayed
from ttz.core.explain import step_table


@dataclass(frozen=True)
class Result(Displayed):
    """The answer of :func:`ttz.partition_function`. All logarithms are natural.

    Attributes
    ----------
    log_z : float
        The best estimate of ln Z, between ``lower`` and ``upper``.
    lower, upper : float
        Proved bounds, floating-point error included. A side without a proof is infinite.
    width : float
        ``upper - lower``; 0 where Z = 0 is proved.
    converged : bool
        For the methods that have a ``tol``, ``"auto"`` among them, whether the proof met it: ``width <= tol``.
        For the others, whether the iteration settled, which says nothing of its error.
    method : str
        The method asked for.
    seconds : float
        Wall-clock time of the call.
    details : dict
        Figures particular to the method. ``error_estimate``, where present, is no guarantee. ``steps`` has a dict
        for each step that ran, which :meth:`explain` shows.
    """

    log_z: float
    lower: float
    upper: float
    width: float
    converged: bool
    method: str
    seconds: float
    details: dict[str, Any]

    def to_json(self) -> str:
        """The fields as strict JSON, with infinities as the strings ``"inf"`` and ``"-inf"``."""
        return json.dumps(plain(vars(self)), allow_nan=False)

    def explain(self) -> str:
        """What ran and why, as a table of ``details["steps"]``; and why the call stopped.

        A step's work is in nominal seconds, or in real ones under ``time_limit``. The width and the value are those of
        the whole call after the step.
        """
        steps = self.details.get("steps")
        lines = [step_table(steps), ""] if isinstance(steps, list) else []
        ending = "it ran to its end" if self.converged else "it reached a limit, or its own last step"
        lines.append(f"Method {self.method!r} stopped because {self.details.get('stop_reason', ending)}.")
        if math.isfinite(effort := self.details.get("effort_needed", math.inf)):
            lines.append(f"A proof to tol would probably need effort={effort:.2g}.")
        return "\n".join(lines + self.details.get("advice", []))

    def __str__(self) -> str:
        state = "converged" if self.converged else "not converged"
        lines = [
            f"ln Z   {self.log_z:.15g}",
            f"lower  {format_bound(self.lower, upward=False)}",
            f"upper  {format_bound(self.upper, upward=True)}",
            f"width  {format_bound(self.width, upward=True, digits=2)}",
            f"method {self.method}, {state}, {self.seconds:.2f} s",
        ]
        if "error_estimate" in self.details:
            lines.append(f"estimated error {self.details['error_estimate']:.1e} (no guarantee)")
        return "\n".join(lines)


def plain(value: Any) -> Any:
    """``value`` in the types that strict JSON has."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value
