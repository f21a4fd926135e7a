"""The second atlas: tori, cubes, dense and irregular models. Builders return (model, truth), as in families.py.

beyond.csv has each row's value and where it comes from.
"""

import itertools
import math

import numpy as np
import scipy.linalg as sl
from scipy.spatial import Delaunay
from scipy.special import logsumexp

import ttz
from benchmarks.atlas.families import CRITICAL, NISHIMORI, NISHIMORI_P, critical_potts, torus


def box(*shape, periodic=True):
    """The edges of a hypercubic lattice, one axis after another, each from a site to the next along that axis."""
    sites, edges = np.arange(math.prod(shape)).reshape(shape), []
    for axis, size in enumerate(shape):
        ends = (
            np.take(part, range(size if periodic else size - 1), axis) for part in (sites, np.roll(sites, -1, axis))
        )
        edges += zip(*(end.ravel().tolist() for end in ends), strict=True)
    return edges


def spins(edges, couplings, fields=0.0):
    """An Ising model, with the temperature already in the numbers."""
    couplings = np.broadcast_to(couplings, len(edges)).tolist()
    return ttz.ising(np.zeros(np.max(edges) + 1) + fields, dict(zip(edges, couplings, strict=True)))


def signs(count, negative, rng):
    return np.where(rng.random(count) < negative, -1.0, 1.0)


# In the plane, with fields or wider factors.


def field_glass(n, beta, seed=0, periodic=False):
    """Couplings +-1, and fields on [-0.3, 0.3]."""
    edges, rng = box(n, n, periodic=periodic), np.random.default_rng(seed)
    return spins(edges, beta * signs(len(edges), 0.5, rng), beta * rng.uniform(-0.3, 0.3, n * n)), None


def weak_fields(n, beta=0.44, seed=0):
    """A ferromagnet near its critical point, with normal fields of size 0.05."""
    return spins(box(n, n, periodic=False), beta, 0.05 * np.random.default_rng(seed).normal(size=n * n)), None


def triangulation(n, beta, seed=0):
    """The Delaunay graph of random points, with couplings and fields uniform on [-1, 1]."""
    rng = np.random.default_rng(seed)
    triangles = Delaunay(rng.random((n, 2))).simplices.tolist()
    edges = sorted({tuple(sorted((corners[k], corners[k - 1]))) for corners in triangles for k in range(3)})
    return spins(edges, beta * rng.uniform(-1, 1, len(edges)), beta * rng.uniform(-1, 1, n)), None


def baxter_wu(n):
    """Three-spin terms on the triangular lattice, at the critical point."""
    table = CRITICAL * (2.0 * np.indices((2, 2, 2)) - 1).prod(axis=0)
    corners = [i * n + j for i in range(n - 1) for j in range(n - 1)]
    return ttz.MRF([2] * n**2, [((v, v + step, v + n + 1), table) for v in corners for step in (1, n)], log=True), None


def planar_code(distance, p=0.15, seed=0, logical=0):
    """One coset of the unrotated surface code under depolarising noise. I, X, Z, Y are 0, 1, 2, 3."""
    places = list(itertools.product(range(2 * distance - 1), repeat=2))
    checks = {place: k for k, place in enumerate(place for place in places if sum(place) % 2)}
    prior, rng, factors = np.array([1 - p] + [p / 3] * 3), np.random.default_rng(seed), []
    for i, j in (place for place in places if place not in checks):
        near = [place for place in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)) if place in checks]
        pauli = rng.choice(4, p=prior) ^ (logical & 1) * (i == 0) ^ (logical & 2) * (j == 0)
        for bit, (row, _) in zip(np.indices([2] * len(near)), near, strict=True):
            pauli = pauli ^ bit * (2 - row % 2)
        factors.append((tuple(checks[place] for place in near), prior[pauli]))
    return ttz.MRF([2] * len(checks), factors), None


# Tori.


def glass_torus(n, beta, negative=0.5, seed=0):
    couplings = beta * signs(2 * n * n, negative, np.random.default_rng(seed))
    return spins(box(n, n), couplings), lambda: four_pfaffians(n, couplings)


