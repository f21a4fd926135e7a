"""Compiled loops give true intervals, which agree with the interpreter's. The first run compiles for about a minute."""

import math

import numpy as np
import pytest

import ttz
from tests import rationals as q
from tests.engines.transfer.proof.test_chain import ROUNDING, at_its_largest, entries, steps, uneven_blocks
from tests.oracles import eliminate, true_log_z
from tests.random_models import random_model
from ttz.core.proof.checks import NoProofError
from ttz.engines.transfer import tuning
from ttz.engines.transfer.proof.matrices import Block
from ttz.engines.transfer.proof.overlap import bounded_overlap
from ttz.engines.transfer.proof.second_order import Recorded
from ttz.tt.proof import compiler
from ttz.tt.proof.loops import compiled_loops
from ttz.tt.truncation import BY_PIVOTS, accuracy

pytestmark = pytest.mark.slow

SIDE = 10


@pytest.fixture(autouse=True)
def _some_loop_is_compiled(monkeypatch):
    used, compiled = [], compiler._compiled
    monkeypatch.setattr(compiler, "_compiled", lambda function: used.append(function) or compiled(function))
    yield
    assert used


def run(sweep, eps, max_rank=99):
    for block in sweep.matrices.all[:: 1 if sweep.forward else -1]:
        sweep.advance(block, accuracy(eps, max_rank, BY_PIVOTS))
    return sweep


@pytest.mark.parametrize("make", [q.random_blocks, uneven_blocks])
def test_the_compiled_chain_is_true_and_equals_the_interpreted_one(make):
    for rng in map(np.random.default_rng, range(25)):
        matrices, states = make(rng), rng.choice([1, 4, 7, 1000])
        with compiled_loops(True):
            for chain, truth in steps(matrices, states, at_its_largest):
                assert (entries(chain) * ROUNDING >= truth).all() and q.below(q.squared(truth), chain.log2_exact[-1])
        assert chain.log2_exact == pytest.approx(list(steps(matrices, states))[-1][0].log2_exact, abs=1e-9)


@pytest.mark.parametrize("make", [q.random_blocks, uneven_blocks])
def test_compiled_residuals_and_overlaps_are_true(make):
    """These blocks have zeros, entries that underflow, and columns with one state on either side."""
    for rng in map(np.random.default_rng, range(25)):
        matrices, eps, max_rank = make(rng), rng.choice([0.0, 1e-8, 0.1]), rng.choice([1, 2, 99])
        with compiled_loops(True):
            ahead, back = (run(Recorded(matrices, forward), eps, max_rank) for forward in (True, False))
        for b, block in enumerate(matrices.all):
            left, right = ahead.trains[b], back.trains[-2 - b]
            product = q.vector(left) @ q.matrix(block)
            assert q.below(q.squared(product - q.vector(ahead.trains[b + 1])), ahead.log2_errors[b])
            assert q.below(q.squared(product), ahead.log2_sizes[b])
            with compiled_loops(True):
                number, error = bounded_overlap(left, block, right, ahead.reaches[b])
            missed = q.vector(number)[0] - product @ q.vector(right)
            assert q.below(missed**2, error + back.log2_growths[-2 - b])


def test_a_compiled_check_refuses_and_leaves_the_sweep_as_it_was():
    sweep = Recorded(q.given([Block([np.ones((1, 1, 1, 1))], 2**50)]), True)
    with compiled_loops(True), pytest.raises(NoProofError, match="out of range"):
        run(sweep, 0.0)
    assert sweep.waiting == 1 and not sweep.log2_errors


@pytest.mark.parametrize("first", [np.full((1, 1, 2, 1), np.nan), np.full((1, 1, 2, 1), np.inf)])
def test_a_compiled_root_that_is_no_number_is_refused(first):
    sweep = Recorded(q.given([Block([first, np.ones((1, 1, 2, 1))], 0)]), True)
    with compiled_loops(True), pytest.raises(NoProofError, match="no root"):
        run(sweep, 0.0)


@pytest.mark.parametrize("shapes", [[(1, 3, 1, 1)], [(1, 2, 1, 1)] * 2, [(1, 2, 1, 2)]])
def test_a_block_that_does_not_fit_raises_in_compiled_code_too(shapes):
    blocks = [Block([np.ones((1, 1, 2, 1))], 0), Block([np.ones(shape) for shape in shapes], 0)]
    with compiled_loops(True), pytest.raises((IndexError, ValueError)):
        run(Recorded(q.given(blocks), True), 0.0)


@pytest.mark.parametrize("certificate", ["chain", "padded", "block_norms", "envelope"])
def test_intervals_hold_on_random_models(monkeypatch, certificate):
    monkeypatch.setattr(tuning, "COMPILED_CELLS", 0)
    for rng in map(np.random.default_rng, range(25)):
        model, rounding = random_model(rng)[0], str(rng.choice(["block", "variable"]))
        result = ttz.partition_function(model, "tt", certificate=certificate, eps=1e-3, rounding=rounding)
        assert result.lower <= true_log_z(model) <= result.upper


def lattice(zeros):
    """A lattice of three-state variables, its scopes, and two members' tables: for the sites, and for the edges."""
    rng, edges = np.random.default_rng(0), ttz.models.lattice_edges((4, 30)).tolist()
    order = np.arange(120).reshape(30, 4).T.ravel()  # so that the oracle eliminates along the short side
    scopes = [(v,) for v in range(120)] + [tuple(order[edge].tolist()) for edge in edges]
    tables = [0.5 * rng.normal(size=(2, 120, 3)), 0.4 * rng.normal(size=(2, len(edges), 3, 3))]
    if zeros:
        tables[1][:, :, 1:, 1:][rng.random((2, len(edges), 2, 2)) < 0.3] = -np.inf
    return scopes, tables


def factors_of(scopes, tables, member):
    return list(zip(scopes, [*tables[0][member], *tables[1][member]], strict=True))


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("certificate", ["chain", "padded", "block_norms"])
def test_a_plan_s_batch_and_its_gradient(monkeypatch, certificate, zeros):
    scopes, tables = lattice(zeros)
    model = ttz.MRF([3] * 120, factors_of(scopes, lattice(False)[1], 0), log=True)
    plan = ttz.prepare(model, "tt", certificate=certificate, threads=1)
    found = plan.log_z(tables, gradient=True)
    monkeypatch.setattr(tuning, "COMPILED_CELLS_OF_MANY", math.inf)
    interpreted = plan.log_z(tables, gradient=True)
    assert found.converged.all() and interpreted.converged.all()
    assert np.allclose(found.log_z, interpreted.log_z, rtol=0, atol=1e-6)
    assert all(np.allclose(*pair, atol=1e-5) for pair in zip(found.gradient, interpreted.gradient, strict=True))
    for member in range(2):
        factors = factors_of(scopes, tables, member)
        truth = eliminate([3] * 120, factors, True)
        assert found.lower[member] <= truth <= found.upper[member]
        edge = 50 + 70 * member
        given = eliminate([3] * 120, factors, True, dict(zip(scopes[120 + edge], (0, 2), strict=True)))
        assert found.gradient[1][member, edge, 0, 2] == pytest.approx(float(np.exp(given - truth)), abs=1e-5)
