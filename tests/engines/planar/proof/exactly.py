"""Exact arithmetic for the tests of the planar proofs."""

import itertools
from fractions import Fraction

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 120


def fractions(limbs):
    """The numbers that an array of limbs stands for."""
    exact = np.vectorize(Fraction, otypes=[object])
    return sum(exact(limb) / 2 ** (22 * t) for t, limb in enumerate(limbs))


def pfaffian(matrix):
    """By expansion along the first row."""
    if not len(matrix):
        return 1
    rest = [np.delete(np.arange(len(matrix)), [0, j]) for j in range(1, len(matrix))]
    terms = [((-1) ** j, matrix[0, j + 1], keep) for j, keep in enumerate(rest)]
    return sum(sign * entry * pfaffian(matrix[np.ix_(keep, keep)]) for sign, entry, keep in terms if entry)


def ends_of(ball):
    """The ends of a FLINT ball, as fractions."""
    middle, radius = (Fraction(int(m)) * Fraction(2) ** int(e) for m, e in (ball.mid().man_exp(), ball.rad().man_exp()))
    return middle - radius, middle + radius


def log_z_of_tables(graph):
    factors = list(graph.factors())
    states = itertools.product(*map(range, graph.cardinalities))
    return mp.log(
        mp.fsum(mp.exp(mp.fsum(float(t[tuple(x[v] for v in scope)]) for scope, t in factors)) for x in states)
    )


def log_z_of_spins(network):
    spins = np.array(list(itertools.product((1, -1), repeat=network.n_vertices)))
    against = spins[:, network.ends].prod(axis=2) * network.values < 0
    return mp.log(mp.fsum(mp.exp(-mp.fsum(np.abs(network.values[row]).tolist())) for row in against))


def log_z_of_dimers(network):
    def matchings(free):
        if not free:
            return mp.mpf(1)
        edges = zip(map(set, network.ends.tolist()), network.values.tolist(), strict=True)
        return mp.fsum(mp.exp(value) * matchings(free - ends) for ends, value in edges if min(free) in ends <= free)

    return mp.log(matchings(set(range(network.n_vertices))))
