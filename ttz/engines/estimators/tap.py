"""The Thouless-Anderson-Palmer estimate: mean field plus the second order of Plefka's expansion."""

from dataclasses import replace

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.estimators.iterative import TRIAL_SWEEPS, StartOptions
from ttz.engines.estimators.spins.binary import spin_method
from ttz.engines.estimators.spins.naive import naive_state
from ttz.engines.estimators.spins.response import linear_response
from ttz.engines.estimators.spins.sites import NOISE, fixed_point
from ttz.engines.estimators.spins.solution import Solution
from ttz.engines.estimators.spins.system import SiteClass, SiteState, SpinSystem
from ttz.engines.method import Response
from ttz.models.spin import SpinModel

_EVALUATIONS = 4
"""The usual number of site evaluations in one update."""


def solve_tap(model: SpinModel, options: StartOptions, budget: Budget) -> Solution:
    """Coordinate ascent on the TAP value, from the naive solution."""
    system = SpinSystem(model, budget, subsets=True, evaluations=2)
    with budget.at_most((budget.remaining - 2 * system.value_work) / 3):
        state = naive_state(system, options, budget, TRIAL_SWEEPS)
    details = {"log_z_at_naive": system.naive_value(state) + system.second_order(state, 2)}
    budget.spend(system.value_work)
    with budget.at_most(budget.remaining - system.value_work):
        state.iterate(system.blocks, lambda block: _update(system, block, state, budget), options, budget)
    budget.spend(system.value_work)
    K, s = system.coupling_matrix(state.m), state.s
    log_z = system.naive_value(state) + system.second_order(state, 2)
    return Solution(log_z, state, lambda i, j: K[i, j] * s[i] * s[j], details)


def _update(system: SpinSystem, block: SiteClass, state: SiteState, budget: Budget) -> None:
    """Solve m = mean(R = b - Lambda m, L = lam - Lambda) at the block's sites, with Lambda = sum of K**2 s."""
    own = block.variables
    field = system.model.h[own] + block.pull(state.m)
    reaction = np.bincount(block.owners, block.couplings(state.m) ** 2 * state.s[block.pairs.indices], len(own))
    L = system.model.lam[own] - reaction
    m = state.m[own]
    noise = NOISE * (np.abs(m) + np.sqrt(state.s[own]))
    m = fixed_point(lambda m: system.sites.moments(field - reaction * m, L)[0], m, noise, np.any)
    state.R[own], state.L[own] = field - reaction * m, L
    state.m[own], state.s[own] = system.sites.moments(state.R[own], L)
    budget.spend(_EVALUATIONS * system.block_work(block) + 60 * prices.CALL)


def _response(model: SpinModel, options: StartOptions, budget: Budget) -> Response:
    return linear_response(model, lambda _: solve_tap(model, options, budget).state, budget)


METHOD = replace(spin_method("tap", solve_tap, ("finite", "interval")), response=_response)
