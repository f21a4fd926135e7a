"""The operations on small arrays that the loops need: each as a library's call, and spelled out for the compiler."""

import math

import numpy as np
from scipy.linalg.blas import dasum
from scipy.linalg.lapack import dpotrf

from ttz.tt.proof.loops import compiled_as


def _dot_each(matrix: np.ndarray, stack: np.ndarray) -> np.ndarray:
    products = np.empty((len(stack), len(matrix), stack.shape[2]))
    for i in range(len(stack)):
        np.dot(matrix, stack[i], products[i])
    return products


@compiled_as(_dot_each)
def dot_each(matrix: np.ndarray, stack: np.ndarray) -> np.ndarray:
    """The matrix times each of a stack of matrices."""
    return matrix @ stack


def _permuted(array: np.ndarray, axes: tuple[int, int, int, int]) -> np.ndarray:
    view = array.transpose(axes)
    copy = np.empty(view.shape)
    for a in range(view.shape[0]):
        for b in range(view.shape[1]):
            for c in range(view.shape[2]):
                for d in range(view.shape[3]):
                    copy[a, b, c, d] = view[a, b, c, d]
    return copy


@compiled_as(_permuted)
def permuted(array: np.ndarray, axes: tuple[int, int, int, int]) -> np.ndarray:
    """A contiguous array with the four axes in this order."""
    return np.ascontiguousarray(array.transpose(axes))


def _turned(core: np.ndarray) -> np.ndarray:
    left, states, right = core.shape
    copy = np.empty((right, states, left))
    for b in range(right):
        for state in range(states):
            for a in range(left):
                copy[b, state, a] = core[a, state, b]
    return copy


@compiled_as(_turned)
def turned(core: np.ndarray) -> np.ndarray:
    """A contiguous copy of the core with its two bonds swapped."""
    return core.T.copy()


def _sum_of_sizes(array: np.ndarray) -> float:
    total = 0.0
    for i in range(array.size):
        total += abs(array.flat[i])
    return total


@compiled_as(_sum_of_sizes)
def sum_of_sizes(array: np.ndarray) -> float:
    return dasum(array.ravel())


def _sum_of_squares(array: np.ndarray) -> float:
    total = 0.0
    for i in range(array.size):
        total += array.flat[i] * array.flat[i]
    return total


@compiled_as(_sum_of_squares)
def sum_of_squares(array: np.ndarray) -> float:
    return float(np.vdot(array, array))


def _row_squares(matrix: np.ndarray) -> np.ndarray:
    squares = np.empty(len(matrix))
    for i in range(len(matrix)):
        squares[i] = sum_of_squares(matrix[i])
    return squares


@compiled_as(_row_squares)
def row_squares(matrix: np.ndarray) -> np.ndarray:
    """The sum of the squares in each row."""
    return np.vecdot(matrix, matrix)


def _add_to_diagonal(matrix: np.ndarray, terms: np.ndarray) -> None:
    for i in range(len(matrix)):
        matrix[i, i] += terms[i]


@compiled_as(_add_to_diagonal)
def add_to_diagonal(matrix: np.ndarray, terms: np.ndarray) -> None:
    matrix.flat[:: len(matrix) + 1] += terms


def _is_within(array: np.ndarray, limit: float) -> bool:
    inside = 0
    for i in range(array.size):
        inside += abs(array.flat[i]) <= limit
    return inside == array.size


@compiled_as(_is_within)
def is_within(array: np.ndarray, limit: float) -> bool:
    """Whether all entries are float64 numbers of at most this size."""
    return array.dtype == float and np.abs(array).max() <= limit


def _cholesky(gram: np.ndarray) -> tuple[np.ndarray, bool]:
    size = len(gram)
    root = np.zeros((size, size))
    for j in range(size):
        for i in range(j, size):
            rest = gram[i, j]
            for k in range(j):
                rest -= root[i, k] * root[j, k]
            if i == j and not rest > 0:
                return root, False
            root[i, j] = math.sqrt(rest) if i == j else rest / root[j, j]
    return root, True


@compiled_as(_cholesky)
def cholesky(gram: np.ndarray) -> tuple[np.ndarray, bool]:
    """A lower triangle K with K K^T near the symmetric ``gram``, and whether the factorisation came to its end."""
    upper, failed = dpotrf(gram.T)
    return upper.T, not failed


def _weighed_copies(weights: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    rows, columns = matrix.shape
    copies = np.empty((len(weights), rows, columns))
    for copy in range(len(weights)):
        for i in range(rows):
            for j in range(columns):
                copies[copy, i, j] = weights[copy, i] * matrix[i, j]
    return copies


@compiled_as(_weighed_copies)
def weighed_copies(weights: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """A copy of the matrix for each row of ``weights``, which has a factor for each row of the matrix."""
    return weights[:, :, None] * matrix


def _largest_ratios(stack: np.ndarray, divisors: np.ndarray) -> np.ndarray:
    count, rows, columns = stack.shape
    largest = np.zeros((rows, columns))
    for i in range(count):
        for j in range(rows):
            inverse = 1 / divisors[i, j]
            for k in range(columns):
                largest[j, k] = max(largest[j, k], stack[i, j, k] * inverse)
    return largest


@compiled_as(_largest_ratios)
def largest_ratios(stack: np.ndarray, divisors: np.ndarray) -> np.ndarray:
    """The largest, entry by entry, of a stack of positive matrices whose rows are each divided by a positive number.

    All must be finite, and so must the divisors' reciprocals. A ratio may meet two roundings.
    """
    return (stack / divisors[:, :, None]).max(axis=0)
