"""The certificate's interface and the padded certificate, in exact arithmetic."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest

from tests import rationals as q
from ttz.core.proof.checks import NoProofError, check
from ttz.core.proof.interval import Interval
from ttz.engines.transfer.proof.certificate import Certificate
from ttz.engines.transfer.proof.matrices import Block
from ttz.engines.transfer.proof.padded import Padded, Residuals, constant_train, plus
from ttz.engines.transfer.proof.train import Train


class Point(Certificate):
    """Takes its train for exact."""

    def _log_bounds(self):
        return Interval(*[self.train.signed_log()[1]] * 2)


@pytest.mark.parametrize("exponent", [0, 900])
def test_the_last_logs_are_allowed_for(exponent):
    for value in 1 + 1e-6 * np.random.default_rng(0).random(40):
        sweep = Point(q.given([]), True)
        sweep.train = Train([], np.array([math.ldexp(value, -exponent)]), exponent)
        lower, upper = sweep.interval()
        assert lower <= q.log(value) <= upper <= lower + 1e-14


def test_the_error_of_the_matrices_widens_the_interval():
    matrices = q.given([])
    matrices.constant, matrices.error = 5.0, 0.25
    assert Point(matrices, True).interval() == pytest.approx((4.75, 5.25))


def test_an_unfinished_or_misused_sweep_proves_nothing():
    matrices = q.given([Block([np.ones((1, 1, 1, 1))], 0)] * 2)
    sweeps = [Residuals(matrices, False), Padded(matrices, True), Padded(matrices, False), Residuals(matrices, True)]
    for sweep in sweeps:
        q.advance(sweep)
    assert sweeps[1].interval() == Interval()
    with pytest.raises(NoProofError, match="unfinished"):
        sweeps[0].interval_with(sweeps[1])
    for sweep in sweeps:
        q.advance(sweep)
    assert sweeps[0].interval_with(sweeps[1]).width < 1e-13
    for own, other in ((0, 2), (2, 1), (0, 3)):
        with pytest.raises(NoProofError):
            sweeps[own].interval_with(sweeps[other])


def test_the_radius_covers_its_own_arithmetic():
    for seed in range(20):
        errors, norms = np.random.default_rng(seed).normal(size=(2, 5)).tolist()
        own, other = Residuals(matrices := q.given([]), False), Residuals(matrices, True)
        own.log2_errors, other.log2_exact = errors, norms
        with mpmath.workprec(200):
            terms = [mpmath.mpf(2) ** (mpmath.mpf(a) + b) for a, b in zip([0, *norms], errors[::-1], strict=False)]
            assert mpmath.log(sum(terms)) <= own.log_radius(other) <= mpmath.log(sum(terms)) + 0.002


def test_the_constant_train_is_not_below_its_value():
    like = Train([np.ones((1, 3, 1)), np.ones((1, 2, 1))], np.ones(1))
    for log2_value in np.random.default_rng(0).normal(0, 9, 20):
        least = q.vector(constant_train(like, log2_value)).min()
        assert not q.below(least**2, log2_value) and q.below(least**2, log2_value + 0.01)


@pytest.mark.parametrize("cores", [0, 2])
@pytest.mark.parametrize("exponent", [-2000, -70, 0, 40])
def test_a_sum_is_not_below_its_parts(cores, exponent):
    rng = np.random.default_rng(0)
    train = Train(list(rng.normal(size=(cores, 1, 2, 1))), rng.normal(size=1), 3)
    pad = Train(list(rng.random((cores, 1, 2, 1))), rng.random(1), exponent)
    assert (q.vector(plus(train, pad)) >= q.vector(train) + q.vector(pad)).all()


def test_a_pad_that_would_underflow_the_train_gives_up_the_bound():
    """On 2,300 bits of cut, a residual of 1e-10 in every entry is 2**1117 times the train's norm."""
    train = Train([np.full((1, 2, 1), 0.5**0.5)] * 2300, np.array([0.7]))
    with pytest.raises(NoProofError, match="swamps"):
        plus(train, Train(train.cores, np.array([1e-10]), 1150))


def test_a_small_pad_holds_at_any_width():
    train = Train([np.array([[[1.0], [0.0]]])] * 5000, np.array([0.7]))
    padded = plus(train, constant_train(train, -3000.0))
    entry = q.chain([core[:, 1:] for core in padded.cores]) @ q.exact(padded.tail) * q.TWO**padded.exponent
    assert entry[0] >= Fraction(1, 2**3000)


def growing_blocks():
    return [Block([np.ones((1, 1, 1, 1))], exponent) for exponent in (1, 200, 1, 1)]


def test_a_block_that_is_tried_again_is_booked_once(monkeypatch):
    """A second entry would pair every later norm with the wrong residual in (11)."""
    plain, retried = (Padded(q.given(growing_blocks()), True) for _ in range(2))
    with monkeypatch.context() as patch, pytest.raises(NoProofError):
        patch.setattr("ttz.engines.transfer.proof.padded.plus", lambda *_: check(False, "the pad swamps the train"))
        q.advance(retried)
    for sweep in (plain, retried) * 4:
        q.advance(sweep)
    assert (retried.log2_errors, retried.log2_exact) == (plain.log2_errors, plain.log2_exact)


def test_a_block_out_of_turn_is_refused():
    matrices, others = q.given(growing_blocks()), q.given(growing_blocks())
    for forward, block in ((True, matrices.all[1]), (False, matrices.all[0]), (True, others.all[0])):
        with pytest.raises(NoProofError, match="out of turn"):
            Padded(matrices, forward).advance(block, lambda *_: None)


def test_a_train_does_not_share_memory_with_a_proposal():
    basis = np.array([[0.6, 0.8]])
    sweep = Residuals(q.given([Block([np.ones((1, 1, 2, 1))], 0)]), True)
    q.advance(sweep, lambda k, block: basis)
    assert not np.shares_memory(sweep.train.cores[0], basis)
