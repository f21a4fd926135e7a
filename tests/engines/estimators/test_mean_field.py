"""Mean field's bound is true, and as tight as the method allows."""

import csv
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ttz
from tests.gradients import assert_marginals_are_slopes
from tests.oracles import true_log_z
from ttz.graph.colouring import colour, neighbours
from ttz.models import grid, lattice_edges, potts
from ttz.testing import mrfs


def mean_field(model, **options):
    return ttz.partition_function(model, "mean_field", **options)


def jensen(model):
    details = ttz.partition_function(model, "sum_all").details
    return details["log_states"] - details["energy_mean"]


@settings(max_examples=100)
@given(mrfs())
def test_the_bound_holds_and_is_finite_where_z_is_positive(model):
    result, truth = mean_field(model, max_sweeps=10), true_log_z(model)
    assert result.log_z == result.lower <= truth <= result.upper
    assert (result.lower > -math.inf) == (result.upper == math.inf) == (truth > -math.inf)


@given(mrfs(positive=True))
def test_one_sweep_from_one_start_already_beats_jensen(model):
    assert mean_field(model, starts=1, max_sweeps=1).lower >= jensen(model) - 1e-9


@given(st.integers(0, 2**16), st.sampled_from([1e-3, 1, 1e3, 1e12, 1e149]))
def test_on_independent_variables_only_the_allowance_is_lost(seed, scale):
    """The tables are sums of unary ones up to rounding, so the bound comes as close to ln Z as any can."""
    rng = np.random.default_rng(seed)
    a, b, c = (scale * rng.uniform(-1, 1, d) for d in (2, 3, 5))
    model = ttz.MRF([2, 3, 5], [((0, 1), a[:, None] + b), ((2, 1), c[:, None] - b / 3), ((2,), c)], log=True)
    assert 0 <= true_log_z(model) - mean_field(model, starts=1).lower <= 2e-14 * (1 + scale)


def test_a_huge_weight_on_an_unused_state_does_not_widen_the_allowance():
    model = ttz.MRF([3], [((0,), [0.0, 0.0, -1e150])], log=True)
    assert mean_field(model).lower == pytest.approx(math.log(2), abs=1e-13)


def test_the_symmetric_point_of_a_ferromagnet_is_left():
    assert true_log_z(grid(4)) - mean_field(grid(4)).lower == pytest.approx(0.72, abs=0.01)


def test_annealed_starts_find_the_ground_state_of_a_cold_spin_glass():
    model = grid(6, J="uniform", h="uniform", beta=20)
    assert true_log_z(model) - mean_field(model).lower < 1 < true_log_z(model) - mean_field(model, starts=1).lower


def test_a_colouring_problem_needs_the_search():
    edges = lattice_edges((5, 5), periodic=True)
    result = mean_field(ttz.MRF([3] * 25, [(edge, 1 - np.eye(3)) for edge in edges]))
    assert result.lower > 3 * math.log(2)


def test_marginals_are_the_slopes_of_the_value():
    assert_marginals_are_slopes(potts(3, J="uniform", h="uniform", beta=0.5), "mean_field")


def test_starts_run_one_by_one_where_memory_is_short():
    model = grid(5, h="uniform")
    result = mean_field(model, memory_limit=1, starts=5)
    assert result.details["starts"] == 5 and result.lower == pytest.approx(mean_field(model, starts=5).lower)


@pytest.mark.parametrize("shape, periodic, most", [((7, 9), False, 2), ((5, 5), True, 5), ((3, 4, 5), False, 2)])
def test_colours_differ_along_every_edge_whatever_the_numbering(shape, periodic, most):
    n = math.prod(shape)
    edges = np.random.default_rng(0).permutation(n)[lattice_edges(shape, periodic)]
    colours = colour(neighbours(n, [edges]))
    assert (colours[edges[:, 0]] != colours[edges[:, 1]]).all() and colours.max() < most


@pytest.mark.slow
def test_competition_models(uai_dir):
    for case in csv.DictReader((uai_dir / "reference.csv").read_text().splitlines()):
        path = uai_dir / f"{case['name']}.uai"
        model = ttz.read_model(path, evidence=f"{path}.evid")
        lower = mean_field(model, max_sweeps=100).lower
        assert -math.inf < lower <= float(case["ln_z"]), case["name"]
        if all(group.tables.min() > 0 for group in model.groups):
            assert lower >= jensen(model), case["name"]


@pytest.mark.parametrize("zero", [False, True])
def test_a_model_too_large_to_arrange_still_gets_a_bound(zero):
    """Each table would be copied for each of its ten variables."""
    table = np.full([2] * 10, 3.0)
    table[(1,) * 10] = 0.0 if zero else 3.0
    model = ttz.MRF([2] * 10, [(range(10), table)] * 300)
    result = mean_field(model, memory_limit=1e5)
    assert not result.converged and result.lower == pytest.approx(300 * math.log(3) + (not zero) * 10 * math.log(2))
