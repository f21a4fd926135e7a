"""The scheduler's tuned numbers. None affects the truth of an interval.

They were set on ``python -m benchmarks.gate``, and ``python -m benchmarks.sensitivity`` moves them at random. A
*weight* is the work that an engine's steps of one purpose get, for each unit that the steps on the best value get.
"""

FINISHING_WEIGHT = 20.0
"""For an engine that forecasts the wanted width. More saves time on easy models, less after a false forecast."""

PAST_WORK_COUNTED = 0.3
"""How much an engine's past work counts against its forecast. More switches sooner from one that overruns."""

NEAR_PROOF_WEIGHT = 6.0
"""For the steps that lead on the interval, once it is under one nat. It trades the value's error for the width."""

FAR_PROOF_WEIGHT = 0.6
"""For those steps while the interval is much wider than one nat, where the value is what a user can use."""

WIDTH_FROM_ERROR = 100.0
"""The engine that has the best value is expected to prove about this many times the root of that value's error: a
bound is of first order in a truncation, and a value of second. Less spends more on proofs that may not come."""

DECISIVE_VALUE_WEIGHT = 6.0
"""For a step that expects the value to within ``tol``, such as a model counter's, which gives nothing until it ends."""

SETTLED_VALUE_WEIGHT = 0.1
"""For a value that is probably within ``tol`` already."""

FIRST_TRY_WEIGHT = 0.3
"""For steps of which nothing is known yet. More finds the right engine sooner, and slows easy models."""

LEAST_WEIGHT = 0.02
"""For steps that are far behind, in case the leader's error estimate is wrong or its progress ends."""

NEGLIGIBLE_WEIGHTED_WORK = 5e-4
"""A step with less runs without the remaining engines being asked, which would take longer than they could save."""

PATIENCE = 6.0
"""Steps that are far behind are given up once their weighted work is this multiple of all work at the last gain."""

REAL_GAIN = 0.1
"""The fraction of the width, or of the value's error, that must go for a gain to count as real."""

VALUE_GOAL = 0.01
"""A value whose likely error is this fraction of ``tol`` is not improved further."""

UNCHECKED_ERROR = 0.1
"""A value with no error estimate is taken to be off by this fraction of the proved width."""

ENTROPY_MISSED = 0.05
"""A tuned lower bound misses about this fraction of the log of the number of states, so it can stand for a value."""

FAR_OUTSIDE = 0.25
"""A value that lies further outside the interval than this fraction of its width is dropped."""

USEFUL_WIDTH = 1.0
"""A proof that stayed wider is not tried again beside the marginals of the next tables of the same structure."""

SMALL_PART = 75.0
"""A component with fewer tables is not worth the set-up of all engines for itself."""

ANSWER_FRACTION = 0.4
"""The fraction of the budget that may go on setting up marginals or samples, before the best on offer are taken."""
