import math
import pickle
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import ttz
from tests.oracles import true_log_z, true_marginal
from tests.random_models import random_model
from ttz.api.methods import get_method
from ttz.api.structure import EntryMap, with_row
from ttz.core.budget import Budget
from ttz.engines.solver import Solver
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models import grid, sherrington_kirkpatrick
from ttz.worker_pool import WorkerPool


def glass(side, seed=0, beta=1.0):
    return grid(side, J="uniform", h="uniform", rng=seed, beta=beta)


def with_tables(model, tables):
    groups = [replace(group, tables=own) for group, own in zip(model.groups, tables, strict=True)]
    return ttz.MRF.from_groups(model.cardinalities, groups, log=True, evidence=model.evidence)


def tables_of(model):
    return [group.tables for group in model.groups]


def stacked(models):
    return [np.stack(same) for same in zip(*map(tables_of, models), strict=True)]


def assert_gradient(model, gradient, tolerance=1e-9):
    for group, stack in zip(model.groups, gradient, strict=True):
        assert stack.shape == group.tables.shape
        for scope, found in zip(group.scopes, stack, strict=True):
            assert found == pytest.approx(true_marginal(model, scope), abs=tolerance)


@pytest.mark.parametrize("method", ["auto", "exact", "tt"])
@pytest.mark.parametrize("seed", range(12))
def test_each_member_has_a_true_and_narrow_interval_and_its_marginals(method, seed):
    rng = np.random.default_rng(seed)
    while (model := random_model(rng)[0]).n_variables > 10:
        pass
    kinds = [(0.1, 0), (1, 0), (3, 0.15), (1, 0.6)] + [(2000, 0), (300, 0.1)] * (method != "tt")
    others = [
        with_tables(
            model,
            [
                np.where(rng.random(t.shape) < zeros, -np.inf, scale * rng.normal(size=t.shape))
                for t in tables_of(model)
            ],
        )
        for scale, zeros in kinds
    ]
    plan = ttz.prepare(model, method)  # too few members for tt to stack them
    if not model.groups:
        assert plan.log_z([]).log_z == pytest.approx(float(true_log_z(model)))
        return
    plain, found = plan.log_z(stacked(others)), plan.log_z(stacked(others), gradient=True)
    assert not found.errors and found.converged.all() and plain.gradient is None
    for k, other in enumerate(others):
        truth, single = true_log_z(other), plan.partition_function(other)
        assert found.lower[k] <= truth <= found.upper[k] and plain.lower[k] <= truth <= plain.upper[k]
        assert single.lower <= truth <= single.upper and single.converged
        if truth > -np.inf:
            assert_gradient(other, [stack[k] for stack in found.gradient], 1e-7)
        else:
            assert found.width[k] == 0 and not any(stack[k].any() for stack in found.gradient)


def test_without_a_batch_axis_the_figures_are_scalars():
    model = glass(3).with_evidence({0: 1, 1: 0})
    found = ttz.prepare(model).log_z(tables_of(model), gradient=True)
    assert found.log_z.shape == found.lower.shape == found.width.shape == found.converged.shape == ()
    assert found.lower <= true_log_z(model) <= found.upper
    assert_gradient(model, found.gradient)


def test_an_array_without_the_batch_axis_serves_all_members():
    model = glass(3)
    fields, couplings = tables_of(model)
    found = ttz.prepare(model).log_z([np.stack([fields, -fields, 0 * fields]).astype(np.float32), couplings], True)
    other = with_tables(model, [-fields.astype(np.float32), couplings])
    assert found.lower[1] <= true_log_z(other) <= found.upper[1]
    assert_gradient(other, [stack[1] for stack in found.gradient])


def test_an_empty_batch():
    model = glass(3)
    found = ttz.prepare(model).log_z([t[None][:0] for t in tables_of(model)], gradient=True)
    assert found.log_z.shape == (0,) and found.gradient[1].shape == (0, 12, 2, 2)


