"""Z of an embedded network as a sum of Pfaffians: docs/proofs/planar.md, (P5) to (P9)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from flint import arb
from scipy.sparse.csgraph import structural_rank

from ttz.core.proof.checks import check
from ttz.core.proof.floats import FUNCTION_ERROR, SLACK, down, up
from ttz.core.proof.interval import ZERO_WEIGHT, Interval
from ttz.engines.planar.proof.embedding import Embedding, adjacency, components, sign_of
from ttz.engines.planar.proof.networks import LOG_2, Dimers, Ising, Network
from ttz.engines.planar.proof.numbers import Numbers, ball_precision


@dataclass(frozen=True)
class Pfaffians:
    """ln Z is within ``error`` of ``constant`` + ln |sum over s of ``coefficients[s]`` Pf K_s|.

    The K_s are skew-symmetric and of order ``size``. At ``places[k]``, K_s has ``signs[s, k]`` times the product of
    ``weight(arguments[j])`` for the two j in ``factors[k]``. No weight exceeds 1 in size, and each row has a place.
    """

    size: int
    places: np.ndarray
    signs: np.ndarray
    factors: np.ndarray
    arguments: np.ndarray
    weight: Callable[[float], arb]
    coefficients: np.ndarray
    constant: float = 0.0
    error: float = 0.0

    def entries(self, numbers: Numbers) -> np.ndarray:
        """The entries without their signs, each within ``ENTRY_ERROR`` units of its value: (P10)."""
        with ball_precision(numbers.bits):
            return numbers.products([self.weight(argument) for argument in self.arguments.tolist()], self.factors)

    def is_structurally_zero(self) -> bool:
        """Whether the places of the entries alone make every determinant zero, and Z with them."""
        return structural_rank(adjacency(self.size, np.concatenate([self.places, self.places[:, ::-1]]))) < self.size

    def interval(self, balls: Sequence[arb], bits: int) -> Interval:
        """Encloses ln Z, given a ball around each Pfaffian. They are added with ``bits`` of precision."""
        with ball_precision(bits):
            total = sum((c * ball for c, ball in zip(self.coefficients.tolist(), balls, strict=True)), arb(0))
            if not total.is_finite():
                return Interval()
            least, most = total.abs_lower(), total.abs_upper()
            lower = down(float(least.log().lower())) if least > 0 else -math.inf
            upper = up(float(most.log().upper())) if most > 0 else -math.inf
        return Interval(lower, upper).shifted(self.constant, self.error)


def ising_faults(embedding: Embedding, reversed_edges: np.ndarray) -> np.ndarray:
    """The faces that break condition (P7), when the flagged edges have a minus sign."""
    flags = ~np.repeat(reversed_edges, 2)
    flags[embedding.last] ^= True
    return embedding.even_faces(flags)


def dimer_faults(embedding: Embedding, reversed_edges: np.ndarray) -> np.ndarray:
    """The faces that break Kasteleyn's condition (P9), when the flagged edges run from their second end."""
    return embedding.even_faces(np.column_stack([reversed_edges, ~reversed_edges]).ravel())


