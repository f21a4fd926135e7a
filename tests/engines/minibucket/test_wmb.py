import itertools
import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ttz
from tests.lattices import glass
from tests.oracles import true_log_z
from ttz.core.budget import Budget
from ttz.core.proof.estimate import Estimate
from ttz.engines.minibucket.proof.blocks import BlockSplit
from ttz.engines.minibucket.steering.blocks import climb_blocks
from ttz.engines.minibucket.steering.ladder import Ladder
from ttz.engines.minibucket.steering.plan import plan_minibuckets
from ttz.engines.minibucket.steering.tuners import Holder, Jensen
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce.steering.allowed import find_allowed_state
from ttz.models import grid, sherrington_kirkpatrick
from ttz.testing import ising_grids, mrfs


def wmb(model, **options):
    return ttz.partition_function(model, "wmb", **options)


def tangled(rng, scale, zeros):
    """Few variables in many tables, so that most buckets split."""
    cardinalities = rng.integers(2, 4, 7)
    scopes = [rng.choice(7, rng.integers(1, 4), replace=False) for _ in range(14)]
    tables = [scale * rng.normal(size=cardinalities[s]) for s in scopes]
    for table in tables:
        table[rng.random(table.shape) < zeros] = -np.inf
    return ttz.MRF(cardinalities, zip(scopes, tables, strict=True), log=True)


@settings(max_examples=40)
@given(st.one_of(mrfs(), ising_grids()), st.sampled_from([1, 4, 9, 32]))
def test_interval_is_finite_and_holds_log_z(model, max_table):
    result, truth = wmb(model, max_table=max_table, max_sweeps=4), true_log_z(model)
    assert result.lower <= truth <= result.upper
    assert math.isfinite(result.width)


@pytest.mark.parametrize("scale", [1e-9, 1.0, 100.0, 1e17, 1e140])
@pytest.mark.parametrize("zeros", [0.0, 0.15])
def test_every_pass_of_every_rule_is_a_bound(scale, zeros):
    rng, budget = np.random.default_rng(1), Budget()
    for size, adaptive in itertools.product([1, 12, 40], [False, True]):
        model = tangled(rng, scale, zeros)
        graph, truth = FactorGraph.from_model(model), true_log_z(model)
        plan = plan_minibuckets(graph, size, rng.permutation(7), budget, adaptive=adaptive)
        state = find_allowed_state(graph, budget)
        bounds = [Holder(graph, plan, side, budget) for side in ([1] if zeros else [1, -1])]
        for bound in bounds + ([] if state is None else [Jensen(graph, plan, state, budget)]):
            for _ in range(4):
                value = bound.forward(1.0)
                lifted = graph.lift(Estimate(value, value, value))
                assert truth <= lifted.upper if bound.side > 0 else -math.inf < lifted.lower <= truth
                bound.backward()


@given(mrfs())
def test_large_tables_are_exact(model):
    result, truth = wmb(model, tol=0), true_log_z(model)
    assert result.lower <= truth <= result.upper
    assert result.width < 1e-9


def test_no_table_exceeds_max_table():
    graph = FactorGraph.from_model(sherrington_kirkpatrick(14))
    plan = plan_minibuckets(graph, 100, np.arange(14), Budget())
    assert max(math.prod(batch.shape) for round_ in plan.rounds for batch in round_.batches) == 64


@pytest.mark.slow
def test_width_falls_with_the_table_size_and_with_tuning():
    model = grid(8, J="uniform", h="uniform")
    results = [wmb(model, max_table=8, max_sweeps=1), wmb(model, max_table=8), wmb(model, max_table=64)]
    assert all(result.lower <= true_log_z(model) <= result.upper for result in results)
    assert results[0].width > 2 * results[1].width > 6 * results[2].width
    assert results[2].width < 2


@pytest.mark.slow
def test_large_lattice_against_kac_ward():
    model, truth = glass(110, 1.0)
    result = wmb(model, max_table=32, max_sweeps=5)
    assert result.lower <= truth <= result.upper
    assert result.width < 0.15 * 110**2