@pytest.mark.parametrize("method", ["auto", "tt"])
def test_a_bad_member_spoils_no_other(method):
    models = [glass(4, seed) for seed in range(8)]
    tables, options = stacked(models), {"max_rank": 64} if method == "tt" else {}
    tables[0][1, 2, 0], tables[1][2, 0, 1, 1], tables[0][3, 5], tables[1][5, 3, 0, 0] = np.nan, np.inf, -np.inf, -1e30
    tables[1][4] *= 1e4
    with np.errstate(all="raise"):
        found = ttz.prepare(models[0], method, effort=0.02, **options).log_z(tables, gradient=True)
    assert list(found.errors) == [1, 2] and "log_tables[0] has the entry nan at (2, 0)" in found.errors[1]
    assert np.isnan(found.log_z[1:3]).all() and np.isnan(found.gradient[0][1:3]).all()
    assert (found.lower[1:3] == -np.inf).all() and (found.upper[1:3] == np.inf).all() and not found.converged[1:3].any()
    assert found.upper[3] == -np.inf
    for k in (0, 4, 5, 6, 7):
        assert found.lower[k] <= true_log_z(with_tables(models[0], [t[k] for t in tables])) <= found.upper[k]
    assert (found.width[[0, 6, 7] if method == "tt" else [0, 4, 5, 6, 7]] < 1e-8).all()
    assert found.gradient[0][7][5] == pytest.approx(true_marginal(models[7], [5]))


def test_a_narrow_structure_is_contracted_as_it_stands():
    models = [glass(5, seed, beta) for seed, beta in enumerate(np.geomspace(0.1, 10, 40))]
    plan = ttz.prepare(models[0])
    assert (plan.log_z(stacked(models)).width < 1e-10).all()
    seen = models[9].with_evidence({3: 1, 12: 0})
    result = plan.partition_function(seen)
    assert result.lower <= true_log_z(seen) <= result.upper and result.width < 1e-10
    assert result.method == "auto" and result.details["log_z_from"] == "exact"
    assert plan.marginals(models[9]).result.log_z == pytest.approx(float(true_log_z(models[9])))


@pytest.mark.parametrize(("side", "count", "stacked"), [(5, 40, True), (5, 1, True), (30, 40, False)])
def test_members_share_a_contraction_only_on_a_narrow_structure(side, count, stacked):
    method = get_method("auto")
    stack = Solver(method, method.parse({}), Budget()).stack(FactorGraph.from_model(glass(side)), count, False, 1e9)
    assert (stack and stack.size) == (count if stacked else None)


@pytest.mark.parametrize("method", ["auto", "exact", "tt", "wmb"])
@pytest.mark.parametrize("evidence", [{}, {0: 1, 4: 0}])
def test_a_models_own_rounding_error_widens_the_plans_intervals(method, evidence):
    model = glass(3)
    rough = ttz.MRF.from_groups(model.cardinalities, model.groups, log=True, log_error=0.5, evidence=evidence)
    plan, truth = ttz.prepare(model, method), true_log_z(model.with_evidence(evidence))
    for result in [plan.partition_function(rough)] + ([plan.marginals(rough).result] if method != "wmb" else []):
        assert result.lower <= truth - 0.5 and truth + 0.5 <= result.upper and result.width < 1.01


@pytest.mark.parametrize(
    "table",
    [
        np.array([[2**53 + 1, 0]]),
        np.array([[[0, 0]], [[-(2**62) - 1, 0]]]),
        np.array([[2**64 - 1, 0]], dtype=np.uint64),
        np.array([[2**53 + 1, 0]], dtype=">i8"),
        [[2**53 + 1, 0.5]],
        [[10**30, 0]],
        [[Fraction(1, 3), 0]],
        [[Decimal("0.1"), 0]],
    ],
    ids=str,
)
def test_entries_that_float64_would_round_are_refused(table):
    plan = ttz.prepare(ttz.MRF([2], [((0,), [1, 1])]))
    with pytest.raises(ValueError, match=r"float64 .* astype\(float\)"):
        plan.log_z([table])
    for exact in (np.array([[2**60, -(2**62)]]), [[2**60, Fraction(1, 4)]], np.array([[[2**60, 0]]] * 2, np.uint64)):
        assert np.all(plan.log_z([exact]).log_z == pytest.approx(2**60))


