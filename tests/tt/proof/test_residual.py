"""Each inequality behind the norm of a residual, in exact arithmetic."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import rationals as q
from ttz.core.proof.checks import NoProofError
from ttz.tt.proof.product import Site, multiply, scaled
from ttz.tt.proof.residual import NormBound, local_error, norm_bound, root_above, root_before, row_norms, skew_of

NOISE, DROPPED, OVERLAP = 1, 2, 3


def error_terms(matrix, step):
    return local_error(root_before(step.site.mirrored(), matrix), step)


def rngs():
    return map(np.random.default_rng, range(12))


@pytest.mark.parametrize("scale", [1.0, 1e-200])
def test_gram_is_above_the_exact_one(scale):
    for rng in rngs():
        site, root = Site(scale * rng.normal(size=(2, 2, 2)), rng.random((2, 2, 2, 2))), rng.uniform(-1, 1, (4, 4))
        images = np.tensordot(q.product_core(site), q.exact(root), (0, 0))
        found, truth = (
            q.exact(root_above(site.mirrored(), root_before(site.mirrored(), root))),
            sum(image @ image.T for image in images),
        )
        assert q.is_semidefinite(found @ found.T - truth)
        assert scale < 1 or np.abs(found @ found.T - truth).max() < 1e-10


@pytest.mark.parametrize("factor", [1 - 1e-12, 0.0, np.nan])
def test_a_wrong_factorisation_is_refused(monkeypatch, factor):
    monkeypatch.setattr("ttz.tt.proof.residual.cholesky", lambda gram: (factor * np.sqrt(gram), 0))
    with pytest.raises(NoProofError, match="no root"):
        root_above(site := Site(np.ones((1, 2, 1)), None), root_before(site, np.ones((1, 1))))


def test_row_norms_cover_underflow():
    assert Fraction(row_norms(np.array([[1e-200]]))[0]) >= Fraction(1e-200)


def lost_subtraction_step(rng):
    return q.bare_step(rng.uniform(0.5, 1, (2, 2)), 1e-18 * rng.random((2, 2)), np.eye(2))


@pytest.mark.parametrize("make", [q.one_state_step, q.hidden_residual_step, lost_subtraction_step])
def test_noise_covers_what_the_computed_residual_misses(make):
    for step in map(make, rngs()):
        missed = q.residual(step) - (0 if step.basis is None else q.exact(step.residual()))
        assert 0 < q.squared(missed) <= Fraction(error_terms(np.eye(2), step)[NOISE]) ** 2 <= 1e-26


def test_bounds_cover_an_operator_that_is_slightly_off():
    operator, inexact = np.full((1, 2, 1, 1), 0.5), 2**20
    sites, factor = [Site(None, operator)] * 2, 1 + Fraction(inexact, 2**53)
    bound = norm_bound(sites, inexact)
    _, tail, exponent = multiply(sites, np.ones(1), 0, lambda k, _: np.full((1, 2), 0.5**0.5), bound)
    root = bound.roots[1]
    assert q.squared(root.matrix) * q.TWO ** (2 * root.exponent) >= factor**2 / 2
    assert q.below((factor**2 - 1) ** 2 / 4, bound.log2_bounds(tail, exponent)[0])


def test_noise_covers_an_operator_s_own_error_where_nothing_is_rounded():
    assert error_terms(np.eye(1), q.bare_step(np.ones((1, 1)), np.ones((1, 1)), None))[NOISE] >= 2.0**-600


def test_dropped_covers_cancellation_in_the_root():
    for rng in rngs():
        root, block = np.array([[0.3], [0.7]]), np.outer([0.7, -0.3], rng.random(2))
        found = error_terms(root, q.bare_step(block, np.zeros((2, 1)), np.zeros((1, 2))))
        assert 0 < q.squared(q.exact(root).T @ q.exact(block)) <= Fraction(found[DROPPED]) ** 2 * Fraction(1001, 1000)


@pytest.mark.parametrize("bend", [0.0, 0.1])
def test_skew_bounds_the_defect(bend):
    for rng in rngs():
        row = rng.normal(size=(1, 3))
        row = row / np.linalg.norm(row) * (1 + bend)
        assert abs(q.squared(row) - 1) <= skew_of(row) <= 1e-15 + 3 * bend


def test_overlap_covers_a_bent_basis_and_a_sum_that_lost_its_small_terms():
    cancelling = np.array([[1.0, *[2.0**-54] * 62, -1.0]])
    bent = np.array([[1.2, 0.0]])
    for block, after, basis in ((cancelling, np.zeros((1, 1)), np.full((1, 64), 0.125)), (bent, bent @ bent.T, bent)):
        step = q.bare_step(block, after, basis)
        overlap = q.squared(q.exact(step.residual()) @ q.exact(basis).T)
        assert 0 < overlap <= Fraction(error_terms(np.eye(1), step)[OVERLAP]) ** 2 * Fraction(1001, 1000)


@pytest.mark.parametrize("term", [(1.0, 0.1, 0.0, 0.0), (1.0, 0.0, 0.1, 0.1), (1.5, 0.0, 0.1, 0.2)])
def test_errors_that_line_up_add_up(term):
    stretch, noise, dropped, _ = map(Fraction, term)
    for count in range(1, 12):
        total = sum((noise + dropped) * stretch**k for k in range(count))
        bound = NormBound([], [(*term, 0)] * count, 0)
        log2_error = bound.log2_bounds(np.zeros(1), 0)[0]
        assert q.below(total**2, log2_error)
        assert not q.below((count * (noise + dropped) * stretch**count) ** 2, log2_error - 0.01)


def test_errors_at_right_angles_add_up_in_squares():
    bound = NormBound([], [(1.0, 0.0, 0.25, 0.0, 0)] * 16, 0)
    assert 0 < bound.log2_bounds(np.zeros(1), 0)[0] < 0.01


def test_an_overlap_is_with_the_errors_of_the_sites_to_its_left():
    bound = NormBound([], [(1.0, 0.0, 1.0, 0.0, 0), (1.0, 0.0, 1.0, 1.0, 0)], 0)
    assert q.below(2**2, bound.log2_bounds(np.zeros(1), 0)[0])


def test_a_product_with_an_unrecorded_step_has_no_bound():
    with pytest.raises(NoProofError):
        norm_bound([Site(np.ones((1, 2, 1)), None)]).log2_bounds(np.ones(1), 0)


def test_size_covers_the_rounding_of_the_tail_s_norm():
    for rng in rngs():
        sites, tail = [Site(np.zeros((1, 1, 1)), None)], rng.random(3)
        bound = norm_bound(sites)
        multiply(sites, np.ones(1), 0, None, bound)
        assert q.below(q.squared(tail), bound.log2_bounds(tail, 0)[1])


def test_size_covers_a_result_that_outgrows_its_tail():
    sites = [Site(np.ones((1, 2, 1)), None)]
    bound, basis = norm_bound(sites), np.array([[2.0, 2.0]])
    block = sites[0].times(np.ones((1, 1))).reshape(1, 2)
    bound(0, q.bare_step(block, np.array([[0.5]]), basis))
    assert q.below(2, bound.log2_bounds(np.array([0.5]), 0)[1])


def test_scaling_is_exact_and_leaves_no_entry_above_one():
    for array in (np.array([[3e200, -1e190]]), np.array([-7.0, 6.5]), np.array([1e-320, 0.0])):
        found, exponent = scaled(array, 3)
        assert np.abs(found).max() <= 1 and (q.exact(found) * q.TWO**exponent == 8 * q.exact(array)).all()


def test_a_basis_out_of_range_is_refused():
    for value in (1e9, np.nan):
        with pytest.raises(NoProofError, match="out of range"):
            q.bare_step(np.ones((1, 1)), np.ones((1, 1)), np.full((1, 1), value)).residual()


@settings(max_examples=150)
@given(st.integers(0, 10**6))
def test_bounds_hold_for_hostile_bases(seed):
    rng = np.random.default_rng(seed)
    ranks = [1, *rng.integers(1, 4, rng.integers(0, 4)), 1]
    cores = [rng.uniform(-1, 1, (a, rng.integers(2, 4), b)) for a, b in pairwise(ranks)]
    sites = [Site(core, None) for core in cores]
    bound = norm_bound(sites)
    try:
        kept, tail, exponent = multiply(sites, np.ones(1), 0, q.hostile_choice(rng), bound)
        error, size = bound.log2_bounds(tail, exponent)
    except NoProofError:
        return
    found = q.chain(kept) @ q.exact(tail) * q.TWO**exponent
    found, truth = found.reshape([core.shape[1] for core in kept]).T.ravel(), q.chain(cores).ravel()
    assert q.below(q.squared(truth - found), error) and q.below(q.squared(truth), size)
