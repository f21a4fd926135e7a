"""Each inequality of the entrywise certificate, in exact arithmetic."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

from tests import rationals as q
from ttz.core.proof.checks import NoProofError
from ttz.engines.transfer.proof.entrywise import Cover, next_cover, relative_error


def box(centre, radii):
    centre, radii = np.array(centre, dtype=float)[:, None], np.array(radii, dtype=float)[:, None]
    return Cover(centre, radii, (np.abs(centre) + radii) * (1 + 1e-15), ())


def corners(cover):
    centre, radii = q.exact(cover.centres[:, 0]), q.exact(cover.radii[:, 0])
    return [centre + np.array(signs) * radii for signs in itertools.product((-1, 1), repeat=len(centre))]


def truncating_step(rng):
    block, basis = rng.uniform(0.9, 1, (2, 2)), np.full((1, 2), 0.5**0.5)
    return q.bare_step(block, block @ basis.T, basis)


CASES = {
    "rounding of the block": (lambda rng: q.one_state_step(rng, 0.5), 0.0, 0.0),
    "rounding of the residual": (lambda rng: q.hidden_residual_step(rng, 0.5), 0.0, 0.0),
    "left radii": (truncating_step, 0.8, 0.0),
    "right radii": (truncating_step, 0.0, 0.8),
    "both radii": (lambda rng: q.bare_step(np.eye(2), np.eye(2) + 1e-3 * rng.normal(size=(2, 2)), np.eye(2)), 0.9, 0.9),
}


@pytest.mark.parametrize("case", CASES)
def test_relative_error_holds_at_every_corner(case):
    make, *radii = CASES[case]
    left, right = (box([1, 0], [0, radius]) for radius in radii)
    for step in map(make, map(np.random.default_rng, range(20))):
        share, error = Fraction(relative_error(left, step, right)), q.residual(step)
        whole = error + (q.exact(step.after) if step.basis is None else q.exact(step.after) @ q.exact(step.basis))
        for a, b in itertools.product(corners(left), corners(right)):
            assert abs(a @ error @ b) <= share * (a @ whole @ b)


def test_a_value_that_is_positive_by_rounding_alone_is_refused():
    block = np.array([[1.0, -(2.0**-55)], [-1.0, -(2.0**-55)], [2.0**-56, 0.0]])
    assert q.exact(block).sum() < 0 < (block @ np.ones(2)).sum()
    with pytest.raises(NoProofError):
        relative_error(box([1, 1, 1], [0, 0, 0]), q.bare_step(block, block, None), box([1, 1], [0, 0]))


def plain(rng):
    return box([1, 0.3], [0, 0.2]), np.array([[1, 0.5, 1, -0.5], rng.normal(size=4)]), 2


def cancelling(rng):
    centre = rng.uniform(0.5, 1)
    return box([1, centre], [0, 0]), np.array([[1, 0, 1, 0], [0.3 * centre, -0.3, 0.7 * centre, -0.7]]), 2


def uncertain_lead(rng):
    centre = rng.uniform(0.5, 1)
    return box([1, centre], [0, 0]), np.array([[0.3 * centre + 1e-9, -0.3], [1e-9, 0]]), 1


def far_apart(rng):
    cover = Cover(np.array([[1.0, 1.0], [1e-9 * rng.random(), rng.random()]]), np.zeros((2, 2)), np.ones((2, 2)), (2,))
    return cover._replace(extents=cover.centres), np.eye(2), 1


@pytest.mark.parametrize("make", [plain, cancelling, uncertain_lead, far_apart])
def test_next_cover_holds_every_image(make):
    for cover, basis, boxes in map(make, map(np.random.default_rng, range(20))):
        found = next_cover(cover, basis, boxes)
        centres, radii = q.exact(found.centres), q.exact(found.radii)
        assert (np.abs(centres) + radii <= q.exact(found.extents)).all()
        points = [
            point
            for b in range(cover.centres.shape[1])
            for point in corners(box(cover.centres[:, b], cover.radii[:, b]))
        ]
        for point, core in itertools.product(points, q.exact(basis).reshape(2, -1, 2).swapaxes(0, 1)):
            image = core @ point
            assert (np.abs(image[:, None] / abs(image[0]) - centres) <= radii).all(axis=0).any()
