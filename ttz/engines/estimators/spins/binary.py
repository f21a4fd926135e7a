"""Run a method for spin models on positive binary tables: states 0 and 1 become spins -1 and +1."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import scipy.sparse

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate
from ttz.engines.estimators.iterative import StartOptions
from ttz.engines.estimators.moments.expansion import expand, expansion_cost
from ttz.engines.estimators.refusals import without_zeros
from ttz.engines.estimators.spins.solution import Solution, Solver, marginals_cost
from ttz.engines.method import Method
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph
from ttz.models.spin import MAX_MAGNITUDE, SpinModel


class BinarySpins:
    """The ``model`` on the ``free`` variables of a pruned graph; its log weight is the graph's less ``constant``."""

    def __init__(self, graph: FactorGraph, method: str, budget: Budget) -> None:
        self.pruned = without_zeros(graph, method, budget)
        sizes = self.pruned.graph.cardinalities
        if sizes.max(initial=0) > 2:
            raise ValueError(
                f"method {method!r} needs spins, but variable {sizes.argmax()} has {sizes.max()} states, and only "
                f"binary tables convert. Write the model as a ttz.SpinModel, or use the default method."
            )
        job = f"writing the tables as spins for method {method!r}"
        work, memory = expansion_cost(self.pruned.graph.groups)
        budget.require(job, work, memory)
        expansion = expand(sizes, self.pruned.graph.groups)
        budget.spend(work)
        pairs = sum(len(level.keys) for level in expansion.levels[1:2])
        members = sum(
            (4 + level.keys.shape[1]) * np.count_nonzero(level.coefficients) for level in expansion.levels[2:]
        )
        work = 2 * pairs * prices.SORT + 6 * members * prices.STEP
        budget.require(job, work, memory / 2 + 120 * pairs + 100 * members)
        budget.spend(work)
        self.constant = expansion.constant + self.pruned.graph.constant
        self.free = np.flatnonzero(sizes == 2)
        n, spin_of_row = len(self.free), np.repeat(np.cumsum(sizes == 2) - 1, sizes)
        h, J = np.zeros(n), scipy.sparse.csr_array((n, n))
        terms: dict[tuple[int, ...], float] = {}
        for order, level in enumerate(expansion.levels, start=1):
            # The Helmert function of two states is (1, -1), which is minus the spin.
            scopes, coefficients = spin_of_row[level.keys], (-1) ** order * level.coefficients
            if np.abs(coefficients).max() > MAX_MAGNITUDE:
                raise ValueError(
                    f"method {method!r} takes log weights up to {MAX_MAGNITUDE:g}; the default method takes more."
                )
            if order == 1:
                h[scopes[:, 0]] = coefficients
            elif order == 2:
                J = scipy.sparse.csr_array((coefficients, tuple(scopes.T)), shape=(n, n))
            else:
                present = coefficients != 0
                terms.update(zip(map(tuple, scopes[present].tolist()), coefficients[present].tolist(), strict=True))
        self.model = SpinModel(h, J + J.T, terms=terms)

    def estimate(self, solution: Solution) -> Estimate:
        return solution.estimate.shifted(self.constant)

    def beliefs(self, solution: Solution) -> Beliefs:
        variables, groups = solution.marginals(self.model, self.pruned.graph)
        return self.pruned.restore(Beliefs(self.estimate(solution), variables, groups))


@contextmanager
def _leaving_room(graph: FactorGraph, budget: Budget) -> Iterator[None]:
    """Within the block, the budget lacks what the factors' marginals will take."""
    work, memory = marginals_cost(graph)
    budget.require("finding the factors' marginals", work, memory)
    with budget.at_most(budget.remaining - work):
        yield
    budget.spend(work)


def spin_method(name: str, solver: Solver, domains: tuple[str, ...]) -> Method:
    """The method that runs ``solver`` on spin models of these domains, and on tables that convert."""

    def solve(graph: FactorGraph, options: StartOptions, budget: Budget) -> Estimate:
        spins = BinarySpins(graph, name, budget)
        return spins.estimate(solver(spins.model, options, budget))

    def marginals(graph: FactorGraph, options: StartOptions, budget: Budget) -> Beliefs:
        with _leaving_room(graph, budget):
            spins = BinarySpins(graph, name, budget)
            solution = solver(spins.model, options, budget)
        return spins.beliefs(solution)

    def spin_marginals(model: SpinModel, graph: FactorGraph, options: StartOptions, budget: Budget) -> Beliefs:
        with _leaving_room(graph, budget):
            solution = solver(model, options, budget)
        return Beliefs(solution.estimate, *solution.marginals(model, graph))

    return Method(name, StartOptions, solve, marginals, lambda *call: solver(*call).estimate, domains, spin_marginals)
