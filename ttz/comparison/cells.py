"""One method's answer on one model, and what the certified interval says about its error."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ttz.core.claims import Claim
from ttz.core.proof.floats import down, up
from ttz.core.proof.interval import Interval
from ttz.core.result import Result, format_bound

_SHARP = 0.01
"""An error that is known to this share of itself is shown as one number."""


@dataclass(frozen=True)
class Cell:
    """The ``result`` of a method on a model, or else its ``failure`` as text.

    ``certified`` is the intersection of all the intervals that the comparison proved for that model's ln Z.
    A method that was repeated has a cell for each ``seed`` in ``runs``, and their mean as its ``result``.
    """

    model: str
    method: str
    result: Result | None
    failure: str | None = None
    certified: tuple[float, float] = (-math.inf, math.inf)
    seed: int | None = None
    runs: tuple["Cell", ...] = ()

    @property
    def spread(self) -> float | None:
        """The sample standard deviation of ``log_z`` over the seeds; None unless two of them gave a result."""
        values = [run.result.log_z for run in self.runs if run.result is not None]
        if len(values) < 2:
            return None
        if len(set(values)) == 1:
            return 0.0
        return statistics.stdev(values) if all(map(math.isfinite, values)) else math.inf

    @property
    def claimed(self) -> tuple[float, float]:
        """The bounds that a user's function or column claims; over several seeds, the strongest."""
        claims = [run.result.details for run in self.runs or [self] if run.result is not None]
        return (
            max((float(claim.get("claimed_lower", -math.inf)) for claim in claims), default=-math.inf),
            min((float(claim.get("claimed_upper", math.inf)) for claim in claims), default=math.inf),
        )

    @property
    def contradiction(self) -> str | None:
        """Why the claimed bounds are false, where that is proved."""
        return Claim(None, *self.claimed).contradiction(Interval(*self.certified))

    @property
    def error(self) -> tuple[float, float]:
        """Proved bounds on ``result.log_z - ln Z``. Two values of ``-inf`` count as equal."""
        if self.result is None:
            return -math.inf, math.inf
        value, (lower, upper) = self.result.log_z, self.certified
        return (0.0 if value == upper else down(value - upper)), (0.0 if value == lower else up(value - lower))

    @property
    def error_size(self) -> tuple[float, float]:
        """Proved bounds on the absolute error."""
        low, high = self.error
        return max(low, -high, 0.0), max(-low, high, 0.0)

    @property
    def error_is_sharp(self) -> bool:
        """Whether the interval is narrow enough to give the error to about two digits."""
        least, most = self.error_size
        return most <= least * (1 + _SHARP)

    @property
    def error_text(self) -> str:
        """The signed error, in words that claim no more than the interval proves."""
        (low, high), (least, most) = self.error, self.error_size
        if most == 0:
            return "0"
        if self.error_is_sharp:
            return f"{low / 2 + high / 2:+.2g}"
        if least == 0 and most < math.inf:
            return f"within {format_bound(most, upward=True, digits=2)}"
        first, last = format_bound(low, upward=False, digits=2), format_bound(high, upward=True, digits=2)
        if low == -math.inf:
            return "unknown" if high == math.inf else f"at most {last}"
        return f"at least {first}" if high == math.inf else f"{first} to {last}"


def mean_cell(runs: Sequence[Cell]) -> Cell:
    """One method's runs on one model as one cell. Its bounds are the weakest among them, so they hold the mean."""
    failures = [f"seed {run.seed}: {run.failure}" for run in runs if run.result is None]
    cell = replace(runs[0], result=None, failure=failures[0] if failures else None, seed=None, runs=tuple(runs))
    results = [run.result for run in runs if run.result is not None]
    if not results:
        return cell if len({run.failure for run in runs}) > 1 else replace(cell, failure=runs[0].failure)
    bounds = Interval(min(result.lower for result in results), max(result.upper for result in results))
    mean = replace(
        results[0],
        log_z=statistics.mean(result.log_z for result in results),
        lower=bounds.lower,
        upper=bounds.upper,
        width=bounds.width,
        converged=all(result.converged for result in results),
        seconds=statistics.fmean(result.seconds for result in results),
        details={},
    )
    return replace(cell, result=mean)
