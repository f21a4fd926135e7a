"""What a pass works on, and what is kept of it afterwards."""

from dataclasses import dataclass

from ttz.core.proof.estimate import Estimate
from ttz.engines.transfer.layout.sweep_layout import Layout
from ttz.engines.transfer.layout.walls import Walls
from ttz.engines.transfer.sweep.blocks import BlockStore
from ttz.engines.transfer.sweep.trend import Trend
from ttz.graph.proof.factor_graph import FactorGraph


@dataclass(frozen=True)
class Gauged:
    """The transfer matrices of ``graph`` in one layout and one gauge.

    Attributes
    ----------
    walls
        The way back to the model's variables, if ``graph`` is over its domain walls.
    gauge, restart_id
        The gauge's name for ``details``; and a number that gauges share if one was learned from the other.
    max_rank
        What the options and the memory allow.
    trend
        The forecast of ranks in this gauge.
    probe
        The latest two-way pass in this gauge, if any.
    """

    graph: FactorGraph
    walls: Walls | None
    layout: Layout
    matrices: BlockStore
    gauge: str
    max_rank: int
    trend: Trend
    restart_id: int = 0
    probe: "Summary | None" = None

    @property
    def log_mismatch(self) -> float:
        """The largest mismatch that was measured in this gauge; 0 if none was."""
        return 0.0 if self.probe is None else self.probe.log_mismatch


@dataclass(frozen=True)
class Summary:
    """The figures of one pass, without its trains and matrices.

    Attributes
    ----------
    estimate
        Its ln Z, with the interval that its ``certificate`` proves.
    error, hidden_error, noise
        The value's likely error by the pass's own evidence, and infinite without any; the likely weight of states that
        it dropped unseen, which only a pass of another restart can rule out; and the part that no rank would remove.
    two_way
        Whether the value was corrected by a sweep each way, so that its error is of second order.
    log_mismatch
        The largest log of ||L|| ||R|| / <L, R> for the two trains at a cut, by which a truncation error can grow.
    sensitivity, correction
        For a two-way pass: the change of ln Z for each unit of truncation error, and how far the correction moved it.
    eps, loss, largest_loss
        The truncation error that was asked for, and the root mean square and the largest of those that were made.
    capped, short_of_work
        Whether a cap on the rank kept the pass from its ``eps``; and whether that cap came from its limit on work.
    work, step_work
        The work that it took; and the size that the next pass must exceed, which is more if it was short of work.
    norms_are_tight
        Whether the width comes from the pass's rank alone, so that a dearer certificate would do no better.
    """

    estimate: Estimate
    error: float
    noise: float
    log_mismatch: float
    eps: float
    loss: float
    largest_loss: float
    rank: int
    capped: bool
    short_of_work: bool
    work: float
    step_work: float
    trend: Trend
    log_theorem_bound: float
    matrices_error: float
    layout: Layout
    gauge: str
    restart_id: int
    certificate: str | None = None
    hidden_error: float = 0.0
    two_way: bool = False
    sensitivity: float = float("inf")
    correction: float = 0.0
    norms_are_tight: bool = False

    @property
    def log_z(self) -> float:
        return self.estimate.log_z
