"""Each rule of simplification on its own: no state's log weight moves by more than the rule charges."""

import math

import numpy as np
import pytest
from flint import arb
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engines.contraction.proof.test_summation import graph_of
from tests.graph.balls import all_states, ball, ball_log_z, log_sum, log_weight, wide_balls  # noqa: F401
from tests.graph.reduce.test_simplify import random_model
from ttz.core.proof.floats import SLACK
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce.proof.components import split
from ttz.graph.reduce.proof.ledger import Ledger, Purpose
from ttz.graph.reduce.proof.probing import Prober
from ttz.graph.reduce.proof.pruning import prune_while
from ttz.graph.reduce.proof.scopes import ScopeTables
from ttz.graph.reduce.proof.soft_zeros import without_negligible
from ttz.graph.reduce.proof.stacks import TableStacks


def stacks_of(graph):
    return TableStacks(graph, Purpose(), np.zeros(graph.n_variables, dtype=bool))


def tables_of(graph):
    return ScopeTables(graph, Purpose())


def assert_charged(before, work, given=0.0):
    """Sum ``before`` over the variables that ``work`` has removed, and compare with what it holds, state by state."""
    if isinstance(work, TableStacks):
        after = list(FactorGraph(work.cardinalities, work.groups).factors())
    else:
        after = [(scope, table) for scope, (table, _) in work.by_scope.items()]
    gone, factors, merged = np.array(work.cardinalities) == 1, list(before.factors()), {}
    for state in all_states(before.cardinalities):
        merged.setdefault(tuple(np.where(gone, 0, state)), []).append(log_weight(factors, state))
    for state, logs in merged.items():
        found = log_weight(after, state) + sum(map(ball, work.ledger.constants))
        assert not abs(found - log_sum(logs)) > SLACK * (work.ledger.error - given)


def near(rng, *levels):
    """Random numbers just below each level, which has the largest relative rounding; 0 stays 0."""
    levels = np.array(levels, dtype=float)
    return np.where(levels == 0, 0.0, levels - rng.random(levels.shape) * 0.7 - 0.01 * np.pi * rng.random(levels.shape))


def assert_same_log_z(before, after):
    found, truth = None if after.constant == -math.inf else ball_log_z(after), ball_log_z(before)
    if truth is None or before.constant == -math.inf:
        assert found is None
    else:
        assert not abs(found + ball(after.constant) - truth - ball(before.constant)) > after.error


@pytest.mark.parametrize("start", [stacks_of, tables_of])
def test_shifting_a_table(start):
    rng = np.random.default_rng(0)
    for _ in range(20):
        graph = graph_of([2], [((0,), near(rng, 1, -1024))])
        assert_charged(graph, start(graph))


@pytest.mark.parametrize("start", [stacks_of, tables_of])
def test_merging_tables_on_one_scope(start):
    rng = np.random.default_rng(0)
    for _ in range(60):
        graph = graph_of([3], [((0,), near(rng, 0, -1, -514)), ((0,), near(rng, -1, 0, -514))])
        work = start(graph)
        given = work.ledger.error if start is stacks_of else 0.0
        if start is stacks_of:
            work.merge_duplicates()
        assert_charged(graph, work, given)


def test_absorbing_a_table():
    rng = np.random.default_rng(0)
    for _ in range(20):
        graph = graph_of([2, 2], [((0,), near(rng, 0, -512)), ((0, 1), near(rng, [0, -1], [-512, -512]))])
        work = tables_of(graph)
        work.absorb((0,), (0, 1))
        assert list(work.by_scope) == [(0, 1)]
        assert_charged(graph, work)


def test_absorbing_loses_no_second_table_on_a_variable():
    graph = graph_of([2, 2], [((0,), [0.0, -3.0]), ((0,), [-1.0, 0.0]), ((0, 1), [[0.0, -1.0], [-2.0, 0.0]])])
    work = stacks_of(graph)
    work.absorb_unaries()
    assert_same_log_z(graph, work.close())
    assert work.n_tables == 2


@pytest.mark.parametrize("level", [-1e-3, -1025])
def test_summing_an_axis(level):
    rng = np.random.default_rng(0)
    for _ in range(20):
        ledger, logs = Ledger(graph_of([], []), Purpose()), level * (1 + 1e-3 * rng.random(2))
        found = ledger.eliminate(logs, 0, -logs.min())
        assert abs(ball(found) - log_sum(map(ball, logs))) < ledger.error


