"""From an embedding to the orientations and signs that the Pfaffians need."""

import numpy as np
from scipy.sparse.csgraph import breadth_first_order

from ttz.engines.planar import tuning
from ttz.engines.planar.proof.embedding import Embedding, adjacency, components
from ttz.engines.planar.proof.kasteleyn import dimer_faults, ising_faults


class _Forest:
    """A spanning forest of the ``allowed`` edges of a graph."""

    def __init__(self, count: int, ends: np.ndarray, allowed: np.ndarray) -> None:
        roots = np.unique(components(count, ends[allowed])[1], return_index=True)[1]
        joined = np.concatenate([ends[allowed], np.column_stack([roots, np.full(len(roots), count)])])
        order, parent = breadth_first_order(adjacency(count + 1, joined), count, directed=False)
        self._ends, self._parent, self._upwards = ends, parent.tolist(), order[:0:-1].tolist()
        self._edge_above = np.full(count, -1)
        for child, other in (ends.T, ends.T[::-1]):
            edges = np.flatnonzero(allowed & (parent[child] == other))
            self._edge_above[child[edges]] = edges
        self.edges = self._flags(self._edge_above)

    def _flags(self, edges: np.ndarray) -> np.ndarray:
        flags = np.zeros(len(self._ends), bool)
        flags[edges[edges >= 0]] = True
        return flags

    def join(self, odd: np.ndarray) -> np.ndarray:
        """Flags the edges of the forest that meet just the ``odd`` vertices an odd number of times."""
        below = [*odd.tolist(), False]
        for v in self._upwards:
            below[self._parent[v]] ^= below[v]
        return self._flags(self._edge_above[np.array(below[:-1], bool)])

    def with_cycles(self, flags: np.ndarray, closing: np.ndarray) -> np.ndarray:
        """``flags``, changed along each sum of the cycles that the edges ``closing`` make with the forest."""
        rows = flags[None]
        for edge in closing:
            cycle = self.join(np.bincount(self._ends[edge], minlength=len(self._edge_above)) % 2 == 1)
            cycle[edge] = True
            rows = np.concatenate([rows, rows ^ cycle])
        return rows


def ising_orientations(embedding: Embedding) -> tuple[np.ndarray, np.ndarray]:
    """An even orientation for each homology class, and the signs of each Pfaffian, by a tree and a dual tree."""
    count, none = len(embedding.degrees), np.zeros(len(embedding.ends), bool)
    tree = _Forest(count, embedding.ends, ~none)
    dual = _Forest(embedding.n_faces, embedding.face.reshape(-1, 2), ~tree.edges)
    closing = np.flatnonzero(~tree.edges & ~dual.edges)
    heads = tree.join(np.bincount(embedding.ends[:, 0], minlength=count) % 2 == 1)
    return tree.with_cycles(heads, closing), dual.with_cycles(dual.join(ising_faults(embedding, none)), closing)


def kasteleyn_orientation(embedding: Embedding) -> np.ndarray:
    none = np.zeros(len(embedding.ends), bool)
    return _Forest(embedding.n_faces, embedding.face.reshape(-1, 2), ~none).join(dimer_faults(embedding, none))


def refinement(ends: np.ndarray, rotation: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An embedded Ising graph with low degrees, and an even number of edges in each component.

    A spin of high degree becomes a chain of copies. A component with an odd number of edges gets one more, to a new
    copy. Returns the new ends, the spin of each copy, and the new rotation.
    """
    spin = ends.ravel()[rotation]
    degrees, most = np.bincount(spin), int(tuning.MOST_DEGREE)
    rank = np.arange(len(spin)) - np.repeat(np.cumsum(degrees) - degrees, degrees)
    opens = (rank == 0) | ((degrees[spin] > most) & (rank % (most - 2) == 0))
    site, position = spin[opens], np.argsort(rotation)
    ends = (np.cumsum(opens) - 1)[position].reshape(-1, 2)
    tied = np.flatnonzero(site[1:] == site[:-1])
    ends = np.concatenate([ends, np.column_stack([tied, tied + 1])])

    labels = components(len(site), ends)[1]
    odd = np.unique(labels, return_index=True)[1][np.bincount(labels[ends[:, 0]]) % 2 == 1]
    ends = np.concatenate([ends, np.column_stack([odd, len(site) + np.arange(len(odd))])])
    keys = np.append(position, np.tile([len(position), -1], len(tied) + len(odd)))
    return ends, np.append(site, site[odd]), np.lexsort((keys, ends.ravel()))
