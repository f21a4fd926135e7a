"""Each inequality of the envelope, in exact arithmetic."""

import numpy as np
import pytest

from tests import rationals as q
from ttz.core.proof.checks import NoProofError
from ttz.engines.transfer.certificates.joins import propose_join
from ttz.engines.transfer.proof.envelope import START, Enclosure, Envelope, Join, enclose, local_bound
from ttz.tt.proof.product import Site


def enclosure_of(*roots):
    return Enclosure(np.array([np.array(root).T @ np.array(root) for root in roots], dtype=float), 0, None)


def no_margin(images):
    return Join(np.arange(len(images)), np.ones(len(images)), images, np.zeros((*images.shape[:2], 1)))


def hostile(images):
    rng = np.random.default_rng(len(images))
    shapes, roots = rng.normal(size=(2, *images.shape[1:])), rng.normal(size=images.shape)
    return Join(np.arange(len(images)) % 2, rng.random(len(images)), shapes * images.max(), roots * images.max())


def honest(images):
    return propose_join(images, np.ones(images.shape[1]), np.ones(images.shape[1]), 2)


@pytest.mark.parametrize("join", [no_margin, hostile, honest])
@pytest.mark.parametrize("scale", [1.0, 1e-200])
def test_shapes_lie_above_the_exact_images(join, scale):
    for rng in map(np.random.default_rng, range(6)):
        before = enclosure_of(*rng.integers(-4, 5, (2, 2, 4)) / 8)
        site = Site(scale * rng.normal(size=(2, 2, 2)), rng.random((2, 2, 2, 2)))
        found, core = enclose(before, site, join), q.product_core(site)
        for old, state in np.ndindex(2, 2):
            (new,) = np.flatnonzero(found.chain[old, state])
            above = (
                q.exact(found.chain[old, state, new]) ** 2 * q.exact(found.shapes[new]) * q.TWO ** (2 * found.exponent)
            )
            assert q.is_semidefinite(q.exact(above) - core[:, state].T @ q.exact(before.shapes[old]) @ core[:, state])


@pytest.mark.parametrize(
    "change",
    [
        {"classes": np.array([0, 2])},
        {"weights": np.zeros(2)},
        {"weights": np.full(2, 2.0)},
        {"shapes": np.full((2, 1, 1), np.nan)},
    ],
)
def test_a_malformed_join_is_refused(change):
    with pytest.raises(NoProofError):
        enclose(START, Site(np.ones((1, 2, 1)), None), lambda images: no_margin(images)._replace(**change))


def cancelling_step(rng):
    block = np.outer([7.0, -3.0], rng.random(2)) + 1e-9 * rng.normal(size=(2, 2))
    return q.bare_step(block, np.zeros((2, 1)), np.zeros((1, 2)))


def underflowing_step(rng):
    return q.bare_step(1e-200 * rng.random((2, 2)), np.zeros((2, 1)), np.zeros((1, 2)))


@pytest.mark.parametrize("make", [q.one_state_step, q.hidden_residual_step, cancelling_step, underflowing_step])
def test_local_bound_holds_on_the_shapes(make):
    left, right = np.array([[3.0, 7.0]]) / 8, np.array([[1.0, 0.5]])
    for step in map(make, map(np.random.default_rng, range(20))):
        bound = local_bound(enclosure_of(left), step, enclosure_of(right))
        assert q.squared(q.exact(left) @ q.residual(step) @ q.exact(right).T) <= q.exact(bound.item()) ** 2 < 1e-12


@pytest.mark.parametrize("gap", [0, 2000])
@pytest.mark.parametrize("states", [(2, 2), (1, 2), (2, 1), (1, 1)])
def test_the_pad_is_the_sum_of_its_terms(states, gap):
    """Two sites. Where the terms are far apart in size, the larger is 0 on some states."""
    for rng in map(np.random.default_rng, range(10)):
        lefts, rights = rng.random((1, states[0], 1)), rng.random((1, states[1], 1))
        bounds = [rng.random((1, count, 1)) for count in states]
        bounds[1][0, 1:] *= not gap
        sweep = Envelope(q.given([]), True, None)
        sweep.left = [START, START._replace(chain=lefts)]
        sweep._terms = [(rights, bounds[1], gap), (np.ones((1, states[0], 1)), bounds[0], 0)]
        pad = sweep._pad(None)
        terms = q.chain([bounds[1], lefts]) * q.TWO**gap + q.chain([rights, bounds[0]])
        assert (q.vector(pad) >= terms.ravel()).all()


def test_classes_that_would_index_as_a_mask_are_refused():
    """Both images would be held against the second shape, and the first would be left with none."""
    join = Join(np.array([False, True]), np.ones(2), np.array([[[0.0]], [[1.0]]]), np.zeros((2, 1, 1)))
    with pytest.raises(NoProofError, match="classes"):
        enclose(START, Site(np.ones((1, 2, 1)), None), lambda images: join)
