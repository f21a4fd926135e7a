"""The tuned numbers of ``search_tree``, set on ``python -m benchmarks.beyond_lattices formulas --no-ganak``."""

VISIT_WORK = 2e-9
"""Nominal seconds for each literal or clause that propagation visits."""

FIRST_WORK, FIRST_WALKS, GROWTH = 0.15, 1500.0, 1.8
"""The first round's nominal seconds, or its walks down the tree if that is more; and each round's work over the last's.

Less growth gives the trees more rounds to adapt in, and leaves less work for the last.
"""

FIRST_ERROR, TRIAL_ROUNDS = 1e-3, 4.0
"""The forecast error for each bit of the state, and the rounds for which it holds however large their own errors are.

Those fall fast while the chances adapt. A lower forecast starts the engine sooner, on easier models too.
"""

SCATTER_FACTOR = 2.0
"""The error is at least so many standard errors, since all trees tend to miss the same rare modes."""

TREES, REPLACED = 6.0, 2.0
"""The populations of a round, each on its own tree; and how many of the trees give way to better ones after it.

More trees give a steadier error estimate, and fewer a lower bias.
"""

REORDERING = 0.05
"""In the copy of a better tree, each variable moves by about this share of the order's length."""

FEWEST_LEAVES, SIZE_POWER = 12.0, 0.4
"""A population has so many solutions in the first round, and grows by this power of the work. Sweeps get the rest."""

FEWEST_SWEEPS = 16.0
"""Where the work does not pay for so many sweeps, each one tries only a share of the decisions."""

LEARNING_SHARE, DRAWING_SHARE = 0.15, 0.3
"""The largest shares of a population's work that go on learning clauses, and on drawing its first solutions."""

CLEAN_SEARCHES = 10.0
"""Learning ends once so many searches in a row have met no conflict."""

LEARNT_ROOM = 1e5
"""The integers that learnt clauses may take up. More prunes more dead ends, and slows propagation."""

IMPLIED_POWER = 0.5
"""At first a literal's chance falls as this power of the number of literals that it implies."""

TALLY_FROM, LEAST_CHANCE = 0.4, 0.002
"""The next round's chances are learnt from the moves beyond this beta; and no chance is less than the second number."""

MOST_CAUTION, CAUTIOUS_DECISIONS = 0.35, 40.0
"""The share of the first guess that stays in the chances: at most the first number, and the second over the decisions.

More finds the modes that a round has missed, and gives the annealing further to go.
"""
