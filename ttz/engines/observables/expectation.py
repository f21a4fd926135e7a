"""The mean of an observable, as the slope of ln Z when t times the observable is added to the log weight.

The slope is accurate to a share of the terms' range. That says nothing where large values are rare, so such terms are
found one by one instead, each as a ratio of two partition functions.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ttz.core.budget import BudgetError
from ttz.core.proof.estimate import Estimate
from ttz.core.proof.interval import ZERO_WEIGHT, Interval
from ttz.engines.observables.accuracy import noise, proving_step, rough_deviation
from ttz.engines.observables.proof.means import Triple, mean_interval
from ttz.engines.observables.proof.ratios import Row, table_mean, weighted, without
from ttz.engines.observables.proof.slopes import CurvePoint
from ttz.engines.observables.proof.tilts import Observable, tilted, value_range
from ttz.engines.solver import Solver, copy_cost
from ttz.models.checks import MAX_LOG_WEIGHT

_ROUGH = 1e-4
"""Where ln Z is no narrower than this, the method's marginals give a better value than its differences."""
_QUICK_WORK = 0.02
"""Where a run takes fewer nominal seconds, the marginals are found in any case, since they give more digits."""
_RESOLVED = 1e-4
"""Without ``tol``, a mean must be known to this share of the terms' mean size. Less would take more runs."""
_RATIOS_SHARE = 1 / 4
"""The runs for single terms may take this share of the budget that is left."""
_CORRELATED = 2.0
"""The first guess of the standard deviation is this many times that of independent terms."""
_ROUNDS = 3
"""The most pairs of runs for one slope."""


class Mean(NamedTuple):
    """``error`` is how far ``value`` may be off: the width, or a guess if the method proves nothing."""

    value: float
    interval: Interval
    converged: bool
    error: float = 0.0


def find_mean(observable: Observable, solver: Solver, tol: float | None, check: Callable[[Estimate], None]) -> Mean:
    """``tol`` is the wanted width, if there is one. ``check`` gets the first ln Z, and refuses a Z of 0."""
    host, budget, crude = observable.host, solver.budget, mean_interval(observable, [])
    spread, deviation = _spread_and_deviation(observable)
    if deviation < 1e-290:
        check(solver.aiming_at(1.0).log_z(host, 1.0))
        return Mean(_middle(observable), crude, tol is None or crude.width <= tol)
    if not solver.proves and solver.method.marginals is not None:
        value, _, estimate = _by_marginals(observable, solver, 1.0)
        check(estimate)
        return Mean(crude.clamp(value), crude, solver.met_aim(estimate))

    solver, start = solver.aiming_at(_wanted_width(tol, deviation, spread, host.n_variables)), budget.used
    centre = solver.log_z(host, 0.3)
    check(centre)
    cost, useful = budget.used - start, proving_step(max(centre.width, 1e-16), deviation, spread)[1] < spread
    direct = None
    if centre.width > _ROUGH:
        direct = _try_marginals(observable, solver, 0.4 if useful else 0.9)
    found = Mean(_middle(observable), crude, False, crude.width)
    if useful or direct is None:
        start = budget.used
        found = _by_differences(observable, solver, centre, tol, useful)
        cost = min(cost, (budget.used - start) / 2)
    size = max(_least_size(observable), abs(found.interval.clamp(0.0) - observable.constant) - found.error)
    if centre.width <= _ROUGH and (cost < _QUICK_WORK or found.error > _RESOLVED * size):
        direct = _try_marginals(observable, solver, 0.5)
    if direct is not None:
        found, size = found._replace(value=direct[0]), max(size, direct[1])
    wanted = _RESOLVED * size if tol is None else tol
    if found.error > wanted and centre.width <= _ROUGH:
        rows = _largest_tables(observable, wanted / found.error)
        if 0 < (2 * len(rows) + 2) * cost <= _RATIOS_SHARE * budget.remaining:
            finer, own_size = _by_ratios(observable, rows, solver, centre)
            value = finer.value if direct is None or finer.interval.clamp(found.value) != found.value else found.value
            both, size = found.interval & finer.interval, max(size, own_size)
            found = Mean(value, both, finer.converged, both.width)
    if tol is None:
        converged = found.converged and solver.met_aim(centre) and found.error <= max(_RESOLVED * size, 1e-290)
    else:
        converged = found.interval.width <= tol
    return found._replace(value=found.interval.clamp(found.value), converged=converged)


def _spread_and_deviation(observable: Observable) -> tuple[float, float]:
    """The width of the observable's range, and a first guess of its standard deviation."""
    stacks = list(observable.stacks.values())
    return value_range(stacks).width, _CORRELATED * rough_deviation(stacks)


def _middle(observable: Observable) -> float:
    return observable.constant + sum(value_range(list(observable.stacks.values()))) / 2


def _least_size(observable: Observable) -> float:
    """The least that the terms' absolute values add up to, in any state."""
    return abs(observable.constant) + value_range([np.abs(stack) for stack in observable.stacks.values()]).lower


