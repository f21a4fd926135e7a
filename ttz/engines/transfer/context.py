"""What the gauge search, the passes and the certificates of one problem all start from."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from ttz.core.budget import Budget
from ttz.engines.transfer import tuning
from ttz.engines.transfer.coupling import Coupling, coupling_of, has_wide_tables
from ttz.engines.transfer.evidence import Evidence
from ttz.engines.transfer.layout.cells import TooLargeError
from ttz.engines.transfer.layout.sweep_layout import COLUMN_STATES, MAX_RANK, Layout, make_layout
from ttz.engines.transfer.layout.walls import Walls, find_walls
from ttz.engines.transfer.options import TTOptions
from ttz.engines.transfer.sweep.blocks import BlockStore
from ttz.engines.transfer.sweep.gauged import Gauged
from ttz.engines.transfer.sweep.trend import Trend
from ttz.graph.proof.factor_graph import FactorGraph

_SMALL_BITS, _SMALL_CELLS = 12, 200
"""The most bits in a cut, and cores in all, of a small model."""

TYPICAL_RANK = 16
"""The rank at which the work of two layouts is compared."""

_PLANE_LOSS, _OTHER_LOSS, _GUESSED_FILL = 1e-6, 0.1, 0.5
"""Before any pass: the truncation errors expected at ``tuning.SURFACE_RANK``, and the share of the full work."""

_WALL_CUT_SHARE, _WALL_CUT_BITS = 1.1, 2.0
"""The cut on the domain walls may be this many times the cut on the variables, plus so many bits."""


@dataclass(frozen=True)
class Context:
    """``graph`` is what is swept: the problem's own, or that of its domain ``walls``. ``layout`` is its first.

    ``tol`` is the wanted width, and is positive. The graph ``has_narrow_cuts`` if they are no wider than a plane
    lattice's. It ``is_warm_lattice`` if it is also neither ordered nor constrained, so that any gauge will do.
    ``restart_ids`` numbers the gauges that are learned afresh.
    """

    graph: FactorGraph
    walls: Walls | None
    layout: Layout
    coupling: Coupling
    has_narrow_cuts: bool
    is_warm_lattice: bool
    options: TTOptions
    tol: float
    budget: Budget
    evidence: Evidence
    restart_ids: Iterator[int] = field(default_factory=count)

    @property
    def has_wide_tables(self) -> bool:
        return has_wide_tables(self.graph)

    @property
    def may_lose_a_phase(self) -> bool:
        """Whether messages may be misled by domains. Walls are local defects, so they do that only if they are cold."""
        return self.coupling.halvings > 0 or (self.coupling.ordered and self.walls is None)

    @property
    def coarsest_eps(self) -> float:
        """The largest truncation error of a pass for the value."""
        is_loose = not self.options.certify and not self.coupling.halvings and not self.coupling.hard
        return tuning.COARSEST_LOOSE_EPS if is_loose else tuning.COARSEST_EPS

    @property
    def goal(self) -> float:
        """The likely error at which the value is good enough."""
        return tuning.VALUE_GOAL * self.tol if self.options.certify else self.tol

    @property
    def compiles(self) -> bool:
        """Whether compiled loops pay. Never under a time limit, which their first use after an install would break."""
        least = tuning.COMPILED_CELLS_OF_MANY if self.budget.is_one_of_many else tuning.COMPILED_CELLS
        return len(self.layout.cells.shapes) >= least and not self.budget.timed

    @property
    def is_small(self) -> bool:
        """Whether accuracy costs next to nothing, so that it is not traded for speed."""
        return self.layout.cut_bits <= _SMALL_BITS and len(self.layout.cells.shapes) <= _SMALL_CELLS

    def gauged(self, layout: Layout, matrices: BlockStore, gauge: str, restart_id: int = 0) -> Gauged:
        """These matrices of ``graph``, with a guess at their ranks."""
        rank = min(self.options.max_rank or MAX_RANK, layout.rank_for_memory(self.budget.memory / 2))
        loss = _PLANE_LOSS if self.has_narrow_cuts else _OTHER_LOSS
        trend = Trend(tuning.SURFACE_RANK, loss, layout.full_rank, _GUESSED_FILL, measured=False)
        return Gauged(self.graph, self.walls, layout, matrices, gauge, rank, trend, restart_id)


def lay_out(
    graph: FactorGraph,
    options: TTOptions,
    tol: float,
    budget: Budget,
    for_marginals: bool = True,
    limit: float = math.inf,
) -> Context:
    """Lay out the sweep, on the graph's domain walls where that pays. Raises ``TooLargeError``.

    The ``limit`` on work is for the first layout, which shows whether the graph is a lattice at all.
    """
    with budget.at_most(limit):
        layout = layout_for(graph, options, budget)
    coupling, walls = coupling_of(graph), None
    bits = np.log2(graph.cardinalities[graph.cardinalities > 1])
    has_narrow_cuts = bool(layout.cut_bits**2 <= tuning.PLANE_THICKNESS * bits.sum() * bits.max(initial=0.0))
    is_warm_lattice = has_narrow_cuts and not coupling.ordered and not coupling.hard and options.gauge != "balanced"
    if (
        has_narrow_cuts
        and _walls_pay(graph, layout, coupling, options)
        and (found := find_walls(graph, budget, for_marginals=for_marginals))
    ):
        with suppress(TooLargeError):
            other = layout_for(found.pruned.graph, options, budget)
            is_as_narrow = other.cut_bits <= _WALL_CUT_SHARE * layout.cut_bits + _WALL_CUT_BITS
            if is_as_narrow and other.work(TYPICAL_RANK) <= tuning.WALL_WORK * layout.work(TYPICAL_RANK):
                graph, walls, layout = found.pruned.graph, found, other
    evidence = Evidence(cold=coupling.halvings > 0)
    return Context(
        graph, walls, layout, coupling, has_narrow_cuts, is_warm_lattice, options, max(tol, 1e-300), budget, evidence
    )


def layout_for(graph: FactorGraph, options: TTOptions, budget: Budget, direction: int = 0) -> Layout:
    """The layout that these options ask for. Raises ``TooLargeError``."""
    one_by_one, states = options.rounding == "variable", COLUMN_STATES
    if one_by_one or (options.max_rank or MAX_RANK) < COLUMN_STATES:
        states = 2
    given = options.order == "given"
    return make_layout(
        graph, budget, keep_order=given, one_by_one=one_by_one, column_states=states, direction=direction
    )


def _walls_pay(graph: FactorGraph, layout: Layout, coupling: Coupling, options: TTOptions) -> bool:
    """Walls match the sides of an ordered model. They also take a third off any rank, which pays if it is high."""
    is_free = options.gauge in ("auto", "balanced") and options.order == "auto" and options.rounding == "block"
    if not is_free or options.certificate == "entrywise":
        return False
    if coupling.ordered or coupling.hard:
        return layout.cut_bits > tuning.WALL_BITS
    if graph.cardinalities.max() > 2:
        return layout.cut_bits > tuning.MANY_STATE_WALL_BITS and coupling.branching > tuning.MANY_STATE_BRANCHING
    is_wide = layout.cut_bits > tuning.TWO_STATE_WALL_BITS and not options.certify
    return is_wide and coupling.branching > tuning.CRITICAL_BRANCHING
