"""Naive mean field on a spin model, which is also where both TAP methods start."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from ttz.core.budget import Budget
from ttz.engines.estimators.iterative import TRIAL_SWEEPS, TRIAL_TOL, StartOptions, SweepOptions
from ttz.engines.estimators.spins.system import SiteClass, SiteState, SpinSystem
from ttz.graph.local.starts import default_starts

_TILT = 8.0
"""The log weight by which an ordered start prefers one end of the domain to the other."""


def naive_state(system: SpinSystem, options: StartOptions, budget: Budget, limit: int | None = None) -> SiteState:
    """The best of several starts on a bounded domain, run on until it settles or has made ``limit`` sweeps."""
    limit = min(limit or options.sweep_limit, options.sweep_limit)
    model = system.model
    trial_options = SweepOptions(max_sweeps=min(limit, TRIAL_SWEEPS), step_tol=max(options.step_tol, TRIAL_TOL))
    column_work = sum(system.block_work(block, 2) - system.block_work(block, 1) for block in system.blocks)
    count, starts = options.starts or default_starts(column_work), 0
    fields = islice(_starting_fields(system, budget), count)
    fitting = budget.memory / (200 * (model.n_variables + system.entries / 8 + 1))
    at_once = max(int(min(fitting, budget.remaining / 20 / (column_work + 1e-9), 64)), 1)
    best, highest = None, -math.inf
    while (best is None or not budget.exhausted) and (batch := list(islice(fields, at_once))):
        trial = system.state(np.column_stack(batch), np.repeat(model.lam[:, None], len(batch), axis=1))
        with budget.at_most(budget.remaining / 2):
            _ascend(system, trial, trial_options, budget)
        starts += len(batch) * bool(trial.sweeps)
        for R, L, m, s in zip(trial.R.T, trial.L.T, trial.m.T, trial.s.T, strict=True):
            state = SiteState(R.copy(), L.copy(), m.copy(), s.copy(), trial.sweeps, trial.converged)
            if (value := system.naive_value(state)) > highest:
                best, highest = state, value
        budget.spend(2 * len(batch) * column_work)
    assert best is not None
    best.all_starts = starts == count
    done, best.converged = best.sweeps, best.converged and options.step_tol >= TRIAL_TOL
    if done < limit and not best.converged:
        _ascend(system, best, SweepOptions(max_sweeps=limit - done, step_tol=options.step_tol), budget)
        best.sweeps += done
    return best


def _starting_fields(system: SpinSystem, budget: Budget) -> Iterator[np.ndarray]:
    """The model's own fields, then fields that favour either end of the domain, then random ones."""
    h, tilt = system.model.h, _TILT / system.sites.span
    yield from (h, np.full(len(h), tilt), np.full(len(h), -tilt))
    while True:
        yield tilt / 4 * budget.rng.standard_normal(len(h))


def _ascend(system: SpinSystem, state: SiteState, options: SweepOptions, budget: Budget) -> None:
    h = system.model.h.reshape(-1, *[1] * (state.m.ndim - 1))

    def update(block: SiteClass) -> None:
        own = block.variables
        state.R[own] = R = h[own] + block.pull(state.m)
        state.m[own], state.s[own] = system.sites.moments(R, state.L[own])
        budget.spend(system.block_work(block, R.size // len(own)))

    state.iterate(system.blocks, update, options, budget)
