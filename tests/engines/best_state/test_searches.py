"""Each search on its own, against enumeration or NetworkX's minimum cut."""

import math
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest

import ttz
from tests.engines.minibucket.test_wmb import tangled
from tests.oracles import log_joint
from ttz.core.budget import Budget
from ttz.core.options import IntervalOptions, Options
from ttz.engines.best_state import method
from ttz.engines.best_state.proof.assembly import from_state
from ttz.engines.best_state.steering.bounds import ColdBuckets, Messages
from ttz.engines.best_state.steering.cut import minimum_cut
from ttz.engines.best_state.steering.exact import exact_best
from ttz.engines.best_state.steering.searches import ColdAnnealing, LocalSearch, TabuSearch
from ttz.engines.best_state.steering.solvers import MaxContraction, MinimumCut
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import log_weight
from ttz.models import grid, lattice_edges, sherrington_kirkpatrick


def solved_by(engines, graph, **options):
    """The log weight of the state that these engines find, and what else they give."""
    graph, options = FactorGraph.from_model(graph) if isinstance(graph, ttz.MRF) else graph, IntervalOptions(**options)
    found = method.solve(graph, options, Budget(options), lambda _: None, tuple(engines))
    return log_weight(graph, found.state, graph.constant), found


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
        graph = FactorGraph.from_model(ttz.MRF([2] * 8, factors, log=True))
        value, found = solved_by([MinimumCut], graph, tol=1e-9)
        assert found.upper - 1e-9 <= value <= largest(graph) + 1e-11
        assert largest(graph) <= found.upper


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
        graph = FactorGraph.from_model(tangled(rng, scale, zeros))
        truth, crude = largest(graph) + graph.constant, solved_by([], graph)[1].upper
        assert truth <= solved_by([Messages], graph, tol=0)[1].upper < crude
        value, found = solved_by([ColdBuckets], graph, tol=1e-9 * scale)
        assert truth <= found.upper and value == pytest.approx(found.upper, rel=1e-8)


def test_messages_prove_a_model_with_many_labels():
    rng = np.random.default_rng(0)
    factors = [((v,), 2 * rng.normal(size=6)) for v in range(400)]
    factors += [(edge, 0.4 * np.eye(6)) for edge in lattice_edges((20, 20))]
    best = ttz.most_probable(ttz.MRF([6] * 400, factors, log=True), effort=0.1)
    assert (best.converged, best.details["upper_from"]) == (True, "messages")


@pytest.mark.parametrize("engine", [TabuSearch, ColdAnnealing, LocalSearch])
def test_each_search_finds_the_ground_state_of_a_small_glass(engine):
    model = grid(8, J="uniform", h="uniform")
    value, found = solved_by([engine], model, effort=0.006)
    assert value > exact_best(FactorGraph.from_model(model), Budget())[1] - 0.5
    assert found.details["upper_from"] == "largest entries"


@pytest.mark.parametrize("zeros", [0.0, 0.1, 0.4])
def test_the_other_engines_are_right_without_contraction(zeros):
    graph = FactorGraph.from_model(tangled(np.random.default_rng(1), 1.0, zeros))
    value, found = solved_by([engine for engine in method.ENGINES if engine is not MaxContraction], graph, effort=0.02)
    truth = largest(graph) + graph.constant
    assert truth <= found.upper
    assert value == pytest.approx(float(truth)) if truth > -math.inf else found.upper == -math.inf


@pytest.mark.parametrize("engine", [MinimumCut, MaxContraction, Messages, ColdBuckets, LocalSearch])
def test_each_step_allows_for_the_graphs_constant_and_error(engine):
    plain = FactorGraph.from_model(grid(3, J=1.0, h="uniform"))
    truth = float(largest(plain)) + 1000
    found = solved_by([engine], replace(plain, constant=1000.0, error=1e-3), effort=0.002)[1]
    assert engine.source in {step["engine"] for step in found.details["steps"]} and found.upper >= truth + 1e-3
    assert all(step["interval"][0] <= truth - 1e-3 for step in found.details["steps"])


def test_a_states_weight_is_rounded_down():
    """The entries add up to 1 - 2**-60, which rounds to 1."""
    graph = FactorGraph.from_factors([2], [((0,), np.array([1.0, 0.0])), ((0,), np.array([-(2.0**-60), 0.0]))], -1.0)
    assert from_state(graph, np.array([0])).lower <= -(2.0**-60)


def test_large_components_get_an_engine_each():
    ferromagnet, glass = grid(40, J=1.0, h="uniform"), grid(9, J="uniform", h="uniform")
    shifted = [(np.add(scope, 1600), table) for scope, table in glass.factors]
    best = ttz.most_probable(ttz.MRF([2] * 1681, [*ferromagnet.factors, *shifted], log=True))
    assert best.converged and "minimum cut" in best.details["upper_from"]
    assert best.log_weight == pytest.approx(sum(ttz.most_probable(part).log_weight for part in (ferromagnet, glass)))
