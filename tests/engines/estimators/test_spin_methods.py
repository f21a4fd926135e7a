"""TAP, adaptive TAP and susceptibility propagation, by the identities that they must obey."""

import itertools
import math

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ttz
from benchmarks.estimators import EXPECTED, table_errors
from tests.gradients import assert_marginals_are_slopes
from tests.models.test_spin_model import gaussian
from tests.oracles import true_log_z
from ttz.core.budget import Budget
from ttz.engines.estimators.adaptive_tap import AdaptiveAscent
from ttz.engines.estimators.iterative import StartOptions
from ttz.engines.estimators.spins.sites import IntervalSites
from ttz.engines.estimators.spins.system import SpinSystem
from ttz.models import grid, sherrington_kirkpatrick
from ttz.testing import mrfs

BOTH = pytest.mark.parametrize("method", ["tap", "adaptive_tap"])


def dense(seed, strength, n=5):
    rng = np.random.default_rng(seed)
    upper = strength * np.triu(rng.standard_normal((n, n)), 1)
    return rng.standard_normal(n) / 2, upper + upper.T


@given(st.integers(0, 2**16), st.sampled_from([1, 1e-2]))
def test_adaptive_tap_is_exact_on_gaussians(seed, margin):
    model = gaussian(seed, margin)
    precision = np.diag(model.lam) - model.J.toarray()
    mean = np.linalg.solve(precision, model.h)
    truth = (6 * math.log(2 * math.pi) - np.linalg.slogdet(precision)[1] + model.h @ mean) / 2
    result, found = ttz.partition_function(model, "adaptive_tap"), ttz.susceptibility(model, "adaptive_tap")
    assert result.converged and result.log_z == pytest.approx(truth, abs=1e-8)
    assert found.means == pytest.approx(mean) and found.chi == pytest.approx(np.linalg.inv(precision))


def test_the_ascent_reaches_the_gaussian_answer_from_scratch():
    model, options = gaussian(0, 0.3), StartOptions()
    system = SpinSystem(model, Budget())
    ascent = AdaptiveAscent(system, system.state(model.h.copy(), model.lam.copy()), np.eye(6))
    assert ascent.run(options, Budget(options)).log_z == pytest.approx(
        ttz.partition_function(model, "exact").log_z, abs=1e-10
    )


def test_a_very_wide_interval_gives_the_gaussian_answer():
    line = gaussian(1, 2.0, n=3)
    wide = ttz.SpinModel(line.h, line.J, line.lam, ttz.RealRange(-1e4, 1e4))
    truth = ttz.partition_function(line, "exact").log_z
    assert ttz.partition_function(wide, "adaptive_tap").log_z == pytest.approx(truth, abs=1e-9)


@pytest.mark.parametrize(
    "R, L", [(0, 0), (3, 0), (-800, 0), (0.3, 1), (100, 400), (900, 50), (0, -3), (-60, -120), (-30, -40), (5, -1e-9)]
)
def test_quadrature_follows_the_density(R, L):
    cuts = [-1, -0.95, -0.5, 0, 0.25, 0.5, 1.5, 1.95, 2]
    z, first, second = (mpmath.quad(lambda x, k=k: x**k * mpmath.exp(R * x - L * x * x / 2), cuts) for k in range(3))
    entropy = mpmath.log(z) - (R * first - L * second / 2) / z
    sites = IntervalSites(ttz.RealRange(-1, 2))
    found = [*sites.moments_of_one(R, L), sites.entropy(np.array(float(R)), np.array(float(L)))]
    assert found == pytest.approx([float(v) for v in (first / z, second / z - (first / z) ** 2, entropy)], abs=1e-10)


@pytest.mark.parametrize("method", ["mean_field", "tap", "adaptive_tap"])
@pytest.mark.parametrize("values", [(-1, 1), (0, 1, 2.5), ttz.RealRange(-1, 2)], ids=str)
def test_the_slope_in_h_is_m(method, values):
    (h, J), direction = dense(0, 0.3, n=4), np.array([1.0, -2.0, 0.5, 3.0])
    below, model, above = (ttz.SpinModel(h + step * direction, J, 0.4, values) for step in (-1e-5, 0, 1e-5))
    rise = ttz.partition_function(above, method).log_z - ttz.partition_function(below, method).log_z
    assert rise / 2e-5 == pytest.approx(ttz.susceptibility(model, method).means @ direction, abs=1e-7)


@BOTH
def test_marginals_are_the_slopes_of_the_value(method):
    assert_marginals_are_slopes(grid(3, J="uniform", h="uniform", beta=0.4).with_evidence({4: 0}), method)


@BOTH
@pytest.mark.parametrize("values", [(-1, 1), (-1, 0, 1)])
def test_factor_marginals_are_distributions_that_agree_with_the_variables(method, values):
    model = ttz.SpinModel(*dense(2, 1.5), values=values, terms={(0, 1, 3): 0.4})
    found = ttz.marginals(model, method)
    for k, (scope, _) in enumerate(model.to_mrf().factors):
        assert found.factors[k].min() >= 0
        assert found.factors[k].reshape(len(values), -1).sum(axis=1) == pytest.approx(found.variables[scope[0]])


