"""Parity checks keep Z under any rules and any order, and a trellis finds their narrow form."""

import itertools
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import ttz
from benchmarks.atlas.beyond import syndrome
from tests.oracles import eliminate, true_log_z
from ttz.core.budget import Budget
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce.proof.parities import ONE, ParitySystem, equations_of
from ttz.graph.reduce.steering.parities import as_trellis, has_parity_checks


def parity(arity, odd=0):
    return 1.0 * (np.indices((2,) * arity).sum(axis=0) % 2 == odd)


def mixed_model(rng):
    """Checks that are plain, weighted, or written as clauses, among other tables with zeros and a third state."""
    n, factors = 7, []
    for _ in range(rng.integers(1, 6)):
        scope = tuple(rng.permutation(n)[: rng.integers(1, 5)].tolist())
        table, kind = parity(len(scope), rng.integers(2)), rng.integers(5)
        if kind == 0:
            for zero in np.argwhere(table == 0):
                clause = np.ones_like(table)
                clause[tuple(zero)] = 0
                factors.append((scope[::-1], clause.T))
        else:
            weights = [3.0, rng.random(2), rng.random(table.shape), rng.random(table.shape) < 0.8][kind - 1]
            factors.append((scope, table * weights))
    factors += [((v,), rng.random(2)) for v in range(n) if rng.random() < 0.3]
    return ttz.MRF([2] * n + [3], [*factors, ((0, n), rng.random((2, 3)) * (rng.random((2, 3)) < 0.8))])


def log_z(graph):
    return float(eliminate(graph.cardinalities, list(graph.factors()), log=True)) + graph.constant


