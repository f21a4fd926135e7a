"""A TT-matrix times a train, rounded in one pass without forming its cores: docs/proofs/guarantee.md, (1) to (3).

Write g_k for core k of the exact product, whose bonds pair the train's with the matrix's. From the right end, with
T the matrix carried so far, the pass forms B = g_k T, is given rows Q_k, and carries on B Q_k^T.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dasum

from ttz.core.proof.checks import check
from ttz.core.proof.floats import UNIT

LARGEST = 2.0**12
"""No entry of a train's core, of its tail or of a basis may exceed this in size."""

_MAX_EXPONENT = 2**34
"""Up to here, the rounding of a few sums of logs is within ``SLACK``."""

Choice = Callable[[int, np.ndarray], np.ndarray]
"""Proposes the rows Q_k, given k and B."""


class Site(NamedTuple):
    """A train's core (r, n, r') under a matrix's core (s, m, n, s'). One may be ``None``, and then changes nothing."""

    core: np.ndarray | None
    operator: np.ndarray | None

    def times(self, carried: np.ndarray) -> np.ndarray:
        """g T, of shape (r s, m, p), for T of shape (r' s', p)."""
        (core, operator), width = self, carried.shape[1]
        if core is not None:
            r, n, r2 = core.shape
            carried = core.reshape(-1, r2).dot(carried.reshape(r2, -1)).reshape(r, n, -1)
        if operator is None:
            return carried
        s, m, n, s2 = operator.shape
        return (operator.reshape(s * m, n * s2) @ carried.reshape(-1, n * s2, width)).reshape(-1, m, width)

    def mirrored(self) -> "Site":
        core, operator = self
        return Site(None if core is None else core.T, None if operator is None else operator.transpose(3, 1, 2, 0))

    def absolute(self) -> "Site":
        """The site with its core's entries made positive. The operator's must be so already."""
        return self if self.core is None else Site(np.abs(self.core), self.operator)

    @property
    def roundings(self) -> int:
        """The most roundings that one term of :meth:`times` meets."""
        core, operator = self
        return (0 if core is None else core.shape[2]) + (0 if operator is None else math.prod(operator.shape[2:]))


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
        check(self.basis.dtype == float and np.abs(self.basis).max() <= LARGEST, "a basis is out of range")
        return self.unrounded - self.after @ self.basis

    def rounding_error(self, right: np.ndarray, share: float = 1.0) -> np.ndarray:
        """(``share`` |R| + r u |T| |Q|) @ ``right`` of (3), with the shape (rows, states, columns of ``right``)."""
        assert self.basis is not None
        sizes = (np.abs(self.basis).reshape(-1, len(right)) @ right).reshape(len(self.basis), -1)
        noise = (len(self.basis) * UNIT) * (np.abs(self.after) @ sizes).reshape(-1, right.shape[1])
        error = share * (np.abs(self.residual()).reshape(-1, len(right)) @ right) + noise
        return error.reshape(len(self.unrounded), -1, right.shape[1])


def scaled(array: np.ndarray, exponent: int) -> tuple[np.ndarray, int]:
    """``array * 2**exponent``, with the power of two moved so that no entry is above 1 in size."""
    shift = max(math.frexp(dasum(array.ravel()))[1], -1000)
    return array * math.ldexp(1.0, -shift), exponent + shift


def multiply(
    sites: Sequence[Site], tail: np.ndarray, exponent: int, choose: Choice, record: Callable[[int, Step], None]
) -> tuple[list[np.ndarray], np.ndarray, int]:
    """Round the product of ``sites`` and ``tail * 2**exponent``, (1). ``record`` gets each step.

    Returns cores, tail and exponent in mirror image: the last site's core leads, with its bonds swapped.
    """
    carried, cores = tail[:, None], []
    for k in reversed(range(len(sites))):
        unrounded = sites[k].times(carried)
        size, states, width = unrounded.shape
        after = unrounded = unrounded.reshape(size, -1)
        rows = None
        if states > 1:
            rows = choose(k, unrounded)
            after = unrounded.dot(rows.T)
            cores.append(rows.reshape(-1, states, width).copy().T)
        record(k, Step(sites[k], carried, unrounded, after, rows, exponent))
        carried, exponent = scaled(after, exponent)
    check(abs(exponent) <= _MAX_EXPONENT, "the product is out of range")
    return cores, carried[0], exponent
