"""Families of models that people really solve, each with ln Z from a formula that shares no code with ttz.

A builder returns (model, truth), where truth is a function of no arguments, or None if no formula is known.
"""

import itertools
import math

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu
from scipy.special import logsumexp

import ttz

CRITICAL = math.log(1 + math.sqrt(2)) / 2
NISHIMORI_P = 0.1092
NISHIMORI = math.log((1 - NISHIMORI_P) / NISHIMORI_P) / 2

# Lattices: edges, and each site's place in the plane.


def square(rows, cols=None):
    cols = cols or rows
    sites = list(itertools.product(range(rows), range(cols)))
    pairs = [((i, j), (a, b)) for i, j in sites for a, b in ((i, j + 1), (i + 1, j)) if a < rows and b < cols]
    return [(i * cols + j, a * cols + b) for (i, j), (a, b) in pairs], np.array(sites, float)


def triangular(n):
    edges, points = square(n)
    return edges + [(i * n + j, (i + 1) * n + j + 1) for i in range(n - 1) for j in range(n - 1)], points


def honeycomb(rows, cols):
    edges, points = square(rows, cols)
    return [(a, b) for a, b in edges if b == a + 1 or points[a].sum() % 2 == 0], points


def kagome(n):
    edges, points = triangular(n)
    keep = ~(points % 2 == 1).all(axis=1)
    number = np.cumsum(keep) - 1
    return [(int(number[a]), int(number[b])) for a, b in edges if keep[a] and keep[b]], points[keep]


def cylinder(length, around):
    """Drawn as a ring, so that no edges cross."""
    edges, points = square(length, around)
    z = (around + points[:, 0]) * np.exp(2j * np.pi * points[:, 1] / around)
    return edges + [(i * around, (i + 1) * around - 1) for i in range(length)], np.column_stack([z.real, z.imag])


# Ising models.


def _ising(edges, couplings):
    return ttz.ising(np.zeros(np.max(edges) + 1), dict(zip(edges, map(float, couplings), strict=True)))


def planar(lattice, coupling):
    edges, points = lattice
    couplings = np.full(len(edges), coupling)
    return _ising(edges, couplings), lambda: kac_ward(edges, points, couplings)


def glass(n, beta, negative=None, seed=0):
    """Couplings +-1, a share ``negative`` of them -1; or, without that share, standard normal ones."""
    edges, rng = square(n)[0], np.random.default_rng(seed)
    draws = rng.normal(size=len(edges)) if negative is None else np.where(rng.random(len(edges)) < negative, -1.0, 1.0)
    return _ising(edges, beta * draws), lambda: free_fermions(n, beta * draws)


def torus(n, beta):
    edges = [(i * n + j, a % n * n + b % n) for i in range(n) for j in range(n) for a, b in ((i, j + 1), (i + 1, j))]
    return _ising(edges, [beta] * len(edges)), lambda: kaufman(n, beta)


def kac_ward(edges, points, couplings):
    """In float64, so it fails on cold glasses: by 659 on 48 x 48 at T = 0.1. Use free_fermions there."""
    arcs = np.array(edges + [(b, a) for a, b in edges])
    weight, step = np.tanh(np.tile(couplings, 2)), (points[arcs[:, 1]] - points[arcs[:, 0]]) @ [1, 1j]
    leaving = [[] for _ in points]
    for k, (a, _) in enumerate(arcs):
        leaving[a].append(k)
    e, f = np.array([(k, g) for k, (a, b) in enumerate(arcs) for g in leaving[b] if arcs[g, 1] != a]).T
    walk = sp.csc_matrix((weight[e] * np.exp(0.5j * np.angle(step[f] / step[e])), (e, f)), shape=(len(arcs),) * 2)
    pivots = splu(sp.identity(len(arcs), format="csc") - walk).U.diagonal()
    return len(points) * math.log(2) + math.fsum(np.log(np.cosh(couplings))) + math.fsum(np.log(abs(pivots))) / 2


