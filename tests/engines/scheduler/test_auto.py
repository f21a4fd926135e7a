import itertools
import json
import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ttz
from benchmarks.atlas import beyond, families
from benchmarks.atlas.rows import shuffled
from tests.lattices import glass
from tests.oracles import true_log_z, true_marginal
from ttz.api.survey import describe
from ttz.core.budget import Budget
from ttz.core.options import Options
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models import grid, sherrington_kirkpatrick
from ttz.testing import ising_grids, mrfs


def curie_weiss(n, coupling):
    """A dense ferromagnet and its ln Z, summed over the magnetisation."""
    logs = [math.log(math.comb(n, k)) + coupling * ((2 * k - n) ** 2 - n) / (2 * n) for k in range(n + 1)]
    return ttz.ising(np.zeros(n), coupling / n * (1 - np.eye(n))), np.logaddexp.reduce(logs)


def side_by_side(*models):
    firsts = np.cumsum([0] + [model.n_variables for model in models])
    factors = [(first + np.array(s), t) for m, first in zip(models, firsts, strict=False) for s, t in m.factors]
    return ttz.MRF(np.concatenate([model.cardinalities for model in models]), factors, log=True)


def sources(result):
    return tuple(result.details[key] for key in ("log_z_from", "lower_from", "upper_from"))


@given(st.one_of(mrfs(), ising_grids()))
def test_small_models_are_exact(model):
    result = ttz.partition_function(model)
    assert result.lower <= true_log_z(model) <= result.upper
    assert result.width < 1e-9
    assert set(sources(result)) <= {"exact", "crude"}
    assert "error_estimate" not in result.details


@given(
    st.one_of(mrfs(max_factors=12), ising_grids(periodic=True, min_side=3)),
    st.sampled_from([{"effort": 1e-9}, {"effort": 1e-4}, {"memory_limit": 100, "effort": 0.002}, {"time_limit": 1e-6}]),
)
@pytest.mark.usefixtures("work_clock")
def test_any_limit_gives_a_true_interval(model, limits):
    result = ttz.partition_function(model, **limits)
    assert result.lower <= true_log_z(model) <= result.upper < math.inf
    assert json.loads(result.to_json())["method"] == "auto"


@pytest.mark.usefixtures("without_planar")
@pytest.mark.slow
def test_wide_lattice_goes_to_the_tensor_train():
    model, truth = glass(40, 1.0)
    result = ttz.partition_function(model)
    assert result.converged
    assert result.lower <= truth <= result.upper
    assert sources(result) == ("tt",) * 3


@pytest.mark.slow
def test_dense_model_gets_bounds_and_a_good_estimate():
    model = sherrington_kirkpatrick(50, coupling=0.5, h="uniform")
    result, truth = ttz.partition_function(model, effort=0.02), ttz.partition_function(model, "ais", steps=300).log_z
    assert result.lower <= truth <= result.upper
    assert not result.converged
    assert abs(result.log_z - truth) < 0.15
    assert 1e-4 < result.details["error_estimate"] < 0.5
    assert "no guarantee" in str(result)


@pytest.mark.slow
def test_calls_repeat_exactly():
    first, second = (ttz.partition_function(sherrington_kirkpatrick(50), effort=0.01) for _ in range(2))
    assert (first.log_z, first.lower, first.upper) == (second.log_z, second.lower, second.upper)


@pytest.mark.usefixtures("without_planar")
def test_each_component_gets_its_own_engine():
    (lattice, first), (dense, second), chain = glass(36, 1.0), curie_weiss(18, 1.0), grid(1, 5, h=0.3)
    result = ttz.partition_function(side_by_side(lattice, dense, chain))
    assert result.converged
    assert result.lower <= first + second + true_log_z(chain) <= result.upper
    assert sources(result) == ("exact+tt",) * 3


def test_impossible_dense_model_is_proved_so():
    factors = [(pair, 1 - np.eye(3)) for pair in itertools.combinations(range(50), 2)]
    result = ttz.partition_function(ttz.MRF([3] * 50, factors), effort=0.05)
    assert (result.lower, result.log_z, result.upper, result.width) == (-math.inf, -math.inf, -math.inf, 0)


def test_slices_reach_the_executor():
    class Counting(ThreadPoolExecutor):
        jobs = 0

        def submit(self, *call):
            self.jobs += 1
            return super().submit(*call)

    model = ttz.models.sherrington_kirkpatrick(18)  # no train of low rank holds it
    truth = ttz.partition_function(model, "exact").log_z
    with Counting(1) as pool:
        result = ttz.partition_function(model, memory_limit=1e6, executor=pool)
    assert result.lower <= truth <= result.upper < truth + 1e-9
    assert pool.jobs > 1


@pytest.mark.usefixtures("without_planar")
def test_the_value_comes_before_a_proof_that_is_out_of_reach():
    model, truth = families.dimers(32)
    result = ttz.partition_function(shuffled(model), effort=0.012)
    assert result.details["log_z_from"] == "tt"
    assert abs(result.log_z - truth()) <= min(1e-3, 10 * result.details.get("error_estimate", result.width))


@pytest.mark.slow
@pytest.mark.parametrize("effort", [0.015, 0.05])
@pytest.mark.usefixtures("without_planar")
def test_as_good_as_either_engine_with_half_the_budget(effort):
    model, truth = families.planar(families.square(48), families.CRITICAL)
    both, truth = ttz.partition_function(model, effort=effort), truth()
    for method in ("tt", "wmb"):
        alone = ttz.partition_function(model, method, effort=effort / 2)
        assert both.width <= max(alone.width, 1e-6)
        assert abs(both.log_z - truth) <= max(abs(alone.log_z - truth), 1e-6)


