"""The bounds on each state's share of Z, and dropping states by them, against enumeration."""

import math

import numpy as np
import pytest

from tests.oracles import log_joint
from ttz.core.proof.checks import NoProofError
from ttz.engines.light_states.proof.negligible import state_bounds, without_negligible_states
from ttz.graph.proof.factor_graph import FactorGraph


def shifts_of(graph, draw):
    return [[draw((len(g.tables), size)) for size in g.tables.shape[1:]] for g in graph.groups]


def random_graph(rng, spread):
    sizes = rng.integers(2, 7, size=6)
    factors = [((v,), -spread * rng.random(sizes[v])) for v in range(5)]
    for scope in (tuple(rng.permutation(5)[: rng.integers(2, 4)].tolist()) for _ in range(4)):
        shape = sizes[list(scope)]
        factors.append((scope, np.where(rng.random(shape) < 0.1, -np.inf, 0.2 * rng.normal(size=shape))))
    return FactorGraph.from_factors(sizes, factors), log_joint(list(sizes), factors, True, {})


def log_z(graph):
    logs = log_joint(graph.cardinalities.tolist(), list(graph.factors()), True, {})
    return graph.constant + np.logaddexp.reduce(logs, axis=None)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("scale", [0.0, 0.1, 30.0])
def test_any_shifts_bound_each_states_sum(seed, scale):
    rng = np.random.default_rng(seed)
    graph, logs = random_graph(rng, 2.0)
    sums = [np.logaddexp.reduce(own, axis=None) for axis in range(6) for own in np.moveaxis(logs, axis, 0)]
    assert (state_bounds(graph, shifts_of(graph, lambda shape: scale * rng.normal(size=shape))) >= sums).all()


@pytest.mark.parametrize("size", [1e11, 1e20, math.inf, math.nan])
def test_rounding_cannot_lower_a_bound(size):
    """The bound is tight here, and adding the shift rounds a part of the weight away."""
    graph = FactorGraph.from_factors([2, 2], [((0, 1), np.zeros((2, 2))), ((0,), np.full(2, 100.0 + 2**-20))])
    bounds = state_bounds(graph, shifts_of(graph, lambda shape: np.full(shape, size)))
    assert (bounds > 100.0 + 2**-20 + math.log(2)).all()


@pytest.mark.parametrize("seed", range(6))
def test_the_dropped_weight_is_in_the_error(seed):
    graph, logs = random_graph(np.random.default_rng(seed), 40.0)
    best = np.array(np.unravel_index(logs.argmax(), logs.shape))
    smaller = without_negligible_states(graph, shifts_of(graph, np.zeros), best, 0.1)
    assert smaller.cardinalities.sum() < graph.cardinalities.sum()
    assert abs(log_z(smaller) - np.logaddexp.reduce(logs, axis=None)) <= smaller.error < 0.11


def test_many_light_states_are_not_negligible_together():
    graph = FactorGraph.from_factors([1000], [((0,), np.r_[0.0, np.full(999, -7.0)])])
    smaller = without_negligible_states(graph, shifts_of(graph, np.zeros), np.array([0]), 0.01)
    assert abs(log_z(smaller) - math.log1p(999 * math.exp(-7))) <= smaller.error + 1e-12


def test_a_forbidden_state_drops_nothing():
    graph = FactorGraph.from_factors([3], [((0,), np.array([-np.inf, 0.0, -500.0]))])
    assert without_negligible_states(graph, shifts_of(graph, np.zeros), np.array([0]), 0.01) is graph


def test_a_loss_in_single_precision_does_not_round_the_error_down():
    graph = FactorGraph.from_factors([2], [((0,), np.array([0.0, -25.0]))], error=1 + 2**-30)
    smaller = without_negligible_states(graph, shifts_of(graph, np.zeros), np.array([0]), np.float32(1e-9))
    assert smaller.error >= graph.error + math.exp(-25)


def test_a_loss_that_could_drop_the_known_state_is_refused():
    graph = FactorGraph.from_factors([2], [((0,), np.zeros(2))])
    with pytest.raises(NoProofError):
        without_negligible_states(graph, shifts_of(graph, np.zeros), np.array([0]), 100.0)


def test_shifts_of_another_shape_are_refused():
    graph = FactorGraph.from_factors([2] * 4, [((0, 1), np.zeros((2, 2))), ((2, 3), np.zeros((2, 2)))])
    with pytest.raises(NoProofError):
        state_bounds(graph, [[np.zeros((4, 1)), np.zeros((4, 1))]])


def test_a_variable_without_an_allowed_state_leaves_no_weight():
    graph = FactorGraph.from_factors([2, 2], [((0,), np.full(2, -np.inf)), ((0, 1), np.zeros((2, 2)))])
    assert (state_bounds(graph, shifts_of(graph, np.zeros)) == -np.inf).all()
