"""The quick basis: it reports what it really lost, and a truncation that relies on it still keeps to its accuracy."""

import numpy as np
import pytest

from ttz.tt.factorise import gram_basis, singular_basis
from ttz.tt.proof.product import Site, multiply
from ttz.tt.truncation import BY_GRAM, NarrowSketchError, accuracy
from ttz.tt.weighing import NO_SKETCH, left_roots


def decaying(rng, graded):
    """Singular values from 1 to 1e-15. Unless the rows are ``graded`` too, their Gram matrix loses half of those."""
    left = np.eye(16) + 0.1 * np.tril(rng.normal(size=(16, 16))).T if graded else rng.normal(size=(16, 16))
    return left * 0.1 ** np.arange(16) @ np.linalg.qr(rng.normal(size=(40, 16)))[0].T


def lost_by(rows, matrix):
    return np.linalg.norm(matrix - matrix @ rows.T @ rows) / np.linalg.norm(matrix)


@pytest.mark.parametrize("eps", [1e-3, 1e-6, 1e-10])
def test_the_quick_basis_is_about_as_short_as_the_best(eps):
    matrix = decaying(np.random.default_rng(0), graded=True)
    rows, lost = gram_basis(matrix, eps, 16)
    assert lost**0.5 == pytest.approx(lost_by(rows, matrix), rel=1e-3) and lost**0.5 < 2 * eps
    assert len(rows) <= len(singular_basis(matrix, eps, 16)[0]) + 1


@pytest.mark.parametrize("graded", [True, False])
@pytest.mark.parametrize("eps", [1e-4, 1e-10])
def test_a_truncation_by_gram_matrices_keeps_its_accuracy(eps, graded):
    for rng in map(np.random.default_rng, range(10)):
        wanted = accuracy(eps, 16, BY_GRAM)
        choose = wanted([Site(np.ones((1, 2, 1)), None)] * 5, [np.eye(16)] * 5)
        blocks = [decaying(rng, graded) for _ in range(4)]
        error = np.linalg.norm([lost_by(choose(k, block), block) for k, block in enumerate(blocks)])
        assert wanted.loss() == pytest.approx(error, rel=1e-3) and error <= eps


@pytest.mark.parametrize("block", [np.zeros((3, 8)), np.random.default_rng(0).normal(size=(6, 8))])
def test_a_truncation_by_gram_matrices_keeps_its_rank_and_survives_zeros(block):
    rows = accuracy(1e-6, 2, BY_GRAM)([Site(np.ones((1, 2, 1)), None)] * 2, [np.eye(len(block))] * 2)(1, block)
    assert len(rows) <= 2 and np.allclose(rows @ rows.T, np.eye(len(rows)))


def test_roots_follow_the_gram_matrices_of_a_long_train():
    cores = list(1e3 * np.random.default_rng(0).normal(size=(200, 3, 2, 3)))
    cores[0], gram = cores[0][:1], np.ones((1, 1))
    for core, root in zip(cores, left_roots([Site(core, None) for core in cores], NO_SKETCH), strict=True):
        assert np.allclose(root @ root.T / (root**2).sum(), gram)
        gram = np.einsum("ab,asc,bsd->cd", gram, core, core)
        gram /= gram.trace()


def potts_product(rng, labels=9, columns=4, rank=3):
    """A train under a row of weak Potts couplings, with the exact product as an array."""
    ranks, bonds = [1, *[rank] * (columns - 1), 1], [1, *[labels] * (columns - 1), 1]
    table, sites, exact = np.ones((labels, labels)) + 0.5 * np.eye(labels), [], np.ones((1, 1))
    for k in range(columns):
        core = rng.random((ranks[k], labels, ranks[k + 1]))
        onward = np.eye(labels) if bonds[k + 1] > 1 else np.ones((labels, 1))
        operator = np.einsum("sm,mn,mt->smnt", table[: bonds[k]], table, onward)
        sites.append(Site(core, operator))
        both = np.einsum("anb,smnt->asmbt", core, operator)
        exact = (exact @ both.reshape(exact.shape[1], -1)).reshape(-1, ranks[k + 1] * bonds[k + 1])
    return sites, exact.reshape([labels] * columns)


def error_of(sites, exact, wanted):
    cores, tail, exponent = multiply(sites, np.ones(1), 0, wanted(sites, None), None)
    found = np.ones((1, 1))
    for core in cores:
        found = (found @ core.reshape(len(core), -1)).reshape(-1, core.shape[2])
    return np.linalg.norm((found @ tail * 2.0**exponent).reshape(exact.shape).T - exact) / np.linalg.norm(exact)


def test_a_sketched_truncation_is_nearly_as_good_and_knows_its_error():
    for rng in map(np.random.default_rng, range(8)):
        sites, exact = potts_product(rng, rank=6)
        sketch = NO_SKETCH.for_rank(9, 9)
        assert left_roots(sites, sketch)[2].shape == (54, 18)
        wanted = accuracy(0.0, 9, BY_GRAM, sketch)
        error = error_of(sites, exact, wanted)
        assert error < 2.5 * error_of(sites, exact, accuracy(0.0, 9, BY_GRAM))
        assert error / 2 < wanted.loss() < 2 * error


def test_a_sketch_that_is_too_narrow_for_the_accuracy_is_refused():
    sites, exact = potts_product(np.random.default_rng(0))
    with pytest.raises(NarrowSketchError):
        error_of(sites, exact, accuracy(1e-9, 100, BY_GRAM, NO_SKETCH.for_rank(3, 9)))
