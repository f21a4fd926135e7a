"""The value that ``tt`` finds and its error estimate: on cold models, at low rank, and step by step."""

import math

import numpy as np
import pytest
import scipy.sparse as sparse
from scipy.sparse.csgraph import maximum_flow

import ttz
from benchmarks.atlas import beyond, families
from benchmarks.error_estimate import case, signs
from tests.engines.transfer.matrices import gauged_matrices
from tests.lattices import relabelled
from tests.oracles import eliminate, true_log_z, true_marginal
from ttz import models
from ttz.core.budget import Budget
from ttz.engines.transfer.coupling import coupling_of
from ttz.engines.transfer.gauge.small_tables import small_table_messages
from ttz.engines.transfer.sweep.guide import Guide
from ttz.engines.transfer.sweep.passes import meeting_pass
from ttz.engines.transfer.sweep.sweep import Limit, Sweep
from ttz.engines.transfer.sweep.two_way import corrected, two_way_pass
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.tt.proof.loops import compiled_loops

NO_LIMIT = Limit(math.inf)


def uncertified(model, **options):
    return ttz.partition_function(model, "tt", certify=False, **options)


def actions(result):
    return [step["action"] for step in result.details["steps"] if step["engine"] == "tt"]


def ground_state(side, beta, seed):
    """The largest log weight of ``families.random_fields``, by a minimum cut in whole tenths."""
    fields, n = np.random.default_rng(seed).integers(-10, 11, side**2), side**2
    u, v = np.array(families.square(side)[0]).T
    sites = np.arange(n)
    tails, heads = np.r_[u, v, np.where(fields > 0, n, sites)], np.r_[v, u, np.where(fields > 0, sites, n + 1)]
    limits = sparse.csr_array(
        (
            np.r_[np.full(2 * len(u), 10), abs(fields)].astype(np.int32),
            (tails.astype(np.int32), heads.astype(np.int32)),
        ),
        (n + 2,) * 2,
    )
    return beta * (10 * len(u) + abs(fields).sum() - 2 * maximum_flow(limits, n, n + 1).flow_value) / 10


def test_cold_potts_model():
    model = models.potts(5, h="uniform", beta=80, rng=143)
    result = uncertified(model)
    assert result.log_z == pytest.approx(float(true_log_z(model)), abs=1e-9)
    assert result.details["error_estimate"] < 1e-9


@pytest.mark.parametrize("seed", range(3))
def test_random_fields_keep_their_ground_state(seed):
    model, best = families.random_fields(30, 10.0, seed)[0], ground_state(30, 10.0, seed)
    result, other = uncertified(model), uncertified(relabelled(model))
    assert best - 1e-9 <= result.log_z < best + 3 and other.log_z == pytest.approx(result.log_z, abs=1e-8)
    assert result.details["error_estimate"] < 1e-8


@pytest.mark.parametrize(("beta", "negative"), [(10.0, 0.5), (5.0, None), (30.0, 0.5)])
@pytest.mark.slow
def test_cold_glass_is_proved_on_its_walls(beta, negative):
    model, truth = families.glass(14, beta, negative)
    result = ttz.partition_function(relabelled(model), "tt")
    assert result.details["cut_bits"] == 13 and result.lower <= truth() <= result.upper < result.lower + 1e-6


@pytest.mark.parametrize("beta", [300.0, 1e4])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_beyond_floating_point_the_value_is_finite_and_its_estimate_honest(beta, seed):
    model = signs(6, beta, np.random.default_rng(seed), field=0.1)
    result = uncertified(model, max_rank=2)
    assert abs(result.log_z - true_log_z(model)) <= 10 * result.details["error_estimate"] + 1e-9 < math.inf


def test_no_value_is_below_the_best_state_of_the_messages():
    model, best = families.random_fields(12, 10.0)[0], ground_state(12, 10.0, 0)
    assert uncertified(model, max_rank=1).log_z >= best - 1e-9


@pytest.mark.parametrize(
    ("model", "rank"),
    [
        (models.potts(6, 4, states=3, beta=80), 1),
        (models.potts(6, 4, states=3, beta=80), 2),
        (models.potts(5, 4, states=3, h=1e-4 * np.random.default_rng(0).normal(size=(20, 3)), beta=40), 2),
        (models.grid(6, beta=20), 1),
        (models.cube(3, beta=9), 1),
    ],
)
@pytest.mark.parametrize("certify", [False, True])
@pytest.mark.slow
def test_error_estimate_covers_tied_states_that_the_rank_cannot_hold(model, rank, certify):
    result = ttz.partition_function(model, "tt", max_rank=rank, certify=certify)
    assert abs(result.log_z - true_log_z(model)) <= 3 * result.details.get("error_estimate", result.width)