@pytest.mark.parametrize("seed", range(20))
def test_a_members_graph_is_that_of_its_model(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng)[0]
    entries = EntryMap(model)
    row = np.where(rng.random(entries.size) < 0.05, -np.inf, 1e6 * rng.normal(size=entries.size))
    found, expected = entries.graph_of(row), FactorGraph.from_model(with_row(model, row))
    assert found.constant == expected.constant and found.error == pytest.approx(expected.error, rel=1e-12, abs=0)
    assert np.array_equal(found.cardinalities, expected.cardinalities)
    for own, theirs in zip(found.groups, expected.groups, strict=True):
        assert np.array_equal(own.scopes, theirs.scopes) and np.array_equal(own.tables, theirs.tables)


def test_the_sum_of_a_members_fixed_entries_is_charged_for():
    plan = ttz.prepare(ttz.MRF([1, 1, 1], [((v,), [0]) for v in range(3)], log=True))
    assert EntryMap(plan.model).graph_of(np.array([2.0**53, 1.0, 0.0])).error >= 1


def test_belief_propagation_on_a_batch_is_that_of_single_calls():
    models = [glass(4, seed, 0.5).with_evidence({5: 1}) for seed in range(6)]
    tables = stacked(models)
    tables[0][2, 3], tables[0][4, 0, 0] = -np.inf, np.nan
    found = ttz.prepare(models[0], "bp").log_z(tables, gradient=True)
    assert list(found.errors) == [4] and found.upper[2] == -np.inf and not found.gradient[1][2].any()
    for k in (0, 1, 3, 5):
        single = ttz.marginals(models[k], "bp")
        assert found.converged[k] and found.log_z[k] == pytest.approx(single.result.log_z, abs=1e-7)
        assert found.gradient[0][k] == pytest.approx(np.array(single.variables[:]), abs=1e-5)


def test_under_tt_a_narrow_batch_is_stacked_unless_the_sweep_is_given_an_option():
    tables = stacked([glass(6, seed, 3.0) for seed in range(8)])
    plan = ttz.prepare(glass(6), "tt")
    assert (plan.log_z(tables).width < 1e-11).all() and (plan.log_z(tables, max_rank=1).width > 1e-3).all()


@pytest.mark.slow
def test_what_one_model_needed_is_not_forced_on_the_next():
    model = sherrington_kirkpatrick(50)
    model = model if isinstance(model, ttz.MRF) else model.to_mrf()
    tables = stacked([model, model])
    tables[0][1, 8:, 0] = -np.inf
    tables[1][1] *= 0.01
    found = ttz.prepare(model, effort=0.02).log_z(tables, gradient=True)
    assert found.converged.tolist() == [False, True]


def test_stacks_keep_within_the_memory_limit():
    models = [glass(9, seed) for seed in range(5)] * 60
    tables, plan = stacked(models), ttz.prepare(models[0], memory_limit=2e6)
    tracemalloc.start()
    found = plan.log_z(tables)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.converged.all() and found.log_z[:5] == pytest.approx(found.log_z[-5:], abs=1e-11)
    assert peak < 2e6 + 4 * tables[1].nbytes


@pytest.mark.parametrize("evidence", [{}, {0: 0}, {0: 1, 4: 0}, {5: 1, 9: 1}, dict.fromkeys(range(10), 1)])
@pytest.mark.parametrize("method", ["auto", "exact", "tt", "wmb"])
def test_evidence_may_differ(method, evidence):
    model = ttz.MRF([2] * 10, [(scope, np.exp(table)) for scope, table in glass(3).factors])
    other = ttz.MRF([2] * 10, glass(3, 1).factors, log=True, evidence=evidence)
    plan = ttz.prepare(model.with_evidence({0: 1}), method)
    for each in (other, model.with_evidence(evidence)):
        result = plan.partition_function(each)
        assert result.lower <= true_log_z(each) <= result.upper and result.converged
    if method != "wmb":
        assert plan.marginals(other).variables[4] == pytest.approx(true_marginal(other, [4]), abs=1e-7)


