"""The envelope certificate: a pad that follows the train's own shape. See docs/guarantee.md, (18) to (21).

The cores to one side of a bond map each joint state x of that side to a row vector l. An automaton reads x, and gives
it a class and a weight a such that l^T l <= a^2 G in the semidefinite order, where G is the class's *shape*.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import SLACK, UNIT
from ttz.engines.transfer.proof.matrices import Matrices
from ttz.engines.transfer.proof.padded import Padded
from ttz.engines.transfer.proof.train import Train
from ttz.tt.proof.product import Site, Step
from ttz.tt.proof.residual import TINY

LEAST_WEIGHT = 2.0**-100
_HUGE = 2.0**100
_TINY_SQUARE = 2.0**-500


class Join(NamedTuple):
    """A proposal for each of a stack of images X: ``weight**2 * shapes[class] - X`` is about ``root @ root.T``."""

    classes: np.ndarray
    weights: np.ndarray
    shapes: np.ndarray
    roots: np.ndarray


class Enclosure(NamedTuple):
    """``shapes`` times 4**``exponent`` are the G of a bond. ``chain`` has the weights that led there, as a core."""

    shapes: np.ndarray
    exponent: int
    chain: np.ndarray

    @property
    def extents(self) -> np.ndarray:
        return np.sqrt(np.einsum("maa->ma", self.shapes))


START = Enclosure(np.ones((1, 1, 1)), 0, np.ones((1, 1, 1)))


def enclose(before: Enclosure, site: Site, join: Callable[[np.ndarray], Join]) -> Enclosure:
    """The enclosure one site further on, (18) and (19). What the proposal falls short by is added to its shapes."""
    classes, size, _ = before.shapes.shape
    core = np.ascontiguousarray(site.mirrored().times(np.eye(size)).swapaxes(0, 1))  # state, new bond, old bond
    images = (core @ before.shapes[:, None] @ core.swapaxes(1, 2)).reshape(-1, *[core.shape[1]] * 2)
    reach = site.absolute().mirrored().times(before.extents.T).T.reshape(len(images), -1)

    to, weights, shapes, roots = join(images.copy())
    check(to.dtype.kind in "iu" and set(to.tolist()) == set(range(len(shapes))), "bad classes")
    check(to.shape == weights.shape == (len(images),), "every image needs a class and a weight")
    check(np.all((weights >= LEAST_WEIGHT) & (weights <= 1)), "a weight is out of range")
    check(all(x.dtype == float and np.abs(x).max() <= _HUGE for x in (weights, shapes, roots)), "a join is too large")
    check(shapes.shape[1:] == images.shape[1:] and roots.shape[:2] == images.shape[:2], "a join has a wrong shape")
    shapes = (shapes + shapes.swapaxes(1, 2)) / 2
    short = np.abs(weights[:, None, None] ** 2 * shapes[to] - images - roots @ roots.swapaxes(1, 2))
    scales = np.sqrt(reach**2 + np.einsum("jab,jab->ja", roots, roots) + _TINY_SQUARE)
    roundings = 2 * (size + site.mirrored().roundings) + roots.shape[2] + 8
    repair = scales * np.einsum("jab,jb->ja", short, 1 / scales) + (short.shape[1] * roundings * UNIT) * scales**2
    repair = SLACK * repair / weights[:, None] ** 2
    for number, shape in enumerate(shapes):
        shape[np.diag_indices_from(shape)] += repair[to == number].max(axis=0)
    check(shapes.max() <= _HUGE, "a shape is too large")
    shift = (math.frexp(shapes.max())[1] + 1) // 2
    chain = weights[:, None] * (to[:, None] == np.arange(len(shapes)))
    return Enclosure(np.ldexp(shapes, -2 * shift), before.exponent + shift, chain.reshape(classes, len(core), -1))


def local_bound(left: Enclosure, step: Step, right: Enclosure) -> np.ndarray:
    """The d of (20), for each class on the right, state of the site, and class on the left."""

    def through_left(values: np.ndarray) -> np.ndarray:
        return np.tensordot(left.extents, values, 1).T

    extents = right.extents.T
    noise = (step.site.roundings * UNIT) * step.site.absolute().times(np.abs(step.before) @ extents)
    bound = through_left(noise) + TINY * (1 + left.extents.sum()) * (1 + extents.sum())
    if step.basis is not None:  # the residual's axes: state, left bond, right bond; a class of shapes goes before them
        residual = step.residual().reshape(len(step.unrounded), -1, len(extents)).swapaxes(0, 1)
        by_left, by_right = left.shapes[:, None] @ residual, residual @ right.shapes[:, None]
        flat = [product.reshape(len(product), len(residual), -1).swapaxes(0, 1) for product in (by_right, by_left)]
        squares = (flat[0] @ flat[1].swapaxes(1, 2)).swapaxes(0, 1)
        spread = through_left((np.abs(residual) @ extents).swapaxes(0, 1))
        squares += SLACK * (len(step.unrounded) + len(extents) + residual[0].size) * UNIT * spread**2
        bound += np.sqrt(np.maximum(squares, 0.0)) + through_left(step.rounding_error(extents, UNIT))
    return SLACK * bound


class Envelope(Padded):
    """Pads each train by the envelope (21) of its residual.

    ``joins(sites)`` proposes the joins of one product: it gets a site's number and the images on its left side, or
    its step and those on its right side. ``left[k]`` encloses what lies to the left of site k.
    """

    def __init__(
        self,
        matrices: Matrices,
        forward: bool,
        joins: Callable[[list[Site]], Callable[[int, Step | None, np.ndarray], Join]],
    ) -> None:
        super().__init__(matrices, forward)
        self._joins = joins

    def _begin(self, sites: list[Site]) -> None:
        super()._begin(sites)
        self._join, self.left, self._right = self._joins(sites), [START], START
        for k, site in enumerate(sites[:-1]):
            self.left.append(enclose(self.left[k], site, partial(self._join, k, None)))
        self._terms: list[tuple[np.ndarray, np.ndarray, int]] = []

    def _record(self, k: int, step: Step) -> None:
        super()._record(k, step)
        left, right = self.left[k], self._right
        bound, chain = local_bound(left, step, right), np.eye(len(right.shapes))[:, None]
        if step.basis is not None:
            core = step.basis.reshape(len(step.basis), -1, step.before.shape[1]).T
            self._right = enclose(right, Site(core, None), partial(self._join, k, step))
            chain = self._right.chain
        self._terms.append((chain, bound, left.exponent + step.exponent + right.exponent))

    def _pad(self, train: Train) -> Train:
        """Its bond holds a class on the right until the site of the term is passed, and then a class on the left."""
        top = max(exponent + math.frexp(bound.max())[1] for _, bound, exponent in self._terms)
        lefts = [np.zeros((0, 1, 1)), *(enclosure.chain.T for enclosure in self.left[:0:-1])]
        cores, waiting = [], None
        for (right, bound, exponent), left in zip(self._terms, lefts, strict=True):
            # The core is [[right chain, this site's term], [0, left chain]], for each state.
            core = np.zeros((len(right) + len(left), right.shape[1], right.shape[2] + bound.shape[2]))
            core[: len(right)] = np.concatenate([right, np.ldexp(bound, exponent - top) + TINY], axis=2)
            core[len(right) :, :, right.shape[2] :] = left
            if waiting is not None:  # a site with one state leaves no core, so it is multiplied into the next
                core = SLACK * np.tensordot(waiting, core, 1) + TINY
            waiting = core[:, 0] if core.shape[1] == 1 else None
            cores += [core] * (waiting is None)
        tail = np.eye(cores[-1].shape[2])[-1] if waiting is None else waiting[:, -1]
        return Train(cores, tail, top)
