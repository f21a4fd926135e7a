"""Graphs with a cyclic order of the edges at each vertex, and the faces which that order defines."""

from functools import cached_property

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from ttz.core.proof.checks import check


def adjacency(count: int, ends: np.ndarray) -> scipy.sparse.csr_array:
    """A matrix with an entry for each row of ``ends``, in that direction only."""
    return scipy.sparse.csr_array((np.ones(len(ends)), tuple(ends.T.astype(np.int32))), shape=(count, count))


def components(count: int, ends: np.ndarray) -> tuple[int, np.ndarray]:
    """The number of connected components of a graph on ``count`` vertices, and the component of each vertex."""
    number, labels = connected_components(adjacency(count, ends), directed=False)
    return int(number), labels.astype(np.int64)


def cycles(permutation: np.ndarray) -> tuple[int, np.ndarray]:
    """The number of cycles of a permutation, and the cycle of each element."""
    return components(len(permutation), np.column_stack([np.arange(len(permutation)), permutation]))


def sign_of(permutation: np.ndarray) -> int:
    return -1 if (len(permutation) - cycles(permutation)[0]) % 2 else 1


def check_permutation(order: np.ndarray, count: int, what: str) -> None:
    is_list = order.dtype.kind == "i" and order.shape == (count,)
    check(is_list and (np.sort(order) == np.arange(count)).all(), f"the order must list each {what} once")


class Embedding:
    """A graph with no loop and no isolated vertex, on the oriented surface that ``rotation`` defines.

    Edge e has the half-edges 2e and 2e + 1, at the vertices ``ends[e]``. ``rotation`` is a proposal. It lists the
    half-edges of vertex 0 in their cyclic order, then those of vertex 1, and so on.
    """

    def __init__(self, ends: np.ndarray, rotation: np.ndarray) -> None:
        check_permutation(rotation, ends.size, "half-edge")
        self.ends, self.rotation, self.vertex = ends, rotation, ends.ravel()
        self.degrees = np.bincount(self.vertex)
        check(self.degrees.all() and (ends[:, 0] != ends[:, 1]).all(), "the graph has a loop or an isolated vertex")
        check((np.diff(self.vertex[rotation]) >= 0).all(), "the half-edges must be listed vertex by vertex")
        stops = np.cumsum(self.degrees)
        self.last = rotation[stops - 1]
        """The last half-edge of each vertex."""
        following = np.empty_like(rotation)
        following[rotation] = np.roll(rotation, -1)
        following[self.last] = rotation[stops - self.degrees]
        self.n_faces, self.face = cycles(following ^ 1)
        """The face of each half-edge. A face turns to the next half-edge of a vertex, and then runs along its edge."""

    @cached_property
    def genus(self) -> int:
        """The sum of the components' genera, by Euler's formula (P4)."""
        n_vertices = len(self.degrees)
        return components(n_vertices, self.ends)[0] - (n_vertices - len(self.ends) + self.n_faces) // 2

    def even_faces(self, flags: np.ndarray) -> np.ndarray:
        """For each face, whether an even number of its half-edges have their flag set."""
        return np.bincount(self.face[flags], minlength=self.n_faces) % 2 == 0
