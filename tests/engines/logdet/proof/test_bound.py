"""The log-determinant bound holds for any proposal, and its allowances cover exact arithmetic."""

import itertools
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from flint import arb

import ttz
from tests.graph.balls import ball, holds, wide_balls  # noqa: F401
from tests.oracles import true_log_z
from ttz.core.proof.checks import NoProofError
from ttz.engines.logdet import descent
from ttz.engines.logdet.proof.bound import length_terms, upper_bound
from ttz.engines.logdet.proof.spins import as_spins
from ttz.graph.proof.factor_graph import FactorGraph


def pair_model(rng, n, scale):
    """Scopes repeat and come in both orders, one variable is observed, and one is in no table."""
    scopes = [tuple(rng.permutation(n)[: rng.choice([1, 2, 2, 2])].tolist()) for _ in range(4 * n)]
    factors = [(scope, scale * rng.normal(size=(2,) * len(scope))) for scope in scopes]
    return ttz.MRF([2] * (n + 1), factors, log=True, evidence={0: 1})


def optimum(spins):
    point = descent.first_point(spins)
    for _ in range(30):
        point = descent.improved(spins, point) or point
    return point


@pytest.mark.parametrize("seed", range(20))
def test_the_bound_holds_for_hostile_proposals(seed):
    rng = np.random.default_rng(seed)
    model = pair_model(rng, rng.integers(2, 8), 10 ** rng.uniform(-3, 2))
    spins, truth = as_spins(FactorGraph.from_model(model)), true_log_z(model)
    point, n = optimum(spins), len(spins.h)
    assert truth <= descent.proved_bound(spins, point) < point.value + spins.constant + 0.01 * n
    for noise in (1e-3, 0.03, 1.0):
        diagonal = point.diagonal * np.exp(noise * rng.normal(size=n))
        inverse = np.linalg.inv(point.factor) * (1 + noise * rng.normal(size=(n, n)))
        counts, offsets = rng.integers(1, 2**20, (n, rng.integers(1, 9))), rng.integers(3, size=n)
        assert truth <= upper_bound(spins, diagonal, counts, offsets, inverse, point.mean + noise * rng.normal(size=n))


def test_the_bound_is_tight_for_free_spins_and_carries_constant_and_error():
    graph = FactorGraph.from_model(ttz.MRF([2] * 3, [((0, 1), np.ones((2, 2)))]))
    spins = as_spins(replace(graph, constant=100.0, error=0.25))
    assert 0 < descent.proved_bound(spins, optimum(spins)) - (3 * math.log(2) + 100.25) < 0.01


def test_a_matrix_that_is_not_positive_definite_gives_no_bound():
    spins = as_spins(FactorGraph.from_model(ttz.ising([0, 0], {(0, 1): 2.0})))
    flat = np.ones((2, 1), dtype=np.int64), np.zeros(2, dtype=np.int64)
    assert upper_bound(spins, np.ones(2), *flat, np.eye(2), np.zeros(2)) == math.inf


@pytest.mark.parametrize(
    ("counts", "offset"),
    [([[1, 1]], -1), ([[1]], 2**40), ([[3, -1]], 0), ([[2**62, 2**62]], 0), ([[0, 0]], 0), ([[0.5, 0.5]], 0)],
)
def test_a_histogram_that_is_no_density_of_a_length_is_refused(counts, offset):
    with pytest.raises(NoProofError):
        length_terms(np.ones(1), np.array(counts), np.array([offset]))


def test_the_lengths_terms_are_enclosed():
    rng = np.random.default_rng(0)
    for _ in range(60):
        counts, offset, diagonal = rng.integers(1, 2**20, 20), int(rng.integers(3)), rng.uniform(0.5, 2)
        shares = {offset + k: arb(int(count)) / int(counts.sum()) for k, count in enumerate(counts)}
        mean = sum(p * (arb(j + 1) ** 2 - arb(j) ** 2) / 2 for j, p in shares.items())
        square = sum(p * (arb(j + 1) ** 3 - arb(j) ** 3) / 3 for j, p in shares.items())
        entropy = -sum(p * p.log() for p in shares.values()) - mean.log()
        found = length_terms(np.array([diagonal]), counts[None], np.array([offset]))
        assert holds(found.lower, ball(diagonal) * square / mean**2 / 2 - entropy, found.upper)
        assert found.width < 1e-12


@pytest.mark.parametrize("constant", [0.0, 1e15])
def test_the_spins_give_each_states_log_weight(constant):
    for seed in range(5):
        graph = replace(FactorGraph.from_model(pair_model(np.random.default_rng(seed), 4, 1.0)), constant=constant)
        h, J, own_constant, error = as_spins(graph)
        for bits in itertools.product((0, 1), repeat=4):
            state, s = (0, *bits), [2 * bit - 1 for bit in bits]
            exact = Fraction(constant) + sum(Fraction(t[tuple(state[v] for v in on)]) for on, t in graph.factors())
            pairs = sum(Fraction(J[i, j]) * s[i] * s[j] for i in range(4) for j in range(4)) / 2
            assert abs(Fraction(own_constant) + sum(Fraction(h[i]) * s[i] for i in range(4)) + pairs - exact) <= error


@pytest.mark.parametrize(
    ("sizes", "table"), [([2, 2], [[1, 0], [1, 1]]), ([2, 2, 2], np.ones((2, 2, 2))), ([2, 2, 3], np.ones((2, 2)))]
)
def test_other_graphs_are_refused(sizes, table):
    with pytest.raises(NoProofError):
        as_spins(FactorGraph.from_model(ttz.MRF(sizes, [(tuple(range(np.ndim(table))), table)])))
