"""Annealed importance sampling is unbiased, and its standard error is fair."""

import math

import numpy as np
import pytest
from scipy.special import comb, logsumexp, softmax

import ttz
from tests.oracles import true_log_z, true_marginal
from ttz.core.budget import Budget
from ttz.engines.estimators import ais
from ttz.engines.estimators.ais.strata import Strata, run_strata
from ttz.graph.distributions import normalised
from ttz.graph.montecarlo.annealing import Run
from ttz.graph.montecarlo.sampler import Sampler
from ttz.graph.montecarlo.search import GoodStates
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models import grid


def mixed_model(zeros):
    rng, sizes = np.random.default_rng(3), np.array([2, 3, 4, 2, 3])
    scopes = [(2, 0, 1), (1, 3), (4, 3, 2, 0), (2,), (3, 1), (4, 0)]
    tables = (rng.uniform(0.2, 3, sizes[list(scope)]) for scope in scopes)
    return ttz.MRF(sizes, [(s, t * (rng.random(t.shape) >= zeros)) for s, t in zip(scopes, tables, strict=True)])


@pytest.mark.parametrize("steps", [1, 2, 20])
@pytest.mark.parametrize("zeros", [0, 0.25])
def test_unbiased_however_few_the_steps(steps, zeros):
    model = mixed_model(zeros)
    result = ttz.partition_function(model, "ais", chains=10_000, steps=steps)
    assert abs(result.log_z - true_log_z(model)) < 4 * result.details["standard_error"] < 0.2


def test_the_standard_error_matches_the_scatter():
    model = grid(4, J="uniform", h="uniform")
    results = [ttz.partition_function(model, "ais", steps=30, rng=seed) for seed in range(30)]
    scatter = math.sqrt(np.mean([(float(result.log_z - true_log_z(model))) ** 2 for result in results]))
    assert np.mean([result.details["standard_error"] for result in results]) == pytest.approx(scatter, rel=0.35)


def test_one_dominant_chain_shows_in_the_standard_error():
    details = ttz.partition_function(grid(20, beta=3), "ais", steps=3, chains=10).details
    assert details["effective_chains"] < 1.5 and details["standard_error"] > 3


def test_a_short_budget_takes_longer_steps_to_the_same_model():
    model = grid(4, J="uniform", h="uniform")
    result = ttz.partition_function(model, "ais", chains=100, effort=2e-5)
    assert not result.converged and 1 < result.details["steps"] < 1000
    assert abs(result.log_z - true_log_z(model)) < 4 * result.details["standard_error"]


def test_finding_no_allowed_state_proves_nothing():
    model = ttz.MRF([2] * 40, [((i, i + 1), np.eye(2)) for i in range(39)])
    result = ttz.partition_function(model, "ais", steps=1)
    assert (result.log_z, result.upper, result.converged) == (-math.inf, math.inf, False)


def machine(visible=60, hidden=8, seed=0):
    """A shuffled Boltzmann machine with a broad mode, which chains find, and a narrow one 20 nats or so heavier."""
    rng = np.random.default_rng(seed)
    weights = 1.3 + 0.1 * rng.standard_normal((visible, hidden))
    fields = (visible * math.log(2) + 20) / hidden - weights.sum(axis=0)
    numbers = rng.permutation(visible + hidden)
    factors = [((numbers[visible + j],), [0, fields[j]]) for j in range(hidden)]
    factors += [((numbers[i], numbers[visible + j]), [[0, 0], [0, w]]) for (i, j), w in np.ndenumerate(weights)]
    states = np.indices([2] * hidden).reshape(hidden, -1)
    return ttz.MRF([2] * len(numbers), factors, log=True), logsumexp(
        fields @ states + np.logaddexp(0, weights @ states).sum(axis=0)
    )


def test_a_fitted_base_finds_the_mode_that_the_uniform_one_misses():
    model, truth = machine()
    fitted, uniform = (ttz.partition_function(model, "ais", steps=200, base=base) for base in ("fitted", "uniform"))
    assert abs(fitted.log_z - truth) < 3 * fitted.details["error_estimate"] < 0.05 and fitted.converged
    assert uniform.log_z < truth - 5 and uniform.details["fitted_bases"] == 0


@pytest.mark.parametrize("field", [0.0, 0.01])
def test_both_phases_of_a_ferromagnet_are_counted(field):
    n, ups = 40, np.arange(41)
    model = ttz.ising(np.full(n, field), 3 / n * (1 - np.eye(n)))
    truth = logsumexp(np.log(comb(n, ups)) + 3 / n * ((2 * ups - n) ** 2 - n) / 2 + field * (2 * ups - n))
    result = ttz.partition_function(model, "ais", steps=200)
    assert result.details["fitted_bases"] >= 2 and abs(result.log_z - truth) < 0.02


def test_strata_are_unbiased_when_chains_cross_between_them():
    model, rng = mixed_model(0), np.random.default_rng(0)
    graph = FactorGraph.from_model(model)
    sampler = Sampler(GoodStates(graph), Budget(), sums_out=True)
    bases = np.log(normalised(graph.cardinalities, rng.standard_normal((14, 3))))
    ends = run_strata(sampler, Strata(bases, np.array([0.6, 0.3, 0.1])), Run(sampler.path(), 3, 20_000))
    assert (ends.origins != ends.cells).mean() > 0.2
    assert abs(ends.mean.log_z - true_log_z(model)) < 4 * ends.mean.standard_error < 0.2


def test_a_whole_layer_is_summed_out():
    """Every variable of a star but the centre is in it, so with the centre fixed no chain differs from another."""
    model = ttz.MRF([2] + [3] * 20, [((0, v), [[1, 2, 3], [4, 1, v]]) for v in range(1, 21)], evidence={0: 1})
    result = ttz.partition_function(model, "ais", steps=1, chains=2)
    assert result.log_z == pytest.approx(np.log(5 + np.arange(1, 21)).sum(), abs=1e-5)


def test_a_run_far_from_the_truth_says_so():
    model = grid(16, J="uniform", h="uniform", beta=4)
    result = ttz.partition_function(model, "ais", steps=10)
    error = ttz.partition_function(model, "exact").log_z - result.log_z
    assert not result.converged and 5 < error < 3 * result.details["error_estimate"]


def test_huge_log_weights_do_not_wipe_out_the_others():
    model = ttz.MRF(
        [2] * 3, [((0, 1), [[0, -1e20], [1, 2]]), ((1, 2), [[3, 0], [0, 1]]), ((2, 0), np.eye(2))], log=True
    )
    result = ttz.partition_function(model, "ais", steps=300)
    assert abs(result.log_z - true_log_z(model)) < 4 * result.details["error_estimate"] < 1


def test_samples_are_weighted_states_of_the_model():
    model = mixed_model(0.25)
    _, states, log_weights = ais.sample(FactorGraph.from_model(model), 4000, ais.AISOptions(steps=30), Budget())
    assert logsumexp(log_weights) - math.log(4000) == pytest.approx(float(true_log_z(model)), abs=0.1)
    assert np.bincount(states[:, 2], softmax(log_weights), 4) == pytest.approx(true_marginal(model, [2]), abs=0.05)


def test_an_unknown_base_is_refused():
    with pytest.raises(ValueError, match="base must be 'fitted' or 'uniform'"):
        ttz.partition_function(grid(2), "ais", base="flat")
