"""What partition_function checks, and what every estimator must do with odd models and tight limits."""

import json
import math
import pickle

import numpy as np
import pytest

import ttz
from tests.oracles import true_log_z
from ttz.api.solve import Interrupted
from ttz.models import grid

ESTIMATORS = ["sum_all", "taylor", "n_vicinity", "mean_field", "tap", "adaptive_tap", "bp", "ais"]
each_estimator = pytest.mark.parametrize("method", ESTIMATORS)


def run(model, method, **options):
    return ttz.partition_function(model, method, **({"steps": 20} if method == "ais" else {}), **options)


@each_estimator
@pytest.mark.parametrize(
    "model",
    [
        ttz.MRF([]),
        ttz.MRF([2, 1, 2]),
        ttz.MRF([2], [((), 3.0)]),
        ttz.MRF([2, 3], [((0, 1), [[1, 2, 3], [4, 5, 6]])], evidence={0: 1, 1: 2}),
        ttz.MRF([2, 2], [((0,), [0, 1]), ((0, 1), np.eye(2))]),
        ttz.MRF([2, 2], [((0,), [0, 1]), ((0, 1), [[1, 1], [0, 0]])]),
        ttz.MRF([2, 2], [((0,), [0, 1]), ((1,), [1, 2])], evidence={0: 0}),
        ttz.SpinModel([1.0, 2.0], {(0, 1): 3.0}, values=[2]).to_mrf(),
    ],
    ids=["empty", "no factors", "constant", "all observed", "forced", "Z = 0", "impossible evidence", "one value"],
)
def test_models_with_nothing_to_estimate_are_exact(method, model):
    result, truth = run(model, method), float(true_log_z(model))
    assert result.converged and result.log_z == pytest.approx(truth, abs=1e-12)
    assert result.lower <= truth <= result.upper and (result.upper == -math.inf) == (truth == -math.inf)


@pytest.mark.parametrize("method", ["auto", "mean_field", "tap", "adaptive_tap"])
@pytest.mark.parametrize("h, values, truth", [([], (-1, 1), 0.0), ([1.0, 2.0], [2], 6.0)])
def test_spin_models_with_one_state(method, h, values, truth):
    assert run(ttz.SpinModel(h, {}, values=values), method).log_z == pytest.approx(truth, abs=1e-12)


@each_estimator
@pytest.mark.parametrize("beta", [1e-300, 800, 1e39])
def test_extreme_temperatures_give_a_number(method, beta):
    model = grid(3, J="uniform", h="uniform", beta=beta)
    result = run(model, method, effort=1e-3)
    assert math.isfinite(result.log_z) and result.lower <= true_log_z(model) <= result.upper
    assert json.loads(result.to_json())["method"] == method


@each_estimator
def test_scaling_a_factor_adds_its_log(method):
    model = grid(3, J="uniform", h="uniform", beta=0.4)
    (scope, table), *others = model.factors[::-1]
    scaled = ttz.MRF(model.cardinalities, [*others[::-1], (scope, table + 1e4)], log=True)
    allowed = 0.05 if method == "ais" else 1e-8  # a last digit can send a chain another way
    assert run(scaled, method).log_z - run(model, method).log_z == pytest.approx(1e4, abs=allowed)


@each_estimator
@pytest.mark.parametrize("limit", [{"effort": 1e-12}, {"time_limit": 1e-9}], ids=str)
@pytest.mark.usefixtures("work_clock")
def test_a_spent_budget_returns_the_best_so_far(method, limit):
    model = grid(4, h="uniform")
    result = run(model, method, **limit)
    assert math.isfinite(result.log_z) and result.lower <= true_log_z(model)
    assert result.converged == (method in ("sum_all", "taylor"))


@each_estimator
def test_a_call_repeats_exactly_and_proves_only_what_it_can(method):
    first, second = (run(grid(4, J="uniform", h="uniform", beta=2), method, effort=1e-3) for _ in range(2))
    assert first.log_z == second.log_z and first.upper == math.inf
    assert (first.lower > -math.inf) == (method == "mean_field")


@pytest.mark.parametrize(
    "values, method, message",
    [
        (ttz.REAL_LINE, "tt", "finitely many states. Use one of 'auto', 'exact', 'mean_field', 'adaptive_tap'."),
        (ttz.REAL_LINE, "tap", "no maximum there. Use one of 'auto'"),
        (ttz.RealRange(0, 1), "auto", "Use one of 'mean_field', 'tap', 'adaptive_tap'."),
    ],
)
def test_a_method_that_does_not_fit_names_those_that_do(values, method, message):
    with pytest.raises(ValueError, match=message):
        ttz.partition_function(ttz.SpinModel([0.0], {}, lam=1.0, values=values), method)


@pytest.mark.parametrize("model, message", [("m.uai", "not str. Read a file with ttz.read_model"), (None, "NoneType")])
def test_something_that_is_no_model(model, message):
    with pytest.raises(TypeError, match=message):
        ttz.partition_function(model)


def test_misspelt_names_get_a_suggestion():
    with pytest.raises(ValueError, match="Did you mean 'mean_field'"):
        ttz.partition_function(grid(2), "meanfield")
    with pytest.raises(TypeError, match="Did you mean 'max_sweeps'"):
        ttz.partition_function(grid(2), "bp", max_sweep=3)


def test_an_interruption_carries_its_result_between_processes():
    result = ttz.partition_function(grid(2), "bp")
    assert pickle.loads(pickle.dumps(Interrupted(result))).result == result
