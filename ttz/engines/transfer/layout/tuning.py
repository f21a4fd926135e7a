"""The tuned numbers of the layout. They affect ranks and speed, and never the truth of an interval.

No benchmark is on record as the source of any of them. ``tests/engines/transfer/layout/test_cuts.py`` checks that the
usual lattices get their natural cuts. The floats may be scaled freely. The integers count something.
"""

# Comparing two layouts (placement.py)

CUT_EXPONENT = 3
"""Layouts and orders are scored by this power of their cuts' bits. More prefers a small cut to fewer, smaller cores."""

CORE_OVERHEAD = 4.0
"""The fixed cost of a core, in units of its bond dimension squared. More prefers fewer cores with larger bonds."""

LABEL_BITS_PER_CUT_BIT = 12.0
"""A block with this many bits of labels is scored as a cut of one bit, since it has many cores even between small
cuts. More favours long blocks."""

# Choosing between rows and a general placement (survey.py)

MOST_FIXED_SHARE = 0.5
"""With a larger share of the variables fixed, rows are not sought in the graph as it was before they were fixed. More
keeps the rows of a lattice with much evidence, where a general placement may have a smaller cut."""

SAFE_FIXED_SHARE = 0.2
"""With a larger share fixed, such rows are compared with a general placement. Less spends more time on comparing."""

MOST_SCORE_RATIO = 8.0
"""A direction that scores this many times worse than the best is not offered. More gives the gauge search more
directions to try, and to waste time on."""

MOST_BOND_VARIABLES = 2
MOST_BOND_BITS = 6
"""Rows are refused if a bond holds more than that many of the largest variable, and also more than this many bits.
More accepts rows with larger cores, in place of a general placement with more blocks."""

SAFE_TYPICAL_BOND_VARIABLES = 2
SAFE_LARGEST_BOND_VARIABLES = 3
"""Rows whose median and largest bond hold at most so many variables are taken without a comparison. More saves the
time of a general placement, which might have been better."""

ALTERNATIVE_SHARE = 0.25
"""The share of the remaining work that a second placement may take, when it is made only for comparison."""

# Recognising a lattice (rows.py, lattice.py, torus.py)

MOST_LATTICE_DEGREE = 26
"""A graph with a node of more neighbours is not searched for corners. A cubic lattice with all diagonals has 26. More
recognises lattices with longer bonds, and wastes time on dense graphs."""

MOST_MEAN_PAIRS = 104
"""No rows are sought if a variable has more neighbours on average, counting each once for every shared factor. More
recognises lattices with wider factors, and wastes time on dense graphs."""

HUB_FACTORS = 52
MOST_HUBS = 3
"""A variable in more than that many factors is a hub, such as a ghost spin, and up to this many are set aside while
rows are sought. Each one adds its bits to every cut and every bond."""

MOST_FACTORS_PER_VARIABLE = 6
"""The graph of the factors is tried as a lattice only if no variable is in more. More finds more vertex models, in a
graph that grows with the square of this."""

FEWEST_NODES = 8
"""A graph or component with no more nodes is not searched for corners or for an order. Any order of it is cheap."""

MOST_THICKNESS = 25.0
THICKNESS_SLACK_NODES = 8
"""Corners are sought only if the widest layer around one, less the slack, has at most that thickness: its square over
the number of nodes, as in ``ttz.graph.outline``. More tries graphs that are further from a surface."""

BOUNDARY_WALK_STEPS = 6
"""Walks of up to this length tell how near the boundary a node is. Longer ones smooth out a ragged edge, and blur
the corners of a small piece."""

CORNER_RADIUS = 3
"""A corner has the fewest walks of all nodes within this distance. More merges false corners, and true close ones."""

MOST_CORNER_TIES = 6
"""If more nodes tie for the fewest walks, they are taken for the rim of a tube. A hexagon has six equal corners."""