def _wanted_width(tol: float | None, deviation: float, spread: float, variables: int) -> float:
    """The width to ask of ln Z. Without ``tol`` it is some way above what rounding allows a sweep."""
    if tol is None:
        return max(1e-9, 1e-11 * variables)
    share = min(tol / spread, 1.0)
    return min((share / 2) ** 1.5 / (2 * min(max(deviation / spread, 1e-6), 0.5)), _ROUGH / 2)


def _by_marginals(observable: Observable, solver: Solver, share: float) -> tuple[float, float, Estimate]:
    """The mean, the sum of the tables' mean absolute values, and the ln Z found on the way."""
    beliefs = solver.beliefs(observable.host, share)
    if beliefs.estimate.log_z == -math.inf:
        return observable.constant, 0.0, beliefs.estimate
    products = [beliefs.groups[g] * stack for g, stack in observable.stacks.items()]
    mean, size = sum(float(own.sum()) for own in products), sum(float(np.abs(own).sum()) for own in products)
    return observable.constant + mean, size, beliefs.estimate


def _try_marginals(observable: Observable, solver: Solver, share: float) -> tuple[float, float] | None:
    """The mean and the size of :func:`_by_marginals`, if the method has marginals and the budget covers them."""
    if solver.method.marginals is not None:
        with suppress(BudgetError):
            value, size, estimate = _by_marginals(observable, solver, share)
            return (value, size) if estimate.log_z > -math.inf else None
    return None


def _by_differences(observable: Observable, solver: Solver, centre: Estimate, tol: float | None, prove: bool) -> Mean:
    """The central difference. It has converged if the last runs met their aim.

    A pair of runs also shows the variance. If that or their width was misjudged, a better step gets another pair.
    """
    budget, (spread, deviation) = solver.budget, _spread_and_deviation(observable)
    triples: list[Triple] = []
    value, interval = _middle(observable), mean_interval(observable, triples)
    if deviation < 1e-290:
        return Mean(value, interval, True, interval.width)
    width = max(centre.width if prove else 0.0, noise(centre))
    # Large terms that cancel leave a narrow range, which would ask for a step that overflows them.
    longest = MAX_LOG_WEIGHT / max(float(np.abs(stack).max()) for stack in observable.stacks.values())
    met, guess, cost = False, math.inf, 2 * copy_cost(observable.host)[0]
    for _ in range(_ROUNDS):
        step, promised = proving_step(width, deviation, spread)
        step = min(step, longest)
        if not budget.affords(cost) and (triples or budget.used > budget.total):
            break
        if triples and not (prove and promised < interval.width / 2 and interval.width > (tol or 0.0)):
            break
        before = budget.used
        left, right = (solver.log_z(tilted(observable, t), share) for t, share in ((-step, 0.5), (step, 1.0)))
        cost, met = budget.used - before, solver.met_aim(left) and solver.met_aim(right)
        points = (CurvePoint(t, found.interval) for t, found in ((-step, left), (0.0, centre), (step, right)))
        triples.append(tuple(points))  # type: ignore[arg-type]
        interval = mean_interval(observable, triples)
        if not math.isfinite(left.log_z + right.log_z):
            break
        value, guess = observable.constant + (right.log_z - left.log_z) / (2 * step), promised
        width = max(left.width, right.width, noise(centre))
        deviation = math.sqrt(max(left.log_z + right.log_z - 2 * centre.log_z, noise(centre))) / step
    return Mean(value, interval, met, interval.width if solver.proves else guess)


def _largest_tables(observable: Observable, share: float) -> list[Row]:
    """The fewest tables that leave the others well under ``share`` of the observable's range."""
    rows = [(g, r) for g, stack in observable.stacks.items() for r in range(len(stack))]
    ranges = np.concatenate([np.ptp(stack.reshape(len(stack), -1), axis=1) for stack in observable.stacks.values()])
    order = np.argsort(ranges, kind="stable")
    return [rows[k] for k in order[np.cumsum(ranges[order]) > share * ranges.sum() / 10]]


def _by_ratios(observable: Observable, rows: list[Row], solver: Solver, centre: Estimate) -> tuple[Mean, float]:
    """The mean, with these tables taken one by one and the rest by differences; and those tables' mean size."""
    solver = solver.aiming_at(min(getattr(solver.options, "tol", _ROUGH), max(10 * centre.width, 1e-9)))
    intervals, values, met = [], [], True
    for done, (g, r) in enumerate(rows):
        parts = {1: ZERO_WEIGHT, -1: ZERO_WEIGHT}
        for sign in parts:
            if (top := float((sign * observable.stacks[g][r]).max())) > 0:
                found = solver.log_z(weighted(observable, (g, r), sign), 1 / (2 * (len(rows) - done) + 2))
                parts[sign], met = found.interval, met and solver.met_aim(found)
                values.append(sign * math.exp(min(found.log_z - centre.log_z, math.log(top))))
        intervals.append(table_mean(parts[1], parts[-1], centre.interval))
    rest = _by_differences(without(observable, rows), solver, centre, None, True)
    interval = Interval.sum([rest.interval, *intervals])
    mean = Mean(math.fsum([rest.value, *values]), interval, met and rest.converged, interval.width)
    return mean, math.fsum(map(abs, values))
