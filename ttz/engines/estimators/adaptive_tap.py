"""Adaptive TAP (Opper and Winther), which is improved susceptibility propagation (Takahashi, Yasuda and Tanaka).

The value is F = F_MF + ln det(P) / 2 + sum over i < j of J_ij P_ij sqrt(s_i s_j), for a correlation matrix P. Each
step maximises it jointly over one site's distribution and its row of P. That problem is concave, so on pairwise
models F never falls and P stays positive definite, with no damping and no matrix inverse.
"""

import math
from dataclasses import replace

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.core.proof.floats import UNIT
from ttz.engines.estimators.iterative import TRIAL_SWEEPS, StartOptions
from ttz.engines.estimators.refusals import require_memory
from ttz.engines.estimators.spins.binary import spin_method
from ttz.engines.estimators.spins.gaussian import Gaussian
from ttz.engines.estimators.spins.naive import naive_state
from ttz.engines.estimators.spins.sites import NOISE, fixed_point
from ttz.engines.estimators.spins.solution import Solution
from ttz.engines.estimators.spins.system import SiteClass, SiteState, SpinSystem
from ttz.engines.method import Response
from ttz.models.spin import SpinModel


def solve_adaptive_tap(model: SpinModel, options: StartOptions, budget: Budget) -> Solution:
    """The ascent starts from the naive solution; on the real line, from the covariance that linear algebra gives."""
    n = model.n_variables
    advice = "Use 'tap', which keeps no such matrix"
    require_memory(3 * 8 * n * n, budget, f"adaptive TAP's {n:,} x {n:,} correlation matrix", advice)
    system = SpinSystem(model, budget, subsets=True)
    if model.domain == "real":
        gaussian = Gaussian(model, budget)
        budget.require("the covariance of a Gaussian model", work := 2 * n**3 * prices.FLOP + 10 * n * n * prices.ENTRY)
        budget.spend(work)
        mean, P = gaussian.mean, gaussian.covariance()
        del gaussian
        state = system.state(mean / P.diagonal(), 1 / P.diagonal())
        P *= np.outer(state.L, state.L) ** 0.5
        np.fill_diagonal(P, 1.0)
    else:
        with budget.at_most((budget.remaining - system.value_work) / 3):
            state = naive_state(system, options, budget, TRIAL_SWEEPS)
        P = np.eye(n)
    return AdaptiveAscent(system, state, P, model.domain == "real").run(options, budget)


class AdaptiveAscent:
    """The site distributions in ``state`` and the correlation matrix ``P``, both changed in place.

    Unless it is ``correlated``, ``P`` starts as the identity.
    """

    def __init__(self, system: SpinSystem, state: SiteState, P: np.ndarray, correlated: bool = False) -> None:
        self.system, self.state, self.P, self._correlated = system, state, P, correlated

    def run(self, options: StartOptions, budget: Budget) -> Solution:
        system, state, P = self.system, self.state, self.P
        n, value_work = len(P), system.value_work + system.entry_work
        determinant_work, split_work = (
            n**3 * prices.FLOP + 4 * n * n * prices.ENTRY,
            system.entry_work + n * system.class_work,
        )
        state.sweeps, state.converged = 0, False
        with budget.at_most(budget.remaining - determinant_work - value_work):
            if budget.affords(split_work):
                budget.spend(split_work)
                sites, self._correlated = system.split(list(np.arange(n)[:, None])), True
                state.iterate(sites, lambda site: self._update(site, budget), options, budget)
        budget.spend(value_work + self._correlated * determinant_work)
        spread = np.sqrt(state.s)

        def covariances(i: np.ndarray, j: np.ndarray) -> np.ndarray:
            return spread[i] * P[i, j] * spread[j]

        K = system.coupling_matrix(state.m).tocoo()
        # P rounds to a singular matrix only where couplings are so strong that its determinant is lost beside them.
        log_det = max(np.linalg.slogdet(P)[1], n * math.log(UNIT)) if self._correlated else 0.0
        value = system.naive_value(state) + float(log_det + K.data @ covariances(K.row, K.col)) / 2
        details = {"log_z_plug_in": value} if system.has_terms else {}
        return Solution(value + system.second_order(state, 3), state, covariances, details)

    def _update(self, site: SiteClass, budget: Budget) -> float:
        """Renew one site and its row of P; returns the row's step."""
        state, P, i, near = self.state, self.P, site.variables[0], site.pairs.indices
        w = site.couplings(state.m) * np.sqrt(state.s[near])
        dense = 4 * len(near) > len(P)
        u = P @ np.bincount(near, w, len(P)) if dense else w @ P[near]
        kappa = max(float(w @ u[near]), 0.0)
        field = float(self.system.model.h[i] + site.pull(state.m)[0])
        state.R[i], state.L[i], state.m[i], s = self._settle(i, field, kappa)
        state.s[i] = s
        u *= 2 * math.sqrt(s) / (1 + math.sqrt(1 + 4 * kappa * s))
        u[i] = 1.0
        step = float(np.abs(u - P[i]).max())
        P[i] = P[:, i] = u
        calls = 25 * (1 + 2 * len(site.higher)) + 6 * self.system.sites.points
        entries = len(P) * min(len(P), 4 * len(near) + 40) / 4 + 20 * site.term_entries
        budget.spend(calls * prices.CALL + entries * prices.ENTRY)
        return step

    def _settle(self, i: int, field: float, kappa: float) -> tuple[float, float, float, float]:
        """R, L, m and s with Lambda + Lambda**2 s = kappa, where R = field - Lambda m and L = lam - Lambda."""
        lam, m, s = float(self.system.model.lam[i]), float(self.state.m[i]), float(self.state.s[i])
        if self.system.model.domain == "real":
            L = lam * lam / (lam + kappa)
            return L * field / lam, L, field / lam, 1 / L
        moments, noise = self.system.sites.moments_of_one, NOISE * (abs(m) + math.sqrt(s))
        found = (0.0, lam, m, s)

        def wanted_reaction(reaction: float) -> float:
            def mean(centre: float) -> float:
                nonlocal found
                R, L = field - reaction * centre, lam - reaction
                found = (R, L, *moments(R, L))
                return found[2]

            fixed_point(mean, found[2], noise)
            return 2 * kappa / (1 + math.sqrt(1 + 4 * kappa * found[3]))

        reaction = 2 * kappa / (1 + math.sqrt(1 + 4 * kappa * s))
        fixed_point(wanted_reaction, reaction, NOISE * reaction)
        return found


def _response(model: SpinModel, options: StartOptions, budget: Budget) -> Response:
    """The ascent has the covariances already."""
    solution, sites = solve_adaptive_tap(model, options, budget), np.arange(model.n_variables)
    state = solution.state
    return Response(state.m, state.s, solution.covariances(sites[:, None], sites), model.lam - state.L, state.settled)


METHOD = replace(spin_method("adaptive_tap", solve_adaptive_tap, ("finite", "interval", "real")), response=_response)