@pytest.mark.slow
def test_a_boltzmann_machine_is_annealed():
    rng = np.random.default_rng(0)
    weights, biases = rng.normal(size=(60, 1)) * np.ones(60) / 15, rng.normal(size=60) / 3
    couplings = {(i, 60 + j): weights[i, j] for i in range(60) for j in range(60)}
    # The hidden spins act only through their sum.
    fields = biases + np.outer(2 * np.arange(61) - 60, weights[:, 0])
    truth = np.logaddexp.reduce(np.logaddexp(fields, -fields).sum(1) + [math.log(math.comb(60, k)) for k in range(61)])
    result = ttz.partition_function(ttz.ising(np.r_[biases, np.zeros(60)], couplings), effort=0.03)
    assert result.lower <= truth <= result.upper
    assert abs(result.log_z - truth) < min(0.2, 10 * result.details["error_estimate"])


def test_marginals_beside_an_observed_spin_are_proved():
    model = grid(32, beta=families.CRITICAL).with_evidence({527: 1})
    found, proved = ttz.marginals(model, effort=0.1), ttz.probability(model, {528: 0}, effort=0.1)
    assert found.result.width < 1e-4 and proved.upper - proved.lower < 1e-4
    assert found.variables[528][0] == pytest.approx(proved.value, abs=1e-6)


@pytest.mark.parametrize("name", ["BN_74", "c1908.isc.cnf"])
@pytest.mark.slow
def test_marginals_are_exact_where_simplifying_makes_ln_z_cheap(uai_dir, name):
    path = uai_dir / f"{name}.uai"
    model = ttz.read_model(path, ttz.models.evidence_beside(path))
    found, last = ttz.marginals(model), model.n_variables - 1
    assert found.result.details["marginals_from"] == "exact"
    assert found.variables[last][0] == pytest.approx(ttz.probability(model, {last: 0}).value, abs=1e-9)


def test_marginals_of_a_small_model_are_exact():
    model = grid(3, J="uniform", h="uniform")
    found = ttz.marginals(model)
    assert found.result.details["marginals_from"] == "exact"
    np.testing.assert_allclose(found.variables[4], true_marginal(model, [4]), atol=1e-12)


def test_marginals_of_a_wide_lattice_come_from_the_tensor_train():
    model = grid(40, J="uniform", h="uniform", beta=0.5)
    found = ttz.marginals(model, effort=0.2)
    assert found.result.details["marginals_from"] == "tt"
    assert found.variables[820][1] == pytest.approx(ttz.probability(model, {820: 1}, "tt").value, abs=1e-5)


def test_a_formula_is_never_bounded_by_more_than_its_assignments(hard_dir):
    model = ttz.read_model(hard_dir / "mc2022_track1_047.cnf.xz")
    for method in ("auto", "wmb"):
        assert 7.7266 < ttz.partition_function(model, method, effort=1e-6).upper <= 381 * math.log(2) + 1e-9


def test_a_call_explains_itself():
    result = ttz.partition_function(sherrington_kirkpatrick(60), effort=0.002)
    steps, lines = result.details["steps"], result.explain().splitlines()
    assert (steps[-1]["interval"], steps[-1]["value"]) == ((result.lower, result.upper), result.log_z)
    assert all(later["interval"][1] <= step["interval"][1] for step, later in itertools.pairwise(steps))
    assert [line.split()[1:3] for line in lines[1 : len(steps) + 1]] == [[s["engine"], s["purpose"]] for s in steps]
    assert "stopped because the limits leave no time" in result.explain()


@pytest.mark.parametrize("method", ["exact", "mean_field", "bp"])
def test_a_method_without_steps_is_one_step(method):
    result = ttz.partition_function(grid(3), method)
    assert [step["engine"] for step in result.details["steps"]] == [method]
    assert f"{result.log_z:.12g}" in result.explain()


def test_describe():
    model = side_by_side(sherrington_kirkpatrick(12), sherrington_kirkpatrick(14), grid(1, 5))
    found = describe(FactorGraph.from_model(model), Budget(Options()))
    assert (found["impossible"], found["variables_left"], found["components"]) == (False, 26, 2)
    assert 7 <= found["exact_width_bits"] <= 14
    assert found["exact_work"] < 0.1


@given(
    st.one_of(mrfs(max_factors=12), ising_grids(periodic=True, min_side=3)),
    st.sampled_from([{"effort": 1e-9}, {"effort": 2e-4}, {"memory_limit": 100, "effort": 0.002}]),
    st.sampled_from([0, 5]),
)
@settings(max_examples=40)
@pytest.mark.slow
def test_marginals_and_samples_under_any_limit_are_sound_or_refused(model, limits, count):
    truth = true_log_z(model)
    for call in (ttz.marginals, partial(ttz.sample, count=count)):
        try:
            result = call(model, **limits).result
        except ttz.BudgetError as error:
            assert "Raise" in str(error)
        except ValueError as error:
            assert truth == -math.inf or "found no state" in str(error)
        else:
            assert result.lower <= truth <= result.upper < math.inf
            assert not result.converged or result.width <= 1e-6


@pytest.mark.slow
def test_a_surface_code_is_proved_beside_the_other_engines():
    model = shuffled(beyond.planar_code(17)[0])
    assert ttz.partition_function(model, tol=1e-3, effort=0.1).converged
