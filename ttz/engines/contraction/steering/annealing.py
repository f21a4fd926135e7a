"""Improve a contraction tree by simulated annealing over rotations, and choose the variables to slice.

The moves and the local acceptance rule follow Kalachev, Panteleev and Yung, "Multi-tensor contraction for XEB
verification of quantum circuits" (arXiv:2108.05665).
"""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ttz.core import prices
from ttz.engines.contraction.proof.steps import TensorNetwork
from ttz.engines.contraction.steering.costs import StepPrices
from ttz.engines.contraction.steering.orders import POLL, Meter
from ttz.engines.contraction.steering.rotations import compiled_rotate, rotate

LOAD_SECONDS = 2e6 * prices.STEP
"""To import numba and load the compiled loop. Each search that uses it is charged, so that a call repeats exactly."""
HEAVIEST = 500
LARGEST_BITS = 400
_SPARE_DRAWS = 4096


class Tree:
    """A binary tree over tensors, with the variables of each node as a bit mask.

    A variable has bits in proportion to the log of its state count, so counting a mask's bits gives its size.
    The lists ``sizes``, ``results`` and ``products`` go from that count to entries and to nominal seconds.
    """

    def __init__(self, network: TensorNetwork, pairs: list[tuple[int, int]], price: StepPrices) -> None:
        bits = network.bits
        unit = bits[0] if min(bits) == max(bits) else 0.5
        widths = [round(b / unit) for b in bits]
        ends = np.cumsum(widths).tolist()
        self.masks = [(1 << end) - (1 << end - width) for end, width in zip(ends, widths, strict=True)]
        self.sizes = (2.0 ** np.minimum(unit * np.arange(ends[-1] + 1), LARGEST_BITS)).tolist()
        self.results = [price.of_result(size) - price.step for size in self.sizes]
        self.price = price
        self.products = [price.product * size for size in self.sizes]
        self.scopes = [sum(self.masks[v] for v in scope) for scope in network.scopes]
        self.n_leaves = len(self.scopes)
        self.inner = range(self.n_leaves, self.n_leaves + len(pairs))
        self.upkeep = 7 * prices.STEP * (20 + len(pairs) * (1 + len(self.sizes) / 1000))
        """The nominal seconds of a few looks at every node."""
        self._arrange(pairs, ())

    def _arrange(self, pairs: list[tuple[int, int]], sliced: tuple[int, ...]) -> None:
        self.sliced = sliced
        self.left = [-1] * self.n_leaves + [pair[0] for pair in pairs]
        self.right = [-1] * self.n_leaves + [pair[1] for pair in pairs]
        free = ~sum(self.masks[v] for v in sliced)
        inside = [scope & free for scope in self.scopes]
        for left, right in pairs:
            inside.append(inside[left] | inside[right])
        self.legs = [0] * len(inside)
        for node in reversed(self.inner):
            left, right = self.left[node], self.right[node]
            self.legs[left] = inside[left] & (inside[right] | self.legs[node])
            self.legs[right] = inside[right] & (inside[left] | self.legs[node])

    def rearranged(self, pairs: list[tuple[int, int]], sliced: tuple[int, ...] = ()) -> "Tree":
        """Another tree over the same tensors."""
        tree = copy.copy(self)
        tree._arrange(pairs, sliced)
        return tree

    def copy(self) -> "Tree":
        tree = copy.copy(self)
        tree.left, tree.right, tree.legs = self.left[:], self.right[:], self.legs[:]
        return tree

    def _unions(self) -> list[int]:
        return [self.legs[self.left[node]] | self.legs[self.right[node]] for node in self.inner]

    def work(self) -> float:
        """Nominal seconds for all slices."""
        results = sum([self.results[mask.bit_count()] for mask in self.legs[self.n_leaves :]])
        products = sum([self.products[mask.bit_count()] for mask in self._unions()])
        return self.n_slices * (results + products + self.price.step * len(self.inner))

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

    def slice_one(self, rng: np.random.Generator, meter: Meter) -> None:
        """Fix the variable that shrinks the large tensors most for the work that it adds, give or take some noise."""
        meter.spend(3 * self.upkeep)
        unions = self._unions()
        sizes, results = (np.array([table[m.bit_count()] for m in self.legs]) for table in (self.sizes, self.results))
        products = np.array([self.products[mask.bit_count()] for mask in unions])
        states = np.array([self.sizes[mask.bit_count()] for mask in self.masks])
        shared = self._totals(results, self.legs) + self._totals(products, unions)
        each = results.sum() + products.sum() + self.price.step * len(unions)
        growth = np.log(states - (states - 1) * np.minimum(shared / each, 1))
        shrinkage = -np.log1p(-(1 - 1 / states) * np.minimum(self._totals(sizes**2, self.legs) / (sizes**2).sum(), 1))
        scores = shrinkage / (growth + 0.05 * np.log(states)) * rng.uniform(1, 1.1, len(states))
        scores[list(self.sliced)] = -1
        variable = int(scores.argmax())
        self.sliced += (variable,)
        self.legs = [mask & ~self.masks[variable] for mask in self.legs]

    def _totals(self, weights: np.ndarray, masks: list[int]) -> np.ndarray:
        """For each variable, the total weight of those of the heaviest masks that hold it."""
        heaviest, length = np.argsort(-weights, kind="stable")[:HEAVIEST], len(self.sizes) // 8 + 1
        packed = np.frombuffer(b"".join(masks[k].to_bytes(length, "little") for k in heaviest), np.uint8)
        bits = np.unpackbits(packed.reshape(len(heaviest), length), axis=1, bitorder="little")
        rows, variables = np.nonzero(bits[:, [mask.bit_length() - 1 for mask in self.masks]])
        return np.bincount(variables, weights[heaviest[rows]], len(self.masks))


