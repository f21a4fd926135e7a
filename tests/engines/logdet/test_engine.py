"""The log-determinant bound within the scheduler."""

import numpy as np
import pytest

import ttz
from benchmarks.atlas.beyond import hopfield, sherrington_kirkpatrick
from tests.engines.alone import solve_with, steps_of
from ttz.engines.logdet.engine import LogDeterminant


@pytest.mark.parametrize(("beta", "excess"), [(0.3, 0.1), (1.5, 0.4), (1e4, 1e4), (1e20, 1e20), (1e30, 1e31)])
@pytest.mark.slow
def test_the_bound_is_true_and_near_at_any_temperature(beta, excess):
    model = ttz.models.sherrington_kirkpatrick(14, h="uniform", beta=beta)
    truth, found = ttz.partition_function(model, "exact"), solve_with(LogDeterminant, model)[0]
    assert truth.lower <= found.upper < truth.upper + 14 * excess


def test_zeros_and_sparse_graphs_are_turned_away():
    dense = ttz.models.sherrington_kirkpatrick(12)
    with_zero = ttz.MRF([2] * 12, [*dense.factors, ((0, 1), [[0, 0], [0, -np.inf]])], log=True)
    for model in (with_zero, ttz.models.grid(12)):
        found, work = solve_with(LogDeterminant, model)
        assert found.upper < np.inf
        assert work < 0.05


@pytest.mark.slow
def test_the_default_call_bounds_two_hundred_dense_spins():
    result = ttz.partition_function(sherrington_kirkpatrick(200, 1.5)[0], effort=0.05)
    assert steps_of(result, "logdet")
    assert result.lower < 242.9 < 243.1 < result.upper < result.lower + 120


@pytest.mark.slow
def test_a_hopfield_network_is_bounded_closely():
    model, truth = hopfield(150, 1.6)
    assert 0 < solve_with(LogDeterminant, model)[0].upper - truth() < 0.13 * 150
