"""``method="planar"``: recognise the model, embed it, and enclose its Pfaffians at rising precision."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ttz.core.options import IntervalOptions
from ttz.core.proof.checks import NoProofError, check
from ttz.core.proof.estimate import Estimate
from ttz.core.proof.floats import SLACK
from ttz.core.proof.interval import Interval
from ttz.engines.planar import tuning
from ttz.engines.planar.proof.networks import Dimers, Reading
from ttz.engines.planar.steering import costs
from ttz.engines.planar.steering.marginals import beliefs_of
from ttz.engines.planar.steering.recognise import OutOfTestsError, is_binary, most_tests, part_labels, read, rotation_of
from ttz.engines.protocol import Engine, Offer, Problem, Step
from ttz.engines.scheduler.questions import method_of
from ttz.graph.proof.factor_graph import Beliefs

if TYPE_CHECKING:
    from ttz.engines.planar.steering.part import Part


class PlanarEngine(Engine):
    """Ising models without fields in the plane or on the torus, and dimers in the plane."""

    options = IntervalOptions

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._next: Callable[[], Step] | None = self._reading_step
        if not (problem.by_name or is_binary(problem.graph)):
            self._next = None
        self._reading: Reading
        self._labels: np.ndarray
        self._tests = math.inf if problem.by_name else tuning.FIRST_TESTS
        self._parts: list[Part] = []
        self._details: dict[str, Any] = {}
        self._offer: Offer[Beliefs] | None = None

    def steps(self) -> Iterator[Step]:
        if self._next is not None:
            yield self._next()

    @property
    def held(self) -> float:
        return sum(costs.held(part.pfaffians.size) for part in self._parts)

    def details(self) -> dict[str, Any]:
        return self._details

    def marginals(self) -> Offer[Beliefs] | None:
        """They are found along with the Pfaffians."""
        return self._offer

    def _guarded(self, run: Callable[[], Estimate | None]) -> Callable[[], Estimate | None]:
        """The step ``run``, after which the engine stops unless ``run`` names its next step."""

        def guarded() -> Estimate | None:
            self._next = None
            try:
                return run()
            except NoProofError as reason:
                if self.problem.by_name:
                    raise ValueError(
                        f"method='planar' does not cover this model: {reason}. It takes Ising models in the plane or "
                        "on the torus with fields on one face at most, and dimers in the plane. Use method='auto'."
                    ) from None
                self._details["refused"] = str(reason)
                return None

        return guarded

    def _reading_step(self) -> Step:
        graph = self.problem.graph
        entries = sum(group.tables.size for group in graph.groups)
        work = costs.reading(entries, graph.n_factors)

        def run() -> None:
            costs.charge(self.problem.budget, work)
            self._reading = read(graph, self.problem.tol, self.problem.by_name, self.problem.for_marginals)
            self._next = self._embedding_step

        forecast = max(work + costs.whole_run(graph.n_factors), 0 if "planar" in graph.plans else tuning.LOADING_WORK)
        action = "look for couplings without fields, or dimers"
        return Step("setup", action, work, self._guarded(run), costs.reading_memory(entries), work_to_finish=forecast)

    def _embedding_step(self) -> Step:
        n_edges = len(self._reading.network.ends)
        work, memory = costs.planarity(n_edges) + costs.layout(n_edges), costs.layout_memory(n_edges)
        if self._recalled() is not None:
            work = costs.orientation(n_edges)
        run = self._guarded(self._embed)
        return Step("setup", "embed and order the graph", work, run, memory, work_to_finish=costs.whole_run(n_edges))

    def _longer_search_step(self) -> Step:
        """It has no forecast, since the graph may well have no embedding."""
        network = self._reading.network
        work = min(self._tests, most_tests(network)) * costs.planarity(len(network.ends))
        memory = costs.layout_memory(len(network.ends))
        return Step("setup", "search longer for an embedding on the torus", work, self._guarded(self._embed), memory)

    def _recalled(self) -> list[Any] | None:
        """The layouts of the last graph with these plans, if its network had the same edges."""
        network = self._reading.network
        kind, ends, layouts = self.problem.graph.plans.get("planar", (None, None, None))
        return layouts if kind is type(network) and np.array_equal(ends, network.ends) else None

    def _embed(self) -> Estimate | None:
        problem, network = self.problem, self._reading.network
        self._labels = part_labels(network)
        networks, layouts = network.parts(self._labels), self._recalled()
        tests = min(self._tests, most_tests(network))
        try:
            rotations = [rotation_of(part, problem.budget, problem.by_name, tests) for part in networks if not layouts]
        except OutOfTestsError:
            if tests == most_tests(network):
                raise
            self._tests, self._next = tuning.TESTS_GROWTH * tests, self._longer_search_step
            return None

        # FLINT is loaded only now, for a model that is known to need it.
        from ttz.engines.planar.proof.kasteleyn import evident_zero
        from ttz.engines.planar.steering.part import Part, lay_out, pfaffians_of

        if networks and (zero := evident_zero(network)).upper == -math.inf:
            return self._finding(Estimate(-math.inf, *zero))
        if layouts is None:
            found = [lay_out(*pair, problem.budget) for pair in zip(networks, rotations, strict=True)]
            problem.graph.plans["planar"] = type(network), network.ends, [layout for _, layout in found]
        else:
            costs.charge(problem.budget, costs.orientation(len(network.ends)))
            found = [(pfaffians_of(part, own.proposals), own) for part, own in zip(networks, layouts, strict=True)]
        spare = max(problem.tol / SLACK - 2 * (self._reading.error + problem.graph.error), problem.tol / 8)
        for part, (pfaffians, layout) in zip(networks, found, strict=True):
            goal = spare * len(part.ends) / len(network.ends)
            self._parts.append(Part(part, pfaffians, layout.orders, goal, problem.budget, problem.for_marginals))
        self._details["model"] = "dimers" if isinstance(network, Dimers) else "ising"
        self._details["surface"] = "torus" if any(len(p.pfaffians.signs) > 1 for p in self._parts) else "plane"
        self._next = self._proof_step
        return None

    def _proof_step(self) -> Step:
        parts = [part for part in self._parts if not part.is_done]
        bits = max((part.numbers.bits for part in parts), default=53)
        work, memory = sum(part.work for part in parts), max((part.memory for part in parts), default=0.0)

        def run() -> Estimate | None:
            for part in parts:
                part.solve()
            self._details["bits"] = max(bits, self._details.get("bits", 0))
            if not all(part.is_done for part in parts):
                self._next = self._proof_step
            return self._finding(self._estimate())

        action = "Pfaffians in float64" if bits == 53 else f"Pfaffians with {bits} bits"
        width = max([self.problem.tol, *(part.expected_width for part in parts)])
        step = Step("proof", action, work, self._guarded(run), memory, expected_width=width, work_to_finish=work)
        return replace(step, expected_error=width) if self.problem.for_marginals else step

    def _estimate(self) -> Estimate:
        lower, upper = found = Interval.sum(part.interval for part in self._parts)
        is_value = math.isfinite(lower + upper)
        own = Estimate((lower + upper) / 2 if is_value else found.clamp(0.0), lower, upper)
        estimate = self.problem.graph.lift(own.shifted(self._reading.constant, self._reading.error))
        if is_value and math.isfinite(estimate.log_z):
            return replace(estimate, error_estimate=tuning.ERROR_SHARE * estimate.width + math.ulp(estimate.log_z))
        return estimate

    def _finding(self, estimate: Estimate) -> Estimate | None:
        """Put the marginals on offer, if they are wanted. While they are poor, no interval may end the call."""
        problem = self.problem
        if not problem.for_marginals:
            return estimate
        errors = [part.frustration.error for part in self._parts]
        error = self._details["marginal_error"] = max([estimate.width, *errors])
        if error < tuning.MOST_MARGINAL_ERROR:
            self._offer = Offer(0.0, error, lambda: self._beliefs(estimate))
        check(self._offer is not None or self._next is not None, "it is too cold for marginals in float64")
        return estimate if error <= problem.tol else None

    def _beliefs(self, estimate: Estimate) -> Beliefs:
        network = self._reading.network
        chances = np.zeros(len(network.ends))
        if self._parts:
            by_part = np.argsort(self._labels[network.ends[:, 0]], kind="stable")
            chances[by_part] = np.concatenate([part.frustration.chances for part in self._parts])
        return beliefs_of(self.problem.graph, network.values, chances, estimate)


METHOD = method_of("planar", PlanarEngine)
