"""(P1) to (P3): what is read from the tables has the same ln Z, within the error that is charged."""

import numpy as np
import pytest

from tests.engines.planar import models
from tests.engines.planar.proof.exactly import log_z_of_dimers, log_z_of_spins, log_z_of_tables, mp
from ttz.core.proof.checks import NoProofError
from ttz.engines.planar.proof.networks import Ising, Spins, _reading, _scaled_dimers, read_dimers
from ttz.graph.proof.factor_graph import FactorGraph

SQUARE = np.array([(0, 1), (1, 2), (2, 3), (3, 0), (0, 2)])


def graph_of(count, factors):
    return FactorGraph.from_factors(np.full(count, 2), factors)


def miss(graph, reading):
    solve = log_z_of_spins if isinstance(reading.network, Ising) else log_z_of_dimers
    return abs(log_z_of_tables(graph) - solve(reading.network) - reading.constant)


@pytest.mark.parametrize("seed", range(8))
def test_the_rounding_of_couplings_and_fields_is_charged(seed):
    """The large offsets cancel in the constant, so only the allowance for the tables covers their rounding."""
    rng = np.random.default_rng(seed)
    factors = [(edge, offset + rng.normal(size=(2, 2))) for edge in map(tuple, SQUARE) for offset in (1e9, -1e9)]
    graph = graph_of(5, [*factors, ((1,), rng.normal(size=2))])
    reading = Spins(graph).reading(np.ones(5, bool))
    assert miss(graph, reading) <= reading.error < 1e-4


def test_a_dropped_field_is_charged():
    graph = graph_of(2, [((0, 1), models.AGREE), ((0,), np.array([0.5, -0.5]))])
    reading = Spins(graph).reading(np.zeros(2, bool))
    assert 0.1 < miss(graph, reading) <= reading.error < 0.51


@pytest.mark.parametrize("every_pair", [False, True, 0, 1])
def test_a_pair_without_coupling_may_have_an_edge_or_none(every_pair):
    graph = graph_of(4, [(tuple(edge), k * models.AGREE) for k, edge in enumerate(SQUARE)])
    reading = Spins(graph).reading(np.zeros(4, bool), every_pair)
    assert len(reading.network.ends) == 4 + every_pair
    assert miss(graph, reading) <= reading.error < 1e-12


def test_each_component_with_fields_gets_a_spin_of_its_own():
    fields = [((v,), np.array([0.3 * v, -1.0])) for v in range(5)]
    graph = graph_of(5, [((0, 1), models.AGREE), ((2, 3), np.minimum(np.inf * models.AGREE, 0)), *fields])
    reading = Spins(graph).reading(np.ones(5, bool))
    assert reading.network.n_vertices == 8
    assert miss(graph, reading) <= reading.error < 1e-13


def test_the_logs_of_free_variables_are_charged():
    """A log may be off by four units in the last place."""
    graph = FactorGraph.from_factors(np.array([2, 3**30]), [])
    reading = Spins(graph).reading(np.zeros(2, bool))
    assert abs(reading.constant - mp.log(2 * 3**30)) + 4 * np.spacing(33.0) <= reading.error < 1e-12


def test_the_rounding_of_the_constant_is_charged():
    assert _reading(Ising(SQUARE, np.ones(5)), 2.0**53, 0.0).error >= 1


def test_a_zero_without_its_mirror_image_is_refused():
    with pytest.raises(NoProofError, match="zero"):
        Spins(graph_of(2, [((0, 1), np.array([[0, 0], [0, -np.inf]]))]))


@pytest.mark.parametrize("seed", range(8))
def test_the_rounding_of_dimer_weights_is_charged(seed):
    """Each edge has large weights that cancel, at its two ends or in two tables of its own."""
    rng = np.random.default_rng(seed)
    large = 1e9 * rng.normal(size=5)
    singles = [((k,), sign * large[k] + rng.normal(size=2)) for k in range(5) for sign in (1, 1e-9, -1)]
    graph = graph_of(5, models.dimer_factors(SQUARE, rng.normal(size=(5, 2))) + singles)
    assert miss(graph, read_dimers(graph)) <= read_dimers(graph).error < 1e-4

    singles = [((k,), rng.normal(size=2)) for k in range(6)]
    ends = np.outer(1e9 * rng.normal(size=6), [1, -1])
    graph = graph_of(6, models.dimer_factors(np.concatenate([SQUARE, [(1, 3)]]), ends) + singles)
    assert miss(graph, read_dimers(graph)) <= read_dimers(graph).error < 1e-4


