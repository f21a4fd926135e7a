"""The guide and the passes of the envelope certificate, whose pads are the column norms of the next few blocks."""

import math
from dataclasses import replace

import numpy as np

from ttz.core import prices
from ttz.engines.transfer import tuning
from ttz.engines.transfer.certificates.guides import ResidualGuide, residual_costs
from ttz.engines.transfer.certificates.padded import Padding, passes_with
from ttz.engines.transfer.certificates.rings import shortest_rings, shortest_rings_work
from ttz.engines.transfer.context import Context
from ttz.engines.transfer.gauge.probes import balanced_with_blocks
from ttz.engines.transfer.layout.sweep_layout import Layout
from ttz.engines.transfer.proof.envelope import LEAST_WEIGHT, Envelope
from ttz.engines.transfer.proof.matrices import Block, Matrices
from ttz.engines.transfer.proof.overlap import overlap
from ttz.engines.transfer.sweep.gauged import Gauged
from ttz.engines.transfer.sweep.sweep import Sweep
from ttz.engines.transfer.sweep.trains import log_ratio, norms, rank_of
from ttz.engines.transfer.sweep.trend import clip_eps
from ttz.engines.transfer.tasks import Task, Tasks

_COARSEST = 1e-3
"""No block is truncated more coarsely."""

_MOST_ENTRIES = 2**22
"""A slab is not made deeper if one of its cores could then have more entries."""


def envelope_passes(context: Context, gauged: Gauged) -> Tasks[None]:
    """A gauge that is mismatched, or was balanced for the trains alone, is first balanced for the blocks too."""
    layout, costs = gauged.layout, envelope_costs(gauged.layout)
    if not layout.cut_bits and context.options.certificate == "auto":
        return
    gain = layout.cut_bits * tuning.ENVELOPE_GAIN + min(gauged.log_mismatch, 40.0)
    share = tuning.ENVELOPE_TOTAL / layout.cells.n_blocks
    rank = tuning.ENVELOPE_CLASSES + gauged.trend.rank_for(share * math.exp(-gain))
    padding = Padding("envelope", EnvelopeGuide, costs, share, rank, balanced_with_blocks, _tightened)
    mends_first = gauged.log_mismatch > tuning.GOOD_MISMATCH or gauged.gauge == "balanced"
    risk = 1.0 if context.has_narrow_cuts else tuning.THICK_ENVELOPE_RISK
    yield from passes_with(replace(padding, mends_first=mends_first, risk=risk), context, gauged)


def _tightened(context: Context, upper: Sweep) -> Tasks[None]:
    """Frobenius norms far overstate a block that leaves many modes alone. Short rings, if cheap, do better."""
    sweep, matrices = upper.guide.certificate, upper.gauged.matrices
    assert isinstance(sweep, Envelope)
    slack, work = max(np.subtract(sweep.log2_exact, sweep.log2_sizes)), shortest_rings_work(matrices.layout)
    if math.log(2) * slack > tuning.GOOD_MISMATCH and matrices.kept and work < upper.work / 4:

        def run(_: float) -> None:
            if (rings := shortest_rings(matrices, context.budget, matrices.n_blocks)) is not None:
                sweep.tighten(rings.norms())

        yield Task("proof", "rings of 4 rows", work, run, work_to_finish=upper.work / 2, risk=tuning.STARTED_RISK)


def envelope_costs(layout: Layout) -> np.ndarray:
    """The pads add many calls. Their arithmetic is kept below the sweep's own, by the choice of their depth."""
    costs = residual_costs(layout)
    costs[:, 0] += 90 * prices.CALL * np.diff(layout.cells.starts)
    return costs


