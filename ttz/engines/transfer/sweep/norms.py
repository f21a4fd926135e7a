"""Bounds on the blocks' spectral norms, for the published theorem. No interval rests on them."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from ttz.core.proof.floats import SLACK
from ttz.engines.transfer.proof.matrices import Block

_TINY = 2.0**-400
"""Covers the distance of the exact cores from the stored ones, and squares that underflow."""


def block_log_norms(blocks: list[Block]) -> list[float]:
    """For each block, a bound on the log of its norm: the sum over its bonds' states of the product of its cores'."""
    by_shape: dict[tuple[int, ...], list[np.ndarray]] = {}
    for block in blocks:
        for core in block.cores:
            by_shape.setdefault(core.shape, []).append(core)
    norms = {shape: iter(_slice_norms(np.array(cores))) for shape, cores in by_shape.items()}
    links = (next(norms[core.shape]) for block in blocks for core in block.cores)
    return [_log_chain(islice(links, len(block.cores))) + block.exponent * math.log(2) for block in blocks]


def _slice_norms(cores: np.ndarray) -> np.ndarray:
    """For a stack of cores, a bound on the norm of the matrix at each pair of bond states."""
    count, left, rows, columns, right = cores.shape
    slices = np.moveaxis(cores, 4, 2).reshape(-1, rows, columns)
    by_row, by_column = (np.einsum(sums, slices, order="C") for sums in ("kij->ik", "kij->jk"))
    squares = np.minimum(by_row.max(axis=0) * by_column.max(axis=0), np.einsum("kij,kij->k", slices, slices))
    return np.sqrt(squares).reshape(count, left, right) + _TINY


def _log_chain(links: Iterator[np.ndarray]) -> float:
    row, total = np.ones(1), math.log(SLACK)
    for matrix in links:
        row = row.dot(matrix)
        if not 1e-30 < (peak := max(row.tolist())) < 1e30:
            row, total = row / peak, total + math.log(peak)
    return total + math.log(row.item())
