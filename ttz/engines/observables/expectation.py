"""The mean of an observable: ln Z at no tilt, then a step to either side that suits the width that came out."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ttz.core.budget import BudgetError
from ttz.core.proof.estimate import Estimate
from ttz.core.proof.floats import down, up
from ttz.core.proof.interval import Interval
from ttz.engines.observables.proof.means import Triple, mean_interval
from ttz.engines.observables.proof.slopes import CurvePoint
from ttz.engines.observables.proof.tilts import Observable, tilted, value_range
from ttz.engines.observables.solves import Solves, copy_cost, noise, proving_step, rough_deviation
from ttz.models.checks import MAX_LOG_WEIGHT

_ROUGH = 1e-4
"""Where ln Z is no narrower than this, the method's marginals give a better value than its differences."""
_CORRELATED = 2.0
"""The first guess of the standard deviation is this many times that of independent terms."""
_ROUNDS = 3


class Mean(NamedTuple):
    value: float
    interval: Interval
    converged: bool


def find_mean(observable: Observable, solves: Solves, tol: float | None, check: Callable[[Estimate], None]) -> Mean:
    """``tol`` is the wanted width, if there is one. ``check`` gets the first ln Z, and refuses a Z of 0."""
    host, stacks = observable.host, list(observable.stacks.values())
    values, crude = value_range(stacks), mean_interval(observable, [])
    spread, deviation = values.width, _CORRELATED * rough_deviation(stacks)
    if deviation < 1e-290:
        check(solves.aiming_at(1.0).log_z(host, 1.0))
        return Mean(observable.constant + (values.lower + values.upper) / 2, crude, tol is None or crude.width <= tol)
    if not solves.proves and solves.method.marginals is not None:
        value, estimate = _by_marginals(observable, solves, 1.0)
        check(estimate)
        return Mean(crude.clamp(value), crude, solves.met_aim(estimate))

    solves = solves.aiming_at(_wanted_width(tol, deviation, spread, host.n_variables))
    centre = solves.log_z(host, 0.3)
    check(centre)
    useful = proving_step(max(centre.width, 1e-16), deviation, spread)[1] < spread
    found = None
    if centre.width > _ROUGH and solves.method.marginals is not None:
        with suppress(BudgetError):
            value, estimate = _by_marginals(observable, solves, 0.4 if useful else 0.9)
            found = value if estimate.log_z > -math.inf else None
    interval, met = crude, False
    if useful or found is None:
        value, interval, met = _by_differences(observable, solves, centre, deviation, tol, useful)
        found = value if found is None else found
    converged = interval.width <= tol if tol is not None else met and solves.met_aim(centre)
    attainable = Interval(observable.constant + up(values.lower), observable.constant + down(values.upper))
    return Mean(interval.clamp(attainable.clamp(found)), interval, converged)


def _wanted_width(tol: float | None, deviation: float, spread: float, variables: int) -> float:
    """The width to ask of ln Z. Without ``tol`` it is some way above what rounding allows a sweep."""
    if tol is None:
        return max(1e-9, 1e-11 * variables)
    share = min(tol / spread, 1.0)
    return min((share / 2) ** 1.5 / (2 * min(max(deviation / spread, 1e-6), 0.5)), _ROUGH / 2)


def _by_marginals(observable: Observable, solves: Solves, share: float) -> tuple[float, Estimate]:
    beliefs = solves.beliefs(observable.host, share)
    if beliefs.estimate.log_z == -math.inf:
        return observable.constant, beliefs.estimate
    mean = sum(float((beliefs.groups[g] * stack).sum()) for g, stack in observable.stacks.items())
    return observable.constant + mean, beliefs.estimate


def _by_differences(
    observable: Observable, solves: Solves, centre: Estimate, deviation: float, tol: float | None, prove: bool
) -> tuple[float, Interval, bool]:
    """The central difference, the interval, and whether the last runs met their aim.

    A pair of runs also shows the variance. If that or their width was misjudged, a better step gets another pair.
    """
    budget, values = solves.budget, value_range(list(observable.stacks.values()))
    width = max(centre.width if prove else 0.0, noise(centre))
    # Large terms that cancel leave a narrow range, which would ask for a step that overflows them.
    longest = MAX_LOG_WEIGHT / max(float(np.abs(stack).max()) for stack in observable.stacks.values())
    triples: list[Triple] = []
    value, met, cost = (values.lower + values.upper) / 2, False, 2 * copy_cost(observable.host)[0]
    interval = mean_interval(observable, triples)
    for _ in range(_ROUNDS):
        step, promised = proving_step(width, deviation, values.width)
        step = min(step, longest)
        if not budget.affords(cost) and (triples or budget.used > budget.total):
            break
        if triples and not (prove and promised < interval.width / 2 and interval.width > (tol or 0.0)):
            break
        before = budget.used
        left, right = (solves.log_z(tilted(observable, t), share) for t, share in ((-step, 0.5), (step, 1.0)))
        cost, met = budget.used - before, solves.met_aim(left) and solves.met_aim(right)
        points = (CurvePoint(t, found.interval) for t, found in ((-step, left), (0.0, centre), (step, right)))
        triples.append(tuple(points))  # type: ignore[arg-type]
        interval = mean_interval(observable, triples)
        if not math.isfinite(left.log_z + right.log_z):
            break
        value = (right.log_z - left.log_z) / (2 * step)
        width = max(left.width, right.width, noise(centre))
        deviation = math.sqrt(max(left.log_z + right.log_z - 2 * centre.log_z, noise(centre))) / step
    return observable.constant + value, interval, met
