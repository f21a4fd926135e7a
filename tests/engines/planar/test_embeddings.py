"""The search for an embedding, against networkx and on lattices with missing edges."""

import networkx
import numpy as np
import pytest

from tests.engines.planar import models
from ttz.core.budget import Budget
from ttz.engines.planar import tuning
from ttz.engines.planar.proof.embedding import Embedding
from ttz.engines.planar.proof.networks import Ising
from ttz.engines.planar.steering.planarity import planar_rotation
from ttz.engines.planar.steering.recognise import part_labels, rotation_of


@pytest.mark.parametrize("compile_from", [np.inf, pytest.param(0, marks=pytest.mark.slow)])
def test_planarity_agrees_with_networkx(compile_from, monkeypatch):
    monkeypatch.setattr(tuning, "COMPILE_FROM", compile_from)
    rng, answers = np.random.default_rng(0), set()
    for _ in range(120):
        count = rng.integers(6, 30)
        edges = models.triangulation(count, rng)[0]
        edges = np.concatenate([edges[rng.random(len(edges)) < rng.uniform(0.5, 1.1)], [rng.permutation(count)[:2]]])
        edges = models.scrambled(np.unique(np.sort(edges), axis=0), rng)
        rotation = planar_rotation(edges)
        answers.add(rotation is None)
        assert (rotation is not None) == networkx.is_planar(networkx.Graph(edges.tolist()))
        assert rotation is None or Embedding(edges, rotation).genus == 0
    assert answers == {True, False}


@pytest.mark.parametrize(
    ("kind", "kept"),
    [("square", 1), ("square", 0.7), ("triangular", 1), ("triangular", 0.5), ("honeycomb", 1), ("honeycomb", 0.85)],
)
@pytest.mark.parametrize("shape", [(6, 8), (14, 14), pytest.param((6, 40), marks=pytest.mark.slow)])
def test_a_torus_is_found_with_edges_missing(kind, kept, shape):
    rng, edges = np.random.default_rng(0), models.lattice(kind, *shape)
    edges = models.scrambled(edges[rng.random(len(edges)) < kept], rng)
    network = Ising(edges, np.ones(len(edges)))
    for part in network.parts(part_labels(network)):
        genus = Embedding(part.ends, rotation_of(part, Budget(), False, tuning.MOST_TESTS)).genus
        assert genus == (not networkx.is_planar(networkx.Graph(part.ends.tolist())))
