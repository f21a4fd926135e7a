"""``method="tt"``: its intervals are true and tight, on any graph and at any temperature."""

import functools
import math
import operator
import tracemalloc

import numpy as np
import pytest
from hypothesis import given

import ttz
from tests.lattices import glass, relabelled, triangulation
from tests.oracles import true_log_z
from tests.random_models import random_model, random_tt_options, theorem_covers
from ttz import models
from ttz.testing import mrfs

PUBLISHED = {"order": "given", "rounding": "variable", "gauge": "none"}


def tt(model, **options):
    return ttz.partition_function(model, "tt", **options)


@pytest.mark.parametrize("seed", [*range(60), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(60, 200))])
def test_containment(seed):
    """The first models of ``python -m benchmarks.containment``."""
    rng = np.random.default_rng(seed)
    model, temperature, positive = random_model(rng)
    truth, truncated = true_log_z(model), tt(model, **random_tt_options(rng))
    whole = [ttz.partition_function(model, method, tol=1e-8) for method in ("tt", "exact", "auto")]
    for result in [truncated, *whole]:
        assert result.lower <= truth <= result.upper
        assert result.lower <= result.log_z <= result.upper
    assert theorem_covers(truncated, truth) and theorem_covers(whole[0], truth)
    assert temperature < 1 or not positive or all(result.width <= 1e-8 for result in whole)


@given(mrfs())
def test_any_model(model):
    result = tt(model, max_rank=1)
    assert result.lower <= true_log_z(model) <= result.upper


def test_small_models_are_not_truncated_to_tol():
    assert tt(models.grid(10, J="uniform", h="uniform"), tol=1e-2).width < 1e-9


def test_no_variables():
    result = tt(ttz.MRF([], [((), 3.0)]))
    assert result.lower <= math.log(3) <= result.upper < result.lower + 1e-12


@pytest.mark.parametrize("certificate", ["padded", "entrywise"])
def test_each_certificate_reaches_tol_alone(certificate):
    model, truth = glass(24, 1.0)
    result = tt(relabelled(model), tol=1e-8, certificate=certificate)
    assert result.converged and result.details["certificate"] == certificate
    assert result.lower <= truth <= result.upper
    assert result.details["cut_bits"] == 24


def test_critical_grid():
    result = tt(models.grid(32, beta=1 / 2.269), tol=1e-8)
    assert result.converged and result.lower <= 940.920963545878 <= result.upper


@pytest.mark.slow
def test_wide_grid_is_certified():
    model, truth = glass(100, 2.0)
    result = tt(model, tol=1e-4)
    assert result.converged and result.lower <= truth <= result.upper


def test_grid_with_missing_bonds():
    model, truth = glass(24, 1.0, keep=0.85)
    result = tt(relabelled(model))
    assert result.converged and result.lower <= truth <= result.upper


def test_triangulation():
    model, truth = triangulation(300)
    result = tt(model)
    assert result.converged and result.lower <= truth <= result.upper


@pytest.mark.parametrize("model", [models.potts(7, states=3), models.cube(3, J="uniform"), models.torus(5, beta=0.4)])
def test_other_lattices(model):
    result, exact = tt(relabelled(model), tol=1e-7), ttz.partition_function(model, "exact")
    assert result.converged and result.lower <= exact.log_z <= result.upper


@pytest.mark.parametrize("temperature", [0.1, 0.316])
@pytest.mark.parametrize("seed", range(3))
def test_cold_ferromagnet_with_fields(temperature, seed):
    model = models.grid(10, h="uniform", beta=1 / temperature, rng=seed)
    result = tt(model, max_rank=16)
    assert result.converged and abs(result.log_z - true_log_z(model)) < 1e-8


def test_cold_glass():
    model, truth = glass(20, 0.316)
    result = tt(model)
    assert result.converged and abs(result.log_z - truth) < 1e-8


@pytest.mark.slow
def test_competition_grids(uai_dir):
    warm, cold = tt(ttz.read_model(uai_dir / "Grids_15.uai"), tol=1e-4), tt(ttz.read_model(uai_dir / "Grids_18.uai"))
    assert warm.converged and warm.lower <= 671.7392570126934 <= warm.upper
    assert cold.log_z == pytest.approx(4519.921660759997, abs=1e-6)


@pytest.mark.slow
def test_torus_estimate_and_its_unproved_error():
    result = tt(models.torus(24, beta=0.44), max_rank=32, certify=False)
    error = abs(result.log_z - 535.576091643096)
    assert error < 1e-2 and not result.converged and result.details["rank"] == 32
    assert error / 10 < result.details["error_estimate"] < 10 * error


def test_long_chain_and_star():
    table = np.array([[2.0, 1.0], [1.0, 2.0]])
    for scopes in ([(i, i + 1) for i in range(3000)], [(1500, i) for i in range(3001) if i != 1500]):
        result = tt(ttz.MRF([2] * 3001, [(scope, table) for scope in scopes]))
        assert result.converged and result.lower <= math.log(2) + 3000 * math.log(3) <= result.upper


@pytest.mark.parametrize("options", [{"certificate": "padded"}, {"certificate": "entrywise"}, {"certify": False}])
@pytest.mark.parametrize("model", [models.grid(16, J="uniform", h="uniform"), triangulation(100)[0]])
@pytest.mark.slow
def test_same_answer_on_one_thread_and_two(monkeypatch, model, options):
    monkeypatch.setattr("ttz.engines.transfer.sweep.sweep._THREAD_WORK", 0.0)
    one, two = tt(model, threads=1, **options), tt(model, threads=2, **options)
    assert (one.log_z, one.lower, one.upper, one.details) == (two.log_z, two.lower, two.upper, two.details)


