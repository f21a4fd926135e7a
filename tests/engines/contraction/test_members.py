"""The proof of a stacked contraction, for any tree and against ball arithmetic."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ttz
from tests.random_models import random_network
from ttz.api.structure import EntryMap
from ttz.engines.contraction.proof.members import MemberSummation, with_members
from ttz.engines.contraction.proof.steps import Contraction, TensorNetwork
from ttz.engines.contraction.proof.tensors import Watcher
from ttz.graph.proof.factor_graph import FactorGraph

flint = pytest.importorskip("flint")


def any_contraction(graph, count, rng, sliced=()):
    network = with_members(TensorNetwork.of(graph), count)
    free, pairs = list(range(len(network.scopes))), []
    while len(free) > 1:
        pairs.append((free.pop(rng.integers(len(free))), free.pop(rng.integers(len(free)))))
        free.append(len(network.scopes) + len(pairs) - 1)
    return Contraction(network, pairs, sliced)


def assert_encloses(found, graph, constants):
    with flint.ctx.workprec(800):
        total = flint.arb(0)
        for state in itertools.product(*map(range, graph.cardinalities)):
            logs = [float(table[tuple(state[v] for v in scope)]) for scope, table in graph.factors()] + constants
            if -np.inf not in logs:
                total += sum(map(flint.arb, logs), flint.arb(0)).exp()
        if total == 0:
            assert found.upper == -np.inf
        else:
            assert flint.arb(found.lower) <= total.log() <= flint.arb(found.upper)
            assert found.width < 1e-11 * (1 + abs(found.log_z)) or max(map(abs, logs)) > 1e3


@given(st.integers(0, 2**32))
def test_any_tree_encloses_each_member_whatever_the_others_are(seed):
    rng = np.random.default_rng(seed)
    while not 1 < (graph := FactorGraph.from_model(random_network(rng, 1, 0))).cardinalities.prod() < 50:
        pass
    scales, constants = rng.choice([1e-3, 1, 300, 1e5, 1e30], 4), rng.normal(size=(2, 4))
    tables = [scales * rng.normal(size=(*group.tables.shape, 4)) for group in graph.groups]
    for stack in tables:
        stack[rng.random(stack.shape) < [0, 0, 0.1, 0.5]] = -np.inf
    found = MemberSummation(graph, any_contraction(graph, 4, rng), tables, constants).enclose(Watcher())
    for k, own in enumerate(found):
        assert_encloses(own, graph.with_tables([stack[..., k] for stack in tables]), constants[:, k].tolist())


def test_the_shift_is_rounded_once():
    graph = FactorGraph.from_model(ttz.MRF([2], [((0,), [1, 1])]))
    constants = np.array([[1e16], [1.0], [-1e16]])
    summation = MemberSummation(
        graph, any_contraction(graph, 1, np.random.default_rng(0)), [np.zeros((1, 2, 1))], constants
    )
    assert_encloses(summation.enclose(Watcher())[0], graph, constants[:, 0].tolist())


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.int8])
def test_narrow_types_are_summed_in_float64(kind):
    graph = FactorGraph.from_model(ttz.MRF([2], [((0,), [100, -100]), ((0,), [-100, 101])], log=True))
    tables = [graph.groups[0].tables[..., None].astype(kind)]
    contraction = any_contraction(graph, 1, np.random.default_rng(0))
    [found] = MemberSummation(graph, contraction, tables, np.ones((1, 1), kind)).enclose(Watcher())
    assert_encloses(found, graph, [1.0])


def test_a_missing_table_is_not_taken_for_ones():
    graph = FactorGraph.from_model(ttz.MRF([2], [((0,), [1, 2]), ((0,), [3, 4])]))
    contraction = any_contraction(graph, 1, np.random.default_rng(0))
    for tables in ([], [np.zeros((1, 2, 1))]):
        with pytest.raises(ValueError, match="tables of other shapes"):
            MemberSummation(graph, contraction, tables, np.zeros((0, 1)))


def test_tables_in_another_order_are_refused():
    graph, other = (
        FactorGraph.from_model(ttz.MRF([2] * 3, [(scope, np.ones((2, 2))) for scope in scopes]))
        for scopes in ([(0, 1), (1, 2)], [(1, 2), (0, 1)])
    )
    contraction = any_contraction(graph, 1, np.random.default_rng(0))
    with pytest.raises(ValueError, match="other scopes"):
        MemberSummation(other, contraction, [np.zeros((2, 2, 2, 1))], np.zeros((0, 1)))


@given(st.integers(0, 2**32))
def test_gathered_entries_keep_every_weight(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1 + seed % 2, 4, size=4).tolist()
    scopes = [tuple(rng.permutation(4)[: rng.integers(1, 4)].tolist()) for _ in range(5)]
    factors = [(scope, rng.integers(-999, 999, [counts[v] for v in scope])) for scope in scopes]
    evidence = {v: int(rng.integers(counts[v])) for v in range(rng.integers(3))}
    model = ttz.MRF(counts, factors, log=True, evidence=evidence)
    entries = EntryMap(model)
    stacks, constants = entries.gather(np.concatenate([group.tables.ravel() for group in model.groups]))
    graph = entries.graph.with_tables(stacks)
    assert graph.cardinalities.tolist() == [1 if v in evidence else count for v, count in enumerate(counts)]
    for free in itertools.product(*map(range, graph.cardinalities)):
        state = dict(enumerate(free)) | evidence
        ours, true = (
            sum(table[tuple(state[v] for v in scope)] for scope, table in own) for own in (graph.factors(), factors)
        )
        assert ours + constants.sum() == true


def test_what_the_proof_relies_on_is_checked():
    graph, rng = FactorGraph.from_model(ttz.MRF([2, 3], [((0, 1), np.ones((2, 3)))])), np.random.default_rng(0)
    contraction, none = any_contraction(graph, 4, rng), np.zeros((0, 4))
    with pytest.raises(ValueError, match="tables of other shapes"):
        MemberSummation(graph, contraction, [np.zeros((1, 3, 2, 4))], none)
    with pytest.raises(ValueError, match="no slices"):
        MemberSummation(graph, any_contraction(graph, 4, rng, sliced=(0,)), [np.zeros((1, 2, 3, 4))], none)
    for entry in (np.nan, np.inf, -1e308):
        with pytest.raises(ValueError, match="A log weight is"):
            MemberSummation(graph, contraction, [np.full((1, 2, 3, 4), entry)], none)