def test_summing_a_link():
    rng = np.random.default_rng(0)
    for _ in range(250):
        graph = graph_of([2] * 3, [((0, v), near(rng, [0, -257], [-1, -257])) for v in (1, 2)])
        work = stacks_of(graph)
        given = work.ledger.error
        assert work.sum_links(lambda variables, _: np.zeros(len(variables))) == 1
        assert_charged(graph, work, given)


def test_dropping_a_flat_axis():
    graph = graph_of([2, 2], [((0, 1), [[0.0, -5e-13], [-1.0, -1.0]])])
    work = tables_of(graph)
    assert list(work.by_scope) == [(0,)]
    assert_charged(graph, work)


def test_adding_constants():
    ledger = Ledger(graph_of([], []), Purpose())
    ledger.add_constants(np.array([1.0, 1e-16]))
    assert abs(sum(map(ball, ledger.constants)) - 1 - ball(1e-16)) < ledger.error


@pytest.mark.parametrize(("free", "constants", "error"), [(1000, [-1098.6], 0), (0, [1.0, 1e-16], 0), (0, [0.0], 0.5)])
def test_closing_the_ledger(free, constants, error):
    graph = FactorGraph(np.full(free, 3), (), 0.0, error)
    ledger = Ledger(graph, Purpose())
    ledger.constants += constants
    closed = ledger.close(graph.cardinalities, ())
    assert abs(ball(closed.constant) - sum(map(ball, constants)) - free * arb(3).log()) + error < closed.error


def test_pruning_pays_for_its_constant():
    graph = graph_of([2], [((0,), [1.0, -np.inf]), ((0,), [1e-16, 0.0])])
    assert_same_log_z(graph, prune_while(graph, lambda *_: True).graph)


@pytest.mark.parametrize("gap", [0, 20, 100])
def test_soft_zeros_go_only_beside_a_much_heavier_state(gap):
    graph = graph_of([2], [((0,), [0.0, -1e4 - 1 - gap]), ((0,), [-5e3, 0.0]), ((0,), [-5e3, 0.0])])
    hardened = without_negligible(graph, np.array([0]))
    assert (hardened is graph) == (gap < 100)
    assert_same_log_z(graph, hardened)


def test_many_soft_zeros_count_together():
    count, table = 2**18, np.full((2, 2**18), -np.inf)
    table[0, 0], table[1] = 0.0, -10_047.0
    graph = graph_of([2, count], [((0, 1), table), ((0,), [-5e3, 0.0]), ((0,), [-5e3, 0.0])])
    assert count * math.exp(-47) > 2.0**-53
    assert without_negligible(graph, np.array([0, 0])) is graph


@settings(max_examples=100)
@given(st.integers(0, 10**6), st.randoms(use_true_random=False))
def test_any_rules_in_any_order_keep_log_z(seed, random):
    given = FactorGraph.from_model(random_model(seed, most=5))
    graph = without_negligible(given, np.array([random.randrange(d) for d in given.cardinalities.tolist()]))
    prober = Prober(graph, lambda _: None)
    prober.limit = random.choice([0, 3, math.inf])
    for variable in random.sample(list(prober.tables_of), len(prober.tables_of)):
        prober.try_states(variable)
    graph = prune_while(prober.close(), lambda *_: random.random() < 0.8).graph
    stacks = TableStacks(graph, Purpose(), np.array([random.random() < 0.2 for _ in graph.cardinalities]))

    def links():
        stacks.sum_links(lambda variables, _: np.array([random.choice([0, 0, 1, -np.inf, np.nan]) for _ in variables]))

    for rule in random.choices([stacks.merge_duplicates, stacks.absorb_unaries, stacks.sum_leaves, links], k=4):
        rule()
    tables = tables_of(stacks.close())
    for _ in range(5):
        scopes = [*tables.by_scope, (0, 1)]
        tables.absorb(random.choice(scopes), random.choice(scopes))
        tables.identify(random.choice(scopes))
        if random.random() < 0.4:
            tables.eliminate(random.randrange(-1, 6))
    assert_same_log_z(given, tables.close())


@given(st.integers(0, 10**6))
def test_any_bundles_of_components_add_up(seed):
    graph, rng = FactorGraph.from_model(random_model(seed, most=6)), np.random.default_rng(seed)
    parts = [ball_log_z(part) for _, part in split(graph, lambda sizes: rng.integers(-1, 2, len(sizes)))]
    truth = ball_log_z(graph)
    assert None in parts if truth is None else abs(sum(parts) - truth) < 1e-60
