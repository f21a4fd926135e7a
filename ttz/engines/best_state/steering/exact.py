"""The best state by contraction."""

import functools
import math
from dataclasses import replace

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.best_state.proof.max_product import Maximisation, max_step
from ttz.engines.contraction.proof.steps import PairStep
from ttz.engines.contraction.steering.costs import StepPrices
from ttz.engines.contraction.steering.descent import Rows, settle
from ttz.engines.contraction.steering.plan import ContractionPlan, WayBack
from ttz.engines.contraction.steering.planning import require_affordable
from ttz.engines.contraction.steering.search import plan_for, rough_work
from ttz.engines.contraction.steering.watching import Keeper
from ttz.graph.proof.factor_graph import FactorGraph

MAX_PRICES = StepPrices(25 * prices.CALL, 6 * prices.ENTRY, 2 * prices.ENTRY)
"""No BLAS does these products. A step's price includes its share of the way back."""
_SEARCH_GAIN = 1e4
"""A search is not expected to beat a plain order by more than this factor."""


def exact_best(graph: FactorGraph, budget: Budget) -> tuple[np.ndarray, float]:
    """The best state, and a bound just above its log weight. Raises ``BudgetError`` if that costs too much."""
    state = np.zeros(graph.n_variables, dtype=np.int64)
    if not graph.groups:
        return state, 0.0
    if rough_work(graph, budget) > _SEARCH_GAIN * budget.remaining:
        plan = ContractionPlan(math.inf, 0.0, 0.0)
    else:
        plan = plan_for(graph, budget, WayBack(budget.memory, environments=False), MAX_PRICES)
    again = 1 + 1 / plan.n_slices if plan.n_slices > 1 else 1  # the best slice is contracted twice
    require_affordable(replace(plan, work=again * plan.work), budget, None)
    assert plan.contraction is not None
    contraction, maximisation = plan.contraction, Maximisation(graph, plan.contraction)
    states = np.zeros((len(contraction.network.states), 1), dtype=np.int64)
    with Keeper(plan, budget, MAX_PRICES) as keeper:

        def redo(step: PairStep, large: np.ndarray, small: np.ndarray) -> np.ndarray:
            keeper.starting(step)
            return max_step(step, large, small)[0]

        upper, number = maximisation.of_all(keeper.starting, keeper.made)
        if number < plan.n_slices - 1:
            maximisation.of_slice(number, keeper.starting, keeper.made)
        live = maximisation.leaves(number)
        for k in keeper.backwards(live, redo):
            settle(contraction, plan.steps[k], functools.partial(_terms, plan.steps[k], live), states, None)
    for variable, fixed in contraction.sliced_states(number).items():
        states[variable] = fixed
    state[contraction.network.variables] = states[:, 0]
    return state, upper


def _terms(step: PairStep, tensors: dict[int, np.ndarray], rows: Rows) -> np.ndarray:
    return rows(tensors[step.large], step.large) + rows(tensors[step.small], step.small)
