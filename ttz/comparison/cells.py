"""One method's answer on one model, and what the certified interval says about its error."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ttz.core.claims import Claim
from ttz.core.proof.floats import down, up
from ttz.core.proof.interval import Interval
from ttz.core.result import Result, format_bound

SHARP = 0.01
"""An error that is known to this share of itself is shown as one number."""

_BOUNDING_METHODS = ("wmb", "mean_field")
"""The methods of ttz whose value is no more than their bounds say."""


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
    def bounds(self) -> tuple[float, float]:
        """The method's own bounds: proved, or for a user's function or column claimed."""
        if self.result is None:
            return self.claimed
        return max(self.result.lower, self.claimed[0]), min(self.result.upper, self.claimed[1])

    @property
    def gives_only_bounds(self) -> bool:
        """Whether the value is only the middle of bounds that are still apart, or is the one finite bound."""
        return self.result is not None and all(_only_bounds(run) for run in self.runs or [self] if run.result)

    @property
    def log_mean(self) -> float | None:
        """The log of the mean of Z over the seeds that gave a result, which is how unbiased estimates of Z combine."""
        values = [run.result.log_z for run in self.runs or [self] if run.result is not None]
        if not values or max(values) == -math.inf:
            return max(values, default=None)
        return max(values) + math.log(statistics.fmean(math.exp(value - max(values)) for value in values))

    @property
    def contradiction(self) -> str | None:
        """Why the claimed bounds are false, where that is proved."""
        return Claim(None, *self.claimed).contradiction(Interval(*self.certified))

    @property
    def error(self) -> tuple[float, float]:
        """Proved bounds on ``result.log_z - ln Z``. Two values of ``-inf`` count as equal."""
        if self.result is None:
            return -math.inf, math.inf
        return difference(self.result.log_z, self.certified)

    @property
    def error_value(self) -> float:
        """The middle of ``error``, or NaN where one side of it is unknown."""
        low, high = self.error
        return low / 2 + high / 2 if low == high or math.isfinite(high - low) else math.nan

    @property
    def error_size(self) -> tuple[float, float]:
        """Proved bounds on the absolute error."""
        return sizes(self.error)

    @property
    def distance(self) -> tuple[float, float]:
        """``error_size``; or, for a method that has only two bounds, the same for the farther of them from ln Z."""
        lower, upper = self.bounds
        if not (self.gives_only_bounds and math.isfinite(upper - lower)):
            return self.error_size
        least, most = map(max, *(sizes(difference(end, self.certified)) for end in (lower, upper)))
        return least, most

    @property
    def error_is_sharp(self) -> bool:
        """Whether the interval is narrow enough to give the error to about two digits."""
        least, most = self.error_size
        return most <= least * (1 + SHARP)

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


def difference(value: float, certified: tuple[float, float]) -> tuple[float, float]:
    """Proved bounds on ``value - ln Z``. Two values of ``-inf`` count as equal."""
    lower, upper = certified
    return (0.0 if value == upper else down(value - upper)), (0.0 if value == lower else up(value - lower))


def sizes(ends: tuple[float, float]) -> tuple[float, float]:
    """The least and the greatest absolute value in an interval."""
    low, high = ends
    return max(low, -high, 0.0), max(-low, high, 0.0)


def _only_bounds(run: Cell) -> bool:
    assert run.result is not None
    ends = [end for end in run.bounds if math.isfinite(end)]
    own = run.claimed == (-math.inf, math.inf)
    if not ends or (len(ends) == 2 and (run.result.converged if own else ends[0] == ends[1])):
        return False
    if run.result.method in _BOUNDING_METHODS:
        return True
    return math.isclose(run.result.log_z, sum(end / len(ends) for end in ends), rel_tol=1e-14, abs_tol=1e-14)


def mean_cell(runs: Sequence[Cell], of_z: bool = False) -> Cell:
    """One method's runs on one model as one cell. Its bounds are the weakest among them, so they hold the mean.

    The value is the mean of ln Z, or with ``of_z`` the log of the mean of Z.
    """
    failures = [f"seed {run.seed}: {run.failure}" for run in runs if run.result is None]
    cell = replace(runs[0], result=None, failure=failures[0] if failures else None, seed=None, runs=tuple(runs))
    results = [run.result for run in runs if run.result is not None]
    if not results:
        return cell if len({run.failure for run in runs}) > 1 else replace(cell, failure=runs[0].failure)
    bounds = Interval(min(result.lower for result in results), max(result.upper for result in results))
    mean = replace(
        results[0],
        log_z=(cell.log_mean or 0.0) if of_z else statistics.mean(result.log_z for result in results),
        lower=bounds.lower,
        upper=bounds.upper,
        width=bounds.width,
        converged=all(result.converged for result in results),
        seconds=statistics.fmean(result.seconds for result in results),
        details={"log_mean": True} if of_z else {},
    )
    return replace(cell, result=mean)
