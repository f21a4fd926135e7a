import math

import numpy as np
import pytest

from tests.oracles import eliminate, log_joint
from ttz.core.budget import Budget
from ttz.core.options import Options
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import components, prune, simplify
from ttz.graph.reduce.steering import bulk
from ttz.graph.reduce.steering.probing import probe
from ttz.models.mrf import MRF, FactorGroup


def random_model(seed, scales=(1.0, 30.0, 3000.0), most=9):
    """Up to ``most`` variables, with zeros, soft zeros, matchings, flat axes and repeated scopes among the tables."""
    rng = np.random.default_rng(seed)
    cardinalities = rng.choice([1, 2, 2, 2, 3, 3], rng.integers(1, most + 1))
    scale, zeros, factors = rng.choice(scales), rng.choice([0, 0, 0.1, 0.3]), []
    for _ in range(rng.integers(0, 2 * len(cardinalities) + 1)):
        scope = rng.permutation(len(cardinalities))[: rng.choice([1, 2, 2, 2, 3, 4])]
        table = scale * rng.normal(size=cardinalities[scope])
        kind = rng.integers(10)
        if kind == 0 and table.ndim == 2 and table.shape[0] == table.shape[1]:
            table[~rng.permutation(np.eye(len(table), dtype=bool))] = -np.inf
        elif kind == 1:
            table[:] = table[:1]
        else:
            table[rng.random(table.shape) < zeros] = -1e30 if kind == 2 else -np.inf
        factors.append((tuple(scope), table))
    return MRF(cardinalities, factors, log=True)


def log_z(graph):
    return graph.constant + eliminate(list(graph.cardinalities), list(graph.factors()), log=True)


def assert_same_log_z(graph, truth, width=1e-9):
    found = log_z(graph)
    oracle_error = 9 * float(np.finfo(np.longdouble).eps) * (abs(truth) + 1e3)
    assert found == truth or abs(found - truth) <= graph.error + oracle_error
    assert graph.error <= width + 1e-14 * abs(graph.constant)


def chain(n, tables):
    scopes = np.stack([np.arange(n - 1), np.arange(1, n)], axis=1)
    tables = np.broadcast_to(tables, (n - 1, 2, 2)).copy()
    return FactorGraph(np.full(n, 2), (FactorGroup(scopes, tables, np.arange(n - 1)),))


@pytest.mark.parametrize("few_tables", [0, bulk.FEW_TABLES])
def test_simplify_keeps_log_z(few_tables, monkeypatch):
    monkeypatch.setattr(bulk, "FEW_TABLES", few_tables)
    for seed in range(250):
        graph = FactorGraph.from_model(random_model(seed))
        given = [group.tables.copy() for group in graph.groups]
        simple = simplify(graph, Budget())
        assert_same_log_z(simple, log_z(graph))
        assert all((simple.cardinalities[group.scopes] == group.tables.shape[1:]).all() for group in simple.groups)
        assert all(np.array_equal(old, group.tables) for old, group in zip(given, graph.groups, strict=True))


def test_prune_keeps_every_allowed_state():
    removed = 0
    for seed in range(150):
        graph = FactorGraph.from_model(random_model(seed, most=6))
        pruned = prune(graph)
        assert_same_log_z(pruned.graph, log_z(graph))
        if log_z(graph) > -math.inf:
            before, after = (
                np.argwhere(log_joint(list(g.cardinalities), list(g.factors()), log=True) > -np.inf)
                for g in (graph, pruned.graph)
            )
            assert np.array_equal(pruned.original_states(after), before)
            assert pruned.alive.sum() == pruned.graph.cardinalities.sum()
            removed += (~pruned.alive).sum()
    assert removed > 20


def test_prune_follows_implications():
    implies = [[1, 1], [0, 1]]
    graph = FactorGraph.from_model(MRF([2] * 30, [((v, v + 1), implies) for v in range(29)], evidence={0: 1}))
    assert prune(graph).alive[1:].tolist() == [False, True] * 29


def test_components_add_up():
    for seed in range(60):
        graph = FactorGraph.from_model(random_model(seed, scales=[1.0]))
        assert graph.constant + sum(map(log_z, components(graph))) == pytest.approx(log_z(graph), rel=1e-14)
    pairs = MRF([2] * 7, [((v, v + 2), np.eye(2)) for v in (0, 1)])
    assert sorted(part.n_variables for part in components(FactorGraph.from_model(pairs))) == [2, 2, 3]


def test_dense_bayesian_network_vanishes():
    rng = np.random.default_rng(0)
    factors = [((*rng.permutation(v)[:4], v), rng.dirichlet([1] * 3, (3,) * min(v, 4))) for v in range(200)]
    simple = simplify(FactorGraph.from_model(MRF([3] * 200, factors)), Budget())
    assert simple.n_factors == 0
    assert abs(simple.constant) <= simple.error < 1e-10


