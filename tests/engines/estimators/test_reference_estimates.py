"""Every estimator against the stored reference values, which have ten decimals."""

import json
from pathlib import Path

import numpy as np
import pytest

import ttz
from ttz.engines.estimators.moments.layers import layer_moments
from ttz.graph.proof.factor_graph import FactorGraph

CASES = json.loads((Path(__file__).parents[2] / "reference" / "meanfield_cases.json").read_text())["cases"]


def cases_with(key):
    return pytest.mark.parametrize("case", [case for case in CASES if key in case], ids=lambda case: case["name"])


def build(case):
    if case["domain"] == "tables":
        return ttz.MRF(case["sizes"], [(f["vars"], -np.array(f["energy"])) for f in case["factors"]], log=True)
    values = ttz.RealRange(*case["interval"]) if "interval" in case else case.get("values", ttz.REAL_LINE)
    terms = {tuple(term["vars"]): term["coef"] for term in case["terms"]}
    return ttz.SpinModel(case["h"], case["J"], lam=case["lambda"], values=values, terms=terms)


def close(expected):
    return pytest.approx(expected, abs=1e-7, rel=0)


@cases_with("mu")
def test_moment_estimates(case):
    result = ttz.partition_function(build(case), "sum_all")
    assert result.log_z == close(case["sum_everything"])
    assert (result.details["energy_mean"], result.details["energy_variance"]) == close((case["mu"], case["sigma2"]))
    assert ttz.partition_function(build(case), "taylor").log_z == close(case["taylor_at_mu"])


@cases_with("n_vicinity")
def test_n_vicinity(case):
    model, expected = build(case), case["n_vicinity"]
    reference = expected["reference_indices"]
    tables = model if isinstance(model, ttz.MRF) else model.to_mrf()
    layers = layer_moments(FactorGraph.from_model(tables), np.array(reference))
    assert layers.means == close(expected["layer_mean"])
    assert layers.variances == close(expected["layer_variance"])
    plain = ttz.partition_function(model, "n_vicinity", reference=reference, truncate=False)
    assert plain.log_z == close(expected["log_z_plain"])
    searched = ttz.partition_function(model, "n_vicinity")
    assert searched.details["reference_energy"] == close(expected["reference_energy"])
    assert searched.log_z == close(expected["log_z_truncated"])


@cases_with("naive_mf")
def test_mean_field(case):
    model, expected = build(case), case["naive_mf"]
    result = ttz.partition_function(model, "mean_field")
    assert result.converged and result.log_z == close(expected["log_z"])
    assert result.lower == (-np.inf if case["domain"] == "interval" else result.log_z)
    if "m" in expected:
        found = ttz.susceptibility(model, "mean_field")
        assert found.means == close(expected["m"])
    if "susp_chi_diagonal" in expected:
        assert found.chi.diagonal() == close(expected["susp_chi_diagonal"])


@cases_with("tap")
def test_tap(case):
    result = ttz.partition_function(build(case), "tap")
    assert result.converged and result.log_z == close(case["tap"]["log_z"])
    if case.get("values") == [-1, 1]:
        found = ttz.marginals(build(case), "tap").variables
        assert [found[i][1] - found[i][0] for i in range(len(case["h"]))] == close(case["tap"]["m"])


@cases_with("adaptive_tap")
def test_adaptive_tap(case):
    result, expected = ttz.partition_function(build(case), "adaptive_tap"), case["adaptive_tap"]
    assert result.converged and result.log_z == close(expected["log_z"])
    found = ttz.susceptibility(build(case), "adaptive_tap")
    assert found.means == close(expected["m"])
    assert found.variances == close(expected["s"])
    assert found.reaction == close(expected["Lambda"])
    assert found.chi == close(np.linalg.inv(np.diag(found.reaction + 1 / found.variances) - case["J"]))


@cases_with("isusp")
@pytest.mark.parametrize("as_tables", [False, True])
def test_terms_of_three_spins(case, as_tables):
    model, expected = build(case).to_mrf() if as_tables else build(case), case["isusp"]
    result = ttz.partition_function(model, "adaptive_tap")
    assert result.log_z == close(expected["log_z_corrected"])
    assert result.details["log_z_plug_in"] == close(expected["log_z_plug_in"])
    found = ttz.susceptibility(model, "adaptive_tap")
    assert found.means == close(expected["m"])
    assert found.reaction == close(expected["Lambda"])
    tap = ttz.partition_function(model, "tap")
    assert tap.details["log_z_at_naive"] == close(case["naive_mf"]["log_z_second_order"])
    assert tap.log_z == pytest.approx(case["exact"]["log_z"], abs=0.01)


@pytest.mark.parametrize("case", [case for case in CASES if case["domain"] != "interval"], ids=lambda c: c["name"])
@pytest.mark.parametrize("method", ["auto", "exact"])
def test_certified_methods_take_spin_models(case, method):
    result = ttz.partition_function(build(case), method)
    assert result.converged and result.log_z == close(case["exact"]["log_z"])
