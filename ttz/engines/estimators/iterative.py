"""Options that the iterative methods share."""

from dataclasses import dataclass

from ttz.core.options import Options, check_count, check_number

DEFAULT_SWEEPS = 2000
"""An iteration that has not settled after so many sweeps seldom does."""

TRIAL_SWEEPS, TRIAL_TOL = 100, 1e-4
"""How long all starts run side by side before the best goes on alone."""


@dataclass(frozen=True, kw_only=True)
class SweepOptions(Options):
    """An iteration ends once a sweep moves nothing by more than ``step_tol``, or after ``max_sweeps``."""

    max_sweeps: int | None = None
    step_tol: float = 1e-9

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_sweeps is not None:
            check_count("max_sweeps", self.max_sweeps)
        check_number("step_tol", self.step_tol, zero=True)

    @property
    def sweep_limit(self) -> int:
        return self.max_sweeps or DEFAULT_SWEEPS


@dataclass(frozen=True, kw_only=True)
class StartOptions(SweepOptions):
    """``starts`` is the number of starting points of mean field; by default fewer on large models."""

    starts: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.starts is not None:
            check_count("starts", self.starts)
