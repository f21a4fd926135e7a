"""Small random models in the plane and on the torus, and their ln Z by enumeration."""

import itertools

import numpy as np
from scipy.spatial import Delaunay

import ttz

LATTICES = ("square", "triangular", "honeycomb")
AGREE = np.array([[1.0, -1.0], [-1.0, 1.0]])


def lattice(kind, rows, cols, periodic=True):
    """The edges, each once. A periodic honeycomb needs even sides."""
    edges = set()
    for i, j in itertools.product(range(rows), range(cols)):
        steps = [(0, 1)] + [(1, 0)] * (kind != "honeycomb" or (i + j) % 2 == 0) + [(1, 1)] * (kind == "triangular")
        for a, b in ((i + di, j + dj) for di, dj in steps):
            if periodic or (a < rows and b < cols):
                edges.add(tuple(sorted((i * cols + j, a % rows * cols + b % cols))))
    return np.array(sorted(edge for edge in edges if edge[0] != edge[1]))


def triangulation(count, rng):
    """The edges of a Delaunay graph, and the vertices of its outer face."""
    mesh = Delaunay(rng.random((count, 2)))
    edges = np.concatenate([mesh.simplices[:, [k, k - 1]] for k in range(3)])
    return np.unique(np.sort(edges), axis=0), np.unique(mesh.convex_hull)


def scrambled(edges, rng):
    """The same graph, renumbered without gaps, with its edges in another order and direction."""
    edges = np.unique(edges, return_inverse=True)[1].reshape(-1, 2)
    return rng.permuted(rng.permutation(rng.permutation(edges.max() + 1)[edges]), axis=1)


def disguised(count, factors, rng):
    """A model of log tables over binary variables, renumbered, with states relabelled and each table rescaled."""
    new, flipped, changed = rng.permutation(count), rng.random(count) < 0.5, []
    for scope, table in factors:
        table = np.flip(table, [axis for axis, v in enumerate(scope) if flipped[v]]) + rng.normal()
        axes = rng.permutation(len(scope))
        changed.append((tuple(new[np.array(scope)[axes]].tolist()), table.transpose(axes)))
    return ttz.MRF([2] * count, [changed[k] for k in rng.permutation(len(changed))], log=True)


def coupling_factors(edges, couplings):
    """An infinite coupling is a table with zeros."""
    tables = [j * AGREE if np.isfinite(j) else np.minimum(j * AGREE, 0) for j in couplings]
    return list(zip(map(tuple, edges), tables, strict=True))


def couplings(count, rng):
    """Warm or cold, with some that are zero, huge or infinite."""
    values = rng.choice([0.3, 1.0, 5.0, 30.0]) * (rng.normal(size=count) if rng.random() < 0.5 else 1.0)
    special = rng.choice([0.0, 1e-200, 80.0, 80.0, np.inf], count)
    return np.where(rng.random(count) < rng.choice([0, 0.15]), special, values) * rng.choice([-1, 1], count)


def planar_ising(rng):
    """A diluted triangulation or a wheel, often with bridges, several components, and fields on the outer face."""
    count = int(rng.integers(4, 14))
    edges, outer = triangulation(count, rng)
    if rng.random() < 0.1:
        outer = np.arange(1, count)
        edges = np.array([(0, v) for v in outer] + [(v, v % (count - 1) + 1) for v in outer])
    edges = edges[rng.random(len(edges)) < rng.uniform(0.3, 1.3)]
    edges = np.concatenate([edges, edges[rng.random(len(edges)) < 0.1]])
    factors = coupling_factors(edges, couplings(len(edges), rng))
    factors += [((v,), rng.normal() * AGREE[0]) for v in outer[rng.random(len(outer)) < rng.choice([0, 0.5, 1])]]
    return disguised(count, factors, rng)


def toroidal_ising(rng):
    """A diluted lattice, at times with a pendant triangle or a separate one."""
    kind = rng.choice(LATTICES)
    rows, cols = (4, 4) if kind == "honeycomb" else rng.choice([(3, 3), (3, 4), (3, 5), (4, 4)])
    edges, count = lattice(kind, rows, cols), int(rows * cols)
    edges = edges[rng.random(len(edges)) < rng.uniform(0.7, 1.2)]
    if count <= 12 and rng.random() < 0.4:
        extra = [(count, count + 1), (count + 1, count + 2), (count, count + 2), (0, count)]
        edges, count = np.concatenate([edges, extra[: rng.integers(3, 5)]]), count + 3
    return disguised(count, coupling_factors(edges, couplings(len(edges), rng)), rng)


def dimer_factors(edges, log_weights):
    """A variable for each edge. ``log_weights`` has a number for each end of it."""
    factors = []
    for vertex in np.unique(edges):
        scope, end = np.nonzero(edges == vertex)
        table = np.full((2,) * len(scope), -np.inf)
        table[tuple(np.eye(len(scope), dtype=int))] = log_weights[scope, end]
        factors.append((tuple(scope), table))
    return factors


def planar_dimers(rng):
    """With doubled edges, weights of zero, and weights in tables of their own."""
    edges = triangulation(int(rng.choice([4, 6, 6, 7, 8, 8])), rng)[0]
    edges = rng.permutation(np.concatenate([edges, edges[:2]]))[: rng.integers(6, 16)]
    logs = np.where(rng.random(edges.shape) < 0.03, -np.inf, rng.choice([0, 1, 30]) * rng.normal(size=edges.shape))
    singles = [((k,), rng.normal(size=2)) for k in range(len(edges)) if rng.random() < 0.2]
    return disguised(len(edges), dimer_factors(edges, logs) + singles, rng)


def nearly(model, rng):
    """The model with its tables disturbed, by anything from a rounding to a tenth."""
    size = 10.0 ** rng.uniform(-16, -1)
    factors = [(scope, table + size * rng.normal(size=table.shape)) for scope, table in model.factors]
    return ttz.MRF(model.cardinalities, factors, log=True)


def enumerated(model):
    """ln Z of a model of log tables over binary variables, and a bound on its error."""
    logs, sizes = np.zeros((2,) * model.n_variables), 1.0
    for scope, table in model.factors:
        shape = [2 if v in scope else 1 for v in range(model.n_variables)]
        logs += table.transpose(np.argsort(scope)).reshape(shape)
        sizes += np.abs(table[np.isfinite(table)]).max(initial=0)
    top = logs.max()
    return top + np.log(np.exp(logs - top).sum()) if top > -np.inf else top, 4e-15 * sizes
