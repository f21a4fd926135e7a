"""Proposals for the envelope: which images share a class, and a small shape that lies above all of them."""

import numpy as np
from scipy.linalg import lapack

from ttz.engines.transfer.proof.envelope import LEAST_WEIGHT, Join

_POWER = 0.3
"""A coordinate is scaled by this power of its Schmidt value before sizes are compared. From 0.2 to 0.5 does as well."""

_RARE = 0.01
"""An image that is shrunk to this share of its class is added to the shape, which saves a factorisation."""

_LEADING = 6
_MARGIN = 1e-9


def propose_join(images: np.ndarray, norms: np.ndarray, values: np.ndarray, classes: int) -> Join:
    """Join ``images`` into ``classes`` classes, given each coordinate's typical size and about its Schmidt value."""
    scales = (values / (values.max() + 1e-300) + 1e-16) ** _POWER / np.maximum(norms / norms.max(), 1e-30)
    scaling = scales[:, None] * scales
    images *= scaling
    sizes = np.abs(np.einsum("jaa->j", images)) + 1e-200
    sizes += 1e-40 * sizes.max()
    images /= sizes[:, None, None]
    to = _classes(images[:, :, np.argsort(-values)[:_LEADING]].reshape(len(images), -1), sizes / sizes.sum(), classes)
    shapes = np.empty((to.max() + 1, *scaling.shape))
    for number in range(len(shapes)):
        members = np.flatnonzero(to == number)
        shapes[number], shrinking = _shape_above(images[members], sizes[members] / sizes[members].sum())
        images[members] /= shrinking[:, None, None]
        sizes[members] *= shrinking
    diagonals = np.einsum("maa->ma", shapes)
    diagonals += _MARGIN * np.abs(diagonals) + 1e-14
    roots = np.stack([_root(shapes[number] - image) for number, image in zip(to.tolist(), images, strict=True)])
    masses = np.bincount(to, sizes)
    weights = np.clip(np.sqrt(sizes / masses[to]), LEAST_WEIGHT, 1.0)
    roots *= np.sqrt(sizes)[:, None, None] / scales[:, None]
    return Join(to, weights, shapes * (masses[:, None, None] / scaling), roots)


def _classes(features: np.ndarray, shares: np.ndarray, count: int) -> np.ndarray:
    """Greedy medoids. Joining an image costs about its distance times the root of its share."""
    overlaps = features @ features.T
    distances = np.sqrt(np.maximum(overlaps.diagonal()[:, None] + overlaps.diagonal() - 2 * overlaps, 0.0))
    nearest, centres, costs = np.full(len(shares), 2.0), [], np.sqrt(shares)
    for _ in range(min(count, len(shares))):
        centres.append(int((np.minimum(nearest, distances) @ costs).argmin()))
        nearest = np.minimum(nearest, distances[centres[-1]])
    return np.unique(distances[centres].argmin(axis=0), return_inverse=True)[1]


def _shape_above(images: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A matrix above each image over its shrinking. A rare, far image is shrunk, since its weight is cheap."""
    if len(images) == 1:
        return images[0], np.ones(1)
    flat = images.reshape(len(images), -1)
    shrinking = 1 + np.linalg.norm(flat - shares @ flat, axis=1) / np.sqrt(shares)
    shrinking /= shrinking.min()
    rare = 1 / shrinking < _RARE
    first, *others = (j for j in np.argsort(shares).tolist() if not rare[j])
    shape = images[first] / shrinking[first]
    for j in others:  # (X + Y + |X - Y|) / 2 lies above both
        excess = _positive_root(images[j] / shrinking[j] - shape)
        shape += excess @ excess.T
    return shape + ((rare / shrinking) @ flat).reshape(shape.shape), shrinking


def _positive_root(matrix: np.ndarray) -> np.ndarray:
    """F with F F^T the positive part of a symmetric matrix."""
    values, vectors, failed = lapack.dsyevd(matrix.T)
    return np.zeros(matrix.shape) if failed else vectors * np.sqrt(np.maximum(values, 0.0))


def _root(matrix: np.ndarray) -> np.ndarray:
    root, failed = lapack.dpotrf(matrix.T, lower=True, clean=True)
    return _positive_root(matrix) if failed else root
