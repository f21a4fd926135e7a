"""Each inequality of the second-order certificate, in exact arithmetic."""

import itertools
import math
from contextlib import suppress
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import hadamard

from tests import rationals as q
from tests.engines.transfer.proof.test_block_norms import ring_of
from ttz.core.proof.checks import NoProofError
from ttz.engines.transfer.proof.block_norms import ring_norms
from ttz.engines.transfer.proof.matrices import Block
from ttz.engines.transfer.proof.mirror import Mirror
from ttz.engines.transfer.proof.overlap import bounded_overlap, log2_sum
from ttz.engines.transfer.proof.second_order import Norms, Recorded, SecondOrder, _difference, log2_drifts
from ttz.engines.transfer.proof.train import Train


def swept(matrices, forward, choose, mirror=None):
    sweep = Recorded(matrices, forward, mirror)
    for _ in matrices.all:
        q.advance(sweep, choose)
    return sweep


def best_rows(rank):
    return lambda k, block: np.linalg.svd(block, full_matrices=False)[2][:rank]


def plain_orders(blocks):
    return [[np.arange(core.shape[3]) for core in block.cores] for block in blocks[: (len(blocks) + 1) // 2]]


def mirrored_blocks(rng, asymmetry):
    """Random blocks, perhaps a symmetric one, and then their transposes with the bonds reversed."""
    half = q.random_blocks(rng).all[:-1]
    middle = [rng.random((1, core.shape[2], core.shape[2], 1)) for core in half[-1].cores]
    middle = [Block([(core + core.swapaxes(1, 2)) / 2 for core in middle], 1)] * rng.integers(2)
    other = [block._replace(cores=[core[::-1, :, :, ::-1].swapaxes(1, 2) for core in block.cores]) for block in half]
    other = [block._replace(cores=[core * (1 - asymmetry) for core in block.cores]) for block in other]
    matrices = q.given(half + middle + other[::-1])
    return matrices, Mirror(matrices.all, [[order[::-1] for order in own] for own in plain_orders(matrices.all)])


def crossed(seed):
    rng = np.random.default_rng(seed)
    if seed % 2:
        matrices, mirror = mirrored_blocks(rng, rng.choice([0, 9e-13]))
        forward = swept(matrices, True, q.hostile_choice(rng), mirror)
        return matrices, SecondOrder(forward, forward)
    matrices, choose = q.random_blocks(rng), q.hostile_choice(rng)
    return matrices, SecondOrder(swept(matrices, True, choose), swept(matrices, False, choose))


def check_everything(seed):
    """Checks the overlaps, the residuals, the drifts and the interval. Returns its width."""
    matrices, proof = crossed(seed)
    blocks, lefts = list(map(q.matrix, matrices.all)), list(map(q.vector, proof.forward.trains))
    rights = list(map(q.vector, proof.backward.trains[::-1]))
    value = sum(lefts[b] @ block @ rights[b + 1] for b, block in enumerate(blocks))
    value -= sum(left @ right for left, right in zip(lefts[1:-1], rights[1:-1], strict=True))
    assert q.below((q.vector(proof.value)[0] - value) ** 2, proof.log2_noise)
    for b, block in enumerate(blocks):
        assert q.below(q.squared(block @ rights[b + 1] - rights[b]), proof.backward.log2_errors[-1 - b])
    norms = ring_norms(matrices, matrices.all, [ring_of(block.cores, 2) for block in matrices.all])
    drifts = log2_drifts(proof.forward.log2_errors, norms)
    exact = list(itertools.accumulate(blocks, np.dot, initial=q.exact([1.0])))
    assert all(q.below(q.squared(exact[b] - lefts[b]), drift) for b, drift in enumerate(drifts))
    interval = proof.interval(norms)
    assert interval.lower <= q.log(exact[-1][0]) <= interval.upper
    return interval.width


@settings(max_examples=60)
@given(st.integers(0, 10**6))
def test_no_proposal_makes_the_interval_false(seed):
    with suppress(NoProofError):
        assert check_everything(seed) >= 0


def test_hostile_sweeps_often_prove_something():
    widths = []
    for seed in range(40):
        with suppress(NoProofError):
            widths.append(check_everything(seed))
    assert np.histogram(widths, [0, 1e-9, 10])[0].min() >= 5


def test_the_width_is_of_second_order():
    rng = np.random.default_rng(0)
    shapes = [[(1, 1, 2, 2), (2, 1, 2, 1)], *[[(1, 2, 2, 2), (2, 2, 2, 1)]] * 3, [(1, 2, 1, 2), (2, 2, 1, 1)]]
    matrices = q.given([Block([1 - 0.02 * rng.random(shape) for shape in own], 0) for own in shapes])
    forward, backward = (swept(matrices, way, best_rows(1)) for way in (True, False))
    loss = np.exp2(np.subtract(forward.log2_errors, forward.log2_sizes)).max()
    norms = ring_norms(matrices, matrices.all, [ring_of(block.cores, 2) for block in matrices.all])
    assert 1e-6 < loss < 1e-3 and SecondOrder(forward, backward).interval(norms).width < 100 * loss**2


def test_a_state_that_both_sweeps_drop_is_covered():
    """Rank 1 keeps the state that leads at both ends. The other grows faster, at just the rate of the norm."""
    end = [np.diag([1.0, 1e-2]).reshape(1, 1, 2, 2), np.eye(2).reshape(2, 1, 2, 1)]
    middle = [np.diag([0.25, 1.0]).reshape(1, 2, 2, 1)] * 2
    matrices = q.given([Block(cores, 0) for cores in (end, *[middle] * 5, [core.swapaxes(1, 2) for core in end])])
    sweep = swept(matrices, True, best_rows(1), Mirror(matrices.all, plain_orders(matrices.all)))
    norms = ring_norms(matrices, matrices.all, [ring_of(block.cores, 4) for block in matrices.all])
    truth = q.log(Fraction(1e-2) ** 2 + Fraction(1, 2**20))
    assert truth <= SecondOrder(sweep, sweep).interval(norms).upper <= truth + 0.1


def lone(value, exponent=0):
    return Train([], np.array([value]), exponent)


@pytest.mark.parametrize("scale", [1.0, 1e-200])
def test_the_rounding_of_an_overlap_is_covered(scale):
    for rng in map(np.random.default_rng, range(12)):
        left, right = (
            Train([rows[None]], scale * rng.random(2) / 2) for rows in np.linalg.qr(rng.random((2, 3, 2)))[0]
        )
        number, error = bounded_overlap(left, None, right, None)
        assert q.below((q.vector(number)[0] - q.vector(left) @ q.vector(right)) ** 2, error) and error < -45


def test_an_overlap_s_bound_covers_the_worst_case_of_its_sum():
    """Each of a flat train's products may round the same way, whatever the order of the sum."""
    flat = Train([np.full((1, 64, 1), 0.125)], np.ones(1))
    assert bounded_overlap(flat, None, flat, None)[1] >= math.log2(64 * 8) - 53


def test_an_overlap_s_bound_covers_errors_that_line_up_across_a_bond():
    """The last cores cancel, and leave a matrix of rounding errors. Each may have the sign of its weight."""
    weights, flat = hadamard(32) / math.sqrt(32), np.full((32, 2, 1), 0.125)
    left = Train([np.eye(32)[None], flat], np.ones(1))
    right = Train([weights[None], flat * [[1], [-1]]], np.ones(1))
    worst = 2 * (np.abs(weights) * (flat[:, :, 0] @ flat[:, :, 0].T)).sum()
    assert bounded_overlap(left, None, right, None)[1] >= math.log2(worst) - 53


def test_an_overlap_s_bound_counts_the_terms_of_both_closing_vectors():
    single, many = Train([np.eye(2, 1)[None]], np.ones(1)), Train([np.eye(2, 64)[None]], np.full(64, 1 / 64))
    assert bounded_overlap(single, None, many, None)[1] >= math.log2(64) - 53
    assert bounded_overlap(many._replace(cores=[np.full((1, 2, 64), 0.5)]), None, single, None)[1] >= math.log2(32) - 53


def test_an_overlap_s_bound_follows_the_size_of_the_block():
    """With 4**12 states on the cut, the early sites carry tiny numbers that the later ones magnify."""
    shapes = [[(1, 1, 4, 1)] * 12, [(1, 4, 1, 1)] * 12]
    matrices = q.given([Block([np.ones(shape) for shape in own], 0) for own in shapes])
    proof = SecondOrder(*(swept(matrices, way, best_rows(1)) for way in (True, False)))
    assert math.log2(12 * 4) - 53 <= proof._through(0)[1] - 24 < -40


def test_an_overlap_s_bound_covers_the_error_of_the_cores():
    block = Block([np.zeros((1, 1, 1, 1))], 0)
    assert bounded_overlap(lone(1.0), block, lone(1.0), [(np.zeros(1), 0)])[1] >= -600


def two_numbers(asymmetry):
    matrices = q.given([Block([np.full((1, 1, 1, 1), value)], 0) for value in (0.5, 0.5 + asymmetry / 2)])
    sweep = swept(matrices, True, None, Mirror(matrices.all, plain_orders(matrices.all)))
    return matrices, SecondOrder(sweep, sweep)


def test_a_slight_asymmetry_is_charged():
    matrices, proof = two_numbers(2.0**-41)
    truth = math.prod(q.matrix(block)[0, 0] for block in matrices.all)
    assert q.below(Fraction(1, 2**42) ** 2, proof.backward.log2_errors[0])
    assert q.below((q.vector(proof.through[1])[0] - Fraction(1, 4) - Fraction(1, 2**43)) ** 2, proof._through(0)[1])
    assert proof._through(0)[1] >= -43 and q.below((q.vector(proof.value)[0] - truth) ** 2, proof.log2_noise)


def test_the_radius_holds_the_noise():
    matrices, proof = two_numbers(2.0**-41)
    assert proof.interval(Norms(matrices.token, {})).width >= 2 ** (proof.log2_noise + 3)


def test_long_bases_magnify_an_overlap_s_rounding():
    shapes = [[(1, 1, 2, 1)] * 3, [(1, 2, 1, 1)] * 3]
    matrices = q.given([Block([np.full(shape, 0.5) for shape in own], 0) for own in shapes])
    proofs = [
        SecondOrder(*(swept(matrices, way, lambda k, _, x=x: np.full((1, 2), x * 0.5**0.5)) for way in (True, False)))
        for x in (1.0, 4.0)
    ]
    for least, overlaps in ((1, [proof._through(0) for proof in proofs]), (4, [proof._met(1) for proof in proofs])):
        plain, long = (error - math.log2(q.vector(number)[0]) for number, error in overlaps)
        assert long >= plain + least


@pytest.mark.parametrize("lengths", [(4.0, 1.0), (1.0, 4.0)])
def test_long_bases_of_either_train_magnify_the_rounding_at_a_cut(lengths):
    shapes = [[(1, 1, 2, 1)] * 3, [(1, 2, 1, 1)] * 3]
    matrices = q.given([Block([np.full(shape, 0.5) for shape in own], 0) for own in shapes])
    forward, backward = (
        swept(matrices, way, lambda k, _, x=x: np.full((1, 2), x * 0.5**0.5))
        for way, x in zip((True, False), lengths, strict=True)
    )
    for_unit_bases = bounded_overlap(forward.trains[1], None, backward.trains[1], None)[1]
    assert SecondOrder(forward, backward)._met(1)[1] >= for_unit_bases + math.log2(4**3)


def test_the_sum_covers_terms_that_underflow():
    value, error = _difference([(lone(0.5), -5000.0), (lone(0.5, -2000), -5000.0)], [(lone(0.5), -5000.0)])
    assert value.tail == 0 and error >= -2001


def test_a_sum_of_logs_covers_its_own_arithmetic():
    for terms in np.random.default_rng(0).integers(-9, 9, (20, 5)).tolist():
        assert q.below(sum(q.TWO**term for term in terms) ** 2, log2_sum(terms))


def test_drifts_grow_by_the_norms_and_have_no_bound_without_one():
    errors = [-10.0] * 5
    assert log2_drifts(errors, Norms(None, dict.fromkeys(range(5), 5.0)))[-1] == pytest.approx(10, abs=0.1)
    assert log2_drifts(errors, Norms(None, {}))[1:3] == [pytest.approx(-10, abs=0.1), math.inf]


def test_drifts_cover_their_own_arithmetic():
    for error, gain in np.random.default_rng(0).normal(250, 1, (20, 2)):
        drifts = log2_drifts([error, -1e3], Norms(None, {1: gain}))
        assert q.exact(drifts[2]) > q.exact(drifts[1]) + q.exact(gain) and drifts[1] > error


def test_sweeps_and_norms_that_do_not_belong_together_prove_nothing():
    blocks = [Block([np.full((1, 1, 1, 1), 0.5)], 0)] * 2
    matrices, others = q.given(blocks), q.given(blocks)
    forward, backward = (swept(matrices, way, None) for way in (True, False))
    unfinished, rebuilt = Recorded(matrices, False), Recorded(matrices, False)
    for block in matrices.all[::-1]:
        rebuilt.advance(block._replace(exponent=0), lambda *_: None)
    foreign = swept(matrices, True, None, Mirror(others.all, plain_orders(blocks)))
    for pair in [(forward, forward), (backward, forward), (forward, unfinished), (forward, rebuilt), (foreign,) * 2]:
        with pytest.raises(NoProofError):
            SecondOrder(*pair)
    single = q.given(blocks[:1])
    with pytest.raises(NoProofError, match="face"):
        SecondOrder(swept(single, True, None), swept(single, True, None))
    with pytest.raises(NoProofError, match="face"):
        SecondOrder(forward, swept(others, False, None))
    begun = Recorded(matrices, True, Mirror(matrices.all[:1], plain_orders(blocks)))
    q.advance(begun)
    with pytest.raises(NoProofError, match="unfinished"):
        SecondOrder(begun, begun)
    with pytest.raises(NoProofError, match="other matrices"):
        SecondOrder(forward, backward).interval(Norms(others.token, {}))
    with pytest.raises(NoProofError, match="other matrices"):
        ring_norms(matrices, others.all, [None] * 2)


def test_only_mirror_images_are_accepted():
    first = [np.array([0.1, 0.2, 0.3, 0.0]).reshape(1, 1, 2, 2), np.full((2, 1, 1, 1), 0.5)]
    last, orders = [core.swapaxes(1, 2) for core in first], [[np.arange(2), np.arange(1)]]
    assert Mirror([Block(first, 0), Block(last, 0)], orders).inexact == 0
    assert Mirror([Block(first, 0), Block([last[0] * (1 + 2**-43), last[1]], 0)], orders).inexact >= 2**10
    twice = [last[0][..., [0, 0]], last[1]]
    for blocks, proposed in [
        ([Block(first, 0), Block(last, 1)], orders),
        ([Block(first, 0), Block([last[0] + 1e-300, last[1]], 0)], orders),
        ([Block(first, 0), Block([last[0] * 1.001, last[1]], 0)], orders),
        ([Block(first, 0), Block(first, 0)], orders),
        ([Block(first, 0), Block(last, 0)], [[np.array([1, 0]), np.arange(1)]]),
        ([Block([core.swapaxes(1, 2) for core in twice], 0), Block(last, 0)], [[np.zeros(2, int), np.arange(1)]]),
        ([Block(first, 0), Block(first, 0), Block(last, 0)], orders),
    ]:
        with pytest.raises(NoProofError):
            Mirror(blocks, proposed)
