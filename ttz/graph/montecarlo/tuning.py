"""The tuned numbers of the search and the sampler. ``python -m benchmarks.annealing`` has the models that set them."""

LOADING_WORK = 0.28
"""Nominal seconds to import numba and load cached code. Every call that uses it pays, so that calls repeat."""

VISIT_WORK = 2.5e-9
"""Nominal seconds for each table entry, link or tree node that tabu search visits."""

SHORTEST_RUN, LONGEST_RUN = 2.0, 200.0
"""Moves for each variable in a run of tabu search from a random state, and the most in one from near the best state.

Short runs try many valleys, which protein models need. Long ones cross the barriers of spin glasses.
"""

LONGEST_TENURE = 0.3
"""The largest share of the variables that may be tabu. Each run draws its own tenure, since models differ widely."""

FRESH_STARTS = 0.75
"""The share of runs that start from a random state. They take about 40% of the work."""

FIRST_SEARCH_WORK, SEARCH_GROWTH, IDLE_SEARCHES = 0.15, 2.5, 2.0
"""As an engine: the first search's nominal seconds, the growth of each next one, and how many may fail in a row."""

NEAR = 0.2
"""Two states that differ in no more than this share of the variables count as lying in one valley."""

QUICK_SHARE, LEAST_QUICK_WORK, MOST_QUICK_WORK = 0.25, 0.01, 0.5
"""The search beside an estimator gets this share of the estimator's work, within these nominal seconds.

More refutes more wrong estimates, and slows every call on a cold model.
"""

MOST_QUICK_PASSES = 4000.0
"""That search also ends after so many moves for each variable, which keeps it short on a small model."""

TERM_WORK, FLIP_WORK, DRAW_WORK = 9e-10, 1.5e-8, 2.6e-8
"""Nominal seconds for a block of chains: of one term, of flipping a binary variable, and of each state of another."""

CAUTION = 0.15
"""From the Metropolis rule at 0, which mixes best in the cold, to Gibbs sampling at 1, which does in the warm."""

TERMS_TO_SUM_OUT = 30.0
"""From so many terms for each variable on, summing some variables out of the weights gains more than it costs."""

WARM_SPAN = 8.0
"""The nats that a variable's tables span, up to which beta at first rises evenly."""

SOFT_PENALTY, HARD_PENALTY = 7.0, 50.0
"""The nats that a zero costs when beta reaches its end, and at the very end beyond what one variable can gain.

A lower first penalty lets chains cross zeros for longer. A chain that meets a zero at the end is lost.
"""

EVEN_STEPS = 0.15
"""The share of the steps that stay evenly spaced. More is safer against a transition that the last run has missed."""

STAGE_MEMORY = 0.7
"""How much of a stage's gain counts in the covariance with each later one. More sees slower modes, with more noise."""

RESAMPLE_BELOW = 0.7
"""The effective share of a population below which it is resampled. Resampling saves wasted chains, and adds noise."""
