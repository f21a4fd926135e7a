"""Improve a contraction tree by simulated annealing over rotations, and choose the variables to slice.

The moves and the local acceptance rule follow Kalachev, Panteleev and Yung, "Multi-tensor contraction for XEB
verification of quantum circuits" (arXiv:2108.05665).
"""

import copy
from collections.abc import Sequence

import numpy as np

from ttz.graph.contraction.orders import Meter
from ttz.graph.contraction.steps import Legs, Prices

SECONDS_PER_MOVE = 3.5e-7
LARGEST_BITS = 500


class Tree:
    """A binary tree over tensors, with the variables of each node as a bit mask.

    A variable has bits in proportion to the log of its state count, so counting a mask's bits gives its size.
    """

    def __init__(
        self, scopes: Sequence[Legs], bits: Sequence[float], pairs: list[tuple[int, int]], prices: Prices
    ) -> None:
        self.prices = prices
        self.unit = bits[0] if min(bits) == max(bits) else 0.5
        widths = [round(b / self.unit) for b in bits]
        ends = np.cumsum(widths).tolist()
        self.masks = [(1 << end) - (1 << end - width) for end, width in zip(ends, widths, strict=True)]
        self.sizes = (2.0 ** np.minimum(self.unit * np.arange(ends[-1] + 1), LARGEST_BITS)).tolist()
        self.n_leaves = len(scopes)
        self.left = [-1] * self.n_leaves + [pair[0] for pair in pairs]
        self.right = [-1] * self.n_leaves + [pair[1] for pair in pairs]
        self.sliced: tuple[int, ...] = ()
        inside = [sum(self.masks[v] for v in scope) for scope in scopes]
        for left, right in pairs:
            inside.append(inside[left] | inside[right])
        self.legs = [0] * len(inside)
        for node in reversed(self.inner):
            left, right = self.left[node], self.right[node]
            self.legs[left] = inside[left] & (inside[right] | self.legs[node])
            self.legs[right] = inside[right] & (inside[left] | self.legs[node])

    @property
    def inner(self) -> range:
        return range(self.n_leaves, len(self.left))

    def copy(self) -> "Tree":
        tree = copy.copy(self)
        tree.left, tree.right, tree.legs = self.left[:], self.right[:], self.legs[:]
        return tree

    def work(self) -> float:
        """Nominal seconds for all slices."""
        sizes, legs, left, right = self.sizes, self.legs, self.left, self.right
        entries = sum([sizes[legs[node].bit_count()] for node in self.inner])
        products = sum([sizes[(legs[left[node]] | legs[right[node]]).bit_count()] for node in self.inner])
        return self.n_slices * self.prices.total(len(self.inner), entries, products)

    @property
    def n_slices(self) -> float:
        return self.sizes[sum(self.masks[v] for v in self.sliced).bit_count()]

    def largest(self) -> float:
        return self.sizes[max(mask.bit_count() for mask in self.legs)]

    def pairs(self) -> list[tuple[int, int]]:
        """The tree as pairs in which pair ``k`` makes tensor ``n_leaves + k``."""
        nodes = [len(self.left) - 1]
        for node in nodes:
            nodes += [child for child in (self.left[node], self.right[node]) if child >= self.n_leaves]
        number = list(range(len(self.left)))
        for k, node in enumerate(reversed(nodes)):
            number[node] = self.n_leaves + k
        return [(number[self.left[node]], number[self.right[node]]) for node in reversed(nodes)]

    def anneal(self, temperatures: np.ndarray, rng: np.random.Generator, meter: Meter) -> None:
        """One sweep for each temperature. At each node, try to turn ((a, b), c) into ((a, c), b)."""
        sizes, legs, left, right, n_leaves = self.sizes, self.legs, self.left, self.right, self.n_leaves
        writes = [size * self.prices.entry / self.prices.product for size in sizes]
        count = len(self.inner)
        for temperature in temperatures.tolist():
            choices = rng.integers(4, size=count).tolist()
            tolerances = np.exp(temperature * rng.standard_exponential(count)).tolist()
            for node, choice, tolerance in zip(self.inner, choices, tolerances, strict=True):
                child, c = (left[node], right[node]) if choice & 1 else (right[node], left[node])
                if child < n_leaves:
                    child, c = c, child
                    if child < n_leaves:
                        continue
                a, b = (left[child], right[child]) if choice & 2 else (right[child], left[child])
                legs_a, legs_b, legs_c, old = legs[a], legs[b], legs[c], legs[child]
                joined = legs_a | legs_c
                new = joined & (legs_b | legs[node])
                before = sizes[(legs_a | legs_b).bit_count()] + sizes[(old | legs_c).bit_count()]
                after = sizes[joined.bit_count()] + sizes[(new | legs_b).bit_count()]
                if after + writes[new.bit_count()] <= tolerance * (before + writes[old.bit_count()]):
                    left[child], right[child], legs[child] = a, c, new
                    left[node], right[node] = child, b
            if not meter.spend(self.sweep_seconds):
                return

    @property
    def sweep_seconds(self) -> float:
        return SECONDS_PER_MOVE * (20 + len(self.inner) * (1 + len(self.sizes) / 1000))

    def slice_one(self) -> None:
        """Fix the variable that shrinks the large tensors most for the work that it adds."""
        unions = [self.legs[self.left[node]] | self.legs[self.right[node]] for node in self.inner]
        held, joined = self._holders(self.legs), self._holders(unions)
        sizes, products = (np.array([self.sizes[m.bit_count()] for m in masks]) for masks in (self.legs, unions))
        states = np.array([self.sizes[mask.bit_count()] for mask in self.masks])
        each = self.prices.total(len(unions), sizes.sum(), products.sum())
        shared = self.prices.entry * _totals(sizes, held) + self.prices.product * _totals(products, joined)
        growth = np.log(states - (states - 1) * np.minimum(shared / each, 1))
        shrinkage = -np.log1p(-(1 - 1 / states) * np.minimum(_totals(sizes**2, held) / (sizes**2).sum(), 1))
        scores = shrinkage / (growth + 0.05 * np.log(states))
        scores[list(self.sliced)] = -1
        variable = int(scores.argmax())
        self.sliced += (variable,)
        self.legs = [mask & ~self.masks[variable] for mask in self.legs]

    def _holders(self, masks: list[int]) -> np.ndarray:
        """Whether each mask holds each variable."""
        length = len(self.sizes) // 8 + 1
        packed = np.frombuffer(b"".join(mask.to_bytes(length, "little") for mask in masks), np.uint8)
        bits = np.array([mask.bit_length() - 1 for mask in self.masks])
        return (packed.reshape(len(masks), length)[:, bits // 8] & (1 << bits % 8).astype(np.uint8)).astype(bool)


def _totals(weights: np.ndarray, holders: np.ndarray) -> np.ndarray:
    """``weights @ holders`` without BLAS, whose rounding may depend on the thread count."""
    rows, columns = np.nonzero(holders)
    return np.bincount(columns, weights[rows], holders.shape[1])
