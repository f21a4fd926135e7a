import csv
import math
import multiprocessing
import tracemalloc
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from hypothesis import given

import ttz
from tests.graph.reduce.test_simplify import chain, random_model
from tests.oracles import eliminate, kac_ward, log_joint, true_log_z
from ttz.core.budget import Budget
from ttz.engines.contraction.method import METHOD, ExactOptions, plan_exact
from ttz.engines.contraction.proof.steps import Contraction, TensorNetwork
from ttz.engines.contraction.steering.costs import NARROW_PRICES
from ttz.engines.contraction.steering.execute import run_exact
from ttz.engines.contraction.steering.plan import WayBack, make_plan
from ttz.engines.contraction.steering.search import plan_for
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import components
from ttz.models import grid, lattice_edges, sherrington_kirkpatrick
from ttz.testing import mrfs


def exact(model, **options):
    return ttz.partition_function(model, method="exact", **options)


def beliefs_of(graph, **options):
    parsed = ExactOptions(**options)
    return METHOD.marginals(graph, parsed, Budget(parsed))


def assert_tight(found, truth, width=1e-9):
    assert found.lower <= truth <= found.upper
    assert found.width <= width + (1e-12 * abs(truth) if truth > -np.inf else 0)


def random_plan(graph, rng, back):
    """Any tree and any slices are valid, however poor."""
    network = TensorNetwork.of(graph)
    free, pairs = list(range(len(network.scopes))), []
    while len(free) > 1:
        pairs.append((free.pop(rng.integers(len(free))), free.pop(rng.integers(len(free)))))
        free.append(len(network.scopes) + len(pairs) - 1)
    sliced = rng.permutation(len(network.states))[: rng.integers(3)]
    return make_plan(Contraction(network, pairs, tuple(sliced.tolist())), NARROW_PRICES, back) if pairs else None


def assert_marginals(graph, beliefs):
    joint = log_joint(list(graph.cardinalities), list(graph.factors()), log=True)
    weights = np.exp(joint - joint.max())
    weights = (weights / weights.sum()).astype(float)
    axes = range(graph.n_variables)
    expected = np.concatenate([np.einsum(weights, axes, [v]) for v in axes])
    np.testing.assert_allclose(beliefs.variables, expected, atol=1e-10)
    for group, stack in zip(graph.groups, beliefs.groups, strict=True):
        np.testing.assert_allclose(stack, [np.einsum(weights, axes, scope) for scope in group.scopes], atol=1e-10)


@given(mrfs())
def test_interval_holds_and_is_narrow(model):
    assert_tight(exact(model), true_log_z(model))


def test_any_tree_and_slices_at_any_range():
    for seed in range(400):
        model = random_model(seed, scales=(1.0, 100.0, 300.0, 3000.0, 1e17, 1e100))
        graph = FactorGraph.from_model(model)
        found = run_exact(graph, random_plan(graph, np.random.default_rng(seed), None), Budget())
        scale = sum(abs(table.max()) for _, table in graph.factors()) + abs(graph.constant)
        assert_tight(found, true_log_z(model), 1e-9 + 1e-12 * scale)


@pytest.mark.parametrize("beta", [1, 30, 100, 1e4])
def test_cold_grids(beta):
    for seed in range(3):
        model = grid(7, J="uniform", h="uniform", beta=beta, rng=seed)
        assert_tight(exact(model), true_log_z(model))


def test_soft_zeros_cost_no_width():
    tables = np.random.default_rng(0).normal(size=(499, 2, 2))
    tables[:, 1, 1] = -1e30
    graph = chain(500, tables)
    found = METHOD.solve(graph, ExactOptions(), Budget())
    assert_tight(found, eliminate([2] * 500, list(graph.factors()), log=True), width=1e-10)


def test_large_grid_against_kac_ward():
    edges = lattice_edges((18, 18))
    couplings = np.random.default_rng(0).uniform(-1, 1, len(edges))
    result = exact(grid(18, J=couplings))
    assert result.log_z == pytest.approx(kac_ward(np.argwhere(np.ones((18, 18))), edges, couplings), abs=1e-10)
    assert result.width < 1e-10
    assert result.details["width_bits"] <= 21


@pytest.mark.parametrize("beta", [1, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("answer", [METHOD.solve, METHOD.marginals])
def test_memory_limit_holds_by_slicing(answer, beta):
    graph = FactorGraph.from_model(sherrington_kirkpatrick(19, h="uniform", beta=beta))
    free = METHOD.solve(graph, ExactOptions(), Budget())
    options = ExactOptions(memory_limit=1e6)
    tracemalloc.start()
    try:
        found = answer(graph, options, Budget(options))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    found = getattr(found, "estimate", found)
    assert found.details["slices"] > 1
    assert found.details["memory"] <= 1e6
    assert peak < 2e6
    assert found.lower <= free.log_z <= found.upper


def test_same_seed_gives_the_same_plan():
    first, second = (plan_exact(FactorGraph.from_model(grid(22)), Budget()) for _ in range(2))
    assert first.steps == second.steps


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: grid(50), {}, r"needs about .* s of work and .* bytes .*Raise .*effort.*method='auto'"),
        (lambda: grid(200), {}, r"more than 2\^64 entries.*method='auto'"),
        (lambda: sherrington_kirkpatrick(150), {}, r"more than 2\^64 entries"),
        (lambda: grid(12), {"memory_limit": 100}, r"memory_limit is 1e\+02. Raise .*memory_limit"),
        (lambda: grid(40), {"time_limit": 0.01}, r"time_limit"),
    ],
)
@pytest.mark.usefixtures("work_clock")
@pytest.mark.slow
def test_refusal_names_the_cost_and_the_way_out(model, options, message):
    with pytest.raises(ttz.BudgetError, match=message):
        exact(model(), **options)


