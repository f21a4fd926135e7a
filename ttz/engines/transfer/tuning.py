"""The tuned numbers of the tensor-train engine. None affects the truth of an interval.

"The atlases" are the rows of ``python -m benchmarks.atlas``, and "the error benchmark" is ``python -m
benchmarks.error_estimate``. Thresholds on the *mismatch* ||L|| ||R|| / <L, R> of two trains are logs.
"""

# The sizes of steps.

FIRST_STEP_WORK = 0.25
"""Nominal seconds that a first pass may take. More saves trial passes on mid-sized lattices, and less suits a small
budget. Set on the atlases."""

STEP_GROWTH = 5.0
"""Each pass may take this many times the work of the one before. More wastes less on passes that are superseded, and
leaves more of a budget unused. Set on the atlases' tori."""

FORECAST_MARGIN = 3.0
"""A pass that is aimed at the goal may take this multiple of its forecast before its rank is capped. More avoids a
second pass, and less keeps a step near its price. Set on the atlases."""

LEAST_STEP_GAIN = 1.6
"""A last step is shrunk to fit only if it still gets this multiple of the work of the pass that it is to improve. Less
uses more of the budget for a smaller gain. Set on the atlases' tori."""

PROOF_BEFORE_VALUE = 15.0
"""No pass for the value alone is run while a proof is forecast at no more than this many times its work. More saves
that pass on easy models, and leaves a call longer without a value. Set on warm square grids."""

SURFACE_RANK = 9.0
"""Before any pass, a plane lattice is expected to need this rank for a truncation error of 1e-6. It only prices first
steps. Set on the square grids of ``python -m benchmarks.speed``."""

KEPT_BYTES = 1e8
"""Trains up to this size are kept after their pass, for marginals and samples. It trades memory for a sweep."""

# The kind of model.

WALL_WORK = 3.0
"""Domain walls are not used if a sweep on them costs more than this many on the variables. Set on the atlases."""

PLANE_THICKNESS = 2.5
"""The cut's square over the number of variables is 1 on a square lattice and 4 on a torus. Up to this, a graph counts
as plane."""

WARM_SPAN = 3.0
"""Interactions that span this many nats lose no state in a sweep. Less sends more models through annealing, which is
slow and safe. Set on the error benchmark."""

ORDERED_BRANCHING = 1.55
"""The branching above which domains may form, so that the gauge starts from convex messages and not from belief
propagation. It is 1.24 on the critical square lattice. Set on the error benchmark."""

CRITICAL_BRANCHING = 1.1
"""The branching from which ranks are high enough for domain walls to pay on a warm lattice. Set on the square
grids of ``python -m benchmarks.lattices``."""

MANY_STATE_BRANCHING = 0.85
"""The same with over two states. Potts lattices of three and four states cost about the same either way here, so that
moving it makes no cliff in ``python -m benchmarks.sensitivity``."""

WALL_BITS = 8.0
"""Cuts up to this many bits are held exactly at little cost, so they are not moved to domain walls."""

MANY_STATE_WALL_BITS = 40.0
"""From this cut on, the lower rank on domain walls repays their construction for a warm model with over two states.
Set on the atlases' Potts models."""

TWO_STATE_WALL_BITS = 100.0
"""The same for spins, where they pay only without a proof. Set on ``critical 128``."""

# The search for a gauge.

PROBE_RANK = 12.0
"""The most rank of the two-way passes that measure a gauge. More shows a lost state sooner, at a cubic cost. Set on the
error benchmark."""

PROBE_WORK = 0.2
"""Nominal seconds for one sweep of such a pass, above which its rank is lowered. It trades as ``PROBE_RANK`` does."""

ROUGH_ERROR = 1e-3
"""A gauge is trusted once it gives ln Z to this error. Less spends more on the gauge before a proof is tried. Set on
the error benchmark."""

GOOD_MISMATCH = 2.5
"""A smaller mismatch is not worth balancing, even in an ordered model. Set on the atlases' glasses."""

POOR_MISMATCH = 8.0
"""A larger mismatch is worth another gauge. It trades the search's time for the proof's rank. Set on the atlases."""

USABLE_MISMATCH = 14.0
"""Below this mismatch the certificates start, while the search for a better gauge goes on. More tries a proof sooner,
and more often in vain. Set on cold glasses."""

