"""The estimate from search trees, and the solver under it, against enumeration and known counts."""

import itertools
import math

import numpy as np
import pytest

import ttz
from tests.engines.alone import solve_with
from tests.oracles import true_log_z
from ttz.engines.estimators.search_tree import SearchTree
from ttz.engines.ganak import engine as ganak

pytestmark = pytest.mark.slow


def random_clauses(rng, n, count):
    lengths = rng.choice([1, 2, 3, 4], count, p=[0.01, 0.09, 0.6, 0.3])
    return [((1 + rng.permutation(n)[:length]) * rng.choice([-1, 1], length)).tolist() for length in lengths]


def solutions(n, clauses):
    states = np.array(list(itertools.product((0, 1), repeat=n)), dtype=np.int8)
    for clause in map(np.array, clauses):
        states = states[(states[:, np.abs(clause) - 1] == (clause > 0)).any(axis=1)]
    return states


def all_different(n_states, lines):
    pairs = {pair for line in lines for pair in itertools.combinations(line.tolist(), 2)}
    return ttz.MRF([n_states] * (1 + np.max(lines)), [(pair, 1 - np.eye(n_states)) for pair in sorted(pairs)])


def latin_squares(n):
    cells = np.arange(n * n).reshape(n, n)
    return all_different(n, [*cells, *cells.T])


def tree_of(rng, n, log_weights=()):
    from ttz.graph.montecarlo.compiled.leaves import Tree

    chances = rng.uniform(0.2, 0.8, n)
    return Tree(rng.permutation(n), chances, np.log(np.c_[1 - chances, chances]).ravel(), np.ravel(log_weights))


@pytest.mark.parametrize("room", [0, 40, 10_000])
def test_learning_finds_a_solution_just_where_there_is_one_and_loses_none(room):
    from ttz.graph.montecarlo.compiled.leaves import search
    from ttz.graph.montecarlo.compiled.propagation import new_solver

    rng, n, outcomes = np.random.default_rng(room), 13, set()
    for _ in range(60):
        clauses = random_clauses(rng, n, rng.integers(40, 75))
        wanted, solver = solutions(n, clauses), new_solver(n, clauses, room)
        for _ in range(0 if solver is None else 10):
            state = rng.integers(2, size=n, dtype=np.int8)
            conflicts = search(solver, tree_of(rng, n), state, 1e7)
            outcomes.add(np.sign(conflicts))
            if conflicts < 0:
                assert conflicts == -1 or not len(wanted)
                break
            assert (wanted == state).all(axis=1).any()
        assert solver is not None or not len(wanted)
        for solution in wanted:
            state = solution.copy()
            assert search(solver, tree_of(rng, n), state, 1e7) == 0 and (state == solution).all()
    assert outcomes == {-1, 0, 1}


def test_walks_estimate_the_weighted_count_and_sweeps_keep_the_models_distribution():
    from ttz.graph.montecarlo.compiled.leaves import FORCED, draw, sweep
    from ttz.graph.montecarlo.compiled.propagation import new_solver

    rng, n, count = np.random.default_rng(3), 10, 20_000
    clauses, logs = random_clauses(rng, n, 22), 0.5 * rng.normal(size=(n, 2))
    states, solver, tree = solutions(n, clauses), new_solver(n, clauses, 0), tree_of(rng, n, logs)
    true_logs = logs[np.arange(n), states].sum(axis=1)
    leaves, log_ratios = np.empty((count, n), dtype=np.int8), np.empty(count)
    found, walks = draw(solver, tree, leaves, log_ratios, 1e12, rng)
    assert found == count < walks
    assert np.exp(log_ratios).sum() / walks == pytest.approx(np.exp(true_logs).sum(), rel=0.05)

    leaf, log_ratio, visits = leaves[0], log_ratios[0], np.zeros(len(states))
    for _ in range(count):
        log_ratio = sweep(solver, tree, leaf, log_ratio, 1.0, 0.8, np.zeros(2 * n), leaves[1], rng)
        (row,) = np.flatnonzero(((states == leaf) | (leaf == FORCED)).all(axis=1))
        visits[row] += 1
    assert np.abs(visits / count - np.exp(true_logs) / np.exp(true_logs).sum()).sum() < 0.1


@pytest.mark.parametrize("seed", range(4))
def test_weighted_constraints_on_several_states(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 5, size=9)
    scopes = [rng.permutation(9)[: rng.integers(2, 4)] for _ in range(14)]
    factors = [(tuple(scope), 3.0 * (rng.random(sizes[scope]) < 0.8)) for scope in scopes]
    for _, table in factors:
        table.flat[0] = 3.0  # so that there is a solution
    model = ttz.MRF(sizes, factors + [((v,), 1e5 * rng.random(sizes[v])) for v in range(9)], evidence={0: 0})
    found = solve_with(SearchTree, model, effort=0.015)[0]
    assert abs(found.log_z - float(true_log_z(model))) < 3 * found.error_estimate < 1.0
    assert -math.inf < found.lower <= true_log_z(model)


def test_latin_squares_and_a_seed_repeats():
    found, again = (solve_with(SearchTree, latin_squares(6), effort=0.03)[0] for _ in range(2))
    assert abs(found.log_z - math.log(812_851_200)) < min(3 * found.error_estimate, 1.0)
    assert found.details["lower_from"] == "alone"
    assert (found.log_z, found.error_estimate) == (again.log_z, again.error_estimate)


def test_a_refutation_gives_a_value_and_no_bound():
    found = solve_with(SearchTree, all_different(4, [np.arange(5)]), effort=0.03)[0]
    assert found.log_z == -math.inf < found.upper


def test_constraints_with_too_many_clauses_keep_the_limit():
    rng = np.random.default_rng(0)
    factors = [(tuple(rng.permutation(60)[:12]), rng.random((2,) * 12) < 0.7) for _ in range(100)]
    assert solve_with(SearchTree, ttz.MRF([2] * 60, factors), effort=0.015)[1] < 1.5


def test_the_default_call_estimates_a_tight_formula_without_the_model_counter(monkeypatch):
    monkeypatch.setattr(ganak, "is_installed", lambda: False)
    result = ttz.partition_function(latin_squares(7), effort=0.08, threads=1)
    assert result.log_z == pytest.approx(math.log(61_479_419_904_000), abs=1.0)
