"""Samples and marginals through the trains, against enumeration."""

import numpy as np
import pytest
from scipy.stats import chisquare

import ttz
from tests.oracles import log_joint, true_log_z, true_marginal
from tests.random_models import random_grid, random_network
from ttz import models


def probabilities(model):
    return np.exp(log_joint(list(model.cardinalities), model.factors, model.log, model.evidence) - true_log_z(model))


def frequencies(model, drawn, weights=None):
    cells = np.ravel_multi_index(drawn.states.T, model.cardinalities)
    return np.bincount(cells, weights, np.prod(model.cardinalities))


def possible_network(seed):
    rng = np.random.default_rng(seed)
    while true_log_z(model := random_network(rng, 1.0, 0.15 * (seed % 2))) == -np.inf:
        pass
    return model


@pytest.mark.parametrize("seed", range(12))
def test_frequencies_pass_a_chi_squared_test(seed):
    model = possible_network(seed) if seed else models.grid(3, 4, J="uniform", h="uniform")
    drawn = ttz.sample(model, 20_000, rng=seed, max_rank=[None, 7][seed % 3 == 0])
    expected, counts = 20_000 * probabilities(model).astype(float).ravel(), frequencies(model, drawn)
    assert not counts[expected == 0].any()
    order = np.argsort(expected)
    bins = np.unique((np.cumsum(expected[order]) // 200).astype(int), return_inverse=True)[1]
    counts, expected = (np.bincount(bins, values[order]) for values in (counts, expected))
    assert (expected > 0).sum() < 2 or chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-3
    assert np.abs(drawn.log_weights).max() < 1e-5


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.slow
def test_rank_one_reaches_every_allowed_state_and_weights_correct_it(zeros):
    model = models.grid(3, J="uniform", h="uniform", beta=0.5)
    if zeros:  # proper 3-colourings of a 2 x 3 grid with one diagonal
        model = ttz.MRF([3] * 6, [(edge, 1 - np.eye(3)) for edge in [*models.lattice_edges((2, 3)), (0, 4)]])
    drawn, truth = ttz.sample(model, 200_000, max_rank=1, rounding="variable"), probabilities(model).ravel()
    found = frequencies(model, drawn, drawn.weights)
    assert np.array_equal(found > 0, truth > 0)
    assert np.abs(found - truth).sum() < 0.08
    assert 0.05 < drawn.effective_size / 200_000 < 0.99
    assert np.log(np.exp(drawn.log_weights).mean()) + drawn.result.log_z == pytest.approx(true_log_z(model), abs=0.02)


def test_samples_repeat_with_the_seed_and_keep_the_evidence():
    model = models.grid(5).with_evidence({3: 1, 7: 0})
    first, again, other = (ttz.sample(model, 50, rng=seed).states for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert (first[:, 3] == 1).all() and (first[:, 7] == 0).all()
    assert ttz.sample(model, 0).states.shape == (0, 25)


def test_impossible_evidence_is_refused():
    with pytest.raises(ValueError, match="evidence is impossible"):
        ttz.sample(ttz.MRF([2, 2], [((0, 1), np.eye(2))], evidence={0: 0, 1: 1}), 5)


@pytest.mark.parametrize("seed", range(30))
def test_marginals_equal_enumeration(seed):
    rng = np.random.default_rng(seed)
    model = possible_network(seed)
    while seed % 3 == 0 and (model := random_grid(rng, 10 ** rng.uniform(-1.3, 0.5))).n_variables > 12:
        pass
    found = ttz.marginals(model, "tt", **([{}, {"rounding": "variable"}][seed % 4 == 1]))
    for v in range(model.n_variables):
        assert found.variables[v] == pytest.approx(true_marginal(model, [v]), abs=1e-9)
    for k, (scope, _) in enumerate(model.factors):
        assert found.factors[k] == pytest.approx(true_marginal(model, scope), abs=1e-9)


@pytest.mark.parametrize("tol", [1e-6, 1e-9])
def test_marginals_of_a_grid_are_within_tol_of_exact_ones(tol):
    model = models.grid(16, J="uniform", h="uniform")
    found, exact = ttz.marginals(model, "tt", tol=tol), ttz.marginals(model, "exact")
    assert max(np.abs(a - b).max() for a, b in zip(found.factors, exact.factors, strict=True)) < tol
