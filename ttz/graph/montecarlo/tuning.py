"""The tuned numbers of the search and the sampler. ``python -m benchmarks.annealing`` has the models that set them."""

LOADING_WORK = 0.5
"""Nominal seconds to import numba and load cached code. Every call that uses it pays, so that calls repeat."""

VISIT_WORK = 2.5e-9
"""Nominal seconds for each table entry, link or tree node that tabu search visits."""

SHORTEST_RUN, LONGEST_RUN = 3.0, 200.0
"""Moves for each variable in one run of tabu search. Each octave of lengths between them gets the same work.

Short runs try many valleys, which protein models need. Long ones cross the barriers of spin glasses.
"""

LONGEST_TENURE = 0.3
"""The largest share of the variables that may be tabu. Each run draws its own tenure, since models differ widely."""

FRESH_STARTS = 0.3
"""The share of runs that start from a random state. The others start near the best state."""

QUICK_SHARE, LEAST_QUICK_WORK, MOST_QUICK_WORK = 0.25, 0.01, 0.3
"""The search beside an estimator gets this share of the estimator's work, within these nominal seconds.

More refutes more wrong estimates, and slows every call on a cold model.
"""

MOST_QUICK_PASSES = 2000.0
"""That search also ends after so many moves for each variable, which keeps it short on a small model."""
