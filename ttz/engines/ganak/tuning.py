"""The tuned numbers of the model counter, set on ``python -m benchmarks.beyond_lattices formulas``."""

FIRST_RUN = 0.5
"""The CPU seconds of the counter's first run. Less spares easy models that another engine solves, and counts less."""

RUN_GROWTH = 0.3
"""Each later run adds this share of all before it. The counter goes on where it stopped, so short runs cost little."""

COUNT_ERROR = 1e-14
"""The error stated for the log of a count, relative to its size. It stands for the rounding of weights and logs."""
