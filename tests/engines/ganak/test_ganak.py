"""The clauses of a graph of constraints, and the counter's process."""

import itertools
import math

import numpy as np
import pytest

import ttz
from tests.engines.alone import solve_with, steps_of
from tests.oracles import true_log_z
from ttz.core.budget import Budget
from ttz.core.options import Options
from ttz.engines.ganak import engine
from ttz.engines.scheduler.call import Call
from ttz.graph.formula import as_formula, is_made_of_constraints
from ttz.graph.proof.factor_graph import FactorGraph

needs_ganak = pytest.mark.skipif(not engine.is_installed(), reason="the extra 'ganak' is not installed")


def constraints(rng, weighted):
    sizes = rng.choice([1, 2, 2, 2, 3], size=5)
    scopes = [rng.permutation(5)[: rng.integers(1, 4)] for _ in range(4)]
    factors = [(tuple(scope), 2.5 * (rng.random(sizes[scope]) < 0.8)) for scope in scopes]
    factors += [((v,), rng.random(sizes[v])) for v in range(5) if weighted and rng.random() < 0.6]
    return ttz.MRF(sizes, factors)


def random_formula(path, rng, n, count, length):
    clauses = [(1 + rng.permutation(n)[:length]) * rng.choice([-1, 1], length) for _ in range(count)]
    path.write_text(f"p cnf {n} {count}\n" + "".join(" ".join(map(str, [*clause, 0])) + "\n" for clause in clauses))
    return ttz.read_model(path)


def formula_of(model):
    return as_formula(FactorGraph.from_model(model), Budget())


def enumerated(formula):
    n = len(formula.log_weights)
    states = np.array(list(itertools.product((0, 1), repeat=n)), dtype=np.int64)
    logs = formula.log_weights[np.arange(n), states].sum(axis=1)
    for clause in map(np.array, formula.clauses):
        logs[~(states[:, np.abs(clause).astype(int) - 1] == (clause > 0)).any(axis=1)] = -np.inf
    return formula.constant + np.logaddexp.reduce(logs)


@pytest.mark.parametrize("seed", range(40))
def test_the_formula_has_the_models_z(seed):
    model = constraints(np.random.default_rng(seed), weighted=seed % 2)
    assert enumerated(formula_of(model)) == pytest.approx(float(true_log_z(model)), abs=1e-12)


def test_long_clauses_are_joined_again(tmp_path):
    model = random_formula(tmp_path / "long.cnf", np.random.default_rng(0), 11, 2, 11)
    formula = formula_of(model)
    assert sorted(map(len, formula.clauses)) == [1, 1, 1, 1, 11, 11]
    assert enumerated(formula) == pytest.approx(math.log(2**11 - 2))


def test_a_solution_of_the_joined_clauses_gives_an_allowed_state(tmp_path):
    rng = np.random.default_rng(0)
    model = random_formula(tmp_path / "long.cnf", rng, 30, 3, 30)
    formula = formula_of(model)
    for values in rng.random((20, model.n_variables)) < 0.5:
        for (unit,) in (clause for clause in formula.clauses if len(clause) == 1):
            values[abs(unit) - 1] = unit > 0
        assert model.log_weight(formula.state_of(values, model.cardinalities)) == 0


def test_soft_tables_are_no_constraints():
    soft = ttz.MRF([2, 2], [((0, 1), [[0, 1], [1, 2]])])
    assert not any(is_made_of_constraints(FactorGraph.from_model(model)) for model in (soft, ttz.models.grid(3)))


@needs_ganak
@pytest.mark.slow
@pytest.mark.parametrize("weight", [1.0, 0.3, 1e30])
def test_the_count_is_a_value_and_no_bound(weight):
    """Independent sets of a grid. With the large weights their sum is beyond float64."""
    edges = ttz.models.lattice_edges((6, 6))
    factors = [(tuple(edge), [[1, 1], [1, 0]]) for edge in edges] + [((v,), [1, weight]) for v in range(36)]
    model = ttz.MRF([2] * 36, factors)
    found, truth = solve_with(engine.Ganak, model)[0], ttz.partition_function(model, "exact").log_z
    assert found.log_z == pytest.approx(truth, abs=1e-10)
    assert found.error_estimate < 1e-9
    assert weight != 1 or found.width > 1


@needs_ganak
@pytest.mark.slow
@pytest.mark.parametrize("limits", [{"effort": 0.02}, {"time_limit": 1.0}, {"memory_limit": 1e6}])
def test_a_hard_formula_keeps_the_limits_and_leaves_no_process(tmp_path, limits):
    import psutil

    before = set(psutil.Process().children())
    model = random_formula(tmp_path / "hard.cnf", np.random.default_rng(0), 300, 700, 3)
    found, work = solve_with(engine.Ganak, model, **limits)
    assert found.error_estimate is None or found.error_estimate > 1
    assert work < 1.5
    assert set(psutil.Process().children()) <= before


@needs_ganak
@pytest.mark.slow
def test_an_interrupt_ends_the_process(tmp_path):
    import psutil

    from ttz.engines.ganak.process import CounterProcess

    def interrupt(_):
        raise KeyboardInterrupt

    before = set(psutil.Process().children())
    process = CounterProcess(variables=2, clauses=[[1, 2]], weights=None)
    with pytest.raises(KeyboardInterrupt):
        process.run(5.0, Budget(Options(), on_spend=interrupt))
    assert set(psutil.Process().children()) <= before


@needs_ganak
@pytest.mark.slow
def test_an_interrupt_between_its_steps_ends_the_process(tmp_path, monkeypatch):
    """The exception holds the call's frames for as long as it is kept, as it is in an interactive session."""
    import psutil

    log = Call.log

    def interrupt(call, name, *rest):
        log(call, name, *rest)
        if name == "alone":
            raise KeyboardInterrupt

    monkeypatch.setattr(Call, "log", interrupt)
    before = set(psutil.Process().children())
    model = random_formula(tmp_path / "hard.cnf", np.random.default_rng(0), 300, 700, 3)
    with pytest.raises(KeyboardInterrupt) as kept:
        solve_with(engine.Ganak, model)
    assert kept.tb is not None and set(psutil.Process().children()) <= before


@needs_ganak
@pytest.mark.slow
def test_the_process_ends_by_itself_once_its_parent_is_gone(tmp_path):
    """A parent that is killed runs no clean-up. All that the counter sees is the end of its input."""
    from ttz.engines.ganak.process import CounterProcess

    model = random_formula(tmp_path / "hard.cnf", np.random.default_rng(0), 300, 700, 3)
    counter = CounterProcess(variables=300, clauses=formula_of(model).clauses, weights=None)
    counter.run(0.3, Budget(Options()))
    counter._process.stdin.close()
    counter.run(5.0, Budget(Options()))
    assert math.isnan(counter.log_count)


@pytest.mark.slow
def test_without_the_extra_the_log_names_it(tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "is_installed", lambda: False)
    model = random_formula(tmp_path / "hard.cnf", np.random.default_rng(0), 300, 700, 3)
    result = ttz.partition_function(model, effort=0.005)
    assert "ttz[ganak]" in result.explain()
    assert not steps_of(result, "ganak")
