"""The Markov chain above the exact product, entry by entry in rational arithmetic."""

import itertools
import math
from contextlib import suppress
from fractions import Fraction

import numpy as np
import pytest

from tests import rationals as q
from ttz.core.proof.checks import NoProofError
from ttz.engines.transfer.proof.chain import Chain, log2_norm
from ttz.engines.transfer.proof.matrices import Block
from ttz.engines.transfer.proof.padded import Residuals

ROUNDING = 1 + Fraction(1, 10**12)


def product_of(tables):
    """A table's row is the joint state of the columns just before its own."""
    values = q.exact([1.0])
    for table in tables:
        assert len(values) % len(table) == 0
        values = (values.reshape(-1, len(table), 1) * q.exact(table)).ravel()
    return values


def entries(chain):
    return product_of(chain.tables) * Fraction(chain.scale) * q.TWO**chain.exponent


def at_its_largest(block):
    """The stored cores may lie 2**-600 below the exact ones."""
    return q.matrix(block._replace(cores=[q.exact(core) + q.TWO**-600 for core in block.cores]))


def steps(matrices, states, matrix=q.matrix):
    """After each block, the chain and the exact product."""
    chain, truth = Chain(matrices, states), q.exact([1.0])
    for block in matrices.all:
        chain.advance(block)
        truth = truth @ matrix(block)
        yield chain, truth


def swept(blocks, states):
    return list(steps(q.given(blocks), states))[-1]


def uneven_blocks(rng):
    """Each block has cores of its own with no mode before them, or none after, or neither. A cut may have no modes."""
    cuts = [[], *(rng.choice([2, 2, 3], rng.integers(0, 4)).tolist() for _ in range(rng.integers(0, 3))), []]
    blocks, power = [], rng.choice([1, 1, 8, 300])
    for cut in itertools.pairwise(cuts):
        width = max(*map(len, cut), 1) + rng.integers(3)
        sides, bonds = np.ones((2, width), int), [1, *rng.integers(1, 3, width - 1), 1]
        for side, sizes in zip(sides, cut, strict=True):
            side[np.sort(rng.permutation(width)[: len(sizes)])] = sizes
        shapes = zip(bonds, *sides, bonds[1:], strict=False)
        blocks.append(Block([rng.random(s) ** power * (rng.random(s) > 0.1) for s in shapes], int(rng.integers(-9, 9))))
    return q.given(blocks)


def ising_rows(rng, width, count, coupling):
    """Rows of a spin glass, without the last block. A bond holds the spin to its left."""
    blocks, spins = [], np.array([-1.0, 1.0])
    for b in range(count):
        cores = []
        for k in range(width):
            left, above = (np.exp(coupling * rng.normal() * np.outer(spins, spins)) for _ in range(2))
            core = np.einsum("sn,mn,nt->smnt", left[: 2 if k else 1], above[: 2 if b else 1], np.eye(2))
            cores.append((core if k + 1 < width else core.sum(axis=3, keepdims=True)) / core.max())
        blocks.append(Block(cores, 0))
    return blocks


@pytest.mark.parametrize("make", [q.random_blocks, uneven_blocks])
@pytest.mark.parametrize("states", [-1, 2, 4, 7, 1000])
def test_the_chain_lies_above_the_exact_product(make, states):
    for seed in range(8):
        for chain, truth in steps(make(np.random.default_rng([seed, states + 1])), states, at_its_largest):
            assert (entries(chain) * ROUNDING >= truth).all()
            assert q.below(q.squared(truth), chain.log2_exact[-1])
            assert all(table.min() > 0 and table.max() <= 1 for table in chain.tables)
            assert all(table.size <= 3 * max(states, 3) for table in chain.tables)
        assert q.log(truth[0]) <= chain.interval().upper


def test_no_proposal_of_the_facing_sweep_makes_an_interval_false():
    narrow = 0
    for rng in map(np.random.default_rng, range(30)):
        matrices, choose = q.random_blocks(rng), q.hostile_choice(rng)
        chain, truth = list(steps(matrices, rng.choice([1, 4])))[-1]
        other = Residuals(matrices, False)
        with suppress(NoProofError):
            for _ in matrices.all:
                q.advance(other, choose)
            found = other.interval_with(chain)
            assert found.lower <= q.log(truth[0]) <= found.upper
            narrow += found.width < 1e-9
    assert narrow >= 3


def test_a_window_over_the_whole_cut_loses_only_the_allowance():
    for rng in map(np.random.default_rng, range(10)):
        for chain, truth in steps(q.random_blocks(rng, positive=True), 81):
            assert (entries(chain) <= truth * ROUNDING).all()
            assert not q.below(q.squared(truth), chain.log2_exact[-1] - 0.002)


