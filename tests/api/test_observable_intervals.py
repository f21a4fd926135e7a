"""A model with ``log_error`` e stands for every model whose log weights are within e of its own.

Each interval must hold for all of them, beside a large constant too, and none may be wider than the trivial one.
"""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ttz
from tests.oracles import log_joint
from ttz.learning import LogLinear, Term, log_likelihood
from ttz.models import grid

BOND = np.array([[1.0, -1.0], [-1.0, 1.0]])
SIZES = [2, 3, 2, 2]
SCOPES = [(0, 1), (1, 2), (2, 3), (3, 0), (1,)]
ROUTES = [("auto", {}), ("exact", {}), ("tt", {}), ("tt", {"max_rank": 1}), ("wmb", {}), ("mean_field", {}), ("bp", {})]
cases = given(
    st.integers(0, 2**16), st.sampled_from([0.01, 1e-7, 3.0]), st.sampled_from([1e4, -1e4]), st.sampled_from(ROUTES)
)


def with_error(model, error):
    return ttz.MRF.from_groups(model.cardinalities, model.groups, log=True, log_error=error, evidence=model.evidence)


def uncertain_model(seed, error, constant):
    """The model, and the log weight of each state. Some have evidence, zeros or a very rare state."""
    rng = np.random.default_rng(seed)
    factors = [(scope, rng.standard_normal([SIZES[v] for v in scope])) for scope in SCOPES] + [((), constant)]
    factors[4][1][0] = (0.0, -np.inf, -40.0)[seed % 3]
    evidence = {3: 1} if seed % 2 else {}
    model = with_error(ttz.MRF(SIZES, factors, log=True, evidence=evidence), error)
    return model, log_joint(SIZES, factors, True, evidence)


def nearby(logs, error, values):
    """The log weights moved up, down, and towards the high and the low ``values``."""
    split = np.where(values > (probabilities(logs) * values).sum(), 1.0, -1.0)
    return [logs + error * move for move in (1.0, -1.0, split, -split)]


def probabilities(logs):
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def log_z(logs):
    return logs.max() + np.log(np.exp(logs - logs.max()).sum())


@pytest.mark.slow
@settings(max_examples=25)
@cases
def test_a_mean_covers_every_model_within_the_error(seed, error, constant, route):
    model, logs = uncertain_model(seed, error, constant)
    terms = [((0, 2), BOND), ((1,), [math.exp(40) if seed % 3 == 2 else 1.0, 0.0, -1.0]), ((), 7.0)]
    found, values = ttz.expectation(model, terms, route[0], effort=0.02, **route[1]), log_joint(SIZES, terms, True)
    for moved in nearby(logs, error, values):
        assert found.lower <= (probabilities(moved) * values).sum() <= found.upper
    assert found.lower >= 5 - 1e-12 and found.upper <= values.max() * (1 + 1e-12)


def test_a_distant_correlation_covers_every_model_within_the_error():
    error, model = 1e-3, grid(1, 70, beta=2.0)
    found, own = ttz.expectation(with_error(model, error), [((0, 69), BOND)]), math.tanh(2) ** 69
    for tilt in (math.tanh(error), -math.tanh(error)):
        assert found.lower <= (own + tilt) / (1 + own * tilt) <= found.upper < found.lower + 0.5


@pytest.mark.slow
@settings(max_examples=15)
@cases
def test_thermodynamics_covers_every_model_within_the_error(seed, error, constant, route):
    model, logs = uncertain_model(seed, error, constant)
    logs, betas = logs[logs > -np.inf], [-0.5, 0.0, 1.0, 1.05]
    curve = ttz.thermodynamics(model, betas, route[0], effort=0.02, **route[1])
    for moved in nearby(logs, error, logs):
        for k, beta in enumerate(betas):
            p = probabilities(beta * moved)
            assert curve.log_z_lower[k] <= log_z(beta * moved) <= curve.log_z_upper[k]
            assert curve.energy_lower[k] <= -p @ moved <= curve.energy_upper[k]
            assert curve.entropy_lower[k] <= -p @ np.log(p) <= curve.entropy_upper[k] <= math.log(24) + 1e-12


