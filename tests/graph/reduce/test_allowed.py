import itertools

import numpy as np
import pytest

import ttz
from tests.oracles import log_joint
from ttz.core.budget import Budget
from ttz.core.options import Options
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce.steering.allowed import find_allowed_state, search_allowed_state


def graph_of(cardinalities, factors):
    return FactorGraph.from_model(ttz.MRF(cardinalities, factors))


def is_allowed(factors, state):
    return all(table[tuple(state[list(scope)])] > 0 for scope, table in factors)


def pigeons(count, holes):
    return [holes] * count, [(pair, 1 - np.eye(holes)) for pair in itertools.combinations(range(count), 2)]


@pytest.mark.slow
def test_search_agrees_with_enumeration():
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(300):
        cardinalities = rng.integers(2, 5, 7)
        scopes = [rng.choice(7, rng.integers(1, 5), replace=False) for _ in range(18)]
        factors = [(s, (rng.random(cardinalities[s]) < 0.68 + 0.25 * (len(s) == 1)) * 1.0) for s in scopes]
        possible = log_joint(cardinalities, factors).max() > -np.inf
        search = search_allowed_state(graph_of(cardinalities, factors), Budget(), rng.integers(cardinalities))
        assert search.impossible != possible
        assert is_allowed(factors, search.state) if possible else search.state is None
        outcomes.append(possible)
    assert 50 < sum(outcomes) < 250


@pytest.mark.parametrize("seed", range(4))
def test_planted_colouring_is_found(seed):
    rng = np.random.default_rng(seed)
    planted = rng.integers(4, size=70)
    factors = [((a, b), 1 - np.eye(4)) for a, b in rng.integers(70, size=(440, 2)) if planted[a] != planted[b]]
    assert is_allowed(factors, find_allowed_state(graph_of([4] * 70, factors), Budget()))


def test_pigeons_are_refuted():
    assert search_allowed_state(graph_of(*pigeons(6, 5)), Budget()).impossible


@pytest.mark.parametrize("limit", [{"effort": 1e-3}, {"memory_limit": 1e4}])
def test_a_search_cut_short_proves_nothing(limit):
    search = search_allowed_state(graph_of(*pigeons(14, 13)), Budget(Options(**limit)))
    assert search.state is None
    assert not search.impossible


def test_an_allowed_hint_comes_back_for_free():
    budget = Budget()
    assert find_allowed_state(graph_of(*pigeons(3, 3)), budget, np.array([2, 0, 1])).tolist() == [2, 0, 1]
    assert budget.used == 0


@pytest.mark.slow
def test_every_competition_model_has_a_state_found(uai_dir):
    for path in sorted(uai_dir.glob("*.uai")):
        model = ttz.read_model(path, evidence=f"{path}.evid")
        state = find_allowed_state(FactorGraph.from_model(model), Budget(Options(effort=0.1)))
        state[list(model.evidence)] = list(model.evidence.values())
        assert is_allowed(model.factors, state), path.name


def test_a_long_propagation_stops_with_the_budget():
    graph = graph_of([40] * 41, [((k, k + 1), np.triu(np.ones((40, 40)), 1)) for k in range(40)])
    whole = Budget()
    assert search_allowed_state(graph, whole).impossible
    short = Budget(Options(effort=0.7 * whole.used / 60))
    assert not search_allowed_state(graph, short).impossible
    assert short.used < 0.8 * whole.used
