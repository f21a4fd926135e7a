"""The padded and entrywise certificates with hostile bases: an interval may be wide, never false."""

import functools
import operator
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import rationals as q
from ttz.core.proof.checks import NoProofError
from ttz.engines.transfer.proof.entrywise import Entrywise
from ttz.engines.transfer.proof.padded import Padded, Residuals


def entrywise(matrices, rng):
    sweep = Entrywise(matrices, True)
    sweep.boxes = rng.choice([1, 8])
    return sweep


KINDS = {
    "padded": lambda matrices, rng: Padded(matrices, True),
    "entrywise": entrywise,
}


def run(kind, seed):
    """Checks each step's invariant and the final intervals. Returns the narrowest width."""
    rng = np.random.default_rng(seed)
    matrices, choose = q.random_blocks(rng, positive=kind == "entrywise"), q.hostile_choice(rng)
    sweep, other, truth = KINDS[kind](matrices, rng), Residuals(matrices, False), q.exact([1.0])
    for block in matrices.all:
        q.advance(sweep, choose)
        q.advance(other, choose)
        truth, found = truth @ q.matrix(block), q.vector(sweep.train)
        if kind == "entrywise":
            assert all(abs(q.log(ratio)) <= sweep.log_change for ratio in found / truth)
        else:
            assert q.below(q.squared(truth), sweep.log2_exact[-1])
            assert (found >= truth).all()
    intervals = [sweep.interval()] + ([] if kind == "entrywise" else [other.interval_with(sweep)])
    assert all(lower <= q.log(truth[0]) <= upper for lower, upper in intervals)
    return functools.reduce(operator.and_, intervals).width


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=40)
@given(seed=st.integers(0, 10**6))
def test_no_proposal_makes_an_interval_false(kind, seed):
    with suppress(NoProofError):
        assert run(kind, seed) >= 0


@pytest.mark.parametrize("kind", KINDS)
def test_such_sweeps_often_prove_something(kind):
    widths = Counter()
    for seed in range(40):
        with suppress(NoProofError):
            widths[int(np.searchsorted([1e-9, 10], run(kind, seed)))] += 1
    assert widths[0] >= 3 and widths[1] >= 3
