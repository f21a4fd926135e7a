"""The tuned numbers of the search for the best state. ``python -m benchmarks.best_state`` has the models that set them.

None affects the truth of a bound.
"""

GROWTH = 2.5
"""The work of a search, or of a repair, over that of the one before. More means fewer restarts and coarser turns."""

IDLE_SEARCHES = 3.0
"""A search ends after so many longer and longer runs without a better state. More waits longer for a late gain."""

FIRST_CONTRACTION, CONTRACTION_GROWTH = 0.25, 4.0
"""The nominal seconds that the first contraction may take, and the factor for each next try. Failures cost planning."""

MAX_OVER_SUM = 4.0
"""The work of a contraction that maximises, over that of one that sums by BLAS."""

FIRST_MESSAGE_SWEEPS, LEAST_MESSAGE_GAIN = 4.0, 0.03
"""Messages start with so many sweeps, and end when twice the sweeps close less than this share of the gap."""

COLD_SPAN = 30.0
"""Annealing ends where a typical variable's tables span this many nats. Colder freezes more, and leaves fewer steps."""

WARMEST_SPAN = 6.0
"""The nats that a typical table spans in the first cold sweep. Colder gives a closer bound, if it can be proved."""

SWEEP_WIDTH = 0.5
"""The wanted width of a cold ln Z. The entropy, which no sweep can take off the bound, is seldom less."""

SWEEP_WORK_PER_VARIABLE = 5e-4
"""The nominal seconds at which the first cold sweep is priced. Less runs it sooner, and cuts it short more often."""

CYCLE_WORK_PER_TABLE, LEAST_CYCLE_WORK = 8e-5, 0.1
"""The nominal seconds of the first step with cycle inequalities. The least is a share of the time to load numba."""

FIRST_REACH, FEW_CYCLES = 600.0, 0.3
"""A search for a violated cycle reads so many arcs at first, and twice as many after a round with fewer cycles than
this for each search. More reach saves rounds, and makes the programme larger."""

TIE_BREAKING = 1e-3
"""The noise on equal costs, in typical spans. More may change the best state, and less is lost to the solver."""

HOPEFUL_FILL = 10.0
"""The relaxation is forecast to close its gap while its fill is less. More starves the searches on cubes."""

THIN_SURFACE = 5.0
"""The first cold sweep is forecast to succeed only up to this thickness: on planes and tori, and on few cubes."""
