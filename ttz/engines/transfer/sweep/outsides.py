"""What lies outside each core of a block, between the trains on its two sides. Marginals are made of it."""

from typing import NamedTuple

import numpy as np

from ttz.engines.transfer.proof.matrices import Block
from ttz.engines.transfer.proof.train import Train
from ttz.engines.transfer.sweep.trains import closed_cores
from ttz.tt.proof.arrays import dot_each, permuted, turned
from ttz.tt.proof.loops import compilable, compiled_as, loop
from ttz.tt.proof.product import scaled


def outsides_of(left: Train, block: Block, right: Train) -> np.ndarray:
    """For each core of the block, the derivative of <left, block @ right> in its entries, up to a factor.

    The derivatives have the axes of a core in reverse, and lie end to end in one array.
    """
    return _outsides(left.cores, block.cores, right.cores, (left.tail, left.mirrored), (right.tail, right.mirrored))


def _sum_of_products(firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    total = firsts[0].dot(seconds[0].T)
    for i in range(1, len(firsts)):
        total += firsts[i].dot(seconds[i].T)
    return total


@compiled_as(_sum_of_products)
def _summed_products(firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """The sum of A B^T over two stacks of matrices."""
    return (firsts @ seconds.mT).sum(axis=0)


class _Column(NamedTuple):
    """One column's cores as matrices, with the environment to its left that has taken in the left train's core.

    A column with one state has no core in that train, and its matrix is empty.
    """

    before: np.ndarray
    operator: np.ndarray
    after: np.ndarray
    half: np.ndarray


@compilable
def _from_the_left(lefts: list[np.ndarray], cores: list[np.ndarray], rights: list[np.ndarray]) -> list[_Column]:
    """An environment has the axes: bond of the left train, of the block, of the right train."""
    columns = []
    environment, used_left, used_right = np.ones((1, 1, 1)), 0, 0
    for core in cores:
        (s, m, n, s2), (left_rank, _, rank) = core.shape, environment.shape
        before = after = np.empty((0, 0))
        half = environment
        if m > 1:
            before = turned(lefts[used_left]).reshape(-1, left_rank)
            half = before.dot(environment.reshape(left_rank, -1)).reshape(-1, m * s, rank)
            used_left += 1
        operator = permuted(core, (3, 2, 1, 0)).reshape(s2 * n, m * s)
        joined = dot_each(operator, half)
        if n > 1:
            after = permuted(rights[used_right].reshape(rank, n, -1, 1), (1, 0, 2, 3)).reshape(n * rank, -1)
            joined = joined.reshape(-1, n * rank).dot(after).reshape(len(half), s2, -1)
            used_right += 1
        environment = scaled(joined, 0)[0]
        columns.append(_Column(before, operator, after, half))
    return columns


@loop(3, 4, 3)
def _outsides(
    lefts: list[np.ndarray],
    cores: list[np.ndarray],
    rights: list[np.ndarray],
    left_end: tuple[np.ndarray, bool],
    right_end: tuple[np.ndarray, bool],
) -> np.ndarray:
    """Each end is a train's tail, and whether the train is mirrored."""
    columns = _from_the_left(closed_cores(lefts, *left_end), cores, closed_cores(rights, *right_end))
    end = sum([core.size for core in cores])
    outsides, environment = np.empty(end), np.ones((1, 1, 1))
    for k in range(len(cores) - 1, -1, -1):
        (before, operator, after, half), (s, m, n, s2) = columns[k], cores[k].shape
        if n > 1:
            environment = environment.reshape(-1, after.shape[1]).dot(after.T).reshape(len(half), s2 * n, -1)
        outsides[end - cores[k].size : end] = _summed_products(environment, half).ravel()
        end -= cores[k].size
        environment = dot_each(operator.T, environment)
        if m > 1:
            environment = before.T.dot(environment.reshape(len(before), -1)).reshape(before.shape[1], s, -1)
        environment = scaled(environment, 0)[0]
    return outsides
