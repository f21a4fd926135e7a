"""Trains and TT-matrices in exact rational arithmetic, and hostile proposals for them."""

import itertools
from fractions import Fraction
from types import SimpleNamespace

import mpmath
import numpy as np

from ttz.engines.transfer.proof.matrices import Block
from ttz.tt.proof.product import Site, Step

TWO = Fraction(2)


def exact(array):
    array = np.asarray(array)
    return array if array.dtype == object else np.vectorize(Fraction, otypes=[object])(array.astype(float))


def log(value):
    value = Fraction(value)
    with mpmath.workprec(200):
        return mpmath.log(mpmath.mpf(value.numerator) / value.denominator) if value > 0 else -mpmath.inf


def below(square, log2_bound):
    """Whether the root of ``square`` is at most 2**``log2_bound``."""
    with mpmath.workprec(200):
        return log(square) <= 2 * mpmath.log(2) * mpmath.mpf(log2_bound)


def squared(array):
    return (exact(array) ** 2).sum()


def is_semidefinite(matrix):
    matrix = exact(matrix).copy()
    for k in range(len(matrix)):
        if matrix[k, k] < 0 or (matrix[k, k] == 0 and any(matrix[k])):
            return False
        if matrix[k, k]:
            matrix = matrix - np.outer(matrix[:, k], matrix[k]) / matrix[k, k]
    return True


def chain(cores):
    """The row vector of each joint state."""
    rows = exact([[1.0]])
    for core in cores:
        rows = (rows @ exact(core).reshape(len(core), -1)).reshape(-1, core.shape[2])
    return rows


def vector(train):
    """A train's entries, in the order of its columns."""
    values = chain(train.cores) @ exact(train.tail) * TWO**train.exponent
    return values.reshape([core.shape[1] for core in train.cores]).T.ravel() if train.mirrored else values


def matrix(block):
    whole = exact(np.ones((1, 1, 1)))
    for core in block.cores:
        joined = np.tensordot(whole, exact(core), 1).transpose(0, 2, 1, 3, 4)
        whole = joined.reshape(len(whole) * core.shape[1], -1, core.shape[3])
    return whole[:, :, 0] * TWO**block.exponent


def product_core(site):
    """The core g of a site that has both a core and an operator."""
    joined = np.tensordot(exact(site.core), exact(site.operator), (1, 2)).transpose(0, 2, 3, 1, 4)
    return joined.reshape(len(site.core) * len(site.operator), site.operator.shape[1], -1)


def residual(step):
    """D = g T - T Q of a step."""
    if step.site.core is None:
        whole = exact(step.unrounded)
    else:
        whole = (product_core(step.site) @ exact(step.before)).reshape(len(step.unrounded), -1)
    return whole - (exact(step.after) if step.basis is None else exact(step.after) @ exact(step.basis))


class _Exact(Site):
    def times(self, carried):
        return carried[:, None]

    def mirrored(self):
        return self


def bare_step(block, after, basis):
    """A step whose block was made without rounding."""
    return Step(_Exact(None, None), block, block, after, basis, 0)


def one_state_step(rng, low=-1.0):
    """A step that only multiplies, so its error is all rounding."""
    site = Site(rng.uniform(low, 1, (2, 2, 2)), rng.random((1, 1, 2, 2)))
    before = rng.uniform(low, 1, (4, 2))
    block = site.times(before).reshape(2, -1)
    return Step(site, before, block, block, None, 0)


def hidden_residual_step(rng, low=-1.0):
    """A step whose computed residual is 0, though the exact one is not."""
    after, basis = rng.uniform(low, 1, (2, 2)), rng.uniform(low, 1, (2, 2))
    return bare_step(after @ basis, after, basis)


def given(blocks):
    """What a certificate needs of the matrices."""
    token = object()
    blocks = [block._replace(origin=(token, b)) for b, block in enumerate(blocks)]
    return SimpleNamespace(n_blocks=len(blocks), token=token, constant=0.0, error=0.0, all=blocks)


def advance(sweep, choose=None):
    """Multiply by the next of the ``given`` blocks."""
    sweep.advance(sweep.matrices.all[-sweep.waiting if sweep.forward else sweep.waiting - 1], lambda *_: choose)


def random_blocks(rng, positive=False):
    """Two to four blocks on up to four columns. Some columns have one state, and entries may be 0 or tiny."""
    width = rng.integers(1, 5)
    cuts = [[1] * width, *rng.choice([1, 2, 2, 2, 3], (rng.integers(1, 4), width)).tolist(), [1] * width]
    blocks, power = [], 1 if positive else rng.choice([1, 1, 8, 300])
    for before, after in itertools.pairwise(cuts):
        bonds = [1, *rng.integers(1, 3, width - 1), 1]
        cores = [
            rng.uniform(0.5 * positive, 1, shape) ** power
            for shape in zip(bonds, before, after, bonds[1:], strict=False)
        ]
        cores = [core * (positive or rng.random(core.shape) > 0.1) for core in cores]
        blocks.append(Block(cores, int(rng.integers(-3, 4))))
    return given(blocks)


def hostile_choice(rng):
    """Bases of any rank: good ones, bent ones, scaled ones and junk."""
    bend, junk = rng.choice([0, 0, 1e-12, 1e-3, 0.3]), rng.choice([0, 0, 0.1])

    def choose(k, block):
        rows = np.linalg.svd(block, full_matrices=False)[2]
        rows = rows[: max(len(rows) - rng.integers(2), 1)]
        rows = rows * (1 + bend * rng.normal()) + bend * rng.normal(size=rows.shape)
        if rng.random() < junk:
            rows = rng.normal(size=(rng.integers(1, 5), block.shape[1])) * rng.choice([0, 1e-200, 1, 100, 1e9, np.nan])
        return rows

    return choose
