"""Large Ising models with known answers, for tests and benchmarks."""

import numpy as np
from scipy.spatial import Delaunay

import ttz
from tests.oracles import kac_ward


def zero_field(points, edges, couplings):
    """The model, and its ln Z by Kac-Ward."""
    model = ttz.ising(np.zeros(len(points)), dict(zip(map(tuple, edges.tolist()), couplings, strict=True)))
    return model, kac_ward(points, edges, couplings)


def glass(side, temperature, seed=0, keep=1.0):
    """A square grid with couplings uniform on [-1, 1], each bond kept with probability ``keep``."""
    rng, edges = np.random.default_rng(seed), ttz.models.lattice_edges((side, side))
    edges = edges[rng.random(len(edges)) < keep]
    points = np.stack(np.divmod(np.arange(side * side), side), axis=1)
    return zero_field(points, edges, rng.uniform(-1, 1, len(edges)) / temperature)


def triangulation(count, seed=0):
    """The Delaunay triangulation of random points, with couplings uniform on [-1, 1]."""
    rng = np.random.default_rng(seed)
    points = rng.random((count, 2))
    corners = Delaunay(points).simplices
    edges = np.unique(np.sort(np.r_[corners[:, :2], corners[:, 1:], corners[:, ::2]], axis=1), axis=0)
    return zero_field(points, edges, rng.uniform(-1, 1, len(edges)))


def relabelled(model, seed=0):
    """The same model with its variables renumbered and its factors shuffled."""
    rng = np.random.default_rng(seed)
    new = rng.permutation(model.n_variables)
    factors = [(tuple(new[list(model.factors[k][0])]), model.factors[k][1]) for k in rng.permutation(model.n_factors)]
    return ttz.MRF(model.cardinalities[np.argsort(new)], factors, log=model.log)
