"""The envelope's steering and the gauges that serve it, on smaller members of the families that it is for."""

import math

import numpy as np
import pytest

import ttz
from benchmarks.atlas import beyond
from benchmarks.atlas.rows import shuffled
from tests.oracles import true_log_z
from tests.random_models import random_model
from ttz.core.budget import Budget
from ttz.engines.transfer import tuning
from ttz.engines.transfer.certificates.envelope import EnvelopeGuide, group_images
from ttz.engines.transfer.context import lay_out
from ttz.engines.transfer.gauge.block_balance import block_balanced
from ttz.engines.transfer.gauge.probes import run_probe
from ttz.engines.transfer.gauge.weights import plain_matrices
from ttz.engines.transfer.options import TTOptions
from ttz.engines.transfer.proof.envelope import grams_of
from ttz.graph.proof.factor_graph import FactorGraph


def actions(result):
    return [step["action"] for step in result.details["steps"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [beyond.weak_fields(14)[0], beyond.triangulation(150, 1.0)[0], beyond.planar_code(7)[0]],
    ids=["weak fields", "triangulation", "planar code"],
)
def test_the_envelope_proves_disordered_models(model):
    result = ttz.partition_function(shuffled(model), "tt", certificate="envelope", tol=1e-4)
    exact = ttz.partition_function(model, "exact")
    assert result.converged and result.details["certificate"] == "envelope"
    assert result.lower <= exact.lower and exact.upper <= result.upper + 1e-9


@pytest.mark.parametrize(("depth", "classes"), [(1, 1), (2, 2), (3, 3)])
def test_intervals_hold_with_deep_slabs_and_few_classes(monkeypatch, depth, classes):
    monkeypatch.setattr(EnvelopeGuide, "_depth", lambda *_: depth)
    monkeypatch.setattr(tuning, "ENVELOPE_CLASSES", classes)
    for seed in range(8):
        model = random_model(np.random.default_rng(seed))[0]
        result = ttz.partition_function(model, "tt", certificate="envelope", max_rank=4)
        assert result.lower <= true_log_z(model) <= result.upper


def test_multiples_of_one_image_share_a_class():
    rng = np.random.default_rng(0)
    kinds = np.tile([0, 1, 2], 4)
    images = rng.random((3, 2, 2))[kinds] * rng.uniform(0.1, 9, (12, 1, 1))
    classes, weights = group_images(images, np.ones((2, 2)), 3)
    assert np.array_equal(classes[:, None] == classes, kinds[:, None] == kinds)
    shapes = images / weights[:, None, None] ** 2
    assert np.allclose(shapes, shapes[kinds]) and np.allclose(np.bincount(classes, weights**2), 1)


def test_balancing_the_blocks_takes_back_a_bad_gauge():
    graph, budget = FactorGraph.from_model(beyond.field_glass(9, 0.7)[0]), Budget()
    context = lay_out(graph, TTOptions(), 1e-6, budget)
    good, states = plain_matrices(graph, context.layout, budget, "even"), context.layout.cells.shapes[:, 2]
    bad = good.in_gauge(np.exp(-5 * np.random.default_rng(0).random(states[states > 1].sum())))
    found = run_probe(context, context.gauged(context.layout, bad, "balanced"), math.inf)

    def log2_norms(matrices):
        return sum(grams_of(block)[1] for block in matrices.blocks(forward=True))

    assert log2_norms(bad.in_gauge(block_balanced(found, budget))) < log2_norms(good) + 1 < log2_norms(bad) - 10


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        lambda: beyond.weak_fields(72),
        lambda: beyond.triangulation(1200, 1.0),
        lambda: beyond.planar_code(15),
        lambda: beyond.field_glass(30, 5.0),
    ],
)
def test_the_default_call_proves_wide_disordered_lattices(build):
    assert ttz.partition_function(shuffled(build()[0]), "tt", tol=1e-3).converged


@pytest.mark.slow
def test_answers_come_back_through_added_walls():
    model = beyond.field_glass(18, 8.0)[0]
    truth, found = ttz.marginals(model, "exact"), ttz.marginals(model, "tt")
    assert "add the domain walls" in actions(found.result)
    assert np.allclose(found.variables, truth.variables, atol=1e-5)
    draws = ttz.sample(model, 200, "tt", rng=0)
    assert np.abs(draws.states.mean(axis=0) - np.array(truth.variables)[:, 1]).max() < 0.2


@pytest.mark.parametrize("certify", [True, False])
def test_added_walls_can_prove_that_no_state_is_allowed(certify):
    """The hard bonds round one face contradict each other. Pruning sees that only on the differences."""
    rng, equal = np.random.default_rng(6), np.where(np.eye(2), 0, -np.inf)
    bonds = {tuple(e): 8 * rng.normal() * (2 * np.eye(2) - 1) for e in ttz.models.lattice_edges((6, 6)).tolist()}
    bonds |= {(14, 15): equal, (14, 20): equal, (15, 21): equal, (20, 21): equal[::-1]}
    model = ttz.MRF([2] * 36, [*bonds.items(), *(((v,), rng.normal(size=2)) for v in range(36))], log=True)
    result = ttz.partition_function(model, "tt", certify=certify, effort=0.03)
    assert result.lower == result.log_z == result.upper == -math.inf
    assert not math.isnan(result.details["log_theorem_bound"])


@pytest.mark.slow
def test_a_surface_code_gives_marginals_and_samples():
    model = beyond.planar_code(7)[0]
    truth = np.array(ttz.marginals(model, "exact").variables)
    assert np.allclose(ttz.marginals(model, "tt").variables, truth, atol=1e-5)
    assert np.abs(ttz.sample(model, 400, "tt", rng=0).states.mean(axis=0) - truth[:, 1]).max() < 0.15
