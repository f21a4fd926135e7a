"""The tuned numbers of the planar engine. None affects the truth of an interval.

They were set on the rows of ``python -m benchmarks.planar``.
"""

COMPILE_FROM = 50_000.0
"""Loops over graphs of this many edges are compiled. Below it, loading numba costs more than it saves."""

LOADING_WORK = 0.15
"""The least forecast for a graph that is new. It is a share of the time to load numba, which a process pays once."""

NEIGHBOURHOOD = 64.0
"""The number of sites in the first, local test of planarity. More turn more models away early, and take longer."""

LARGE_GRAPH = 4.0
"""A graph with this many times ``NEIGHBOURHOOD`` sites is too large for a neighbourhood to go both ways round it."""

FIELD_SHARE = 0.25
"""No torus is looked for if more than this share of the sites have fields, since those would have to be on one face."""

FEW_FIELDS = 6.0
"""So many fields are never too many for one face."""

DROPPED_SHARE = 0.125
"""Fields that together are below this share of ``tol`` are charged to the interval, and get no edge."""

FIRST_CYCLES = 5.0
"""The search for a torus ends if the graph is still not planar without any one of so many cycles."""

PATIENCE = 4.0
"""The factor on that number when the user has asked for this engine."""

FIRST_TESTS = 12.0
TESTS_GROWTH = 5.0
"""Within ``auto``, the first search may make so many tests of planarity, and each further one this many times more.
A full lattice needs 4, and one near its percolation point about 100."""

SEARCH_WORK = 5.0
LEAST_TESTS = 200.0
MOST_TESTS = 2000.0
"""The search gives up after so many nominal seconds, but within these numbers of tests."""

CORRECTIONS = 16.0
"""The sides of the edges at one cycle are changed at most so often. After that a fresh cycle is the better bet."""

REDRAWINGS = 4.0
"""A cylinder that glues into a Klein bottle is embedded again so many times. Each can mend it with a chance of half."""

CYCLE_CANDIDATES = 256.0
"""The longest cycle is sought through this many of the edges farthest from a root."""

MOST_DEGREE = 8.0
"""A spin with more edges is split into copies, since its edges make a dense block. Each copy costs one unknown."""

LANDMARKS = 8.0
"""Separators are level sets of the distances to this many far-apart unknowns, or of differences of two of them."""

LEAST_REGION = 500.0
"""Regions of this size are not dissected, since minimum degree orders them about as well."""

DISSECTION_GAIN = 1.0
"""Nested dissection is run if it costs less than this times the matrix products that minimum degree needs."""

PIVOT_THRESHOLD = 0.15
"""A pivot is at least this share of each entry in its two rows. Higher is more accurate, and delays more pivots."""

FLOAT_WIDTH = 1e-12
"""The width that a run in floats is expected to give, for each unknown."""

ERROR_SHARE = 0.02
"""The likely error of the value, as a share of the width. The bounds add up roundings that mostly cancel."""

COLD_GAP = 5.5
"""Floats are not tried on a frustrated model whose edges' weight ratios have this mean log: they would fall short."""

FIRST_BITS = 90.0
BITS_PER_GAP = 5.0
"""With no width to go by, a run in fixed point has ``FIRST_BITS``, and ``BITS_PER_GAP`` for each nat of that mean log.
A generous guess is cheaper than a second run."""

MOST_FIRST_BITS = 400.0
"""The cap on that guess. One huge coupling raises the mean, but needs no bits unless it is frustrated."""

GROWTH = 1.6
"""The factor on the bits after a run that gave no lower bound. The work grows about as its square."""

BITS_LIKE_FLOATS = 82.0
"""Fixed point with so many bits is about as accurate as floats, since its products leave out their last limbs."""

SPARE_BITS = 6.0
"""Added to the precision that the last run's width asks for."""

DELAY_FACTOR = 1.5
"""Delayed pivots make the fronts larger than planned. They cost up to about this much more."""

NEARLY_SINGULAR = 2.0**-4
"""On the torus, the bound counts the last pivot as at least this share of the smallest other one."""

INVERSE_NOISE = 2.0**-51
"""The factors are moved by up to this share, to see how far rounding moves the marginals."""

MOST_MARGINAL_ERROR = 1e-3
"""Marginals with a larger likely error are not offered. That estimate can be 30 times too low."""
