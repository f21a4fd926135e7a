"""The choice of precision, gauge and certificate: passes are run until the interval is narrow or nothing helps."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from ttz.budget import Budget
from ttz.graph.factor_graph import FactorGraph
from ttz.options import IntervalOptions, OptionError, check_count, check_flag, check_number
from ttz.result import Estimate
from ttz.transfer.entrywise import NoEnclosureError
from ttz.transfer.gauge import annealed, annealing_stages, balance_work, plain_matrices, rebalanced
from ttz.transfer.passes import Pass, entrywise_pass, estimate_pass, padded_pass
from ttz.transfer.plan import COLUMN_STATES, MAX_RANK, Plan, make_plan
from ttz.transfer.record import Record
from ttz.transfer.sweep import Course, EntrySweep, NormSweep, OutOfWorkError, PaddedSweep

FINEST = 1e-14
"""Below this accuracy, rounding keeps only floating-point noise."""

_SHARE = 0.6
"""A certified sweep may use this much of what is left, so that an estimate can follow if it fails."""

_COLD_STAGES = 3
_COLD_COLUMN_STATES = 64
"""When cold, ranks are low and the gauge decides; it is a free weight for each state of a column."""

_SMALL_BITS, _SMALL_CELLS = 12, 200
"""Up to this size accuracy costs next to nothing, so it is not traded for speed."""

PADDED_REACH = 70
"""The bits of cut beyond which the padded certificate fails, unless the model is cold."""

_PADDED_BITS = 48
"""Up to this cut the padded certificate is tried before the entrywise one."""

_CHOICES = {
    "gauge": ("auto", "none", "even", "bp", "balanced"),
    "order": ("auto", "given"),
    "rounding": ("block", "variable"),
    "certificate": ("auto", "padded", "entrywise"),
}


@dataclass(frozen=True, kw_only=True)
class TTOptions(IntervalOptions):
    """Options of ``method="tt"``; docs/tensor-train.md describes them."""

    eps: float | None = None
    max_rank: int | None = None
    certify: bool = True
    certificate: str = "auto"
    gauge: str = "auto"
    order: str = "auto"
    rounding: str = "block"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.eps is not None:
            check_number("eps", self.eps, zero=True)
        if self.max_rank is not None:
            check_count("max_rank", self.max_rank)
        check_flag("certify", self.certify)
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise OptionError(f"{name} must be one of {', '.join(map(repr, choices))}, not {getattr(self, name)!r}")


class Search:
    """Holds the matrices in their best gauge so far, and ``best``: all bounds proved, with the latest estimate.

    Raises ``TooLargeError`` if the matrices cannot be laid out. ``report`` is called with each new ``best``.
    """

    def __init__(
        self, graph: FactorGraph, options: TTOptions, budget: Budget, report: Callable[[Estimate], None] | None = None
    ) -> None:
        self.graph, self.options, self.budget, self._report = graph, options, budget, report
        self.record = Record(graph, options.tol)
        self.passes = self.record.passes
        self._learns = options.gauge in ("auto", "balanced")
        self._stages = annealing_stages(graph) if self._learns else 0
        self.plan = self._plan()
        self.gauge = options.gauge if not self._learns else "even" if self._stages else "bp"
        rank = min(options.max_rank or MAX_RANK, self.plan.rank_for_memory(budget.memory / 2))
        self.course = Course(
            self.plan, plain_matrices(graph, self.plan, budget, self.gauge), rank, budget.timed, budget.threads
        )
        network = self.plan.layout.network
        unlevelled = (network.modes[0] < graph.n_variables).sum() > network.modes.shape[1] / 10
        if options.gauge == "balanced" or self._stages or (unlevelled and self.plan.max_modes > 1):
            self._balance()

    def _plan(self) -> Plan:
        options, states = self.options, COLUMN_STATES
        if options.rounding == "variable" or (options.max_rank or MAX_RANK) < COLUMN_STATES:
            states = 2
        elif self._stages >= _COLD_STAGES and 1e-3 * self._stages * self.graph.n_variables < self.budget.remaining / 4:
            states = _COLD_COLUMN_STATES if self.budget.memory > 2e8 else states
        given, one_by_one = options.order == "given", options.rounding == "variable"
        return make_plan(self.graph, self.budget, keep_order=given, one_by_one=one_by_one, column_states=states)

    @property
    def best(self) -> Estimate:
        return self.record.best

    @property
    def converged(self) -> bool:
        return bool(self.passes) and self.best.width <= self.options.tol

    def run(self) -> Estimate:
        options = self.options
        if options.certify:
            routes = {"padded": self._padded, "entrywise": self._entrywise}
            names = list(routes)[:: 1 if self.plan.cut_bits <= _PADDED_BITS else -1]
            steps = [routes[name] for name in (names if options.certificate == "auto" else [options.certificate])]
            for step in [*steps, self._padded_without_gauge]:
                with suppress(OutOfWorkError, NoEnclosureError):
                    if not self.converged:
                        step()
        with suppress(OutOfWorkError):
            if not self.converged:
                self._estimate()
        if not self.passes:
            try:
                self._add(estimate_pass(replace(self.course, max_rank=1), FINEST, self.budget, self.budget.remaining))
            except OutOfWorkError as error:
                return replace(self.best, details=self.best.details | {"stopped": str(error)})
        return self.best

    def _padded_without_gauge(self) -> None:
        """Splitting and annealing can mislead where tables are lopsided or nearly zero. If they have, start plain."""
        tried = [found for found in self.passes if found.certificate == "padded"]
        if self.options.gauge != "auto" or not tried or self.plan.cut_bits > _PADDED_BITS or tried[-1].capped:
            return
        if min(found.estimate.width for found in self.passes) > 1e-3:
            matrices = plain_matrices(self.graph, self.plan, self.budget, "none")
            self.course, self.gauge, self._stages = replace(self.course, matrices=matrices), "none", 0
            try:
                self._padded()
            finally:
                self.course = self.record.chosen.course

    def _balance(self) -> float:
        """Learn the gauge, once; by how much that lowered the log of the mismatch, or 0 if it was not done."""
        budget, rounds = self.budget, 3 if self._stages else 1
        share = budget.remaining / 4 / (self._stages + rounds)
        if not self._learns or self.gauge == "balanced" or self.plan.cut_bits == 0:
            return 0.0
        if balance_work(self.plan, 4) > share + 0.05:
            return 0.0
        total = 0.0
        with suppress(OutOfWorkError):
            if self._stages:
                matrices = annealed(self.graph, self.course, self._stages, budget, share * self._stages)
                self.course = replace(self.course, matrices=matrices)
            for _ in range(rounds):
                matrices, gain = rebalanced(self.course, budget, share)
                self.course, self.gauge, total = replace(self.course, matrices=matrices), "balanced", total + gain
                if gain < 1:
                    break
        return total

    def _entrywise(self) -> None:
        fixed, tol = self.options.eps, self.options.tol
        if EntrySweep.weight * self.plan.work(4) > _SHARE * self.budget.remaining + 0.05:
            return
        eps = _clip(tol / (50 * len(self.plan.layout.shapes)), 1e-7) if fixed is None else fixed
        while True:
            found = self._add(entrywise_pass(self.course, eps, self.budget, _SHARE * self.budget.remaining))
            if self.converged or fixed is not None or eps <= FINEST or found.capped:
                return
            eps = _clip(eps * tol / found.estimate.width / 3)

    def _padded(self) -> None:
        fixed, tol, plan = self.options.eps, self.options.tol, self.plan
        if plan.cut_bits > PADDED_REACH and any(found.estimate.width < 1 for found in self.passes):
            return
        blocks, bits = plan.layout.n_blocks, min(plan.cut_bits, 200)
        small = bits <= _SMALL_BITS and len(plan.layout.shapes) <= _SMALL_CELLS
        eps = _clip(tol / (3 * blocks * math.exp(0.03 * bits)), 1e-13 if small else 1e-6) if fixed is None else fixed
        # The padding is its 2-norm in each of 2**bits entries, and all blocks together should not double Z.
        # Models that needed a learned gauge stay mismatched, which magnifies it.
        padded_eps = _clip(2 ** ((-1 if self.gauge == "balanced" else 3) - bits / 2) / blocks, 1e-5, 10 * FINEST)
        budget, sweep, padded = self.budget, None, None
        while 2 * NormSweep.weight * plan.work(2) < _SHARE * budget.remaining + 0.1:
            course = self.course
            if padded is None or padded.course is not course or padded.eps != padded_eps:
                padded = PaddedSweep(course, True, padded_eps, _SHARE * budget.remaining).run(budget)
            if sweep is None or sweep.course is not course or sweep.eps != eps:
                sweep = NormSweep(course, False, eps, _SHARE * budget.remaining).run(budget)
            found = self._add(padded_pass(sweep, padded))
            if self.converged:
                return
            # How far the radius is from the wanted one, in logs, less what each remedy is expected to take off.
            excess = found.log_error - found.estimate.log_z - math.log(max(tol, 1e-300) / 5)
            if found.log_mismatch > 2 or found.overshoot > 5:
                excess -= self._balance()
            improved = self.course is not course
            if found.overshoot > 0.5 and not padded.capped and padded_eps > 10 * FINEST:
                padded_eps = _clip(padded_eps / 10 * math.exp(-found.overshoot), least=10 * FINEST)
                excess, improved = excess - min(found.overshoot, 700), True
            floor = max(sweep.noise / 10, FINEST)
            if fixed is None and not sweep.capped and eps > 2 * floor and excess > 0:
                improved |= found.overshoot < 30
                eps = _clip(eps * math.exp(-excess) / 2, least=floor)
            if not improved:
                return

    def _estimate(self) -> None:
        """No narrow interval is in reach, or none is wanted: get the value right, and gauge its error."""
        options, budget, blocks = self.options, self.budget, self.plan.layout.n_blocks
        as_published = options.rounding == "variable"
        if not options.certify:
            eps = _clip(30 * options.tol / blocks, 1e-4) if options.eps is None else options.eps
            found = self._add(estimate_pass(self.course, eps, budget, 0.85 * budget.remaining, not as_published))
            if options.eps is None and found.log_mismatch > 5 and not found.starved:
                finer = _clip(eps * math.exp(min(5 + self._balance() - found.log_mismatch, 0)))
                self._add(estimate_pass(self.course, finer, budget, 0.85 * budget.remaining, not as_published))
            return
        if self.passes and (options.eps is not None or not self.passes[-1].capped):
            return
        eps = _clip(options.tol / (1e3 * blocks), 1e-9) if options.eps is None else options.eps
        for share in (0.1, 0.85):
            with suppress(OutOfWorkError):
                found = self._add(estimate_pass(self.course, eps, budget, share * budget.remaining, not as_published))
                if not found.starved or self.record.error_estimate() < options.tol / 100:
                    return

    def _add(self, found: Pass) -> Pass:
        self.record.add(found, self.gauge)
        if self._report is not None:
            self._report(self.best)
        return found


def _clip(eps: float, most: float = 1.0, least: float = FINEST) -> float:
    return min(max(eps, least), most)
