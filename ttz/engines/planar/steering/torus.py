"""An embedding on the torus, found by cutting the graph open along a cycle.

A cycle that goes round the torus is doubled, and each edge at it is given to the left or the right copy. With the right
sides the result is a cylinder, which is planar, and its two ends are then glued together again. Nothing here depends
on the kind of lattice. The search can miss an embedding.
"""

import bisect
from collections.abc import Callable, Iterator

import numpy as np
import scipy.sparse

from ttz.engines.planar import tuning
from ttz.engines.planar.proof.embedding import Embedding, adjacency, components
from ttz.graph.paths import dijkstra

Embed = Callable[[np.ndarray], np.ndarray | None]


def torus_rotation(ends: np.ndarray, embed: Embed, first_cycles: float) -> np.ndarray | None:
    """A rotation of genus 1 for a connected graph that is not planar.

    It is None if the graph is still not planar without any one of the first cycles. Otherwise the search goes on until
    it succeeds, or until ``embed``, the test of planarity, raises an error.
    """
    rng, is_promising, attempt = np.random.default_rng(0), False, 0
    while is_promising or attempt < first_cycles:
        attempt += 1
        cut = _Cut(ends, _cycle(ends, rng, reach=1.0 if attempt % 2 else rng.random() ** 2), embed, rng)
        if cut.cylinder(np.zeros(0, bool)) is None:
            continue
        is_promising = True
        for sides, rotation in cut.cylinders():
            if (glued := cut.glued(sides, rotation)) is not None:
                return glued
    return None


def _cycle(ends: np.ndarray, rng: np.random.Generator, reach: float) -> np.ndarray:
    """The vertices of a long cycle made of one edge and two shortest paths from a random root.

    Paths that leave the root in different directions meet on the far side, so such a cycle usually goes round the
    torus. Only the share ``reach`` of the graph nearest the root is used, to find the short way round a thin torus.
    """
    count = int(ends.max()) + 1
    lengths = scipy.sparse.csr_array((rng.uniform(1, 2, len(ends)), tuple(ends.T)), (count, count))
    depth, parent = dijkstra(lengths, directed=False, indices=rng.integers(count), return_predecessors=True)
    closing = ends[(parent[ends[:, 0]] != ends[:, 1]) & (parent[ends[:, 1]] != ends[:, 0])]
    near = np.argsort(depth[closing].sum(axis=1), kind="stable")[: int(reach * len(closing)) + 1]
    closing = closing[near[-int(tuning.CYCLE_CANDIDATES) :]]
    a, b = closing.T
    while (a != b).any():
        a, b = np.where((a != b) & (depth[a] >= depth[b]), parent[a], a), np.where(depth[b] > depth[a], parent[b], b)
    best = np.argmax(depth[closing].sum(axis=1) - 2 * depth[a])
    left, right = ([end] for end in closing[best])
    for path in (left, right):
        while path[-1] != a[best]:
            path.append(parent[path[-1]])
    return np.array(left + right[-2::-1], np.int64)


