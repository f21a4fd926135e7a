"""The bound from cycle inequalities under hostile proposals, and each of its roundings in exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest

from tests.engines.best_state.proof.test_upper import assert_above_all
from tests.graph.balls import wide_balls  # noqa: F401
from ttz.core.proof.checks import NoProofError
from ttz.core.proof.floats import UNIT
from ttz.engines.best_state.proof import cycles as proof
from ttz.engines.best_state.proof.cycles import Cycles, cycle_bound
from ttz.graph.proof.factor_graph import FactorGraph

PAIRS = [(0, 1), (2, 1), (0, 2), (2, 3), (3, 0), (1, 0)]
WALKS = [[0, 1, 2], [2, 3, 4], [0, 1, 3, 4], [0, 5], [6, 0, 7], [9, 3, 1, 7], [3, 0, 1, 2, 3]]
"""Edge 6 + v joins variable v to the ground."""
NO_SHIFTS = [np.zeros((len(PAIRS), 2))] * 2


def graph_of(tables, singles=()):
    """The last variable has three states, and is in no table."""
    return FactorGraph.from_factors([2, 2, 2, 2, 3], [*zip(PAIRS, tables, strict=True), *singles])


def cycles_of(walks, marks=None):
    """By default, the first side of each walk has the mark."""
    marks = marks or [np.arange(len(walk)) == 0 for walk in walks]
    numbers = np.repeat(np.arange(len(walks)), list(map(len, walks)))
    return Cycles(numbers, np.concatenate(walks), np.concatenate(marks).astype(bool))


def flat(entry=0.0):
    return graph_of(np.full((len(PAIRS), 2, 2), entry))


@pytest.mark.parametrize("scale", [1e-300, 1.0, 1e17, 1e250])
def test_any_cycles_weights_and_shifts_give_a_bound(scale):
    rng = np.random.default_rng(0)
    for _ in range(25):
        tables = np.where(rng.random((6, 2, 2)) < 0.05, -np.inf, scale * rng.normal(size=(6, 2, 2)))
        graph = graph_of(tables, [((v,), scale * rng.normal(size=2)) for v in (0, 3, 3)])
        marks = [rng.integers(2, size=len(walk) - 1) for walk in WALKS]
        cycles = cycles_of(WALKS, [np.append(own, 1 - own.sum() % 2) for own in marks])
        weights = scale * rng.exponential(size=len(WALKS)) * (rng.random(len(WALKS)) < 0.4)
        shifts = list(scale * rng.choice([0, 0.3]) * rng.normal(size=(2, 6, 2)))
        assert_above_all(cycle_bound(graph, cycles, weights, shifts), graph)


def test_one_inequality_closes_the_gap_of_a_frustrated_triangle():
    graph = graph_of([1 - np.eye(2)] * 3 + [np.zeros((2, 2))] * 3)
    assert 2 <= cycle_bound(graph, cycles_of([[0, 1, 2]], [[1, 1, 1]]), np.ones(1), NO_SHIFTS) < 2 + 1e-12


@pytest.mark.parametrize(
    ("walk", "marks"),
    [([0, 1, 2], [1, 1, 0]), ([0, 1, 2], [0, 0, 0]), ([0, 1], [1, 0]), ([10, 10], [1, 0]), ([-1, -1], [1, 0])],
)
def test_false_cycles_are_refused(walk, marks):
    with pytest.raises(NoProofError):
        cycle_bound(flat(), cycles_of([walk], [marks]), np.ones(1), NO_SHIFTS)


@pytest.mark.parametrize("weight", [-1.0, math.nan, math.inf, 1.7e308])
def test_weights_out_of_range_prove_nothing(weight):
    assert cycle_bound(flat(), cycles_of([[0, 1, 2]]), np.array([weight]), NO_SHIFTS) == math.inf


def raised_pairs(monkeypatch, graph, weights):
    """The first pair's table with its bonus, for one cycle that is listed once for each weight."""
    seen = []
    monkeypatch.setattr(proof, "dual_bound", lambda graph, _: seen.append(graph) or 0.0)
    cycle_bound(graph, cycles_of([[0, 1, 2]] * len(weights)), np.array(weights), NO_SHIFTS)
    return seen[0].groups[0].tables[0]


def test_a_bonus_is_rounded_up(monkeypatch):
    """Each small weight is lost when it is added to 1."""
    weights = [1.0] + [0.99 * UNIT] * 100
    assert Fraction(raised_pairs(monkeypatch, flat(), weights)[0, 0]) >= sum(map(Fraction, weights))


def test_an_entry_with_its_bonus_is_rounded_up(monkeypatch):
    assert raised_pairs(monkeypatch, flat(1.0), [UNIT / 2])[0, 0] > 1
    assert raised_pairs(monkeypatch, flat(-np.inf), [1.0])[0, 0] == -np.inf


def less_weights(monkeypatch, upper, weights):
    """What is returned if the raised tables have the bound ``upper``, less the exact difference."""
    monkeypatch.setattr(proof, "dual_bound", lambda *_: upper)
    found = cycle_bound(flat(), cycles_of([[0, 1, 2]] * len(weights)), np.array(weights), NO_SHIFTS)
    return Fraction(found) - Fraction(upper) + sum(map(Fraction, weights))


def test_the_weights_sum_is_rounded_down(monkeypatch):
    assert less_weights(monkeypatch, 1.0, [1.0, 1.5 * UNIT]) >= 0


def test_the_last_difference_is_rounded_up(monkeypatch):
    assert less_weights(monkeypatch, 1.0, [0.75 * UNIT]) >= 0


def test_edges_that_would_index_as_a_mask_are_refused():
    """As a mask they are a closed walk. As numbers they are not, and would give 1.99 where the best state has 2."""
    tables = np.eye(2), 1 - np.eye(2)
    graph, flags = FactorGraph.from_factors([2] * 10, zip(PAIRS[:2], tables, strict=True)), np.arange(12) == 0
    with pytest.raises(NoProofError):
        cycle_bound(graph, Cycles(np.zeros(12, int), flags, flags), np.full(1, 0.01), [np.zeros((2, 2))] * 2)


def test_marks_that_would_index_as_numbers_are_refused():
    with pytest.raises(NoProofError):
        cycle_bound(flat(), cycles_of([[2, 3, 4]])._replace(marks=np.array([0, 0, 0])), np.ones(1), NO_SHIFTS)
