"""A fit is called converged only at a maximum: not at a saddle, on a plateau, or because a feature is small."""

import math

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import ttz
from ttz.learning import LogLinear, Term

PAIR = LogLinear.ising(2, [(0, 1)])
LOGISTIC = LogLinear([2], {"bias": Term([0], [0, 1]), "slope": Term([0], [0, 1], feature="x")})


def chain(n):
    return LogLinear([2] * n, {"agree": Term([(i, i + 1) for i in range(n - 1)], np.eye(2), tied=True)})


@pytest.mark.parametrize("initial", [None, [0.0]])
@pytest.mark.parametrize("n, gap, flips", [(6, 2, 0.05), (6, 3, 0.05), (6, 3, 0.95), (10, 5, 0.05)])
def test_a_symmetric_saddle_is_left(n, gap, flips, initial):
    """Each example shows every ``gap``-th site, whose agreement is (1 + tanh(w / 2)**gap) / 2."""
    rng = np.random.default_rng(0)
    states = np.cumsum(rng.random((120, n)) < flips, axis=1) % 2
    shown = np.ma.array(states, mask=np.arange(n) % gap != np.arange(120)[:, None] % gap)
    correlation = 2 * (shown[:, gap:] == shown[:, :-gap]).mean() - 1
    best = math.copysign(2 * math.atanh(abs(correlation) ** (1 / gap)), correlation)
    found = ttz.fit(chain(n), shown, initial=initial)
    assert found.converged and found.weights[0] == pytest.approx(best, abs=1e-4)


def test_a_saddle_is_left_while_other_weights_are_at_their_best():
    rng = np.random.default_rng(1)
    states = np.cumsum(rng.random((100, 5)) < 0.05, axis=1) % 2
    states[:, 4] = rng.random(100) < 0.8
    mask = np.c_[np.arange(4) % 2 != np.arange(100)[:, None] % 2, np.zeros(100, dtype=bool)]
    terms = {"agree": Term([(0, 1), (1, 2), (2, 3)], np.eye(2), tied=True), "bias": Term([4], [0, 1])}
    found = ttz.fit(LogLinear([2] * 5, terms), np.ma.array(states, mask=mask), l2=1e-4)
    assert found.converged and abs(found.terms["agree"]) > 2


NO_MAXIMUM = {
    "separable": (PAIR, [[0, 0], [1, 1]], None),
    "an unseen pair": (PAIR, [[0, 0], [1, 1], [0, 1], [1, 1]], None),
    "an unseen state": (LogLinear([3], {"bias": Term([0])}), [[0], [1], [1]], None),
    "a separating feature": (LOGISTIC, [[0], [0], [1], [1]], {"x": [1.0, 2.0, 3.0, 4.0]}),
    "quasi-separable": (LOGISTIC, [[0], [0], [1], [1], [1]], {"x": [1.0, 2.0, 2.0, 2.0, 4.0]}),
    "a small feature": (LOGISTIC, [[0], [1]], {"x": [-1e-9, 1e-9]}),
    "a rare feature": (LOGISTIC, [[0], [1]] * 2000, {"x": np.arange(4000) == 1}),
    "hidden labels": (chain(3), [[0, None, 0], [1, 1, None], [None, 0, 0]], None),
}


@pytest.mark.parametrize("name", NO_MAXIMUM)
@pytest.mark.parametrize("options", [{}, {"gradient_tol": 1e-2}], ids=str)
@pytest.mark.slow
def test_data_without_a_maximum_are_told(name, options):
    found = ttz.fit(*NO_MAXIMUM[name], **options)
    assert not found.converged and "no maximum" in found.message
    assert ttz.fit(*NO_MAXIMUM[name], l2=0.01).converged


@pytest.mark.parametrize(
    "options", [{"method": "pseudo_likelihood"}, {"method": "bp"}, {"initial": [0, 0, 50]}], ids=str
)
def test_no_maximum_by_any_method_and_from_any_start(options):
    found = ttz.fit(PAIR, [[0, 0], [1, 1]], **options)
    assert not found.converged and "no maximum" in str(found)
    assert not ttz.fit(PAIR, [[0, 0], [1, 1]], initial=found.weights).converged


def test_a_tiny_penalty_gives_its_own_maximum():
    found = ttz.fit(chain(2), [[0, 0]], l2=1e-9)
    best = minimize_scalar(lambda w: 1e9 * math.log1p(math.exp(-w)) + w * w / 2, (10, 20)).x
    assert found.converged and found.weights[0] == pytest.approx(best, abs=0.05)


@pytest.mark.parametrize("unit", [1e-12, 1e-6, 1.0, 1e4])
def test_a_small_feature_is_fitted_in_full(unit):
    states, x = [[1], [1], [1], [0], [0], [0], [0], [1]], unit * np.repeat([1.0, -1.0], 4)
    found = ttz.fit(LOGISTIC, states, {"x": x})
    assert found.converged and unit * found.terms["slope"][0] == pytest.approx(math.log(3), abs=1e-4)
    assert ttz.fit(LOGISTIC, states, {"x": x}, initial=found.weights).converged


def test_a_rare_state_and_redundant_weights_still_have_a_maximum():
    family = LogLinear([2, 2], {"single": Term([0, 1]), "pair": Term([(0, 1)])})
    found = ttz.fit(family, [[0, 0]] * 20000 + [[0, 1], [1, 0], [1, 1]])
    assert found.converged and ttz.probability(found.model(), {0: 1, 1: 1}).value == pytest.approx(1 / 20003, rel=0.01)