def four_pfaffians(n, couplings):
    """The n x n torus without fields, in the order of box(n, n). In float64: about 1e-8 at beta = 2, and no colder."""
    (tails, heads), terms = np.array(box(n, n)).T, []
    city, down = np.array([[0, 1, -1, -1], [-1, 0, 1, -1], [1, -1, 0, 1], [1, 1, -1, 0]]), np.arange(2 * n * n) < n * n
    for twist_down, twist_across in itertools.product((1, -1), repeat=2):
        weights = np.tanh(couplings) * np.where(heads < tails, np.where(down, twist_down, twist_across), 1)
        matrix, sign, log = np.kron(np.eye(n * n), city), -1 if twist_down == twist_across == 1 else 1, 0.0
        matrix[4 * tails + 2 * down, 4 * heads + 2 * down + 1] = weights
        matrix[4 * heads + 2 * down + 1, 4 * tails + 2 * down] = -weights
        for start in range(0, len(matrix), 4 * n):
            row = slice(start, start + 4 * n)
            reduced, basis = sl.hessenberg(matrix[row, row], calc_q=True)
            pivots = np.diag(reduced, 1)[::2]
            sign, log = sign * np.sign(np.linalg.det(basis)) * np.sign(pivots).prod(), log + np.log(abs(pivots)).sum()
            later = row.stop + np.flatnonzero(matrix[row, row.stop :].any(axis=0))
            update = matrix[row][:, later].T @ np.linalg.solve(matrix[row, row], matrix[row][:, later])
            matrix[np.ix_(later, later)] += (update - update.T) / 2
        terms.append((log, sign))
    logs, weights = np.array(terms).T
    total = logsumexp(logs, b=weights / 2, return_sign=True)[0]
    return float(n * n * math.log(2) + math.fsum(np.log(np.cosh(couplings))) + total)


def field_torus(n, beta, seed=0):
    """A ferromagnet with fields on [-0.3, 0.3], which no determinant gives."""
    return spins(box(n, n), beta, beta * np.random.default_rng(seed).uniform(-0.3, 0.3, n * n)), None


def potts_torus(n, q):
    return ttz.MRF([q] * n**2, [(edge, critical_potts(q)) for edge in box(n, n)]), None


# Three dimensions, and random graphs.


def cube(n, beta, seed=None):
    """Periodic. With a seed, the Edwards-Anderson glass with couplings +-1."""
    couplings = 1.0 if seed is None else signs(3 * n**3, 0.5, np.random.default_rng(seed))
    return spins(box(n, n, n), beta * couplings), None


def open_cube(n, beta, seed=0):
    """Couplings and fields uniform on [-1, 1]."""
    edges, rng = box(n, n, n, periodic=False), np.random.default_rng(seed)
    return spins(edges, beta * rng.uniform(-1, 1, len(edges)), beta * rng.uniform(-1, 1, n**3)), None


