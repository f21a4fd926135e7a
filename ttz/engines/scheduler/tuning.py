"""The scheduler's tuned numbers. None affects the truth of an interval.

They were set on ``python -m benchmarks.gate``, and ``python -m benchmarks.sensitivity`` moves them at random. A *share*
is the work that a line of steps gets, for each unit that the steps on the best value get.
"""

FINISHING_SHARE = 20.0
"""For an engine that forecasts the wanted width. More saves time on easy models, less after a false forecast."""

SUNK_WORK = 0.3
"""How much an engine's past work counts against its forecast. More switches sooner from one that overruns."""

NEAR_PROOF_SHARE = 3.0
"""For the steps that lead on the interval, once it is under one nat. It trades the value's error for the width."""

FAR_PROOF_SHARE = 0.6
"""For those steps while the interval is much wider than one nat, where the value is what a user can use."""

DECISIVE_VALUE_SHARE = 6.0
"""For a step that expects the value to within ``tol``, such as a model counter's, which gives nothing until it ends."""

SETTLED_VALUE_SHARE = 0.1
"""For a value that is probably within ``tol`` already."""

FIRST_STEP_SHARE = 0.3
"""For steps of which nothing is known yet. More finds the right engine sooner, and slows easy models."""

LEAST_SHARE = 0.02
"""For steps that are far behind, in case the leader's error estimate is wrong or its progress ends."""

PATIENCE = 6.0
"""Steps that are far behind are given up once they would be due at this multiple of the work at the last real gain."""

REAL_GAIN = 0.1
"""The share of the width, or of the value's error, that must go for a gain to count as real."""

VALUE_GOAL = 0.01
"""A value whose likely error is this share of ``tol`` is not improved further."""

UNCHECKED_ERROR = 0.1
"""A value with no error estimate is taken to be off by this share of the proved width."""

ENTROPY_MISSED = 0.05
"""A tuned lower bound misses about this share of the log of the number of states, so it can stand for a value."""

ANSWER_SHARE = 0.4
"""The share of the budget that may go on setting up marginals or samples, before the best on offer are taken."""