def test_hub_with_more_tables_than_one_part():
    leaves = 600
    rng = np.random.default_rng(0)
    tables = rng.random((leaves, 2, 2))
    graph = FactorGraph.from_model(ttz.MRF([2] * (leaves + 1), [((0, k + 1), t) for k, t in enumerate(tables)]))
    plan = plan_minibuckets(graph, 16, np.arange(leaves + 1), Budget())
    truth = np.logaddexp.reduce(np.log(tables.sum(axis=2)).sum(axis=0))
    assert plan.n_splits > 190
    assert Holder(graph, plan, -1, Budget()).forward(1.0) <= truth <= Holder(graph, plan, 1, Budget()).forward(1.0)


def test_soft_zeros_do_not_widen_the_allowance():
    table = np.array([[0.0, 0.5], [0.25, -1e100]])
    model = ttz.MRF([2] * 5, [((k, (k + 1) % 5), table) for k in range(5)], log=True)
    assert wmb(model).width < 1e-12


def test_z_of_zero_is_proved():
    result = wmb(ttz.MRF([3] * 4, [(pair, 1 - np.eye(3)) for pair in itertools.combinations(range(4), 2)]), max_table=1)
    assert (result.lower, result.upper, result.width) == (-math.inf, -math.inf, 0)


@pytest.mark.parametrize("limit", [{"effort": 1e-9}, {"memory_limit": 1}])
def test_the_smallest_limits_still_give_an_interval(limit):
    model = grid(5, J="uniform", h="uniform")
    result = wmb(model, **limit)
    assert -math.inf < result.lower <= true_log_z(model) <= result.upper < math.inf


@pytest.mark.slow
def test_more_effort_is_never_wider_and_calls_repeat():
    model = sherrington_kirkpatrick(24)
    widths = [wmb(model, effort=effort).width for effort in (0.0005, 0.002, 0.002, 0.005)]
    assert widths[0] > widths[1] == widths[2] >= widths[3]


@pytest.mark.slow
def test_memory_limit_holds():
    model = grid(22, J="uniform")
    tracemalloc.start()
    result = wmb(model, memory_limit=3e7, max_sweeps=2, effort=0.4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.details["table"] >= 2**11
    assert peak < 3.6e7


def test_max_table_is_checked():
    with pytest.raises(ValueError, match="max_table must be an integer of 1 or more"):
        wmb(grid(2), max_table=0)


@pytest.mark.parametrize("zeros", [0.0, 0.05])
def test_blocks_bound_the_whole(zeros):
    rng = np.random.default_rng(2)
    for _ in range(6):
        model = tangled(rng, 0.3, zeros)
        ladder = Ladder(FactorGraph.from_model(model), Budget(), tol=1e-6, max_sweeps=2)
        blocks = BlockSplit(ladder.graph, rng.permutation(7) % 2)
        list(climb_blocks(ladder, blocks, 256))
        assert ladder.estimate.lower <= true_log_z(model) <= ladder.estimate.upper
        assert ladder.estimate.width <= 1.2 * blocks.gap


@pytest.mark.slow
def test_a_lattice_beyond_the_memory_goes_block_by_block():
    model, truth = glass(120, 1.0)
    result = wmb(model, memory_limit=1.5e7, max_table=32, max_sweeps=3)
    assert result.details["lower_rule"] == "blocks"
    assert result.lower <= truth <= result.upper
    assert result.width < 0.25 * 120**2


def test_negligible_weights_are_avoided_like_zeros():
    edges = [scope for scope, _ in grid(4).factors if len(scope) == 2]
    model = ttz.MRF([3] * 16, [(edge, -1e30 * np.eye(3)) for edge in edges], log=True)
    result = wmb(model, max_table=27)
    assert result.lower <= true_log_z(model) <= result.upper
    assert result.width < 5


def test_a_free_variable_costs_no_memory():
    result = wmb(ttz.MRF([10**7]), memory_limit=1e4)
    assert result.lower <= math.log(10**7) <= result.upper < result.lower + 1e-12
