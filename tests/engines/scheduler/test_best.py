import numpy as np
import pytest

from ttz import MRF
from ttz.core.proof.estimate import Estimate
from ttz.engines.scheduler.best import Best
from ttz.engines.scheduler.proof.bounds import separated
from ttz.graph.proof.factor_graph import FactorGraph


def best_within(lower, upper, entropy=1e3):
    best = Best(entropy)
    best.add("wmb", Estimate(lower, lower, upper), is_value=False)
    return best


def test_bounds_that_exclude_each_other_raise():
    with pytest.raises(AssertionError, match=r"exclude each other.*bug in ttz\n.*from wmb and wmb, and from tt"):
        best_within(1.0, 2.0).add("tt", Estimate(2.7, 2.5, 3.0), is_value=False)


def test_each_end_comes_from_the_engine_that_is_best_on_it():
    best = best_within(1.0, 2.0)
    best.add("tt", Estimate(1.6, 1.5, 3.0), is_value=True)
    assert (*best.interval, best.bounds.lower_from, best.bounds.upper_from) == (1.5, 2.0, "tt", "wmb")


def test_a_value_never_moves_a_bound():
    best = best_within(10.0, 20.0)
    best.add("tt", Estimate(12.0, error_estimate=0.0), is_value=True)
    assert (*best.interval, best.value) == (10.0, 20.0, 12.0)


def test_a_value_far_outside_the_bounds_is_not_used():
    best = best_within(1.0, 2.0)
    best.add("tt", Estimate(5.0, error_estimate=1e-9), is_value=True)
    assert (best.value, best.chosen.source) == (1.5, "midpoint")
    best.add("bp", Estimate(1.2), is_value=True)
    assert (best.value, best.chosen.source, best.error) == (1.2, "bp", pytest.approx(1))


def test_a_value_below_a_known_weight_is_raised_and_loses_its_evidence():
    best = best_within(10.0, 20.0)
    best.add("tt", Estimate(9.0, error_estimate=1e-9), is_value=True)
    assert (best.value, best.error) == pytest.approx((10, 10))


def test_a_well_founded_value_far_above_refutes_a_small_error():
    best = best_within(10.0, 20.0)
    best.add("tt", Estimate(11.0, error_estimate=1e-9), is_value=True)
    best.add("smc", Estimate(13.0, error_estimate=0.1), is_value=True)
    assert (best.value, best.error) == (13.0, 0.1)


def test_a_cautious_estimate_is_not_beaten_by_a_standard_error_of_about_its_size():
    best = best_within(10.0, 20.0)
    best.add("tt", Estimate(11.0, error_estimate=0.02), is_value=True, typical_error=0.2)
    best.add("smc", Estimate(11.01, error_estimate=0.01), is_value=True)
    assert (best.value, best.error) == (11.0, 0.02)


def test_a_vague_value_below_the_lower_bound_loses_to_one_inside():
    best = best_within(90.0, 240.0)
    best.add("bp", Estimate(107.0), is_value=True)
    best.add("smc", Estimate(88.0, error_estimate=24.0), is_value=True)
    assert best.value == 107.0


def test_an_interval_far_wider_than_the_entropy_is_represented_by_its_lower_end():
    assert best_within(10.0, 500.0, entropy=20.0).chosen[:2] == ("lower", 10.0)


def test_a_value_without_an_error_estimate_beats_the_crude_lower_bound_but_not_a_searched_one():
    for source, expected in (("crude", 190.0), ("tabu", 69.0)):
        best = Best(entropy=69.0)
        best.add(source, Estimate(69.0, 69.0, 400.0), is_value=False)
        best.add("tt", Estimate(190.0), is_value=True)
        assert best.value == expected


def test_parts_that_a_table_joins_are_refused():
    graph = FactorGraph.from_model(MRF([2, 2, 3], [((0, 1), np.ones((2, 2)))]))
    assert [part.cardinalities.tolist() for part in separated(graph, np.array([4, 4, 1]))] == [[1, 1, 3], [2, 2, 1]]
    with pytest.raises(ValueError, match="the same throughout each table"):
        separated(graph, np.array([0, 1, 1]))
