"""A sweep each way, in which the trains of one side measure what the roundings of the other did to Z.

With L_b and R_b the trains at cut b, rounding L_b A_b changed ln Z by about ln <L_b+1, R_b+1> - ln <L_b A_b, R_b+1>.
Taking all those changes back leaves an error of second order: the product of the two sides' errors.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate
from ttz.engines.transfer.proof.train import Train
from ttz.engines.transfer.sweep.blocks import BlockStore
from ttz.engines.transfer.sweep.passes import Pass, met_pass
from ttz.engines.transfer.sweep.sweep import Course, Sweep
from ttz.engines.transfer.sweep.trains import ONE, log_ratio, norms, overlap

_OVERLAPS = 0.5
CROSSING_WEIGHT = 2 + _OVERLAPS
"""The work of a crossing, in sweeps."""

KEPT_RANK = 32
"""Up to this rank a crossing keeps its trains, from which a better gauge can be learned."""


@dataclass(frozen=True)
class Crossing:
    """``found`` has the corrected value, and ``doubt`` is its likely error.

    ``sensitivity`` is the change of ln Z for each unit of rounding error, and ``correction`` how far the value is from
    that of the middle cut. For each cut, ``mismatches`` has the log of ||L|| ||R|| / <L, R>, ``losses`` the larger of
    the two rounding errors, and ``trains`` both trains, if they are kept.
    """

    found: Pass
    doubt: float
    sensitivity: float
    correction: float
    mismatches: np.ndarray
    losses: np.ndarray
    trains: list[tuple[Train, Train]]

    @property
    def course(self) -> Course:
        return self.found.course

    @property
    def mismatch(self) -> float:
        return self.found.log_mismatch

    @property
    def blind(self) -> float:
        """The likely weight of states that both sweeps dropped as negligible, and that the mismatch makes count."""
        smallest = min(max(self.found.sweeps[0].eps, 1e-15), 1e-12)
        return 1e-3 * (smallest * math.exp(min(self.mismatch - self.course.plan.cut_bits / 10, 300))) ** 2


class _Step(NamedTuple):
    """What the two sweeps' roundings of one block did to ln Z, and the log overlap and mismatch at the cut after it."""

    by_backward: float
    by_forward: float
    log_overlap: float
    mismatch: float


def crossing_weight(matrices: BlockStore) -> float:
    """The work of a crossing of these matrices, in sweeps."""
    return 1 + _OVERLAPS / 2 if matrices.is_mirror_image else CROSSING_WEIGHT


def cross(course: Course, eps: float, budget: Budget, allowance: float) -> Crossing:
    """May raise ``OutOfWorkError``."""
    start, weight = budget.used, crossing_weight(course.matrices)
    backward = Sweep(course, False, eps, 0.92 * allowance / weight)
    rights, sweep_work = backward.trains(budget), budget.used - start
    count, trains = len(rights) - 1, []
    if weight < CROSSING_WEIGHT:
        forward, steps = backward, list(islice(_steps(course, rights[-2::-1], rights), (count + 1) // 2))
        budget.spend(_OVERLAPS / 2 * sweep_work)
        after = [_Step(0.0, 0.0, log_ratio(overlap(ONE, None, rights[0])), 0.0), *steps]
        steps += [_Step(*steps[b][1::-1], *after[b][2:]) for b in reversed(range(count // 2))]
        trains = list(zip(rights[::-1], rights, strict=True))
    else:
        rest = allowance - sweep_work
        forward = Sweep(course, True, eps, rest if course.timed else rest / (1 + _OVERLAPS))

        def lefts() -> Iterator[Train]:
            trains.append((forward.train, rights[0]))
            for work, right in zip(forward, rights[1:], strict=True):
                budget.spend((1 + _OVERLAPS) * work)
                trains.extend([(forward.train, right)] * (backward.rank <= KEPT_RANK))
                yield forward.train

        steps = list(_steps(course, lefts(), rights))
    return _summed(backward, forward, np.array(steps), trains if backward.rank <= KEPT_RANK else [])


def _steps(course: Course, lefts: Iterable[Train], rights: list[Train]) -> Iterator[_Step]:
    """``lefts`` has the trains after each block, and ``rights`` those at every cut."""
    before, met = ONE, overlap(ONE, None, rights[0])
    for left, block, right in zip(lefts, course.matrices.blocks(forward=True), rights[1:], strict=True):
        through, after = overlap(before, block, right), overlap(left, None, right)
        by_backward, by_forward = log_ratio(met, through), log_ratio(after, through)
        yield _Step(by_backward, by_forward, log_ratio(after), log_ratio(norms(left, right), after))
        before, met = left, after


def _summed(backward: Sweep, forward: Sweep, steps: np.ndarray, trains: list[tuple[Train, Train]]) -> Crossing:
    course, (by_backward, by_forward, overlaps, mismatches) = backward.course, steps.T
    behind, ahead = np.array(backward.losses[::-1]), np.array(forward.losses)
    one_sided = met_pass((backward,), ONE, backward.losses)
    middle = float(overlaps[(len(overlaps) - 1) // 2]) + course.matrices.constant
    if np.isfinite(steps).all():
        smaller, larger = sorted(float(np.abs(part).sum()) for part in (by_backward, by_forward))
        value = one_sided.estimate.log_z - math.fsum(by_backward)
        doubt, mismatch = _doubt(smaller, larger, float(behind @ behind + ahead @ ahead)), float(mismatches.max())
        sensitivity = (smaller + larger) / (behind.sum() + ahead.sum() + 1e-14 * len(ahead))
    else:  # an overlap is not positive: rounding or underflow has lost all that the two sides share
        values = sorted([one_sided.estimate.log_z, middle, overlaps[-1] + course.matrices.constant])
        value = values[1 if values[1] > -math.inf else 2]
        doubt = sensitivity = mismatch = math.inf
    found = replace(
        one_sided,
        estimate=Estimate(float(value)),
        sweeps=(backward, forward),
        losses=np.array(backward.losses + forward.losses),
        log_theorem_bound=moved_bound(one_sided.log_theorem_bound, one_sided.estimate.log_z, value),
        log_mismatch=mismatch,
    )
    losses = np.maximum(np.r_[behind, 0.0], np.r_[0.0, ahead])
    return Crossing(found, doubt, sensitivity, abs(middle - found.estimate.log_z), np.r_[0, mismatches], losses, trains)


def moved_bound(log_bound: float, log_z: float, other: float) -> float:
    """The log of a bound on |Z - exp(other)|, from one on |Z - exp(log_z)|."""
    low, high = sorted((log_z, other))
    return float(np.logaddexp(log_bound, high + math.log(-2 * math.expm1(low - high)))) if low < high else log_bound


def _doubt(smaller: float, larger: float, squares: float) -> float:
    """From the summed changes of the two sweeps, and their squared rounding errors.

    Where both sides drop the same part, as on a uniform lattice, neither sees it, and the squares tell. A sweep whose
    changes are large is also a poor judge of the other.
    """
    return 0.25 * squares + 0.1 * smaller * larger + 1e-4 * smaller + 0.1 * larger * min(larger, 1.0) ** 2
