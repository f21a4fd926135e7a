"""Non-negative tensors of any dynamic range, and their contraction without underflow or overflow.

A tensor is ``values * 2**exponent``. A narrow one has one exponent, and bounds on its values that show beforehand
whether a product stays within float64. A wide one has an exponent for each entry. Either way every entry of a
result has a relative error of at most ``step.k + STEP_ROUNDINGS`` units: equation (3) of docs/proofs/exact.md.
"""

import math
from typing import NamedTuple

import numpy as np

from ttz.engines.contraction.proof.steps import Index, PairStep

LN2 = 0.6931471805599453
"""The float nearest to ln 2, off by under a third of a unit."""
STEP_ROUNDINGS = 1
SAFE_BITS = 1000
"""Products and sums of narrow values stay within 2**-SAFE_BITS and 2**SAFE_BITS."""
FLOOR_BITS = 500
"""A wide product raises what is further than this below its row's largest entry, so that nothing underflows."""
MARGIN_BITS = 60
"""A sum this far above what raising may have added is kept. Any other is done again term by term."""
CHUNK = 2**14


class Narrow(NamedTuple):
    """Each value is 0 or lies between ``2**low`` and ``2**high``."""

    values: np.ndarray
    exponent: float
    low: float
    high: float


class Wide(NamedTuple):
    """Each value lies in [1/2, 1] and has a whole exponent, or is 0 and has the exponent ``-inf``."""

    values: np.ndarray
    exponent: np.ndarray


Tensor = Narrow | Wide


class Watcher:
    """Hears of work before it is done, and may raise to stop it. This one lets all of it pass."""

    def starting(self, step: PairStep) -> None:
        """A step begins."""

    def widening(self, step: PairStep) -> None:
        """The step needs an exponent for each entry."""

    def redoing(self, step: PairStep, sums: int) -> None:
        """So many of its sums are done again term by term."""

    def made(self, step: PairStep, tensor: Tensor) -> None:
        """The step's result on the way to the root, to read and to keep, but not to change."""


def from_logs(tables: np.ndarray) -> list[Tensor]:
    """The exponential of each table in a stack. No entry may be above 0. Equation (2)."""
    flat = tables.reshape(len(tables), -1)
    lows = np.floor(np.min(flat, axis=1, where=flat > -np.inf, initial=0.0) / LN2) - 1
    values = np.exp(np.where(lows[:, None] < -SAFE_BITS, 0.0, flat)).reshape(tables.shape)
    return [
        Narrow(values[k], 0.0, low, 1.0) if low >= -SAFE_BITS else _wide_from_logs(tables[k])
        for k, low in enumerate(lows.tolist())
    ]


def _wide_from_logs(table: np.ndarray) -> Wide:
    bits = table / LN2
    exponent = np.ceil(bits)
    fraction = np.subtract(bits, exponent, out=bits.copy(), where=bits > -np.inf)
    return Wide(np.exp(fraction * LN2), exponent)


def pick(tensor: Tensor, index: Index) -> Tensor:
    """The part of a tensor where some axes are fixed."""
    values = tensor.values[(*index, ...)]
    if isinstance(tensor, Narrow):
        return tensor._replace(values=values)
    return Wide(values, tensor.exponent[(*index, ...)])


def contract(step: PairStep, large: Tensor, small: Tensor, watcher: Watcher) -> Tensor:
    """Do one step. Equation (3)."""
    watcher.starting(step)
    if isinstance(large, Narrow) and isinstance(small, Narrow):
        if not _is_safe(step, large, small):
            large, small = _centred(large), _centred(small)
        if _is_safe(step, large, small):
            values = as_tensor(step, _multiply(step, *as_matrices(step, large.values, small.values)))
            high = large.high + small.high + step.k.bit_length()
            return Narrow(values, large.exponent + small.exponent, large.low + small.low, high)
    watcher.widening(step)
    return _narrowed(_wide_product(step, large, small, watcher))


def widened(tensor: Tensor) -> Wide:
    """The same numbers with an exponent for each."""
    return tensor if isinstance(tensor, Wide) else _split(tensor.values, tensor.exponent)


def _split(values: np.ndarray, exponent: np.ndarray | float) -> Wide:
    values, own = np.frexp(values)
    return Wide(np.asarray(values), np.where(values > 0, own + exponent, -np.inf))


def _is_safe(step: PairStep, large: Narrow, small: Narrow) -> bool:
    return large.low + small.low >= -SAFE_BITS and large.high + small.high + step.k.bit_length() <= SAFE_BITS


