"""The boxes of a split hold each joint state once, whichever states are called heavy."""

import math
from dataclasses import replace

import numpy as np
import pytest

import ttz
from tests.graph.balls import ball, holds, log_sum, wide_balls  # noqa: F401
from tests.oracles import eliminate, true_log_z
from tests.random_models import random_network
from ttz.core.proof.checks import NoProofError
from ttz.core.proof.interval import Interval
from ttz.engines.light_states.proof.split import Split
from ttz.graph.proof.factor_graph import FactorGraph

PAIR = FactorGraph.from_model(ttz.MRF([3, 3], [((0, 1), np.eye(3))], log=True))
TWO_BOXES = Split(PAIR, np.arange(6) > 0, np.zeros(2))


@pytest.mark.parametrize("seed", range(40))
def test_any_split_adds_up_to_z(seed):
    rng = np.random.default_rng(seed)
    model = random_network(rng, 1.0, 0.1 * (seed % 2))
    graph = FactorGraph.from_model(model)
    split = Split(graph, rng.random(graph.cardinalities.sum()) < 0.75, rng.integers(3, size=graph.n_variables))
    boxes = [split.box(number) for number in range(len(split))]
    logs = [float(eliminate(box.cardinalities, list(box.factors()), log=True)) + box.constant for box in boxes]
    found = split.enclose([Interval(log - 1e-12, log + 1e-12) for log in logs])
    assert found.lower <= true_log_z(model) <= found.upper
    assert found.width < 1e-11


def test_each_box_has_the_graphs_constant_and_error():
    split = Split(replace(PAIR, constant=100.0, error=0.25), np.arange(6) % 3 > 0, np.zeros(2))
    assert all(split.box(k).constant >= 100 and split.box(k).error >= 0.25 for k in range(3))


@pytest.mark.parametrize("offset", [0.0, 1e9])
def test_the_sum_is_rounded_outward(offset):
    rng = np.random.default_rng(0)
    for _ in range(50):
        share = rng.random()
        logs = [offset + math.log(share), offset + math.log(1 - share)]
        found = TWO_BOXES.enclose([Interval(log, log) for log in logs])
        assert holds(found.lower, log_sum(map(ball, logs)), found.upper)
        assert ball(found.lower) < log_sum(map(ball, logs)) - 1e-15 < ball(found.upper) - 2e-15


def test_a_box_without_a_bound_leaves_none():
    found = TWO_BOXES.enclose([Interval(), Interval(1.0, 1.0)])
    assert found.lower == pytest.approx(1.0)
    assert found.upper == math.inf


def test_malformed_proposals_are_refused():
    with pytest.raises(NoProofError, match="one interval"):
        TWO_BOXES.enclose([Interval(0.0, 0.0)])
    with pytest.raises(NoProofError, match="no such box"):
        TWO_BOXES.box(-1)
    with pytest.raises(NoProofError, match="one flag"):
        Split(PAIR, np.ones(6, dtype=int), np.zeros(2))