def regular(n, beta, seed=0):
    """A random graph with three edges at each site, and couplings +-1."""
    rng = np.random.default_rng(seed)
    while True:
        pairs = np.sort(rng.permutation(3 * n).reshape(-1, 2) // 3)
        if (pairs[:, 0] < pairs[:, 1]).all() and len(np.unique(pairs, axis=0)) == len(pairs):
            return spins(list(map(tuple, pairs.tolist())), beta * signs(len(pairs), 0.5, rng)), None


# Dense models.


def sherrington_kirkpatrick(n, beta, seed=0):
    upper = np.triu(np.random.default_rng(seed).normal(size=(n, n)), 1) * beta / math.sqrt(n)
    return ttz.ising(np.zeros(n), upper + upper.T), (lambda: three_parts(upper + upper.T)) if n <= 41 else None


def three_parts(couplings):
    """Z as the trace of three matrices, one for each pair of thirds of the spins. No fields, and not too cold."""
    n = len(couplings)
    parts = np.split(np.arange(n), [(n - 1) // 3 + 1, 2 * ((n - 1) // 3) + 1])
    states = [1.0 - 2 * (np.arange(2 ** len(part))[:, None] >> np.arange(len(part)) & 1) for part in parts]
    states[0] = states[0][: len(states[0]) // 2]

    def between(a, b):
        own = ((states[a] @ couplings[np.ix_(parts[a], parts[a])]) * states[a]).sum(axis=1) / 2
        return np.exp(states[a] @ couplings[np.ix_(parts[a], parts[b])] @ states[b].T + own[:, None])

    return math.log(2 * np.einsum("ij,ji", between(0, 1) @ between(1, 2), between(2, 0)))


def hopfield(n, beta, seed=0):
    """Three stored patterns. Z is a Gaussian integral in three dimensions, which the trapezoid rule gives."""
    patterns = signs(3 * n, 0.5, np.random.default_rng(seed)).reshape(n, 3)

    def truth():
        axis, (kinds, counts) = np.linspace(-1.6, 1.6, 161), np.unique(patterns, axis=0, return_counts=True)
        overlaps = np.stack(np.meshgrid(axis, axis, axis), axis=-1).reshape(-1, 3)
        logs = np.log(2 * np.cosh(beta * overlaps @ kinds.T)) @ counts - n * beta / 2 * (overlaps**2).sum(axis=1)
        return float(logsumexp(logs) + 1.5 * math.log(n * beta / (2 * math.pi) * (axis[1] - axis[0]) ** 2) - 1.5 * beta)

    return ttz.ising(np.zeros(n), beta / n * (patterns @ patterns.T - 3 * np.eye(n))), truth


# Parity checks.


def syndrome(checks, faults, p=0.003, seed=0):
    """The chance that no check fires, when each fault flips two to five. Each parity is a chain of XOR tables."""
    rng = np.random.default_rng(seed)
    flips = [rng.choice(checks, rng.integers(2, 6), replace=False) for _ in range(faults)]
    factors, evidence, count = [((k,), [1 - p, p]) for k in range(faults)], {}, faults
    xor = 1.0 - np.indices((2, 2, 2)).sum(axis=0) % 2
    for check in range(checks):
        last, *others = [k for k in range(faults) if check in flips[k]]
        for fault in others:
            factors.append(((last, fault, count), xor))
            last, count = count, count + 1
        evidence[last] = 0

    def truth():
        chances = np.zeros((2,) * checks)
        chances[(0,) * checks] = 1
        for flipped in flips:
            chances = (1 - p) * chances + p * np.flip(chances, tuple(flipped))
        return math.log(chances[(0,) * checks])

    return ttz.MRF([2] * count, factors, evidence=evidence), truth


BEYOND = {
    "weak fields 96": lambda seed=0: weak_fields(96, seed=seed),
    "field glass 40": lambda seed=0: field_glass(40, 5.0, seed=seed),
    "triangulation 3000": lambda seed=0: triangulation(3000, 1.0, seed=seed),
    "baxter-wu 40": lambda: baxter_wu(40),
    "planar code 21": lambda seed=0: planar_code(21, seed=seed),
    "torus 128": lambda: torus(128, CRITICAL),
    "nishimori torus 32": lambda seed=0: glass_torus(32, NISHIMORI, NISHIMORI_P, seed=seed),
    "glass torus 24": lambda seed=0: glass_torus(24, 2.0, seed=seed),
    "field torus 22": lambda seed=0: field_torus(22, 0.42, seed=seed),
    "field glass torus 22": lambda seed=0: field_glass(22, 2.0, periodic=True, seed=seed),
    "potts3 torus 14": lambda: potts_torus(14, 3),
    "open cube 6": lambda seed=0: open_cube(6, 1 / 1.5, seed=seed),
    "critical cube 8": lambda: cube(8, 0.2216546),
    "glass cube 6": lambda seed=0: cube(6, 1 / 1.1, seed=seed),
    "glass cube 10": lambda seed=0: cube(10, 1 / 1.1, seed=seed),
    "regular 500": lambda seed=0: regular(500, 1.2, seed=seed),
    "sk 39": lambda seed=0: sherrington_kirkpatrick(39, 1.5, seed=seed),
    "sk 200": lambda seed=0: sherrington_kirkpatrick(200, 1.5, seed=seed),
    "hopfield 400": lambda seed=0: hopfield(400, 1.6, seed=seed),
    "syndrome 18": lambda seed=0: syndrome(18, 300, seed=seed),
}
