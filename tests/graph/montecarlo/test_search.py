"""Tabu search finds the best state of small models, whatever their tables hold."""

import math
import subprocess
import sys

import numpy as np
import pytest

import ttz
from tests.oracles import log_joint
from ttz.core.budget import Budget
from ttz.graph.montecarlo.search import GoodStates
from ttz.graph.proof.factor_graph import FactorGraph


def random_tables(seed, zeros=0.0, scale=1.0, steep=0.0):
    """State counts and log tables on one to four variables. Shares of the entries are ``-inf`` and -1e20."""
    rng = np.random.default_rng(seed)
    sizes, factors = rng.integers(1, 5, 9), []
    for arity in rng.integers(1, 5, 14):
        scope = rng.choice(8, arity, replace=False)
        table = scale * rng.normal(size=sizes[scope])
        chosen = rng.random(table.shape) if table.size > 3 else np.full(table.shape, 0.5)
        factors.append((scope, np.where(chosen < zeros, -np.inf, np.where(chosen > 1 - steep, -1e20, table))))
    return sizes, factors


def searched(model, work=0.01, seed=0):
    states = GoodStates(FactorGraph.from_model(model))
    states.search(work, np.random.default_rng(seed), Budget())
    return states


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", [{}, {"zeros": 0.25}, {"steep": 0.25}, {"scale": 1e-9}, {"scale": 1e140}], ids=str)
def test_it_finds_the_best_state(seed, kind):
    sizes, factors = random_tables(seed, **kind)
    joint, states = log_joint(sizes, factors, log=True), searched(ttz.MRF(sizes, factors, log=True))
    assert states.log_weight + states.graph.constant == pytest.approx(float(joint.max()), rel=1e-12, abs=0)
    assert states.best is None if joint.max() == -np.inf else joint[tuple(states.best)] == joint.max()


def test_it_satisfies_a_long_chain_of_equalities():
    states = searched(ttz.MRF([3] * 300, [((i, i + 1), np.eye(3)) for i in range(299)]), work=0.05)
    assert states.log_weight == 0 and len(set(states.best)) == 1


def test_a_worse_offer_changes_nothing():
    states = GoodStates(FactorGraph.from_model(ttz.MRF([3], [((0,), [0, 2, 1])])))
    values = [states.offer(np.array([s]), f"guess {s}", Budget()) for s in range(3)]
    assert values == pytest.approx([-math.inf, math.log(2), 0]) and (states.best, states.source) == ([1], "guess 1")


def test_a_seed_repeats():
    model = ttz.models.grid(12, J="uniform", h="uniform")
    assert (searched(model, 0.002, seed=3).best == searched(model, 0.002, seed=3).best).all()


@pytest.mark.slow
def test_an_easy_call_does_not_load_the_compiler():
    code = "import sys, ttz; ttz.partition_function(ttz.models.grid(6, J='uniform')); assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