@pytest.mark.parametrize("limit", [{"effort": 1e-9}, {"effort": 0.005}, {"time_limit": 0.05}, {"memory_limit": 1e5}])
@pytest.mark.usefixtures("work_clock")
def test_limits_leave_a_true_interval(limit):
    result = tt(models.grid(64, beta=1 / 2.269), **limit)
    assert not result.converged
    assert -math.inf < result.lower <= 3785.54879724418 <= result.upper < math.inf


def test_factor_too_large_to_sweep_leaves_simple_estimate():
    model = models.potts(3, states=300)
    result = tt(model, memory_limit=1e8)
    assert "memory_limit" in result.details["stopped"]
    assert result.lower <= 9 * math.log(300) + 12 * math.log(1 + (math.e - 1) / 300) <= result.upper


@pytest.mark.parametrize(
    ("options", "message"),
    [({"eps": -1}, "eps must be"), ({"max_rank": 0}, "max_rank must be"), ({"gauge": "x"}, "gauge must be one of")],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        tt(models.grid(2), **options)


@given(mrfs(temperature=(0.3, 100)))
def test_transfer_matrices_multiply_to_z(model):
    matrices = ttz.transfer_matrices(model)
    assert len(matrices) == model.n_variables
    assert all(max(matrix.ranks) <= d for matrix, d in zip(matrices, model.cardinalities, strict=True))
    product = functools.reduce(operator.matmul, matrices)
    assert product.item() == pytest.approx(float(np.exp(true_log_z(model))), rel=1e-10)


def test_published_algorithm_rounds_every_variable_and_meets_the_theorem():
    model = models.grid(6, h="uniform", beta=0.5)
    truth, result = true_log_z(model), tt(model, eps=1e-3, certify=False, **PUBLISHED)
    norms = sum(math.log(np.linalg.norm(matrix.to_dense(), 2)) for matrix in ttz.transfer_matrices(model))
    assert 1e-12 < abs(result.log_z - truth) < 1e-2 and theorem_covers(result, truth)
    assert 0 < result.details["eps_reached"] <= 1e-3
    assert result.details["log_theorem_bound"] >= norms + math.log(result.details["eps_reached"])


def test_theorem_eps_gives_the_wanted_error():
    model = models.grid(4, h="uniform", beta=0.1)
    eps = math.exp(ttz.theorem_log_eps(model, 1e-3))
    assert tt(model, eps=eps, **PUBLISHED).details["log_theorem_bound"] <= true_log_z(model) + math.log(1e-3)
    assert ttz.theorem_log_eps(model, 1e-3, log_z=0.0) == pytest.approx(math.log(eps) - true_log_z(model), abs=1e-2)


def test_theorem_eps_says_when_float64_is_too_coarse():
    with pytest.warns(UserWarning, match="float64 cannot reach"):
        assert -200 < ttz.theorem_log_eps(models.grid(10, h="uniform"), 1e-6) < -40


@pytest.mark.parametrize("low", [-np.inf, -1e30, -1000.0, -100.0])
@pytest.mark.parametrize("where", ["pairs", "fields"])
def test_nearly_forbidden_states_do_not_mislead_the_gauge(low, where):
    rng = np.random.default_rng(0)
    penalty = np.array([[0, low], [0, 0]]) if where == "pairs" else 0.0
    factors = [(edge, rng.uniform(-1, 1, (2, 2)) + penalty) for edge in models.lattice_edges((8, 8))]
    for v in (9, 27, 44) if where == "fields" else ():
        factors += [((v, v + 1, v + 8), rng.uniform(-1, 1, (2, 2, 2))), ((v,), [0, low])]
    model = ttz.MRF([2] * 64, factors, log=True)
    result = tt(model)
    assert result.converged and result.lower <= true_log_z(model) <= result.upper


def test_repeated_scopes_that_exclude_each_other():
    model = ttz.MRF([2, 2], [((0, 1), np.eye(2)), ((1, 0), 1 - np.eye(2))])
    result = tt(model)
    assert result.lower == result.log_z == -math.inf and result.upper < -100
    assert functools.reduce(operator.matmul, ttz.transfer_matrices(model)).item() == 0


def test_many_states_take_memory_in_proportion():
    model = ttz.MRF([30_000, 2, 2], [((0, 1), np.ones((30_000, 2))), ((0, 1, 2), np.ones((30_000, 2, 2)))])
    tracemalloc.start()
    result, drawn = tt(model), ttz.sample(model, 500, memory_limit=5e7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.lower <= math.log(120_000) <= result.upper and drawn.states[:, 0].max() > 20_000
    assert peak < 5e7


@pytest.mark.slow
def test_dense_graph_gets_an_estimate_from_a_small_budget():
    model = models.sherrington_kirkpatrick(60, coupling=0.3)
    assert tt(model, effort=0.02).log_z == pytest.approx(ttz.partition_function(model, "tap").log_z, abs=1.0)


def test_eps_above_one_rounds_to_rank_one():
    model = models.grid(8, J="uniform")
    result = tt(model, eps=math.inf, certify=False)
    assert result.details["rank"] == 1 and result.log_z == pytest.approx(true_log_z(model), abs=2)


def test_transfer_matrices_carry_any_scale():
    first, second = ttz.transfer_matrices(ttz.MRF([2, 2], [((0, 1), np.full((2, 2), -1e30))], log=True))
    assert (first @ second).log_item() == pytest.approx(-1e30)


@pytest.mark.parametrize(("arguments", "message"), [((0.0,), "above 0"), ((1e-6, math.nan), "must be finite")])
def test_theorem_eps_checks_its_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        ttz.theorem_log_eps(models.grid(2), *arguments)
