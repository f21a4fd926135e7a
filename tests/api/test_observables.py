"""Means, thermodynamics, joint marginals and accurate covariances, against enumeration and Kac-Ward."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ttz
from tests.oracles import kac_ward, log_joint, true_marginal
from tests.platforms import needs_long_double
from ttz.api.methods import get_method
from ttz.core.budget import Budget
from ttz.engines.observables.thermodynamics import Curve
from ttz.engines.solver import Solver
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models import grid, lattice_edges, potts
from ttz.testing import mrfs

BOND = np.array([[1.0, -1.0], [-1.0, 1.0]])
CHAIN = ttz.MRF([3] * 6, [((i, i + 1), 1 + np.arange(9).reshape(3, 3) * np.eye(3)) for i in range(5)])
IMPOSSIBLE = ttz.MRF([2, 2], [((0, 1), np.eye(2)), ((0, 1), 1 - np.eye(2))])


def logs_of(model):
    return log_joint(list(model.cardinalities), model.factors, model.log, model.evidence)


def true_mean(model, terms):
    logs = logs_of(model)
    weights = np.exp(logs - logs.max())
    return (weights * log_joint(list(model.cardinalities), terms, True)).sum() / weights.sum()


def true_curve(model, beta):
    """ln Z, energy, entropy and heat capacity."""
    logs = logs_of(model)[logs_of(model) > -np.inf]
    top = (beta * logs).max()
    weights = np.exp(beta * logs - top)
    log_z, p = top + np.log(weights.sum()), weights / weights.sum()
    return log_z, -p @ logs, -p @ np.log(np.where(p > 0, p, 1)), beta**2 * p @ (logs - p @ logs) ** 2


def lattice_log_z(rows, cols, beta):
    edges = lattice_edges((rows, cols))
    return kac_ward(np.stack(np.divmod(np.arange(rows * cols), cols), axis=1), edges, np.full(len(edges), beta))


def lattice_derivatives(rows, cols, beta, step=1e-3):
    values = [lattice_log_z(rows, cols, beta + k * step) for k in range(-2, 3)]
    return np.dot([1, -8, 0, 8, -1], values) / (12 * step), np.dot([-1, 16, -30, 16, -1], values) / (12 * step**2)


@settings(max_examples=60)
@given(mrfs(), st.integers(0, 2**16), st.sampled_from([1e-100, 1, 1e6]), st.sampled_from(["auto", "tt", "wmb"]))
@needs_long_double
def test_a_mean_is_enclosed_tightly(model, seed, scale, method):
    rng = np.random.default_rng(seed)
    scopes = [rng.permutation(model.n_variables)[: rng.integers(4)] for _ in range(4)]
    terms = [(tuple(scope), scale * rng.standard_normal(model.cardinalities[scope])) for scope in scopes]
    if logs_of(model).max() == -np.inf:
        with pytest.raises(ValueError, match="weight 0"):
            ttz.expectation(model, terms, method)
        return
    found, truth = ttz.expectation(model, terms, method, effort=0.02), true_mean(model, terms)
    assert found.lower <= truth <= found.upper and found.lower <= found.value <= found.upper
    assert found.width < scale * (1e-5 if method == "auto" else 1e-3)


@pytest.mark.parametrize("options", [{"max_rank": 2}, {"eps": 1e-2}, {"tol": 1e-2}, {"certify": False}], ids=str)
def test_a_rough_sweep_still_encloses_the_mean(options):
    model, terms = grid(4, J="uniform", h="uniform"), [((0, 15), BOND), ((5, 6), BOND), ((3,), [1, 2])]
    found, truth = ttz.expectation(model, terms, "tt", **options), true_mean(model, terms)
    assert found.lower <= truth <= found.upper and found.lower <= found.value <= found.upper
    # What rank 2 keeps of two nearly equal directions depends on the last digits, and the value with it.
    assert "max_rank" in options or found.value == pytest.approx(truth, abs=0.05)
    assert "tol" not in options or (found.converged and found.width <= 1e-2)


def test_the_energy_of_a_lattice():
    terms = [(edge, -BOND) for edge in lattice_edges((30, 34))]
    found = ttz.expectation(grid(30, 34, beta=0.42), terms)
    assert found.lower < -lattice_derivatives(30, 34, 0.42, 3e-4)[0] < found.upper < found.lower + 1e-2


def test_a_correlation_across_a_long_chain():
    found = ttz.expectation(grid(1, 100, beta=2.0), [((90, 3), BOND)])
    assert found.lower <= math.tanh(2) ** 87 <= found.upper < found.lower + 1e-6 and found.converged


def test_a_step_that_misjudged_the_variance_is_mended():
    """The spins turn together, so their sum varies 400 times as much as if they were independent."""
    found = ttz.expectation(grid(1, 400, beta=8.0), [((v,), [-1, 1]) for v in range(400)])
    assert found.lower <= 0 <= found.upper < 1e-4


def test_the_value_of_a_certain_event_is_no_more_than_one():
    assert ttz.expectation(grid(3, h=1.0, beta=400), [((0,), [0, 1])]).value <= 1


def test_a_soft_zero_does_not_swallow_the_tilt():
    found = ttz.expectation(ttz.MRF([3], [((0,), [0.0, 0.0, -1e30])], log=True), [((0,), [0, 1, 2])])
    assert found.value == pytest.approx(0.5, abs=1e-6) and found.width < 1e-5


@pytest.mark.parametrize("method, accuracy", [("bp", 1e-8), ("mean_field", 1.0), ("ais", 0.3), ("n_vicinity", 2.0)])
def test_a_method_without_bounds_gives_a_value_and_the_range(method, accuracy):
    terms = [((1, 0), np.eye(3)), ((0, 4), np.eye(3))]
    found = ttz.expectation(CHAIN, terms, method, **({"steps": 30} if method == "ais" else {}))
    assert found.value == pytest.approx(true_mean(CHAIN, terms), abs=accuracy)
    assert (found.lower, found.upper) == pytest.approx((0, 2))


def test_terms_take_names_generators_and_spin_models():
    model = ttz.MRF([2, 3], [((0, 1), [[6, 3, 1], [1, 4, 5]])], names=["rain", "traffic"], evidence={"traffic": 1})
    terms = (term for term in [(("traffic", "rain"), [[9, 9], [0, 7], [9, 9]]), ((), 1.0)])
    with np.errstate(all="raise"):
        assert ttz.expectation(model, terms).value == pytest.approx(5)
        assert ttz.expectation(model, []).value == 0
    spin = ttz.SpinModel([0.3], {}, values=(-1, 1))
    assert ttz.expectation(spin, {(0,): [-1, 1]}).value == pytest.approx(math.tanh(0.3))


@pytest.mark.parametrize(
    "terms, message",
    [
        ([((0,), [1, 2, 3])], "factor 0.*shape"),
        ([((9,), [1, 2])], "factor 0 has a bad scope"),
        ([((0,), [1, 2]), ((1,), [0, -np.inf])], "term 1 holds -inf"),
        ([((0,), [1, np.nan])], "factor 0"),
        (((0,), [1, 2]), "not a .scope, table. pair"),
        (3, "list of .scope, table. pairs"),
    ],
)
def test_bad_terms_are_refused(terms, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ttz.expectation(grid(2), terms)


@pytest.mark.parametrize(
    "call",
    [
        lambda model: ttz.expectation(model, [((0,), [0, 1])], "bp"),
        lambda model: ttz.expectation(model, []),
        lambda model: ttz.thermodynamics(model, [0.0]),
        lambda model: ttz.joint_marginal(model, [0, 1]),
        lambda model: ttz.susceptibility(model, "auto"),
    ],
)
@pytest.mark.parametrize("model", [IMPOSSIBLE, ttz.MRF([2, 2], [((0,), [0, 0])])])
def test_a_model_without_a_distribution_is_refused(call, model):
    with pytest.raises(ValueError, match="Z = 0"):
        call(model)


@given(mrfs(temperature=(0.1, 100)).filter(lambda model: logs_of(model).max() > -np.inf))
@pytest.mark.slow
def test_thermodynamics_equals_enumeration(model):
    betas = [1.0, 0.0, 7.0, -0.5, 1.0, 1e-9]
    with np.errstate(all="raise"):
        curve = ttz.thermodynamics(model, betas)
    log_z, energy, entropy, capacity = np.array([true_curve(model, beta) for beta in betas]).T
    for name, truth in (("log_z", log_z), ("energy", energy), ("entropy", entropy)):
        lower, value, upper = (getattr(curve, name + end) for end in ("_lower", "", "_upper"))
        assert (lower - 1e-17 <= truth).all() and (truth <= upper + 1e-17).all() and (upper - lower < 1e-3).all()
        assert value == pytest.approx(truth.astype(float), abs=1e-7)
    assert curve.heat_capacity == pytest.approx(capacity.astype(float), abs=1e-6, rel=1e-6)
    assert (np.abs(curve.heat_capacity - capacity) <= 10 * curve.heat_capacity_error + 1e-20).all()
    assert curve.converged.all()


@pytest.mark.parametrize("betas", [0.4, [], [[0.1, 0.4]], np.float32([0.5]), range(2)], ids=str)
def test_the_curve_has_the_shape_of_betas(betas):
    curve = ttz.thermodynamics(potts(2), betas)
    assert {np.shape(field) for field in vars(curve).values()} == {np.shape(betas)}


@pytest.mark.parametrize("betas", [[math.inf], [math.nan], ["1"], [1e200]], ids=str)
def test_bad_betas_are_refused(betas):
    with pytest.raises(ValueError, match="betas"):
        ttz.thermodynamics(grid(2), betas)


@pytest.mark.parametrize("method, side", [("tt", 12), pytest.param("auto", 32, marks=pytest.mark.slow)])
def test_the_heat_capacity_of_a_lattice(method, side):
    betas = np.array([0.3, 0.45, 0.7])
    curve = ttz.thermodynamics(grid(side), betas, method)
    slopes, curvatures = np.array([lattice_derivatives(side, side, beta) for beta in betas]).T
    assert curve.heat_capacity == pytest.approx(betas**2 * curvatures, rel=1e-5)
    assert (curve.energy_lower < -slopes).all() and (-slopes < curve.energy_upper).all()
    assert (curve.energy_upper - curve.energy_lower < 0.2).all()


@pytest.mark.slow
def test_noisy_runs_leave_the_heat_capacity_to_the_neighbours():
    model, betas = grid(4, h="uniform"), np.linspace(0.3, 0.5, 9)
    graph, exact = FactorGraph.from_model(model), get_method("exact")
    solver = Solver(exact, exact.parse({}), Budget())
    noisy = Solver(get_method("ais"), get_method("ais").parse({"steps": 5}), solver.budget)
    curve = Curve(graph, solver, lambda centre: noisy).trace(betas.tolist(), lambda found: None)
    for beta, own in zip(betas, curve, strict=True):
        assert (
            abs(own.heat_capacity - true_curve(model, beta)[3]) < 3 * own.heat_capacity_error < 0.3 * own.heat_capacity
        )


def test_belief_propagation_has_the_thermodynamics_of_a_tree():
    curve = ttz.thermodynamics(CHAIN, [0.8], "bp")
    assert curve.heat_capacity[0] == pytest.approx(float(true_curve(CHAIN, 0.8)[3]), rel=1e-6)


def test_a_curve_that_the_budget_cuts_short_says_so():
    model, betas = grid(4, h="uniform"), np.linspace(0, 1, 30)
    curve = ttz.thermodynamics(model, betas, "tt", effort=1e-4)
    log_z, energy = np.array([true_curve(model, beta)[:2] for beta in betas[::7]]).T
    assert not curve.converged[1:].any() and (curve.heat_capacity_error[1:] > 0.1).all()
    assert (curve.log_z_lower[::7] <= log_z).all() and (log_z <= curve.log_z_upper[::7]).all()
    assert (curve.energy_lower[::7] <= energy).all() and (energy <= curve.energy_upper[::7]).all()
    assert not any(np.isnan(field).any() for field in vars(curve).values())


@given(mrfs().filter(lambda model: logs_of(model).max() > -np.inf), st.integers(0, 2**16))
def test_a_joint_marginal_equals_enumeration(model, seed):
    rng = np.random.default_rng(seed)
    scope = rng.permutation(model.n_variables)[: rng.integers(4)]
    found = ttz.joint_marginal(model, scope)
    assert found.table == pytest.approx(true_marginal(model, scope), abs=1e-9) and found.converged


@pytest.mark.parametrize("method, scope", [("bp", [5, 0, 2]), ("exact", [5, 0, 2, 4, 1]), ("tt", [0, 5])])
def test_joint_marginals_on_a_chain(method, scope):
    assert ttz.joint_marginal(CHAIN, scope, method).table == pytest.approx(true_marginal(CHAIN, scope), abs=1e-8)


@pytest.mark.parametrize("variables, message", [([0, 0], "distinct"), ({0, 1}, "has an order"), ([7], "7")])
def test_bad_variables_are_refused(variables, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ttz.joint_marginal(CHAIN, variables)


def assert_moments(found, tables, values):
    n = tables.n_variables
    p = true_marginal(tables, range(n)).ravel()
    x = np.array(values)[np.indices(tables.cardinalities).reshape(n, -1)]
    assert found.means == pytest.approx(x @ p, abs=1e-8)
    assert found.chi == pytest.approx(np.cov(x, aweights=p, bias=True), abs=1e-8)
    assert found.variances == pytest.approx(found.chi.diagonal()) and found.converged


@pytest.mark.parametrize("method", ["auto", "exact", "tt"])
def test_accurate_covariances_of_many_values(method):
    couplings = {(0, 1): 0.9, (1, 2): -0.7, (0, 2): 0.4, (2, 3): 1.2}
    model = ttz.SpinModel([0.3, 0, -1, 0], couplings, 0.5, (-1, 0, 2.5), {(0, 1, 3): 0.2})
    assert_moments(ttz.susceptibility(model, method), model.to_mrf(), model.values)


@pytest.mark.parametrize("method", ["auto", "bp"])
def test_accurate_covariances_with_zeros_and_evidence(method):
    model = ttz.MRF([2] * 6, [((i, i + 1), [[1, 2 + i], [1, 0]]) for i in range(4)], evidence={1: 1})
    assert_moments(ttz.susceptibility(model, method), model, (-1, 1))


def test_accurate_covariances_of_a_gaussian():
    found = ttz.susceptibility(ttz.SpinModel([1, 0], {(0, 1): 0.5}, 1.0, ttz.REAL_LINE), "exact")
    assert found.chi == pytest.approx(np.linalg.inv([[1, -0.5], [-0.5, 1]])) and found.variances[0] == found.chi[0, 0]


def test_covariances_that_the_budget_does_not_cover_are_refused():
    with pytest.raises(ttz.BudgetError, match=r"chi takes 901 runs.*Raise effort"):
        ttz.susceptibility(grid(30), "bp", effort=1e-2)


@pytest.mark.parametrize("small", [1e-212, 1e-250])
def test_large_terms_that_cancel_beside_a_tiny_one(small):
    terms = [((0,), [1e100, 1e100]), ((1,), [-1e100, -1e100]), ((2,), [0.0, small])]
    found = ttz.expectation(ttz.MRF([2, 2, 2], [((0, 1), [[1, 2], [3, 4]])]), terms)
    assert found.lower <= small / 2 <= found.upper < 2 * small


@pytest.mark.parametrize("tol", [1e-12, 1e-3])
def test_a_constant_term_converges_only_within_tol(tol):
    found = ttz.expectation(ttz.MRF([2], []), [((0,), [1e10, 1e10]), ((), 0.1)], tol=tol)
    assert found.converged == (found.width <= tol) == (tol == 1e-3)


def test_integer_names_are_never_taken_for_other_variables():
    tables = [((0,), [1, 3]), ((1,), [4, 1])]
    swapped, sparse = ttz.MRF([2, 2], tables, names=[1, 0]), ttz.MRF([2, 2], tables, names=[10, 20])
    calls = [
        lambda model, v, **how: ttz.joint_marginal(model, [v], **how).table[1],
        lambda model, v, **how: ttz.expectation(model, [((v,), [0, 1])], **how).value,
        lambda model, v, **how: ttz.expectation(model, {(v,): [0, 1]}, **how).value,
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"could mean 0, or number 0.*by_number=False"):
            call(swapped, 0)
        with pytest.raises(ValueError, match="by_number must be True or False"):
            call(swapped, 0, by_number="False")
        assert call(swapped, 0, by_number=True) == pytest.approx(0.75)
        assert call(swapped, 0, by_number=False) == pytest.approx(0.2)
        assert (call(sparse, 20), call(sparse, 0)) == pytest.approx((0.2, 0.75))


@pytest.mark.parametrize("variables", [np.ma.masked_array([0, 1], [0, 1]), [[0, 1]], np.array(1), np.eye(2, dtype=int)])
def test_what_is_no_list_of_variables_is_refused(variables):
    with pytest.raises((TypeError, ValueError), match=r"not among the variables|flat list"):
        ttz.joint_marginal(CHAIN, variables)


def test_results_with_arrays_can_be_looked_up_in_a_list():
    found = [ttz.thermodynamics(CHAIN, [1, 2]) for _ in range(2)] + [ttz.joint_marginal(CHAIN, [0]) for _ in range(2)]
    assert [found.index(own) for own in found] == [0, 1, 2, 3]
