"""What every public call promises: honest claims, shared limits, and indifference to the caller's settings."""

import math
from dataclasses import replace

import numpy as np
import pytest

import ttz
from tests.oracles import true_log_z, true_marginal
from ttz.api import inference
from ttz.api.methods import METHODS, get_method
from ttz.api.sampling import Samples
from ttz.core.proof.estimate import Estimate
from ttz.models import grid, sherrington_kirkpatrick, torus


@pytest.mark.parametrize("method", METHODS)
def test_every_method_ignores_the_callers_error_state(method):
    model = grid(4, beta=400, h=0.1) if method not in ("n_vicinity", "planar") else grid(4, beta=400)
    expected = ttz.partition_function(model, method, effort=0.01).log_z
    with np.errstate(all="raise"):
        assert ttz.partition_function(model, method, effort=0.01).log_z == expected
        assert set(np.geterr().values()) == {"raise"}


@pytest.mark.parametrize("method", ["auto", "tt"])
def test_inference_ignores_the_callers_error_state(method):
    model = grid(4, beta=400, h=0.1)
    with np.errstate(all="raise"):
        assert ttz.marginals(model, method).variables[0][1] == pytest.approx(1)
        assert ttz.probability(model, {0: 0}, method).upper < 1e-300
        assert ttz.sample(model, 20, method).effective_size == pytest.approx(20)
        assert Samples(np.zeros((2, 1)), np.array([0.0, -800.0]), None).effective_size == 1


def test_answers_print_on_a_narrow_terminal():
    model = grid(3)
    answers = ttz.partition_function(model), ttz.marginals(model), ttz.probability(model, {0: 1}), ttz.sample(model, 2)
    assert all((str(answer) + repr(answer)).isascii() for answer in answers)


@pytest.mark.slow
def test_a_settled_iteration_is_not_a_converged_proof():
    n = 400
    model = ttz.ising(np.full(n, 1e-4), 2 / n * (1 - np.eye(n)))
    result = ttz.marginals(model, effort=0.05).result
    assert not result.converged
    assert 1 < result.width < math.inf
    assert isinstance(result.details["settled"], bool)


@pytest.mark.slow
def test_marginals_keep_a_mode_that_belief_propagation_misses():
    n = 200
    ups = np.arange(n + 1)
    logs = [math.log(math.comb(n, k)) + ((2 * k - n) ** 2 - n) / n + 3e-4 * (2 * k - n) for k in ups]
    truth = np.exp(logs - np.logaddexp.reduce(logs)) @ ups / n
    found = ttz.marginals(ttz.ising(np.full(n, 3e-4), 2 / n * (1 - np.eye(n))), effort=0.1)
    assert found.variables[0][1] == pytest.approx(truth, abs=0.1)
    assert found.factors[n].sum() == pytest.approx(1)


def test_the_two_runs_of_a_probability_share_one_budget(monkeypatch):
    budgets, run = [], inference.estimate_model

    def recorded(model, method, options, budget):
        budgets.append(budget)
        return run(model, method, options, budget)

    monkeypatch.setattr(inference, "estimate_model", recorded)
    found = ttz.probability(sherrington_kirkpatrick(70), {0: 1}, effort=0.01)
    assert found.lower <= 0.5 <= found.upper
    assert len(budgets) == 2 and budgets[0] is budgets[1]
    assert budgets[0].used <= 1.2 * 0.6


def test_set_up_that_would_break_a_limit_is_refused():
    model = ttz.SpinModel(np.zeros(2), {(0, 1): 1e-9}, values=range(6000))
    with pytest.raises(ttz.BudgetError, match=r"writing the spin model as tables needs.*Raise memory_limit"):
        ttz.partition_function(model, memory_limit=1e6)


def cold_torus(seed):
    return torus(4, J=-1, h="uniform", beta=40, rng=seed)


def worst_error(model, drawn):
    return max(abs(drawn.weights @ drawn.states[:, v] - true_marginal(model, [v])[1]) for v in (0, 1, 5))


@pytest.mark.parametrize("seed", [1014, 1015, 1016])
def test_cold_samples_are_right(seed):
    drawn = ttz.sample(cold_torus(seed), 400)
    assert worst_error(cold_torus(seed), drawn) < 0.1
    assert (drawn.effective_size, drawn.missed) == (pytest.approx(400), 0)
    assert drawn.result.details["samples_from"] == "exact"


@pytest.mark.parametrize("seed", range(1010, 1018))
def test_a_proposal_that_lost_a_mode_does_not_look_healthy(seed):
    model = cold_torus(seed)
    drawn = ttz.sample(model, 400, max_rank=1, gauge="none", certify=False)
    assert worst_error(model, drawn) <= 3 / math.sqrt(max(drawn.effective_size, 1))


def test_even_weights_that_fall_short_of_z_are_worth_little(monkeypatch):
    model = grid(3, beta=5)
    half = float(true_log_z(model)) - math.log(2)
    one_mode = Estimate(half), np.zeros((400, 9), int), np.full(400, half)
    stuck = replace(get_method("tt"), samples=lambda *call: one_mode)
    monkeypatch.setattr(ttz.api.sampling, "get_method", lambda name: stuck)
    drawn = ttz.sample(model, 400, "tt")
    assert (drawn.missed, drawn.effective_size) == pytest.approx((0.5, 4))


def test_a_dense_model_is_sampled_well():
    drawn = ttz.sample(sherrington_kirkpatrick(70, coupling=0.3), 100, effort=0.02)
    assert drawn.result.details["samples_from"] != "exact" and not drawn.result.converged
    assert drawn.effective_size > 50
    assert drawn.weights @ drawn.states.mean(axis=1) == pytest.approx(0.5, abs=0.05)


def test_samples_beyond_the_limits_or_the_method_are_refused():
    with pytest.raises(ttz.BudgetError, match="holding 10,000,000,000 samples"):
        ttz.sample(grid(3), 10**10)
    with pytest.raises(ValueError, match=r"'bp' draws no samples. Choose from auto, .*exact"):
        ttz.sample(grid(3), 5, "bp")