@pytest.mark.slow
def test_a_wide_lattice_gets_the_values_of_plain_calls():
    models = [grid(24, J=0.2, h="uniform", rng=seed) for seed in range(2)]
    plan = pickle.loads(pickle.dumps(ttz.prepare(models[0], threads=1)))
    expected = ttz.partition_function(models[1], "tt")
    result, found = plan.partition_function(models[1]), plan.log_z(stacked(models), gradient=True)
    assert result.converged and found.converged.all()
    assert result.log_z == pytest.approx(expected.log_z, abs=1e-6) == found.log_z[1]


def test_tables_that_do_not_suit_the_plan_get_a_fresh_one():
    model = sherrington_kirkpatrick(50)
    model = model if isinstance(model, ttz.MRF) else model.to_mrf()
    tables = [t.copy() for t in tables_of(model)]
    tables[0][8:, 0] = -np.inf
    assert ttz.prepare(model, effort=0.02).log_z(tables).width < 1e-9

    plan = ttz.prepare(glass(24))
    pinned = [t.copy() for t in tables_of(plan.model)]
    pinned[0][24 * 3 :, 0] = -np.inf
    assert plan.log_z(pinned).width < 1e-9


def test_another_structure_is_refused_with_the_difference():
    factors = [((0, 1), np.ones((2, 2))), ((1, 2), np.ones((2, 2)))]
    plan = ttz.prepare(ttz.MRF([2, 2, 2, 2], factors))
    for other, difference in [
        (ttz.MRF([2, 2, 2], factors), "3 variables, and the plan has 4"),
        (ttz.MRF([2, 2, 2, 3], factors), "variable 3 has 3 states, and 2 in the plan"),
        (ttz.MRF([2] * 4, factors[:1]), "1 factors, and the plan has 2"),
        (ttz.MRF([2] * 4, [factors[0], ((2, 1), np.ones((2, 2)))]), r"factor 1 has the scope \(2, 1\), and \(1, 2\)"),
    ]:
        for call in (plan.partition_function, plan.marginals):
            with pytest.raises(ValueError, match=difference):
                call(other)


