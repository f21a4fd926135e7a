"""From the root of a contraction down to states: each step settles the variables that it summed out."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.contraction.proof.steps import Contraction, Legs, PairStep
from ttz.engines.contraction.proof.summation import SliceSum, Summation
from ttz.engines.contraction.proof.tensors import Tensor, Wide, contract
from ttz.engines.contraction.steering.plan import ContractionPlan
from ttz.engines.contraction.steering.watching import Keeper, Payer
from ttz.graph.distributions import choose
from ttz.graph.proof.states import finite_peak

_CHUNK = 2**18
_FEW_TERMS = 8
"""With more terms in a sum, states that agree on the step's result share one look at them."""

Rows = Callable[[np.ndarray, int], np.ndarray]


def descent_work(step: PairStep, count: int) -> float:
    """Nominal seconds to settle one step's variables in ``count`` states."""
    if step.k == 1:
        return 0.0
    each = prices.GATHER * (2 * len(step.legs) + 4 * step.k.bit_length()) + (step.k > _FEW_TERMS) * prices.SORT
    rows = min(count, step.size) if step.k > _FEW_TERMS else count
    return 40 * prices.CALL + count * each + rows * step.k * (2 * prices.GATHER + 4 * prices.FUNCTION)


def draw_states(plan: ContractionPlan, summation: Summation, count: int, budget: Budget) -> tuple[SliceSum, np.ndarray]:
    """The sum of all slices, and ``count`` independent states as columns, with a row for each network variable."""
    contraction, rng = summation.contraction, budget.rng
    states = np.zeros((len(contraction.network.states), count), dtype=np.int64)
    with Keeper(plan, budget) as keeper, Payer(plan, budget) as payer:
        totals = [summation.of_slice(k, keeper if plan.n_slices == 1 else payer) for k in range(plan.n_slices)]
        total = functools.reduce(SliceSum.__add__, totals)
        if not total.value:
            return total, states
        shares = np.array([part.scaled(total.exponent) for part in totals])
        chosen = rng.choice(len(totals), count, p=shares / shares.sum())
        for number in np.unique(chosen).tolist():
            if plan.n_slices > 1:
                summation.of_slice(number, keeper)
            own = states if plan.n_slices == 1 else states[:, chosen == number]
            live = summation.leaves(number)
            for k in keeper.backwards(live, functools.partial(contract, watcher=keeper)):
                step = plan.steps[k]
                keeper.pay(descent_work(step, own.shape[1]))
                settle(contraction, step, functools.partial(_log_terms, step, live), own, rng)
            if plan.n_slices > 1:
                for variable, state in contraction.sliced_states(number).items():
                    own[variable] = state
                states[:, chosen == number] = own
    return total, states


def settle(
    contraction: Contraction,
    step: PairStep,
    log_terms: Callable[[Rows], np.ndarray],
    states: np.ndarray,
    rng: np.random.Generator | None,
) -> None:
    """Fill in the rows of ``states`` that the step sums out, by drawing, or without ``rng`` by the largest term.

    ``log_terms(rows)`` gives the logs of the step's terms, from ``rows(array, t)``: the entries of an array shaped
    like operand ``t``, with a row for each state and a column for each term.
    """
    if step.k == 1:
        return
    inner = tuple(v for v in contraction.legs[step.large] if v not in step.legs)
    shape = [contraction.network.states[v] for v in inner]
    examples = kinds = np.arange(states.shape[1])
    if step.k > _FEW_TERMS or not step.legs:
        codes = np.ravel_multi_index(tuple(states[list(step.legs)]), step.shape) if step.legs else 0 * kinds
        _, examples, kinds = np.unique(codes, return_index=True, return_inverse=True)
    length = max(_CHUNK // step.k, 1)
    order = np.argsort(kinds // length, kind="stable")
    ends = np.searchsorted(kinds[order] // length, np.arange(1, math.ceil(len(examples) / length)))
    for start, columns in zip(range(0, len(examples), length), np.split(order, ends), strict=False):
        rows = functools.partial(_rows, contraction.legs, inner, states, examples[start : start + length])
        terms = choose(log_terms(rows), rng, kinds[columns] - start)
        for variable, chosen in zip(inner, np.unravel_index(terms, shape), strict=True):
            states[variable, columns] = chosen


def _rows(
    legs: list[Legs], inner: Legs, states: np.ndarray, columns: np.ndarray, array: np.ndarray, t: int
) -> np.ndarray:
    outer = [v for v in legs[t] if v not in inner]
    array = array.transpose([legs[t].index(v) for v in (*outer, *inner)])
    return array[tuple(states[v, columns] for v in outer)].reshape(len(columns) if outer else 1, -1)


def _log_terms(step: PairStep, tensors: dict[int, Tensor], rows: Rows) -> np.ndarray:
    """Exponents are added and levelled before the values join them, so that no size of theirs costs accuracy."""
    operands = [(tensors[t], t) for t in (step.large, step.small)]
    with np.errstate(divide="ignore"):
        logs = np.add(*(np.log(rows(tensor.values, t)) for tensor, t in operands))
    exponents = [rows(tensor.exponent, t) for tensor, t in operands if isinstance(tensor, Wide)]
    if exponents:
        exponent = np.where(logs > -np.inf, sum(exponents), -np.inf)
        logs += (exponent - finite_peak(exponent, 1)) * math.log(2)
    return logs