def test_a_looser_tol_buys_time_on_a_surface_code():
    model = beyond.planar_code(9)[0]
    truth, (loose, tight) = (
        ttz.partition_function(model, "exact").log_z,
        (uncertified(model, tol=t) for t in (1e-2, 1e-9)),
    )
    assert abs(loose.log_z - truth) < 1e-2 and abs(tight.log_z - truth) < 1e-8
    work = [
        sum(step["work"] for step in one.details["steps"] if "sweep" in step["action"] or "probe" in step["action"])
        for one in (loose, tight)
    ]
    assert 2 * work[0] < work[1]


@pytest.mark.parametrize("seed", [2, 5, 6, 15, 16, 101, 121, 1006, 1154, 1168])
@pytest.mark.slow
def test_error_estimate_covers_cold_models_at_low_rank(seed):
    model, method, options = case("cold", seed)
    result, truth = ttz.partition_function(model, method, **options), ttz.partition_function(model, "exact").log_z
    assert abs(result.log_z - truth) <= 10 * result.details.get("error_estimate", result.width) + 1e-10


def test_without_evidence_the_error_estimate_is_the_width():
    result = uncertified(
        models.grid(6, J="uniform", h="uniform", beta=4), max_rank=1, rounding="variable", gauge="none"
    )
    assert result.details["error_estimate"] == result.width


@pytest.mark.parametrize("build", [families.dimers, families.ice])
def test_vertex_models_take_one_pass(build):
    model, truth = build(16)
    result = uncertified(relabelled(model) if not model.evidence else model, tol=1e-5)
    assert result.details["passes"] == 1
    assert abs(result.log_z - truth()) < min(10 * result.details["error_estimate"], 1e-5)


def test_a_two_way_pass_takes_back_the_error_of_first_order():
    model = models.grid(12, J="uniform", h="uniform", beta=1.5)
    gauged, truth = gauged_matrices(model, gauge="even"), float(true_log_z(model))
    one_way = meeting_pass(gauged, 1e-3, Budget(), NO_LIMIT, is_warm_lattice=True, middle=False).summary
    two_way = two_way_pass(gauged, 1e-3, Budget(), NO_LIMIT).summary
    assert abs(two_way.log_z - truth) < min(abs(one_way.log_z - truth) / 20, 10 * two_way.error)


@pytest.mark.parametrize(
    "model", [models.grid(12, beta=0.44), models.grid(13, 12, beta=0.44), families.pairs(12, families.THREE_COLOURS)[0]]
)
def test_one_sweep_of_a_mirror_image_serves_for_two(model):
    gauged = gauged_matrices(model)
    once = two_way_pass(gauged, 1e-3, Budget(), NO_LIMIT)
    sweeps = [Sweep(gauged, Guide(gauged.matrices, way), 1e-3, NO_LIMIT, kept_bytes=1e9) for way in (False, True)]
    twice = corrected(*(sweep.run(Budget()) for sweep in sweeps), Budget())
    assert once.sweeps[0] is once.sweeps[1]
    assert once.summary.log_z == pytest.approx(twice.summary.log_z, abs=1e-5)
    assert once.log_mismatches == pytest.approx(twice.log_mismatches, abs=1e-3)


def test_a_longer_call_continues_a_shorter_one():
    model = models.torus(10, J="uniform", h="uniform", beta=1.5)
    short, long = (ttz.partition_function(model, "tt", effort=effort, tol=1e-9) for effort in (0.003, 0.01))
    shared = max(len(actions(short)) - 3, 2)  # the last step of each purpose may be cut to fit
    assert actions(short)[:shared] == actions(long)[:shared] and long.width <= short.width


def test_a_warm_lattice_goes_straight_to_its_proof():
    result = ttz.partition_function(models.grid(40, J="uniform", h="uniform", beta=0.55), "tt", tol=1e-4)
    assert result.converged and result.details["passes"] == 1


def test_a_failed_proof_says_what_it_needs():
    result = ttz.partition_function(models.torus(14, beta=0.44), "tt", effort=0.005)
    assert not result.converged and 0.005 < result.details["effort_needed"] < 10


def test_samples_of_a_cold_torus():
    model = models.torus(4, J=-1, h="uniform", beta=40, rng=1014)
    drawn, truth = ttz.sample(model, 400, "tt", rng=0), [float(true_marginal(model, (v,))[1]) for v in range(16)]
    assert np.ptp(drawn.log_weights) < 1e-6 and drawn.states.mean(axis=0) == pytest.approx(truth, abs=0.1)


