"""The tensor-train engine: lay out the matrices, find a gauge, and offer passes for the value and the proof."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ttz.core import prices
from ttz.core.blas import blas_threads
from ttz.core.budget import BudgetError
from ttz.core.proof.checks import NoProofError
from ttz.core.proof.estimate import Estimate
from ttz.engines.protocol import Draws, Engine, Offer, Problem, Step
from ttz.engines.transfer import answers, tuning
from ttz.engines.transfer.certificates.second_order import SecondOrderPass
from ttz.engines.transfer.certificates.table import CERTIFICATES, WITH_OWN_GAUGE
from ttz.engines.transfer.context import Context, lay_out
from ttz.engines.transfer.gauge.search import GaugeSearch
from ttz.engines.transfer.layout.cells import TooLargeError
from ttz.engines.transfer.layout.states import drop_light_states
from ttz.engines.transfer.options import TTOptions
from ttz.engines.transfer.precedent import Trial
from ttz.engines.transfer.sweep.passes import Pass
from ttz.engines.transfer.sweep.sweep import OutOfWorkError, kept_bytes
from ttz.engines.transfer.tasks import Task, Tasks, TaskStream
from ttz.engines.transfer.values import rough_pass, value_passes
from ttz.graph.proof.bounds import total_magnitude
from ttz.graph.proof.factor_graph import Beliefs
from ttz.graph.reduce import Pruned
from ttz.tt.proof.loops import compiled_loops

_MOST_PAIRS = 60
"""``auto`` does not lay out a graph with more pairs for each variable."""

_FIXED_WORK, _TABLE_WORK = 6000 * prices.CALL, 20 * prices.CALL
"""The work of proving a warm lattice: a fixed part, and a part for each table."""

_SURFACE_LAYOUT = 6.0
"""Within ``auto``, the first try at laying out a surface may take this many times that work."""

_LAYOUT_SHARE = 0.25
"""The share of that work that goes on the layout."""

_PROOF_SWEEPS, _PROBE_SWEEPS = 4, 3
"""A proof, and a round of the gauge search, cost about so many sweeps without a certificate."""

_PROOF_BEFORE_SAMPLES = 30.0
"""Samples wait for a proof that is forecast at no more than this many times their work."""

_MOST_MAGNITUDE = 300.0
"""If the tables' largest logs add up to less, no product of their entries underflows."""

_NEAR_FLOOR = 3.0
"""A width within this multiple of the matrices' own error cannot be narrowed by much."""


