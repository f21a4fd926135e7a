"""The choice of certificate and of its accuracy. Each route adds passes until the interval is narrow or it is stuck."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ttz.core.proof.checks import NoProofError
from ttz.engines.transfer.certificates.guides import (
    FINEST,
    BlockNormGuide,
    EntrywiseGuide,
    EnvelopeGuide,
    Guide,
    PaddedGuide,
    ResidualGuide,
    envelope_costs,
    residual_costs,
)
from ttz.engines.transfer.certificates.rings import Rings, find_rings
from ttz.engines.transfer.gauge.fill import split_tables
from ttz.engines.transfer.gauge.weights import fill_work, filled, levelled, plain_matrices
from ttz.engines.transfer.layout.cells import TooLargeError
from ttz.engines.transfer.layout.plan import make_plan, price
from ttz.engines.transfer.proof.padded import Residuals
from ttz.engines.transfer.sweep.blocks import BlockStore
from ttz.engines.transfer.sweep.passes import Pass, entrywise_pass, residual_pass
from ttz.engines.transfer.sweep.sweep import (
    Course,
    OutOfWorkError,
    Sweep,
    rank_growth,
    run_together,
    shared_allowance,
)
from ttz.engines.transfer.sweep.trains import log_ratio, norms
from ttz.graph.local.messages import belief_propagation
from ttz.graph.proof.factor_graph import FactorGraph

if TYPE_CHECKING:
    from ttz.engines.transfer.search import Search

_SHARE = 0.7
"""A certified sweep may use this much of what is left."""

_SMALL_BITS, _SMALL_CELLS = 12, 200
"""Up to this size accuracy costs next to nothing, so it is not traded for speed."""

_NARROW_BITS = 48
"""Up to this cut the padded certificate is tried before the entrywise one."""

_RING_BITS = 36
"""From this cut on, block norms are cheaper than the padding where they apply."""

_LONG_RING_BITS = 140
"""Columns of four states speed a sweep up by a third and make its rings dearer. Beyond this cut, rings count more."""

_PADDED_BITS = 66
"""Beyond this cut the padding needs more digits than float64 has."""

_NEAR_CRITICAL = 1.1
"""The branching from which the entrywise certificate is likely to fail."""

_CLASSES = {1: 8.0, 2: 14.0, 4: math.inf}
"""For each count of classes in an envelope, the log of the most by which a pad may exceed its residual."""

_MOST_PASSES = 10
_TRIAL_EPS, _TRIAL_RANK, _TRIAL_BLOCKS = 1e-3, 32, 14


def certify(search: "Search") -> float:
    """Add certified passes to the search until its interval is narrow or nothing helps.

    Returns about the work that a proof to ``tol`` would take, which is infinite if none is in reach.
    """
    prover = Prover(search)
    for route in prover.routes():
        with suppress(OutOfWorkError, NoProofError, TooLargeError):
            if not search.converged:
                route()
        if prover.close_route():
            break
    return 0.0 if search.converged else prover.needed


def clip_eps(eps: float, most: float = 1.0, least: float = FINEST) -> float:
    return min(max(eps, least), most)


class Prover:
    """The routes to a proof on one search. ``needed`` is about the work that one would take."""

    def __init__(self, search: "Search") -> None:
        self.search, self.budget, self.options = search, search.budget, search.options
        self.tol = max(search.options.tol, 1e-300)
        self.needed = math.inf
        self._latest: dict[bool, Sweep] = {}

    def routes(self) -> list[Callable[[], None]]:
        search, bits = self.search, self.search.plan.cut_bits
        if self.options.certificate != "auto":
            return [getattr(self, self.options.certificate)]
        if bits <= _RING_BITS:
            return [self.padded, self.entrywise, self.block_norms, self.envelope, self._padded_without_gauge]
        routes = [self.padded, self.entrywise] if bits <= _NARROW_BITS else [self.entrywise, self.padded]
        routes.insert(0 if search.temper.branching > _NEAR_CRITICAL or search.temper.hard else 1, self.block_norms)
        return [*routes, self.envelope, self._padded_without_gauge]

    def close_route(self) -> bool:
        """Note the work that the route's last sweeps lacked. Returns whether rank alone kept it from a proof."""
        sweeps, self._latest = list(self._latest.values()), {}
        if any(sweep.starved for sweep in sweeps):
            self._note(sum(sweep.needed_work for sweep in sweeps))
        if not self.search.passes:
            return False
        last = self.search.passes[-1]
        return last.overshoot < 1 and last.sweeps[0] in sweeps and (last.capped or self.needed < math.inf)

    def entrywise(self) -> None:
        search, fixed = self.search, self.options.eps
        if not self._affords(EntrywiseGuide.weight * search.plan.work(4)):
            return
        eps = clip_eps(self.tol / (50 * len(search.plan.layout.shapes)), 1e-7) if fixed is None else fixed
        for _ in range(_MOST_PASSES):
            sweep = self._run(search.course, EntrywiseGuide(search.course.matrices, False), eps)
            found = search.add(entrywise_pass(sweep))
            if search.converged or fixed is not None or eps <= FINEST or found.capped or self._at_floor(found):
                return
            eps = clip_eps(eps * self.tol / found.estimate.width / 3)

    def padded(self) -> None:
        """The padding is its 2-norm in each of 2**bits entries, and all blocks together should not double Z."""
        search, plan = self.search, self.search.plan
        if plan.cut_bits > _PADDED_BITS and self.options.certificate == "auto":
            return
        spare = -1 if search.gauge == "balanced" else 2  # a model that needed a learned gauge stays mismatched
        eps = clip_eps(2 ** (spare - min(plan.cut_bits, 200) / 2) / plan.layout.n_blocks, 1e-5, 10 * FINEST)
        if self._affords(2 * ResidualGuide.weight * plan.work(2)):
            share = _SHARE if plan.cut_bits <= _NARROW_BITS or self.options.certificate != "auto" else _SHARE / 2
            self._face("padded", PaddedGuide, eps, share)

    def envelope(self) -> None:
        """More classes make a smaller pad at a higher price. A sweep shows within a few blocks if it has too few."""
        search, plan = self.search, self.search.plan
        if self.options.certificate == "auto" and (not plan.cut_bits or self._only_lacks_work()):
            return
        share = math.exp(-np.clip(search.mismatch - 8, 0, 30) / 2) / 2 / plan.layout.n_blocks
        for classes, most in _CLASSES.items():
            if not self._affords(price(envelope_costs(plan, classes).sum(axis=0).tolist(), 2 * classes + 2)):
                return
            rank = min(search.course.max_rank, plan.rank_for_memory(self.budget.memory / (6 * classes)))
            with suppress(NoProofError):
                self._face("envelope", partial(EnvelopeGuide, classes=classes, most_excess=most), share, 0.85, rank)
                return

    def block_norms(self) -> None:
        search = self.search
        for graph in [search.graph] + ([] if search.walls is None else [search.walls.original]):
            course = self._level_course(graph)
            if course is not None and (rings := find_rings(course.matrices, self.budget)) is not None:
                return self._between_rings(course, rings)

    def _between_rings(self, course: Course, rings: Rings) -> None:
        """A sweep each way. The radius is the backward one's errors, times 1 plus the forward one's drift."""
        plan, budget, fixed = course.plan, self.budget, self.options.eps
        trial, growths = self._trial(course)
        reached, costs = max(*trial.losses, _TRIAL_EPS / 2), residual_costs(plan).sum(axis=0).tolist()

        def accuracies(slack: float, tol: float = self.tol) -> tuple[float, float]:
            slack, blocks = min(max(slack, 1.0), 500.0), plan.layout.n_blocks
            fine = tol / (3.3 * blocks * math.exp(0.6 * min(self.search.mismatch, 40)))
            drift = blocks / slack * math.exp(slack)  # for each unit of rounding error
            if 0.3 / drift > fine:
                return fine, min(0.3 / drift, 1e-3)
            return (min(fine / 1.3, math.sqrt(fine * slack / drift) / 2),) * 2

        def work(*each_eps: float) -> float:
            ranks = (min(1.3 * trial.rank * rank_growth(reached, eps), plan.full_rank) for eps in each_eps)
            return sum(price(costs, rank) for rank in ranks)

        slack = rings.lengthen_while_it_pays(lambda: _slack(rings, growths), lambda slack: work(*accuracies(slack)))
        if slack == math.inf:
            return
        both, tol = accuracies(slack) if fixed is None else (fixed, accuracies(slack)[1]), self.tol
        if fixed is None and work(*both) > 1.3 * budget.remaining + 0.1:  # aim at the width that the budget can buy
            self._note(work(*both) if min(both) > FINEST else math.inf)
            while tol < 1 and work(*both) > 0.8 * budget.remaining:
                both = accuracies(slack, tol := max(2 * tol, FINEST))
        hopeless = min(accuracies(slack, 1.0)) < 30 * FINEST or (tol >= 1 and work(*both) > budget.remaining)
        if hopeless and self.options.certificate == "auto":
            return
        for _ in range(_MOST_PASSES):
            total = 0.9 * budget.remaining
            share = np.clip(1.5 * work(both[1]) / (total + 1e-9), 0.25, 0.5)
            guides = [BlockNormGuide(course.matrices, way, rings.for_blocks) for way in (False, True)]
            backward = self._sweep(course, guides[0], clip_eps(both[0]), shared_allowance(course, total, 1 - share))
            forward = self._sweep(course, guides[1], clip_eps(both[1]), shared_allowance(course, total, share))
            run_together(backward, forward, budget)
            found = self.search.add(residual_pass("block_norms", backward, forward))
            stuck = backward.capped or forward.capped or fixed is not None or both[0] <= 10 * FINEST
            if self.search.converged or stuck or self._at_floor(found) or found.log_share == math.inf:
                return
            excess = max(self._excess(found), 0.3)
            by_drift = min(found.overshoot, excess) / 2
            both = both[0] * math.exp(by_drift - excess) / 1.5, both[1] * math.exp(-by_drift)
            if not self._affords(backward.work * rank_growth(backward.eps, both[0]) ** 2):
                return

    def _padded_without_gauge(self) -> None:
        """Splitting and annealing can mislead where tables are lopsided or nearly zero. If they have, start plain."""
        search = self.search
        tried = [found for found in search.passes if found.certificate == "padded"]
        if self.options.gauge != "auto" or not tried or search.plan.cut_bits > _NARROW_BITS or tried[-1].capped:
            return
        if search.best.width > 1e-3 and all(found.overshoot > 5 for found in search.passes):
            matrices = plain_matrices(search.graph, search.plan, self.budget, "none")
            search.course, search.gauge = replace(search.course, matrices=matrices), "none"
            self.padded()

    def _face(
        self,
        name: str,
        guide: Callable[[BlockStore, bool], Guide],
        pad_eps: float,
        share: float,
        rank: int | None = None,
    ) -> None:
        """A raised sweep one way and a plain one the other. Each pass shows which of the two, or the gauge, to mend."""
        search, fixed = self.search, self.options.eps
        earlier = [found.sweeps[1] for found in search.passes if found.certificate == name]
        raised = earlier[-1] if earlier and not earlier[-1].starved else None
        pad_eps = pad_eps if raised is None else raised.eps
        sweep, eps, last_share = None, fixed, math.inf
        for _ in range(_MOST_PASSES):
            course = search.course
            if raised is None or raised.course.matrices is not course.matrices or raised.eps != pad_eps:
                capped = replace(course, max_rank=rank or course.max_rank)
                raised = self._run(capped, guide(course.matrices, True), pad_eps, share)
            eps = self._opening_eps(raised) if eps is None else eps
            if sweep is None or sweep.course is not course or sweep.eps != eps:
                sweep = self._run(course, ResidualGuide(course.matrices, False), eps, 0.9)
            found = search.add(residual_pass(name, sweep, raised))
            if search.converged or self._at_floor(found):
                return
            # How far the radius is from the wanted one, in logs, less what each remedy is expected to take off.
            excess, overshoot = self._excess(found), min(found.overshoot, 700)
            stalled, last_share = found.log_share > last_share - 0.2, found.log_share
            gain = 0.0
            if excess > (10 if search.easy else 4) and (found.log_mismatch > 2 or overshoot > 5):
                gain = search.balance()
            excess, improved = excess - gain, search.course is not course
            finest = min(pad_eps, raised.guide.accuracy(pad_eps)) <= 10 * FINEST
            floor = max(_noise(sweep) / 10, FINEST)
            # Pads that hardly move Z can still swell the norms, and only that is left to mend once eps is at its floor.
            cornered = eps < 3 * floor * math.exp(min(excess, 100))
            swollen = cornered and found.log_mismatch > search.mismatch + 2 and not stalled
            too_coarse = swollen or (overshoot > 0.5 and (excess > 3 or stalled or sweep.capped))
            if too_coarse and not raised.capped and not finest:
                finer = math.exp(-max(min(overshoot / 3, 7) - gain / 2, 0)) / max(3 * overshoot, 1.0)
                pad_eps = clip_eps(pad_eps * min(finer, 0.3), least=10 * FINEST)
                excess, improved = excess - overshoot, True
            if fixed is None and not sweep.capped and eps > 2 * floor and excess > 0 and (improved or not stalled):
                improved |= overshoot < 30
                eps = clip_eps(eps * math.exp(-excess) / 2, least=floor)
            if not improved or not self._affords(sweep.work):
                return

    def _opening_eps(self, raised: Sweep) -> float:
        """The radius sums a residual for each block, magnified by the mismatch and by the pads."""
        plan = raised.course.plan
        small = plan.cut_bits <= _SMALL_BITS and len(plan.layout.shapes) <= _SMALL_CELLS
        growth = max(self.search.mismatch - 1, 0.02 * min(plan.cut_bits, 200)) + min(raised.guide.pad_total, 4) / 1.5
        return clip_eps(self.tol / (3 * plan.layout.n_blocks) * math.exp(-min(growth, 40)), 1e-13 if small else 1e-5)

    def _level_course(self, graph: FactorGraph) -> Course | None:
        """Narrow columns, which keep rings cheap, and a gauge that treats all rows alike."""
        search, budget = self.search, self.budget
        if self.options.certificate == "auto":
            starts, shapes = search.plan.layout.starts, search.plan.layout.shapes
            free = self.options.gauge == self.options.order == "auto" and self.options.rounding == "block"
            widths = np.unique(np.add.reduceat(np.log2(shapes[:, 1]), starts[:-1]).round(6))
            if not free or len(starts) < 8 or len(widths) > 6 or not _repeats(graph):
                return None
        if not self._affords(4 * fill_work(graph, search.plan) + 4 * search.plan.work(2)):
            return None
        states = 4 if search.plan.cut_bits <= _LONG_RING_BITS else 2
        plan = make_plan(graph, budget, column_states=states, symmetric=True)
        levels, split = None, split_tables(graph, plan)
        if plan.cut_bits:
            levels = levelled(split, plan, belief_propagation(graph, budget, max_sweeps=0, step_tol=1, damping=0), 30)
        rank = min(search.course.max_rank, plan.rank_for_memory(budget.memory / 4))
        return replace(search.course, plan=plan, matrices=filled(split, plan, budget, levels), max_rank=rank)

    def _trial(self, course: Course) -> tuple[Sweep, np.ndarray]:
        """A short rough sweep, and the log of the factor by which each of its blocks made the train grow."""
        count = min(course.plan.layout.n_blocks, _TRIAL_BLOCKS)
        course = replace(course, max_rank=min(course.max_rank, _TRIAL_RANK))
        sweep = Sweep(course, True, _TRIAL_EPS, self.budget.remaining / 8, count)
        logs = [log_ratio(norms(train)) for train in sweep.trains(self.budget)]
        return sweep, np.diff(np.maximum(logs, -1e300))

    def _sweep(self, course: Course, guide: Guide, eps: float, allowance: float) -> Sweep:
        forward = guide.certificate.forward
        self._latest[forward] = Sweep(course, forward, eps, allowance, guide=guide)
        return self._latest[forward]

    def _run(self, course: Course, guide: Guide, eps: float, share: float = _SHARE) -> Sweep:
        return self._sweep(course, guide, eps, share * self.budget.remaining).run(self.budget)

    def _affords(self, work: float) -> bool:
        """Whether a route's cheapest step fits. If not, the route would need a few times that."""
        if work > _SHARE * self.budget.remaining + 0.05:
            self._note(4 * work)
            return False
        return True

    def _note(self, work: float) -> None:
        """Routes come in the order of their promise, so the earliest forecast stands. The value needs its share too."""
        if self.needed == math.inf:
            self.needed = 2 * work

    def _excess(self, found: Pass) -> float:
        return found.log_share - math.log(self.tol / 2.5)

    def _at_floor(self, found: Pass) -> bool:
        """Whether the error of the matrices, and not rounding, sets the width."""
        return found.estimate.width <= 3 * found.course.matrices.error

    def _only_lacks_work(self) -> bool:
        """Whether a cheaper certificate has done what the budget or float64 allows."""
        return any(found.overshoot < 1 and found.log_share < math.inf for found in self.search.passes) or any(
            found.certificate == "entrywise" for found in self.search.passes
        )