@pytest.mark.parametrize("strength", [0.3, 3, 50, 1e6])
def test_adaptive_tap_never_ends_below_mean_field(strength):
    for seed in range(3):
        model = ttz.SpinModel(*dense(seed, strength), values=(-1, 0, 1))
        result, start = (ttz.partition_function(model, name, starts=1) for name in ("adaptive_tap", "mean_field"))
        assert result.converged or result.details["best_log_weight"] > result.log_z
        assert result.log_z >= start.log_z - 1e-9 * strength


def test_adaptive_tap_is_no_bound():
    triangle = ttz.ising(np.zeros(3), {(0, 1): -5, (1, 2): -5, (0, 2): -5})
    result = ttz.partition_function(triangle, "adaptive_tap", starts=1)
    assert result.log_z - true_log_z(triangle) == pytest.approx(1.32, abs=0.01) and result.lower == -math.inf


@BOTH
def test_with_terms_the_error_is_of_third_order(method):
    rng = np.random.default_rng(0)
    h, scopes = rng.standard_normal(5), [*itertools.combinations(range(5), 3), (0, 1, 2, 3), (0, 1, 2, 3, 4)]
    weights, errors = rng.standard_normal(len(scopes)), []
    for strength in (0.004, 0.002):
        model = ttz.SpinModel(h, {}, values=(-1, 0, 1), terms=dict(zip(scopes, strength * weights, strict=True)))
        errors.append(ttz.partition_function(model, method).log_z - float(true_log_z(model.to_mrf())))
    assert errors[0] / errors[1] == pytest.approx(8, rel=0.1)


@BOTH
@given(mrfs(positive=True, max_states=2, temperature=(30, 100)))
def test_warm_binary_tables_convert(method, model):
    assert ttz.partition_function(model, method).log_z == pytest.approx(float(true_log_z(model)), abs=2e-3)


@BOTH
def test_a_stalled_run_says_so(method):
    result = ttz.partition_function(sherrington_kirkpatrick(10, h="uniform"), method, max_sweeps=2)
    assert not result.converged and result.details["sweeps"] == 2


@BOTH
def test_tables_that_are_not_spins_are_refused(method):
    with pytest.raises(ValueError, match=r"variable 1 has 3 states.*SpinModel.*default method"):
        ttz.partition_function(ttz.MRF([2, 3], [((0, 1), np.ones((2, 3)))]), method)
    with pytest.raises(ValueError, match="factor 0 has a zero"):
        ttz.partition_function(ttz.MRF([2, 2], [((0, 1), np.eye(2))]), method)


@BOTH
def test_a_term_with_too_many_subsets_is_refused(method):
    with pytest.raises(ttz.BudgetError, match="subsets"):
        ttz.partition_function(ttz.SpinModel(0.1, {}, terms={tuple(range(60)): 1.0}), method)


def test_dense_matrices_past_the_memory_limit_are_refused():
    with pytest.raises(ttz.BudgetError, match=r"400 x 400.*'tap'"):
        ttz.partition_function(grid(20), "adaptive_tap", memory_limit=1e6)
    with pytest.raises(ttz.BudgetError, match="400 x 400 matrix chi"):
        ttz.susceptibility(grid(20), "mean_field", memory_limit=1e6)


def test_susceptibility_keeps_the_numbers_of_observed_and_forced_spins():
    factors = [*grid(1, 4, beta=0.3).factors, ((3,), [-np.inf, 0.0])]
    found = ttz.susceptibility(ttz.MRF([2] * 4, factors, log=True, evidence={0: 0}), "adaptive_tap")
    inner = ttz.susceptibility(ttz.SpinModel([-0.3, 0.3], {(0, 1): 0.3}), "adaptive_tap")
    assert found.means == pytest.approx([-1, *inner.means, 1])
    assert found.chi == pytest.approx(np.pad(inner.chi, 1))


@pytest.mark.parametrize(
    "model, method, message",
    [
        (grid(2), "ais", "method 'ais' gives no marginals"),
        (ttz.MRF([3]), "adaptive_tap", "variable 0 has 3 states"),
        (ttz.MRF([2], [((0,), [0, 0])]), "adaptive_tap", "Z is 0"),
        (gaussian(0, 1), "tap", "no maximum"),
    ],
)
def test_susceptibility_refusals(model, method, message):
    with pytest.raises(ValueError, match=message):
        ttz.susceptibility(model, method)


@pytest.mark.slow
@pytest.mark.parametrize("case", [("SK", 2), ("Hopfield", 1), ("Blume-Capel", 1)], ids=str)
def test_the_table_of_errors_is_reproduced_or_bettered(case):
    assert (table_errors(*case, single_start=True) <= np.array(EXPECTED[case]) + 5e-4).all()
