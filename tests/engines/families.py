"""Small random models that suit particular engines. They share no code with ttz."""

import itertools

import numpy as np

import ttz
from tests.oracles import log_joint

SCALES = (1.0, 1e-300, 30.0, 1e-9, 1.0, 1e6, 0.1, 1e20)


def dense_spins(rng):
    scopes = [*itertools.combinations(range(11), 2), *((v,) for v in range(11) if rng.random() < 0.5), (3, 1)]
    return [2] * 11, [(scope, rng.normal(size=(2,) * len(scope))) for scope in scopes]


def many_labels(rng):
    sizes, zeros = rng.integers(6, 9, size=5), rng.choice([0.0, 0.1, 0.6])
    factors = [((v,), -60 * rng.random(size)) for v, size in enumerate(sizes)]
    for pair in itertools.combinations(range(5), 2):
        shape = sizes[list(pair)]
        factors.append((pair, np.where(rng.random(shape) < zeros, -np.inf, 3 * rng.normal(size=shape))))
    return sizes, factors


def nearly_symmetric(rng):
    """Each table depends on the difference of two states, but one entry may be off."""
    states, n = (2, 9) if rng.random() < 0.5 else (3, 7)
    differences = np.subtract.outer(np.arange(states), np.arange(states)) % states
    factors = [(pair, rng.normal(size=states)[differences]) for pair in itertools.combinations(range(n), 2)]
    factors[0][1][0, 0] += rng.choice([0.0, 0.0, 1e-9, 1.0, -np.inf])
    return [states] * n, factors


def nearly_parity_checks(rng):
    """Checks with weights on their solutions or on single bits. One entry may be off."""
    factors = [((v,), rng.normal(size=2)) for v in range(14) if rng.random() < 0.6]
    for _ in range(rng.integers(6, 12)):
        bits = np.indices((2,) * rng.integers(3, 6))
        weights = rng.normal() + rng.choice([0, 0, 1]) * bits[0] + rng.choice([0, 0, 0, 1]) * bits[1]
        table = np.where(bits.sum(axis=0) % 2 == rng.integers(2), weights, -np.inf)
        factors.append((rng.permutation(14)[: len(bits)], table))
    table.flat[0] = rng.choice([table.flat[0], -np.inf, -3.0])
    return [2] * 14, factors


def constraints(rng):
    """Tables of zeros and one other weight, and any weights on single variables."""
    sizes, zeros = rng.integers(2, 4, size=9), rng.choice([0.1, 0.25])
    scopes = [rng.permutation(9)[: rng.integers(2, 5)] for _ in range(rng.integers(6, 16))]
    factors = [(scope, np.where(rng.random(sizes[scope]) < zeros, -np.inf, rng.normal())) for scope in scopes]
    return sizes, factors + [((v,), rng.normal(size=size)) for v, size in enumerate(sizes) if rng.random() < 0.5]


def disguised(family, seed):
    """A model of the family, rescaled and renumbered, perhaps with evidence; and the log weights of its states."""
    rng = np.random.default_rng(seed)
    sizes, factors = family(rng)
    numbers, scale = rng.permutation(len(sizes)), SCALES[seed % len(SCALES)]
    error, constant = (0.25, rng.choice([-5e3, 5e3])) if seed % 3 == 0 else (0.0, 0.0)
    factors = [(numbers[list(scope)], scale * table) for scope, table in factors] + [((), np.array(constant))]
    sizes, evidence = np.array(sizes)[np.argsort(numbers)], {0: 1} if rng.random() < 0.3 else {}
    groups = ttz.MRF(sizes, factors, log=True).groups
    model = ttz.MRF.from_groups(sizes, groups, log=True, log_error=error, evidence=evidence)
    return model, log_joint(list(sizes), [(tuple(scope), table) for scope, table in factors], True, evidence)
