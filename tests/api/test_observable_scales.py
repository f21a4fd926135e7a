"""Values stay right at mixed scales, extreme temperatures, rare states and any labels; hopeless calls are refused."""

import math

import numpy as np
import pytest

import ttz
from tests.api.test_observables import BOND, true_curve, true_mean
from tests.oracles import true_marginal
from ttz.models import grid, lattice_edges, torus


@pytest.mark.parametrize(
    "betas", [[1, 100, 1000], [-1e6, -1e4, 1], [1e-9, 1, 1 + 1e-13, 50], [0, 20, 21, 22, 23]], ids=str
)
@pytest.mark.slow
def test_one_temperature_is_not_spoiled_by_the_others(betas):
    curve, truth = ttz.thermodynamics(torus(4), betas), np.array([true_curve(torus(4), beta) for beta in betas], float)
    mild = np.abs(curve.betas) <= 1000
    assert curve.converged[mild].all()
    assert curve.heat_capacity[mild] == pytest.approx(truth[mild, 3], rel=1e-5, abs=1e-6)
    assert curve.entropy[mild] == pytest.approx(truth[mild, 2], abs=1e-6)


@pytest.mark.parametrize(
    "extra", [1e12 * np.ones((2, 2)), 1e9 * BOND, [[0, -1e30], [0, 0]]], ids=["flat", "bond", "wall"]
)
def test_a_huge_table_beside_small_ones(extra):
    small = [((0, 1), BOND), ((1, 2), 0.5 * BOND), ((2,), [0.25, 0])]
    curve = ttz.thermodynamics(ttz.MRF([2] * 3, [*small, ((0, 2), extra)], log=True), [1.0])
    _, _, entropy, capacity = true_curve(ttz.MRF([2] * 3, [*small, ((0, 2), extra - np.max(extra))], log=True), 1.0)
    assert (curve.entropy[0], curve.heat_capacity[0]) == pytest.approx((entropy, capacity), rel=1e-3)


@pytest.mark.parametrize("method", ["auto", "exact", "tt", "wmb"])
@pytest.mark.parametrize("gap", [20, 40, 300])
def test_a_huge_term_on_a_rare_state(method, gap):
    model = ttz.MRF([3, 2], [((0,), [0, -gap, -gap]), ((0, 1), [[0, 0], [0, 1], [0, 0]])], log=True)
    terms = [((0,), [0, math.exp(gap), -0.5 * math.exp(gap)]), ((1,), [0, 1])]
    found, truth = ttz.expectation(model, terms, method), float(true_mean(model, terms))
    assert found.converged and found.value == pytest.approx(truth, rel=1e-5)
    assert found.lower <= truth <= found.upper < found.lower + 1e-3


def test_a_rare_state_keeps_its_digits_even_if_its_probability_underflows():
    found = ttz.expectation(ttz.MRF([2], [((0,), [0, -800])], log=True), [((0,), [0, 1e140])])
    assert found.converged and found.value == pytest.approx(math.exp(140 * math.log(10) - 800), rel=1e-9, abs=0)


def test_the_mean_of_an_impossible_state_is_zero():
    found = ttz.expectation(ttz.MRF([2, 2], [((0, 1), np.eye(2))]), [((0, 1), 1 - np.eye(2))])
    assert found.converged and found.value == 0 and found.upper < 1e-300


def test_a_rare_term_among_many_on_a_lattice():
    lattice, bonds = grid(9, beta=0.3), [(edge, BOND) for edge in lattice_edges((9, 9))]
    model = ttz.MRF([2] * 82, [*lattice.factors, ((81,), [0, -60])], log=True)
    found = ttz.expectation(model, [*bonds, ((81,), [0, math.exp(60)])])
    assert found.converged and found.value == pytest.approx(ttz.expectation(lattice, bonds).value + 1, abs=1e-6)


def test_differences_of_an_estimator_do_not_pass_for_a_rare_mean():
    found = ttz.expectation(ttz.MRF([2], [((0,), [0, -40])], log=True), [((0,), [0, math.exp(40)])], "n_vicinity")
    assert not found.converged or found.value == pytest.approx(1, rel=1e-3)


def test_the_default_susceptibility_is_accurate_where_that_is_affordable():
    found = ttz.susceptibility(grid(4, beta=1))
    assert found.converged and found.chi.sum() / 16 == pytest.approx(15.39566, abs=1e-5)


@pytest.mark.parametrize(
    "model", [grid(24, beta=0.2), ttz.SpinModel([0, 0], {(0, 1): 3.0}, values=ttz.RealRange(-1, 1))]
)
def test_the_default_susceptibility_is_not_converged_elsewhere(model):
    found = ttz.susceptibility(model, effort=0.01)
    assert not found.converged and np.isfinite(found.chi).all() and (found.variances > 0).all()


@pytest.mark.parametrize("method", ["auto", "bp", "adaptive_tap", "tap", "mean_field"])
@pytest.mark.parametrize("labels", [[1, -1], ["+1", "-1"], [0, 1], [True, False], [7.5, 2], ["down", "up"]], ids=str)
def test_the_values_follow_the_labels(method, labels):
    factors = [((0,), [1, 3]), ((1,), [2, 1]), ((2,), [0, 1])]
    model = ttz.MRF([2] * 4, factors, state_labels=[labels] * 4).with_evidence({3: 0}, by_number=True)
    first, second = (-1, 1) if labels[0] == "down" else map(float, labels)
    found, p = ttz.susceptibility(model, method), np.array([3 / 4, 1 / 3, 1, 0])
    assert found.means == pytest.approx(first + p * (second - first))
    assert found.chi == pytest.approx(np.diag(p * (1 - p) * (second - first) ** 2), abs=1e-8)


def test_covariances_of_unsorted_values_with_an_offset_and_a_rare_state():
    labels = [[1e9 + 2, 1e9, 1e9 + 1], [5, -5]]
    model = ttz.MRF([3, 2], [((0, 1), [[0, -50], [0.3, -49], [1, -52]])], log=True, state_labels=labels)
    p, x, y = true_marginal(model, [0, 1]), np.array([2.0, 0.0, 1.0]), np.array([0.0, -10.0])
    x, y = x - x @ p.sum(axis=1), y - y @ p.sum(axis=0)
    truth = [[x**2 @ p.sum(axis=1), x @ p @ y], [x @ p @ y, y**2 @ p.sum(axis=0)]]
    assert ttz.susceptibility(model).chi == pytest.approx(np.array(truth), rel=1e-8, abs=0)


@pytest.mark.parametrize("method", ["bp", "mean_field"])
@pytest.mark.parametrize("count", [16, 20])
@pytest.mark.parametrize("table", [[[2, 1], [1, 3]], [[2, 1], [1, 0]]], ids=["positive", "zeros"])
def test_a_hopeless_number_of_runs_is_refused_at_once(method, count, table):
    model = ttz.MRF([2] * 25, [(edge, table) for edge in lattice_edges((5, 5))])
    with pytest.raises(ttz.BudgetError, match=r"needs about [\d,]+ runs.*Raise effort"):
        ttz.joint_marginal(model, range(count), method, effort=0.02)


def test_zeros_that_leave_few_runs_are_not_refused():
    model = ttz.MRF([2] * 20, [((0,), [1, 3]), *(((i, i + 1), np.eye(2)) for i in range(19))])
    assert ttz.joint_marginal(model, range(20), "bp").table[(1,) * 20] == pytest.approx(0.75)
