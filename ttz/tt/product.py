"""A TT-matrix times a train, rounded in one pass that never forms the product's cores.

Write g_k for core k of the exact product, whose bonds pair the train's with the matrix's. From the right end, with
T the matrix carried so far, the pass forms B = g_k T, picks orthonormal rows Q_k, and carries on B Q_k^T. Exactly,

    product - result = sum_k  g_1 ... g_{k-1}  D_k  Q_{k+1} ... Q_n,        D_k = g_k T_{k+1} - T_k Q_k.

A :class:`Metric` says which part of B matters, and may bound the D_k. docs/guarantee.md has the proofs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ttz.tt.factorise import gram_root, pivoted_basis

Basis = Callable[[np.ndarray, float, int], tuple[np.ndarray, float]]


class Site(NamedTuple):
    """A train's core (r, n, r') under a matrix's core (s, m, n, s'). ``None`` passes bond and state on unchanged."""

    core: np.ndarray | None
    operator: np.ndarray | None

    def times(self, carried: np.ndarray) -> np.ndarray:
        """g T, of shape (r s, m, p), for T of shape (r' s', p)."""
        core, operator = self
        width = carried.shape[1]
        if core is not None:
            carried = core.reshape(-1, core.shape[2]) @ carried.reshape(core.shape[2], -1)
        if operator is None:
            return carried.reshape(-1, self.states, width)
        s, m, n, s2 = operator.shape
        return (operator.reshape(s * m, n * s2) @ carried.reshape(-1, n * s2, width)).reshape(-1, m, width)

    def gram(self, before: np.ndarray) -> np.ndarray:
        """The sum over states of g^T G g, for the Gram matrix G of the part to the left."""
        core, operator = self
        size = len(before)
        s, m, n, s2 = (1, self.states, self.states, 1) if operator is None else operator.shape
        half: np.ndarray = before.reshape(size, -1, s).transpose(0, 2, 1).reshape(size * s, -1)
        if core is not None:
            half = half @ core.reshape(len(core), -1)
        half = half.reshape(size, s * n, -1)
        rank = half.shape[2]
        if operator is not None:
            half = operator.transpose(1, 3, 0, 2).reshape(m * s2, s * n) @ half
            half = operator.reshape(s * m, n * s2).T @ half.reshape(size // s, s * m, -1)
        if core is not None:
            half = core.reshape(-1, rank).T @ half.reshape(len(core) * n, -1)
        return half.reshape(-1, s2, rank).transpose(0, 2, 1).reshape(rank * s2, -1)

    def mirrored(self) -> "Site":
        core, operator = self
        return Site(None if core is None else core.T, None if operator is None else operator.transpose(3, 1, 2, 0))

    def absolute(self) -> "Site":
        """The site with its core's entries made positive. The operator's must be so already."""
        return self if self.core is None else Site(np.abs(self.core), self.operator)

    @property
    def states(self) -> int:
        """The number of states m of the product's core."""
        array = self.core if self.operator is None else self.operator
        return 1 if array is None else array.shape[1]

    @property
    def roundings(self) -> int:
        """The most roundings that one term of :meth:`times` meets."""
        core, operator = self
        return (0 if core is None else core.shape[2]) + (0 if operator is None else operator[0, 0].size)


class Step(NamedTuple):
    """One site of the pass: ``block`` is g ``before`` in floats, and ``after @ basis`` replaces it.

    Those three are in units of 2**``exponent``. ``core`` is the basis as the result holds it. A site with one state
    needs no basis and leaves no core.
    """

    site: Site
    before: np.ndarray
    block: np.ndarray
    after: np.ndarray
    basis: np.ndarray | None
    core: np.ndarray | None
    exponent: int


class Metric:
    """Weighs the rows of each block by the Gram matrix of the part to its left, so truncation is best in 2-norm."""

    def __init__(self) -> None:
        self.grams, self.exponents = [np.ones((1, 1))], [0]

    def extend(self, site: Site) -> None:
        """Take in the next site from the left."""
        gram = self._next_gram(site, self.grams[-1])
        shift = (math.frexp(gram.diagonal().max())[1] + 1) // 2
        gram *= math.ldexp(1.0, -2 * shift)
        self.grams.append(gram)
        self.exponents.append(self.exponents[-1] + shift)

    def prepare(self, sites: Sequence[Site]) -> None:
        """Take in those of a product's sites that :meth:`extend` has not had yet."""
        for site in sites[len(self.grams) - 1 : -1]:
            self.extend(site)

    def _next_gram(self, site: Site, gram: np.ndarray) -> np.ndarray:
        gram = np.ascontiguousarray(site.gram(gram))
        diagonal = gram.ravel()[:: len(gram) + 1]
        diagonal += 1e-14 * diagonal + 1e-300  # keeps it positive definite; no bound rests on this
        return gram

    def weigh(self, k: int, block: np.ndarray) -> np.ndarray:
        """The matrix whose leading row space site ``k`` keeps."""
        return gram_root(self.grams[k]) @ block

    def record(self, k: int, step: Step) -> None:
        """Take note of what site ``k`` did."""


@dataclass(frozen=True)
class Product:
    """A rounded product, mirrored: the last site's core comes first, with its bonds swapped.

    Its value is ``cores[0] ... cores[-1] @ tail * 2**exponent``. The cores are left-orthogonal, which is the form in
    which the next pass is accurate. ``loss`` is the relative 2-norm error that truncation measured, without proof.
    """

    cores: list[np.ndarray]
    tail: np.ndarray
    exponent: int
    loss: float


def multiply(
    sites: Sequence[Site],
    tail: np.ndarray,
    metric: Metric,
    eps: float,
    max_rank: int,
    basis: Basis = pivoted_basis,
    record: Callable[[int, Step], None] | None = None,
) -> Product:
    """Round the product of ``sites``, closed on the right by the vector ``tail``, to relative accuracy ``eps``.

    ``record``, if given, gets each step in place of ``metric.record``, and must pass it on.
    """
    metric.prepare(sites)
    record = record or metric.record
    eps = min(eps, 1.0) / math.sqrt(max(sum(site.states > 1 for site in sites) - 1, 1))
    carried, exponent, loss = tail[:, None], 0, 0.0
    cores = []
    for k in range(len(sites) - 1, -1, -1):
        block = sites[k].times(carried)
        size, states, width = block.shape
        after = block = block.reshape(size, -1)
        rows = core = None
        if states > 1:
            rows, lost = basis(metric.weigh(k, block), eps, max_rank)
            loss += lost
            after = block @ rows.T
            core = np.ascontiguousarray(rows.reshape(-1, states, width).T)
            cores.append(core)
        record(k, Step(sites[k], carried, block, after, rows, core, exponent))
        shift = max(math.frexp(np.abs(after).max())[1], -1000)
        carried = after * math.ldexp(1.0, -shift)
        exponent += shift
    return Product(cores, carried[0], exponent, math.sqrt(loss))
