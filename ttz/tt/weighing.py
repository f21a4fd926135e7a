"""How much each bond state of a product counts, for a truncation that has no certificate to tell it that.

A bond of the product pairs the train's r states with the operator's s. The exact root of its Gram matrix takes (r s)**3
operations. A table between variables of many labels makes s large, but adds little to the rank that is kept, as a Potts
or a low-rank table shows best. A random sketch that is twice as wide as that rank then serves, at a cost linear in s.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ttz.tt.factorise import gram_root
from ttz.tt.proof.loops import compilable
from ttz.tt.proof.product import Site, scaled

OVERSAMPLING = 2.0
"""A sketch has so many columns for each row that is to be kept."""

LEAST_SAVING = 2.5
"""A root is sketched only where it would be this many times as wide as the sketch."""

_STRIDE = 7919
"""Each site starts so much further into the random signs."""


class Sketch(NamedTuple):
    """The ``width`` of one product's sketches, which is 0 if its roots are to be exact, and their random ``signs``."""

    width: int
    signs: np.ndarray

    def for_rank(self, rank: int, states: int) -> "Sketch":
        """For sites with at most so many ``states``. The signs are drawn again, from one seed, if they are too few."""
        width = math.ceil(OVERSAMPLING * rank)
        needed = 2 * math.ceil(LEAST_SAVING * width) * states * width
        if needed <= len(self.signs):
            return Sketch(width, self.signs)
        return Sketch(width, 2.0 * np.random.default_rng(0).integers(2, size=2 * needed, dtype=np.int8) - 1.0)


NO_SKETCH = Sketch(0, np.empty(0))


@compilable
def left_roots(sites: Sequence[Site], sketch: Sketch) -> list[np.ndarray]:
    """For each site, a K such that K K^T is, up to a factor, the Gram matrix of all to its left.

    A K with the ``sketch``'s width may stand in, for which this holds on average.
    """
    roots, (width, signs) = [np.ones((1, 1))], sketch
    for k in range(len(sites) - 1):
        product = sites[k].mirrored().times(roots[k])
        images = product.reshape(len(product), -1)
        if not 0 < LEAST_SAVING * width < len(images):
            roots.append(gram_root(images.dot(images.T)))
            continue
        if images.shape[1] >= width:
            start = _STRIDE * k % (len(signs) // 2)
            images = images.dot(signs[start : start + images.shape[1] * width].reshape(-1, width))
        roots.append(scaled(images, 0)[0])
    return roots


@compilable
def is_sketch(root: np.ndarray, width: int) -> bool:
    return root.shape[1] == width < len(root)
