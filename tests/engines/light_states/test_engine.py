"""The light states within the scheduler."""

import itertools
import os
from pathlib import Path

import numpy as np
import pytest

import ttz
from tests.engines.alone import solve_with, steps_of
from tests.oracles import true_log_z
from ttz.engines.light_states.engine import LightStates


def labelled(rng, n, states, spread, zeros=0.0, log_error=0.0):
    """A complete graph whose labels have very unequal weights."""
    factors = [((v,), -spread * rng.random(states)) for v in range(n)]
    for pair in itertools.combinations(range(n), 2):
        factors.append((pair, np.where(rng.random((states, states)) < zeros, -np.inf, rng.normal(size=(states,) * 2))))
    model = ttz.MRF([states] * n, factors, log=True)
    return ttz.MRF.from_groups(model.cardinalities, model.groups, log=True, log_error=log_error)


@pytest.mark.parametrize("seed", range(4))
def test_the_interval_is_true_and_narrow(seed):
    model = labelled(np.random.default_rng(seed), 6, 7, 60.0, zeros=0.1 * (seed % 2))
    found = solve_with(LightStates, model)[0]
    assert found.lower <= true_log_z(model) <= found.upper
    assert found.width < 1e-5


def test_the_models_own_error_is_in_the_interval():
    exact, rough = (labelled(np.random.default_rng(0), 5, 7, 60.0, log_error=error) for error in (0.0, 0.25))
    found, truth = solve_with(LightStates, rough)[0], true_log_z(exact)
    assert truth - 0.3 < found.lower <= truth - 0.25 < truth + 0.25 <= found.upper < truth + 0.3


def test_a_mode_that_belief_propagation_misses_is_bounded():
    factors = [(pair, 6.0 * np.eye(6)) for pair in itertools.combinations(range(5), 2)]
    model = ttz.MRF([6] * 5, [*factors, ((0,), [0.3, 0, 0, 0, 0, 0])], log=True)
    found, truth = solve_with(LightStates, model)[0], true_log_z(model)
    assert found.lower <= truth <= found.upper
    assert abs(found.log_z - truth) <= 10 * min(found.error_estimate or np.inf, found.width)


@pytest.mark.parametrize("spread", [300.0, 1e5])
def test_negligible_states_are_dropped_before_any_box_is_bounded(spread):
    """With the larger spread, one state is left. The boxes of the whole model would take several times the effort."""
    rng, n, states = np.random.default_rng(0), 20, 30
    left, labels = [2] * 5 + [1] * (n - 5), np.arange(states)
    factors = [((v,), -spread * ((labels >= left[v]) + labels / 300)) for v in range(n)]
    factors += [(pair, 0.3 * rng.normal(size=(states,) * 2)) for pair in itertools.combinations(range(n), 2)]
    rest = ttz.MRF(left, [(scope, table[tuple(slice(left[v]) for v in scope)]) for scope, table in factors], log=True)
    found = solve_with(LightStates, ttz.MRF([states] * n, factors, log=True), effort=0.002)[0]
    assert found.lower <= true_log_z(rest) <= found.upper < found.lower + 1e-6


def test_few_labels_and_even_weights_are_turned_away():
    for model in (ttz.models.grid(12), labelled(np.random.default_rng(0), 4, 6, 0.0)):
        assert solve_with(LightStates, model)[1] < 0.05


@pytest.mark.slow
def test_the_default_call_proves_a_model_far_too_wide_to_contract():
    result = ttz.partition_function(labelled(np.random.default_rng(0), 14, 20, 150.0), effort=0.2)
    assert result.width <= 1e-6
    assert steps_of(result, "light_states")


@pytest.mark.slow
@pytest.mark.skipif("TTZ_HARD_DIR" not in os.environ, reason="TTZ_HARD_DIR does not name the hard models' folder")
def test_a_side_chain_model():
    result = ttz.partition_function(ttz.read_model(Path(os.environ["TTZ_HARD_DIR"]) / "pdb1a1x.uai.xz"), effort=0.4)
    assert -101.9552 < result.lower < result.upper < result.lower + 0.06