@pytest.mark.parametrize("seed", range(60))
def test_any_rules_and_any_order_keep_log_z(seed):
    rng = np.random.default_rng(seed)
    model = mixed_model(rng)
    system = ParitySystem(FactorGraph.from_model(model))
    for _ in range(rng.integers(12)):
        if rng.random() < 0.6 or len(system.equations) < 2:
            system.eliminate(int(rng.integers(-1, 9)))
        else:
            system.add(*rng.permutation(len(system.equations))[:2].tolist())
    assert log_z(system.chained(rng.permutation(8).tolist())) == pytest.approx(float(true_log_z(model)), abs=1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_a_trellis_keeps_log_z(seed):
    model = mixed_model(np.random.default_rng(seed))
    trellis = as_trellis(FactorGraph.from_model(model), Budget(), np.inf)
    assert trellis is None or log_z(trellis) == pytest.approx(float(true_log_z(model)), abs=1e-12)


def test_equations_are_found_for_just_the_affine_sets():
    states = list(itertools.product((0, 1), repeat=3))
    for flags in itertools.product((False, True), repeat=8):
        chosen = set(itertools.compress(states, flags))
        closed = all(tuple(np.sum(three, axis=0) % 2) in chosen for three in itertools.combinations(chosen, 3))
        equations = equations_of(np.array(flags).tobytes())
        assert (equations is not None) == (closed and bool(chosen))
        if equations is not None:
            assert ONE == -1  # so that it picks the 1 that is put after the state
            solved = {x for x in states if not any(sum((*x, 1)[term] for term in own) % 2 for own in equations)}
            assert solved == chosen


def test_checks_that_contradict_each_other_give_zero():
    factors = [((0, 1, 2), parity(3)), ((0, 1, 3), parity(3)), ((2, 3), parity(2, odd=1))]
    system = ParitySystem(FactorGraph.from_model(ttz.MRF([2] * 4, factors)))
    for variable in range(4):
        system.eliminate(variable)
    assert system.chained(range(4)).constant == -np.inf


def test_checks_are_noticed_as_tables_and_as_clauses():
    clauses = [((0, 1, 2), 1.0 * (np.arange(8) != zero).reshape(2, 2, 2)) for zero in (1, 2, 4, 7)]
    gate = 1.0 * np.equal.outer(np.outer([0, 1], [0, 1]), [0, 1])
    cases = [([((0, 1, 2), parity(3))], True), (clauses, True), (clauses[:3], False), ([((0, 1, 2), gate)], False)]
    for factors, expected in cases:
        assert has_parity_checks(FactorGraph.from_model(ttz.MRF([2] * 3, factors))) == expected


def test_malformed_proposals_are_refused():
    system = ParitySystem(FactorGraph.from_model(ttz.MRF([2] * 3, [((0, 1, 2), parity(3))])))
    for source, target in ((0, 0), (-1, 0)):
        with pytest.raises(ValueError, match="another one"):
            system.add(source, target)
    with pytest.raises(ValueError, match="each variable once"):
        system.chained([0, 1, 1])


def test_the_sum_of_the_constants_is_charged_for():
    graph = FactorGraph.from_model(ttz.MRF([2] * 3, [((0, 1, 2), np.where(parity(3), 0.3, -np.inf))], log=True))
    chained = ParitySystem(replace(graph, constant=1e15)).chained(range(3))
    assert abs(Fraction(chained.constant) - Fraction(1e15) - Fraction(0.3)) <= chained.error


def tangled_code(rng, checks, faults, density):
    """Each check is a random tree of XOR tables, and all variables are shuffled. Also: ln Z, from a table."""
    matrix, priors = rng.random((checks, faults)) < density, rng.uniform(0.01, 0.2, faults)
    factors, evidence, count = [((k,), [1 - p, p]) for k, p in enumerate(priors)], {}, faults
    for row in matrix:
        ends = np.flatnonzero(row).tolist()
        while len(ends) > 1:
            factors.append(((*(ends.pop(rng.integers(len(ends))) for _ in range(2)), count), parity(3)))
            ends.append(count)
            count += 1
        evidence[ends[0]] = int(rng.integers(2))
    chances = np.zeros((2,) * checks)
    chances[(0,) * checks] = 1
    for column, p in zip(matrix.T, priors, strict=True):
        chances = (1 - p) * chances + p * np.flip(chances, tuple(np.flatnonzero(column)))
    new = rng.permutation(count).tolist()
    factors = [(tuple(new[v] for v in scope), table) for scope, table in factors]
    model = ttz.MRF([2] * count, factors, evidence={new[v]: state for v, state in evidence.items()})
    return model, np.log(chances[tuple(evidence.values())])


@pytest.mark.parametrize("method", ["exact", pytest.param("auto", marks=pytest.mark.slow)])
def test_tangled_checks_cost_no_more_than_their_syndromes(method):
    model, truth = tangled_code(np.random.default_rng(0), 10, 120, 0.35)
    result = ttz.partition_function(model, method, effort=0.05)
    assert result.width < 1e-9
    assert result.log_z == pytest.approx(truth, abs=1e-10)


@pytest.mark.slow
def test_a_code_with_few_words_has_a_narrow_trellis():
    """Forty dense checks on 44 bits: only the shortest spans show that there are just 16 words."""
    rng = np.random.default_rng(0)
    words, weights = rng.integers(2, size=(4, 40)), rng.normal(size=44)
    checks = (np.tril(rng.integers(2, size=(40, 40)), -1) + np.eye(40, dtype=int)) @ np.c_[words.T, np.eye(40)] % 2
    factors, count = [((v,), [1, np.exp(w)]) for v, w in enumerate(weights)], 44
    for row in checks:
        last, *others = rng.permutation(np.flatnonzero(row)).tolist()
        for bit in others:
            factors.append(((last, bit, count), parity(3)))
            last, count = count, count + 1
        factors.append(((last,), [1, 0]))
    messages = np.array(list(itertools.product((0, 1), repeat=4)))
    truth = np.logaddexp.reduce(np.c_[messages, messages @ words % 2] @ weights)
    assert ttz.partition_function(ttz.MRF([2] * count, factors), "exact").log_z == pytest.approx(truth, abs=1e-10)


@pytest.mark.slow
def test_the_default_call_proves_the_chance_of_a_syndrome():
    model, truth = syndrome(18, 300)
    result = ttz.partition_function(model, effort=0.1)
    assert result.lower - 1e-12 <= truth() <= result.upper + 1e-12
    assert result.width < 1e-9