def ising_pfaffians(network: Ising, rotation: np.ndarray, heads: np.ndarray, reversals: np.ndarray) -> Pfaffians:
    """The 4^genus Pfaffians of an Ising network, with one unknown for each edge: (P5) to (P8).

    All but the network is a proposal. Each row of ``heads`` orients the edges, and flags those that point to their
    second end. Each row of ``reversals`` flags the edges that have a minus sign in one matrix.
    """
    embedding, n_edges = Embedding(network.ends, rotation), len(network.ends)
    count = 4**embedding.genus
    for flags in (heads, reversals):
        check(flags.dtype == bool and flags.shape == (count, n_edges), "each of 4^genus classes needs a row of flags")
    check(not any(ising_faults(embedding, row).any() for row in reversals), "the signs are wrong on a face")
    table = np.column_stack([_term_signs(embedding, row, reversals) for row in heads])
    check((table.T @ table == count * np.eye(count)).all(), "the signs do not tell the classes apart")

    # A half-edge weighs 1 at the head of its edge in the first orientation, and tanh(value / 2) at the tail.
    at_head = np.column_stack([~heads[0], heads[0]]).ravel()
    arguments, which = np.unique(np.append(network.values, np.inf), return_inverse=True)
    factor = np.where(at_head, which[-1], np.repeat(which[:-1], 2))
    pairs = _pairs_at_vertices(embedding)
    minus = reversals[:, pairs // 2] & (pairs % 2 == 1)
    signs = np.where(minus[..., 0] ^ minus[..., 1], np.int8(-1), np.int8(1))

    logs = np.log1p(np.exp(-np.abs(network.values)))
    constant = math.fsum(np.append(logs, (network.n_vertices - n_edges - 2 * embedding.genus) * LOG_2))
    error = 4 * FUNCTION_ERROR * (n_edges + network.n_vertices)
    return Pfaffians(
        n_edges, pairs // 2, signs, factor[pairs], arguments, _tanh_of_half, table.sum(axis=1), constant, SLACK * error
    )


def dimer_pfaffian(network: Dimers, rotation: np.ndarray, reversed_edges: np.ndarray) -> Pfaffians:
    """Kasteleyn's Pfaffian, with one unknown for each vertex: (P9). All but the network is a proposal."""
    embedding = Embedding(network.ends, rotation)
    check(embedding.genus == 0, "the embedding is not planar")
    check(reversed_edges.dtype == bool and reversed_edges.shape == (len(network.ends),), "each edge needs one flag")
    check(not dimer_faults(embedding, reversed_edges).any(), "the orientation is wrong on a face")
    arguments, which = np.unique(np.append(network.values, 0.0), return_inverse=True)
    factors = np.column_stack(np.broadcast_arrays(which[:-1], which[-1]))
    signs = np.where(reversed_edges, np.int8(-1), np.int8(1))[None]
    return Pfaffians(network.n_vertices, network.ends, signs, factors, arguments, _exp, np.ones(1, np.int64))


def evident_zero(network: Network) -> Interval:
    """Z = 0 if a component has an odd number of vertices to match, or if the infinite couplings contradict each other.

    Otherwise the interval is the whole line.
    """
    count = network.n_vertices
    if isinstance(network, Dimers):
        is_zero = (np.bincount(components(count, network.ends[network.values > -np.inf])[1]) % 2).any()
    else:
        # Node 2v + s stands for spin v in state s, and is joined to the states that it forces.
        hard = np.isinf(network.values)
        forced = 2 * network.ends[hard] + np.outer(network.values[hard] < 0, [0, 1])
        labels = components(2 * count, np.concatenate([forced, forced ^ 1]))[1]
        is_zero = (labels[0::2] == labels[1::2]).any()
    return ZERO_WEIGHT if is_zero else Interval()


def _term_signs(embedding: Embedding, heads: np.ndarray, reversals: np.ndarray) -> np.ndarray:
    """The sign that the term of one orientation has in each of the Pfaffians: (P6)."""
    at_head = np.column_stack([~heads, heads]).ravel()
    check((np.bincount(embedding.vertex[at_head]) % 2 == 0).all(), "an odd number of edges point to a vertex")
    listed = embedding.rotation[at_head[embedding.rotation]] // 2
    return sign_of(listed) * (1 - 2 * (np.count_nonzero(reversals & heads, axis=1) % 2))


def _pairs_at_vertices(embedding: Embedding) -> np.ndarray:
    """All pairs of half-edges at one vertex, the earlier in the rotation first."""
    rotation, vertex = embedding.rotation, embedding.vertex[embedding.rotation]
    pairs = [np.zeros((0, 2), np.int64)]
    for distance in range(1, embedding.degrees.max()):
        first = np.flatnonzero(vertex[:-distance] == vertex[distance:])
        pairs.append(np.column_stack([rotation[first], rotation[first + distance]]))
    return np.concatenate(pairs)


def _tanh_of_half(value: float) -> arb:
    return (arb(value) / 2).tanh() if math.isfinite(value) else arb(math.copysign(1, value))


def _exp(value: float) -> arb:
    return arb(value).exp() if math.isfinite(value) else arb(0)
