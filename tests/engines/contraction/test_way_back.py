"""Samples, and marginals through simplification."""

import math

import numpy as np
import pytest

import ttz
from tests.engines.contraction.test_exact import assert_marginals, assert_tight, beliefs_of, random_plan
from tests.graph.reduce.test_simplify import chain, random_model
from tests.oracles import log_joint, true_log_z
from ttz.core.budget import Budget
from ttz.engines.contraction import method
from ttz.engines.contraction.method import ExactOptions, sample
from ttz.engines.contraction.proof.summation import Summation, without_steps
from ttz.engines.contraction.steering import cover
from ttz.engines.contraction.steering.descent import draw_states
from ttz.engines.contraction.steering.plan import WayBack
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce.steering import bulk
from ttz.models import grid, sherrington_kirkpatrick, torus


def draw(graph, count, **options):
    parsed = ExactOptions(**options)
    return sample(graph, count, parsed, Budget(parsed))


def assert_drawn_from(graph, states):
    joint = log_joint(list(graph.cardinalities), list(graph.factors()), log=True)
    weights = np.exp(joint - joint.max())
    expected = (len(states) * weights / weights.sum()).astype(float).ravel()
    counts = np.bincount(np.ravel_multi_index(states.T, joint.shape), minlength=joint.size)
    assert not counts[expected < 1e-9].any()
    assert (np.abs(counts - expected) <= 5.5 * np.sqrt(expected) + 4).all()


@pytest.mark.parametrize("few_tables", [0, bulk.FEW_TABLES])
@pytest.mark.slow
def test_samples_follow_the_joint_distribution(few_tables, monkeypatch):
    monkeypatch.setattr(bulk, "FEW_TABLES", few_tables)
    for seed in range(100):
        model = random_model(seed, scales=(1.0, 1.0, 3000.0), most=7)
        graph, truth = FactorGraph.from_model(model), true_log_z(model)
        estimate, states, log_weights = draw(graph, 2000, rng=seed)
        assert_tight(estimate, truth)
        assert (log_weights == estimate.log_z).all()
        if truth > -1e20:
            assert_drawn_from(graph, states)


def test_any_tree_slices_and_segments_give_right_samples():
    for seed in range(80):
        graph = FactorGraph.from_model(random_model(seed, scales=(1.0, 1.0, 3000.0), most=7))
        if without_steps(graph) is None:
            plan = random_plan(graph, np.random.default_rng(seed), WayBack(0 if seed % 2 else math.inf, False))
            total, drawn = draw_states(plan, Summation(graph, plan.contraction), 2000, Budget())
            states = np.zeros((2000, graph.n_variables), dtype=int)
            states[:, plan.network.variables] = drawn.T
            if total.exponent > -1e20:
                assert_drawn_from(graph, states)


def test_a_cold_model_keeps_both_its_modes():
    graph = FactorGraph.from_model(torus(4, J=-1, beta=4000))
    assert_drawn_from(graph, draw(graph, 1000)[1])


def test_sliced_samples_have_the_exact_marginals():
    graph = FactorGraph.from_model(sherrington_kirkpatrick(17, h="uniform"))
    estimate, states, _ = draw(graph, 3000, memory_limit=1e6)
    assert estimate.details["slices"] > 1
    np.testing.assert_allclose(states.mean(axis=0), beliefs_of(graph).variables[1::2], atol=0.04)


def test_a_long_chain_is_drawn_by_whole_stacks():
    states = draw(chain(20_000, np.log([[0.9, 0.1], [0.1, 0.9]])), 3)[1]
    assert np.abs(np.diff(states, axis=1)).mean() == pytest.approx(0.1, abs=0.006)


def test_no_samples_is_a_count_too():
    assert draw(FactorGraph.from_model(grid(6)), 0)[1].shape == (0, 36)


def test_too_many_samples_are_refused_beforehand():
    with pytest.raises(ttz.BudgetError, match=r"1000000000 exact samples need about .* or draw fewer"):
        draw(FactorGraph.from_model(grid(6)), 10**9)


def bayesian_network(rng, n, parents, observed):
    cardinalities = rng.integers(2, 4, n)
    scopes = [(*rng.permutation(v)[:parents], v) for v in range(n)]
    tables = [rng.dirichlet([0.5] * cardinalities[s[-1]], tuple(cardinalities[list(s[:-1])])) for s in scopes]
    tables = [t if rng.random() < 0.7 else 1.0 * (t == t.max(axis=-1, keepdims=True)) for t in tables]
    return ttz.MRF(cardinalities, zip(scopes, tables, strict=True), evidence=dict.fromkeys(observed, 0))


@pytest.mark.parametrize("few_tables", [0, bulk.FEW_TABLES])
@pytest.mark.slow
def test_marginals_through_simplification_equal_enumeration(few_tables, monkeypatch):
    monkeypatch.setattr(bulk, "FEW_TABLES", few_tables)
    monkeypatch.setattr(method, "overhead", lambda n_tables: -1.0)
    monkeypatch.setattr(cover, "overhead", lambda n_tables: 0.0)
    monkeypatch.setattr(cover, "rough_work", lambda graph, budget: 1e-12 * 4.0**graph.n_factors / 4**9)
    for seed in range(200):
        rng = np.random.default_rng(seed)
        model = random_model(seed, most=8) if seed % 4 else bayesian_network(rng, 8, 2, rng.permutation(8)[: seed % 3])
        graph, truth = FactorGraph.from_model(model), true_log_z(model)
        beliefs = beliefs_of(graph)
        assert_tight(beliefs.estimate, truth)
        if truth > -1e20:
            assert_marginals(graph, beliefs)


@pytest.mark.slow
def test_marginals_of_a_long_chain_come_by_whole_stacks():
    n, moves = 50_000, np.array([[0.9999, 0.0001], [0.0003, 0.9997]])
    beliefs = beliefs_of(chain(n, np.log(moves)), effort=0.03)
    ones = 0.25 + 0.25 * 0.9996 ** np.arange(n)
    np.testing.assert_allclose(beliefs.variables[1::2], ones, atol=1e-9)
    np.testing.assert_allclose(beliefs.groups[0][:, 1, 0], 0.0003 * ones[:-1], atol=1e-12)


def test_a_network_too_wide_as_a_whole_has_exact_marginals():
    rng = np.random.default_rng(0)
    priors = rng.dirichlet([1, 1], 70)
    parents = [rng.permutation(70)[:6] for _ in range(120)]
    tables = rng.dirichlet([1, 1], (120, *[2] * 6))
    factors = [((v,), p) for v, p in enumerate(priors)] + [((*s, 70 + k), tables[k]) for k, s in enumerate(parents)]
    found = ttz.marginals(ttz.MRF([2] * 190, factors), "exact")
    assert found.result.lower <= 0 <= found.result.upper
    for k, scope in enumerate(parents):
        expected = np.einsum("a,b,c,d,e,f,abcdefg->g", *priors[scope], tables[k])
        np.testing.assert_allclose(found.variables[70 + k], expected, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["BN_74", "c1908.isc.cnf"])
def test_marginals_of_wide_competition_models(name, uai_dir):
    model = ttz.read_model(uai_dir / f"{name}.uai", evidence=uai_dir / f"{name}.uai.evid")
    found = ttz.marginals(model, "exact")
    assert found.result.width < 1e-9
    for v in range(0, model.n_variables, 124):
        expected = ttz.probability(model, {v: 0}, "exact").value
        assert found.variables[v][0] == pytest.approx(expected, abs=1e-9)
