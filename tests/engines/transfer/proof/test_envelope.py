"""Deferred pads against exact rational arithmetic, with good and hostile proposals."""

import functools
import itertools
import math
from contextlib import suppress
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import rationals as q
from ttz.core.proof.checks import NoProofError
from ttz.engines.transfer.proof.envelope import Envelope, column_norms, grams_of, slab_of
from ttz.engines.transfer.proof.matrices import Block
from ttz.engines.transfer.proof.padded import Residuals
from ttz.engines.transfer.proof.second_order import Norms


def apart(images, gram):
    return np.arange(len(images)), np.ones(len(images))


def together(images, gram):
    return np.zeros(len(images), int), np.ones(len(images))


def hostile_grouping(rng):
    most, power = rng.integers(1, 5), rng.choice([0, 1, 1, 30])

    def group(images, gram):
        count = len(images)
        images[:] = gram[:] = 0  # what a proposal is shown is its own
        return rng.integers(-1, most, count), rng.uniform(0.1, 1, count) ** power

    return group


def norms_of(slab, group):
    return q.vector(column_norms(slab, grams_of(slab)[0], group))


def random_slab(rng):
    """A slab, and the exact product of its blocks."""
    blocks = q.random_blocks(rng).all[rng.integers(2) :][: rng.integers(1, 4)]
    return functools.reduce(slab_of, blocks), functools.reduce(np.matmul, map(q.matrix, blocks))


@pytest.mark.parametrize("seed", range(30))
def test_a_slab_is_the_product_of_its_blocks(seed):
    slab, truth = random_slab(np.random.default_rng(seed))
    assert all(core.min() >= 0 and core.max() <= 1 for core in slab.cores)
    assert (abs(q.matrix(slab) - truth) <= truth / 10**14 + q.TWO ** (slab.exponent - 1000)).all()


def test_a_slab_of_full_cores_stays_below_one():
    slab = slab_of(Block([np.ones((1, 1, 5, 1))], 0), Block([np.ones((1, 5, 1, 1))], 0))
    assert slab.cores[0].max() <= 1 and q.matrix(slab).item() == 5


@pytest.mark.parametrize("seed", range(30))
def test_the_frobenius_norm_is_covered_and_tight(seed):
    slab, truth = random_slab(np.random.default_rng(seed))
    bound = grams_of(slab)[1]
    assert q.below(q.squared(truth), bound)
    assert not q.below(q.squared(truth), bound - 0.01) or bound < -150


@pytest.mark.parametrize("seed", range(40))
def test_column_norms_are_covered_for_any_grouping(seed):
    rng = np.random.default_rng(seed)
    slab, truth = random_slab(rng)
    found = norms_of(slab, hostile_grouping(rng))
    assert (found >= 0).all() and (found**2 >= (truth**2).sum(axis=0)).all()


def test_column_norms_are_tight_when_no_classes_merge():
    rng = np.random.default_rng(0)
    slab = Block([rng.random(shape) for shape in [(1, 2, 3, 2), (2, 2, 1, 3), (3, 1, 2, 2), (2, 3, 2, 1)]], -7)
    ratios = (norms_of(slab, apart) ** 2 / (q.matrix(slab) ** 2).sum(axis=0)).astype(float)
    assert ratios.min() >= 1 and ratios.max() < 1.01


def test_rounding_is_covered():
    for seed in range(20):
        slab = Block([np.random.default_rng(seed).random((1, 7, 1, 1))], 0)
        square = q.squared(q.matrix(slab))
        assert norms_of(slab, apart).item() ** 2 >= square and q.below(square, grams_of(slab)[1])


def test_the_error_of_the_stored_cores_is_covered():
    slab, exact = Block([np.zeros((1, 2, 2, 1))], 0), Fraction(1, 2**560)
    assert (norms_of(slab, together) ** 2 >= 2 * exact**2).all()
    assert q.below(4 * exact**2, grams_of(slab)[1])


@pytest.mark.parametrize(
    ("classes", "weights"),
    [
        ([0, 0], [1.0, 0.0]),
        ([0, 0], [1.0, -1.0]),
        ([0, 0], [1.0, np.nan]),
        ([0, 0], [1.0, 1e-200]),
        ([0, 0], [1.0, 2.0]),
        ([0], [1.0]),
        ([0.0, np.nan], [1.0, 1.0]),
        ([0, 0], np.float32([1, 0.3])),
    ],
)
def test_a_malformed_grouping_is_refused(classes, weights):
    with pytest.raises(NoProofError):
        norms_of(Block([np.ones((1, 2, 2, 1))], 0), lambda images, gram: (np.array(classes), np.array(weights)))


def norms_of_blocks(matrices, kept):
    """Just above the spectral norms of the blocks that are ``kept``."""
    norms = (np.linalg.norm(q.matrix(block).astype(float), 2) for block in matrices.all)
    bounds = {b: math.log2(norm + 1e-100) + 1e-9 for b, norm in enumerate(norms) if kept[b]}
    return Norms(matrices.token, bounds)


