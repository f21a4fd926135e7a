"""Each operation that is spelled out for the compiler, run as plain Python against its library form."""

import numpy as np
import pytest

from ttz.engines.transfer.sweep import outsides
from ttz.tt import factorise
from ttz.tt.proof import arrays
from ttz.tt.proof.loops import MARKED


def gram(rng, size):
    root = rng.normal(size=(size, size + 3))
    return root @ root.T


ARGUMENTS = {
    arrays.dot_each: lambda rng, a, b, c, d: (rng.normal(size=(a, b)), rng.normal(size=(c, b, d))),
    arrays.permuted: lambda rng, *shape: (rng.normal(size=shape), tuple(rng.permutation(4).tolist())),
    arrays.turned: lambda rng, a, b, c, _: (rng.normal(size=(a, b, c)),),
    arrays.sum_of_sizes: lambda rng, a, b, *_: (rng.normal(size=(a, b)).T,),
    arrays.sum_of_squares: lambda rng, a, b, *_: (rng.normal(size=(a, b)).T,),
    arrays.row_squares: lambda rng, a, b, *_: (rng.normal(size=(a, b)),),
    arrays.add_to_diagonal: lambda rng, a, *_: (rng.normal(size=(a, a)), rng.normal(size=a)),
    arrays.is_within: lambda rng, a, b, *_: (rng.normal(size=(a, b)), 1.5),
    arrays.cholesky: lambda rng, a, *_: (gram(rng, a),),
    arrays.weighed_copies: lambda rng, a, b, c, _: (rng.normal(size=(a, b)), rng.normal(size=(b, c))),
    arrays.largest_ratios: lambda rng, a, b, c, _: (rng.random((a, b, c)), rng.random((a, b))),
    factorise._take_out: lambda rng, a, *_: (rng.normal(size=a), rng.normal(size=a)),
    outsides._summed_products: lambda rng, a, b, c, d: (rng.normal(size=(a, b, d)), rng.normal(size=(a, c, d))),
}
BASES = [factorise.singular_basis, factorise.pivoted_basis, factorise.gram_basis]


def both_forms(operation):
    return operation, MARKED[operation]


def parts(result):
    return [] if result is None else list(result) if isinstance(result, tuple) else [result]


def test_every_spelled_out_operation_of_these_modules_is_listed():
    modules = {module.__name__ for module in (arrays, factorise, outsides)}
    spelled_out = {one for one, own in MARKED.items() if one.__module__ in modules and one.__name__ != own.__name__}
    assert spelled_out == {*ARGUMENTS, *BASES}


@pytest.mark.parametrize("operation", ARGUMENTS, ids=lambda operation: operation.__name__)
def test_both_forms_give_the_same_and_change_the_same(operation):
    for seed in range(20):
        found = []
        for form in both_forms(operation):
            rng = np.random.default_rng(seed)
            arguments = ARGUMENTS[operation](rng, *rng.integers(1, 5, 4).tolist())
            found.append([*parts(form(*arguments)), *arguments])
        for ours, theirs in zip(*found, strict=True):
            assert np.shape(ours) == np.shape(theirs) and np.allclose(ours, theirs, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("is_within", both_forms(arrays.is_within))
@pytest.mark.parametrize("place", range(3))
def test_only_numbers_up_to_the_limit_are_within_it(is_within, place):
    for value in (np.nan, np.inf, -np.inf, -2.000001, 2.000001, -2.0, 2.0):
        assert is_within(np.insert(np.ones(2), place, value), 2.0) == (abs(value) == 2)


@pytest.mark.parametrize("turned", both_forms(arrays.turned))
def test_a_turned_core_is_a_copy(turned):
    core = np.ones((1, 3, 1))
    assert not np.shares_memory(turned(core), core)


@pytest.mark.parametrize("cholesky", both_forms(arrays.cholesky))
def test_a_factorisation_says_when_it_fails(cholesky):
    assert not cholesky(np.array([[1.0, 2.0], [2.0, 1.0]]))[1] and not cholesky(np.zeros((1, 1)))[1]


@pytest.mark.parametrize("largest_ratios", both_forms(arrays.largest_ratios))
def test_the_extreme_ratios_of_a_chain_stay_in_range(largest_ratios):
    stack, divisors = np.array([[[2.0**-400], [2.0**-400], [2.0**60]]]), np.array([[2.0**61, 2.0**-300, 2.0**61]])
    assert largest_ratios(stack, divisors).ravel().tolist() == [2.0**-461, 2.0**-100, 0.5]


@pytest.mark.parametrize("basis", BASES, ids=lambda basis: basis.__name__)
@pytest.mark.parametrize(("eps", "max_rank"), [(1e-2, 99), (1e-5, 99), (0.0, 99), (1e-9, 3)])
def test_the_spelled_out_basis_is_orthonormal_and_nearly_as_short_as_the_best(basis, eps, max_rank):
    """The two forms choose other rows, so they are compared by what they lose."""
    for rng in map(np.random.default_rng, range(5)):
        matrix = rng.normal(size=(9, 8)) * 0.1 ** np.arange(8) @ rng.normal(size=(8, 12))
        (rows, loss), best = (
            MARKED[basis](matrix.copy(), eps, max_rank),
            factorise.singular_basis(matrix, eps, max_rank),
        )
        assert np.allclose(rows @ rows.T, np.eye(len(rows)), atol=1e-13)
        assert loss == pytest.approx(((matrix - matrix @ rows.T @ rows) ** 2).sum() / (matrix**2).sum(), abs=1e-14)
        assert len(rows) <= min(len(best[0]) + 2, max_rank)
        assert loss <= max(eps**2, 1e-28) or (len(rows) == max_rank and loss <= 100 * best[1])


@pytest.mark.parametrize("value", [0.0, 1e-200, np.inf, np.nan])
def test_the_spelled_out_basis_of_a_degenerate_matrix_is_one_unit_row(value):
    rows, _ = MARKED[factorise.pivoted_basis](np.full((3, 4), value), 1e-6, 5)
    assert rows.shape == (1, 4) and np.linalg.norm(rows) == pytest.approx(1)