class _Cut:
    """A graph cut open along ``cycle``. ``attached`` has the other half-edges at the cycle.

    *Sides* flag the first few attached half-edges: True for one on the right.
    """

    def __init__(self, ends: np.ndarray, cycle: np.ndarray, embed: Embed, rng: np.random.Generator) -> None:
        self.ends, self.cycle, self.embed, self.rng = ends, cycle, embed, rng
        self.count, length = int(ends.max()) + 1, len(cycle)
        place = np.full(self.count, -1)
        place[cycle] = np.arange(length)
        self.place, far = place[ends.ravel()], place[ends[:, ::-1].ravel()]
        step = np.where((self.place >= 0) & (far >= 0), (far - self.place) % length, 0)
        self.forward, self.backward, self.attached = (
            np.flatnonzero(flags)[np.argsort(self.place[flags], kind="stable")]
            for flags in (step == 1, step == length - 1, (self.place >= 0) & (step != 1) & (step != length - 1))
        )

    def cylinder(self, sides: np.ndarray) -> np.ndarray | None:
        """A random planar rotation of the cut graph, without the attached edges that have no side yet.

        After the graph's own edges come the right copy of the cycle, and spokes from each copy to a hub of its own.
        """
        length, moved = len(self.cycle), self.attached[: len(sides)][sides]
        vertex, copies = self.ends.flatten(), self.count + np.arange(length)
        vertex[moved] = copies[self.place[moved]]
        edges = np.delete(vertex.reshape(-1, 2), self.attached[len(sides) :] // 2, axis=0)
        ring = np.column_stack([copies, np.roll(copies, 1)])
        spokes = np.column_stack([np.append(self.cycle, copies), self.count + length + np.repeat([0, 1], length)])
        return self.embed(self.rng.permutation(self.count + length + 2)[np.concatenate([edges, ring, spokes])])

    def cylinders(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Sides of all attached half-edges with their planar rotations, by a short depth-first search from a guess."""
        guess = self._guess()
        stack = [guess[:1]]
        for _ in range(int(tuning.CORRECTIONS)):
            if not stack:
                return
            fixed = stack.pop()
            sides = np.append(fixed, guess[len(fixed) :])
            if (rotation := self.cylinder(sides)) is not None:
                yield sides, rotation
                # Where two vertices cut the cylinder, one end can be embedded mirrored, and glue into a Klein bottle.
                for _ in range(int(tuning.REDRAWINGS)):
                    rotation = self.cylinder(sides)
                    assert rotation is not None
                    yield sides, rotation
                return
            if self.cylinder(fixed) is not None:
                stop = self._first_conflict(sides, len(fixed))
                stack += [np.append(sides[:k], not sides[k]) for k in range(len(fixed), stop)]

    def glued(self, sides: np.ndarray, rotation: np.ndarray) -> np.ndarray | None:
        """The rotation that comes of gluing a cylinder's ends together, if it is on the torus."""
        position, size, length = np.argsort(rotation), len(rotation), len(self.cycle)
        is_right = np.zeros(self.ends.size, bool)
        is_right[self.attached] = sides
        # At a vertex of the cycle, the left copy's edges come first, and each copy's are counted from its spoke.
        spoke = np.where(self.place >= 0, position[self.ends.size + 2 * (length + length * is_right + self.place)], 0)
        rotation = np.lexsort(((position[: self.ends.size] - spoke) % size, is_right, self.ends.ravel()))
        return rotation if Embedding(self.ends, rotation).genus == 1 else None

    def _first_conflict(self, sides: np.ndarray, good: int) -> int:
        """The least number of these sides that have no cylinder, if ``good`` of them have one and all have none."""
        return bisect.bisect(range(len(sides)), False, good + 1, key=lambda k: self.cylinder(sides[:k]) is None)

    def _guess(self) -> np.ndarray:
        """The sides in a planar embedding of a wide band around the cycle.

        A small piece of the band can often be drawn on either side, so ``attached`` is sorted to have those last.
        """
        graph = adjacency(self.count, self.ends)
        distance = dijkstra(graph, directed=False, indices=self.cycle, unweighted=True, min_only=True)[self.ends]
        radius = max(distance.max() // 2, 1)
        while radius:
            edges = np.flatnonzero(distance.max(axis=1) <= radius)
            rotation = self.embed(self.ends[edges])
            if rotation is not None:
                pieces = components(self.count, self.ends[edges[distance[edges].min(axis=1) > 0]])[1]
                piece = pieces[self.ends.ravel()[self.attached ^ 1]]
                self.attached = self.attached[np.lexsort((piece, -np.bincount(piece)[piece]))]
                position = np.zeros(self.ends.size, np.int64)
                position[2 * edges[rotation // 2] + rotation % 2] = np.arange(len(rotation))
                at = self.place[self.attached]
                own, back = (position[half] - position[self.forward[at]] for half in (self.attached, self.backward[at]))
                return own % len(rotation) > back % len(rotation)
            radius //= 2
        return np.zeros(len(self.attached), bool)
