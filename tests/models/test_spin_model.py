"""SpinModel: its checks, its tables, and the Gaussian closed form, against arbitrary precision."""

import itertools
import math
import pickle

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ttz
from tests.oracles import true_log_z
from tests.platforms import needs_long_double
from ttz.models import lattice_edges

PAIR = {(0, 1): 0.5}


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(80):
        yield


def summed(h, J, lam, values, terms):
    def log_weight(x):
        products = sum(c * mpmath.fprod(x[i] for i in scope) for scope, c in {**J, **terms}.items())
        return products + sum(a * v - b * v * v / 2 for a, b, v in zip(h, lam, x, strict=True))

    states = itertools.product(map(mpmath.mpf, values), repeat=len(h))
    return mpmath.log(sum(mpmath.exp(log_weight(x)) for x in states))


def integrated(model):
    A, h = mpmath.matrix((np.diag(model.lam) - model.J.toarray()).tolist()), mpmath.matrix(model.h.tolist())
    return (len(h) * mpmath.log(2 * mpmath.pi) - mpmath.log(mpmath.det(A)) + (h.T * mpmath.lu_solve(A, h))[0]) / 2


def gaussian(seed, margin, spread=0, n=6):
    """``margin`` is the smallest eigenvalue before the variables are rescaled by up to 10**spread each way."""
    rng = np.random.default_rng(seed)
    upper, units = np.triu(rng.standard_normal((n, n)), 1), 10 ** rng.uniform(-spread, spread, n)
    J = upper + upper.T
    lam = np.linalg.eigvalsh(J)[-1] + margin
    return ttz.SpinModel(rng.standard_normal(n) * units, J * np.outer(units, units), lam * units**2, ttz.REAL_LINE)


@given(st.integers(0, 2**16), st.sampled_from([1e-2, 1, 1e4, 1e12]))
@needs_long_double
def test_log_error_covers_the_rounding_of_the_tables(seed, scale):
    rng = np.random.default_rng(seed)
    h, lam, (a, b, c) = (scale * rng.standard_normal((3, 3))).tolist()
    J, terms, values = {(0, 1): a, (2, 1): b}, {(2, 0, 1): c}, rng.uniform(-2, 2, 3).tolist()
    model, truth = ttz.SpinModel(h, J, lam, values, terms), summed(h, J, lam, values, terms)
    tables = model.to_mrf()
    assert abs(mpmath.mpf(str(true_log_z(tables))) - truth) <= tables.log_error + 1e-18 < 1e-13 * scale
    for method in ("exact", "mean_field"):
        result = ttz.partition_function(model, method, **({"starts": 1} if method == "mean_field" else {}))
        assert result.lower <= truth <= result.upper


@pytest.mark.parametrize("method", ["auto", "exact", "tt", "wmb"])
def test_certified_methods_take_finite_models(method):
    given = [0.1, -0.3, 0.2], PAIR, [0.5, 0.0, -0.2], (-1, 0, 2.5), {(0, 1, 2): 0.3}
    result = ttz.partition_function(ttz.SpinModel(*given), method)
    assert result.converged and result.lower <= summed(*given) <= result.upper


@given(st.integers(0, 2**16), st.sampled_from([1, 1e-3, 1e-7, 1e-11]), st.sampled_from([0, 2]))
def test_the_gaussian_bounds_hold(seed, margin, spread):
    model = gaussian(seed, margin, spread)
    result, truth = ttz.partition_function(model, "exact"), integrated(model)
    assert ttz.partition_function(model, "mean_field").lower <= truth
    assert result.lower <= truth <= result.upper
    assert result.width <= 1e-12 / margin * (1 + abs(truth))


