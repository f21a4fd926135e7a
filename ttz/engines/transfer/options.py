"""The options of ``method="tt"``."""

from dataclasses import dataclass

from ttz.core.options import IntervalOptions, OptionError, check_count, check_flag, check_number

_CHOICES = {
    "gauge": ("auto", "none", "even", "bp", "convex", "balanced"),
    "order": ("auto", "given"),
    "rounding": ("block", "variable"),
    "certificate": ("auto", "chain", "padded", "entrywise", "envelope", "block_norms"),
}


@dataclass(frozen=True, kw_only=True)
class TTOptions(IntervalOptions):
    """Options of ``method="tt"``; docs/reference/tt.md describes them."""

    eps: float | None = None
    max_rank: int | None = None
    certify: bool = True
    certificate: str = "auto"
    gauge: str = "auto"
    order: str = "auto"
    rounding: str = "block"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.eps is not None:
            check_number("eps", self.eps, zero=True)
        if self.max_rank is not None:
            check_count("max_rank", self.max_rank)
        check_flag("certify", self.certify)
        for name, choices in _CHOICES.items():
            if not isinstance(getattr(self, name), str) or getattr(self, name) not in choices:
                raise OptionError(f"{name} must be one of {', '.join(map(repr, choices))}, not {getattr(self, name)!r}")