def _repeats(graph: FactorGraph) -> bool:
    """Whether the tables are few, up to a factor and to the order of their entries. A sample is enough."""
    for group in graph.groups:
        tables = np.maximum(group.tables[:: len(group.tables) // 200 + 1], -1e300)
        tables = np.sort(tables.reshape(len(tables), -1)[:, :4096], axis=1)
        if len(np.unique(np.maximum(tables - tables[:, -1:], -700).astype(np.float32), axis=0)) > 10:
            return False
    return True


def _slack(rings: Rings, growths: np.ndarray) -> float:
    """By how many nats the product of the blocks' norms exceeds the train's growth, judged from the trial's end."""
    excess = (rings.log_norms()[: len(growths)] - growths)[1 : len(rings.kinds) - 1]
    return max(float(excess[-4:].mean()) * len(rings.kinds), 0.0) if len(excess) else 0.0


def _noise(sweep: Sweep) -> float:
    """The typical relative residual that floating point, and not truncation, accounts for, as far as it shows."""
    own = sweep.guide.certificate
    assert isinstance(own, Residuals)
    excess = np.median(np.exp2(np.subtract(own.log2_errors, own.log2_sizes)) - 1.1 * np.array(sweep.losses))
    return min(max(float(excess), 0.0), 1e-11)
