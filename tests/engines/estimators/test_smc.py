"""Population annealing is accurate, knows its error, and answers where plain annealing would be lost."""

import math

import numpy as np
import pytest

import ttz
from tests.engines.estimators.test_ais import machine, mixed_model
from tests.engines.estimators.test_refutation import hidden_valley
from tests.oracles import true_log_z, true_marginal
from ttz.core.budget import Budget
from ttz.core.options import Options
from ttz.engines.estimators.search import StateSearch
from ttz.engines.estimators.smc import PopulationAnnealing, SMCOptions
from ttz.engines.scheduler.questions import method_of
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models import grid


@pytest.mark.parametrize("zeros", [0, 0.25])
@pytest.mark.slow
def test_it_stops_at_its_goal_near_the_truth(zeros):
    model = mixed_model(zeros)
    result, truth = ttz.partition_function(model, "smc", error_goal=0.01), float(true_log_z(model))
    assert abs(result.log_z - truth) < 4 * result.details["error_estimate"] <= 0.04 and result.converged
    assert -math.inf < result.lower <= truth <= result.upper < math.inf
    assert sum(step["work"] for step in result.details["steps"]) < 2


@pytest.mark.slow
def test_the_error_estimate_matches_the_scatter():
    model = grid(8, J="uniform", h="uniform", beta=3)
    truth = ttz.partition_function(model, "exact").log_z
    results = [ttz.partition_function(model, "smc", effort=1e-3, rng=seed) for seed in range(24)]
    scatter = math.sqrt(np.mean([(result.log_z - truth) ** 2 for result in results]))
    assert 0.5 < np.mean([result.details["error_estimate"] for result in results]) / scatter < 2 and scatter < 0.05


def test_a_run_that_is_too_short_is_not_converged():
    model = grid(18, J="uniform", h="uniform", beta=6)
    result = ttz.partition_function(model, "smc", effort=5e-5)
    error = abs(ttz.partition_function(model, "exact").log_z - result.log_z)
    assert not result.converged and error < 4 * result.details["error_estimate"]


@pytest.mark.slow
def test_it_finds_the_mode_that_chains_from_the_uniform_base_miss():
    model, truth = machine()
    result = ttz.partition_function(model, "smc", error_goal=0.02)
    assert abs(result.log_z - truth) < 0.05 and result.converged


@pytest.mark.slow
def test_it_is_not_below_a_state_that_the_search_finds():
    model, weight = hidden_valley(n=9)
    assert ttz.partition_function(model, "smc", effort=0.01).log_z == pytest.approx(weight, abs=0.01)


@pytest.mark.slow
def test_a_formula_that_annealing_cannot_satisfy_still_gets_an_estimate():
    """A chain of equalities never settles from random states. Forty clauses on other variables hold the entropy."""
    equalities = [((i, i + 1), np.eye(3)) for i in range(1499)]
    clauses = [((0, 1500 + 2 * k, 1501 + 2 * k), [[[0, 1], [1, 1]]] * 3) for k in range(40)]
    result = ttz.partition_function(ttz.MRF([3] * 1500 + [2] * 80, equalities + clauses), "smc", effort=0.02)
    assert result.log_z == pytest.approx(41 * math.log(3), abs=1.5) and result.lower < 1
    assert abs(result.log_z - 41 * math.log(3)) < 3 * result.details["error_estimate"]


def test_a_seed_repeats_on_any_number_of_threads():
    model = grid(12, J="uniform", h="uniform")
    one, all_ = (ttz.partition_function(model, "smc", effort=0.003, rng=2, threads=count) for count in (1, None))
    assert one.log_z == all_.log_z


@pytest.mark.parametrize("zeros", [0, 0.25])
def test_marginals_and_samples(zeros):
    model = mixed_model(zeros).with_evidence({4: 1})
    truth, drawn = true_marginal(model, [2]), ttz.sample(model, 3000, "smc", effort=0.002)
    assert ttz.marginals(model, "smc", effort=0.002).variables[2] == pytest.approx(truth, abs=0.01)
    assert np.bincount(drawn.states[:, 2], drawn.weights, 4) == pytest.approx(truth, abs=0.04)
    assert drawn.effective_size > 2000 and (drawn.states[:, 4] == 1).all()
    assert np.exp(drawn.log_weights).mean() == pytest.approx(1, abs=0.05)


def test_a_model_without_an_allowed_state_is_proved_to_be_one():
    triangle = ttz.MRF([2] * 3, [((i, (i + 1) % 3), 1 - np.eye(2)) for i in range(3)])
    result = ttz.partition_function(triangle, "smc", effort=0.001)
    assert (result.upper, result.converged) == (-math.inf, True)
    with pytest.raises(ValueError, match="weight 0"):
        ttz.marginals(triangle, "smc", effort=0.001)
    with pytest.raises(ValueError, match="weight 0"):
        ttz.sample(triangle, 3, "smc", effort=0.001)


@pytest.mark.parametrize("engine", [PopulationAnnealing, StateSearch])
def test_the_best_states_bound_allows_for_the_graphs_constant_and_error(engine):
    """One state has all the weight, so its bound would be exact."""
    graph = FactorGraph.from_factors([3, 3], [((0, 1), np.diag([0.0, 500.0, 0.0]))], constant=-1000.0, error=0.25)
    found = method_of("alone", engine).solve(graph, SMCOptions(), Budget(Options(effort=0.008)))
    assert -500.26 < found.lower <= -500.25 and len(found.details["steps"]) > 1


def test_bad_options_are_refused():
    with pytest.raises(ValueError, match="error_goal must be a number of 0 or more"):
        ttz.partition_function(grid(2), "smc", error_goal=-1)
    with pytest.raises(ValueError, match="executor must be"):
        ttz.partition_function(grid(2), "smc", executor=4)
