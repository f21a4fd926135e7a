"""Novikov's "sum everything" estimate, which treats the energy of a uniform random state as normal."""

from ttz.core.budget import Budget
from ttz.core.options import Options
from ttz.core.proof.estimate import Estimate
from ttz.engines.estimators.moments.uniform import EnergyMoments, Formula
from ttz.engines.method import Method
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph


def _formula(moments: EnergyMoments) -> Formula:
    return Formula(moments.variance / 2 - moments.mean, 1.0, 1.0)


def _solve(graph: FactorGraph, options: Options, budget: Budget) -> Estimate:
    moments = EnergyMoments(graph, "sum_all", budget)
    return moments.estimate(_formula(moments))


def _gradient(graph: FactorGraph, options: Options, budget: Budget) -> Beliefs:
    moments = EnergyMoments(graph, "sum_all", budget, gradient=True)
    return moments.gradient(_formula(moments))


METHOD = Method("sum_all", Options, _solve, marginals=_gradient, gradient_only=True)
