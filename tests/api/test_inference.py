import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ttz
from benchmarks.marginals import published_difference
from tests.oracles import log_joint, true_log_z, true_marginal
from ttz.models import grid
from ttz.testing import mrfs

WITH_MARGINALS = ["auto", "exact", "tt", "bp", "mean_field"]
WEATHER = ttz.MRF(
    [2, 3],
    [(("traffic", "rain"), [[6, 1], [3, 4], [1, 5]])],
    names=["rain", "traffic"],
    state_labels=[["no", "yes"], ["light", "normal", "heavy"]],
)


@pytest.mark.parametrize(("method", "options"), [("auto", {}), ("exact", {}), ("tt", {"tol": 1e-10})])
@given(model=mrfs(temperature=(0.5, 100)))
def test_marginals_equal_enumeration(method, options, model):
    if true_log_z(model) == -math.inf:
        with pytest.raises(ValueError, match="weight 0"):
            ttz.marginals(model, method, **options)
        return
    found = ttz.marginals(model, method, **options)
    assert found.result.lower <= true_log_z(model) <= found.result.upper
    assert (len(found.variables), len(found.factors)) == (model.n_variables, model.n_factors)
    for v, table in enumerate(found.variables):
        np.testing.assert_allclose(table, true_marginal(model, [v]), atol=1e-9, rtol=0, strict=True)
    for (scope, _), table in zip(model.factors, found.factors, strict=True):
        np.testing.assert_allclose(table, true_marginal(model, scope), atol=1e-9, rtol=0, strict=True)


@pytest.mark.parametrize("method", [*WITH_MARGINALS, "tap", "adaptive_tap"])
def test_every_method_is_close_on_a_weakly_coupled_model(method):
    model = grid(3, J="uniform", h=np.linspace(-9, 9, 9), beta=0.05).with_evidence({4: 1})
    found = ttz.marginals(model, method)
    assert found.result.method == method
    assert found.variables[4].tolist() == [0, 1]
    for (scope, _), table in zip(model.factors, found.factors, strict=True):
        np.testing.assert_allclose(table, true_marginal(model, scope), atol=0.02)


def test_look_up_by_name_and_label():
    found = ttz.marginals(WEATHER.with_evidence({"traffic": "heavy"}))
    assert found.of("rain") == pytest.approx({"no": 1 / 6, "yes": 5 / 6})
    assert found.variables["traffic"].tolist() == found.variables[-1].tolist() == [0, 0, 1]
    assert len(found.variables[:5]) == 2
    assert pickle.loads(pickle.dumps(found)).of("rain") == found.of("rain")
    with pytest.raises(ValueError, match="'snow' is not among the variables"):
        found.of("snow")
    with pytest.raises(IndexError, match="no marginal 1"):
        found.factors[1]


def test_positions_stay_positions_when_names_are_integers():
    found = ttz.marginals(ttz.MRF([2, 2], [((0,), [1, 3])], names=[1, 0]))
    assert found.variables[0] == pytest.approx([0.25, 0.75])
    assert found.of(1) == pytest.approx({0: 0.25, 1: 0.75})


def test_spin_models_go_by_value():
    model = ttz.SpinModel([0.7], {}, values=(-1, 0, 1))
    expected = {value: math.exp(0.7 * value) / (1 + 2 * math.cosh(0.7)) for value in (-1, 0, 1)}
    assert ttz.marginals(model).of(0) == pytest.approx(expected)
    assert ttz.marginals(model, "tap").of(0) == pytest.approx(expected)
    assert ttz.probability(model, {0: 1}).value == pytest.approx(expected[1])
    with pytest.raises(ValueError, match="2 is not among the states"):
        ttz.probability(model, {0: 2})
    with pytest.raises(ValueError, match=r"ttz\.susceptibility"):
        ttz.marginals(ttz.SpinModel([0.7], {}, lam=1.0, values=ttz.REAL_LINE))


@pytest.mark.parametrize("method", ["sum_all", "taylor", "wmb", "ais"])
def test_methods_without_marginals_name_those_with(method):
    with pytest.raises(ValueError, match=r"gives no marginals\. Choose from auto, exact, tt, .*mean_field"):
        ttz.marginals(WEATHER, method)


@pytest.mark.parametrize("method", WITH_MARGINALS)
def test_impossible_evidence_that_no_single_table_shows(method):
    """With x3 = 1 the three others must differ in pairs, which two states cannot do."""
    table = np.stack([np.ones((2, 2)), 1 - np.eye(2)], axis=-1)
    model = ttz.MRF([2] * 4, [((a, b, 3), table) for a, b in [(0, 1), (1, 2), (0, 2)]], evidence={3: 1})
    with pytest.raises(ValueError, match="the evidence is impossible"):
        ttz.marginals(model, method)
    with pytest.raises(ValueError, match="the evidence is impossible"):
        ttz.probability(model, {3: 1}, method)


@pytest.mark.parametrize(("method", "options"), [("auto", {}), ("tt", {"max_rank": 1}), ("mean_field", {}), ("bp", {})])
@given(model=mrfs(), data=st.data())
def test_probability_holds_the_truth(method, options, model, data):
    if true_log_z(model) == -math.inf:
        return
    variables = data.draw(st.lists(st.integers(0, model.n_variables - 1), unique=True))
    states = {v: data.draw(st.integers(0, int(model.cardinalities[v]) - 1)) for v in variables}
    joint = log_joint(list(model.cardinalities), model.factors, model.log, model.evidence)
    part = np.logaddexp.reduce(joint[tuple(states.get(v, slice(None)) for v in range(model.n_variables))].ravel())
    truth = part - np.logaddexp.reduce(joint.ravel())
    found = ttz.probability(model, states, method, **options)
    assert found.log_lower <= truth <= found.log_upper
    assert 0 <= found.lower <= np.exp(truth) <= found.upper <= 1
    assert found.lower <= found.value <= found.upper
    assert method != "auto" or found.upper - found.lower < 1e-8


def test_probability_by_labels_and_at_the_extremes():
    found = ttz.probability(WEATHER, {"rain": "yes", "traffic": "light"})
    assert Fraction(found.lower) < Fraction(1, 20) < Fraction(found.upper)
    wet = WEATHER.with_evidence({"rain": "yes"})
    assert (ttz.probability(wet, {"rain": "no"}).upper, ttz.probability(wet, {"rain": "yes"}).lower) == (0, 1)
    tiny = ttz.probability(ttz.MRF([2], [((0,), [0, -5000])], log=True), {0: 1})
    assert tiny.lower == 0 < tiny.upper < 1e-300
    assert -5000 - 1e-9 < tiny.log_lower < -5000 < tiny.log_upper < -5000 + 1e-9


@pytest.mark.slow
def test_published_marginals(uai_dir):
    differences = {path.name: published_difference(path)[0] for path in uai_dir.glob("*.MAR")}
    assert differences and max(differences.values()) < 1e-5, differences
