"""Every interval of every call carries the model's own error and its constant.

A model with a ``log_error`` of e stands for all whose log weights are within e of its own, so each interval must hold
the truth plus and minus e. The constant is far larger than any other term, so a bound without it cannot be true.
"""

import itertools
import math
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ttz
from tests.oracles import log_joint, true_log_z
from ttz.api.methods import METHODS, get_method
from ttz.core.budget import Budget
from ttz.models import FactorGroup, grid, potts, sherrington_kirkpatrick, torus
from ttz.testing import mrfs

ERROR = 0.25
CONSTANTS = (-5e3, 5e3)
PROVING = [name for name in METHODS if "tol" in get_method(name).option_names] + ["mean_field"]


def uncertain(model, constant):
    """The model in logs, times exp(constant), with a large error."""
    with np.errstate(divide="ignore"):
        groups = [FactorGroup(g.scopes, g.tables if model.log else np.log(g.tables), g.index) for g in model.groups]
    groups.append(FactorGroup(np.zeros((1, 0), int), np.array([constant]), np.array([model.n_factors])))
    return ttz.MRF.from_groups(model.cardinalities, groups, log=True, log_error=ERROR, evidence=model.evidence)


def twice(model):
    """Two independent copies."""
    factors = [(np.array(scope) + first, table) for first in (0, model.n_variables) for scope, table in model.factors]
    return ttz.MRF([*model.cardinalities] * 2, factors, log=model.log)


def assert_covers(result, truth):
    """So must the interval after each step, which is what an interrupt would have returned."""
    for lower, upper in [(result.lower, result.upper), *(step["interval"] for step in result.details.get("steps", ()))]:
        assert lower <= truth - ERROR and truth + ERROR <= upper


def results_of(model, method, **options):
    """What each public call says of ln Z. A method may refuse a model or a limit."""
    calls = [
        lambda: ttz.partition_function(model, method, **options),
        lambda: ttz.marginals(model, method, **options).result,
        lambda: ttz.sample(model, 2, method, **options).result,
        lambda: ttz.prepare(model, method, **options).partition_function(),
        lambda: ttz.prepare(model, method, **options).marginals().result,
        lambda: next(iter(ttz.batch([model], method, **options))).result,
    ]
    for call in calls:
        with suppress(ValueError, ttz.BudgetError):
            if (result := call()) is not None:
                yield result


MODELS = {
    "fields": lambda: grid(5, J="uniform", h="uniform", beta=0.5),
    "no fields": lambda: torus(3, J="uniform"),
    "cold, on its walls": lambda: grid(10, J="plus_minus", beta=4),
    "many states": lambda: potts(3, 3, states=3, beta=3),
    "evidence": lambda: grid(4, J="uniform", h="uniform").with_evidence({5: 1}),
    "dense": lambda: sherrington_kirkpatrick(9),
    "two parts": lambda: twice(grid(16, 4, J="uniform", h="uniform", beta=0.5)),
    "no tables": lambda: ttz.MRF([2, 3]),
}
LARGER = ("cold, on its walls", "two parts")


@pytest.mark.parametrize("method", PROVING)
@pytest.mark.parametrize(
    ("name", "constant"),
    [
        pytest.param(name, constant, marks=[pytest.mark.slow] * (name in LARGER))
        for name, constant in zip(MODELS, itertools.cycle(CONSTANTS))
    ],
)
def test_every_call_covers_the_error_and_the_constant(name, constant, method):
    model = uncertain(MODELS[name](), constant)
    truth, results = true_log_z(model), list(results_of(model, method, effort=0.002))
    assert results or method == "planar"
    for result in results:
        assert_covers(result, truth)
    if method in ("auto", "exact"):
        assert all(result.width < 2.2 * ERROR for result in results)


@settings(max_examples=25)
@given(mrfs(), st.sampled_from(CONSTANTS), st.sampled_from(PROVING), st.sampled_from([1e-9, 1e-4, 0.002]))
def test_any_small_model_under_any_limit(model, constant, method, effort):
    model = uncertain(model, constant)
    for result in results_of(model, method, effort=effort):
        assert_covers(result, true_log_z(model))


@pytest.mark.parametrize("options", [{"max_rank": 2}, {"certify": False}, {"gauge": "balanced"}, {"tol": 0}])
@pytest.mark.parametrize("name", ["fields", "cold, on its walls"])
def test_sweeps_with_other_options(name, options):
    model = uncertain(MODELS[name](), CONSTANTS[0])
    assert_covers(ttz.partition_function(model, "tt", effort=0.003, **options), true_log_z(model))


@pytest.mark.parametrize(("name", "method"), [("two parts", "auto"), ("cold, on its walls", "tt"), ("dense", "wmb")])
def test_an_interrupt_at_any_moment_returns_a_true_interval(name, method, monkeypatch):
    model, spend, count = uncertain(MODELS[name](), CONSTANTS[1]), Budget.spend, 0
    truth, stop_at, interrupted = true_log_z(model), math.inf, 0

    def counting(budget, work):
        nonlocal count
        count += 1
        if count == stop_at:
            raise KeyboardInterrupt
        spend(budget, work)

    monkeypatch.setattr(Budget, "spend", counting)
    ttz.partition_function(model, method, effort=0.003, threads=1)
    for moment in np.linspace(1, count, 6).astype(int).tolist():
        count, stop_at = 0, moment
        with pytest.raises(KeyboardInterrupt) as caught:
            ttz.partition_function(model, method, effort=0.003, threads=1)
        if isinstance(caught.value, ttz.Interrupted):
            assert_covers(caught.value.result, truth)
            interrupted += 1
    assert interrupted


@pytest.mark.parametrize("name", ["no fields", "many states", "evidence", "dense", "no tables"])
@pytest.mark.parametrize("effort", [1e-6, 0.003])
def test_the_best_state_is_enclosed_with_the_error(name, effort):
    model = uncertain(MODELS[name](), CONSTANTS[0])
    best = log_joint(list(model.cardinalities), model.factors, True, model.evidence).max()
    found = ttz.most_probable(model, effort=effort)
    assert best + ERROR <= found.upper and found.gap >= ERROR
