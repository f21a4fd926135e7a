"""The tuned numbers for planning and tightening one mini-bucket bound. None affects the truth of an interval.

``python -m benchmarks.wmb`` shows their effect, but no benchmark is on record as the source of any of them. The floats
may be scaled freely. The integers count something.
"""

# Choosing an order (planner.py)

MOST_SEARCHED_PAIRS = 20_000.0
"""Orders and cutsets are searched only up to this many variables, and this many pairs of them within tables. More
tightens the bounds of larger graphs, with searches that run as loops in Python."""

PLANNING_PASSES = 2.0
"""Further random orders of one family may take the work of so many passes. More finds fewer splits, more slowly."""

MOST_RETRIES = 8
"""At most so many further orders are tried, however dear a pass is."""

MIN_FILL_ORDERS = 3
"""The min-fill orders that are tried for exact elimination or a cutset. More finds a narrower one, and takes longer."""

QUICK_EXACT_BITS = 25.0
"""Exact elimination is run at once if all its tables have at most 2**this entries together. More skips the bounds
from small tables on more models, and delays the first result."""

CUT_VARIABLE_LOSS = 0.02
"""The nats added to a variable's entropy, as the cost of putting it in a cutset. More prefers few variables to nearly
certain ones."""

# Splitting a bucket (partition.py)

MOST_TABLES_AT_ONCE = 256
"""A bucket with more tables is partitioned in parts of so many. More gives fewer mini-buckets, at a work that grows
with the square of this."""

SIZE_PREFERENCE = 1 / 64
"""A table's own bits, times this, are taken off the bits that it would add to a mini-bucket. It breaks ties in favour
of large tables. More would let them in ahead of tables that add less."""

# Tightening a bound (tuners.py)

LEAST_WEIGHT = 1e-3
"""The weights of a bucket of k mini-buckets stay between this over k and its inverse over k, in size. Less lets a
mini-bucket come closer to a maximum, and magnifies rounding errors."""

WEIGHT_STEP = 1.5
"""The step of the weights' exponentiated gradient. More converges sooner, and overshoots more often."""

LEAST_GAIN = 0.01
"""Tuning ends when a sweep gains less than this share of the interval's width."""

FIRST_SEARCH, SEARCH_GROWTH = 0.1, 4.0
"""Nominal seconds of the first search for an allowed state, and the factor by which each failure raises them."""

CHEAP_WORK = 0.03
"""Passes below this work are cheap: every order is tried, and lower bounds start from several states."""

DEAR_WORK = 0.1
"""Above this work a pass, the upper bound is tuned only briefly while the lower one is still a single state's."""

GAIN_HORIZON = 10.0
"""Tuning is expected to gain at most this many times what it has, and to close a lag in about so many sweeps."""

DAMPING_RECOVERY, LEAST_DAMPING = 1.1, 0.05
"""After a gain the updates grow by the first factor. Tuning ends once setbacks have cut them to the second."""

FAR_BEHIND = 0.25
"""A rule or a family of orders is dropped once its bound lags the best by this fraction of the interval's width."""
