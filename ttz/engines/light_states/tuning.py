"""The tuned numbers of the light states, set on ``python -m benchmarks.beyond_lattices labels``."""

LEAST_STATES = 5.0
"""The engine is tried where the geometric mean of the state counts is this large. With fewer, little can be dropped."""

SWEEPS = 25.0
"""Sweeps of belief propagation. Only the orders of magnitude of its marginals matter."""

FIRST_CUTOFF, CUTOFF_STEP, LAST_CUTOFF = 1e-2, 0.3, 1e-15
"""A state is light if its marginal is below the cutoff, which falls in these steps while contraction is cheap."""

LEAST_LIGHT = 0.25
"""With a smaller share of light states the heavy ones are about as hard as the whole, and the engine stops."""

FIRST_TABLE, TABLE_GROWTH, LAST_TABLE = 2.0**12, 4.0, 2.0**26
"""The entries in the mini-bucket tables of a box's bounds. Larger ones are tighter, and cost in proportion."""

BOX_SWEEPS = 10.0
"""A box's first bound costs about as much as this many sweeps of belief propagation."""

MAX_PASSES, LEAST_GAIN = 20.0, 0.05
"""A box's bound is tuned for at most so many passes, and until a pass gains less than this many nats."""

LOOSENESS = 1000.0
"""The boxes' first bounds add up to about this multiple of the light states' marginals."""

SMALL_ENOUGH = 0.1
"""Once the light states' marginals add up to this share of ``tol``, the cutoff stays and the boxes are tightened."""

BOX_ROUNDS = 3.0
"""The forecast of the work to finish is this multiple of the work of the boxes' next bounds."""

ROUND_SHARE = 0.4
"""A later step on the boxes takes this share of all the work on them so far."""

NO_MODE_MISSED = 0.1
"""Under this proved width, the light states' marginals are trusted as the error of the value."""

TRIMMED_LOSS = 0.05
"""The negligible states may weigh this share of ``tol``, relative to Z."""

MOST_KEPT, NEAR_ENOUGH = 0.5, 1.5
"""They are dropped only if at most the first share is left, since tables of many shapes are slow. The messages stop
once the states left are within the second factor of those that a tight bound would leave."""

SLACK_KEPT, PATIENT_SWEEPS, MOST_SWEEPS = 0.7, 12.0, 60.0
"""They also stop if a step leaves more than this share of the bound's slack, after so many sweeps; and at the last."""

TRIMMING_ROUNDS = 4.0
"""Once most states look negligible, the forecast of the work to finish is this multiple of the next step's."""
