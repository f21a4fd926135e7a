"""A step past the limits is refused or left out before it starts, and a run cut short does not claim to settle."""

import tracemalloc

import numpy as np
import pytest

import ttz
from ttz.engines.estimators.proof import mean_field
from ttz.models import grid, potts, sherrington_kirkpatrick


@pytest.fixture(scope="module")
def wide():
    return ttz.MRF([2] * 20, [(range(20), np.random.default_rng(0).random([2] * 20))], log=True)


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", ["sum_all", "taylor", "n_vicinity", "tap", "adaptive_tap"])
@pytest.mark.parametrize("limit, value", [("effort", 1e-4), ("memory_limit", 1e6)])
def test_an_expansion_past_the_limits_is_refused_before_it_is_made(wide, method, limit, value):
    def call():
        with pytest.raises(ttz.BudgetError, match=f"'{method}'.*Raise {limit}"):
            ttz.partition_function(wide, method, **{limit: value})

    assert peak_bytes(call) < 2 * wide.groups[0].tables.nbytes


@pytest.mark.parametrize("method", ["mean_field", "ais"])
def test_a_wide_table_is_swept_where_it_lies(wide, method):
    found, table = [], wide.groups[0].tables
    ttz.partition_function(grid(2), method)  # loads compiled code, if the method has any
    assert peak_bytes(lambda: found.append(ttz.partition_function(wide, method, effort=0.004))) < 2 * table.nbytes
    assert found[0].log_z == pytest.approx(np.log(np.exp(table).sum()), abs=0.3)


def test_the_bethe_value_is_the_same_in_slabs(monkeypatch):
    model = potts(3, J="uniform", h="uniform")
    whole = ttz.marginals(model, "bp")
    monkeypatch.setattr(mean_field, "_SLAB_ENTRIES", 2)
    cut = ttz.marginals(model, "bp")
    assert cut.result.log_z == pytest.approx(whole.result.log_z) and cut.factors[-1] == pytest.approx(whole.factors[-1])


@pytest.mark.parametrize("method", ["mean_field", "tap", "adaptive_tap"])
@pytest.mark.parametrize("effort", np.geomspace(1e-6, 1e-3, 7))
def test_the_symmetric_point_of_a_ferromagnet_is_not_called_converged(method, effort):
    result = ttz.partition_function(grid(8), method, effort=effort)
    assert not result.converged or result.log_z > 112


def test_chi_past_the_budget_is_refused():
    with pytest.raises(ttz.BudgetError, match=r"matrix chi.*Raise effort"):
        ttz.susceptibility(grid(60), "mean_field", effort=1e-3)


def test_a_given_reference_needs_no_budget():
    result = ttz.partition_function(sherrington_kirkpatrick(6), "n_vicinity", reference=[0] * 6, effort=1e-9)
    assert result.converged


@pytest.mark.parametrize("method", ["mean_field", "n_vicinity", "bp", "tap"])
def test_huge_log_weights_get_an_answer_at_every_small_effort(method):
    rng = np.random.default_rng(0)
    edges = ttz.models.lattice_edges((3, 3))
    model = ttz.MRF([2] * 9, [(edge, 1e30 * rng.uniform(-1, 1, (2, 2))) for edge in edges], log=True)
    for effort in [3.6e-5, *np.geomspace(1e-6, 3e-4, 22)]:
        assert np.isfinite(ttz.partition_function(model, method, effort=effort).log_z)


def test_a_sampler_that_does_not_fit_is_refused(monkeypatch):
    monkeypatch.setattr("ttz.core.budget.GRACE_BYTES", 0.0)
    model = ttz.MRF([2] * 10, [(range(10), np.random.default_rng(k).uniform(1, 2, [2] * 10)) for k in range(300)])
    with pytest.raises(ttz.BudgetError, match=r"arranging the tables.*Raise memory_limit"):
        ttz.partition_function(model, "ais", memory_limit=1e6)
