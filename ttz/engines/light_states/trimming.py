"""Max-product messages, whose dual bound shows on a cold model that most states are negligible."""

import math

import numpy as np

from ttz.core.proof.floats import UNIT
from ttz.engines.light_states import tuning
from ttz.engines.light_states.proof.negligible import Shifts, less_shifts, state_bounds, without_negligible_states
from ttz.engines.protocol import Problem
from ttz.graph.costs import crude_work
from ttz.graph.local.convex import ConvexMessages, convex_setup
from ttz.graph.local.messages import sweep_work
from ttz.graph.proof.factor_graph import FactorGraph


class Trimming:
    """``graph`` is the problem's; or once ``next_work`` is infinite, perhaps one with far fewer states."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self.graph = problem, problem.graph
        self._messages: ConvexMessages | None = None
        self._checking = 3 * crude_work(self.graph)
        self._loss = min(max(tuning.TRIMMED_LOSS * problem.tol, UNIT), 0.1)
        self._slack = math.inf
        self.next_work = convex_setup(self.graph)[0] + 2 * sweep_work(self.graph) + self._checking

    def advance(self) -> None:
        """Double the sweeps. They go on while a tight bound would drop many more states, and the bound is falling."""
        graph, budget, self.next_work = self.graph, self._problem.budget, math.inf
        if self._messages is None:
            budget.spend(convex_setup(graph)[0])
        messages = self._messages = self._messages or ConvexMessages(graph)
        messages.run(budget, max(messages.sweeps // 2, 2), temperature=0.0, gap=-math.inf)
        budget.spend(self._checking)
        states, shifts = self._problem.states.of(graph), _with_the_rest(graph, messages.shifts())
        states.offer(messages.state(), "messages", budget)
        bounds = state_bounds(graph, shifts)
        if not np.isfinite(bounds.max()):
            return
        depth, slack = math.log(self._loss / len(bounds)), bounds.max() - states.log_weight
        hoped, kept = (np.count_nonzero(bounds >= top + depth) for top in (bounds.max(), states.log_weight))
        if hoped > tuning.MOST_KEPT * len(bounds):
            return
        is_falling = slack <= tuning.SLACK_KEPT * self._slack or messages.sweeps < tuning.PATIENT_SWEEPS
        if kept > tuning.NEAR_ENOUGH * hoped and is_falling and messages.sweeps < tuning.MOST_SWEEPS:
            self._slack, self.next_work = slack, max(messages.sweeps // 2, 2) * messages.work + self._checking
        elif states.best is not None and kept <= tuning.MOST_KEPT * len(bounds):
            budget.spend(self._checking)
            self.graph = without_negligible_states(graph, shifts, states.best, self._loss)


def _with_the_rest(graph: FactorGraph, shifts: list[list[np.ndarray]]) -> Shifts:
    """The shifts, with what the tables could still hand over shared out among their variables."""
    for group, own in zip(graph.groups, shifts, strict=True):
        arity = group.scopes.shape[1]
        for axis in range(arity if arity > 1 else 0):
            tops = less_shifts(group.tables, own).max(axis=tuple(a + 1 for a in range(arity) if a != axis))
            own[axis] = own[axis] + np.where(tops > -np.inf, tops, 0.0) / (arity - axis)
    return shifts