def test_the_sum_of_an_edges_two_ends_is_charged():
    """Edge 0 is rounded three times in one direction, beside large entries that are in no matching."""
    large, step = 2.0**30, 2.0**-22
    logs = np.array([(-1.49 * step, -0.49 * step), (large, -np.inf), (0, 0), (-np.inf, large)])
    graph = graph_of(4, models.dimer_factors(SQUARE[:4], logs))
    assert 1.9 * step < miss(graph, read_dimers(graph)) <= read_dimers(graph).error < 1e-5


def test_the_sum_of_parallel_edges_is_charged():
    values = np.full(300, 1e9)
    reading = _scaled_dimers(np.tile([0, 1], (300, 1)), values, np.array([-1e9]), 0.0)
    assert abs(log_z_of_dimers(reading.network) + reading.constant - mp.log(300)) <= reading.error < 1


def test_the_scaling_of_the_vertices_is_charged():
    """Edge 0 is in the only matching, and is rounded when the much larger weight of edge 1 is taken out."""
    reading = _scaled_dimers(np.array([(0, 1), (1, 2), (2, 3)]), np.array([0.1, 1e9, 0.1]), np.array([-1e9]), 0.0)
    assert abs(log_z_of_dimers(reading.network) + reading.constant + 1e9 - 2 * mp.mpf(0.1)) <= reading.error < 1e-5


@pytest.mark.parametrize("seed", range(6))
def test_relabelled_dimers_are_read_right(seed):
    rng = np.random.default_rng(seed)
    edges = np.concatenate([SQUARE, [(0, 1), (3, 4), (4, 5), (5, 0)]])
    model = models.disguised(9, models.dimer_factors(edges, rng.normal(size=(9, 2))), rng)
    graph = FactorGraph.from_model(model)
    assert miss(graph, read_dimers(graph)) <= read_dimers(graph).error < 1e-12


def test_what_is_not_a_dimer_model_is_refused():
    factors = models.dimer_factors(SQUARE, np.zeros((5, 2)))
    with pytest.raises(NoProofError, match="exactly two tables"):
        read_dimers(graph_of(5, factors[:3]))
    factors[0][1][0, 0, 1], factors[0][1][0, 0, 0] = -np.inf, 0.0
    with pytest.raises(NoProofError, match="just one dimer"):
        read_dimers(graph_of(5, factors))


def test_copies_of_spins_keep_z():
    network = Ising(SQUARE, np.array([1.0, -2.0, 0.5, 3.0, -1.0]))
    ends = np.array([(4, 1), (1, 2), (2, 3), (3, 0), (0, 2), (0, 4), (1, 3)])
    assert abs(log_z_of_spins(network.refined(ends, np.array([0, 1, 2, 3, 0]))) - log_z_of_spins(network)) < 1e-100


@pytest.mark.parametrize(
    ("ends", "site", "reason"),
    [
        ([(4, 1), (1, 0)], [0, 1, 0, 1, 0], "on an edge"),
        ([(0, 2), (0, 1)], [0, 1, 0], "same spins"),
        ([(0, 1), (1, 2)], [0, 1, 0], "tied together"),
        ([(0, 1), (1, 2)], [0, 1, 2], "old spin"),
    ],
)
def test_false_copies_are_refused(ends, site, reason):
    with pytest.raises(NoProofError, match=reason):
        Ising(np.array([(0, 1)]), np.ones(1)).refined(np.array(ends), np.array(site))


def test_parts_must_not_share_an_edge():
    with pytest.raises(NoProofError, match="joins two parts"):
        Ising(SQUARE, np.ones(5)).parts(np.array([0, 0, 1, 1]))
