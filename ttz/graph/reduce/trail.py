"""The way back from a simplified graph: to states of the original, and to its marginals."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.graph.distributions import choose, variable_marginals
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph
from ttz.graph.reduce.known import KnownStacks, KnownTables
from ttz.graph.reduce.proof.ledger import Purpose, Removal
from ttz.graph.reduce.proof.pruning import Pruned

_CHUNK = 2**20


@dataclass(frozen=True)
class _Stage:
    """One pass that took variables out, but renumbered no states."""

    before: FactorGraph
    after: FactorGraph
    removals: list[Removal]
    in_bulk: bool

    def belief_cost(self) -> tuple[float, float]:
        """The nominal seconds and bytes of undoing this stage for marginals."""
        parts = [logs for removal in self.removals for _, logs in removal.parts]
        stacks = [*parts, *(group.tables for group in self.before.groups + self.after.groups)]
        tables = sum(len(stack) for stack in stacks if stack.ndim > 2 or not self.in_bulk)
        entries = sum(stack.size for stack in stacks)
        each = 20 * prices.STEP if self.in_bulk else 7 * prices.CALL
        return each * tables + 10 * prices.GATHER * entries, 120.0 * tables + 16.0 * entries


class Trail:
    """What :func:`simplify` did, if it is given one of these.

    With ``maximise`` it keeps the largest log weight in place of ln Z. With ``marginals`` it keeps every scope
    within some table, which :meth:`restore_beliefs` needs.
    """

    def __init__(self, *, maximise: bool = False, marginals: bool = False) -> None:
        self.maximise, self.marginals = maximise, marginals
        self._steps: list[Pruned | _Stage] = []

    def copy(self) -> "Trail":
        """A trail that goes on from here, and leaves this one as it is."""
        longer = Trail(maximise=self.maximise, marginals=self.marginals)
        longer._steps = list(self._steps)
        return longer

    def pruned(self, pruned: Pruned) -> FactorGraph:
        """Note a pruning, and return its graph."""
        if pruned.graph is not pruned.original:
            self._steps.append(pruned)
        return pruned.graph

    def staged(
        self, graph: FactorGraph, run: Callable[[FactorGraph, Purpose], FactorGraph], in_bulk: bool
    ) -> FactorGraph:
        """Run one pass, note what it removed, and return its graph."""
        removals: list[Removal] = []
        after = run(graph, Purpose(self.maximise, self.marginals, removals))
        if after is not graph:
            self._steps.append(_Stage(graph, after, removals, in_bulk))
        return after

    def work(self, count: int) -> float:
        """Nominal seconds of :meth:`restore_states` for ``count`` states."""
        work = 0.0
        for step in self._steps:
            if isinstance(step, Pruned):
                work += 2 * prices.GATHER * count * step.graph.n_variables
                continue
            for variables, parts, _ in step.removals:
                each = 12 * prices.GATHER + parts[0][1].shape[-1] * (3 * prices.FUNCTION + len(parts) * prices.GATHER)
                work += 30 * prices.CALL + count * len(variables) * each
        return work

    def restore_states(self, states: np.ndarray, rng: np.random.Generator | None = None) -> None:
        """Turn allowed states of the simplified graph, one in each column, into states of the original, in place.

        Each removed variable is drawn given the others, or without ``rng`` gets its best state.
        """
        for step in reversed(self._steps):
            width = max(_CHUNK // max(len(states), 1), 1)
            if isinstance(step, Pruned):
                for start in range(0, states.shape[1], width):
                    states[:, start : start + width] = step.original_states(states[:, start : start + width].T).T
                continue
            gone = (step.before.cardinalities > 1) & (step.after.cardinalities == 1)
            for removal in step.removals:
                gone[removal.variables] = False
            if rng is not None:
                states[gone] = rng.integers(step.before.cardinalities[gone, None], size=(gone.sum(), states.shape[1]))
            for removal in reversed(step.removals):
                _restore(removal, states, rng)

    def restore_beliefs(self, beliefs: Beliefs, budget: Budget) -> Beliefs:
        """Turn marginals of the simplified graph into marginals of the original."""
        for step in reversed(self._steps):
            if isinstance(step, Pruned):
                beliefs = step.restore(beliefs)
                continue
            work, memory = step.belief_cost()
            budget.require("the way back from the simplified model to its marginals", work, memory)
            budget.spend(work)
            known = KnownStacks(step.before, step.after, beliefs) if step.in_bulk else KnownTables(step.after, beliefs)
            for removal in reversed(step.removals):
                known.extend(removal)
            groups = tuple(map(known.of, step.before.groups))
            beliefs = Beliefs(beliefs.estimate, variable_marginals(step.before, groups), groups)
        return beliefs


def _restore(removal: Removal, states: np.ndarray, rng: np.random.Generator | None) -> None:
    variables, size = removal.variables, removal.parts[0][1].shape[-1]
    rows, width = np.arange(len(variables))[:, None], max(_CHUNK // (len(variables) * size), 1)
    for start in range(0, states.shape[1], width):
        some = states[:, start : start + width]
        logs = np.zeros((len(variables), some.shape[1], size))
        for others, tables in removal.parts:
            logs += tables[(rows, *some[others.T])]
        some[variables] = choose(logs.reshape(-1, size), rng).reshape(len(variables), -1)
