"""Ranks, norms and scalar products of trains. No bound rests on them."""

import math

import numpy as np

from ttz.engines.transfer.proof.matrices import Block
from ttz.engines.transfer.proof.train import Train
from ttz.tt.proof.product import scaled

ONE = Train([], np.ones(1))


def rank_of(train: Train) -> int:
    return max(map(len, train.cores), default=1)


def closed(train: Train) -> list[np.ndarray]:
    """Cores in the order of the columns, with the tail multiplied in; a lone number is one core."""
    *cores, last = train.cores or [np.ones((1, 1, 1))]
    cores.append(last @ train.tail[:, None])
    return [core.T for core in reversed(cores)] if train.mirrored else cores


def cores_over(train: Train, block: Block, side: int) -> list[np.ndarray | None]:
    """The closed core at each of the block's columns, for a train at the cut before it (1) or after it (2).

    A train with no cores is a plain factor, and is left out.
    """
    cores = iter(closed(train))
    return [next(cores) if core.shape[side] > 1 else None for core in block.cores]


def norms(*trains: Train) -> Train:
    """The product of the norms of trains with orthogonal cores, as a lone number."""
    product = math.prod(float(np.linalg.norm(train.tail)) for train in trains)
    return Train([], np.array([product]), sum(train.exponent for train in trains))


def overlap(left: Train, block: Block | None, right: Train) -> Train:
    """<left, block @ right>, or without the block, as a lone number."""
    exponent, scale = left.exponent + right.exponent, 1.0
    if block is None:
        sites = [(a, None, b) for a, b in zip(closed(left), closed(right), strict=True)]
    else:
        sites = list(zip(cores_over(left, block, 1), block.cores, cores_over(right, block, 2), strict=True))  # type: ignore[arg-type]
        exponent += block.exponent
        scale = math.prod(float(train.tail[0]) for train in (left, right) if not train.cores)
    joined = np.full((1, 1), scale)  # rows: the bond of left; columns: those of the block and of right
    for before, core, after in sites:
        if before is not None:
            joined = before.T.reshape(-1, len(before)).dot(joined)
        rank = len(joined) if before is None else before.shape[2]
        if core is not None:
            matrix = core.transpose(3, 2, 1, 0).reshape(core.shape[3] * core.shape[2], -1)
            joined = matrix @ joined.reshape(rank, matrix.shape[1], -1)
        if after is not None:
            closing = after.transpose(1, 0, 2).reshape(-1, after.shape[2])
            joined = joined.reshape(-1, len(closing)).dot(closing)
        joined, exponent = scaled(joined.reshape(rank, -1), exponent)
    return Train([], joined[0], exponent)


def log_ratio(number: Train, over: Train = ONE) -> float:
    """The log of a ratio of lone numbers, where one that is not positive counts as 0.

    Their powers of two are large, so they are subtracted exactly.
    """
    top, bottom = (math.log(value) if value > 0 else -math.inf for value in (number.tail.item(), over.tail.item()))
    return top - bottom + (number.exponent - over.exponent) * math.log(2)
