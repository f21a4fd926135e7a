"""A two-way pass: a whole sweep each way, in which the trains of one measure what the truncations of the other did.

With L_b and R_b the trains at cut b, truncating L_b A_b changed ln Z by about ln <L_b+1, R_b+1> - ln <L_b A_b, R_b+1>.
Taking all those changes back leaves an error of second order: the product of the two sides' errors.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate
from ttz.engines.transfer import tuning
from ttz.engines.transfer.proof.overlap import mirrored_map, overlap
from ttz.engines.transfer.proof.train import Train
from ttz.engines.transfer.sweep.gauged import Gauged
from ttz.engines.transfer.sweep.guide import Guide
from ttz.engines.transfer.sweep.passes import Pass, summarised
from ttz.engines.transfer.sweep.sweep import Limit, Sweep, run_together
from ttz.engines.transfer.sweep.theorem import measured_bound, moved_bound
from ttz.engines.transfer.sweep.trains import log_ratio, norms

OVERLAPS = 0.2
"""The work of the overlaps, over that of the sweeps."""


def two_way_costs(costs: np.ndarray, mirrored: bool) -> list[float]:
    """The price of a two-way pass, from that of each block of one sweep."""
    return ((1 if mirrored else 2) * (1 + OVERLAPS) * costs.sum(axis=0)).tolist()


def keeping_rank(gauged: Gauged, budget: Budget, mirrored: bool) -> int:
    """The largest rank at which the trains of a two-way pass can all be kept."""
    return min(gauged.max_rank, gauged.layout.rank_for_memory(budget.memory / (1.5 if mirrored else 3), keep=True))


def sweep_both_ways(
    sweep_of: Callable[[bool, Limit], Sweep], mirrored: bool, budget: Budget, limit: Limit
) -> tuple[Sweep, Sweep]:
    """The finished backward and forward sweeps, which are one if the blocks are ``mirrored``."""
    limit = limit.share(1 / (1 + OVERLAPS))
    if mirrored:
        backward = forward = sweep_of(True, limit).run(budget)
    else:
        backward, forward = (sweep_of(way, limit.side_by_side()) for way in (False, True))
        run_together(backward, forward, budget)
    return backward, forward


def two_way_pass(gauged: Gauged, eps: float, budget: Budget, limit: Limit) -> Pass:
    """No bounds. May raise ``OutOfWorkError``."""
    mirrored = gauged.matrices.mirror_orders() is not None
    capped = replace(gauged, max_rank=keeping_rank(gauged, budget, mirrored))

    def sweep_of(forward: bool, own: Limit) -> Sweep:
        return Sweep(capped, Guide(gauged.matrices, forward), eps, own, kept_bytes=math.inf)

    return corrected(*sweep_both_ways(sweep_of, mirrored, budget, limit), budget)


def facing_trains(backward: Sweep, forward: Sweep) -> tuple[list[Train], list[Train]]:
    """The trains before and after every cut, of two sweeps that have kept them."""
    assert forward.trains is not None and backward.trains is not None
    return forward.trains, backward.trains[::-1]


def corrected(backward: Sweep, forward: Sweep, budget: Budget) -> Pass:
    """The two-way pass of two finished sweeps."""
    matrices, mirrored, (lefts, rights) = forward.gauged.matrices, backward is forward, facing_trains(backward, forward)
    blocks, count = matrices.blocks(forward=True), matrices.n_blocks
    through = mirrored_map(lambda b: overlap(lefts[b], next(blocks), rights[b + 1]), range(count), mirrored)
    met = mirrored_map(lambda b: overlap(lefts[b], None, rights[b]), range(count + 1), mirrored)
    budget.spend(OVERLAPS * sum(sweep.work for sweep in {backward, forward}))
    by_backward, by_forward = changes(through, met)
    log_mismatches = mismatches_of(lefts, rights, met)
    ends = [log_ratio(met[b]) + matrices.constant for b in (0, (count + 1) // 2, count)]
    behind, ahead = np.array(backward.losses), np.array(forward.losses)
    if np.isfinite([by_backward, by_forward]).all():
        smaller, larger = sorted(float(np.abs(part).sum()) for part in (by_backward, by_forward))
        value, log_mismatch = ends[0] - math.fsum(by_backward), float(log_mismatches.max())
        squares = float(behind @ behind + ahead @ ahead)
        error = _likely_error(smaller, larger, squares)
        if backward.eps > tuning.COARSEST_EPS:  # both sweeps may drop a light state that the mismatch makes count
            error = max(error, math.log1p(0.1 * squares * math.exp(min(log_mismatch / 4, 700.0))))
        sensitivity = (smaller + larger) / (behind.sum() + ahead.sum() + 1e-14 * count)
    else:  # an overlap is not positive: truncation or underflow has lost all that the two sides share
        value = median if (median := sorted(ends)[1]) > -math.inf else max(ends)
        error = sensitivity = log_mismatch = math.inf
    one_sided = met[0].signed_log()[1] + matrices.constant
    theorem = moved_bound(measured_bound(matrices, backward.losses, budget), one_sided, value)
    summary = replace(
        summarised(Estimate(value), (backward, forward), error, log_mismatch, theorem),
        two_way=True,
        hidden_error=_hidden_error(backward, log_mismatch),
        sensitivity=sensitivity,
        correction=abs(ends[1] - value),
    )
    return Pass(replace(summary, work=(1 + OVERLAPS) * summary.work), (backward, forward), log_mismatches)


def changes(through: list[Train], met: list[Train]) -> tuple[np.ndarray, np.ndarray]:
    """What the backward and the forward sweep's truncations did to ln Z, at each block.

    ``through`` has the overlaps across each block, and ``met`` those at every cut.
    """
    return np.array(list(map(log_ratio, met, through))), np.array(list(map(log_ratio, met[1:], through)))


def mismatches_of(lefts: list[Train], rights: list[Train], met: list[Train]) -> np.ndarray:
    return np.array([log_ratio(norms(*pair), own) for *pair, own in zip(lefts, rights, met, strict=True)])


def _likely_error(smaller: float, larger: float, squares: float) -> float:
    """From the summed changes of the two sweeps, and their squared truncation errors. Fitted on the error benchmark.

    Where both sides drop the same part, as on a uniform lattice, neither sees it, and the squares tell. A sweep whose
    changes are large is also a poor judge of the other, and large squares count in full and more.
    """
    unseen = squares * (0.25 + 2 * min(squares, 1.0))
    return unseen + 0.1 * smaller * larger + 1e-4 * smaller + 0.1 * larger * min(larger, 1.0) ** 2


def _hidden_error(sweep: Sweep, log_mismatch: float) -> float:
    """The likely weight of states that both sweeps dropped as negligible, and that the mismatch makes count."""
    smallest = min(max(sweep.eps, 1e-15), 1e-12)
    return 1e-3 * (smallest * math.exp(min(log_mismatch - sweep.gauged.layout.cut_bits / 10, 300))) ** 2
