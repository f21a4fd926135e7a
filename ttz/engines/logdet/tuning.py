"""The tuned numbers of the log-determinant bound, set on ``python -m benchmarks.beyond_lattices dense``."""

LEAST_PAIRS = 4.0
"""The bound is tried where there are this many pairs for each variable. On sparser graphs mini-buckets are tighter."""

FIRST_ITERATIONS = 6.0
"""Newton steps before the first bound is proved. Each later step of the engine doubles the count."""

LEAST_GAIN = 1e-3
"""The descent ends when a Newton step gains less than this share of the interval's width."""

CELLS, REACH = 64.0, 4.0
"""A length's histogram has so many cells, over so many standard deviations on each side. These lose 1e-3 for a spin."""
