"""The rounding kernel against dense extended-precision arithmetic."""

import numpy as np
import pytest
import scipy.linalg

from tests.platforms import needs_long_double
from ttz.tt.factorise import pivoted_basis, svd
from ttz.tt.rounding import round_cores


def dense(cores):
    vector = np.ones((1, 1), dtype=np.longdouble)
    for core in cores:
        vector = (vector @ core.reshape(len(core), -1).astype(np.longdouble)).reshape(-1, core.shape[2])
    return vector


def random_cores(rng, decay):
    sizes = rng.integers(1, 5, size=rng.integers(1, 7))
    ranks = [1, *rng.integers(1, 8, size=len(sizes) - 1), 1]
    shapes = zip(ranks, sizes, ranks[1:], strict=False)
    return [rng.standard_normal(shape) * decay ** np.arange(shape[2]) for shape in shapes]


@pytest.mark.parametrize("seed", range(60))
@needs_long_double
def test_reported_loss_is_true_and_tight(seed):
    rng = np.random.default_rng(seed)
    cores, eps = random_cores(rng, rng.choice([1, 0.1, 1e-3])), 10 ** rng.uniform(-12, -0.5)
    max_rank = [None, 2][seed % 2]
    found = round_cores(cores, eps, max_rank)
    norm = np.linalg.norm(dense(cores))
    error = np.linalg.norm(dense(cores) - np.ldexp(dense(found.cores), found.exponent))
    assert error <= np.exp(found.log_error) <= 1.01 * error + 1e-12 * norm
    assert norm <= np.exp(found.log_norm) <= 1.01 * norm
    assert max(len(core) for core in found.cores) <= 2 if max_rank else error <= eps * norm + 1e-14 * norm


def test_svd_retries_with_gesvd(monkeypatch):
    drivers, real = [], scipy.linalg.svd

    def fail(*args, **kwargs):
        raise np.linalg.LinAlgError("SVD did not converge")

    monkeypatch.setattr(np.linalg, "svd", fail)
    monkeypatch.setattr(scipy.linalg, "svd", lambda *a, **k: drivers.append(k["lapack_driver"]) or real(*a, **k))
    assert svd(np.diag([3.0, 4.0]))[1] == pytest.approx([4, 3])
    assert drivers == ["gesvd"]


@pytest.mark.parametrize("max_rank", [4, 100])
def test_pivoted_basis_is_near_the_best(max_rank):
    rng = np.random.default_rng(0)
    values = 0.2 ** np.arange(20)
    matrix = np.linalg.qr(rng.standard_normal((20, 20)))[0] * values @ np.linalg.qr(rng.standard_normal((50, 20)))[0].T
    rows, loss = pivoted_basis(matrix, 1e-8, max_rank)
    error = np.linalg.norm(matrix - matrix @ rows.T @ rows) / np.linalg.norm(matrix)
    assert error == pytest.approx(np.sqrt(loss), rel=1e-3)
    assert error <= (1.05 * values[4] if max_rank == 4 else 1e-8)
    assert len(rows) <= min(max_rank, 13)