def test_table_that_nearly_sums_to_one_keeps_its_gap():
    for gap in (1e-13, 1e-7):
        graph = FactorGraph.from_model(MRF([2, 2], [((0, 1), [[0.5, 0.5], [0.5, 0.5 + gap]])]))
        assert_same_log_z(simplify(graph, Budget()), log_z(graph), width=1e-12)


def test_equivalent_variables_merge():
    rng = np.random.default_rng(0)
    clique = [((a, b), rng.random((2, 2))) for b in range(24) for a in range(b)]
    clauses = [((v, v + 12), table) for v in range(12) for table in ([[0, 1], [1, 1]], [[1, 1], [1, 0]])]
    simple = simplify(FactorGraph.from_model(MRF([2] * 24, clique + clauses)), Budget())
    assert (simple.cardinalities > 1).sum() <= 12


def test_long_chain_vanishes():
    n = 50_000
    simple = simplify(chain(n, [[0.5, -0.5], [-0.5, 0.5]]), Budget())
    assert simple.n_factors == 0
    assert simple.constant == pytest.approx(math.log(2) + (n - 1) * math.log(2 * math.cosh(0.5)), abs=1e-9)
    assert simple.error < 1e-9


def test_spent_budget_leaves_a_true_graph():
    graph = chain(40, np.random.default_rng(0).normal(size=(39, 2, 2)))
    for effort in (1e-9, 1e-4):
        assert_same_log_z(simplify(graph, Budget(Options(effort=effort))), log_z(graph))


@pytest.mark.slow
def test_probing_adds_only_what_is_implied():
    added = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        cardinalities = rng.integers(2, 4, 7)
        scopes = [rng.permutation(7)[: rng.integers(2, 4)] for _ in range(rng.integers(6, 14))]
        model = MRF(cardinalities, [(scope, rng.random(cardinalities[scope]) > 0.25) for scope in scopes])
        graph = FactorGraph.from_model(model)
        probed = probe(graph, Budget())
        before, after = (log_joint(list(cardinalities), list(g.factors()), log=True) for g in (graph, probed))
        assert np.array_equal(before, after)
        assert_same_log_z(simplify(graph, Budget()), log_z(graph))
        added += probed.n_factors - graph.n_factors
    assert added > 100


def test_cycle_of_implications_merges_within_a_clique():
    rng = np.random.default_rng(0)
    clique = [((a, b), rng.random((2, 2))) for b in range(30) for a in range(b)]
    cycle = [((v, (v + 1) % 30), [[1, 1], [0, 1]]) for v in range(30)]
    simple = simplify(FactorGraph.from_model(MRF([2] * 30, clique + cycle)), Budget())
    assert simple.n_factors == 0
    both = [sum(math.log(table[state, state]) for _, table in clique) for state in (0, 1)]
    assert simple.constant == pytest.approx(np.logaddexp(*both), abs=1e-10)


@pytest.mark.parametrize("soft_zero", [-1e6, -1e30])
def test_soft_zeros_simplify_like_hard_ones(soft_zero):
    soft, hard = (simplify(chain(5000, [[0.0, 1.0], [0.3, zero]]), Budget()) for zero in (soft_zero, -np.inf))
    assert soft.n_factors == 0
    assert soft.constant == hard.constant
    assert soft.error < 1e-10


def test_soft_zeros_stay_where_they_decide():
    unequal = [[-2e4, 0], [0, -2e4]]
    triangle = [((a, b), unequal) for a, b in [(0, 1), (1, 2), (0, 2)]]
    outweighed = [((0,), [0, -2e4]), *[((0,), [-9e3, 0])] * 3]
    for factors in (triangle, outweighed):
        graph = FactorGraph.from_model(MRF([2] * 3, factors, log=True))
        assert_same_log_z(simplify(graph, Budget()), log_z(graph))


def test_pruned_graphs_share_plans_only_with_the_same_structure():
    graph = chain(3, [[0, 1], [-np.inf, -np.inf]])
    tables = graph.groups[0].tables
    plans = prune(graph).graph.plans
    assert prune(graph.with_tables([2 * tables])).graph.plans is plans
    assert prune(graph.with_tables([tables.mT])).graph.plans is not plans


def test_pruning_that_takes_a_wave_for_each_state_is_cut_short():
    rising = np.triu(np.ones((700, 700)), 1)
    graph = FactorGraph.from_model(MRF([700, 700], [((0, 1), rising), ((1, 0), rising)]))
    assert 1 < prune(graph).graph.cardinalities.min() < 700
    assert simplify(graph, Budget()).constant == -math.inf