@pytest.mark.parametrize("table", [np.array([0.0, -4.0, -1.5]), np.array([-np.inf, 0.0, 0.5])])
def test_marginals_and_samples_come_back_from_the_walls(table):
    table = table[(np.arange(3) - np.arange(3)[:, None]) % 3]
    edges = [tuple(edge)[:: 1 if k % 3 else -1] for k, edge in enumerate(models.lattice_edges((6, 6)))]
    model = ttz.MRF([3] * 36, [(edge, table) for edge in edges], log=True)
    found, drawn = ttz.marginals(model, "tt"), ttz.sample(model, 4000, "tt", rng=0)
    assert gauged_matrices(model).walls is not None and np.ptp(drawn.log_weights) < 1e-4
    assert np.allclose(np.array(found.variables), 1 / 3)
    states = drawn.states
    for k in (0, 13, 31):
        seen = [dict(zip(edges[k], pair, strict=True)) for pair in np.ndindex(3, 3)]
        logs = np.array([eliminate([3] * 36, model.factors, True, evidence) for evidence in seen])
        truth = np.exp(logs - true_log_z(model)).astype(float).reshape(3, 3)
        assert found.factors[k] == pytest.approx(truth, abs=1e-8)
        assert np.bincount(states[:, edges[k]] @ [3, 1], minlength=9) / 4000 == pytest.approx(truth.ravel(), abs=0.03)


@pytest.mark.parametrize(
    ("model", "halvings", "ordered"),
    [
        (models.grid(20, beta=0.44), 0, False),
        (models.grid(20, beta=1.0), 0, True),
        (models.grid(20, beta=5.0), 2, True),
    ],
)
def test_coupling(model, halvings, ordered):
    coupling = coupling_of(FactorGraph.from_model(model))
    assert (coupling.halvings, coupling.ordered, coupling.hard) == (halvings, ordered, False)


def test_a_uniform_lattice_gets_more_digits_than_its_roundings_keep():
    model, truth = families.planar(families.square(32), families.CRITICAL)[:2]
    result = ttz.partition_function(model, "tt", certify=False, eps=1e-6)
    assert abs(result.log_z - truth()) < 1e-9 and result.details["error_estimate"] < 1e-8
    assert result.details["rank"] <= 16


def test_disorder_that_mirrors_itself_is_not_taken_for_uniform():
    edges = models.lattice_edges((24, 24))
    rows, columns = np.divmod(edges, 24)
    couplings = np.random.default_rng(0).uniform(0, 0.6, (47, 47))[abs(rows.sum(1) - 23), abs(columns.sum(1) - 23)]
    model = ttz.MRF(
        [2] * 576, [(tuple(e), j * (2 * np.eye(2) - 1)) for e, j in zip(edges, couplings, strict=True)], log=True
    )
    matrices = gauged_matrices(model).matrices
    assert matrices.mirror_orders() is not None and not matrices.is_uniform()


@pytest.mark.parametrize("tol", [1e-3, 0.1, 10.0])
@pytest.mark.parametrize(
    "model",
    [
        models.torus(7, J="uniform", h="uniform", beta=0.6, rng=1),
        signs(12, 1.2, np.random.default_rng(2)),
        *(beyond.planar_code(7, 0.15, 3, logical)[0] for logical in range(4)),
    ],
)
def test_the_error_lands_near_a_loose_tol_with_an_honest_estimate(model, tol):
    result = uncertified(model, tol=tol)
    error = abs(result.log_z - ttz.partition_function(model, "exact").log_z)
    assert error <= 3 * tol and error <= 10 * result.details["error_estimate"] + 1e-10


def test_a_loose_tol_buys_work():
    model = beyond.planar_code(11, 0.15, 0, 0)[0]
    plan = ttz.prepare(model, "tt", certify=False)
    plan.partition_function(tol=10.0)
    loose, tight = (plan.partition_function(tol=tol).details["steps"] for tol in (10.0, 1e-4))
    assert sum(step["work"] for step in loose) < 0.8 * sum(step["work"] for step in tight)


@pytest.mark.parametrize("states", [2, 3])
@pytest.mark.slow
def test_the_compiled_messages_of_a_gauge_are_exact_on_a_tree(states):
    rng = np.random.default_rng(states)
    scopes = [(0,), (2,), (2,), (1, 0), (1, 2, 3), (4, 3), (5, 6, 4)]
    tables = [rng.uniform(0.1, 1, [states] * len(scope)) for scope in scopes]
    tables[4][0, 1] = 0.0
    model = ttz.MRF([states] * 7, list(zip(scopes, tables, strict=True)))
    with compiled_loops(True):
        messages = small_table_messages(FactorGraph.from_model(model), Budget(), 100, 1e-12, 0.1)
    beliefs = np.exp(messages.log_beliefs).reshape(7, states)
    for v, belief in enumerate(beliefs):
        assert belief / belief.sum() == pytest.approx(true_marginal(model, (v,)), abs=1e-9)


@pytest.mark.parametrize("tol", [1e-3, 1e-8])
@pytest.mark.slow
def test_many_labels_reach_tol_through_sketches(tol):
    rng, labels, rows, columns = np.random.default_rng(0), 7, 5, 7
    fields = [((v,), rng.normal(size=labels)) for v in range(rows * columns)]
    couplings = [(edge, rng.uniform(0.5, 1) * np.eye(labels)) for edge in models.lattice_edges((columns, rows))]
    model = ttz.MRF([labels] * len(fields), fields + couplings, log=True)
    assert abs(uncertified(model, tol=tol).log_z - true_log_z(model)) < 3 * tol