@settings(max_examples=25)
@cases
def test_a_probability_covers_every_model_within_the_error(seed, error, constant, route):
    model, logs = uncertain_model(seed, error, constant)
    found, event = ttz.probability(model, {0: 1, 1: 2}, route[0], effort=0.02, **route[1]), np.zeros(SIZES)
    event[1, 2] = 1.0
    for moved in nearby(logs, error, event):
        truth = (probabilities(moved) * event).sum()
        assert (
            0 <= found.lower <= truth <= found.upper <= 1 and found.log_lower <= np.log(truth) <= found.log_upper <= 0
        )


@settings(max_examples=20)
@cases
def test_a_joint_marginal_reports_ln_z_for_every_model_within_the_error(seed, error, constant, route):
    model, logs = uncertain_model(seed, error, constant)
    found = ttz.joint_marginal(model, [2, 0], route[0].replace("wmb", "auto"), effort=0.02, **route[1]).result
    assert found.lower <= log_z(logs) - error and log_z(logs) + error <= found.upper


def test_a_joint_marginal_in_one_run_reports_ln_z_for_every_model_within_the_error():
    model = with_error(ttz.MRF([2] * 8, [((), 1e4)], log=True), 3.0)
    found, truth = ttz.joint_marginal(model, range(8)).result, 1e4 + 8 * math.log(2)
    assert found.lower <= truth - 3 and truth + 3 <= found.upper


@settings(max_examples=15)
@given(st.integers(0, 2**16), st.sampled_from([1e4, -1e12, 1e15]), st.sampled_from(ROUTES))
def test_a_likelihood_covers_the_rounding_of_a_large_constant(seed, constant, route):
    """The constant cancels in every probability, but the tables that hold it have lost digits."""
    family = LogLinear([2] * 3, {"pair": Term([(0, 1), (1, 2), (0, 2)], BOND), "flat": Term([(0, 1)], np.ones((2, 2)))})
    weights = np.random.default_rng(seed).standard_normal(3)
    p = probabilities(
        log_joint([2] * 3, zip([(0, 1), (1, 2), (0, 2)], weights[:, None, None] * BOND, strict=True), True)
    )
    found = log_likelihood(family, [*weights, constant], [[0, 1, 1], [1, None, 0]], method=route[0], **route[1])
    assert found.lower <= np.log(p[0, 1, 1] * p[1, :, 0].sum()) / 2 <= found.upper <= 0
    assert found.lower >= -3 * math.log(2) - 2 * np.abs(weights).sum() - 1e-14 * abs(constant)


@pytest.mark.parametrize("method", ["auto", "bp", "mean_field"])
def test_a_starved_curve_is_no_wider_than_the_trivial_one(method):
    curve, bonds = ttz.thermodynamics(grid(32, J="plus_minus"), [0.5, 10.0], method, effort=2e-3), 2 * 32 * 31
    assert (curve.entropy_lower >= 0).all() and (curve.entropy_upper <= 1024 * math.log(2) + 1e-9).all()
    assert (curve.energy_lower >= -bonds - 1e-9).all() and (curve.energy_upper <= bonds + 1e-9).all()
    assert (curve.log_z_lower >= 1024 * math.log(2) - 1e-6).all()
    assert (curve.log_z_upper <= 1024 * math.log(2) + curve.betas * bonds + 1e-6).all()


@pytest.mark.parametrize("method", ["auto", "bp"])
def test_the_mean_of_an_indicator_stays_between_0_and_1(method):
    for table in ([0, 1], [1, 0]):
        found = ttz.expectation(grid(2, h=400.0), [((0,), table)], method)
        assert 0 <= found.lower <= found.upper <= 1
