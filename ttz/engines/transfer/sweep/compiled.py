"""Uncertified products, overlaps and derivatives through the compiled loops of ``loops.py``, where those apply.

They apply at low rank and moderate accuracy, in a call that is long enough to repay loading numba. Anything else goes
through the NumPy code that the certificates use.
"""

import math
from itertools import accumulate, pairwise
from types import ModuleType
from typing import Any

import numpy as np

from ttz.engines.transfer import tuning
from ttz.engines.transfer.proof.matrices import Block
from ttz.engines.transfer.proof.overlap import overlap
from ttz.engines.transfer.proof.train import Train
from ttz.engines.transfer.sweep.blocks import BlockStore
from ttz.engines.transfer.sweep.gauged import Gauged
from ttz.engines.transfer.sweep.guide import Guide
from ttz.engines.transfer.sweep.trains import rank_of
from ttz.tt.factorise import pivoted_basis
from ttz.tt.proof.product import multiply
from ttz.tt.truncation import Basis, Truncation

Packed = tuple[np.ndarray, np.ndarray]
"""The entries of some cores in one array, and their shapes."""

_FINEST_EPS = 2e-7
"""The square of a smaller error at one site is lost in the rounding of a density matrix."""

_MOST_FAILURES = 2
"""After so many blocks have been done twice, because a cap on the rank was reached, a sweep stops trying."""

_NO_BLOCK = np.empty(0), np.empty((0, 4), dtype=np.int64)


class _PackedCores(list):
    """Cores that are views of one array."""

    def __init__(self, packed: Packed) -> None:
        super().__init__(_unpacked(packed[0], packed[1].tolist()))
        self.packed = packed


def _unpacked(entries: np.ndarray, shapes: list[Any]) -> list[np.ndarray]:
    ends = pairwise(accumulate(map(math.prod, shapes), initial=0))
    return [entries[start:stop].reshape(shape) for (start, stop), shape in zip(ends, shapes, strict=True)]


def _packed(cores: list[np.ndarray], axes: int) -> Packed:
    if isinstance(cores, _PackedCores):
        return cores.packed
    shapes = np.array([core.shape for core in cores], dtype=np.int64).reshape(-1, axes)
    return np.concatenate([np.empty(0), *cores], axis=None), shapes


def _packed_block(matrices: BlockStore, block: Block) -> Packed:
    packed = matrices.packed.get(block.origin) or _packed(block.cores, 4)
    if matrices.kept:
        matrices.packed[block.origin] = packed
    return packed


def _highest_rank(block: Packed) -> int:
    return tuning.COMPILED_BOND // max(block[1][:, 0].tolist(), default=1)


def _loops() -> ModuleType:
    from ttz.engines.transfer.sweep import loops

    return loops


class CompiledGuide(Guide):
    """An uncertified sweep that takes the compiled loop for each block whose rank and accuracy allow that."""

    def __init__(self, gauged: Gauged, forward: bool) -> None:
        super().__init__(gauged.matrices, forward)
        self._matrices, self._train, self._failures = gauged.matrices, self.certificate.train, 0

    @property
    def train(self) -> Train:
        return self._train

    def advance(self, block: Block, eps: float, max_rank: int, basis: Basis = pivoted_basis) -> float:
        train, forward, packed = self._train, self.certificate.forward, _packed_block(self._matrices, block)
        exponent, bonds = train.exponent + block.exponent, int(np.count_nonzero(packed[1][:, 1 + forward] > 1)) - 1
        each, most = min(eps, 1.0) / math.sqrt(max(bonds, 1)), _highest_rank(packed)
        if self._failures < _MOST_FAILURES and each >= _FINEST_EPS and rank_of(train) <= most:
            given = _packed(train.cores, 3), np.ascontiguousarray(train.tail), train.mirrored, packed, forward
            cores, tail, power, lost = _loops().rounded_product(*given, each, min(max_rank, 2 * most))
            if lost < math.inf:
                self._train = Train(_PackedCores(cores), tail, exponent + power, not train.mirrored)
                return math.sqrt(lost)
            self._failures += 1
        sites = train.sites(block, forward)
        choice = Truncation(sites, self._weigh(sites), eps, max_rank, basis, self.tries_gram)
        self._train = Train(*multiply(sites, train.tail, exponent, choice, lambda *_: None), not train.mirrored)
        return choice.loss


def plain_guide(gauged: Gauged, forward: bool) -> Guide:
    """The guide of a sweep without a certificate."""
    return CompiledGuide(gauged, forward) if gauged.compiled else Guide(gauged.matrices, forward)


def plain_overlap(gauged: Gauged, left: Train, block: Block | None, right: Train) -> Train:
    """As ``overlap``, with no bound on the rounding."""
    if (given := _arguments(gauged, left, block, right)) is None:
        return overlap(left, block, right)
    value, power = _loops().scalar_product(*given)
    return Train([], np.array([value]), left.exponent + right.exponent + (block.exponent if block else 0) + power)


def compiled_derivatives(gauged: Gauged, left: Train, block: Block, right: Train) -> list[np.ndarray] | None:
    """The derivatives of <left @ block, right> in each core, with reversed axes; None if the loop does not apply."""
    if (given := _arguments(gauged, left, block, right)) is None:
        return None
    return [core.T for core in _unpacked(_loops().derivatives(*given), [core.shape for core in block.cores])]


def _arguments(gauged: Gauged, left: Train, block: Block | None, right: Train) -> tuple[Any, ...] | None:
    if not (gauged.compiled and left.cores and right.cores):
        return None
    between = _NO_BLOCK if block is None else _packed_block(gauged.matrices, block)
    if rank_of(left) > _highest_rank(between):
        return None
    ours, theirs = _packed(left.cores, 3), _packed(right.cores, 3)
    tails = np.ascontiguousarray(left.tail), np.ascontiguousarray(right.tail)
    return ours, tails[0], left.mirrored, between, theirs, tails[1], left.mirrored != right.mirrored