def test_a_longer_window_overstates_a_warm_lattice_less():
    blocks = ising_rows(np.random.default_rng(0), 6, 3, 0.4)
    truth = np.ones(1)
    for block in blocks:
        whole = np.ones((1, 1, 1))
        for core in block.cores:
            whole = np.einsum("abs,smnt->ambnt", whole, core).reshape(len(whole) * core.shape[1], -1, core.shape[3])
        truth = truth @ whole[:, :, 0]
    slacks = []
    for states in (2, 4, 16):
        chain = Chain(matrices := q.given(blocks), states)
        for block in matrices.all:
            chain.advance(block)
        slacks.append(chain.log2_exact[-1] - math.log2(np.linalg.norm(truth)))
    assert 0 < slacks[2] < slacks[1] < slacks[0] < 0.5 and slacks[2] < 0.01


def test_a_state_without_weight_has_no_say_in_a_table():
    """Only the first state of each column and of each bond is allowed."""
    core = np.zeros((2, 1, 2, 2))
    core[0, 0, 0, 0] = 1.0
    chain, truth = swept([Block([core[:1], core, core, core[..., :1]], 0)], 2)
    assert entries(chain).sum() <= truth.sum() * ROUNDING


def test_the_allowance_does_not_grow_with_the_number_of_blocks():
    matrices = q.given([Block([np.full((1, 1, 1, 1), 0.3)], 10**6)] * 2000)
    chain = Chain(matrices, 4)
    for block in matrices.all:
        chain.advance(block)
    excess = chain.log2_exact[-1] - 2000 * (q.log(0.3) / q.log(2) + 10**6)
    assert 0 < excess < 0.002


def test_rounding_is_covered():
    for rng in map(np.random.default_rng, range(12)):
        chain, truth = swept([Block([rng.random((1, 1, 3, 1))], 0)], 4)
        assert q.below(q.squared(truth), chain.log2_exact[-1])


@pytest.mark.parametrize("value", [0.0, 1e-200])
def test_underflow_and_the_error_of_the_stored_cores_are_covered(value):
    """With the value 0, Z is 0 for the stored cores, and not for all that they may stand for."""
    blocks = [Block([np.full((1, 1, 1, 1), value)] * 3, 0)] * 2
    for chain, truth in steps(q.given(blocks), 4, at_its_largest):
        assert (entries(chain) * ROUNDING >= truth).all()
    assert q.log(truth[0]) <= chain.interval().upper < -500


@pytest.mark.parametrize("power", [1, 2])
def test_the_norm_of_the_tables(power):
    rng = np.random.default_rng(0)
    tables = [rng.random(shape) for shape in [(1, 3), (3, 2), (6, 2), (2, 3), (3, 2)]]
    truth = q.log((product_of(tables) ** power).sum()) / q.log(2) / power
    assert log2_norm(tables, power) == pytest.approx(float(truth), abs=1e-12)


def test_the_norm_covers_a_path_that_underflows():
    """The second state wins, though its weight is a square that no float holds."""
    tables = [np.array([[0.0, 1.0]]), np.array([[1.0, 1.0], [1e-170, 1e-170]])]
    assert q.below(q.squared(product_of(tables)), log2_norm(tables, 2))


@pytest.mark.parametrize("exponent", [2**50, -(2**50), 2**80])
def test_an_exponent_that_would_swallow_the_slack_is_refused(exponent):
    matrices = q.given([Block([np.full((1, 1, 2, 1), 0.3)], exponent)])
    chain = Chain(matrices, 4)
    with pytest.raises(NoProofError, match="out of range"):
        chain.advance(matrices.all[0])
    assert (chain.tables, chain.scale, chain.exponent, chain.log2_exact) == ([], 1.0, 0, [])


def test_blocks_are_taken_only_in_turn():
    ours, theirs = (q.given([Block([np.ones((1, 1, 1, 1))], 0)] * 2) for _ in range(2))
    for block in (ours.all[1], theirs.all[0]):
        with pytest.raises(NoProofError, match="out of turn"):
            Chain(ours, 4).advance(block)


def test_only_a_finished_chain_bounds_z_and_it_adds_the_constant_and_error():
    matrices = q.given([Block([np.ones((1, 1, 1, 1))], 5)] * 2)
    matrices.constant, matrices.error = 100.0, 1.0
    (lower, upper), last = (chain.interval() for chain, _ in steps(matrices, 4))
    assert (lower, upper, last.lower) == (-math.inf, math.inf, -math.inf)
    assert 0 < last.upper - 101 - 10 * math.log(2) < 0.002