def run(seed):
    """Checks (D6) after each block, and the final intervals. Returns the narrowest width."""
    rng = np.random.default_rng(seed)
    matrices, choose = q.random_blocks(rng), q.hostile_choice(rng)
    sweep, other = Envelope(matrices, hostile_grouping(rng)), Residuals(matrices, False)
    truth, squares = q.exact([1.0]), []
    for block in matrices.all:
        sweep.depth, matrix = int(rng.integers(0, 4)), q.matrix(block)
        q.advance(sweep, choose)
        q.advance(other, choose)
        truth = truth @ matrix
        squares.append(q.squared(truth))
        assert q.below(squares[-1], sweep.log2_exact[-1])
    sweep.tighten(norms_of_blocks(matrices, kept=rng.random(matrices.n_blocks) < 0.8))
    assert all(map(q.below, squares, sweep.log2_exact))
    intervals = [sweep.interval(), other.interval_with(sweep)]
    assert all(lower <= q.log(truth[0]) <= upper for lower, upper in intervals)
    return (intervals[0] & intervals[1]).width


@settings(max_examples=60)
@given(seed=st.integers(0, 10**6))
def test_no_proposal_makes_an_interval_false(seed):
    with suppress(NoProofError):
        assert run(seed) >= 0


def test_such_sweeps_often_prove_something():
    widths = []
    for seed in range(40):
        with suppress(NoProofError):
            widths.append(run(seed))
    assert sum(width < 1e-9 for width in widths) >= 3 and sum(1e-9 < width < 10 for width in widths) >= 3


@pytest.mark.parametrize("depth", [1, 2, 3, 9])
@pytest.mark.parametrize("small", [0.3, 0.7, 1e-3])
def test_a_dropped_state_that_wins_in_the_end_is_covered(depth, small):
    """The first rounding drops state 1. Each later block favours that state, and the last keeps no other."""
    first, later, last = [[1.0, small]], np.diag([2.0**-20, 1.0]), [[0.0], [1.0]]
    matrices = q.given([Block([np.array(core)[None, :, :, None]], 0) for core in (first, later, later, later, last)])
    sweep = Envelope(matrices, apart, depth)
    q.advance(sweep, lambda k, block: np.array([[1.0, 0.0]]))
    while sweep.waiting:
        q.advance(sweep, lambda k, block: np.eye(2))
        assert math.log2(small) <= sweep.log2_exact[-1] < math.log2(small) + 0.1
    assert math.log(small) <= sweep.interval().upper < math.log(small) + 0.1


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_a_pad_is_its_residual_times_the_column_norms(depth):
    """The trains' cores run each way in turn, and the two columns differ."""
    rng, cuts = np.random.default_rng(depth), [1, 2, 2, 2, 2, 2]
    cores = ([rng.random((1, m, n, 2)) ** 4, rng.random((2, m, n, 1)) ** 4] for m, n in itertools.pairwise(cuts))
    matrices = q.given([Block(own, 3) for own in cores])
    sweep = Envelope(matrices, apart, depth)
    for b in range(matrices.n_blocks):
        q.advance(sweep, lambda k, block: np.linalg.svd(block)[2][:1])
        assert len(sweep.pads) == (b >= depth)
        for pad in sweep.pads:
            slab = functools.reduce(np.matmul, map(q.matrix, matrices.all[b + 1 - depth : b + 1]))
            ratios = (q.vector(pad) ** 2 / (slab**2).sum(axis=0)).astype(float) / 4 ** sweep.log2_errors[b - depth]
            assert ratios.min() >= 1 and ratios.max() < 1.01


def test_a_deferred_sweep_gives_no_value():
    matrices = q.given([Block([np.ones((1, 1, 1, 1))], 0)])
    sweep, other = Envelope(matrices, apart), Residuals(matrices, False)
    q.advance(sweep)
    q.advance(other)
    other.log2_exact = other.log2_sizes
    with pytest.raises(NoProofError, match="wrong kind"):
        sweep.interval_with(other)


@pytest.mark.parametrize("kept", [[1, 1, 1, 1], [1, 0, 1, 1], [1, 1, 0, 1]])
def test_the_blocks_own_norms_tighten_the_bounds(kept):
    """The first rounding drops all that matters. Multiples of the identity on 16 states then carry it on."""
    shapes = [np.array([[1e-9] + [15**-0.5] * 15]), np.eye(16), np.eye(16), np.ones((16, 1))]
    matrices = q.given([Block([core[None, :, :, None]], power) for power, core in enumerate(shapes)])
    sweep = Envelope(matrices, apart, depth=3)
    q.advance(sweep, lambda k, block: np.eye(16)[:1])
    for _ in range(2):
        q.advance(sweep, lambda k, block: np.eye(16))
    with pytest.raises(NoProofError, match="other matrices"):
        sweep.tighten(Norms(object(), {}))
    sweep.tighten(norms_of_blocks(matrices, kept))
    slack = np.subtract(sweep.log2_exact, [0, 1, 3])
    assert slack.min() >= 0 and slack == pytest.approx([0, 2 - 2 * kept[1], 2 - 2 * all(kept)], abs=0.02)
