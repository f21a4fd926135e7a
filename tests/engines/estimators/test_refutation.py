"""A value of ln Z that one state outweighs is not reported as converged."""

import itertools
import os
from pathlib import Path

import numpy as np
import pytest

import ttz
from tests.oracles import true_log_z


def hidden_valley(n=10, q=6):
    """All pairs gain 1 on any equal states. The last state gains 1.5 a pair, but loses much while others differ."""
    table = np.eye(q)
    table[-1], table[:, -1], table[-1, -1] = -1, -1, 1.5
    pairs = list(itertools.combinations(range(n), 2))
    return ttz.MRF([q] * n, [(pair, 3 * table) for pair in pairs], log=True), 4.5 * len(pairs)


@pytest.mark.parametrize(("method", "options"), [("bp", {}), ("ais", {"steps": 100, "base": "uniform"})])
def test_a_value_below_a_state_is_not_converged(method, options):
    model, weight = hidden_valley(n=7)
    result = ttz.partition_function(model, method, **options)
    assert result.log_z > weight - 0.5 or not result.converged
    assert result.log_z + result.details.get("error_estimate", 0.0) > weight - 1e-6


def test_a_right_value_stays_converged_on_a_frozen_model():
    model = ttz.MRF([2] * 6, [((i, i + 1), [[90, 0], [0, 0]]) for i in range(5)], log=True)
    result = ttz.partition_function(model, "bp")
    assert result.converged and result.log_z == pytest.approx(float(true_log_z(model)))


@pytest.fixture(scope="module")
def protein():
    if not os.environ.get("TTZ_HARD_DIR"):
        pytest.skip("set TTZ_HARD_DIR to a folder with ProteinFolding_19.uai.xz")
    return ttz.read_model(Path(os.environ["TTZ_HARD_DIR"]) / "ProteinFolding_19.uai.xz")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ais", "bp", "n_vicinity"])
def test_no_estimator_is_sure_of_a_wrong_fold(protein, method):
    result = ttz.partition_function(protein, method, effort=0.05, rng=1)
    assert result.log_z > 6167 or (not result.converged and result.details["error_estimate"] > 10)


@pytest.mark.slow
def test_mean_field_starts_from_the_best_fold(protein):
    assert ttz.partition_function(protein, "mean_field", rng=1).lower > 6167.49
