"""The search for a contraction tree. Work is the counted kind, so no clock is read."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import ttz
from tests.oracles import true_log_z
from tests.random_models import random_model
from ttz.core.budget import Budget
from ttz.engines.contraction.proof.steps import Contraction, TensorNetwork
from ttz.engines.contraction.steering import tuning
from ttz.engines.contraction.steering.annealing import Annealer, Tree
from ttz.engines.contraction.steering.blocks import block_pairs
from ttz.engines.contraction.steering.costs import NARROW_PRICES
from ttz.engines.contraction.steering.execute import run_exact
from ttz.engines.contraction.steering.orders import Meter, merges_for
from ttz.engines.contraction.steering.plan import make_plan
from ttz.engines.contraction.steering.search import OrderSearch, plan_for
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models import grid


def shuffled_spins(edges, seed):
    rng = np.random.default_rng(seed)
    edges = rng.permutation(np.max(edges) + 1)[rng.permutation(edges)]
    factors = [(tuple(edge), 0.1 * rng.normal(size=(2, 2))) for edge in edges.tolist()]
    return FactorGraph.from_model(ttz.MRF([2] * (edges.max() + 1), factors, log=True))


def products(plan):
    return plan.n_slices * sum(step.size * step.k for step in plan.steps)


def entries(plan):
    return plan.n_slices * sum(step.size for step in plan.steps)


@pytest.mark.parametrize("seed", range(2))
def test_a_complete_graph_becomes_large_matrix_products(seed):
    plan = plan_for(shuffled_spins(list(itertools.combinations(range(30), 2)), seed), Budget())
    assert products(plan) < 1.2 * 2**30
    assert entries(plan) < 2**30 / 50


def test_a_bipartite_graph_sums_out_several_variables_at_once():
    plan = plan_for(shuffled_spins(list(itertools.product(range(60), range(60, 78))), 0), Budget())
    assert entries(plan) < 60 * 2**18 / 2


@pytest.mark.slow
def test_the_numbering_changes_the_work_little():
    sites = np.arange(14 * 14).reshape(14, 14)
    edges = np.concatenate([np.c_[sites.ravel(), np.roll(sites, 1, axis).ravel()] for axis in (0, 1)])
    works = [plan_for(shuffled_spins(edges, seed), Budget()).work for seed in range(4)]
    assert max(works) < 2.5 * min(works)


@pytest.mark.parametrize("seed", range(40))
def test_blocks_make_a_right_tree_of_any_order(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng)[0]
    graph = FactorGraph.from_model(model)
    network = TensorNetwork.of(graph)
    if network.states and len(network.states) < 22:
        order = rng.permutation(len(network.states)).tolist()
        pairs = block_pairs(network.scopes, network.bits, order, NARROW_PRICES, Meter(Budget()))
        found = run_exact(graph, make_plan(Contraction(network, pairs), NARROW_PRICES, None), Budget())
        assert found.lower <= true_log_z(model) <= found.upper


@pytest.mark.slow
def test_compiled_and_interpreted_annealing_make_the_same_tree():
    network, meter, trees = TensorNetwork.of(FactorGraph.from_model(grid(12))), Meter(Budget()), []
    pairs = merges_for(network.scopes, network.bits, range(144), meter).pairs
    for compiled in (False, True):
        trees.append(Tree(network, pairs, NARROW_PRICES))
        annealer = Annealer(trees[-1], np.random.default_rng(0), meter)
        if compiled:
            annealer.compile()
        annealer.anneal(trees[-1], np.linspace(0.5, 0, 20))
    assert trees[0].pairs() == trees[1].pairs()
    assert trees[0].legs == trees[1].legs
    assert trees[1].work() == pytest.approx(trees[1].rearranged(trees[1].pairs()).work())
    assert trees[1].work() < Tree(network, pairs, NARROW_PRICES).work()


@pytest.mark.slow
def test_threads_change_no_digit(monkeypatch):
    monkeypatch.setattr(tuning, "WORTH_SHARING", 0.0)
    model = ttz.models.sherrington_kirkpatrick(30, h="uniform")
    alone, shared = (ttz.partition_function(model, "exact", threads=threads) for threads in (1, 2))
    assert alone.details["slices"] > 1
    assert (alone.lower, alone.upper) == (shared.lower, shared.upper)


def test_rounds_grow_and_do_not_depend_on_the_budget():
    histories = []
    for effort in (0.1, 10):
        budget = Budget(ttz.core.options.Options(effort=effort))
        search, history = OrderSearch(FactorGraph.from_model(grid(16)), budget), []
        for _ in range(3):
            history.append((search.next_round(1e9), search.work))
            search.improve()
        histories.append(history)
    assert histories[0] == histories[1]
    for (length, work), (next_length, next_work) in itertools.pairwise(histories[0]):
        assert next_length > 1.2 * length
        assert next_work <= work


@pytest.mark.slow
def test_a_light_contraction_does_not_load_the_compiler():
    program = "import sys, ttz; ttz.partition_function(ttz.models.grid(16), 'exact'); sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
