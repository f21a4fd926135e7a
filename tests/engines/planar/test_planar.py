"""``method="planar"`` and its use by the default call, against enumeration and closed formulas."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest

import ttz
from benchmarks.atlas import beyond, families
from benchmarks.atlas.rows import build, reference, shuffled
from tests.engines.planar import models

FAMILIES = [models.planar_ising, models.toroidal_ising, models.planar_dimers]


def planar(model, **options):
    return ttz.partition_function(model, "planar", **options)


def holds(result, truth, slack):
    return result.lower <= truth + slack and truth - slack <= result.upper


def ising(edges, couplings, seed=0):
    factors = models.coupling_factors(edges, np.broadcast_to(couplings, len(edges)))
    return models.disguised(np.max(edges) + 1, factors, np.random.default_rng(seed))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 80), marks=pytest.mark.slow)])
def test_small_models_agree_with_enumeration(family, seeds):
    for seed in seeds:
        model = family(np.random.default_rng(seed))
        result = planar(model)
        assert holds(result, *models.enumerated(model)) and result.width <= 1e-6, seed


@pytest.mark.parametrize("family", FAMILIES)
def test_models_that_nearly_qualify_are_refused_or_enclosed(family):
    solved = 0
    for seed in range(6):
        rng = np.random.default_rng(seed)
        model = models.nearly(family(rng), rng)
        try:
            result = planar(model)
        except ValueError as error:
            assert "does not cover this model" in str(error)
        else:
            solved += 1
            assert holds(result, *models.enumerated(model)), seed
    assert solved


def test_a_tiny_field_everywhere_is_charged_and_a_larger_one_refused():
    edges = families.square(10)[0]
    plain = planar(beyond.spins(edges, 0.4))
    result = planar(beyond.spins(edges, 0.4, 1e-10))
    assert result.lower < plain.lower and plain.upper < result.upper and 2e-8 <= result.width < 3e-8
    with pytest.raises(ValueError, match="fields on sites that do not share one face"):
        planar(beyond.spins(edges, 0.4, 1e-3))


def test_fields_on_the_rim_and_evidence_inside():
    edges, points = families.square(9)
    rng = np.random.default_rng(0)
    on_rim = (points % 8 == 0).any(axis=1)
    with_fields = beyond.spins(edges, rng.normal(size=len(edges)), rng.normal(size=81) * on_rim)
    observed = ttz.MRF(
        [2] * 81, models.coupling_factors(edges, rng.normal(size=len(edges))), log=True, evidence={40: 1}
    )
    for model in (with_fields, observed):
        result, exact = planar(model), ttz.partition_function(model, "exact")
        assert holds(result, exact.log_z, exact.width) and result.width < 1e-9


def test_the_critical_torus_where_one_pfaffian_vanishes():
    model, truth = families.torus(12, families.CRITICAL)
    result = planar(shuffled(model))
    assert holds(result, truth(), 1e-11) and result.width < 1e-9
    assert (result.details["surface"], result.details["bits"]) == ("torus", 53)


def test_a_cold_twisted_torus_where_the_pfaffians_cancel():
    """The ground states have one straight domain wall, in any of 4 places, and all else is lighter by e^-40."""
    edges = np.array(beyond.box(4, 4))
    couplings = np.where(edges[:, 0] - edges[:, 1] == 12, -10.0, 10.0)
    result = planar(beyond.spins(list(map(tuple, edges.tolist())), couplings))
    assert holds(result, 240 + math.log(8), 1e-12) and result.width <= 1e-6 and result.details["bits"] > 100


def test_a_spin_with_many_edges_costs_no_dense_block():
    result = planar(beyond.spins([(0, v) for v in range(1, 1000)], 0.7), memory_limit=1e6)
    assert holds(result, math.log(2) + 999 * math.log(2 * math.cosh(0.7)), 1e-11) and result.width < 1e-8


def test_two_tori_and_a_plane_in_one_model():
    torus, plane = models.lattice("square", 4, 4), models.lattice("triangular", 3, 3, periodic=False)
    result = planar(beyond.spins(list(map(tuple, np.concatenate([torus, torus + 16, plane + 32]).tolist())), 0.5))
    truth = 2 * families.kaufman(4, 0.5) + ttz.partition_function(beyond.spins(list(map(tuple, plane)), 0.5)).log_z
    assert holds(result, truth, 1e-11) and result.width < 1e-9


def test_a_board_without_two_opposite_corners_has_no_tiling():
    edges = models.lattice("square", 6, 6, periodic=False)
    edges = edges[~np.isin(edges, (0, 35)).any(axis=1)]
    model = ttz.MRF([2] * len(edges), models.dimer_factors(edges, np.zeros(edges.shape)), log=True)
    assert planar(model).upper == -math.inf


def test_tol_sets_the_precision():
    model, truth = families.glass(8, 2.5, 0.5)
    loose, tight = planar(model, tol=1e-2), planar(model, tol=0)
    assert holds(tight, truth(), 1e-13) and tight.width < 1e-11
    assert loose.details["bits"] == 53 < tight.details["bits"]


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (families.pairs(4, families.critical_potts(3))[0], "more than two states"),
        (families.pairs(4, families.HARD_SQUARE)[0], "zero that reversing all spins would move"),
        (beyond.baxter_wu(4)[0], "neither couples two spins nor allows just one dimer"),
        (beyond.spins(beyond.box(5, 5, 5, periodic=False), 0.2), "could not be drawn"),
        (beyond.sherrington_kirkpatrick(12, 1.0)[0], "could not be drawn"),
        (
            ttz.MRF([2] * 32, models.dimer_factors(models.lattice("square", 4, 4), np.zeros((32, 2))), log=True),
            "planar",
        ),
    ],
)
def test_other_models_are_refused_with_the_reason(model, reason):
    with pytest.raises(ValueError, match=f"method='planar' does not cover this model: .*{reason}"):
        planar(model)


@pytest.mark.parametrize(
    "limit", [{"effort": 1e-4}, {"time_limit": 1e-3}, pytest.param({"memory_limit": 1.0}, marks=pytest.mark.slow)]
)
@pytest.mark.usefixtures("work_clock")
def test_a_model_beyond_the_limits_gets_a_wide_interval(limit):
    model, truth = families.torus(400 if "memory_limit" in limit else 64, 0.4)
    result = planar(model, **limit)
    assert holds(result, truth(), 1e-6) and 1 < result.width < math.inf


@pytest.mark.slow
def test_the_default_call_uses_it_on_a_torus_and_not_with_fields():
    model, truth = families.torus(16, 0.44)
    result = ttz.partition_function(shuffled(model))
    assert holds(result, truth(), 1e-10) and result.width <= 1e-6 and result.details["log_z_from"] == "planar"
    steps = ttz.partition_function(beyond.field_torus(16, 0.44)[0], effort=0.005).details["steps"]
    assert sum(step["work"] for step in steps if step["engine"] == "planar") < 0.002


@pytest.mark.slow
def test_a_refused_model_loads_neither_flint_nor_numba():
    code = """if True:
        import sys, ttz
        try:
            ttz.partition_function(ttz.models.grid(30, h=0.1), "planar")
        except ValueError:
            print({"flint", "numba", "networkx"} & set(sys.modules))
    """
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.slow
@pytest.mark.parametrize("row", ["glass T=0.1", "gaussian T=0.2", "dimers 32", "kagome", "glass torus 24"])
def test_atlas_rows(row):
    result = planar(build(row, shuffle=1))
    assert holds(result, *reference(row)) and result.width <= 1e-6


def test_a_plan_keeps_the_embedding():
    plan, work = ttz.prepare(families.torus(12, 0.3)[0], "planar"), []
    for beta in (0.3, 0.6):
        model, truth = families.torus(12, beta)
        result = plan.partition_function(model)
        assert holds(result, truth(), 1e-11) and result.width < 1e-9
        work.append(sum(step["work"] for step in result.details["steps"] if step["purpose"] == "setup"))
        plan = pickle.loads(pickle.dumps(plan))
    assert work[1] < work[0] / 2


def test_the_scale_of_a_dimer_table_does_not_matter():
    """A board of 4 x 4 has 36 tilings."""
    edges, scales = models.lattice("square", 4, 4, periodic=False), 1e4 * np.random.default_rng(0).integers(-9, 9, 16)
    model = ttz.MRF([2] * len(edges), models.dimer_factors(edges, scales[edges]), log=True)
    result = ttz.partition_function(model, "planar", tol=1e-6)
    assert result.converged and result.details["bits"] == 53
    assert result.lower - scales.sum() <= np.log(36) <= result.upper - scales.sum()
