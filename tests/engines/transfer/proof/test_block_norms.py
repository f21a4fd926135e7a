"""Each inequality behind the norm of a block, in exact arithmetic."""

import math

import mpmath
import numpy as np
import pytest

from tests import rationals as q
from ttz.core.proof.checks import NoProofError
from ttz.engines.transfer.proof.block_norms import Ring, side_by_side
from ttz.engines.transfer.proof.matrices import Block


def alone(core):
    return np.arange(core.shape[1])[None], np.arange(core.shape[2])[None]


def ring_of(cores, pairs, places=None):
    ring = Ring(cores, pairs, places or list(map(alone, cores)))
    for _ in cores:
        ring.advance()
    return ring


def bounds_norm(log2_bound, whole):
    """Whether 2**``log2_bound`` is at least the spectral norm of an exact matrix."""
    with mpmath.workprec(200):
        mantissa, exponent = (mpmath.mpf(2) ** (2 * mpmath.mpf(log2_bound))).man_exp
    return q.is_semidefinite(q.exact(np.eye(len(whole))) * mantissa * q.TWO**exponent - whole @ whole.T)


@pytest.mark.parametrize("pairs", [2, 3, 5])
@pytest.mark.parametrize("shapes", [[(1, 2, 3, 2), (2, 2, 1, 1)], [(1, 3, 2, 2), (2, 1, 1, 2), (2, 2, 2, 1)]])
def test_ring_gives_the_root_of_the_trace(pairs, shapes):
    block = Block([np.random.default_rng(pairs).random(shape) for shape in shapes], 3)
    values = np.linalg.svd(q.matrix(block).astype(float), compute_uv=False)
    truth = math.log2((values ** (2 * pairs)).sum()) / (2 * pairs)
    assert truth < ring_of(block.cores, pairs).log2_norm(block) < truth + 0.002


@pytest.mark.parametrize("scale", [1.0, 1e-100])
def test_bound_holds_where_the_trace_is_the_norm(scale):
    for rng in map(np.random.default_rng, range(20)):
        block = Block([scale * rng.random((1, 1, 3, 1)) for _ in range(2)], 0)
        assert bounds_norm(ring_of(block.cores, 2).log2_norm(block), q.matrix(block))


def test_a_ring_serves_other_blocks_by_their_largest_ratio():
    core = np.array([[0.5, 0.25], [0.0, 0.5]])[None, :, :, None]
    ring = ring_of([core], 3)
    assert ring.log2_norm(Block([1.5 * core], 2)) == pytest.approx(ring.log2_norm(Block([core], 0)) + math.log2(6))
    assert ring.log2_norm(Block([core + 0.1], 0)) == ring.log2_norm(Block([core[:, :1]], 0)) == math.inf
    assert bounds_norm(ring.log2_norm(Block([0 * core], 0)), q.exact(np.full((2, 2), 2.0**-600)))


def test_copies_side_by_side_keep_the_norm():
    core, places = (
        np.random.default_rng(0).random((1, 2, 2, 1)),
        (np.array([[0, 2], [1, 3]]), np.array([[0, 1], [2, 3]])),
    )
    block = Block([side_by_side(core, places)] * 2, 0)
    found = ring_of([core] * 2, 6, [places] * 2).log2_norm(block)
    assert bounds_norm(found, q.matrix(block)) and not bounds_norm(found - 0.01, q.matrix(block))
    with pytest.raises(NoProofError, match="overlap"):
        side_by_side(core, (np.array([[0, 1], [0, 1]]), places[1]))


def test_an_unfinished_or_malformed_ring_proves_nothing():
    core = np.full((1, 2, 2, 1), 0.5)
    ring = Ring([core] * 2, 2, [alone(core)] * 2)
    ring.advance()
    assert ring.log2_norm(Block([core] * 2, 0)) == math.inf
    for cores, pairs in (([core], 1), ([-core], 2), ([4 * core], 2), ([core], 100)):
        with pytest.raises(NoProofError):
            Ring(cores, pairs, [alone(core)])


def repeating_block(rng, columns):
    middle = rng.random((2, 2, 2, 2))
    return Block([middle[:1], *[middle] * (columns - 2), middle[..., :1]], 0)


@pytest.mark.parametrize(("summed", "slack"), [(2, 40.0), (3, 20.0), (16, 0.01)])
def test_skipped_columns_are_bounded_by_the_last_one_summed(summed, slack):
    for rng in map(np.random.default_rng, range(12)):
        block = repeating_block(rng, 30)
        ring = Ring(block.cores, 2, list(map(alone, block.cores)))
        for _ in range(summed):
            ring.advance()
        ring.skip(29 - summed)
        ring.advance()
        whole = ring_of(block.cores, 2).log2_norm(block)
        assert whole - 1e-12 <= ring.log2_norm(block) < whole + slack


def test_only_equal_columns_are_skipped():
    block = repeating_block(np.random.default_rng(0), 5)
    cores = [*block.cores[:3], block.cores[3] / 2, block.cores[4]]
    for summed, count in ((0, 0), (1, 1), (2, 2), (2, -1), (2, 9)):
        ring = Ring(cores, 2, list(map(alone, cores)))
        for _ in range(summed):
            ring.advance()
        with pytest.raises(NoProofError):
            ring.skip(count)


def test_a_negative_zero_in_a_ring_covers_nothing():
    core = np.array([[0.5, -0.0], [-0.0, 0.5]])[None, :, :, None]
    assert ring_of([core], 3).log2_norm(Block([np.full(core.shape, 0.5)], 0)) == math.inf


@pytest.mark.parametrize(("kind", "entry"), [(bool, 1.0), (np.float32, 2.0**-80)])
def test_a_ring_is_summed_in_float64(kind, entry):
    block = Block([np.full((1, 4, 4, 1), entry)], 0)
    assert bounds_norm(ring_of([block.cores[0].astype(kind)], 2).log2_norm(block), q.matrix(block))
