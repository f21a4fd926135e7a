"""Low-rank bases of one matrix: all that truncation asks of LAPACK."""

import math
from functools import lru_cache

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from ttz.tt.proof.arrays import add_to_diagonal, cholesky, row_squares, sum_of_sizes, sum_of_squares
from ttz.tt.proof.loops import compilable, compiled_as


def svd(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The thin SVD. If the fast driver fails to converge, the sturdier ``gesvd`` takes over."""
    try:
        return np.linalg.svd(matrix, full_matrices=False)
    except np.linalg.LinAlgError:
        return scipy.linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")


def _orthogonalised(matrix: np.ndarray, eps: float, max_rank: int) -> tuple[np.ndarray, float]:
    """Every basis, when compiled: Gram and Schmidt's method on the longest row left, until ``eps`` is reached."""
    count, length = matrix.shape
    rest, squares = matrix.copy(), row_squares(matrix)
    rows, total = np.zeros((min(count, length, max_rank), length)), squares.sum()
    if not 0 < total < math.inf:
        rows[0, 0] = 1.0
        return rows[:1], 0.0
    for rank in range(len(rows)):
        pivot, row = squares.argmax(), rows[rank]
        if rank and (squares.sum() <= eps * eps * total or squares[pivot] < 1e-300):
            return rows[:rank], squares.sum() / total
        for j in range(length):
            row[j] = rest[pivot, j] / math.sqrt(squares[pivot])
        for earlier in range(rank):  # a second time, since most of the row has cancelled
            _take_out(row, rows[earlier])
        size = math.sqrt(sum_of_squares(row))
        if size < 0.1:
            return rows[: max(rank, 1)], squares.sum() / total
        for j in range(length):
            row[j] /= size
        squares[pivot] = 0.0
        for i in range(count):
            squares[i] = _take_out(rest[i], row) if squares[i] else 0.0
    return rows, squares.sum() / total


def _taken_out(row: np.ndarray, unit: np.ndarray) -> float:
    share = square = 0.0
    for j in range(len(row)):
        share += row[j] * unit[j]
    for j in range(len(row)):
        row[j] -= share * unit[j]
        square += row[j] * row[j]
    return square


@compiled_as(_taken_out)
def _take_out(row: np.ndarray, unit: np.ndarray) -> float:
    """Take the part along a unit vector out of a row. Returns the squared length that is left."""
    row -= row.dot(unit) * unit
    return sum_of_squares(row)


@compiled_as(_orthogonalised)
def singular_basis(matrix: np.ndarray, eps: float, max_rank: int) -> tuple[np.ndarray, float]:
    """The fewest orthonormal rows that span ``matrix`` to relative error ``eps``, and the squared error left."""
    _, values, rows = svd(matrix)
    rank, loss = _choose_rank(values * values, eps, max_rank)
    return rows[:rank], loss


@compiled_as(_orthogonalised)
def pivoted_basis(matrix: np.ndarray, eps: float, max_rank: int) -> tuple[np.ndarray, float]:
    """As :func:`singular_basis`, several times faster and with a few more rows, from a pivoted QR factorisation.

    Where ``max_rank`` binds, every row counts, so the SVD of the triangular factor picks them.
    """
    packed, _, tau, _, _ = lapack.dgeqp3(matrix.T, lwork=40 * len(matrix) + 40)
    triangle = packed[: len(tau)] * _upper_mask(len(tau), len(matrix))
    squares = np.vecdot(triangle, triangle)
    rank, loss = _choose_rank(squares, eps, min(len(tau), max_rank + max_rank // 4 + 2))
    rows = lapack.dorgqr(packed[:, :rank], tau[:rank], lwork=40 * rank, overwrite_a=True)[0].T
    if rank <= max_rank:
        return rows, loss
    mixing, more = singular_basis(triangle[:rank].T, 0.0, max_rank)
    return mixing @ rows, loss + more


@compiled_as(_orthogonalised)
def gram_basis(matrix: np.ndarray, eps: float, max_rank: int) -> tuple[np.ndarray, float]:
    """As :func:`pivoted_basis`, and faster again, from a pivoted Cholesky factorisation of the Gram matrix.

    That squares the condition number, so the rows are only nearly orthonormal, and may miss ``eps``. The error that is
    returned is measured afterwards.
    """
    gram = matrix.dot(matrix.T)
    total = sum(gram.diagonal().tolist())
    least_pivot = eps * eps * total / (1 + len(gram) / 32)  # all that is left over is about so many times the next
    lower, order, rank, _ = lapack.dpstrf(gram.T, least_pivot, 1, 1)
    if not 0 < rank <= max_rank:
        return matrix, math.inf
    rows = blas.dtrsm(1.0, lower[:rank, :rank], matrix.take(order[:rank] - 1, 0).T, 1, 1, 1, 0, 1).T
    rest = matrix.dot(rows.T).dot(rows)
    rest -= matrix
    return rows, float(np.vdot(rest, rest)) / total


@compilable
def gram_root(gram: np.ndarray) -> np.ndarray:
    """K with K K^T near a multiple of the contiguous ``gram``, which it overwrites.

    Where the factorisation fails, K is the root of the diagonal. It steers truncation and enters no bound.
    """
    diagonal = gram.ravel()[:: len(gram) + 1]
    diagonal *= 1 + 1e-14  # keeps it positive definite
    size = sum_of_sizes(diagonal)
    if not 1e-8 < size < 1e8:
        gram *= 1 / (size + 1e-300)
    root, is_whole = cholesky(gram)
    if not is_whole:
        diagonal += 1e-280
        root, is_whole = cholesky(gram)
    if not is_whole:
        root = np.zeros(gram.shape)
        add_to_diagonal(root, np.sqrt(diagonal))
    return root


def _choose_rank(squares: np.ndarray, eps: float, max_rank: int) -> tuple[int, float]:
    tails = squares[::-1].cumsum()
    total = tails[-1]
    rank = max(min(len(tails) - int(tails.searchsorted(eps * eps * total, "right")), max_rank), 1)
    return rank, float(tails[-rank - 1] / total) if rank < len(tails) and total > 0 else 0.0


@lru_cache(maxsize=64)
def _upper_mask(rows: int, columns: int) -> np.ndarray:
    return np.arange(rows)[:, None] <= np.arange(columns)