BEARABLE_MISMATCH = 24.0
"""Up to this mismatch, a two-way pass still judges its own error well unless the model is cold, and max-product
messages are not tried. Set on the surface codes."""

MISMATCH_FOR_EACH_BIT = 0.05
"""Even the best gauge leaves a mismatch that grows with the cut, so the thresholds above rise by this for each bit."""

HOPELESS_MISMATCH = 60.0
"""With a larger mismatch, truncated trains do not show how to balance, so annealing comes first. Set on the error
benchmark."""

MESSAGE_WORK = 4.0
"""Nominal seconds of convex messages before their gauge is first measured. Set on ``random fields 80``."""

PAIR_SWEEPS = 10.0
"""The most sweeps of sum-product convex messages over pair tables, for each site along the lattice's side. It trades
their time for mismatch. Set on ``random fields 80``."""

OTHER_SWEEPS = 3.0
"""The same for max-product messages and for wider tables, and for belief propagation under wide constraints. Set on
``ice 32`` and the surface codes."""

GAP_EACH = 1 / 300
"""Nats that are added to ``CONVEX_GAP`` for each variable. Set on the surface codes."""

COLD_GAP_EACH = 1 / 1500
"""The same for a cold model, whose mismatch follows the gap more closely. Set on ``random fields 80``."""

MOST_LOG_WEIGHT = 30.0
"""The cap, in nats, on mode weights from messages that constraints may drive to infinity. More follows frozen regions
further, and costs digits. Set on ``ice 32``."""

CONVEX_GAP = 3.0
"""Convex messages stop when their bound has about so many nats left to fall. It trades their time for mismatch. Set on
``random fields 80``."""

ADDED_WALLS_WORK = 12.0
"""Domain walls are added beside the variables only if a sweep then costs at most this multiple. It is 4 on a square
lattice of spins."""

# The error of a value.

WARM_SENSITIVITY = 5e-3
"""On a warm lattice, the change of ln Z for each unit of truncation error. Most of an error is orthogonal to the far
side. Fitted on the error benchmark."""

GRADED_SENSITIVITY = 5e-4
"""The same for a graded sweep of a uniform lattice, whose largest errors are where the two sides are most alike."""

UNLIKE_SENSITIVITY = 0.1
"""The same where the two sides differ, as in a random model. Those changes have random signs."""

MISMATCHED_SENSITIVITY = 0.7
"""On other models, Z moves by this times the norm of the truncation errors times the root of the mismatch. Fitted on
the error benchmark's ``loose`` rows."""

PAIR_MISMATCH = 1.0
"""The mismatch that is expected of pair tables in the gauge of belief propagation, before any pass."""

WIDE_MISMATCH_FOR_EACH_BIT = 0.3
"""Wider tables add this for each bit of the cut. With less, more first passes miss their goal. Set on the surface
codes, where a string across the lattice leaves a mismatch that no gauge removes."""

COARSEST_EPS = 2e-3
"""No pass for the value truncates more coarsely if a proof follows, or if rare states may count: in a cold model, or
under hard constraints."""

COARSEST_LOOSE_EPS = 0.05
"""The same otherwise. At twice this, the error of a critical lattice is three times its estimate."""

COLD_ERROR_FACTOR = 3.0
"""A cold model's errors come from a few rare states and vary more, so its error estimates are raised by this factor.
More makes them safer and the passes dearer. Fitted on the error benchmark."""

VALUE_GOAL = 0.01
"""Where a proof is wanted and fails, the value is improved until its likely error is this share of ``tol``."""

MARGINAL_ACCURACY = 0.1
"""Marginals and samples come from trains whose truncation errors are this share of ``tol``. An error that hardly moves
Z can still move a marginal. It trades time for that error. Set on ``python -m benchmarks.gradients``."""

WARM_MARGINAL_ACCURACY = 0.5
"""The same for the marginals of a warm lattice, which move by a tenth of a truncation error or less. Set on square and
triangular glasses, random fields and Potts models."""

VALUE_AIM = 0.25
"""A pass for the value aims at this share of the goal. More saves rank, and more often costs a second pass."""

# The certificates.

FURTHEST_FORECAST = 100.0
"""In choosing a certificate, no forecast counts for more than this many times the work of its next task. Less favours
certificates that start cheaply, though they may not finish. Set on ``ice 32`` and the atlases' tori."""

RING_RISK = 4.0
"""A ring for each block is tried only if its forecast is lower than the other certificates' by this factor, since its
slack grows with the area. On a warm lattice, where the others are sure, the factor is squared. Set on ``ice 32``."""