class EnvelopeGuide(ResidualGuide):
    """Its ``eps`` is the share by which each pad may raise Z. The latest pads show how finely it must truncate.

    Higher ranks pay for deeper slabs and more classes, which make smaller pads.
    """

    certificate: Envelope

    def __init__(self, matrices: Matrices, forward: bool) -> None:
        assert forward
        self.certificate = Envelope(matrices, lambda images, gram: group_images(images, gram, self.pad_rank))
        self.pad_rank = tuning.ENVELOPE_CLASSES
        shapes, starts = matrices.layout.shapes.astype(float), matrices.layout.starts
        bonds, states, cells = shapes[:, 0], shapes[:, 1:3].max(axis=1), np.diff(starts)
        self._cubes, self._states = (np.add.reduceat(each, starts[:-1]) / cells for each in (bonds**3, states))
        self._widest, self._most_states = (np.maximum.reduceat(each, starts[:-1]) for each in (bonds, states))
        self._gain = tuning.POOR_MISMATCH
        """The log of a pad's weight in Z over the relative residual that it stands for, as far as it has shown."""
        self._log_errors: list[float] = []
        """The relative residuals that have no pad yet."""

    def costs(self, layout: Layout) -> np.ndarray:
        return envelope_costs(layout)

    def accuracy(self, eps: float) -> float:
        return clip_eps(eps * math.exp(-self._gain), _COARSEST)

    def advance(self, block: Block, eps: float, max_rank: int) -> float:
        sweep, rank = self.certificate, rank_of(self.certificate.train)
        self.pad_rank, sweep.depth = max(tuning.ENVELOPE_CLASSES, rank // 6), self._depth(len(sweep.log2_errors), rank)
        loss = super().advance(block, self.accuracy(eps), max_rank)
        size = math.log(2) * sweep.log2_sizes[-1]
        self._log_errors.append(math.log(2) * sweep.log2_errors[-1] - size)
        self._gain = max(self._gain - tuning.ENVELOPE_DECAY, 0.0)
        for pad in sweep.pads:
            # The train stands in for the far side. A pad's norm counts too, since the next residual grows with it.
            self.pad_share = log_ratio(norms(pad)) - size
            weight = log_ratio(overlap(pad, None, sweep.unpadded)) - 2 * size
            inflation = self.pad_share - math.log(tuning.ENVELOPE_NORM * sweep.matrices.n_blocks)
            self.pad_total += math.exp(min(weight, 0.0))
            self._gain = max(self._gain, max(weight, inflation) - self._log_errors.pop(0))
        return loss

    def _depth(self, b: int, rank: int) -> int:
        """The most blocks up to block ``b`` whose pad costs less than a product at this rank."""
        for depth in range(tuning.ENVELOPE_DEPTH, 1, -1):
            slab, next_slab = slice(max(b + 1 - depth, 0), b + 1), slice(max(b + 2 - depth, 0), b + 2)
            widest = max(self._widest[slab].prod(), self._widest[next_slab].prod())
            fits = (widest * self._most_states[slab.start : b + 2].max()) ** 2 <= _MOST_ENTRIES
            if fits and self._cubes[slab][:-1].prod() * self._states[b] <= rank**3 / 10:
                return depth
        return 1


def group_images(images: np.ndarray, gram: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """At most so many classes of images that are nearly multiples of one another, and the images' weights.

    Each entry counts as much as the later cores make it count. The image that is furthest from all centres, for its
    mass, becomes the next centre. The squared weights of a class add up to 1, so the pad's cores are orthonormal.
    """
    count = len(images)
    if count <= most:
        return np.arange(count), np.ones(count)
    parts = (images * gram).reshape(count, -1)
    masses = parts.sum(axis=1) + 1e-300
    points = np.sqrt(parts / masses[:, None])
    classes, distances = np.zeros(count, dtype=int), np.full(count, 2.0)
    for number in range(most):
        new = 1 - points @ points[(masses * distances).argmax()]
        classes[new < distances] = number
        distances = np.minimum(distances, new)
    return classes, np.clip(np.sqrt(masses / np.bincount(classes, masses)[classes]), LEAST_WEIGHT, 1.0)
