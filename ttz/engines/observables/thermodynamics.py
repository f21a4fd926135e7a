"""ln Z over a range of beta, with its slope and curvature at each from four more runs close by."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ttz.core.proof.estimate import Estimate
from ttz.core.proof.interval import Interval
from ttz.engines.observables.accuracy import noise, proving_step, rough_deviation
from ttz.engines.observables.differences import FARTHEST, Derivatives, NoisyValue, derivatives
from ttz.engines.observables.proof.means import Triple
from ttz.engines.observables.proof.slopes import CurvePoint
from ttz.engines.observables.proof.temperatures import Centred
from ttz.engines.observables.proof.tilts import scaled
from ttz.engines.solver import Solver, copy_cost
from ttz.graph.proof.bounds import simple_bounds
from ttz.graph.proof.factor_graph import FactorGraph

_CENTRE_SHARE = 0.45
"""The share of the budget for ln Z at the betas themselves. The rest is for the runs beside them."""
_BOUNDS_SHARE = 1 / 8
"""The energy's bounds get runs of their own if those take at most this share of what is left."""
_TRIES = 3
"""The most steps that are tried for the differences at one beta."""
_SETTLED_SHARE, _SETTLED_ERROR = 1e-3, 1e-6
"""A heat capacity has converged if its estimated error is below that share of it, or below that figure."""


class Thermal(NamedTuple):
    """The answer at one beta."""

    log_z: float
    log_z_bounds: Interval
    energy: float
    energy_bounds: Interval
    entropy: float
    entropy_bounds: Interval
    heat_capacity: float
    heat_capacity_error: float
    converged: bool


@dataclass
class _Temperature:
    """What is known at one beta. The slope and curvature in ``found`` are the log weight's mean and variance."""

    beta: float
    centre: Estimate
    work: float = 0.0
    solved: bool = False
    found: Derivatives | None = None
    triples: list[Triple] = field(default_factory=list)

    @property
    def point(self) -> CurvePoint:
        return CurvePoint(self.beta, self.centre.interval)


