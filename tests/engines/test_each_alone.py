"""Engines that seldom give the bounds of a small model in ``auto``, each run alone against enumeration.

Some models have a large ``log_error`` and constant. The others have neither, so that rounding shows.
"""

import math

import numpy as np
import pytest

from tests.engines.alone import solve_with
from tests.engines.families import (
    constraints,
    dense_spins,
    disguised,
    many_labels,
    nearly_parity_checks,
    nearly_symmetric,
)
from ttz.core.budget import Budget
from ttz.core.options import IntervalOptions
from ttz.engines.best_state import method
from ttz.engines.contraction.engine import Contraction
from ttz.engines.contraction.steering import tuning
from ttz.engines.estimators.search import StateSearch
from ttz.engines.estimators.search_tree import SearchTree
from ttz.engines.light_states.engine import LightStates
from ttz.engines.logdet.engine import LogDeterminant
from ttz.graph.proof.factor_graph import FactorGraph


def assert_covers(steps, truth, error):
    for lower, upper in (step["interval"] for step in steps):
        assert lower <= truth - error and truth + error <= upper


@pytest.mark.parametrize(
    ("engine", "family"),
    [
        (LogDeterminant, dense_spins),
        pytest.param(LightStates, many_labels, marks=pytest.mark.slow),
        (Contraction, nearly_symmetric),
        (Contraction, nearly_parity_checks),
        pytest.param(SearchTree, constraints, marks=pytest.mark.slow),
        pytest.param(StateSearch, dense_spins, marks=pytest.mark.slow),
    ],
)
def test_each_steps_interval_holds_log_z(engine, family, monkeypatch):
    monkeypatch.setattr(tuning, "SYMMETRY_TABLES", 1)
    monkeypatch.setattr(tuning, "TRELLIS_GAIN", 1e-6)
    has_narrowed = False
    for seed in range(8):
        model, logs = disguised(family, seed)
        found = solve_with(engine, model, effort=0.01, tol=0.0)[0]
        assert_covers(found.details["steps"], np.logaddexp.reduce(logs, axis=None), model.log_error)
        has_narrowed |= "alone" in (found.details["lower_from"], found.details["upper_from"])
    assert has_narrowed


@pytest.mark.slow
@pytest.mark.parametrize("engine", method.ENGINES)
def test_each_steps_interval_holds_the_largest_log_weight(engine):
    for seed, family in enumerate((dense_spins, many_labels, nearly_symmetric, nearly_parity_checks)):
        (model, logs), options = disguised(family, seed), IntervalOptions(effort=0.003)
        found = method.solve(FactorGraph.from_model(model), options, Budget(options), lambda _: None, (engine,))
        assert_covers(found.details["steps"], logs.max(), model.log_error)
        assert logs.max() + model.log_error <= found.upper < math.inf
