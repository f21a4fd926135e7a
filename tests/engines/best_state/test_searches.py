"""Each search on its own, against enumeration or NetworkX's minimum cut."""

import math

import networkx as nx
import numpy as np
import pytest

import ttz
from tests.engines.minibucket.test_wmb import tangled
from tests.oracles import log_joint
from ttz.core.budget import Budget
from ttz.core.options import Options
from ttz.engines.best_state.steering import schedule
from ttz.engines.best_state.steering.bounds import ColdBuckets, pass_messages
from ttz.engines.best_state.steering.cut import minimum_cut
from ttz.engines.best_state.steering.exact import exact_best
from ttz.engines.best_state.steering.incumbent import Incumbent, log_weight
from ttz.engines.best_state.steering.local import AnnealedSearch, Neighbourhoods
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models import grid, lattice_edges, sherrington_kirkpatrick


def incumbent(model, **options):
    return Incumbent(FactorGraph.from_model(model), Budget(Options(**options)), 1e-9)


def largest(graph):
    return log_joint(list(graph.cardinalities), list(graph.factors()), log=True).max()


@pytest.mark.parametrize("memory", [1e9, 2e5])
def test_contraction_with_and_without_slices(memory):
    graph = FactorGraph.from_model(sherrington_kirkpatrick(16, h="uniform"))
    state, upper = exact_best(graph, Budget(Options(memory_limit=memory)))
    assert upper - 1e-11 < log_weight(graph, state) <= largest(graph) + 1e-14
    assert largest(graph) <= upper


@pytest.mark.parametrize("zeros", [False, True])
def test_a_cut_solves_attractive_models_in_any_labelling(zeros):
    rng = np.random.default_rng(0)
    for _ in range(40):
        swaps, factors = rng.integers(2, size=8), [((v,), rng.normal(size=2)) for v in range(8)]
        for _ in range(16):
            a, b = rng.permutation(8)[:2]
            table = rng.normal(size=(2, 1)) + rng.normal(size=2) + rng.choice([0, 1, 1e3]) * rng.random() * np.eye(2)
            table[0, 1] = -np.inf if zeros and rng.random() < 0.2 else table[0, 1]
            factors.append(((a, b), table[:: 1 - 2 * swaps[a], :: 1 - 2 * swaps[b]]))
        best = incumbent(ttz.MRF([2] * 8, factors, log=True))
        schedule.try_cut(best)
        assert best.upper - 1e-9 <= best.value <= largest(best.graph) + 1e-11
        assert largest(best.graph) <= best.upper


def test_a_frustrated_model_gets_no_cut():
    triangle = ttz.MRF([2] * 3, [(pair, 1 - np.eye(2)) for pair in [(0, 1), (1, 2), (0, 2)]], log=True)
    assert minimum_cut(FactorGraph.from_model(triangle), 1e-9, Budget()) is None


def test_random_fields_against_networkx():
    side, rng = 36, np.random.default_rng(0)
    fields, edges = rng.integers(-20, 21, side**2), lattice_edges((side, side))
    network = nx.Graph()
    network.add_edges_from(edges.tolist(), capacity=20)
    network.add_edges_from(
        ("up" if h > 0 else "down", v, {"capacity": 2 * abs(h)}) for v, h in enumerate(fields.tolist())
    )
    truth = (10 * len(edges) + np.abs(fields).sum() - nx.minimum_cut_value(network, "up", "down")) / 10
    signs = rng.choice([-1, 1], side**2)
    best = ttz.most_probable(grid(side, J=1.0 * signs[edges].prod(axis=1), h=signs * fields / 10))
    assert best.converged
    assert best.details["upper_from"] == "minimum cut"
    assert best.log_weight == pytest.approx(truth, abs=1e-9)


@pytest.mark.parametrize(("scale", "zeros"), [(1.0, 0.0), (1.0, 0.1), (1e-9, 0.0), (1e140, 0.1)])
def test_messages_and_cold_buckets_give_true_bounds(scale, zeros):
    rng = np.random.default_rng(0)
    for _ in range(3):
        model = tangled(rng, scale, zeros)
        for size in (0, 12, 4000):
            best = incumbent(model)
            best.tol, crude, truth = 0.0, best.upper, largest(best.graph)
            if size:
                for state in ColdBuckets(best).rung(size):
                    best.offer(state, "")
            else:
                pass_messages(best)
            assert truth <= best.upper < crude
            assert size < 4000 or best.value == pytest.approx(best.upper, rel=1e-9)


def test_messages_prove_a_model_with_many_labels():
    rng = np.random.default_rng(0)
    factors = [((v,), 2 * rng.normal(size=6)) for v in range(400)]
    factors += [(edge, 0.4 * np.eye(6)) for edge in lattice_edges((20, 20))]
    best = ttz.most_probable(ttz.MRF([6] * 400, factors, log=True), effort=0.1)
    assert (best.converged, best.details["upper_from"]) == (True, "messages")


def test_local_searches_find_the_ground_state_of_a_small_glass():
    model = grid(8, J="uniform", h="uniform")
    truth = exact_best(FactorGraph.from_model(model), Budget())[1]
    annealing, moving = incumbent(model, effort=0.006), incumbent(model, effort=0.01)
    AnnealedSearch(annealing).run()
    Neighbourhoods(moving).improve(moving.state)
    assert annealing.value > truth - 0.5
    assert moving.value > truth - 0.5


def test_the_long_road_ends_and_is_right_without_contraction(monkeypatch):
    monkeypatch.setattr(schedule, "try_exact", lambda *_: None)
    rng = np.random.default_rng(1)
    for zeros in (0.0, 0.1, 0.4):
        best = incumbent(tangled(rng, 1.0, zeros), effort=0.02)
        schedule.long_road(best)
        truth = largest(best.graph)
        assert truth <= best.upper
        assert best.value == pytest.approx(float(truth)) if truth > -math.inf else best.upper == -math.inf
