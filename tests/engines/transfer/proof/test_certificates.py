"""Each step of each certificate against its dense residual: this sees errors that an interval's slack hides."""

import numpy as np
import pytest

import ttz
from tests.engines.transfer.matrices import gauged_matrices
from tests.oracles import true_log_z
from tests.platforms import needs_long_double
from tests.random_models import random_grid, random_model
from tests.tt.test_rounding import dense
from ttz.core.proof.checks import NoProofError
from ttz.engines.transfer.certificates.guides import EntrywiseGuide, PaddedGuide, ResidualGuide
from ttz.engines.transfer.sweep.guide import Guide
from ttz.engines.transfer.sweep.sweep import Limit, Sweep


def guided(kind):
    return lambda gauged, forward, eps: Sweep(gauged, kind(gauged.matrices, forward), eps, Limit(60.0))


NormSweep, PaddedSweep, EntrySweep = map(guided, (ResidualGuide, PaddedGuide, EntrywiseGuide))


def possible_model(rng):
    while true_log_z((drawn := random_model(rng))[0]) == -np.inf:
        pass
    return drawn


def matrices_of(model, rng):
    return gauged_matrices(
        model,
        max_rank=int(rng.choice([1, 2, 4, 7, 64])),
        gauge=str(rng.choice(["none", "even", "bp", "balanced"])),
        rounding=str(rng.choice(["block", "variable"])),
    )


def random_eps(rng):
    return rng.choice([0.0, 10 ** rng.uniform(-14, -2)])


def vector(train):
    values = dense(train.cores) @ train.tail.astype(np.longdouble) * np.longdouble(2) ** train.exponent
    return values.reshape([core.shape[1] for core in train.cores]).T.ravel() if train.mirrored else values


def apply(block, values, forward):
    """The block times a dense vector, one core at a time."""
    state = values.reshape(1, 1, -1)
    for core in block.cores:
        core = (core if forward else core.transpose(0, 2, 1, 3)).astype(np.longdouble)
        state = np.einsum("dair,aiob->dobr", state.reshape(len(state), *core.shape[:2], -1), core)
        state = state.reshape(-1, *state.shape[2:])
    return state.ravel() * np.longdouble(2) ** block.exponent


def steps(sweep):
    """The exact product and its rounding, for each block."""
    before = vector(sweep.train)
    for block, _ in zip(sweep.gauged.matrices.blocks(sweep.forward), sweep, strict=True):
        exact, before = apply(block, before, sweep.forward), vector(sweep.train)
        yield exact, before


@pytest.mark.parametrize("seed", range(120))
@needs_long_double
def test_norm_bounds_hold_at_each_step(seed):
    rng = np.random.default_rng(seed)
    sweep = NormSweep(matrices_of(possible_model(rng)[0], rng), bool(seed % 2), random_eps(rng))
    for exact, rounded in steps(sweep):
        assert np.linalg.norm(exact - rounded) <= np.longdouble(2) ** sweep.guide.certificate.log2_errors[-1]
        assert np.linalg.norm(exact) <= np.longdouble(2) ** sweep.guide.certificate.log2_sizes[-1]


def test_norm_bound_is_close_to_the_residual():
    gauged = gauged_matrices(ttz.models.grid(10, J="uniform"))
    sweep = NormSweep(gauged, True, 1e-4)
    for exact, rounded in steps(sweep):
        assert 2 ** sweep.guide.certificate.log2_errors[-1] <= 1.01 * np.linalg.norm(
            exact - rounded
        ) + 1e-7 * np.linalg.norm(exact)


@pytest.mark.parametrize("seed", range(80))
@needs_long_double
def test_padded_train_stays_above_the_exact_one(seed):
    rng = np.random.default_rng(seed)
    gauged = matrices_of(possible_model(rng)[0], rng)
    sweep, whole = PaddedSweep(gauged, True, random_eps(rng)), np.ones(1, dtype=np.longdouble)
    for block, (_, padded) in zip(gauged.matrices.blocks(True), steps(sweep), strict=True):
        whole = apply(block, whole, True)
        assert np.linalg.norm(whole) <= np.longdouble(2) ** sweep.guide.certificate.log2_sizes[-1]
        assert len(sweep.losses) == len(sweep.accuracies) or (padded >= whole).all()


@needs_long_double
def test_entry_bounds_hold_at_each_step():
    checked = truncated = 0
    for seed in range(120):
        rng = np.random.default_rng(seed)
        sweep = EntrySweep(matrices_of(random_grid(rng, 10 ** rng.uniform(-0.7, 1)), rng), False, random_eps(rng))
        so_far = 0.0
        try:
            for exact, rounded in steps(sweep):
                change = np.abs(np.log(rounded / exact)).max()
                assert change <= sweep.guide.certificate.log_change - so_far
                so_far, checked, truncated = (
                    sweep.guide.certificate.log_change,
                    checked + 1,
                    truncated + (change > 1e-9),
                )
        except NoProofError:
            continue
    assert checked > 400 and truncated > 50


@pytest.mark.parametrize("boxes", [8, 64])
def test_covers_hold_every_state(boxes):
    model = ttz.models.grid(14, J="uniform", h="uniform")
    sweep = EntrySweep(gauged_matrices(model), True, 1e-9)
    for _ in zip(range(6), sweep, strict=False):
        pass
    sweep.guide.certificate.boxes = boxes
    sweep.guide.certificate.cover_again()
    for k, cover in enumerate(sweep.guide.certificate.covers[1:], 1):
        points = dense(sweep.train.cores[:k])
        points = points / np.abs(points[:, :1])
        assert (np.abs(points[:, :, None] - cover.centres) <= cover.radii).all(axis=1).any(axis=1).all()


@pytest.mark.parametrize("seed", range(80))
@needs_long_double
def test_matrices_multiply_to_z_within_their_stated_error(seed):
    rng = np.random.default_rng(seed)
    model, temperature, _ = possible_model(rng)
    matrices, value = matrices_of(model, rng).matrices, np.ones(1, dtype=np.longdouble)
    for block in matrices.blocks(True):
        assert all(core.min() >= 0 and core.max() <= 1 for core in block.cores)
        value = apply(block, value, True)
    with np.errstate(divide="ignore"):
        found, truth = np.log(value[0]) + matrices.constant, true_log_z(model)
    assert found <= truth + matrices.error
    assert temperature < 0.05 or found >= truth - matrices.error  # colder ones may underflow; the certificates allow it


def test_loss_of_an_uncertified_sweep_is_its_residual():
    gauged = gauged_matrices(ttz.models.grid(10, beta=0.4))
    sweep = guided(Guide)(gauged, True, 1e-3)
    for exact, rounded in steps(sweep):
        error = float(np.linalg.norm(exact - rounded) / np.linalg.norm(exact))
        assert error <= 1e-3
        assert sweep.losses[-1] == pytest.approx(error, rel=1e-2, abs=1e-7)