def _centred(tensor: Narrow) -> Narrow:
    """Measure the range of the values, and move its middle to 1 by a power of two, which rounds nothing."""
    values = tensor.values
    largest, smallest = values.max(), values.min()
    if not largest:
        return Narrow(values, 0.0, 0.0, 0.0)
    if not smallest:  # as integers, floats keep their order, and 0 - 1 wraps round to the top
        smallest = ((values.view(np.uint64) - np.uint64(1)).min() + np.uint64(1)).view(np.float64)
    low, high = math.frexp(smallest)[1] - 1, math.frexp(largest)[1]
    shift = (low + high) // 2
    return Narrow(np.asarray(values * 2.0**-shift), tensor.exponent + shift, low - shift, high - shift)


def _narrowed(tensor: Wide) -> Tensor:
    """With one exponent, if the range now leaves room for further products."""
    top = float(tensor.exponent.max())
    if top == -math.inf:
        return Narrow(tensor.values, 0.0, 0.0, 0.0)
    span = top - float(np.min(tensor.exponent, where=tensor.values > 0, initial=top))
    if span > SAFE_BITS - 1:
        return tensor
    return Narrow(np.asarray(_scaled(tensor, top, SAFE_BITS)), top, -span - 1, 0.0)


def as_matrices(step: PairStep, large: np.ndarray, small: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The operands with axes (b, k, m) and (b, k, n), laid out in memory as the product wants them."""
    large, small = large.transpose(step.large_axes), small.transpose(step.small_axes)
    if step.batch_last:
        large = np.ascontiguousarray(large).reshape(step.k, step.m, step.b)
        small = np.ascontiguousarray(small).reshape(step.k, step.n, step.b)
        return large.transpose(2, 0, 1), small.transpose(2, 0, 1)
    large, small = large.reshape(step.b, step.k, step.m), np.ascontiguousarray(small).reshape(step.b, step.k, step.n)
    suits_blas = large.strides[2] == large.itemsize or (large.strides[1] == large.itemsize and step.k > 1)
    return large if suits_blas else np.ascontiguousarray(large), small


def _multiply(step: PairStep, large: np.ndarray, small: np.ndarray) -> np.ndarray:
    if step.batch_last:
        out = np.empty((step.n, step.m, step.b)).transpose(2, 0, 1)
        return (
            np.multiply(small.mT, large, out=out) if step.k == 1 else np.einsum("bkm,bkn->bnm", large, small, out=out)
        )
    return small.mT * large if step.k == 1 else small.mT @ large


def as_tensor(step: PairStep, product: np.ndarray) -> np.ndarray:
    """A result with axes (b, n, m), on the step's legs."""
    return (product.transpose(1, 2, 0) if step.batch_last else product).reshape(step.shape)


def _scaled(tensor: Wide, top: np.ndarray | float, floor_bits: int) -> np.ndarray:
    """The values relative to ``2**top``, with those further below than ``floor_bits`` raised to that level."""
    return np.ldexp(tensor.values, np.maximum(tensor.exponent - top, -floor_bits).astype(np.int32))


def _row_tops(tensor: Wide) -> np.ndarray:
    """The largest exponent along axis 1; 0 where all values are 0."""
    tops = tensor.exponent.max(axis=1, keepdims=True)
    return np.where(tops > -np.inf, tops, 0.0)


def _wide_product(step: PairStep, first: Tensor, second: Tensor, watcher: Watcher) -> Wide:
    """Scale each row by its largest entry, multiply, and redo the sums too small to trust. Equation (4)."""
    first, second = widened(first), widened(second)
    values, exponents = (as_matrices(step, *pair) for pair in zip(first, second, strict=True))
    large, small = map(Wide, values, exponents)
    del first, second
    large_tops, small_tops = _row_tops(large), _row_tops(small)
    sums = _multiply(step, _scaled(large, large_tops, FLOOR_BITS), _scaled(small, small_tops, FLOOR_BITS))
    exponent = np.add(small_tops.mT, large_tops, out=np.empty_like(sums))
    doubtful = np.flatnonzero((sums < step.k * 2.0 ** (MARGIN_BITS - FLOOR_BITS)) & (sums > 0))
    count = max(CHUNK // step.k, 1)
    for start in range(0, len(doubtful), count):
        b, n, m = np.unravel_index(doubtful[start : start + count], sums.shape)
        watcher.redoing(step, len(b))
        terms = Wide(large.values[b, :, m] * small.values[b, :, n], large.exponent[b, :, m] + small.exponent[b, :, n])
        tops = _row_tops(terms)
        sums[b, n, m], exponent[b, n, m] = _scaled(terms, tops, SAFE_BITS).sum(axis=1), tops[:, 0]
    del values, exponents, large, small, doubtful
    return _split(as_tensor(step, sums), as_tensor(step, exponent))
