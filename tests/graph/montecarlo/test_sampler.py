"""The compiled chains estimate Z without bias by each of their routes, and do not depend on how they are run."""

import math
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import ttz
from tests.graph.montecarlo.test_search import random_tables
from tests.oracles import true_log_z, true_marginal
from ttz.core.budget import Budget
from ttz.core.options import Options
from ttz.graph.montecarlo.annealing import Run, anneal
from ttz.graph.montecarlo.compiled.lanes import exp, load, store, uniform
from ttz.graph.montecarlo.sampler import Sampler
from ttz.graph.montecarlo.search import GoodStates
from ttz.graph.proof.factor_graph import FactorGraph


def binary_tables(arity, zeros=0.0, seed=0):
    """Ten bits. Pairs and triples become terms, and tables on nine bits are looked up."""
    rng = np.random.default_rng(seed)
    tables = rng.normal(size=(24 // arity, *[2] * arity))
    tables[rng.random(tables.shape) < zeros] = -np.inf
    return ttz.MRF([2] * 10, [(rng.choice(10, arity, replace=False), table) for table in tables], log=True)


MODELS = {
    "pairs": lambda: binary_tables(2),
    "clauses": lambda: binary_tables(3, zeros=0.15),
    "look-ups": lambda: binary_tables(9, zeros=0.3),
    "mixed": lambda: ttz.MRF(*random_tables(1), log=True),
    "mixed zeros": lambda: ttz.MRF(*random_tables(1, zeros=0.2), log=True),
    "large table": lambda: ttz.MRF([150, 120], [((1, 0), np.random.default_rng(0).random((120, 150)) ** 4)]),
}


def sampler_of(model, budget=None, **options):
    return Sampler(GoodStates(FactorGraph.from_model(model)), budget or Budget(), **options)


@pytest.mark.parametrize(("size", "sums_out"), [(1, False), (1, True), (10, False), (10, True)])
@pytest.mark.parametrize("name", MODELS)
def test_the_mean_weight_is_unbiased_however_few_the_steps(name, size, sums_out):
    model = MODELS[name]()
    sampler, populations = sampler_of(model, sums_out=sums_out), 1000 if name == "large table" else 10_000
    ends = anneal(sampler, Run(sampler.path(), 6, populations // size, size))
    logs = sampler.log_weights(ends.chains, ends.gains) + sampler.graph.constant - float(true_log_z(model))
    ratios = np.exp(logs).reshape(-1, size).mean(axis=1)
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / math.sqrt(len(ratios)) < 0.3


def test_enormous_entries_count_in_full():
    """A frustrated triangle must break one bond, which costs 1e9 and not what the chains were shown."""
    bonds = [((i, (i + 1) % 3), -1e9 * np.eye(2)) for i in range(3)]
    model = ttz.MRF([2] * 3, [*bonds, ((0,), [0.0, 1.0])], log=True)
    sampler = sampler_of(model)
    ends = anneal(sampler, Run(sampler.path(), 200, 256))
    found = logsumexp(sampler.log_weights(ends.chains, ends.gains)) - math.log(256)
    assert found == pytest.approx(float(true_log_z(model)), abs=0.05, rel=0)


@pytest.mark.parametrize("name", ["clauses", "mixed zeros"])
def test_states_and_counts_agree_with_the_marginals(name):
    model = MODELS[name]()
    sampler = sampler_of(model)
    ends = anneal(sampler, Run(sampler.path(), 50, 4, 1000))
    weights = softmax(sampler.log_weights(ends.chains, ends.gains))
    states = sampler.states_of(ends.chains, np.arange(4000))
    for group, counts in zip(sampler.graph.groups, sampler.table_counts(ends.chains, weights), strict=True):
        scope, own = group.scopes[-1], np.zeros(counts.shape[1:])
        np.add.at(own, tuple(states[:, scope].T), weights)
        assert counts[-1] == pytest.approx(own) and own == pytest.approx(true_marginal(model, list(scope)), abs=0.04)


def test_threads_and_executors_change_nothing():
    def gains(threads, executor=None):
        budget = Budget(Options(rng=5))
        budget.threads = threads
        sampler = sampler_of(ttz.models.grid(10, J="uniform"), budget, executor=executor)
        return anneal(sampler, Run(sampler.path(), 5000, 7, 64, stages=1)).gains

    with ThreadPoolExecutor(2) as executor:
        assert (gains(1) == gains(3)).all() and (gains(1) == gains(1, executor)).all()


def test_respacing_puts_the_steps_where_the_variance_is():
    path = sampler_of(MODELS["pairs"]()).path()
    (_, middle, _), betas = path.points(0, 1, 2)[:, 0], path.respaced(np.array([1.0, 81.0])).points(0, 1, 100)[:, 0]
    assert (betas[0], betas[-1]) == (0, 1) and (np.diff(betas) > 0).all() and 0.8 < (betas > middle).mean() < 0.9


@pytest.mark.slow
def test_the_lanes_exponential_and_random_numbers():
    @numba.njit
    def fill(numbers, seeds, exponentials, draws):
        for row in range(len(numbers)):
            store(exponentials, row, exp(load(numbers, row)))
            store(draws, row, uniform(seeds[row]))

    rng = np.random.default_rng(0)
    numbers = (-10 * rng.random((20_000, 64)) ** 3).astype(np.float32)
    exponentials, draws = np.empty_like(numbers), np.empty_like(numbers)
    fill(numbers, rng.integers(2**64, size=len(numbers), dtype=np.uint64), exponentials, draws)
    assert np.abs(exponentials / np.exp(numbers.astype(float)) - 1).max() < 1e-6
    assert 0 <= draws.min() <= draws.max() < 1 and np.abs(draws.mean(axis=0) - 0.5).max() < 0.01
    assert np.abs(np.corrcoef(draws.T < 0.3) - np.eye(64)).max() < 0.035