def test_running_out_midway_raises():
    graph = FactorGraph.from_model(sherrington_kirkpatrick(22))
    plan = plan_exact(graph, Budget())
    cold = graph.with_tables([1e4 * group.tables for group in graph.groups])
    with pytest.raises(ttz.BudgetError, match="ran out"):
        run_exact(cold, plan, Budget(ExactOptions(effort=1.01 * plan.work / 60)))


def test_marginals_equal_enumeration(monkeypatch):
    def any_plan(graph, budget, back):
        return random_plan(graph, np.random.default_rng(seed), WayBack(0 if seed % 4 == 1 else math.inf, True))

    for seed in range(250):
        model = random_model(seed, most=7)
        graph, truth = FactorGraph.from_model(model), true_log_z(model)
        monkeypatch.setattr("ttz.engines.contraction.method.plan_for", any_plan if seed % 2 else plan_for)
        beliefs = beliefs_of(graph)
        assert_tight(beliefs.estimate, truth)
        if truth > -1e20:
            assert_marginals(graph, beliefs)


def test_marginals_of_a_strip_recompute_rather_than_slice():
    graph = FactorGraph.from_model(grid(100, 10, J="uniform", h="uniform"))
    roomy = plan_exact(graph, Budget(), marginals=True)
    limit = 0.7 * roomy.memory
    tight = plan_exact(graph, Budget(ExactOptions(memory_limit=limit)), marginals=True)
    assert len(roomy.segments) == 1 < len(tight.segments)
    assert tight.n_slices == 1
    np.testing.assert_allclose(beliefs_of(graph, memory_limit=limit).variables, beliefs_of(graph).variables, atol=1e-12)


def test_marginals_reuse_the_plan_for_new_tables():
    graph = FactorGraph.from_model(grid(3, J="uniform", h="uniform"))
    beliefs_of(graph)
    plan = plan_exact(graph, Budget(), marginals=True)
    colder = graph.with_tables([9 * group.tables for group in graph.groups])
    assert_marginals(colder, beliefs_of(colder))
    assert plan_exact(colder, Budget(), marginals=True) is plan


@pytest.mark.slow
def test_executor_gives_the_same_numbers():
    model = sherrington_kirkpatrick(20, h="uniform")
    graph, limit = FactorGraph.from_model(model), {"memory_limit": 1e6}
    submitted = []

    class Counting(ProcessPoolExecutor):
        def submit(self, *args):
            submitted.append(args)
            return super().submit(*args)

    with Counting(2, mp_context=multiprocessing.get_context("spawn")) as pool:
        shared, shared_beliefs = exact(model, executor=pool, **limit), beliefs_of(graph, executor=pool, **limit)
    alone = exact(model, **limit)
    assert len(submitted) > alone.details["slices"] > 1
    assert (shared.log_z, shared.lower, shared.upper) == (alone.log_z, alone.lower, alone.upper)
    assert np.array_equal(shared_beliefs.variables, beliefs_of(graph, **limit).variables)


def test_executor_is_checked():
    with pytest.raises(TypeError, match=r"concurrent\.futures\.Executor, not int"):
        exact(grid(2), executor=4)


@pytest.mark.slow
def test_competition_models(uai_dir):
    with open(uai_dir / "reference.csv") as file:
        rows = [row for row in csv.DictReader(file) if row["tier"] != "open"]
    for row in rows:
        path = uai_dir / f"{row['name']}.uai"
        result = exact(ttz.read_model(path, evidence=f"{path}.evid"), effort=2)
        assert result.lower - 1e-10 <= float(row["ln_z"]) <= result.upper + 1e-10, row["name"]
        assert result.width <= 1e-8, row["name"]


@pytest.mark.slow
def test_published_marginals(uai_dir):
    for path in uai_dir.glob("*.uai.MAR"):
        model = ttz.read_model(path.with_suffix(""), evidence=path.with_suffix(".evid"))
        graph, numbers = FactorGraph.from_model(model), iter(path.read_text().split()[2:])
        published = [[float(next(numbers)) for _ in range(int(next(numbers)))] for _ in model.cardinalities]
        expected = np.concatenate([[1.0] if v in model.evidence else p for v, p in enumerate(published)])
        np.testing.assert_allclose(beliefs_of(graph).variables, expected, atol=1e-5, err_msg=path.name)


@pytest.mark.parametrize("lone", [1, 4])
def test_many_components_go_in_bundles(lone, monkeypatch):
    monkeypatch.setattr("ttz.graph.reduce.LONE_PARTS", lone)
    models = [sherrington_kirkpatrick(5 + k % 8, h="uniform", rng=k) for k in range(24)]
    starts = np.cumsum([1] + [model.n_variables for model in models])
    factors = [(start + np.array(s), t) for start, m in zip(starts, models, strict=False) for s, t in m.factors]
    union = ttz.MRF([3] + [2] * (starts[-1] - 1), factors, log=True)
    parts = components(FactorGraph.from_model(union), bundled=True)
    assert len(parts) == 2 * lone
    assert [part.n_variables for part in parts[:lone]] == [12, 12, 12, 11][:lone]
    result = exact(union)
    assert result.lower <= np.log(3) + sum(map(true_log_z, models)) <= result.upper < result.lower + 1e-10


def test_a_narrow_lattice_in_very_little_memory_is_sliced_cheaply():
    model = ttz.models.grid(12, J="uniform")
    result = ttz.partition_function(model, "exact", memory_limit=1e5, effort=0.02)
    assert result.details["slices"] > 1
    assert result.lower <= true_log_z(model) <= result.upper