GRADED_FILL = 0.4
"""A graded sweep takes about this share of the work of one with its largest rank throughout. It prices the first
second-order pass. Fitted on the atlases' critical rows."""

WIDTH_AIM = 0.4
"""Passes aim at this share of ``tol``. More saves rank, and more often costs a second pass. Set on the atlases."""

SECOND_ORDER_GRADING = 8.0
"""Over a second-order sweep the log of the truncation error rises by this, plus the norms' slack. Early blocks have low
rank, so their digits are cheap. Set on the atlases' critical rows, where 6 to 12 do about equally well."""

SECOND_ORDER_WIDTH = 0.13
"""The width of a second-order proof is about this times the square of (blocks times mid-sweep truncation error). It
aims the first pass. Fitted on the atlases' critical rows."""

NEAR_SHARE = 8.0
"""Once the radius of a second-order pass is within so many nats of its value, those passes also serve for the value. A
few times the work then gives a proof. More risks the value for that. Set on ``open cube 6``."""

MOST_SLACK = 38.0
"""With more nats of slack in the blocks' norms, the first blocks would need more digits than float64 has."""

SKIPPED_SLACK = 0.5
"""A ring skips the rest of a run of equal columns once that adds at most so many bits of slack over all blocks. It
trades the ring's time for the sweep's. Set on ``critical 128``."""

WIDE_COLUMN_SIZE = 90.0
"""While the cut's bits times the blocks' bond stay below this, a warm lattice's second-order sweep has cores of 8
states, which save calls. Others have 4, which save arithmetic and make rings cheaper. Set on the atlases."""

CHAIN_SLACK = 12.0
"""A chain may overstate the norms by so many nats. More lets it serve more models, at a higher rank in the sweep that
follows. Set on the atlases' warm lattices."""

CHAIN_RISK = 2.0
"""On an ordered or constrained lattice a chain is less likely to serve, though it shows that within a few blocks."""

PADDED_BITS = 66.0
"""Beyond this cut, a constant pad needs more digits than float64 has."""

SAFE_PADDED_BITS = 40.0
"""From this cut on, a constant pad is more and more likely to fail, so other certificates are tried before it. Set on
the random grids of ``python -m benchmarks.lattices``."""

STARTED_RISK = 0.02
"""Once a padded sweep is through, the tasks that complete its proof go before other certificates' unless they are 50
times dearer. More lets those start again from nothing. Set on the atlases' glasses."""

PAD_SLACK = 5.0
"""If pads raise a norm by more nats, they shrink before the unpadded sweep is made finer. More spends
rank on that sweep, and less repeats the padded one. Set on the atlases' cold rows."""

ENVELOPE_TOTAL = 1.0
"""All of an envelope's pads together aim to raise Z by so many nats. More saves rank in the padded sweep, and costs
it in the other. Set on ``triangulation 3000`` and ``weak fields 96``, like the numbers below."""

ENVELOPE_NORM = 0.1
"""An envelope's pad aims to stay below this share of the train's norm. More inflates the next residuals."""

ENVELOPE_CLASSES = 8
"""The least rank of an envelope's pads. With 4 they are about 2 nats larger, and with 16 about 1 nat smaller."""

ENVELOPE_DEPTH = 3
"""The most blocks by which a pad is deferred. A fourth gains less than a nat, at several times the cost."""

ENVELOPE_DECAY = 0.5
"""After a large pad, the truncations get coarser again by so many nats for each block. More saves rank, and is caught
out more often by the next large one."""

THICK_ENVELOPE_RISK = 8.0
"""On a torus or a cube, other certificates go before the envelope unless they are this many times dearer. Its padded
sweep needs a high rank there, and proves nothing at a lower one. Set on ``open cube 6``."""

ENVELOPE_GAIN = 0.06
"""For each bit of the cut, an envelope's pad overstates its residual by so many nats. It only prices the sweep."""

BLOCK_BALANCE_TURNS = 3
"""Turns of coordinate descent on the blocks' norms. Each costs about one probe. Set on ``field glass 40``."""

COMPILED_CELLS, COMPILED_CELLS_OF_MANY = 30_000, 100
"""The loops are compiled on a layout with so many cells; or with far fewer, for a member of a plan. A sweep over the
first number takes the interpreter about two seconds, and loading the compiled code half a second."""
