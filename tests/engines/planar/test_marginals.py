"""Marginals from the Pfaffians, against enumeration and elimination."""

import numpy as np
import pytest

import ttz
from benchmarks.atlas.families import CRITICAL
from tests.engines.planar import models
from tests.oracles import eliminate, true_log_z, true_marginal
from ttz.api.inference import find_marginals
from ttz.core.options import IntervalOptions
from ttz.engines.scheduler.questions import Scheduler
from ttz.engines.table import load_engine


def assert_enumerated(model, found, error=1e-6):
    for (scope, _), table in zip(model.factors, found.factors, strict=True):
        assert table == pytest.approx(true_marginal(model, scope), abs=error)
    for v, table in enumerate(found.variables):
        assert table == pytest.approx(true_marginal(model, [v]), abs=error)


def assert_eliminated(model, found, numbers, error=1e-6):
    """The probability of one entry is a ratio of two Z."""
    for k in numbers:
        scope = model.factors[k][0]
        part = eliminate(list(model.cardinalities), model.factors, model.log, dict.fromkeys(scope, 0))
        assert found.factors[k].flat[0] == pytest.approx(float(np.exp(part - true_log_z(model))), abs=error)


def spins(edges, rng):
    """Warm couplings with a few that are zero or infinite. The latter agree, so some state is allowed."""
    couplings = np.where(rng.random(len(edges)) < 0.2, rng.choice([0, np.inf], len(edges)), rng.normal(size=len(edges)))
    return models.disguised(edges.max() + 2, models.coupling_factors(edges, couplings), rng)


@pytest.mark.parametrize("seed", range(6))
def test_planar_graphs_with_several_parts_and_repeated_pairs(seed):
    rng = np.random.default_rng(seed)
    first, second = models.triangulation(7, rng)[0], models.triangulation(5, rng)[0] + 7
    model = spins(np.concatenate([first, second, first[:2], [(12, 13)]]), rng)
    assert_enumerated(model, ttz.marginals(model, "planar"))


def test_a_spin_with_many_neighbours():
    rim = np.arange(1, 13)
    model = spins(np.array([(0, v) for v in rim] + [(v, v % 12 + 1) for v in rim]), np.random.default_rng(0))
    assert_enumerated(model, ttz.marginals(model, "planar"))


@pytest.mark.parametrize("kind", models.LATTICES)
def test_tori(kind):
    model = spins(models.lattice(kind, 4, 4 if kind == "honeycomb" else 3), np.random.default_rng(1))
    assert_enumerated(model, ttz.marginals(model, "planar"))


def test_a_critical_torus_where_one_pfaffian_vanishes():
    model = ttz.models.torus(3, 4, beta=CRITICAL)
    assert_enumerated(model, ttz.marginals(model, "planar"))


def test_fields_that_cancel_between_tables():
    model, field = ttz.models.grid(3, J="gaussian"), np.array([0.7, -0.7])
    pair = (0, 1), np.outer(-field, [1, 1]) + 0.3 * models.AGREE
    model = ttz.MRF(model.cardinalities, [*model.factors, pair, ((0,), field)], log=True)
    assert_enumerated(model, ttz.marginals(model, "planar"))


@pytest.mark.parametrize("beta", [1, 4])
def test_a_glass_with_many_fronts(beta):
    model = ttz.models.grid(30, 7, J="plus_minus", beta=beta)
    assert_eliminated(model, ttz.marginals(model, "planar"), [-1, -100, -250])


def test_the_default_call_takes_them_on_a_large_glass():
    found = ttz.marginals(ttz.models.torus(24, J="plus_minus"), effort=0.1)
    assert found.result.converged and found.result.details["marginals_from"] == "planar"


def test_a_frozen_glass_is_left_to_other_engines():
    model = ttz.models.grid(8, J="gaussian", beta=30)
    with pytest.raises(ValueError, match="too cold"):
        ttz.marginals(model, "planar")
    engines = {name: load_engine(name) for name in ("planar", "bp")}
    found = find_marginals(model, Scheduler(engines).as_method("both", IntervalOptions), {})
    assert found.result.details["marginals_from"] == "bp" and "too cold" in found.result.details["planar"]["refused"]


@pytest.mark.parametrize("strength", [8.0, 12.0])
def test_the_likely_error_sees_a_missing_bond_between_frozen_spins(strength):
    edges = np.asarray(ttz.models.lattice_edges((4, 4)))
    for rng in map(np.random.default_rng, range(8)):
        couplings = np.where(rng.random(len(edges)) < 0.15, 0.0, strength * rng.choice([-1, 1], len(edges)))
        model = ttz.MRF([2] * 16, models.coupling_factors(edges, couplings), log=True)
        try:
            found = ttz.marginals(model, "planar")
        except ValueError as error:
            assert "too cold" in str(error)
        else:
            error = 30 * found.result.details["marginal_error"]
            assert_eliminated(model, found, np.flatnonzero(couplings == 0), error)


def test_fields_and_dimers_are_refused():
    with pytest.raises(ValueError, match="no marginals where there are fields"):
        ttz.marginals(ttz.models.grid(4).with_evidence({0: 1}), "planar")
    edges = models.lattice("square", 2, 4, periodic=False)
    with pytest.raises(ValueError, match="no marginals of tables over more than two"):
        ttz.marginals(ttz.MRF([2] * len(edges), models.dimer_factors(edges, 0.0 * edges), log=True), "planar")


def test_contradictory_couplings_have_no_probabilities():
    factors = models.coupling_factors([(0, 1), (1, 2), (0, 2)], [np.inf, np.inf, -np.inf])
    with pytest.raises(ValueError, match="Z = 0"):
        ttz.marginals(ttz.MRF([2] * 3, factors, log=True), "planar")


def test_spins_without_any_pair():
    found = ttz.marginals(ttz.MRF([2, 2], [((0,), [3, 3])]), "planar")
    assert found.factors[0].tolist() == found.variables[1].tolist() == [0.5, 0.5]
