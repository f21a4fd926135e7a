"""The tuned numbers of exact contraction. None of them can change whether an interval is true.

Those of the search were set on ``python -m benchmarks.beyond_lattices contraction`` and ``python -m benchmarks.uai``.
"""

SEARCH_SHARE = 0.25
"""A round of the order search runs if it costs less than this share of the best contraction so far."""

LOAD_SHARE = 0.45
"""The same share for the round that loads numba, the loading included. That round gains most."""

ROUND_GROWTH = 2.0
"""Each round of the search is this much longer than the last. More wastes less on restarts, and stops less exactly."""

FIRST_SWEEPS = 40.0
"""The first round costs as much as this many interpreted annealing sweeps. Fewer seldom gain anything."""

COMPILE_SHARE = 0.2
"""A round longer than this share of the time to load numba runs compiled, which makes 30 times as many moves."""

FAR_FROM_DONE = 30.0
"""While the contraction costs more seconds than this, every round after the first runs compiled."""

PATIENCE, PATIENCE_SHARE = 2.5, 0.05
"""The search has stalled when its work would pass PATIENCE times that at its last gain, plus this share of the
contraction's. More finds a better tree now and then, and costs every call time."""

LEAST_GAIN = 0.1
"""A round that lowers the contraction's work by a smaller share does not count as a gain."""

COOL, WARM, LONG_RUN = 0.2, 0.9, 1e4
"""Annealing starts at a temperature between the first two. Only runs of LONG_RUN sweeps go up to the second."""

SLICING_TEMPERATURE = 0.15
"""The temperature at which a tree adapts to a new slice. A higher one loses what the search had found."""

SLICING_REACH = 300.0
"""A tree is sliced only in a round whose work, times this, is above the tree's. A dearer tree gains more from
annealing."""

OUT_OF_REACH = 1e4
"""Slicing is given up when the contraction costs so many whole budgets."""

KEPT_SLICES = 0.7
"""The chance that a sliced variable stays so when a sliced tree is annealed again."""

WORTH_SHARING, SHARED_SLICES, SHARING_COST = 1.0, 16.0, 0.1
"""A contraction of over WORTH_SHARING seconds gets about SHARED_SLICES slices for an executor to share, if each adds
less than SHARING_COST of the work."""

FRESH_PAGES = 2.0**22
"""A tensor of this size gets its memory straight from the system each time, and page faults slow it down."""

MAX_MASK_BITS = 2e8
"""A graph whose tables times its bits are more is neither annealed nor sliced, since the bit masks take that room."""

FIRST_PROBE = 25_000.0
"""In a graph with more tables, a neighbourhood with this many links is tried first, to find quickly if it is too
wide."""

COVER_SHARE = 0.25
"""The share of the budget for choosing the parts on which marginals are found."""

COMPILED_GAIN = 100.0
"""The factor by which the search typically beats the plain orders on a hard graph. It enters only forecasts."""

EARLY_GAIN = 3.0
"""The same for compiled rounds, while the search has had less than PATIENCE_SHARE of the contraction's work."""

STILL_GAINING = 4.0
"""While the search gains this factor in a round, the scheduler is not told that the contraction is out of reach."""

TRELLIS_GAIN = 10.0
"""Parity checks are rewritten only if that beats the plain orders by this factor, since annealing would gain too."""

SYMMETRY_TABLES = 12.0
"""A symmetry is used to fix a variable that is in so many tables. One in fewer seldom lies in the largest tensors."""

THIN_PAIRS = 1.6
"""With fewer pairs than this for each variable, simplifying may well remove the whole graph."""

LATTICE_IRREGULARITY = 0.22
"""A graph with zeros or wide tables is taken for a lattice, which will not simplify away, only up to this
irregularity. The atlases' lattices have at most 0.15, and the UAI networks mostly 0.33 or more."""

ENTRIES_PER_CUT_STATE = 0.05
"""The work of contracting a lattice, in entries for each table and each joint state of its cut, on square ones."""

TRUSTED_GUESS = 20.0
"""A guess from the cut is given as a forecast only up to this multiple of the work of planning."""

HOPELESS_BITS = 34.0
"""No order is searched for if the count of pairs alone shows that some tensor has more bits."""

NARROW_GUESS = 0.1
"""A lattice is not simplified table by table if the guess is below this multiple of the work of planning."""
