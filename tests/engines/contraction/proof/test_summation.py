"""Each equation of the contraction's proof on its own, in exact or ball arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
from flint import arb
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.graph.balls import ball, ball_log_z, holds, log_sum, wide_balls  # noqa: F401
from ttz.core.proof.floats import UNIT
from ttz.engines.contraction.proof import tensors
from ttz.engines.contraction.proof.steps import Contraction, TensorNetwork, make_step
from ttz.engines.contraction.proof.summation import Charges, Summation, without_steps
from ttz.engines.contraction.proof.tensors import Watcher, contract, from_logs, widened
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.testing import mrfs


def graph_of(cardinalities, factors):
    return FactorGraph.from_factors(np.array(cardinalities), [(s, np.array(t, dtype=float)) for s, t in factors])


def in_turn(graph, sliced=()):
    """The tree that takes in one table after another."""
    network = TensorNetwork.of(graph)
    n = len(network.scopes)
    return Contraction(network, [(n + k - 1 if k else 0, k + 1) for k in range(n - 1)], sliced)


def total_of(summation):
    parts = [summation.of_slice(k, Watcher()) for k in range(summation.contraction.n_slices)]
    return sum(parts[1:], parts[0])


def log_error(graph, contraction):
    """How far the log of the computed sum is from ln Z, for tables with maximum 0; and that log."""
    total = total_of(Summation(graph, contraction))
    found = ball(total.exponent) * arb(2).log() + ball(total.value).log()
    return abs(found - ball_log_z(graph)), float(found)


def fractions(tensor):
    values, exponents = widened(tensor)
    exact = [Fraction(v) * Fraction(2) ** int(e) if v else 0 for v, e in zip(values.flat, exponents.flat, strict=True)]
    return np.array(exact, dtype=object).reshape(values.shape)


@st.composite
def trees(draw, network):
    free, pairs = list(range(len(network.scopes))), []
    while len(free) > 1:
        pairs.append(tuple(free.pop(draw(st.integers(0, len(free) - 1))) for _ in range(2)))
        free.append(len(network.scopes) + len(pairs) - 1)
    return pairs, tuple(draw(st.lists(st.integers(0, len(network.states) - 1), max_size=3, unique=True)))


@settings(max_examples=60)
@given(mrfs(max_variables=6), st.sampled_from([1.0, 700.0, 1e18, 1e100]), st.data())
def test_any_tree_and_slices_enclose_log_z(model, scale, data):
    graph = FactorGraph.from_model(model)
    graph = graph.with_tables([scale * group.tables for group in graph.groups])
    found = without_steps(graph)
    if found is None:
        network = TensorNetwork.of(graph)
        summation = Summation(graph, Contraction(network, *data.draw(trees(network))))
        found = summation.enclose(total_of(summation))
    assert holds(found.lower, ball_log_z(graph), found.upper)


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_proposal_is_refused_or_still_right(data):
    rng = np.random.default_rng(0)
    graph = graph_of([2] * 3, [(scope, rng.normal(size=(2, 2))) for scope in [(0, 1), (1, 2), (0, 2), (0, 1)]])
    network = TensorNetwork.of(graph)
    pairs, sliced = data.draw(trees(network))
    numbers, order = st.integers(-2, 7), [0, 1, 2]
    match data.draw(st.integers(0, 3)):
        case 0:
            pairs[data.draw(st.integers(0, 2))] = data.draw(st.tuples(numbers, numbers))
        case 1:
            pairs = data.draw(st.permutations(pairs))[: data.draw(st.integers(0, 3))]
        case 2:
            sliced += (data.draw(numbers),)
        case 3:
            order = data.draw(st.lists(st.integers(0, 2), max_size=4))
    try:
        contraction = Contraction(network, pairs, sliced)
        contraction.reorder(order)
    except ValueError:
        return
    summation = Summation(graph, contraction)
    found = summation.enclose(total_of(summation))
    assert holds(found.lower, ball_log_z(graph), found.upper)


def test_a_contraction_of_another_graph_and_a_wrong_set_of_slices_are_refused():
    path, star = (graph_of([2] * 3, [((0, 1), np.eye(2)), (scope, np.eye(2))]) for scope in [(1, 2), (0, 2)])
    with pytest.raises(ValueError, match="other scopes"):
        Summation(star, in_turn(path))
    summation = Summation(path, in_turn(path, (0,)))
    first = summation.of_slice(0, Watcher())
    with pytest.raises(ValueError, match="every slice"):
        summation.enclose(first)
    with pytest.raises(ValueError, match="added once"):
        first + first


@pytest.mark.parametrize("scale", [1.0, 400.0, 3000.0])
def test_an_exponential_is_within_its_allowance(scale):
    table = -scale * np.random.default_rng(0).random((1, 50))
    values, exponents = widened(from_logs(table)[0])
    for entry, value, exponent in zip(table[0], values, exponents, strict=True):
        error = ball(value).log() + ball(exponent) * arb(2).log() - ball(entry)
        assert abs(error) < UNIT * (10 + 2 * abs(entry))


@pytest.mark.parametrize("scale", [1.0, 450.0, 650.0, 1500.0])
def test_each_entry_of_a_step_is_within_its_roundings(scale):
    rng = np.random.default_rng(0)
    step = make_step((0, 1), 2, [(0, 1, 2), (0, 1, 3)], [0], [2, 3, 4, 4])
    for _ in range(15):
        logs = np.where(rng.random((2, 2, 3, 4)) < 0.2, -np.inf, -scale * rng.random((2, 2, 3, 4)))
        first, second = from_logs(logs)
        exact = (fractions(first)[:, :, :, None] * fractions(second)[:, :, None, :]).sum(axis=1)
        found = fractions(contract(step, first, second, Watcher())).transpose(np.argsort(step.legs))
        assert (abs(found - exact) <= exact * (step.k + 1) * Fraction(UNIT)).all()


def test_a_long_sum_is_charged_for():
    graph = graph_of([8192], [((0,), [0.0] + [math.log(0.99 * UNIT)] * 8191)])
    assert log_error(graph, in_turn(graph))[0] < Charges(in_turn(graph)).in_weight


def test_many_slices_are_charged_for():
    graph = graph_of([300], [((0,), [0.0] + [math.log(0.99 * UNIT)] * 299)])
    contraction = in_turn(graph, (0,))
    assert log_error(graph, contraction)[0] < Charges(contraction).in_weight


def test_the_worst_exponential_allowed_is_charged_for(monkeypatch):
    class Biased:
        def __getattr__(self, name):
            return (lambda x: np.exp(x) * (1 + 6 * UNIT)) if name == "exp" else getattr(np, name)

    monkeypatch.setattr(tensors, "np", Biased())
    graph = graph_of([2], [((0,), [0.0, -0.5])] * 50)
    assert log_error(graph, in_turn(graph))[0] < Charges(in_turn(graph)).in_weight


def test_large_log_weights_are_charged_for():
    for depth in np.random.default_rng(0).uniform(1e6, 1e9, 20):
        graph = graph_of([2], [((0,), [0.0, -depth]), ((0,), [-np.inf, 0.0])])
        (error, log_z), charges = log_error(graph, in_turn(graph)), Charges(in_turn(graph))
        assert error < charges.in_weight + charges.in_energy(log_z)


def test_rounded_exponents_are_charged_for():
    """Beside an exponent of 2^60, each further one of 1144 counts as 1024."""
    bits = [1.001 * 2.0**60] + [1144.5] * 40
    graph = graph_of([2], [((0,), [-np.inf, 0.0])] + [((0,), [0.0, -b * math.log(2)]) for b in bits])
    (error, log_z), charges = log_error(graph, in_turn(graph)), Charges(in_turn(graph))
    assert 3000 < error < charges.in_weight + charges.in_energy(log_z)


def test_the_last_logarithm_is_charged_for():
    rng = np.random.default_rng(0)
    for value, exponent in zip(rng.uniform(0.5, 1, 200), -np.floor(10 ** rng.uniform(-1, 17, 200)), strict=True):
        log_z = exponent * tensors.LN2 + math.log(value)
        assert abs(ball(log_z) - ball(exponent) * arb(2).log() - ball(value).log()) < Charges.in_logarithm(log_z)


@pytest.mark.parametrize("exponent", [0.0, -1e9])
def test_the_interval_has_room_for_all_charges(exponent):
    charges = Charges(in_turn(graph_of([50], [((0,), np.zeros(50))])))
    found, log_z = charges.enclose(0.75, exponent, 0.0), exponent * tensors.LN2 + math.log(0.75)
    room = ball(charges.in_weight) + ball(charges.in_energy(log_z)) + ball(charges.in_logarithm(log_z))
    assert holds(found.lower, ball(log_z) - room, found.upper)
    assert holds(found.lower, ball(log_z) + room, found.upper)


@pytest.mark.parametrize("depth", [1e150, 1e299, 3e303])
def test_no_log_weight_is_clamped(depth):
    pairs = [(a, b) for b in range(5) for a in range(b)]
    graph = graph_of([2] * 5, [(pair, -depth * np.eye(2)) for pair in pairs * 2])
    summation = Summation(graph, in_turn(graph))
    found = summation.enclose(total_of(summation))
    assert holds(found.lower, -8 * ball(depth), found.upper)
    assert found.width < 1e-12 * depth


def test_log_weights_that_could_overflow_are_refused():
    graph = graph_of([2], [((0,), [0.0, -1e308])] * 3 + [((0,), [-np.inf, 0.0])])
    with pytest.raises(ValueError, match=r"add up to at most 1e\+305"):
        Summation(graph, in_turn(graph))
