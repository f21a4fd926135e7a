"""The engines that find the best state outright, where the graph suits them."""

from collections.abc import Iterator
from functools import cached_property

from ttz.core.proof.estimate import Estimate
from ttz.engines.best_state.proof.dual import dual_bound
from ttz.engines.best_state.steering import tuning
from ttz.engines.best_state.steering.bounds import dual_work
from ttz.engines.best_state.steering.cut import checking_work, has_binary_pairs, minimum_cut
from ttz.engines.best_state.steering.engine import Form, Maximiser
from ttz.engines.best_state.steering.exact import exact_best
from ttz.engines.contraction.steering.guess import guess_from_cut
from ttz.engines.protocol import Step
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import simplify


class MinimumCut(Maximiser):
    """It is tried on the given graph, and again on each simpler one that has only binary pairs."""

    source = "minimum cut"
    _tried: FactorGraph | None = None

    def steps(self) -> Iterator[Step]:
        form = self.given if self._tried is None and has_binary_pairs(self.graph) else self.simplest
        if form.graph is not self._tried and has_binary_pairs(form.graph):
            work = checking_work(form.graph)
            action = "a maximum flow, unless a cycle is frustrated"
            yield Step("proof", action, work, lambda: self._run(form), work_to_finish=work)

    def _run(self, form: Form) -> Estimate | None:
        self._tried, budget, trail = form.graph, self.budget, form.trail.copy()
        merged = Form(simplify(form.graph, budget, trail, passes=0), trail)  # tables on one pair may offset each other
        checking = dual_work(merged.graph)
        with budget.at_most(max(budget.remaining - checking, 0.0)):
            cut = minimum_cut(merged.graph, self.problem.tol / 2, budget)
        if cut is None:
            return None
        budget.spend(checking)
        self.prove(merged, dual_bound(merged.graph, cut.shifts))
        self.offer(merged, cut.state)
        return self.finding()


class MaxContraction(Maximiser):
    """It simplifies the graph for all engines, and then tries to contract it within more and more work."""

    source = "contraction"
    _tries, _was_last_try = 0, False

    @cached_property
    def _guess(self) -> float:
        return tuning.MAX_OVER_SUM * guess_from_cut(self.graph, self.problem.outline)

    def steps(self) -> Iterator[Step]:
        simplification = self.problem.simplification
        if simplification.next_work is not None:
            work = simplification.next_work
            forecast = 2 * work + self._guess if self._guess < tuning.FIRST_CONTRACTION else None
            yield Step("setup", "simplify", work, self._simplify, work_to_finish=forecast, shrinks=True)
        elif not self._was_last_try:
            work = tuning.FIRST_CONTRACTION * tuning.CONTRACTION_GROWTH**self._tries
            price = work if self._tries else min(work, checking_work(simplification.graph) + self._guess)
            action = f"contract, if that takes under {work:.2g} s"
            yield Step("proof", action, price, lambda: self._contract(work), exact=True, shrinks=True)

    def _simplify(self) -> None:
        self.problem.simplification.advance(self.budget)

    def _contract(self, work: float) -> Estimate:
        self._tries, self._was_last_try = self._tries + 1, work >= self.budget.remaining
        form = self.simplest
        with self.budget.at_most(work):
            state, upper = exact_best(form.graph, self.budget)
        self.prove(form, upper)
        self.offer(form, state)
        return self.finding()
