"""The mini-bucket proof under hostile proposals, and each of its equations in ball arithmetic."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engines.contraction.proof.test_summation import graph_of
from tests.graph.balls import ball, ball_log_z, holds, wide_balls  # noqa: F401
from tests.graph.proof.test_bounds import lossy_sum
from ttz.core.proof.interval import ZERO_WEIGHT, Interval
from ttz.engines.minibucket.proof.blocks import BlockSplit
from ttz.engines.minibucket.proof.layout import BucketLayout, dense_numbers, run_starts
from ttz.engines.minibucket.proof.passes import Elimination
from ttz.engines.minibucket.proof.rules import QUANTUM, Conditioning, Weighting

SEEDS = st.integers(0, 2**32)


def tangled(rng, scale, zeros):
    counts = rng.integers(2, 4, 4)
    scopes = [tuple(rng.permutation(4)[: rng.integers(1, 4)]) for _ in range(7)]
    tables = [scale * rng.normal(size=counts[list(scope)]) for scope in scopes]
    return graph_of(
        counts, [(s, np.where(rng.random(t.shape) < zeros, -np.inf, t)) for s, t in zip(scopes, tables, strict=True)]
    )


def lowest(layout, ranks):
    live = layout.live
    return np.argsort(ranks)[np.minimum.reduceat(ranks[live.variable], np.flatnonzero(run_starts(live.owner)))]


def laid_out(graph, partition, rng=None):
    layout = BucketLayout(graph)
    while not layout.complete:
        ranks = np.arange(graph.n_variables) if rng is None else rng.permutation(graph.n_variables)
        layout.add_round(lowest(layout, ranks), partition)
    return layout


def apart(tables, pivots):
    return np.arange(len(pivots))


def at_random(rng):
    return lambda _, pivots: np.unique(3 * pivots + rng.integers(3, size=len(pivots)), return_inverse=True)[1]


def bound(graph, layout, side, propose):
    return Elimination(graph, layout, side).bound(propose, lambda batch: None)


def assert_bound(value, side, graph):
    assert holds(*((-math.inf, ball_log_z(graph), value) if side > 0 else (value, ball_log_z(graph), math.inf)))


def sound_rule(rng, graph, round_, side):
    """A rule that meets its conditions, with shifts that do not cancel."""
    if side < 0 and (rng.random() < 0.5 or any(group.tables.min() == -np.inf for group in graph.groups)):
        return Conditioning(np.concatenate([rng.multinomial(4, np.ones(d) / d) / 4 for d in graph.cardinalities]))
    weights = side * rng.choice([QUANTUM, 2.0**-10, 1 / 16], len(round_.buckets))
    weights[run_starts(round_.buckets)] += 1 - np.bincount(round_.buckets, weights)
    return Weighting(weights, rng.normal(size=round_.shift_sizes.sum()) * rng.choice([0, 1e-9, 1, 1e17, 1e200]))


@settings(max_examples=150)
@given(SEEDS, st.sampled_from([1, -1]), st.sampled_from([0, 1e-9, 1, 1e17, 1e250]), st.sampled_from([0, 0.1]))
def test_any_order_partition_weights_and_shifts_give_a_bound(seed, side, scale, zeros):
    rng = np.random.default_rng(seed)
    graph = tangled(rng, scale, zeros)
    layout = laid_out(graph, at_random(rng), rng)
    elimination = Elimination(graph, layout, side)
    for _ in range(2):
        value = elimination.bound(lambda k: sound_rule(rng, graph, layout.rounds[k], side), lambda batch: None)
        assert_bound(value, side, graph)
        assert zeros or math.isfinite(value)


@settings(max_examples=200)
@given(SEEDS, st.sampled_from([1, -1]), st.floats() | st.sampled_from([0.0, -1.0, 0.5, 1.0, 2.0, 1e308]))
def test_a_damaged_rule_gives_no_false_bound(seed, side, damage):
    rng = np.random.default_rng(seed)
    graph = tangled(rng, rng.choice([0.01, 3]), rng.choice([0, 0.1]))
    layout = laid_out(graph, at_random(rng), rng)

    def propose(k):
        rule = sound_rule(rng, graph, layout.rounds[k], side if rng.random() < 0.8 else -side)
        array = rule[rng.integers(len(rule))]
        if rng.random() < 0.5:
            array[rng.integers(len(array))] = damage
        return rule

    assert_bound(bound(graph, layout, side, propose), side, graph)


@settings(max_examples=150)
@given(SEEDS)
def test_a_damaged_order_or_partition_is_refused_or_still_right(seed):
    rng = np.random.default_rng(seed)
    graph = tangled(rng, 1.0, 0)

    def damaged(numbers):
        if rng.random() < 0.25:
            numbers[rng.integers(len(numbers))] = rng.integers(-1, 5)
        return numbers

    layout = BucketLayout(graph)
    try:
        while not layout.complete:
            layout.add_round(damaged(lowest(layout, rng.permutation(4))), lambda _, p: damaged(dense_numbers(p)))
    except ValueError:
        with pytest.raises(ValueError, match="must eliminate all the tables"):
            Elimination(graph, layout, 1)
        return
    for side in (1, -1):
        assert_bound(
            bound(graph, layout, side, lambda k, s=side: sound_rule(rng, graph, layout.rounds[k], s)), side, graph
        )


@pytest.mark.parametrize(
    ("side", "rule", "zero"),
    [
        (1, Weighting(np.array([0.25, 0.25, 0.25]), np.zeros(6)), 0.0),
        (1, Weighting(np.array([2.0, -0.5, -0.5]), np.zeros(6)), 0.0),
        (-1, Weighting(np.array([1.0, 1.0, -1.0]), np.zeros(6)), 0.0),
        (-1, Weighting(np.array([2.0, -0.5, -0.5]), np.zeros(6)), -np.inf),
        (1, Weighting(np.full(3, 1 / 3), np.zeros(6)), 0.0),
        (-1, Weighting(np.array([2.0**20, -QUANTUM, 1 - 2.0**20]), np.zeros(6)), 0.0),
        (1, Weighting(np.array([0.5, 0.25, 0.25]), np.array([1e308, -1e308] * 3)), 0.0),
        (1, Conditioning(np.array([0.5, 0.5])), 0.0),
        (-1, Conditioning(np.array([0.25, 0.25])), 0.0),
        (-1, Conditioning(np.array([1.5, -0.5])), 0.0),
        (-1, Conditioning(np.array([1.0, 1e-17])), 0.0),
    ],
)
def test_a_rule_that_breaks_a_condition_gives_an_infinite_bound(side, rule, zero):
    graph = graph_of([2], [((0,), [zero, -1.0])] * 3)
    with np.errstate(all="ignore"):
        assert bound(graph, laid_out(graph, apart), side, lambda k: rule) == side * math.inf


def test_shifts_in_single_precision_give_no_false_bound():
    """These make the mini-buckets agree, so the bound is tight; taking off their maxima rounds in float32."""
    for shifts in np.random.default_rng(0).normal(size=(10, 2)).astype(np.float32):
        graph = graph_of([2], [((0,), -shifts.astype(float)), ((0,), np.float64([0, 1]) + 2 * shifts.astype(float))])
        tight = np.float32([0, 0.5]) + 1.5 * shifts
        rule = Weighting(np.array([0.5, 0.5]), np.concatenate([tight, -tight]))
        with np.errstate(over="ignore"):
            assert_bound(bound(graph, laid_out(graph, apart), 1, lambda k, rule=rule: rule), 1, graph)


def test_probabilities_in_single_precision_give_no_false_bound():
    for share in np.arange(1, 16) / 16:
        graph = graph_of([2], [((0,), np.log([share, 1 - share]) / 2)] * 2)
        rule = Conditioning(np.float32([share, 1 - share]))
        assert_bound(bound(graph, laid_out(graph, apart), -1, lambda k, rule=rule: rule), -1, graph)


def test_tables_that_could_overflow_give_an_infinite_bound():
    graph = graph_of([2], [((0,), [0.0, -1e299])] * 2)
    rule = Weighting(np.array([1 + QUANTUM, -QUANTUM]), np.zeros(4))
    with np.errstate(all="ignore"):
        assert bound(graph, laid_out(graph, apart), -1, lambda k: rule) == -math.inf


@pytest.mark.parametrize("shifts", [[1.0, 0.5, -1.0], [1.0, 1e-16, -1.0]])
def test_shifts_that_do_not_cancel_are_paid_for(shifts):
    (round_,) = laid_out(graph_of([2], [((0,), [0, 0])] * 3), apart).rounds
    rule = Weighting(np.array([0.5, 0.25, 0.25]), np.repeat(shifts, 2))
    _, (_, residual) = rule.shifts_and_constants(round_, np.array([0, 2]), 1)
    assert ball(residual[0]) > sum(map(ball, shifts))


def test_conditioning_is_rounded_down():
    rng, offsets = np.random.default_rng(0), np.array([0, 2])
    graph = graph_of([2], [((0,), [0, 0])] * 1001)
    (round_,) = laid_out(graph, lambda _, pivots: np.minimum(np.arange(len(pivots)), 1)).rounds
    batch = max(round_.batches, key=lambda batch: len(batch.offsets))
    for share in np.rint(rng.random(30) / QUANTUM) * QUANTUM:
        rule = Conditioning(np.array([share, 1 - share]))
        chances = list(map(ball, rule.probabilities))
        (terms,) = rule.shifts_and_constants(round_, offsets, -1)[1]
        assert all(ball(term) < -q * q.log() for term, q in zip(terms, chances, strict=True))
        table, exact = lossy_sum(-1 - rng.random(2), 1000)
        found = rule.message(batch, table[:, None, None], offsets, -1)
        assert ball(found[0, 0]) < sum(q * entry for q, entry in zip(chances, exact, strict=True))


@pytest.mark.parametrize(("side", "level"), list(itertools.product([1, -1], [2.0**53, 2.0**54, 0.0])))
def test_the_constant_is_rounded_outward(side, level):
    graph = graph_of([4, 7], [((0,), [level] * 4)])
    assert_bound(bound(graph, laid_out(graph, apart), side, None), side, graph)


@given(SEEDS, st.sampled_from([0, 0.1]), st.sampled_from([1.0, 1e17]))
def test_any_blocks_bound_the_whole(seed, zeros, scale):
    rng = np.random.default_rng(seed)
    graph = tangled(rng, scale, zeros)
    blocks = BlockSplit(graph, rng.choice([-3, 0, 7], 4))
    truths = [ball_log_z(blocks.graph(k)) for k in range(len(blocks))]
    parts = [ZERO_WEIGHT if z is None else Interval(float(z), float(z)).shifted(0.0) for z in truths]
    lower, upper = blocks.enclose(parts)
    assert holds(lower, ball_log_z(graph), upper)
