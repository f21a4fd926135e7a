"""(P4) to (P9): any proposal that is accepted gives Z."""

import math
from dataclasses import replace

import numpy as np
import pytest
from flint import arb

from tests.engines.planar import models
from tests.engines.planar.proof.exactly import log_z_of_dimers, log_z_of_spins, mp, pfaffian
from ttz.core.proof.checks import NoProofError
from ttz.engines.planar.proof.embedding import Embedding
from ttz.engines.planar.proof.kasteleyn import dimer_pfaffian, evident_zero, ising_pfaffians
from ttz.engines.planar.proof.networks import Dimers, Ising
from ttz.engines.planar.steering.orientation import ising_orientations, kasteleyn_orientation
from ttz.engines.planar.steering.planarity import planar_rotation

K5 = np.array([(a, b) for a in range(5) for b in range(a)])
K33 = np.array([(a, b) for a in range(3) for b in range(3, 6)])
BRIDGED = np.array([(0, 1), (1, 2), (2, 0), (2, 3), (3, 4), (4, 5), (5, 3), (5, 6), (7, 8), (8, 9)])


def random_rotation(ends, rng):
    return np.lexsort((rng.random(ends.size), ends.ravel()))


def log_z_from(found, weight):
    weights = np.array([weight(mp.mpf(x)) for x in found.arguments.tolist()])
    total = 0
    for signs, coefficient in zip(found.signs, found.coefficients.tolist(), strict=True):
        matrix = np.zeros((found.size, found.size), object)
        matrix[tuple(found.places.T)] = signs.astype(object) * weights[found.factors].prod(axis=1)
        total += coefficient * pfaffian(matrix - matrix.T)
    return mp.log(abs(total)) + found.constant


def ising_case(ends, rng, genus=None):
    while True:
        rotation = random_rotation(ends, rng)
        if genus in (None, Embedding(ends, rotation).genus):
            return Ising(ends, rng.normal(size=len(ends))), rotation, *ising_orientations(Embedding(ends, rotation))


@pytest.mark.parametrize(("ends", "genus"), [(BRIDGED, 0), (BRIDGED, 1), (BRIDGED, 2), (K5, 1), (K5, 2)])
def test_the_pfaffians_add_up_to_z_on_any_surface(ends, genus):
    rng = np.random.default_rng(genus)
    if ends is BRIDGED and genus:
        ends = np.concatenate([ends[:8], [(0, 4), (1, 6)]])
    network, *proposals = ising_case(models.scrambled(ends, rng), rng, genus)
    found = ising_pfaffians(network, *proposals)
    assert len(found.signs) == 4**genus
    assert abs(log_z_from(found, lambda x: mp.tanh(x / 2)) - log_z_of_spins(network)) <= found.error < 1e-12


def test_random_signs_are_refused_or_right():
    rng, accepted = np.random.default_rng(0), 0
    ends = np.array([(0, 1), (1, 2), (2, 0), (2, 3), (3, 0), (3, 4)])
    network = Ising(ends, rng.normal(size=6))
    truth = log_z_of_spins(network)
    for _ in range(600):
        try:
            found = ising_pfaffians(network, random_rotation(ends, rng), *(rng.random((2, 1, 6)) < 0.5))
        except NoProofError:
            continue
        accepted += 1
        assert abs(log_z_from(found, lambda x: mp.tanh(x / 2)) - truth) <= found.error
    assert accepted


def test_false_proposals_for_a_torus_are_refused():
    network, rotation, heads, reversals = ising_case(K5, np.random.default_rng(0), genus=1)
    face = Embedding(K5, rotation).face
    between_faces = np.arange(10) == np.argmax(face[0::2] != face[1::2])
    for proposals, reason in [
        ((rotation, heads[:1], reversals[:1]), "each of 4"),
        ((rotation, heads, reversals ^ between_faces), "wrong on a face"),
        ((rotation, heads ^ between_faces, reversals), "odd number"),
        ((rotation, heads[[0, 1, 2, 2]], reversals), "tell the classes apart"),
        ((rotation, heads, reversals[[0, 1, 2, 2]]), "tell the classes apart"),
        ((rotation[::-1], heads, reversals), "vertex by vertex"),
        ((np.where(np.arange(20) == 1, rotation[0], rotation), heads, reversals), "each half-edge once"),
    ]:
        with pytest.raises(NoProofError, match=reason):
            ising_pfaffians(network, *proposals)


@pytest.mark.parametrize("seed", range(6))
def test_kasteleyns_pfaffian_counts_dimers(seed):
    rng = np.random.default_rng(seed)
    ends = np.concatenate([models.triangulation(8, rng)[0], [(7, 8), (8, 9)]])
    network, rotation = Dimers(ends, -rng.random(len(ends))), planar_rotation(ends)
    flags = kasteleyn_orientation(Embedding(ends, rotation))
    assert abs(log_z_from(dimer_pfaffian(network, rotation, flags), mp.exp) - log_z_of_dimers(network)) < 1e-100
    with pytest.raises(NoProofError, match="wrong on a face"):
        dimer_pfaffian(network, rotation, flags ^ (np.arange(len(ends)) == 0))


def test_dimers_off_the_plane_are_refused():
    rotation = random_rotation(K33, np.random.default_rng(0))
    with pytest.raises(NoProofError, match="not planar"):
        dimer_pfaffian(Dimers(K33, np.zeros(9)), rotation, kasteleyn_orientation(Embedding(K33, rotation)))


def test_the_interval_is_that_of_the_sum_of_the_balls():
    found = ising_pfaffians(*ising_case(K5, np.random.default_rng(0), genus=1))
    found = replace(found, coefficients=np.array([1, -1, 1, 1]), constant=1.0, error=0.25)
    lower, upper = found.interval([arb(1, 0.5), arb(7, 0.5), arb(1), arb(2)], 53)
    assert lower == pytest.approx(0.75 + math.log(2)) and upper == pytest.approx(1.25 + math.log(4))
    assert found.interval([arb(1, 0.5), arb(4, 0.5), arb(1), arb(2)], 53).lower == -math.inf


def test_evident_zeros():
    triangle = np.array([(0, 1), (1, 2), (2, 0)])
    assert evident_zero(Ising(triangle, np.array([np.inf, np.inf, -np.inf]))).upper == -math.inf
    assert evident_zero(Ising(triangle, np.array([np.inf, -np.inf, -np.inf]))).upper == math.inf
    assert evident_zero(Ising(triangle, np.array([np.inf, 1e300, -np.inf]))).upper == math.inf
    assert evident_zero(Dimers(triangle, np.zeros(3))).upper == -math.inf
    assert evident_zero(Dimers(K33, np.zeros(9))).upper == math.inf