def test_bad_calls_name_their_cause():
    model = glass(3)
    plan, (fields, couplings) = ttz.prepare(model), tables_of(model)
    for tables, message in [
        ([fields], "each of the model's 2 groups, but has 1"),
        ([couplings, fields], r"log_tables\[0\] has shape \(12, 2, 2\). It needs the shape \(9, 2\)"),
        ([np.stack([fields] * 2), np.stack([couplings] * 3)], "a batch of 3, but an earlier array one of 2"),
        ([fields * np.nan, couplings], "has the entry nan"),
        ([np.ma.masked_less(fields, 0), couplings], "mask"),
        ([fields * 1j, couplings], "real numbers"),
        (fields, "a list with one array for each"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            plan.log_z(tables)
    with pytest.raises(ValueError, match="gradient must be True or False"):
        plan.log_z([fields, couplings], gradient="False")
    with pytest.raises(ValueError, match="'ais' gives no gradient"):
        ttz.prepare(model, "ais").log_z([fields, couplings], gradient=True)
    with pytest.raises(TypeError, match="no option 'rank'"):
        ttz.prepare(model, rank=3)
    with pytest.raises(ValueError, match="continuous"):
        ttz.prepare(ttz.SpinModel([0.0], {}, lam=1.0, values=ttz.REAL_LINE))
    with pytest.raises(ttz.BudgetError, match=r"no member could be solved.*exact summation needs"):
        ttz.prepare(glass(30), "exact", effort=1e-3).log_z(stacked([glass(30)] * 2))


@pytest.mark.parametrize("method", ["auto", "tt", "wmb", "bp", "mean_field", "tap"])
def test_a_used_plan_can_be_pickled_and_takes_spin_models(method):
    first, second = (ttz.SpinModel([0.1, h, 0.3], {(0, 1): 0.2, (1, 2): -0.1}) for h in (0.2, -0.5))
    with ThreadPoolExecutor(1) as executor:
        plan = ttz.prepare(first, method, executor=executor)
        expected = plan.partition_function(second).log_z
        copy = pickle.loads(pickle.dumps(plan))
    assert copy.partition_function(second).log_z == expected
    assert copy.partition_function().log_z == pytest.approx(ttz.partition_function(first, method).log_z, abs=1e-9)
    assert expected == pytest.approx(ttz.partition_function(second, method).log_z, abs=1e-9)
    assert copy.log_z(stacked([second.to_mrf()] * 2)).log_z == pytest.approx([expected] * 2, abs=1e-6)


@pytest.mark.slow
def test_an_executor_changes_no_digit():
    models = [glass(3, seed) for seed in range(30)]
    with WorkerPool(1) as pool:
        for method, repeats in (("auto", 100), ("tt", 1)):
            plan, tables = ttz.prepare(models[0], method), stacked(models[: 3 * repeats] * repeats)
            here, there = plan.log_z(tables, True), plan.log_z(tables, True, executor=pool)
            assert np.array_equal(here.lower, there.lower) and np.array_equal(here.gradient[1], there.gradient[1])


@pytest.mark.usefixtures("work_clock")
def test_the_time_limit_is_for_the_whole_batch():
    models = [glass(3, seed) for seed in range(40)]
    plan, start = ttz.prepare(models[0], "tt", max_rank=64, threads=1), time.time()
    plan.log_z(stacked(models[:2]))
    two_members = time.time() - start
    found = plan.log_z(stacked(models), time_limit=2 * two_members)
    assert 20 < len(found.errors) < 40 and not found.converged[list(found.errors)].any()
    assert all("time_limit ran out" in text for text in found.errors.values())
    assert (found.lower <= found.log_z).all() and (found.log_z <= found.upper).all()
    assert found.log_z[list(found.errors)] == pytest.approx(9 * math.log(2))


@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.parametrize("bad", [None, "shared", "own"])
@pytest.mark.usefixtures("work_clock")
@pytest.mark.slow
def test_a_table_that_many_members_share_is_read_once(bad, repeated):
    """Read for each member, it would take hours."""
    count, table = 20_000, np.zeros((1, 1500, 1500), dtype=np.float32)
    plan = ttz.prepare(ttz.MRF([1500, 1500, 2], [((0, 1), table[0]), ((2,), [0, 0])], log=True))
    fields = np.full((count, 1, 2), np.nan if bad == "own" else 1.0)
    table[0, 7, 7] = np.nan if bad == "shared" else 0.0
    shared = np.broadcast_to(table, (count, *table.shape)) if repeated else table
    found = plan.log_z([shared, fields], time_limit=1e-3)
    if bad:
        assert np.isnan(found.log_z).all() and len(found.errors) == count and "the entry nan" in found.errors[0]
    else:
        assert found.log_z[0] == pytest.approx(math.log(2 * 1500**2) + 1)


def test_a_plan_can_be_pickled_and_used_while_other_threads_use_it():
    plan = ttz.prepare(glass(4), "tt", threads=1)
    models = [glass(4).with_evidence({v: 0}) for v in range(12)]
    with ThreadPoolExecutor(2) as pool:
        futures, copies = [pool.submit(plan.partition_function, model) for model in models], []
        while not futures[-1].done():
            copies = [*copies[-1:], pickle.dumps(plan)]
    for model, future in zip(models, futures, strict=True):
        assert future.result().log_z == pytest.approx(float(true_log_z(model)))
    for copy in copies:
        assert pickle.loads(copy).partition_function(models[0]).log_z == pytest.approx(futures[0].result().log_z)


@pytest.mark.slow
def test_members_of_a_wide_lattice_get_the_marginals_of_single_calls():
    members = [ttz.models.grid(24, J="uniform", h="uniform", rng=seed) for seed in range(2)]
    tables = [np.stack([member.groups[g].tables for member in members]) for g in range(2)]
    found = ttz.prepare(members[0], "tt", tol=1e-7, threads=1).log_z(tables, gradient=True)
    for k, member in enumerate(members):
        alone = ttz.marginals(member, "tt", tol=1e-7).factors
        for group, gradient in zip(member.groups, found.gradient, strict=True):
            np.testing.assert_allclose(gradient[k], [alone[i] for i in group.index], atol=1e-6)