TORUS_TIE_SHARE = 1 / 3
"""If a larger share of all nodes tie, the lattice is taken for a torus. Less mistakes short tubes for tori."""

BOUNDARY_PREFERENCE = 0.1
"""The extra length of edges far from the boundary, when the sides are traced. More follows a ragged boundary more
closely, at the price of sides that are not straight."""

WAVE_ITERATIONS = 24
"""Steps of inverse iteration for the plane waves of a torus. More separates closer eigenvalues, and takes longer."""

WAVE_STARTS = 12
"""Random starts of the search for a pure wave among equally smooth ones. More fails less often, and takes longer."""

WAVE_EIGENVALUE_TOLERANCE = 0.001
"""Eigenvalues within this relative distance count as equal. More allows for slow convergence, and mixes in other
waves."""

LINE_GAP_RATIO = 5.0
"""A gap between sorted phases separates two lines of nodes if the largest gap is under this multiple of it. More
resolves unevenly spaced lines, and may split one line in two."""

MOST_PHASE_SPREAD = 1.0
"""The radians that the phases within all lines may span in total. More accepts less regular tori."""

WAVE_WORK_MARGIN = 3.0
WAVE_FREE_WORK = 0.2
"""Waves are sought if that multiple of their work, less these nominal seconds, is left. A larger margin keeps more
for the sweep, which without the waves has a much larger cut."""

# Making blocks of rows (rows.py)

MOST_LAYERS_PER_BLOCK = 4
"""The most layers of nodes that are tried as one block. More suits larger unit cells, and scores more candidates."""

LONGER_BLOCK_SLACK = 0.2
"""Blocks of more layers are tried until one scores worse than the best by this share. More searches for longer."""

MANY_LAYERS = 16
"""A product lattice with more layers, and one variable in each bond, is not tried with longer blocks. Those help only
by merging the few blocks of a short lattice."""

SAMPLE_VARIABLES = 10_000
SAMPLE_HALF_LAYERS = 6
"""A lattice of over twice that many variables is scored on the middle rows that hold that many, and on at least this
many layers to either side of the middle. More is slower, and sees more of an irregular lattice."""

LEAST_DIRECTION_CHANGE = 0.1
"""Two directions count as one if the squared correlation of their layers is within this of 1. Less offers more
directions that are nearly the same."""

TWO_BLOCK_STATES = 16
"""From so many states on, a row's factors are applied in two blocks, whose cores have d**3 entries and not d**4.
With fewer states, the higher ranks at the cut between those two cost more than that saves."""

SINGLE_COLUMN_VARIABLES = 8
"""The variables in a block, where the whole cut is one column. More saves calls, and makes each core dearer."""

# Sharing factors between the two sides of a cut (plan.py, placement.py)

MOST_MISMATCH = 2.5
"""Factors within a cut are shared between its sides if leaving them on one is expected to cost more nats of mismatch.
Less gives better conditioned sweeps, with larger bonds."""

MISMATCH_PER_VARIANCE = 0.3
"""The expected nats of mismatch, for each bit of the cut and unit variance of a log table. More shares sooner."""

MISMATCH_LOG_RANGE = 2.0
"""In that variance, logs count to this many nats below their peak. More lets zeros and cold tables weigh more."""

MOST_SHARED_BOND_STATES = 9
"""A cut's factors are not shared if a bond would then have more states. More removes mismatch with dearer cores."""

# Ordering a graph that is no lattice (order.py, drawing.py)

SPARSE_DEGREE = 4.6
"""Up to this mean degree a graph is sparse, and its pair factors get modes of their own. More gives smaller bonds and
larger cuts: where most variables have several later neighbours, sharing one mode about halves the cut."""

SPARSE_SPLITS = 4
"""In a sparse graph, a variable with more later neighbours shares one mode all the same. More gives larger cuts."""

TREE_LIKE_DEGREE = 3.0
DEPTH_FIRST_MOST_DEGREE = 1000
"""A depth-first order is tried below that mean degree, unless a node has this many neighbours, which makes it slow."""