class Annealer:
    """Runs :func:`rotate` on trees over one network: interpreted at first, and compiled after :meth:`compile`."""

    def __init__(self, like: Tree, rng: np.random.Generator, meter: Meter) -> None:
        self.compiled, self._rng, self._meter = False, rng, meter
        self._words = len(like.sizes) // 64 + 1
        self._moves = len(like.inner)
        self.sweep_seconds = 0.6 * like.upkeep

    def compile(self) -> None:
        if not self.compiled:
            self._meter.spend(LOAD_SECONDS)
            self.compiled = True
            self.sweep_seconds = prices.ENTRY * self._moves * (14 + 1.0 * self._words)

    def anneal(self, tree: Tree, temperatures: np.ndarray, max_size: float = math.inf) -> None:
        """One sweep for each temperature, or until the budget ends. No tensor grows beyond ``max_size``."""
        rng, words = self._rng, self._words
        spare = min(len(temperatures) * self._moves, _SPARE_DRAWS) + 1
        choices, variates = rng.integers(4, size=self._moves + spare), rng.standard_exponential(self._moves + spare)
        results = np.where(np.array(tree.sizes) <= max_size, 1, 1e3) * tree.results
        arrays = [np.array(tree.products), results, choices, variates, temperatures]
        arrays.append(rng.integers(spare, size=len(temperatures)))
        self._meter.spend(tree.upkeep)
        if not self.compiled:
            self._sweep(rotate, (tree.legs, 1, tree.left, tree.right, tree.n_leaves), *(a.tolist() for a in arrays))
            return
        packed = bytearray().join(mask.to_bytes(8 * words, "little") for mask in tree.legs)
        legs, left, right = np.frombuffer(packed, np.uint64), np.array(tree.left), np.array(tree.right)
        self._sweep(compiled_rotate(), (legs, words, left, right, tree.n_leaves), *arrays)
        tree.left, tree.right = left.tolist(), right.tolist()
        tree.legs = [int.from_bytes(packed[k : k + 8 * words], "little") for k in range(0, len(packed), 8 * words)]

    def _sweep(self, loop: Callable[..., None], tree: tuple[Any, ...], *arrays: Any) -> None:
        """Run the sweeps in pieces, with a look at the budget after each."""
        products, results, choices, variates, temperatures, places = arrays
        count = math.ceil(POLL / self.sweep_seconds)
        for start in range(0, len(temperatures), count):
            piece = temperatures[start : start + count], places[start : start + count]
            loop(*tree, products, results, (choices, variates), piece)
            if not self._meter.spend(len(piece[0]) * self.sweep_seconds):
                return
