"""The linear programme: each edge is cut by a share from 0 to 1, within the cycle inequalities found so far."""

import math

import numpy as np
import scipy.optimize
import scipy.sparse

from ttz.core import prices
from ttz.core.budget import Budget, BudgetError
from ttz.engines.best_state.proof.cycles import Cycles
from ttz.graph.paths import with_short_indices


class Relaxation:
    """``cut`` has the shares of least total cost, and ``weights`` the multiplier of each of the ``cycles``.

    A cycle's inequality says that the distances of its edges' shares from their marks add up to at least 1.

    ``fill`` guesses how dense the solver's factors get, from the part of the shares that are fractional and the
    ``thickness`` of the graph's outline. It is under 1 in the plane, and 10 or more on most cubic lattices.
    """

    def __init__(self, costs: np.ndarray, thickness: float, budget: Budget) -> None:
        self.cut, self.weights = 1.0 * (costs < 0), np.zeros(0)
        self._thickness, self.fill = thickness, 0.0
        self.cycles = Cycles(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, bool))
        self._budget, self._keys = budget, budget.rng.integers(2**63, size=2 * len(costs), dtype=np.uint64)

    def solve(self, costs: np.ndarray, numbers: np.ndarray, sides: np.ndarray) -> None:
        """Add cycles, as :func:`violated_cycles` lists them. If the budget ends first, all stays as it was."""
        budget, cycles = self._budget, self._with(numbers, sides)
        bounds = np.bincount(cycles.numbers, cycles.marks) - 1
        entries = 2.0 * cycles.marks - 1, (cycles.numbers, cycles.edges)
        rows = with_short_indices(scipy.sparse.csr_array(entries, shape=(len(bounds), len(costs))))
        budget.require("the linear programme", _setup_work(rows), 1000.0 * sum(rows.shape) + 200.0 * rows.nnz)
        pivots = int(min(budget.remaining / self._pivot_work(rows), 2**30))
        limit = {"time_limit": budget.remaining} if budget.timed else {"maxiter": pivots}
        found = scipy.optimize.linprog(
            costs, rows, bounds, bounds=(0, 1), method="highs-ds", options={"presolve": False, **limit}
        )
        if found.success:
            self.fill = max(self.fill, float(np.mean(np.abs(found.x - 0.5) < 0.49)) * self._thickness**2)
        budget.spend(_setup_work(rows) + found.nit * self._pivot_work(rows))
        if not found.success:
            raise BudgetError(f"the linear programme was not solved: {found.message}")
        self.cycles, self.cut, self.weights = cycles, found.x.clip(0, 1), np.maximum(-found.ineqlin.marginals, 0)

    def _pivot_work(self, rows: scipy.sparse.csr_array) -> float:
        """One iteration of the simplex method."""
        return 12 * prices.GATHER * math.sqrt(rows.nnz) * (1 + self.fill)

    def _with(self, numbers: np.ndarray, sides: np.ndarray) -> Cycles:
        """The cycles so far and the new ones. Those that were found from several vertices have one sum of keys."""
        sums = np.add.reduceat(self._keys[sides], np.flatnonzero(np.diff(numbers, prepend=-1)))
        kept = np.isin(numbers, np.unique(sums, return_index=True)[1])
        numbers = len(self.weights) + np.unique(numbers[kept], return_inverse=True)[1]
        return Cycles(*map(np.append, self.cycles, (numbers, sides[kept] // 2, sides[kept] % 2 == 1)))


def _setup_work(rows: scipy.sparse.csr_array) -> float:
    return 1000 * prices.CALL + 15 * prices.STEP * sum(rows.shape) + 2 * prices.SORT * rows.nnz