def free_fermions(n, couplings, bits=None):
    """The open n x n lattice at any temperature, in ball arithmetic. Needs python-flint."""
    from flint import arb, arb_mat, ctx

    ctx.prec = bits or int(300 + 10 * n + 6 * n * np.abs(couplings).max())
    coupling = {edge: arb(float(j)) for edge, j in zip(square(n)[0], couplings, strict=True)}
    frame, log_scale = np.array([[arb(int(p // 2 == j)) for j in range(n)] for p in range(2 * n)]), arb(0)

    def boost(p, c, s):
        frame[p], frame[p + 1] = frame[p] * c + frame[p + 1] * s, frame[p] * s + frame[p + 1] * c

    for v in range(n * n):
        for j in range(n - 1) if v % n == 0 else ():
            s, c = (2 * coupling[v + j, v + j + 1]).sinh_cosh()
            boost(2 * j + 1, c, s)
        if v + n < n * n:
            s, c = (2 * coupling[v, v + n]).sinh_cosh()
            boost(2 * (v % n), c / s, 1 / s)
            log_scale += abs(2 * s).log()
    log_z = (abs(arb_mat(((frame[0::2] + frame[1::2]) / 2).tolist()).det()).log() + log_scale) / 2 + n * arb(2).log()
    return float(log_z) if log_z.rad() < 1e-15 else free_fermions(n, couplings, 2 * ctx.prec)


def kaufman(n, beta):
    gamma = np.arccosh(np.maximum(1, np.cosh(2 * beta) / np.tanh(2 * beta) - np.cos(np.pi * np.arange(2 * n) / n)))
    gamma[0] = 2 * beta + np.log(np.tanh(beta))
    terms = [2 * f(n * gamma[start::2] / 2) for start in (0, 1) for f in (np.cosh, np.sinh)]
    total = logsumexp([np.log(abs(t) + 1e-300).sum() for t in terms], b=[np.sign(t).prod() for t in terms])
    return float(total - np.log(2) + n**2 / 2 * np.log(2 * np.sinh(2 * beta)))


def random_fields(n, beta, seed=0):
    """A ferromagnet with J = 1 and fields in tenths on [-1, 1]. Cold, it breaks into large domains."""
    fields = np.random.default_rng(seed).integers(-10, 11, n * n) / 10
    return ttz.ising(fields, dict.fromkeys(square(n)[0], 1.0), beta=beta), None


# One table on every edge of the square lattice.

HARD_SQUARE = np.array([[1.0, 1.0], [1.0, 0.0]])
THREE_COLOURS = 1 - np.eye(3)


def critical_potts(q):
    return 1 + math.sqrt(q) * np.eye(q)


def clock(q, temperature):
    angle = 2 * np.pi * np.arange(q) / q
    return np.exp(np.cos(angle[:, None] - angle) / temperature)


def pairs(n, table):
    return ttz.MRF([len(table)] * n**2, [(edge, table) for edge in square(n)[0]]), None


def segmentation(n, labels, smooth=1.2, noise=0.6, seed=0):
    """A Potts field over a noisy picture of blobs, with weaker links across strong contrasts."""
    from scipy.ndimage import gaussian_filter

    rng, edges = np.random.default_rng(seed), square(n)[0]
    blobs = gaussian_filter(rng.normal(size=(n, n)), 4).ravel()
    seen = blobs.argsort().argsort() * labels // n**2 + noise * rng.normal(size=n**2)
    factors = [((v,), -((seen[v] - np.arange(labels)) ** 2) / (2 * noise**2)) for v in range(n**2)]
    factors += [
        ((a, b), smooth * (1 + math.exp(-((seen[a] - seen[b]) ** 2) / 2)) / 2 * np.eye(labels)) for a, b in edges
    ]
    return ttz.MRF([labels] * n**2, factors, log=True), None


# Variables on the edges, and a constraint at each vertex.


def dimers(n):
    """Domino tilings of an n x n board, n even, by Kasteleyn's product."""
    edges, touching = square(n)[0], [[] for _ in range(n**2)]
    for k, (a, b) in enumerate(edges):
        touching[a].append(k)
        touching[b].append(k)
    factors = [(tuple(scope), 1.0 * (np.indices([2] * len(scope)).sum(axis=0) == 1)) for scope in touching]
    waves = 4 * np.cos(np.pi * np.arange(1, n // 2 + 1) / (n + 1)) ** 2
    return ttz.MRF([2] * len(edges), factors), lambda: math.fsum(np.log(waves[:, None] + waves).ravel())


def ice(n):
    """Square ice with domain-wall boundaries. Z counts the n x n alternating sign matrices (OEIS A005130)."""
    left, right, top, bottom = np.indices([2] * 4)
    rule, across = 1.0 * (left + top == right + bottom), np.arange(n * (n + 1)).reshape(n, n + 1)
    down = across.size + np.arange(n * (n + 1)).reshape(n + 1, n)
    factors = [((across[i, j], across[i, j + 1], down[i, j], down[i + 1, j]), rule) for i in range(n) for j in range(n)]
    sides = ((across[:, 0], 1), (across[:, n], 0), (down[0], 0), (down[n], 1))
    model = ttz.MRF([2] * (2 * across.size), factors, evidence={int(v): s for side, s in sides for v in side})
    return model, lambda: math.fsum(math.lgamma(3 * k + 2) - math.lgamma(n + k + 1) for k in range(n))


def surface_code(distance, p=0.1, seed=0, logical=0):
    """Z is the probability of one coset of the rotated code under depolarising noise. I, X, Z, Y are 0, 1, 2, 3."""
    d, touching, count = distance, [[] for _ in range(distance**2)], 0
    for i, j in itertools.product(range(-1, d), repeat=2):
        pauli = 1 + (i + j) % 2
        qubits = [a * d + b for a in (i, i + 1) for b in (j, j + 1) if 0 <= a < d and 0 <= b < d]
        if len(qubits) == 4 or (len(qubits) == 2 and (i in (-1, d - 1)) == (pauli == 1)):
            for qubit in qubits:
                touching[qubit].append((count, pauli))
            count += 1
    prior, place, factors = np.array([1 - p] + [p / 3] * 3), np.arange(d * d), []
    error = np.random.default_rng(seed).choice(4, d * d, p=prior)
    error ^= (logical & 1) * (place % d == 0) ^ (logical & 2) * (place < d)
    for pauli, checks in zip(error, touching, strict=True):
        for bit, (_, kind) in zip(np.indices([2] * len(checks)), checks, strict=True):
            pauli = pauli ^ (bit * kind)
        factors.append((tuple(check for check, _ in checks), prior[pauli]))
    return ttz.MRF([2] * count, factors), None


ATLAS = {
    "critical 128": lambda: planar(square(128), CRITICAL),
    "ordered 96": lambda: planar(square(96), 0.5),
    "honeycomb": lambda: planar(honeycomb(40, 64), math.log(2 + 3**0.5) / 2),
    "kagome": lambda: planar(kagome(48), math.log(3 + 2 * 3**0.5) / 4),
    "frustrated triangles": lambda: planar(triangular(40), -1.0),
    "cylinder 32": lambda: planar(cylinder(32, 32), CRITICAL),
    "torus 24": lambda: torus(24, 0.44),
    "nishimori 48": lambda seed=0: glass(48, NISHIMORI, NISHIMORI_P, seed=seed),
    "nishimori 96": lambda seed=0: glass(96, NISHIMORI, NISHIMORI_P, seed=seed),
    "glass T=0.3": lambda seed=0: glass(48, 1 / 0.3, 0.5, seed=seed),
    "gaussian T=0.2": lambda seed=0: glass(48, 5.0, seed=seed),
    "random fields 80": lambda seed=0: random_fields(80, 10.0, seed=seed),
    "glass T=0.1": lambda seed=0: glass(48, 10.0, 0.5, seed=seed),
    "potts3 48": lambda: pairs(48, critical_potts(3)),
    "potts4 32": lambda: pairs(32, critical_potts(4)),
    "clock6 24": lambda: pairs(24, clock(6, 0.8)),
    "segmentation 2": lambda seed=0: segmentation(128, 2, seed=seed),
    "segmentation 5": lambda seed=0: segmentation(32, 5, seed=seed),
    "segmentation 21": lambda seed=0: segmentation(32, 21, seed=seed),
    "hard squares 80": lambda: pairs(80, HARD_SQUARE),
    "3-colourings 48": lambda: pairs(48, THREE_COLOURS),
    "dimers 32": lambda: dimers(32),
    "dimers 64": lambda: dimers(64),
    "ice 32": lambda: ice(32),
    "surface code 41": lambda seed=0: surface_code(41, seed=seed),
}
