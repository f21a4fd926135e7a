"""The compiled loops give the answers of the NumPy code, on every kind of layout."""

import math

import networkx as nx
import numpy as np
import pytest

import ttz
from tests.oracles import true_log_z
from tests.random_models import random_model
from ttz.core.budget import Budget
from ttz.engines.transfer.method import METHOD
from ttz.engines.transfer.sweep import loops
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models import cylinder, grid, honeycomb, potts

pytestmark = pytest.mark.slow

GLASS = {"J": "uniform", "h": "uniform"}
MODELS = {
    "glass": lambda: grid(14, 15, **GLASS),
    "cold": lambda: grid(14, beta=6, **GLASS),
    "uniform": lambda: grid(16, beta=0.42, h=0.01),
    "evidence": lambda: grid(14, **GLASS).with_evidence(dict.fromkeys(range(3, 196, 7), 1)),
    "cylinder": lambda: cylinder(9, 12, beta=0.5, **GLASS),
    "honeycomb": lambda: honeycomb(7, **GLASS),
    "potts": lambda: potts(9, states=3, beta=0.9),
    "hard cores": lambda: ttz.models.pairwise(ttz.models.lattice_edges((14, 14)), [[1, 1], [1, 0]]),
    "random graph": lambda: ttz.ising(np.full(60, 0.2), dict.fromkeys(nx.random_regular_graph(3, 60, 0).edges, -0.5)),
}


def beliefs(model, repeats, **options):
    budget = Budget()
    budget.repeats = repeats
    return METHOD.marginals(FactorGraph.from_model(model), METHOD.parse({"certify": False, **options}), budget)


@pytest.mark.parametrize("options", [{"eps": 1e-5}, {"eps": 1e-2}, {"eps": 1e-5, "max_rank": 3}], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_they_are_as_accurate(name, options):
    model = MODELS[name]()
    truth = ttz.marginals(model, "exact")
    variables = np.concatenate([own if v not in model.evidence else [1.0] for v, own in enumerate(truth.variables)])
    plain, compiled = (beliefs(model, repeats, **options) for repeats in (1, 10**9))
    (value, marginal), (own_value, own_marginal) = (
        (abs(found.estimate.log_z - truth.result.log_z), np.abs(found.variables - variables).max())
        for found in (plain, compiled)
    )
    assert own_value <= 10 * max(value, options["eps"] ** 2) and own_marginal <= 3 * max(marginal, options["eps"])


@pytest.mark.parametrize("seed", range(60))
def test_small_models_with_zeros_and_wide_tables(seed):
    model = random_model(np.random.default_rng(seed))[0]
    plain, found, truth = beliefs(model, 1, eps=1e-5), beliefs(model, 10**9, eps=1e-5), float(true_log_z(model))
    assert found.estimate.log_z == pytest.approx(truth, abs=1e-4)
    assert truth == -math.inf or found.variables == pytest.approx(plain.variables, abs=1e-3)


def test_only_a_long_batch_takes_them(monkeypatch):
    model, calls, original = grid(24, **GLASS), [], loops.rounded_product
    monkeypatch.setattr(loops, "rounded_product", lambda *given: calls.append(1) or original(*given))
    plan = ttz.prepare(model, "tt", certify=False, tol=1e-2, threads=1)
    expected = plan.log_z([group.tables for group in model.groups]).log_z
    assert not calls
    found = plan.log_z([np.broadcast_to(group.tables, (120, *group.tables.shape)) for group in model.groups])
    assert calls and found.log_z == pytest.approx(expected, abs=1e-2)