class TensorTrain(Engine):
    """One stream of tasks finds the gauge and then improves the value. Each certificate has a stream of its own."""

    options = TTOptions
    typical_error = 0.2  # its estimates are meant to hold, where an annealer gives one standard error

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._trimmed = Pruned(problem.graph, problem.graph, np.ones(problem.graph.cardinalities.sum(), dtype=bool))
        self._context: Context | None = None
        self._source: answers.Source | None = None
        """What marginals and samples start from."""
        self._stopped: str | None = None
        self._proofs: list[TaskStream] = []
        self._trial: Trial | None = None
        self._awaits_gauge = problem.options.certify
        """Whether certificates are to start once the gauge is found."""
        self._values = TaskStream(self._gauge_and_values())

    def steps(self) -> Iterator[Step]:
        """The next task for the value, and that of the certificate with the least forecast."""
        proof = min((stream for stream in self._proofs if stream.task), key=self._order_of_proofs, default=None)
        if proof is not None and proof.task is not None:
            own, finish = proof.task, self._work_to_prove()
            # The pass that ends a proof gives a value too, so the tasks before it also lead to one.
            error = own.expected_error if finish is None else own.expected_error or self.problem.known.error
            yield self._step(proof, replace(own, work_to_finish=finish, expected_error=error))
        if (task := self._values.task) is not None and not self._is_covered_by_proof(task, proof):
            if task.purpose == "setup" and task.work_to_finish is None and not any(one.task for one in self._proofs):
                task = replace(task, work_to_finish=self._forecast(task.work))
            yield self._step(self._values, task)

    @property
    def held(self) -> float:
        return 0.0 if self._source is None else sum(sweep.bytes for sweep in self._source.sweeps)

    def details(self) -> dict[str, Any]:
        known = self.problem.known
        if self._context is not None and self._context.evidence.passes:
            return self._context.evidence.details(known.value)
        # With no sweep, the proved interval stands in for the theorem's bound if nothing was left to sum.
        is_exact = not self.problem.graph.groups or known.interval.upper == -math.inf
        width, upper = known.interval.width, known.interval.upper
        if is_exact:
            return {"log_theorem_bound": upper + math.log(width) if width else -math.inf}
        is_open = self.problem.by_name or self._stopped is not None
        return {"log_theorem_bound": math.inf, "stopped": self._stopped or str(OutOfWorkError())} if is_open else {}

    def marginals(self) -> Offer[Beliefs] | None:
        if self._context is None or self._source is None:
            return None
        offer = answers.marginals_offer(self._context, self._source, self._take)
        return replace(offer, run=lambda: self._trimmed.restore(offer.run()))

    def samples(self, count: int) -> Offer[Draws] | None:
        if self._context is None or self._source is None:
            return None
        offer = answers.samples_offer(self._context, self._source, self._take, count, self.problem.known)

        def draw() -> Draws:
            draws, is_whole = offer.run(), self._trimmed.graph is self._trimmed.original
            return draws if is_whole else draws._replace(states=self._trimmed.original_states(draws.states))

        # Samples stray from the trains by the share of Z that is not proved to be in them, so a cheap proof goes first.
        proof = self._forecast(0.0) if self._awaits_gauge else self._work_to_prove()
        is_cheap = proof is not None and proof < _PROOF_BEFORE_SAMPLES * offer.work
        return Offer(offer.work, self.problem.known.interval.width if is_cheap else offer.expected_error, draw)

    def _gauge_and_values(self) -> Tasks[None]:
        """Each certificate starts as soon as what it needs is there."""
        outline, options = self.problem.outline, self.problem.options
        if _MOST_PAIRS * outline.free < outline.pairs <= outline.free**2 and not self.problem.by_name:
            return
        guess = _FIXED_WORK + _TABLE_WORK * self.problem.graph.n_factors
        finish = guess * max(outline.thickness, 1) * (outline.bits / max(outline.free, 1)) ** 3
        limit = math.inf if self.problem.by_name else guess * (_SURFACE_LAYOUT if outline.is_surface else 1.0)
        task = Task("setup", "lay out the matrices", _LAYOUT_SHARE * guess, self._lay_out, limit)
        context = yield replace(task, work_to_finish=finish) if outline.is_surface else task
        if context is None:
            return
        wanted = [entry for entry in CERTIFICATES if options.certify and options.certificate in ("auto", entry.name)]
        self._proofs += [
            TaskStream(WITH_OWN_GAUGE[name](context), is_preferred=True) for name, _ in wanted if name in WITH_OWN_GAUGE
        ]
        search = GaugeSearch(context)
        gauged = yield from search.opening()
        self._source = self._source or answers.Source(gauged)
        if context.evidence.passes:
            gauged = replace(gauged, trend=context.evidence.passes[-1].trend)
        if not context.is_warm_lattice:
            if not self.problem.for_marginals and (yield from rough_pass(context, gauged)):
                return
            self._trial = Trial(context, gauged, wanted, self._forecast(0.0))
            self._proofs += self._trial.streams
            gauged = yield from search.improved(gauged)
        self._proofs += [TaskStream(entry.passes(context, gauged)) for entry in wanted if self._awaits_gauge]
        self._awaits_gauge, proving = False, gauged
        while search.has_restart(gauged):
            gauged = yield from search.restarted(gauged)
            # In a much better gauge the certificates start again at once, and in a slightly better one at the end.
            is_much_better = gauged.log_mismatch < proving.log_mismatch - tuning.GOOD_MISMATCH
            if gauged is not proving and (is_much_better or not search.has_restart(gauged)):
                fresh = [TaskStream(entry.passes(context, gauged)) for entry in wanted]
                self._proofs, proving = fresh if is_much_better else self._proofs + fresh, gauged
        if not (yield from value_passes(context, gauged)):
            yield from value_passes(context, (yield from search.improved(gauged)))

    def _lay_out(self, limit: float) -> Context:
        """If it fails under a ``limit`` of its own, it is offered again at a higher price."""
        problem, is_last_try = self.problem, not self._fits(limit)
        if problem.options.rounding == "block" and self._trimmed.graph is problem.graph:
            self._trimmed = drop_light_states(self._trimmed, problem.tol, problem.budget)
        try:
            graph = self._trimmed.graph
            self._context = lay_out(graph, problem.options, problem.tol, problem.budget, problem.for_marginals, limit)
        except TooLargeError as error:
            if is_last_try:
                raise
            raise OutOfWorkError(limit) from error
        return self._context

    def _is_covered_by_proof(self, task: Task, proof: TaskStream | None) -> bool:
        """Whether a certificate gives as good a value, or is expected to end the call for little more work.

        One that is being tried before the search for a gauge counts too, since its success saves that search.
        """
        if any(stream.task and (stream.task.gives_value or self._belongs_to_trial(stream)) for stream in self._proofs):
            return True
        if task.purpose != "value" or proof is None or proof.task is None or proof.task.work_to_finish is None:
            return False
        finish = proof.task.work_to_finish
        return finish <= tuning.PROOF_BEFORE_VALUE * task.work and self._fits(finish)

    def _belongs_to_trial(self, stream: TaskStream) -> bool:
        return self._trial is not None and stream in self._trial.streams

    def _fits(self, work: float) -> bool:
        """The engine's only look at what the budget has left. It changes nothing until the call is near its end."""
        return work <= self.problem.budget.remaining

    def _work_to_prove(self) -> float | None:
        """The forecast of the most promising certificate, if any has one."""
        tasks = (stream.task for stream in self._proofs if stream.task)
        forecasts = [(task.risk * work, work) for task in tasks if (work := task.work_to_finish) is not None]
        return min(forecasts)[1] if forecasts else None

    def _forecast(self, work: float) -> float | None:
        """The further work to a proof on a plane lattice, for a task of the gauge search that takes ``work``."""
        context = self._context
        if context is None or not context.has_narrow_cuts or not self._awaits_gauge:
            return None
        probes = 0 if context.is_warm_lattice else 2 + len(context.evidence.passes)
        return work + (_PROOF_SWEEPS + _PROBE_SWEEPS * probes) * context.layout.work(round(tuning.SURFACE_RANK))

    def _order_of_proofs(self, stream: TaskStream) -> tuple[bool, bool, float]:
        """Near the end of the budget, a task that still fits goes before one that does not."""
        task = stream.task
        assert task is not None
        further = tuning.FURTHEST_FORECAST * task.work if task.work_to_finish is None else task.work_to_finish
        is_too_dear = not self._fits(task.least_work)
        return is_too_dear, not stream.is_preferred, task.risk * min(further, tuning.FURTHEST_FORECAST * task.work)

    def _step(self, stream: TaskStream, task: Task) -> Step:
        return Step(
            task.purpose,
            task.action,
            task.work,
            partial(self._run, stream, task),
            expected_width=task.expected_width,
            expected_error=task.expected_error,
            work_to_finish=task.work_to_finish,
            shrinks=self._fits(task.least_work),
        )

    def _run(self, stream: TaskStream, task: Task) -> Estimate | None:
        try:
            return self._run_task(stream, task)
        finally:
            if self._trial is not None:
                self._trial.end_slow_streams()

    def _run_task(self, stream: TaskStream, task: Task) -> Estimate | None:
        """Run a task, hand its result back to its stream, and return what it found about ln Z."""
        budget, start = self.problem.budget, self.problem.budget.used
        compiles = self._context is not None and self._context.compiles
        # The matrices are small: a second thread does more good on the opposite sweep.
        with blas_threads(1), compiled_loops(compiles):
            try:
                result = task.run(task.work if task.limit is None else task.limit)
            except BudgetError as error:
                stream.postpone(error.needed if isinstance(error, OutOfWorkError) else 0.0, budget.used - start)
                raise
            except NoProofError as error:
                stream.fail(error)
                return None
            except TooLargeError as error:
                self._stopped = str(error)
                stream.resume(None)
                return None
            found = result.found if isinstance(result, SecondOrderPass) else result
            finding = self._take(found) if isinstance(found, Pass) else found if isinstance(found, Estimate) else None
            if isinstance(found, Pass) and found.summary.certificate:
                self._end_weaker_proofs(stream, found)
                if self._trial is not None:
                    self._trial.note(stream, found.summary)
            stream.resume(result)
        return finding

    def _take(self, found: Pass) -> Estimate:
        """Add a pass to the evidence. Returns its interval, with the most reliable value of all the passes so far."""
        assert self._context is not None
        evidence, proved = self._context.evidence, found.summary.estimate.interval
        evidence.add(found.summary, self.problem.known.interval & proved)
        if evidence.verdict.chosen is evidence.passes[-1]:
            room, cuts = kept_bytes(self.problem.budget), found.gauged.matrices.n_blocks + 1
            whole = (sweep for sweep in dict.fromkeys(found.sweeps) if len(sweep.trains or ()) == cuts)
            stored_sweeps = tuple(sweep for sweep in whole if sweep.bytes <= room)
            self._source = answers.Source(
                replace(found.gauged, trend=found.summary.trend), stored_sweeps, found.summary
            )
        # Z = 0 is believed only where nothing was truncated, and nothing can have underflowed.
        is_zero = evidence.verdict.chosen is None and not found.summary.loss
        if is_zero and total_magnitude(self._context.graph) < _MOST_MAGNITUDE:
            return Estimate(-math.inf, *proved, error_estimate=0.0)
        return Estimate(evidence.verdict.log_z, *proved, error_estimate=evidence.verdict.error)

    def _end_weaker_proofs(self, stream: TaskStream, found: Pass) -> None:
        """Drop the certificates that cannot narrow the interval of this pass.

        If its width is the matrices' own error, that is all of them. If only its rank holds it back, it is those later
        in the table, since they pay more for the same rank. A certificate that is tried before the search for a gauge
        drops no others on that ground, since it may be ended before it reaches ``tol``.
        """
        summary = found.summary
        if summary.estimate.width <= _NEAR_FLOOR * summary.matrices_error:
            self._proofs, self._awaits_gauge = [], False
        elif summary.norms_are_tight and stream in self._proofs and not self._belongs_to_trial(stream):
            self._proofs, self._awaits_gauge = self._proofs[: self._proofs.index(stream) + 1], False