def test_a_gaussian_field_of_400_variables_is_certified():
    J = dict.fromkeys(map(tuple, lattice_edges((20, 20), periodic=True).tolist()), 1.0)
    result = ttz.partition_function(ttz.SpinModel(0.0, J, lam=4.1, values=ttz.REAL_LINE), "exact")
    waves = 2 * np.cos(2 * np.pi * np.arange(20) / 20)
    assert result.width < 1e-8
    assert result.lower <= np.log(2 * np.pi / (4.1 - waves[:, None] - waves)).sum() / 2 <= result.upper


@pytest.mark.parametrize("method", ["auto", "exact", "mean_field", "adaptive_tap"])
@pytest.mark.parametrize(
    "J, lam, terms",
    [
        (PAIR, 0.0, None),
        (PAIR, 0.4, None),
        ({(0, 1): 0.3, (1, 2): 0.3, (0, 2): 0.3}, 0.6, None),
        (PAIR, 9.0, {(0, 1, 2): 1e-3}),
    ],
    ids=["no lam", "indefinite", "singular", "cubic"],
)
def test_a_divergent_integral_is_refused(method, J, lam, terms):
    with pytest.raises(ValueError, match=r"integral diverges.*RealRange"):
        ttz.partition_function(ttz.SpinModel(np.zeros(3), J, lam, ttz.REAL_LINE, terms), method)


def test_a_gaussian_past_the_memory_limit_is_refused():
    with pytest.raises(ttz.BudgetError, match="Gaussian model of 100,000 variables needs about 240 GB"):
        ttz.partition_function(ttz.SpinModel(np.zeros(100_000), PAIR, 1.0, ttz.REAL_LINE))


@pytest.mark.parametrize(
    "given, message",
    [
        ({"lam": [1, 2]}, r"lam has shape \(2,\)"),
        ({"lam": math.nan}, "lam must be finite"),
        ({"lam": 1e41}, "the limit is 1e"),
        ({"values": ()}, "values must be a flat list"),
        ({"values": "real"}, "values cannot be read"),
        ({"values": (1, 1.0)}, "values must be distinct"),
        ({"terms": [((0, 1, 2), 1)]}, "terms must be a dict"),
        ({"terms": {(0, 1): 1}}, "Put it in h or J"),
        ({"terms": {(0, 1, 1): 1}}, "names a variable twice"),
        ({"terms": {(0, 1, -1): 1}}, "counted from 0"),
        ({"terms": {(0, 1, 3): 1}}, "terms name variable 3, but h has 3"),
        ({"terms": {(0, 1, 2): 1, (2, 1, 0): 1}}, "given twice"),
        ({"terms": {(0, 1, 2): [1, 2]}}, "must be one number"),
        ({"terms": {(0, 1, 2): 1}, "values": (0, 1e39)}, "Rescale the values"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        ttz.SpinModel(np.zeros(3), PAIR, **given)


@pytest.mark.parametrize("ends, message", [((1, 1), "low below high"), ((0, math.inf), "REAL_LINE")])
def test_a_bad_range_is_refused(ends, message):
    with pytest.raises(ValueError, match=message):
        ttz.RealRange(*ends)


def test_one_field_for_all_takes_its_count_from_the_other_arguments():
    assert ttz.SpinModel(0.1, PAIR, terms={(4, 1, 2): 1.0}).h.tolist() == [0.1] * 5
    assert ttz.SpinModel(0.1, PAIR, lam=[1, 2, 3]).n_variables == 3


def test_states_are_labelled_by_their_values():
    assert ttz.SpinModel([0, 0], PAIR, values=(-1, 0, 1)).to_mrf().with_evidence({0: -1, 1: 1}).evidence == {0: 0, 1: 2}


def test_a_model_keeps_its_own_copy_and_survives_pickling():
    h = np.ones(2)
    model = ttz.SpinModel(h, PAIR, 1.0, ttz.REAL_LINE)
    h[:] = 7
    copy = pickle.loads(pickle.dumps(model))
    assert copy.values is ttz.REAL_LINE and copy.h.tolist() == [1, 1]
