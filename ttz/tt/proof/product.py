"""A TT-matrix times a train, rounded in one pass without forming its cores: docs/proofs/guarantee.md, (1) to (3).

Write g_k for core k of the exact product, whose bonds pair the train's with the matrix's. From the right end, with
T the matrix carried so far, the pass forms B = g_k T, is given rows Q_k, and carries on B Q_k^T.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import UNIT
from ttz.tt.proof.arrays import dot_each, is_within, permuted, sum_of_sizes, turned
from ttz.tt.proof.loops import compilable

LARGEST = 2.0**12
"""No entry of a train's core, of its tail or of a basis may exceed this in size."""

MAX_EXPONENT = 2**34
"""Up to here, the rounding of a few sums of logs is within ``SLACK``."""

compilable(check)


class Choice(Protocol):
    """Proposes the rows Q_k, given k and B. The pass spells out ``__call__``, as numba calls objects only so."""

    def __call__(self, k: int, unrounded: np.ndarray, /) -> np.ndarray: ...


class Record(Protocol):
    def __call__(self, k: int, step: "Step", /) -> None: ...


@compilable
class Site(NamedTuple):
    """A train's core (r, n, r') under a matrix's core (s, m, n, s'). One may be ``None``, and then changes nothing."""

    core: np.ndarray | None
    operator: np.ndarray | None

    def times(self, carried: np.ndarray) -> np.ndarray:
        """g T, of shape (r s, m, p), for T of shape (r' s', p)."""
        (core, operator), width = self, carried.shape[1]
        states = 1
        if core is not None:
            _, states, r2 = core.shape
            carried = core.reshape(-1, r2).dot(carried.reshape(r2, -1))
        if operator is None:
            return carried.reshape(-1, states, width)
        s, m, n, s2 = operator.shape
        return dot_each(operator.reshape(s * m, n * s2), carried.reshape(-1, n * s2, width)).reshape(-1, m, width)

    def mirrored(self) -> "Site":
        core, operator = self
        return Site(
            None if core is None else turned(core), None if operator is None else permuted(operator, (3, 1, 2, 0))
        )

    def absolute(self) -> "Site":
        """The site with its core's entries made positive. The operator's must be so already."""
        return Site(None if self.core is None else np.abs(self.core), self.operator)

    def states(self) -> int:
        """The number of states of the product's core."""
        core, operator = self
        return operator.shape[1] if operator is not None else core.shape[1] if core is not None else 1

    def roundings(self) -> int:
        """The most roundings that one term of :meth:`times` meets."""
        core, operator = self
        in_operator = 0 if operator is None else operator.shape[2] * operator.shape[3]
        return (0 if core is None else core.shape[2]) + in_operator


@compilable
class Step(NamedTuple):
    """One site of the pass: ``unrounded`` is g ``before`` in floats, and ``after @ basis`` replaces it.

    Those three are in units of 2**``exponent``. A site with one state needs no basis and leaves no core.
    """

    site: Site
    before: np.ndarray
    unrounded: np.ndarray
    after: np.ndarray
    basis: np.ndarray | None
    exponent: int

    def residual(self) -> np.ndarray:
        """R of (3), for a step that has a basis."""
        assert self.basis is not None
        check(is_within(self.basis, LARGEST), "a basis is out of range")
        return self.unrounded - self.after.dot(self.basis)

    def rounding_error(self, right: np.ndarray, share: float = 1.0) -> np.ndarray:
        """(``share`` |R| + r u |T| |Q|) @ ``right`` of (3), with the shape (rows, states, columns of ``right``)."""
        assert self.basis is not None
        sizes = (np.abs(self.basis).reshape(-1, len(right)) @ right).reshape(len(self.basis), -1)
        noise = (len(self.basis) * UNIT) * (np.abs(self.after) @ sizes).reshape(-1, right.shape[1])
        error = share * (np.abs(self.residual()).reshape(-1, len(right)) @ right) + noise
        return error.reshape(len(self.unrounded), -1, right.shape[1])


@compilable
def scaled(array: np.ndarray, exponent: int) -> tuple[np.ndarray, int]:
    """``array * 2**exponent``, with the power of two moved so that no entry is above 1 in size."""
    shift = max(math.frexp(sum_of_sizes(array))[1], -1000)
    return array * math.ldexp(1.0, -shift), exponent + shift


@compilable
def multiply(
    sites: Sequence[Site], tail: np.ndarray, exponent: int, choose: Choice, record: Record | None
) -> tuple[list[np.ndarray], np.ndarray, int]:
    """Round the product of ``sites`` and ``tail * 2**exponent``, (1). ``record`` gets each step.

    Returns cores, tail and exponent in mirror image: the last site's core leads, with its bonds swapped.
    """
    carried, cores = tail.reshape(-1, 1), []
    for k in range(len(sites) - 1, -1, -1):
        product = sites[k].times(carried)
        size, states, width = product.shape
        after = unrounded = product.reshape(size, -1)
        rows = None
        if states > 1:
            rows = chosen = choose.__call__(k, unrounded)
            after = unrounded.dot(chosen.T)
            cores.append(turned(chosen.reshape(-1, states, width)))
        if record is not None:
            record.__call__(k, Step(sites[k], carried, unrounded, after, rows, exponent))
        carried, exponent = scaled(after, exponent)
    check(abs(exponent) <= MAX_EXPONENT, "the product is out of range")
    return cores, carried[0], exponent