class Curve:
    """``nearby(centre)`` says how to run beside a centre, where the value must be fine but needs no proof."""

    def __init__(self, graph: FactorGraph, solver: Solver, nearby: Callable[[Estimate], Solver]) -> None:
        self._centred = Centred(graph)
        self.graph, self.solver, self.nearby, self.budget = self._centred.graph, solver, nearby, solver.budget
        self._rough = rough_deviation([group.tables for group in graph.groups])
        self._log_states = float(np.log(graph.cardinalities).sum())
        self._copy_work = copy_cost(graph)[0]

    def trace(self, betas: list[float], check: Callable[[Estimate], None]) -> list[Thermal]:
        """The ``betas`` must rise. ``check`` gets each ln Z that a method found, and refuses a Z of 0."""
        budget, curve = self.budget, []
        end = budget.used + _CENTRE_SHARE * budget.remaining
        for done, beta in enumerate(betas):
            left, start = len(betas) - done, budget.used
            if done and not budget.affords(2 * left * self._copy_work):
                budget.spend(2 * self._copy_work)
                curve.append(_Temperature(beta, simple_bounds(scaled(self.graph, beta))))
                continue
            # The first run makes the plans that the others use, so it gets more.
            allowed = max(end - start, budget.remaining / 5) / (left if done else math.sqrt(left))
            centre = self._run(self.solver, beta, allowed)
            check(centre)
            curve.append(_Temperature(beta, centre, budget.used - start, True))
        if self._rough < 1e-140:
            for own in curve:
                own.found = Derivatives(0.0, 0.0, 0.0, 0.0)
        else:
            self._differentiate_all(curve)
        return [
            self._finish(own, curve[max(k - 1, 0)], curve[min(k + 1, len(curve) - 1)]) for k, own in enumerate(curve)
        ]

    def _differentiate_all(self, curve: list[_Temperature]) -> None:
        """Each beta takes the differences of runs close by. Only if those are poor may its neighbours serve."""
        budget, values = self.budget, [_noisy(own.beta, own.centre) for own in curve]
        for k, own in enumerate(curve):
            deviation = self._largest_deviation(own.beta)
            if neighbours := values[max(k - 4, 0) : k] + values[k + 1 : k + 5]:
                own.found = derivatives(values[k], neighbours, self._scale(own.beta))
                if own.found.error < own.found.curvature / 2:
                    deviation = math.sqrt(own.found.curvature)
            close = self._differentiate(own, deviation, budget.remaining / (len(curve) - k) / 5)
            if close is not None and (own.found is None or not _improves(own.beta, own.found, close)):
                own.found = close
        if 2 * sum(own.work for own in curve) <= _BOUNDS_SHARE * budget.remaining:
            for k, own in enumerate(curve):
                if own.found is not None and own.centre.width < 1:
                    width, deviation = max(own.centre.width, 1e-16), math.sqrt(own.found.curvature)
                    step = proving_step(width, deviation, self._centred.log_weights.width)[0]
                    self._pair(own, self.solver, step, budget.remaining / (len(curve) - k) / 2)

    def _differentiate(self, own: _Temperature, deviation: float, allowed: float) -> Derivatives | None:
        """Five-point differences, at a step that balances their truncation against the runs' noise."""
        if self._overdrawn:
            return None
        solver, centre, start = self.nearby(own.centre), own.centre, self.budget.used
        if solver is not self.solver or own.work > allowed:  # the centre must be as noisy as the runs beside it
            centre = self._run(solver, own.beta, allowed)
        middle, level = _noisy(own.beta, centre), noise(centre)
        step = self._step(own.beta, level, deviation)
        for tries in range(1, _TRIES + 1):
            if not (near := self._pair(own, solver, step, allowed)):
                return None
            level = max(middle.noise, near[0].noise, near[1].noise)
            bend = max(near[0].value + near[1].value - 2 * middle.value, level)
            better = self._step(own.beta, level, math.sqrt(bend) / step)
            if 1 / 3 < better / step < 5 or tries == _TRIES or self.budget.used - start > 2 * allowed:
                break
            step = better
        far = self._pair(own, solver, 2 * (near[1].t - own.beta), allowed)
        return derivatives(middle, near + far, self._scale(own.beta)) if math.isfinite(middle.value) else None

    def _largest_deviation(self, beta: float) -> float:
        """A first guess of the energy's standard deviation. Times beta, it is below about half of ln(states)."""
        return min(self._rough, (self._log_states / 2 + 1) / abs(beta)) if beta else self._rough

    def _step(self, beta: float, level: float, deviation: float) -> float:
        """Over c standard deviations, the curvature's relative error is about 5 level / c**2 + c**4 / 10."""
        c = min((20 * level) ** (1 / 6), 1.0)
        return min(c / deviation, FARTHEST * min(c, 0.5) * self._scale(beta))

    def _scale(self, beta: float) -> float:
        """Where the variance is small because the model is cold, it still changes much over this range of beta."""
        return max(abs(beta), 1 / self._rough) / 10

    def _pair(self, own: _Temperature, solver: Solver, step: float, allowed: float) -> list[NoisyValue]:
        """ln Z below and above, at a step that floats can take both ways; nothing if they cannot be had."""
        step = (abs(own.beta) + max(step, 4 * math.ulp(own.beta))) - abs(own.beta)
        betas = own.beta - step, own.beta + step
        found = [self._run(solver, beta, allowed) for beta in betas if not self._overdrawn]
        if len(found) < 2 or not math.isfinite(found[0].log_z + found[1].log_z):
            return []
        own.triples.append(
            (CurvePoint(betas[0], found[0].interval), own.point, CurvePoint(betas[1], found[1].interval))
        )
        return list(map(_noisy, betas, found))

    def _run(self, solver: Solver, beta: float, allowed: float) -> Estimate:
        """The error of the tables widens the interval. It is added afterwards, since it is no noise in the value."""
        graph = scaled(self.graph, beta)
        with self.budget.at_most(allowed):
            found = solver.log_z(replace(graph, error=0.0), 1.0)
        return graph.lift(replace(found, error_estimate=noise(found)))

    @property
    def _overdrawn(self) -> bool:
        return self.budget.used + self._copy_work > self.budget.total

    def _finish(self, own: _Temperature, below: _Temperature, above: _Temperature) -> Thermal:
        """Put the offset back, and move each value into its bounds."""
        centred, beta, point = self._centred, own.beta, own.point
        if own.centre.width > 1:
            point = CurvePoint(beta, point.log_z & simple_bounds(scaled(self.graph, beta)).interval)
        log_z_bounds = centred.log_z(point)
        energies, entropies = centred.energy_and_entropy(point, [*own.triples, (below.point, point, above.point)])
        found = own.found or Derivatives(sum(centred.log_weights) / 2, 0.0)
        offset, log_z, slope = sum(centred.offset) / 2, own.centre.log_z, centred.log_weights.clamp(found.slope)
        energy, entropy = energies.clamp(0.0 - slope - offset), entropies.clamp(log_z - beta * slope)
        # The energy is judged against its size and its fluctuations; one near 0, against the temperature.
        size = abs(energy) + math.sqrt(found.curvature) + self._largest_deviation(beta) * _SETTLED_SHARE
        converged = own.solved and _is_settled(beta, found) and found.slope_error <= _SETTLED_SHARE * size
        converged = converged and self.solver.met_aim(own.centre)
        capacity = (beta**2 * found.curvature, beta**2 * found.error) if beta**2 else (0.0, 0.0)
        log_z = log_z_bounds.clamp(log_z + beta * offset)
        return Thermal(log_z, log_z_bounds, energy, energies, entropy, entropies, *capacity, converged)


def _is_settled(beta: float, found: Derivatives) -> bool:
    return found.error <= _SETTLED_SHARE * found.curvature or beta**2 * found.error <= _SETTLED_ERROR


def _improves(beta: float, distant: Derivatives, close: Derivatives) -> bool:
    """Whether the differences of the neighbouring betas are the better ones, and agree with those close by."""
    agree = abs(distant.curvature - close.curvature) <= 3 * (close.error + distant.error)
    return agree and distant.error < close.error and not _is_settled(beta, close)


def _noisy(beta: float, found: Estimate) -> NoisyValue:
    return NoisyValue(beta, found.log_z, noise(found))
