"""The quick basis: it reports what it really lost, and a truncation that relies on it still keeps to its accuracy."""

import numpy as np
import pytest

from ttz.tt.factorise import gram_basis, singular_basis
from ttz.tt.proof.product import Site
from ttz.tt.truncation import BY_GRAM, accuracy, left_roots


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
    for core, root in zip(cores, left_roots([Site(core, None) for core in cores]), strict=True):
        assert np.allclose(root @ root.T / (root**2).sum(), gram)
        gram = np.einsum("ab,asc,bsd->cd", gram, core, core)
        gram /= gram.trace()
