"""Belief propagation is exact on trees, and safe with zeros everywhere."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ttz
from tests.gradients import assert_marginals_are_slopes
from tests.oracles import true_log_z, true_marginal
from ttz.core.budget import Budget
from ttz.engines.estimators.bp import BPOptions, bethe_batch, bethe_beliefs
from ttz.graph.local.pair_tables import LowRank, Potts, Shared, pair_tables
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models import grid, potts, torus
from ttz.testing import mrfs


def random_tree(seed, scale, zeros):
    """Each new factor holds one old variable and up to two new ones."""
    rng = np.random.default_rng(seed)
    sizes, factors = [3], []
    for _ in range(4):
        new = rng.integers(1, 4, rng.integers(3)).tolist()
        scope = rng.permutation([rng.integers(len(sizes)), *range(len(sizes), len(sizes) + len(new))])
        sizes += new
        table = scale * rng.standard_normal([sizes[v] for v in scope])
        factors.append((scope, np.where(rng.random(table.shape) < zeros, -np.inf, table)))
    return ttz.MRF(sizes, factors, log=True)


@given(st.integers(0, 2**16), st.sampled_from([1, 30, 3000]), st.sampled_from([0, 0.3]))
def test_exact_on_trees(seed, scale, zeros):
    model = random_tree(seed, scale, zeros)
    result, truth = ttz.partition_function(model, "bp"), float(true_log_z(model))
    assert result.converged and result.log_z == pytest.approx(truth, abs=1e-10, rel=1e-12)
    if truth > -math.inf:
        found = ttz.marginals(model, "bp")
        for k, (scope, _) in enumerate(model.factors):
            assert found.factors[k] == pytest.approx(true_marginal(model, scope), abs=1e-9)


@pytest.mark.slow
def test_a_message_crosses_a_chain_longer_than_the_usual_limit_on_sweeps():
    n = 2100
    factors = [((0,), [1, 2]), ((n - 1,), [5, 1]), *(((i, i + 1), np.eye(2)) for i in range(n - 1))]
    assert ttz.partition_function(ttz.MRF([2] * n, factors), "bp").log_z == pytest.approx(math.log(7))


@given(mrfs())
def test_z_is_called_zero_only_where_it_is(model):
    result = ttz.partition_function(model, "bp", max_sweeps=50)
    assert result.lower <= true_log_z(model) <= result.upper
    assert math.isfinite(result.log_z) or result.upper == -math.inf


def test_the_bethe_value_of_a_warm_torus_has_a_closed_form():
    expected = 25 * (math.log(2) + 2 * math.log(math.cosh(0.2)))
    assert ttz.partition_function(torus(5, beta=0.2), "bp").log_z == pytest.approx(expected, abs=1e-12)


def test_messages_that_fall_for_ever_do_not_overflow():
    loops = [((i, j), np.eye(2)) for i in range(5) for j in range(i)]
    result = ttz.partition_function(ttz.MRF([2] * 5, [((0,), [1, 2]), *loops]), "bp", step_tol=0)
    assert result.log_z == pytest.approx(math.log(2))


def test_beliefs_are_the_slopes_of_the_value():
    assert_marginals_are_slopes(potts(3, J="uniform", h="uniform"), "bp")


def test_a_run_that_is_cut_short_says_so():
    result = ttz.partition_function(grid(5, h="uniform"), "bp", max_sweeps=3)
    assert not result.converged and result.details["sweeps"] == 3


def test_full_damping_is_refused():
    with pytest.raises(ValueError, match="damping must be below 1"):
        ttz.partition_function(grid(2), "bp", damping=1)


def pair_logs(kind, rng, rows, columns):
    """Five log tables of one kind."""
    if kind in ("potts", "repulsive", "diagonal"):
        diagonal = {"potts": rng.normal(size=(5, 1, 1)), "repulsive": -60.0, "diagonal": rng.normal(size=(5, rows, 1))}
        return rng.normal(size=(5, 1, 1)) + diagonal[kind] * np.eye(rows)
    if kind == "low rank":
        return np.log(rng.random((5, rows, 2)) @ rng.random((5, 2, columns)))
    logs = rng.normal(size=(5, rows, columns))
    if kind == "nearly potts":
        return np.eye(rows) + 1e-5 * (logs > 2.5)
    if kind == "first of low rank":
        logs[0] = 0.0
    return {"shared": logs[[0] * 5], "wide": 500 * logs, "zeros": np.where(logs > 1, -np.inf, logs)}.get(kind, logs)


SQUARE = ["potts", "repulsive", "diagonal", "nearly potts"]
OBLONG = ["low rank", "first of low rank", "shared", "dense", "wide", "zeros"]


@pytest.mark.parametrize("kind", SQUARE + OBLONG)
@pytest.mark.parametrize("field", [1, 400])
def test_every_kind_of_pair_table_is_exact_on_a_tree(kind, field):
    rng, sizes = np.random.default_rng(0), [8, 8 if kind in SQUARE else 9] * 3
    logs = pair_logs(kind, rng, *sizes[:2]) + 1e3
    factors = [*zip([(0, 1), (2, 1), (2, 3), (4, 3), (2, 5)], logs, strict=True)]
    factors += [((v,), np.r_[-np.inf, field * rng.normal(size=size - 1)]) for v, size in enumerate(sizes)]
    model = ttz.MRF(sizes, factors, log=True)
    found = ttz.marginals(model, "bp")
    assert found.result.converged and found.result.log_z == pytest.approx(float(true_log_z(model)), abs=1e-9)
    assert found.factors[1] == pytest.approx(true_marginal(model, (2, 1)), abs=1e-9)


@pytest.mark.parametrize(
    "kind, form", [("potts", Potts), ("diagonal", Potts), ("low rank", LowRank), ("shared", Shared)]
)
def test_the_structure_of_pair_tables_is_found(kind, form):
    assert isinstance(pair_tables(pair_logs(kind, np.random.default_rng(1), 8, 8))[0], form)


@pytest.mark.parametrize("states", [2, 5])
def test_a_batch_gives_each_member_its_own_answer(states):
    models = [potts(3, states=states, J="uniform", h="uniform", beta=beta) for beta in (0.0, 0.3, 3.0, 0.3)]
    graphs = [FactorGraph.from_model(model) for model in models]
    graphs[3] = graphs[3].with_tables([np.full_like(group.tables, -np.inf) for group in graphs[3].groups])
    graphs[1] = graphs[1].with_tables([group.tables for group in graphs[1].groups], 7.0)
    for options in (BPOptions(), BPOptions(max_sweeps=3)):
        together = bethe_batch(graphs, options, Budget())
        for graph, found in zip(graphs, together, strict=True):
            alone = bethe_beliefs(graph, options, Budget())
            assert found.estimate.log_z == pytest.approx(alone.estimate.log_z)
            assert found.estimate.converged == alone.estimate.converged
            for own, expected in zip((found.variables, *found.groups), (alone.variables, *alone.groups), strict=True):
                assert own == pytest.approx(expected, abs=1e-7)
    assert [found.estimate.converged for found in together] == [True, False, False, True]


@pytest.mark.parametrize("group", [0, 1])
def test_a_value_that_is_not_a_number_is_no_proof_of_zero(group):
    graph = FactorGraph.from_model(grid(2, h="uniform"))
    tables = [own.tables.copy() for own in graph.groups]
    tables[group].flat[0] = math.nan
    found = bethe_beliefs(graph.with_tables(tables), BPOptions(), Budget()).estimate
    assert found.upper == math.inf and not found.converged
