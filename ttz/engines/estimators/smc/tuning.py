"""The tuned numbers of population annealing. ``python -m benchmarks.annealing`` has the models that set them."""

FIRST_WORK, FEWEST_STEPS = 0.03, 40.0
"""The first round takes so many nominal seconds, or steps if that is more. It only shows how to space the steps."""

FIRST_GROWTH, GROWTH = 8.0, 2.5
"""The second round's work over the first's, and each later one's over the one before.

More leaves less of the work in short rounds, which are worth less, and gives the scheduler fewer chances to switch.
"""

FIRST_ERROR = 1e-4
"""The forecast of the first step's error, for each bit of the state. Less starts annealing sooner on easier models."""

ONE_BLOCK_STEPS, WIDTH_POWER = 200.0, 0.4
"""A round of more steps for one block of chains grows in chains by this power of its work, and in steps by the rest.

More chains find rare modes and use more cores. More steps let slow modes settle.
"""

POPULATIONS = 16.0
"""In each round. More give a steadier error estimate, and smaller ones gain less from resampling."""

STAGE_VARIANCE, STAGE_STEPS = 0.2, 12.0
"""Populations may be resampled whenever this much variance is due, but at most once in so many steps."""

SEARCH_SHARE = 0.03
"""The share of each round that goes on tabu search, whose best state checks the value."""

FIT_STEPS = 1000.0
"""Bases are fitted as for a run of ``ais`` with this many steps."""

CLEAR_LEAD = 0.1
"""Fitted bases give the value if it is, less two errors, so many nats above that from the uniform base."""

FIRST_PENALTY = 9.0
"""The nats that a zero costs chains that start on an allowed state. Less lets them reach further, or get lost."""

UNSEEN_ENTROPY = 0.01
"""Chains from one allowed state miss about this share of the log of the number of states, on the hard formulas."""

SAMPLE_VARIANCE, SAMPLE_STEPS = 0.01, 500.0
"""Samples get steps enough for this variance of their log weights, and at least so many. More gains little."""

MARGINAL_SHARE = 0.5
"""Marginals are averaged over further sweeps, which take this share of the work that the rounds have taken."""
