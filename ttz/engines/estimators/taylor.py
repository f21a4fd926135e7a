"""Novikov's Taylor estimate: exp(-E) to second order around an energy E0, summed over all states."""

import math
from dataclasses import dataclass
from numbers import Real

from ttz.core.budget import Budget
from ttz.core.options import OptionError, Options
from ttz.core.proof.estimate import Estimate
from ttz.engines.estimators.moments.uniform import EnergyMoments, Formula
from ttz.engines.method import Method
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph


@dataclass(frozen=True, kw_only=True)
class TaylorOptions(Options):
    """``expansion_point`` is E0, an energy (minus a log weight) of the whole model; by default the mean energy."""

    expansion_point: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        point = self.expansion_point
        if point is not None and (isinstance(point, bool) or not isinstance(point, Real) or not math.isfinite(point)):
            raise OptionError(f"expansion_point must be a finite number, not {point!r}")


def _formula(moments: EnergyMoments, point: float | None) -> Formula:
    """With D = mean - E0, the series averages to 1 - D + (D**2 + variance) / 2 = ((1 - D)**2 + 1 + variance) / 2."""
    if moments.impossible:
        return Formula(-math.inf, 1.0, 1.0)
    gap = 0.0 if point is None else moments.mean - point
    root = math.hypot(1 - gap, math.sqrt(1 + moments.variance)) / math.sqrt(2)
    value = 2 * math.log(root) - (moments.mean if point is None else point)
    return Formula(value, 1.0 if point is None else (1 - gap) / root / root, 1 / root / root)


def _solve(graph: FactorGraph, options: TaylorOptions, budget: Budget) -> Estimate:
    moments = EnergyMoments(graph, "taylor", budget)
    return moments.estimate(_formula(moments, options.expansion_point))


def _gradient(graph: FactorGraph, options: TaylorOptions, budget: Budget) -> Beliefs:
    moments = EnergyMoments(graph, "taylor", budget, gradient=True)
    return moments.gradient(_formula(moments, options.expansion_point))


METHOD = Method("taylor", TaylorOptions, _solve, marginals=_gradient, gradient_only=True)
