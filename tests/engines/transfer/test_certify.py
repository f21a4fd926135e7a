"""The choice of certificate: each proves, narrowly, the kind of model that it is for."""

import pytest

import ttz
from benchmarks.atlas import families as f
from benchmarks.atlas.rows import shuffled
from tests.oracles import true_log_z


def proved(built, **options):
    model, truth = built
    result = ttz.partition_function(shuffled(model, 1), "tt", **options)
    truth = true_log_z(model) if truth is None else truth()
    assert result.lower - 1e-10 <= truth <= result.upper + 1e-10  # the formulas are evaluated in float64
    return result


@pytest.mark.parametrize(
    "build",
    [
        lambda: f.planar(f.square(20), f.CRITICAL),
        lambda: f.planar(f.square(20), 0.6),
        lambda: f.planar(f.cylinder(14, 10), f.CRITICAL),
        lambda: f.torus(6, 0.44),
        lambda: f.dimers(16),
        lambda: f.pairs(7, f.critical_potts(3)),
        lambda: f.pairs(7, f.THREE_COLOURS),
    ],
)
def test_block_norms_prove_repeating_rows(build):
    result = proved(build(), certificate="block_norms", tol=1e-5)
    assert result.converged and result.details["certificate"] == "block_norms"


@pytest.mark.parametrize(
    "build", [lambda: f.glass(16, 4.0), lambda: f.ice(10), lambda: f.dimers(12), lambda: f.random_fields(12, 8.0)]
)
def test_the_envelope_proves_cold_and_constrained_models(build):
    result = proved(build(), certificate="envelope")
    assert result.converged and result.details["certificate"] == "envelope"


def test_block_norms_prove_a_small_disordered_lattice():
    assert proved(f.glass(12, 0.5), certificate="block_norms").converged


def test_block_norms_give_a_true_interval_where_they_are_far_too_large():
    assert proved(f.glass(20, 3.0), certificate="block_norms", gauge="even", effort=0.005).width > 0


def test_a_uniform_lattice_is_proved_by_one_sweep_of_low_rank():
    result = proved(f.planar(f.square(32), f.CRITICAL))
    assert result.converged and result.details["certificate"] == "block_norms" and result.details["rank"] <= 16
    assert sum("second-order" in step["action"] for step in result.details["steps"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "certificate"),
    [
        (lambda: f.planar(f.square(80), f.CRITICAL), "block_norms"),
        (lambda: f.glass(68, 5.0), "envelope"),
    ],
)
def test_the_default_reaches_cuts_beyond_the_padding(build, certificate):
    result = proved(build(), tol=1e-3)
    assert result.converged and result.details["certificate"] == certificate


@pytest.mark.slow
def test_width_falls_with_effort_and_the_effort_needed_is_enough():
    built = f.torus(12, 0.44)
    results = [proved(built, effort=effort) for effort in (0.004, 0.008, 0.016)]
    widths = [result.width for result in results]
    assert widths == sorted(widths, reverse=True) and widths[-1] < 1e-2 and not results[0].converged
    assert proved(built, effort=2 * results[0].details["effort_needed"]).converged


@pytest.mark.slow
def test_pads_that_only_inflate_the_norms_are_made_finer():
    """Here the plain sweep reaches the floor of float64 at a width just above ``tol``."""
    assert ttz.partition_function(shuffled(f.surface_code(41)[0], 0), threads=1).width < 1e-7