DRAWING_MOST_DEGREE = 60.0
"""No drawing is made from this mean degree on. More tries denser graphs, whose Laplacians are dear to factorise."""

DRAWING_SHARE = 0.2
DRAWING_FREE_WORK = 0.05
"""A drawing may take that share of the remaining work, plus these nominal seconds. More leaves less for the sweep."""

DRAWING_ANGLES = 24
"""The directions of a sweep that are tried on a drawing. More finds a slightly smaller cut, and takes longer."""

SPECTRAL_VECTORS = 6
SPECTRAL_ITERATIONS = 12
"""The size of the subspace, and the steps of inverse iteration, for a spectral drawing. More is slower and sharper."""

TRANSVERSE_ITERATIONS = 20
"""Steps of inverse iteration for the positions across the sweep. More is slower, and leaves fewer crossings."""

LEAST_SLAB_NODES = 4
LEAST_SLABS = 4
"""Positions across the sweep are found on slabs of at least that many nodes, and only if there are this many slabs.
With fewer of either, they are mostly noise."""

MOST_PLANAR_GENUS = 2
"""A drawing of at most this genus is treated as planar. More orders the modes by a drawing that has crossings."""

TUTTE_MOST_DEGREE = 7.0
"""Tutte's drawing is tried below this mean degree. That of a planar graph is below 6, so more only helps graphs with a
few long edges."""

TUTTE_STARTS = 6
"""The edges whose shortest cycle is tried as the outer face. More finds a true face more often, and takes longer."""

TUTTE_GENUS_GAIN = 4.0
"""Tutte's drawing is used only if it divides the genus by more than this. Less uses it on less planar graphs."""

TUTTE_CUT_RATIO = 1.5
TUTTE_CUT_SLACK = 2
"""Nor is it used if its cut is above that multiple of the best other, plus these nodes. More accepts a larger cut for
fewer crossings."""

# Packing a general graph into blocks (general.py)

BOND_BITS = 2
"""Variables join a block while its bonds stay within this many bits. More gives fewer blocks, with dearer cores."""

CUT_BITS_PER_CELL = 6.0
"""A block is expected to have a cell for so many bits of the cut, when a hopeless sweep is refused before it is laid
out. More refuses later, and less may refuse a sweep that would have fitted."""

LOOKAHEAD_CUT_SHARE = 0.5
LOOKAHEAD_BLOCKS = 2.0
LOOKAHEAD_SLACK = 8
LEAST_LOOKAHEAD = 2
"""A block is closed once it has passed over that share of a cut's variables, or the variables of that many blocks plus
the slack, whichever is less, and then the last number more. More fills the blocks better, and lets the cut grow."""

# Columns (cells.py, plan.py)

INNER_BITS_PER_COLUMN = 64.0
"""Labels that stay inside a block fill a column once they have this many bits. More gives fewer cores, each of which
takes more steps to build."""

LAYOUT_FREE_WORK = 0.1
"""A step of the layout may overrun the budget by these nominal seconds, so that a small model always gets a layout."""

# Dropping states (states.py)

FEWEST_STATES_TO_DROP = 4
"""Variables with fewer states keep them all. Lower saves little, and makes the cells of a lattice unlike."""

DROPPED_SHARE_OF_TOL = 0.01
MOST_DROPPED_WEIGHT = 1e-6
"""The dropped states may hold that share of ``tol`` of Z, and at most this. More gives smaller cores, and a wider
interval."""

LEAST_RANGE_SHARE = 0.5
"""States are examined only if the one-variable logs span this share of the nats that a state must lie below the best.
Less examines more models in vain."""

DROPPING_WORK_MARGIN = 5.0
"""States are examined only if this multiple of that work is left. More keeps more of a small budget for the sweep."""

EXCEPTIONAL_SHARE = 0.1
"""This share of the variables may keep more states than the others. More gives smaller cores, of more kinds."""
