"""The tuned numbers of ``fill.py``, ``halves.py`` and ``weights.py``. None affects the truth of an interval.

No benchmark is on record as the source of any of them. The floats may be scaled freely. The integers count something.
"""

# Guarding against underflow (fill.py)

COLD_RANGE = 30.0
"""If a table spans more nats, the tables of each block are made to agree on the likely states. Less spends that work
on warmer models. More risks underflow in the product of a cell's tables."""

ALIGNING_ROUNDS = 6
"""The rounds of max-sum diffusion that do so. More carries the agreement further along a block, and takes longer."""

MOST_ALIGNED_AXES = 8
"""Tables with more axes are left out, since each round passes twice over a table for each of its axes."""

ALIGNING_RANGE = 4.0
"""A state is treated as at most this many spans of a table below the best. More lets zeros move more weight, and
large shifts cost rounding error."""

# Even splits (halves.py)

MOST_SPLIT_STATES = 64
"""Checking an even split takes d**3 exponentials, so with more states a split just copies the variable."""

MOST_CONDITION = 16.0
"""The largest condition number of a first half, which pair marginals must invert. More splits weak couplings more
evenly, and loses digits in those marginals."""

MOST_ROOT_RANGE = 8.0
"""No matrix square root is tried of a coupling that spans more nats. More tries colder tables, whose roots are less
often positive and accurate."""

# The gauge from belief propagation (weights.py)

BP_ITERATIONS = 12
"""The iterations for a model without hard constraints. More carries the messages further, and takes longer."""

BP_MOST_LEVEL = 5.0
"""The largest log weight for such a model. Belief propagation is overconfident in cold models, so more removes larger
mismatches where it is right, and makes larger ones where it is wrong."""

BP_LOOSE_TOLERANCE = 0.02
BP_TOLERANCE = 3e-3
"""The iterations end once the messages move by less: the first without hard constraints, and the second otherwise.
Less gives a slightly better gauge, and takes longer."""

BP_DAMPING = 0.1
"""The share of the old message in each new one. More stops oscillations, and slows convergence."""

BP_SHARE = 0.5
"""The most of the remaining work that the messages may take. A sweep must follow them."""

# The gauge from a sweep each way (weights.py)

BALANCING_ROUNDS = 2
"""How often each column of a cut is reweighted. More comes closer to the least mismatch, and takes longer."""

SMALL_MISMATCH = 0.3
"""A cut with fewer nats of mismatch is left as it is. Less spends more work on small gains."""

MOST_SLIGHT_SHARE = 0.8
"""The states of a column that are balanced only in part may together hold this share of a side's squared norm. More
gives milder weights, and leaves more mismatch."""
